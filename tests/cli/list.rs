//! `list` and `mem record`, on a machine that the tests describe.

use perfx_testkit::{Scratch, stdout_of};
use serde_json::Value;

use crate::{assert_contains, perfx_command, rows};

fn on_machine(arguments: &str) -> String {
    let scratch = Scratch::default();
    scratch.write("bus/event_source/devices/cpu/type", "4\n");
    scratch.write("bus/event_source/devices/cpu/events/mem-stores", "event=0xd0\n");
    scratch.write("kernel/tracing/events/sched/sched_switch/id", "7\n");
    scratch.write("kernel/tracing/events/irq/entry/id", "8\n");
    stdout_of(perfx_command(&scratch, arguments).env("SYSFS_PATH", scratch.root()))
}

#[test]
fn events_are_chosen_by_class_pattern_or_part_of_a_name() {
    assert_eq!(
        rows(&on_machine("list pmu irq:*")),
        ["cpu/mem-stores/ [Kernel PMU event]", "irq:entry [Tracepoint event]"]
    );
    assert_eq!(on_machine("list --raw-dump SWITCH"), "sched:sched_switch cgroup-switches context-switches \n");
    assert_eq!(
        rows(&on_machine("list --details --unit cpu stores"))[..2],
        ["cpu/mem-stores/ [Kernel PMU event]", "cpu/event=0xd0/"]
    );
    assert_contains(&on_machine("list"), "\nsoftware:\n  alignment-faults\n       [Unaligned");
}

#[test]
fn json_has_perfs_keys() {
    let list: Value = serde_json::from_str(&on_machine("list -j sched:")).unwrap();
    assert_eq!([&list[0]["EventName"], &list[0]["Encoding"]], ["sched:sched_switch", "tracepoint/config=0x7/"]);
}

#[test]
fn mem_takes_options_on_either_side_of_its_second_word() {
    assert_eq!(on_machine("mem -t store record -e list"), "cpu/mem-stores/P\n");
}
