//! What the write path calls: each method is one kind of change, which it puts to every convention.

use std::cell::{RefCell, RefMut};
use std::fmt::Display;
use std::sync::Arc;

use super::ledger::{Entry, Guess, Ledger};
use super::values::Value;
use super::{BOOKS, Books, Handled, Linking, Untyped, netcdf, pytables, scales};
use crate::array::Memory;
use crate::catalog::File;
use crate::error::{Error, Result, lossy};
use crate::model::{Address, Attribute, Class, Dataspace, Datatype, Elements, Padding};
use crate::view;

/// The text of a new attribute is remembered up to this length. Only a lone number may read back differently
/// from how it was given, and none is this long.
const LONGEST_GUESS: usize = 256;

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

    /// Sets an attribute from the bytes of an xattr. One that exists keeps its type.
    pub fn set_attribute(&self, object: Address, name: &[u8], text: &[u8]) -> Result<()> {
        let present = self.open(object)?.attribute(name)?;
        // Tools that copy xattrs also set those that are right already, which must not be refused.
        if present.clone().map(view::stored_attribute_bytes).is_some_and(|present| present == text) {
            return Ok(());
        }
        if first(|convention| convention.set(self, object, name, text))? == Handled::Yes {
            return Ok(());
        }
        let Some(present) = present else { return self.add_attribute(object, name, text) };
        let Memory { datatype, shape, elements } = self.parse_as(object, present, text)?;
        self.entry(object).guesses.remove(name);
        self.open_to_change(object)?.set_attribute(name, &datatype, &shape, &elements)
    }

    /// Gives an attribute its first value, in place of the empty one that [`reserve_attribute`] stored.
    ///
    /// [`reserve_attribute`]: Self::reserve_attribute
    pub fn fill_attribute(&self, object: Address, name: &[u8], text: &[u8]) -> Result<()> {
        let reserved = self.open(object)?.attribute(name)?;
        self.strip(object, &[name])?;
        self.set_attribute(object, name, text).or_else(|error| {
            if let Some(reserved) = reserved {
                self.open_to_change(object)?.create_attribute(name, &reserved, Default::default())?;
            }
            Err(error)
        })
    }

    /// Makes an empty attribute, for a file under `.attrs/` that has been created and not yet written.
    pub fn reserve_attribute(&self, object: Address, name: &[u8]) -> Result<()> {
        if self.is_kept(object, name)? {
            return Err(Error::refused("it cannot be empty even for a moment; set it as an xattr"));
        }
        self.put(object, name, &Value::terminated_text(b"")?)
    }

    pub fn remove_attribute(&self, object: Address, name: &[u8]) -> Result<()> {
        if first(|convention| convention.remove(self, object, name))? == Handled::No {
            self.strip(object, &[name])?;
        }
        self.entry(object).guesses.remove(name);
        Ok(())
    }

    /// `new_name` must not exist. The attribute keeps its type, unless a convention has one for the new name.
    pub fn rename_attribute(&self, object: Address, name: &[u8], new_name: &[u8]) -> Result<()> {
        if self.is_kept(object, name)? {
            return Err(Error::refused("the software that wrote the file relies on its name"));
        }
        let was_guessed = self.entry(object).guesses.contains_key(name);
        if was_guessed || super::is_essential(new_name) || self.is_kept(object, new_name)? {
            self.set_attribute(object, new_name, &self.text(object, name)?.unwrap_or_default())?;
        } else {
            let handle = self.open_to_change(object)?;
            handle.copy_attribute(name, &handle, new_name)?;
        }
        self.remove_attribute(object, name)
    }

    /// The bookkeeping attributes that were set on an object and are not stored yet.
    pub fn noted_attributes(&self, object: Address) -> Vec<(Vec<u8>, Vec<u8>)> {
        self.entry(object).noted.clone().into_iter().collect()
    }

    /// Call this for each new object. A dataset then counts as a plain file until it is [`typed`](Self::typed).
    pub fn created(&self, object: Address, path: Vec<Vec<u8>>) -> Result<()> {
        let is_untyped = self.is_dataset(object)?;
        *self.entry(object) = Entry { path: Some(path), is_untyped, ..Entry::default() };
        Ok(())
    }

    /// The element that a new dataset should read as where it is unwritten, if that is not zero.
    /// `old` is the dataset whose attributes it will get.
    pub fn fill_value(&self, old: Address, datatype: &Datatype) -> Result<Option<Elements>> {
        netcdf::fill_value(self, old, datatype)
    }

    /// Call this when `new` has a copy of the attributes of `old`, just before it takes that name.
    pub fn replacing(&self, old: Address, new: Address) -> Result<()> {
        each(|convention| convention.replacing(self, old, new))?;
        let mut ledger = self.ledger.borrow_mut();
        ledger.waiting.remove(&old);
        let Entry { is_arriving, noted, guesses, .. } = ledger.entries.remove(&old).unwrap_or_default();
        let entry = ledger.entries.entry(new).or_default();
        entry.is_arriving |= is_arriving;
        entry.noted.extend(noted);
        entry.guesses.extend(guesses);
        Ok(())
    }

    /// Call this when a dataset has its name, and the type that it is meant to have.
    pub fn typed(&self, dataset: Address) -> Result<()> {
        self.entry(dataset).is_untyped = false;
        self.guess_again(dataset)?;
        if self.entry(dataset).noted.is_empty() { Ok(()) } else { self.settle(dataset) }
    }

    /// Call this when a copied file is closed and has not become a typed dataset. It logs the bookkeeping
    /// that is left out.
    pub fn stays_plain(&self, dataset: Address) {
        if self.entry(dataset).is_untyped {
            for (name, _) in self.noted_attributes(dataset) {
                self.warn(dataset, &name, "is left out while this is a plain file");
            }
        }
    }

    /// Call this after libhdf5 has copied a dataset within the file.
    pub fn copied(&self, original: Address, copy: Address, path: Vec<Vec<u8>>) -> Result<()> {
        *self.entry(copy) = Entry { path: Some(path), ..Entry::default() };
        each(|convention| convention.copied(self, original, copy))
    }

    /// Call this before appending rows, so that the rows and the bookkeeping that follows can be rolled back
    /// together.
    pub fn growing(&self, dataset: Address) -> Result<()> {
        if !self.has_class(dataset)? {
            return Ok(());
        }
        each(|convention| convention.growing(self, dataset))
    }

    /// Call this after changing a dataset's values or shape.
    pub fn data_changed(&self, dataset: Address) -> Result<()> {
        if !self.has_class(dataset)? {
            return Ok(());
        }
        each(|convention| convention.data_changed(self, dataset))
    }

    /// Call this before making a hard or soft link. A soft one may lead to no object.
    pub fn check_link(&self, object: Option<Address>, path: &[Vec<u8>]) -> Result<()> {
        let Some(object) = object else { return netcdf::check_dangling_link(self) };
        let Some(to) = self.place_at(path)? else { return Ok(()) };
        each(|convention| convention.check_link(self, object, &to, Linking::AnotherName))
    }

    /// Call this before moving an object to another group.
    pub fn check_move(&self, object: Address, path: &[Vec<u8>]) -> Result<()> {
        let Some(to) = self.place_at(path)? else { return Ok(()) };
        each(|convention| convention.check_link(self, object, &to, Linking::Rename))
    }

    /// Call this after renaming a dataset.
    pub fn moved(&self, dataset: Address, from: &[Vec<u8>], to: &[Vec<u8>]) -> Result<()> {
        self.entry(dataset).path = Some(to.to_vec());
        let (Some(from), Some(to)) = (self.place_at(from)?, self.place_at(to)?) else { return Ok(()) };
        each(|convention| convention.moved(self, dataset, &from, &to))
    }

    /// Call this before a dataset loses its last name.
    pub fn removing(&self, dataset: Address, path: &[Vec<u8>]) -> Result<()> {
        if let Some(from) = self.place_at(path)? {
            each(|convention| convention.removing(self, dataset, &from))?;
        }
        let mut ledger = self.ledger.borrow_mut();
        ledger.waiting.remove(&dataset);
        ledger.entries.remove(&dataset);
        Ok(())
    }
}

impl Keeper<'_> {
    /// The object's entry in the ledger. It borrows the ledger, so drop it before another call of the keeper.
    pub(super) fn entry(&self, object: Address) -> RefMut<'_, Entry> {
        RefMut::map(self.ledger.borrow_mut(), |ledger| ledger.entries.entry(object).or_default())
    }

    /// Logs what has become of an attribute that was accepted and is not stored.
    pub(super) fn warn(&self, object: Address, name: &[u8], fate: impl Display) {
        let path = self.entry(object).path.clone().unwrap_or_default().join(&b'/');
        log::warn!("/{}: attribute {} {fate}", lossy(&path), lossy(name));
    }

    /// Has a copied dataset [settled](Self::settle) again whenever a dimension scale arrives. `name` is the
    /// attribute that waits.
    pub(super) fn wait_for_scales(&self, dataset: Address, name: &[u8]) {
        self.ledger.borrow_mut().waiting.insert(dataset);
        if !std::mem::replace(&mut self.entry(dataset).is_logged, true) {
            self.warn(dataset, name, "is left out until dimension scales that fit are copied too");
        }
    }

    /// Whether the dataset has a `CLASS` attribute. Every write asks this, so a no is remembered.
    fn has_class(&self, dataset: Address) -> Result<bool> {
        let entry = self.entry(dataset);
        if entry.is_untyped || entry.has_no_class {
            return Ok(false);
        }
        drop(entry);
        let has_class = self.has(dataset, scales::CLASS)?;
        self.entry(dataset).has_no_class = !has_class;
        Ok(has_class)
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

    /// Stores a new attribute in the type that a convention gives it, or else in one that suits the text.
    pub(super) fn add_attribute(&self, object: Address, name: &[u8], text: &[u8]) -> Result<()> {
        self.put(object, name, &self.guess(object, name, text, self.process)?)?;
        let guess =
            Guess { text: (text.len() <= LONGEST_GUESS).then(|| text.to_vec()), process: self.process };
        self.entry(object).guesses.insert(name.to_vec(), guess);
        Ok(())
    }

    /// Chooses the types of an object's new attributes again, now that more is known of it or of the file.
    pub(super) fn guess_again(&self, object: Address) -> Result<()> {
        let guesses = self.entry(object).guesses.clone();
        for (name, Guess { text, process }) in guesses {
            let Some(present) = self.text(object, &name)? else { continue };
            match self.guess(object, &name, &text.unwrap_or(present), process) {
                Ok(value) => self.put(object, &name, &value)?,
                // An attribute of the wrong type would harm readers, and failing here would lose the whole
                // dataset. So it is dropped.
                Err(error) if error.errno() == libc::EINVAL => {
                    self.strip(object, &[&name])?;
                    self.warn(object, &name, format_args!("is left out: {error}"));
                }
                Err(error) => return Err(error),
            }
        }
        Ok(())
    }

    fn guess(&self, object: Address, name: &[u8], text: &[u8], process: Option<u32>) -> Result<Value> {
        let attribute = Untyped { name, text, is_copied: self.is_copier(process) };
        for convention in BOOKS {
            if let Some(value) = convention.give_type(self, object, attribute)? {
                return Ok(value);
            }
        }
        Ok(view::infer_attribute(text).into())
    }

    /// Whether an attribute is bookkeeping, which goes with the object rather than with its content.
    pub fn is_kept(&self, object: Address, name: &[u8]) -> Result<bool> {
        BOOKS.iter().try_fold(false, |kept, convention| Ok(kept || convention.keeps(self, object, name)?))
    }

    /// Parses `text` in the type and shape of the `present` attribute. A fixed string grows if the text does
    /// not fit.
    fn parse_as(&self, object: Address, present: Attribute, text: &[u8]) -> Result<Memory> {
        let Attribute { mut datatype, shape, elements } = present;
        let shape = match (shape, &datatype.class) {
            (Some(shape), _) => shape,
            // This is how netCDF and PyTables store an empty string.
            (None, Class::Text { .. }) => Vec::new(),
            (None, _) => return Err(Error::invalid("its dataspace is null, so it has no room for a value")),
        };
        let mut value = view::parse_attribute(text, &datatype, &shape)?;
        let is_full = |element: &[u8], size: usize| element.get(size - 1).is_some_and(|&last| last != 0);
        let any_full = |bytes: &[u8], size| bytes.chunks(size).any(|element| is_full(element, size));
        // The old string ended in a NUL, and a C program may rely on that, so make room for one.
        if datatype.class == (Class::Text { stored: Padding::Terminated })
            && any_full(&value.elements.bytes, value.datatype.size)
            && !any_full(&elements.bytes, datatype.size)
            && !netcdf::applies(self, object)?
            && !pytables::applies(self, object)?
        {
            datatype.size = value.datatype.size + 1;
            value = view::parse_attribute(text, &datatype, &shape)?;
        }
        Ok(value)
    }

    /// Whether a dataset can take this shape and still match its dimension scales, or the variables that use
    /// it as one.
    pub fn may_resize(&self, dataset: Address, shape: &[u64]) -> Result<bool> {
        let Dataspace { shape: present, maxshape } = self.form(dataset)?.1;
        let mut axes = shape.iter().zip(present).zip(maxshape);
        let only_unlimited = axes.all(|((&new, old), most)| new == old || most.is_none());
        Ok(only_unlimited || !self.is_tied(dataset)?)
    }

    /// Whether a dataset has dimension scales, or is one that is in use.
    pub fn is_tied(&self, dataset: Address) -> Result<bool> {
        let has_scales = self.open(dataset)?.scales()?.iter().any(|axis| !axis.is_empty());
        Ok(has_scales || !netcdf::dependents(self, dataset)?.is_empty())
    }
}

fn each(tell: impl Fn(&dyn Books) -> Result<()>) -> Result<()> {
    BOOKS.into_iter().try_for_each(tell)
}

/// Asks the conventions until one handles the request.
fn first(ask: impl Fn(&dyn Books) -> Result<Handled>) -> Result<Handled> {
    for convention in BOOKS {
        if ask(convention)? == Handled::Yes {
            return Ok(Handled::Yes);
        }
    }
    Ok(Handled::No)
}
