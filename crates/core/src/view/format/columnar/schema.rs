//! A datatype as a tree of the types that Parquet and Arrow have.

use std::borrow::Cow;
use std::ops::Range;
use std::sync::{Arc, OnceLock};

use super::Values;
use crate::view::value::{NumpyTime, is_string};
use h5fs_base::error::{Result, lossy};
use h5fs_base::geometry::{element_count, gather};
use h5fs_base::model::{Class, Datatype, Decoded, Elements, Heap, Labels, TimeUnit};

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Target {
    Arrow,
    /// Parquet has no times in seconds, and its readers know only strings as categories.
    Parquet,
}

pub struct Field {
    pub name: String,
    /// Within the parent record.
    pub offset: usize,
    pub size: usize,
    pub kind: FieldKind,
}

/// Only a leaf can be missing.
pub enum FieldKind {
    Leaf(Leaf),
    Record(Vec<Field>),
    /// One axis of an array type.
    Array(usize, Box<Field>),
    List(Box<Field>),
}

pub struct Leaf {
    pub source: Datatype,
    pub scalar: Scalar,
    pub is_nullable: bool,
}

pub enum Scalar {
    Bool,
    Integer {
        size: usize,
        signed: bool,
    },
    /// Of 4 or 8 bytes, made from this part of a float or a complex number.
    Float {
        size: usize,
        part: Range<usize>,
    },
    /// `factor` converts the source's counts to `unit`.
    Instant {
        unit: TimeUnit,
        factor: i64,
        zone: Option<String>,
    },
    Duration {
        unit: TimeUnit,
        factor: i64,
    },
    /// Only a fixed string has a `width`.
    Text {
        width: Option<usize>,
    },
    /// Text as in `.tsv`: for references, times in other units, and labels that are records or lists.
    Json,
    Bytes(usize),
    Dictionary(Box<Dictionary>),
}

pub struct Dictionary {
    pub labels: Arc<Labels>,
    pub leaf: Leaf,
    /// For an enum, its values in ascending order, each with the position of its name.
    pub codes: Vec<(i128, i32)>,
    values: OnceLock<Result<Values<'static>>>,
}

impl Field {
    pub fn new(name: &[u8], offset: usize, datatype: &Datatype, target: Target) -> Self {
        let kind = match &datatype.class {
            Class::Compound(members) => FieldKind::Record(
                members.iter().map(|it| Self::new(&it.name, it.offset, &it.datatype, target)).collect(),
            ),
            Class::Array { shape, base } => return Self::array(name, offset, shape, base, target),
            Class::Sequence(base) => FieldKind::List(Self::new(b"element", 0, base, target).into()),
            _ => match plain(datatype) {
                Datatype { size, class: Class::Complex { .. } } => {
                    let part = |name: &str, part| {
                        let kind = FieldKind::Leaf(Leaf::new(datatype, float(part)));
                        Self { name: name.into(), offset: 0, size: datatype.size, kind }
                    };
                    FieldKind::Record(vec![part("r", 0..size / 2), part("i", size / 2..*size)])
                }
                _ => FieldKind::Leaf(Leaf::new(datatype, scalar(datatype, target))),
            },
        };
        Self { name: lossy(name).into_owned(), offset, size: datatype.size, kind }
    }

    fn array(name: &[u8], offset: usize, shape: &[u64], base: &Datatype, target: Target) -> Self {
        let [length, inner @ ..] = shape else { return Self::new(name, offset, base, target) };
        let kind = FieldKind::Array(*length as usize, Self::array(b"element", 0, inner, base, target).into());
        Self { name: lossy(name).into_owned(), offset, size: element_count(shape) as usize * base.size, kind }
    }

    pub fn children(&self) -> &[Self] {
        match &self.kind {
            FieldKind::Leaf(_) => &[],
            FieldKind::Record(fields) => fields,
            FieldKind::Array(_, item) | FieldKind::List(item) => std::slice::from_ref(item),
        }
    }

    pub fn leaves(&self) -> Vec<&Leaf> {
        match &self.kind {
            FieldKind::Leaf(leaf) => vec![leaf],
            _ => self.children().iter().flat_map(Self::leaves).collect(),
        }
    }

    pub fn depth(&self) -> usize {
        1 + self.children().iter().map(Self::depth).max().unwrap_or(0)
    }

    /// Whether the type alone limits the size of a cell.
    pub fn is_bounded(&self) -> bool {
        match &self.kind {
            FieldKind::List(_)
            | FieldKind::Leaf(Leaf { scalar: Scalar::Json | Scalar::Text { width: None }, .. }) => false,
            _ => self.children().iter().all(Self::is_bounded),
        }
    }

    /// This field of each of the records, packed.
    pub fn gather<'a>(&self, records: &'a [u8], record_size: usize) -> Cow<'a, [u8]> {
        if self.size == record_size {
            return Cow::Borrowed(records);
        }
        let mut cells = vec![0; records.len() / record_size * self.size];
        gather(records, record_size, self.offset..self.offset + self.size, &mut cells);
        Cow::Owned(cells)
    }

    /// For the cells of a list: how many items each has, and all the items, packed.
    pub fn items(&self, item: &Self, cells: &[u8], heap: &Heap) -> (Vec<usize>, Vec<u8>) {
        let mut items = Vec::new();
        let lengths = cells.chunks_exact(self.size).map(|cell| {
            let list = heap.get(cell);
            let length = list.len() / item.size;
            items.extend_from_slice(&list[..length * item.size]);
            length
        });
        (lengths.collect(), items)
    }
}

impl Leaf {
    fn new(source: &Datatype, scalar: Scalar) -> Self {
        let is_nullable =
            matches!(source.class, Class::Decoded(_) | Class::Reference) || NumpyTime::of(source).is_some();
        Self { source: source.clone(), scalar, is_nullable }
    }
}

impl Scalar {
    /// The bytes that a value takes in [`Values`]. `None` for text.
    pub fn size(&self) -> Option<usize> {
        match self {
            Self::Bool => Some(1),
            Self::Integer { size, .. } | Self::Float { size, .. } | Self::Bytes(size) => Some(*size),
            Self::Instant { .. } | Self::Duration { .. } => Some(size_of::<i64>()),
            Self::Dictionary(dictionary) => Some(dictionary.code_size()),
            Self::Text { .. } | Self::Json => None,
        }
    }
}

impl Dictionary {
    fn scalar(labels: Arc<Labels>, codes: Vec<(i128, i32)>, target: Target) -> Scalar {
        let scalar = plain_scalar(plain(&labels.datatype), target);
        let leaf = Leaf::new(&labels.datatype, scalar);
        Scalar::Dictionary(Self { labels, leaf, codes, values: OnceLock::new() }.into())
    }

    /// Codes are signed integers, as narrow as the labels allow.
    pub fn code_size(&self) -> usize {
        match self.labels.count() {
            ..0x80 => 1,
            0x80..0x8000 => 2,
            _ => 4,
        }
    }

    /// The labels as values. None is marked as missing, since no code refers to a missing label.
    pub fn values(&self) -> Result<&Values<'static>> {
        let convert = || {
            let Elements { bytes, heap } = &self.labels.elements;
            let Values { count, data, ends, .. } = self.leaf.values(bytes, heap, false)?;
            Ok(Values { count, data: data.into_owned().into(), ends, present: None })
        };
        self.values.get_or_init(convert).as_ref().map_err(Clone::clone)
    }
}

/// The type of the values that are not missing.
fn plain(datatype: &Datatype) -> &Datatype {
    match &datatype.class {
        Class::Decoded(Decoded::Nullable(base)) => plain(base),
        Class::Decoded(Decoded::Category(labels)) => plain(&labels.datatype),
        _ => datatype,
    }
}

/// Half floats are widened, as many readers lack them. `long double` is rounded to 64 bits, as all readers
/// lack it.
fn float(part: Range<usize>) -> Scalar {
    Scalar::Float { size: part.len().clamp(4, 8), part }
}

fn scalar(datatype: &Datatype, target: Target) -> Scalar {
    let plain = plain(datatype);
    match (&datatype.class, &plain.class) {
        (_, Class::Enum { names, .. }) => {
            let mut elements = Elements::default();
            names.iter().for_each(|(name, _)| elements.bytes.extend(elements.heap.push(name)));
            let mut codes: Vec<_> = names.iter().map(|&(_, value)| value).zip(0..).collect();
            codes.sort_unstable();
            let labels = Labels { datatype: Datatype::VAR_TEXT, elements, is_ordered: false };
            Dictionary::scalar(labels.into(), codes, target)
        }
        (Class::Decoded(Decoded::Category(labels)), _) if target == Target::Arrow || is_string(plain) => {
            Dictionary::scalar(labels.clone(), Vec::new(), target)
        }
        _ => plain_scalar(plain, target),
    }
}

fn plain_scalar(datatype: &Datatype, target: Target) -> Scalar {
    let size = datatype.size;
    let time = |decoded: &Decoded, factor: i64| {
        let in_target = |unit| match (unit, target) {
            (TimeUnit::Seconds, Target::Parquet) => (TimeUnit::Milliseconds, factor * 1000),
            _ => (unit, factor),
        };
        match decoded {
            Decoded::Instant { unit, zone } => {
                let (unit, factor) = in_target(*unit);
                Scalar::Instant { unit, factor, zone: zone.clone() }
            }
            Decoded::Duration { unit } => {
                let (unit, factor) = in_target(*unit);
                Scalar::Duration { unit, factor }
            }
            Decoded::Category(_) | Decoded::Nullable(_) => Scalar::Json,
        }
    };
    match &datatype.class {
        Class::Bool => Scalar::Bool,
        Class::Integer { signed, .. } => Scalar::Integer { size, signed: *signed },
        Class::Float { .. } => float(0..size),
        Class::VarText => Scalar::Text { width: None },
        _ if is_string(datatype) => Scalar::Text { width: Some(size) },
        Class::Opaque { numpy } => match numpy.as_deref().and_then(Decoded::of_numpy_time) {
            Some((decoded, factor)) if size == size_of::<i64>() => time(&decoded, factor),
            _ if NumpyTime::of(datatype).is_some() => Scalar::Json,
            _ => Scalar::Bytes(size),
        },
        Class::Decoded(decoded) => time(decoded, 1),
        _ => Scalar::Json,
    }
}
