//! Reads metadata in its commonest forms straight from the file, which takes microseconds where a call to a
//! worker takes a hundred. A pass over thousands of small files or datasets then needs hardly any worker.
//!
//! This is only a shortcut. Every function gives `None` for whatever is unusual or looks damaged, and the caller
//! then asks libhdf5, which has the last word on what a file means and on what is wrong with it. The layouts are
//! those of the HDF5 File Format Specification, for files whose addresses and lengths have 8 bytes.

mod checksum;
mod chunks;
mod dataset;
mod dense;
mod group;
mod header;
#[cfg(test)]
mod tests;

use std::num::NonZeroUsize;
use std::sync::Arc;

use bytes::Buf;
use lru::LruCache;

use checksum::has_checksum;
use h5fs_base::model::Address;
use h5fs_base::sync::Mutex;
use h5fs_store::protocol::calls::Description;
use h5fs_store::source::{Stamp, VfdFile};

/// The address of something that does not exist.
const NOWHERE: u64 = u64::MAX;
/// A larger header or heap of names is left to libhdf5.
const MAX_BLOCK: u64 = 64 << 10;
/// The length of a version 0 superblock, with the root group's entry. Versions 2 and 3 are shorter.
const SUPERBLOCK_LEN: usize = 96;

/// Metadata lies close together, so short reads are cut from pages of this size.
const PAGE: u64 = 4096;
const MAX_PAGES: NonZeroUsize = NonZeroUsize::new(128).unwrap();
const MAX_FORMS: NonZeroUsize = NonZeroUsize::new(1024).unwrap();

/// What the readers of all files share.
pub struct NativeCache {
    /// Recently read pages, by their file's stamp and their offset.
    pages: Mutex<LruCache<(Stamp, u64), Vec<u8>>>,
    /// For each [form](dataset), what libhdf5 said of a dataset that has it.
    examples: Mutex<LruCache<Vec<u8>, Arc<Description>>>,
}

impl NativeCache {
    pub fn new() -> Arc<Self> {
        Arc::new(Self {
            pages: LruCache::sparse(MAX_PAGES).into(),
            examples: LruCache::sparse(MAX_FORMS).into(),
        })
    }
}

/// A local file that nobody is writing.
pub struct NativeReader {
    cache: Arc<NativeCache>,
    vfd: Arc<VfdFile>,
    /// Addresses count from here, which is past any user block.
    base: u64,
    /// The first address past the end of the file.
    end: u64,
    root: Address,
}

impl NativeReader {
    pub fn new(cache: &Arc<NativeCache>, vfd: Arc<VfdFile>) -> Option<Self> {
        let found =
            vfd.superblock().filter(|it| it.eight_byte_numbers && !it.extended && it.driver.is_none())?;
        let base = found.offset;
        let end = found.end_of_file.filter(|&end| end <= vfd.len() && !vfd.source().is_slow())?;
        let mut native =
            Self { cache: cache.clone(), vfd, base, end: end.checked_sub(base)?, root: Address(0) };
        let bytes = native.read(0, SUPERBLOCK_LEN as u64)?;
        let address_at = |offset: usize| (&bytes[offset..]).get_u64_le();
        let (stored_base, root) = match bytes[8..] {
            // No part has a newer version, and the B-trees of groups have nodes of the default sizes.
            [0, 0, 0, _, 0, _, _, _, 4, 0, 16, 0, 0..=3, 0, 0, 0, ..] if address_at(48) == NOWHERE => {
                (address_at(24), address_at(64))
            }
            [2 | 3, _, _, 0, ..] => {
                without_checksum(&bytes[..48]).map(|_| (address_at(12), address_at(36)))?
            }
            _ => return None,
        };
        native.root = Address(root);
        (stored_base == base).then_some(native)
    }

    fn holds(&self, address: u64, len: u64) -> bool {
        address.checked_add(len).is_some_and(|end| end <= self.end)
    }

    /// The `len` bytes of a block of version 0 that lie between its signature and version, and its checksum.
    fn block(&self, address: u64, signature: &[u8; 4], len: u64) -> Option<Vec<u8>> {
        let block = self.read(address, 4 + 1 + len + 4)?;
        Some(without_checksum(&block)?.strip_prefix(signature)?.strip_prefix(&[0])?.to_vec())
    }

    fn read(&self, address: u64, len: u64) -> Option<Vec<u8>> {
        let offset = (len <= MAX_BLOCK && self.holds(address, len)).then(|| self.base + address)?;
        let load = |offset, len| {
            let mut bytes = vec![0; len as usize];
            self.vfd.read(offset, &mut bytes).map(|()| bytes)
        };
        let skip = offset % PAGE;
        if skip + len > PAGE {
            return load(offset, len).ok();
        }
        let start = offset - skip;
        let key = (self.vfd.source().version(), start);
        let cut = |page: &[u8]| Some(page.get(skip as usize..(skip + len) as usize)?.to_vec());
        if let Some(page) = self.cache.pages.lock().get(&key) {
            return cut(page);
        }
        let page = load(start, PAGE.min(self.vfd.len() - start)).ok()?;
        cut(self.cache.pages.lock().get_or_insert(key, || page))
    }
}

/// What a block holds before its last four bytes, if those are the checksum of it.
fn without_checksum(block: &[u8]) -> Option<&[u8]> {
    let (content, stored) = block.split_last_chunk()?;
    has_checksum(content, u32::from_le_bytes(*stored)).then_some(content)
}

/// Takes a little-endian number of `width` bytes off the front.
fn number(bytes: &mut &[u8], width: usize) -> Option<u64> {
    bytes.try_get_uint_le(width).ok()
}

/// Takes `len` bytes off the front.
fn take<'a>(bytes: &mut &'a [u8], len: u64) -> Option<&'a [u8]> {
    bytes.split_off(..usize::try_from(len).ok()?)
}

/// The count of entries in the start of a version 1 B-tree's node, if that node is the whole tree.
fn entries_of_only_node(node: &mut &[u8], tree_type: u8) -> Option<u64> {
    let is_leaf = take(node, 6)? == [b'T', b'R', b'E', b'E', tree_type, 0];
    let count = number(node, 2)?;
    let siblings = [number(node, 8)?, number(node, 8)?];
    (is_leaf && siblings == [NOWHERE; 2]).then_some(count)
}
