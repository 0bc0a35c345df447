//! The bulk data and the hints that travel with a call.

use h5fs_base::model::ChunkInfo;

/// The copies that libhdf5 and its filters may make of a chunk or of a selection's elements. A call's
/// [allowance](CallOpts::allowance) counts the bytes that it moves this many times.
pub const COPIES: u64 = 8;

#[derive(Default)]
pub struct CallOpts<'a> {
    pub payload: &'a [u8],
    /// Keeps the payload in the server, for a call whose worker needs only its length.
    pub withholds_payload: bool,
    /// Takes the reply's payload.
    pub output: &'a mut [u8],
    /// Takes the chunks that the worker lists.
    pub places: Vec<ChunkInfo>,
    /// The bytes of memory that the call is known to need.
    pub allowance: u64,
    /// Under a SWMR writer, the worker must have opened the file after this time.
    pub not_before: u64,
    /// Whether the call runs a plugin on a dataset that has not been written.
    pub runs_plugin: bool,
    /// Whether calls on this dataset should run on all cores.
    pub is_parallel: bool,
}
