//! `table`, `timetable`, `dictionary` and `containers.Map` as tables, and a 1×1 struct too.

use super::objects::ClassInstance;
use super::value::{MatKind, MatValue};
use super::{array, as_list, containers, empty, numbers, times};
use crate::conventions::document::Document;
use crate::conventions::whole_value::ValueWalk;
use crate::conventions::{Columns, Object, Shared, held, in_column, texts};
use crate::view::{self, Indexer};
use h5fs_base::error::{Error, Result};
use h5fs_base::geometry::element_count;

/// The names of the rows come first, if they have any.
pub fn table(object: &ClassInstance, walk: &mut ValueWalk) -> Result<Shared> {
    let details = object.require("props")?;
    check_version(&details, "table", 5.0)?;
    let names = full_names(&details, ["VariableNames2048", "VariableNamesOriginal"])?;
    let names = names.map_or_else(|| object.require("varnames"), Ok)?;
    let mut columns = variables(&object.require("data")?, &names, walk)?;
    if let Some(rows) = object.get("rownames")?.filter(|rows| rows.empty_shape.is_none()) {
        let axes = full_names(&details, ["DimensionNames2048", "DimensionNamesOriginal"])?;
        let name = first_name(axes.or(details.field("DimensionNames")?), "Row", walk)?;
        columns.insert(0, (name, as_list(array(&rows, walk)?)));
    }
    assemble(&object.value, columns)
}

/// The times of the rows come first.
pub fn timetable(object: &ClassInstance, walk: &mut ValueWalk) -> Result<Shared> {
    let parts = object.require("any")?;
    check_version(&parts, "timetable", 7.0)?;
    let names = full_names(&parts, ["varNames2048", "varNamesOrig"])?;
    let names = names.map_or_else(|| parts.required_field("varNames"), Ok)?;
    let mut columns = variables(&parts.required_field("data")?, &names, walk)?;
    let times = match parts.required_field("rowTimes")? {
        rule if rule.kind == MatKind::Struct => {
            times::regular(&rule, parts.required_field("numRows")?.number()? as u64, walk)?
        }
        times => as_list(array(&times, walk)?),
    };
    let axes = full_names(&parts, ["dimNames2048", "dimNamesOrig"])?;
    columns.insert(0, (first_name(axes.or(parts.field("dimNames")?), "Time", walk)?, times));
    assemble(&object.value, columns)
}

fn check_version(details: &MatValue, class: &str, newest: f64) -> Result<()> {
    match details.field("minCompatibleVersion")?.map(|version| version.number()).transpose()? {
        Some(needed) if needed > newest => Err(Error::unsupported(format!(
            "the {class} needs version {needed} of its class, and h5fs reads up to {newest}"
        ))),
        _ => Ok(()),
    }
}

/// Names that an older MATLAB would not take are in a field of their own, and `useField` says so.
fn full_names<'a>(details: &MatValue<'a>, fields: [&str; 2]) -> Result<Option<MatValue<'a>>> {
    for field in fields {
        let flag = details.field(&format!("use{}{}", field[..1].to_uppercase(), &field[1..]))?;
        if flag.map(|flag| flag.number()).transpose()?.is_some_and(|flag| flag != 0.0) {
            return details.required_field(field).map(Some);
        }
    }
    Ok(None)
}

fn first_name(names: Option<MatValue>, usual: &str, walk: &mut ValueWalk) -> Result<Vec<u8>> {
    let names = names.map(|names| names.strings(walk)).transpose()?.unwrap_or_default();
    Ok(names.into_iter().next().unwrap_or(usual.into()))
}

fn variables<'a>(data: &MatValue<'a>, names: &MatValue, walk: &mut ValueWalk) -> Result<Columns> {
    let names = names.strings(walk)?;
    let (_, items) = data.items(walk)?;
    if names.len() != items.len() {
        return Err(Error::io(format!("a table has {} names for {} variables", names.len(), items.len())));
    }
    let column = |(name, item): (Vec<u8>, &Object<'a>)| {
        let values = array(&data.inner(item)?, walk).map_err(|error| in_column(&name, error))?;
        let values = match values.shape() {
            [] => view::select(values, vec![Indexer::New]),
            [_, 1] | [0, 0] => as_list(values),
            _ => values,
        };
        Ok((name, values))
    };
    names.into_iter().zip(&items).map(column).collect()
}

/// A record cannot be empty, so a table with no columns is `[]`.
fn assemble(value: &MatValue, columns: Columns) -> Result<Shared> {
    if columns.is_empty() { Ok(empty(numbers::DOUBLE, vec![0])) } else { value.node.table(columns) }
}

/// The fields are the columns if they are rows or columns of one length, as for `struct2table`.
/// Any other struct is one record.
pub fn of_one_struct(value: &MatValue, walk: &mut ValueWalk) -> Result<Shared> {
    walk.inside(&value.node, |walk| {
        let fields = value.fields(walk)?;
        let mut columns = Columns::new();
        for (name, node) in &fields {
            let field = value.inner(node)?;
            let values = match (field.kind != MatKind::Struct).then(|| array(&field, walk).map(as_list)) {
                Some(Err(error)) if !error.is_absent() => return Err(error),
                Some(Ok(values)) => values,
                _ => break,
            };
            let first = columns.first().map_or(&values, |(_, first)| first);
            if !matches!(values.shape(), [(2..)]) || values.shape() != first.shape() {
                break;
            }
            columns.push((name.clone(), values));
        }
        if columns.len() == fields.len() {
            assemble(value, columns)
        } else {
            containers::structs(value, walk)
        }
    })
}

/// A dictionary as a table of keys and values. Its JSON is a list of records too, as its keys may be of any
/// class.
pub fn dictionary(object: &ClassInstance, walk: &mut ValueWalk) -> Result<Shared> {
    let parts = object.require("data")?;
    let version = parts.required_field("Version")?.number()?;
    if version != 1.0 {
        return Err(Error::unsupported(format!("h5fs does not decode a dictionary of version {version}")));
    }
    let mut columns = Columns::new();
    if parts.field("Unconfigured")?.is_none() {
        for field in ["Key", "Value"] {
            columns.push((field.to_lowercase().into(), as_list(array(&parts.required_field(field)?, walk)?)));
        }
    }
    assemble(&object.value, columns)
}

/// A map's keys as an array, the cell of its values, and what that holds.
fn entries<'a>(
    map: &ClassInstance<'a>,
    walk: &mut ValueWalk,
) -> Result<(Shared, MatValue<'a>, Vec<Object<'a>>)> {
    let parts = map.require("serialization")?;
    let keys = parts.required_field("keys")?;
    let values = parts.required_field("values")?;
    let keys = containers::column(&keys, &keys.items(walk)?.1, walk)?;
    let (_, items) = values.items(walk)?;
    if element_count(keys.shape()) != items.len() as u64 {
        let (keys, values) = (keys.shape()[0], items.len());
        return Err(map.value.damaged(format_args!("has {keys} keys for {values} values")));
    }
    Ok((keys, values, items))
}

pub fn map(object: &ClassInstance, walk: &mut ValueWalk) -> Result<Shared> {
    let (keys, values, items) = entries(object, walk)?;
    let values = containers::mixed(&values, &items, keys.shape().to_vec(), walk)?;
    assemble(&object.value, vec![(b"key".into(), keys), (b"value".into(), values)])
}

/// Appends a map as a JSON object, in which a key that is a number becomes its digits.
pub fn write_map(object: &ClassInstance, walk: &mut ValueWalk, out: &mut Document) -> Result<()> {
    let (keys, values, items) = entries(object, walk)?;
    let keys = held(&keys)?;
    let digits = |key| {
        let mut digits = Vec::new();
        view::write_json(&keys.datatype, key, &keys.elements.heap, &mut digits);
        digits.strip_suffix(b".0").unwrap_or(&digits).to_vec()
    };
    let names = texts(&keys).unwrap_or_else(|| keys.iter().map(digits).collect());
    out.push_object(names.iter().zip(&items), |out, item| {
        containers::document(&values, item, walk).map(|it| out.push_shared(it))
    })
}
