//! Reading and changing attributes. Each convention may take over a change, or refuse it.

use super::context::{HookCtx, first};
use super::values::NewAttr;
use super::{Handled, netcdf, pytables};
use crate::array::InMemory;
use crate::view;
use h5fs_base::error::{Error, Result};
use h5fs_base::model::{Address, Attribute, Class, Padding, StoredAs};

impl HookCtx<'_> {
    /// Sets an attribute from the bytes of an xattr. One that exists keeps its type, unless a copy brings its own.
    pub fn set_attribute(&self, object: Address, name: &[u8], text: &[u8]) -> Result<()> {
        let present = self.open(object).attribute(name)?;
        let exact = self.as_expected(object, name, text, self.process)?;
        // Tools that copy xattrs also set those that are right already, which must not be refused.
        if present.clone().map(view::stored_attribute_bytes).is_some_and(|present| present == text)
            && (exact.is_none() || self.is_kept(object, name)?)
        {
            return Ok(());
        }
        if first(|hooks| hooks.set(self, object, name, text))? == Handled::Yes {
            return Ok(());
        }
        if let Some(exact) = exact {
            return self.put_exact(object, name, &exact);
        }
        let Some(present) = present else { return self.put_guess(object, name, text, self.process) };
        let InMemory { datatype, shape, elements } = self.parse_as(object, present, text)?;
        self.entry(object).guesses.remove(name);
        self.open_to_change(object)?.set_attribute(name, &datatype, &shape, &elements)
    }

    /// Gives an attribute its first value, in place of the empty one that [`reserve_attribute`] stored.
    ///
    /// [`reserve_attribute`]: Self::reserve_attribute
    pub fn fill_attribute(&self, object: Address, name: &[u8], text: &[u8]) -> Result<()> {
        let reserved = self.open(object).attribute(name)?;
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
        self.put(object, name, &NewAttr::terminated_text(b"")?)
    }

    pub fn remove_attribute(&self, object: Address, name: &[u8]) -> Result<()> {
        if first(|hooks| hooks.remove(self, object, name))? == Handled::No {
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
        let guess = self.entry(object).guesses.get(name).cloned();
        if guess.is_some() || super::is_essential(new_name) || self.is_kept(object, new_name)? {
            let (given, process) = guess.map_or((None, None), |guess| (guess.text, guess.process));
            let text = given.or(self.text(object, name)?).unwrap_or_default();
            Self { process, ..*self }.set_attribute(object, new_name, &text)?;
        } else {
            let handle = self.open_to_change(object)?;
            handle.copy_attribute(name, &handle, new_name)?;
        }
        self.remove_attribute(object, name)
    }

    pub(super) fn has(&self, object: Address, name: &[u8]) -> Result<bool> {
        self.open(object).has_attribute(name)
    }

    /// An attribute's value as an xattr.
    pub(super) fn text(&self, object: Address, name: &[u8]) -> Result<Option<Vec<u8>>> {
        Ok(self.open(object).attribute(name)?.map(view::stored_attribute_bytes))
    }

    /// Stores an attribute with this very type, in place of any of that name. No convention is asked.
    pub(super) fn put(&self, object: Address, name: &[u8], value: &NewAttr) -> Result<()> {
        let is_exact = matches!(value.stored_as, StoredAs::Exactly(_));
        if !is_exact && self.open(object).attribute(name)?.as_ref() == Some(&value.attribute) {
            return Ok(());
        }
        self.open_to_change(object)?.create_attribute(name, &value.attribute, value.stored_as.clone())
    }

    /// Removes those of these attributes that the object has. No convention is asked.
    pub(super) fn strip(&self, object: Address, names: &[&[u8]]) -> Result<()> {
        for name in names {
            if self.has(object, name)? {
                self.open_to_change(object)?.remove_attribute(name)?;
            }
        }
        Ok(())
    }

    /// Parses `text` in the type and shape of the `present` attribute. A fixed string grows if the text does
    /// not fit.
    fn parse_as(&self, object: Address, present: Attribute, text: &[u8]) -> Result<InMemory> {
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
}
