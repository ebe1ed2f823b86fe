#include "spin.h"
#include <signal.h>
#include <unistd.h>
static void handler(int signal) { SPIN(); _exit(signal < 0); }
OUT_OF_LINE int never_called(void) { return 7; }
/* It traps on its first byte, so its address minus one is in the function before. */
OUT_OF_LINE void interrupted(void) { __builtin_trap(); }
void (*volatile call)(void) = interrupted;
int main(void) { signal(SIGILL, handler); signal(SIGTRAP, handler); call(); return 1; }
