//! Running the requests that change something. They may wait long for a volume, but are never cancelled.
//!
//! Only a few changes to one volume hold a thread, so those to other volumes always find one.

use std::collections::{HashMap, VecDeque};
use std::sync::Arc;
use std::thread;

use parking_lot::{Condvar, Mutex, MutexGuard};

use super::{ThreadPermit, ThreadPermits};

/// The most changes to one volume that hold a thread. Only one is applied at a time, but the others can be prepared
/// meanwhile.
const MAX_PER_VOLUME: usize = 8;
const MAX_THREADS: usize = 64;
/// The most bytes of request data that queued changes may hold.
const MAX_HELD: usize = 64 << 20;

#[derive(Clone, Copy)]
pub struct ChangeCost {
    /// The number of the volume that is changed. `None` outside any volume.
    pub volume: Option<u64>,
    /// The length of the data in the request.
    pub bytes: usize,
}

type Job = (ChangeCost, Box<dyn FnOnce() + Send>);

#[derive(Default)]
pub struct Changes {
    state: Mutex<State>,
    ended: Condvar,
}

#[derive(Default)]
struct State {
    waiting: VecDeque<Job>,
    /// How many changes are running, by volume. A volume with none has no entry.
    running: HashMap<Option<u64>, usize>,
    held: usize,
    threads: usize,
    unfinished: usize,
}

impl State {
    fn has_room(&self, change: ChangeCost) -> bool {
        self.running.get(&change.volume).is_none_or(|&count| count < MAX_PER_VOLUME)
    }

    fn begin(&mut self, change: ChangeCost) {
        *self.running.entry(change.volume).or_default() += 1;
    }

    fn next_with_room(&self) -> Option<usize> {
        self.waiting.iter().position(|(change, _)| self.has_room(*change))
    }
}

/// A change that is under way on a request thread.
pub struct ChangePermit<'a> {
    changes: &'a Arc<Changes>,
    change: ChangeCost,
    _permit: Option<ThreadPermit<'a>>,
}

impl Drop for ChangePermit<'_> {
    fn drop(&mut self) {
        let mut state = self.changes.state.lock();
        self.changes.finish(&mut state, self.change);
        self.changes.add_thread(state);
    }
}

impl Changes {
    /// Returns permission to make a change on this request thread. On `None`, the caller must [`queue`](Self::queue)
    /// the change with a copy of its data. If the queue holds too much data, permission is always given, even though
    /// that ties up the request thread.
    pub fn try_begin<'a>(
        self: &'a Arc<Self>,
        change: ChangeCost,
        permits: &'a ThreadPermits,
    ) -> Option<ChangePermit<'a>> {
        let permit = permits.take();
        let mut state = self.state.lock();
        state.unfinished += 1;
        if (permit.is_some() && state.has_room(change)) || state.held + change.bytes > MAX_HELD {
            state.begin(change);
            return Some(ChangePermit { changes: self, change, _permit: permit });
        }
        state.held += change.bytes;
        None
    }

    pub fn queue(self: &Arc<Self>, change: ChangeCost, job: impl FnOnce() + Send + 'static) {
        let mut state = self.state.lock();
        state.waiting.push_back((change, Box::new(job)));
        self.add_thread(state);
    }

    /// Starts a thread if there is a queued change whose volume is below `MAX_PER_VOLUME`.
    fn add_thread(self: &Arc<Self>, mut state: MutexGuard<State>) {
        if state.threads == MAX_THREADS || state.next_with_room().is_none() {
            return;
        }
        state.threads += 1;
        drop(state);
        let changes = self.clone();
        if thread::Builder::new().name("change".into()).spawn(move || changes.work()).is_err() {
            self.work();
        }
    }

    fn work(&self) {
        let mut state = self.state.lock();
        while let Some((change, job)) = state.next_with_room().and_then(|at| state.waiting.remove(at)) {
            state.begin(change);
            MutexGuard::unlocked(&mut state, job);
            state.held -= change.bytes;
            self.finish(&mut state, change);
        }
        state.threads -= 1;
    }

    fn finish(&self, state: &mut State, change: ChangeCost) {
        if let Some(count @ 2..) = state.running.remove(&change.volume) {
            state.running.insert(change.volume, count - 1);
        }
        state.unfinished -= 1;
        if state.unfinished == 0 {
            self.ended.notify_all();
        }
    }

    /// Returns when no change runs or waits.
    pub fn wait_for_all(&self) {
        self.ended.wait_while(&mut self.state.lock(), |state| state.unfinished > 0);
    }
}

#[cfg(test)]
mod tests {
    use std::sync::mpsc;

    use super::*;

    #[test]
    fn changes_to_a_busy_volume_hold_little_leave_room_for_others_and_each_run_once() {
        let changes = Arc::new(Changes::default());
        let permits = ThreadPermits::default();
        let _taken: Vec<_> = std::iter::from_fn(|| permits.take()).collect();
        let (report, reports) = mpsc::channel();
        let submit = |change: ChangeCost, lock: &Arc<Mutex<()>>| {
            assert!(changes.try_begin(change, &permits).is_none());
            let (lock, report) = (lock.clone(), report.clone());
            changes.queue(change, move || {
                let _held = lock.lock();
                report.send(change.volume).unwrap();
            });
        };
        let volume = Arc::new(Mutex::new(()));
        let busy = volume.lock();
        (0..512).for_each(|_| submit(ChangeCost { volume: Some(1), bytes: MAX_HELD / 512 }, &volume));
        assert!(changes.try_begin(ChangeCost { volume: Some(1), bytes: 1 }, &permits).is_some());

        submit(ChangeCost { volume: Some(2), bytes: 0 }, &Arc::default());
        assert_eq!(reports.recv(), Ok(Some(2)));
        assert!(changes.state.lock().running.values().all(|&count| count <= MAX_PER_VOLUME));

        drop(busy);
        changes.wait_for_all();
        assert_eq!(reports.try_iter().count(), 512);
        let state = changes.state.lock();
        assert_eq!((state.held, state.running.len()), (0, 0));
    }
}
