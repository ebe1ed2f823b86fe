//! One worker's way from a sample to its thread, its stack and their locations.
//!
//! Nothing here allocates or locks for a sample like those before it.

use std::ops::Range;

use perfx_binary::unwind::{self, Mended, ProcessCode, Registers, RuleCache};
use perfx_binary::{Arch, FileOffset};
use perfx_data::attr::BranchSampleType;
use perfx_data::sample::{Registers as SampledRegisters, context};
use perfx_data::{AttrFlags, CpuMode, Malformed, Moment, Sample};

use crate::focus::{Focus, OnlyFunction};
use crate::location::{LocationIds, Locations};
use crate::stack::{self, RawFrame};
use crate::timeline::{Mapping, View};
use crate::{FileId, FileKind, Location, LocationId, Role, Timeline};

const CACHED_THREADS: usize = 32;
const CACHED_MAPPINGS: usize = 256;
const CACHED_FRAMES: usize = 8192;

/// The mappings that were found lately, each with the version of its address space.
struct MappingCache {
    slots: Box<[(u32, Mapping); CACHED_MAPPINGS]>,
    /// The widest range of a process that was found to have none. Most false callers are in that.
    gap: (u32, Range<u64>),
}

impl Default for MappingCache {
    fn default() -> Self {
        Self { slots: Box::new([(0, Mapping::default()); CACHED_MAPPINGS]), gap: (0, 0..0) }
    }
}

impl MappingCache {
    #[inline(always)]
    fn find(&mut self, view: &View, mode: CpuMode, address: u64) -> Option<&Mapping> {
        let version = match mode {
            CpuMode::User => view.process.version,
            CpuMode::Kernel => view.kernel.version,
            _ => return None,
        };
        let slot = &mut self.slots[((address >> 16) as u32 ^ version.wrapping_mul(37)) as usize % CACHED_MAPPINGS];
        if slot.0 != version || !slot.1.contains(address) {
            let found =
                if mode == CpuMode::User { search(view, address, &mut self.gap) } else { view.kernel.find(address) };
            *slot = (version, found?);
        }
        Some(&slot.1)
    }
}

/// The mapping of an address of a process, unless it is in the gap that is known, or one that takes its place.
fn search(view: &View, address: u64, (version, gap): &mut (u32, Range<u64>)) -> Option<Mapping> {
    let is_current = *version == view.process.version;
    if is_current && gap.contains(&address) {
        return None;
    }
    let found = view.process.mappings.search(address);
    let keep = |other: Range<u64>| {
        // What lies beyond all mappings is wider still, and is found at once.
        if other.end < u64::MAX && (!is_current || other.end - other.start > gap.end - gap.start) {
            (*version, *gap) = (view.process.version, other);
        }
    };
    found.copied().map_err(keep).ok()
}

/// A frame, and the version of its address space.
type FrameKey = (u64, u64);

/// The locations of the frames that were met lately. Most of a stack is like those before it.
/// Each function that a runtime announces makes a new version, so generated code is never out of date here.
struct FrameCache(Box<[(FrameKey, LocationId); CACHED_FRAMES]>);

impl Default for FrameCache {
    fn default() -> Self {
        // No frame has this key.
        Self(Box::new([((0, u64::MAX), LocationId(0)); CACHED_FRAMES]))
    }
}

impl FrameCache {
    /// With the index of its slot.
    #[inline(always)]
    fn key(view: &View, RawFrame { address, mode, role, entered_kernel }: RawFrame) -> (usize, FrameKey) {
        let version = if mode == CpuMode::Kernel { view.kernel.version } else { view.process.version };
        let rest = u64::from(version) << 32 | (mode as u64) << 16 | (role as u64) << 8 | u64::from(entered_kernel);
        ((address.wrapping_mul(0x9e37_79b9_7f4a_7c15) >> 48) as usize % CACHED_FRAMES, (address, rest))
    }
}

/// What a worker remembers from task to task.
#[derive(Default)]
pub(crate) struct Memory {
    locations: LocationIds,
    frames: FrameCache,
    mappings: MappingCache,
    focus: Focus,
    rules: RuleCache,
    unwound: Vec<unwind::Frame>,
}

/// The threads that one task has met lately.
pub(crate) struct Threads<'a> {
    timeline: &'a Timeline,
    views: [Option<View<'a>>; CACHED_THREADS],
}

impl<'a> Threads<'a> {
    pub fn new(timeline: &'a Timeline) -> Self {
        Self { timeline, views: [const { None }; CACHED_THREADS] }
    }

    #[inline(always)]
    pub fn view(&mut self, (pid, tid): (i32, i32), moment: Moment) -> &View<'a> {
        let slot = &mut self.views[tid as usize % CACHED_THREADS];
        slot.take_if(|view| view.thread.tid != tid || view.thread.pid != pid || !view.span.contains(&moment));
        slot.get_or_insert_with(|| self.timeline.view(pid, tid, moment))
    }
}

/// Looks at samples on behalf of one task.
pub(crate) struct Observer<'a> {
    pub timeline: &'a Timeline,
    pub locations: &'a Locations,
    pub memory: &'a mut Memory,
    /// Whether locations keep their virtual address.
    pub addresses: bool,
    /// As [`Needs::one_unmapped_caller`](crate::Needs::one_unmapped_caller).
    pub one_unmapped_caller: bool,
}

impl<'a> Observer<'a> {
    /// One for those who have a sample's own addresses at hand.
    pub fn new(timeline: &'a Timeline, locations: &'a Locations, memory: &'a mut Memory) -> Self {
        Self { timeline, locations, memory, addresses: false, one_unmapped_caller: true }
    }

    /// Appends the sample's stack, in the form that [`stack::frames`] reads. Without a call chain it has none.
    #[inline]
    pub fn read_stack(&mut self, sample: &Sample, view: &View, words: &mut Vec<u64>) -> Result<(), Malformed> {
        if !sample.attr.has_stacks() {
            return Ok(());
        }
        let start = words.len();
        words.extend(sample.callchain()?.iter());
        if sample.attr.branch_sample_type.contains(BranchSampleType::CALL_STACK) {
            return take_hardware_stack(sample, words, start);
        }
        if sample.attr.flags.contains(AttrFlags::DEFER_CALLCHAIN) && self.merge_deferred(sample, words, start) {
            return Ok(());
        }
        if sample.attr.has_stack_copies() && !stack::runs(&words[start..]).any(|(frame, _)| frame.mode == CpuMode::User)
        {
            return self.unwind(sample, view, words, start);
        }
        if stack::is_cut(&words[start..], sample.attr) {
            words.push(stack::CUT);
        }
        keep_sampled_address(sample, words, start);
        Ok(())
    }

    /// Replaces a cookie with the user frames that it stands for. Returns whether the chain has one.
    fn merge_deferred(&self, sample: &Sample, words: &mut Vec<u64>, start: usize) -> bool {
        let Some(cookie) = context::cookie(words[start..].iter().copied()) else { return false };
        let Some(deferred) = &self.timeline.deferred else { return true };
        words.truncate(words.len() - 2);
        let chain = deferred.chain(sample.pid_tid().1, cookie);
        words.extend([context::USER].iter().chain(chain.unwrap_or_default()));
        keep_sampled_address(sample, words, start);
        words.extend(chain.is_none_or(|chain| stack::is_cut(chain, sample.attr)).then_some(stack::CUT));
        true
    }

    fn unwind(&mut self, sample: &Sample, view: &View, words: &mut Vec<u64>, start: usize) -> Result<(), Malformed> {
        let tail = sample.tail()?;
        let registers = self.registers(sample, tail.user_regs);
        if registers.is_none() || sample.record.mode() != CpuMode::User {
            keep_sampled_address(sample, words, start);
        }
        let Some(registers) = registers else {
            // A kernel thread has no user stack to miss.
            words.extend((tail.user_regs.abi != 0).then_some(stack::CUT));
            return Ok(());
        };
        let Memory { mappings, rules, unwound, .. } = &mut *self.memory;
        unwound.clear();
        let mut code = Code { timeline: self.timeline, view, mappings, rules };
        let extent = unwind::unwind(registers, tail.user_stack, &mut code, unwound);
        words_of(unwound, extent).for_each(|word| words.push(word));
        Ok(())
    }

    /// The user's registers, unless they are of a kind that cannot be unwound.
    #[inline]
    fn registers(&self, sample: &Sample, sampled: SampledRegisters) -> Option<Registers> {
        let mask = sample.attr.sample_regs_user;
        let arch = self.timeline.files.arch().or_else(|| arch_of_registers(mask));
        Registers::from_sample(
            arch.filter(|_| sampled.abi == SampledRegisters::ABI_64_BIT)?,
            mask,
            sampled.values.iter(),
        )
    }

    /// Appends a chain of frame pointers, with the callers that it skips and a copy of the stack's top shows.
    pub fn read_mended_stack(&mut self, sample: &Sample, view: &View, words: &mut Vec<u64>) -> Result<(), Malformed> {
        let (tail, start) = (sample.tail()?, words.len());
        words.extend(tail.callchain.iter());
        let user = words[start..].iter().position(|&word| word == context::USER).map(|marker| start + marker);
        let (Some(user), Some(registers)) = (user, self.registers(sample, tail.user_regs)) else { return Ok(()) };
        let Some(&leaf) = words.get(user + 1) else { return Ok(()) };
        // A precise event has the registers of its own moment, but the chain of the interrupt that follows.
        let (has_skid, recorded) = (leaf != registers.pc(), words.get(user + 2).copied());
        let Memory { mappings, rules, unwound, .. } = &mut *self.memory;
        unwound.clear();
        let mut code = Code { timeline: self.timeline, view, mappings, rules };
        match unwind::mend(registers, tail.user_stack, recorded, &mut code, unwound) {
            Mended::Leaf if has_skid && (unwound.len() == 1 || unwound.last().map(|last| last.address) == recorded) => {
            }
            Mended::Leaf => drop(words.splice(user..user + 2, words_of(unwound, unwind::Stack::Whole))),
            Mended::All(_) if has_skid && recorded.is_some() => {}
            Mended::All(extent) => drop(words.splice(user.., words_of(unwound, extent))),
        }
        Ok(())
    }

    /// The location of an address that a thread used at a moment.
    #[inline(always)]
    pub fn locate(&mut self, view: &View, moment: Moment, frame: RawFrame) -> LocationId {
        let (index, key) = FrameCache::key(view, frame);
        match self.memory.frames.0[index] {
            (known, id) if known == key => id,
            _ => {
                let id = self.locate_anew(view, moment, frame);
                self.memory.frames.0[index] = (key, id);
                id
            }
        }
    }

    /// Appends what `make` makes of the address and the location of each frame in some words, up to `most`.
    #[inline(always)]
    pub fn locate_stack<T>(
        &mut self,
        (view, moment): (&View, Moment),
        (words, most): (&[u64], usize),
        frames: &mut Vec<T>,
        make: impl Fn(u64, LocationId) -> T,
    ) {
        let end = frames.len().saturating_add(most);
        for (first, callers) in stack::runs(words) {
            let Some(room) = end.checked_sub(frames.len() + 1) else { return };
            frames.push(make(first.address, self.locate(view, moment, first)));
            let caller = |&address: &u64| make(address, self.locate(view, moment, first.caller(address)));
            frames.extend(callers[..callers.len().min(room)].iter().map(caller));
        }
    }

    #[inline(never)]
    fn locate_anew(&mut self, view: &View, moment: Moment, frame: RawFrame) -> LocationId {
        if frame.role == Role::Mark {
            return LocationId(frame.address as u32);
        }
        let location = self.find(view, moment, frame);
        self.number(location)
    }

    /// A sample's instruction; or, if that cannot be in the function, one that stands for all such.
    #[inline(always)]
    pub fn narrow(&mut self, view: &View, sampled: RawFrame, function: Option<&OnlyFunction>) -> RawFrame {
        let Some(function) = function else { return sampled };
        let Memory { mappings, focus, .. } = &mut *self.memory;
        let mapping = mappings.find(view, sampled.mode, sampled.address);
        let is_elsewhere =
            mapping.is_some_and(|at| focus.excludes(function, &self.timeline.files, at, sampled.address));
        RawFrame { address: if is_elsewhere { u64::MAX } else { sampled.address }, ..sampled }
    }

    /// The first half of [`Self::locate`].
    #[inline(always)]
    pub fn find(&mut self, view: &View, moment: Moment, frame: RawFrame) -> Location {
        let RawFrame { address, mode, role, .. } = frame;
        let inside = address.wrapping_sub((role == Role::Caller).into());
        let (file, offset, jit_function) = match self.memory.mappings.find(view, mode, inside) {
            Some(mapping) if self.timeline.files.is_jit_map(mapping.file) => {
                generated(self.timeline, view, moment, mapping.file, inside)
            }
            Some(mapping) => (mapping.file, mapping.file_offset(inside), None),
            None => unmapped(view, frame, inside, self.one_unmapped_caller),
        };
        let address = if self.addresses { address } else { 0 };
        Location { file, offset, role, mode, jit_function, address }
    }

    /// The mapping that a frame is in, unless it holds generated code.
    pub fn file_mapping(&mut self, view: &View, frame: RawFrame) -> Option<Mapping> {
        let mapping = self.memory.mappings.find(view, frame.mode, frame.address);
        mapping.filter(|mapping| !self.timeline.files.is_jit_map(mapping.file)).copied()
    }

    /// The second half.
    #[inline(always)]
    fn number(&mut self, location: Location) -> LocationId {
        // Few of these come twice, so a copy of their numbers would be a waste.
        if location.file == FileId::UNKNOWN && location.role == Role::Caller && !self.one_unmapped_caller {
            return self.locations.intern(location);
        }
        self.memory.locations.get(location, || {
            self.timeline.files[location.file].prepare(location.role);
            self.locations.intern(location)
        })
    }

    /// The same for many locations, for a caller that remembers the answers.
    pub fn number_all(&self, locations: &[Location]) -> Vec<LocationId> {
        locations.iter().for_each(|location| self.timeline.files[location.file].prepare(location.role));
        self.locations.intern_all(locations)
    }

    /// The location of a sample's data, which the kernel may have touched on behalf of the process.
    pub fn locate_data(&mut self, view: &View, moment: Moment, address: u64) -> LocationId {
        let mut location = self.find(view, moment, RawFrame::new(address, owner(view, address), Role::Data));
        let variable = match (self.timeline.files[location.file].kind(), location.mode) {
            (FileKind::Anonymous, _) => zeroed_variable(self.timeline, view, address),
            (FileKind::Unknown, CpuMode::Kernel) => kernel_variable(self.timeline, view, address),
            _ => None,
        };
        (location.file, location.offset) = variable.unwrap_or((location.file, location.offset));
        self.number(location)
    }

    /// The location of one end of a branch, which may have crossed between the process and the kernel.
    pub fn locate_branch_end(&mut self, view: &View, moment: Moment, address: u64) -> LocationId {
        self.locate(view, moment, branch_end(view, address))
    }
}

#[inline]
pub(crate) fn branch_end(view: &View, address: u64) -> RawFrame {
    RawFrame::new(address, owner(view, address), Role::Instruction)
}

/// Most of a program's `.bss` is mapped without a file, right behind its other variables.
fn zeroed_variable(timeline: &Timeline, view: &View, address: u64) -> Option<(FileId, FileOffset)> {
    let mappings = &view.process.mappings;
    let data = mappings.find(mappings.find(address)?.start.checked_sub(1)?).filter(|below| !below.executable)?;
    let offset = data.file_offset(address);
    timeline.files[data.file].image()?.zeroed_address(offset).map(|_| (data.file, offset))
}

/// Recorders often state only the range of the kernel's code, which its variables lie behind.
fn kernel_variable(timeline: &Timeline, view: &View, address: u64) -> Option<(FileId, FileOffset)> {
    let kernel = Some(&view.kernel.main).filter(|kernel| kernel.end <= address)?;
    let (image, offset) = (timeline.files[kernel.file].image()?, kernel.file_offset(address));
    image.data_symbol_at(image.elf_address(offset)?).map(|_| (kernel.file, offset))
}

/// Whose an address is, where no record says so.
pub(crate) fn owner(view: &View, address: u64) -> CpuMode {
    let is_kernel = || address >= 1 << 63 || (view.kernel.main.start != 0 && view.kernel.main.contains(address));
    if is_kernel() && view.process.mappings.find(address).is_none() { CpuMode::Kernel } else { CpuMode::User }
}

/// Replaces the user's callers with those that the CPU's branch records list, which need no frame pointers.
fn take_hardware_stack(sample: &Sample, words: &mut Vec<u64>, start: usize) -> Result<(), Malformed> {
    let calls = sample.tail()?.branches.iter().filter(|call| call.from != 0);
    keep_sampled_address(sample, words, start);
    match words[start..].iter().position(|&word| word == context::USER) {
        Some(marker) => words.truncate(start + marker + 2),
        None => words.extend(calls.clone().take(1).flat_map(|call| [context::USER, call.to])),
    }
    // These are the calls themselves, and no return addresses.
    words.extend(calls.flat_map(|call| [context::USER, call.from]));
    Ok(())
}

/// Unwound frames in the form that [`stack::frames`] reads.
#[inline]
fn words_of(frames: &[unwind::Frame], extent: unwind::Stack) -> impl Iterator<Item = u64> {
    let words = frames.iter().flat_map(|frame| frame.exact.then_some(context::USER).into_iter().chain([frame.address]));
    words.chain((extent == unwind::Stack::Cut).then_some(stack::CUT))
}

/// The instruction that a sample interrupted.
#[inline]
pub(crate) fn sampled_frame(sample: &Sample) -> RawFrame {
    RawFrame::new(sample.ip().unwrap_or(0), sample.record.mode(), Role::Instruction)
}

/// Makes the sampled address the stack, if the words from `start` on hold no address.
#[inline]
fn keep_sampled_address(sample: &Sample, words: &mut Vec<u64>, start: usize) {
    if let (true, Some(ip)) = (words[start..].iter().all(|&word| stack::is_marker(word)), sample.ip()) {
        words.truncate(start);
        words.extend([context::marker(sample.record.mode()), ip]);
    }
}

/// An unfinished file names no architecture, but only one of those that can be unwound has a 33rd register.
fn arch_of_registers(mask: u64) -> Option<Arch> {
    const X86_64_GENERAL: u64 = 0xff_0fff;
    if mask >> 32 == 1 { Some(Arch::Arm64) } else { (mask & !X86_64_GENERAL == 0).then_some(Arch::X86_64) }
}

/// A file, a place in it, and the index of the generated function there.
type Found = (FileId, FileOffset, Option<u32>);

/// In memory without a file: a runtime's code, if it has said so; or else the main program's, if that was there; or
/// else `mapped`'s.
#[inline(never)]
fn generated(timeline: &Timeline, view: &View, moment: Moment, mapped: FileId, address: u64) -> Found {
    let compiled = view.process.jit_sources.iter().find_map(|source| {
        let time = moment.min(source.until).0.saturating_add_signed(source.clock_offset);
        let function = timeline.files[source.file].jit_code()?.index_at(address, time)?;
        Some((source.file, FileOffset(address), Some(function as u32)))
    });
    let moved = || view.process.program.find(address).map(|text| (text.file, text.file_offset(address), None));
    compiled.or_else(moved).unwrap_or((mapped, FileOffset(address), None))
}

#[cold]
fn unmapped(view: &View, frame: RawFrame, address: u64, has_one_caller: bool) -> Found {
    match frame.entered_kernel.then(|| view.process.before_exec.find(address)).flatten() {
        Some(mapping) => (mapping.file, mapping.file_offset(address), None),
        // Its return address is 0.
        None if has_one_caller && frame.role == Role::Caller => (FileId::UNKNOWN, FileOffset(u64::MAX), None),
        None => (FileId::UNKNOWN, FileOffset(address), None),
    }
}

/// The unwinder's view of a process.
struct Code<'a> {
    timeline: &'a Timeline,
    view: &'a View<'a>,
    mappings: &'a mut MappingCache,
    rules: &'a mut RuleCache,
}

impl ProcessCode for Code<'_> {
    #[inline]
    fn at(&mut self, address: u64) -> unwind::Place<'_> {
        let files = &self.timeline.files;
        let Some(mut mapping) = self.mappings.find(self.view, CpuMode::User, address).filter(|found| found.executable)
        else {
            return unwind::Place::NotCode;
        };
        if files.is_jit_map(mapping.file) {
            let Some(moved) = self.view.process.program.find(address) else { return unwind::Place::Code(None) };
            mapping = moved;
        }
        let (file, offset) = (mapping.file, mapping.file_offset(address));
        unwind::Place::Code(self.rules.get(file.0, offset, || {
            let image = files[file].image().filter(|_| files[file].kind() != FileKind::Anonymous)?;
            image.rule_at(image.elf_address(offset)?)
        }))
    }
}
