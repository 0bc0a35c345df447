//! Threads that produce, for one thread that consumes: reading an import, printing a text and encoding chunks.
//!
//! The producers are threads of their own, as either side may need the engine's.

use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::sync::mpsc;
use std::thread;

use h5fs_base::cancel;
use h5fs_base::error::{Error, ErrorKind, Result};
use h5fs_base::sync::Mutex;

pub struct Producers {
    /// With none, or if none can be started, the calling thread does all the work.
    pub producers: usize,
    /// How many results may wait for the consumer.
    pub capacity: usize,
}

/// Hands a result to the consumer. It fails once the work is to stop.
pub type Emit<'a, T> = &'a mut dyn FnMut(T) -> Result<()>;

impl Producers {
    /// Runs `produce` for each of `0..parts`, and `consume` on this thread for all that they emit. The results of
    /// one part come in order, but parts are interleaved, so that a long one does not hold up the others.
    ///
    /// An error of `consume` comes first. Of the others it gives that of the earliest part, so that a message names
    /// a file's first bad line.
    pub fn run<T: Send>(
        self,
        parts: u64,
        produce: impl Fn(u64, Emit<T>) -> Result<()> + Sync,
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
                let mut emit = |result| {
                    let is_pointless = failure.lock().as_ref().is_some_and(|(failed, _)| *failed < part);
                    let is_sent = !is_pointless && sender.send(result).is_ok();
                    if is_sent { cancel::check() } else { Err(Error::quiet(ErrorKind::Interrupted)) }
                };
                if let Err(error) = cancel::check().and_then(|()| produce(part, &mut emit)) {
                    let mut failure = failure.lock();
                    if failure.as_ref().is_none_or(|(failed, _)| part < *failed) {
                        *failure = Some((part, error));
                    }
                }
            }
        };
        thread::scope(|scope| {
            let (sender, receiver) = mpsc::sync_channel(self.capacity);
            let start = |_| {
                let (sender, token, work) = (sender.clone(), token.clone(), &work);
                thread::Builder::new()
                    .spawn_scoped(scope, move || cancel::within(token, || work(sender)))
                    .ok()
            };
            if (0..parts.min(self.producers as u64)).filter_map(start).count() == 0 {
                return (0..parts).try_for_each(|part| produce(part, &mut consume));
            }
            drop(sender);
            receiver.into_iter().try_for_each(&mut consume)
        })?;
        failure.into_inner().map_or(Ok(()), |(_, error)| Err(error))
    }
}
