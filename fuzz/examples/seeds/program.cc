// A little of each thing that symbols, unwind rules and DWARF can describe.
namespace shop {
enum Kind : char { small, large };
struct Base { virtual long size() const; long id; };
template <class T> struct Row : Base {
  union { T value; char bytes[8]; };
  unsigned flags : 3;
  Kind kinds[2][3];
  Row *next;
  long (*weigh)(const Row &);
  T total() const { return next ? value + next->value : flags; }
};
long Base::size() const { return id; }
typedef Row<long> Item;
Item items[4];
__thread Item *current;
} // namespace shop

extern "C" int usleep(unsigned);

__attribute__((noinline)) long sum(shop::Item *item, int count) {
  long total = 0;
  for (; item; item = item->next)
    total += item->total() + item->kinds[1][count];
  return total;
}

long choose(shop::Item &item, int count) {
  alignas(64) volatile char scratch[count + 1];
  switch (scratch[count] = count) {
  case 0: return item.weigh(item) + item.id;
  case 1: return shop::current->flags;
  case 2: return sum(shop::items + count, 1);
  case 3: return usleep(1000) + item.size();
  case 4: return item.bytes[count];
  }
  return 0;
}

#ifdef MAIN
int main() {
  for (int round = 0; round < 8000000; round++)
    shop::items[2].value += choose(shop::items[0], round % 4000000 ? 2 : 3);
}
#endif
