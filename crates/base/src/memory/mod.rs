//! Large buffers, and filling them quickly.

mod block;
pub mod streaming;

pub use block::{HUGE_PAGE, MemoryBlock, zeroed};
