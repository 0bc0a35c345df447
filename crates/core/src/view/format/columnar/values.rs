//! The cells of one leaf, converted to its type: the form from which both formats write them.

use std::borrow::Cow;

use bytemuck::pod_read_unaligned;

use super::{Dictionary, Leaf, Scalar, narrow};
use crate::view::value::{ElemRef, integer, present, string, to_f64, write_json};
use h5fs_base::error::{Error, Result, lossy};
use h5fs_base::model::{Class, Decoded, Heap, NOT_A_TIME};

pub struct Values<'a> {
    pub count: usize,
    /// Every value at the scalar's size, missing ones included, or the strings one after another.
    pub data: Cow<'a, [u8]>,
    /// Where each string ends in `data`.
    pub ends: Vec<i32>,
    /// 1 for each value that is present and 0 for each that is missing. `None` if none is missing.
    pub present: Option<Vec<u8>>,
}

impl Values<'_> {
    pub fn missing(&self) -> usize {
        self.present.iter().flatten().filter(|&&flag| flag == 0).count()
    }
}

/// The bytes that are set aside for `count` fixed strings without reading them. There is some slack, as an
/// invalid byte becomes U+FFFD, which takes three.
pub fn text_room(count: usize, width: usize) -> usize {
    count * width + (2 * count * width).min(4096)
}

/// Appends numbers of `width` bits each, the lowest bit first, and fills up the last eight with zeros.
pub fn pack_bits(numbers: &[u8], width: usize, out: &mut Vec<u8>) {
    out.reserve(numbers.len().div_ceil(8) * width);
    for eight in numbers.chunks(8) {
        let bits = eight.iter().rev().fold(0, |bits, &number| bits << width | u64::from(number));
        out.extend(bits.to_le_bytes().into_iter().take(width));
    }
}

impl Leaf {
    /// With `is_bounded`, fixed strings keep within their [`text_room`].
    pub fn values<'a>(&self, cells: &'a [u8], heap: &Heap, is_bounded: bool) -> Result<Values<'a>> {
        let count = cells.len() / self.source.size;
        let mut values = match self.unconverted(cells).or_else(|| self.codes(cells)) {
            Some(values) => values,
            None => self.converted(cells, heap, "\u{fffd}")?,
        };
        if let Scalar::Text { width: Some(width) } = self.scalar
            && is_bounded
            && values.data.len() > text_room(count, width)
        {
            values = self.converted(cells, heap, "?")?;
        }
        values.present.take_if(|present| !present.contains(&0));
        Ok(values)
    }

    /// The cells themselves, if they have the right bytes already.
    fn unconverted<'a>(&self, cells: &'a [u8]) -> Option<Values<'a>> {
        fn flags<const N: usize>(cells: &[u8], is_present: impl Fn([u8; N]) -> bool) -> Option<Vec<u8>> {
            Some(cells.as_chunks().0.iter().map(|&cell| is_present(cell).into()).collect())
        }
        let is_category = matches!(self.source.class, Class::Decoded(Decoded::Category(_)));
        if is_category || self.scalar.size() != Some(self.source.size) {
            return None;
        }
        let present = match &self.scalar {
            Scalar::Integer { .. } | Scalar::Bytes(_) => None,
            Scalar::Float { size, part } if part.len() == *size => match (self.is_nullable, size) {
                (false, _) => None,
                (true, 4) => flags(cells, |cell| !f32::from_ne_bytes(cell).is_nan()),
                (true, _) => flags(cells, |cell| !f64::from_ne_bytes(cell).is_nan()),
            },
            Scalar::Instant { factor: 1, .. } | Scalar::Duration { factor: 1, .. } => {
                flags(cells, |cell| i64::from_ne_bytes(cell) != NOT_A_TIME)
            }
            _ => return None,
        };
        Some(Values { count: cells.len() / self.source.size, data: cells.into(), ends: Vec::new(), present })
    }

    /// The codes of categories, narrowed without reading their labels.
    fn codes(&self, cells: &[u8]) -> Option<Values<'static>> {
        let (Scalar::Dictionary(dictionary), Class::Decoded(Decoded::Category(labels))) =
            (&self.scalar, &self.source.class)
        else {
            return None;
        };
        // Such labels may be missing or be codes themselves, so they need the slow path.
        if matches!(labels.datatype.class, Class::Decoded(_) | Class::Enum { .. }) {
            return None;
        }
        let labels = labels.count();
        let codes = || cells.as_chunks().0.iter().map(|&cell| u32::from_ne_bytes(cell) as usize);
        let shown = codes().map(|code| if code < labels { code } else { 0 });
        let data: Vec<u8> = match dictionary.code_size() {
            1 => shown.map(|code| code as u8).collect(),
            2 => shown.flat_map(|code| (code as u16).to_le_bytes()).collect(),
            _ => shown.flat_map(|code| (code as u32).to_le_bytes()).collect(),
        };
        let present: Vec<u8> = codes().map(|code| (code < labels).into()).collect();
        Some(Values { count: present.len(), data: data.into(), ends: Vec::new(), present: Some(present) })
    }

    /// `replacement` is written for bytes that are not UTF-8.
    fn converted(&self, cells: &[u8], heap: &Heap, replacement: &str) -> Result<Values<'static>> {
        let count = cells.len() / self.source.size;
        let size = self.scalar.size();
        let mut data = Vec::with_capacity(count * size.unwrap_or(self.source.size));
        let mut ends = Vec::with_capacity(if size.is_none() { count } else { 0 });
        let mut flags = Vec::with_capacity(count);
        for cell in cells.chunks_exact(self.source.size) {
            let is_present = match present(&self.source, cell, heap) {
                Some(value) => self.write(cell, value, replacement, &mut data)?,
                None => false,
            };
            flags.push(is_present.into());
            match size {
                Some(_) if is_present => {}
                Some(size) => data.resize(data.len() + size, 0),
                None => ends.push(narrow(data.len())?),
            }
        }
        Ok(Values { count, data: data.into(), ends, present: Some(flags) })
    }

    /// Appends the value of `cell`, or returns false if it proves to be missing.
    #[inline]
    fn write(&self, cell: &[u8], value: ElemRef, replacement: &str, out: &mut Vec<u8>) -> Result<bool> {
        let ElemRef { datatype, bytes, heap } = value;
        match &self.scalar {
            Scalar::Bool => out.push((bytes[0] != 0).into()),
            Scalar::Integer { .. } | Scalar::Bytes(_) => out.extend_from_slice(bytes),
            Scalar::Float { size, part } => match &bytes[part.clone()] {
                float if float.len() == *size => out.extend_from_slice(float),
                float if *size == 4 => out.extend((to_f64(float) as f32).to_ne_bytes()),
                float => out.extend(to_f64(float).to_ne_bytes()),
            },
            Scalar::Instant { factor, .. } | Scalar::Duration { factor, .. } => {
                let count: i64 = pod_read_unaligned(bytes);
                if count == NOT_A_TIME {
                    return Ok(false);
                }
                let too_far = || Error::io(format!("the time {count} is out of this format's range"));
                out.extend(count.checked_mul(*factor).ok_or_else(too_far)?.to_ne_bytes());
            }
            Scalar::Text { .. } => match string(datatype, bytes, heap).unwrap_or_default() {
                text if text.is_ascii() => out.extend_from_slice(text),
                text => text.utf8_chunks().for_each(|chunk| {
                    out.extend_from_slice(chunk.valid().as_bytes());
                    if !chunk.invalid().is_empty() {
                        out.extend_from_slice(replacement.as_bytes());
                    }
                }),
            },
            Scalar::Json => {
                let mut json = Vec::new();
                write_json(datatype, bytes, heap, &mut json);
                if json == b"null" {
                    return Ok(false);
                }
                let text = serde_json::from_slice(&json).unwrap_or_else(|_| lossy(&json).into_owned());
                out.extend_from_slice(text.as_bytes());
            }
            Scalar::Dictionary(dictionary) => {
                let code = match datatype.class {
                    Class::Enum { signed, .. } => dictionary.code_of_enum(integer(bytes, signed))?,
                    _ => pod_read_unaligned(cell),
                };
                out.extend(code.to_le_bytes().into_iter().take(dictionary.code_size()));
            }
        }
        Ok(true)
    }
}

impl Dictionary {
    fn code_of_enum(&self, value: i128) -> Result<i32> {
        let found = self.codes.binary_search_by_key(&value, |&(value, _)| value);
        found.map(|at| self.codes[at].1).map_err(|_| {
            Error::io(format!("an enum has no name for its value {value}; take a smaller slice, or use .csv"))
        })
    }
}
