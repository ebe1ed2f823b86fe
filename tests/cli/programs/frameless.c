/* Built with frame pointers, but not in leaves. */
#include "spin.h"
OUT_OF_LINE void leaf(void) { SPIN(); }
OUT_OF_LINE void parent(void) { leaf(); __asm__ volatile("nop"); }
int main(void) { parent(); return 0; }
