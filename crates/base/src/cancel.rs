//! Stopping work that nobody waits for, or that has to make way for other work.
//!
//! A thread works for at most one [`Token`] at a time. Long loops call [`check`], and long waits go through
//! [`wait`] or [`lock`]. These fail with EINTR once the token is cancelled, and the work then unwinds like
//! any that has failed. It may be run again later, so nothing may remember its outcome: see [`OnceCell`].
//!
//! An *outage*, a transient failure of a server or a disk, stops work in the same way, since it too says nothing
//! about the data: see [`until_outage`].
//!
//! A thread without a token is never stopped. Requests that change a file run that way.

use std::cell::RefCell;
use std::sync::atomic::{AtomicBool, AtomicU64, AtomicUsize, Ordering::Relaxed};
use std::sync::{Arc, OnceLock};
use std::time::Duration;

use lock_api::{Mutex, MutexGuard, RawMutexTimed};

use crate::error::{Error, ErrorKind, Result};

/// The longest that a wait goes without checking its token.
const POLL: Duration = Duration::from_millis(10);

/// One attempt at a piece of work. Clones are the same token.
#[derive(Clone, Default)]
pub struct Token {
    state: Arc<State>,
    /// Within [`until_outage`], the outage that the work has met.
    outage: Option<Arc<OnceLock<Error>>>,
}

#[derive(Default)]
struct State {
    cancelled: AtomicBool,
    noticed: AtomicBool,
    forecast_millis: AtomicU64,
    /// 0 for no limit.
    budget_millis: AtomicU64,
    /// The address of [`wait_behind`]'s blocker, or 0.
    blocker: AtomicUsize,
}

thread_local! {
    static CURRENT: RefCell<Option<Token>> = const { RefCell::new(None) };
}

impl Token {
    pub fn cancel(&self) {
        self.state.cancelled.store(true, Relaxed);
    }

    /// Whether a [`check`] has failed. The work's result is then void even if it is `Ok`, as a fallback
    /// may have taken the failure for damage.
    pub fn has_stopped_work(&self) -> bool {
        self.state.noticed.load(Relaxed)
    }

    /// Sets a time budget: a larger [`forecast`] cancels this token.
    pub fn allow(&self, time: Duration) {
        self.state.budget_millis.store(millis(time), Relaxed);
    }

    /// The time estimate that cancelled this token, or zero.
    pub fn forecast(&self) -> Duration {
        Duration::from_millis(self.state.forecast_millis.load(Relaxed))
    }

    /// The address of what the work is [waiting behind](wait_behind), once it has waited for some
    /// milliseconds.
    pub fn blocker(&self) -> Option<usize> {
        Some(self.state.blocker.load(Relaxed)).filter(|&address| address != 0)
    }

    fn has_met_outage(&self) -> bool {
        self.outage.as_ref().is_some_and(|outage| outage.get().is_some())
    }

    /// Runs `work` on this thread, for this token.
    pub fn run<T>(&self, work: impl FnOnce() -> T) -> T {
        within(Some(self.clone()), work)
    }
}

/// The token that this thread works for, to hand to a helper thread with [`within`].
pub fn current() -> Option<Token> {
    CURRENT.with_borrow(Clone::clone)
}

/// Runs `work` for `token`, and then goes back to this thread's own.
pub fn within<T>(token: Option<Token>, work: impl FnOnce() -> T) -> T {
    struct Restore(Option<Token>);

    impl Drop for Restore {
        fn drop(&mut self) {
            CURRENT.set(self.0.take());
        }
    }

    let _restore = Restore(CURRENT.replace(token));
    work()
}

/// Runs a section without cancellation, as it must not be abandoned half-way.
pub fn shield<T>(work: impl FnOnce() -> T) -> T {
    within(None, work)
}

/// Fails with a quiet EINTR if this thread's work is to stop. It costs a few nanoseconds.
pub fn check() -> Result<()> {
    CURRENT.with_borrow(|token| match token {
        Some(Token { state, .. }) if state.cancelled.load(Relaxed) => {
            state.noticed.store(true, Relaxed);
            Err(Error::quiet(ErrorKind::Interrupted))
        }
        Some(token) if token.has_met_outage() => Err(Error::quiet(ErrorKind::Interrupted)),
        _ => Ok(()),
    })
}

/// Runs work that reads from storage. If it meets an outage, that is its error, even if a fallback
/// succeeded: that would have left out a sound object, or a convention, as it does for a damaged one.
pub fn until_outage<T>(work: impl FnOnce() -> Result<T>) -> Result<T> {
    let outage = Arc::new(OnceLock::new());
    let outcome = Token { outage: Some(outage.clone()), ..current().unwrap_or_default() }.run(work);
    outage.get().cloned().map_or(outcome, Err)
}

/// Stops this thread's work if that runs within [`until_outage`].
pub fn note_outage(error: &Error) {
    if let Some(outage) = current().and_then(|token| token.outage) {
        outage.get_or_init(|| error.clone());
    }
}

/// Whether `error` may come from a failed [`check`], perhaps under another errno. Such an error says
/// nothing about the data, so it must not be cached, logged or handed to other threads.
pub fn caused(error: &Error) -> bool {
    error.kind() == ErrorKind::Interrupted || has_stopped_work()
}

/// Whether this thread's work is void, as a [`check`] has failed or it has met an outage.
pub fn has_stopped_work() -> bool {
    CURRENT.with_borrow(|token| token.as_ref().is_some_and(|it| it.has_stopped_work() || it.has_met_outage()))
}

/// Runs work whose result is to be kept. Fails if the work was stopped, even if a fallback succeeded.
pub fn completed<T>(work: impl FnOnce() -> Result<T>) -> Result<T> {
    let value = work()?;
    if has_stopped_work() { Err(Error::quiet(ErrorKind::Interrupted)) } else { Ok(value) }
}

/// A value that is loaded at its first use. Only [`completed`] work fills it, so after any failure the next use tries
/// again.
pub struct OnceCell<T> {
    value: OnceLock<T>,
    loading: crate::sync::Mutex<()>,
}

impl<T> Default for OnceCell<T> {
    fn default() -> Self {
        Self { value: OnceLock::new(), loading: Mutex::new(()) }
    }
}

impl<T> OnceCell<T> {
    pub fn get(&self) -> Option<&T> {
        self.value.get()
    }

    /// Threads may load concurrently, and `load` may re-enter this cell. The first value stays.
    pub fn get_or_load(&self, load: impl FnOnce() -> Result<T>) -> Result<&T> {
        self.get().map_or_else(|| completed(load).map(|value| self.value.get_or_init(|| value)), Ok)
    }

    /// As [`get_or_load`](Self::get_or_load), but one thread loads while the others wait.
    pub fn get_or_load_alone(&self, load: impl FnOnce() -> Result<T>) -> Result<&T> {
        let _alone = self.get().is_none().then(|| lock(&self.loading)).transpose()?;
        self.get_or_load(load)
    }
}

/// Announces work that will take about `time`. If that exceeds the token's budget, it fails like
/// [`check`], and so the work moves to a slower lane before it has cost anything.
pub fn forecast(time: Duration) -> Result<()> {
    CURRENT.with_borrow(|token| {
        if let Some(token) = token
            && (1..millis(time)).contains(&token.state.budget_millis.load(Relaxed))
        {
            token.state.forecast_millis.fetch_max(millis(time), Relaxed);
            token.cancel();
        }
    });
    check()
}

fn millis(time: Duration) -> u64 {
    time.as_millis().try_into().unwrap_or(u64::MAX)
}

/// Repeats `attempt` until it gives something, with a [`check`] after each try. An attempt should block for
/// at most the time that it is given, as in `cancel::wait(|time| lock.try_read_for(time))`.
pub fn wait<T>(mut attempt: impl FnMut(Duration) -> Option<T>) -> Result<T> {
    loop {
        if let Some(found) = attempt(POLL) {
            return Ok(found);
        }
        check()?;
    }
}

/// Like [`wait`], for another thread's work, which `blocker` identifies. It lets the scheduler see which
/// requests wait for the same thing, and leave a thread to only one of them.
pub fn wait_behind<O, T>(blocker: &O, mut attempt: impl FnMut(Duration) -> Option<T>) -> Result<T> {
    if let Some(found) = attempt(POLL) {
        return Ok(found);
    }
    let token = current();
    let announce = |address| token.iter().for_each(|token| token.state.blocker.store(address, Relaxed));
    announce(std::ptr::from_ref(blocker).addr());
    let outcome = check().and_then(|()| wait(attempt));
    announce(0);
    outcome
}

/// Locks a mutex that may be held for long.
pub fn lock<R: RawMutexTimed<Duration = Duration>, T>(mutex: &Mutex<R, T>) -> Result<MutexGuard<'_, R, T>> {
    wait_behind(mutex, |time| mutex.try_lock_for(time))
}

#[cfg(test)]
mod tests {
    use super::*;

    fn cancelled() -> Token {
        let token = Token::default();
        token.cancel();
        token
    }

    #[test]
    fn only_work_for_a_cancelled_token_is_stopped() {
        assert_eq!(Token::default().run(check), Ok(()));
        assert_eq!(cancelled().run(check), Err(Error::quiet(ErrorKind::Interrupted)));
        assert_eq!(check(), Ok(()));
    }

    #[test]
    fn a_shielded_section_runs_to_its_end() {
        let token = cancelled();
        token.run(|| {
            assert_eq!(shield(check), Ok(()));
            assert!(!token.has_stopped_work());
            assert!(check().is_err());
        });
    }

    #[test]
    fn a_stop_is_known_under_any_errno() {
        let damage = Error::io("damaged");
        cancelled().run(|| {
            assert!(!caused(&damage));
            assert!(caused(&check().unwrap_err().with_kind(ErrorKind::Io)));
        });
    }

    #[test]
    fn an_outage_fails_only_the_work_that_met_it() {
        let (token, outage) = (Token::default(), Error::io("no answer"));
        token.run(|| {
            let goes_on_without = || {
                note_outage(&outage);
                assert!(has_stopped_work() && check().is_err());
                Ok("a part")
            };
            assert_eq!(until_outage(goes_on_without), Err(outage.clone()));
            note_outage(&outage);
            assert_eq!(until_outage(check), Ok(()));
        });
        assert!(!token.has_stopped_work());
        assert!(cancelled().run(|| until_outage(check)).is_err());
    }

    #[test]
    fn a_cell_keeps_nothing_from_stopped_work() {
        let cell = OnceCell::default();
        let with_fallback = || Ok(check().map_or("a part", |()| "the whole"));
        assert!(cancelled().run(|| cell.get_or_load(with_fallback)).is_err());
        assert_eq!(cell.get_or_load_alone(with_fallback), Ok(&"the whole"));
        assert_eq!(cell.get_or_load(|| Ok("another")), Ok(&"the whole"));
    }

    #[test]
    fn only_a_forecast_beyond_the_budget_stops_work() {
        let token = Token::default();
        let seconds = Duration::from_secs;
        assert_eq!(token.run(|| forecast(seconds(9))), Ok(()));
        token.allow(seconds(2));
        assert_eq!(token.run(|| forecast(seconds(2))), Ok(()));
        assert!(token.run(|| forecast(seconds(3))).is_err());
        assert_eq!(token.forecast(), seconds(3));
    }

    #[test]
    fn a_wait_for_a_lock_ends_with_its_token() {
        let mutex = crate::sync::Mutex::new(());
        let held = cancelled().run(|| lock(&mutex)).unwrap();
        assert_eq!(cancelled().run(|| lock(&mutex).map(drop)), Err(Error::quiet(ErrorKind::Interrupted)));
        drop(held);
    }
}
