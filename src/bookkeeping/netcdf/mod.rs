//! netCDF-4, as netCDF-C reads and writes it.
//!
//! A dimension is a scale with a number, `_Netcdf4Dimid`, that is unique in the file. A variable repeats the
//! numbers of its dimensions in `_Netcdf4Coordinates`, which netCDF believes over `DIMENSION_LIST`. h5fs
//! derives both from the scales. Attributes have at most one axis, and text is a fixed string.

mod attributes;
mod numbering;

pub use attributes::fill_value;

use super::objects::Place;
use super::scales::{self, CLASS, NAME, Reach, SCALES, USERS};
use super::values::{INT32, Value, integers};
use super::{Books, Handled, Keeper, Linking, Untyped, kept_by};
use crate::error::{Error, Result};
use crate::model::{Address, Characters};
use numbering::{close_gaps, id_of, original_id, stored_numbers, take_id};

const ID: &[u8] = b"_Netcdf4Dimid";
const COORDINATES: &[u8] = b"_Netcdf4Coordinates";
const PROPERTIES: &[u8] = b"_NCProperties";
/// Marks the classic data model, whose dimensions are numbered without gaps.
const CLASSIC: &[u8] = b"_nc3_strict";
pub const NAMES: [&[u8]; 5] = [ID, COORDINATES, PROPERTIES, CLASSIC, attributes::FILL_VALUE];
/// How the `NAME` of a dimension without a coordinate variable starts.
const ONLY_A_DIMENSION: &[u8] = b"This is a netCDF dimension but not a netCDF variable.";
/// How many of the root's links are searched for a sign of netCDF.
const MOST_SEARCHED: u64 = 1000;

pub struct Netcdf;

impl Books for Netcdf {
    fn keeps(&self, file: &Keeper, object: Address, name: &[u8]) -> Result<bool> {
        match name {
            ID | COORDINATES => file.is_dataset(object),
            PROPERTIES | CLASSIC => Ok(object == file.root()?),
            NAME => is_dimension(file, object),
            _ => Ok(false),
        }
    }

    fn set(&self, file: &Keeper, object: Address, name: &[u8], text: &[u8]) -> Result<Handled> {
        if !self.keeps(file, object, name)? {
            return Ok(Handled::No);
        }
        match name {
            NAME if !file.has(object, NAME)? => return Ok(Handled::No),
            NAME => return Err(kept_by("netCDF")),
            PROPERTIES if !text.starts_with(b"version=") => {
                return Err(Error::invalid("netCDF expects it to start with version="));
            }
            PROPERTIES => mark_file(file, name, &Value::fixed_text(text, Characters::Ascii)?)?,
            CLASSIC => {
                mark_file(file, name, &Value::scalar(String::from_utf8_lossy(text), &INT32)?)?;
                close_gaps(file, None)?;
            }
            _ if integers(text).is_none() => return Err(Error::invalid("expected numbers of dimensions")),
            // These numbers are those of the original's file. They are only noted, to tell which dimensions
            // are meant.
            _ if scales::is_copy(file, object) => {
                file.note_copier();
                file.note(object, name, text)?;
            }
            _ => return Err(kept_by("netCDF")),
        }
        Ok(Handled::Yes)
    }

    fn remove(&self, file: &Keeper, object: Address, name: &[u8]) -> Result<Handled> {
        match name {
            CLASS | NAME | ID | COORDINATES if is_dimension(file, object)? => return Err(kept_by("netCDF")),
            SCALES => file.strip(object, &[COORDINATES])?,
            _ => {}
        }
        Ok(Handled::No)
    }

    fn give_type(&self, file: &Keeper, object: Address, attribute: Untyped) -> Result<Option<Value>> {
        match attribute.name {
            CLASS => Ok(None),
            _ if applies(file, object)? => attributes::give_type(file, object, attribute).map(Some),
            // netCDF opens other HDF5 files too, and no other software uses `_FillValue`, so it gets netCDF's
            // type in any file.
            attributes::FILL_VALUE if file.final_type(object)?.is_some() => {
                Ok(attributes::give_type(file, object, attribute).ok())
            }
            _ => Ok(None),
        }
    }

    fn settle(&self, file: &Keeper, dataset: Address) -> Result<Handled> {
        let is_to_be_scale = scales::is_to_be_scale(file, dataset);
        let is_other_class = !is_to_be_scale && file.noted(dataset, CLASS).is_some();
        if is_other_class || !applies(file, dataset)? {
            return Ok(Handled::No);
        }
        scales::store_labels(file, dataset)?;
        if is_to_be_scale {
            settle_dimension(file, dataset)?;
        } else if !scales::is_scale(file, dataset)? {
            scales::attach_noted(file, dataset, Reach::InScope)?;
            store_coordinates(file, dataset)?;
        }
        Ok(Handled::Yes)
    }

    /// A variable sees only the dimensions of its own group and of those above it.
    fn check_link(&self, file: &Keeper, object: Address, to: &Place, how: Linking) -> Result<()> {
        if !applies(file, object)? {
            return Ok(());
        }
        let is_dataset = file.is_dataset(object)?;
        if how == Linking::AnotherName && (!is_dataset || is_dimension(file, object)?) {
            return match is_marked(file)? {
                true => {
                    Err(Error::refused("netCDF cannot open a file with two names for a group or dimension"))
                }
                false => Ok(()),
            };
        }
        let parted =
            || Error::refused("a netCDF variable must be in the group of its dimensions, or below it");
        for variable in if is_dataset { vec![object] } else { file.datasets_below(object)? } {
            for dimension in dimensions(file, variable)?.into_iter().filter(|&it| it != variable) {
                let Some(place) = file.place_of(dimension)? else { continue };
                if !place.groups.contains(&object) && !place.group().is_some_and(|it| to.groups.contains(&it))
                {
                    return Err(parted());
                }
            }
        }
        for variable in if is_dataset { dependents(file, object)? } else { Vec::new() } {
            let groups = file.place_of(variable)?.map_or(Vec::new(), |place| place.groups);
            if !to.group().is_some_and(|group| groups.contains(&group)) {
                return Err(parted());
            }
        }
        Ok(())
    }

    fn moved(&self, file: &Keeper, dataset: Address, from: &Place, to: &Place) -> Result<()> {
        if is_dimension(file, dataset)? && file.text(dataset, NAME)?.is_some_and(|name| name == from.name) {
            file.put(dataset, NAME, &Value::terminated_text(&to.name)?)?;
        }
        Ok(())
    }

    fn removing(&self, file: &Keeper, dataset: Address, _: &Place) -> Result<()> {
        if !is_dimension(file, dataset)? {
            return Ok(());
        }
        if !dependents(file, dataset)?.is_empty() {
            return Err(scales::in_use());
        }
        close_gaps(file, Some(dataset))
    }

    fn replacing(&self, file: &Keeper, old: Address, new: Address) -> Result<()> {
        if file.entry(old).is_untyped || !applies(file, old)? {
            return Ok(());
        }
        let shape = file.form(new)?.1.shape;
        if is_dimension(file, old)? && shape.len() != file.form(old)?.1.shape.len() {
            return Err(Error::refused("a netCDF dimension keeps its number of axes"));
        }
        attributes::follow_type(file, new)
    }

    /// A copy of a coordinate variable is an ordinary variable of that dimension.
    fn copied(&self, file: &Keeper, original: Address, copy: Address) -> Result<()> {
        if is_dimension(file, original)? {
            make_variable(file, copy, &dimensions(file, original)?)
        } else {
            Ok(())
        }
    }
}

/// Whether the root has an attribute that marks the file as netCDF's.
fn is_marked(file: &Keeper) -> Result<bool> {
    let root = file.root()?;
    Ok(file.has(root, PROPERTIES)? || file.has(root, CLASSIC)?)
}

/// Whether an object is in a netCDF file, or has come from one.
pub fn applies(file: &Keeper, object: Address) -> Result<bool> {
    let is_named_so = file.file.path().extension().is_some_and(|ending| ending == "nc" || ending == "nc4");
    if is_named_so || is_marked(file)? {
        return Ok(true);
    }
    for name in [ID, COORDINATES] {
        if file.noted(object, name).is_some() || file.has(object, name)? {
            return Ok(true);
        }
    }
    if file.noted(object, NAME).is_some_and(|name| name.starts_with(ONLY_A_DIMENSION)) {
        return Ok(true);
    }
    if let Some(known) = file.ledger.borrow().is_old_netcdf {
        return Ok(known);
    }
    // Before netCDF 4.4.1 the root has no mark, so look for netCDF's dimensions in it. Errors count as none
    // found, as a damaged root is no reason to refuse an edit.
    let is_signed =
        |&dataset: &Address| file.has(dataset, ID) == Ok(true) || is_only_a_dimension(file, dataset);
    let root = file.root()?;
    let is_old = file.open(root)?.link_count().is_ok_and(|count| count <= MOST_SEARCHED)
        && file.datasets_in(root).unwrap_or_default().iter().any(is_signed);
    file.ledger.borrow_mut().is_old_netcdf = Some(is_old);
    Ok(is_old)
}

pub fn check_dangling_link(file: &Keeper) -> Result<()> {
    match is_marked(file)? {
        true => Err(Error::refused("netCDF cannot open a file with a link that leads nowhere")),
        false => Ok(()),
    }
}

/// Stores the root's netCDF mark. `cp -a` sets that last, so the attributes copied before it are given
/// netCDF's types now.
fn mark_file(file: &Keeper, name: &[u8], value: &Value) -> Result<()> {
    file.put(file.root()?, name, value)?;
    file.note_copier();
    guess_all_again(file)
}

fn guess_all_again(file: &Keeper) -> Result<()> {
    let root = file.root()?;
    let ledger = file.ledger.borrow();
    let with_guesses = ledger.entries.iter().filter(|(_, entry)| !entry.guesses.is_empty());
    let objects: Vec<Address> = with_guesses.map(|(&object, _)| object).collect();
    drop(ledger);
    for object in objects {
        if object == root || file.place_of(object)?.is_some() {
            file.guess_again(object)?;
        }
    }
    Ok(())
}

fn is_dimension(file: &Keeper, object: Address) -> Result<bool> {
    Ok(scales::is_scale(file, object)? && applies(file, object)?)
}

fn is_only_a_dimension(file: &Keeper, dataset: Address) -> bool {
    file.text(dataset, NAME).is_ok_and(|name| name.is_some_and(|name| name.starts_with(ONLY_A_DIMENSION)))
}

/// The dimensions that a dataset can use, the nearest first.
fn dimensions_in_scope(file: &Keeper, dataset: Address) -> Result<Vec<Address>> {
    let mut found = Vec::new();
    for group in file.place_of(dataset)?.map_or(Vec::new(), |place| place.groups) {
        for candidate in file.datasets_in(group)? {
            found.extend(scales::is_scale(file, candidate)?.then_some(candidate));
        }
    }
    Ok(found)
}

/// The dimension of each axis. A scale cannot have scales, so for one with several axes they come from the
/// numbers in `_Netcdf4Coordinates`.
fn dimensions(file: &Keeper, dataset: Address) -> Result<Vec<Address>> {
    if !scales::is_scale(file, dataset)? {
        return Ok(file.open(dataset)?.scales()?.iter().filter_map(|axis| axis.first().copied()).collect());
    }
    let mut found = vec![dataset];
    for id in stored_numbers(file, dataset, COORDINATES)?.into_iter().skip(1) {
        found.extend(
            dimensions_in_scope(file, dataset)?.into_iter().find(|&it| id_of(file, it) == Ok(Some(id))),
        );
    }
    Ok(found)
}

/// The other datasets that use a scale.
pub fn dependents(file: &Keeper, scale: Address) -> Result<Vec<Address>> {
    let mut found: Vec<Address> = scales::users(file, scale)?.into_iter().map(|(user, _)| user).collect();
    if scales::is_scale(file, scale)?
        && let Some(id) = id_of(file, scale)?
        && let Some(group) = file.place_of(scale)?.and_then(|place| place.group())
    {
        for other in file.datasets_below(group)? {
            if other != scale && stored_numbers(file, other, COORDINATES)?.contains(&id) {
                found.push(other);
            }
        }
    }
    Ok(found)
}

/// Makes a dimension of a dataset that has been given the `CLASS` of a scale.
fn settle_dimension(file: &Keeper, dataset: Address) -> Result<()> {
    if let Some(original) = original_of(file, dataset)? {
        make_variable(file, dataset, &dimensions(file, original)?)?;
        file.entry(dataset).noted.clear();
        return close_gaps(file, None);
    }
    let Some(others) = further_dimensions(file, dataset)? else {
        if !file.entry(dataset).is_arriving {
            return Err(Error::refused("a netCDF dimension has one axis"));
        }
        file.wait_for_scales(dataset, CLASS);
        return Ok(());
    };
    if !file.has(dataset, ID)? || !scales::is_scale(file, dataset)? {
        let id = take_id(file, original_id(file, dataset))?;
        file.put(dataset, ID, &Value::scalar(id, &INT32)?)?;
    }
    scales::make_scale(file, dataset)?;
    if !is_only_a_dimension(file, dataset) {
        put_coordinates(file, dataset, &[&[dataset], &others[..]].concat())?;
    }
    close_gaps(file, None)?;
    // With a dimension in its root, the file would count as netCDF at the next mount, so it does from now on.
    let is_in_root = file.place_of(dataset)?.is_some_and(|place| place.groups.len() == 1);
    if is_in_root && file.ledger.borrow_mut().is_old_netcdf.replace(true) != Some(true) {
        guess_all_again(file)?;
    }
    scales::announce(file, dataset)
}

/// If `copy` is a coordinate variable copied under another name, returns its original, provided that is in
/// scope.
fn original_of(file: &Keeper, copy: Address) -> Result<Option<Address>> {
    let (Some(name), Some(place)) = (file.noted(copy, NAME), file.place_of(copy)?) else { return Ok(None) };
    if name == place.name || name.is_empty() || name.contains(&b'/') || file.has(copy, USERS)? {
        return Ok(None);
    }
    for group in place.groups {
        if let Some(other) = file.below(group, &[&name])?
            && scales::is_scale(file, other)?
        {
            let ids = [id_of(file, other)?, original_id(file, other)];
            let has_same_id = original_id(file, copy).is_none_or(|id| ids.contains(&Some(id)));
            let (own, others) = (file.form(copy)?.1, file.form(other)?.1);
            let is_alike = own.shape.get(1..) == others.shape.get(1..) && scales::fits(file, other, &own, 0)?;
            return Ok((has_same_id && is_alike).then_some(other));
        }
    }
    Ok(None)
}

/// The dimensions of a new coordinate variable's axes after the first. `None` while some are missing.
fn further_dimensions(file: &Keeper, dataset: Address) -> Result<Option<Vec<Address>>> {
    let space = file.form(dataset)?.1;
    if space.shape.len() == 1 {
        return Ok(Some(Vec::new()));
    }
    let ids = file.noted(dataset, COORDINATES).and_then(|text| integers(&text)).unwrap_or_default();
    if ids.is_empty() || ids.len() != space.shape.len() {
        return Ok(None);
    }
    let in_scope = dimensions_in_scope(file, dataset)?;
    let mut found = Vec::new();
    for (axis, &id) in ids.iter().enumerate().skip(1) {
        let has_id = |it: Address| original_id(file, it).or_else(|| id_of(file, it).ok()?) == Some(id);
        let is_meant = |&it: &Address| has_id(it) && scales::fits(file, it, &space, axis) == Ok(true);
        match in_scope.iter().copied().find(is_meant) {
            _ if id == ids[0] => found.push(dataset),
            Some(dimension) => found.push(dimension),
            None => return Ok(None),
        }
    }
    Ok(Some(found))
}

fn make_variable(file: &Keeper, dataset: Address, dimensions: &[Address]) -> Result<()> {
    file.strip(dataset, &[CLASS, NAME, ID, USERS, COORDINATES])?;
    scales::attach(file, dataset, &dimensions.iter().map(|&it| vec![it]).collect::<Vec<_>>())?;
    put_coordinates(file, dataset, dimensions)
}

fn store_coordinates(file: &Keeper, variable: Address) -> Result<()> {
    put_coordinates(file, variable, &dimensions(file, variable)?)
}

/// Stores `_Netcdf4Coordinates`. If a dimension has no number it is removed instead, and netCDF goes by the
/// scales.
fn put_coordinates(file: &Keeper, dataset: Address, dimensions: &[Address]) -> Result<()> {
    let ids: Option<Vec<i32>> = dimensions.iter().map(|&it| id_of(file, it)).collect::<Result<_>>()?;
    match ids {
        Some(ids) if !ids.is_empty() => file.put(dataset, COORDINATES, &Value::list(&ids)),
        _ => file.strip(dataset, &[COORDINATES]),
    }
}
