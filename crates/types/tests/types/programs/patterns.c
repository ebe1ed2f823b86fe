/* Each p_ function touches what its comment lists: `=` must be found, `~` may be, and anything else is wrong. */
#include <stddef.h>
#include <stdint.h>
#include <stdlib.h>
#include <string.h>

#ifdef __clang__
#define OPAQUE __attribute__((noinline))
#else
#define OPAQUE __attribute__((noipa))
#endif
#define INLINE static inline __attribute__((always_inline))
OPAQUE void effect(void) { __asm__ volatile("" ::: "memory"); }
OPAQUE void *untyped(void *p) { __asm__ volatile("" : "+r"(p)); return p; }

// p_nested = window cols.hi
struct span { int lo, hi; };
struct window { long id; char title[20]; struct span rows, cols; };
OPAQUE long p_nested(struct window *w) { return w->cols.hi; }

// p_chain = file volume = volume disk = disk errors
struct disk { long id, sectors, errors; };
struct volume { int flags; long size; struct disk *disk; };
struct file { long pos; struct volume *volume; };
OPAQUE long p_chain(struct file *f) { return f->volume->disk->errors; }

// p_list = cell next = cell weight
struct cell { long key, weight; struct cell *next; };
OPAQUE long p_list(struct cell *c) { long sum = 0; for (; c; c = c->next) sum += c->weight; return sum; }

// p_tree = branch key ~ branch left ~ branch right ~ branch left or right ~ branch*
struct branch { struct branch *left, *right; long key; };
OPAQUE struct branch *p_tree(struct branch *b, long key)
{
	while (b && b->key != key)
		b = key < b->key ? b->left : b->right;
	return b;
}

// p_times_seven = week friday
struct week { long monday, tuesday, wednesday, thursday, friday, saturday, sunday; };
OPAQUE long p_times_seven(struct week *weeks, long i) { return weeks[i].friday; }

// p_odd_size = label kind
struct label { char text[100], kind; };
OPAQUE long p_odd_size(struct label *labels, int i) { return labels[i].kind; }

// p_neighbour = point y
struct point { long x, y, z; };
OPAQUE long p_neighbour(struct point *points, long i) { return points[i - 1].y; }

// p_moving = particle mass
struct particle { long x, y, z, mass, charge, spin; };
OPAQUE long p_moving(const struct particle *p, int n) { long sum = 0; for (int i = 0; i < n; i++) sum += p[i].mass; return sum; }

// p_backwards = entry stamp
struct entry { int id, owner; long stamp, spare; };
OPAQUE long p_backwards(struct entry *e, long n) { long hash = 0; while (n--) hash = hash * 31 + e[n].stamp; return hash; }

// p_two_arrays = source value = sink total
struct source { long id, value, unit; };
struct sink { long total, count, limit; };
OPAQUE void p_two_arrays(struct sink *to, const struct source *from, long n) { for (long i = 0; i < n; i++) to[i].total += from[i].value; }

// p_member_array = histogram counts
struct histogram { long total; int counts[64]; int limits[64]; };
OPAQUE long p_member_array(struct histogram *h, long i) { return h->counts[i]; }

// p_member_loop = histogram limits
OPAQUE long p_member_loop(struct histogram *h) { long hash = 0; for (int i = 0; i < 64; i++) hash = hash * 31 + h->limits[i]; return hash; }

// p_top_of_stack = stack depth = stack items
struct stack { long depth; long items[32]; };
OPAQUE long p_top_of_stack(struct stack *s) { return s->items[s->depth - 1]; }

// p_struct_array = table slots[].value
struct slot { int key; short tag; long value; };
struct table { long used; struct slot slots[16]; };
OPAQUE long p_struct_array(struct table *t, unsigned i) { return t->slots[i & 15].value; }

// p_matrix = grid cells
struct grid { int rows; double cells[10][12]; };
OPAQUE double p_matrix(struct grid *g, long row, long column) { return g->cells[row][column]; }

// p_flexible = packet length = packet bytes
struct packet { int port, length; unsigned char bytes[]; };
OPAQUE long p_flexible(struct packet *p) { return p->bytes[p->length]; }

// p_one_element = tuple items = cell key
struct tuple { long size; struct cell *items[1]; };
OPAQUE long p_one_element(struct tuple *t, long i) { return t->items[i]->key; }

// p_pointer_array = cell* = cell weight
OPAQUE long p_pointer_array(struct cell **cells, long i) { return cells[i]->weight; }

// p_bit_read = page level
struct page { long frame; unsigned valid : 1, dirty : 1, level : 3, zone : 7, age : 12; };
OPAQUE long p_bit_read(struct page *p) { return p->level; }

// p_bit_across = page zone
OPAQUE long p_bit_across(struct page *p) { return p->zone; }

// p_bit_test = page dirty
OPAQUE void p_bit_test(struct page *p) { if (p->dirty) effect(); }

// p_bit_set = page dirty
OPAQUE void p_bit_set(struct page *p) { p->dirty = 1; }

// p_bit_write = page level
OPAQUE void p_bit_write(struct page *p, unsigned level) { p->level = level; }

// p_union_float = value as.real
struct value { int kind; union { long whole; double real; struct cell *cell; short pair[2]; } as; };
OPAQUE double p_union_float(struct value *v, double by) { return v->as.real * by; }

// p_union_pointer = value as.cell = cell weight
OPAQUE long p_union_pointer(struct value *v) { return v->as.cell->weight; }

// p_union_narrow = value as.pair
OPAQUE long p_union_narrow(struct value *v) { return v->as.pair[1]; }

// p_anonymous = shape radius
struct shape { int kind; struct { int centre, radius; }; };
OPAQUE long p_anonymous(struct shape *s) { return s->radius; }

// p_typedef = options depth
typedef struct { int verbose, depth; } options;
OPAQUE long p_typedef(const options *o) { return o->depth; }

// p_global = counters misses
struct counters { long reads, writes, misses; } counters;
OPAQUE void p_global(void) { counters.misses++; }

// p_global_array = bucket hits
struct bucket { long hash; int used, hits; void *first, *last; } buckets[128];
OPAQUE long p_global_array(long i) { return buckets[i].hits; }

// p_global_pointer = disk sectors ~ disk*
struct disk *boot_disk;
OPAQUE long p_global_pointer(void) { return boot_disk->sectors; }

// p_static_local = memo uses
struct memo { long key, uses; };
OPAQUE long p_static_local(long i) { static struct memo memos[8]; return memos[i].uses++; }

// p_thread_local = worker jobs
struct worker { long id, jobs; };
__thread long thread_errors = 1;
__thread struct worker worker;
OPAQUE void p_thread_local(void) { worker.jobs++; }

// p_thread_array = memo uses
__attribute__((tls_model("initial-exec"))) __thread struct memo thread_memos[4];
OPAQUE long p_thread_array(long i) { return thread_memos[i].uses; }

// p_inlined = request status
struct request { long id; int method, status; };
INLINE int status_of(const struct request *r) { return r->status; }
OPAQUE long p_inlined(void *any) { return status_of(any); }

// p_result = user quota
struct user { long uid, gid, quota; };
OPAQUE struct user *find_user(long uid) { return untyped((void *)uid); }
OPAQUE long p_result(long uid) { return find_user(uid)->quota; }

// p_function_pointer = driver open = file pos
struct driver { const char *name; struct file *(*open)(int); };
OPAQUE long p_function_pointer(struct driver *d) { return d->open(1)->pos + 1; }

// p_allocated = user gid
OPAQUE struct user *p_allocated(long gid) { struct user *u = malloc(sizeof *u); u->gid = gid; return u; }

// p_across_calls = file volume = volume size
OPAQUE long p_across_calls(struct file *f) { struct volume *v = f->volume; effect(); effect(); return v->size; }

// p_spills = file volume = volume size = volume flags
OPAQUE long p_spills(struct file *f, long a, long b, long c, long d, long e, long g, long h, long i, long j, long k, long l)
{
	struct volume *v = f->volume;
	for (long n = 0; n < a; n++) {
		effect();
		b += c * n, c ^= d, d += e, e *= g, g += h, h ^= i, i += j, j ^= k, k += l, l += v->flags;
	}
	return v->size + b;
}

// p_on_stack = parser column
struct parser { char input[200]; long line, column; };
OPAQUE long p_on_stack(void) { struct parser p; untyped(&p); return p.column; }

// p_aligned_stack = line used
struct line { _Alignas(128) char bytes[100]; long used; };
OPAQUE long p_aligned_stack(void) { struct line l; untyped(&l); return l.used; }

// p_stack_array = point z
OPAQUE long p_stack_array(long i) { struct point points[9]; untyped(points); return points[i].z; }

// p_by_value = parser line
OPAQUE long p_by_value(struct parser p) { return p.line; }

// p_switch = disk id = disk sectors = disk errors = file volume = volume disk = volume size = volume flags = file pos
OPAQUE long p_switch(struct file *f, int what)
{
	switch (what) {
	case 0: return f->pos + 1;
	case 1: return f->volume->size * 3;
	case 2: return f->volume->flags - 7;
	case 3: return f->volume->disk->id ^ 5;
	case 4: return f->volume->disk->sectors * 9;
	case 5: return f->volume->disk->errors >> 2;
	}
	return 0;
}

// p_either = user gid
OPAQUE long p_either(struct user *a, struct user *b, int first) { return (first ? a : b)->gid; }

// p_derived = circle radius = circle base.kind ~ object kind
struct object { long refs; int kind; };
struct circle { struct object base; long radius; };
OPAQUE long p_derived(struct object *o) { struct circle *c = (struct circle *)o; return c->radius * c->base.kind; }

// p_container = timer expires
struct link { struct link *next, *prev; };
struct timer { long id, expires, period; struct link link; };
OPAQUE long p_container(struct link *l) { struct timer *t = (void *)((char *)l - offsetof(struct timer, link)); return t->expires; }

// p_copy = body velocity ~ body velocity.x ~ body velocity.y ~ vec2 x, y ~ vec2 x ~ vec2 y
struct vec2 { double x, y; };
struct body { long id; struct vec2 position, velocity; };
OPAQUE void p_copy(struct vec2 *out, const struct body *b) { *out = b->velocity; }

// p_atomic = object refs
OPAQUE void p_atomic(struct object *o) { __atomic_fetch_add(&o->refs, 1, __ATOMIC_SEQ_CST); }

// p_opaque = secret pin
struct secret;
OPAQUE long p_opaque(struct secret *s) { return ((long *)s)[1]; }

/* In the rest, the obvious answer is wrong. */

// p_cast_beyond ~ circle radius
OPAQUE long p_cast_beyond(struct object *o) { return ((struct circle *)o)->radius; }

// p_header_before
OPAQUE long p_header_before(struct link *l) { return ((long *)l)[-1]; }

// p_bytes_cast ~ user quota
OPAQUE long p_bytes_cast(char *bytes) { return ((struct user *)bytes)->quota; }

// p_paths_differ ~ user gid ~ disk sectors ~ long
OPAQUE long p_paths_differ(struct user *u, struct disk *d, int first) { void *any = first ? (void *)u : (void *)d; return ((long *)any)[1]; }

// p_unknown_offset
OPAQUE long p_unknown_offset(struct user *u, long offset) { return *(long *)((char *)u + offset); }

// p_pool_header
OPAQUE long p_pool_header(struct user *u) { return *(long *)(((uintptr_t)u & ~4095ul) + 8); }

// p_either_array ~ int
OPAQUE long p_either_array(struct histogram *h, int first, long i) { return (first ? h->counts : h->limits)[i]; }

// p_register_reused ~ file pos
OPAQUE long p_register_reused(struct file *f) { return ((long *)untyped((void *)f->pos))[1]; }

// p_tag_decides ~ user quota ~ point z
OPAQUE long p_tag_decides(void *any, int tag)
{
	struct user *u = any;
	struct point *p = any;
	return tag ? u->quota * 3 : p->z + 1;
}

int main(void) { return 0; }
