//! Sleeping until another thread changes a word of memory.

use std::sync::atomic::AtomicU32;
use std::time::Instant;

use nix::sys::time::TimeSpec;

/// Sleeps if `word` is `expected`, until a [`wake`], a signal or the deadline. Returns false at once if the deadline
/// has passed.
pub fn wait(word: &AtomicU32, expected: u32, deadline: Option<Instant>) -> bool {
    let left = deadline.map(|deadline| deadline.saturating_duration_since(Instant::now()));
    if left.is_some_and(|left| left.is_zero()) {
        return false;
    }
    let left = left.map(TimeSpec::from_duration);
    let timeout: *const libc::timespec = left.as_ref().map_or(std::ptr::null(), |left| left.as_ref());
    let operation = libc::FUTEX_WAIT | libc::FUTEX_PRIVATE_FLAG;
    // SAFETY: the word and the timeout, if there is one, outlive the call, which only reads them.
    unsafe { libc::syscall(libc::SYS_futex, word.as_ptr(), operation, expected, timeout) };
    true
}

/// Wakes up to `count` of the threads that [`wait`] on `word`.
pub fn wake(word: &AtomicU32, count: i32) {
    let operation = libc::FUTEX_WAKE | libc::FUTEX_PRIVATE_FLAG;
    // SAFETY: the call uses only the word's address.
    unsafe { libc::syscall(libc::SYS_futex, word.as_ptr(), operation, count) };
}
