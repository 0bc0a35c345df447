//! Moving staged content into a dataset, a bounded piece at a time.

use std::sync::Arc;

use super::staging::Staging;
use crate::array::{Array, Dataset, Keep};
use crate::view;
use h5fs_base::error::{Error, ErrorKind, Result};
use h5fs_base::geometry::{Grid, Hyperslab, cover, element_count};
use h5fs_base::model::{ByteOrder, Class, Datatype, Elements, Heap, Swaps};

/// How many bytes are moved from a staging file into a dataset at a time.
pub const TILE: u64 = 4 << 20;
const MAX_TILE: u64 = 64 << 20;
/// The limit for a string, a sequence or an attribute, each of which is held whole in memory. HDF5's own is 4
/// GiB.
pub const MAX_VALUE: u64 = 1 << 30;

pub fn same_type(a: &dyn Array, b: &dyn Array) -> bool {
    view::dtype_text(a, ByteOrder::Native) == view::dtype_text(b, ByteOrder::Native)
}

/// The array in a staged `.npy`, if all of it is there.
pub fn complete_array(staging: &Staging) -> Result<Arc<dyn Array>> {
    let file = staging.file()?;
    Ok(view::NpyHeader::of_whole_file(file)?.array(file.clone()))
}

/// Passes all of `source` to `write`, in tiles that are made of whole chunks of shape `tiling`, so that each
/// chunk is encoded once.
pub fn transfer(
    source: &dyn Array,
    tiling: &[u64],
    mut write: impl FnMut(&Hyperslab, &Elements) -> Result<()>,
) -> Result<()> {
    // Tiles also cover the source's own tiling if they can, as a source in Fortran order is slow to read in
    // thin tiles.
    let both: Vec<u64> =
        tiling.iter().zip(source.tiling()).map(|(&side, least)| least.next_multiple_of(side)).collect();
    let size = source.datatype().size as u64;
    let tiling = if element_count(&both).saturating_mul(size) <= MAX_TILE { &both } else { tiling };
    let tiles = Grid::of_tiles(source.shape(), tiling, TILE / size);
    let tiles = tiles.ok_or_else(|| Error::new(ErrorKind::TooLarge, "the shape is too large"))?;
    (0..tiles.count())
        .map(|n| tiles.extent(n))
        .try_for_each(|slab| write(&slab, &source.elements(&slab, Keep::Nothing)?))
}

/// Gives `take` whole lines of staged text, some megabytes at a time.
fn for_each_batch_of_lines(staging: &Staging, mut take: impl FnMut(&[u8]) -> Result<()>) -> Result<()> {
    let (mut offset, mut length) = (0, TILE);
    while offset < staging.len() {
        let text = staging.read(offset, length as usize)?;
        let at_end = offset + text.len() as u64 == staging.len();
        match if at_end { Some(text.len()) } else { memchr::memrchr(b'\n', &text).map(|last| last + 1) } {
            Some(end) => {
                take(&text[..end])?;
                (offset, length) = (offset + end as u64, TILE);
            }
            None if length < MAX_VALUE => length *= 2,
            None => return Err(Error::new(ErrorKind::TooLarge, "a line is longer than 1 GiB")),
        }
    }
    Ok(())
}

pub fn count_lines(staging: &Staging) -> Result<u64> {
    let mut count = 0;
    for_each_batch_of_lines(staging, |lines| {
        count += lines.split_inclusive(|&byte| byte == b'\n').count() as u64;
        Ok(())
    })?;
    Ok(count)
}

pub fn resize_if_needed(dataset: &Dataset, shape: &[u64]) -> Result<()> {
    if dataset.space().is_none_or(|space| space.shape == shape) { Ok(()) } else { dataset.resize(shape) }
}

/// Whether a dataset of this type and shape shows as one value of any length, rather than as bytes or lines.
pub fn is_one_value(datatype: &Datatype, shape: &[u64]) -> bool {
    match &datatype.class {
        Class::VarText => shape.is_empty(),
        Class::Sequence(base) => shape.is_empty() && !base.is_variable(),
        _ => false,
    }
}

/// Writes staged content to a dataset of exactly that size. The content is what the dataset's own file shows: raw
/// bytes, or lines of strings or of JSON.
pub fn fill(dataset: &Arc<Dataset>, staging: &Staging, order: ByteOrder) -> Result<()> {
    let array = dataset.array();
    let (datatype, shape) = (array.datatype(), array.shape());
    if matches!((&datatype.class, shape), (Class::Text { .. }, [])) {
        let mut text = staging.read(0, datatype.size)?;
        text.resize(datatype.size, 0);
        return dataset.write_elements(&Hyperslab::default(), &text.into());
    }
    if !datatype.is_variable() {
        let source = view::raw_file_array(staging.file()?.clone(), datatype.clone(), shape.to_vec(), order);
        return transfer(&*source, &array.tiling(), |slab, elements| dataset.write_elements(slab, elements));
    }
    if is_one_value(datatype, shape) {
        let mut value = staging.read(0, staging.len() as usize)?;
        if let Class::Sequence(base) = &datatype.class {
            if !value.len().is_multiple_of(base.size) {
                return Err(Error::invalid(format!(
                    "{} bytes are not whole elements of {} bytes",
                    value.len(),
                    base.size
                )));
            }
            Swaps::new(base, order).apply(&mut value);
        }
        let mut element = Elements::from(vec![0; datatype.size]);
        element.bytes[..Heap::SLOT].copy_from_slice(&element.heap.push(&value));
        return dataset.write_elements(&Hyperslab::default(), &element);
    }
    match datatype.unfolded().1.class {
        Class::VarText => fill_lines(&*view::unfold(array), staging, 0),
        _ => fill_lines(&*array, staging, 0),
    }
}

/// Writes staged lines to an array of variable-length data, from its element `first` on.
pub fn fill_lines(array: &dyn Array, staging: &Staging, mut first: u64) -> Result<()> {
    for_each_batch_of_lines(staging, |lines| {
        let elements = match array.datatype().class {
            Class::VarText => view::parse_lines(lines)?,
            _ => view::parse_json_lines(lines, array.datatype())?,
        };
        write_run(array, first, elements).map(|end| first = end)
    })
}

/// Writes consecutive elements in C order, from the element `first` on. Returns the index after the last.
pub fn write_run(array: &dyn Array, first: u64, Elements { bytes, heap }: Elements) -> Result<u64> {
    let size = array.datatype().size;
    let end = first + (bytes.len() / size) as u64;
    let mut part = Elements { bytes: Vec::new(), heap };
    let mut rest = &bytes[..];
    for slab in cover(array.shape(), first..end) {
        let (these, later) = rest.split_at(slab.count() as usize * size);
        part.bytes = these.to_vec();
        rest = later;
        array.write_elements(&slab, &part)?;
    }
    Ok(end)
}
