//! The threads that decode and encode: a queue for prefetch, and a parallel loop for work that is awaited.
//! They are not the worker processes of `catalog`, which run libhdf5.
//!
//! A thread that waits never takes on other work, unlike in a work-stealing pool. Jobs wait for each
//! other's loads in the cache, and a stolen job could wait for the very load that its thread has paused.

use std::cell::Cell;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::atomic::{AtomicU64, AtomicUsize, Ordering::Relaxed};
use std::sync::{Arc, OnceLock, mpsc};
use std::thread::{self, JoinHandle};

use h5fs_base::cancel::{self, Token};
use h5fs_base::error::Result;
use h5fs_base::platform::{self, processes::poll_for_end};
use h5fs_base::sync::Mutex;

type Job = Box<dyn FnOnce() + Send>;

#[derive(Default)]
pub struct Threads {
    threads: usize,
    /// Threads at work. A loop takes on helpers only while there are fewer than `threads`.
    busy: Arc<AtomicUsize>,
    /// `None` until the first prefetch.
    prefetchers: Mutex<Option<Prefetchers>>,
    /// Cancels all prefetch.
    token: Token,
}

struct Prefetchers {
    queue: mpsc::Sender<Job>,
    threads: Vec<JoinHandle<()>>,
}

thread_local! {
    static COUNTED: Cell<bool> = const { Cell::new(false) };
}

/// Counts the current thread as busy, once however deep the loops nest.
struct BusyGuard<'a>(Option<&'a AtomicUsize>);

impl<'a> BusyGuard<'a> {
    fn begin(busy: &'a AtomicUsize) -> Self {
        if COUNTED.replace(true) {
            return Self(None);
        }
        busy.fetch_add(1, Relaxed);
        Self(Some(busy))
    }
}

impl Drop for BusyGuard<'_> {
    fn drop(&mut self) {
        if let Some(busy) = self.0 {
            busy.fetch_sub(1, Relaxed);
            COUNTED.set(false);
        }
    }
}

impl Threads {
    pub fn new(threads: usize) -> Self {
        Self { threads: threads.max(1), ..Self::default() }
    }

    pub fn count(&self) -> usize {
        self.threads
    }

    /// Queues work that nobody waits for.
    pub fn prefetch(&self, job: impl FnOnce() + Send + 'static) {
        let mut prefetchers = self.prefetchers.lock();
        if self.token.run(cancel::check).is_ok() {
            // Sending fails only if no thread could be started, and then reads do their own work.
            let _ = prefetchers.get_or_insert_with(|| self.start()).queue.send(Box::new(job));
        }
    }

    fn start(&self) -> Prefetchers {
        let (queue, jobs) = mpsc::channel::<Job>();
        let jobs = Arc::new(Mutex::new(jobs));
        let spawn = |_| {
            let (jobs, busy, token) = (jobs.clone(), self.busy.clone(), self.token.clone());
            let work = move || {
                // Prefetch gives way to the threads that answer requests and to the program that reads.
                platform::lower_thread_priority();
                let next = || jobs.lock().recv();
                while let (Ok(job), Ok(())) = (next(), cancel::check()) {
                    let _busy = BusyGuard::begin(&busy);
                    let _ = catch_unwind(AssertUnwindSafe(job));
                }
            };
            thread::Builder::new().name("prefetch".into()).spawn(move || token.run(work)).ok()
        };
        Prefetchers { queue, threads: (0..self.threads).filter_map(spawn).collect() }
    }

    /// Stops prefetch for good.
    pub fn cancel(&self) {
        self.token.cancel();
    }

    /// Waits for the prefetch threads to end, after [`cancel`](Self::cancel).
    pub fn join(&self) {
        let Some(Prefetchers { queue, mut threads }) = self.prefetchers.lock().take() else { return };
        drop(queue);
        // A job may have held the runtime's last handle.
        threads.retain(|other| other.thread().id() != thread::current().id());
        if poll_for_end(|| threads.iter().all(JoinHandle::is_finished).then_some(())).is_some() {
            threads.into_iter().for_each(|thread| drop(thread.join()));
        }
    }

    /// Runs `task` for each of `0..count` on this thread and on any that are free, and stops at an error
    /// or when the work is [cancelled](cancel).
    /// Starting a helper costs some 30 µs, so a task should take longer than that.
    pub fn for_each(&self, count: u64, task: impl Fn(u64) -> Result<()> + Sync) -> Result<()> {
        let task = |n| cancel::check().and_then(|()| task(n));
        if count <= 1 {
            return (0..count).try_for_each(task);
        }
        let (next, failure) = (AtomicU64::new(0), OnceLock::new());
        let step = || {
            let n = next.fetch_add(1, Relaxed);
            n < count && failure.get().is_none() && task(n).map_err(|error| failure.set(error)).is_ok()
        };
        let token = cancel::current();
        let _busy = BusyGuard::begin(&self.busy);
        thread::scope(|scope| {
            let add_thread = |busy| (busy < self.threads).then_some(busy + 1);
            let mut helpers = 0;
            loop {
                while helpers + 1 < count.saturating_sub(next.load(Relaxed)).min(self.threads as u64)
                    && self.busy.fetch_update(Relaxed, Relaxed, add_thread).is_ok()
                {
                    helpers += 1;
                    let guard = BusyGuard(Some(&self.busy));
                    // If no thread can be started, this one does the work.
                    let _ = thread::Builder::new().spawn_scoped(scope, || {
                        let _busy = guard;
                        COUNTED.set(true);
                        cancel::within(token.clone(), || while step() {});
                    });
                }
                if !step() {
                    break;
                }
            }
        });
        failure.into_inner().map_or(Ok(()), Err)
    }

    /// [`for_each`](Self::for_each) with the results in order.
    pub fn map<T: Send>(&self, count: u64, task: impl Fn(u64) -> Result<T> + Sync) -> Result<Vec<T>> {
        let results: Vec<Mutex<Option<T>>> = (0..count).map(|_| Mutex::new(None)).collect();
        self.for_each(count, |n| task(n).map(|result| *results[n as usize].lock() = Some(result)))?;
        Ok(results.into_iter().filter_map(Mutex::into_inner).collect())
    }
}
