//! A group as a Zarr 3 store: a tree of [`ZarrNode`]s, each of which is a directory or a file of the store.
//!
//! A [`ZarrStore`] is plain data about one version of a volume. It reads a group's members on
//! first use, and holds no values: a chunk is read when its file is.

mod array;
mod attributes;
mod chunks;
mod codecs;
mod consolidated;
mod dimensions;
mod group;
#[cfg(test)]
mod tests;
mod types;

use std::num::NonZeroUsize;
use std::sync::{Arc, Weak};

use lru::LruCache;

use crate::catalog;
use crate::conventions::ObjReader;
use crate::view::Content;
use crate::volume::{Found, ObjectId, Snapshot, Version};
use array::ZarrArray;
use chunks::ZarrChunk;
use group::ZarrGroup;
use h5fs_base::error::{Error, ErrorKind, Result};
use h5fs_base::geometry::Axes;
use h5fs_base::sync::Mutex;

/// The file that describes a group or an array.
const METADATA: &str = "zarr.json";
/// The directory of an array's chunks, or the one chunk of a scalar.
const CHUNKS: &str = "c";

const MAX_STORES: NonZeroUsize = NonZeroUsize::new(1024).unwrap();

pub struct ZarrStore {
    pub version: Version,
    root: Arc<ZarrGroup>,
    /// Keeps the address in its key from being reused.
    _file: Weak<catalog::CatalogFile>,
}

/// The address of the open file, and the store's group with its path.
type Key = (usize, ObjectId, Vec<Vec<u8>>);

/// The stores that are in use. Every path into `.zarr` looks that name up again, and has to get the same
/// store.
pub struct ZarrStores(Mutex<LruCache<Key, Weak<ZarrStore>>>);

impl Default for ZarrStores {
    fn default() -> Self {
        Self(Mutex::new(LruCache::new(MAX_STORES)))
    }
}

impl ZarrStores {
    /// Reads nothing yet.
    pub fn open(&self, snapshot: &Snapshot, group: &Found) -> Arc<ZarrStore> {
        let version = snapshot.version_of_everything();
        let key = (Arc::as_ptr(snapshot.main()) as usize, group.object.id, group.path.clone());
        let mut stores = self.0.lock();
        let known = stores.get(&key).and_then(Weak::upgrade).filter(|store| store.version == version);
        known.unwrap_or_else(|| {
            let root = ZarrGroup::root(group.clone());
            let store = Arc::new(ZarrStore { version, root, _file: Arc::downgrade(snapshot.main()) });
            stores.put(key, Arc::downgrade(&store));
            store
        })
    }
}

impl ZarrStore {
    pub fn root(&self) -> ZarrNode {
        ZarrNode::Group(self.root.clone())
    }
}

#[derive(Clone)]
pub enum ZarrNode {
    Group(Arc<ZarrGroup>),
    GroupMetadata(Arc<ZarrGroup>),
    Array(Arc<ZarrArray>),
    ArrayMetadata(Arc<ZarrArray>),
    /// The directory of the chunks whose indices start with these.
    Chunks(Arc<ZarrArray>, Axes<u64>),
    Chunk(Arc<ZarrArray>, ZarrChunk),
}

/// What a directory may hold. [`ZarrNode::child`] says whether each is there.
pub enum ChildNames {
    Words(Vec<String>),
    /// Every chunk index below this.
    Below(u64),
    Indices(Vec<u64>),
}

impl ChildNames {
    pub fn count(&self) -> u64 {
        match self {
            Self::Words(words) => words.len() as u64,
            Self::Below(count) => *count,
            Self::Indices(indices) => indices.len() as u64,
        }
    }

    /// `n` is below the count.
    pub fn get(&self, n: u64) -> String {
        match self {
            Self::Words(words) => words[n as usize].clone(),
            Self::Below(_) => n.to_string(),
            Self::Indices(indices) => indices[n as usize].to_string(),
        }
    }
}

impl ZarrNode {
    /// The group or dataset that it shows.
    pub fn object(&self) -> ObjectId {
        match self {
            Self::Group(group) | Self::GroupMetadata(group) => group.found.object.id,
            Self::Array(array)
            | Self::ArrayMetadata(array)
            | Self::Chunks(array, _)
            | Self::Chunk(array, _) => array.found.object.id,
        }
    }

    pub fn is_directory(&self) -> bool {
        matches!(self, Self::Group(_) | Self::Array(_) | Self::Chunks(..))
    }

    pub fn child(&self, reader: &ObjReader, name: &str) -> Result<Option<Self>> {
        match (self, name) {
            (Self::Group(group), METADATA) => Ok(Some(Self::GroupMetadata(group.clone()))),
            (Self::Group(group), _) => group.members(reader)?.nodes.get(name).cloned().transpose(),
            (Self::Array(array), METADATA) => Ok(Some(Self::ArrayMetadata(array.clone()))),
            (Self::Array(array), CHUNKS) => chunks::node(reader, array, Axes::new()),
            (Self::Chunks(array, indices), _) => {
                let index = name.parse::<u64>().ok().filter(|index| index.to_string() == name);
                let Some(index) = index else { return Ok(None) };
                chunks::node(reader, array, indices.iter().copied().chain([index]).collect())
            }
            _ => Ok(None),
        }
    }

    pub fn names(&self, reader: &ObjReader) -> Result<ChildNames> {
        Ok(match self {
            Self::Group(group) => ChildNames::Words(
                [METADATA.into()].into_iter().chain(group.members(reader)?.nodes.keys().cloned()).collect(),
            ),
            Self::Array(_) => ChildNames::Words(vec![METADATA.into(), CHUNKS.into()]),
            Self::Chunks(array, indices) => chunks::indices_after(reader, array, indices)?,
            _ => return Err(Error::quiet(ErrorKind::NotADirectory)),
        })
    }

    /// `None` if only [`open`](Self::open) can tell. Such a file is held in memory whole.
    pub fn size(&self) -> Option<u64> {
        match self {
            Self::Chunk(array, chunk) => chunk.size(array),
            _ => None,
        }
    }

    /// The fewest bytes in the files below an array. `None` for any other node.
    pub fn least_size(&self, reader: &ObjReader) -> Result<Option<u64>> {
        let Self::Array(array) = self else { return Ok(None) };
        chunks::least_size(reader, array).map(Some)
    }

    /// `omission` gets the first error that the metadata reports instead of a member or an attribute.
    pub fn open(&self, reader: &ObjReader, omission: &mut Option<Error>) -> Result<Arc<dyn Content>> {
        Ok(match self {
            Self::GroupMetadata(group) if group.is_root() => {
                let below = consolidated::all_below(reader, group, omission)?;
                Arc::new(group.metadata(reader, below.as_deref(), omission)?)
            }
            Self::GroupMetadata(group) => Arc::new(group.metadata(reader, None, omission)?),
            Self::ArrayMetadata(array) => Arc::new(array.metadata(reader, omission)?),
            Self::Chunk(array, chunk) => chunk.open(reader, array)?,
            _ => return Err(Error::quiet(ErrorKind::IsADirectory)),
        })
    }
}

/// A JSON object whose values are JSON text already. `serde_json` cannot hold the `NaN` of an attribute.
struct JsonObject(Vec<u8>);

impl JsonObject {
    fn new() -> Self {
        Self(vec![b'{'])
    }

    fn add_text(&mut self, key: &str, json: &[u8]) {
        self.0.extend((self.0.len() > 1).then_some(b','));
        self.0.extend(serde_json::Value::from(key).to_string().bytes());
        self.0.push(b':');
        self.0.extend_from_slice(json);
    }

    fn add(&mut self, key: &str, value: impl Into<serde_json::Value>) {
        self.add_text(key, value.into().to_string().as_bytes());
    }

    fn len(&self) -> usize {
        self.0.len()
    }

    fn finish(mut self) -> Vec<u8> {
        self.0.push(b'}');
        self.0
    }
}
