//! Arrows from jumps to their targets, in lanes at the left of the code.
//!
//! Short jumps get the inner lanes, and keep them however the code scrolls. A jump that finds no free lane is drawn
//! only while it is selected, in a lane that is kept for that.

use std::collections::BTreeMap;

use crate::tui::canvas::Pen;
use crate::tui::theme;

const MOST_LANES: usize = 6;

/// A jump, by the indexes of its instructions.
#[derive(Clone, Copy, PartialEq, Eq)]
pub struct Jump {
    pub from: usize,
    pub to: usize,
}

impl Jump {
    fn first(self) -> usize {
        self.from.min(self.to)
    }

    fn last(self) -> usize {
        self.from.max(self.to)
    }
}

/// Jumps that do not overlap, by their first instruction.
type Lane = BTreeMap<usize, Jump>;

pub struct Arrows {
    /// From the inside out.
    lanes: Vec<Lane>,
}

impl Arrows {
    pub fn new(mut jumps: Vec<Jump>) -> Self {
        jumps.sort_by_key(|jump| jump.last() - jump.first());
        let mut lanes = Vec::<Lane>::new();
        for jump in jumps {
            let is_free = |lane: &Lane| {
                lane.range(..=jump.last()).next_back().is_none_or(|(_, other)| other.last() < jump.first())
            };
            let lane = lanes.iter().position(is_free).unwrap_or(lanes.len());
            if lane < MOST_LANES {
                lanes.resize_with(lanes.len().max(lane + 1), Lane::new);
                lanes[lane].insert(jump.first(), jump);
            }
        }
        Self { lanes }
    }

    /// Draws at most `room` lanes beside an instruction, or with `is_above` beside the source above it.
    pub fn draw(&self, pen: &mut Pen, room: usize, instruction: usize, is_above: bool, selected: Option<Jump>) {
        let lanes = &self.lanes[..self.lanes.len().min(room)];
        let covers = |jump: &Jump| jump.first() + usize::from(is_above) <= instruction && instruction <= jump.last();
        let has_lane = |jump: &Jump| lanes.iter().any(|lane| lane.get(&jump.first()) == Some(jump));
        let is_crowded = lanes.len() < self.lanes.len() || lanes.len() == MOST_LANES;
        let spare = is_crowded.then(|| selected.filter(|jump| !has_lane(jump)));
        let in_lane = |lane: &Lane| lane.range(..=instruction).next_back().map(|(_, &jump)| jump);
        // Whether a line runs in from the left, whether it is the selected jump's, and whether a jump lands here.
        let (mut runs_in, mut is_lit, mut lands) = (false, false, false);
        for jump in spare.into_iter().chain(lanes.iter().rev().map(in_lane)).map(|jump| jump.filter(covers)) {
            let turns = jump.filter(|jump| !is_above && [jump.from, jump.to].contains(&instruction));
            let glyph = match (jump, turns, runs_in) {
                (_, Some(jump), false) if jump.first() == jump.last() => "╶",
                (_, Some(jump), false) if jump.first() == instruction => "╭",
                (_, Some(jump), true) if jump.first() == instruction => "┬",
                (_, Some(_), false) => "╰",
                (_, Some(_), true) => "┴",
                (Some(_), None, _) if !is_lit => "│",
                (_, None, true) => "─",
                (_, None, false) => " ",
            };
            let is_selected = jump.is_some() && jump == selected;
            (runs_in, is_lit) = (runs_in || turns.is_some(), is_lit || is_selected && turns.is_some());
            lands |= turns.is_some_and(|jump| jump.to == instruction);
            pen.put(glyph, if is_lit || is_selected { theme::KEY } else { theme::FAINT });
        }
        let tip = match (lands, runs_in) {
            _ if self.lanes.is_empty() => "",
            (true, _) => "▸",
            (_, true) => "─",
            _ => " ",
        };
        pen.put(tip, if is_lit { theme::KEY } else { theme::FAINT });
    }
}
