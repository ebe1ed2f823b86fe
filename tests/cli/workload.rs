//! The program that the tests of `record` and `stat` measure, and ways to run things beside it.

use std::io::{BufRead, BufReader};
use std::process::{Child, Command, Stdio};
use std::time::{Duration, Instant};

use perfx_testkit::Scratch;

use crate::{perfx, rows};

/// Each mode burns CPU time, not wall time, so that a loaded machine gives the same profile.
const SOURCE: &str = r#"
#define _GNU_SOURCE
#include <fcntl.h>
#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <time.h>
#include <unistd.h>

static long now(void) { struct timespec t; clock_gettime(CLOCK_THREAD_CPUTIME_ID, &t); return t.tv_sec * 1000 + t.tv_nsec / 1000000; }
#define BURNER(name) void name(long ms) { for (long end = now() + ms; now() < end;) for (volatile int i = 0; i < 200000; i++); }
BURNER(burn) BURNER(unwanted)
void outer(long ms) { burn(ms); }
volatile long watched;

void ready(void) { puts("ready"); fflush(stdout); }
void *forever(void *unused) { outer(30000); exit(0); }
pthread_barrier_t barrier;
void *touch(void *page) { pthread_barrier_wait(&barrier); *(char *)page = 1; return 0; }
void tell(const char *command) {
  char answer[5];
  if (write(open("control", O_WRONLY), command, strlen(command) + 1) < 0) abort();
  if (read(open("ack", O_RDONLY), answer, 5) != 5 || memcmp(answer, "ack\n", 5)) abort();
}

int main(int argc, char **argv) {
  long n = argc > 2 ? atol(argv[2]) : 0;
  pthread_t threads[n + 1];
  char *pages = mmap(0, (n + 1) << 16, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
  madvise(pages, (n + 1) << 16, MADV_NOHUGEPAGE);
  if (!strcmp(argv[1], "burn")) outer(n);
  if (!strcmp(argv[1], "phases")) unwanted(n), burn(n);
  if (!strcmp(argv[1], "touch")) for (long i = 0; i < n; i++) pages[i << 16] = watched = 1;
  if (!strcmp(argv[1], "forever")) ready(), forever(0);
  if (!strcmp(argv[1], "orphan")) pthread_create(threads, 0, forever, 0), ready(), pthread_exit(0);
  if (!strcmp(argv[1], "control")) unwanted(n), tell("enable\n"), burn(n), tell("ping\n"), tell("disable\n"), unwanted(n);
  if (!strcmp(argv[1], "crowd")) {
    /* Half of the threads start while the recorder attaches. Each takes one page fault, once `go` exists. */
    pthread_attr_t small;
    pthread_attr_init(&small), pthread_attr_setstacksize(&small, 1 << 17);
    pthread_barrier_init(&barrier, 0, n + 1);
    for (long i = 0; i < n; i++) {
      if (i == n / 2) ready();
      if (i > n / 2) usleep(100);
      if (pthread_create(threads + i, &small, touch, pages + (i << 16))) abort();
    }
    while (access("go", F_OK)) usleep(1000);
    pthread_barrier_wait(&barrier);
    for (long i = 0; i < n; i++) pthread_join(threads[i], 0);
  }
}
"#;

/// A folder with the program `prog` in it.
pub fn with_program() -> Scratch {
    let scratch = Scratch::default();
    scratch.write("prog.c", SOURCE);
    scratch.sh("cc -O0 -no-pie -pthread -Wl,--build-id prog.c -o prog");
    scratch
}

/// A process that is killed when its test ends.
pub struct Running(pub Child);

impl Running {
    /// Starts `prog` in a mode that says when it is ready.
    pub fn program(scratch: &Scratch, arguments: &str) -> Self {
        Self::until_ready(scratch.command(scratch.path("prog")).args(arguments.split(' ')))
    }

    /// Starts a command, and waits for its first line.
    pub fn until_ready(command: &mut Command) -> Self {
        let mut child = command.stdout(Stdio::piped()).spawn().unwrap();
        BufReader::new(child.stdout.as_mut().unwrap()).read_line(&mut String::new()).unwrap();
        Self(child)
    }

    pub fn pid(&self) -> u32 {
        self.0.id()
    }

    pub fn signal(&self, scratch: &Scratch, name: &str) {
        scratch.sh(&format!("kill -s {name} {}", self.pid()));
    }
}

impl Drop for Running {
    fn drop(&mut self) {
        let _ = self.0.kill();
        let _ = self.0.wait();
    }
}

#[track_caller]
pub fn wait_until(mut condition: impl FnMut() -> bool) {
    let start = Instant::now();
    while !condition() {
        assert!(start.elapsed() < Duration::from_secs(60), "it never happened");
        std::thread::sleep(Duration::from_millis(5));
    }
}

/// Waits until `perf.data` has grown by some samples.
#[track_caller]
pub fn wait_for_samples(scratch: &Scratch) {
    let size = || scratch.path("perf.data").metadata().map(|file| file.len()).ok();
    wait_until(|| size().is_some());
    let start = size().unwrap_or(0);
    wait_until(|| size() > Some(start + 4000));
}

/// How many samples of a recording are in a function.
pub fn samples_in(scratch: &Scratch, file: &str, function: &str) -> usize {
    let lines = rows(&perfx(scratch, &format!("script -i {file} -G -F ip,sym")));
    lines.iter().filter(|line| line.ends_with(&format!(" {function}"))).count()
}

/// What runs the rest of a command line as an ordinary user, for whom it opens the folder and copies perfx to `./perf`.
pub fn as_ordinary_user(scratch: &Scratch) -> &'static str {
    scratch.sh(&format!("chmod 777 . && cp '{}' perf", crate::PERFX));
    if scratch.sh("id -u").trim() == "0" { "setpriv --reuid 65534 --regid 65534 --clear-groups" } else { "env" }
}
