//! Plain data that describes what an HDF5 file holds. Nothing here does I/O.

mod datatype;
mod elements;
mod filter;
mod order;

pub use datatype::{Class, Datatype, Member, Padding};
pub use elements::{Elements, Heap};
pub use filter::Filter;
pub use order::{ByteOrder, Endian, Swaps};
