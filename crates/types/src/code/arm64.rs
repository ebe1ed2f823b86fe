//! Lifts arm64. Capstone gives the operands; what is read and written follows from the mnemonic.

use capstone::arch::arm64::{Arm64Operand, Arm64OperandType as Type, Arm64Reg as Reg, Arm64Shift};
use capstone::arch::{ArchDetail, DetailsArchInsn};
use capstone::{Capstone, RegId};
use perfx_binary::ElfAddress;
use perfx_binary::instructions::with_arm64;

use super::{Access, Address, Code, Flow, Kind, Machine, Operand, Operator, Origin, Register, Step, Target};
use super::{WORD, low_bits};

const SP: Register = Register(31);
const SCRATCH: Register = Register(32);
const SIZE: u8 = 4;
/// The size given to a vector access of several registers, or of a length that the processor chooses.
const VECTOR: u8 = 16;
/// The top byte of system instructions.
const SYSTEM: u8 = 0xd5;

pub static MACHINE: Machine = Machine {
    lift,
    scratch: SCRATCH,
    sp: SP,
    entry_sp: 0,
    // The ninth holds where to put a large result.
    arguments: &[
        Register(0),
        Register(1),
        Register(2),
        Register(3),
        Register(4),
        Register(5),
        Register(6),
        Register(7),
        Register(8),
    ],
    results: [Register(0), Register(1)],
    volatile: 0x7_ffff | 1 << 30,
};

fn lift(bytes: &[u8], start: ElfAddress, code: &mut Code) {
    with_arm64(|decoder| {
        for (offset, word) in (0..).step_by(SIZE.into()).zip(bytes.chunks_exact(SIZE.into())) {
            let at = ElfAddress(start.0.wrapping_add(offset));
            if lift_one(decoder, word, at, code).is_none() {
                // It may be newer than the decoder, and most instructions write the register in their lowest bits.
                code.steps.push(Step::Forget(Register(word[0] & 31).bit() & !SP.bit()));
                code.finish(at, SIZE, Kind::Invalid, Flow::Next, None);
            }
        }
    });
}

fn lift_one(decoder: &Capstone, word: &[u8], at: ElfAddress, code: &mut Code) -> Option<()> {
    let decoded = decoder.disasm_count(word, at.0, 1).ok()?;
    let found = decoded.first()?;
    let detail = decoder.insn_detail(found).ok()?;
    let ArchDetail::Arm64Detail(detail) = detail.arch_detail();
    let operands = Vec::from_iter(detail.operands().take(sound_operands(word)));
    let lifter =
        Lifter { name: found.mnemonic()?, text: found.op_str()?, operands: &operands, writeback: detail.writeback() };
    let (flow, access) = (lifter.flow(), lifter.access());
    match (flow, access) {
        (_, Some(access)) => lifter.memory_steps(code, access),
        (Flow::Next, None) if lifter.steps(code).is_none() => code.steps.extend(lifter.forget_first()),
        (Flow::Branch(_), None) => lifter.bit_test(code),
        _ => {}
    }
    let kind = match access {
        Some(access) if access.address.base == Some(SP) && lifter.writeback => Kind::Stack,
        _ if lifter.name == "nop" || lifter.name == "udf" => Kind::Padding,
        _ => Kind::Plain,
    };
    code.finish(at, SIZE, kind, flow, access);
    Some(())
}

/// How many operands may be asked for. The binding makes an enum of a system register's number, even of one that it
/// lacks. Of a system instruction only the result matters, which `mrs` and `sysl` have first.
fn sound_operands(word: &[u8]) -> usize {
    if word[3] == SYSTEM { (word[2] >> 5 & 1).into() } else { usize::MAX }
}

/// A register as an operand, with its size.
fn register(id: RegId) -> (Operand, u8) {
    let id = u32::from(id.0);
    let numbered = |first: u32, size| (Operand::Register(Register((id - first) as u8)), size);
    match id {
        Reg::ARM64_REG_X0..=Reg::ARM64_REG_X28 => numbered(Reg::ARM64_REG_X0, WORD),
        Reg::ARM64_REG_W0..=Reg::ARM64_REG_W30 => numbered(Reg::ARM64_REG_W0, 4),
        Reg::ARM64_REG_FP => (Operand::Register(Register(29)), WORD),
        Reg::ARM64_REG_LR => (Operand::Register(Register(30)), WORD),
        Reg::ARM64_REG_SP => (Operand::Register(SP), WORD),
        Reg::ARM64_REG_XZR => (Operand::Constant(0), WORD),
        Reg::ARM64_REG_WZR => (Operand::Constant(0), 4),
        Reg::ARM64_REG_B0..=Reg::ARM64_REG_B31 => (Operand::Unknown, 1),
        Reg::ARM64_REG_H0..=Reg::ARM64_REG_H31 => (Operand::Unknown, 2),
        Reg::ARM64_REG_S0..=Reg::ARM64_REG_S31 => (Operand::Unknown, 4),
        Reg::ARM64_REG_D0..=Reg::ARM64_REG_D31 => (Operand::Unknown, 8),
        _ => (Operand::Unknown, VECTOR),
    }
}

fn general(operand: Operand) -> Option<Register> {
    if let Operand::Register(register) = operand { Some(register) } else { None }
}

struct Lifter<'a> {
    name: &'a str,
    /// Of the operands.
    text: &'a str,
    operands: &'a [Arm64Operand],
    writeback: bool,
}

impl Lifter<'_> {
    fn sized(&self, index: usize) -> (Operand, u8) {
        match self.operands.get(index).map(|operand| &operand.op_type) {
            Some(&Type::Reg(id)) => register(id),
            Some(&Type::Imm(value)) => (Operand::Constant(value), WORD),
            _ => (Operand::Unknown, WORD),
        }
    }

    fn operand(&self, index: usize) -> Operand {
        self.sized(index).0
    }

    fn constant(&self, index: usize) -> Option<i64> {
        if let Type::Imm(value) = self.operands.get(index)?.op_type { Some(value) } else { None }
    }

    fn is_one_of(&self, prefixes: &[&str]) -> bool {
        prefixes.iter().any(|prefix| self.name.starts_with(prefix))
    }

    fn flow(&self) -> Flow {
        let direct = || ElfAddress(self.constant(self.operands.len().saturating_sub(1)).unwrap_or(0).cast_unsigned());
        match self.name {
            "b" => Flow::Jump(Target::Direct(direct())),
            "bl" => Flow::Call(Target::Direct(direct())),
            "brk" | "udf" | "hlt" => Flow::Stop,
            "br" | "braa" | "brab" | "braaz" | "brabz" => Flow::Jump(Target::Indirect(self.operand(0))),
            _ if self.is_one_of(&["blr"]) => Flow::Call(Target::Indirect(self.operand(0))),
            _ if self.is_one_of(&["b.", "bc.", "cbz", "cbnz", "tbz", "tbnz"]) => Flow::Branch(direct()),
            _ if self.is_one_of(&["ret", "eret"]) => Flow::Return,
            _ => Flow::Next,
        }
    }

    fn is_atomic(&self) -> bool {
        let operations = ["add", "clr", "eor", "set", "smax", "smin", "umax", "umin"];
        let rest = self.name.strip_prefix("ld").or(self.name.strip_prefix("st")).unwrap_or_default();
        self.is_one_of(&["cas", "swp"]) || operations.iter().any(|operation| rest.starts_with(operation))
    }

    /// The operands that are loaded or stored. An exclusive store's status comes before them.
    fn data(&self) -> std::ops::Range<usize> {
        let first = usize::from(self.is_one_of(&["stx", "stlx"]));
        first..first + if self.name.ends_with('p') && !self.is_atomic() || self.name == "ldpsw" { 2 } else { 1 }
    }

    /// The size of each of them in memory.
    fn data_size(&self) -> u8 {
        match self.sized(self.data().start).1 {
            _ if self.is_one_of(&["prf"]) => 0,
            VECTOR => VECTOR,
            _ if self.name.ends_with("sw") => 4,
            _ if self.name.ends_with('h') => 2,
            _ if self.name.ends_with('b') && self.name != "ldrab" => 1,
            size => size,
        }
    }

    fn address(&self) -> Option<Address> {
        let Some((operand, memory)) = self.operands.iter().find_map(|operand| match operand.op_type {
            Type::Mem(memory) => Some((operand, memory)),
            _ => None,
        }) else {
            return Some(Address::at(Origin::Image, self.constant(1)?));
        };
        let scale = if let Arm64Shift::Lsl(count @ 0..8) = operand.shift { 1 << count } else { 1 };
        // A vector of addresses or indexes is as good as any unknown number.
        let known = |id: RegId| (id.0 != 0).then(|| general(register(id).0).unwrap_or(SCRATCH));
        let (base, index) = (known(memory.base()), known(memory.index()).map(|index| (index, scale)));
        Some(Address { origin: Origin::Zero, base, index, displacement: memory.disp().into() })
    }

    fn access(&self) -> Option<Access> {
        let address = self.is_one_of(&["ld", "st", "cas", "swp", "prf"]).then(|| self.address())??;
        let (is_store, is_atomic) = (self.is_one_of(&["st"]), self.is_atomic());
        let (first, size) = (self.operand(self.data().start), self.data_size());
        Some(Access {
            address,
            size: u16::from(size) * self.data().len() as u16,
            reads: !is_store || is_atomic,
            writes: is_store || is_atomic,
            is_float: (first == Operand::Unknown && matches!(size, 4 | 8)).then_some(true),
        })
    }

    fn memory_steps(&self, code: &mut Code, access: Access) {
        let size = self.data_size();
        for (offset, index) in (0..).step_by(size.max(1).into()).zip(self.data()) {
            let loaded = if self.is_atomic() && !self.is_one_of(&["cas"]) { 1 } else { index };
            match general(self.operand(loaded)) {
                Some(to) if access.reads => code.copy(to, Operand::Memory(offset), size),
                _ if !access.reads && size == WORD => code.steps.push(Step::Store(offset, self.operand(index))),
                _ => {}
            }
        }
        if self.data().start == 1 {
            code.steps.extend(self.forget_first());
        }
        if let Some(base) = access.address.base.filter(|_| self.writeback) {
            let last = self.operands.len() - 1;
            let is_before = matches!(self.operands[last].op_type, Type::Mem(_));
            let step = if is_before { Operand::Constant(access.address.displacement) } else { self.operand(last) };
            code.set(base, Operator::Add, [Operand::Register(base), step], WORD);
        }
    }

    fn forget_first(&self) -> Option<Step> {
        let only_reads = self.is_one_of(&["cmp", "cmn", "ccm", "tst", "msr", "dc", "ic", "sys", "pac", "aut", "xpac"]);
        general(self.operand(0)).filter(|_| !only_reads).map(|register| Step::Forget(register.bit()))
    }

    fn bit_test(&self, code: &mut Code) {
        if let Some(bit) = self.constant(1).filter(|_| self.is_one_of(&["tb"])) {
            code.set(SCRATCH, Operator::And, [self.operand(0), Operand::Constant(1 << (bit & 63))], WORD);
        }
    }

    /// An operand after its shift, which may take a step.
    fn shifted(&self, code: &mut Code, index: usize) -> Operand {
        let (operand, width) = self.sized(index);
        let (operator, right) = match (self.operands.get(index).map(|operand| operand.shift), operand) {
            (None | Some(Arm64Shift::Invalid), _) => return operand,
            (Some(Arm64Shift::Lsl(count)), Operand::Constant(value)) => {
                return Operand::Constant(value << (count & 63));
            }
            (Some(Arm64Shift::Lsl(count)), _) => (Operator::Multiply, Operand::Constant(1 << (count & 63))),
            _ => (Operator::Other, Operand::Unknown),
        };
        code.set(SCRATCH, operator, [operand, right], width);
        Operand::Register(SCRATCH)
    }

    /// Adds the steps, or none if the instruction is not one that pointers or indexes go through.
    fn steps(&self, code: &mut Code) -> Option<()> {
        let ((first, width), second) = (self.sized(0), self.operand(1));
        if self.name == "tst" {
            code.set(SCRATCH, Operator::And, [first, self.constant(1).map(Operand::Constant)?], width);
            return Some(());
        }
        let to = general(first)?;
        let bits = |index| self.constant(index).map(|count| (count & 127) as u32);
        let power = |index| Some(Operand::Constant(1 << (bits(index)? & 63)));
        let alone = |operand| (Operator::Copy, [operand, Operand::Unknown]);
        let mut then = |operator, operands| {
            code.set(SCRATCH, operator, operands, width);
            Operand::Register(SCRATCH)
        };
        let (operator, operands) = match self.name {
            "mov" | "movz" => alone(self.shifted(code, 1)),
            "sxtw" | "uxtw" => (Operator::Multiply, [second, Operand::Constant(1)]),
            "adr" | "adrp" => alone(Operand::Address(Address::at(Origin::Image, self.constant(1)?))),
            "mrs" if self.text.to_lowercase().ends_with("tpidr_el0") => {
                alone(Operand::Address(Address::at(Origin::Thread, 0)))
            }
            // Compilers build a constant from its low end, so the bits that this replaces are zero.
            "movk" => (Operator::Add, [first, self.shifted(code, 1)]),
            "add" | "adds" => (Operator::Add, [second, self.shifted(code, 2)]),
            "sub" | "subs" => (Operator::Subtract, [second, self.shifted(code, 2)]),
            "and" | "ands" => (Operator::And, [second, self.shifted(code, 2)]),
            "orr" => (Operator::Or, [second, self.shifted(code, 2)]),
            "neg" => (Operator::Multiply, [self.shifted(code, 1), Operand::Constant(-1)]),
            "mvn" => (Operator::Subtract, [Operand::Constant(-1), self.shifted(code, 1)]),
            "mul" | "smull" | "umull" => (Operator::Multiply, [second, self.operand(2)]),
            "madd" | "smaddl" | "umaddl" => {
                (Operator::Add, [self.operand(3), then(Operator::Multiply, [second, self.operand(2)])])
            }
            "msub" | "smsubl" | "umsubl" => {
                (Operator::Subtract, [self.operand(3), then(Operator::Multiply, [second, self.operand(2)])])
            }
            "lsl" | "sbfiz" | "ubfiz" => (Operator::Multiply, [second, power(2)?]),
            "lsr" | "asr" => (Operator::ShiftRight, [second, self.operand(2)]),
            "ubfx" | "sbfx" => {
                let mask = Operand::Constant(low_bits(bits(3)?).cast_signed());
                (Operator::And, [then(Operator::ShiftRight, [second, self.operand(2)]), mask])
            }
            "bfi" | "bfxil" => {
                let replaced = low_bits(bits(3)?).unbounded_shl(if self.name == "bfi" { bits(2)? } else { 0 });
                let kept = then(Operator::And, [first, Operand::Constant(!replaced.cast_signed())]);
                (Operator::Other, [kept, second])
            }
            "csel" => (Operator::Select, [second, self.operand(2)]),
            _ => return None,
        };
        code.set(to, operator, operands, width);
        Some(())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn lifted(words: impl Iterator<Item = u32>) -> Code {
        let mut code = Code::new(&MACHINE);
        code.lift(&Vec::from_iter(words.flat_map(u32::to_le_bytes)), ElfAddress(0));
        code
    }

    /// Debug builds check the values of enums.
    #[test]
    fn of_the_moves_of_any_system_register_only_a_read_changes_a_general_one() {
        const MSR_FROM_X7: u32 = 0xd510_0007;
        const MRS_TO_X7: u32 = 0xd530_0007;
        for (base, changes) in [(MSR_FROM_X7, 0), (MRS_TO_X7, Register(7).bit())] {
            let code = lifted((0..1 << 15).map(|system_register| base | system_register << 5));
            assert_eq!(code.instructions.iter().position(|found| found.changes != changes), None);
        }
    }
}
