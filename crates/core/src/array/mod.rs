//! Reads and writes of regions of an [`Array`], the trait that datasets and all views of them implement.
//!
//! A read goes from `flat` (byte offsets to hyperslabs) to `dataset` (hyperslabs to stored bytes). Both use
//! the [`Engine`], which holds the cache and the threads that decode.

mod buffer;
mod cache;
mod dataset;
mod elements;
mod engine;
mod flat;
mod indices;
mod mapped;
mod memory;
pub mod pipeline;
mod plain;
mod sieve;
mod table;
mod threads;

pub use buffer::{Buffer, Piece};
pub use cache::{CacheKey, Owner};
pub use dataset::{Dataset, Sources, StoredChunk, StoredChunks};
use elements::read_range_into;
pub use elements::{
    ElemRef, append, copy_from_slab, copy_to_slab, for_each_slab_run, range_elements, read_fixed, read_range,
    repeat, repeat_start, zeroed_elements,
};
pub use engine::Engine;
pub use flat::{Cursor, Flat, MAX_FILE_SIZE};
pub use indices::indices;
pub use mapped::{Mapped, mapped, retyped, swapped};
pub use memory::InMemory;
pub use plain::is_plain;
pub use sieve::read_sieved;
pub use table::{Table, with_cells};

use std::sync::Arc;

use h5fs_base::error::{Error, Result};
use h5fs_base::geometry::Hyperslab;
use h5fs_base::model::{Datatype, Elements};

pub type Shared = Arc<dyn Array>;

/// Which of the chunks that a read decodes are worth keeping.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Keep {
    /// A random read: any may be wanted again.
    All,
    /// A scan: only the chunks that this read covers in part, as the next read wants the rest.
    Unfinished,
    /// One pass over more chunks than the cache holds: none would last until the next pass.
    Nothing,
}

impl Keep {
    /// For a reader whose requests seldom end where chunks do, so that the next one needs the same chunk.
    pub fn at_least_unfinished(self) -> Self {
        if self == Self::Nothing { Self::Unfinished } else { self }
    }
}

/// How much of a selection has been written. The rest is all one value.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Allocation {
    Unwritten,
    Partial,
    /// Also where it is not known.
    Written,
}

/// Elements of one type on a grid, in the host's byte order. Every `slab` lies inside the shape.
///
/// An array has its own [`read`](Self::read), or its own [`elements`](Self::elements), or both: each defaults to
/// the other. One that is made of other arrays also names its [`sources`](Self::sources). If it only converts
/// elements one for one, it needs no type of its own: see [`Mapped`].
pub trait Array: Send + Sync {
    fn datatype(&self) -> &Datatype;

    fn shape(&self) -> &[u64];

    /// The shape of the blocks that are decoded together, usually the chunks. All ones if any element can be
    /// read alone.
    fn tiling(&self) -> Vec<u64> {
        vec![1; self.shape().len()]
    }

    /// Fills `out`, which has exactly the selection's size. Only for types that are not variable.
    fn read(&self, slab: &Hyperslab, out: &mut [u8], keep: Keep) -> Result<()> {
        if self.datatype().is_variable() {
            return Err(Error::io("variable-length data has no raw form"));
        }
        self.elements(slab, keep).map(|elements| out.copy_from_slice(&elements.bytes))
    }

    /// Reads elements of any type. Arrays that can have variable types override this.
    fn elements(&self, slab: &Hyperslab, keep: Keep) -> Result<Elements> {
        read_fixed(self, slab, keep)
    }

    /// The arrays that a read of `slab` reads in turn, each with its own selection.
    fn sources(&self, _slab: &Hyperslab) -> Vec<(&dyn Array, Hyperslab)> {
        Vec::new()
    }

    /// Says that `slab` will soon be read, so that a remote file can start to fetch it. At most `room` stored
    /// bytes are requested, and `room` shrinks by that many. By default the sources are told.
    fn expect(&self, slab: &Hyperslab, room: &mut u64) {
        for (source, slab) in self.sources(slab).into_iter().filter(|(_, slab)| slab.count() > 0) {
            source.expect(&slab, room);
        }
    }

    /// Tells a reader what it can skip in `slab`, which is not empty. The first call may list all chunks, so make it
    /// for all that is to be read.
    fn allocation(&self, _slab: &Hyperslab) -> Allocation {
        Allocation::Written
    }

    /// A member of a compound, if it can be read without the others. Its shape is this array's, followed by
    /// the axes of the member's array type.
    fn column(&self, _member: usize) -> Option<Shared> {
        None
    }

    /// This array with its variable-length strings as fixed-width ones, if the file stores them with a fixed
    /// width. A format can then tell its size without reading the strings.
    fn with_fixed_text(&self) -> Option<Shared> {
        None
    }

    /// The stored form of a matrix that is mostly zeros.
    fn sparse(&self) -> Option<Result<Sparse>> {
        None
    }

    /// The reverse of `read`. Callers must not run two writes at once.
    fn write(&self, _slab: &Hyperslab, _data: &[u8]) -> Result<()> {
        Err(Error::refused("this view cannot be written"))
    }

    /// The reverse of `elements`. Arrays that can have variable types override this.
    fn write_elements(&self, slab: &Hyperslab, elements: &Elements) -> Result<()> {
        self.write(slab, &elements.bytes)
    }
}

/// A matrix in SciPy's CSR or CSC form. All three arrays have one axis.
#[derive(Clone)]
pub struct Sparse {
    /// Whether `starts` has an entry for each row, rather than for each column.
    pub is_by_rows: bool,
    /// SciPy's `indptr`, which has been checked: it begins at 0, never falls, and ends at the length of `values`.
    pub starts: Shared,
    /// The column of each value, or its row in CSC. Reading an index that lies outside the matrix fails.
    pub indices: Shared,
    pub values: Shared,
}
