//! Any object of a file, named by its address: its header and its links.
//!
//! No method here follows a soft or external link.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

use serde_bytes::ByteBuf;

use super::file::CatalogFile;
use super::listing::GroupListing;
use super::metadata_cache::{EditCount, MetaKey, MetaValue};
use super::stat_ahead;
use h5fs_base::error::{Error, ErrorKind, Result};
use h5fs_base::model::{Address, Datatype, EncodedType, Header, Kind, Link, LinkTarget};
use h5fs_store::protocol::calls::{self, Call, LinkLookup};

/// The headers of a group with no more links go in the cache even if no worker was needed. Paths lead through such
/// groups again and again, whereas the members of a large one would only crowd the cache.
const FEW_LINKS: usize = 64;

/// While this exists, the object stays in its file even if its last name is removed.
pub struct ObjectHandle {
    file: Arc<CatalogFile>,
    pub(crate) address: Address,
    /// Whether it has been found to be too large or unusual a group for [`NativeReader`](super::native::NativeReader).
    needs_worker: AtomicBool,
}

impl Drop for ObjectHandle {
    fn drop(&mut self) {
        self.file.end_use(self.address);
    }
}

pub(super) fn bytes(name: &[u8]) -> ByteBuf {
    name.to_vec().into()
}

impl ObjectHandle {
    /// Makes a handle without reading the file, so damage shows only when something is asked of the object.
    pub fn open(file: &Arc<CatalogFile>, address: Address) -> Self {
        file.begin_use(address);
        Self { file: file.clone(), address, needs_worker: false.into() }
    }

    pub fn file(&self) -> &Arc<CatalogFile> {
        &self.file
    }

    pub(super) fn ask<C: Call>(&self, call: C) -> Result<C::Reply> {
        self.file.channel.ask(self.address, &call)
    }

    pub(super) fn forget(&self, key: MetaKey) {
        self.file.cache.forget(self.address, Some(key));
    }

    fn forget_link(&self, name: &[u8]) {
        self.forget(MetaKey::Link(name.into()));
        self.forget(MetaKey::Listing);
    }

    /// Runs and records an edit that takes one call and makes no object. `bytes` is roughly the size of its data.
    pub(super) fn edit_and_record(
        &self,
        bytes: usize,
        edit: impl Fn(&Self) -> Result<()> + Send + 'static,
    ) -> Result<()> {
        edit(self)?;
        let again = Box::new(move |file: &Arc<CatalogFile>, address| edit(&Self::open(file, address)));
        self.file.record.lock().push((self.address, again), bytes, self.file.channel.edit_count());
        Ok(())
    }

    /// Runs a call that makes or removes this group's link `name`.
    fn edit_link<C: Call>(&self, name: &[u8], call: C) -> Result<C::Reply> {
        self.file.own_groups.lock().add(self.address, name);
        let reply = self.ask(call);
        self.forget_link(name);
        reply
    }

    /// Caches a hard link that has just been made. Edits run one at a time, so it cannot be outdated yet.
    fn note_link(&self, name: &[u8], target: Address) {
        let cached = MetaValue::Link(Some(LinkTarget::Hard(target)));
        self.file.cache.put(self.file.cache.now(), self.address, MetaKey::Link(name.into()), cached);
    }

    pub(super) fn note_new(&self, header: Header) {
        self.file.cache.forget(header.address, None);
        let now = self.file.cache.now();
        self.note_header(now, header);
        self.file.cache.put(now, header.address, MetaKey::Attributes, MetaValue::Attributes([].into()));
    }

    pub(super) fn recall(&self, key: MetaKey) -> Option<MetaValue> {
        self.file.cache.get(self.address, key)
    }

    fn note_header(&self, asked: EditCount, header: Header) {
        self.file.cache.put(asked, header.address, MetaKey::Header, MetaValue::Header(header));
    }

    pub fn header(&self) -> Result<Header> {
        if let Some(MetaValue::Header(header)) = self.recall(MetaKey::Header) {
            return Ok(header);
        }
        if let Some(header) = self.file.native.as_ref().and_then(|native| native.header(self.address)) {
            return Ok(header);
        }
        let asked = self.file.cache.now();
        self.ask(calls::OwnHeader {}).inspect(|&header| self.note_header(asked, header))
    }

    pub fn comment(&self) -> Result<Vec<u8>> {
        if self.header()?.has_comment { Ok(self.ask(calls::Comment {})?.into_vec()) } else { Ok(Vec::new()) }
    }

    /// Sets the comments of any objects of this one's file in one call, and gives the outcome for each.
    pub fn set_comments(&self, comments: &[(Address, Vec<u8>)]) -> Result<Vec<Result<()>>> {
        let sent = comments.iter().map(|(address, comment)| (*address, bytes(comment))).collect();
        let outcomes = self.ask(calls::SetComments { comments: sent });
        comments.iter().for_each(|(address, _)| self.file.cache.forget(*address, Some(MetaKey::Header)));
        outcomes
    }

    /// The type of a dataset, or of a named datatype.
    pub fn encoded_type(&self) -> Result<EncodedType> {
        self.ask(calls::EncodeType {})
    }

    /// What the elements of an encoded type would be in memory.
    pub fn decode_type(&self, encoded: &EncodedType) -> Result<Datatype> {
        self.ask(calls::DecodeType { encoded: encoded.clone() })
    }

    /// The objects that a reference anywhere in this object's file leads to, leaving aside dimension scales.
    pub fn referenced_objects(&self) -> Result<Vec<Address>> {
        self.ask(calls::ReferencedObjects {})
    }

    /// A named datatype's type, and a description of it in words.
    pub fn named_type(&self) -> Result<(Datatype, String)> {
        self.ask(calls::NamedType {})
    }
}

/// Links.
impl ObjectHandle {
    /// The listing, if it is available without a worker.
    fn known_listing(&self) -> Option<Arc<GroupListing>> {
        if let Some(MetaValue::Listing(listing)) = self.recall(MetaKey::Listing) {
            return Some(listing);
        }
        let native = self.file.native.as_ref().filter(|_| !self.needs_worker.load(Relaxed))?;
        let listing = native.listing(self.address).map(GroupListing::new).map(Arc::new);
        match &listing {
            Some(listing) => self.note_listing(self.file.cache.now(), listing),
            None => self.needs_worker.store(true, Relaxed),
        }
        listing
    }

    fn note_listing(&self, asked: EditCount, listing: &Arc<GroupListing>) {
        self.file.cache.put(asked, self.address, MetaKey::Listing, MetaValue::Listing(listing.clone()));
    }

    /// Whether describing the members of a group that has been listed takes hardly any worker, to judge by a few.
    pub fn has_plain_members(&self) -> bool {
        const SAMPLES: usize = 16;
        let Some((native, listing)) = self.file.native.as_ref().zip(self.known_listing()) else {
            return false;
        };
        let mut samples = (0..listing.len()).step_by(listing.len().div_ceil(SAMPLES).max(1));
        samples.all(|at| listing.address(at).is_some_and(|address| native.can_describe(address)))
    }

    /// The group's links in the order in which they are stored, which is the quickest to read.
    pub fn links(&self) -> Result<Vec<Link>> {
        if let Some(listing) = self.known_listing() {
            return Ok(listing.links());
        }
        let asked = self.file.cache.now();
        let listing = Arc::new(GroupListing::new(self.ask(calls::Links {})?));
        self.note_listing(asked, &listing);
        Ok(listing.links())
    }

    pub fn link_count(&self) -> Result<u64> {
        self.ask(calls::LinkCount {})
    }

    /// Whether all its links were made since the file was opened, so that no damage can make another fail.
    pub fn has_only_own_links(&self) -> bool {
        self.file.own_groups.lock().is_own(self.address) == Some(true)
    }

    /// After the link `name` was made: records whether it is the group's only link, unless the group is known already.
    fn find_out_if_own(&self, name: &[u8]) {
        if self.file.own_groups.lock().is_own(self.address).is_none() {
            let is_only_link = self.link_count() == Ok(1);
            let mut groups = self.file.own_groups.lock();
            groups.note(self.address, is_only_link);
            groups.add(self.address, name);
        }
    }

    /// The target of the link `name`, which is a single name and not a path. `None` if there is no such link.
    pub fn link(&self, name: &[u8]) -> Result<Option<LinkTarget>> {
        if self.file.is_writable() && self.file.own_groups.lock().lacks(self.address, name) {
            return Ok(None);
        }
        if let Some(listing) = self.known_listing() {
            return Ok(listing.position(name).map(|position| listing.target(position)));
        }
        match self.recall(MetaKey::Link(name.into())) {
            Some(MetaValue::Link(target)) => Ok(target),
            _ => Ok(self.look_up(name)?.target),
        }
    }

    /// Tries the link after the one that was last asked for, which spares a search when a listing is walked.
    fn position_in(&self, listing: &GroupListing, name: &[u8]) -> Option<usize> {
        let next = self.file.walked.lock().1 + 1;
        if next < listing.len() && listing.name(next) == name { Some(next) } else { listing.position(name) }
    }

    /// The object of a hard link.
    pub fn child(&self, name: &[u8]) -> Result<Header> {
        let known = |address, is_worth_keeping: bool| match self.file.cache.get(address, MetaKey::Header) {
            Some(MetaValue::Header(header)) => Some(header),
            _ => self.file.native.as_ref()?.header(address).inspect(|&header| {
                if is_worth_keeping {
                    self.note_header(self.file.cache.now(), header);
                }
            }),
        };
        if let Some(listing) = self.known_listing()
            && let Some(position) = self.position_in(&listing, name)
            && let Some(address) = listing.address(position)
        {
            *self.file.walked.lock() = (Arc::downgrade(&listing), position);
            let fetched =
                || Some(stat_ahead::answer(&self.file, &listing, position, MetaKey::Header)?.0.header);
            if let Some(header) = known(address, listing.len() <= FEW_LINKS).or_else(fetched) {
                return Ok(header);
            }
        } else if let Some(MetaValue::Link(Some(LinkTarget::Hard(address)))) =
            self.recall(MetaKey::Link(name.into()))
            && let Some(header) = known(address, false)
        {
            return Ok(header);
        }
        self.look_up(name)?.header.unwrap_or_else(|| Err(Error::io("there is no hard link of that name")))
    }

    /// Asks a worker for a link, and caches it with the header that comes with it.
    fn look_up(&self, name: &[u8]) -> Result<LinkLookup> {
        let cache = &self.file.cache;
        let asked = cache.now();
        let found = self.ask(calls::LookUp { name: bytes(name) })?;
        cache.put(asked, self.address, MetaKey::Link(name.into()), MetaValue::Link(found.target.clone()));
        if let Some(Ok(header)) = found.header {
            self.note_header(asked, header);
        }
        Ok(found)
    }

    pub fn create_group(&self, name: &[u8]) -> Result<()> {
        let header = self.edit_link(name, calls::CreateGroup { name: bytes(name) })?;
        self.note_new(header);
        self.note_link(name, header.address);
        self.file.own_groups.lock().note(header.address, true);
        self.find_out_if_own(name);
        Ok(())
    }

    pub fn create_named_type(&self, name: &[u8], encoded: &EncodedType) -> Result<()> {
        self.edit_link(name, calls::CreateNamedType { name: bytes(name), encoded: encoded.clone() })?;
        if let Some(LinkTarget::Hard(address)) = self.link(name)? {
            self.file.cache.forget(address, None);
        }
        Ok(())
    }

    pub fn link_hard(&self, name: &[u8], target: &Self) -> Result<()> {
        let header =
            self.edit_link(name, calls::LinkHard { name: bytes(name), target: self.neighbour(target)? });
        target.forget(MetaKey::Header);
        self.note_header(self.file.cache.now(), header?);
        self.note_link(name, target.address);
        self.find_out_if_own(name);
        Ok(())
    }

    pub fn link_soft(&self, name: &[u8], target: &[u8]) -> Result<()> {
        self.edit_link(name, calls::LinkSoft { name: bytes(name), target: bytes(target) })
    }

    /// Links a copy of `original`, with its attributes.
    pub fn link_copy(&self, name: &[u8], original: &Self) -> Result<()> {
        self.edit_link(name, calls::LinkCopy { name: bytes(name), original: self.neighbour(original)? })
    }

    pub fn move_link(&self, name: &[u8], to: &Self, new_name: &[u8]) -> Result<()> {
        let to = self.neighbour(to)?;
        let name = bytes(name);
        let new_name = bytes(new_name);
        self.edit_and_record(name.len() + new_name.len(), move |group| {
            let call = calls::MoveLink { name: name.clone(), to, new_name: new_name.clone() };
            group.file.own_groups.lock().add(to, &new_name);
            let outcome = group.edit_link(&name, call);
            Self::open(&group.file, to).forget_link(&new_name);
            outcome
        })
    }

    pub fn unlink(&self, name: &[u8]) -> Result<()> {
        let name = name.to_vec();
        self.edit_and_record(name.len(), move |group| group.remove_link(&name))
    }

    fn remove_link(&self, name: &[u8]) -> Result<()> {
        let target = match self.link(name)? {
            Some(LinkTarget::Hard(address)) => Some(address),
            _ => None,
        };
        let is_dataset =
            target.is_some() && self.child(name).is_ok_and(|header| header.kind == Kind::Dataset);
        let keep = target.is_some_and(|address| self.file.keep(address));
        let outcome = self.edit_link(name, calls::Unlink { name: bytes(name), target, keep });
        match target {
            Some(address) if is_dataset => self.file.cache.forget(address, None),
            // Removing a group may also remove any object below it.
            Some(_) => {
                self.file.cache.forget_everything();
                self.file.own_groups.lock().clear();
            }
            None => {}
        }
        if outcome.is_ok() {
            self.file.channel.catalog.faults.forget(self.file.channel.key);
        }
        outcome
    }

    /// The address of an object that has to be in the same file.
    pub(super) fn neighbour(&self, other: &Self) -> Result<Address> {
        match Arc::ptr_eq(&self.file, &other.file) {
            true => Ok(other.address),
            false => Err(Error::new(ErrorKind::CrossesFiles, "the two objects are in different files")),
        }
    }
}
