//! Telling a forked child from its parent.
//!
//! The child has a copy of the parent's memory and descriptors, but none of its other threads. A lock that one of those
//! held stays locked for good, and the sockets still lead to the parent's workers.

use std::mem::ManuallyDrop;
use std::ops::{Deref, DerefMut};
use std::sync::atomic::{AtomicU64, Ordering::SeqCst};

use crate::error::{Error, Result};

/// Grows in the child at each fork, and is 0 until forks are counted. Reading it is far cheaper than `getpid`.
static FORKS: AtomicU64 = AtomicU64::new(0);

extern "C" fn count_fork() {
    FORKS.fetch_add(1, SeqCst);
}

/// A value that belongs to the process that made it. A forked child leaks it rather than drop it.
pub struct ProcessLocal<T> {
    value: ManuallyDrop<T>,
    forks: u64,
}

impl<T> ProcessLocal<T> {
    pub fn new(value: T) -> Self {
        // Two threads may both register, which does no harm. A `Once` could be inherited half done.
        if FORKS.load(SeqCst) == 0 {
            // SAFETY: the handler only changes an atomic.
            unsafe { libc::pthread_atfork(None, None, Some(count_fork)) };
            FORKS.fetch_max(1, SeqCst);
        }
        Self { value: ManuallyDrop::new(value), forks: FORKS.load(SeqCst) }
    }

    /// Fails in a forked child, which dereferencing does not.
    pub fn get(&self) -> Result<&T> {
        match self.forks == FORKS.load(SeqCst) {
            true => Ok(&self.value),
            false => Err(Error::io("it was opened before this process was forked; open it in a new runtime")),
        }
    }
}

impl<T> Deref for ProcessLocal<T> {
    type Target = T;

    fn deref(&self) -> &T {
        &self.value
    }
}

impl<T> DerefMut for ProcessLocal<T> {
    fn deref_mut(&mut self) -> &mut T {
        &mut self.value
    }
}

impl<T> Drop for ProcessLocal<T> {
    fn drop(&mut self) {
        if self.get().is_ok() {
            // SAFETY: the value is not used again.
            unsafe { ManuallyDrop::drop(&mut self.value) }
        }
    }
}
