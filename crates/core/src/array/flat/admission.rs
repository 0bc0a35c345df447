//! Admits readers a few at a time when the cache cannot hold a row of chunks for each of them.
//!
//! Sharing a small cache among many readers would have each decode the same large chunk again and again, for a small
//! part at a time. So a reader takes a permit for a whole window, and waits if none is free.
//!
//! Admission does not suit slow readers, or one program that reads many files in step and so would wait for itself. If
//! all permits are held for long while others wait, it is suspended and all share the cache again.

use std::sync::{Arc, OnceLock, Weak};
use std::time::{Duration, Instant};

use super::IDLE;
use crate::array::CacheKey;
use h5fs_base::cancel;
use h5fs_base::error::Result;
use h5fs_base::sync::{Condvar, Mutex};

/// A decoded window should be read within this time, plus a millisecond for each [`READ_PER_MILLISECOND`] bytes under
/// all permits.
const READ_TIME: Duration = Duration::from_millis(500);
const READ_PER_MILLISECOND: u64 = 128 << 10;
/// How long admission is suspended when readers have held their permits for longer than that.
const SUSPENSION: Duration = Duration::from_secs(10);
/// A reader that was refused a permit within this time is assumed to be still waiting, and goes before a newcomer.
const STILL_WAITING: Duration = Duration::from_millis(20);

#[derive(Default)]
pub(in crate::array) struct Admission {
    state: Mutex<State>,
    freed: Arc<Condvar>,
}

#[derive(Default)]
struct State {
    taken: Vec<Weak<Permit>>,
    refused: Option<Instant>,
    suspended: Option<Instant>,
}

/// Room in the cache for one window, which all its readers share. It is free again when they drop it.
pub(super) struct Permit {
    pub window: CacheKey,
    bytes: u64,
    decoded: OnceLock<Instant>,
    used: Mutex<Instant>,
    freed: Arc<Condvar>,
}

impl Permit {
    /// Notes that a read has been served from the window.
    pub fn touch(&self) {
        let now = Instant::now();
        self.decoded.get_or_init(|| now);
        *self.used.lock() = now;
    }
}

impl Drop for Permit {
    fn drop(&mut self) {
        self.freed.notify_one();
    }
}

fn is_within(time: Option<Instant>, age: Duration) -> bool {
    time.is_some_and(|time| time.elapsed() < age)
}

impl Admission {
    pub(super) fn is_active(&self) -> bool {
        !is_within(self.state.lock().suspended, SUSPENSION)
    }

    /// Takes a permit for a window of `bytes`. Waits until it fits in `budget` beside the others, unless `is_cached`
    /// says that it is loaded already. `None` if admission is suspended.
    pub(super) fn take(
        &self,
        window: CacheKey,
        bytes: u64,
        budget: u64,
        is_cached: impl Fn() -> bool,
    ) -> Result<Option<Arc<Permit>>> {
        let mut is_newcomer = true;
        cancel::wait_behind(self, |time| {
            let is_cached = is_cached();
            let mut state = self.state.lock();
            if is_within(state.suspended, SUSPENSION) {
                return Some(None);
            }
            let mut permits: Vec<Arc<Permit>> = state.taken.iter().filter_map(Weak::upgrade).collect();
            permits.retain(|permit| permit.used.lock().elapsed() < IDLE);
            if let Some(shared) = permits.iter().find(|permit| permit.window == window) {
                return Some(Some(shared.clone()));
            }
            let admitted: u64 = permits.iter().map(|permit| permit.bytes).sum();
            let fits = permits.is_empty() || admitted + bytes <= budget;
            let gives_way = std::mem::take(&mut is_newcomer) && is_within(state.refused, STILL_WAITING);
            if is_cached || (fits && !gives_way) {
                let (used, freed) = (Mutex::new(Instant::now()), self.freed.clone());
                let permit = Arc::new(Permit { window, bytes, decoded: OnceLock::new(), used, freed });
                state.taken = permits.iter().chain([&permit]).map(Arc::downgrade).collect();
                return Some(Some(permit));
            }
            if !fits {
                let read_time = READ_TIME + Duration::from_millis(admitted / READ_PER_MILLISECOND);
                let is_overdue = |at: &Instant| at.elapsed() > read_time;
                if permits.iter().all(|permit| permit.decoded.get().is_some_and(is_overdue)) {
                    *state = State { suspended: Some(Instant::now()), ..State::default() };
                    return Some(None);
                }
                state.refused = Some(Instant::now());
            }
            drop(permits);
            self.freed.wait_for(&mut state, time);
            None
        })
    }
}
