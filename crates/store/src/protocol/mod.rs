//! What passes between the server and its workers, the processes that run libhdf5.

pub mod calls;
mod links;
pub mod wire;

use std::sync::atomic::{AtomicBool, AtomicU64};

pub use links::PackedLinks;

/// What `ps` calls a worker. It also starts the worker's *greeting*: one line, sent before any frame. If the worker cannot
/// serve, the reason follows on that line.
pub const WORKER_NAME: &str = "h5fs-worker";
/// The first argument of a worker. The server's [`VERSION`] and process id follow.
pub const WORKER_FLAG: &str = "--worker";
/// The protocol may change with any release, so both sides must be of the same one.
pub const VERSION: &str = env!("CARGO_PKG_VERSION");

/// The signs of a worker's progress, in memory that is shared with the server. All zeros is a valid start.
#[repr(C)]
#[derive(Default)]
pub struct Heartbeat {
    pub steps: AtomicU64,
    /// Whether the worker is waiting for a file's bytes, which may take any time.
    pub is_waiting: AtomicBool,
    /// Whether the worker is doing speculative work.
    pub is_speculating: AtomicBool,
}
