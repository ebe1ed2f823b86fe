// Every kind of function that a compiler inlines, with and without linkage names.
#include <map>
#define INLINE inline __attribute__((always_inline))
extern volatile int sink;
int other(int);

namespace demo {
namespace parser { INLINE void step(int n) { sink = n * 3; } }
namespace lexer { static INLINE void step(int n) { sink = n * 5; } }
namespace {
struct Local { INLINE void poke(int n); };
INLINE void Local::poke(int n) { lexer::step(n); sink = 7; }
}

int run(int n) {
    auto twice = [](int n) __attribute__((always_inline)) { parser::step(n); sink = n + n; };
    auto apart = [](int n) __attribute__((noinline)) { parser::step(n + 1); };
    twice(n);
    apart(n);
    Local().poke(n);
    std::map<int, int> counts;
    for (int i = 0; i < n; i++) counts[other(i)]++;
    return counts.size();
}
}

int main(int argc, char **) { return demo::run(argc); }
