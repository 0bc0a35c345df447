//! Puts elements together from their cells. A cell is one leaf of an element: no compound and no array.

use serde_json::Value as Json;

use super::{Expected, InOrder, Take};
use crate::view::parse::attribute::push;
use crate::view::parse::cell::Notation;
use crate::view::parse::number::parse_rounded_float;
use crate::view::value::{ElemRef, NumpyTime, enum_name, is_string, leaves, present, string, to_f64};
use h5fs_base::error::{Error, Result, lossy};
use h5fs_base::geometry::element_count;
use h5fs_base::model::{Class, Datatype, Decoded, Elements, Heap};

/// The offset and the type of each cell of an element.
type Leaves<'a> = Vec<(usize, &'a Datatype)>;

/// The type of a cell's value when it is not missing.
fn base_of(leaf: &Datatype) -> &Datatype {
    match &leaf.class {
        Class::Decoded(Decoded::Nullable(base)) => base,
        _ => leaf,
    }
}

pub struct Cells<'a, 'take> {
    pub datatype: &'a Datatype,
    leaves: Leaves<'a>,
    present: InOrder<'a>,
    present_leaves: Leaves<'a>,
    /// The number of elements that the array has now.
    pub count: u64,
    most: u64,
    /// The index of the element that is being put together.
    pub index: u64,
    element: Elements,
    take: Take<'take>,
}

impl<'a, 'take> Cells<'a, 'take> {
    pub fn new(expected: &Expected<'a>, take: Take<'take>) -> Self {
        Self {
            datatype: expected.datatype,
            leaves: leaves(expected.datatype),
            present: InOrder::new(expected.present),
            present_leaves: leaves(expected.present.datatype()),
            count: element_count(expected.present.shape()),
            most: expected.most,
            index: expected.first,
            element: vec![0; expected.datatype.size].into(),
            take,
        }
    }

    pub fn columns(&self) -> usize {
        self.leaves.len()
    }

    pub fn can_grow(&self) -> bool {
        self.most > self.count
    }

    /// Whether a column holds strings, or an enum's names.
    pub fn is_text(&self, column: usize) -> bool {
        let base = base_of(self.leaves[column].1);
        is_string(base) || matches!(base.class, Class::Enum { .. })
    }

    /// Whether an empty cell is a value in a column, whatever is there now.
    pub fn may_be_empty(&self, column: usize) -> bool {
        let leaf = self.leaves[column].1;
        is_string(leaf)
            || matches!(leaf.class, Class::Decoded(Decoded::Nullable(_)))
            || NumpyTime::of(leaf).is_some()
    }

    /// A cell as it is stored now.
    fn stored(&mut self, index: u64, column: usize) -> Option<ElemRef<'_>> {
        let (offset, datatype) = *self.present_leaves.get(column)?;
        let ElemRef { bytes, heap, .. } = self.present.get(index)?;
        Some(ElemRef { datatype, bytes: &bytes[offset..offset + datatype.size], heap })
    }

    /// Whether a cell is now missing or an empty string, so that h5fs prints nothing for it.
    pub fn is_empty_now(&mut self, index: u64, column: usize) -> bool {
        self.stored(index, column).is_some_and(|ElemRef { datatype, bytes, heap }| {
            present(datatype, bytes, heap)
                .is_none_or(|it| string(it.datatype, it.bytes, it.heap) == Some(&[]))
        })
    }

    pub fn is_nan_now(&mut self, index: u64, column: usize) -> bool {
        self.stored(index, column).is_some_and(|value| {
            matches!(value.datatype.class, Class::Float { .. }) && to_f64(value.bytes).is_nan()
        })
    }

    /// Keeps the cell's present string or enum name if `is_shown` accepts it, and returns whether it did.
    pub fn keep_text(&mut self, column: usize, is_shown: impl Fn(&[u8]) -> bool) -> bool {
        let (offset, leaf) = self.leaves[column];
        let base = base_of(leaf);
        let value = self.present_leaves.get(column).zip(self.present.get(self.index));
        let value =
            value.and_then(|(&(at, stored), it)| present(stored, &it.bytes[at..at + stored.size], it.heap));
        let Some(ElemRef { bytes, heap, .. }) = value.filter(|value| value.datatype == base) else {
            return false;
        };
        let Some(text) = string(base, bytes, heap).or_else(|| enum_name(base, bytes)) else { return false };
        if !is_shown(text) {
            return false;
        }
        let out = &mut self.element.bytes[offset..];
        match base.is_variable() {
            true => out[..Heap::SLOT].copy_from_slice(&self.element.heap.push(text)),
            false => out[..base.size].copy_from_slice(bytes),
        }
        true
    }

    /// Parses a cell of a table, which has lost its quotes and escapes.
    pub fn set_text(&mut self, column: usize, text: &[u8], notation: &Notation) -> Result<()> {
        let (offset, leaf) = self.leaves[column];
        let base = base_of(leaf);
        str::from_utf8(text).map_err(|_| Error::invalid("the text is not UTF-8; save it as UTF-8"))?;
        let (word, is_float) = (text.trim_ascii(), matches!(base.class, Class::Float { .. }));
        let is_missing = match (&leaf.class, &base.class) {
            (Class::Decoded(_), Class::Enum { names, .. }) if names.iter().any(|(name, _)| name == text) => {
                false
            }
            (Class::Decoded(_), _) if is_string(base) => text.is_empty(),
            (Class::Decoded(_), _) => notation.is_missing(word),
            _ => is_float && word.is_empty(),
        };
        if is_missing {
            return self.set_missing(column);
        }
        let out = &mut self.element.bytes[offset..offset + base.size];
        notation.store(text, base, out, &mut self.element.heap)?;
        if is_float && to_f64(out).is_nan() {
            self.keep_nan(column);
        }
        Ok(())
    }

    pub fn set_json(&mut self, column: usize, value: &Json) -> Result<()> {
        let base = base_of(self.leaves[column].1);
        let is_number = matches!(base.class, Class::Integer { .. } | Class::Float { .. });
        match value {
            Json::Null => self.set_missing(column),
            Json::Number(number) if is_number => {
                self.set_text(column, number.as_str().as_bytes(), &Notation::default())
            }
            Json::String(text) if is_number => self.set_text(column, text.as_bytes(), &Notation::default()),
            Json::String(text)
                if self.is_text(column) && self.keep_text(column, |old| lossy(old) == *text) =>
            {
                Ok(())
            }
            _ => {
                // The value is appended to the element, and then moved into its place.
                push(value, base, &mut self.element)?;
                self.element.bytes.copy_within(self.datatype.size.., self.leaves[column].0);
                self.element.bytes.truncate(self.datatype.size);
                Ok(())
            }
        }
    }

    fn set_missing(&mut self, column: usize) -> Result<()> {
        let (offset, leaf) = self.leaves[column];
        let out = &mut self.element.bytes[offset..offset + leaf.size];
        match (&leaf.class, &base_of(leaf).class) {
            (Class::Decoded(_), Class::Float { .. }) => return parse_rounded_float("nan", out),
            (Class::Decoded(_), _) => out[leaf.size - 1] = 1,
            // An empty cell keeps a NaN that is there now, as pandas and JavaScript save NaN that way.
            (Class::Float { .. }, _) => {
                if !self.keep_nan(column) {
                    return Err(Error::invalid("the value is missing; write nan if that is meant"));
                }
            }
            _ => match NumpyTime::of(leaf) {
                Some(time) => out.copy_from_slice(&time.element(None)),
                None => return Err(Error::invalid("the value is missing")),
            },
        }
        Ok(())
    }

    /// If the cell is NaN now, keeps it with its sign and payload and returns true.
    fn keep_nan(&mut self, column: usize) -> bool {
        let (offset, leaf) = self.leaves[column];
        let is_nan = |value: &ElemRef| value.datatype == leaf && to_f64(value.bytes).is_nan();
        let Some(nan) = self.stored(self.index, column).filter(is_nan).map(|value| value.bytes.to_vec())
        else {
            return false;
        };
        self.element.bytes[offset..offset + leaf.size].copy_from_slice(&nan);
        true
    }

    /// Fails if there is no room for another element.
    pub fn check_room(&self) -> Result<()> {
        match self.index < self.most {
            true => Ok(()),
            false => Err(Error::invalid(format!("there are more values than the {} that fit", self.most))),
        }
    }

    /// Hands the element on, and starts the next.
    pub fn finish_element(&mut self) -> Result<()> {
        (self.take)(self.index, &self.element)?;
        self.element.bytes.fill(0);
        self.element.heap = Heap::default();
        self.index += 1;
        Ok(())
    }
}
