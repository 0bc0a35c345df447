//! Importing to a name that is taken: appending to its dataset, or replacing that.

use std::sync::Arc;

use super::importing::{Importing, can_skip_fill};
use super::storage;
use crate::array::{Dataset, is_plain};
use crate::edit::fill::resize_if_needed;
use crate::edit::namespace::check_unshared;
use crate::edit::{attributes, datasets};
use crate::import::{self, Form, Incoming};
use crate::tree::GroupPath;
use crate::view;
use crate::volume::{ObjectId, ObjectStat, check_editable};
use h5fs_base::error::{Error, ErrorKind, Result, lossy};
use h5fs_base::model::{Datatype, Link};
use h5fs_codec as codec;

impl Importing<'_> {
    /// Appends rows. The dataset keeps its type, unless its fixed strings are too narrow: then it is copied
    /// into a wider one.
    pub(super) fn append(
        &self,
        group: &GroupPath,
        link: &Link,
        old: ObjectStat,
        all: Vec<Incoming>,
    ) -> Result<()> {
        let editor = self.editor;
        check_editable(old.id)?;
        let dataset = editor.transaction.dataset(old.id)?;
        let space = dataset.space().filter(|space| !space.shape.is_empty());
        let space = space.ok_or_else(|| Error::invalid("it is a single value, so it has no rows"))?;
        let rows = all.into_iter().map(|incoming| as_rows(incoming, &space.shape)).collect::<Result<_>>()?;
        let rows = import::concatenated(rows)?;
        check_meaning(&rows, &dataset)?;
        let shape = [&[space.shape[0] + rows.shape[0]][..], &space.shape[1..]].concat();
        if !space.allows(&shape) {
            return Err(Error::new(ErrorKind::TooLarge, "its maxshape leaves no room to grow that far"));
        }
        let (own, subject) = (dataset.handle().datatype(), rows.subject.clone());
        let converted = |rows, datatype: &Datatype| {
            import::converted(rows, datatype).map_err(|error| error.about(&subject))
        };
        let Some(wider) = import::with_wider_text(own, &rows.datatype)? else {
            let rows = converted(rows, own)?;
            editor.with_hooks(|hooks| hooks.growing(old.id.address()))?;
            editor.transaction.edit_data(old.id)?.resize(&shape)?;
            return self.overwrite(old.id, &dataset, space.shape[0], &rows);
        };
        // PyTables and pandas record the widths of their columns in attributes, which would become wrong.
        if datasets::is_bound(editor, link, old)? || dataset.handle().object().has_attribute(b"CLASS")? {
            return Err(Error::refused(format!(
                "{subject} has longer strings, and others rely on its present type"
            )));
        }
        let array = dataset.array();
        let present = Incoming::from_array(rows.form, move || Ok(array.clone()))?;
        let mut all = import::concatenated(vec![converted(present, &wider)?, converted(rows, &wider)?])?;
        all.subject.clone_from(&subject);
        let mut new = storage::plan(&all, &self.filters_after(&dataset)?, true);
        new.space.maxshape = space.maxshape;
        self.add(group, &link.name, &new, Some(old.id), &all)
    }

    /// Replaces a dataset and keeps its attributes, except those from a previous image import. One that other
    /// links or scales point at is overwritten in place, and so must keep its type.
    pub(super) fn replace(
        &self,
        group: &Arc<GroupPath>,
        link: &Link,
        old: ObjectStat,
        incoming: Incoming,
    ) -> Result<()> {
        let editor = self.editor;
        check_editable(old.id)?;
        let dataset = editor.transaction.dataset(old.id)?;
        for name in lacking_attributes(&incoming, &dataset)? {
            attributes::remove(editor, old.id, name.as_bytes())?;
        }
        let shape = &incoming.shape;
        let has_room = dataset.space().is_some_and(|space| space.allows(shape))
            && (dataset.array().shape() == shape
                || (dataset.handle().layout().chunking().is_some()
                    && editor.with_hooks(|hooks| hooks.may_resize(old.id.address(), shape))?));
        let fits = has_room && import::same_layout(&incoming.datatype, dataset.handle().datatype());
        if datasets::is_bound(editor, link, old)? {
            if !fits {
                return Err(datasets::keeps_its_form());
            }
            resize_if_needed(&*editor.transaction.edit_data(old.id)?, shape)?;
            self.describe(old.id, &incoming)?;
            return self.overwrite(old.id, &dataset, 0, &incoming);
        }
        let filters =
            if is_plain(&dataset) { editor.options.filters.clone() } else { self.filters_after(&dataset)? };
        check_unshared(group)?;
        self.add(group, &link.name, &storage::plan(&incoming, &filters, false), Some(old.id), &incoming)
    }

    /// The filters that were asked for, or else the dataset's own.
    fn filters_after(&self, old: &Dataset) -> Result<codec::Spec> {
        let asked = &self.editor.options.filters;
        let own = || codec::describe(old.handle().layout().filters()).parse().ok();
        Ok(asked.is_empty().then(own).flatten().unwrap_or_else(|| asked.clone()))
    }

    fn overwrite(&self, id: ObjectId, dataset: &Dataset, first_row: u64, incoming: &Incoming) -> Result<()> {
        let is_onto_fill = first_row > 0 && can_skip_fill(incoming, dataset);
        incoming.pour(&self.context, is_onto_fill, |mut slab, elements| {
            slab.0.iter_mut().take(1).for_each(|rows| rows.start += first_row);
            dataset.write_elements(&slab, elements)?;
            self.editor.transaction.check_room()
        })?;
        self.editor.data_changed(id)?;
        self.editor.transaction.done_with(id)
    }
}

/// Fails if the new values need another palette, or the like, than the dataset has. `nodata` is exempt if the
/// dataset has none, as that value is then an ordinary one.
fn check_meaning(rows: &Incoming, dataset: &Dataset) -> Result<()> {
    let differ =
        |name: &str| Error::invalid(format!("{} and the dataset differ in their {name}", rows.subject));
    for (name, value) in rows.attributes.iter().filter(|(name, _)| import::changes_meaning(name)) {
        let own = dataset.handle().object().attribute(name.as_bytes())?;
        if own.map_or(*name != "nodata", |own| view::stored_attribute_bytes(own) != value.as_bytes()) {
            return Err(differ(name));
        }
    }
    let lacking = lacking_attributes(rows, dataset)?;
    lacking.iter().find(|name| import::changes_meaning(name)).map_or(Ok(()), |name| Err(differ(name)))
}

/// The attributes that an earlier image has given the dataset, and that the new one lacks.
fn lacking_attributes(image: &Incoming, dataset: &Dataset) -> Result<Vec<String>> {
    let mut lacking = Vec::new();
    if !matches!(image.form, Form::Image | Form::Frames) {
        return Ok(lacking);
    }
    let object = dataset.handle().object();
    for name in object.attribute_names()? {
        // An attribute that cannot be read is not one of them.
        if !image.attributes.iter().any(|(new, _)| new.as_bytes() == name)
            && let Ok(Some(own)) = object.attribute(&name)
            && import::describes_image(&name, &view::stored_attribute_bytes(own))
        {
            lacking.push(lossy(&name).into_owned());
        }
    }
    h5fs_base::cancel::check().map(|()| lacking)
}

/// The input as rows of a dataset of `shape`. An input with one axis fewer is a single row.
pub(super) fn as_rows(incoming: Incoming, shape: &[u64]) -> Result<Incoming> {
    let cause = match incoming.form {
        Form::Plain => "a plain file has no rows".into(),
        _ if incoming.shape == shape[1..] => return Ok(incoming.into_frame()),
        Form::Image if incoming.shape == shape => {
            "one image is no stack; import the first with --append too".into()
        }
        form if form != Form::Image && incoming.shape.get(1..) == Some(&shape[1..]) => return Ok(incoming),
        _ => format!(
            "its shape is {:?}, and a row or frame of the dataset is {:?}",
            incoming.shape,
            &shape[1..]
        ),
    };
    Err(Error::invalid(cause).about(incoming.subject))
}
