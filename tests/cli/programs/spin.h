/* A busy loop of about 50 ms that stays on the line where it is used, and calls nothing. */
#define SPIN() for (volatile long i = 0; i < 60000000; i++) __asm__ volatile("nop; nop; nop; nop; nop; nop; nop; nop")
#define OUT_OF_LINE __attribute__((noinline))
#define INLINE static inline __attribute__((always_inline))
