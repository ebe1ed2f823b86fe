//! From the states of a function to the answers for its samples.

use std::collections::BTreeMap;

use perfx_binary::ElfAddress;
use smallvec::smallvec;

use super::Function;
use super::run::Run;
use super::state::State;
use super::value::Base;
use crate::code::{Access, Few, Flow, Kind, Operand, Step};
use crate::types::Probe;
use crate::{Answer, Landing, Reason, Target};

/// How many instructions after a load are searched for a use of its result as an address.
const USE_REACH: usize = 8;

/// What may have run just before a sample.
#[derive(Clone, Copy)]
enum Cause {
    Instruction(usize),
    /// The call that entered the function, or the return that came back to it.
    CallOrReturn,
    Unknown(Reason),
}

impl Function<'_, '_, '_> {
    /// The answers for some samples in the function.
    pub fn answer(&self, samples: &[(ElfAddress, Landing)]) -> Option<Vec<Answer>> {
        let causes = Vec::from_iter(samples.iter().map(|&(address, landing)| self.causes(address, landing)));
        let index_of = |cause: &Cause| if let Cause::Instruction(index) = *cause { Some(index) } else { None };
        let asked = causes.iter().flatten().filter_map(index_of);
        let mut targets = BTreeMap::from_iter(asked.map(|index| (index, self.without_state(index))));
        let mut wanted = vec![false; self.graph.blocks.len()];
        for (&index, _) in targets.iter().filter(|(_, target)| matches!(target, Target::Unknown(_))) {
            wanted[self.graph.block_of(index)] = true;
        }
        if wanted.contains(&true) {
            let states = self.solve(&wanted)?.into_iter().enumerate();
            for (block, state) in states.filter_map(|(block, state)| Some((block, state.filter(|_| wanted[block])?))) {
                self.judge_block(block, state, &mut targets);
            }
        }
        let answer =
            |(&(address, _), causes): (&(ElfAddress, Landing), &Few<Cause>)| self.agree(address, causes, &targets);
        Some(samples.iter().zip(&causes).map(answer).collect())
    }

    fn causes(&self, address: ElfAddress, landing: Landing) -> Few<Cause> {
        let Some(index) = self.code.index_at(address) else { return smallvec![Cause::Unknown(Reason::NoFunction)] };
        if landing == Landing::On || self.code.instructions[index].kind == Kind::Repeating {
            return smallvec![Cause::Instruction(index)];
        }
        let number = self.graph.block_of(index);
        let block = &self.graph.blocks[number];
        let outside = if number == self.graph.entry { Cause::CallOrReturn } else { Cause::Unknown(Reason::JumpTarget) };
        let outside = (block.is_root && index == block.instructions.start).then_some(outside);
        self.graph.before(index).into_iter().map(|before| self.cause_at(before)).chain(outside).collect()
    }

    /// A comparison and the jump after it finish together, so no interrupt comes between them.
    fn cause_at(&self, index: usize) -> Cause {
        let is_fused = |before: usize| before + 1 == index && self.code.instructions[before].kind == Kind::Fusing;
        match self.code.instructions[index].flow {
            Flow::Call(_) => Cause::CallOrReturn,
            Flow::Branch(_)
                if let [before] = self.graph.before(index)[..]
                    && is_fused(before) =>
            {
                Cause::Instruction(before)
            }
            _ => Cause::Instruction(index),
        }
    }

    /// The answer that all causes give.
    fn agree(&self, address: ElfAddress, causes: &[Cause], targets: &BTreeMap<usize, Target>) -> Answer {
        let unknown = |reason| Answer::plain(address, Target::Unknown(reason));
        let mut answers = causes.iter().map(|cause| match *cause {
            Cause::Instruction(index) => {
                let instruction = &self.code.instructions[index];
                let writes = instruction.access.is_some_and(|access| access.writes);
                Answer { instruction: instruction.address, target: targets[&index].clone(), writes }
            }
            Cause::CallOrReturn if self.code.machine.entry_sp == 0 => Answer::plain(address, Target::Nothing),
            Cause::CallOrReturn => Answer::plain(address, Target::Stack),
            Cause::Unknown(reason) => unknown(reason),
        });
        let first = answers.next().unwrap_or_else(|| unknown(Reason::JumpTarget));
        answers.fold(first, |all, other| match all.target == other.target {
            true => Answer { instruction: address, writes: all.writes && other.writes, ..all },
            false => unknown(Reason::JumpTarget),
        })
    }

    /// What an instruction touches, as far as it says by itself.
    fn without_state(&self, index: usize) -> Target {
        let instruction = &self.code.instructions[index];
        match (instruction.kind, instruction.access) {
            (Kind::Stack, _) => Target::Stack,
            (Kind::Invalid, _) => Target::Unknown(Reason::NoFunction),
            (_, None) => Target::Nothing,
            (_, Some(_)) => Target::Unknown(Reason::NoType),
        }
    }

    /// Runs a block for the accesses that were asked about. If some are left over, it runs again with hindsight.
    fn judge_block(&self, block: usize, state: State, targets: &mut BTreeMap<usize, Target>) {
        let instructions = self.graph.blocks[block].instructions.clone();
        let last = targets.range(instructions.clone()).next_back().map_or(0, |(&index, _)| index);
        let mut pass = |run: &mut Run<'_, '_, '_, '_>, is_first: bool| {
            let mut is_done = true;
            for index in instructions.clone() {
                run.arrive(index);
                let open = targets.get_mut(&index).filter(|target| matches!(target, Target::Unknown(_)));
                if let Some((target, access)) = open.zip(self.code.instructions[index].access) {
                    let found = self.judge(run, index, access);
                    is_done &= !matches!(found, Target::Unknown(_));
                    if is_first || matches!(found, Target::Field(_)) {
                        *target = found;
                    }
                }
                if is_done && index >= last {
                    break;
                }
                run.execute(index);
            }
            is_done
        };
        let mut run = Run::new(self, block, state.clone());
        run.lessons = Some(Vec::new());
        let is_done = pass(&mut run, true);
        if let Some(lessons) = run.lessons.filter(|lessons| !is_done && !lessons.is_empty()) {
            pass(&mut Run::new(self, block, state).with_hindsight(&lessons), false);
        }
    }

    fn judge(&self, run: &Run<'_, '_, '_, '_>, index: usize, access: Access) -> Target {
        let (state, address) = (&run.state, run.address(&access.address));
        let stores_canary =
            |step: &Step| matches!(*step, Step::Store(_, Operand::Register(from)) if state[from].base == Base::Canary);
        if self.is_canary(index, state, &address)
            || self.code.steps(&self.code.instructions[index]).iter().any(stores_canary)
        {
            return Target::Canary;
        }
        let block = &self.graph.blocks[self.graph.block_of(index)].instructions;
        let (bits, is_pointer) = (self.code.bits_of(index, block), self.loads_address(index, block.end));
        let probe = Probe { size: access.size.into(), is_float: access.is_float, bits, is_pointer };
        match (self.choose(index, state, self.views_of(Some(index), state, &address), probe), address.base) {
            (Ok(fit), _) => Target::Field(self.program.types.field(&fit)),
            (Err(_), Base::Frame) => Target::Stack,
            (Err(Reason::NoType), _) if self.unit.is_none() => Target::Unknown(Reason::NoDebugInfo),
            (Err(Reason::NoType), Base::Image) => Target::Unknown(Reason::Constant),
            (Err(reason), _) => Target::Unknown(reason),
        }
    }

    /// Whether what an instruction loads is soon the base of an access.
    fn loads_address(&self, index: usize, end: usize) -> bool {
        let loaded = self.code.instructions[index].changes;
        for later in &self.code.instructions[index + 1..end.min(index + USE_REACH)] {
            if later.access.and_then(|access| access.address.base).is_some_and(|base| base.bit() == loaded) {
                return true;
            }
            if later.changes & loaded != 0 {
                break;
            }
        }
        false
    }
}
