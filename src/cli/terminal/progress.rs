//! The bar that shows long work on standard error.

use std::sync::mpsc::{self, RecvTimeoutError};
use std::thread::JoinHandle;
use std::time::Duration;

use indicatif::{ProgressBar, ProgressDrawTarget, ProgressStyle};

use super::{Terminal, printable};

const DELAY: Duration = Duration::from_millis(500);
const TICK: Duration = Duration::from_millis(100);

/// A measure of long work, which any thread may advance.
#[derive(Default)]
pub struct Progress(Option<Drawn>);

struct Drawn {
    bar: ProgressBar,
    stop: mpsc::Sender<()>,
    drawer: JoinHandle<()>,
}

impl Progress {
    pub(super) fn start(terminal: Terminal, label: &str, total: Option<u64>) -> Self {
        let template = if total.is_some() { "{msg} {wide_bar} {percent:>3}%" } else { "{msg} {spinner} {elapsed}" };
        let style = ProgressStyle::with_template(template).expect("a valid template");
        let bar = ProgressBar::with_draw_target(total, ProgressDrawTarget::hidden());
        let bar = bar.with_style(style).with_message(printable(label).into_owned());
        let (stop, stopped) = mpsc::channel::<()>();
        let shown = bar.clone();
        let drawer = std::thread::spawn(move || {
            let goes_on =
                |time| stopped.recv_timeout(time) == Err(RecvTimeoutError::Timeout) && terminal.held().is_none();
            if goes_on(DELAY) {
                shown.set_draw_target(ProgressDrawTarget::stderr());
                while goes_on(TICK) {
                    shown.tick();
                }
            }
            shown.finish_and_clear();
        });
        Self(Some(Drawn { bar, stop, drawer }))
    }

    /// Counts `amount` more units as done.
    pub fn advance(&self, amount: u64) {
        if let Some(drawn) = &self.0 {
            drawn.bar.inc(amount);
        }
    }
}

impl Drop for Progress {
    fn drop(&mut self) {
        if let Some(Drawn { stop, drawer, .. }) = self.0.take() {
            drop(stop);
            let _ = drawer.join();
        }
    }
}
