//! Locks for code whose races are tested. They are the usual ones, and in tests `explore` can switch
//! threads at each of them.

#[cfg(test)]
mod explored;

#[cfg(test)]
pub use explored::*;
#[cfg(not(test))]
pub use h5fs_base::sync::{Condvar, Mutex, MutexGuard};
