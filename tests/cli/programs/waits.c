/* A thread that computes, sleeps, and waits on a lock and a pipe. It prints its id and the nanoseconds that it lived. */
#define _GNU_SOURCE
#include <pthread.h>
#include <sched.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <time.h>
#include <unistd.h>
#define KEEP __attribute__((noinline))

static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static int to_thread[2], to_main[2];
static long now(clockid_t clock) { struct timespec t; clock_gettime(clock, &t); return t.tv_sec * 1000000000 + t.tv_nsec; }
static void tell(int *pipe) { if (write(pipe[1], "", 1) != 1) abort(); }
static void hear(int *pipe) { char byte; if (read(pipe[0], &byte, 1) != 1) abort(); }

KEEP void computes(void) {
    for (long end = now(CLOCK_THREAD_CPUTIME_ID) + 100000000; now(CLOCK_THREAD_CPUTIME_ID) < end;)
        for (volatile int i = 0; i < 100000; i++);
}
KEEP void sleeps(void) { for (int i = 0; i < 10; i++) usleep(30000); }
KEEP void locks(void) { tell(to_main); pthread_mutex_lock(&lock); }
KEEP void reads(void) { tell(to_main); hear(to_thread); }
KEEP void *stays(void *unused) { tell(to_main); for (;;) pause(); }
KEEP void *rival(void *unused) { computes(); return 0; }

KEEP void *lives(void *unused) {
    long start = now(CLOCK_MONOTONIC);
    computes(), sleeps(), locks(), reads();
    printf("%d %ld\n", gettid(), now(CLOCK_MONOTONIC) - start);
    return 0;
}

int main(int count, char **words) {
    pthread_t thread;
    if (pipe(to_thread) || pipe(to_main)) abort();
    if (!strcmp(words[1], "lives")) {
        pthread_mutex_lock(&lock);
        pthread_create(&thread, 0, lives, 0);
        hear(to_main), usleep(300000), pthread_mutex_unlock(&lock);
        hear(to_main), usleep(300000), tell(to_thread);
        pthread_join(thread, 0);
    } else if (!strcmp(words[1], "competes")) {
        cpu_set_t one;
        CPU_ZERO(&one);
        CPU_SET(sched_getcpu(), &one);
        sched_setaffinity(0, sizeof one, &one);
        pthread_create(&thread, 0, rival, 0);
        computes();
        pthread_join(thread, 0);
    } else {
        pthread_create(&thread, 0, stays, 0);
        hear(to_main), puts("ready"), fflush(stdout);
        pthread_join(thread, 0);
    }
    return 0;
}
