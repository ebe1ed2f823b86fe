/* A second unit: it defines a type that the first only names, and has its own copy of another. */
struct secret { long salt, pin; };
struct user { long uid, gid, quota; };

long reveal(struct secret *s) { return s->salt; }

// p_same_type = user gid
long p_same_type(struct user *u) { return u->gid; }
