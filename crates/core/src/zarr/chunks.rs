//! The files below an array's `c/`: which chunks there are, and the bytes of each.

use std::borrow::Cow;
use std::sync::Arc;

use super::array::{ChunkForm, ZarrArray};
use super::{ChildNames, ZarrNode, types};
use crate::array::{Cursor, Dataset, Flat, Keep, Piece, StoredChunk, read_fixed};
use crate::conventions::{self, ObjReader, Shared};
use crate::view::{self, Content, Indexer};
use h5fs_base::error::{Error, Result};
use h5fs_base::geometry::{Axes, Hyperslab, Span, element_count};
use h5fs_base::model::{ByteOrder, ChunkInfo, Heap, Swaps};
use h5fs_codec::{Pipeline, Scratch};

#[derive(Clone)]
pub enum ZarrChunk {
    Untouched(ChunkInfo),
    /// Encoded from the values, starting at this element.
    Made(Axes<u64>),
}

/// The number of chunks along each axis.
fn counts(array: &ZarrArray) -> Axes<u64> {
    array.shape.iter().zip(array.grid.chunk()).map(|(extent, &side)| extent.div_ceil(side)).collect()
}

/// The chunk with these indices or, if they are fewer than the axes, the directory of those that start so.
pub fn node(reader: &ObjReader, array: &Arc<ZarrArray>, indices: Axes<u64>) -> Result<Option<ZarrNode>> {
    if array.grid.count() == 0 || indices.iter().zip(counts(array)).any(|(&index, count)| index >= count) {
        return Ok(None);
    }
    let dataset = reader.snapshot.dataset(array.found.object.id)?;
    if array.may_lack_chunks && dataset.is_unallocated() {
        return Ok(None);
    }
    if indices.len() < array.shape.len() {
        return Ok(Some(ZarrNode::Chunks(array.clone(), indices)));
    }
    let corner: Axes<u64> =
        indices.iter().zip(array.grid.chunk()).map(|(index, side)| index * side).collect();
    let stored = array.stored.as_ref().map(|chunks| chunks.find(&dataset, &corner)).transpose();
    let chunk = match stored.map_err(|error| error.about(format_args!("chunk at {corner:?}")))? {
        Some(StoredChunk::Unwritten) if array.may_lack_chunks => return Ok(None),
        Some(StoredChunk::At(info))
            if matches!(array.form, ChunkForm::Stored(_)) && !is_padded(array, &corner) =>
        {
            ZarrChunk::Untouched(info)
        }
        _ => ZarrChunk::Made(corner),
    };
    Ok(Some(ZarrNode::Chunk(array.clone(), chunk)))
}

/// Whether the array shows elements of this chunk that the dataset lacks. HDF5 may have left anything there.
fn is_padded(array: &ZarrArray, corner: &[u64]) -> bool {
    let end = |axis: usize| corner[axis].saturating_add(array.grid.chunk()[axis]).min(array.shape[axis]);
    array.stored_shape.iter().enumerate().any(|(axis, &extent)| end(axis) > extent)
}

/// The indices on the next axis of the chunks whose indices begin with `start`. The cost grows with the
/// written chunks, not with the shape.
pub fn indices_after(reader: &ObjReader, array: &ZarrArray, start: &[u64]) -> Result<ChildNames> {
    let mut counts = counts(array);
    let count = counts[start.len()];
    let dataset = reader.snapshot.dataset(array.found.object.id)?;
    let stored = array.stored.as_ref().filter(|_| array.may_lack_chunks);
    let infos = stored.map(|chunks| chunks.all(&dataset)).transpose()?.flatten();
    let Some(infos) = infos else { return Ok(ChildNames::Below(count)) };
    // The dataset numbers its chunks within its stored shape, which may be the shorter.
    for ((count, extent), &side) in counts.iter_mut().zip(&array.stored_shape).zip(array.grid.chunk()) {
        *count = extent.div_ceil(side);
    }
    if infos.is_empty() || start.iter().zip(&counts).any(|(index, count)| index >= count) {
        return Ok(ChildNames::Indices(Vec::new()));
    }
    let stride = element_count(&counts[start.len() + 1..]);
    let span = counts[start.len()] * stride;
    let first = start.iter().zip(&counts).fold(0, |number, (index, count)| number * count + index) * span;
    let position = |number: u64| infos.partition_point(|info| info.number < number);
    let infos = &infos[position(first)..position(first + span)];
    if infos.len() as u64 == span {
        return Ok(ChildNames::Below(counts[start.len()]));
    }
    let index = |info: &ChunkInfo| (info.number - first) / stride;
    Ok(ChildNames::Indices(infos.chunk_by(|a, b| index(a) == index(b)).map(|run| index(&run[0])).collect()))
}

/// The fewest bytes in all chunks of an array.
pub fn least_size(reader: &ObjReader, array: &ZarrArray) -> Result<u64> {
    let dataset = reader.snapshot.dataset(array.found.object.id)?;
    let each = ZarrChunk::Made(Axes::new()).size(array).unwrap_or(1);
    Ok(match &array.stored {
        Some(chunks) if array.may_lack_chunks => {
            let size = |info: &ChunkInfo| {
                if let ChunkForm::Stored(_) = array.form { info.size.into() } else { each }
            };
            chunks.all(&dataset)?.unwrap_or_default().iter().map(size).fold(0, u64::saturating_add)
        }
        _ if array.may_lack_chunks && dataset.is_unallocated() => 0,
        _ => array.grid.count().saturating_mul(each),
    })
}

impl ZarrChunk {
    pub fn size(&self, array: &ZarrArray) -> Option<u64> {
        match (self, &array.form) {
            (Self::Untouched(info), _) => Some(info.size.into()),
            (Self::Made(_), ChunkForm::Plain) => {
                Some(element_count(array.grid.chunk()).saturating_mul(types::packed_size(&array.base) as u64))
            }
            (Self::Made(_), _) => None,
        }
    }

    pub fn open(&self, reader: &ObjReader, array: &ZarrArray) -> Result<Arc<dyn Content>> {
        let dataset = reader.snapshot.dataset(array.found.object.id)?;
        let corner = match self {
            Self::Untouched(info) => return Ok(Arc::new(Untouched { dataset, info: *info })),
            Self::Made(corner) => corner,
        };
        dataset.handle().check_filters()?;
        let values = values(array, dataset.array(), corner);
        let whole = Hyperslab::whole(values.shape());
        Ok(match array.form {
            ChunkForm::Plain => Arc::new(Flat::new(types::packed(values), reader.engine)),
            ChunkForm::Strings | ChunkForm::Json => {
                let strings = values.elements(&whole, Keep::Nothing)?;
                Arc::new(vlen_utf8(array, strings.bytes.chunks_exact(array.base.size), &strings.heap)?)
            }
            ChunkForm::Stored(_) => {
                let mut bytes = read_fixed(&*values, &whole, Keep::Nothing)?.bytes;
                Swaps::new(&array.base, ByteOrder::File).apply(&mut bytes);
                let pipeline = Pipeline::new(dataset.handle().layout().filters());
                let pipeline = pipeline.ok_or_else(|| Error::io("internal error: no encoder"))?;
                Arc::new(pipeline.encode(&bytes, &mut Scratch::default())?)
            }
        })
    }
}

/// The elements of a chunk, at its full size even where it reaches past the dataset's edge.
fn values(array: &ZarrArray, stored: Shared, corner: &[u64]) -> Shared {
    let spans = corner.iter().zip(array.grid.chunk()).map(|(&start, &side)| Span::dense(start, side));
    let reach = |(span, &extent): (Span, &u64)| span.start.saturating_add(span.count).max(extent);
    let shape = spans.clone().zip(&array.stored_shape).map(reach).collect();
    view::select(
        conventions::padded(stored, shape, array.beyond.clone()),
        spans.map(Indexer::Range).collect(),
    )
}

/// The number of strings, and then each after its length. The numbers have 32 bits and are little-endian.
fn vlen_utf8<'a>(
    array: &ZarrArray,
    slots: impl ExactSizeIterator<Item = &'a [u8]>,
    heap: &Heap,
) -> Result<Vec<u8>> {
    let number = |count: usize| {
        let count =
            i32::try_from(count).map_err(|_| Error::io("Zarr counts strings and their bytes in 31 bits"));
        count.map(i32::to_le_bytes)
    };
    let mut out = number(slots.len())?.to_vec();
    for slot in slots {
        if !array.has_few_strings() && !types::is_unicode(&array.base, slot, heap) {
            return Err(Error::io("Zarr's strings are UTF-8, and one of these is not; .tsv keeps its bytes"));
        }
        let text: Cow<[u8]> = match array.form {
            ChunkForm::Json => types::as_json(&array.base, slot, heap).into(),
            _ => heap.get(slot).into(),
        };
        out.extend(number(text.len())?);
        out.extend_from_slice(&text);
    }
    Ok(out)
}

/// A range of the HDF5 file. It is read on demand and not cached, so a copy evicts nothing.
struct Untouched {
    dataset: Arc<Dataset>,
    info: ChunkInfo,
}

impl Content for Untouched {
    fn size(&self) -> u64 {
        self.info.size.into()
    }

    /// The page cache would hold a second copy of what the HDF5 file's own pages hold.
    fn bypasses_page_cache(&self) -> bool {
        true
    }

    fn read(&self, offset: u64, len: usize, _: &Cursor) -> Result<Vec<Piece>> {
        let len = self.size().saturating_sub(offset).min(len as u64) as usize;
        if len == 0 {
            return Ok(Vec::new());
        }
        let bytes = self.dataset.read_stored(self.info.offset.saturating_add(offset), len)?;
        Ok(vec![Piece::Shared(Arc::new(bytes), 0..len)])
    }
}
