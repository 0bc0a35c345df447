//! Reading contiguous variable-length strings straight from the file's global heap, outside the lock.
//!
//! An element is a length, the address of a *collection* and an object's number in it. Whatever looks
//! unusual is left to the library.

use std::num::NonZeroUsize;

use lru::LruCache;

use super::contiguous;
use crate::geometry::Hyperslab;
use crate::hdf5;
use crate::hdf5::global_heap::{Collection, number};
use crate::model::{Elements, Heap};

/// An element, where addresses have 8 bytes.
const RECORD: usize = 16;
/// A writer fills a few collections at a time.
const KEPT: NonZeroUsize = NonZeroUsize::new(8).unwrap();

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
            let load = || Collection::read(disk, base.saturating_add(address)).ok().flatten().ok_or(());
            let collection = collections.try_get_or_insert(address, load).ok()?;
            text = collection.object(index).filter(|text| text.len() as u64 == len)?;
        }
        strings.bytes.extend(strings.heap.push(&text[..memchr::memchr(0, text).unwrap_or(text.len())]));
    }
    Some(strings)
}
