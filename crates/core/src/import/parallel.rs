//! Reading an input's parts on all cores, for one thread that takes the results.

use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::sync::mpsc;
use std::thread;

use super::damaged;
use h5fs_base::cancel;
use h5fs_base::error::{Error, ErrorKind, Result};
use h5fs_base::sync::Mutex;

/// Runs `produce` for each of `0..parts`, and `consume` on this thread for all that they send, in any order.
/// Only a few results wait at a time. Of several errors it gives that of the earliest part, so that a message
/// names a file's first bad line.
///
/// These threads are not the engine's, which `consume` needs to encode chunks.
pub fn run<T: Send>(
    threads: usize,
    parts: u64,
    produce: impl Fn(u64, &mut dyn FnMut(T) -> Result<()>) -> Result<()> + Sync,
    mut consume: impl FnMut(T) -> Result<()>,
) -> Result<()> {
    let (next, token) = (AtomicU64::new(0), cancel::current());
    let failure = Mutex::new(None::<(u64, Error)>);
    let work = |sender: mpsc::SyncSender<T>| {
        while failure.lock().is_none() {
            let part = next.fetch_add(1, Relaxed);
            if part >= parts {
                break;
            }
            let mut send = |result| {
                let is_pointless = failure.lock().as_ref().is_some_and(|(failed, _)| *failed < part);
                let is_sent = !is_pointless && sender.send(result).is_ok();
                if is_sent { cancel::check() } else { Err(Error::quiet(ErrorKind::Interrupted)) }
            };
            if let Err(error) = cancel::check().and_then(|()| guarded(|| produce(part, &mut send))) {
                let mut failure = failure.lock();
                if failure.as_ref().is_none_or(|(failed, _)| part < *failed) {
                    *failure = Some((part, error));
                }
            }
        }
    };
    thread::scope(|scope| {
        let (sender, receiver) = mpsc::sync_channel(threads);
        for _ in 0..parts.min(threads as u64) {
            let (sender, token, work) = (sender.clone(), token.clone(), &work);
            thread::Builder::new().spawn_scoped(scope, move || cancel::within(token, || work(sender)))?;
        }
        drop(sender);
        receiver.into_iter().try_for_each(&mut consume)
    })?;
    failure.into_inner().map_or(Ok(()), |(_, error)| Err(error))
}

/// Turns a panic into an error, as the libraries that parse other formats panic on some damaged files.
pub fn guarded<T>(work: impl FnOnce() -> Result<T>) -> Result<T> {
    catch_unwind(AssertUnwindSafe(work)).unwrap_or_else(|panic| {
        let text = panic.downcast_ref::<String>().map(String::as_str).or(panic.downcast_ref().copied());
        Err(damaged(text.unwrap_or("its reader gave up")))
    })
}
