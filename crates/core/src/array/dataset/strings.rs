//! Reading variable-length strings straight from the file's global heap, without a worker.
//!
//! An element is a length, the address of a *collection* and an object's number in it. Whatever looks
//! unusual is left to the library.

use std::num::NonZeroUsize;

use lru::LruCache;

use super::chunked::{ChunkReader, Chunked};
use super::{Contiguous, Dataset, State};
use crate::array::Keep;
use h5fs_base::geometry::Hyperslab;
use h5fs_base::memory::zeroed;
use h5fs_base::model::{Elements, Heap, Layout};
use h5fs_codec::Pipeline;
use h5fs_store::source::VfdFile;
use h5fs_store::source::global_heap::{Collection, number};

/// The size of a stored element, in a file whose addresses have 8 bytes.
const RECORD: usize = 16;
/// How many collections a read keeps. Neighbouring strings are in the same few.
const KEPT: NonZeroUsize = NonZeroUsize::new(8).unwrap();

/// Where the elements are stored.
pub(super) enum Strings {
    Contiguous { offset: u64 },
    Chunked(Box<Chunked>),
}

impl Strings {
    /// The error is the reason to leave the strings to libhdf5.
    pub fn new(dataset: &Dataset, state: &State) -> Result<Self, &'static str> {
        let file = dataset.file();
        let vfd = file.vfd().ok_or("the file is split into several")?;
        // All datasets share the heap, so after a write to any of them libhdf5 may hold a newer heap than the file.
        if state.written || vfd.is_written() || file.has_cache_image() {
            return Err("it may hold newer strings than the file does");
        }
        vfd.superblock()
            .filter(|it| it.eight_byte_numbers)
            .ok_or("the file's addresses do not have 8 bytes")?;
        match dataset.handle.layout() {
            // An unwritten chunk reads as 0xFF, an invalid address. That sends the read to libhdf5, which
            // knows the fill value.
            Layout::Chunked(chunking) => Pipeline::new(&chunking.filters)
                .and_then(|it| Chunked::with(dataset, state, chunking, Ok(it), vec![0xFF; RECORD]))
                .map(|chunks| Self::Chunked(chunks.into()))
                .ok_or("h5fs lacks one of its filters, or cannot number its chunks"),
            _ => Ok(Self::Contiguous {
                offset: dataset.handle.offset().ok_or("it has no storage in the file")?,
            }),
        }
    }

    pub fn read(&self, dataset: &Dataset, state: &State, slab: &Hyperslab, keep: Keep) -> Option<Elements> {
        let (vfd, shape) = (dataset.file().first_vfd(), state.shape_around(slab).ok()?);
        let mut records = zeroed(slab.count().checked_mul(RECORD as u64)?).ok()?;
        match self {
            &Self::Contiguous { offset } => {
                Contiguous { vfd, offset, size: RECORD as u64, shape }.read(slab, &mut records).ok()?
            }
            Self::Chunked(_) if records.is_empty() => {}
            Self::Chunked(chunks) => {
                ChunkReader(dataset, state, chunks).read(slab, &mut records, keep).ok()?
            }
        }
        follow(vfd, records.as_chunks().0)
    }
}

fn follow(vfd: &VfdFile, records: &[[u8; RECORD]]) -> Option<Elements> {
    let base = vfd.superblock()?.offset;
    let mut collections = LruCache::new(KEPT);
    let mut strings = Elements::from(Vec::with_capacity(records.len() * Heap::SLOT));
    for record in records {
        let (len, address, index) = (number(&record[..4]), number(&record[4..12]), number(&record[12..]));
        let mut text = &[][..];
        // A string that was never written has no address.
        if address != 0 {
            let offset = base.checked_add(address)?;
            let load = || Collection::read(vfd, offset).ok().flatten().ok_or(());
            let collection = collections.try_get_or_insert(address, load).ok()?;
            text = collection.object(index).filter(|text| text.len() as u64 == len)?;
        }
        strings.bytes.extend(strings.heap.push(&text[..memchr::memchr(0, text).unwrap_or(text.len())]));
    }
    Some(strings)
}
