//! Parses a `.npy` file: its header, and its values as an array that HDF5 can hold.

use std::cmp::Ordering;
use std::fs::File;
use std::os::unix::fs::FileExt;
use std::sync::Arc;

use super::descr::{from_literal, shape, unicode_order};
use super::file::FileArray;
use super::literal::Literal;
use crate::array::Mapped;
use crate::view::Shared;
use crate::view::format::NPY_MAGIC;
use crate::view::select::Transposed;
use h5fs_base::error::{Error, Result};
use h5fs_base::geometry::{Hyperslab, element_count};
use h5fs_base::model::{ByteOrder, Class, Datatype, Endian, Heap, Padding};

/// A file in Fortran order is read in runs of at least this many bytes.
const MIN_RUN: u64 = 1024;
/// The bytes that are transposed at a time, which stay in the processor's cache.
const TILE: u64 = 512 << 10;

#[derive(Clone, Debug)]
pub struct NpyHeader {
    pub data_offset: u64,
    pub data_size: u64,
    pub shape: Vec<u64>,
    /// The type to store. `<U` becomes variable-length text, or within a structure fixed UTF-8 of the same
    /// size.
    pub datatype: Datatype,
    in_file: Datatype,
    fortran_order: bool,
}

impl NpyHeader {
    /// This much of a file's start is enough for any header that is accepted.
    pub const MAX_LEN: usize = 1 << 20;

    /// Parses the start of a file. `None` if it is valid so far, but does not hold the whole header.
    pub fn parse(start: &[u8]) -> Result<Option<Self>> {
        if !start.iter().zip(NPY_MAGIC).all(|(found, wanted)| found == wanted) {
            return Err(Error::invalid(match start {
                [0x80, ..] => "this is a pickle, not a .npy file",
                [b'P', b'K', ..] => "this is a zip archive such as .npz, not a .npy file",
                _ => "this is not a .npy file",
            }));
        }
        let (version, text_start, length) = match start[NPY_MAGIC.len().min(start.len())..] {
            [1, 0, a, b, ..] => (1, 10, u16::from_le_bytes([a, b]).into()),
            [version @ (2 | 3), 0, a, b, c, d, ..] => {
                (version, 12, u32::from_le_bytes([a, b, c, d]) as usize)
            }
            [] | [_] | [1..=3, 0, ..] => return Ok(None),
            [major, minor, ..] => {
                return Err(Error::invalid(format!("unknown .npy version {major}.{minor}")));
            }
        };
        if length > Self::MAX_LEN - text_start {
            return Err(Error::invalid(format!("a .npy header is limited to {} bytes", Self::MAX_LEN)));
        }
        let Some(text) = start.get(text_start..text_start + length) else { return Ok(None) };
        let text = match version {
            3 => {
                String::from_utf8(text.into()).map_err(|_| Error::invalid("the .npy header is not UTF-8"))?
            }
            _ => text.iter().copied().map(char::from).collect(),
        };
        Self::from_text(&text, (text_start + length) as u64).map(Some).map_err(|e| e.about(".npy header"))
    }

    /// The header of a file that has all its data, and nothing after that.
    pub fn of_whole_file(file: &File) -> Result<Self> {
        let length = file.metadata()?.len();
        let mut start = vec![0; length.min(4096) as usize];
        file.read_exact_at(&mut start, 0)?;
        if Self::parse(&start)?.is_none() {
            start.resize(length.min(Self::MAX_LEN as u64) as usize, 0);
            file.read_exact_at(&mut start, 0)?;
        }
        let header =
            Self::parse(&start)?.ok_or_else(|| Error::invalid("the .npy is cut off in its header"))?;
        let size = header.data_offset.saturating_add(header.data_size);
        match length.cmp(&size) {
            Ordering::Less => {
                Err(Error::invalid(format!("the .npy is cut off: it has {length} of its {size} bytes")))
            }
            Ordering::Equal => Ok(header),
            Ordering::Greater => {
                Err(Error::invalid(format!("the .npy has {} bytes after its data", length - size)))
            }
        }
    }

    fn from_text(text: &str, data_offset: u64) -> Result<Self> {
        let malformed = || Error::invalid("expected a dict of descr, fortran_order and shape");
        let Literal::Dict(pairs) = Literal::parse(text)? else { return Err(malformed()) };
        let get = |name: &str| {
            let pair = pairs.iter().find(|(key, _)| *key == Literal::Text(name.into()));
            pair.filter(|_| pairs.len() == 3).map(|(_, value)| value).ok_or_else(malformed)
        };
        let (in_file, shape) = (from_literal(get("descr")?)?, shape(get("shape")?)?);
        let &Literal::Bool(fortran_order) = get("fortran_order")? else { return Err(malformed()) };
        let data_size = element_count(&shape).saturating_mul(in_file.size as u64);
        if shape.iter().chain([&data_size]).any(|&number| number > i64::MAX as u64 - data_offset) {
            return Err(Error::invalid("the array is larger than any file"));
        }
        let mut datatype =
            if unicode_order(&in_file).is_some() { Datatype::VAR_TEXT } else { in_file.clone() };
        retype_strings(&mut datatype);
        Ok(Self { data_offset, data_size, shape, datatype, in_file, fortran_order })
    }

    /// The values in C order and the host's byte order. A file in Fortran order is read fastest in whole
    /// multiples of the array's tiling.
    pub fn array(&self, file: Arc<File>) -> Shared {
        let stored =
            |shape| FileArray::new(file, self.data_offset, self.in_file.clone(), shape, ByteOrder::File);
        let reversed = self.shape.iter().rev().copied().collect();
        let values: Shared = match self.fortran_order && self.shape.len() > 1 {
            true => Transposed::shared(Arc::new(stored(reversed)), MIN_RUN, TILE),
            false => Arc::new(stored(self.shape.clone())),
        };
        if self.datatype == self.in_file { values } else { as_utf8(values, self.datatype.clone()) }
    }
}

fn retype_strings(datatype: &mut Datatype) {
    if unicode_order(datatype).is_some() {
        datatype.class = Class::Text { stored: Padding::Nuls };
    }
    match &mut datatype.class {
        Class::Compound(members) => {
            members.iter_mut().for_each(|member| retype_strings(&mut member.datatype))
        }
        Class::Array { base, .. } => retype_strings(base),
        _ => {}
    }
}

/// Turns UTF-32 strings into UTF-8, which is never longer.
fn as_utf8(values: Shared, datatype: Datatype) -> Shared {
    let size = values.datatype().size;
    if let Some(endian) = unicode_order(values.datatype()) {
        let convert = move |run: &[u8], _: &Heap, out: &mut [u8], heap: &mut Heap| {
            let mut text = String::new();
            for (string, slot) in run.chunks_exact(size).zip(out.as_chunks_mut().0) {
                decode(string, endian, &mut text)?;
                if text.contains('\0') {
                    return Err(Error::invalid("a string holds a NUL, which would end it"));
                }
                *slot = heap.push(text.as_bytes());
            }
            Ok(())
        };
        return Mapped::by_run(values, datatype, convert).shared();
    }
    let mut strings = Vec::new();
    values.datatype().for_each_leaf(0, &mut |offset, leaf| {
        strings.extend(unicode_order(leaf).map(|endian| (offset..offset + leaf.size, endian)));
    });
    let edit = move |_: &Hyperslab, records: &mut [u8]| {
        let mut text = String::new();
        for record in records.chunks_exact_mut(size) {
            for (range, endian) in &strings {
                let string = &mut record[range.clone()];
                decode(string, *endian, &mut text)?;
                string.fill(0);
                string[..text.len()].copy_from_slice(text.as_bytes());
            }
        }
        Ok(())
    };
    Mapped::in_place(values, datatype, edit).shared()
}

/// Puts the string in `text`, without padding.
fn decode(units: &[u8], endian: Endian, text: &mut String) -> Result<()> {
    let units = units.as_chunks::<4>().0;
    text.clear();
    for &unit in &units[..units.iter().rposition(|unit| *unit != [0; 4]).map_or(0, |last| last + 1)] {
        let code = if endian == Endian::Big { u32::from_be_bytes(unit) } else { u32::from_le_bytes(unit) };
        let invalid = || Error::invalid(format!("a string holds U+{code:X}, which UTF-8 cannot encode"));
        text.push(char::from_u32(code).ok_or_else(invalid)?);
    }
    Ok(())
}
