//! What one request reads of a volume: objects by identity, all of one state.

use std::sync::Arc;
use std::time::SystemTime;

use super::OpenSpec;
use super::generation::Generation;
use super::history::{Used, Validity};
use crate::Runtime;
use crate::array::Dataset;
use crate::catalog::{self, Address, FileIdentity, Header, Kind};
use h5fs_base::error::{Error, Result};
use h5fs_base::model::Layout;
use h5fs_base::read_access::ReadAccess;
use h5fs_base::sync::Mutex;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct ObjectId {
    /// The volume's own file is 0. Those that it links to are numbered again in each generation.
    pub(super) file: u32,
    pub(super) address: Address,
    /// Tells apart the objects that have had this address while the volume was written.
    pub(super) incarnation: u32,
}

impl ObjectId {
    pub fn address(self) -> Address {
        self.address
    }

    pub fn is_in_main_file(self) -> bool {
        self.file == 0
    }

    pub fn shares_file_with(self, other: Self) -> bool {
        self.file == other.file
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct ObjectStat {
    pub id: ObjectId,
    pub kind: Kind,
    pub links: u32,
}

/// Differs whenever what was cached about an object may no longer hold.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Version {
    pub generation: u64,
    edit: u64,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct DataOrigin {
    pub file: FileIdentity,
    /// `None` if some of the bytes lie outside the volume's own file.
    pub epoch: Option<u64>,
    /// Whether a SWMR writer has the file open. It may append, but leaves published data valid.
    pub is_growing: bool,
}

pub struct Snapshot {
    pub(super) generation: Arc<Generation>,
    /// The number of edits when the request began, and what it has used. `None` where no transaction can
    /// run beside it.
    watch: Option<(u64, Mutex<Used>)>,
}

impl Snapshot {
    /// Opens the files as they are now, to read them once.
    pub fn open(settings: &OpenSpec, runtime: &Runtime) -> Result<Arc<Self>> {
        runtime.check_process()?;
        let generation =
            Generation::open(settings, &settings.path, runtime, None, Default::default(), Arc::default())?;
        Ok(Arc::new(Self::of(generation)))
    }

    pub(super) fn of(generation: Arc<Generation>) -> Self {
        Self { generation, watch: None }
    }

    /// A snapshot that records the objects that it uses, so that `judge` can tell whether a concurrent transaction has
    /// changed any.
    pub(super) fn watched(generation: Arc<Generation>) -> Self {
        let since = generation.history.lock().edits();
        Self { generation, watch: Some((since, Mutex::default())) }
    }

    pub(super) fn note(&self, id: ObjectId) {
        if let Some((_, used)) = &self.watch {
            let is_virtual = self.generation.is_known_virtual(id);
            let mut used = used.lock();
            used.objects.insert(id);
            used.everything |= is_virtual;
        }
    }

    pub(super) fn judge(&self, failed: bool) -> Validity {
        let validity = self.watch.as_ref().map_or(Validity::Holds, |(since, used)| {
            self.generation.history.lock().judge(&used.lock(), *since, failed)
        });
        // Check staleness last. A failed transaction ends its generation before it releases its claims, so one of the
        // two checks is sure to see it.
        if validity == Validity::Holds && self.is_stale() { Validity::Outdated } else { validity }
    }

    /// Counts how often the volume has been reopened.
    pub fn generation(&self) -> u64 {
        self.generation.seq.generation
    }

    /// An [`ObjectId`] of the volume's own file means the same object for as long as this stays the same.
    pub fn epoch(&self) -> u64 {
        self.generation.seq.epoch
    }

    /// Whether this mount has changed anything in the volume.
    pub fn was_edited(&self) -> bool {
        self.generation.history.lock().edits() > 0
    }

    /// Where an object's bytes come from.
    pub fn origin(&self, id: ObjectId) -> Result<DataOrigin> {
        let file = self.generation.file(id.file)?;
        let layout = self.generation.open_dataset(id).map(|dataset| dataset.handle().layout().clone());
        let is_inside = id.is_in_main_file()
            && file.vfd().is_some()
            && !matches!(layout, Some(Layout::Virtual | Layout::External(_)))
            && !self.generation.is_known_virtual(id);
        Ok(DataOrigin {
            file: file.first_vfd().identity(),
            epoch: is_inside.then(|| self.epoch()),
            is_growing: file.first_vfd().has_swmr_writer()
                || (self.generation.is_known_virtual(id) && file.vfds().has_swmr_writer()),
        })
    }

    /// Whether the files have changed or were rolled back, so that the request will be run again.
    pub fn is_stale(&self) -> bool {
        self.generation.is_stale()
    }

    pub fn main(&self) -> &Arc<catalog::CatalogFile> {
        &self.generation.main
    }

    pub fn version(&self, id: ObjectId) -> Version {
        self.note(id);
        // A virtual dataset changes with its sources.
        let is_virtual = self.generation.is_known_virtual(id);
        let history = self.generation.history.lock();
        let edit = if is_virtual { history.edits() } else { history.latest_edit_of(id) };
        Version { generation: self.generation(), edit }
    }

    /// A version that differs after any change at all. Any change to the volume now invalidates the request.
    pub fn version_of_everything(&self) -> Version {
        if let Some((_, used)) = &self.watch {
            used.lock().everything = true;
        }
        self.latest_version()
    }

    /// As [`version_of_everything`](Self::version_of_everything), but does not make every change invalidate the
    /// request.
    pub fn latest_version(&self) -> Version {
        Version { generation: self.generation(), edit: self.generation.history.lock().edits() }
    }

    /// For an object that a transaction is changing right now: its version from before that. Asking this does
    /// not make the request wait for the transaction.
    pub fn version_before_change(&self, id: ObjectId) -> Option<Version> {
        let edit = self.watch.as_ref().and_then(|_| self.generation.history.lock().edit_before_claim(id))?;
        Some(Version { generation: self.generation(), edit })
    }

    /// A version that differs after any change to links, when a path may lead elsewhere.
    pub fn links_version(&self) -> Version {
        Version { generation: self.generation(), edit: self.generation.history.lock().relinked }
    }

    /// When this mount last changed the object, or else the mtime that its file had before.
    pub fn modified(&self, id: ObjectId) -> Result<SystemTime> {
        let history = self.generation.history.lock();
        let known = history.modified(id).or(history.untouched.filter(|_| id.is_in_main_file()));
        drop(history);
        known.map_or_else(|| Ok(self.generation.file(id.file)?.modified()), Ok)
    }

    /// Who may read the file that holds the object.
    pub fn access(&self, id: ObjectId) -> Result<ReadAccess> {
        match id.is_in_main_file() {
            true => Ok(self.main().vfds().access()),
            false => Ok(self.generation.file(id.file)?.first_vfd().source().version().access),
        }
    }

    /// The object that now has this address in one of the volume's files.
    pub(super) fn id_in(&self, file: u32, address: Address) -> ObjectId {
        let incarnation = if file == 0 { self.generation.history.lock().incarnation(address) } else { 0 };
        ObjectId { file, address, incarnation }
    }

    pub(super) fn identify(&self, file: u32, header: Header) -> ObjectStat {
        ObjectStat { id: self.id_in(file, header.address), kind: header.kind, links: header.links }
    }

    /// Whether the object's last name has been removed.
    pub(super) fn is_removed(&self, id: ObjectId) -> bool {
        id.is_in_main_file() && self.generation.history.lock().incarnation(id.address) != id.incarnation
    }

    /// Fails with ENOENT for a removed object, whose address may have been reused. A removed dataset that is still open
    /// passes.
    fn check_alive(&self, id: ObjectId) -> Result<()> {
        self.note(id);
        let is_gone = self.is_removed(id) && self.generation.open_dataset(id).is_none();
        if is_gone { Err(Error::not_found()) } else { Ok(()) }
    }

    /// Any object, for its attributes.
    pub fn object(&self, id: ObjectId) -> Result<catalog::ObjectHandle> {
        self.check_alive(id)?;
        Ok(catalog::ObjectHandle::open(&self.generation.file(id.file)?, id.address))
    }

    pub fn group(&self, id: ObjectId) -> Result<Arc<catalog::ObjectHandle>> {
        self.note(id);
        if let Some(group) = self.generation.groups.lock().get(&id) {
            return Ok(group.clone());
        }
        let group = Arc::new(self.object(id)?);
        let _closed_outside_the_lock = self.generation.groups.lock().push(id, group.clone());
        // If the group was removed while it was being opened, take it out of the cache again.
        self.check_alive(id).inspect_err(|_| self.generation.evict(id)).map(|()| group)
    }

    pub fn dataset(&self, id: ObjectId) -> Result<Arc<Dataset>> {
        let dataset = match self.generation.open_dataset(id) {
            Some(dataset) => dataset,
            None => {
                self.check_alive(id)?;
                let handle = catalog::DatasetHandle::open(&self.generation.file(id.file)?, id.address)?;
                // The dataset may have been removed meanwhile, and its address reused.
                self.check_alive(id)?;
                self.generation.adopt(id, handle)?
            }
        };
        self.note(id);
        Ok(dataset)
    }
}
