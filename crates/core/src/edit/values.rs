//! Writing an array's values as text: its `.csv`, `.tsv` or `.json`, also through `.decoded`.
//!
//! All of the text is parsed before anything is changed. The elements wait in a temporary file meanwhile.

use super::attributes;
use super::editor::Editor;
use super::fill::resize_if_needed;
use super::rows::Rows;
use super::spool::Spool;
use super::staging::Staging;
use crate::array::InMemory;
use crate::conventions::{Packer, Shared};
use crate::tree::{Recipe, Role};
use crate::view::{self, ElemRef, Expected, Format, InOrder, Utf8File};
use h5fs_base::error::{Error, ErrorKind, Result};
use h5fs_base::geometry::element_count;
use h5fs_base::model::Elements;

/// Where the values of a text go.
struct Target {
    /// The array as the text shows it, perhaps decoded.
    shown: Shared,
    /// The array as it is stored, in the same shape as `shown`.
    stored: Shared,
    packer: Option<Packer>,
    /// The dataset's rows, counted in elements, if the text is of a whole dataset and so may add rows.
    rows: Option<Rows>,
}

impl Target {
    fn of(editor: &Editor, recipe: &Recipe) -> Result<Self> {
        let shown = view::unfold(recipe.array(editor.scope)?);
        let packer = recipe.packer(editor.scope)?;
        let stored = match &packer {
            Some(packer) => view::unfold(recipe.steps_on(editor.scope, packer.stored.clone())?),
            None => shown.clone(),
        };
        let mut rows = None;
        if recipe.attribute.is_none() && recipe.steps.is_empty() {
            let dataset = editor.transaction.dataset(recipe.object)?;
            let entries = element_count(&dataset.handle().datatype().unfolded().0);
            // The decoded shape may differ, as CF pads a variable or joins its characters. Rows cannot be
            // added then.
            let is_same_shape = view::full_shape(&*dataset.array()) == stored.shape();
            rows = Some(Rows::of(&dataset, entries)).filter(|_| is_same_shape);
        }
        Ok(Self { shown, stored, packer, rows })
    }

    fn count(&self) -> u64 {
        element_count(self.shown.shape())
    }

    /// Gives `take` the stored element for each value of the text. Returns the index after the last.
    fn parse(
        &self,
        editor: &Editor,
        staging: &Staging,
        format: Format,
        mut take: impl FnMut(ElemRef) -> Result<()>,
    ) -> Result<u64> {
        let text = Utf8File::new(staging.file()?.clone(), None, &|| editor.temporary_file())?;
        let datatype = self.packer.as_ref().map_or(self.shown.datatype(), |packer| &packer.datatype);
        let most = self.rows.as_ref().map_or(self.count(), Rows::capacity);
        let mut old = InOrder::new(&*self.stored);
        let mut packed = Elements::default();
        let mut pack = |index, element: &Elements| {
            let value = ElemRef { datatype, bytes: &element.bytes, heap: &element.heap };
            let Some(packer) = &self.packer else { return take(value) };
            packed.bytes.clear();
            packed.heap = Default::default();
            packer.pack(value, old.get(index), &mut packed)?;
            take(ElemRef { datatype: self.stored.datatype(), bytes: &packed.bytes, heap: &packed.heap })
        };
        let expected = Expected { present: &*self.shown, datatype, first: staging.first(self.count()), most };
        view::parse_values(text, format, expected, &mut pack)
    }

    /// The dataset's new shape if the text, which ends before the element `end`, adds rows to it.
    fn grown(&self, end: u64) -> Result<Option<Vec<u64>>> {
        match &self.rows {
            Some(rows) if end != self.count() => rows.shape_after(end, "values").map(Some),
            _ => Ok(None),
        }
    }
}

/// Fails if the text so far has an error that further text could not fix.
pub fn check_start(editor: &Editor, staging: &Staging) -> Result<()> {
    let Role::Array(recipe, format) = &staging.goal else { return Ok(()) };
    match Target::of(editor, recipe)?.parse(editor, staging, *format, |_| Ok(())) {
        Err(error) if error.kind() == ErrorKind::InvalidInput => Err(error),
        _ => Ok(()),
    }
}

pub fn apply(editor: &Editor, recipe: &Recipe, format: Format, staging: &Staging) -> Result<()> {
    let target = Target::of(editor, recipe)?;
    if let Some(name) = &recipe.attribute {
        let mut elements = Elements::default();
        let take = |value: ElemRef| {
            value.append_to(&mut elements);
            Ok(())
        };
        target.parse(editor, staging, format, take).map_err(as_invalid)?;
        let (datatype, shape) = (target.shown.datatype().clone(), target.shown.shape().to_vec());
        let value = InMemory { datatype, shape, elements };
        return attributes::change(editor, recipe.object, name, |hooks, object| {
            hooks.set_attribute(object, name, &view::attribute_bytes(&value))
        });
    }
    let first = staging.first(target.count());
    let mut spool = Spool::new(editor.temporary_file()?, target.stored.datatype().clone());
    let end = target.parse(editor, staging, format, |value| spool.push(value)).map_err(as_invalid)?;
    let grown = target.grown(end)?;
    editor.transaction.make_durable()?;
    let dataset = editor.transaction.edit_data(recipe.object)?;
    let array = match grown {
        Some(shape) => resize_if_needed(&dataset, &shape).map(|()| view::unfold(dataset.array()))?,
        None => target.stored,
    };
    spool.write_to(&*array, first)?;
    editor.data_changed(recipe.object)
}

/// Turns [`ErrorKind::Incomplete`] into EINVAL, since no more text can follow at `close`.
fn as_invalid(error: Error) -> Error {
    if error.kind() == ErrorKind::Incomplete { error.with_kind(ErrorKind::InvalidInput) } else { error }
}
