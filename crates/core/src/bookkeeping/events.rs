//! What the write path tells the conventions about objects: each method is one kind of change.

use super::context::HookCtx;
use super::state::ObjectState;
use super::{WRITE_HOOKS, WriteHooks, netcdf, pytables, scales};
use h5fs_base::error::Result;
use h5fs_base::model::{Address, Dataspace, Datatype, Elements};

impl HookCtx<'_> {
    /// Call this for each new object. A dataset then counts as a plain file until it is [`typed`](Self::typed).
    pub fn created(&self, object: Address, path: Vec<Vec<u8>>) -> Result<()> {
        let is_untyped = self.is_dataset(object)?;
        *self.entry(object) = ObjectState { path: Some(path), is_untyped, ..ObjectState::default() };
        Ok(())
    }

    /// The element that a new dataset should read as where it is unwritten, if that is not zero.
    /// `old` is the dataset whose attributes it will get.
    pub fn fill_value(&self, old: Address, datatype: &Datatype) -> Result<Option<Elements>> {
        netcdf::fill_value(self, old, datatype)
    }

    /// Call this when `new` has a copy of the attributes of `old`, just before it takes that name.
    pub fn replacing(&self, old: Address, new: Address) -> Result<()> {
        each(|hooks| hooks.replacing(self, old, new))?;
        self.take_over_notes(old, new);
        Ok(())
    }

    /// Passes what is known of a copy in progress on to the object that takes its place.
    pub fn take_over_notes(&self, old: Address, new: Address) {
        let mut state = self.state.borrow_mut();
        state.waiting.remove(&old);
        let ObjectState { is_arriving, noted, guesses, expected, .. } =
            state.entries.remove(&old).unwrap_or_default();
        let entry = state.entries.entry(new).or_default();
        entry.is_arriving |= is_arriving;
        entry.noted.extend(noted);
        entry.guesses.extend(guesses);
        entry.expected.extend(expected);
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
        *self.entry(copy) = ObjectState { path: Some(path), ..ObjectState::default() };
        each(|hooks| hooks.copied(self, original, copy))
    }

    /// Call this before appending rows, so that the rows and the bookkeeping that follows can be rolled back
    /// together.
    pub fn growing(&self, dataset: Address) -> Result<()> {
        if self.has_class(dataset)? { pytables::growing(self, dataset) } else { Ok(()) }
    }

    /// Call this after changing a dataset's values or shape.
    pub fn data_changed(&self, dataset: Address) -> Result<()> {
        if self.has_class(dataset)? { pytables::data_changed(self, dataset) } else { Ok(()) }
    }

    /// Call this before making a hard or soft link. A soft one may lead to no object.
    pub fn check_link(&self, object: Option<Address>, path: &[Vec<u8>]) -> Result<()> {
        let Some(object) = object else { return netcdf::refuse_if_marked(self, "a link that leads nowhere") };
        self.parents_at(path)?.map_or(Ok(()), |to| netcdf::check_link(self, object, &to))
    }

    /// Call this before moving an object to another group.
    pub fn check_move(&self, object: Address, path: &[Vec<u8>]) -> Result<()> {
        self.parents_at(path)?.map_or(Ok(()), |to| netcdf::check_move(self, object, &to))
    }

    /// Call this after renaming a dataset or a named datatype, and after making the latter.
    pub fn moved(&self, dataset: Address, from: &[Vec<u8>], to: &[Vec<u8>]) -> Result<()> {
        self.entry(dataset).path = Some(to.to_vec());
        let (Some(from), Some(to)) = (self.parents_at(from)?, self.parents_at(to)?) else { return Ok(()) };
        each(|hooks| hooks.moved(self, dataset, &from, &to))
    }

    /// Call this before a dataset loses its last name.
    pub fn removing(&self, dataset: Address, path: &[Vec<u8>]) -> Result<()> {
        if let Some(from) = self.parents_at(path)? {
            each(|hooks| hooks.removing(self, dataset, &from))?;
        }
        let mut state = self.state.borrow_mut();
        state.waiting.remove(&dataset);
        state.entries.remove(&dataset);
        Ok(())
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
        let has_scales = self.open(dataset).scales()?.iter().any(|axis| !axis.is_empty());
        Ok(has_scales || !netcdf::dependents(self, dataset)?.is_empty())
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
}

fn each(tell: impl Fn(&dyn WriteHooks) -> Result<()>) -> Result<()> {
    WRITE_HOOKS.into_iter().try_for_each(tell)
}
