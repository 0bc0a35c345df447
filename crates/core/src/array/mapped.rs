//! An array whose elements are computed one for one from another's.
//!
//! Elements of a fixed size are converted inside the reader's own buffer. That allocates nothing that grows with
//! the request, and goes by blocks small enough that several passes over one stay in the processor's nearest cache.

use std::sync::Arc;

use super::{Allocation, Array, ElemRef, Engine, Keep, Shared, read_fixed, zeroed_elements};
use h5fs_base::error::{Error, Result};
use h5fs_base::geometry::Hyperslab;
use h5fs_base::model::{Datatype, Elements, Heap, Swaps};
use h5fs_base::sync::Mutex;

/// About the bytes of output that are converted at a time.
const BLOCK: usize = 16 << 10;
/// The blocks that one thread converts in one task.
const BLOCKS_PER_TASK: usize = 128;

/// `convert` gets each of the source's elements, zeroed room for one of `datatype`, and the heap for its strings.
/// The loop is compiled for each caller.
pub fn mapped(
    source: Shared,
    datatype: Datatype,
    convert: impl Fn(ElemRef, &mut [u8], &mut Heap) -> Result<()> + Send + Sync + 'static,
) -> Shared {
    Mapped::by_element(source, datatype, convert).shared()
}

/// The same bytes as another type of the same size.
pub fn retyped(source: Shared, datatype: Datatype) -> Shared {
    Mapped::in_place(source, datatype, |_, _| Ok(())).shared()
}

/// The same numbers with their bytes in another order. Unlike other mapped arrays, it can be written.
pub fn swapped(source: Shared, swaps: Swaps) -> Shared {
    let datatype = source.datatype().clone();
    let swap = move |_: &Hyperslab, elements: &mut [u8]| {
        swaps.apply(elements);
        Ok(())
    };
    Mapped { is_own_inverse: true, ..Mapped::in_place(source, datatype, swap) }.shared()
}

pub struct Mapped {
    source: Shared,
    datatype: Datatype,
    conversion: Conversion,
    is_own_inverse: bool,
    engine: Option<Arc<Engine>>,
    operands: Vec<Shared>,
    fixed_text: Option<Shared>,
}

enum Conversion {
    InPlace(Box<Edit>),
    Runs(Box<Convert>),
}

type Edit = dyn Fn(&Hyperslab, &mut [u8]) -> Result<()> + Send + Sync;
type Convert = dyn Fn(&[u8], &Heap, &mut [u8], &mut Heap) -> Result<()> + Send + Sync;

impl Mapped {
    fn new(source: Shared, datatype: Datatype, conversion: Conversion) -> Self {
        let (engine, operands, fixed_text) = Default::default();
        Self { source, datatype, conversion, is_own_inverse: false, engine, operands, fixed_text }
    }

    /// `edit` changes the elements of a whole request in place. Both types have one size, and one heap.
    pub fn in_place(
        source: Shared,
        datatype: Datatype,
        edit: impl Fn(&Hyperslab, &mut [u8]) -> Result<()> + Send + Sync + 'static,
    ) -> Self {
        Self::new(source, datatype, Conversion::InPlace(Box::new(edit)))
    }

    /// `convert` gets a run of the source's elements with their heap. It has to fill the room for as many of
    /// `datatype`, which is not zeroed, and gets the heap for their strings.
    pub fn by_run(
        source: Shared,
        datatype: Datatype,
        convert: impl Fn(&[u8], &Heap, &mut [u8], &mut Heap) -> Result<()> + Send + Sync + 'static,
    ) -> Self {
        Self::new(source, datatype, Conversion::Runs(Box::new(convert)))
    }

    /// See [`mapped`].
    pub fn by_element(
        source: Shared,
        datatype: Datatype,
        convert: impl Fn(ElemRef, &mut [u8], &mut Heap) -> Result<()> + Send + Sync + 'static,
    ) -> Self {
        let (from, size) = (source.datatype().clone(), datatype.size);
        Self::by_run(source, datatype, move |run, heap, out, new_heap| {
            out.fill(0);
            for (bytes, out) in run.chunks_exact(from.size).zip(out.chunks_exact_mut(size)) {
                convert(ElemRef { datatype: &from, bytes, heap }, out, new_heap)?;
            }
            Ok(())
        })
    }

    /// Has the runs of a large read converted on all cores.
    pub fn in_parallel(self, engine: &Arc<Engine>) -> Self {
        Self { engine: Some(engine.clone()), ..self }
    }

    /// Names the further arrays of the same shape that the conversion reads.
    pub fn with_operands(self, operands: Vec<Shared>) -> Self {
        Self { operands, ..self }
    }

    /// Sets what [`Array::with_fixed_text`] gives.
    pub fn offering_fixed_text(self, fixed_text: Option<Shared>) -> Self {
        Self { fixed_text, ..self }
    }

    pub fn shared(self) -> Shared {
        Arc::new(self)
    }

    /// The bytes of output in a block, which are whole elements.
    fn block_len(&self) -> usize {
        (BLOCK / self.datatype.size).max(1) * self.datatype.size
    }

    /// The bytes of the source that become `len` bytes of output.
    fn source_len(&self, len: usize) -> usize {
        len / self.datatype.size * self.source.datatype().size
    }

    /// Runs `work` for each block of `out`, with the block's offset.
    fn for_each_block(
        &self,
        out: &mut [u8],
        work: impl Fn(usize, &mut [u8]) -> Result<()> + Sync,
    ) -> Result<()> {
        let len = self.block_len();
        let run = |start: usize, part: &mut [u8]| {
            (start..).step_by(len).zip(part.chunks_mut(len)).try_for_each(|(at, block)| work(at, block))
        };
        let Some(engine) = &self.engine else { return run(0, out) };
        let tasks: Vec<_> = out.chunks_mut(BLOCKS_PER_TASK * len).map(Mutex::new).collect();
        let task = |n: usize| run(n * BLOCKS_PER_TASK * len, &mut tasks[n].lock());
        engine.threads.for_each(tasks.len() as u64, |n| task(n as usize))
    }

    fn convert_apart(&self, convert: &Convert, source: &[u8], heap: &Heap, out: &mut [u8]) -> Result<()> {
        self.for_each_block(out, |at, block| {
            let run = &source[self.source_len(at)..][..self.source_len(block.len())];
            convert(run, heap, block, &mut Heap::default())
        })
    }

    /// Converts elements that lie packed at the end of `out`. Each round fills the room in front of them, and those
    /// that it has used make room for the next. A block that overlaps its own source is converted from a copy.
    fn convert_within(&self, convert: &Convert, mut out: &mut [u8]) -> Result<()> {
        let (heap, block) = (&Heap::default(), self.block_len());
        loop {
            let start = out.len() - self.source_len(out.len());
            if start == 0 {
                return self.for_each_block(out, |_, block| {
                    let source = block.to_vec();
                    convert(&source, heap, block, &mut Heap::default())
                });
            }
            let filled = (start / block * block).max(block).min(out.len());
            if filled <= start {
                let (room, source) = out.split_at_mut(start);
                self.convert_apart(convert, source, heap, &mut room[..filled])?;
            } else {
                let source = out[start..][..self.source_len(filled)].to_vec();
                self.convert_apart(convert, &source, heap, &mut out[..filled])?;
            }
            out = &mut out[filled..];
        }
    }
}

impl Array for Mapped {
    fn datatype(&self) -> &Datatype {
        &self.datatype
    }

    fn shape(&self) -> &[u64] {
        self.source.shape()
    }

    fn tiling(&self) -> Vec<u64> {
        self.source.tiling()
    }

    fn sources(&self, slab: &Hyperslab) -> Vec<(&dyn Array, Hyperslab)> {
        [&self.source].into_iter().chain(&self.operands).map(|array| (&**array, slab.clone())).collect()
    }

    fn allocation(&self, slab: &Hyperslab) -> Allocation {
        // With operands, the source's fill value becomes a different result from place to place.
        if self.operands.is_empty() { self.source.allocation(slab) } else { Allocation::Written }
    }

    fn read(&self, slab: &Hyperslab, out: &mut [u8], keep: Keep) -> Result<()> {
        let from = self.source.datatype();
        match &self.conversion {
            Conversion::InPlace(edit) => self.source.read(slab, out, keep).and_then(|()| edit(slab, out)),
            Conversion::Runs(convert) if from.size > self.datatype.size || from.is_variable() => {
                let source = self.source.elements(slab, keep)?;
                self.convert_apart(convert, &source.bytes, &source.heap, out)
            }
            Conversion::Runs(convert) => {
                let start = out.len() - self.source_len(out.len());
                self.source.read(slab, &mut out[start..], keep)?;
                self.convert_within(convert, out)
            }
        }
    }

    fn elements(&self, slab: &Hyperslab, keep: Keep) -> Result<Elements> {
        if !self.datatype.is_variable() {
            return read_fixed(self, slab, keep);
        }
        let mut source = self.source.elements(slab, keep)?;
        match &self.conversion {
            Conversion::InPlace(edit) => edit(slab, &mut source.bytes).map(|()| source),
            Conversion::Runs(convert) => {
                let mut out = zeroed_elements(self, slab)?;
                convert(&source.bytes, &source.heap, &mut out.bytes, &mut out.heap).map(|()| out)
            }
        }
    }

    fn with_fixed_text(&self) -> Option<Shared> {
        self.fixed_text.clone()
    }

    fn write(&self, slab: &Hyperslab, data: &[u8]) -> Result<()> {
        match &self.conversion {
            Conversion::InPlace(edit) if self.is_own_inverse => {
                let mut data = data.to_vec();
                edit(slab, &mut data).and_then(|()| self.source.write(slab, &data))
            }
            _ if self.source.datatype().is_variable() && !self.datatype.is_variable() => {
                Err(Error::refused("variable-length strings cannot be written in place"))
            }
            _ => Err(Error::refused("this view cannot be written")),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::array::InMemory;

    #[test]
    fn each_element_is_converted_whatever_the_sizes() {
        let bytes_of = |size| Datatype { size, ..Datatype::BYTE };
        let engine = Engine::new(1 << 20, 2);
        let mut random = fastrand::Rng::with_seed(1);
        for (from, to) in [(1, 8), (2, 4), (4, 8), (4, 4), (8, 4), (8, 9), (BLOCK + 1, BLOCK + 2)] {
            let per_task = BLOCKS_PER_TASK * BLOCK / to;
            for count in [0, 1, BLOCK / to, BLOCK / to + 1, random.usize(2 * per_task..3 * per_task)] {
                let mut bytes = vec![0; count * from];
                random.fill(&mut bytes);
                let expected: Vec<u8> = bytes.chunks(from).flat_map(|it| vec![it[from - 1]; to]).collect();
                let source = InMemory::shared(bytes_of(from), &[count as u64], bytes.into());
                let array = || {
                    Mapped::by_element(source.clone(), bytes_of(to), move |element, out, _| {
                        out.fill(element.bytes[from - 1]);
                        Ok(())
                    })
                };
                for array in [array(), array().in_parallel(&engine)] {
                    let found = array.elements(&Hyperslab::whole(array.shape()), Keep::All).unwrap();
                    assert!(found.bytes == expected, "{count} elements from {from} to {to} bytes");
                }
            }
        }
    }
}
