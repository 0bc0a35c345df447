//! HDF5 files as a tree of directories and files.

pub mod array;
mod bookkeeping;
pub mod catalog;
mod conventions;
pub mod diff;
pub mod edit;
#[cfg(test)]
mod fixture;
pub mod import;
pub mod repack;
pub mod runtime;
mod sync;
pub mod tree;
pub mod vfs;
pub mod view;
pub mod volume;
mod zarr;

pub use runtime::Runtime;
