/* Runs x86-64 code from memory that has no file, and names it in the way that its argument says. */
#define _GNU_SOURCE
#include <fcntl.h>
#include <stdint.h>
#include <stdio.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/wait.h>
#include <time.h>
#include <unistd.h>

void burn(void);
__asm__(".text\n.balign 4096\n.globl burn\n.type burn,@function\n"
        "burn: mov $100000000,%eax\n1: dec %rax\njnz 1b\nret\n.size burn,.-burn\n.balign 4096\n");
enum { SIZE = 16, PAGE = 4096 };

static void run(char *code) { ((void (*)(void))code)(); }

static void list(char *code, const char *name) {
    char path[64];
    snprintf(path, sizeof path, "/tmp/perf-%d.map", getpid());
    FILE *map = fopen(path, "a");
    fprintf(map, "%lx %x %s\n", (unsigned long)code, SIZE, name);
    fclose(map);
    puts(path);
    fflush(stdout);
}

static FILE *dump;
static void put(const void *bytes, size_t size) { fwrite(bytes, 1, size, dump); fflush(dump); }
static uint64_t now(void) {
    struct timespec time;
    clock_gettime(CLOCK_MONOTONIC, &time);
    return time.tv_sec * 1000000000ull + time.tv_nsec;
}

static void open_dump(void) {
    char path[64];
    snprintf(path, sizeof path, "jit-%d.dump", getpid());
    dump = fopen(path, "w+");
    put((uint32_t[]){0x4a695444, 1, 40, 62, 0, getpid()}, 24);
    put((uint64_t[]){now(), 0}, 16);
    mmap(0, PAGE, PROT_READ | PROT_EXEC, MAP_PRIVATE, fileno(dump), 0);
}

static void load(char *code, const char *name, uint32_t line) {
    static const char source[] = "script.js";
    put((uint32_t[]){2, 48 + sizeof source}, 8);
    put((uint64_t[]){now(), (uint64_t)code, 1, (uint64_t)code}, 32);
    put((uint32_t[]){line, 0}, 8);
    put(source, sizeof source);
    put((uint32_t[]){0, 56 + strlen(name) + 1 + SIZE}, 8);
    put((uint64_t[]){now()}, 8);
    put((uint32_t[]){getpid(), getpid()}, 8);
    put((uint64_t[]){(uint64_t)code, (uint64_t)code, SIZE, line}, 32);
    put(name, strlen(name) + 1);
    put(code, SIZE);
}

int main(int count, char **words) {
    char *page = mmap(0, PAGE, PROT_READ | PROT_WRITE | PROT_EXEC, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    memcpy(page, burn, SIZE);
    memcpy(page + SIZE, burn, SIZE);
    const char *mode = words[count - 1];
    if (!strcmp(mode, "fork")) {
        list(page, "made_by_parent");
        if (fork()) return wait(0) < 0;
        list(page + SIZE, "made_by_child");
        run(page);
        run(page + SIZE);
    } else if (!strcmp(mode, "dump")) {
        open_dump();
        load(page, "first", 10);
        run(page);
        load(page, "second", 20);
        run(page);
    } else {
        /* As the loaders do that put a program's text on huge pages. */
        char *text = mremap(page, PAGE, PAGE, MREMAP_MAYMOVE | MREMAP_FIXED, burn);
        mprotect(text, PAGE, PROT_READ | PROT_EXEC);
        list(text + SIZE, "generated_there");
        run(text);
        run(text + SIZE);
    }
    return 0;
}
