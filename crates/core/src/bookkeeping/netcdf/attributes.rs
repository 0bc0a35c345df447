//! The types that netCDF and the CF conventions give to attributes.

use super::{CLASSIC, applies};
use crate::array::InMemory;
use crate::bookkeeping::values::{FLOAT64, INT32, NewAttr, is_number};
use crate::bookkeeping::{HookCtx, Untyped};
use crate::view;
use h5fs_base::error::{Error, Result, lossy};
use h5fs_base::model::{Address, Attribute, Class, Datatype, Elements, StoredAs};

pub const FILL_VALUE: &[u8] = b"_FillValue";
/// netCDF's fill value for floats of either size.
pub const DEFAULT_FLOAT: f64 = 9.969_209_968_386_869e36;
/// These get the variable's type, as they are compared with its values.
const OF_VARIABLES_TYPE: [&str; 7] =
    ["missing_value", "valid_min", "valid_max", "valid_range", "actual_range", "flag_values", "flag_masks"];
/// These have the type of the unpacked values.
const PACKING: [&str; 2] = ["scale_factor", "add_offset"];
/// These are text even if they look like a number, and so is any name that ends in one of [`TEXT_ENDINGS`].
const TEXT: [&str; 14] = [
    "axis",
    "bounds",
    "calendar",
    "comment",
    "Conventions",
    "coordinates",
    "description",
    "flag_meanings",
    "history",
    "id",
    "institution",
    "references",
    "source",
    "title",
];
const TEXT_ENDINGS: [&str; 3] = ["units", "_name", "version"];

pub fn is_named_as_text(name: &[u8]) -> bool {
    TEXT.iter().any(|it| it.as_bytes() == name) || TEXT_ENDINGS.iter().any(|it| name.ends_with(it.as_bytes()))
}

/// Whether netCDF could still open the file if an object had this attribute.
pub fn allows(ctx: &HookCtx, object: Address, attribute: &Attribute) -> Result<bool> {
    if attribute.shape.as_ref().is_some_and(|shape| shape.len() > 1) {
        return Ok(!applies(ctx, object)?);
    }
    let is_classic_type = match attribute.datatype.class {
        Class::Integer { signed, .. } => signed && attribute.datatype.size < 8,
        ref class => matches!(class, Class::Float { .. } | Class::Text { .. }),
    };
    Ok(is_classic_type || !ctx.has(ctx.root()?, CLASSIC)?)
}

pub fn give_type(ctx: &HookCtx, object: Address, attribute: Untyped) -> Result<NewAttr> {
    let Untyped { name, text, is_copied } = attribute;
    let name = lossy(name);
    let variable = ctx.final_type(object)?;
    if let Some(datatype) = variable.as_ref().filter(|_| attribute.name == FILL_VALUE) {
        return parse_fill_value(text, datatype);
    }
    let is_packing = PACKING.contains(&&*name);
    let is_numeric = is_packing || OF_VARIABLES_TYPE.contains(&&*name);
    if is_numeric {
        let suits = |datatype: &Datatype| match datatype.class {
            Class::Float { .. } => true,
            Class::Integer { .. } => !is_packing,
            _ => false,
        };
        let mut types = variable.iter().filter(|datatype| suits(datatype)).chain([&FLOAT64]);
        let is_of_text = variable.as_ref().is_some_and(|datatype| !is_number(datatype));
        if let Some(numbers) = types.find_map(|it| view::parse_list(text, it).ok()).filter(|_| !is_of_text) {
            return Ok(numbers.into());
        }
    }
    let is_classic = ctx.has(ctx.root()?, CLASSIC)?;
    let inferred = attribute.inferred();
    // netCDF's numeric attributes have one axis and so show as `[5]`. A bare `5` that was copied from one is
    // therefore text.
    let is_text = is_named_as_text(attribute.name);
    let may_be_numbers = inferred.shape.len() == 1 || (inferred.shape.is_empty() && !is_copied && !is_text);
    if is_number(&inferred.datatype) && may_be_numbers {
        return numbers(&inferred, is_classic);
    }
    let strings = view::parse_list(text, &Datatype::VAR_TEXT).ok();
    match strings.filter(|it| !is_classic && it.shape != [0] && view::attribute_bytes(it) == text) {
        Some(strings) => Ok(strings.into()),
        // Bytes that end in a NUL would not survive as a string. They are stored as opaque, which netCDF
        // ignores.
        None if text.ends_with(b"\0") => Ok(inferred.into()),
        None => NewAttr::fixed_text(text, StoredAs::Usual),
    }
}

/// The classic model has no 64-bit integers.
fn numbers(inferred: &InMemory, is_classic: bool) -> Result<NewAttr> {
    let text = &view::attribute_bytes(inferred);
    match inferred.datatype.class {
        Class::Integer { .. } if is_classic => {
            view::parse_list(text, &INT32).or_else(|_| view::parse_list(text, &FLOAT64))
        }
        _ => view::parse_list(text, &inferred.datatype),
    }
    .map(NewAttr::from)
}

fn parse_fill_value(text: &[u8], datatype: &Datatype) -> Result<NewAttr> {
    let value = match datatype.class {
        Class::Text { .. } if text.len() <= datatype.size => {
            return NewAttr::fixed_text(text, StoredAs::Usual);
        }
        Class::VarText => view::parse_attribute(text, datatype, &[1]).or_else(|_| {
            view::parse_attribute(text, datatype, &[]).map(|it| InMemory { shape: vec![1], ..it })
        }),
        _ => view::parse_attribute(text, datatype, &[1]),
    };
    value.map(NewAttr::from).map_err(|error| error.about("_FillValue has the variable's type"))
}

/// Converts the attributes that go by a variable's type, after that has changed.
pub fn follow_type(ctx: &HookCtx, variable: Address) -> Result<()> {
    let datatype = ctx.form(variable)?.0;
    if let Some(text) = ctx.text(variable, FILL_VALUE)? {
        let value = parse_fill_value(&text, &datatype).map_err(|error| Error::refused(error.to_string()))?;
        ctx.put(variable, FILL_VALUE, &value)?;
    }
    for name in OF_VARIABLES_TYPE.map(str::as_bytes).into_iter().filter(|_| is_number(&datatype)) {
        if let Some(Ok(value)) = ctx.text(variable, name)?.map(|text| view::parse_list(&text, &datatype)) {
            ctx.put(variable, name, &value.into())?;
        }
    }
    Ok(())
}

/// The fill value for a dataset that replaces `old`. It has to equal `_FillValue`, by which netCDF masks the
/// unwritten parts.
pub fn fill_value(ctx: &HookCtx, old: Address, datatype: &Datatype) -> Result<Option<Elements>> {
    if !is_number(datatype) || !applies(ctx, old)? {
        return Ok(None);
    }
    Ok(match ctx.text(old, FILL_VALUE)? {
        Some(text) => view::parse_attribute(&text, datatype, &[1]).ok().map(|value| value.elements),
        // Unsigned bytes keep 0, which a plain file must have.
        None => default_fill(datatype).filter(|fill| *fill != [u8::MAX]).map(Elements::from),
    })
}

/// netCDF's `NC_FILL_*` for a type of numbers.
pub fn default_fill(datatype: &Datatype) -> Option<Vec<u8>> {
    Some(match (&datatype.class, datatype.size) {
        (Class::Float { .. }, 4) => (DEFAULT_FLOAT as f32).to_ne_bytes().to_vec(),
        (Class::Float { .. }, 8) => DEFAULT_FLOAT.to_ne_bytes().to_vec(),
        (Class::Integer { signed: true, .. }, 1) => (-i8::MAX).to_ne_bytes().to_vec(),
        (Class::Integer { signed: true, .. }, 2) => (-i16::MAX).to_ne_bytes().to_vec(),
        (Class::Integer { signed: true, .. }, 4) => (-i32::MAX).to_ne_bytes().to_vec(),
        (Class::Integer { signed: true, .. }, 8) => (1 - i64::MAX).to_ne_bytes().to_vec(),
        (Class::Integer { signed: false, .. }, 8) => (u64::MAX - 1).to_ne_bytes().to_vec(),
        (Class::Integer { signed: false, .. }, size) => vec![u8::MAX; size],
        _ => return None,
    })
}
