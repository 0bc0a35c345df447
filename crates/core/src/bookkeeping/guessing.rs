//! Choosing the type of a new attribute, which arrives as the bare bytes of an xattr.
//!
//! A copy from another mount says what type it had. Any other choice is a *guess*. It is made again
//! when more is known, as when the dataset gets its own type.

use super::context::HookCtx;
use super::state::Guess;
use super::values::NewAttr;
use super::{Untyped, WRITE_HOOKS, netcdf};
use crate::view;
use h5fs_base::error::{Result, lossy};
use h5fs_base::model::{Address, Attribute, AttributeType, StoredAs};

impl HookCtx<'_> {
    /// Announces the types of the attributes that this process copies to an object. Some may be there already.
    pub fn expect(&self, object: Address, types: &[AttributeType]) -> Result<()> {
        let expected = types.iter().map(|it| (it.name.clone(), (self.process, it.clone())));
        self.entry(object).expected = expected.collect();
        self.guess_again(object)?;
        for AttributeType { name, .. } in types {
            if let Some(text) = self.text(object, name)?
                && !self.is_kept(object, name)?
                && let Some(value) = self.as_expected(object, name, &text, self.process)?
            {
                self.put_exact(object, name, &value)?;
            }
        }
        Ok(())
    }

    /// An attribute that was [expected](Self::expect) and has not been set. Nothing is expected afterwards.
    pub fn missing_attribute(&self, object: Address) -> Result<Option<Vec<u8>>> {
        let expected = std::mem::take(&mut self.entry(object).expected);
        for name in expected.into_keys().filter(|name| !super::is_of_the_whole(name)) {
            if !self.has(object, &name)? {
                return Ok(Some(name));
            }
        }
        Ok(None)
    }

    /// The value of a copied attribute in its original's type. `None` if no type is expected, if the text has been
    /// changed so that it no longer fits, or if the file's software could not open it then.
    pub(super) fn as_expected(
        &self,
        object: Address,
        name: &[u8],
        text: &[u8],
        process: Option<u32>,
    ) -> Result<Option<NewAttr>> {
        let expected =
            self.entry(object).expected.get(name).filter(|(copier, _)| *copier == process).cloned();
        let Some((_, AttributeType { datatype: encoded, shape, .. })) = expected else { return Ok(None) };
        let datatype = self.open(object).decode_type(&encoded)?;
        let elements = match &shape {
            None => text.is_empty().then(Default::default),
            Some(shape) => {
                let parsed = view::parse_attribute(text, &datatype, shape).ok();
                parsed.filter(|it| it.datatype == datatype).map(|it| it.elements)
            }
        };
        let attribute = elements.map(|elements| Attribute { datatype, shape, elements });
        Ok(match attribute {
            Some(attribute) if netcdf::allows(self, object, &attribute)? => {
                self.entry(object).expected.remove(name);
                Some(NewAttr { attribute, stored_as: StoredAs::Exactly(encoded) })
            }
            _ => None,
        })
    }

    /// Chooses the types of an object's new attributes again, now that more is known of it or of the file.
    pub(super) fn guess_again(&self, object: Address) -> Result<()> {
        let guesses = self.entry(object).guesses.clone();
        for (name, Guess { text, process }) in guesses {
            let Some(present) = self.text(object, &name)? else { continue };
            let text = text.unwrap_or(present);
            match self.as_expected(object, &name, &text, process)? {
                Some(value) => self.put_exact(object, &name, &value),
                None => self.put_guess(object, &name, &text, process),
            }
            .map_err(|error| error.about(format_args!("attribute {}", lossy(&name))))?;
        }
        Ok(())
    }

    pub(super) fn put_exact(&self, object: Address, name: &[u8], value: &NewAttr) -> Result<()> {
        self.put(object, name, value)?;
        self.entry(object).guesses.remove(name);
        Ok(())
    }

    /// Stores a new attribute in the type that a convention gives it, or else in one that suits the text.
    pub(super) fn put_guess(
        &self,
        object: Address,
        name: &[u8],
        text: &[u8],
        process: Option<u32>,
    ) -> Result<()> {
        let value = self.guess(object, Untyped { name, text, is_copied: self.is_copier(process) })?;
        self.put(object, name, &value)?;
        let text = (view::stored_attribute_bytes(value.attribute) != text).then(|| text.to_vec());
        self.entry(object).guesses.insert(name.to_vec(), Guess { text, process });
        Ok(())
    }

    fn guess(&self, object: Address, attribute: Untyped) -> Result<NewAttr> {
        for hooks in WRITE_HOOKS {
            if let Some(value) = hooks.give_type(self, object, attribute)? {
                return Ok(value);
            }
        }
        Ok(attribute.inferred().into())
    }
}
