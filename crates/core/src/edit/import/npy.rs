//! `cp x.npy mnt/`: making a dataset of it, or giving its values to the dataset that has its name.
//!
//! Unlike an import, this is a copy: it takes its chunks and filters from the xattrs that come with it.

use std::sync::Arc;

use crate::array::{Array, Dataset, is_plain};
use crate::edit::datasets::{self, WORTH_A_COMMIT};
use crate::edit::description::DatasetSpec;
use crate::edit::editor::Editor;
use crate::edit::fill::{complete_array, resize_if_needed, same_type, transfer};
use crate::edit::{attributes, staging::Staging};
use crate::tree::xattr::{Property, XattrName};
use crate::tree::{self, GroupPath};
use crate::view;
use crate::volume::ObjectStat;
use h5fs_base::error::{Error, ErrorKind, Result, lossy};
use h5fs_base::model::{ByteOrder, Kind, Link};
use h5fs_codec as codec;

/// The dataset that an import would replace, and the link to it.
pub fn predecessor(editor: &Editor, group: &GroupPath, name: &[u8]) -> Result<Option<(Link, ObjectStat)>> {
    let snapshot = editor.transaction;
    let Some(link) = tree::link_named(snapshot, group, name)? else { return Ok(None) };
    match snapshot.follow(&group.found, &link).map(|found| found.object) {
        Ok(object) if object.kind == Kind::Dataset && !is_plain(&*snapshot.dataset(object.id)?) => {
            Ok(Some((link, object)))
        }
        _ => Err(Error::new(
            ErrorKind::AlreadyExists,
            format!("{} exists, and is not a typed dataset", lossy(name)),
        )),
    }
}

fn fill(dataset: &Arc<Dataset>, source: &dyn Array) -> Result<()> {
    let array = view::slice(dataset.array(), b"...")?;
    transfer(source, &array.tiling(), |slab, elements| match array.datatype().is_variable() {
        true => dataset.write_elements(slab, elements),
        false => array.write(slab, &elements.bytes),
    })
}

/// The dataset's shape if it took the values of `source` in place. `None` if their type differs or its
/// maxshape is too small.
fn shape_to_hold<'a>(dataset: &Arc<Dataset>, source: &'a dyn Array) -> Option<&'a [u64]> {
    let array = dataset.array();
    // An array datatype's axes stay as they are.
    let inner = array.datatype().unfolded().0;
    let shape = source.shape().strip_suffix(&inner[..])?;
    let is_simple = !array.datatype().is_variable() || inner.is_empty();
    (is_simple && same_type(source, &*array) && dataset.space()?.allows(shape)).then_some(shape)
}

pub fn apply(editor: &Editor, group: &GroupPath, name: &[u8], staging: &Staging) -> Result<()> {
    let transaction = editor.transaction;
    let source = complete_array(staging)?;
    let mut description = DatasetSpec::default();
    for (name, value) in &staging.xattrs {
        if let Some(XattrName::Property(each @ (Property::Chunks | Property::Maxshape | Property::Filters))) =
            XattrName::parse(name)
        {
            description.set(each, value)?;
        }
    }
    if let Some(manifest) = &staging.manifest {
        description.set_manifest(editor, manifest)?;
    }
    let old = predecessor(editor, group, name)?;
    if old.is_some() || staging.len() >= WORTH_A_COMMIT {
        transaction.make_durable()?;
    }
    if let Some((link, object)) = &old {
        let dataset = transaction.dataset(object.id)?;
        let address = object.id.address();
        let is_resizable =
            dataset.handle().layout().chunking().is_some() && !datasets::is_linked(link, *object);
        let shape = shape_to_hold(&dataset, &*source);
        let may_resize = is_resizable
            && editor.with_hooks(|hooks| hooks.may_resize(address, shape.unwrap_or_default()))?;
        let shape = shape.filter(|&shape| shape == dataset.array().shape() || may_resize);
        if let Some(shape) = shape {
            resize_if_needed(&*transaction.edit_data(object.id)?, shape)?;
            fill(&dataset, &*source)?;
            editor.data_changed(object.id)?;
            return attributes::set_staged(editor, object.id, staging);
        }
        if datasets::is_bound(editor, link, *object)? {
            return Err(datasets::keeps_its_form());
        }
        dataset.check_writable()?;
        let filters = dataset.handle().layout().filters();
        if editor.options.filters.is_empty() && !filters.is_empty() && description.filters.is_none() {
            description.filters = codec::describe(filters).parse().ok();
        }
    }
    let datatype = staging.npy_header()?.map_or_else(|| source.datatype().clone(), |header| header.datatype);
    let filters = &editor.options.filters;
    let exact =
        description.plan_exact(&view::dtype_text(&*source, ByteOrder::Native), source.shape(), filters);
    let new = exact.map_or_else(|| description.plan(datatype, source.shape(), filters), |(new, _)| new);
    let name = old.as_ref().map_or(name, |(link, _)| &link.name);
    let fill_and_annotate = |object: ObjectStat, dataset: &Arc<Dataset>| {
        fill(dataset, &*source)?;
        attributes::set_staged(editor, object.id, staging)
    };
    let old_id = old.as_ref().map(|(_, object)| object.id);
    let object = datasets::add(editor, group, name, &new, old_id, fill_and_annotate)?;
    editor.with_hooks(|hooks| hooks.typed(object.id.address()))
}
