//! Event syntax on machines that the tests describe, as sysfs trees.

use perfx_data::attr::kind;
use perfx_data::{Attr, AttrFlags};
use perfx_record::Machine;
use perfx_record::event::{Class, Event, catalog, memory_events, parse};
use perfx_testkit::{Scratch, seeded};
use proptest::prelude::*;

/// Files below a PMU's folder, as `PMU/FILE CONTENT`.
const SERVER: &str = "
cpu/type 4
cpu/format/event config:0-7,32-35
cpu/format/umask config:8-15
cpu/format/inv config:23
cpu/format/ldlat config1:0-15
cpu/events/mem-loads event=0xcd,umask=0x1,ldlat=3
cpu/events/mem-stores event=0xd0,umask=0x82
cpu/events/asks event=0x1,umask=?
software/type 1
uncore_imc_0/type 20
uncore_imc_0/cpumask 0,8
uncore_imc_0/format/event config:0-7
uncore_imc_0/events/reads event=0x04
uncore_imc_0/events/reads.scale 6.103515625e-5
uncore_imc_0/events/reads.unit MiB
uncore_imc_0/events/writes event=0x05
uncore_imc_1/type 21
uncore_imc_1/cpumask 0,8
uncore_imc_1/format/event config:0-7
uncore_imc_1/events/reads event=0x04
uncore_imc_1/events/writes event=0x05";

const HYBRID: &str = "
cpu_core/type 4
cpu_core/cpus 0-3
cpu_core/format/event config:0-7
cpu_core/format/ldlat config1:0-15
cpu_core/events/slots event=0x4
cpu_core/events/mem-loads event=0xcd
cpu_core/events/mem-loads-aux event=0x03
cpu_atom/type 10
cpu_atom/cpus 4-11
cpu_atom/format/event config:0-7";

fn machine(pmus: &str) -> (Scratch, Machine) {
    let scratch = Scratch::default();
    for (file, content) in pmus.lines().filter_map(|line| line.split_once(' ')) {
        scratch.write(&format!("bus/event_source/devices/{file}"), format!("{content}\n"));
    }
    for (id, name) in ["sched/sched_switch", "sched/sched_wakeup", "irq/entry", "probe/up"].iter().enumerate() {
        scratch.write(&format!("kernel/tracing/events/{name}/id"), format!("{}\n", 100 + id));
    }
    let machine = Machine::at(scratch.root().into());
    (scratch, machine)
}

fn events(pmus: &str, text: &str) -> Vec<Event> {
    parse(text, &machine(pmus).1).unwrap()
}

/// Each event as `name type:config`, with `+` before the members of groups.
fn outline(pmus: &str, text: &str) -> Vec<String> {
    let line =
        |e: Event| format!("{}{} {}:{:#x}", if e.is_member { "+" } else { "" }, e.name, e.attr.kind, e.attr.config);
    events(pmus, text).into_iter().map(line).collect()
}

#[test]
fn names_have_the_numbers_that_perf_gives_them() {
    for (text, kind, config) in [
        ("cpu-cycles", 0, 0u64),
        ("Branch-Misses", 0, 5),
        ("cs", 1, 3),
        ("L1-dcache-load-misses", 3, 0x10000),
        ("LLC-stores", 3, 0x102),
        ("branch-loads", 3, 5),
        ("r1a8", 4, 0x1a8),
        ("cpu/r0x1a8/", 4, 0x1a8),
        ("cpu/event=0x28f,umask=3/", 4, 0x2_0000_038f),
        ("cpu/event=0xa8,inv/", 4, 0x80_00a8),
        ("cpu/config=0x55/", 4, 0x55),
        ("cpu/instructions/", 0, 1),
        ("cpu/asks,umask=2/", 4, 0x201),
        ("mem-stores", 4, 0x82d0),
        ("software/cpu-migrations/", 1, 4),
        ("sched:sched_wakeup", 2, 101),
        ("probe:up", 2, 103),
    ] {
        assert_eq!(outline(SERVER, text), [format!("{text} {kind}:{config:#x}")]);
    }
}

#[test]
fn the_users_terms_override_those_of_a_name() {
    let event = &events(SERVER, "cpu/ldlat=30,mem-loads,name='a:b'/upp")[0];
    assert_eq!(
        (event.name.as_str(), event.attr.config, event.attr.config1, event.attr.precise_ip()),
        ("a:b", 0x1cd, 30, 2)
    );
}

#[test]
fn a_groups_modifiers_join_its_members() {
    let group = events(SERVER, "{cs,faults:k}:uD");
    assert_eq!(group[0].attr.flags, AttrFlags::EXCLUDE_KERNEL | AttrFlags::EXCLUDE_HV | AttrFlags::PINNED);
    assert_eq!(group[1].attr.flags, AttrFlags::EXCLUDE_HV);
    assert_eq!(events(SERVER, "cycles:GI")[0].attr.flags, AttrFlags::EXCLUDE_HOST | AttrFlags::EXCLUDE_IDLE);
}

#[test]
fn breakpoints_have_an_address_a_length_and_an_access() {
    let watch =
        |bp_type, config2| Attr { kind: kind::BREAKPOINT, bp_type, config1: 0x1000, config2, ..Attr::default() };
    let found: Vec<_> = events(SERVER, "mem:0x1000,mem:4096/8:w/name=x/").iter().map(|event| event.attr).collect();
    assert_eq!(found, [watch(3, 4), watch(2, 8)]);
    assert!(events(SERVER, "mem:0x1000:w:u")[0].attr.flags.contains(AttrFlags::EXCLUDE_KERNEL));
}

#[test]
fn patterns_and_families_stand_for_several_events() {
    assert_eq!(outline(SERVER, "sched:*,cs"), ["sched:sched_switch 2:0x64", "sched:sched_wakeup 2:0x65", "cs 1:0x3"]);
    assert_eq!(
        outline(SERVER, "{imc/reads/,writes}"),
        ["imc/reads/ 20:0x4", "+writes 20:0x5", "imc/reads/ 21:0x4", "+writes 21:0x5"]
    );
    let reads = &events(SERVER, "uncore_imc_0/reads/")[0];
    assert!(reads.is_uncore);
    assert_eq!(
        (reads.cpus.as_ref().unwrap().to_string(), &reads.unit),
        ("0,8".into(), &Some((1.0 / 16384.0, "MiB".into())))
    );
}

#[test]
fn a_hybrid_cpu_has_each_event_and_group_once_for_each_kind_of_core() {
    assert_eq!(
        outline(HYBRID, "{cycles:u,instructions}"),
        [
            "cpu_atom/cycles/u 0:0xa00000000",
            "+cpu_atom/instructions/ 0:0xa00000001",
            "cpu_core/cycles/u 0:0x400000000",
            "+cpu_core/instructions/ 0:0x400000001"
        ]
    );
    assert_eq!(
        outline(HYBRID, "r3c,slots,cs"),
        ["cpu_atom/r3c/ 10:0x3c", "cpu_core/r3c/ 4:0x3c", "slots 4:0x4", "cs 1:0x3"]
    );
    assert_eq!(events(HYBRID, "cpu_atom/cycles/")[0].cpus.as_ref().unwrap().to_string(), "4-11");
}

#[test]
fn each_vendor_has_its_own_memory_events() {
    let both = |pmus| memory_events(&machine(pmus).1, true, true, None).map_err(|error| error.to_string());
    assert_eq!(both(SERVER).unwrap(), "cpu/mem-loads,ldlat=30/P,cpu/mem-stores/P");
    assert_eq!(
        outline(HYBRID, &both(HYBRID).unwrap()),
        ["cpu_core/mem-loads-aux/ 4:0x3", "+cpu_core/mem-loads,ldlat=30/ 4:0xcd"]
    );
    assert_eq!(both("ibs_op/type 11").unwrap(), "ibs_op//");
    assert!(both("").unwrap_err().contains("no PMU"));
}

#[test]
fn mistakes_are_named() {
    let (_scratch, machine) = machine(SERVER);
    for (text, message) in [
        ("cyles", "unknown event `cyles`"),
        ("sched:nothing", "unknown event `sched:nothing`"),
        ("cpu/nothing/", "unknown event `cpu/nothing/`"),
        ("cycles:z", "`z` is not a supported modifier"),
        ("cpu/umask=0x100/", "more than its largest value, 0xff"),
        ("cpu/mask=1/", "`cpu` has no term `mask`; it has event, inv, ldlat, umask"),
        ("cpu/asks/", "needs a value for `umask`"),
        ("cpu/event=1", "closing `/`"),
        ("{cs,faults", "lacks its `}`"),
        ("cs,", "name is missing"),
        ("mem:main", "`main` is not an address"),
        ("mem:0x10:wx", "the access must be"),
    ] {
        let error = format!("{:#}", parse(text, &machine).unwrap_err());
        assert!(error.contains(message), "{text}: {error}");
    }
}

#[test]
fn all_that_is_listed_can_be_used() {
    let (_scratch, machine) = machine(HYBRID);
    let listed =
        [Class::Software, Class::Tool, Class::Pmu, Class::Tracepoint].map(|class| catalog(&machine, class).unwrap());
    assert_eq!(listed.each_ref().map(Vec::len), [15, 3, 3, 4]);
    for event in listed.iter().flatten() {
        assert_eq!(parse(&event.name, &machine).unwrap()[0].name, event.name);
    }
}

#[test]
fn any_text_gives_events_or_an_error() {
    let (_scratch, machine) = machine(SERVER);
    let words = "(cpu|imc|cs|mem:|sched|event|period|cpu=|name|0x|99999999999999999999|[1urp*é{},/=:'\\[]){0,8}";
    proptest!(seeded(1000), |(text in words)| {
        if let Ok(events) = parse(&text, &machine) {
            prop_assert!(!events[0].is_member);
        }
    });
}
