//! The text of an instruction, with a name for the address that it refers to.

use std::ops::Range;

use perfx_binary::instructions::{Flow, Reference, TokenKind, tokens};
use perfx_profile::query::{Annotation, Label};

use crate::text::escape;

/// How much an instruction's text says.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Form {
    /// As objdump has it: `jle    1208 <heavy+0x98>`, `mov    0x2e75(%rip),%rdx        # 4028 <total>`.
    #[default]
    Full,
    /// With names in place of addresses: `jle    98`, `mov    total,%rdx`.
    Short,
}

/// An instruction's text, in which one part makes way for its reference.
pub struct Words<'a> {
    text: &'a str,
    replaced: Range<usize>,
    reference: String,
}

impl<'a> Words<'a> {
    /// Words an instruction. In the short form, a jump within the function gives its target less `origin`.
    pub fn new(annotation: &'a Annotation, index: usize, form: Form, origin: u64) -> Self {
        let (instruction, facts) = (&annotation.instructions()[index], &annotation.facts[index]);
        let text = annotation.listing.text(instruction);
        let appended = |reference| Self { text, replaced: text.len()..text.len(), reference };
        let Some(reference) = instruction.reference else { return appended(String::new()) };
        let (address, label) = (reference.address().0, facts.label.as_ref());
        let in_full = || label.map_or_else(|| format!("{address:x}"), |label| format!("{address:x} <{}>", name(label)));
        match (form, reference, label) {
            (Form::Short, _, _) if facts.jump.is_some() => appended(format!("{:x}", address.wrapping_sub(origin))),
            (Form::Short, Reference::Operand(_), Some(label)) => appended(name(label)),
            (Form::Short, Reference::Comment(_), Some(label)) if let Some(replaced) = relative_operand(text) => {
                Self { text, replaced, reference: name(label) }
            }
            (_, Reference::Operand(_), _) => appended(in_full()),
            (_, Reference::Comment(_), _) => appended(format!("        # {}", in_full())),
        }
    }

    /// The text before the reference, the reference, and the text after it. All are safe to print.
    pub fn parts(&self) -> [&str; 3] {
        [&self.text[..self.replaced.start], &self.reference, &self.text[self.replaced.end..]]
    }

    /// The text in pieces, for colouring. The reference has no kind.
    pub fn tokens(&self) -> Vec<(Option<TokenKind>, &str)> {
        let within = |range: Range<usize>| {
            let mut end = 0;
            tokens(self.text).filter_map(move |(kind, token)| {
                let start = end;
                end += token.len();
                self.text.get(start.max(range.start)..end.min(range.end)).map(|part| (Some(kind), part))
            })
        };
        let all = within(0..self.replaced.start).chain([(None, &*self.reference)]);
        all.chain(within(self.replaced.end..self.text.len())).filter(|(_, text)| !text.is_empty()).collect()
    }
}

/// An arrow for where an instruction sends control, in two columns.
pub fn flow_mark(annotation: &Annotation, index: usize) -> &'static str {
    match (annotation.instructions()[index].flow, annotation.facts[index].jump) {
        (_, Some(target)) if target > index => "↓ ",
        (_, Some(_)) => "↑ ",
        (Flow::Jump | Flow::Call, None) => "→ ",
        (Flow::Return, None) => "← ",
        (Flow::Next, None) => "  ",
    }
}

fn name(Label { name, offset }: &Label) -> String {
    if *offset == 0 { escape(name).into_owned() } else { format!("{}+{offset:#x}", escape(name)) }
}

/// Where x86 text has `0x2e75(%rip)`, or the inside of `[rip+0x2e75]`.
fn relative_operand(text: &str) -> Option<Range<usize>> {
    if let Some(base) = text.find("(%rip)") {
        return Some(text[..base].rfind([' ', ',', '*', ':'])? + 1..base + "(%rip)".len());
    }
    let start = text.find("[rip")? + 1;
    Some(start..start + text[start..].find(']')?)
}
