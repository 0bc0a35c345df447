//! JSON that is put together before it is written.
//!
//! A part that occurs many times is held once, and a large array is not read until the text is wanted. So a
//! value that would be too long is refused before the work of writing it.

use std::sync::Arc;

use super::Shared;
use crate::array::Keep;
use crate::view::{self, Nesting};
use h5fs_base::cancel;
use h5fs_base::error::{Error, Result, lossy};
use h5fs_base::geometry::{Hyperslab, cover, element_count};

/// The most bytes of one value, which is built whole.
pub const MAX_LEN: u64 = 256 << 20;
/// An array whose text may be shorter than this is read at once, so that its dataset need not stay open.
const SHORT_ARRAY: u64 = 8 << 10;
/// Shorter text is copied rather than shared.
const SHORT_TEXT: u64 = 256;
/// Bytes of elements read at a time.
const STEP: usize = 4 << 20;

#[derive(Default)]
pub struct Document {
    parts: Vec<Part>,
    /// The text is at least this long.
    least: u64,
}

enum Part {
    Text(Vec<u8>),
    Values(Values),
    Nested(Arc<Document>),
}

/// The elements that `slab` selects, in lists of the given shape.
struct Values {
    array: Shared,
    slab: Hyperslab,
    shape: Vec<u64>,
}

pub fn too_long() -> Error {
    Error::unsupported("a whole value is limited to 256 MiB of JSON; ask for a member or a slice")
}

impl Document {
    pub fn least(&self) -> u64 {
        self.least
    }

    /// The memory that it takes without its nested documents: its text, and an estimate for each open dataset.
    pub fn weight(&self) -> u64 {
        let weigh = |part: &Part| match part {
            Part::Text(text) => text.len() as u64,
            Part::Values(_) => SHORT_ARRAY,
            Part::Nested(_) => size_of::<Part>() as u64,
        };
        self.parts.iter().map(weigh).sum()
    }

    /// Appends what is JSON already.
    pub fn push(&mut self, json: &[u8]) {
        self.least = self.least.saturating_add(json.len() as u64);
        match self.parts.last_mut() {
            Some(Part::Text(text)) => text.extend_from_slice(json),
            _ => self.parts.push(Part::Text(json.to_vec())),
        }
    }

    pub fn push_string(&mut self, text: &[u8]) {
        self.push(serde_json::Value::from(lossy(text)).to_string().as_bytes());
    }

    pub fn push_shared(&mut self, inner: Arc<Self>) {
        match &inner.parts[..] {
            [Part::Text(text)] if inner.least < SHORT_TEXT => self.push(text),
            _ => {
                self.least = self.least.saturating_add(inner.least);
                self.parts.push(Part::Nested(inner));
            }
        }
    }

    /// Appends a JSON object. `write` appends the value of each member.
    pub fn push_object<Name: AsRef<[u8]>, T>(
        &mut self,
        members: impl IntoIterator<Item = (Name, T)>,
        mut write: impl FnMut(&mut Self, T) -> Result<()>,
    ) -> Result<()> {
        self.push(b"{");
        for (n, (name, member)) in members.into_iter().enumerate() {
            self.push(if n > 0 { b"," } else { b"" });
            self.push_string(name.as_ref());
            self.push(b":");
            write(self, member)?;
        }
        self.push(b"}");
        Ok(())
    }

    /// Appends nested lists. `write` appends the item at each position in C order.
    pub fn push_lists(
        &mut self,
        shape: &[u64],
        mut write: impl FnMut(&mut Self, usize) -> Result<()>,
    ) -> Result<()> {
        if shape.contains(&0) {
            self.push(&view::empty_lists(shape).ok_or_else(too_long)?);
            return Ok(());
        }
        let lists: Vec<u64> = (0..shape.len()).map(|axis| element_count(&shape[axis..])).collect();
        let edges = |position: u64| lists.iter().filter(|&&length| position.is_multiple_of(length)).count();
        for position in 0..element_count(shape) {
            cancel::check()?;
            self.push(if position > 0 { b"," } else { b"" });
            self.push(&b"[".repeat(edges(position)));
            write(self, position as usize)?;
            self.push(&b"]".repeat(edges(position + 1)));
        }
        Ok(())
    }

    /// Appends the elements that `slab` selects as `.json` shows them, in lists of a shape that holds as many.
    pub fn push_values(&mut self, array: &Shared, slab: Hyperslab, shape: &[u64]) -> Result<()> {
        if shape.contains(&0) {
            return self.push_lists(shape, |_, _| Ok(()));
        }
        // Each value takes a character, and a comma or a bracket.
        let least = slab.count().saturating_mul(view::leaf_count(array.datatype())).saturating_mul(2);
        let values = Values { array: array.clone(), slab, shape: shape.into() };
        if least < SHORT_ARRAY {
            let mut text = Vec::new();
            values.write(&mut text)?;
            self.push(&text);
        } else {
            self.least = self.least.saturating_add(least);
            self.parts.push(Part::Values(values));
        }
        Ok(())
    }

    /// Fails if `out` would pass [`MAX_LEN`].
    pub fn write(&self, out: &mut Vec<u8>) -> Result<()> {
        cancel::check()?;
        if self.least.saturating_add(out.len() as u64) > MAX_LEN {
            return Err(too_long());
        }
        for part in &self.parts {
            match part {
                Part::Text(text) => out.extend_from_slice(text),
                Part::Values(values) => values.write(out)?,
                Part::Nested(inner) => inner.write(out)?,
            }
        }
        if out.len() as u64 > MAX_LEN { Err(too_long()) } else { Ok(()) }
    }
}

impl Values {
    fn write(&self, out: &mut Vec<u8>) -> Result<()> {
        let datatype = self.array.datatype();
        let nesting = Nesting::new(&self.shape);
        // A variable element's size is not known until it has been read.
        let step = (STEP / datatype.size.max(if datatype.is_variable() { 1024 } else { 1 })).max(1);
        let mut done = 0;
        while done < self.slab.count() {
            for part in cover(&self.slab.shape(), done..done + step as u64) {
                cancel::check()?;
                let run = self.array.elements(&self.slab.select(&part), Keep::Unfinished)?;
                nesting.write(done, run.bytes.chunks_exact(datatype.size), out, |element, out| {
                    if out.len() as u64 <= MAX_LEN {
                        view::write_json(datatype, element, &run.heap, out);
                    }
                });
                if out.len() as u64 > MAX_LEN {
                    return Err(too_long());
                }
                done += part.count();
            }
        }
        Ok(())
    }
}
