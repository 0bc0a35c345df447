//! An Arrow type, statistics of its values, and the HDF5 type that follows.

use arrow_array::Array;
use arrow_array::cast::AsArray;
use arrow_schema::{DataType, Field, Fields, TimeUnit};

use super::buffers::{self, MISSING};
use crate::import::records::{self, Lengths};
use crate::view;
use h5fs_base::error::{Error, Result};
use h5fs_base::model::{Class, Datatype, Endian};
use h5fs_base::sync::Mutex;

/// A decimal of up to this many digits survives a round trip through a 64-bit float.
const EXACT_DIGITS: u8 = 15;
/// The characters that any 64-bit integer needs.
const INTEGER_DIGITS: usize = 20;

pub struct Column {
    pub kind: Type,
    /// Whether it, or any of its parents, can be null.
    is_nullable: bool,
    seen: Mutex<Seen>,
}

/// A `Time` is a count of the NumPy unit that its `code` names, as in `M8[s]`.
pub enum Type {
    Null,
    Bool,
    Integer { size: usize, signed: bool },
    Float(usize),
    Time { size: usize, code: String },
    Decimal { size: usize, digits: u8, scale: i8 },
    Text,
    Binary,
    Bytes(usize),
    Record(Vec<(Vec<u8>, Column)>),
    Array(usize, Box<Column>),
    List(Box<Column>),
    Dictionary(Box<Column>),
}

#[derive(Default)]
struct Seen {
    has_missing: bool,
    /// Whether an integer is one that no float equals, or a decimal has more digits than floats keep.
    is_too_precise: bool,
    lengths: Lengths,
}

fn time(size: usize, kind: &str, unit: &TimeUnit) -> Type {
    let unit = match unit {
        TimeUnit::Second => "s",
        TimeUnit::Millisecond => "ms",
        TimeUnit::Microsecond => "us",
        TimeUnit::Nanosecond => "ns",
    };
    Type::Time { size, code: format!("{kind}[{unit}]") }
}

/// A decimal's digits as an integer.
pub fn unscaled(bytes: &[u8]) -> i128 {
    bytes.try_into().map_or_else(|_| view::integer(bytes, true), i128::from_ne_bytes)
}

impl Column {
    pub fn of_fields(fields: &Fields, depth: usize) -> Result<Vec<(Vec<u8>, Self)>> {
        records::check_columns(fields.len())?;
        let names: Vec<_> = fields.iter().map(|field| field.name().replace('\0', " ").into_bytes()).collect();
        let column = |(name, field): (Vec<u8>, &std::sync::Arc<Field>)| {
            let column = Self::new(field.data_type(), depth > 0 || field.is_nullable(), depth);
            Ok((name, column.map_err(|error| error.about(format_args!("column `{}`", field.name())))?))
        };
        records::unique_names(&names).into_iter().zip(fields).map(column).collect()
    }

    fn new(datatype: &DataType, is_nullable: bool, depth: usize) -> Result<Self> {
        use DataType::*;
        records::check_depth(depth)?;
        let inner = |datatype: &DataType| Self::new(datatype, true, depth + 1).map(Box::new);
        let size = datatype.primitive_width().unwrap_or(0);
        let kind = match datatype {
            Null => Type::Null,
            Boolean => Type::Bool,
            _ if datatype.is_integer() => Type::Integer { size, signed: datatype.is_signed_integer() },
            _ if datatype.is_floating() => Type::Float(size),
            Date32 => Type::Time { size, code: "M8[D]".into() },
            Date64 => time(size, "M8", &TimeUnit::Millisecond),
            Timestamp(unit, _) => time(size, "M8", unit),
            Time32(unit) | Time64(unit) | Duration(unit) => time(size, "m8", unit),
            &(Decimal32(digits, scale @ 0..=38)
            | Decimal64(digits, scale @ 0..=38)
            | Decimal128(digits, scale @ 0..=38)) => Type::Decimal { size, digits, scale },
            Utf8 | LargeUtf8 | Utf8View => Type::Text,
            Binary | LargeBinary | BinaryView => Type::Binary,
            &FixedSizeBinary(size @ 1..) => Type::Bytes(size as usize),
            Struct(fields) => Type::Record(Self::of_fields(fields, depth + 1)?),
            FixedSizeList(item, length @ 1..) => Type::Array(*length as usize, inner(item.data_type())?),
            List(item) | LargeList(item) | Map(item, _) => Type::List(inner(item.data_type())?),
            Dictionary(_, labels) => Type::Dictionary(inner(labels)?),
            _ => return Err(Error::invalid(format!("HDF5 has no type for {}", view::excerpt(datatype)))),
        };
        Ok(Self { kind, is_nullable, seen: Mutex::default() })
    }

    fn children(&self) -> Vec<&Self> {
        match &self.kind {
            Type::Record(members) => members.iter().map(|(_, column)| column).collect(),
            Type::Array(_, inner) | Type::List(inner) | Type::Dictionary(inner) => vec![inner],
            _ => Vec::new(),
        }
    }

    pub fn needs_prescan(&self) -> bool {
        match self.kind {
            Type::Text | Type::Decimal { .. } => true,
            Type::Bool | Type::Integer { .. } => self.is_nullable,
            _ => self.children().into_iter().any(Self::needs_prescan),
        }
    }

    pub fn prescan(&self, array: &dyn Array, indices: &[usize]) -> Result<()> {
        if !self.needs_prescan() {
            return Ok(());
        }
        let indices = &buffers::with_nulls(array, indices);
        let present = || indices.iter().copied().filter(|&index| index != MISSING);
        let any_value = |size: usize, test: &dyn Fn(&[u8]) -> bool| {
            buffers::with_fixed(array, size, |values| {
                present().any(|index| test(&values[index * size..][..size]))
            })
        };
        let mut seen = Seen { has_missing: indices.contains(&MISSING), ..Seen::default() };
        match &self.kind {
            &Type::Integer { size: 8, signed } => {
                let is_past_float =
                    |value: i128| value.unsigned_abs() >> 53 != 0 && value as f64 as i128 != value;
                seen.is_too_precise = any_value(8, &|value| is_past_float(view::integer(value, signed)));
            }
            &Type::Decimal { size, scale, .. } => {
                // Past 10²² a power of ten is itself rounded.
                let limit = 10u128.pow(EXACT_DIGITS.into());
                seen.is_too_precise =
                    scale > 22 || any_value(size, &|value| unscaled(value).unsigned_abs() >= limit);
            }
            Type::Text => {
                for text in present().map(buffers::strings(array)) {
                    records::check_string(text)?;
                    seen.lengths.see(text.len());
                    seen.lengths.has_unicode |= !text.is_ascii();
                }
            }
            Type::Record(members) => {
                for ((_, member), array) in members.iter().zip(array.as_struct().columns()) {
                    member.prescan(array, indices)?;
                }
            }
            Type::Array(length, item) => {
                let (items, indices) = buffers::items(array, indices, *length);
                item.prescan(items, &indices)?;
            }
            Type::List(item) => {
                let (items, ranges) = buffers::lists(array, indices);
                item.prescan(items, &ranges.into_iter().flatten().collect::<Vec<_>>())?;
            }
            Type::Dictionary(label) => {
                let (labels, indices) = buffers::labels(array, indices);
                label.prescan(labels, &indices)?;
            }
            _ => {}
        }
        let mut all = self.seen.lock();
        all.has_missing |= seen.has_missing;
        all.is_too_precise |= seen.is_too_precise;
        all.lengths.merge(seen.lengths);
        Ok(())
    }

    /// Whether any of its numbers become text.
    pub fn is_spelled_out(&self) -> bool {
        let is_text = || self.datatype().is_ok_and(|it| matches!(it.class, Class::Text { .. }));
        (matches!(self.kind, Type::Integer { .. } | Type::Decimal { .. }) && is_text())
            || self.children().into_iter().any(Self::is_spelled_out)
    }

    pub fn record_type(columns: &[(Vec<u8>, Self)]) -> Result<Datatype> {
        let members = columns.iter().map(|(name, column)| Ok((name.clone(), column.datatype()?)));
        records::compound(members.collect::<Result<Vec<_>>>()?.into_iter())
    }

    /// HDF5 has no null, so integers and booleans with nulls become floats with NaN.
    pub fn datatype(&self) -> Result<Datatype> {
        let seen = self.seen.lock();
        Ok(match &self.kind {
            Type::Bool if !seen.has_missing => records::BOOL,
            &Type::Integer { size, signed } if !seen.has_missing => records::integer(size, signed),
            Type::Integer { .. } if seen.is_too_precise => records::fixed_text(INTEGER_DIGITS),
            Type::Decimal { scale: 0, digits: ..=18, .. } if !seen.has_missing => records::integer(8, true),
            // With room for a sign, a leading zero and the point.
            &Type::Decimal { digits, scale, .. } if seen.is_too_precise => {
                records::fixed_text(usize::from(digits).max(scale as usize) + 3)
            }
            Type::Null | Type::Bool | Type::Integer { .. } | Type::Decimal { .. } => records::FLOAT,
            &Type::Float(size) => Datatype { size, class: Class::Float { stored: Endian::HOST } },
            Type::Time { code, .. } => records::time(code),
            Type::Text => seen.lengths.datatype(),
            Type::Binary => records::sequence(Datatype::BYTE),
            &Type::Bytes(size) => Datatype { size, class: Class::Opaque { numpy: None } },
            Type::Record(members) => Self::record_type(members)?,
            Type::Array(length, item) => records::array(*length, item.datatype()?)?,
            Type::List(item) => records::sequence(item.datatype()?),
            Type::Dictionary(label) => label.datatype()?,
        })
    }
}
