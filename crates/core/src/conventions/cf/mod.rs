//! The CF conventions, as xarray applies them to netCDF-4 and to any dataset that has their attributes.
//!
//! The steps come in this order: pad to the unlimited dimensions, join characters, mask and unpack numbers, and
//! count times. An attribute that makes no sense is an error, but a time whose units cannot be decoded is still a
//! number in those units.

mod calendar;
mod coordinates;
mod number;
mod packer;
mod packing;
mod padded;
mod strings;
mod times;
mod units;
mod unpack;

use super::scales;
use super::{Axis, Convention, Object, Shared};
pub use coordinates::auxiliary;
use h5fs_base::cancel;
use h5fs_base::error::{Error, Result, lossy};
use h5fs_base::model::{Class, TimeUnit};
pub use number::numbers_in;
pub use packer::Packer;
pub use packing::{Packing, is_packed};
pub use padded::{padded, padding};
use units::TimeUnits;

/// The most links of a group that are searched for the variable whose bounds a dataset holds.
const MAX_SEARCHED: u64 = 1000;

pub struct Cf;

impl Convention for Cf {
    fn name(&self) -> &'static str {
        "CF"
    }

    fn decode(&self, object: &Object) -> Result<Option<Shared>> {
        // A dataset that h5fs cannot read is left alone here. Opening it gives the error.
        let Some(stored) = object.is_dataset().then(|| object.array().ok()).flatten() else {
            return Ok(None);
        };
        if scales::is_only_a_dimension(object)? {
            return Ok(None);
        }
        let padded = padded::pad(object, stored.clone())?;
        let decoded = match padded.datatype().class {
            Class::Integer { .. } | Class::Enum { .. } | Class::Float { .. } => {
                decode_numbers(object, padded)?
            }
            _ if is_packed(object)? => {
                return Err(Error::unsupported(
                    "it has scale_factor or add_offset, and holds no real numbers",
                ));
            }
            Class::Text { .. } | Class::VarText => strings::decode(object, padded)?,
            _ => padded,
        };
        Ok((!Shared::ptr_eq(&decoded, &stored)).then_some(decoded))
    }

    fn axes(&self, object: &Object) -> Result<Option<Vec<Axis>>> {
        if !object.is_dataset() {
            return Ok(None);
        }
        let Some(dimensions) = scales::dimensions(object)? else { return Ok(None) };
        let axes = dimensions.iter().zip(shape(object)?);
        axes.map(|(dimension, length)| coordinates::axis(dimension, length)).collect::<Result<_>>().map(Some)
    }
}

/// Whether `_Unsigned` gives a variable's integers another sign than their type has.
pub fn has_other_sign(variable: &Object) -> Result<bool> {
    if !variable.has_attribute("_Unsigned")? {
        return Ok(false);
    }
    let stored = variable.array()?;
    Ok(!Packing::of(variable, stored.datatype()).is_ok_and(|packing| packing.datatype == *stored.datatype()))
}

/// The decoded shape, which is known even if the values cannot be decoded. Joined characters lose their last axis.
fn shape(variable: &Object) -> Result<Vec<u64>> {
    let padded = padded::pad(variable, variable.array()?)?;
    Ok(strings::joined(variable, padded)?.shape().to_vec())
}

fn decode_numbers(variable: &Object, stored: Shared) -> Result<Shared> {
    let packing = Packing::of(variable, stored.datatype())?;
    Ok(match sense(variable, &stored)? {
        Sense::Dates(time_units) => times::dates(stored, packing.for_times(), time_units)?,
        Sense::Durations(step, unit) => times::durations(stored, packing.for_times(), step, unit)?,
        Sense::Booleans => super::coded::booleans(stored),
        Sense::Numbers => packing.unpack(stored),
    })
}

/// What a variable's numbers mean.
enum Sense {
    Dates(TimeUnits),
    /// With the nanoseconds in one count, and the resolution.
    Durations(i64, TimeUnit),
    Booleans,
    Numbers,
}

fn sense(variable: &Object, stored: &Shared) -> Result<Sense> {
    let mut units = variable.text("units")?;
    let mut calendar = variable.text("calendar")?;
    let inherits = units.as_deref().is_none_or(|units| units::is_time(units) && calendar.is_none());
    if inherits
        && stored.shape().last() == Some(&2)
        && let Some(time) = bounded_time(variable)?
    {
        units = units.or(time.text("units")?);
        calendar = calendar.or(time.text("calendar")?);
    }
    // xarray notes here the types that netCDF lacks.
    let dtype = variable.text("dtype")?.unwrap_or_default();
    if let Some(units) = units.as_deref().filter(|units| units::is_time(units)) {
        match units::parse(units, calendar.as_deref()) {
            Ok(_) if variable.has_attribute("month_lengths")? => {
                stays_a_number(variable, "it defines its own calendar")
            }
            Ok(time_units) => return Ok(Sense::Dates(time_units)),
            Err(cause) => stays_a_number(variable, &format!("its units are {:?}, but {cause}", lossy(units))),
        }
    } else if let Some((step, unit)) = units.and_then(|units| units::duration(&units, &dtype)) {
        return Ok(Sense::Durations(step, unit));
    }
    Ok(if dtype == b"bool" { Sense::Booleans } else { Sense::Numbers })
}

/// The time variable whose `bounds` or `climatology` attribute names this dataset.
fn bounded_time<'a>(bounds: &Object<'a>) -> Result<Option<Object<'a>>> {
    let Some(group) = bounds.parent()? else { return Ok(None) };
    let name = scales::variable_name(bounds);
    // The likely ones come first: `time` for `time_bnds`, and the dataset's own coordinates.
    let stem = name.iter().rposition(|&byte| byte == b'_').map(|end| name[..end].to_vec());
    let mut candidates = Vec::from_iter(stem);
    if let Some(dimensions) = scales::dimensions(bounds)? {
        candidates.extend(dimensions.iter().flat_map(|it| &it.scales).map(|scale| scale.name().to_vec()));
        if group.reader.snapshot.group(group.id())?.link_count()? <= MAX_SEARCHED {
            candidates.extend(group.names()?);
        }
    }
    for candidate in candidates {
        cancel::check()?;
        // A damaged neighbour is skipped, so that this dataset can still be decoded.
        let Ok(Some(variable)) = group.get(candidate) else { continue };
        let names_it = |attribute| variable.text(attribute).is_ok_and(|it| it.as_deref() == Some(name));
        if names_it("bounds") || names_it("climatology") {
            let is_time = variable.text("units")?.is_some_and(|units| units::is_time(&units));
            return Ok(is_time.then_some(variable));
        }
    }
    Ok(None)
}

fn stays_a_number(variable: &Object, cause: &str) {
    log::warn!("{}: CF: {cause}; its times stay numbers in those units", variable.found.path_text());
}
