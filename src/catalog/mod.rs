//! What the layers above know of an HDF5 file: its links, objects, attributes and chunks, as plain data.

pub use crate::hdf5::*;
