//! Where a view's array comes from: a dataset or an attribute, and the selections made from it.

use std::sync::Arc;

use crate::array::{Array, Memory};
use crate::catalog::Attribute;
use crate::error::{Error, Result};
use crate::view;
use crate::volume::{ObjectId, Snapshot};

/// How to get an array from the file. It holds no data, so it outlasts any change.
#[derive(Clone, Debug)]
pub struct Recipe {
    pub object: ObjectId,
    /// Without this, the object is a dataset.
    pub attribute: Option<Vec<u8>>,
    pub steps: Vec<Step>,
}

#[derive(Clone, Debug)]
pub enum Step {
    Slice(Vec<u8>),
    Field(Vec<u8>),
    Frame(u64),
}

impl Recipe {
    pub fn dataset(object: ObjectId) -> Self {
        Self { object, attribute: None, steps: Vec::new() }
    }

    pub fn is_whole_dataset(&self) -> bool {
        self.attribute.is_none() && self.steps.is_empty()
    }

    /// Whether its name is in the dataset's own directory, and not under `.attrs/`, `.fields/` or `.frames/`.
    pub fn is_beside_its_dataset(&self) -> bool {
        self.attribute.is_none() && self.steps.iter().all(|step| matches!(step, Step::Slice(_)))
    }

    pub fn then(mut self, step: Step) -> Self {
        self.steps.push(step);
        self
    }

    pub fn array(&self, snapshot: &Snapshot) -> Result<Arc<dyn Array>> {
        let base: Arc<dyn Array> = match &self.attribute {
            None => snapshot.dataset(self.object)?.array(),
            Some(name) => {
                let attribute = snapshot.object(self.object)?.attribute(name)?;
                let Attribute { datatype, shape, elements } = attribute.ok_or(Error::quiet(libc::ENOENT))?;
                Arc::new(Memory { datatype, shape: shape.unwrap_or(vec![0]), elements })
            }
        };
        self.steps.iter().try_fold(base, |array, step| match step {
            Step::Slice(text) => view::slice(array, text),
            Step::Field(name) => view::field(array, name),
            Step::Frame(index) => view::frame(array, *index),
        })
    }
}
