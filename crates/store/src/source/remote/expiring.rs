//! A server's answer, cached with a time to live.
//!
//! It is renewed only when it is used, so an idle mount makes no requests. While an answer is in use it is
//! renewed in the background, so that nobody waits.

use std::panic::AssertUnwindSafe;
use std::sync::Arc;
use std::time::{Duration, Instant};

use futures_util::FutureExt;

use super::failure::{Answer, Failure};
use super::transport::Transport;
use h5fs_base::cancel;
use h5fs_base::error::Result;
use h5fs_base::sync::{Condvar, Mutex};

/// The usual time to live.
pub const LIFETIME: Duration = Duration::from_secs(1);
/// If a server takes longer to confirm an answer, the old one is used. What is cached then stays readable.
const MAX_CONFIRMATION: Duration = Duration::from_secs(1);

/// Clones share the answer.
#[derive(Clone)]
pub struct Expiring<T> {
    state: Arc<Mutex<State<T>>>,
    answered: Arc<Condvar>,
}

struct State<T> {
    known: Option<(Answer<T>, Instant)>,
    asked: Option<Instant>,
    /// Whether the last request met an outage, so that `known` is older than it says.
    is_cut_off: bool,
    /// Whether an old answer may be used if the new one is late.
    allows_stale: bool,
}

impl<T: Clone + Send + 'static> Expiring<T> {
    /// With `allows_stale`, an old answer is used while the server is slow or unreachable.
    pub fn new(allows_stale: bool) -> Self {
        let state = State { known: None, asked: None, is_cut_off: false, allows_stale };
        Self { state: Arc::new(state.into()), answered: Arc::default() }
    }

    /// The last answer, however old.
    pub fn last(&self) -> Option<Answer<T>> {
        self.state.lock().known.as_ref().map(|(answer, _)| answer.clone())
    }

    /// Notes an answer that came another way.
    pub fn set(&self, value: T) {
        self.state.lock().known = Some((Ok(value), Instant::now()));
    }

    /// Forgets the answer, if `is_wrong` says so.
    pub fn forget_if(&self, is_wrong: impl FnOnce(&T) -> bool) {
        self.state.lock().known.take_if(|(answer, _)| answer.as_ref().is_ok_and(is_wrong));
    }

    /// Runs `ask` in the background, unless the answer is younger than `age` or already requested. `ask` gets the previous
    /// value, if there is one.
    pub fn renew<F>(
        &self,
        transport: &Transport,
        age: Duration,
        ask: impl FnOnce(Option<T>) -> F,
    ) -> Result<()>
    where
        F: Future<Output = Answer<T>> + Send + 'static,
    {
        let mut state = self.state.lock();
        if state.asked.is_some() || state.known.as_ref().is_some_and(|(_, at)| at.elapsed() < age) {
            return Ok(());
        }
        let request = ask(state.known.as_ref().and_then(|(answer, _)| answer.as_ref().ok().cloned()));
        let shared = self.clone();
        transport.spawn(async move {
            let answer = AssertUnwindSafe(request).catch_unwind().await;
            shared.take(answer.unwrap_or_else(|_| Err(Failure::other("internal error in a request"))));
        })?;
        state.asked = Some(Instant::now());
        Ok(())
    }

    /// The answer, once it is younger than `lifetime` or otherwise good enough to use. `None` if it was forgotten, and has to be renewed.
    pub fn wait(&self, lifetime: Duration) -> Result<Option<Answer<T>>> {
        let mut state = self.state.lock();
        cancel::wait(|time| {
            self.answered.wait_while_for(&mut state, |state| !state.is_usable(lifetime), time);
            state.is_usable(lifetime).then(|| state.known.as_ref().map(|(answer, _)| answer.clone()))
        })
    }

    fn take(&self, answer: Answer<T>) {
        let mut state = self.state.lock();
        state.asked = None;
        state.is_cut_off = is_outage(&answer);
        let keeps_old = state.is_cut_off && state.allows_stale;
        let old = state.known.take().map(|(old, _)| old).filter(|old| keeps_old && !is_outage(old));
        state.known = Some((old.unwrap_or(answer), Instant::now()));
        self.answered.notify_all();
    }
}

fn is_outage<T>(answer: &Answer<T>) -> bool {
    answer.as_ref().is_err_and(Failure::is_transient)
}

impl<T> State<T> {
    fn is_usable(&self, lifetime: Duration) -> bool {
        let Some(asked) = self.asked else { return true };
        self.known.as_ref().is_some_and(|(answer, at)| {
            let is_late = self.is_cut_off || asked.elapsed() > MAX_CONFIRMATION;
            !is_outage(answer) && (at.elapsed() < lifetime || (self.allows_stale && is_late))
        })
    }
}
