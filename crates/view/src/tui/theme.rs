//! The colours. Text keeps the terminal's own, and every other is a mid-tone that reads on black and on white, so
//! nothing has to ask the terminal which it has.

use ratatui::buffer::Buffer;
use ratatui::style::{Color, Modifier, Style};

const fn ink(index: u8) -> Style {
    Style::new().fg(Color::Indexed(index))
}

const fn paint(ink: u8, paper: u8) -> Style {
    Style::new().fg(Color::Indexed(ink)).bg(Color::Indexed(paper))
}

pub const PLAIN: Style = Style::new();
pub const STRONG: Style = Style::new().add_modifier(Modifier::BOLD);
pub const FAINT: Style = ink(244);
pub const ACCENT: Style = ink(32);
pub const KEY: Style = ACCENT.add_modifier(Modifier::BOLD);
pub const WARNING: Style = ink(166).add_modifier(Modifier::BOLD);
pub const KERNEL: Style = ink(133);
pub const REGISTER: Style = ink(30);
pub const NUMBER: Style = ink(133);
pub const NAME: Style = ink(136);
pub const SOURCE: Style = ink(67);

pub const SELECTED: Style = paint(231, 25);
pub const BAR: Style = paint(252, 238);
pub const BADGE: Style = paint(231, 166).add_modifier(Modifier::BOLD);
pub const CHIP: Style = paint(231, 30);
pub const FOUND: Style = paint(16, 220).add_modifier(Modifier::UNDERLINED);

/// The style of a percentage.
pub fn heat(percent: f64) -> Style {
    match percent {
        20.0.. => ink(197).add_modifier(Modifier::BOLD),
        5.0.. => ink(166).add_modifier(Modifier::BOLD),
        2.0.. => ink(136),
        0.5.. => ink(64),
        _ if percent > 0.0 => PLAIN,
        _ => FAINT,
    }
}

/// Black text on one of the 256 colours.
pub const fn tile(paper: u8) -> Style {
    paint(16, paper)
}

/// Takes the colours out, for `NO_COLOR`. What stood out by its background is reversed.
pub fn drain(buffer: &mut Buffer) {
    for cell in &mut buffer.content {
        if cell.bg != Color::Reset {
            cell.modifier |= Modifier::REVERSED;
        } else if Some(cell.fg) == FAINT.fg {
            cell.modifier |= Modifier::DIM;
        }
        (cell.fg, cell.bg) = (Color::Reset, Color::Reset);
    }
}
