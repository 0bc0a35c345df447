//! pandas' `HDFStore`: a frame or a series, in the `fixed` or the `table` format, as a table.
//!
//! Both formats gather the columns of one type into a *block*, and describe them in attributes that PyTables
//! has pickled.

mod blocks;
mod fixed;
mod objects;
mod periods;
mod strings;
mod table;
mod types;

use std::collections::{HashMap, VecDeque};

use super::pickle::{Pickle, Plain, PyValue};
use super::{Convention, Object, Shared, texts};
use h5fs_base::error::{Error, Result, lossy};

pub struct Pandas;

/// A series has one column.
struct Frame {
    /// Each level, with its name if it has one.
    index: Vec<(Option<Vec<u8>>, Shared)>,
    columns: Vec<(Vec<u8>, Shared)>,
}

/// A column's label, which may be any value.
struct Label {
    name: Vec<u8>,
    /// Unlike the name, it tells `1` from `'1'`.
    literal: Vec<u8>,
}

impl From<Plain<'_>> for Label {
    fn from(value: Plain) -> Self {
        Self { name: value.to_text().into_owned(), literal: value.to_literal() }
    }
}

impl Convention for Pandas {
    fn name(&self) -> &'static str {
        "pandas"
    }

    fn decode(&self, group: &Object) -> Result<Option<Shared>> {
        if !group.is_group() {
            return part(group);
        }
        let Frame { index, columns } = match group.text("pandas_type")?.as_deref() {
            None => return Ok(None),
            Some(b"frame") => fixed::frame(group)?,
            Some(b"series") => fixed::series(group)?,
            Some(b"frame_table" | b"series_table") => table::frame(group)?,
            Some(other) => return Err(unsupported(format_args!("the pandas_type {}", lossy(other)))),
        };
        // Unnamed levels are named as by `reset_index`.
        let is_numbered = index.len() > 1 || columns.iter().any(|(name, _)| name == b"index");
        let unnamed = |level| if is_numbered { format!("level_{level}").into() } else { b"index".to_vec() };
        let index =
            index.into_iter().enumerate().map(|(n, (name, it))| (name.unwrap_or_else(|| unnamed(n)), it));
        group.table(index.chain(columns).collect()).map(Some)
    }
}

/// One dataset of a frame or a series, if it holds codes or counts of time.
fn part(dataset: &Object) -> Result<Option<Shared>> {
    // PyTables gives each of its datasets a `VERSION`.
    if !dataset.is_dataset() || !dataset.has_attribute("VERSION")? {
        return Ok(None);
    }
    let Some(group) = dataset.parent()? else { return Ok(None) };
    match group.text("pandas_type")?.as_deref() {
        Some(b"frame" | b"series") => fixed::part(&group, dataset),
        Some(b"frame_table" | b"series_table") if dataset.name() == b"table" => {
            table::records(&group).map(Some)
        }
        _ => Ok(None),
    }
}

fn unsupported(what: impl std::fmt::Display) -> Error {
    Error::unsupported(format!("h5fs does not decode {what}"))
}

/// An attribute as PyTables reads it: a string that parses as a pickle is one. Absent, it is Python's `None`.
fn attribute(object: &Object, name: impl AsRef<[u8]>) -> Result<Pickle> {
    let Some(value) = object.attribute(name)? else { return Ok(Pickle::default()) };
    if let Some(texts) = texts(&value) {
        let text = texts.first().map_or(&[][..], Vec::as_slice);
        return Ok(Pickle::parse(text).unwrap_or_else(|_| Pickle::of_text(text)));
    }
    let first = value.elements.bytes.get(..value.datatype.size);
    Ok(Pickle::of(match first.map(|first| Plain::of_element(&value.datatype, first, &value.elements.heap)) {
        Some(Plain::Integer(number)) => PyValue::Integer(number as i64),
        Some(Plain::Bool(flag)) => PyValue::Bool(flag),
        Some(Plain::Float(number)) => PyValue::Float(number),
        _ => PyValue::None,
    }))
}

fn name_of(pickle: &Pickle, value: PyValue) -> Result<Option<Vec<u8>>> {
    Ok(Some(pickle.plain(value)?).filter(|it| *it != Plain::Missing).map(|it| it.to_text().into_owned()))
}

/// An attribute's value as text, unless it is absent or `None`.
fn word(object: &Object, name: impl AsRef<[u8]>) -> Result<Option<Vec<u8>>> {
    attribute(object, name).and_then(|pickle| name_of(&pickle, pickle.root))
}

fn is_true(value: PyValue) -> bool {
    matches!(value, PyValue::Bool(true) | PyValue::Integer(1))
}

/// Puts the blocks' columns in the frame's order.
fn arrange(order: Vec<Label>, columns: Vec<(Label, Shared)>) -> Result<Vec<(Vec<u8>, Shared)>> {
    let mut by_label: HashMap<_, VecDeque<_>> = HashMap::new();
    for (label, column) in columns {
        by_label.entry(label.literal).or_default().push_back(column);
    }
    let find = |label: Label| match by_label.get_mut(&label.literal).and_then(VecDeque::pop_front) {
        Some(column) => Ok((label.name, column)),
        None => Err(Error::io(format!("no block holds the column {}", lossy(&label.literal)))),
    };
    order.into_iter().map(find).collect()
}

fn labels_of(pickle: &Pickle, values: &[PyValue]) -> Result<Vec<Label>> {
    gather_labels(values.iter().map(|&value| pickle.plain(value)))
}

/// A pickle can repeat one long value for any number of labels, so their total is limited.
fn gather_labels<'a>(values: impl Iterator<Item = Result<Plain<'a>>>) -> Result<Vec<Label>> {
    let mut total = 0;
    let label = |value: Result<Plain>| {
        let label = Label::from(value?);
        total += label.literal.len() + size_of::<Label>();
        if total > 256 << 20 { Err(unsupported("more than 256 MiB of column names")) } else { Ok(label) }
    };
    values.map(label).collect()
}
