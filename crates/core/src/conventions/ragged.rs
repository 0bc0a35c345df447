//! Lists of unequal length, stored as one array of all their items and another of where each list ends.

use std::ops::Range;
use std::sync::Arc;

use super::{Shared, integer};
use crate::array::{Array, Keep, with_cells, zeroed_elements};
use h5fs_base::cancel;
use h5fs_base::error::{Error, Result};
use h5fs_base::geometry::{Hyperslab, Span, element_count};
use h5fs_base::model::{Class, Datatype, Elements, Heap, relocate};

/// The most bytes of items in one list, which any read of it holds whole.
const MAX_LIST: u64 = 1 << 30;
/// Neighbouring lists are read together, up to this many bytes.
const BATCH: u64 = 4 << 20;
/// This many ends are checked when the array is made, so that a broken index is seldom found halfway through
/// a read. The others are checked as they are read.
const CHECKED_FIRST: u64 = 1 << 20;

/// The first axis of `items` counts them. `name` is that of `ends`, for errors.
pub fn ragged(items: Shared, ends: Shared, name: String) -> Result<Shared> {
    let (Class::Integer { .. }, &[rows]) = (&ends.datatype().class, ends.shape()) else {
        return Err(Error::io(format!("{name} is not a list of integers")));
    };
    let base = items.datatype().clone();
    let item = match items.shape() {
        [] => return Err(Error::io(format!("{name} indexes a scalar"))),
        [_] => base,
        [_, inner @ ..] => match element_count(inner).saturating_mul(base.size as u64) {
            size @ 1..=MAX_LIST => Datatype {
                size: size as usize,
                class: Class::Array { shape: inner.to_vec(), base: base.into() },
            },
            _ => {
                return Err(Error::unsupported(format!("the items of {name} are empty, or pass 1 GiB")));
            }
        },
    };
    let datatype = Datatype { size: Heap::SLOT, class: Class::Sequence(item.clone().into()) };
    let ragged = Ragged { items, ends, name, item, datatype };
    ragged.lists(Span::dense(0, rows.min(CHECKED_FIRST)))?;
    Ok(Arc::new(ragged))
}

struct Ragged {
    items: Shared,
    ends: Shared,
    name: String,
    item: Datatype,
    datatype: Datatype,
}

impl Ragged {
    fn ends(&self, rows: Span) -> Result<Vec<i128>> {
        if rows.count == 0 {
            return Ok(Vec::new());
        }
        let datatype = self.ends.datatype();
        let ends = self.ends.elements(&[rows].into_iter().collect(), Keep::All)?.bytes;
        Ok(ends.chunks_exact(datatype.size).filter_map(|end| integer(datatype, end)).collect())
    }

    /// Where the items of each of these rows are.
    fn lists(&self, rows: Span) -> Result<Vec<Range<u64>>> {
        let starts = match rows {
            Span { count: 0, .. } => Vec::new(),
            Span { start: 0, step, count } => {
                [vec![0], self.ends(Span { start: step - 1, step, count: count - 1 })?].concat()
            }
            _ => self.ends(Span { start: rows.start - 1, ..rows })?,
        };
        let (name, total) = (&self.name, self.items.shape()[0]);
        let list = |(n, (start, end)): (u64, (i128, i128))| {
            let row = rows.at(n);
            if start < 0 || end < start {
                Err(Error::io(format!("{name} runs backwards, from {start} to {end}, at row {row}")))
            } else if end > total.into() {
                Err(Error::io(format!("{name} runs past its data, to {end} of {total}, at row {row}")))
            } else {
                Ok(start as u64..end as u64)
            }
        };
        (0..).zip(starts.into_iter().zip(self.ends(rows)?)).map(list).collect()
    }

    fn size_of(&self, items: &Range<u64>) -> u64 {
        (items.end - items.start).saturating_mul(self.item.size as u64)
    }

    /// Reads these items, and moves their variable-length data to `heap`.
    fn items(&self, items: Range<u64>, heap: &mut Heap, keep: Keep) -> Result<Vec<u8>> {
        match self.size_of(&items) {
            0 => return Ok(Vec::new()),
            1..=MAX_LIST => {}
            _ => return Err(Error::io(format!("a list of {} passes the limit of 1 GiB", self.name))),
        }
        let slab = with_cells(&*self.items, Span::dense(items.start, items.end - items.start));
        // Lists seldom end where chunks do.
        let mut read = self.items.elements(&slab, keep.at_least_unfinished())?;
        if self.item.is_variable() {
            relocate(self.items.datatype(), &mut read.bytes, &read.heap, heap);
        }
        Ok(read.bytes)
    }
}

impl Array for Ragged {
    fn datatype(&self) -> &Datatype {
        &self.datatype
    }

    fn shape(&self) -> &[u64] {
        self.ends.shape()
    }

    fn sources(&self, slab: &Hyperslab) -> Vec<(&dyn Array, Hyperslab)> {
        vec![(&*self.ends, slab.clone())]
    }

    fn elements(&self, slab: &Hyperslab, keep: Keep) -> Result<Elements> {
        let mut elements = zeroed_elements(self, slab)?;
        let mut slots = elements.bytes.as_chunks_mut().0.iter_mut();
        let lists = self.lists(slab.0[0])?;
        let mut rest = &lists[..];
        while let Some(first) = rest.first() {
            cancel::check()?;
            let joins = |pair: &&[Range<u64>]| {
                pair[0].end == pair[1].start && self.size_of(&(first.start..pair[1].end)) <= BATCH
            };
            let batch;
            (batch, rest) = rest.split_at(1 + rest.windows(2).take_while(joins).count());
            let items = self.items(first.start..batch[batch.len() - 1].end, &mut elements.heap, keep)?;
            for (list, slot) in batch.iter().zip(&mut slots) {
                let start = self.size_of(&(first.start..list.start)) as usize;
                *slot = elements.heap.push(&items[start..][..self.size_of(list) as usize]);
            }
        }
        Ok(elements)
    }
}
