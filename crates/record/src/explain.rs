//! Says why the kernel refused an event, and what the user can do.

use perfx_data::attr::kind;
use perfx_data::{AttrFlags, SampleType};
use rustix::io::Errno;
use rustix::process::{Resource, geteuid, getrlimit};

use crate::counter::Site;
use crate::event::Event;
use crate::machine::kernel_setting;
use crate::target::owner_of;

pub fn explain(error: Errno, event: &Event, site: Site) -> anyhow::Error {
    let attr = &event.attr;
    let wants_branches = !attr.branch_sample_type.is_empty();
    let why = match error {
        Errno::ACCESS | Errno::PERM => format!("permission denied: {}", missing_permission(event, site)),
        Errno::MFILE | Errno::NFILE => format!(
            "each event needs a file for each thread on each CPU, and the limit on open files is {}; raise it with \
             `ulimit -Hn`, or choose fewer events, or `--per-thread`",
            getrlimit(Resource::Nofile).current.unwrap_or(u64::MAX)
        ),
        Errno::NOSYS => "the kernel was built without CONFIG_PERF_EVENTS, or a sandbox forbids perf_event_open".into(),
        Errno::BUSY => "another program holds the PMU for itself".into(),
        Errno::NOSPC if attr.kind == kind::BREAKPOINT => "the CPU has no breakpoint register left; watch fewer addresses".into(),
        Errno::OVERFLOW => format!(
            "its call chains may be no deeper than kernel.perf_event_max_stack, which is {}",
            kernel_setting("perf_event_max_stack").unwrap_or_default()
        ),
        Errno::INVAL if attr.kind == kind::BREAKPOINT => {
            "the CPU cannot watch that; the address must be a multiple of the length (1, 2, 4 or 8), and x86 cannot watch reads alone".into()
        }
        Errno::OPNOTSUPP | Errno::INVAL | Errno::NOENT if wants_branches => {
            "it cannot be sampled with branch records here; those need a hardware event and a CPU that keeps them".into()
        }
        Errno::OPNOTSUPP | Errno::INVAL if attr.precise_ip() > 0 => {
            "the CPU cannot sample it so precisely; `:P` takes the best that it can".into()
        }
        Errno::INVAL if event.is_member => "it does not fit into its group; split the group, or add the modifier `W`".into(),
        Errno::INVAL | Errno::OPNOTSUPP if attr.sample_period != 0 => {
            "the kernel cannot sample it with these options; `perfx stat` may be able to count it".into()
        }
        Errno::NOENT | Errno::NODEV | Errno::NXIO => {
            "this machine does not have it (virtual machines often lack hardware counters); `perfx list` shows what it has".into()
        }
        other => std::io::Error::from(other).to_string(),
    };
    anyhow::anyhow!("cannot open the event `{}`: {why}", event.name)
}

fn missing_permission(event: &Event, site: Site) -> String {
    let user = geteuid().as_raw();
    if let Some(thread) = site.thread.filter(|&thread| user != 0 && owner_of(thread).is_some_and(|owner| owner != user))
    {
        return format!("process {thread} belongs to another user; run as that user or as root, or with CAP_PERFMON");
    }
    let attr = &event.attr;
    if user != 0 && attr.flags.contains(AttrFlags::NAMESPACES) {
        return "recording namespaces needs root or CAP_PERFMON".into();
    }
    let level = kernel_setting("perf_event_paranoid").unwrap_or(2);
    let cannot_fall_back = event.wishes.own_levels || attr.kind > kind::BREAKPOINT;
    let sees_kernel = cannot_fall_back && !attr.flags.contains(AttrFlags::EXCLUDE_KERNEL);
    let needs = [
        (attr.kind == kind::TRACEPOINT && attr.sample_type.contains(SampleType::RAW), -1, "recording a tracepoint"),
        (site.thread.is_none(), 0, "profiling whole CPUs"),
        (event.rewriting.takes_waits, 1, "`--off-cpu`"),
        (sees_kernel || attr.sample_type.contains(SampleType::PHYS_ADDR), 1, "profiling the kernel"),
        (true, 2, "profiling"),
    ];
    match needs.into_iter().find(|&(applies, highest, _)| applies && level > highest && user != 0) {
        Some((_, highest, what)) => format!(
            "kernel.perf_event_paranoid is {level}, and {what} needs {highest} or less; \
             run `sudo sysctl kernel.perf_event_paranoid={highest}`, or run as root or with CAP_PERFMON"
        ),
        None => format!(
            "kernel.perf_event_paranoid is {level}; the event or the process needs CAP_PERFMON, or a security policy \
             forbids perf_event_open (start a container with `--cap-add PERFMON`, and a seccomp profile that allows it)"
        ),
    }
}
