//! Staging a replacement, and applying it to its dataset, slice or attribute.

use std::sync::Arc;

use super::editor::Editor;
use super::fill::{
    MAX_VALUE, complete_array, count_lines, fill, fill_lines, resize_if_needed, same_type, transfer,
};
use super::rows::Rows;
use super::staging::Staging;
use super::typed_numbers::{RawNumbers, SAMPLE};
use super::{import, saved_text, values};
use crate::array::Array;
use crate::tree::Role;
use crate::view::{self, Format};
use crate::volume::ObjectId;
use h5fs_base::error::{Error, Result};
use h5fs_base::geometry::element_count;
use h5fs_base::model::Class;

pub fn new_staging(editor: &Editor, goal: Role) -> Result<Staging> {
    let limit = match &goal {
        Role::Attribute(..) => MAX_VALUE,
        Role::Array(_, Format::Raw) => editor.content(&goal)?.size(),
        Role::Dataset(object) => match editor.transaction.dataset(object.id)? {
            dataset if !dataset.handle().datatype().is_variable() => Rows::in_bytes(&dataset).capacity(),
            dataset if dataset.array().shape().is_empty() => MAX_VALUE,
            _ => u64::MAX,
        },
        _ => u64::MAX,
    };
    let raw_numbers = RawNumbers::of(editor, &goal)?;
    let mut staging = Staging::new(goal, editor.temporary_file()?, limit);
    staging.raw_numbers = raw_numbers;
    Ok(staging)
}

/// Writes staged content to its goal. The caller finishes the transaction.
pub fn apply(editor: &Editor, staging: &Staging) -> Result<()> {
    staging.file()?;
    editor.transaction.check_room()?;
    // Text may have come in writes that were too short to recognise as text.
    if let Some(raw) = staging.raw_numbers {
        raw.check(&staging.read(0, SAMPLE + 1)?)?;
    }
    match &staging.goal {
        Role::Attribute(id, name) => saved_text::apply_to_attribute(editor, *id, name, staging),
        Role::Import(group, name, kind) => import::apply(editor, group, name, *kind, staging),
        Role::Dataset(object) => replace_dataset(editor, object.id, staging),
        Role::Array(recipe, format @ (Format::Csv | Format::Tsv | Format::Json)) => {
            values::apply(editor, recipe, *format, staging)
        }
        Role::Array(recipe, format) => {
            let array = view::slice(recipe.array(editor.scope)?, b"...")?;
            let source = values_for_part(editor, &*array, *format, staging)?;
            editor.transaction.make_durable()?;
            editor.transaction.edit_data(recipe.object)?;
            transfer(&*source, &array.tiling(), |slab, elements| array.write(slab, &elements.bytes))?;
            editor.data_changed(recipe.object)
        }
        _ => Err(Error::refused("this file cannot be written")),
    }
}

/// The staged values for a slice or a field, which keeps its type and shape.
fn values_for_part(
    editor: &Editor,
    part: &dyn Array,
    format: Format,
    staging: &Staging,
) -> Result<Arc<dyn Array>> {
    if format == Format::Npy {
        let source = complete_array(staging)?;
        if same_type(&*source, part) && source.shape() == part.shape() {
            return Ok(source);
        }
        let dtype = view::dtype_text(part, editor.order());
        return Err(Error::invalid(format!(
            "a slice or field keeps its dtype {dtype} and shape {:?}",
            part.shape()
        )));
    }
    let size = editor.content(&staging.goal)?.size();
    if staging.len() != size {
        return Err(Error::invalid(format!(
            "the new content is short: it has {} of {size} bytes",
            staging.len()
        )));
    }
    let file = staging.file()?.clone();
    Ok(view::raw_file_array(file, part.datatype().clone(), part.shape().to_vec(), editor.order()))
}

fn replace_dataset(editor: &Editor, id: ObjectId, staging: &Staging) -> Result<()> {
    let dataset = editor.transaction.dataset(id)?;
    let first = staging.first(element_count(dataset.array().shape()));
    let trimmed = saved_text::trim_lines(editor, &*dataset.array(), staging)?;
    let staging = trimmed.as_ref().unwrap_or(staging);
    let shape = match (&dataset.handle().datatype().class, dataset.array().shape()) {
        (Class::VarText | Class::Text { .. } | Class::Sequence(_), []) => Vec::new(),
        (Class::VarText, _) => Rows::of(&dataset, 1).shape_after(first + count_lines(staging)?, "lines")?,
        _ => Rows::in_bytes(&dataset).shape_after(staging.len(), "bytes")?,
    };
    editor.transaction.make_durable()?;
    resize_if_needed(&*editor.transaction.edit_data(id)?, &shape)?;
    match first {
        0 => fill(&dataset, staging, editor.order())?,
        _ => fill_lines(&*dataset.array(), staging, first)?,
    }
    editor.data_changed(id)
}
