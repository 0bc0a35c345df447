//! Choosing the type of a new attribute, which arrives as the bare bytes of an xattr.
//!
//! The choice is a *guess*. It is made again when more is known, as when the dataset gets its own type.

use super::keeper::Keeper;
use super::ledger::Guess;
use super::values::Value;
use super::{BOOKS, Untyped};
use crate::error::Result;
use crate::model::Address;
use crate::view;

/// The text of a new attribute is remembered up to this length. Only a lone number may read back differently
/// from how it was given, and none is this long.
const LONGEST_GUESS: usize = 256;

impl Keeper<'_> {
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
}
