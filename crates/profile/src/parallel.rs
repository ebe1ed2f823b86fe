//! Ways to share work out that the thread pool does not offer itself.

use std::collections::BTreeMap;
use std::sync::{Condvar, LazyLock, Mutex, MutexGuard, PoisonError};

/// Locks a mutex. A panic ends the whole program, so poison means nothing here.
pub fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}

/// Frees a large value on another thread, since that is a wait that ends in nothing the user sees.
pub fn drop_later(value: impl Send + 'static) {
    // Where no thread can be had, this frees it at once.
    drop(std::thread::Builder::new().spawn(move || drop(value)));
}

/// The bytes at which a worker forgets a table that only saves it work. Many workers get less each.
pub(crate) fn largest_memo() -> usize {
    ((256 << 20) / rayon::current_num_threads()).clamp(4 << 20, 16 << 20)
}

/// State that outlives a task: there are as many values as tasks ever ran at once.
pub struct Workers<T>(Mutex<Vec<T>>);

impl<T> Default for Workers<T> {
    fn default() -> Self {
        Self(Mutex::default())
    }
}

impl<T: Default> Workers<T> {
    /// Runs `task` with a value that no other task has meanwhile.
    pub fn with<R>(&self, task: impl FnOnce(&mut T) -> R) -> R {
        let mut worker = self.take();
        let result = task(&mut worker);
        self.put(worker);
        result
    }

    /// A value that is not in use.
    pub fn take(&self) -> T {
        let idle = lock(&self.0).pop();
        idle.unwrap_or_default()
    }

    /// Hands a value back.
    pub fn put(&self, value: T) {
        lock(&self.0).push(value);
    }

    /// All the values.
    pub fn into_inner(self) -> Vec<T> {
        self.0.into_inner().unwrap_or_else(PoisonError::into_inner)
    }
}

/// Runs a task on threads of its own: this share of those that the pool has, and at least one.
///
/// Each thread that joins a fold learns the recording's addresses anew. So several recordings are folded sooner if each
/// has its own threads than if all threads visit all of them.
pub fn on_own_threads<R: Send>(share: f64, task: impl FnOnce() -> R + Send) -> R {
    let threads = (share * rayon::current_num_threads() as f64).round().max(1.0);
    match rayon::ThreadPoolBuilder::new().num_threads(threads as usize).build() {
        Ok(pool) => pool.install(task),
        Err(_) => task(),
    }
}

/// Starts a long task beside the pool. In the pool, a thread that waits for a part of a batch could take it up, and the
/// whole batch would then wait for it. And a thread of the pool may wait for this task, as it may not for one of its own.
pub fn spawn_aside(task: impl FnOnce() + Send + 'static) {
    static ASIDE: LazyLock<Option<rayon::ThreadPool>> = LazyLock::new(|| rayon::ThreadPoolBuilder::new().build().ok());
    match &*ASIDE {
        Some(pool) => pool.spawn(task),
        None => rayon::spawn(task),
    }
}

/// How many more pieces may be made ahead of their turn, so that no thread waits when another loses its core for a while.
const SPARE_PIECES: usize = 16;

struct Queue<T, E> {
    next_to_make: usize,
    next_to_consume: usize,
    made: BTreeMap<usize, T>,
    /// Waking nobody would still take a system call.
    waiting: usize,
    error: Option<E>,
}

/// Fills `count` pieces on all threads, and consumes them in order while the next are made.
///
/// Pieces come from `spares` and return there, so `make` must clear what it is given. Only a few exist at a time.
/// `make` must not use the thread pool: it could be handed another of these loops, and wait for itself.
pub fn in_order<T: Default + Send, E: Send>(
    count: usize,
    spares: &Workers<T>,
    make: impl Fn(usize, &mut T) + Sync,
    consume: impl FnMut(&T) -> Result<(), E> + Send,
) -> Result<(), E> {
    let threads = rayon::current_num_threads().min(count);
    let queue =
        Mutex::new(Queue { next_to_make: 0, next_to_consume: 0, made: BTreeMap::new(), waiting: 0, error: None });
    let (consume, consumed) = (Mutex::new(consume), Condvar::new());
    let work = || {
        let mut state = lock(&queue);
        while state.error.is_none() {
            let turn = state.next_to_consume;
            if let Some(piece) = state.made.remove(&turn) {
                drop(state);
                let result = lock(&consume)(&piece);
                spares.put(piece);
                state = lock(&queue);
                (state.next_to_consume, state.error) = (turn + 1, result.err());
                if state.waiting > 0 {
                    consumed.notify_all();
                }
            } else if state.next_to_make == count {
                return;
            } else if state.next_to_make >= turn + 2 * threads + SPARE_PIECES {
                state.waiting += 1;
                state = consumed.wait(state).unwrap_or_else(PoisonError::into_inner);
                state.waiting -= 1;
            } else {
                let index = state.next_to_make;
                state.next_to_make += 1;
                drop(state);
                let mut piece = spares.take();
                make(index, &mut piece);
                state = lock(&queue);
                state.made.insert(index, piece);
            }
        }
    };
    rayon::scope(|scope| (0..threads).for_each(|_| scope.spawn(|_| work())));
    lock(&queue).error.take().map_or(Ok(()), Err)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn pieces_are_consumed_in_order_until_one_fails() {
        let pool = rayon::ThreadPoolBuilder::new().num_threads(8).build().unwrap();
        let mut seen = Vec::new();
        let consume = |&piece: &usize| (piece != 900).then(|| seen.push(piece)).ok_or(piece);
        let result = pool.install(|| in_order(1000, &Workers::default(), |index, piece| *piece = index, consume));
        assert_eq!((result, seen), (Err(900), Vec::from_iter(0..900)));
    }
}
