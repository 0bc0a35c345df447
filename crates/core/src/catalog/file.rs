//! An open HDF5 file.

use std::collections::HashMap;
use std::path::{Path, PathBuf};
use std::sync::{Arc, Weak};
use std::time::SystemTime;

use super::channel::{Channel, ask_without_file};
use super::context::Catalog;
use super::listing::GroupListing;
use super::metadata_cache::{FileCache, MetaKey, MetaValue};
use super::native::NativeReader;
use super::own_groups::OwnGroups;
use super::replay::EditRecord;
use h5fs_base::error::{Error, Result};
use h5fs_base::model::{Address, Driver, Header};
use h5fs_base::sync::Mutex;
use h5fs_store::protocol::calls;
use h5fs_store::source::{ExternalPolicy, SharedJournal, VfdFile, VfdSet, remote};

/// For calls about the whole file. The superblock is there, and no object.
const NO_OBJECT: Address = Address(0);

pub struct CatalogFile {
    pub(super) channel: Channel,
    pub(super) cache: FileCache,
    /// `None` unless it is a single local file of the usual format that nobody is writing.
    pub(super) native: Option<NativeReader>,
    pub(super) record: Mutex<EditRecord<Edit>>,
    pub(super) own_groups: Mutex<OwnGroups>,
    /// Absolute. For a set of files, its first member.
    path: PathBuf,
    first: Arc<VfdFile>,
    is_set: bool,
    has_cache_image: bool,
    modified: SystemTime,
    root: Result<Header>,
    /// The listing and position of the entry that was last asked for, which is likely to be described next.
    pub(super) walked: Mutex<(Weak<GroupListing>, usize)>,
    /// In a file that is written, the objects for which an [`ObjectHandle`](super::ObjectHandle) exists.
    uses: Mutex<HashMap<Address, Use>>,
}

#[derive(Default)]
struct Use {
    count: usize,
    /// Whether the writer keeps the object open, as it has no name or holds written data.
    is_kept: bool,
}

/// An object, and a function that replays an edit to it in a later opening of the file.
type Edit = (Address, Box<dyn Fn(&Arc<CatalogFile>, Address) -> Result<()> + Send>);

/// Recorded edits, in their order.
#[derive(Default)]
pub struct Replay(Vec<Edit>);

impl Replay {
    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    /// `file` must be in the state in which the record began.
    pub fn repeat(&self, file: &Arc<CatalogFile>) -> Result<()> {
        // An object may have been edited after it lost its name, so each stays in use until the end.
        self.0.iter().for_each(|(object, _)| file.begin_use(*object));
        let outcome = self.0.iter().try_for_each(|(object, edit)| edit(file, *object));
        self.0.iter().for_each(|(object, _)| file.end_use(*object));
        outcome
    }
}

/// Writes an empty file.
pub fn create_file(catalog: &Catalog, path: &Path) -> Result<()> {
    ask_without_file(catalog, &calls::CreateFile { path: path.into() })
}

/// Opens a file for reading, and also returns its number in the cache. A file that `NativeReader` can read, or that has
/// been open before, needs no worker.
fn open_to_read(
    channel: &mut Channel,
    native: Option<&NativeReader>,
    path: &Path,
) -> Result<(u64, calls::FileInfo)> {
    let version = channel.version.take();
    let catalog = &channel.catalog;
    if let Some(known) = version.as_ref().and_then(|version| catalog.metadata.recall(version)) {
        return Ok(known);
    }
    // The first file always goes to a worker, so that a mount fails at once if none can be started.
    let opened = match native.filter(|_| catalog.calls() > 0).and_then(|native| native.opened(path)) {
        Some(opened) => opened,
        None => channel.ask(NO_OBJECT, &calls::Open {})?,
    };
    let version = version.filter(|_| !opened.is_set && opened.root.is_ok());
    Ok((version.map_or(channel.number, |version| catalog.metadata.note(version, &opened)), opened))
}

impl CatalogFile {
    /// Opens the file that the user named, by an absolute path, trying each driver unless one is given.
    /// With a journal, it is opened for writing.
    pub fn open_main(
        catalog: &Arc<Catalog>,
        path: &Path,
        policy: ExternalPolicy,
        driver: Option<Driver>,
        journal: Option<SharedJournal>,
    ) -> Result<Arc<Self>> {
        let writable = journal.is_some();
        let vfds = VfdSet::new(&catalog.store, policy, journal);
        let file = Self::open(catalog, &vfds, path, driver, writable)?;
        vfds.confine(&file.path)?;
        Ok(file)
    }

    /// Opens a file that this one leads to, by the path from [`VfdSet::locate`].
    pub fn open_linked(&self, path: &Path) -> Result<Arc<Self>> {
        let opened = Self::open(&self.channel.catalog, self.vfds(), path, Some(Driver::Sec2), false);
        opened.map_err(|error| error.about(path.display()))
    }

    fn open(
        catalog: &Arc<Catalog>,
        vfds: &Arc<VfdSet>,
        path: &Path,
        driver: Option<Driver>,
        writable: bool,
    ) -> Result<Arc<Self>> {
        // Any other failure is for a worker to explain, as the path may be the pattern of a set.
        if let Some(error) = (!remote::is_url(path)).then(|| vfds.open(path).err()).flatten()
            && vfds.is_outage(&error)
        {
            return Err(error);
        }
        let mut channel = Channel::new(catalog, vfds, path, driver, writable);
        let native = channel
            .version
            .as_ref()
            .and_then(|version| NativeReader::new(&catalog.native, vfds.get(version.stamp.identity)?));
        let (cache_number, opened) = match writable {
            true => (channel.number, channel.ask(NO_OBJECT, &calls::OpenToWrite {})?),
            false => open_to_read(&mut channel, native.as_ref(), path)?,
        };
        channel.settle_driver(opened.is_set);
        let first =
            vfds.get(opened.first).ok_or_else(|| Error::io("internal error: an unknown file was opened"))?;
        Ok(Arc::new(Self {
            cache: FileCache::new(catalog.metadata.clone(), cache_number, channel.number),
            native: native.filter(|_| !opened.is_set),
            record: Mutex::new(EditRecord::new(None)),
            own_groups: Mutex::default(),
            channel,
            path: opened.path.into(),
            first,
            is_set: opened.is_set,
            has_cache_image: opened.has_cache_image,
            modified: opened.newest.modified(),
            root: opened.root,
            walked: Mutex::default(),
            uses: Mutex::default(),
        }))
    }

    pub fn path(&self) -> &Path {
        &self.path
    }

    pub fn vfds(&self) -> &Arc<VfdSet> {
        &self.channel.vfds
    }

    /// Has this process and all workers close their descriptors, if it is a single file that is only read. The next
    /// use opens it again.
    pub fn release_descriptors(&self) {
        if !self.is_writable() && self.vfds().release_descriptor() {
            self.channel.catalog.pool.forget(self.channel.number);
        }
    }

    /// The file that holds the superblock.
    pub fn first_vfd(&self) -> &Arc<VfdFile> {
        &self.first
    }

    /// The one file in which addresses are offsets, unless this is a set.
    pub fn vfd(&self) -> Option<&Arc<VfdFile>> {
        (!self.is_set).then_some(&self.first)
    }

    pub fn modified(&self) -> SystemTime {
        self.modified
    }

    /// Whether libhdf5 takes metadata from an image of its cache. What is stored at the metadata's own addresses, the
    /// heap of strings included, is then out of date.
    pub fn has_cache_image(&self) -> bool {
        self.has_cache_image
    }

    pub fn root(&self) -> Result<Header> {
        let root = self.root.clone()?;
        if !self.is_writable() {
            return Ok(root);
        }
        // Its count of links may have changed.
        if let Some(MetaValue::Header(header)) = self.cache.get(root.address, MetaKey::Header) {
            return Ok(header);
        }
        let asked = self.cache.now();
        let header = self.channel.ask(NO_OBJECT, &calls::Root {})?;
        self.cache.put(asked, root.address, MetaKey::Header, MetaValue::Header(header));
        Ok(header)
    }

    /// One of the shortest paths to an object. `None` if it has no name, and an error if damage may hide one.
    pub fn path_of(&self, address: Address) -> Result<Option<Vec<u8>>> {
        self.channel.ask(address, &calls::PathOf {})
    }

    #[cfg(test)]
    pub fn flush(&self) -> Result<()> {
        self.flush_then(|| ())
    }

    /// Sends all that libhdf5 holds to the journal, and runs `then` before anything more reaches it. `then` is
    /// quick: it takes the journal's lock, and a commit runs afterwards, while readers go on using libhdf5.
    pub fn flush_then<T>(&self, then: impl FnOnce() -> T) -> Result<T> {
        self.channel.flush_then(then)
    }

    /// Starts a new record of edits. Call this right after a flush.
    pub fn begin_record(&self) {
        *self.record.lock() = EditRecord::new(Some(self.channel.edit_count()));
    }

    /// How many edits have been made since [`begin_record`](Self::begin_record), if all can be repeated.
    pub fn recorded(&self) -> Option<usize> {
        let record = self.record.lock();
        record.is_complete(self.channel.edit_count()).then_some(record.edits.len())
    }

    /// Ends the record, and returns its first `count` edits.
    pub fn take_record(&self, count: usize) -> Replay {
        let record = std::mem::replace(&mut *self.record.lock(), EditRecord::new(None));
        Replay(record.edits.into_iter().take(count).collect())
    }

    /// Has a slow source start fetching the headers of these objects.
    pub(super) fn expect_headers(&self, objects: impl Iterator<Item = Address>) {
        if let Some(fetcher) = self.vfd().and_then(|vfd| vfd.fetcher()) {
            fetcher.expect_metadata(objects.map(|address| address.0));
        }
    }

    /// Whether libhdf5 has lost what it held of this file, so that all since the last commit must be rolled back.
    pub fn is_broken(&self) -> bool {
        self.channel.writing.as_ref().is_some_and(|writing| writing.is_broken())
    }

    pub(super) fn is_writable(&self) -> bool {
        self.channel.writing.is_some()
    }

    pub(super) fn begin_use(&self, address: Address) {
        if self.is_writable() {
            self.uses.lock().entry(address).or_default().count += 1;
        }
    }

    /// Notes that the writer must keep an object open. Returns false, and does nothing, if no handle refers to it.
    pub(super) fn keep(&self, address: Address) -> bool {
        self.uses.lock().get_mut(&address).map(|used| used.is_kept = true).is_some()
    }

    pub(super) fn end_use(&self, address: Address) {
        let Some(writing) = &self.channel.writing else { return };
        let mut uses = self.uses.lock();
        let Some(used) = uses.get_mut(&address) else { return };
        used.count -= 1;
        if used.count == 0 && uses.remove(&address).is_some_and(|used| used.is_kept) {
            writing.released.lock().push(address);
            self.cache.forget(address, None);
        }
    }
}
