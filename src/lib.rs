//! h5fs mounts an HDF5 file as a file system.

mod codec;
mod error;
mod journal;
mod model;
#[cfg(test)]
mod testing;
