//! h5fs mounts an HDF5 file as a file system.

mod array;
mod codec;
mod error;
mod geometry;
mod hdf5;
mod journal;
mod model;
mod store;
#[cfg(test)]
mod testing;
mod view;
