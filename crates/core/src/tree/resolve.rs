//! From a [`Recipe`] to its array, and to the way back from decoded values to stored ones.
//!
//! Plain slices, fields and frames are made here. A recipe that needs a convention goes to `derived`.

use std::sync::Arc;

use super::recipe::{Reading, Recipe, Step};
use super::{Scope, derived};
use crate::array::Array;
use crate::conventions::{self, Meaning, Object, Packer};
use crate::view;
use h5fs_base::error::Result;

/// Which convention, if any, turns the stored values into the array's.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Decoding {
    Nothing,
    /// A convention that h5fs can reverse.
    Packed,
    /// A convention that h5fs cannot reverse.
    Other,
}

impl Recipe {
    pub fn array(&self, scope: Scope) -> Result<Arc<dyn Array>> {
        if self.is_derived() {
            return Ok(derived::of(scope, self)?.array);
        }
        self.steps.iter().try_fold(self.stored(scope)?, |array, step| match step {
            Step::Slice(text) => view::slice(array, text),
            Step::Field(name) => view::field(array, name),
            Step::Frame(index) => view::frame(array, *index),
            Step::Table => Ok(array),
        })
    }

    /// As [`array`](Self::array), and records in `others` the objects that the array depends on.
    pub fn settle(&mut self, scope: Scope) -> Result<Arc<dyn Array>> {
        if !self.is_derived() {
            return self.array(scope);
        }
        let derived = derived::of(scope, self)?;
        self.others = derived.used;
        Ok(derived.array)
    }

    /// Runs `work` on the object and its meaning, if the array is decoded by a convention.
    fn with_meaning<T>(
        &self,
        scope: Scope,
        work: impl FnOnce(&Object, Meaning) -> Result<T>,
    ) -> Result<Option<T>> {
        let reader = scope.reader()?;
        let Some(object) = self.as_object(&reader).filter(|_| self.reading != Reading::Stored) else {
            return Ok(None);
        };
        conventions::decode(&object)?.map(|meaning| work(&object, meaning)).transpose()
    }

    /// Which convention decodes the array. Only for the recipe of a dataset.
    pub fn decoding(&self, scope: Scope) -> Result<Decoding> {
        let kind = |_: &Object, meaning: Meaning| {
            Ok(if meaning.can_be_packed() { Decoding::Packed } else { Decoding::Other })
        };
        Ok(self.with_meaning(scope, kind)?.unwrap_or(Decoding::Nothing))
    }

    /// The packer that turns decoded values back into stored elements. `None` if nothing is decoded.
    pub fn packer(&self, scope: Scope) -> Result<Option<Packer>> {
        self.with_meaning(scope, |object, meaning| meaning.packer(object))
    }
}
