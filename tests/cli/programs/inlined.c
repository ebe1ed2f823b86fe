#include "spin.h"
volatile int sink;
INLINE void inner(void) { SPIN(); }
INLINE void middle(void) { inner(); sink = 1; }
/* GCC clones this for its constant argument. */
static OUT_OF_LINE void outer(int constant) { middle(); sink = constant; }
int main(void) { outer(7); return 0; }
