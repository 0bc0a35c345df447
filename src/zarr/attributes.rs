//! An object's attributes as JSON, with the values that xarray finds in a netCDF file.

use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use serde_json::Value;

use super::{JsonObject, leave_out};
use crate::array::Memory;
use crate::cancel;
use crate::error::{Result, lossy};
use crate::meaning::{Object, integer, scales};
use crate::model::{Class, Datatype, Heap};
use crate::view::{self, Nesting, impossible};

/// Attributes that are left out: what they say is in `dimension_names`, or means nothing outside HDF5.
const BOOKKEEPING: [&str; 7] = [
    "DIMENSION_LABELS",
    "DIMENSION_LIST",
    "REFERENCE_LIST",
    "_NCProperties",
    "_Netcdf4Coordinates",
    "_Netcdf4Dimid",
    "_nc3_strict",
];
/// Bookkeeping only on a dimension scale.
const OF_SCALES: [&str; 2] = ["CLASS", "NAME"];
const FILL: &str = "_FillValue";
const MISSING: &str = "missing_value";
/// Without one of these a reader would get wrong values, so an array fails if it has one that cannot be read.
const ESSENTIAL: [&str; 7] = [FILL, MISSING, "_Unsigned", "add_offset", "calendar", "scale_factor", "units"];

/// `elements` is the type of an array's elements, and `None` for a group.
pub fn attributes(object: &Object, elements: Option<&Datatype>) -> Result<Vec<u8>> {
    let names = object.attribute_names()?;
    let has = |wanted: &str| names.iter().any(|name| name == wanted.as_bytes());
    let is_scale = has("CLASS") && scales::is_scale(object)?;
    let entry = |name: &[u8]| -> Result<Option<(String, Vec<u8>)>> {
        let name = str::from_utf8(name).map_err(|_| impossible("its name is not UTF-8"))?;
        if BOOKKEEPING.contains(&name) || (is_scale && OF_SCALES.contains(&name)) {
            return Ok(None);
        }
        let Some(value) = object.attribute(name)? else { return Ok(None) };
        Ok(Some(match elements.filter(|_| name == FILL) {
            // xarray does not open a store in which strings have a `_FillValue`, so it becomes
            // `missing_value`, which masks too.
            Some(Datatype { class: Class::VarText, .. }) if !has(MISSING) => (MISSING.into(), json(&value)?),
            Some(elements) => (name.into(), fill_value(&value, elements)?.to_string().into()),
            None => (name.into(), json(&value)?),
        }))
    };
    let mut attributes = JsonObject::new();
    for name in &names {
        cancel::check()?;
        match entry(name) {
            Ok(entry) => entry.iter().for_each(|(name, json)| attributes.add_text(name, json)),
            Err(error) if cancel::caused(&error) => return Err(error),
            Err(error)
                if error.errno() == libc::EIO && elements.is_some() && ESSENTIAL.contains(&&*lossy(name)) =>
            {
                return Err(error.about(format_args!("attribute {}", lossy(name))));
            }
            Err(error) => {
                leave_out(format_args!("{}: attribute {}", object.found.path_text(), lossy(name)), error);
            }
        }
    }
    Ok(attributes.finish())
}

/// As netCDF's readers do, this takes a list of one value for that value.
fn json(value: &Memory) -> Result<Vec<u8>> {
    let Memory { datatype, shape, elements } = value;
    let (axes, base) = datatype.unfolded();
    if base.has_references() {
        return Err(impossible("Zarr has no references"));
    }
    let shape = [&shape[..], &axes].concat();
    if shape.contains(&0) {
        // netCDF stores an empty text as no characters at all.
        return Ok(if matches!(base.class, Class::Text { .. }) { b"\"\"" } else { b"[]" }.into());
    }
    let mut out = Vec::new();
    let items = elements.bytes.chunks_exact(base.size);
    Nesting::new(if shape == [1] { &[] } else { &shape })
        .write(0, items, &mut out, |item, out| write_item(base, item, &elements.heap, out));
    Ok(out)
}

fn write_item(datatype: &Datatype, item: &[u8], heap: &Heap, out: &mut Vec<u8>) {
    match datatype.class {
        // JSON's readers make doubles, so a shorter float is written as the double that equals it. `NaN` and
        // `Infinity` are bare words, as zarr-python writes and reads them.
        Class::Float { .. } => view::write_float(&view::to_f64(item).to_ne_bytes(), out),
        Class::Enum { signed, .. } => out.extend(view::integer(item, signed).to_string().bytes()),
        _ => view::write_json(datatype, item, heap, out),
    }
}

/// xarray decodes `_FillValue` by the array's type, and a float from the Base64 of its double.
fn fill_value(value: &Memory, elements: &Datatype) -> Result<Value> {
    let Memory { datatype, elements: stored, .. } = value;
    let bytes = &stored.bytes[..];
    let unreadable = || impossible("xarray reads it only as one number of the array's type");
    if bytes.len() != datatype.size {
        return Err(unreadable());
    }
    let whole = integer(datatype, bytes);
    let (real, imaginary) = match datatype.class {
        Class::Float { .. } => (view::to_f64(bytes), 0.0),
        Class::Complex { .. } => {
            (view::to_f64(&bytes[..bytes.len() / 2]), view::to_f64(&bytes[bytes.len() / 2..]))
        }
        _ => (whole.ok_or_else(unreadable)? as f64, 0.0),
    };
    let encoded = |number: f64| Value::from(STANDARD.encode(number.to_le_bytes()));
    match elements.class {
        Class::Complex { .. } => Ok(vec![encoded(real), encoded(imaginary)].into()),
        _ if imaginary != 0.0 => Err(unreadable()),
        Class::Float { .. } => Ok(encoded(real)),
        Class::Bool => Ok((real != 0.0).into()),
        Class::Integer { .. } | Class::Enum { .. } if real.fract() == 0.0 => {
            serde_json::Number::from_i128(whole.unwrap_or(real as i128))
                .map(Value::from)
                .ok_or_else(unreadable)
        }
        _ => Err(unreadable()),
    }
}
