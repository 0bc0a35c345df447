//! An array whose elements are computed one for one from another's.
//!
//! Elements of a fixed size are converted inside the reader's own buffer. That allocates nothing that grows with
//! the request, and goes by blocks small enough that several passes over one stay in the processor's nearest cache.

use std::sync::Arc;

use super::Shared;
use crate::array::{Allocation, Array, Keep, read_fixed};
use h5fs_base::error::Result;
use h5fs_base::geometry::Hyperslab;
use h5fs_base::memory::zeroed;
use h5fs_base::model::{Datatype, Elements, Heap};

/// The bytes of output that are converted at a time.
const BLOCK: usize = 16 << 10;

type Convert = Box<dyn Fn(&Elements, &mut [u8], &mut Heap) -> Result<()> + Send + Sync>;

/// `convert` gets a run of the source's elements, zeroed room for as many of `datatype`, and the heap for any
/// strings among those.
pub fn mapped(
    source: Shared,
    datatype: Datatype,
    convert: impl Fn(&Elements, &mut [u8], &mut Heap) -> Result<()> + Send + Sync + 'static,
) -> Shared {
    Arc::new(Mapped { source, datatype, convert: Some(Box::new(convert)) })
}

/// The same bytes as another type of the same size. Neither type is variable.
pub fn retyped(source: Shared, datatype: Datatype) -> Shared {
    Arc::new(Mapped { source, datatype, convert: None })
}

struct Mapped {
    source: Shared,
    datatype: Datatype,
    convert: Option<Convert>,
}

impl Mapped {
    /// `out` has room for the results, and holds the source's elements packed at its end.
    fn convert_in_place(&self, convert: &Convert, out: &mut [u8]) -> Result<()> {
        let from = self.source.datatype().size;
        let to = self.datatype.size;
        let count = out.len() / to;
        let start = count * (to - from);
        let per_block = (BLOCK / to).max(1);
        let mut block = Elements::default();
        for first in (0..count).step_by(per_block) {
            let len = per_block.min(count - first);
            block.bytes.clear();
            block.bytes.extend_from_slice(&out[start + first * from..][..len * from]);
            let room = &mut out[first * to..][..len * to];
            room.fill(0);
            convert(&block, room, &mut Heap::default())?;
        }
        Ok(())
    }
}

impl Array for Mapped {
    fn datatype(&self) -> &Datatype {
        &self.datatype
    }

    fn shape(&self) -> &[u64] {
        self.source.shape()
    }

    fn grain(&self) -> Vec<u64> {
        self.source.grain()
    }

    fn allocation(&self, slab: &Hyperslab) -> Allocation {
        self.source.allocation(slab)
    }

    fn expect(&self, slab: &Hyperslab, room: &mut u64) {
        self.source.expect(slab, room);
    }

    fn read(&self, slab: &Hyperslab, out: &mut [u8], keep: Keep) -> Result<()> {
        let Some(convert) = &self.convert else { return self.source.read(slab, out, keep) };
        let from = self.source.datatype().size;
        let to = self.datatype.size;
        if from > to || self.source.datatype().is_variable() {
            out.fill(0);
            return convert(&self.source.elements(slab, keep)?, out, &mut Heap::default());
        }
        // The source is read into the end of `out`. Converting from the front then never overwrites an
        // element before it is used.
        let start = out.len() / to * (to - from);
        self.source.read(slab, &mut out[start..], keep)?;
        self.convert_in_place(convert, out)
    }

    fn elements(&self, slab: &Hyperslab, keep: Keep) -> Result<Elements> {
        let Some(convert) = self.convert.as_ref().filter(|_| self.datatype.is_variable()) else {
            return read_fixed(self, slab, keep);
        };
        let mut elements = Elements::from(zeroed(slab.count().saturating_mul(self.datatype.size as u64))?);
        convert(&self.source.elements(slab, keep)?, &mut elements.bytes, &mut elements.heap)?;
        Ok(elements)
    }
}
