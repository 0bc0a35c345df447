//! An object's attributes as JSON, with the values that xarray finds in a netCDF file.

use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use serde_json::Value;

use super::JsonObject;
use super::group::node_name;
use crate::array::InMemory;
use crate::conventions::{Object, integer, scales};
use crate::view::{self, Nesting};
use h5fs_base::cancel;
use h5fs_base::error::{Error, Result, lossy};
use h5fs_base::model::{Class, Datatype, Heap};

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

/// Fails if an array has an attribute that changes its values and cannot be read.
pub fn check_essential(dataset: &Object) -> Result<()> {
    let check = |name| {
        dataset.attribute(name).map(drop).map_err(|error| error.about(format_args!("attribute {name}")))
    };
    ESSENTIAL.into_iter().try_for_each(check)
}

/// `elements` is the type of an array's elements, and `None` for a group. An attribute that cannot be read is named
/// in `h5fs_error`, and in `omission`.
pub fn attributes(
    object: &Object,
    elements: Option<&Datatype>,
    omission: &mut Option<Error>,
) -> Result<JsonObject> {
    let mut errors = Vec::new();
    let names = object.attribute_names().unwrap_or_else(|error| {
        errors.push(error.about("its attributes"));
        Vec::new()
    });
    let has = |wanted: &str| names.iter().any(|name| name == wanted.as_bytes());
    let is_scale = has("CLASS") && scales::is_scale(object).unwrap_or(false);
    let entry = |stored: &[u8]| -> Result<Option<(String, Vec<u8>)>> {
        let name = str::from_utf8(stored).map_or_else(|_| node_name(stored), str::to_owned);
        if BOOKKEEPING.contains(&&*name) || (is_scale && OF_SCALES.contains(&&*name)) {
            return Ok(None);
        }
        let Some(value) = object.attribute(stored)? else { return Ok(None) };
        Ok(Some(match elements.filter(|_| name == FILL) {
            // xarray does not open a store in which strings have a `_FillValue`, so it becomes
            // `missing_value`, which masks too.
            Some(Datatype { class: Class::VarText, .. }) if !has(MISSING) => (MISSING.into(), json(&value)),
            Some(elements) => match fill_value(&value, elements) {
                Some(encoded) => (name, encoded.to_string().into()),
                None => (format!("h5fs{FILL}"), json(&value)),
            },
            None => (name, json(&value)),
        }))
    };
    let mut attributes = JsonObject::new();
    for name in &names {
        cancel::check()?;
        match entry(name) {
            Ok(entry) => entry.iter().for_each(|(name, json)| attributes.add_text(name, json)),
            Err(error) => errors.push(error.about(format_args!("attribute {}", lossy(name)))),
        }
    }
    if let Some(first) = errors.first() {
        cancel::check()?;
        attributes.add("h5fs_error", errors.iter().map(Error::to_string).collect::<Vec<_>>().join("; "));
        omission.get_or_insert_with(|| first.clone().about(object.found.path_text()));
    }
    Ok(attributes)
}

/// As netCDF's readers do, this takes a list of one value for that value.
fn json(value: &InMemory) -> Vec<u8> {
    let InMemory { datatype, shape, elements } = value;
    let (axes, base) = datatype.unfolded();
    let shape = [&shape[..], &axes].concat();
    if shape.contains(&0) {
        // netCDF stores an empty text as no characters at all.
        return if matches!(base.class, Class::Text { .. }) { b"\"\"" } else { b"[]" }.into();
    }
    let mut out = Vec::new();
    let items = elements.bytes.chunks_exact(base.size);
    Nesting::new(if shape == [1] { &[] } else { &shape })
        .write(0, items, &mut out, |item, out| write_item(base, item, &elements.heap, out));
    out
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

/// xarray decodes `_FillValue` by the array's type, and a float from the Base64 of its double. `None` unless it
/// is one number of that type, as xarray would then not open the store.
fn fill_value(value: &InMemory, elements: &Datatype) -> Option<Value> {
    let InMemory { datatype, elements: stored, .. } = value;
    let bytes = &stored.bytes[..];
    if bytes.len() != datatype.size {
        return None;
    }
    let whole = integer(datatype, bytes);
    let (real, imaginary) = match datatype.class {
        Class::Float { .. } => (view::to_f64(bytes), 0.0),
        Class::Complex { .. } => {
            (view::to_f64(&bytes[..bytes.len() / 2]), view::to_f64(&bytes[bytes.len() / 2..]))
        }
        _ => (whole? as f64, 0.0),
    };
    let encoded = |number: f64| Value::from(STANDARD.encode(number.to_le_bytes()));
    match elements.class {
        Class::Complex { .. } => Some(vec![encoded(real), encoded(imaginary)].into()),
        _ if imaginary != 0.0 => None,
        Class::Float { .. } => Some(encoded(real)),
        Class::Bool => Some((real != 0.0).into()),
        Class::Integer { .. } | Class::Enum { .. } if real.fract() == 0.0 => {
            serde_json::Number::from_i128(whole.unwrap_or(real as i128)).map(Value::from)
        }
        _ => None,
    }
}
