//! [`Node`]: one entry of the tree, found by its path. `walk` finds and lists nodes, `describe` says what one is,
//! `reader` gives its bytes, and `array` its values.

mod array;
mod describe;
mod reader;
mod walk;

pub use array::{Array, Axis};
pub use describe::{DirectoryInfo, FileForm};
pub use reader::Reader;
pub use walk::{DirEntry, List, Node};
