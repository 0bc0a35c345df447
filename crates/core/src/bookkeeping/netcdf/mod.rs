//! netCDF-4, as netCDF-C reads and writes it.
//!
//! A dimension is a scale with a number, `_Netcdf4Dimid`, that is unique in the file. A variable repeats the
//! numbers of its dimensions in `_Netcdf4Coordinates`, which netCDF believes over `DIMENSION_LIST`. h5fs
//! derives both from the scales. Attributes have at most one axis, and text is a fixed string.

mod attributes;
mod numbering;
mod types;

pub use attributes::{DEFAULT_FLOAT, FILL_VALUE, allows, default_fill, fill_value, is_named_as_text};

use super::parents::{Parents, datasets};
use super::scales::{self, CLASS, NAME, SCALES, ScaleScope, USERS};
use super::values::{INT32, NewAttr, integers};
use super::{Handled, HookCtx, Untyped, WriteHooks, kept_by};
use h5fs_base::error::{Error, Result};
use h5fs_base::model::{Address, StoredAs};
use numbering::{close_gaps, id_of, original_id, stored_numbers, take_id};

const ID: &[u8] = b"_Netcdf4Dimid";
const COORDINATES: &[u8] = b"_Netcdf4Coordinates";
const PROPERTIES: &[u8] = b"_NCProperties";
/// Marks the classic data model, whose dimensions are numbered without gaps.
const CLASSIC: &[u8] = b"_nc3_strict";
pub const NAMES: [&[u8]; 5] = [ID, COORDINATES, PROPERTIES, CLASSIC, FILL_VALUE];
/// How the `NAME` of a dimension without a coordinate variable starts.
pub const ONLY_A_DIMENSION: &[u8] = b"This is a netCDF dimension but not a netCDF variable";
/// How many of the root's links are searched for a sign of netCDF.
const MAX_SEARCHED: u64 = 1000;

pub struct Netcdf;

impl WriteHooks for Netcdf {
    fn keeps(&self, ctx: &HookCtx, object: Address, name: &[u8]) -> Result<bool> {
        match name {
            ID | COORDINATES => ctx.is_dataset(object),
            PROPERTIES | CLASSIC => Ok(object == ctx.root()?),
            NAME => is_dimension(ctx, object),
            _ => Ok(false),
        }
    }

    fn set(&self, ctx: &HookCtx, object: Address, name: &[u8], text: &[u8]) -> Result<Handled> {
        if !self.keeps(ctx, object, name)? {
            return Ok(Handled::No);
        }
        match name {
            NAME if !ctx.has(object, NAME)? => return Ok(Handled::No),
            NAME => return Err(kept_by("netCDF")),
            PROPERTIES if !text.starts_with(b"version=") => {
                return Err(Error::invalid("netCDF expects it to start with version="));
            }
            PROPERTIES => mark_file(ctx, name, &NewAttr::fixed_text(text, StoredAs::Usual)?)?,
            CLASSIC => {
                mark_file(ctx, name, &NewAttr::scalar(String::from_utf8_lossy(text), &INT32)?)?;
                close_gaps(ctx, None)?;
            }
            _ if integers(text).is_none() => return Err(Error::invalid("expected numbers of dimensions")),
            // These numbers are those of the original's file. They are only noted, to tell which dimensions
            // are meant.
            _ if scales::is_copy(ctx, object) => {
                ctx.note_copier();
                ctx.note(object, name, text)?;
            }
            _ => return Err(kept_by("netCDF")),
        }
        Ok(Handled::Yes)
    }

    fn remove(&self, ctx: &HookCtx, object: Address, name: &[u8]) -> Result<Handled> {
        match name {
            CLASS | NAME | ID | COORDINATES if is_dimension(ctx, object)? => return Err(kept_by("netCDF")),
            SCALES => ctx.strip(object, &[COORDINATES])?,
            _ => {}
        }
        Ok(Handled::No)
    }

    fn give_type(&self, ctx: &HookCtx, object: Address, attribute: Untyped) -> Result<Option<NewAttr>> {
        match attribute.name {
            CLASS => Ok(None),
            _ if applies(ctx, object)? => attributes::give_type(ctx, object, attribute).map(Some),
            // netCDF opens other HDF5 files too, and no other software uses `_FillValue`, so it gets netCDF's
            // type in any file.
            FILL_VALUE if ctx.final_type(object)?.is_some() => {
                Ok(attributes::give_type(ctx, object, attribute).ok())
            }
            _ => Ok(None),
        }
    }

    fn settle(&self, ctx: &HookCtx, dataset: Address) -> Result<Handled> {
        let is_to_be_scale = scales::is_to_be_scale(ctx, dataset);
        let is_other_class = !is_to_be_scale && ctx.noted(dataset, CLASS).is_some();
        if is_other_class || !applies(ctx, dataset)? {
            return Ok(Handled::No);
        }
        scales::store_labels(ctx, dataset)?;
        if is_to_be_scale {
            settle_dimension(ctx, dataset)?;
        } else if !scales::is_scale(ctx, dataset)? {
            scales::attach_noted(ctx, dataset, ScaleScope::InScope)?;
            put_coordinates(ctx, dataset, &dimensions(ctx, dataset)?)?;
        }
        Ok(Handled::Yes)
    }

    fn moved(&self, ctx: &HookCtx, dataset: Address, from: &Parents, to: &Parents) -> Result<()> {
        types::put_before_users(ctx, dataset, to)?;
        if is_dimension(ctx, dataset)? && ctx.text(dataset, NAME)?.is_some_and(|name| name == from.name) {
            ctx.put(dataset, NAME, &NewAttr::terminated_text(&to.name)?)?;
        }
        Ok(())
    }

    fn removing(&self, ctx: &HookCtx, dataset: Address, _: &Parents) -> Result<()> {
        if !is_dimension(ctx, dataset)? {
            return Ok(());
        }
        if !dependents(ctx, dataset)?.is_empty() {
            return Err(scales::in_use());
        }
        close_gaps(ctx, Some(dataset))
    }

    fn replacing(&self, ctx: &HookCtx, old: Address, new: Address) -> Result<()> {
        if ctx.entry(old).is_untyped || !applies(ctx, old)? {
            return Ok(());
        }
        let shape = ctx.form(new)?.1.shape;
        if is_dimension(ctx, old)? && shape.len() != ctx.form(old)?.1.shape.len() {
            return Err(Error::refused("a netCDF dimension keeps its number of axes"));
        }
        attributes::follow_type(ctx, new)
    }

    /// A copy of a coordinate variable is an ordinary variable of that dimension.
    fn copied(&self, ctx: &HookCtx, original: Address, copy: Address) -> Result<()> {
        if is_dimension(ctx, original)? {
            make_variable(ctx, copy, &dimensions(ctx, original)?)
        } else {
            Ok(())
        }
    }
}

/// Fails if netCDF could not open the file with this further name for an object.
pub fn check_link(ctx: &HookCtx, object: Address, to: &Parents) -> Result<()> {
    if applies(ctx, object)? && (!ctx.is_dataset(object)? || is_dimension(ctx, object)?) {
        return refuse_if_marked(ctx, "two names for a group or dimension");
    }
    check_move(ctx, object, to)
}

/// A variable sees only the dimensions of its own group and of those above it.
pub fn check_move(ctx: &HookCtx, object: Address, to: &Parents) -> Result<()> {
    if !applies(ctx, object)? {
        return Ok(());
    }
    let is_dataset = ctx.is_dataset(object)?;
    let parted = || Error::refused("a netCDF variable must be in the group of its dimensions, or below it");
    for variable in if is_dataset { vec![object] } else { datasets(ctx.walk(object))? } {
        for dimension in dimensions(ctx, variable)?.into_iter().filter(|&it| it != variable) {
            let Some(parents) = ctx.parents_of(dimension)? else { continue };
            if !parents.groups.contains(&object) && !to.groups.contains(&parents.group()) {
                return Err(parted());
            }
        }
    }
    for variable in if is_dataset { dependents(ctx, object)? } else { Vec::new() } {
        if !ctx.parents_of(variable)?.is_some_and(|parents| parents.groups.contains(&to.group())) {
            return Err(parted());
        }
    }
    Ok(())
}

/// Whether the root has an attribute that marks the file as netCDF's.
fn is_marked(ctx: &HookCtx) -> Result<bool> {
    let root = ctx.root()?;
    Ok(ctx.has(root, PROPERTIES)? || ctx.has(root, CLASSIC)?)
}

/// Whether an object is in a netCDF file, or has come from one.
pub fn applies(ctx: &HookCtx, object: Address) -> Result<bool> {
    let is_named_so =
        ctx.transaction.main().path().extension().is_some_and(|ending| ending == "nc" || ending == "nc4");
    if is_named_so || is_marked(ctx)? {
        return Ok(true);
    }
    for name in [ID, COORDINATES] {
        if ctx.noted(object, name).is_some() || ctx.has(object, name)? {
            return Ok(true);
        }
    }
    if ctx.noted(object, NAME).is_some_and(|name| name.starts_with(ONLY_A_DIMENSION)) {
        return Ok(true);
    }
    if let Some(known) = ctx.state.borrow().is_old_netcdf {
        return Ok(known);
    }
    // Before netCDF 4.4.1 the root has no mark, so look for netCDF's dimensions in it. Errors count as none
    // found, as a damaged root is no reason to refuse an edit.
    let is_signed =
        |&dataset: &Address| ctx.has(dataset, ID) == Ok(true) || is_only_a_dimension(ctx, dataset);
    let root = ctx.root()?;
    let is_old = ctx.open(root).link_count().is_ok_and(|count| count <= MAX_SEARCHED)
        && datasets(ctx.walk(root).max_depth(1)).unwrap_or_default().iter().any(is_signed);
    h5fs_base::cancel::check()?;
    ctx.state.borrow_mut().is_old_netcdf = Some(is_old);
    Ok(is_old)
}

pub fn refuse_if_marked(ctx: &HookCtx, what: &str) -> Result<()> {
    match is_marked(ctx)? {
        true => Err(Error::refused(format!("netCDF cannot open a file with {what}"))),
        false => Ok(()),
    }
}

/// Stores the root's netCDF mark. `cp -a` sets that last, so the attributes copied before it are given
/// netCDF's types now.
fn mark_file(ctx: &HookCtx, name: &[u8], value: &NewAttr) -> Result<()> {
    ctx.put(ctx.root()?, name, value)?;
    ctx.note_copier();
    guess_all_again(ctx)
}

fn guess_all_again(ctx: &HookCtx) -> Result<()> {
    let root = ctx.root()?;
    let state = ctx.state.borrow();
    let with_guesses = state.entries.iter().filter(|(_, entry)| !entry.guesses.is_empty());
    let objects: Vec<Address> = with_guesses.map(|(&object, _)| object).collect();
    drop(state);
    for object in objects {
        if object == root || ctx.parents_of(object)?.is_some() {
            ctx.guess_again(object)?;
        }
    }
    Ok(())
}

fn is_dimension(ctx: &HookCtx, object: Address) -> Result<bool> {
    Ok(scales::is_scale(ctx, object)? && applies(ctx, object)?)
}

fn is_only_a_dimension(ctx: &HookCtx, dataset: Address) -> bool {
    ctx.text(dataset, NAME).is_ok_and(|name| name.is_some_and(|name| name.starts_with(ONLY_A_DIMENSION)))
}

/// The dimensions that a dataset can use, the nearest first.
fn dimensions_in_scope(ctx: &HookCtx, dataset: Address) -> Result<Vec<Address>> {
    let mut found = Vec::new();
    for group in ctx.parents_of(dataset)?.map_or(Vec::new(), |parents| parents.groups) {
        found.extend(scales::reached_by(ctx, ctx.walk(group).max_depth(1))?);
    }
    Ok(found)
}

/// The dimension of each axis. A scale cannot have scales, so for one with several axes they come from the
/// numbers in `_Netcdf4Coordinates`.
fn dimensions(ctx: &HookCtx, dataset: Address) -> Result<Vec<Address>> {
    if !scales::is_scale(ctx, dataset)? {
        return Ok(ctx.open(dataset).scales()?.iter().filter_map(|axis| axis.first().copied()).collect());
    }
    let mut found = vec![dataset];
    for id in stored_numbers(ctx, dataset, COORDINATES)?.into_iter().skip(1) {
        let in_scope = dimensions_in_scope(ctx, dataset)?;
        found.extend(in_scope.into_iter().find(|&it| id_of(ctx, it) == Ok(Some(id))));
    }
    Ok(found)
}

/// The other datasets that use a scale.
pub fn dependents(ctx: &HookCtx, scale: Address) -> Result<Vec<Address>> {
    let mut found: Vec<Address> = scales::users(ctx, scale)?;
    if scales::is_scale(ctx, scale)?
        && let Some(id) = id_of(ctx, scale)?
        && let Some(group) = ctx.parents_of(scale)?.map(|parents| parents.group())
    {
        for other in datasets(ctx.walk(group))? {
            if other != scale && stored_numbers(ctx, other, COORDINATES)?.contains(&id) {
                found.push(other);
            }
        }
    }
    Ok(found)
}

/// Makes a dimension of a dataset that has been given the `CLASS` of a scale.
fn settle_dimension(ctx: &HookCtx, dataset: Address) -> Result<()> {
    if let Some(original) = original_of(ctx, dataset)? {
        make_variable(ctx, dataset, &dimensions(ctx, original)?)?;
        ctx.entry(dataset).noted.clear();
        return close_gaps(ctx, None);
    }
    let Some(others) = further_dimensions(ctx, dataset)? else {
        if !ctx.entry(dataset).is_arriving {
            return Err(Error::refused("a netCDF dimension has one axis"));
        }
        ctx.wait_for_scales(dataset);
        return Ok(());
    };
    if !ctx.has(dataset, ID)? || !scales::is_scale(ctx, dataset)? {
        let id = take_id(ctx, original_id(ctx, dataset))?;
        ctx.put(dataset, ID, &NewAttr::scalar(id, &INT32)?)?;
    }
    scales::make_scale(ctx, dataset)?;
    if !is_only_a_dimension(ctx, dataset) {
        put_coordinates(ctx, dataset, &[&[dataset], &others[..]].concat())?;
    }
    close_gaps(ctx, None)?;
    // With a dimension in its root, the file would count as netCDF at the next mount, so it does from now on.
    let is_in_root = ctx.parents_of(dataset)?.is_some_and(|parents| parents.groups.len() == 1);
    if is_in_root && ctx.state.borrow_mut().is_old_netcdf.replace(true) != Some(true) {
        guess_all_again(ctx)?;
    }
    scales::announce(ctx, dataset)
}

/// If `copy` is a coordinate variable copied under another name, returns its original, provided that is in
/// scope.
fn original_of(ctx: &HookCtx, copy: Address) -> Result<Option<Address>> {
    let (Some(name), Some(parents)) = (ctx.noted(copy, NAME), ctx.parents_of(copy)?) else {
        return Ok(None);
    };
    if name == parents.name || name.is_empty() || name.contains(&b'/') || ctx.has(copy, USERS)? {
        return Ok(None);
    }
    for group in parents.groups {
        if let Some(other) = ctx.below(group, &[&name])?
            && scales::is_scale(ctx, other)?
        {
            let ids = [id_of(ctx, other)?, original_id(ctx, other)];
            let has_same_id = original_id(ctx, copy).is_none_or(|id| ids.contains(&Some(id)));
            let (own, others) = (ctx.form(copy)?.1, ctx.form(other)?.1);
            let is_alike = own.shape.get(1..) == others.shape.get(1..) && scales::fits(ctx, other, &own, 0)?;
            return Ok((has_same_id && is_alike).then_some(other));
        }
    }
    Ok(None)
}

/// The dimensions of a new coordinate variable's axes after the first. `None` while some are missing.
fn further_dimensions(ctx: &HookCtx, dataset: Address) -> Result<Option<Vec<Address>>> {
    let space = ctx.form(dataset)?.1;
    if space.shape.len() == 1 {
        return Ok(Some(Vec::new()));
    }
    let ids = ctx.noted(dataset, COORDINATES).and_then(|text| integers(&text)).unwrap_or_default();
    if ids.is_empty() || ids.len() != space.shape.len() {
        return Ok(None);
    }
    let in_scope = dimensions_in_scope(ctx, dataset)?;
    let mut found = Vec::new();
    for (axis, &id) in ids.iter().enumerate().skip(1) {
        let has_id = |it: Address| original_id(ctx, it).or_else(|| id_of(ctx, it).ok()?) == Some(id);
        let is_meant = |&it: &Address| has_id(it) && scales::fits(ctx, it, &space, axis) == Ok(true);
        match in_scope.iter().copied().find(is_meant) {
            _ if id == ids[0] => found.push(dataset),
            Some(dimension) => found.push(dimension),
            None => return Ok(None),
        }
    }
    Ok(Some(found))
}

fn make_variable(ctx: &HookCtx, dataset: Address, dimensions: &[Address]) -> Result<()> {
    ctx.strip(dataset, &[CLASS, NAME, ID, USERS, COORDINATES])?;
    scales::attach(ctx, dataset, &dimensions.iter().map(|&it| vec![it]).collect::<Vec<_>>())?;
    put_coordinates(ctx, dataset, dimensions)
}

/// Stores `_Netcdf4Coordinates`. If a dimension has no number it is removed instead, and netCDF goes by the
/// scales.
fn put_coordinates(ctx: &HookCtx, dataset: Address, dimensions: &[Address]) -> Result<()> {
    let ids: Option<Vec<i32>> = dimensions.iter().map(|&it| id_of(ctx, it)).collect::<Result<_>>()?;
    match ids {
        Some(ids) if !ids.is_empty() => ctx.put(dataset, COORDINATES, &NewAttr::list(&ids)),
        _ => ctx.strip(dataset, &[COORDINATES]),
    }
}
