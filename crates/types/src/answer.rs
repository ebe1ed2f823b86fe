//! Questions and their answers. These own their data, and outlive the debug information.

use std::sync::Arc;

use perfx_binary::ElfAddress;

/// Where an event's address is, from the instruction that caused it.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum Landing {
    /// On it: page faults and precise counters.
    On,
    /// On the next to run: timers and other interrupts.
    After,
}

/// What to find out about one image.
#[derive(Clone, Debug, Default)]
pub struct Questions {
    /// Sampled instructions.
    pub code: Vec<(ElfAddress, Landing)>,
    /// Addresses of data, which may be in global variables.
    pub data: Vec<ElfAddress>,
    /// Whether to fill in [`DataType::members`].
    pub layouts: bool,
}

/// The answers, in the order of the questions.
#[derive(Debug, Default)]
pub struct Answers {
    /// For [`Questions::code`].
    pub code: Vec<Answer>,
    /// For [`Questions::data`].
    pub data: Vec<Option<Field>>,
}

/// What the instruction behind a sample touched.
#[derive(Clone, Debug, PartialEq)]
pub struct Answer {
    /// That instruction; the sampled one where several could be it.
    pub instruction: ElfAddress,
    /// What it touched.
    pub target: Target,
    /// Whether it writes memory, and does not only read it.
    pub writes: bool,
}

impl Answer {
    /// An answer that names no field.
    pub fn plain(instruction: ElfAddress, target: Target) -> Self {
        Self { instruction, target, writes: false }
    }
}

/// What an instruction touches.
#[derive(Clone, Debug, PartialEq)]
pub enum Target {
    /// Part of a type.
    Field(Field),
    /// Stack that belongs to no variable: saved registers, return addresses and temporaries.
    Stack,
    /// The word that guards a frame against overflow.
    Canary,
    /// No memory.
    Nothing,
    /// There is no answer that can be trusted.
    Unknown(Reason),
}

/// Why there is no answer.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum Reason {
    /// The code is generated, or its file was not found.
    NoCode,
    /// It is neither x86-64 nor arm64.
    Architecture,
    /// The bounds of the function are not known, or its instructions cannot be followed.
    NoFunction,
    /// No DWARF describes the function.
    NoDebugInfo,
    /// The sample is on the target of a jump, and the instructions that lead there touch different things.
    JumpTarget,
    /// No variable or earlier load gives the pointer one type.
    NoType,
    /// The access does not fit the pointer's type, as after a cast that no variable records.
    Misfit,
    /// The pointer's type is declared, but no unit of the file defines it.
    Undefined,
    /// The pointer has several types that fit.
    Conflict,
    /// The address is in the image but in no variable: a literal, a jump table or a slot of the dynamic loader.
    Constant,
}

/// A place in a type.
#[derive(Clone, Debug)]
pub struct Field {
    /// The outermost type that is known; for an array, its element.
    pub data_type: Arc<DataType>,
    /// Where the access starts. An index that varies counts as 0.
    pub offset: u64,
    /// The path to the member, or empty if the type has none. `a, b` are both touched; of `a or b`, one is.
    pub name: Arc<str>,
    /// The members that it names, each as indexes in [`DataType::members`], then [`Member::members`], and so on.
    pub members: Arc<[Vec<u32>]>,
}

impl PartialEq for Field {
    fn eq(&self, other: &Self) -> bool {
        (self.data_type.key, self.offset, &self.name) == (other.data_type.key, other.offset, &other.name)
    }
}

/// A type.
#[derive(Debug)]
pub struct DataType {
    /// The same for types with the same name and members, in whichever unit or file, and on every run.
    pub key: u64,
    /// Its own name, such as `struct _object`.
    pub name: String,
    /// The C typedef that the code knew it by, such as `PyObject`.
    pub alias: Option<String>,
    /// In bytes.
    pub size: u64,
    /// In the order of their declarations, if [`Questions::layouts`] asked for them.
    pub members: Vec<Member>,
}

/// A field, a base class or a variant.
#[derive(Debug)]
pub struct Member {
    /// Empty for a base class and for an anonymous struct or union.
    pub name: String,
    /// The name of its type.
    pub type_name: String,
    /// From the start of the outermost type.
    pub offset: u64,
    /// In bytes; for a bit-field, of those that hold its bits.
    pub size: u64,
    /// For a bit-field, its bits, counted from `offset`.
    pub bits: Option<std::ops::Range<u32>>,
    /// Its own; for an array, those of its first element.
    pub members: Vec<Member>,
    /// The bytes that those have to fill. `None` for a variant of an enum, whose gaps the others use.
    pub own_size: Option<u64>,
}
