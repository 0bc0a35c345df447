//! Large buffers, and filling them quickly.

mod block;
pub mod streaming;

pub use block::{Block, HUGE_PAGE, zeroed};
