//! Where the chunks of a dataset lie, if it has only a few.
//!
//! The oldest format indexes chunks by a B-tree. Later ones have a *fixed array* for a dataset that cannot grow, an
//! *extensible array* for one with an unlimited axis, and no index at all for a single chunk.

use super::{NOWHERE, NativeReader, entries_of_only_node, number, take};
use h5fs_base::geometry::Grid;
use h5fs_base::model::{ChunkInfo, Dataspace, MAX_CHUNK};

/// As many as one node of a B-tree of the default size has.
const MAX_CHUNKS: u64 = 64;

/// What the layout message of a chunked dataset leads to.
pub struct Chunks {
    pub grid: Grid,
    /// The chunks that have been written, by number.
    pub places: Vec<ChunkInfo>,
}

/// What the other messages say of the dataset.
pub struct DatasetParams<'a> {
    pub space: &'a Dataspace,
    /// The bytes of an element in the file.
    pub element: u64,
    pub is_filtered: bool,
}

impl DatasetParams<'_> {
    /// Whether no axis from this one on can grow.
    pub fn is_fixed_from(&self, axis: usize) -> bool {
        self.space.shape.iter().zip(&self.space.maxshape).skip(axis).all(|(&n, &most)| most == Some(n))
    }
}

/// A chunk's address, stored size and filter mask.
type IndexRecord = (u64, u64, u64);

/// How an array index stores each entry.
#[derive(Clone, Copy)]
struct RecordFormat {
    is_filtered: bool,
    /// The stored size of a chunk without filters.
    chunk_bytes: u64,
    /// The bytes of one entry.
    width: u64,
}

impl RecordFormat {
    fn read(self, bytes: &mut &[u8], count: u64) -> Option<Vec<IndexRecord>> {
        let one = |_| match (self.is_filtered, self.width) {
            (false, 8) => Some((number(bytes, 8)?, self.chunk_bytes, 0)),
            (true, 13..=20) => {
                Some((number(bytes, 8)?, number(bytes, self.width as usize - 12)?, number(bytes, 4)?))
            }
            _ => None,
        };
        (0..count).map(one).collect()
    }
}

impl NativeReader {
    /// `layout` is the message after its version and class.
    pub(super) fn chunks(&self, version: u8, mut layout: &[u8], params: &DatasetParams) -> Option<Chunks> {
        const SINGLE_HAS_FILTERS: u64 = 0x02;
        let layout = &mut layout;
        let DatasetParams { space, element, is_filtered } = *params;
        let flags = if version == 3 { 0 } else { number(layout, 1)? };
        // The element counts as one more axis.
        let axes = number(layout, 1).filter(|&axes| axes > 1 && axes == space.shape.len() as u64 + 1)?;
        let (tree, width) = match version {
            3 => (Some(number(layout, 8)?), 4),
            _ => (None, number(layout, 1).filter(|width| (1..=8).contains(width))?),
        };
        let mut sides = (0..axes).map(|_| number(layout, width as usize)).collect::<Option<Vec<_>>>()?;
        let chunk_bytes = sides.iter().try_fold(1, |size: u64, &n| size.checked_mul(n))?;
        sides.pop().filter(|&last| last == element && (1..MAX_CHUNK).contains(&chunk_bytes))?;
        let grid = Grid::new(&space.shape, &sides).filter(|grid| grid.count() <= MAX_CHUNKS)?;
        if let Some(tree) = tree {
            let entries = if tree == NOWHERE { Vec::new() } else { self.tree(tree, &grid, element)? };
            return self.places(grid, entries);
        }
        // An array has an entry for each chunk of the largest shape, with any unlimited axis first. So only these
        // two kinds of shape number their chunks as the grid does.
        let is_fixed = params.is_fixed_from(0);
        let grows_first = space.maxshape[0].is_none() && params.is_fixed_from(1);
        let format = RecordFormat { is_filtered, chunk_bytes, width: 0 };
        // The index's type and its settings, which must be the ones that libhdf5 uses.
        let entries = match (flags, is_filtered, *layout) {
            (0, false, [1, rest @ ..]) if is_fixed => {
                vec![(number(&mut &rest[..], 8)?, chunk_bytes, 0)]
            }
            (SINGLE_HAS_FILTERS, true, [1, rest @ ..]) if is_fixed => {
                let rest = &mut &rest[..];
                let (size, mask) = (number(rest, 8)?, number(rest, 4)?);
                vec![(number(rest, 8)?, size, mask)]
            }
            (0, _, [3, 10, rest @ ..]) if is_fixed => self.fixed_array(number(&mut &rest[..], 8)?, format)?,
            (0, _, [4, 32, 4, 4, 16, 10, rest @ ..]) if grows_first => {
                self.extensible_array(number(&mut &rest[..], 8)?, format)?
            }
            _ => return None,
        };
        self.places(grid, (0..).zip(entries).filter(|(_, entry)| entry.0 != NOWHERE).collect())
    }

    /// Checks the entries of the written chunks, each of which comes with its number.
    fn places(&self, grid: Grid, entries: Vec<(u64, IndexRecord)>) -> Option<Chunks> {
        let place = |(number, (address, size, mask)): (u64, IndexRecord)| {
            let offset = (number < grid.count() && self.holds(address, size)).then(|| self.base + address)?;
            Some(ChunkInfo { number, offset, size: size.try_into().ok()?, skipped: mask as u32 })
        };
        let places: Vec<_> = entries.into_iter().map(place).collect::<Option<_>>()?;
        places.is_sorted_by(|a, b| a.number < b.number).then_some(Chunks { grid, places })
    }

    /// The entries of a version 1 B-tree, if it has just one node.
    fn tree(&self, address: u64, grid: &Grid, element: u64) -> Option<Vec<(u64, IndexRecord)>> {
        // A key has a size, a filter mask and the chunk's corner. An address follows each key but the last.
        let key_len = 4 + 4 + 8 * (grid.chunk().len() as u64 + 1);
        let node = self.read(address, 24 + MAX_CHUNKS * (key_len + 8) + key_len)?;
        let node = &mut &node[..];
        let count = entries_of_only_node(node, 1)?;
        let mut entries = Vec::new();
        for entry in 0..=count {
            let (size, mask) = (number(node, 4)?, number(node, 4)?);
            let on_grid = |side: &u64| number(node, 8).filter(|start| start % side == 0);
            let corner: Vec<_> = grid.chunk().iter().chain([&element]).map(on_grid).collect::<Option<_>>()?;
            if entry < count {
                entries.push((grid.number(&corner)?, (number(node, 8)?, size, mask)));
            }
        }
        Some(entries)
    }

    /// The header of an array: how it stores entries, and the `len` bytes that follow that.
    fn array_header(
        &self,
        address: u64,
        signature: &[u8; 4],
        format: RecordFormat,
        len: u64,
    ) -> Option<(RecordFormat, Vec<u8>)> {
        let header = self.block(address, signature, 2 + len)?;
        let [class, width, rest @ ..] = &header[..] else { return None };
        (*class == u8::from(format.is_filtered))
            .then(|| (RecordFormat { width: (*width).into(), ..format }, rest.to_vec()))
    }

    /// The `len` bytes of an array's block that follow its class and the address of the array's header.
    fn array_block(&self, address: u64, signature: &[u8; 4], header: u64, len: u64) -> Option<Vec<u8>> {
        let block = self.block(address, signature, 1 + 8 + len)?;
        let mut rest = block.get(1..)?;
        number(&mut rest, 8).filter(|&owner| owner == header).map(|_| rest.to_vec())
    }

    fn fixed_array(&self, address: u64, format: RecordFormat) -> Option<Vec<IndexRecord>> {
        if address == NOWHERE {
            return Some(Vec::new());
        }
        let (format, header) = self.array_header(address, b"FAHD", format, 1 + 8 + 8)?;
        let header = &mut header.strip_prefix(&[10])?;
        let count = number(header, 8).filter(|&count| count <= MAX_CHUNKS)?;
        let block = self.array_block(number(header, 8)?, b"FADB", address, count * format.width)?;
        format.read(&mut &block[..], count)
    }

    /// The first few entries are in the array's *index block*, and the next in *data blocks* that this names.
    fn extensible_array(&self, address: u64, format: RecordFormat) -> Option<Vec<IndexRecord>> {
        const IN_INDEX_BLOCK: u64 = 4;
        const ADDRESSES_IN_INDEX_BLOCK: u64 = 31;
        const IN_DATA_BLOCKS: [u64; 3] = [16, 32, 32];
        if address == NOWHERE {
            return Some(Vec::new());
        }
        let (format, header) = self.array_header(address, b"EAHD", format, 5 + 7 * 8)?;
        let header = &mut header.strip_prefix(&[32, 4, 16, 4, 10])?;
        let _statistics = take(header, 4 * 8)?;
        let count = number(header, 8).filter(|&count| count <= MAX_CHUNKS)? as usize;
        let _capacity = number(header, 8)?;
        let len = IN_INDEX_BLOCK * format.width + ADDRESSES_IN_INDEX_BLOCK * 8;
        let index = self.array_block(number(header, 8)?, b"EAIB", address, len)?;
        let index = &mut &index[..];
        let mut entries = format.read(index, IN_INDEX_BLOCK)?;
        for in_block in IN_DATA_BLOCKS {
            match number(index, 8)? {
                NOWHERE => entries.extend((0..in_block).map(|_| (NOWHERE, 0, 0))),
                block => {
                    // It starts with its position in the array.
                    let block = self.array_block(block, b"EADB", address, 4 + in_block * format.width)?;
                    entries.extend(format.read(&mut block.get(4..)?, in_block)?);
                }
            }
        }
        entries.truncate(count);
        Some(entries)
    }
}
