//! The types of records and of their columns.

use std::collections::HashSet;

use crate::view::order_mark;
use h5fs_base::error::{Error, ErrorKind, Result};
use h5fs_base::model::{Class, Datatype, Endian, Member, Padding};

/// HDF5 keeps a type in 64 KiB, so no more than this can fit, however short the names.
pub const MAX_COLUMNS: usize = 4096;
/// A record is held whole.
const MAX_RECORD: usize = 256 << 20;
/// Levels of records and lists within each other.
pub const MAX_DEPTH: usize = 30;

pub const FLOAT: Datatype = Datatype { size: 8, class: Class::Float { stored: Endian::HOST } };
pub const BOOL: Datatype = Datatype { size: 1, class: Class::Bool };

pub fn integer(size: usize, signed: bool) -> Datatype {
    Datatype { size, class: Class::Integer { signed, stored: Endian::HOST } }
}

/// NumPy's `datetime64` or `timedelta64` as h5py stores it, from a code such as `M8[s]`.
pub fn time(code: &str) -> Datatype {
    Datatype { size: 8, class: Class::Opaque { numpy: Some(format!("{}{code}", order_mark(Endian::HOST))) } }
}

pub fn fixed_text(size: usize) -> Datatype {
    Datatype { size: size.max(1), class: Class::Text { stored: Padding::Nuls } }
}

/// A list of any length. Its size is that of libhdf5's `hvl_t`.
pub fn sequence(item: Datatype) -> Datatype {
    Datatype { size: 2 * size_of::<usize>(), class: Class::Sequence(item.into()) }
}

/// A list of one length, which is not 0. Lists of such lists make one array of several axes.
pub fn array(length: usize, item: Datatype) -> Result<Datatype> {
    let size = checked_size(length.saturating_mul(item.size))?;
    let (axes, base) = item.unfolded();
    let shape = [&[length as u64][..], &axes].concat();
    Ok(Datatype { size, class: Class::Array { shape, base: base.clone().into() } })
}

pub fn compound(columns: impl Iterator<Item = (Vec<u8>, Datatype)>) -> Result<Datatype> {
    let (mut members, mut offset) = (Vec::new(), 0);
    for (name, datatype) in columns {
        let next = checked_size(offset + datatype.size)?;
        members.push(Member { name, offset, datatype });
        offset = next;
    }
    check_columns(members.len())?;
    Ok(Datatype { size: offset, class: Class::Compound(members) })
}

pub fn check_columns(count: usize) -> Result<()> {
    match count {
        0 => Err(Error::invalid("it has no columns")),
        1..=MAX_COLUMNS => Ok(()),
        _ => Err(Error::new(
            ErrorKind::TooLarge,
            format!(
                "HDF5 has room for some 2,000 named columns, not {count}; numbers without a header have no limit"
            ),
        )),
    }
}

pub fn check_depth(depth: usize) -> Result<()> {
    if depth > MAX_DEPTH {
        return Err(Error::invalid(format!("values are limited to {MAX_DEPTH} levels")));
    }
    Ok(())
}

#[inline]
pub fn check_string(text: &[u8]) -> Result<()> {
    if text.contains(&0) { Err(Error::invalid("a string holds a NUL, which would end it")) } else { Ok(()) }
}

fn checked_size(size: usize) -> Result<usize> {
    if size <= MAX_RECORD { Ok(size) } else { Err(super::too_large("a record", MAX_RECORD as u64)) }
}

/// The type of a compound's member.
pub fn member<'a>(datatype: Option<&'a Datatype>, name: &[u8]) -> Option<&'a Datatype> {
    let Class::Compound(members) = &datatype?.class else { return None };
    members.iter().find(|member| member.name == name).map(|member| &member.datatype)
}

/// Names that HDF5 takes: an empty one becomes `column_3`, and a repeated one `name_2`.
pub fn unique_names(names: &[Vec<u8>]) -> Vec<Vec<u8>> {
    let given: HashSet<&[u8]> = names.iter().map(Vec::as_slice).collect();
    let mut taken = HashSet::new();
    let unique = |(position, own): (usize, &Vec<u8>)| {
        let base = if own.is_empty() { format!("column_{}", position + 1).into_bytes() } else { own.clone() };
        let (mut name, mut count) = (base.clone(), 1);
        while taken.contains(&name) || (name != *own && given.contains(&name[..])) {
            count += 1;
            name = [&base[..], format!("_{count}").as_bytes()].concat();
        }
        taken.insert(name.clone());
        name
    };
    names.iter().enumerate().map(unique).collect()
}

/// What is known of a column's strings.
#[derive(Clone, Copy, Default)]
pub struct Lengths {
    pub longest: usize,
    pub count: u64,
    total: u64,
    /// Fixed strings are labelled as ASCII, and h5py decodes by that label.
    pub has_unicode: bool,
}

impl Lengths {
    #[inline]
    pub fn see(&mut self, length: usize) {
        self.longest = self.longest.max(length);
        self.count += 1;
        self.total += length as u64;
    }

    pub fn merge(&mut self, other: Self) {
        self.longest = self.longest.max(other.longest);
        self.count += other.count;
        self.total += other.total;
        self.has_unicode |= other.has_unicode;
    }

    /// The string type for the column. Fixed strings are many times faster, and can be compressed. They are
    /// chosen for ASCII, unless their padding takes much more than the 40 bytes or so that HDF5 adds to a
    /// variable one.
    pub fn datatype(self) -> Datatype {
        let suits = self.longest as u64 <= (2 * self.total / self.count.max(1) + 40).min(1024);
        if suits && !self.has_unicode { fixed_text(self.longest) } else { Datatype::VAR_TEXT }
    }
}
