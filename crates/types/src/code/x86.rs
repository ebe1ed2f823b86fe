//! Lifts x86-64.

use iced_x86::{FlowControl, InstructionInfoFactory, InstructionInfoOptions, MemorySize, Mnemonic, OpAccess, OpKind};
use perfx_binary::ElfAddress;
use perfx_binary::instructions::x86_decoder;

use super::{Access, Address, Code, Flow, Kind, Machine, Operand, Operator, Origin, Register, Step, Target, WORD};

const RAX: Register = Register(0);
const RBP: Register = Register(6);
const RSP: Register = Register(7);
const SCRATCH: Register = Register(16);
/// The size given to the access of a repeated instruction, which like a vector move spans many fields.
const BULK: u16 = 16;

pub static MACHINE: Machine = Machine {
    lift,
    scratch: SCRATCH,
    sp: RSP,
    entry_sp: -8,
    arguments: &[Register(5), Register(4), Register(1), Register(2), Register(8), Register(9)],
    results: [RAX, Register(1)],
    volatile: 0b1111_0011_0111,
};

fn lift(bytes: &[u8], start: ElfAddress, code: &mut Code) {
    let mut factory = InstructionInfoFactory::new();
    for found in x86_decoder(64, bytes, start) {
        let (lifter, at) = (Lifter { found: &found }, ElfAddress(found.ip()));
        let (access, flow) = (lifter.access(&mut factory), lifter.flow());
        if flow == Flow::Next && lifter.steps(code).is_none() {
            code.steps.push(Step::Forget(lifter.written(&mut factory)));
        }
        code.finish(at, found.len() as u8, lifter.kind(access), flow, access);
    }
}

fn general(register: iced_x86::Register) -> Option<Register> {
    // From the order of the encoding to that of DWARF.
    const NUMBERS: [u8; 16] = [0, 2, 1, 3, 7, 6, 4, 5, 8, 9, 10, 11, 12, 13, 14, 15];
    register.is_gpr().then(|| Register(NUMBERS[register.full_register().number()]))
}

fn is_high_byte(register: iced_x86::Register) -> bool {
    (iced_x86::Register::AH..=iced_x86::Register::BH).contains(&register)
}

fn writes(access: OpAccess) -> bool {
    matches!(access, OpAccess::Write | OpAccess::CondWrite | OpAccess::ReadWrite | OpAccess::ReadCondWrite)
}

struct Lifter<'a> {
    found: &'a iced_x86::Instruction,
}

impl Lifter<'_> {
    fn flow(&self) -> Flow {
        let direct = || ElfAddress(self.found.near_branch_target());
        match self.found.flow_control() {
            FlowControl::UnconditionalBranch => Flow::Jump(Target::Direct(direct())),
            FlowControl::IndirectBranch => Flow::Jump(Target::Indirect(self.operand(0))),
            FlowControl::ConditionalBranch => Flow::Branch(direct()),
            FlowControl::Call if self.found.is_call_near() => Flow::Call(Target::Direct(direct())),
            FlowControl::IndirectCall => Flow::Call(Target::Indirect(self.operand(0))),
            FlowControl::Return => Flow::Return,
            FlowControl::Exception => Flow::Stop,
            _ if self.found.mnemonic() == Mnemonic::Int3 => Flow::Stop,
            _ => Flow::Next,
        }
    }

    fn kind(&self, access: Option<Access>) -> Kind {
        let found = self.found;
        let with_register = || found.op_kinds().any(|kind| kind == OpKind::Register);
        match found.mnemonic() {
            Mnemonic::INVALID => Kind::Invalid,
            Mnemonic::Nop | Mnemonic::Int3 => Kind::Padding,
            Mnemonic::Cmp | Mnemonic::Test if with_register() && !found.is_ip_rel_memory_operand() => Kind::Fusing,
            _ if self.repeats() => Kind::Repeating,
            _ if found.is_stack_instruction() && access.is_none() => Kind::Stack,
            _ => Kind::Plain,
        }
    }

    fn repeats(&self) -> bool {
        self.found.is_string_instruction() && (self.found.has_rep_prefix() || self.found.has_repne_prefix())
    }

    fn access(&self, factory: &mut InstructionInfoFactory) -> Option<Access> {
        let found = self.found;
        let (address, how) = if found.is_string_instruction() {
            let used = factory.info(found).used_memory().first()?;
            (Address { base: general(used.base()), ..Address::at(Origin::Zero, 0) }, used.access())
        } else {
            let operand = found.op_kinds().position(|kind| kind == OpKind::Memory)?;
            if matches!(found.mnemonic(), Mnemonic::Lea | Mnemonic::Nop | Mnemonic::Reservednop) {
                return None;
            }
            let only_operands = InstructionInfoOptions::NO_MEMORY_USAGE | InstructionInfoOptions::NO_REGISTER_USAGE;
            (self.address(), factory.info_options(found, only_operands).op_access(operand as u32))
        };
        let size = match how {
            OpAccess::NoMemAccess | OpAccess::None => 0,
            _ if self.repeats() => BULK,
            _ => found.memory_size().size() as u16,
        };
        let is_float = match (found.mnemonic(), found.memory_size()) {
            (Mnemonic::Mov | Mnemonic::Movq | Mnemonic::Movd | Mnemonic::Push, _) => None,
            (_, MemorySize::Float32 | MemorySize::Float64 | MemorySize::Float80) => Some(true),
            _ => (size <= WORD.into()).then_some(false),
        };
        let reads = !matches!(how, OpAccess::Write | OpAccess::CondWrite);
        Some(Access { address, size, reads, writes: writes(how), is_float })
    }

    fn address(&self) -> Address {
        let found = self.found;
        let origin = match found.memory_segment() {
            iced_x86::Register::FS => Origin::Thread,
            // The kernel's variables of each CPU are at their ELF addresses from there.
            iced_x86::Register::GS => Origin::Image,
            _ if found.is_ip_rel_memory_operand() => Origin::Image,
            _ => Origin::Zero,
        };
        // A gather's vector of indexes is as good as any unknown number.
        let index = general(found.memory_index()).or(found.is_vsib().then_some(SCRATCH));
        Address {
            origin,
            base: general(found.memory_base()),
            index: index.map(|index| (index, found.memory_index_scale() as u8)),
            displacement: found.memory_displacement64().cast_signed(),
        }
    }

    fn operand(&self, index: u32) -> Operand {
        match self.found.op_kind(index) {
            OpKind::Register if is_high_byte(self.found.op_register(index)) => Operand::Unknown,
            OpKind::Register => general(self.found.op_register(index)).map_or(Operand::Unknown, Operand::Register),
            OpKind::Memory => Operand::Memory(0),
            OpKind::Immediate32 => Operand::Constant(self.found.immediate32().cast_signed().into()),
            _ => {
                self.found.try_immediate(index).map_or(Operand::Unknown, |value| Operand::Constant(value.cast_signed()))
            }
        }
    }

    fn width(&self, index: u32) -> u8 {
        match self.found.op_kind(index) {
            OpKind::Register => self.found.op_register(index).size() as u8,
            _ => self.found.memory_size().size() as u8,
        }
    }

    fn written(&self, factory: &mut InstructionInfoFactory) -> u64 {
        let written = factory.info(self.found).used_registers().iter().filter(|used| writes(used.access()));
        written.filter_map(|used| general(used.register())).fold(0, |all, register| all | register.bit())
    }

    /// Adds the steps, or none if the instruction is not one that pointers or indexes go through.
    fn steps(&self, code: &mut Code) -> Option<()> {
        let (first, second) = (self.operand(0), self.operand(1));
        let with = |operator, right| (operator, [first, right], self.width(0));
        let (operator, operands, width) = match (self.found.mnemonic(), second) {
            (Mnemonic::Push | Mnemonic::Pop | Mnemonic::Leave | Mnemonic::Cdqe | Mnemonic::Xchg, _) => {
                return self.special_steps(code, first, second);
            }
            (Mnemonic::Mov, _) if first == Operand::Memory(0) => {
                code.steps.extend((self.width(0) == WORD).then_some(Step::Store(0, second)));
                return Some(());
            }
            (Mnemonic::Mov, _) => (Operator::Copy, [second, Operand::Unknown], self.width(0)),
            (Mnemonic::Movzx | Mnemonic::Movsx | Mnemonic::Movsxd, _) => {
                (Operator::Copy, [second, Operand::Unknown], self.width(1))
            }
            (Mnemonic::Lea, _) => (Operator::Copy, [Operand::Address(self.address()), Operand::Unknown], self.width(0)),
            (Mnemonic::Xor | Mnemonic::Sub, Operand::Register(_)) if first == second => {
                (Operator::Copy, [Operand::Constant(0), Operand::Unknown], self.width(0))
            }
            (Mnemonic::Add, _) => with(Operator::Add, second),
            (Mnemonic::Sub, _) => with(Operator::Subtract, second),
            (Mnemonic::Inc, _) => with(Operator::Add, Operand::Constant(1)),
            (Mnemonic::Dec, _) => with(Operator::Add, Operand::Constant(-1)),
            (Mnemonic::Neg, _) => with(Operator::Multiply, Operand::Constant(-1)),
            (Mnemonic::Shl, Operand::Constant(count)) => with(Operator::Multiply, Operand::Constant(1 << (count & 63))),
            (Mnemonic::Shr | Mnemonic::Sar, _) => with(Operator::ShiftRight, second),
            (Mnemonic::Imul, _) if self.found.op_count() == 2 => with(Operator::Multiply, second),
            (Mnemonic::Imul, _) if self.found.op_count() == 3 => {
                (Operator::Multiply, [second, self.operand(2)], self.width(0))
            }
            (Mnemonic::And | Mnemonic::Test, _) => self.with_mask(Operator::And, first, second),
            (Mnemonic::Or, _) => self.with_mask(Operator::Or, first, second),
            (Mnemonic::Not, _) => (Operator::Subtract, [Operand::Constant(-1), first], self.width(0)),
            (Mnemonic::Shl | Mnemonic::Xor, _) => with(Operator::Other, second),
            _ if self.is_conditional_move() => with(Operator::Select, second),
            _ => return None,
        };
        let is_test = self.found.mnemonic() == Mnemonic::Test;
        let to = if is_test || first == Operand::Memory(0) { SCRATCH } else { general(self.found.op0_register())? };
        code.set(to, operator, operands, width);
        if first == Operand::Memory(0) && !is_test && width == WORD {
            code.steps.push(Step::Store(0, Operand::Register(SCRATCH)));
        }
        Some(())
    }

    fn is_conditional_move(&self) -> bool {
        let is_conditional = self.found.condition_code() != iced_x86::ConditionCode::None;
        is_conditional && self.found.op_count() == 2 && self.found.op0_register().is_gpr()
    }

    /// Compilers reach the second byte of a word of bit-fields through `%ah` and its like.
    fn with_mask(&self, operator: Operator, first: Operand, second: Operand) -> (Operator, [Operand; 2], u8) {
        let register = self.found.op0_register();
        match (general(register).filter(|_| is_high_byte(register)), second) {
            (Some(whole), Operand::Constant(mask)) => {
                let kept = if self.found.mnemonic() == Mnemonic::And { !0xff00 } else { 0 };
                (operator, [Operand::Register(whole), Operand::Constant((mask & 0xff) << 8 | kept)], 2)
            }
            _ => (operator, [first, second], self.width(0)),
        }
    }

    fn special_steps(&self, code: &mut Code, first: Operand, second: Operand) -> Option<()> {
        match (self.found.mnemonic(), first, second) {
            (Mnemonic::Push, ..) => code.steps.push(Step::Push(first)),
            (Mnemonic::Pop, Operand::Register(to), _) => code.steps.push(Step::Pop(to)),
            (Mnemonic::Leave, ..) => {
                code.copy(RSP, Operand::Register(RBP), WORD);
                code.steps.push(Step::Pop(RBP));
            }
            (Mnemonic::Cdqe, ..) => code.copy(RAX, Operand::Register(RAX), 4),
            (Mnemonic::Xchg, Operand::Register(one), Operand::Register(other)) => {
                code.copy(SCRATCH, first, self.width(0));
                code.copy(one, second, self.width(0));
                code.copy(other, Operand::Register(SCRATCH), self.width(0));
            }
            (Mnemonic::Xchg, Operand::Memory(_), Operand::Register(to)) => code.copy(to, first, self.width(0)),
            _ => return None,
        }
        Some(())
    }
}
