//! The selected line of a list, and the part of the list that is in view.

use std::ops::Range;

use ratatui::layout::Rect;

use super::canvas::{Canvas, Pen, Target};
use super::theme;

/// How many lines stay in view beyond the selected one.
const MARGIN: usize = 2;
const WHEEL_STEP: isize = 3;

/// The keys of [`Cursor::press`], for the help.
pub const MOVES: [(&str, &str); 3] =
    [("Up Down", "move"), ("PgUp PgDn", "move by a page; Space does too"), ("Home End", "go to the start or the end")];

#[derive(Clone, Copy, Default)]
pub struct Cursor {
    at: usize,
    top: usize,
    length: usize,
    /// As of the last frame.
    height: usize,
    wants_middle: bool,
}

impl Cursor {
    pub fn at(&self) -> usize {
        self.at
    }

    /// Follows a list that has changed. The line now at `at` stays where the selected one was on the screen.
    pub fn follow(&mut self, length: usize, at: usize) {
        let above = self.at.saturating_sub(self.top);
        self.length = length;
        self.go(at);
        self.top = self.at.saturating_sub(above);
    }

    pub fn go(&mut self, at: usize) {
        self.at = at.min(self.length.saturating_sub(1));
    }

    /// Goes to a line, and puts it in the middle unless it is in view.
    pub fn leap(&mut self, at: usize) {
        self.go(at);
        self.wants_middle = !(self.top..self.top + self.height).contains(&self.at);
    }

    /// Returns false for a key that is not its own.
    pub fn press(&mut self, key: &str) -> bool {
        let page = self.height.saturating_sub(1).max(1) as isize;
        let (step, scrolls) = match key {
            "Up" | "Ctrl-P" => (-1, false),
            "Down" | "Ctrl-N" => (1, false),
            "PgUp" | "Ctrl-B" => (-page, true),
            "PgDn" | "Space" | "Ctrl-F" => (page, true),
            "Wheel-Up" => (-WHEEL_STEP, true),
            "Wheel-Down" => (WHEEL_STEP, true),
            "Home" => (isize::MIN, false),
            "End" => (isize::MAX, false),
            _ => return false,
        };
        self.go(self.at.saturating_add_signed(step));
        self.top = self.top.saturating_add_signed(if scrolls { step } else { 0 });
        true
    }

    /// The lines that `height` shows, the selected one among them.
    pub fn view(&mut self, height: usize) -> Range<usize> {
        self.height = height;
        let margin = if std::mem::take(&mut self.wants_middle) { height } else { MARGIN };
        let margin = margin.min(height.saturating_sub(1) / 2);
        self.top = self.top.max((self.at + margin + 1).saturating_sub(height)).min(self.at.saturating_sub(margin));
        self.top = self.top.min(self.length.saturating_sub(height));
        self.top..self.length.min(self.top + height)
    }

    /// Draws the lines in view with `draw`, and a scroll bar at their right. `heat` tells the hottest of some lines.
    pub fn draw(
        &mut self,
        canvas: &mut Canvas,
        area: Rect,
        heat: impl Fn(Range<usize>) -> f64,
        mut draw: impl FnMut(&mut Pen, usize),
    ) {
        let (view, lines) = (self.view(area.height.into()), Rect { width: area.width.saturating_sub(1), ..area });
        for (row, index) in view.clone().enumerate() {
            let mut pen = canvas.pen(lines, row);
            draw(pen.whole_target(Target::Item(index)), index);
            if index == self.at {
                pen.wash(theme::SELECTED);
            }
        }
        for row in (0..self.height).filter(|_| self.length > self.height) {
            let part = row * self.length / self.height..(row + 1) * self.length / self.height;
            let is_thumb = part.start < view.end && view.start < part.end;
            let (mark, style) = match heat(part.clone()) {
                heat @ 0.5.. => (if is_thumb { "█" } else { "▪" }, theme::heat(heat)),
                _ if is_thumb => ("┃", theme::ACCENT),
                _ => ("│", theme::FAINT),
            };
            canvas
                .pen(area, row)
                .skip(lines.width.into())
                .target(Target::Scroll(part.start), |pen| pen.put(mark, style));
        }
    }
}
