//! The [`Editor`], which every change is made through. It also gathers the facts that
//! [`intent`](super::intent) decides on.

use std::fs::File;
use std::hash::{BuildHasher, BuildHasherDefault, DefaultHasher};
use std::path::PathBuf;
use std::sync::Arc;
use std::time::SystemTime;

use super::fill::is_one_value;
use super::intent::{self, Inside, Intent, Operand, ValueForm};
use super::recent_edits::RecentEdits;
use super::staging::Staging;
use super::writer::Writer;
use crate::array::{Dataset, is_plain};
use crate::bookkeeping::HookCtx;
use crate::tree::{
    ArrayFile, AttributeFile, Directory, Entry, File as _, GroupPath, Recipe, Role, Scope, attribute_bytes,
    link_named,
};
use crate::view::{Content, Format};
use crate::volume::{ObjectId, Transaction, check_editable};
use h5fs_base::error::{Error, Result};
use h5fs_base::model::{ByteOrder, Class, Datatype, EncodedType, Header, Kind, LinkTarget};
use h5fs_base::sync::{Mutex, MutexGuard};
use h5fs_codec as codec;

#[derive(Clone, Debug, Default)]
pub struct Options {
    /// The filters for new datasets.
    pub filters: codec::Spec,
}

pub struct Editor<'a> {
    pub transaction: &'a Transaction<'a>,
    pub scope: Scope<'a>,
    pub options: &'a Options,
    pub edits: &'a Mutex<RecentEdits>,
    /// The absolute path at which programs see the volume's root.
    pub mounted_at: &'a dyn Fn() -> Option<PathBuf>,
    /// Drops the cached content of files that nobody has open. It holds datasets open, and libhdf5 frees a
    /// removed dataset's space only once that is closed.
    pub drop_cached: &'a dyn Fn(),
    /// The volume's files that are open for reading.
    pub being_read: &'a dyn Fn() -> Vec<Entry>,
}

/// A name in a directory, which may or may not exist.
#[derive(Clone)]
pub struct DirSlot {
    pub directory: Arc<dyn Directory>,
    pub name: Vec<u8>,
    /// Whether a view of this name counts as absent, because the program that asks is not shown it. A link
    /// still counts.
    pub hides_view: bool,
}

/// The file that a request is about.
pub struct Subject<'a> {
    pub role: Role,
    /// Finds the file's directory and name. Fails if the directory is gone.
    pub slot: &'a dyn Fn() -> Result<DirSlot>,
    /// Everybody who has it open for writing.
    pub writers: Vec<Arc<Writer>>,
    /// Set if a finished change has put another entry under the name. Open files then switch to that entry.
    pub renewed: Option<Entry>,
}

impl Subject<'_> {
    /// Whether some writer has not closed the file since its last write.
    pub(super) fn is_being_written(&self) -> bool {
        self.writers.iter().any(|writer| !writer.state().is_closed)
    }

    pub(super) fn is_being_replaced(&self) -> bool {
        self.writers.iter().any(|writer| writer.is_replacing())
    }

    /// Calls `change` with the new content that each writer has staged.
    pub(super) fn for_each_staging(&self, change: impl Fn(&mut Staging)) {
        self.writers.iter().for_each(|writer| writer.state().staging.iter_mut().for_each(&change));
    }

    /// Prevents all staged content from being applied, and returns the error.
    pub(super) fn fail_staged(&self, error: Error) -> Result<()> {
        self.for_each_staging(|staging| drop(staging.fail(error.clone())));
        Err(error)
    }
}

impl Editor<'_> {
    pub(super) fn edits(&self) -> MutexGuard<'_, RecentEdits> {
        self.edits.lock()
    }

    /// The byte order of raw data in the mount.
    pub(super) fn order(&self) -> ByteOrder {
        self.scope.style.views.order
    }

    /// Runs `work` with a [`HookCtx`], which keeps the attributes of netCDF, PyTables and dimension scales
    /// consistent in this transaction.
    pub(super) fn with_hooks<T>(&self, work: impl FnOnce(&HookCtx) -> Result<T>) -> Result<T> {
        work(&HookCtx::new(self.transaction, &self.edits().hook_state))
    }

    pub(super) fn data_changed(&self, dataset: ObjectId) -> Result<()> {
        *self.edits().revisions.entry(dataset).or_default() += 1;
        self.with_hooks(|hooks| hooks.data_changed(dataset.address()))
    }

    /// A number that changes whenever this file's content does.
    pub(super) fn revision(&self, role: &Role) -> Result<u64> {
        Ok(match role {
            Role::Attribute(id, name) | Role::Array(Recipe { object: id, attribute: Some(name), .. }, _) => {
                let value = attribute_bytes(self.transaction, *id, name)?;
                BuildHasherDefault::<DefaultHasher>::new().hash_one(value)
            }
            _ => role.object().and_then(|id| self.edits().revisions.get(&id).copied()).unwrap_or(0),
        })
    }

    /// Whether a reference leads to this object. The first call searches the whole file.
    pub(super) fn is_referenced(&self, id: ObjectId) -> Result<bool> {
        if self.edits().referenced.is_none() {
            let addresses = self.transaction.object(id)?.referenced_objects()?;
            self.edits().referenced =
                Some(addresses.into_iter().map(|it| self.transaction.id_at(it)).collect());
        }
        Ok(self.edits().referenced.as_ref().is_some_and(|all| all.contains(&id)))
    }

    pub(super) fn decode_type(&self, encoded: &EncodedType) -> Result<Datatype> {
        self.transaction.object(self.transaction.root()?.object.id)?.decode_type(encoded)
    }

    /// Gives a plain file a mode, a time or both, and likewise a directory that was made through a mount. Any other
    /// entry has none of its own.
    pub fn set_status(&self, role: &Role, mode: Option<u16>, modified: Option<SystemTime>) -> Result<()> {
        let has_status = match role {
            Role::Group(group) => self.transaction.status(group.id())?.is_some(),
            _ => self.operand(role) == Ok(Operand::Plain),
        };
        match role.object().filter(|id| has_status && id.is_in_main_file()) {
            Some(id) => self.transaction.set_status(id, mode.map(|mode| mode & 0o777), modified),
            None => Ok(()),
        }
    }

    pub fn lookup(&self, slot: &DirSlot) -> Result<Entry> {
        if slot.hides_view
            && let Role::Group(group) = slot.directory.role(self.scope)?
            && link_named(self.transaction, &group, &slot.name)?.is_none()
        {
            return Err(Error::not_found());
        }

        slot.directory.lookup(self.scope, &slot.name)
    }

    /// The role of the entry in this slot, if there is one.
    pub(super) fn role_at(&self, slot: &DirSlot) -> Result<Option<Role>> {
        self.occupant(slot, |_, _| false)
    }

    /// As [`role_at`](Self::role_at), but also `None` for a view that `gives_way` to a new file of its name.
    pub(super) fn occupant(
        &self,
        slot: &DirSlot,
        gives_way: fn(&Self, &Entry) -> bool,
    ) -> Result<Option<Role>> {
        match self.lookup(slot) {
            Err(error) if error.is_absent() => Ok(None),
            Ok(entry) if gives_way(self, &entry) => Ok(None),
            found => found?.role(self.scope).map(Some),
        }
    }

    /// Looks the subject's name up again, after a change has put another entry there.
    pub(super) fn renew(&self, subject: &mut Subject) -> Result<()> {
        let entry = self.lookup(&(subject.slot)()?)?;
        subject.role = entry.role(self.scope)?;
        subject.renewed = Some(entry);
        Ok(())
    }

    /// The group that contains the slot. Fails unless its links may be changed.
    pub(super) fn group(&self, slot: &DirSlot) -> Result<Arc<GroupPath>> {
        match slot.directory.role(self.scope)? {
            Role::Group(group) | Role::ImportDir(group, _) => check_editable(group.id()).map(|()| group),
            _ => Err(Error::refused("this directory is a view")),
        }
    }

    pub(super) fn remove_link(&self, group: &GroupPath, name: &[u8]) -> Result<()> {
        self.remove_path(group.id(), &group.path_to(name))
    }

    /// Removes the link of `group` that has this path from the file's root.
    pub(super) fn remove_path(&self, group: ObjectId, path: &[Vec<u8>]) -> Result<()> {
        let (handle, name) = (self.transaction.group(group)?, path.last().ok_or(Error::not_found())?);
        if let Some(LinkTarget::Hard(address)) = handle.link(name)?
            && let Header { kind: Kind::Dataset, links: 1, .. } = handle.child(name)?
        {
            self.with_hooks(|hooks| hooks.removing(address, path))?;
        }
        (self.drop_cached)();
        self.transaction.unlink(group, name)
    }

    /// The present bytes of a file that can be written.
    pub fn content(&self, role: &Role) -> Result<Arc<dyn Content>> {
        match (role, role.array()) {
            (_, Some((recipe, format))) => ArrayFile { recipe, format }.open(self.scope),
            (Role::Attribute(owner, name), _) => {
                AttributeFile { owner: *owner, name: name.clone() }.open(self.scope)
            }
            _ => Ok(Arc::new(Vec::new())),
        }
    }

    /// An unlinked file, beside the HDF5 file if possible.
    pub fn temporary_file(&self) -> Result<File> {
        crate::import::temporary_file(self.transaction.main().path())
    }

    pub(super) fn operand(&self, role: &Role) -> Result<Operand> {
        let dataset = |id| self.transaction.dataset(id);
        Ok(match role {
            Role::Group(_) | Role::Datatype(_) | Role::Link => Operand::Link,
            Role::Dataset(object) => match dataset(object.id)? {
                dataset if is_plain(&dataset) => Operand::Plain,
                dataset => Operand::Dataset(values(&dataset)),
            },
            Role::Array(recipe, Format::Npy) if recipe.is_whole_dataset() => {
                Operand::Npy(values(&*dataset(recipe.object)?))
            }
            Role::Array(recipe, Format::Raw | Format::Npy)
                if recipe.attribute.is_none() && !recipe.is_derived() =>
            {
                Operand::Part(values(&*dataset(recipe.object)?))
            }
            Role::Array(..) if self.takes_values(role) => Operand::TextView,
            Role::Attribute(..) => Operand::Attribute,
            Role::Import(..) => Operand::Arriving,
            Role::Array(..)
            | Role::Attributes(_)
            | Role::Derived(_)
            | Role::View(_)
            | Role::ImportDir(..) => Operand::View,
        })
    }

    pub(super) fn inside(&self, slot: &DirSlot) -> Result<Inside> {
        Ok(match slot.directory.role(self.scope)? {
            Role::Group(_) | Role::ImportDir(..) => Inside::Group,
            Role::Attributes(_) => Inside::Attributes,
            _ => Inside::View,
        })
    }

    /// What a write to this file means. Fails unless its object can be written.
    pub(super) fn write_intent(&self, role: &Role) -> Result<Intent> {
        let operand = self.operand(role)?;
        if let (Some(id), false) = (role.object(), matches!(operand, Operand::View | Operand::Link)) {
            check_editable(id)?;
            let recipe = role.array().map(|(recipe, _)| recipe);
            if operand != Operand::Attribute
                && recipe.as_ref().is_none_or(|recipe| recipe.attribute.is_none())
            {
                self.transaction.dataset(id)?.check_writable()?;
            }
            if let (Operand::TextView, Some(recipe)) = (operand, recipe)
                && recipe.stored(self.scope)?.datatype().has_references()
            {
                // A reference cannot be made from its text.
                return Err(Error::refused("references cannot be written"));
            }
        }
        intent::write(operand)
    }

    /// Whether writing to this view's name makes a new plain file, which then hides the view. That holds for
    /// views of a plain file, since `report.csv` or `report@1` beside `report` are ordinary file names, and
    /// for those of [`Role::yields`].
    pub fn gives_way(&self, entry: &Entry) -> bool {
        let of = match (entry, entry.role(self.scope)) {
            (Entry::File(_), Ok(role)) if role.yields() => return true,
            (_, Ok(Role::Array(recipe, format)))
                if recipe.is_beside_its_dataset() && format != Format::Npy =>
            {
                recipe.object
            }
            (Entry::File(_), Ok(Role::View(Some(id)))) => id,
            _ => return false,
        };
        self.transaction.dataset(of).is_ok_and(|dataset| is_plain(&dataset))
    }
}

fn values(dataset: &Dataset) -> ValueForm {
    let datatype = dataset.handle().datatype();
    match dataset.space() {
        _ if !datatype.is_variable() => ValueForm::Fixed,
        Some(space) if datatype.class == Class::VarText || is_one_value(datatype, &space.shape) => {
            ValueForm::Text
        }
        _ => ValueForm::Json,
    }
}
