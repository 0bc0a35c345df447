//! HDF5's filters, in both directions and without libhdf5: one filter a file, and the pipeline that
//! chains them.

mod bitshuffle;
mod blosc;
mod blosc2;
mod bzip2;
mod catalog;
#[cfg(test)]
mod damage;
mod filter;
mod fletcher32;
#[cfg(any(test, fuzzing))]
pub mod fuzz;
mod gzip;
mod lz4;
mod lzf;
mod lzo;
mod noise;
mod pipeline;
mod rice;
mod scale_offset;
mod scratch;
mod shuffle;
mod spec;
mod szip;
#[cfg(test)]
mod tests;
mod transpose;
mod vbz;
mod zfp;
mod zstd;

pub use catalog::{ABSENT_FROM_LIBHDF5, built_in, check_writable, declined, describe, missing, name};
pub use filter::needs_plugin;
pub use pipeline::{Pipeline, decode_one, encode_one};
pub use scratch::Scratch;
pub use spec::Spec;
pub use transpose::Joining;
