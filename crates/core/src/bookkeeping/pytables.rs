//! PyTables, and so pandas' HDF5 files.
//!
//! A node's `CLASS` says how to open it. A table repeats its length in `NROWS`. The indexes of table `T` are
//! groups in `_i_T` beside it, and queries trust each one unless its `DIRTY` is set.

use super::places::Place;
use super::scales::{CLASS, is_copy};
use super::values::{INT32, INT64, Value};
use super::{Books, Handled, Keeper, Untyped, kept_by};
use crate::view;
use crate::volume::Visit;
use h5fs_base::error::{Error, Result, lossy};
use h5fs_base::model::{Address, Class, Datatype, Kind, LinkTarget, StoredAs};

const VERSION: &[u8] = b"VERSION";
const FORMAT: &[u8] = b"PYTABLES_FORMAT_VERSION";
const ROWS: &[u8] = b"NROWS";
const GROWING_AXIS: &[u8] = b"EXTDIM";
const DIRTY: &[u8] = b"DIRTY";
pub const NAMES: [&[u8]; 4] = [VERSION, FORMAT, ROWS, GROWING_AXIS];
const INDEX_PREFIX: &[u8] = b"_i_";
const GROUP_CLASSES: [&str; 3] = ["GROUP", "TINDEX", "INDEX"];
const ARRAY_CLASSES: [&str; 5] = ["TABLE", "ARRAY", "CARRAY", "EARRAY", "VLARRAY"];
const INDEX_ARRAY_CLASSES: [&str; 3] = ["INDEXARRAY", "CACHEARRAY", "LASTROWARRAY"];
/// A longer fixed string may not fit in an attribute, in the old file format that PyTables writes.
const MAX_FIXED: usize = 60 << 10;

pub struct PyTables;

impl Books for PyTables {
    fn keeps(&self, keeper: &Keeper, object: Address, name: &[u8]) -> Result<bool> {
        let Some(class) = class_of(keeper, object)? else { return Ok(false) };
        Ok(match name {
            CLASS | VERSION | FORMAT | GROWING_AXIS => true,
            ROWS => class == "TABLE",
            b"TITLE" => false,
            _ => class == "INDEX" || (class == "TABLE" && field_number(name, "NAME").is_some()),
        })
    }

    fn set(&self, keeper: &Keeper, object: Address, name: &[u8], text: &[u8]) -> Result<Handled> {
        if name == CLASS && !keeper.has(object, CLASS)? {
            return set_class(keeper, object, &lossy(text));
        }
        if !self.keeps(keeper, object, name)? {
            return Ok(Handled::No);
        }
        match name {
            // Ignore what a copy brings: its index stays dirty if writing its table has made it so, and
            // `NROWS` is counted from its own rows.
            DIRTY if keeper.has(object, name)? && is_copy(keeper, object) && text == b"0" => {}
            ROWS if is_copy(keeper, object) => {}
            DIRTY if text == b"1" => mark_dirty(keeper, object)?,
            _ if name == ROWS || keeper.has(object, name)? => return Err(kept_by("PyTables")),
            _ => return Ok(Handled::No),
        }
        Ok(Handled::Yes)
    }

    fn remove(&self, keeper: &Keeper, object: Address, name: &[u8]) -> Result<Handled> {
        if self.keeps(keeper, object, name)? { Err(kept_by("PyTables")) } else { Ok(Handled::No) }
    }

    fn give_type(&self, keeper: &Keeper, object: Address, attribute: Untyped) -> Result<Option<Value>> {
        if !applies(keeper, object)? {
            return Ok(None);
        }
        let Untyped { name, text, .. } = attribute;
        if let Some(number) = field_number(name, "FILL") {
            return default_of_column(keeper, object, number, text);
        }
        let inferred = attribute.inferred();
        let is_word = [VERSION, FORMAT, b"TITLE", b"FLAVOR", b"pandas_version"].contains(&name)
            || field_number(name, "NAME").is_some();
        Ok(match name {
            GROWING_AXIS | DIRTY => Some(Value::scalar(lossy(text), &INT32)?),
            _ if text.len() > MAX_FIXED => None,
            // PyTables unpickles only what is marked as ASCII, and decodes only what is marked as UTF-8.
            _ if is_pickle(text) && !is_word => Some(Value::fixed_text(text, StoredAs::Usual)?),
            _ if is_word || inferred.datatype.class == Class::VarText => {
                Some(Value::fixed_text(text, StoredAs::Utf8)?)
            }
            _ => None,
        })
    }

    fn settle(&self, keeper: &Keeper, dataset: Address) -> Result<Handled> {
        let Some(class) = keeper.noted(dataset, CLASS).and_then(|class| known_class(&class)) else {
            return Ok(Handled::No);
        };
        if !suits(keeper, dataset, class)? {
            return Err(Error::invalid(format!("PyTables cannot open such a dataset as {class}")));
        }
        keeper.put(dataset, CLASS, &Value::terminated_text(class.as_bytes())?)?;
        keeper.guess_again(dataset)?;
        self.data_changed(keeper, dataset).map(|()| Handled::Yes)
    }

    fn growing(&self, keeper: &Keeper, dataset: Address) -> Result<()> {
        match stored_class(keeper, dataset)? {
            Some("TABLE") => keeper.transaction.edit(keeper.id(dataset)).map(drop),
            _ => Ok(()),
        }
    }

    fn data_changed(&self, keeper: &Keeper, dataset: Address) -> Result<()> {
        let Some(class) = stored_class(keeper, dataset)? else { return Ok(()) };
        if class == "TABLE" {
            count_rows(keeper, dataset)?;
        }
        // A dataset that was removed while open has no place.
        let Some(place) = keeper.place_of(dataset)? else { return Ok(()) };
        match (class, place.group()) {
            ("TABLE", _) if keeper.open(dataset).header()?.links > 1 => mark_all_indexes_of(keeper, dataset),
            ("TABLE", _) => mark_indexes(keeper, &place),
            (_, Some(group)) if stored_class(keeper, group)? == Some("INDEX") => mark_dirty(keeper, group),
            _ => Ok(()),
        }
    }

    /// A table takes its indexes along, as it does in PyTables. Indexes that are already at the new name
    /// belong to another table, so they are marked dirty.
    fn moved(&self, keeper: &Keeper, dataset: Address, from: &Place, to: &Place) -> Result<()> {
        let (Some("TABLE"), Some(old), Some(new)) =
            (stored_class(keeper, dataset)?, from.group(), to.group())
        else {
            return Ok(());
        };
        if indexes_at(keeper, from)?.is_none() || keeper.open(new).link(&index_name(to))?.is_some() {
            return mark_indexes(keeper, from).and_then(|()| mark_indexes(keeper, to));
        }
        let edit = |group| keeper.transaction.edit_links(keeper.id(group));
        edit(old)?.move_link(&index_name(from), &*edit(new)?, &index_name(to))
    }

    /// The indexes are marked dirty rather than removed, so that `rm -r` finds all that it has listed.
    fn removing(&self, keeper: &Keeper, dataset: Address, from: &Place) -> Result<()> {
        if stored_class(keeper, dataset)? == Some("TABLE") { mark_indexes(keeper, from) } else { Ok(()) }
    }

    fn replacing(&self, keeper: &Keeper, old: Address, new: Address) -> Result<()> {
        let Some(class) = stored_class(keeper, old)? else { return Ok(()) };
        if class == "TABLE" && keeper.form(old)?.0 != keeper.form(new)?.0 {
            return Err(Error::refused("a PyTables table keeps its columns; remove it first to change them"));
        }
        if class == "TABLE" {
            return count_rows(keeper, new);
        }
        if !suits(keeper, new, class)? || class == "CARRAY" {
            keeper.put(new, CLASS, &Value::terminated_text(b"ARRAY")?)?;
            keeper.strip(new, &[GROWING_AXIS])?;
        }
        Ok(())
    }
}

/// Whether an object is a PyTables node, or is in a file that PyTables made.
pub fn applies(keeper: &Keeper, object: Address) -> Result<bool> {
    Ok(class_of(keeper, object)?.is_some() || keeper.has(keeper.root()?, FORMAT)?)
}

fn known_class(text: &[u8]) -> Option<&'static str> {
    let classes = GROUP_CLASSES.iter().chain(&ARRAY_CLASSES).chain(&INDEX_ARRAY_CLASSES);
    classes.copied().find(|class| class.as_bytes() == text)
}

fn stored_class(keeper: &Keeper, object: Address) -> Result<Option<&'static str>> {
    Ok(keeper.text(object, CLASS)?.and_then(|class| known_class(&class)))
}

/// The class that an object has, or will have once it has its type.
fn class_of(keeper: &Keeper, object: Address) -> Result<Option<&'static str>> {
    Ok(stored_class(keeper, object)?.or_else(|| known_class(&keeper.noted(object, CLASS)?)))
}

fn set_class(keeper: &Keeper, object: Address, class: &str) -> Result<Handled> {
    if known_class(class.as_bytes()).is_none() {
        return Ok(Handled::No);
    }
    let is_dataset = keeper.is_dataset(object)?;
    if is_dataset == GROUP_CLASSES.contains(&class) {
        let kind = if is_dataset { "dataset" } else { "group" };
        return Err(Error::invalid(format!("PyTables cannot open a {kind} as {class}")));
    }
    if is_dataset {
        keeper.note(object, CLASS, class.as_bytes())?;
    } else {
        keeper.put(object, CLASS, &Value::terminated_text(class.as_bytes())?)?;
        keeper.guess_again(object)?;
    }
    Ok(Handled::Yes)
}

/// Whether PyTables can open a dataset as this class.
fn suits(keeper: &Keeper, dataset: Address, class: &str) -> Result<bool> {
    let (datatype, space) = keeper.form(dataset)?;
    Ok(match class {
        "TABLE" => matches!(datatype.class, Class::Compound(_)) && space.shape.len() == 1,
        "VLARRAY" => matches!(datatype.class, Class::Sequence(_)),
        "EARRAY" | "INDEXARRAY" | "CACHEARRAY" => space.maxshape.contains(&None),
        _ => true,
    })
}

/// The `n` of `FIELD_n_ENDING`.
fn field_number(name: &[u8], ending: &str) -> Option<usize> {
    let (number, rest) = str::from_utf8(name).ok()?.strip_prefix("FIELD_")?.split_once('_')?;
    number.parse().ok().filter(|_| rest == ending)
}

/// Parses `FIELD_n_FILL` in the type of column `n`. Nested columns are numbered as if they were flat.
fn default_of_column(keeper: &Keeper, table: Address, number: usize, text: &[u8]) -> Result<Option<Value>> {
    fn columns(datatype: &Datatype) -> Vec<&Datatype> {
        match &datatype.class {
            Class::Compound(members) => members.iter().flat_map(|member| columns(&member.datatype)).collect(),
            _ => vec![datatype],
        }
    }
    let Some(row) = keeper.final_type(table)? else { return Ok(None) };
    Ok(match columns(&row).get(number).map(|column| column.unfolded().1) {
        Some(Datatype { class: Class::Text { .. }, .. }) => Value::fixed_text(text, StoredAs::Usual).ok(),
        Some(column) => view::parse_attribute(text, column, &[]).ok().map(Value::from),
        None => None,
    })
}

/// Whether a text looks like a pickle of protocol 0, in which PyTables stores other Python values.
fn is_pickle(text: &[u8]) -> bool {
    let Some(body) = text.strip_suffix(b".") else { return false };
    let has_lines = body.contains(&b'\n') && body.first().is_some_and(|first| b"(cFILSV".contains(first));
    let last_line = body.rsplit(|&byte| byte == b'\n').next().unwrap_or_default();
    matches!(body, b"N" | b"(t") || (has_lines && last_line.iter().all(|byte| b"abstNR(".contains(byte)))
}

fn count_rows(keeper: &Keeper, table: Address) -> Result<()> {
    let rows = keeper.form(table)?.1.shape.first().copied().unwrap_or(1);
    set_number(keeper, table, ROWS, rows, &INT64)
}

fn mark_dirty(keeper: &Keeper, index: Address) -> Result<()> {
    set_number(keeper, index, DIRTY, 1, &INT32)
}

/// Overwrites the attribute in place, which unlike recreating it can be done any number of times.
fn set_number(keeper: &Keeper, object: Address, name: &[u8], number: u64, datatype: &Datatype) -> Result<()> {
    if keeper.text(object, name)?.is_some_and(|present| present == number.to_string().as_bytes()) {
        return Ok(());
    }
    let value = Value::scalar(number, datatype)?.attribute;
    keeper.open_to_change(object)?.set_attribute(name, &value.datatype, &[], &value.elements)
}

fn index_name(table: &Place) -> Vec<u8> {
    [INDEX_PREFIX, &table.name].concat()
}

fn indexes_at(keeper: &Keeper, table: &Place) -> Result<Option<Address>> {
    let Some(group) = table.group() else { return Ok(None) };
    match keeper.below(group, &[index_name(table)])? {
        Some(indexes) if !keeper.is_dataset(indexes)? => Ok(Some(indexes)),
        _ => Ok(None),
    }
}

/// Marks a table's indexes dirty. The index of a nested column lies in a subgroup for each level.
fn mark_indexes(keeper: &Keeper, table: &Place) -> Result<()> {
    let Some(indexes) = indexes_at(keeper, table)? else { return Ok(()) };
    let mut walk = keeper.walk(indexes);
    while let Some(visit) = walk.next().transpose()? {
        if let Some(group) = visit.first_of(Kind::Group)
            && stored_class(keeper, group.address())? == Some("INDEX")
        {
            mark_dirty(keeper, group.address())?;
            walk.skip_below();
        }
    }
    Ok(())
}

/// As [`mark_indexes`], for a table with several names, any of which may have indexes.
fn mark_all_indexes_of(keeper: &Keeper, table: Address) -> Result<()> {
    for visit in keeper.walk(keeper.root()?) {
        let Visit { group, link, .. } = visit?;
        if link.target == LinkTarget::Hard(table) {
            mark_indexes(keeper, &Place { groups: vec![group.address()], name: link.name })?;
        }
    }
    Ok(())
}
