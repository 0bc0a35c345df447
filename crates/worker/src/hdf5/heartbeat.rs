//! The heartbeat by which the server's watchdog tells long work in the library from an endless loop.
//!
//! A *step* is a call that returns, or a read or write of the file. A loop may well read, so reads and writes
//! count only until the request has moved a few times the file's size.

use std::sync::OnceLock;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering::Relaxed};

use h5fs_store::protocol::Heartbeat;

/// How many times the file's size a request may move. Real work rereads parts that have left the library's
/// cache.
const PASSES: u64 = 16;
const MIN_TRAFFIC: u64 = 64 << 20;

static SHOWN: OnceLock<&Heartbeat> = OnceLock::new();
static TRAFFIC: AtomicU64 = AtomicU64::new(0);

/// From now on, this process's progress is written to `heartbeat`.
pub fn show(heartbeat: &'static Heartbeat) {
    SHOWN.get_or_init(|| heartbeat);
}

pub fn begin_request() {
    TRAFFIC.store(0, Relaxed);
    step();
}

pub fn step() {
    if let Some(heartbeat) = SHOWN.get() {
        // Only one thread writes it.
        heartbeat.steps.store(heartbeat.steps.load(Relaxed) + 1, Relaxed);
    }
}

/// Runs a read or write of `len` bytes, in a file of `file_len`.
pub(super) fn transfer<T>(len: usize, file_len: u64, work: impl FnOnce() -> T) -> T {
    if TRAFFIC.fetch_add(len as u64, Relaxed) <= file_len.saturating_mul(PASSES).max(MIN_TRAFFIC) {
        step();
        return waiting(work);
    }
    work()
}

pub fn waiting<T>(work: impl FnOnce() -> T) -> T {
    flagged(|heartbeat| &heartbeat.is_waiting, work)
}

pub fn speculating<T>(work: impl FnOnce() -> T) -> T {
    flagged(|heartbeat| &heartbeat.is_speculating, work)
}

fn flagged<T>(flag: fn(&Heartbeat) -> &AtomicBool, work: impl FnOnce() -> T) -> T {
    let Some(flag) = SHOWN.get().map(|heartbeat| flag(heartbeat)) else { return work() };
    let before = flag.swap(true, Relaxed);
    let result = work();
    flag.store(before, Relaxed);
    result
}
