#include "spin.h"
#include <unistd.h>
volatile int sink;
OUT_OF_LINE void burn(void) { SPIN(); _exit(0); }
void (*volatile call)(void) = burn;
INLINE void never_runs(void) { sink = 1; }
OUT_OF_LINE void caller(void) {
    call();
    never_runs();
}
int main(void) { caller(); return sink; }
