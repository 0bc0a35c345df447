//! h5fs mounts an HDF5 file as a file system.

mod array;
mod codec;
mod error;
mod geometry;
mod journal;
mod model;
#[cfg(test)]
mod testing;
mod view;
