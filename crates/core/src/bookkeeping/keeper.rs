//! The [`Keeper`], and its notes in the ledger. What the write path calls is in `attributes` and `events`.

use std::cell::{RefCell, RefMut};
use std::fmt::Display;
use std::sync::Arc;

use super::ledger::{Entry, Ledger};
use super::{BOOKS, Books, Handled};
use crate::catalog::File;
use h5fs_base::error::{Result, lossy};
use h5fs_base::model::Address;

/// What is about to change in an object.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Part {
    Attributes,
    Links,
}

/// Keeps the books of one file for one request. Paths are the names from the file's root.
pub struct Keeper<'a> {
    pub(super) file: &'a Arc<File>,
    pub(super) ledger: &'a RefCell<Ledger>,
    /// Called before each change, which may be to other objects than the request names.
    pub(super) will_change: &'a dyn Fn(Address, Part) -> Result<()>,
    pub(super) process: Option<u32>,
}

impl<'a> Keeper<'a> {
    pub fn new(
        file: &'a Arc<File>,
        ledger: &'a RefCell<Ledger>,
        will_change: &'a dyn Fn(Address, Part) -> Result<()>,
    ) -> Self {
        Self { file, ledger, will_change, process: None }
    }

    /// This keeper, for attributes that `process` sets. `is_copier` says that it copies them from other
    /// objects.
    pub fn for_process(&self, process: u32, is_copier: bool) -> Self {
        let keeper = Self { process: Some(process), ..*self };
        if is_copier {
            keeper.note_copier();
        }
        keeper
    }

    /// This keeper, for attributes that are known to be copies, such as those that `cp -a` sets on a `.npy`.
    pub fn for_copy(&self) -> Self {
        // A stand-in for the process: no real one has this number.
        self.for_process(u32::MAX, true)
    }

    /// The bookkeeping attributes that were set on an object and are not stored yet.
    pub fn noted_attributes(&self, object: Address) -> Vec<(Vec<u8>, Vec<u8>)> {
        self.entry(object).noted.clone().into_iter().collect()
    }

    /// The object's entry in the ledger. It borrows the ledger, so drop it before another call of the keeper.
    pub(super) fn entry(&self, object: Address) -> RefMut<'_, Entry> {
        RefMut::map(self.ledger.borrow_mut(), |ledger| ledger.entries.entry(object).or_default())
    }

    /// Logs what has become of an attribute that was accepted and is not stored.
    pub(super) fn warn(&self, object: Address, name: &[u8], fate: impl Display) {
        let path = self.entry(object).path.clone().unwrap_or_default().join(&b'/');
        log::warn!("/{}: attribute {} {fate}", lossy(&path), lossy(name));
    }

    /// Has a copied dataset [settled](Self::settle) again whenever a dimension scale arrives.
    pub(super) fn wait_for_scales(&self, dataset: Address) {
        self.ledger.borrow_mut().waiting.insert(dataset);
    }

    pub(super) fn note_copier(&self) {
        self.ledger.borrow_mut().copiers.extend(self.process);
    }

    pub(super) fn is_copier(&self, process: Option<u32>) -> bool {
        process.is_some_and(|process| self.ledger.borrow().copiers.contains(&process))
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
        first(|convention| convention.settle(self, dataset)).map(drop)
    }

    /// Whether an attribute is bookkeeping, which goes with the object rather than with its content.
    pub fn is_kept(&self, object: Address, name: &[u8]) -> Result<bool> {
        BOOKS.iter().try_fold(false, |kept, convention| Ok(kept || convention.keeps(self, object, name)?))
    }
}

/// Asks the conventions until one handles the request.
pub(super) fn first(ask: impl Fn(&dyn Books) -> Result<Handled>) -> Result<Handled> {
    for convention in BOOKS {
        if ask(convention)? == Handled::Yes {
            return Ok(Handled::Yes);
        }
    }
    Ok(Handled::No)
}
