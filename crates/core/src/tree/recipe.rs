//! Where a view's array comes from: an object or an attribute, and the selections made from it.

use std::sync::Arc;

use super::view_names::ViewWord;
use super::{Details, ObjectIds, Scope};
use crate::array::{Array, InMemory};
use crate::conventions::{self, NameInGroup, ObjReader, Object};
use crate::volume::{Found, ObjectId};
use h5fs_base::error::{Error, Result};
use h5fs_base::model::Attribute;

/// How to get an array from the file. It holds no data, so it outlives any change.
#[derive(Clone, Debug)]
pub struct Recipe {
    pub object: ObjectId,
    pub attribute: Option<Vec<u8>>,
    pub reading: Reading,
    /// Whether the name says `.stored`, so that a label or a table does not decode the values.
    pub is_kept_stored: bool,
    pub steps: Vec<Step>,
    /// How the object was reached, as conventions look at its name and its neighbours.
    pub found: Option<Arc<Found>>,
    /// The soft or external link that led to it.
    pub link: Option<Arc<NameInGroup>>,
    /// The other objects that the array depends on, such as its labels. [`Self::settle`] finds them.
    pub others: Arc<[ObjectId]>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Reading {
    /// A dataset's or an attribute's own values.
    Stored,
    Decoded,
    /// A group's table, where its convention has one beside the array that it decodes to.
    OwnTable,
    /// The array that such a group decodes to. A slice of it also slices the columns of the group's table, which a
    /// [`Step::Table`] then lays out.
    OwnColumns,
}

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub enum Step {
    Slice(Vec<u8>),
    Field(Vec<u8>),
    Frame(u64),
    /// The array as a table: its long form, with a row for each element, unless it is a table already.
    Table,
}

impl Step {
    /// `None` for a word that selects nothing.
    pub(super) fn of(word: &ViewWord) -> Option<Self> {
        match word {
            ViewWord::Slice(text) => Some(Self::Slice(text.to_vec())),
            ViewWord::Table => Some(Self::Table),
            ViewWord::Decoded | ViewWord::Stored => None,
        }
    }

    pub fn needs_axes(&self) -> bool {
        match self {
            Self::Slice(text) => conventions::has_labels(text),
            Self::Field(_) | Self::Frame(_) => false,
            Self::Table => true,
        }
    }
}

impl Recipe {
    pub fn dataset(object: ObjectId) -> Self {
        Self {
            object,
            attribute: None,
            reading: Reading::Stored,
            is_kept_stored: false,
            steps: Vec::new(),
            found: None,
            link: None,
            others: Arc::default(),
        }
    }

    pub fn of(found: Found, link: Option<Arc<NameInGroup>>) -> Self {
        Self { found: Some(Arc::new(found.clone())), link, ..Self::dataset(found.object.id) }
    }

    /// The object as conventions see it. `None` for an attribute.
    pub fn as_object<'a>(&self, reader: &'a ObjReader<'a>) -> Option<Object<'a>> {
        let found = self.found.as_ref().filter(|_| self.attribute.is_none())?;
        let mut object = reader.object((**found).clone());
        object.link.clone_from(&self.link);
        Some(object)
    }

    /// Makes the values decoded, unless the name has asked for the stored ones.
    pub fn decode(&mut self) {
        if self.reading == Reading::Stored && !self.is_kept_stored {
            self.reading = Reading::Decoded;
        }
    }

    pub fn is_whole_dataset(&self) -> bool {
        self.attribute.is_none() && self.reading == Reading::Stored && self.steps.is_empty()
    }

    /// Whether it is some of a dataset's elements, as they are stored.
    pub fn is_stored_slice(&self) -> bool {
        let are_slices = self.steps.iter().all(|step| matches!(step, Step::Slice(_) | Step::Frame(_)));
        self.attribute.is_none() && self.reading == Reading::Stored && are_slices
    }

    /// Whether making the array needs a convention, for decoding or for labels. Such an array can be written
    /// only as text.
    pub fn is_derived(&self) -> bool {
        self.reading != Reading::Stored || self.steps.iter().any(Step::needs_axes)
    }

    /// Whether its name is in the object's own directory, and not under `.attrs/`, `.fields/` or `.frames/`.
    pub fn is_beside_its_dataset(&self) -> bool {
        self.attribute.is_none() && self.steps.iter().all(|step| matches!(step, Step::Slice(_) | Step::Table))
    }

    pub fn has_labels(&self) -> bool {
        self.steps.iter().any(|step| matches!(step, Step::Slice(text) if conventions::has_labels(text)))
    }

    pub fn is_long_form(&self) -> bool {
        self.steps.contains(&Step::Table)
    }

    /// Whether it is a part of an object, and no table that was asked for. The slice of an NXdata group is one, though
    /// text lays it out as a table.
    pub fn is_slice(&self) -> bool {
        !self.steps.is_empty() && (!self.is_long_form() || self.reading == Reading::OwnColumns)
    }

    pub fn then(mut self, step: Step) -> Self {
        self.steps.push(step);
        self
    }

    pub fn depends_on(&self) -> ObjectIds {
        std::iter::once(self.object)
            .chain(self.others.iter().copied().filter(|id| *id != self.object))
            .collect()
    }

    /// The details of a file that shows the array.
    pub fn details(&self, scope: Scope) -> Result<Details> {
        match self.attribute {
            Some(_) => Details::of_objects(scope, &self.depends_on()),
            None => Details::of_values(scope, &self.depends_on()),
        }
    }

    /// The dataset's or the attribute's own values, before any step.
    pub fn stored(&self, scope: Scope) -> Result<Arc<dyn Array>> {
        let snapshot = scope.snapshot()?;
        let Some(name) = &self.attribute else { return Ok(snapshot.dataset(self.object)?.array()) };
        let attribute = snapshot.object(self.object)?.attribute(name)?;
        let Attribute { datatype, shape, elements } = attribute.ok_or(Error::not_found())?;
        Ok(Arc::new(InMemory { datatype, shape: shape.unwrap_or(vec![0]), elements }))
    }
}
