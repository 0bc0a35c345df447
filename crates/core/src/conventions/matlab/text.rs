//! `char` and `string`, which are both UTF-16, as text.

use std::sync::Arc;

use super::numbers;
use super::value::{MAX_AXES, MatValue};
use crate::array::{Array, InMemory, Keep, zeroed_elements};
use crate::conventions::coded::text_type;
use crate::conventions::{Shared, counts, held};
use crate::view::{self, Indexer, transposed};
use h5fs_base::error::{Error, Result};
use h5fs_base::geometry::{Hyperslab, Span, element_count};
use h5fs_base::memory::zeroed;
use h5fs_base::model::{Class, Datatype, Elements, Heap};

/// A row is read whole.
const MAX_ROW: u64 = 1 << 28;
/// Rows of no characters take no room in the file, but each takes a slot in memory.
const MAX_EMPTY_ROWS: u64 = 1 << 24;
/// The length of a `string` that is `<missing>`.
const MISSING: u64 = u64::MAX;

/// A string for each row, which runs along the second axis. One row is a scalar, and so is `''`.
pub fn chars(value: &MatValue) -> Result<Shared> {
    if let Some(shape) = &value.empty_shape {
        let shape = match shape[..] {
            [_] | [0, 0] | [1, 0] => Vec::new(),
            _ => without_second(shape),
        };
        if element_count(&shape) > MAX_EMPTY_ROWS {
            return Err(Error::unsupported(format!("it has more than {MAX_EMPTY_ROWS} empty rows")));
        }
        let elements = zeroed(element_count(&shape) * Heap::SLOT as u64)?.into();
        return Ok(Arc::new(InMemory { datatype: Datatype::VAR_TEXT, shape, elements }));
    }
    let codes = transposed(value.node.array()?);
    if !matches!(codes.datatype(), Datatype { size: 1 | 2 | 4, class: Class::Integer { .. } }) {
        return Err(value.damaged("holds something other than character codes"));
    }
    let codes = match *codes.shape() {
        [] => view::select(codes, vec![Indexer::New; 2]),
        [length] => view::select(codes, vec![Indexer::New, Indexer::Range(Span::dense(0, length))]),
        _ => codes,
    };
    if codes.shape()[1] > MAX_ROW {
        return Err(Error::unsupported(format!("a string is limited to {MAX_ROW} characters")));
    }
    let rows: Shared = Arc::new(Rows { shape: without_second(codes.shape()), codes });
    Ok(if rows.shape() == [1] { view::select(rows, vec![Indexer::Index(0)]) } else { rows })
}

fn without_second(axes: &[u64]) -> Vec<u64> {
    [&axes[..1], &axes[2..]].concat()
}

struct Rows {
    codes: Shared,
    shape: Vec<u64>,
}

impl Rows {
    fn codes_of(&self, rows: &Hyperslab) -> Hyperslab {
        let mut codes = rows.clone();
        codes.0.insert(1, Span::dense(0, self.codes.shape()[1]));
        codes
    }
}

impl Array for Rows {
    fn datatype(&self) -> &Datatype {
        &Datatype::VAR_TEXT
    }

    fn shape(&self) -> &[u64] {
        &self.shape
    }

    fn tiling(&self) -> Vec<u64> {
        without_second(&self.codes.tiling())
    }

    fn sources(&self, slab: &Hyperslab) -> Vec<(&dyn Array, Hyperslab)> {
        vec![(&*self.codes, self.codes_of(slab))]
    }

    fn elements(&self, slab: &Hyperslab, keep: Keep) -> Result<Elements> {
        let length = self.codes.shape()[1] as usize;

        let codes = self.codes.elements(&self.codes_of(slab), keep)?.bytes;
        let size = self.codes.datatype().size;
        // With more than two axes, a row's characters are not adjacent: one from each page lies in between.
        let pages = element_count(&slab.shape()[1..]) as usize;
        let mut strings = zeroed_elements(self, slab)?;
        for (n, slot) in strings.bytes.chunks_exact_mut(Heap::SLOT).enumerate() {
            let first = n / pages * length * pages + n % pages;
            let row =
                (0..length).map(|at| view::integer(&codes[(first + at * pages) * size..][..size], false));
            slot.copy_from_slice(&strings.heap.push(&utf8(row, size)));
        }
        Ok(strings)
    }
}

/// MATLAB's codes have two bytes. Other programs also write UTF-8 and UTF-32.
fn utf8(codes: impl Iterator<Item = i128>, size: usize) -> Vec<u8> {
    let known = |character: Option<char>| character.unwrap_or(char::REPLACEMENT_CHARACTER);
    let text: String = match size {
        1 => return codes.map(|code| code as u8).collect(),
        2 => char::decode_utf16(codes.map(|code| code as u16)).map(|it| known(it.ok())).collect(),
        _ => codes.map(|code| known(char::from_u32(code as u32))).collect(),
    };
    text.into_bytes()
}

/// A `string` array, from its one property.
pub fn strings(packed: &MatValue) -> Result<Shared> {
    let words = held(&numbers::dense(packed)?)?;
    let words = counts(&words).filter(|_| words.datatype.size == 8);
    let stored = words.as_deref().and_then(unpack);
    Ok(transposed(Arc::new(stored.ok_or_else(|| packed.damaged("is not a string array of version 1"))?)))
}

/// The words are a version, the rank, the size, the length of each string, and then four characters to a word.
/// The result has HDF5's order of axes.
pub fn unpack(words: &[u64]) -> Option<InMemory> {
    let [1, rank, rest @ ..] = words else {
        let nothing =
            InMemory { datatype: Datatype::VAR_TEXT, shape: vec![0, 0], elements: Elements::default() };
        return words.is_empty().then_some(nothing);
    };
    let (shape, rest) = rest.split_at_checked(*rank as usize).filter(|_| *rank <= MAX_AXES as u64)?;
    let (lengths, rest) = rest.split_at_checked(element_count(shape) as usize)?;
    let mut codes =
        rest.iter().flat_map(|word| [0, 16, 32, 48].map(|shift| i128::from((word >> shift) as u16)));
    let mut left = rest.len() as u64 * 4;
    let may_miss = lengths.contains(&MISSING);
    let mut elements = Elements::default();
    for &length in lengths {
        let taken = if length == MISSING { 0 } else { length };
        left = left.checked_sub(taken)?;
        let slot = elements.heap.push(&utf8(codes.by_ref().take(taken as usize), 2));
        elements.bytes.extend(slot);
        elements.bytes.extend(may_miss.then_some(u8::from(length == MISSING)));
    }
    Some(InMemory { datatype: text_type(may_miss), shape: shape.iter().rev().copied().collect(), elements })
}
