/* Samples itself as the kernel would: each trap writes the registers, in the order of asm/perf_regs.h, and the
   stack to the file "samples". The argument picks what the program is doing at the time. */
#define _GNU_SOURCE
#include <fcntl.h>
#include <link.h>
#include <pthread.h>
#include <signal.h>
#include <stdint.h>
#include <stdio.h>
#include <string.h>
#include <sys/auxv.h>
#include <sys/syscall.h>
#include <time.h>
#include <ucontext.h>
#include <unistd.h>

#define KEEP __attribute__((noinline))
#define NO_TAIL_CALL __asm__ volatile("")
#ifdef __x86_64__
#define TRAP __asm__ volatile("int3; nop")
#define STEP(how) __asm__ volatile("pushfq; " how ", (%%rsp); popfq" ::: "memory")
#else
#define TRAP __asm__ volatile("brk #0; nop")
#endif

extern void *__libc_stack_end;
static char *stack_top;
static int samples;

static void on_trap(int signal, siginfo_t *info, void *context) {
    mcontext_t *machine = &((ucontext_t *)context)->uc_mcontext;
    uint64_t head[34] = {0};
#ifdef __x86_64__
    static const int order[] = {REG_RAX, REG_RBX, REG_RCX, REG_RDX, REG_RSI, REG_RDI, REG_RBP, REG_RSP, REG_RIP,
                                REG_R8,  REG_R9,  REG_R10, REG_R11, REG_R12, REG_R13, REG_R14, REG_R15};
    for (int i = 0; i < 17; i++) head[i] = machine->gregs[order[i]];
    char *sp = (char *)head[7];
#else
    machine->pc += 4;
    memcpy(head, machine->regs, 33 * 8);
    char *sp = (char *)head[31];
#endif
    head[33] = stack_top - sp;
    syscall(SYS_write, samples, head, sizeof head);
    syscall(SYS_write, samples, sp, head[33]);
}

KEEP void leaf(void) { TRAP; }
KEEP void recurse(int depth) { if (depth) recurse(depth - 1); else leaf(); NO_TAIL_CALL; }
/* A realigned frame of variable size takes expressions to describe. */
KEEP void realigned(int size) {
    char fixed[64] __attribute__((aligned(64))), variable[size];
    __asm__ volatile("" :: "r"(fixed), "r"(variable) : "memory");
    recurse(2);
    NO_TAIL_CALL;
}
/* Compiled apart, so that it can lack rules. Its frame is larger than its frame record. */
void apart(void (*callee)(void));

KEEP void handler(int signal) { leaf(); _exit(0); }
KEEP void interrupted(void) {
#ifdef __x86_64__
    __asm__ volatile("ud2");
#else
    __asm__ volatile("udf #0");
#endif
}

/* A trampoline without rules, as musl's and that of arm64's vdso are. */
void trampoline(void);
#ifdef __x86_64__
__asm__(".text; nop; .type trampoline, @function; trampoline: mov $15, %rax; syscall; .size trampoline, 9");
#else
__asm__(".text; nop; .type trampoline, @function; trampoline: mov x8, #139; svc #0; .size trampoline, 8");
#endif

KEEP void *thread(void *argument) {
    char here;
    stack_top = (char *)((uintptr_t)&here + 1024);
    leaf();
    return argument;
}

static int list(struct dl_phdr_info *object, size_t size, void *program) {
    const char *name = object->dlpi_name[0] ? object->dlpi_name : program;
    if (!strncmp(name, "linux-vdso", 10)) {
        ElfW(Ehdr) *vdso = (void *)getauxval(AT_SYSINFO_EHDR);
        syscall(SYS_write, creat(name, 0600), vdso, vdso->e_shoff + vdso->e_shnum * vdso->e_shentsize);
    }
    printf("%lx %s\n", (long)object->dlpi_addr, name);
    return fflush(stdout);
}

/* The loader calls this before the program's own entry point. */
KEEP void early(int argc, char **argv) {
    struct sigaction trap = {.sa_sigaction = on_trap, .sa_flags = SA_SIGINFO};
    sigaction(SIGTRAP, &trap, 0);
    samples = open("samples", O_CREAT | O_TRUNC | O_WRONLY | O_APPEND, 0600);
    stack_top = __libc_stack_end;
    if (!strcmp(argv[1], "loader")) leaf();
    NO_TAIL_CALL;
}
__attribute__((section(".preinit_array"), used)) static void (*run_early)(int, char **) = early;

int main(int argc, char **argv) {
    pthread_t id;
    dl_iterate_phdr(list, argv[0]);
    if (!strcmp(argv[1], "calls")) realigned(argc);
    if (!strcmp(argv[1], "apart")) apart(leaf);
    if (!strcmp(argv[1], "thread")) pthread_create(&id, 0, thread, 0), pthread_join(id, 0);
    if (!strcmp(argv[1], "signal")) signal(SIGILL, handler), interrupted();
    if (!strcmp(argv[1], "trampoline")) {
        struct { void *handler; long flags; void *restorer; long mask; } action = {handler, 0x4000000, trampoline, 0};
        syscall(SYS_rt_sigaction, SIGILL, &action, 0, 8);
        interrupted();
    }
#ifdef __x86_64__
    if (!strcmp(argv[1], "steps")) {
        struct timespec now;
        STEP("orq $0x100");
        clock_gettime(CLOCK_MONOTONIC, &now);
        realigned(argc);
        STEP("andq $~0x100");
    }
#endif
    NO_TAIL_CALL;
    return 0;
}
