//! Any object of a file, named by its address: its header, its links and its attributes.
//!
//! No method here follows a soft or external link.

use std::sync::Arc;

use serde_bytes::ByteBuf;

use super::calls::{self, Call, Found, KnownAttribute};
use super::dispatch::tick;
use super::listing::Listing;
use super::memo::{Fact, Moment, Question};
use super::{Dataset, File, faults};
use crate::error::{Error, Result};
use crate::geometry::element_count;
use crate::hdf5;
use crate::model::{
    Address, Attribute, Characters, Datatype, Elements, Header, Kind, Link, LinkTarget, NewDataset,
};

/// While this exists, the object stays in its file even if its last name is removed.
pub struct Object {
    file: Arc<File>,
    pub(super) address: Address,
}

impl Drop for Object {
    fn drop(&mut self) {
        self.file.end_use(self.address);
    }
}

fn bytes(name: &[u8]) -> ByteBuf {
    name.to_vec().into()
}

impl Object {
    /// Damage shows only when something is asked of the object.
    pub fn open(file: &Arc<File>, address: Address) -> Result<Self> {
        file.begin_use(address);
        Ok(Self { file: file.clone(), address })
    }

    pub fn file(&self) -> &Arc<File> {
        &self.file
    }

    pub(super) fn ask<C: Call>(&self, call: C) -> Result<C::Reply> {
        self.file.channel.ask(self.address, &call)
    }

    fn forget(&self, question: Question) {
        self.file.memo.forget(self.address, Some(question));
    }

    fn forget_link(&self, name: &[u8]) {
        self.forget(Question::Link(name.into()));
        self.forget(Question::Listing);
    }

    /// Runs a call that makes or removes this group's link `name`.
    fn edit_link<C: Call>(&self, name: &[u8], call: C) -> Result<C::Reply> {
        let reply = self.ask(call);
        self.forget_link(name);
        reply
    }

    fn edit_attributes(&self, call: impl Call<Reply = ()>) -> Result<()> {
        let reply = self.ask(call);
        self.forget(Question::Attributes);
        reply
    }

    /// Notes a hard link that has just been made. Edits take turns, so none can have come between.
    fn note_link(&self, name: &[u8], target: Address) {
        let fact = Fact::Link(Some(LinkTarget::Hard(target)));
        self.file.memo.put(self.file.memo.now(), self.address, Question::Link(name.into()), fact);
    }

    fn note_new(&self, header: Header) {
        self.file.memo.forget(header.address, None);
        let now = self.file.memo.now();
        self.note_header(now, header);
        self.file.memo.put(now, header.address, Question::Attributes, Fact::Attributes([].into()));
    }

    fn recall(&self, question: Question) -> Option<Fact> {
        self.file.memo.get(self.address, question)
    }

    fn note_header(&self, asked: Moment, header: Header) {
        self.file.memo.put(asked, header.address, Question::Header, Fact::Header(header));
    }

    pub fn header(&self) -> Result<Header> {
        if let Some(Fact::Header(header)) = self.recall(Question::Header) {
            return Ok(header);
        }
        let asked = self.file.memo.now();
        self.ask(calls::OwnHeader {}).inspect(|&header| self.note_header(asked, header))
    }

    /// What a named datatype stands for, and the same in words.
    pub fn named_type(&self) -> Result<(Datatype, String)> {
        self.ask(calls::NamedType {})
    }
}

/// Links.
impl Object {
    fn known_listing(&self) -> Option<Arc<Listing>> {
        match self.recall(Question::Listing)? {
            Fact::Listing(listing) => Some(listing),
            _ => None,
        }
    }

    /// In the order in which they are stored, which is the quickest.
    pub fn links(&self) -> Result<Vec<Link>> {
        if let Some(listing) = self.known_listing() {
            return Ok(listing.links());
        }
        let asked = self.file.memo.now();
        let listing = Arc::new(self.ask(calls::Links {})?);
        self.file.memo.put(asked, self.address, Question::Listing, Fact::Listing(listing.clone()));
        Ok(listing.links())
    }

    pub fn link_count(&self) -> Result<u64> {
        self.ask(calls::LinkCount {})
    }

    /// `name` is one name, not a path.
    pub fn link(&self, name: &[u8]) -> Result<Option<LinkTarget>> {
        if let Some(listing) = self.known_listing() {
            return Ok(listing.position(name).map(|position| listing.target(position)));
        }
        match self.recall(Question::Link(name.into())) {
            Some(Fact::Link(target)) => Ok(target),
            _ => self.look_up(name).map(|found| found.target),
        }
    }

    /// The object of a hard link.
    pub fn child(&self, name: &[u8]) -> Result<Header> {
        let known = |address| match self.file.memo.get(address, Question::Header)? {
            Fact::Header(header) => Some(header),
            _ => None,
        };
        if let Some(listing) = self.known_listing()
            && let Some(position) = listing.position(name)
            && let Some(address) = listing.address(position)
        {
            *self.file.walked.lock() = (Arc::downgrade(&listing), position);
            let fetched = || self.fetch_headers(&listing, position).and_then(|()| known(address));
            if let Some(header) = known(address).or_else(fetched) {
                return Ok(header);
            }
        } else if let Some(Fact::Link(Some(LinkTarget::Hard(address)))) =
            self.recall(Question::Link(name.into()))
            && let Some(header) = known(address)
        {
            return Ok(header);
        }
        self.look_up(name)?.header.unwrap_or_else(|| Err(Error::io("there is no hard link of that name")))
    }

    /// Learns the headers from `position` on, if the listing is being walked.
    fn fetch_headers(&self, listing: &Listing, position: usize) -> Option<()> {
        let run = listing
            .header_walk
            .run_from(position, listing.len())
            .filter(|_| self.file.channel.may_guess())?;
        let positions: Vec<usize> = run.filter(|&at| listing.address(at).is_some()).collect();
        let names = positions.iter().map(|&at| bytes(listing.name(at))).collect();
        let asked = self.file.memo.now();
        let headers = self.ask(calls::Headers { names }).ok()?;
        listing.header_walk.reached(positions.get(headers.len().checked_sub(1)?)? + 1);
        headers.into_iter().flatten().for_each(|header| self.note_header(asked, header));
        Some(())
    }

    /// Asks for a link, and notes all that comes with it.
    fn look_up(&self, name: &[u8]) -> Result<Found> {
        let memo = &self.file.memo;
        let asked = memo.now();
        let mut found = self.ask(calls::LookUp { name: bytes(name) })?;
        memo.put(asked, self.address, Question::Link(name.into()), Fact::Link(found.target.clone()));
        if let Some(Ok(header)) = found.header {
            self.note_header(asked, header);
            if let Some(description) = found.description.take() {
                memo.put(
                    asked,
                    header.address,
                    Question::Description,
                    Fact::Description(description.into(), tick()),
                );
            }
        }
        Ok(found)
    }

    pub fn create_group(&self, name: &[u8]) -> Result<()> {
        let header = self.edit_link(name, calls::CreateGroup { name: bytes(name) })?;
        self.note_new(header);
        self.note_link(name, header.address);
        Ok(())
    }

    /// Makes a dataset that is meant for this group, but has no name yet. Dropped without one, it is gone.
    pub fn create_dataset(&self, new: &NewDataset) -> Result<Dataset> {
        let (header, description) = self.ask(calls::CreateDataset { new: new.clone() })?;
        let object = Self::open(&self.file, header.address)?;
        self.file.keep(header.address);
        self.note_new(header);
        Ok(Dataset::new(object, description.into(), 0))
    }

    pub fn link_hard(&self, name: &[u8], target: &Self) -> Result<()> {
        let header =
            self.edit_link(name, calls::LinkHard { name: bytes(name), target: self.neighbour(target)? });
        target.forget(Question::Header);
        self.note_header(self.file.memo.now(), header?);
        self.note_link(name, target.address);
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
        let call = calls::MoveLink { name: bytes(name), to: self.neighbour(to)?, new_name: bytes(new_name) };
        let outcome = self.edit_link(name, call);
        to.forget_link(new_name);
        outcome
    }

    pub fn unlink(&self, name: &[u8]) -> Result<()> {
        let target = match self.link(name)? {
            Some(LinkTarget::Hard(address)) => Some(address),
            _ => None,
        };
        let is_dataset =
            target.is_some() && self.child(name).is_ok_and(|header| header.kind == Kind::Dataset);
        let keep = target.is_some_and(|address| self.file.keep(address));
        let outcome = self.edit_link(name, calls::Unlink { name: bytes(name), target, keep });
        match target {
            Some(address) if is_dataset => self.file.memo.forget(address, None),
            // A group takes its members along.
            Some(_) => self.file.memo.forget_everything(),
            None => {}
        }
        if outcome.is_ok() {
            faults::pardon(self.file.channel.key);
        }
        outcome
    }

    /// The address of an object that has to be in the same file.
    fn neighbour(&self, other: &Self) -> Result<Address> {
        match Arc::ptr_eq(&self.file, &other.file) {
            true => Ok(other.address),
            false => Err(Error::new(libc::EXDEV, "the two objects are in different files")),
        }
    }
}

/// Attributes, each read and written whole.
impl Object {
    /// Sorted.
    pub fn attribute_names(&self) -> Result<Vec<Vec<u8>>> {
        let attributes = match self.recall(Question::Attributes) {
            Some(Fact::Attributes(attributes)) => attributes,
            _ => self.fetch_attributes(false)?.unwrap_or_default(),
        };
        Ok(attributes.iter().map(|known| known.name.clone()).collect())
    }

    fn fetch_attributes(&self, only_few: bool) -> Result<Option<Arc<[KnownAttribute]>>> {
        let asked = self.file.memo.now();
        let attributes = self.ask(calls::Attributes { only_few })?.map(Arc::from);
        let fact = attributes.clone().map_or(Fact::ManyAttributes, Fact::Attributes);
        self.file.memo.put(asked, self.address, Question::Attributes, fact);
        Ok(attributes)
    }

    /// What `pick` takes from the attribute, or `Some(None)` if there is none. `None` if that is not at hand.
    fn recall_attribute<T>(
        &self,
        name: &[u8],
        pick: impl FnOnce(&KnownAttribute) -> Option<T>,
    ) -> Option<Option<T>> {
        let attributes = match self.recall(Question::Attributes) {
            Some(Fact::Attributes(attributes)) => attributes,
            // An edit asks for several by name, to learn which conventions the object follows.
            None if self.file.is_writable() && self.file.channel.may_guess() => {
                self.fetch_attributes(true).ok()??
            }
            _ => return None,
        };
        match attributes.binary_search_by(|known| known.name[..].cmp(name)) {
            Ok(index) => pick(&attributes[index]).map(Some),
            Err(_) => Some(None),
        }
    }

    fn is_known_to_lack(&self, attribute: &[u8]) -> bool {
        self.recall_attribute(attribute, |_| Some(())) == Some(None)
    }

    pub fn has_attribute(&self, name: &[u8]) -> Result<bool> {
        let known = self.recall_attribute(name, |_| Some(()));
        known.map_or_else(|| self.ask(calls::HasAttribute { name: bytes(name) }), |known| Ok(known.is_some()))
    }

    /// An attribute's type and number of elements, without reading those.
    pub fn attribute_form(&self, name: &[u8]) -> Result<Option<(Datatype, u64)>> {
        let form =
            |value: &Attribute| (value.datatype.clone(), value.shape.as_deref().map_or(0, element_count));
        let known = self.recall_attribute(name, |known| known.value.as_ref().map(form));
        known.map_or_else(|| self.ask(calls::AttributeForm { name: bytes(name) }), Ok)
    }

    pub fn attribute(&self, name: &[u8]) -> Result<Option<Attribute>> {
        let known = self.recall_attribute(name, |known| known.value.clone());
        known.map_or_else(|| self.ask(calls::ReadAttribute { name: bytes(name) }), Ok)
    }

    /// An attribute whose datatype and shape are as given keeps its stored type.
    pub fn set_attribute(
        &self,
        name: &[u8],
        datatype: &Datatype,
        shape: &[u64],
        elements: &Elements,
    ) -> Result<()> {
        let call = calls::SetAttribute {
            name: bytes(name),
            datatype: datatype.clone(),
            shape: shape.to_vec(),
            elements: elements.clone(),
        };
        self.edit_attributes(call)
    }

    /// Makes an attribute of just this type, in place of any of that name.
    pub fn create_attribute(&self, name: &[u8], value: &Attribute, characters: Characters) -> Result<()> {
        self.edit_attributes(calls::CreateAttribute { name: bytes(name), value: value.clone(), characters })
    }

    pub fn remove_attribute(&self, name: &[u8]) -> Result<()> {
        self.edit_attributes(calls::RemoveAttribute { name: bytes(name) })
    }

    /// Gives `to`, which is in the same file, this object's attributes.
    pub fn copy_attributes(&self, to: &Self) -> Result<()> {
        self.attribute_names()?.iter().try_for_each(|name| self.copy_attribute(name, to, name))
    }

    /// The copy has the same stored type, and its references are intact.
    pub fn copy_attribute(&self, name: &[u8], to: &Self, new_name: &[u8]) -> Result<()> {
        let call =
            calls::CopyAttribute { name: bytes(name), to: self.neighbour(to)?, new_name: bytes(new_name) };
        let outcome = self.ask(call);
        to.forget(Question::Attributes);
        outcome
    }

    /// The dimension scales of each axis. Empty if there is no list of them.
    pub fn scales(&self) -> Result<Vec<Vec<Address>>> {
        if self.is_known_to_lack(hdf5::SCALES) { Ok(Vec::new()) } else { self.ask(calls::Scales {}) }
    }

    /// With no scale on any axis, the list is removed.
    pub fn set_scales(&self, scales: &[Vec<Address>]) -> Result<()> {
        self.edit_attributes(calls::SetScales { scales: scales.to_vec() })
    }

    /// Each dataset that this scale lists as attached, with the axis.
    pub fn scale_users(&self) -> Result<Vec<(Address, u32)>> {
        if self.is_known_to_lack(hdf5::USERS) { Ok(Vec::new()) } else { self.ask(calls::ScaleUsers {}) }
    }

    /// With no user, the list is removed.
    pub fn set_scale_users(&self, users: &[(Address, u32)]) -> Result<()> {
        self.edit_attributes(calls::SetScaleUsers { users: users.to_vec() })
    }
}
