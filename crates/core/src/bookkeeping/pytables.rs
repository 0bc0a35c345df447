//! PyTables, and so pandas' HDF5 files.
//!
//! A node's `CLASS` says how to open it. A table repeats its length in `NROWS`. The indexes of table `T` are
//! groups in `_i_T` beside it, and queries trust each one unless its `DIRTY` is set.

use super::parents::Parents;
use super::scales::{CLASS, is_copy};
use super::values::{INT32, INT64, NewAttr};
use super::{Handled, HookCtx, Untyped, WriteHooks, kept_by};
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

impl WriteHooks for PyTables {
    fn keeps(&self, ctx: &HookCtx, object: Address, name: &[u8]) -> Result<bool> {
        let Some(class) = class_of(ctx, object)? else { return Ok(false) };
        Ok(match name {
            CLASS | VERSION | FORMAT | GROWING_AXIS => true,
            ROWS => class == "TABLE",
            b"TITLE" => false,
            _ => class == "INDEX" || (class == "TABLE" && field_number(name, "NAME").is_some()),
        })
    }

    fn set(&self, ctx: &HookCtx, object: Address, name: &[u8], text: &[u8]) -> Result<Handled> {
        if name == CLASS && !ctx.has(object, CLASS)? {
            return known_class(text).map_or(Ok(Handled::No), |class| set_class(ctx, object, class));
        }
        if !self.keeps(ctx, object, name)? {
            return Ok(Handled::No);
        }
        match name {
            // Ignore what a copy brings: its index stays dirty if writing its table has made it so, and
            // `NROWS` is counted from its own rows.
            DIRTY if ctx.has(object, name)? && is_copy(ctx, object) && text == b"0" => {}
            ROWS if is_copy(ctx, object) => {}
            DIRTY if text == b"1" => mark_dirty(ctx, object)?,
            _ if name == ROWS || ctx.has(object, name)? => return Err(kept_by("PyTables")),
            _ => return Ok(Handled::No),
        }
        Ok(Handled::Yes)
    }

    fn remove(&self, ctx: &HookCtx, object: Address, name: &[u8]) -> Result<Handled> {
        if self.keeps(ctx, object, name)? { Err(kept_by("PyTables")) } else { Ok(Handled::No) }
    }

    fn give_type(&self, ctx: &HookCtx, object: Address, attribute: Untyped) -> Result<Option<NewAttr>> {
        if !applies(ctx, object)? {
            return Ok(None);
        }
        let Untyped { name, text, .. } = attribute;
        if let Some(number) = field_number(name, "FILL") {
            return default_of_column(ctx, object, number, text);
        }
        let inferred = attribute.inferred();
        let is_word = [VERSION, FORMAT, b"TITLE", b"FLAVOR", b"pandas_version"].contains(&name)
            || field_number(name, "NAME").is_some();
        Ok(match name {
            GROWING_AXIS | DIRTY => Some(NewAttr::scalar(lossy(text), &INT32)?),
            _ if text.len() > MAX_FIXED => None,
            // PyTables unpickles only what is marked as ASCII, and decodes only what is marked as UTF-8.
            _ if is_pickle(text) && !is_word => Some(NewAttr::fixed_text(text, StoredAs::Usual)?),
            _ if is_word || inferred.datatype.class == Class::VarText => {
                Some(NewAttr::fixed_text(text, StoredAs::Utf8)?)
            }
            _ => None,
        })
    }

    fn settle(&self, ctx: &HookCtx, dataset: Address) -> Result<Handled> {
        let Some(class) = ctx.noted(dataset, CLASS).and_then(|class| known_class(&class)) else {
            return Ok(Handled::No);
        };
        if !suits(ctx, dataset, class)? {
            return Err(Error::invalid(format!("PyTables cannot open such a dataset as {class}")));
        }
        ctx.put(dataset, CLASS, &NewAttr::terminated_text(class.as_bytes())?)?;
        ctx.guess_again(dataset)?;
        data_changed(ctx, dataset).map(|()| Handled::Yes)
    }

    /// A table takes its indexes along, as it does in PyTables. Indexes that are already at the new name
    /// belong to another table, so they are marked dirty.
    fn moved(&self, ctx: &HookCtx, dataset: Address, from: &Parents, to: &Parents) -> Result<()> {
        if stored_class(ctx, dataset)? != Some("TABLE") {
            return Ok(());
        }
        if indexes_at(ctx, from)?.is_none() || ctx.open(to.group()).link(&index_name(to))?.is_some() {
            return mark_indexes(ctx, from).and_then(|()| mark_indexes(ctx, to));
        }
        let edit = |group| ctx.transaction.edit_links(ctx.id(group));
        edit(from.group())?.move_link(&index_name(from), &*edit(to.group())?, &index_name(to))
    }

    /// The indexes are marked dirty rather than removed, so that `rm -r` finds all that it has listed.
    fn removing(&self, ctx: &HookCtx, dataset: Address, from: &Parents) -> Result<()> {
        if stored_class(ctx, dataset)? == Some("TABLE") { mark_indexes(ctx, from) } else { Ok(()) }
    }

    fn replacing(&self, ctx: &HookCtx, old: Address, new: Address) -> Result<()> {
        let Some(class) = stored_class(ctx, old)? else { return Ok(()) };
        if class == "TABLE" && ctx.form(old)?.0 != ctx.form(new)?.0 {
            return Err(Error::refused("a PyTables table keeps its columns; remove it first to change them"));
        }
        if class == "TABLE" {
            return count_rows(ctx, new);
        }
        if !suits(ctx, new, class)? || class == "CARRAY" {
            ctx.put(new, CLASS, &NewAttr::terminated_text(b"ARRAY")?)?;
            ctx.strip(new, &[GROWING_AXIS])?;
        }
        Ok(())
    }
}

pub fn growing(ctx: &HookCtx, dataset: Address) -> Result<()> {
    match stored_class(ctx, dataset)? {
        Some("TABLE") => ctx.transaction.edit(ctx.id(dataset)).map(drop),
        _ => Ok(()),
    }
}

pub fn data_changed(ctx: &HookCtx, dataset: Address) -> Result<()> {
    let Some(class) = stored_class(ctx, dataset)? else { return Ok(()) };
    if class == "TABLE" {
        count_rows(ctx, dataset)?;
    }
    // A dataset that was removed while open has no parent.
    let Some(parents) = ctx.parents_of(dataset)? else { return Ok(()) };
    match class {
        "TABLE" if ctx.open(dataset).header()?.links > 1 => mark_all_indexes_of(ctx, dataset),
        "TABLE" => mark_indexes(ctx, &parents),
        _ if stored_class(ctx, parents.group())? == Some("INDEX") => mark_dirty(ctx, parents.group()),
        _ => Ok(()),
    }
}

/// Whether an object is a PyTables node, or is in a file that PyTables made.
pub fn applies(ctx: &HookCtx, object: Address) -> Result<bool> {
    Ok(class_of(ctx, object)?.is_some() || ctx.has(ctx.root()?, FORMAT)?)
}

fn known_class(text: &[u8]) -> Option<&'static str> {
    let classes = GROUP_CLASSES.iter().chain(&ARRAY_CLASSES).chain(&INDEX_ARRAY_CLASSES);
    classes.copied().find(|class| class.as_bytes() == text)
}

fn stored_class(ctx: &HookCtx, object: Address) -> Result<Option<&'static str>> {
    Ok(ctx.text(object, CLASS)?.and_then(|class| known_class(&class)))
}

/// The class that an object has, or will have once it has its type.
fn class_of(ctx: &HookCtx, object: Address) -> Result<Option<&'static str>> {
    Ok(stored_class(ctx, object)?.or_else(|| known_class(&ctx.noted(object, CLASS)?)))
}

fn set_class(ctx: &HookCtx, object: Address, class: &str) -> Result<Handled> {
    let is_dataset = ctx.is_dataset(object)?;
    if is_dataset == GROUP_CLASSES.contains(&class) {
        let kind = if is_dataset { "dataset" } else { "group" };
        return Err(Error::invalid(format!("PyTables cannot open a {kind} as {class}")));
    }
    if is_dataset {
        ctx.note(object, CLASS, class.as_bytes())?;
    } else {
        ctx.put(object, CLASS, &NewAttr::terminated_text(class.as_bytes())?)?;
        ctx.guess_again(object)?;
    }
    Ok(Handled::Yes)
}

/// Whether PyTables can open a dataset as this class.
fn suits(ctx: &HookCtx, dataset: Address, class: &str) -> Result<bool> {
    let (datatype, space) = ctx.form(dataset)?;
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
fn default_of_column(ctx: &HookCtx, table: Address, number: usize, text: &[u8]) -> Result<Option<NewAttr>> {
    fn columns(datatype: &Datatype) -> Vec<&Datatype> {
        match &datatype.class {
            Class::Compound(members) => members.iter().flat_map(|member| columns(&member.datatype)).collect(),
            _ => vec![datatype],
        }
    }
    let Some(row) = ctx.final_type(table)? else { return Ok(None) };
    Ok(match columns(&row).get(number).map(|column| column.unfolded().1) {
        Some(Datatype { class: Class::Text { .. }, .. }) => NewAttr::fixed_text(text, StoredAs::Usual).ok(),
        Some(column) => view::parse_attribute(text, column, &[]).ok().map(NewAttr::from),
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

fn count_rows(ctx: &HookCtx, table: Address) -> Result<()> {
    let rows = ctx.form(table)?.1.shape.first().copied().unwrap_or(1);
    set_number(ctx, table, ROWS, rows, &INT64)
}

fn mark_dirty(ctx: &HookCtx, index: Address) -> Result<()> {
    set_number(ctx, index, DIRTY, 1, &INT32)
}

/// Overwrites the attribute in place, which unlike recreating it can be done any number of times.
fn set_number(ctx: &HookCtx, object: Address, name: &[u8], number: u64, datatype: &Datatype) -> Result<()> {
    if ctx.text(object, name)?.is_some_and(|present| present == number.to_string().as_bytes()) {
        return Ok(());
    }
    let value = NewAttr::scalar(number, datatype)?.attribute;
    ctx.open_to_change(object)?.set_attribute(name, &value.datatype, &[], &value.elements)
}

fn index_name(table: &Parents) -> Vec<u8> {
    [INDEX_PREFIX, &table.name].concat()
}

fn indexes_at(ctx: &HookCtx, table: &Parents) -> Result<Option<Address>> {
    match ctx.below(table.group(), &[index_name(table)])? {
        Some(indexes) if !ctx.is_dataset(indexes)? => Ok(Some(indexes)),
        _ => Ok(None),
    }
}

/// Marks a table's indexes dirty. The index of a nested column is in a subgroup for each level.
fn mark_indexes(ctx: &HookCtx, table: &Parents) -> Result<()> {
    let Some(indexes) = indexes_at(ctx, table)? else { return Ok(()) };
    let mut walk = ctx.walk(indexes);
    while let Some(visit) = walk.next().transpose()? {
        if let Some(group) = visit.first_of(Kind::Group)
            && stored_class(ctx, group.address())? == Some("INDEX")
        {
            mark_dirty(ctx, group.address())?;
            walk.skip_below();
        }
    }
    Ok(())
}

/// As [`mark_indexes`], for a table with several names, any of which may have indexes.
fn mark_all_indexes_of(ctx: &HookCtx, table: Address) -> Result<()> {
    for visit in ctx.walk(ctx.root()?) {
        let Visit { group, link, .. } = visit?;
        if link.target == LinkTarget::Hard(table) {
            mark_indexes(ctx, &Parents { groups: vec![group.address()], name: link.name })?;
        }
    }
    Ok(())
}
