//! Elements in memory: reading them from an array, and moving them between a packed buffer and a region.

use std::ops::Range;

use super::{Array, Buffer, Engine, Keep};
use h5fs_base::cancel;
use h5fs_base::error::Result;
use h5fs_base::geometry::{self, Hyperslab, Region, cover, for_each_run};
use h5fs_base::memory::zeroed;
use h5fs_base::model::{Datatype, Elements, Heap, relocate};

/// An element with all that is needed to read it.
#[derive(Clone, Copy)]
pub struct ElemRef<'a> {
    pub datatype: &'a Datatype,
    pub bytes: &'a [u8],
    pub heap: &'a Heap,
}

impl ElemRef<'_> {
    pub fn append_to(self, out: &mut Elements) {
        let start = out.bytes.len();
        out.bytes.extend_from_slice(self.bytes);
        if self.datatype.is_variable() {
            relocate(self.datatype, &mut out.bytes[start..], self.heap, &mut out.heap);
        }
    }
}

/// A zeroed buffer for the elements that `slab` selects.
pub fn zeroed_elements<A: Array + ?Sized>(array: &A, slab: &Hyperslab) -> Result<Elements> {
    zeroed(slab.count().saturating_mul(array.datatype().size as u64)).map(Elements::from)
}

/// [`Array::elements`] for a type that is not variable.
pub fn read_fixed<A: Array + ?Sized>(array: &A, slab: &Hyperslab, keep: Keep) -> Result<Elements> {
    let mut elements = zeroed_elements(array, slab)?;
    array.read(slab, &mut elements.bytes, keep).map(|()| elements)
}

/// Consecutive elements in C order, of a type that is not variable, in memory that counts against the cache.
pub fn read_range(array: &dyn Array, engine: &Engine, elements: Range<u64>, keep: Keep) -> Result<Buffer> {
    let mut buffer = engine.cache.buffer((elements.end - elements.start) as usize * array.datatype().size)?;
    read_range_into(array, elements, &mut buffer, keep).map(|()| buffer)
}

pub(super) fn read_range_into(
    array: &dyn Array,
    elements: Range<u64>,
    out: &mut [u8],
    keep: Keep,
) -> Result<()> {
    let (size, mut at) = (array.datatype().size, 0);
    for slab in cover(array.shape(), elements) {
        cancel::check()?;
        let len = slab.count() as usize * size;
        array.read(&slab, &mut out[at..at + len], keep)?;
        at += len;
    }
    Ok(())
}

/// Consecutive elements in C order, of any type.
pub fn range_elements(array: &dyn Array, elements: Range<u64>, keep: Keep) -> Result<Elements> {
    let mut all = Elements::default();
    for slab in cover(array.shape(), elements) {
        append(array.datatype(), &mut all, array.elements(&slab, keep)?);
    }
    Ok(all)
}

pub fn append(datatype: &Datatype, all: &mut Elements, mut more: Elements) {
    if all.bytes.is_empty() {
        *all = more;
        return;
    }
    // The longer run keeps its heap.
    if datatype.is_variable() && more.bytes.len() > all.bytes.len() {
        relocate(datatype, &mut all.bytes, &all.heap, &mut more.heap);
        all.heap = more.heap;
    } else if datatype.is_variable() {
        relocate(datatype, &mut more.bytes, &more.heap, &mut all.heap);
    }
    all.bytes.append(&mut more.bytes);
}

/// Copies the elements, of `size` bytes each, that `slab` selects from an array of `shape` into `packed`.
pub fn copy_from_slab(source: &[u8], shape: &[u64], slab: &Hyperslab, packed: &mut [u8], size: usize) {
    let own = slab.shape();
    let to = Region { shape: &own, slab: &Hyperslab::whole(&own) };
    geometry::copy(source, Region { shape, slab }, packed, to, size);
}

/// The reverse of [`copy_from_slab`].
pub fn copy_to_slab(packed: &[u8], target: &mut [u8], shape: &[u64], slab: &Hyperslab, size: usize) {
    let own = slab.shape();
    let from = Region { shape: &own, slab: &Hyperslab::whole(&own) };
    geometry::copy(packed, from, target, Region { shape, slab }, size);
}

/// Calls `visit(position in the array, position among the selected, length)`, in elements, for each dense run
/// that `slab` selects from an array of `shape`.
#[inline]
pub fn for_each_slab_run(shape: &[u64], slab: &Hyperslab, visit: impl FnMut(u64, u64, u64)) {
    let own = slab.shape();
    for_each_run(Region { shape, slab }, Region { shape: &own, slab: &Hyperslab::whole(&own) }, visit);
}

/// Fills `out` with copies of `element`.
pub fn repeat(element: &[u8], out: &mut [u8]) {
    let Some(first) = out.get_mut(..element.len()) else { return };
    first.copy_from_slice(element);
    repeat_start(out, element.len());
}

/// Fills `out` with copies of its first `len` bytes, of which there is at least one.
pub fn repeat_start(out: &mut [u8], len: usize) {
    let mut done = len;
    while done < out.len() {
        let more = done.min(out.len() - done);
        out.copy_within(..more, done);
        done += more;
    }
}
