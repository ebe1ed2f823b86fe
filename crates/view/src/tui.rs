//! The terminal interface: tables with call trees, flame graphs, annotated code and the layouts of types.
//!
//! ```text
//! Console (the terminal) -> Browser (a stack of screens, and what lies over them) -> Screen -> Task -> Source
//! ```
//!
//! The thread that reads keys only moves cursors and draws the rows that are visible. Every query runs as a task on
//! another thread, and a screen shows its last result until the next has come. A [`Browser`] knows no terminal: it
//! takes [`Input`] and fills a buffer, which is how tests drive it.

mod browser;
mod canvas;
mod chrome;
mod code;
mod console;
mod cursor;
mod flame;
mod layout;
mod overlay;
mod report;
mod screen;
mod source;
mod task;
mod theme;
mod words;

pub use browser::{Browser, Choose, Input, Start};
pub use console::{Console, Remote, give_back};
pub use ratatui::buffer::{Buffer, Cell};
pub use ratatui::layout::Rect;
pub use source::{CodeSettings, Document, Feed, Pulse, Recorded, Shelf, Source};
pub(crate) use task::lone_thread;
