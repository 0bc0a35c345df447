//! An array whose fixed-size elements are converted inside the reader's own buffer.
//!
//! This is the path of unpacked numbers. It allocates nothing that grows with the request, and converts blocks
//! small enough that several passes over one stay in the processor's nearest cache.

use std::sync::Arc;

use crate::array::{Array, Keep};
use crate::error::Result;
use crate::geometry::Hyperslab;
use crate::meaning::Shared;
use crate::model::Datatype;

/// Elements that are converted at a time.
const BLOCK: usize = 2048;

type Convert = Box<dyn Fn(&[u8], &mut [u8]) -> Result<()> + Send + Sync>;

/// `convert` gets some of the source's elements, and must fill the room for as many of `datatype`.
pub fn converted(
    source: Shared,
    datatype: Datatype,
    convert: impl Fn(&[u8], &mut [u8]) -> Result<()> + Send + Sync + 'static,
) -> Shared {
    Arc::new(Converted { source, datatype, convert: Some(Box::new(convert)) })
}

/// The same bytes as another type of the same size.
pub fn retyped(source: Shared, datatype: Datatype) -> Shared {
    Arc::new(Converted { source, datatype, convert: None })
}

struct Converted {
    source: Shared,
    datatype: Datatype,
    convert: Option<Convert>,
}

impl Array for Converted {
    fn datatype(&self) -> &Datatype {
        &self.datatype
    }

    fn shape(&self) -> &[u64] {
        self.source.shape()
    }

    fn grain(&self) -> Vec<u64> {
        self.source.grain()
    }

    fn read(&self, slab: &Hyperslab, out: &mut [u8], keep: Keep) -> Result<()> {
        let Some(convert) = &self.convert else { return self.source.read(slab, out, keep) };
        let from = self.source.datatype().size;
        let to = self.datatype.size;
        if from > to {
            let source = self.source.elements(slab, keep)?.bytes;
            let mut blocks = source.chunks(BLOCK * from).zip(out.chunks_mut(BLOCK * to));
            return blocks.try_for_each(|(source, out)| convert(source, out));
        }
        // The source goes at the end of `out`. Converting from the front never overtakes what is left of it.
        let count = out.len() / to;
        let start = count * (to - from);
        self.source.read(slab, &mut out[start..], keep)?;
        let mut block = vec![0; count.min(BLOCK) * from];
        for first in (0..count).step_by(BLOCK) {
            let len = BLOCK.min(count - first);
            let block = &mut block[..len * from];
            block.copy_from_slice(&out[start + first * from..][..len * from]);
            convert(block, &mut out[first * to..][..len * to])?;
        }
        Ok(())
    }
}
