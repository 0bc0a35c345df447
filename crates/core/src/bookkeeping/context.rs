//! The [`HookCtx`]: the hooks' access to the file and to their state. `attributes` and `events` have the rest.

use std::cell::{RefCell, RefMut};
use std::fmt::Display;

use super::state::{HookState, ObjectState};
use super::{Handled, WRITE_HOOKS, WriteHooks};
use crate::catalog::{DatasetHandle, ObjectHandle};
use crate::volume::{ObjectId, Transaction};
use h5fs_base::error::{Result, lossy};
use h5fs_base::model::{Address, Dataspace, Datatype, Kind};

/// Runs the write hooks on one file for one request. Paths are the names from the file's root.
pub struct HookCtx<'a> {
    pub(super) transaction: &'a Transaction<'a>,
    pub(super) state: &'a RefCell<HookState>,
    pub(super) process: Option<u32>,
}

impl<'a> HookCtx<'a> {
    pub fn new(transaction: &'a Transaction<'a>, state: &'a RefCell<HookState>) -> Self {
        Self { transaction, state, process: None }
    }

    /// The context for attributes that `process` sets. `is_copier` says that it copies them from other objects.
    pub fn for_process(&self, process: u32, is_copier: bool) -> Self {
        let ctx = Self { process: Some(process), ..*self };
        if is_copier {
            ctx.note_copier();
        }
        ctx
    }

    /// The context for attributes that are known to be copies, such as those that `cp -a` sets on a `.npy`.
    pub fn for_copy(&self) -> Self {
        // No real process has this id.
        self.for_process(u32::MAX, true)
    }

    /// The bookkeeping attributes that were set on an object and are not stored yet.
    pub fn noted_attributes(&self, object: Address) -> Vec<(Vec<u8>, Vec<u8>)> {
        self.entry(object).noted.clone().into_iter().collect()
    }

    /// Scales refer to each other by address, and only within one file, so objects go by their addresses here.
    pub(super) fn id(&self, object: Address) -> ObjectId {
        self.transaction.id_at(object)
    }

    pub(super) fn open(&self, object: Address) -> ObjectHandle {
        ObjectHandle::open(self.transaction.main(), object)
    }

    pub(super) fn open_to_change(&self, object: Address) -> Result<ObjectHandle> {
        self.entry(object).has_no_class = false;
        self.transaction.edit(self.id(object))
    }

    pub(super) fn root(&self) -> Result<Address> {
        Ok(self.transaction.main().root()?.address)
    }

    pub(super) fn is_dataset(&self, object: Address) -> Result<bool> {
        Ok(self.open(object).header()?.kind == Kind::Dataset)
    }

    /// A dataset's type and dataspace. A null dataspace is given as a scalar.
    pub(super) fn form(&self, dataset: Address) -> Result<(Datatype, Dataspace)> {
        let dataset = DatasetHandle::open(self.transaction.main(), dataset)?;
        Ok((dataset.datatype().clone(), dataset.space()?.unwrap_or_else(|| Dataspace::fixed(&[]))))
    }

    /// The type of a dataset, unless it is a plain file that may yet get another.
    pub(super) fn final_type(&self, object: Address) -> Result<Option<Datatype>> {
        let is_final = !self.entry(object).is_untyped && self.is_dataset(object)?;
        is_final.then(|| Ok(self.form(object)?.0)).transpose()
    }

    /// This borrows the whole [`HookState`], so drop it before calling another method.
    pub(super) fn entry(&self, object: Address) -> RefMut<'_, ObjectState> {
        RefMut::map(self.state.borrow_mut(), |state| state.entries.entry(object).or_default())
    }

    /// Logs what has become of an attribute that was accepted and is not stored.
    pub(super) fn warn(&self, object: Address, name: &[u8], outcome: impl Display) {
        let path = self.entry(object).path.clone().unwrap_or_default().join(&b'/');
        log::warn!("/{}: attribute {} {outcome}", lossy(&path), lossy(name));
    }

    /// Makes [`settle`](Self::settle) run again for a copied dataset whenever a dimension scale arrives.
    pub(super) fn wait_for_scales(&self, dataset: Address) {
        self.state.borrow_mut().waiting.insert(dataset);
    }

    pub(super) fn note_copier(&self) {
        self.state.borrow_mut().copiers.extend(self.process);
    }

    pub(super) fn is_copier(&self, process: Option<u32>) -> bool {
        process.is_some_and(|process| self.state.borrow().copiers.contains(&process))
    }

    pub(super) fn noted(&self, object: Address, name: &[u8]) -> Option<Vec<u8>> {
        self.entry(object).noted.get(name).cloned()
    }

    /// Notes a bookkeeping attribute of a dataset, and stores what can be stored.
    pub(super) fn note(&self, dataset: Address, name: &[u8], text: &[u8]) -> Result<()> {
        let is_copied = self.is_copier(self.process);
        let mut entry = self.entry(dataset);
        entry.noted.insert(name.to_vec(), text.to_vec());
        entry.is_arriving |= entry.is_untyped || is_copied;
        if entry.is_untyped {
            return Ok(());
        }
        drop(entry);
        self.settle(dataset).inspect_err(|_| drop(self.entry(dataset).noted.remove(name)))
    }

    pub(super) fn settle(&self, dataset: Address) -> Result<()> {
        first(|hooks| hooks.settle(self, dataset)).map(drop)
    }

    /// Whether an attribute is bookkeeping, which goes with the object rather than with its content.
    pub fn is_kept(&self, object: Address, name: &[u8]) -> Result<bool> {
        WRITE_HOOKS.iter().try_fold(false, |kept, hooks| Ok(kept || hooks.keeps(self, object, name)?))
    }
}

/// Asks the conventions until one handles the request.
pub(super) fn first(ask: impl Fn(&dyn WriteHooks) -> Result<Handled>) -> Result<Handled> {
    for hooks in WRITE_HOOKS {
        if ask(hooks)? == Handled::Yes {
            return Ok(Handled::Yes);
        }
    }
    Ok(Handled::No)
}
