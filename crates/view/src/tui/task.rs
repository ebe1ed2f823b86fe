//! Work that a screen has done on another thread. One runs at a time, so a burst of changes costs two runs at most.

use std::sync::mpsc::{self, Receiver, Sender, TryRecvError};

use anyhow::Result;

use super::browser::Message;
use super::screen::Shell;

/// Makes a `T` again whenever the user or a feed has made the last one stale.
pub struct Task<T> {
    running: Option<Receiver<Result<T>>>,
    /// The user has asked for something that no run has started on.
    is_stale: bool,
    /// The user has asked for what is running.
    was_asked_for: bool,
    /// The [`Shell::epoch`] of the last run.
    epoch: u64,
}

impl<T> Default for Task<T> {
    fn default() -> Self {
        Self { running: None, is_stale: true, was_asked_for: false, epoch: 0 }
    }
}

/// A pool of one thread. The queries of a live profile are small, and waking others would cost more than they do.
pub fn lone_thread() -> Result<rayon::ThreadPool> {
    Ok(rayon::ThreadPoolBuilder::new().num_threads(1).build()?)
}

/// Wakes the browser when the work ends, even by a panic.
struct Alarm(Sender<Message>);

impl Drop for Alarm {
    fn drop(&mut self) {
        let _ = self.0.send(Message::Wake);
    }
}

impl<T: Send + 'static> Task<T> {
    /// A task that nobody has asked for yet.
    pub fn idle() -> Self {
        Self { is_stale: false, ..Self::default() }
    }

    pub fn invalidate(&mut self) {
        self.is_stale = true;
    }

    /// Whether the user waits for a result. Nobody waits for the refresh of a feed.
    pub fn is_awaited(&self) -> bool {
        self.is_stale || self.was_asked_for && self.is_running()
    }

    pub fn is_running(&self) -> bool {
        self.running.is_some()
    }

    pub fn is_due(&self, shell: &Shell) -> bool {
        !self.is_running() && (self.is_stale || self.epoch != shell.epoch)
    }

    /// Starts some work. The result of any that still runs is dropped.
    pub fn start(&mut self, shell: &Shell, work: impl FnOnce() -> Result<T> + Send + 'static) {
        let (sender, receiver) = mpsc::channel();
        let alarm = Alarm(shell.messages.clone());
        let job = move || {
            // The channel closes before the alarm rings.
            let (_alarm, sender) = (alarm, sender);
            let _ = sender.send(work());
        };
        match &shell.pool {
            Some(pool) => pool.spawn(job),
            None => _ = std::thread::spawn(job),
        }
        (self.running, self.epoch, self.was_asked_for) = (Some(receiver), shell.epoch, self.is_stale);
        self.is_stale = false;
    }

    pub fn finished(&mut self) -> Option<Result<T>> {
        let result = match self.running.as_ref()?.try_recv() {
            Ok(result) => result,
            Err(TryRecvError::Empty) => return None,
            Err(TryRecvError::Disconnected) => panic!("a task has panicked"),
        };
        self.running = None;
        Some(result)
    }
}
