//! From events and options to the attributes that the kernel gets.

use anyhow::{Result, ensure};
use perfx_data::attr::{BranchSampleType, kind, software};
use perfx_data::{Attr, AttrFlags, ReadFormat, SampleType};

use super::{CallGraph, Rate, Sampling, highest_frequency, parse_branch_filter, parse_registers};
use crate::event::{Event, Rewriting, Unwound, Wishes, groups};
use crate::machine::kernel_setting;
use crate::{Notice, Notify, Scope, Supervision, Target};

const USUAL_FREQUENCY: u64 = 4000;
/// Each sample that is to be unwound takes 64 kB of its ring.
const UNWINDING_FREQUENCY: u64 = 1000;
const USUAL_STACK_COPY: u32 = 8192;
/// Holds the frames of the few functions between a sample and the nearest frame record.
const MENDING_STACK_COPY: u32 = 512;
/// The registers that those functions' rules start from.
const MENDING_REGISTERS: &str = if cfg!(target_arch = "aarch64") { "x29,lr,sp,pc" } else { "bp,sp,ip" };

/// What makes the kernel report threads and code.
const TRACKING: AttrFlags = AttrFlags::MMAP
    .union(AttrFlags::MMAP2)
    .union(AttrFlags::BUILD_ID)
    .union(AttrFlags::COMM)
    .union(AttrFlags::COMM_EXEC)
    .union(AttrFlags::TASK)
    .union(AttrFlags::KSYMBOL)
    .union(AttrFlags::BPF_EVENT);

/// All that decides the attributes.
pub struct Plan<'a> {
    pub sampling: &'a Sampling,
    pub target: &'a Target,
    pub supervision: &'a Supervision,
    pub scope: Scope,
    pub notify: Notify<'a>,
}

impl Plan<'_> {
    /// Completes the events' attributes. Exactly one event, added if need be, tracks threads and code.
    pub fn configure(&self, mut events: Vec<Event>) -> Result<Vec<Event>> {
        if self.sampling.off_cpu {
            events.push(self.event_of_waits(&events)?);
        }
        let is_live = !self.sampling.overwrite && !events.iter().any(is_overwritten);
        let mut is_lowered = false;
        for group in groups(&events) {
            let (leader_reads, has_members) = (events[group.start].wishes.sample_read, group.len() > 1);
            for event in &mut events[group] {
                ensure!(event.tool.is_none(), "`{}` can be counted with `stat`, but not sampled", event.name);
                self.configure_event(event, is_live)?;
                self.read_counts(event, leader_reads, has_members);
                is_lowered |= self.limit_frequency(&mut event.attr)?;
            }
        }
        if is_lowered {
            let limit = highest_frequency();
            (self.notify)(Notice::Warning(format!(
                "sampling at {limit} Hz, the limit in kernel.perf_event_max_sample_rate"
            )));
        }
        self.add_tracking(&mut events);
        // Threads that start while we attach are told apart by their counters' ids.
        if events.len() > 1 || self.scope == Scope::Running && self.inherits() {
            let first = events[0].attr.sample_type;
            let is_uniform = events.iter().all(|event| event.attr.sample_type == first);
            let id = if is_uniform && !first.contains(SampleType::IDENTIFIER) {
                SampleType::ID
            } else {
                SampleType::IDENTIFIER
            };
            events.iter_mut().for_each(|event| event.attr.sample_type |= id);
        }
        Ok(events)
    }

    /// The event that samples each thread as it leaves a CPU, and tells when it is back.
    fn event_of_waits(&self, others: &[Event]) -> Result<Event> {
        let sampling = self.sampling;
        ensure!(self.target.cpus.is_none(), "a thread may come back on any CPU, so `--off-cpu` does not go with `-C`");
        ensure!(
            !sampling.overwrite && !others.iter().any(is_overwritten),
            "waits are measured while recording, so `--off-cpu` does not go with `--overwrite`"
        );
        ensure!(
            !sampling.omitted_fields.intersects(SampleType::TIME | SampleType::PERIOD)
                && others.iter().all(|other| other.wishes.time != Some(false)),
            "`--off-cpu` needs the time and the period of each sample"
        );
        let attr = Attr {
            kind: kind::SOFTWARE,
            config: software::CONTEXT_SWITCHES,
            flags: AttrFlags::CONTEXT_SWITCH,
            ..Attr::default()
        };
        let wishes = Wishes {
            rate: Some(Rate::Period(1)),
            // Only a hardware event has branch records.
            call_graph: matches!(sampling.call_graph, CallGraph::None | CallGraph::Lbr)
                .then(|| sampling.best_call_graph()),
            branches: Some(BranchSampleType::empty()),
            own_levels: true,
            ..Wishes::default()
        };
        let rewriting = Rewriting { takes_waits: true, unwound: None };
        let cgroup = others.first().and_then(|first| first.cgroup.clone());
        Ok(Event { name: perfx_data::Event::WAITS.into(), attr, wishes, cgroup, rewriting, ..Event::default() })
    }

    pub fn is_per_thread(&self) -> bool {
        self.sampling.per_thread && self.scope != Scope::Cpus
    }

    fn inherits(&self) -> bool {
        let is_usual = self.target.threads.is_empty() || !self.target.processes.is_empty();
        self.scope != Scope::Cpus && !self.is_per_thread() && self.sampling.inherit.unwrap_or(is_usual)
    }

    /// What every event has, the tracking one too.
    fn base(&self, event: &mut Event) {
        let (attr, sampling) = (&mut event.attr, self.sampling);
        attr.sample_type |= SampleType::IP | SampleType::TID | SampleType::TIME;
        attr.sample_type |= sampling.fields & (SampleType::CPU | SampleType::IDENTIFIER | SampleType::CGROUP);
        if self.scope == Scope::Cpus || self.target.cpus.is_some() {
            attr.sample_type |= SampleType::CPU;
        }
        attr.sample_type -= sampling.omitted_fields;
        attr.read_format |= ReadFormat::ID | ReadFormat::LOST;
        attr.flags |= AttrFlags::SAMPLE_ID_ALL;
        attr.flags.set(AttrFlags::DISABLED, !event.is_member);
        attr.flags
            .set(AttrFlags::INHERIT, event.wishes.inherit.map_or(self.inherits(), |own| own && !self.is_per_thread()));
        let starts_at_exec =
            matches!(self.scope, Scope::Workload(_)) && (attr.is_dummy() || !self.supervision.starts_disabled());
        attr.flags.set(AttrFlags::ENABLE_ON_EXEC, starts_at_exec && !event.is_member);
        attr.flags.set(AttrFlags::USE_CLOCKID, sampling.clock.is_some());
        attr.clockid = sampling.clock.unwrap_or(0);
    }

    fn configure_event(&self, event: &mut Event, is_live: bool) -> Result<()> {
        self.base(event);
        let sampling = self.sampling;
        // Threads leave their CPUs in the kernel, whatever else is sampled.
        if let Some(level) = sampling.level.filter(|_| !event.rewriting.takes_waits) {
            event.restrict(level);
        }
        self.set_rate(event)?;
        let (attr, wishes) = (&mut event.attr, &event.wishes);
        attr.flags |= sampling.flags;
        attr.flags.set(AttrFlags::WRITE_BACKWARD, wishes.overwrite.unwrap_or(sampling.overwrite));
        attr.wakeup_events = sampling.unbuffered.into();
        if attr.kind == kind::TRACEPOINT || sampling.fields.contains(SampleType::RAW) {
            attr.sample_type |= SampleType::RAW | SampleType::CPU;
        }
        attr.sample_type = (attr.sample_type | sampling.fields) - sampling.omitted_fields;
        if let Some(time) = wishes.time {
            attr.sample_type.set(SampleType::TIME, time);
        }
        attr.branch_sample_type = wishes.branches.unwrap_or(sampling.branches);
        (attr.sample_regs_user, attr.sample_regs_intr) = (sampling.user_registers, sampling.interrupt_registers);
        self.add_call_graph(event, is_live)?;
        let attr = &mut event.attr;
        attr.sample_type.set(SampleType::BRANCH_STACK, !attr.branch_sample_type.is_empty());
        attr.sample_type.set(SampleType::REGS_USER, attr.sample_regs_user != 0);
        attr.sample_type.set(SampleType::REGS_INTR, attr.sample_regs_intr != 0);
        Ok(())
    }

    fn set_rate(&self, event: &mut Event) -> Result<()> {
        let is_unwound = matches!(self.call_graph(event), CallGraph::Unwind(_));
        let frequency = if is_unwound { UNWINDING_FREQUENCY } else { USUAL_FREQUENCY };
        let attr = &mut event.attr;
        let counts_each = matches!(attr.kind, kind::TRACEPOINT | kind::BREAKPOINT) || attr.is_dummy();
        let usual = if counts_each { Rate::Period(1) } else { Rate::Frequency(frequency) };
        let rate = event.wishes.rate.or(self.sampling.rate).unwrap_or(usual);
        let (Rate::Frequency(number) | Rate::Period(number)) = rate;
        ensure!((1..1 << 63).contains(&number), "the period or frequency of `{}` cannot be {number}", event.name);
        let is_frequency = matches!(rate, Rate::Frequency(_));
        attr.flags.set(AttrFlags::FREQ, is_frequency);
        // With this field, the kernel samples a tracepoint every time, whatever its period.
        attr.sample_type.set(
            SampleType::PERIOD,
            is_frequency || event.rewriting.takes_waits || attr.kind == kind::TRACEPOINT && number == 1,
        );
        attr.sample_period = if self.sampling.no_samples { 0 } else { number };
        Ok(())
    }

    fn call_graph(&self, event: &Event) -> CallGraph {
        let implied = self.sampling.call_graph == CallGraph::None && event.wishes.max_stack.is_some();
        let usual = if implied { CallGraph::FramePointers(None) } else { self.sampling.call_graph };
        event.wishes.call_graph.unwrap_or(usual)
    }

    /// `is_live` says that all records reach the recorder as they are made, which it needs to unwind them.
    fn add_call_graph(&self, event: &mut Event, is_live: bool) -> Result<()> {
        let mode = self.call_graph(event);
        let (attr, wishes) = (&mut event.attr, &event.wishes);
        let can_unwind = CallGraph::CAN_UNWIND && is_live && !attr.flags.contains(AttrFlags::EXCLUDE_CALLCHAIN_USER);
        let registers = attr.sample_regs_user;
        match mode {
            CallGraph::None => return Ok(()),
            CallGraph::FramePointers(depth) if can_unwind => {
                let limit = || kernel_setting("perf_event_max_stack").and_then(|limit| limit.try_into().ok());
                let depth = wishes.max_stack.or(depth).filter(|&depth| depth > 0).or_else(limit);
                attr.sample_max_stack = depth.unwrap_or(0);
                copy_stack(attr, MENDING_STACK_COPY, parse_registers(Some(MENDING_REGISTERS))?);
                event.rewriting.unwound = Some(Unwound { registers, depth });
            }
            CallGraph::FramePointers(depth) => {
                attr.sample_max_stack = depth.unwrap_or(0);
                // On arm64, a leaf's caller is in the link register, and not yet in the chain.
                attr.sample_regs_user |= parse_registers(Some("lr")).unwrap_or(0);
            }
            CallGraph::Dwarf(size) => {
                let size = CallGraph::copy_size(wishes.stack_size.or(size).unwrap_or(USUAL_STACK_COPY))?;
                copy_stack(attr, size, parse_registers(None)?);
                attr.flags |= AttrFlags::EXCLUDE_CALLCHAIN_USER;
            }
            CallGraph::Unwind(size) => {
                ensure!(
                    can_unwind,
                    "`unwind` is for x86-64 and arm64, without `--overwrite` or `--kernel-callchains`; use `fp` or `dwarf`"
                );
                let size = CallGraph::copy_size(wishes.stack_size.or(size).unwrap_or(CallGraph::LARGEST_COPY))?;
                copy_stack(attr, size, parse_registers(None)?);
                attr.flags |= AttrFlags::EXCLUDE_CALLCHAIN_USER;
                event.rewriting.unwound =
                    Some(Unwound { registers, depth: wishes.max_stack.filter(|&depth| depth > 0) });
            }
            CallGraph::Lbr => {
                ensure!(
                    attr.branch_sample_type.is_empty(),
                    "the CPU records either branches or `lbr` call graphs, not both"
                );
                attr.branch_sample_type = parse_branch_filter("u,stack,no_flags,no_cycles,hw_index")?;
            }
        }
        attr.sample_max_stack = wishes.max_stack.unwrap_or(attr.sample_max_stack);
        attr.sample_type |= SampleType::CALLCHAIN;
        Ok(())
    }

    /// With `:S` on a leader, it alone samples, and reads the counts of its whole group.
    fn read_counts(&self, event: &mut Event, leader_reads: bool, in_group: bool) {
        let (attr, reads) = (&mut event.attr, leader_reads || event.wishes.sample_read);
        if reads {
            attr.sample_type |= SampleType::READ | SampleType::ID;
            attr.read_format.set(ReadFormat::GROUP, in_group);
        }
        if leader_reads && event.is_member && event.wishes.rate.is_none() {
            attr.sample_period = 0;
            attr.flags -= AttrFlags::FREQ;
        }
        if reads && self.sampling.running_time || attr.flags.contains(AttrFlags::INHERIT_STAT) {
            attr.read_format |= ReadFormat::TOTAL_TIME_ENABLED | ReadFormat::TOTAL_TIME_RUNNING;
        }
    }

    /// Lowers a frequency that the kernel would refuse, and says whether it did.
    fn limit_frequency(&self, attr: &mut Attr) -> Result<bool> {
        let limit = if attr.flags.contains(AttrFlags::FREQ) { highest_frequency() } else { u64::MAX };
        let is_too_high = attr.sample_period > limit;
        ensure!(
            !(is_too_high && self.sampling.strict_frequency),
            "{} Hz is above kernel.perf_event_max_sample_rate, which is {limit}; lower `-F`, or raise that setting",
            attr.sample_period
        );
        attr.sample_period = attr.sample_period.min(limit);
        Ok(is_too_high)
    }

    /// The first event tracks, unless it would miss something: while it is off, or on the CPUs where it is not.
    fn add_tracking(&self, events: &mut Vec<Event>) {
        let is_partial = |first: &Event| {
            first.cpus.is_some()
                || first.attr.flags.contains(AttrFlags::WRITE_BACKWARD)
                || first.wishes.inherit.is_some()
        };
        let is_switched = self.supervision.starts_disabled() || self.supervision.control.is_some();
        let is_by_cpu = self.scope == Scope::Cpus || self.target.cpus.is_some();
        let mut flags = (TRACKING | self.sampling.tracking) - self.sampling.omitted_tracking;
        // perf's unwinders find where a program was loaded by its first mapping, which holds no code.
        if events.iter().any(|event| event.stored_attr().has_stack_copies()) {
            flags |= AttrFlags::MMAP_DATA;
        }
        match events.first_mut() {
            Some(first) if !is_switched && !is_by_cpu && !is_partial(first) => first.attr.flags |= flags,
            _ => {
                let flags = flags | AttrFlags::EXCLUDE_KERNEL | AttrFlags::EXCLUDE_HV;
                let attr =
                    Attr { kind: kind::SOFTWARE, config: software::DUMMY, sample_period: 1, flags, ..Attr::default() };
                let mut tracker = Event { name: "dummy:u".into(), attr, ..Event::default() };
                self.base(&mut tracker);
                events.push(tracker);
            }
        }
    }
}

fn is_overwritten(event: &Event) -> bool {
    event.wishes.overwrite == Some(true)
}

fn copy_stack(attr: &mut Attr, size: u32, registers: u64) {
    attr.sample_stack_user = size;
    attr.sample_regs_user |= registers;
    attr.sample_type |= SampleType::STACK_USER;
}
