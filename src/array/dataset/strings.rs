//! Reading contiguous variable-length strings straight from the file's global heap, outside the lock.
//!
//! An element is a length, the address of a *collection* and an object's number in it. Whatever looks
//! unusual is left to the library.

use std::num::NonZeroUsize;
use std::ops::Range;

use lru::LruCache;

use super::contiguous;
use crate::geometry::Hyperslab;
use crate::hdf5::{self, Disk};
use crate::model::{Elements, Heap};

/// An element, and the header of a collection or of an object, where addresses and lengths have 8 bytes.
const RECORD: usize = 16;
const LARGEST_COLLECTION: u64 = 16 << 20;
/// A writer fills a few collections at a time.
const KEPT: NonZeroUsize = NonZeroUsize::new(8).unwrap();

struct Collection {
    bytes: Vec<u8>,
    /// By number.
    objects: Vec<Option<Range<usize>>>,
}

fn number(bytes: &[u8]) -> u64 {
    bytes.iter().rev().fold(0, |value, &byte| value << 8 | u64::from(byte))
}

impl Collection {
    fn read(disk: &Disk, offset: u64) -> Option<Self> {
        let mut header = [0; RECORD];
        disk.read(offset, &mut header).ok()?;
        let size = Some(number(&header[8..]))
            .filter(|&size| header.starts_with(b"GCOL\x01") && size <= LARGEST_COLLECTION)?;
        let mut bytes = vec![0; size as usize];
        disk.read(offset, &mut bytes).ok()?;
        let (mut objects, mut at) = (Vec::new(), RECORD);
        // Object 0 is the free space at the end.
        while let Some(header) = bytes.get(at..at + RECORD).filter(|header| header[..2] != [0, 0]) {
            let (index, start) = (number(&header[..2]) as usize, at + RECORD);
            let end = start.checked_add(number(&header[8..]) as usize).filter(|&end| end <= bytes.len())?;
            objects.resize(objects.len().max(index + 1), None);
            objects[index] = Some(start..end);
            at = end.next_multiple_of(8);
        }
        Some(Self { bytes, objects })
    }
}

pub(super) fn read(
    dataset: &hdf5::Dataset,
    offset: u64,
    shape: &[u64],
    slab: &Hyperslab,
) -> Option<Elements> {
    let disk = dataset.object().file().first_disk();
    let base = disk.superblock().filter(|superblock| superblock.eight_byte_numbers)?.offset;
    let mut records = crate::array::zeroed(slab.count().checked_mul(RECORD as u64)?).ok()?;
    contiguous::read(disk, offset, RECORD, shape, slab, &mut records).ok()?;
    let mut collections = LruCache::new(KEPT);
    let mut strings = Elements::from(Vec::with_capacity(slab.count() as usize * Heap::SLOT));
    for record in records.as_chunks::<RECORD>().0 {
        let (len, address, index) = (number(&record[..4]), number(&record[4..12]), number(&record[12..]));
        let mut text = &[][..];
        // A string that was never written has no address.
        if address != 0 {
            let collection = collections.try_get_or_insert(address, || {
                Collection::read(disk, base.saturating_add(address)).ok_or(())
            });
            let Collection { bytes, objects } = collection.ok()?;
            text = Some(&bytes[objects.get(index as usize)?.clone()?])
                .filter(|text| text.len() as u64 == len)?;
        }
        strings.bytes.extend(strings.heap.push(&text[..memchr::memchr(0, text).unwrap_or(text.len())]));
    }
    Some(strings)
}
