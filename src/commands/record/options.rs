//! The options of `record`.

use std::time::Duration;

use anyhow::{Result, bail, ensure};
use perfx_data::attr::BranchSampleType;
use perfx_data::{AttrFlags, SampleType};
use perfx_record::clock_by_name;
use perfx_record::event::Level;
use perfx_record::record::{BuildIds, Storage, Synthesis};
use perfx_record::sample::{CallGraph, Rate, Sampling, highest_frequency, parse_branch_filter, parse_registers};

use super::Record;
use crate::cli::{FromValue, List, Options};
use crate::commands::measuring::{Events, supervision_options, target_options, with_suffix};

const SIZES: [(&str, u64); 5] = [("B", 1), ("K", 1 << 10), ("k", 1 << 10), ("M", 1 << 20), ("G", 1 << 30)];
const TIMES: [(&str, u64); 4] = [("s", 1), ("m", 60), ("h", 3600), ("d", 86_400)];
/// The kernel counts a ring's pages in an `int`; this is far below that, and far above any use.
const LARGEST_RING: u64 = 1 << 36;

pub fn all() -> Options<Record> {
    Options::<Record>::new()
        .include(Events::options(), |s| &mut s.events)
        .checked("--exclude-perf", "leave perfx itself out of the tracepoints of the last -e", |s, _: Option<bool>| {
            s.events.filter(&format!("common_pid != {}", std::process::id()))
        })
        .include(target_options(), |s| &mut s.recording.target)
        .include(supervision_options(), |s| &mut s.recording.supervision)
        .include(call_graphs(), |s| s)
        .switch("--off-cpu", "record where and how long threads wait, for `report --wall`", |s, on| {
            s.recording.sampling.off_cpu = on
        })
        .include(rates_and_rings(), |s| &mut s.recording.sampling)
        .include(fields(), |s| &mut s.recording.sampling)
        .include(tracking(), |s| &mut s.recording.sampling)
        .value("-o, --output=FILE", "the recording, by default perf.data; - is standard output", |s, path| {
            s.output = path
        })
        .include(storage(), |s| &mut s.recording.storage)
        .include(build_ids(), |s| s)
        .checked("--synth=WHAT", "what to describe at the start: all, no, or some of task,mmap,cgroup", set_synthesis)
        .switch("--dry-run", "check the options, and record nothing", |s, on| s.dry_run = on)
        .switch("-q, --quiet", "print no messages", |s, on| s.quiet = on)
        .switch("-v, --verbose", "twice: show the attributes of each event", |s, on| s.verbose += usize::from(on))
        .ignored(
            &["--aio[=N]", "--affinity=MODE", "--mmap-flush=BYTES"],
            "the file is always written on a thread of its own",
        )
        .ignored(&["--num-thread-synthesize=N", "--proc-map-timeout=MS"], "all of /proc is always read")
        .ignored(&["--tail-synthesize"], "threads and mappings are followed throughout")
        .ignored(&["--timestamp-boundary"], "the times of the first and last samples are always stored")
        .ignored(&["--vmlinux=FILE"], "recording needs no kernel image")
        .refused(&["-S, --snapshot[=HOW]", "--aux-sample[=HOW]"], "hardware traces are not recorded")
        .ignored(&["--off-cpu-thresh=MS"], "every wait is a sample of its own")
        .refused(&["--threads[=SPEC]", "--kcore"], "recordings are single files, not folders")
        .refused(&["-r, --realtime=PRIORITY"], "start perfx with chrt, or raise `-m`")
        .refused(&["--switch-output-event=EVENT"], "use `--switch-output=signal`, and send SIGUSR2")
        .refused(&["--setup-filter=ACTION"], "perfx has no BPF filters")
        .refused(&["--debuginfod[=URLS]"], "files are fetched when a recording is read; set DEBUGINFOD_URLS then")
}

fn call_graphs() -> Options<Record> {
    Options::<Record>::new()
        .switch("-g", "record stacks, by frame pointers unless --call-graph says otherwise", |s, on| s.call_graphs = on)
        .checked(
            "--call-graph=MODE",
            "record stacks by fp[,DEPTH], unwind[,BYTES], dwarf[,BYTES] or lbr",
            |s, text: String| {
                s.call_graphs = true;
                set_call_graph_mode(s, text)
            },
        )
        .negated(|s| s.call_graphs = false)
        .setting("call-graph.record-mode", set_call_graph_mode)
        .setting("record.call-graph", set_call_graph_mode)
        .setting("call-graph.dump-size", |s, bytes| CallGraph::copy_size(bytes).map(|bytes| s.stack_copy = Some(bytes)))
        .switch("--user-callchains", "leave the kernel out of stacks", |s, on| {
            s.recording.sampling.flags.set(AttrFlags::EXCLUDE_CALLCHAIN_KERNEL, on);
        })
        .switch("--kernel-callchains", "leave user space out of stacks", |s, on| {
            s.recording.sampling.flags.set(AttrFlags::EXCLUDE_CALLCHAIN_USER, on);
        })
}

fn set_call_graph_mode(settings: &mut Record, text: String) -> Result<()> {
    text.parse().map(|mode| settings.call_graph_mode = Some(mode))
}

pub fn rates_and_rings() -> Options<Sampling> {
    Options::<Sampling>::new()
        .checked(
            "-F, --freq=HZ",
            "samples a second, by default 4000, or 1000 with `unwind`; max is the kernel's limit",
            |s, text: String| {
                set_rate(
                    s,
                    Rate::Frequency(if text == "max" { highest_frequency() } else { u64::from_value(text.as_ref())? }),
                )
            },
        )
        .checked("-c, --count=N", "one sample in so many events", |s, count| set_rate(s, Rate::Period(count)))
        .switch("--strict-freq", "fail if -F is above the kernel's limit", |s, on| s.strict_frequency = on)
        .switch("-n, --no-samples", "only follow threads and mappings", |s, on| s.no_samples = on)
        .switch("--all-user", "sample user space only", |s, on| s.level = on.then_some(Level::User))
        .switch("--all-kernel", "sample the kernel only", |s, on| s.level = on.then_some(Level::Kernel))
        .switch("-i, --no-inherit", "leave out the threads and processes that start later", |s, on| {
            s.inherit = Some(!on)
        })
        .switch("--per-thread", "a buffer for each thread, not each CPU; implies -i", |s, on| s.per_thread = on)
        .checked("-m, --mmap-pages=SIZE", "the size of each buffer, in pages or with B, K, M or G", set_ring_size)
        .switch("--overwrite", "keep only what the buffers hold at the end, or at a switch", |s, on| s.overwrite = on)
        .switch("--no-buffering", "write each sample at once", |s, on| s.unbuffered = on)
        .checked("-k, --clockid=CLOCK", "the clock of the time stamps, such as mono", |s, name: String| {
            clock_by_name(&name).map(|clock| s.clock = Some(clock))
        })
        .negated(|s| s.clock = None)
}

fn set_rate(sampling: &mut Sampling, rate: Rate) -> Result<()> {
    let is_same_kind = sampling.rate.is_none_or(|old| std::mem::discriminant(&old) == std::mem::discriminant(&rate));
    ensure!(is_same_kind, "give a frequency (`-F`) or a period (`-c`), not both");
    ensure!(!matches!(rate, Rate::Frequency(0) | Rate::Period(0)), "it must be above zero");
    sampling.rate = Some(rate);
    Ok(())
}

fn set_ring_size(sampling: &mut Sampling, text: String) -> Result<()> {
    // What follows a comma is the size for hardware traces, of which there are none.
    let size = text.split(',').next().unwrap_or_default();
    let bytes = with_suffix(size, &[&[("", perfx_record::page_size() as u64)], &SIZES[..]].concat())?;
    ensure!(bytes <= LARGEST_RING, "a buffer takes at most {}G", LARGEST_RING >> 30);
    sampling.ring_size = Some(bytes.try_into()?);
    Ok(())
}

/// Adds a field to the samples, or leaves it out even where it is usual.
fn choose(sampling: &mut Sampling, field: SampleType, on: bool) {
    sampling.fields.set(field, on);
    sampling.omitted_fields.set(field, !on);
}

fn fields() -> Options<Sampling> {
    Options::<Sampling>::new()
        .switch("-T, --timestamp", "record times, as is the default", |s, on| choose(s, SampleType::TIME, on))
        .switch("-P, --period", "record periods, as is the default with -F", |s, on| choose(s, SampleType::PERIOD, on))
        .switch("--sample-cpu", "record the CPU", |s, on| s.fields.set(SampleType::CPU, on))
        .switch("--sample-identifier", "record the counter's id", |s, on| s.fields.set(SampleType::IDENTIFIER, on))
        .switch("-d, --data", "record data addresses, their sources and data mappings", |s, on| {
            s.fields.set(SampleType::ADDR | SampleType::DATA_SRC, on);
            s.tracking.set(AttrFlags::MMAP_DATA, on);
        })
        .switch("--sample-mem-info", "record where data came from", |s, on| s.fields.set(SampleType::DATA_SRC, on))
        .switch("--phys-data", "record physical data addresses", |s, on| s.fields.set(SampleType::PHYS_ADDR, on))
        .switch("--data-page-size", "record the data's page size", |s, on| s.fields.set(SampleType::DATA_PAGE_SIZE, on))
        .switch("--code-page-size", "record the code's page size", |s, on| s.fields.set(SampleType::CODE_PAGE_SIZE, on))
        .switch("-W, --weight", "record each event's cost", |s, on| s.fields.set(SampleType::WEIGHT_STRUCT, on))
        .switch("--transaction", "record why transactions abort", |s, on| s.fields.set(SampleType::TRANSACTION, on))
        .switch("-R, --raw-samples", "record raw data, as for tracepoints", |s, on| s.fields.set(SampleType::RAW, on))
        .switch("-b, --branch-any", "record the last branches", |s, on| s.branches.set(BranchSampleType::ANY, on))
        .checked(
            "-j, --branch-filter=KINDS",
            "record the last branches of some kinds, as in any_call,u",
            |s, text: String| parse_branch_filter(&text).map(|filter| s.branches = filter),
        )
        .checked("--user-regs[=NAMES]", "record the registers of user space", |s, names: Option<String>| {
            parse_registers(names.as_deref()).map(|mask| s.user_registers = mask)
        })
        .checked("-I, --intr-regs[=NAMES]", "record the registers at the interrupt", |s, names: Option<String>| {
            parse_registers(names.as_deref()).map(|mask| s.interrupt_registers = mask)
        })
        .switch("--running-time", "record the times of the counts that :S reads", |s, on| s.running_time = on)
        .switch("-s, --stat", "record each thread's counts when it ends", |s, on| {
            s.flags.set(AttrFlags::INHERIT_STAT, on)
        })
}

fn tracking() -> Options<Sampling> {
    Options::<Sampling>::new()
        .switch("--switch-events", "record context switches", |s, on| s.tracking.set(AttrFlags::CONTEXT_SWITCH, on))
        .switch("--latency", "record what `report --latency` needs", |s, on| {
            s.tracking.set(AttrFlags::CONTEXT_SWITCH, on)
        })
        .switch("--data-mmap", "record the mappings without code too", |s, on| s.tracking.set(AttrFlags::MMAP_DATA, on))
        .switch("--namespaces", "record the threads' namespaces", |s, on| s.tracking.set(AttrFlags::NAMESPACES, on))
        .switch("--all-cgroups", "record each sample's cgroup", |s, on| {
            s.tracking.set(AttrFlags::CGROUP, on);
            s.fields.set(SampleType::CGROUP, on);
        })
        .switch("--no-bpf-event", "do not record BPF programs being loaded", |s, on| {
            s.omitted_tracking.set(AttrFlags::BPF_EVENT, on)
        })
        .switch("--buildid-mmap", "put build ids into mappings, as is the default", |s, on| {
            s.omitted_tracking.set(AttrFlags::BUILD_ID, !on)
        })
}

fn storage() -> Options<Storage> {
    Options::<Storage>::new()
        .checked(
            "-z, --compression-level[=LEVEL]",
            "compress with zstd, from 1 (the default) to 22",
            |s, level: Option<u8>| {
                ensure!(level <= Some(22), "the highest level is 22");
                s.compression = Some(level.unwrap_or(1).into()).filter(|&level| level > 0);
                Ok(())
            },
        )
        .negated(|s| s.compression = None)
        .checked("--max-size=SIZE", "stop at this size, with B, K, M or G", |s, text: String| {
            with_suffix(&text, &SIZES).map(|size| s.max_size = Some(size))
        })
        .switch("--timestamp-filename", "end the file's name in the time", |s, on| s.timestamp_names = on)
        .checked(
            "--switch-output[=WHEN]",
            "start another file at SIGUSR2 (signal), a size (100M) or a time (30s)",
            set_switch,
        )
        .value("--switch-max-files=N", "keep only so many of those files", |s, count: usize| {
            s.max_files = Some(count).filter(|&n| n > 0)
        })
}

fn set_switch(storage: &mut Storage, when: Option<String>) -> Result<()> {
    let when = when.unwrap_or("signal".into());
    match (with_suffix(&when, &SIZES), with_suffix(&when, &TIMES)) {
        _ if when == "signal" => storage.switch_on_signal = true,
        (Ok(size), _) => storage.switch_at_size = Some(size),
        (_, Ok(seconds)) => storage.switch_every = Some(Duration::from_secs(seconds)),
        _ => bail!("`{when}` is not `signal`, a size with B, K, M or G, or a time with s, m, h or d"),
    }
    Ok(())
}

fn build_ids() -> Options<Record> {
    Options::<Record>::new()
        .switch("-N, --no-buildid-cache", "do not copy files into the build-id cache", |s, on| s.no_cache = on)
        .switch("-B, --no-buildid", "as -N, and list no build ids in the header", |s, on| {
            s.recording.build_ids = if on { BuildIds::None } else { BuildIds::Hit };
        })
        .switch("--buildid-all", "list and copy all mapped code, not only what was hit", |s, on| {
            s.recording.build_ids = if on { BuildIds::All } else { BuildIds::Hit };
        })
        .setting("record.build-id", |s, choice: String| {
            (s.no_cache, s.recording.build_ids) = match choice.as_str() {
                "cache" => (false, BuildIds::Hit),
                "no-cache" => (true, BuildIds::Hit),
                "skip" | "mmap" => (false, BuildIds::None),
                _ => bail!("`{choice}` is not `cache`, `no-cache`, `skip` or `mmap`"),
            };
            Ok(())
        })
}

fn set_synthesis(settings: &mut Record, List(kinds): List<String>) -> Result<()> {
    if let Some(kind) = kinds.iter().find(|kind| !["all", "no", "task", "mmap", "cgroup"].contains(&kind.as_str())) {
        bail!("`{kind}` is not `all`, `no`, `task`, `mmap` or `cgroup`");
    }
    let has = |name: &str| kinds.iter().any(|kind| kind == name || kind == "all");
    settings.recording.synthesis = Synthesis { tasks: has("task"), mappings: has("mmap"), cgroups: has("cgroup") };
    Ok(())
}
