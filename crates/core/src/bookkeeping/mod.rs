//! What other software expects of a file: dimension scales, netCDF-4 and PyTables.
//!
//! Such software stores its own metadata in attributes, and crashes or gives wrong answers if they do not match the
//! data. Each convention is one file that implements [`WriteHooks`]. The write path tells a [`HookCtx`] what
//! it does, and that calls each convention's hooks in turn.

mod attributes;
mod context;
mod events;
mod guessing;
mod netcdf;
mod parents;
mod pytables;
mod scales;
mod state;
#[cfg(test)]
mod tests;
mod values;

pub use context::HookCtx;
pub use netcdf::{DEFAULT_FLOAT, ONLY_A_DIMENSION, default_fill};
pub use state::HookState;

use crate::array::InMemory;
use crate::view;
use h5fs_base::error::{Error, Result};
use h5fs_base::model::Address;
use parents::Parents;
use values::NewAttr;

/// netCDF comes before dimension scales, as it has stricter rules for the same attributes.
const WRITE_HOOKS: [&dyn WriteHooks; 3] = [&netcdf::Netcdf, &scales::Scales, &pytables::PyTables];

/// Whether a convention has dealt with a request, or leaves it to the next.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Handled {
    Yes,
    No,
}

/// The text of an attribute that has no type yet.
#[derive(Clone, Copy)]
struct Untyped<'a> {
    name: &'a [u8],
    text: &'a [u8],
    /// Whether a program read the text from another attribute, rather than a person typing it.
    is_copied: bool,
}

impl Untyped<'_> {
    /// The value in the type that its text suggests. A version such as `1.10` is no number.
    fn inferred(self) -> InMemory {
        match self.is_copied || netcdf::is_named_as_text(self.name) {
            true => view::infer_attribute(self.text),
            false => view::infer_typed_attribute(self.text),
        }
    }
}

/// Each method does nothing for an object that does not follow the convention. A hook that only one
/// convention needs is a plain function, which `events` calls.
trait WriteHooks: Sync {
    /// Whether this attribute of this object is bookkeeping, which cannot be renamed.
    fn keeps(&self, ctx: &HookCtx, object: Address, name: &[u8]) -> Result<bool>;

    /// Sets a bookkeeping attribute, or refuses to. One that cannot be stored yet is kept in [`HookState`]
    /// for [`settle`](Self::settle).
    fn set(&self, ctx: &HookCtx, object: Address, name: &[u8], text: &[u8]) -> Result<Handled>;

    /// Removes a bookkeeping attribute with all that depends on it, or refuses to.
    fn remove(&self, ctx: &HookCtx, object: Address, name: &[u8]) -> Result<Handled>;

    /// The value of a new attribute, if the convention has a type for it.
    fn give_type(&self, ctx: &HookCtx, object: Address, attribute: Untyped) -> Result<Option<NewAttr>>;

    /// Stores those of a dataset's noted attributes that can now be stored.
    fn settle(&self, ctx: &HookCtx, dataset: Address) -> Result<Handled>;

    /// After a dataset was renamed.
    fn moved(&self, _ctx: &HookCtx, _dataset: Address, _from: &Parents, _to: &Parents) -> Result<()> {
        Ok(())
    }

    /// Before a dataset loses its last name.
    fn removing(&self, _ctx: &HookCtx, _dataset: Address, _from: &Parents) -> Result<()> {
        Ok(())
    }

    /// `new` has a copy of the attributes of `old`, and is about to take its name.
    fn replacing(&self, _ctx: &HookCtx, _old: Address, _new: Address) -> Result<()> {
        Ok(())
    }

    /// `copy` has the data and the attributes of `original`, which stays.
    fn copied(&self, _ctx: &HookCtx, _original: Address, _copy: Address) -> Result<()> {
        Ok(())
    }
}

/// Whether a copy of an object would lose its meaning without an attribute of this name.
pub fn is_essential(name: &[u8]) -> bool {
    [&scales::NAMES[..], &netcdf::NAMES, &pytables::NAMES].iter().any(|names| names.contains(&name))
}

/// Whether an attribute of this name says what a dataset is as a whole, and so is wrong for a slice of it.
pub fn is_of_the_whole(name: &[u8]) -> bool {
    is_derived(name) || (is_essential(name) && name != netcdf::FILL_VALUE)
}

/// Whether an attribute of this name holds references that a copy recreates from their paths.
pub fn is_by_path(name: &[u8]) -> bool {
    [scales::SCALES, scales::USERS].contains(&name)
}

/// Whether a copy does without an attribute of this name, as h5fs derives it from others.
pub fn is_derived(name: &[u8]) -> bool {
    name == scales::USERS
}

fn kept_by(software: &str) -> Error {
    Error::refused(format!("{software} relies on it, and h5fs keeps it up to date"))
}
