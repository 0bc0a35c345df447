//! Plain data that describes what an HDF5 file holds. Nothing here does I/O.

mod filter;

pub use filter::Filter;
