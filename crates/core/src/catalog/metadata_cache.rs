//! A cache of workers' answers, for all files of a runtime within one budget. Each hit saves a round trip.
//!
//! The entries of a read-only file outlive its closing, so a second pass over a folder needs no worker.

use std::collections::HashMap;
use std::num::NonZeroUsize;
use std::path::PathBuf;
use std::sync::Arc;

use lru::LruCache;
use serde::{Deserialize, Serialize};

use super::clock::tick;
use super::listing::GroupListing;
use h5fs_base::model::{Address, Attribute, Class, Datatype, Header, Layout, LinkTarget};
use h5fs_base::sync::Mutex;
use h5fs_store::protocol::calls::{Description, FileInfo, KnownAttribute};
use h5fs_store::source::Stamp;

/// Enough for the path to one dataset in each of several thousand files.
const VALUES_BUDGET: usize = 16 << 20;
const MAX_VERSIONS: NonZeroUsize = NonZeroUsize::new(8192).unwrap();
/// Listings have their own budget, so that the values cached while walking a listing cannot evict it. The newest
/// listing stays, whatever its size.
const LISTINGS_BUDGET: usize = 16 << 20;
/// The bytes that an entry costs beside its value.
const OVERHEAD: usize = 192;
/// Past this many records of edits, everything counts as edited.
const MAX_EDITED: usize = 4096;

#[derive(Clone, PartialEq, Eq, Hash)]
pub enum MetaKey {
    Header,
    Description,
    Link(Box<[u8]>),
    Attributes,
    /// One attribute, by name. Only its absence is ever cached.
    Attribute(Box<[u8]>),
    Listing,
}

#[derive(Clone)]
pub enum MetaValue {
    Header(Header),
    /// With the `tick` at which it was fetched.
    Description(Arc<Description>, u64),
    Link(Option<LinkTarget>),
    Attributes(Arc<[KnownAttribute]>),
    /// Too many to be fetched speculatively.
    ManyAttributes,
    NoAttribute,
    Listing(Arc<GroupListing>),
}

struct Cached {
    value: MetaValue,
    asked: EditCount,
    weight: usize,
}

struct Partition {
    entries: LruCache<(u64, Address, MetaKey), Cached>,
    weight: usize,
    budget: usize,
}

/// A point in a file's history, as the number of edits so far.
#[derive(Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct EditCount(u64);

/// One state of a single file, and how it is opened. Workers give the same replies for it each time.
#[derive(PartialEq, Eq, Hash)]
pub struct FileVersion {
    pub stamp: Stamp,
    pub path: PathBuf,
    pub is_salvaged: bool,
}

pub struct MetadataCache {
    /// Listings are in the second, and all other values in the first.
    partitions: [Mutex<Partition>; 2],
    /// For each version, the number under which its values are cached, and what opening it gave.
    versions: Mutex<LruCache<FileVersion, (u64, FileInfo)>>,
}

impl MetadataCache {
    pub fn new() -> Arc<Self> {
        let partition = |budget| Mutex::new(Partition { entries: LruCache::unbounded(), weight: 0, budget });
        let versions = Mutex::new(LruCache::sparse(MAX_VERSIONS));
        Arc::new(Self { partitions: [VALUES_BUDGET, LISTINGS_BUDGET].map(partition), versions })
    }

    fn partition(&self, key: &MetaKey) -> &Mutex<Partition> {
        &self.partitions[usize::from(*key == MetaKey::Listing)]
    }

    pub fn recall(&self, version: &FileVersion) -> Option<(u64, FileInfo)> {
        self.versions.lock().get(version).cloned()
    }

    /// Remembers a version. Returns the number under which its values are cached, which differs from every channel's.
    pub fn note(&self, version: FileVersion, opened: &FileInfo) -> u64 {
        self.versions.lock().get_or_insert(version, || (tick(), opened.clone())).0
    }
}

/// One file's part of the [`MetadataCache`].
pub struct FileCache {
    cache: Arc<MetadataCache>,
    /// The number under which values are cached. All openings of one [`FileVersion`] share it.
    file: u64,
    /// The number for the values that hold only for this opening of the file.
    opening: u64,
    edits: Mutex<Edits>,
}

#[derive(Default)]
struct Edits {
    latest: EditCount,
    of_everything: EditCount,
    /// When an edit last invalidated each value. A key of `None` covers all values of the object.
    of_each: HashMap<(Address, Option<MetaKey>), EditCount>,
}

impl FileCache {
    pub fn new(cache: Arc<MetadataCache>, file: u64, opening: u64) -> Self {
        Self { cache, file, opening, edits: Mutex::default() }
    }

    /// The current edit count. Take it before asking a worker, so that an answer that raced with an edit is never used.
    pub fn now(&self) -> EditCount {
        self.edits.lock().latest
    }

    /// Whether no edit has touched this key of the object since the edit count was `asked`.
    pub fn holds(&self, asked: EditCount, object: Address, key: &MetaKey) -> bool {
        let edits = self.edits.lock();
        let each = [None, Some(key.clone())].map(|key| edits.of_each.get(&(object, key)).copied());
        asked >= each.into_iter().flatten().max().unwrap_or(edits.of_everything)
    }

    pub fn get(&self, object: Address, key: MetaKey) -> Option<MetaValue> {
        let mut partition = self.cache.partition(&key).lock();
        let mut full_key = (self.file, object, key);
        if full_key.2 == MetaKey::Description && !partition.entries.contains(&full_key) {
            full_key.0 = self.opening;
        }
        let (value, asked) =
            partition.entries.get(&full_key).map(|entry| (entry.value.clone(), entry.asked))?;
        drop(partition);
        self.holds(asked, object, &full_key.2).then_some(value)
    }

    pub fn put(&self, asked: EditCount, object: Address, key: MetaKey, value: MetaValue) {
        let weight = OVERHEAD + weight(&key, &value);
        let is_transient =
            matches!(&value, MetaValue::Description(description, _) if !description.is_lasting());
        let file = if is_transient { self.opening } else { self.file };
        let mut partition = self.cache.partition(&key).lock();
        partition.weight += weight;
        let replaced = partition.entries.put((file, object, key), Cached { value, asked, weight });
        partition.weight -= replaced.map_or(0, |entry| entry.weight);
        while partition.weight > partition.budget && partition.entries.len() > 1 {
            partition.weight -= partition.entries.pop_lru().map_or(0, |(_, entry)| entry.weight);
        }
    }

    /// Call this after an edit, whether or not it failed. Without a key, all of the object is forgotten.
    pub fn forget(&self, object: Address, key: Option<MetaKey>) {
        let mut edits = self.edits.lock();
        edits.latest.0 += 1;
        let now = edits.latest;
        edits.of_each.insert((object, key), now);
        if edits.of_each.len() > MAX_EDITED {
            edits.of_each.clear();
            edits.of_everything = now;
        }
    }

    pub fn forget_everything(&self) {
        let mut edits = self.edits.lock();
        edits.latest.0 += 1;
        edits.of_everything = edits.latest;
        edits.of_each.clear();
    }
}

fn weight(key: &MetaKey, value: &MetaValue) -> usize {
    match (key, value) {
        (MetaKey::Link(name), MetaValue::Link(Some(LinkTarget::Soft(path)))) => name.len() + path.len(),
        (MetaKey::Link(name), MetaValue::Link(Some(LinkTarget::External { file, path }))) => {
            name.len() + file.len() + path.len()
        }
        (MetaKey::Link(name) | MetaKey::Attribute(name), _) => name.len(),
        (_, MetaValue::Description(description, _)) => {
            let layout = match &description.layout {
                Layout::External(segments) => segments.iter().map(|segment| 64 + segment.file.len()).sum(),
                layout => {
                    layout.filters().iter().map(|filter| 128 + 4 * filter.parameters.len()).sum::<usize>()
                }
            };
            size_of::<Description>() + 96 + layout + type_weight(&description.datatype)
        }
        (_, MetaValue::Attributes(attributes)) => {
            let of_value = |value: &Attribute| {
                value.elements.bytes.len() + value.elements.heap.len() + type_weight(&value.datatype)
            };
            let each =
                attributes.iter().map(|known| known.name.len() + known.value.as_ref().map_or(0, of_value));
            each.sum::<usize>() + attributes.len() * (size_of::<KnownAttribute>() + 64)
        }
        (_, MetaValue::Listing(listing)) => size_of::<GroupListing>() + listing.weight(),
        _ => 0,
    }
}

fn type_weight(datatype: &Datatype) -> usize {
    match &datatype.class {
        Class::Enum { names, .. } => names.iter().map(|(name, _)| 64 + name.len()).sum(),
        Class::Compound(members) => {
            members.iter().map(|member| 96 + member.name.len() + type_weight(&member.datatype)).sum()
        }
        Class::Array { base, .. } | Class::Sequence(base) => 96 + type_weight(base),
        _ => 0,
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_answer_that_crosses_an_edit_is_never_used() {
        let cache = FileCache::new(MetadataCache::new(), u64::MAX, u64::MAX);
        let knows = |object| cache.get(Address(object), MetaKey::Attributes).is_some();
        let asked = cache.now();
        cache.forget(Address(1), Some(MetaKey::Attributes));
        for object in [1, 2] {
            cache.put(asked, Address(object), MetaKey::Attributes, MetaValue::Attributes([].into()));
        }
        assert_eq!([1, 2].map(knows), [false, true]);
        cache.forget_everything();
        assert!(!knows(2));
    }
}
