//! The two lines above a screen, and the two below it.

use std::time::Duration;

use ratatui::layout::Rect;
use unicode_width::UnicodeWidthStr;

use super::canvas::{Canvas, Pen, Target};
use super::screen::{Legend, Shell};
use super::words::{counted, grouped};
use super::{Pulse, theme};
use crate::text::percent;

/// How often the spinner moves.
pub const SPIN: Duration = Duration::from_millis(80);

/// What a screen has to say around itself.
#[derive(Default)]
pub struct Heading {
    /// What kind of screen it is.
    pub kind: &'static str,
    /// What it shows, if that is not the whole document.
    pub subject: Option<String>,
    /// The events, each with whether it is the one shown.
    pub tabs: Vec<(String, bool)>,
    /// What narrows it.
    pub zooms: Vec<String>,
    /// Its modes, each with the key that changes it.
    pub modes: Vec<(String, &'static str)>,
    /// What its numbers add up to.
    pub total: String,
    /// More about the selected line.
    pub detail: String,
}

/// Draws the title and the line below it. `waited` is for how long the user has been waiting.
pub fn draw_top(canvas: &mut Canvas, area: Rect, heading: &Heading, shell: &Shell, waited: Option<Duration>) {
    let source = &shell.document.source;
    let mut signs = Vec::from_iter(waited.map(|waited| (spinner(waited).to_owned(), None)));
    signs.extend(source.feed().map(|feed| (pulse_text(feed.pulse()), Some("f").filter(|_| heading.subject.is_none()))));
    if let count @ 1.. = source.notes().len() {
        signs.push((format!("! {}", counted(count as u64, "note")), Some("!")));
    }
    let signs_width: usize = signs.iter().map(|(text, _)| text.width() + 2).sum();
    let mut pen = canvas.pen(area, 0);
    let end = pen.room().saturating_sub(signs_width);
    pen.wash(theme::BAR).put(&format!(" {} ", heading.kind), theme::BADGE).skip(1);
    let tabs_width: usize = heading.tabs.iter().map(|(text, _)| text.width() + 2).sum();
    let room = end.saturating_sub(pen.at() + 2);
    let title = heading.subject.as_ref().unwrap_or(&shell.document.title);
    pen.name(title, room.saturating_sub(tabs_width).max(room / 3), theme::STRONG).skip(1);
    draw_tabs(&mut pen, &heading.tabs, end);
    pen.tab(end);
    for (text, key) in signs {
        pen.skip(1).target(Target::Key(key.unwrap_or_default()), |pen| pen.put(&text, theme::PLAIN)).skip(1);
    }

    let mut pen = canvas.pen(area, 1);
    pen.skip(1);
    for zoom in &heading.zooms {
        let width = (usize::from(area.width) / (heading.zooms.len() + 1)).max(12);
        pen.target(Target::Key("Esc"), |pen| {
            pen.put(" ", theme::CHIP).name(zoom, width, theme::CHIP).put(" ", theme::CHIP)
        });
        pen.skip(1);
    }
    for (index, (mode, key)) in heading.modes.iter().enumerate() {
        pen.put(if index == 0 { "" } else { " · " }, theme::FAINT);
        pen.target(Target::Key(key), |pen| pen.put(mode, theme::FAINT));
    }
    pen.at_end(&format!("{} ", heading.total), theme::FAINT);
}

/// Draws as many tabs as fit before the column `end`, the active one among them.
fn draw_tabs(pen: &mut Pen, tabs: &[(String, bool)], end: usize) {
    let active = tabs.iter().position(|&(_, is_active)| is_active).unwrap_or(0);
    let fits =
        |&first: &usize| pen.at() + tabs[first..=active].iter().map(|tab| tab.0.width() + 2).sum::<usize>() <= end;
    for (index, (text, is_active)) in tabs.iter().enumerate().skip((0..active).find(fits).unwrap_or(active)) {
        let style =
            if *is_active && tabs.len() > 1 { theme::SELECTED.patch(theme::STRONG).underlined() } else { theme::PLAIN };
        if let room @ 6.. = end.saturating_sub(pen.at()) {
            pen.target(Target::Tab(index), |pen| pen.put(" ", style).name(text, room - 2, style).put(" ", style));
        }
    }
}

fn pulse_text(Pulse { rate, lost, is_paused, has_ended }: Pulse) -> String {
    let state = match (has_ended, is_paused) {
        (true, _) => "■ ended".into(),
        (_, true) => "■ paused".into(),
        _ => format!("● {}/s", grouped(rate)),
    };
    format!("{state}  lost {}", grouped(lost))
}

fn spinner(waited: Duration) -> &'static str {
    const STEPS: [&str; 10] = ["⠋", "⠙", "⠹", "⠸", "⠼", "⠴", "⠦", "⠧", "⠇", "⠏"];
    STEPS[(waited.as_millis() / SPIN.as_millis()) as usize % STEPS.len()]
}

/// Shows how far the source has come, in place of a screen that has nothing yet.
pub fn draw_progress(canvas: &mut Canvas, area: Rect, shell: &Shell) {
    const WIDTH: usize = 40;
    let Some((position, size)) = shell.document.source.progress() else {
        return canvas.placeholder(area, "Looking up names…");
    };
    canvas.placeholder(area, &format!("Reading the samples: {} MB", grouped(position >> 20)));
    if let Some(size) = size {
        let (mut pen, done) = (canvas.pen(area, usize::from(area.height) / 3 + 2), position.min(size));
        let filled = (percent(done, size) / 100.0 * WIDTH as f64) as usize;
        pen.skip(pen.room().saturating_sub(WIDTH) / 2).put(&"━".repeat(filled), theme::KEY);
        pen.put(&"─".repeat(WIDTH - filled), theme::FAINT);
    }
}

/// Draws the status or the detail.
pub fn draw_status(mut pen: Pen, heading: &Heading, shell: &Shell) {
    let room = pen.put("─", theme::FAINT).room().saturating_sub(3);
    match &shell.status {
        Some((text, style)) => _ = pen.skip(1).cut(text, room, *style).skip(1),
        None if heading.detail.is_empty() => {}
        None => _ = pen.skip(1).name(&heading.detail, room, theme::PLAIN).skip(1),
    }
    pen.put(&"─".repeat(pen.room()), theme::FAINT);
}

/// Draws as many hints as fit, and always the last two.
pub fn draw_hints(mut pen: Pen, legend: &[Legend]) {
    let first = |keys: &'static str| keys.split(' ').next().unwrap_or(keys);
    let hints =
        Vec::from_iter(legend.iter().filter(|row| !row.1.is_empty()).map(|&(keys, hint, _)| (first(keys), hint)));
    let width = |(key, hint): &(&str, &str)| key.width() + hint.width() + 3;
    let (own, last) = hints.split_at(hints.len().saturating_sub(2));
    let mut room = pen.room().saturating_sub(last.iter().map(width).sum());
    let fitting = own.iter().take_while(|hint| room.checked_sub(width(hint)).inspect(|&left| room = left).is_some());
    for &(key, hint) in fitting.chain(last) {
        pen.skip(1).target(Target::Key(key), |pen| pen.put(key, theme::KEY).skip(1).put(hint, theme::FAINT)).skip(1);
    }
}
