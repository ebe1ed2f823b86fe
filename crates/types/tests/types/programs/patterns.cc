// Each p_ function touches what its comment lists: `=` must be found, `~` may be, and anything else is wrong.
#include <algorithm>
#include <array>
#include <atomic>
#include <deque>
#include <list>
#include <map>
#include <memory>
#include <optional>
#include <string>
#include <unordered_map>
#include <vector>

#ifdef __clang__
#define OPAQUE __attribute__((noinline))
#else
#define OPAQUE __attribute__((noipa))
#endif

// p_this = Account balance
namespace bank {
class Account {
public:
	long id, opened, balance;
	OPAQUE long p_this() const;
};
long Account::p_this() const { return balance; }
}

// p_reference = Config retries
struct Config { long version; int threads, retries; };
OPAQUE long p_reference(const Config &c) { return c.retries; }

// p_second_base = Texture uses
struct Named { const char *name; long length; };
struct Counted { long created, uses; };
struct Texture : Named, Counted { int width, height; };
OPAQUE long p_second_base(const Texture *t) { return t->uses; }

// p_downcast = Texture height
OPAQUE long p_downcast(Counted &c) { auto &t = static_cast<Texture &>(c); return t.height; }

// p_virtual = Bounds right = Shape bounds ~ Shape _vptr ~ Shape cached
struct Bounds { long left, top, right, bottom; };
struct Shape { virtual int sides(); virtual Bounds *bounds(); Bounds *cached; };
int Shape::sides() { return 0; }
Bounds *Shape::bounds() { return cached; }
OPAQUE long p_virtual(Shape *s) { return s->bounds()->right; }

// p_inherited_virtual = Bounds top ~ Square bounds ~ Square _vptr ~ Square cached
struct Square : Shape { int sides() override; long side; };
int Square::sides() { return 4; }
OPAQUE long p_inherited_virtual(Square *s) { return s->bounds()->top; }

// p_vector = Order quantity
struct Order { long id, price; int quantity, side; };
OPAQUE long p_vector(const std::vector<Order> &orders, size_t i) { return orders[i].quantity; }

// p_range_for = Order price
OPAQUE long p_range_for(const std::vector<Order> &orders) { long hash = 0; for (auto &o : orders) hash = hash * 31 + o.price; return hash; }

// p_back = Order side
OPAQUE long p_back(const std::vector<Order> &orders) { return orders.back().side; }

// p_nested_vectors = Order id
OPAQUE long p_nested_vectors(const std::vector<std::vector<Order>> &books, size_t i, size_t j) { return books[i][j].id; }

// p_vector_of_owners = Config threads ~ Config*
OPAQUE long p_vector_of_owners(const std::vector<std::unique_ptr<Config>> &all, size_t i) { return all[i]->threads; }

// p_unique = Ring tail ~ Mixer ring
template <class T> struct Ring { T *data; long head, tail; };
struct Mixer { long rate; std::unique_ptr<Ring<short>> ring; };
OPAQUE long p_unique(const Mixer *m) { return m->ring->tail; }

// p_shared = Config version
OPAQUE long p_shared(const std::shared_ptr<Config> &c) { return c->version; }

// p_array = Board orders._M_elems[].price ~ Order price
struct Board { long id; std::array<Order, 8> orders; };
OPAQUE long p_array(const Board &b, size_t i) { return b.orders[i].price; }

// p_string = Person name._M_string_length
struct Person { long age; std::string name; };
OPAQUE long p_string(const Person &p) { return p.name.size(); }

// p_optional = Order price
OPAQUE long p_optional(const std::optional<Order> &o) { const Order &order = *o; return order.price; }

// p_atomic = Gauge level ~ long
struct Gauge { long limit; std::atomic<long> level; };
OPAQUE void p_atomic(Gauge &g) { g.level.store(1, std::memory_order_relaxed); }

// p_list = Order quantity
OPAQUE long p_list(const std::list<Order> &orders) { long sum = 0; for (auto &o : orders) sum += o.quantity; return sum; }

// p_map = Order price
OPAQUE long p_map(const std::map<int, Order> &orders) { long sum = 0; for (auto &o : orders) sum += o.second.price; return sum; }

// p_hash_map = Order side
OPAQUE long p_hash_map(const std::unordered_map<int, Order> &orders) { long sum = 0; for (auto &o : orders) sum += o.second.side; return sum; }

// p_deque = Order price
OPAQUE long p_deque(const std::deque<Order> &orders) { return orders.front().price; }

// p_lambda = Config retries
OPAQUE long p_lambda(Config *c) { auto get = [c] { return c->retries; }; return get(); }

// p_static_member = Config retries
struct Registry { static Config defaults; };
Config Registry::defaults;
OPAQUE long p_static_member() { return Registry::defaults.retries; }

// p_handler = Config threads ~ Bounds left
OPAQUE void may_throw(long n) { if (n) throw n; }
OPAQUE long p_handler(Config *c, Bounds *b) { try { may_throw(b->left); } catch (...) { return -1; } return c->threads; }

// p_cast_beyond ~ Texture width
OPAQUE long p_cast_beyond(Named *n) { return static_cast<Texture *>(n)->width; }

int main() {}
