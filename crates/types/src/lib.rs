//! Which field of which type an instruction touches.
//!
//! ```text
//! code (x86-64, arm64 -> one form -> graph) \
//!                                            > flow -> answers
//! variables, types, catalog (DWARF) ---------/
//! ```
//!
//! [`analyze`] takes all the sampled addresses of an image, and analyses each function that holds some once, on every
//! core. A wrong type is worse than none: where the code or its debug information leaves a doubt, the answer is
//! [`Target::Unknown`], with the [`Reason`]. No answer depends on which other addresses were asked about.

mod answer;
mod catalog;
mod code;
mod entries;
mod flow;
mod program;
mod types;
mod variables;

use std::ops::Range;

pub use answer::{Answer, Answers, DataType, Field, Landing, Member, Questions, Reason, Target};
use foldhash::HashMap;
use perfx_binary::dwarf::{DebugInfo, Entry};
use perfx_binary::{ElfAddress, Image};
use rayon::prelude::*;

use crate::code::Machine;
use crate::entries::Die;
use crate::flow::Function;
use crate::program::Program;

/// The function around an address.
#[derive(Clone, PartialEq, Eq, Hash)]
enum Owner<'u, 'a> {
    Described(Entry<'u, 'a>),
    Bounded(Range<u64>),
}

/// Answers questions about an image. This uses the thread pool.
pub fn analyze(image: &Image, questions: &Questions) -> Answers {
    let Some(file) = image.program() else { return Answers::unknown(questions, Reason::NoCode) };
    let Some(machine) = Machine::of(file.arch()).filter(|_| file.address_size() == code::WORD) else {
        return Answers::unknown(questions, Reason::Architecture);
    };
    // Even without DWARF, instructions say whether they touch memory or the stack.
    let nothing = DebugInfo::new(file.clone(), None, None);
    let units = image.debug_info().unwrap_or(&nothing).units();
    let program = Program::new(image, file, machine, &units, questions.layouts);
    let data = || questions.data.par_iter().with_min_len(64).map(|&address| program.field_at(address)).collect();
    let (code, data) = rayon::join(|| answer_code(&program, questions), data);
    Answers { code, data }
}

impl Answers {
    /// No answer to any question, for one reason.
    pub fn unknown(questions: &Questions, reason: Reason) -> Self {
        let code = questions.code.iter().map(|&(address, _)| Answer::plain(address, Target::Unknown(reason)));
        Self { code: code.collect(), data: vec![None; questions.data.len()] }
    }
}

fn answer_code<'u, 'a>(program: &Program<'u, 'a>, questions: &Questions) -> Vec<Answer> {
    let owner = |&(address, _): &(ElfAddress, Landing)| {
        let bounded = || {
            program.image.symbol_at(address).map(|symbol| symbol.start.0..symbol.start.0.saturating_add(symbol.size))
        };
        program.types.units.function_at(address).map(Owner::Described).or_else(|| bounded().map(Owner::Bounded))
    };
    // The first look-up may build an index on the thread pool, which every thread would otherwise repeat.
    questions.code.first().map(owner);
    let owners: Vec<Option<Owner>> = questions.code.par_iter().with_min_len(256).map(owner).collect();
    #[expect(clippy::mutable_key_type, reason = "an entry hashes its position, not the caches of its unit")]
    let mut by_owner = HashMap::<Owner, Vec<usize>>::default();
    for (position, owner) in owners.into_iter().enumerate() {
        owner.into_iter().for_each(|owner| by_owner.entry(owner).or_default().push(position));
    }
    // The function with the most addresses is likely the largest, and would hold up the end.
    let mut jobs = Vec::from_iter(by_owner);
    jobs.sort_unstable_by_key(|(_, positions)| std::cmp::Reverse(positions.len()));
    let run = |(owner, positions): (Owner<'u, 'a>, Vec<usize>)| {
        let samples = Vec::from_iter(positions.iter().map(|&position| questions.code[position]));
        positions.into_iter().zip(answer_function(program, &owner, &samples).unwrap_or_default())
    };
    let found: Vec<(usize, Answer)> = jobs.into_par_iter().with_max_len(1).flat_map_iter(run).collect();
    let mut answers = Answers::unknown(questions, Reason::NoFunction).code;
    found.into_iter().for_each(|(position, answer)| answers[position] = answer);
    answers
}

fn answer_function<'u, 'a>(
    program: &Program<'u, 'a>,
    owner: &Owner<'u, 'a>,
    samples: &[(ElfAddress, Landing)],
) -> Option<Vec<Answer>> {
    let function = match owner {
        Owner::Described(entry) => {
            let die = Die::read(*entry)?;
            Function::new(program, &variables::ranges_of(&die), Some(&die))
        }
        Owner::Bounded(range) => Function::new(program, std::slice::from_ref(range), None),
    };
    function?.answer(samples)
}
