//! Staging a replacement, and applying it to what it is for.

use std::sync::Arc;

use super::editor::Editor;
use super::fill::{LARGEST_VALUE, complete_array, count_lines, fill, resize_if_needed, same_type, transfer};
use super::rows::Rows;
use super::stage::Stage;
use super::{import, typed};
use crate::array::Array;
use crate::error::{Error, Result};
use crate::model::Class;
use crate::tree::Role;
use crate::view::{self, Format};
use crate::volume::ObjectId;

pub fn new_stage(editor: &Editor, goal: Role) -> Result<Stage> {
    let limit = match &goal {
        Role::Attribute(..) => LARGEST_VALUE,
        Role::Array(_, Format::Raw) => editor.content(&goal)?.size(),
        Role::Dataset(object) => match editor.transaction.dataset(object.id)? {
            dataset if !dataset.handle().datatype().is_variable() => Rows::in_bytes(&dataset).capacity(),
            dataset if dataset.array().shape().is_empty() => LARGEST_VALUE,
            _ => u64::MAX,
        },
        _ => u64::MAX,
    };
    Ok(Stage::new(goal, editor.temporary_file()?, limit))
}

/// Makes the stage's content that of its goal. The caller finishes the transaction.
pub fn apply(editor: &Editor, stage: &Stage) -> Result<()> {
    stage.file()?;
    editor.transaction.check_room()?;
    match &stage.goal {
        Role::Attribute(id, name) => typed::apply_to_attribute(editor, *id, name, stage),
        Role::Import(group, name) => import::apply(editor, group, name, stage),
        Role::Dataset(object) => replace_dataset(editor, object.id, stage),
        Role::Array(recipe, format) => {
            let array = view::slice(recipe.array(editor.scope)?, b"...")?;
            let source = values_for_part(editor, &*array, *format, stage)?;
            editor.transaction.make_durable()?;
            editor.transaction.edit_data(recipe.object)?;
            transfer(&*source, &array.grain(), |slab, elements| array.write(slab, &elements.bytes))?;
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
    stage: &Stage,
) -> Result<Arc<dyn Array>> {
    if format == Format::Npy {
        let source = complete_array(stage)?;
        if same_type(&*source, part) && source.shape() == part.shape() {
            return Ok(source);
        }
        let dtype = view::dtype_text(part, editor.order());
        return Err(Error::invalid(format!(
            "a slice or field keeps its dtype {dtype} and shape {:?}",
            part.shape()
        )));
    }
    let size = editor.content(&stage.goal)?.size();
    if stage.len() != size {
        return Err(Error::invalid(format!(
            "the new content is short: it has {} of {size} bytes",
            stage.len()
        )));
    }
    Ok(view::raw_file_array(
        stage.file()?.clone(),
        part.datatype().clone(),
        part.shape().to_vec(),
        editor.order(),
    ))
}

fn replace_dataset(editor: &Editor, id: ObjectId, stage: &Stage) -> Result<()> {
    let dataset = editor.transaction.dataset(id)?;
    let trimmed = typed::trim_lines(editor, &*dataset.array(), stage)?;
    let stage = trimmed.as_ref().unwrap_or(stage);
    let shape = match (&dataset.handle().datatype().class, dataset.array().shape()) {
        (Class::VarText | Class::Text { .. } | Class::Sequence(_), []) => Vec::new(),
        (Class::VarText, _) => shape_after(&Rows::of(&dataset, 1), count_lines(stage)?, "lines")?,
        _ => shape_after(&Rows::in_bytes(&dataset), stage.len(), "bytes")?,
    };
    editor.transaction.make_durable()?;
    resize_if_needed(&*editor.transaction.edit_data(id)?, &shape)?;
    fill(&dataset, stage, editor.order())?;
    editor.data_changed(id)
}

/// The shape that `units` of new content give a dataset: its own, or one with more whole rows.
fn shape_after(rows: &Rows, units: u64, noun: &str) -> Result<Vec<u64>> {
    let total = rows.total();
    if units < total {
        return Err(Error::invalid(format!("the new content is short: it has {units} of {total} {noun}")));
    }
    rows.check_room(units)?;
    if !units.is_multiple_of(rows.size) {
        return Err(Error::invalid(format!("{units} {noun} are not whole rows of {} {noun}", rows.size)));
    }
    Ok(rows.shape_for(units))
}
