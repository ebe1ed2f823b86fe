//! Machine code as text, worded as objdump words it.
//!
//! x86 and arm64 are decoded in this process, whatever the host is; other code goes through objdump. Either way the
//! result is a [`Listing`], in which addresses that an instruction refers to are numbers, for the caller to name.

mod arm64;
mod objdump;
mod tokens;
mod x86;

use std::ops::Range;
use std::path::PathBuf;

pub use arm64::with_arm64;
pub use objdump::ObjdumpError;
pub use tokens::{TokenKind, tokens};
pub use x86::x86_decoder;

use crate::{Arch, ElfAddress, ElfFile};

/// The column at which operands start, unless the mnemonic is longer.
const OPERAND_COLUMN: usize = 7;

/// Some bytes to decode.
#[derive(Clone, Copy)]
pub struct Code<'a> {
    /// Their instruction set.
    pub arch: Arch,
    /// The address of the first.
    pub start: ElfAddress,
    /// The bytes.
    pub bytes: &'a [u8],
    /// Sorted addresses at which an instruction is known to start, such as sampled ones. Data among x86 code would
    /// otherwise put the decoder out of step.
    pub known_starts: &'a [ElfAddress],
    /// The file that they may be from. It tells objdump the variant of the instruction set.
    pub file: Option<&'a ElfFile>,
}

impl Code<'_> {
    /// Leaves out the bytes before the first that can start a run of instructions leading to the first known start.
    /// This is for code that was cut out at an arbitrary place.
    pub fn in_step(self) -> Self {
        let Some(lead) = self.known_starts.first().and_then(|known| self.offset_of(*known)) else { return self };
        let skipped = match self.arch {
            Arch::X86_64 | Arch::X86 => x86::first_in_step(&self, lead),
            Arch::Arm64 => lead % arm64::WIDTH,
            _ => lead,
        };
        Self { start: self.address_of(skipped), bytes: &self.bytes[skipped..], ..self }
    }

    /// The length of the first instruction, where that is known without a [`Disassembler`], which is far slower.
    pub fn first_length(&self) -> Option<usize> {
        match self.arch {
            Arch::X86_64 | Arch::X86 => Some(x86::first_length(self)),
            Arch::Arm64 => Some(arm64::WIDTH),
            _ => None,
        }
        .filter(|&length| length <= self.bytes.len())
    }

    fn offset_of(&self, address: ElfAddress) -> Option<usize> {
        usize::try_from(address.0.checked_sub(self.start.0)?).ok().filter(|&offset| offset < self.bytes.len())
    }

    fn address_of(&self, offset: usize) -> ElfAddress {
        ElfAddress(self.start.0.wrapping_add(offset as u64))
    }
}

/// Where an instruction sends control.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Flow {
    /// To the next instruction.
    #[default]
    Next,
    /// Elsewhere, always or on a condition.
    Jump,
    /// To a function, and back.
    Call,
    /// To the caller.
    Return,
}

impl Flow {
    /// Judges by the mnemonic, as objdump spells it for the common architectures. Of the many that start with `b`,
    /// only branches end with an address.
    fn of_mnemonic(arch: Arch, mnemonic: &str, ends_with_address: bool) -> Self {
        const CALLS: [&str; 9] = ["bl", "blx", "blr", "bla", "bctrl", "bal", "brasl", "jal", "jalr"];
        let starts = |starts: &[&str]| starts.iter().any(|start| mnemonic.starts_with(start));
        match mnemonic {
            // This is PowerPC's return, and arm64's call through a register.
            "blr" if arch != Arch::Arm64 => Self::Return,
            _ if starts(&["ret"]) => Self::Return,
            _ if starts(&["call", "blra"]) || CALLS.contains(&mnemonic) => Self::Call,
            "br" | "braa" | "braaz" | "brab" | "brabz" | "bx" | "bctr" => Self::Jump,
            _ if starts(&["j", "loop", "xbegin"]) => Self::Jump,
            _ if matches!(arch, Arch::X86_64 | Arch::X86) => Self::Next,
            _ if ends_with_address && starts(&["b", "cb", "tb"]) && !starts(&["bset", "bclr", "binv", "bext"]) => {
                Self::Jump
            }
            _ => Self::Next,
        }
    }
}

/// An address that an instruction states.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Reference {
    /// Its last operand, which its text leaves out: the target of a branch, or a literal's place on arm64.
    Operand(ElfAddress),
    /// What an operand relative to the instruction pointer comes to. objdump puts it in a comment.
    Comment(ElfAddress),
}

impl Reference {
    /// The address.
    pub fn address(self) -> ElfAddress {
        let (Self::Operand(address) | Self::Comment(address)) = self;
        address
    }
}

/// One instruction, or some bytes that are none.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Instruction {
    /// Where it is.
    pub address: ElfAddress,
    /// Where it sends control.
    pub flow: Flow,
    /// The address that it states.
    pub reference: Option<Reference>,
    bytes: Range<usize>,
    text: Range<usize>,
}

impl Instruction {
    /// Where a direct jump or call goes.
    pub fn target(&self) -> Option<ElfAddress> {
        match (self.flow, self.reference?) {
            (Flow::Jump | Flow::Call, Reference::Operand(target)) => Some(target),
            _ => None,
        }
    }
}

/// Decoded code.
#[derive(Clone, Debug, Default)]
pub struct Listing {
    instructions: Vec<Instruction>,
    bytes: Vec<u8>,
    text: String,
}

impl Listing {
    /// The instructions, by address.
    pub fn instructions(&self) -> &[Instruction] {
        &self.instructions
    }

    /// The index of the instruction that covers an address.
    pub fn index_at(&self, address: ElfAddress) -> Option<usize> {
        let index = self.instructions.partition_point(|instruction| instruction.address <= address).checked_sub(1)?;
        let instruction = &self.instructions[index];
        (address.0 - instruction.address.0 < instruction.bytes.len() as u64).then_some(index)
    }

    /// Drops the instructions that start at or after an address.
    pub fn truncate(&mut self, end: ElfAddress) {
        self.instructions.truncate(self.instructions.partition_point(|instruction| instruction.address < end));
    }

    /// An instruction's encoding.
    pub fn bytes(&self, instruction: &Instruction) -> &[u8] {
        &self.bytes[instruction.bytes.clone()]
    }

    /// An instruction's text, up to where a [`Reference::Operand`] belongs. It holds no control character.
    pub fn text(&self, instruction: &Instruction) -> &str {
        &self.text[instruction.text.clone()]
    }

    /// Adds an instruction, whose text is what was written since the last.
    fn push(&mut self, code: &Code, bytes: Range<usize>, flow: Flow, reference: Option<Reference>) {
        let text = self.instructions.last().map_or(0, |last| last.text.end)..self.text.len();
        self.instructions.push(Instruction { address: code.address_of(bytes.start), flow, reference, bytes, text });
    }

    fn write(&mut self, mnemonic: &str, operands: &str, reference: Option<Reference>) {
        self.text += mnemonic;
        if !operands.is_empty() || matches!(reference, Some(Reference::Operand(_))) {
            self.text.extend(std::iter::repeat_n(' ', OPERAND_COLUMN.saturating_sub(mnemonic.len()).max(1)));
            self.text += operands;
        }
    }
}

/// How code is turned into text.
#[derive(Clone, Debug, Default)]
pub struct Disassembler {
    /// What objdump takes after `-M`. Anything but `att` and `intel` needs objdump itself.
    pub style: Option<String>,
    /// The objdump to use, even for code that needs none.
    pub objdump: Option<PathBuf>,
}

impl Disassembler {
    /// Decodes all of some code.
    pub fn disassemble(&self, code: &Code) -> Result<Listing, ObjdumpError> {
        let mut listing = Listing { bytes: code.bytes.to_vec(), ..Listing::default() };
        let in_process = self.objdump.is_none() && self.has_plain_style();
        match code.arch {
            Arch::X86_64 | Arch::X86 if in_process => {
                x86::decode(code, self.style.as_deref() == Some("intel"), &mut listing)
            }
            Arch::Arm64 if in_process => arm64::decode(code, &mut listing),
            _ => objdump::decode(self, code, &mut listing)?,
        }
        Ok(listing)
    }

    fn has_plain_style(&self) -> bool {
        matches!(self.style.as_deref(), None | Some("att" | "intel"))
    }
}
