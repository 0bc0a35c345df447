//! Locks for code whose races are tested. They are parking_lot's, and in tests `explore` can switch
//! threads at each of them.

#[cfg(test)]
mod explored;

#[cfg(test)]
pub use explored::*;
#[cfg(not(test))]
#[allow(unused_imports)]
pub use parking_lot::{Condvar, Mutex, MutexGuard, RwLock, RwLockReadGuard, RwLockWriteGuard};
