//! A row's call tree, in each of the layouts of `report -g`.

use std::borrow::Cow;

use perfx_profile::query::{Branch, BranchNote, CallTree, ChainKey, Scope, Threshold, source_line_text};
use perfx_profile::{Cost, Frame, FunctionKind};

use super::Style;
use crate::text::{Text, escape, heat_color, percent};

/// The layout of call trees.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum GraphKind {
    /// A tree, with shares of the whole.
    #[default]
    Graph,
    /// A tree, with shares of each branch's parent.
    Fractal,
    /// Each stack on lines of its own.
    Flat,
    /// Each stack on one line.
    Folded,
}

/// The number beside a branch.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum GraphValue {
    /// Its share.
    #[default]
    Percent,
    /// Its period.
    Period,
    /// How many samples it has.
    Count,
}

/// How call trees look.
#[derive(Clone, Copy, Debug)]
pub struct GraphStyle {
    /// The layout.
    pub kind: GraphKind,
    /// Lighter branches are left out.
    pub least_percent: f64,
    /// The most branches under one, or stacks in a list.
    pub limit: Option<usize>,
    /// The number beside each branch.
    pub value: GraphValue,
}

impl Default for GraphStyle {
    fn default() -> Self {
        Self { kind: GraphKind::Graph, least_percent: 0.5, limit: None, value: GraphValue::Percent }
    }
}

impl GraphStyle {
    /// The least that a row must weigh to have a tree, where its event has this total.
    pub(super) fn least_period(&self, total: u64) -> u64 {
        if self.kind == GraphKind::Fractal { 0 } else { (total as f64 * self.least_percent / 100.0) as u64 }
    }

    /// What a branch must weigh, where its event has this total.
    pub fn threshold(&self, total: u64) -> Threshold {
        match self.kind {
            GraphKind::Fractal => Threshold::PercentOfSiblings(self.least_percent),
            _ => Threshold::Period(self.least_period(total)),
        }
    }
}

/// What a call tree calls a frame, escaped.
pub fn frame_label<'a>(scope: &Scope<'a>, key: ChainKey, frame: Frame) -> Cow<'a, str> {
    let function = scope.names.function(frame.function);
    let name = escape(&function.name);
    let mark = match function.kind {
        FunctionKind::Mark => return name,
        FunctionKind::Address if function.start == 0 => return "0".into(),
        FunctionKind::Address => return format!("{:#x}", function.start).into(),
        FunctionKind::Inlined => " (inlined)",
        _ if key == ChainKey::Function => return name,
        _ => "",
    };
    let place = match frame.line {
        _ if key == ChainKey::Function => return [&name, mark].concat().into(),
        Some(line) => source_line_text(scope.names, line, scope.wording.full_source_paths),
        None => format!("+{}", scope.names.symbol_offset(frame.location)),
    };
    format!("{name} {}{mark}", escape(&place)).into()
}

/// What follows a frame's label in a branch history, such as ` (predicted:97.5% cycles:4)`; empty if nothing is known.
pub fn branch_note(note: &BranchNote) -> String {
    let BranchNote { counts, kind, loops, turns, loop_cycles } = *note;
    let mean = |sum: u64, count: u64| (sum + count / 2) / count.max(1);
    let predicted = percent(counts.predicted, counts.predicted + counts.mispredicted);
    let parts = [
        (!kind.is_empty()).then(|| kind.to_owned()),
        (counts.mispredicted > 0).then(|| format!("predicted:{predicted:.1}%")),
        (counts.aborts > 0).then(|| format!("abort:{:.1}%", percent(counts.aborts, counts.taken))),
        (counts.cycles > 0).then(|| format!("cycles:{}", mean(counts.cycles, counts.taken))),
        (loops > 0).then(|| format!("iter:{} avg_cycles:{}", mean(turns, loops), mean(loop_cycles, turns))),
    ];
    let text = Vec::from_iter(parts.into_iter().flatten()).join(" ");
    if text.is_empty() { text } else { format!(" ({text})") }
}

const MARGIN: usize = 12;
const INDENT: &str = "          ";

pub(super) struct Printer<'a> {
    scope: &'a Scope<'a>,
    key: ChainKey,
    style: GraphStyle,
    color: bool,
    total: u64,
}

/// The branches under one, while they are printed.
struct Level {
    /// What their shares are shares of, in a fractal.
    total: u64,
    /// What is left of that after those printed.
    remaining: u64,
    printed: usize,
    /// Whether a line runs on down to another of them.
    continues: bool,
}

impl Level {
    fn new(total: u64) -> Self {
        Self { total, remaining: total, printed: 0, continues: true }
    }
}

impl<'a> Printer<'a> {
    pub fn new(scope: &'a Scope<'a>, key: ChainKey, style: &Style, total: u64) -> Self {
        Self { scope, key, style: style.graph, color: style.color, total }
    }

    /// Prints the tree of a row that weighs `period`. `function` is the row's, if the tree need not repeat it.
    pub fn print(&self, tree: &CallTree, period: u64, function: Option<u64>, out: &mut Vec<u8>) {
        match self.style.kind {
            GraphKind::Graph | GraphKind::Fractal => self.tree(tree, period, function, out),
            GraphKind::Flat | GraphKind::Folded => self.stacks(tree, out),
        }
    }

    fn label(&self, frame: Frame) -> Cow<'a, str> {
        frame_label(self.scope, self.key, frame)
    }

    /// Ends a line with one of a branch's frames.
    fn frame(&self, tree: &CallTree, branch: &Branch, index: usize, out: &mut Vec<u8>) {
        out.text(&self.label(tree.frames(branch)[index]));
        tree.note(branch, index).into_iter().for_each(|note| _ = out.text(&branch_note(note)));
        out.text("\n");
    }

    fn value(&self, cost: Cost, total: u64, out: &mut Vec<u8>) {
        let share = percent(cost.period, total);
        let (color, reset) = heat_color(share, self.color);
        match self.style.value {
            GraphValue::Percent => out.text(color).hundredths(share, 0).text("%").text(reset),
            GraphValue::Period => out.number(cost.period, 0, b' '),
            GraphValue::Count => out.number(cost.samples, 0, b' '),
        };
    }

    fn stacks(&self, tree: &CallTree, out: &mut Vec<u8>) {
        let stacks = tree.stacks(self.style.least_period(self.total));
        for (cost, frames) in stacks.into_iter().take(self.style.limit.unwrap_or(usize::MAX)) {
            let labels = frames.into_iter().map(|frame| self.label(frame));
            if self.style.kind == GraphKind::Folded {
                self.value(cost, self.total, out);
                out.text(" ").text(&Vec::from_iter(labels.map(|label| label.replace(';', ":"))).join(";"));
            } else {
                self.value(cost, self.total, out.repeated(b' ', MARGIN - 1));
                out.text("\n");
                labels.for_each(|label| _ = out.repeated(b' ', MARGIN + 4).text(&label).text("\n"));
            }
            out.text("\n");
        }
    }

    fn tree(&self, tree: &CallTree, period: u64, function: Option<u64>, out: &mut Vec<u8>) {
        let start = out.len();
        match tree.branches.split_first() {
            // A trunk that carries the whole row needs no number.
            Some((trunk, rest)) if trunk.is_last && trunk.cost.period == period => {
                let frames = tree.frames(trunk);
                let first =
                    usize::from(self.key == ChainKey::Function && Some(frames[0].function.0.into()) == function);
                for index in first..frames.len() {
                    if index == first {
                        out.repeated(b' ', MARGIN).text("|\n");
                    }
                    out.repeated(b' ', MARGIN).text(if index == first { "---" } else { "   " });
                    self.frame(tree, trunk, index, out);
                }
                self.branches(tree, rest, period, MARGIN + if first == frames.len() { 0 } else { 3 }, out);
            }
            _ => self.branches(tree, &tree.branches, period, MARGIN, out),
        }
        if out.len() > start {
            out.text("\n");
        }
    }

    fn branches(&self, tree: &CallTree, branches: &[Branch], period: u64, margin: usize, out: &mut Vec<u8>) {
        let Some(first) = branches.first() else { return };
        let is_fractal = self.style.kind == GraphKind::Fractal;
        let mut levels = vec![Level::new(period)];
        for branch in branches {
            let depth = branch.depth - first.depth;
            self.close(&mut levels, depth + 1, margin, out);
            // Past the limit a branch opens no level, so all below it are left out too.
            let Some(level) = levels.get_mut(depth).filter(|level| Some(level.printed) != self.style.limit) else {
                continue;
            };
            level.printed += 1;
            level.remaining = level.remaining.saturating_sub(branch.cost.period);
            let total = if is_fractal { level.total } else { self.total };
            let is_last = branch.is_last || Some(level.printed) == self.style.limit;
            let continues = !is_last || is_fractal && level.remaining > 0;
            lines(&levels, margin, out).text(INDENT).text("\n");
            levels[depth].continues = continues;
            for index in 0..tree.frames(branch).len() {
                if index == 0 {
                    self.value(branch.cost, total, lines(&levels, margin, out).text("--"));
                    out.text("--");
                } else {
                    lines(&levels, margin, out).text(INDENT);
                }
                self.frame(tree, branch, index, out);
            }
            levels.push(Level::new(branch.beyond.period));
        }
        self.close(&mut levels, 0, margin, out);
    }

    /// Ends the levels beyond the first `keep`. A fractal says what their branches leave over.
    fn close(&self, levels: &mut Vec<Level>, keep: usize, margin: usize, out: &mut Vec<u8>) {
        while levels.len() > keep
            && let Some(level) = levels.last_mut()
        {
            level.continues = false;
            let Level { total, remaining, printed, .. } = *level;
            if self.style.kind == GraphKind::Fractal && remaining > 0 && printed > 0 {
                let share = percent(remaining, total);
                lines(levels, margin, out).text("--").hundredths(share, 0).text("%--[...]\n");
            }
            levels.pop();
        }
    }
}

/// The vertical lines of the open levels, up to and with that of the last.
fn lines<'o>(levels: &[Level], margin: usize, out: &'o mut Vec<u8>) -> &'o mut Vec<u8> {
    let (start, step) = (out.len() + margin, INDENT.len() + 1);
    out.repeated(b' ', margin + (levels.len() * step).saturating_sub(INDENT.len()));
    for (line, level) in out[start..].iter_mut().step_by(step).zip(levels) {
        *line = if level.continues { b'|' } else { b' ' };
    }
    out
}
