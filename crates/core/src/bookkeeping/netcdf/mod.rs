//! netCDF-4, as netCDF-C reads and writes it.
//!
//! A dimension is a scale with a number, `_Netcdf4Dimid`, that is unique in the file. A variable repeats the
//! numbers of its dimensions in `_Netcdf4Coordinates`, which netCDF believes over `DIMENSION_LIST`. h5fs
//! derives both from the scales. Attributes have at most one axis, and text is a fixed string.

mod attributes;
mod numbering;
mod types;

pub use attributes::{FILL_VALUE, allows, fill_value, is_named_as_text};

use super::places::{Place, datasets};
use super::scales::{self, CLASS, NAME, Reach, SCALES, USERS};
use super::values::{INT32, Value, integers};
use super::{Books, Handled, Keeper, Linking, Untyped, kept_by};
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

impl Books for Netcdf {
    fn keeps(&self, keeper: &Keeper, object: Address, name: &[u8]) -> Result<bool> {
        match name {
            ID | COORDINATES => keeper.is_dataset(object),
            PROPERTIES | CLASSIC => Ok(object == keeper.root()?),
            NAME => is_dimension(keeper, object),
            _ => Ok(false),
        }
    }

    fn set(&self, keeper: &Keeper, object: Address, name: &[u8], text: &[u8]) -> Result<Handled> {
        if !self.keeps(keeper, object, name)? {
            return Ok(Handled::No);
        }
        match name {
            NAME if !keeper.has(object, NAME)? => return Ok(Handled::No),
            NAME => return Err(kept_by("netCDF")),
            PROPERTIES if !text.starts_with(b"version=") => {
                return Err(Error::invalid("netCDF expects it to start with version="));
            }
            PROPERTIES => mark_file(keeper, name, &Value::fixed_text(text, StoredAs::Usual)?)?,
            CLASSIC => {
                mark_file(keeper, name, &Value::scalar(String::from_utf8_lossy(text), &INT32)?)?;
                close_gaps(keeper, None)?;
            }
            _ if integers(text).is_none() => return Err(Error::invalid("expected numbers of dimensions")),
            // These numbers are those of the original's file. They are only noted, to tell which dimensions
            // are meant.
            _ if scales::is_copy(keeper, object) => {
                keeper.note_copier();
                keeper.note(object, name, text)?;
            }
            _ => return Err(kept_by("netCDF")),
        }
        Ok(Handled::Yes)
    }

    fn remove(&self, keeper: &Keeper, object: Address, name: &[u8]) -> Result<Handled> {
        match name {
            CLASS | NAME | ID | COORDINATES if is_dimension(keeper, object)? => {
                return Err(kept_by("netCDF"));
            }
            SCALES => keeper.strip(object, &[COORDINATES])?,
            _ => {}
        }
        Ok(Handled::No)
    }

    fn give_type(&self, keeper: &Keeper, object: Address, attribute: Untyped) -> Result<Option<Value>> {
        match attribute.name {
            CLASS => Ok(None),
            _ if applies(keeper, object)? => attributes::give_type(keeper, object, attribute).map(Some),
            // netCDF opens other HDF5 files too, and no other software uses `_FillValue`, so it gets netCDF's
            // type in any file.
            FILL_VALUE if keeper.final_type(object)?.is_some() => {
                Ok(attributes::give_type(keeper, object, attribute).ok())
            }
            _ => Ok(None),
        }
    }

    fn settle(&self, keeper: &Keeper, dataset: Address) -> Result<Handled> {
        let is_to_be_scale = scales::is_to_be_scale(keeper, dataset);
        let is_other_class = !is_to_be_scale && keeper.noted(dataset, CLASS).is_some();
        if is_other_class || !applies(keeper, dataset)? {
            return Ok(Handled::No);
        }
        scales::store_labels(keeper, dataset)?;
        if is_to_be_scale {
            settle_dimension(keeper, dataset)?;
        } else if !scales::is_scale(keeper, dataset)? {
            scales::attach_noted(keeper, dataset, Reach::InScope)?;
            put_coordinates(keeper, dataset, &dimensions(keeper, dataset)?)?;
        }
        Ok(Handled::Yes)
    }

    /// A variable sees only the dimensions of its own group and of those above it.
    fn check_link(&self, keeper: &Keeper, object: Address, to: &Place, how: Linking) -> Result<()> {
        if !applies(keeper, object)? {
            return Ok(());
        }
        let is_dataset = keeper.is_dataset(object)?;
        if how == Linking::AnotherName && (!is_dataset || is_dimension(keeper, object)?) {
            return match is_marked(keeper)? {
                true => {
                    Err(Error::refused("netCDF cannot open a file with two names for a group or dimension"))
                }
                false => Ok(()),
            };
        }
        let parted =
            || Error::refused("a netCDF variable must be in the group of its dimensions, or below it");
        for variable in if is_dataset { vec![object] } else { datasets(keeper.walk(object))? } {
            for dimension in dimensions(keeper, variable)?.into_iter().filter(|&it| it != variable) {
                let Some(place) = keeper.place_of(dimension)? else { continue };
                if !place.groups.contains(&object) && !place.group().is_some_and(|it| to.groups.contains(&it))
                {
                    return Err(parted());
                }
            }
        }
        for variable in if is_dataset { dependents(keeper, object)? } else { Vec::new() } {
            let groups = keeper.place_of(variable)?.map_or(Vec::new(), |place| place.groups);
            if !to.group().is_some_and(|group| groups.contains(&group)) {
                return Err(parted());
            }
        }
        Ok(())
    }

    fn moved(&self, keeper: &Keeper, dataset: Address, from: &Place, to: &Place) -> Result<()> {
        types::put_before_users(keeper, dataset, to)?;
        if is_dimension(keeper, dataset)? && keeper.text(dataset, NAME)?.is_some_and(|name| name == from.name)
        {
            keeper.put(dataset, NAME, &Value::terminated_text(&to.name)?)?;
        }
        Ok(())
    }

    fn removing(&self, keeper: &Keeper, dataset: Address, _: &Place) -> Result<()> {
        if !is_dimension(keeper, dataset)? {
            return Ok(());
        }
        if !dependents(keeper, dataset)?.is_empty() {
            return Err(scales::in_use());
        }
        close_gaps(keeper, Some(dataset))
    }

    fn replacing(&self, keeper: &Keeper, old: Address, new: Address) -> Result<()> {
        if keeper.entry(old).is_untyped || !applies(keeper, old)? {
            return Ok(());
        }
        let shape = keeper.form(new)?.1.shape;
        if is_dimension(keeper, old)? && shape.len() != keeper.form(old)?.1.shape.len() {
            return Err(Error::refused("a netCDF dimension keeps its number of axes"));
        }
        attributes::follow_type(keeper, new)
    }

    /// A copy of a coordinate variable is an ordinary variable of that dimension.
    fn copied(&self, keeper: &Keeper, original: Address, copy: Address) -> Result<()> {
        if is_dimension(keeper, original)? {
            make_variable(keeper, copy, &dimensions(keeper, original)?)
        } else {
            Ok(())
        }
    }
}

/// Whether the root has an attribute that marks the file as netCDF's.
fn is_marked(keeper: &Keeper) -> Result<bool> {
    let root = keeper.root()?;
    Ok(keeper.has(root, PROPERTIES)? || keeper.has(root, CLASSIC)?)
}

/// Whether an object is in a netCDF file, or has come from one.
pub fn applies(keeper: &Keeper, object: Address) -> Result<bool> {
    let is_named_so =
        keeper.transaction.main().path().extension().is_some_and(|ending| ending == "nc" || ending == "nc4");
    if is_named_so || is_marked(keeper)? {
        return Ok(true);
    }
    for name in [ID, COORDINATES] {
        if keeper.noted(object, name).is_some() || keeper.has(object, name)? {
            return Ok(true);
        }
    }
    if keeper.noted(object, NAME).is_some_and(|name| name.starts_with(ONLY_A_DIMENSION)) {
        return Ok(true);
    }
    if let Some(known) = keeper.ledger.borrow().is_old_netcdf {
        return Ok(known);
    }
    // Before netCDF 4.4.1 the root has no mark, so look for netCDF's dimensions in it. Errors count as none
    // found, as a damaged root is no reason to refuse an edit.
    let is_signed =
        |&dataset: &Address| keeper.has(dataset, ID) == Ok(true) || is_only_a_dimension(keeper, dataset);
    let root = keeper.root()?;
    let is_old = keeper.open(root).link_count().is_ok_and(|count| count <= MAX_SEARCHED)
        && datasets(keeper.walk(root).max_depth(1)).unwrap_or_default().iter().any(is_signed);
    h5fs_base::cancel::check()?;
    keeper.ledger.borrow_mut().is_old_netcdf = Some(is_old);
    Ok(is_old)
}

pub fn check_dangling_link(keeper: &Keeper) -> Result<()> {
    match is_marked(keeper)? {
        true => Err(Error::refused("netCDF cannot open a file with a link that leads nowhere")),
        false => Ok(()),
    }
}

/// Stores the root's netCDF mark. `cp -a` sets that last, so the attributes copied before it are given
/// netCDF's types now.
fn mark_file(keeper: &Keeper, name: &[u8], value: &Value) -> Result<()> {
    keeper.put(keeper.root()?, name, value)?;
    keeper.note_copier();
    guess_all_again(keeper)
}

fn guess_all_again(keeper: &Keeper) -> Result<()> {
    let root = keeper.root()?;
    let ledger = keeper.ledger.borrow();
    let with_guesses = ledger.entries.iter().filter(|(_, entry)| !entry.guesses.is_empty());
    let objects: Vec<Address> = with_guesses.map(|(&object, _)| object).collect();
    drop(ledger);
    for object in objects {
        if object == root || keeper.place_of(object)?.is_some() {
            keeper.guess_again(object)?;
        }
    }
    Ok(())
}

fn is_dimension(keeper: &Keeper, object: Address) -> Result<bool> {
    Ok(scales::is_scale(keeper, object)? && applies(keeper, object)?)
}

fn is_only_a_dimension(keeper: &Keeper, dataset: Address) -> bool {
    keeper.text(dataset, NAME).is_ok_and(|name| name.is_some_and(|name| name.starts_with(ONLY_A_DIMENSION)))
}

/// The dimensions that a dataset can use, the nearest first.
fn dimensions_in_scope(keeper: &Keeper, dataset: Address) -> Result<Vec<Address>> {
    let mut found = Vec::new();
    for group in keeper.place_of(dataset)?.map_or(Vec::new(), |place| place.groups) {
        found.extend(scales::reached_by(keeper, keeper.walk(group).max_depth(1))?);
    }
    Ok(found)
}

/// The dimension of each axis. A scale cannot have scales, so for one with several axes they come from the
/// numbers in `_Netcdf4Coordinates`.
fn dimensions(keeper: &Keeper, dataset: Address) -> Result<Vec<Address>> {
    if !scales::is_scale(keeper, dataset)? {
        return Ok(keeper.open(dataset).scales()?.iter().filter_map(|axis| axis.first().copied()).collect());
    }
    let mut found = vec![dataset];
    for id in stored_numbers(keeper, dataset, COORDINATES)?.into_iter().skip(1) {
        found.extend(
            dimensions_in_scope(keeper, dataset)?.into_iter().find(|&it| id_of(keeper, it) == Ok(Some(id))),
        );
    }
    Ok(found)
}

/// The other datasets that use a scale.
pub fn dependents(keeper: &Keeper, scale: Address) -> Result<Vec<Address>> {
    let mut found: Vec<Address> = scales::users(keeper, scale)?.into_iter().map(|(user, _)| user).collect();
    if scales::is_scale(keeper, scale)?
        && let Some(id) = id_of(keeper, scale)?
        && let Some(group) = keeper.place_of(scale)?.and_then(|place| place.group())
    {
        for other in datasets(keeper.walk(group))? {
            if other != scale && stored_numbers(keeper, other, COORDINATES)?.contains(&id) {
                found.push(other);
            }
        }
    }
    Ok(found)
}

/// Makes a dimension of a dataset that has been given the `CLASS` of a scale.
fn settle_dimension(keeper: &Keeper, dataset: Address) -> Result<()> {
    if let Some(original) = original_of(keeper, dataset)? {
        make_variable(keeper, dataset, &dimensions(keeper, original)?)?;
        keeper.entry(dataset).noted.clear();
        return close_gaps(keeper, None);
    }
    let Some(others) = further_dimensions(keeper, dataset)? else {
        if !keeper.entry(dataset).is_arriving {
            return Err(Error::refused("a netCDF dimension has one axis"));
        }
        keeper.wait_for_scales(dataset);
        return Ok(());
    };
    if !keeper.has(dataset, ID)? || !scales::is_scale(keeper, dataset)? {
        let id = take_id(keeper, original_id(keeper, dataset))?;
        keeper.put(dataset, ID, &Value::scalar(id, &INT32)?)?;
    }
    scales::make_scale(keeper, dataset)?;
    if !is_only_a_dimension(keeper, dataset) {
        put_coordinates(keeper, dataset, &[&[dataset], &others[..]].concat())?;
    }
    close_gaps(keeper, None)?;
    // With a dimension in its root, the file would count as netCDF at the next mount, so it does from now on.
    let is_in_root = keeper.place_of(dataset)?.is_some_and(|place| place.groups.len() == 1);
    if is_in_root && keeper.ledger.borrow_mut().is_old_netcdf.replace(true) != Some(true) {
        guess_all_again(keeper)?;
    }
    scales::announce(keeper, dataset)
}

/// If `copy` is a coordinate variable copied under another name, returns its original, provided that is in
/// scope.
fn original_of(keeper: &Keeper, copy: Address) -> Result<Option<Address>> {
    let (Some(name), Some(place)) = (keeper.noted(copy, NAME), keeper.place_of(copy)?) else {
        return Ok(None);
    };
    if name == place.name || name.is_empty() || name.contains(&b'/') || keeper.has(copy, USERS)? {
        return Ok(None);
    }
    for group in place.groups {
        if let Some(other) = keeper.below(group, &[&name])?
            && scales::is_scale(keeper, other)?
        {
            let ids = [id_of(keeper, other)?, original_id(keeper, other)];
            let has_same_id = original_id(keeper, copy).is_none_or(|id| ids.contains(&Some(id)));
            let (own, others) = (keeper.form(copy)?.1, keeper.form(other)?.1);
            let is_alike =
                own.shape.get(1..) == others.shape.get(1..) && scales::fits(keeper, other, &own, 0)?;
            return Ok((has_same_id && is_alike).then_some(other));
        }
    }
    Ok(None)
}

/// The dimensions of a new coordinate variable's axes after the first. `None` while some are missing.
fn further_dimensions(keeper: &Keeper, dataset: Address) -> Result<Option<Vec<Address>>> {
    let space = keeper.form(dataset)?.1;
    if space.shape.len() == 1 {
        return Ok(Some(Vec::new()));
    }
    let ids = keeper.noted(dataset, COORDINATES).and_then(|text| integers(&text)).unwrap_or_default();
    if ids.is_empty() || ids.len() != space.shape.len() {
        return Ok(None);
    }
    let in_scope = dimensions_in_scope(keeper, dataset)?;
    let mut found = Vec::new();
    for (axis, &id) in ids.iter().enumerate().skip(1) {
        let has_id = |it: Address| original_id(keeper, it).or_else(|| id_of(keeper, it).ok()?) == Some(id);
        let is_meant = |&it: &Address| has_id(it) && scales::fits(keeper, it, &space, axis) == Ok(true);
        match in_scope.iter().copied().find(is_meant) {
            _ if id == ids[0] => found.push(dataset),
            Some(dimension) => found.push(dimension),
            None => return Ok(None),
        }
    }
    Ok(Some(found))
}

fn make_variable(keeper: &Keeper, dataset: Address, dimensions: &[Address]) -> Result<()> {
    keeper.strip(dataset, &[CLASS, NAME, ID, USERS, COORDINATES])?;
    scales::attach(keeper, dataset, &dimensions.iter().map(|&it| vec![it]).collect::<Vec<_>>())?;
    put_coordinates(keeper, dataset, dimensions)
}

/// Stores `_Netcdf4Coordinates`. If a dimension has no number it is removed instead, and netCDF goes by the
/// scales.
fn put_coordinates(keeper: &Keeper, dataset: Address, dimensions: &[Address]) -> Result<()> {
    let ids: Option<Vec<i32>> = dimensions.iter().map(|&it| id_of(keeper, it)).collect::<Result<_>>()?;
    match ids {
        Some(ids) if !ids.is_empty() => keeper.put(dataset, COORDINATES, &Value::list(&ids)),
        _ => keeper.strip(dataset, &[COORDINATES]),
    }
}
