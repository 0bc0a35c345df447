//! The link messages of a group that has too many for its header, as netCDF-4's groups mostly do.
//!
//! They are in a *fractal heap*, and a version 2 B-tree lists them. This reads both only with the settings that libhdf5
//! gives them, and only while they are small: up to about a thousand links.

use super::checksum::has_checksum;
use super::{MAX_BLOCK, NOWHERE, NativeReader, number, take};

/// A record of the B-tree has the hash of a link's name, and the link's position in the heap.
const RECORD_LEN: u64 = 4 + 7;
/// The heap's blocks form a table of this width.
const BLOCKS_IN_A_ROW: u64 = 4;
/// The size of a block in the first two rows. It doubles with each row after those.
const FIRST_BLOCK: u64 = 512;

impl NativeReader {
    /// Gives `visit` each link's message, in the order of the B-tree.
    pub(super) fn for_each_dense_link(
        &self,
        heap: u64,
        tree: u64,
        mut visit: impl FnMut(&[u8]) -> Option<()>,
    ) -> Option<()> {
        let records = self.records(tree)?;
        let heap = self.fractal_heap(heap)?;
        records.chunks(RECORD_LEN as usize).try_for_each(|record| {
            // The zero marks an object that is in the heap's own blocks.
            let place = &mut record.get(4..)?.strip_prefix(&[0])?;
            let (offset, len) = (number(place, 4)? as usize, number(place, 2)? as usize);
            visit(heap.get(offset..offset + len)?)
        })
    }

    /// All records of a B-tree of one or two levels, joined.
    fn records(&self, tree: u64) -> Option<Vec<u8>> {
        const OF_LINK_NAMES: u8 = 5;
        const MAX_RECORDS: u64 = 1024;
        let header = self.block(tree, b"BTHD", 29)?;
        // Nodes have 512 bytes.
        let [OF_LINK_NAMES, 0, 2, 0, 0, 11, 0, depth @ ..=1, 0, _, _, rest @ ..] = &header[..] else {
            return None;
        };
        let rest = &mut &rest[..];
        let (root, count) = (number(rest, 8)?, number(rest, 2)?);
        let total = number(rest, 8).filter(|&total| total <= MAX_RECORDS)?;
        let node = |address, signature, len: u64| {
            Some(self.block(address, signature, 1 + len)?.strip_prefix(&[OF_LINK_NAMES])?.to_vec())
        };
        let records = match depth {
            0 => node(root, b"BTLF", count * RECORD_LEN)?,
            _ => {
                // Its own records come first, then each child's address and count. Each record belongs between two
                // children.
                let root = node(root, b"BTIN", count * RECORD_LEN + (count + 1) * (8 + 1))?;
                let children = &mut &root[..];
                let mut own = take(children, count * RECORD_LEN)?.chunks(RECORD_LEN as usize);
                let mut records = Vec::new();
                while !children.is_empty() && records.len() as u64 <= total * RECORD_LEN {
                    records.extend(node(number(children, 8)?, b"BTLF", number(children, 1)? * RECORD_LEN)?);
                    records.extend(own.next().unwrap_or_default());
                }
                records
            }
        };
        (records.len() as u64 == total * RECORD_LEN).then_some(records)
    }

    /// The heap's blocks, joined. An object's offset counts through them, their own prefixes included.
    fn fractal_heap(&self, heap: u64) -> Option<Vec<u8>> {
        const MAX_ROWS: u64 = 8;
        let header = self.block(heap, b"FRHP", 137)?;
        // Objects are named by 7 bytes. Blocks have checksums, and no filters.
        let header = &mut header.strip_prefix(&[7, 0, 0, 0, 2])?;
        let _statistics = take(header, 4 + 12 * 8)?;
        // The table's width, its smallest and largest blocks, and the bits of an offset.
        let table = [number(header, 2)?, number(header, 8)?, number(header, 8)?, number(header, 2)?];
        let _first_rows =
            number(header, 2).filter(|_| table == [BLOCKS_IN_A_ROW, FIRST_BLOCK, 64 << 10, 32])?;
        let root = number(header, 8)?;
        let rows = number(header, 2).filter(|&rows| rows <= MAX_ROWS)?;
        if rows == 0 {
            return self.heap_block(root, heap, 0, FIRST_BLOCK);
        }
        let root = self.block(root, b"FHIB", 8 + 4 + rows * BLOCKS_IN_A_ROW * 8)?;
        let root = &mut &root[..];
        ([number(root, 8)?, number(root, 4)?] == [heap, 0]).then_some(())?;
        let mut bytes = Vec::new();
        for row in (0..rows * BLOCKS_IN_A_ROW).map(|block| block / BLOCKS_IN_A_ROW) {
            match number(root, 8)? {
                // An object past a gap is then not found, and the group is left to libhdf5.
                NOWHERE => break,
                _ if bytes.len() as u64 >= MAX_BLOCK => return None,
                block => {
                    let len = FIRST_BLOCK << row.saturating_sub(1);
                    bytes.extend(self.heap_block(block, heap, bytes.len() as u64, len)?);
                }
            }
        }
        Some(bytes)
    }

    /// The block that starts at `offset` within the heap.
    fn heap_block(&self, address: u64, heap: u64, offset: u64, len: u64) -> Option<Vec<u8>> {
        const CHECKSUM: std::ops::Range<usize> = 17..21;
        let mut block = self.read(address, len)?;
        let prefix = &mut block.strip_prefix(b"FHDB\0")?;
        let (place, checksum) = ([number(prefix, 8)?, number(prefix, 4)?], number(prefix, 4)? as u32);
        // The checksum covers the whole block, with zeros in its own place.
        block.get_mut(CHECKSUM)?.fill(0);
        (place == [heap, offset] && has_checksum(&block, checksum)).then_some(block)
    }
}
