//! Reads and writes of regions of an [`Array`], the trait that datasets and all views of them implement.
//!
//! A read goes from `flat` (byte offsets to hyperslabs) to `dataset` (hyperslabs to stored bytes). Both use
//! the [`Engine`], which holds the cache and the threads that decode.

mod buffer;
mod cache;
mod dataset;
mod engine;
mod flat;
mod memory;
mod plain;
mod table;
mod threads;

pub use buffer::{Buffer, Piece};
pub use cache::{Key, Owner};
pub use dataset::{Dataset, Sources, StoredChunk, StoredChunks};
pub use engine::Engine;
pub use flat::{Cursor, Flat};
pub use memory::Memory;
pub use plain::is_plain;
pub use table::Table;

use std::ops::Range;
use std::sync::Arc;

use h5fs_base::cancel;
use h5fs_base::error::{Error, Result};
use h5fs_base::geometry::{Hyperslab, cover};
use h5fs_base::memory::zeroed;
use h5fs_base::model::{Datatype, Elements};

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

/// How much of a selection has been written. What has not is all one value.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Allocation {
    Unwritten,
    Partial,
    /// Also where it is not known.
    Written,
}

/// Elements of one type on a grid, in the host's byte order. Every `slab` lies inside the shape.
pub trait Array: Send + Sync {
    fn datatype(&self) -> &Datatype;

    fn shape(&self) -> &[u64];

    /// The shape of the blocks that are decoded together, usually the chunks. All ones if any element can be
    /// read alone.
    fn grain(&self) -> Vec<u64> {
        vec![1; self.shape().len()]
    }

    /// Fills `out`, which has exactly the selection's size. Only for types that are not variable.
    fn read(&self, slab: &Hyperslab, out: &mut [u8], keep: Keep) -> Result<()>;

    /// Reads elements of any type. Arrays that can have variable types override this.
    fn elements(&self, slab: &Hyperslab, keep: Keep) -> Result<Elements> {
        read_fixed(self, slab, keep)
    }

    /// Says that `slab` will soon be read, so that a remote file can start to fetch it. At most `room` stored
    /// bytes are requested, and `room` shrinks by that many. An array that wraps another should pass the call
    /// on, or the dataset has to guess what comes next.
    fn expect(&self, _slab: &Hyperslab, _room: &mut u64) {}

    /// Tells a reader what it can skip in `slab`, which is not empty. The first call may list all chunks, so make it
    /// for all that is to be read.
    fn allocation(&self, _slab: &Hyperslab) -> Allocation {
        Allocation::Written
    }

    /// A member of a compound, if it can be read without the others. Its shape is this array's, followed by
    /// the axes of the member's array type.
    fn column(&self, _member: usize) -> Option<Arc<dyn Array>> {
        None
    }

    /// This array with its variable-length strings as fixed-width ones, if the file stores them with a fixed
    /// width. A format can then tell its size without reading the strings.
    fn with_fixed_text(&self) -> Option<Arc<dyn Array>> {
        None
    }

    /// The stored form of a matrix that is mostly zeros.
    fn sparse(&self) -> Option<Result<Sparse>> {
        None
    }

    /// The reverse of `read`. Callers let no two writes run at once.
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
    pub starts: Arc<dyn Array>,
    /// The column of each value, or its row in CSC. Reading an index that lies outside the matrix fails.
    pub indices: Arc<dyn Array>,
    pub values: Arc<dyn Array>,
}

/// [`Array::elements`] for a type that is not variable.
pub fn read_fixed<A: Array + ?Sized>(array: &A, slab: &Hyperslab, keep: Keep) -> Result<Elements> {
    let mut bytes = zeroed(slab.count().saturating_mul(array.datatype().size as u64))?;
    array.read(slab, &mut bytes, keep)?;
    Ok(bytes.into())
}

/// Consecutive elements in C order, of a type that is not variable, in memory that counts against the cache.
pub fn read_range(array: &dyn Array, engine: &Engine, elements: Range<u64>, keep: Keep) -> Result<Buffer> {
    let mut buffer = engine.cache.buffer((elements.end - elements.start) as usize * array.datatype().size)?;
    read_range_into(array, elements, &mut buffer, keep).map(|()| buffer)
}

fn read_range_into(array: &dyn Array, elements: Range<u64>, out: &mut [u8], keep: Keep) -> Result<()> {
    let (size, mut at) = (array.datatype().size, 0);
    for slab in cover(array.shape(), elements) {
        cancel::check()?;
        let len = slab.count() as usize * size;
        array.read(&slab, &mut out[at..at + len], keep)?;
        at += len;
    }
    Ok(())
}
