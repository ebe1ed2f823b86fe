//! Finding the call frame information for an address, in `.eh_frame` and `.debug_frame`.

use std::ops::Range;
use std::sync::{Arc, OnceLock};

use gimli::{BaseAddresses, CfaRule, CieOrFde, EndianSlice, RegisterRule, RunTimeEndian, UnwindSection};

use super::machine::{Machine, REGISTER_COUNT};
use super::rule::{FrameAddress, General, Recovery};
use super::{Cfa, Rule, go, idioms};
use crate::live_code::LiveCode;
use crate::{Arch, ElfAddress, ElfFile};

/// The loader's entry point, with `_dl_start_user`, is shorter than this.
const MAX_ENTRY_SIZE: u64 = 256;

type Reader<'a> = EndianSlice<'a, RunTimeEndian>;
type Fde<'a> = gimli::FrameDescriptionEntry<Reader<'a>>;

/// The unwind tables of one image. Nothing is read until it is needed, and nothing here uses the thread pool.
pub struct UnwindTables {
    program: Arc<ElfFile>,
    eh_frame: OnceLock<Option<Table>>,
    debug_frame: OnceLock<Option<Table>>,
    separate: OnceLock<Option<Table>>,
}

impl UnwindTables {
    /// The tables of a program or library.
    pub fn new(program: Arc<ElfFile>) -> Self {
        Self { program, eh_frame: OnceLock::new(), debug_frame: OnceLock::new(), separate: OnceLock::new() }
    }

    /// The bounds of the function, or of the part of one, around an address. `debug` gives the separate debug file;
    /// it is called at most once, when the program's own tables first lack an address.
    pub fn function_bounds(
        &self,
        address: ElfAddress,
        debug: impl FnOnce() -> Option<Arc<ElfFile>>,
    ) -> Option<Range<ElfAddress>> {
        let (_, fde) = self.in_eh_frame(address).or_else(|| self.in_debug_frame(address, debug))?;
        Some(ElfAddress(fde.initial_address())..ElfAddress(fde.end_address()))
    }

    /// The rule at an address of x86-64 or arm64 code. `debug` is as for [`Self::function_bounds`].
    pub fn rule_at(&self, address: ElfAddress, debug: impl FnOnce() -> Option<Arc<ElfFile>>) -> Option<Rule> {
        let program = &*self.program;
        let machine = Machine::of(program.arch())?;
        let described = |(table, fde): (&Table, Fde<'_>)| table.rule(&fde, address, machine);
        match self.in_eh_frame(address) {
            Some(found) if !found.1.is_signal_trampoline() => {
                let rule = described(found);
                // A look at the code would cost a page of the file for nearly every address.
                let may_be_clone = rule.as_ref().and_then(Rule::cfa).is_none_or(|cfa| cfa == machine.bare_frame());
                may_be_clone.then(|| idioms::after_clone(program, address)).flatten().or(rule)
            }
            Some(found) => idioms::signal_return(program, address).or_else(|| described(found)),
            None => idioms::after_clone(program, address)
                .or_else(|| idioms::plt_stub(program, address))
                .or_else(|| idioms::signal_return(program, address))
                .or_else(|| self.is_entry_code(address).then_some(Rule::OUTERMOST))
                .or_else(|| match go::special_at(program, address) {
                    Some(go::Special::Outermost) => Some(Rule::OUTERMOST),
                    Some(go::Special::SwitchesStacks) => None,
                    None => described(self.in_debug_frame(address, debug)?),
                }),
        }
    }

    fn in_eh_frame(&self, address: ElfAddress) -> Option<(&Table, Fde<'_>)> {
        self.eh_frame.get_or_init(|| Table::eh_frame(self.program.clone())).as_ref()?.find(address)
    }

    fn in_debug_frame(
        &self,
        address: ElfAddress,
        debug: impl FnOnce() -> Option<Arc<ElfFile>>,
    ) -> Option<(&Table, Fde<'_>)> {
        match self.debug_frame.get_or_init(|| Table::debug_frame(self.program.clone())) {
            Some(table) => table.find(address),
            None => self.separate.get_or_init(|| Table::debug_frame(debug()?)).as_ref()?.find(address),
        }
    }

    /// Whether an address is in the short stretch without rules that starts at the entry point, as in the loader.
    fn is_entry_code(&self, address: ElfAddress) -> bool {
        let entry = self.program.entry();
        let stretch = entry.0..entry.0.saturating_add(MAX_ENTRY_SIZE);
        // Older linkers give a library the start of its code as an entry point.
        stretch.contains(&address.0)
            && self.program.section_address(".text") != Some(entry)
            && stretch.into_iter().find(|&at| self.in_eh_frame(ElfAddress(at)).is_some()) > Some(address.0)
    }
}

/// One section of call frame information.
struct Table {
    file: Arc<ElfFile>,
    /// Where `.eh_frame` is loaded; `None` for `.debug_frame`.
    loaded_at: Option<ElfAddress>,
    bases: BaseAddresses,
    /// The first address and the offset of each entry, sorted; `None` where `.eh_frame_hdr` serves.
    index: Option<Vec<(u64, usize)>>,
}

/// Evaluates `$body` with `$section` bound to the table's section, which has one of two unrelated types.
macro_rules! with_section {
    ($table:expr, |$section:ident| $body:expr) => {
        match $table.loaded_at {
            Some(at) => with_section!($table, EhFrame, $table.file.bytes_from(at)?, $section, $body),
            None => with_section!($table, DebugFrame, $table.file.section(".debug_frame")?, $section, $body),
        }
    };
    ($table:expr, $kind:ident, $bytes:expr, $section:ident, $body:expr) => {{
        let mut $section = gimli::$kind::new($bytes, $table.file.endian());
        $section.set_address_size($table.file.address_size());
        if $table.file.arch() == Arch::Arm64 {
            $section.set_vendor(gimli::Vendor::AArch64);
        }
        $body
    }};
}

impl Table {
    fn eh_frame(file: Arc<ElfFile>) -> Option<Self> {
        let mut bases = BaseAddresses::default();
        bases.eh_frame_hdr.section = file.eh_frame_hdr().map(|header| header.start.0);
        bases.eh_frame_hdr.data = bases.eh_frame_hdr.section;
        let mut table = Self { file, loaded_at: None, bases, index: None };
        let searchable = table.header().filter(|header| header.table().is_some());
        let through_header = searchable.and_then(|header| header.eh_frame_ptr().direct().ok()).map(ElfAddress);
        let start = through_header.or_else(|| table.file.section_address(".eh_frame"))?;
        table.loaded_at = Some(start);
        table.bases.eh_frame.section = Some(start.0);
        if through_header.is_some() { Some(table) } else { table.indexed() }
    }

    fn debug_frame(file: Arc<ElfFile>) -> Option<Self> {
        Self { file, loaded_at: None, bases: BaseAddresses::default(), index: None }.indexed()
    }

    fn header(&self) -> Option<gimli::ParsedEhFrameHdr<Reader<'_>>> {
        let Range { start, end } = self.file.eh_frame_hdr()?;
        let header = gimli::EhFrameHdr::new(self.file.bytes_at(start, end.0 - start.0)?, self.file.endian());
        header.parse(&self.bases, self.file.address_size()).ok()
    }

    fn indexed(mut self) -> Option<Self> {
        let live = LiveCode::of(&self.file);
        let mut index = Vec::new();
        with_section!(self, |section| {
            let mut entries = section.entries(&self.bases);
            while let Ok(Some(entry)) = entries.next() {
                if let CieOrFde::Fde(partial) = entry
                    && let Ok(fde) = partial.parse(UnwindSection::cie_from_offset)
                    && live.holds(&(fde.initial_address()..fde.end_address()))
                {
                    index.push((fde.initial_address(), fde.offset()));
                }
            }
        });
        index.sort_unstable();
        self.index = Some(index);
        Some(self)
    }

    fn find(&self, ElfAddress(address): ElfAddress) -> Option<(&Self, Fde<'_>)> {
        let offset = match &self.index {
            Some(index) => index[..index.partition_point(|&(start, _)| start <= address)].last()?.1,
            None => {
                let header = self.header()?;
                let table = header.table()?;
                table.pointer_to_offset(table.lookup(address, &self.bases).ok()?).ok()?.0
            }
        };
        let fde = with_section!(self, |section| {
            section.fde_from_offset(&self.bases, offset.into(), UnwindSection::cie_from_offset).ok()?
        });
        fde.contains(address).then_some((self, fde))
    }

    fn rule(&self, fde: &Fde<'_>, address: ElfAddress, machine: &Machine) -> Option<Rule> {
        let rule = with_section!(self, |section| read_rule(&section, &self.bases, fde, address)?);
        Some(Rule::new(rule, machine))
    }
}

fn read_rule<'a>(
    section: &impl UnwindSection<Reader<'a>>,
    bases: &BaseAddresses,
    fde: &Fde<'a>,
    address: ElfAddress,
) -> Option<General> {
    let mut context = gimli::UnwindContext::new();
    let row = fde.unwind_info_for_address(section, bases, &mut context, address.0).ok()?;
    let followed = |register: gimli::Register| (usize::from(register.0) < REGISTER_COUNT).then_some(register.0 as u8);
    let code = |expression: &gimli::UnwindExpression<usize>| Some(expression.get(section).ok()?.0.slice().into());
    let cfa = match row.cfa() {
        &CfaRule::RegisterAndOffset { register, offset } => {
            FrameAddress::Plain(Cfa { register: followed(register)?, offset: offset.try_into().ok()? })
        }
        CfaRule::Expression(expression) => FrameAddress::Expression(code(expression)?),
    };
    let mut registers = Vec::new();
    for (register, rule) in row.registers() {
        let Some(register) = followed(*register) else { continue };
        let recovery = match rule {
            RegisterRule::SameValue => continue,
            RegisterRule::Undefined => Recovery::Lost,
            RegisterRule::Offset(offset) => Recovery::AtOffset(*offset),
            RegisterRule::ValOffset(offset) => Recovery::Offset(*offset),
            RegisterRule::Register(other) => Recovery::Register(other.0.try_into().unwrap_or(u8::MAX)),
            RegisterRule::Expression(expression) => Recovery::AtExpression(code(expression)?),
            RegisterRule::ValExpression(expression) => Recovery::Expression(code(expression)?),
            RegisterRule::Architectural | RegisterRule::Constant(_) => return None,
        };
        registers.push((register, recovery));
    }
    let return_column = followed(fde.cie().return_address_register())?;
    Some(General { cfa, registers, return_column, signal: fde.is_signal_trampoline() })
}
