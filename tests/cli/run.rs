//! `run`: from a command to its hot functions.

use perfx_testkit::Scratch;

use crate::{assert_contains, need_profiling, perfx, perfx_stderr, rows};

const PROGRAM: &str = "
#include <time.h>
static void spin(clock_t ticks) { for (clock_t end = clock() + ticks; clock() < end;) for (volatile int i = 0; i < 100000; i++); }
void rare(void) { spin(CLOCKS_PER_SEC / 20); }
void often(void) { spin(CLOCKS_PER_SEC / 5); }
int main(int count, char **words) { often(); rare(); return count - 1; }";

#[test]
fn the_summary_names_the_hot_function_and_its_callers() {
    need_profiling!();
    let scratch = Scratch::default();
    scratch.write("main.c", PROGRAM);
    scratch.sh("cc -O0 main.c -o prog");

    let summary = perfx(&scratch, "run -- ./prog");
    let lines = rows(&summary);
    assert!(lines.len() < 40, "{summary}");
    assert_contains(&lines[0], "s of CPU time");
    assert!(lines[2].ends_with("% spin prog"), "{summary}");
    assert_contains(&lines[3], "% from often < main");
    assert_contains(&lines[4], "% from rare < main");
    assert_contains(&perfx(&scratch, "report --stdio -g none -s sym"), "[.] often");

    perfx_stderr(&scratch, "run -- ./prog 1 2 3", 3);
    assert_contains(&perfx_stderr(&scratch, "run -- ./absent", 1), "absent");
}
