//! An array as a table with a row for each element in C order: its coordinates, and then its value.

use std::sync::Arc;

use super::{Axis, Columns, Shared};
use crate::array::{Array, Engine, Keep, Table, append, indices, range_elements};
use crate::view::broadcast;
use h5fs_base::cancel;
use h5fs_base::error::{Error, Result};
use h5fs_base::geometry::{Hyperslab, Span, cover, element_count};
use h5fs_base::model::{Datatype, Elements};

/// Rows that are further apart than this are read one by one.
const MAX_GAP: u64 = 256;
/// How many rows are read at a time to pick some from.
const WINDOW_ROWS: u64 = 1 << 16;

/// All `values` have one shape. An axis without a name is `dim_N`, and one without coordinates gives its indices.
pub fn long_form(axes: &[Axis], values: Columns, engine: &Arc<Engine>) -> Result<Shared> {
    let shape = values.first().map(|(_, array)| array.shape().to_vec()).unwrap_or_default();
    if values.iter().any(|(_, array)| array.shape() != shape) {
        return Err(Error::io("its arrays differ in shape"));
    }
    let rows = element_count(&shape);
    if rows > i64::MAX as u64 {
        return Err(Error::unsupported("the array has too many elements for a table; take a slice"));
    }
    let flattened = |array| -> Shared { Arc::new(Flattened { array, rows: [rows] }) };
    let mut columns = Vec::new();
    for (number, &extent) in shape.iter().enumerate() {
        let axis = axes.get(number).cloned().unwrap_or_default();
        axis.fault.map_or(Ok(()), Err)?;
        let name = axis.name.unwrap_or_else(|| format!("dim_{number}").into());
        let labels = axis.labels.into_iter().next().filter(|labels| labels.shape() == [extent]);
        // A coordinate variable is its own axis, and has its column as the value.
        if labels.is_some() && shape.len() == 1 && values.iter().any(|(value, _)| *value == name) {
            continue;
        }
        let labels = labels.unwrap_or_else(|| indices(extent));
        columns.push((name, flattened(broadcast(labels, &[number], &shape))));
    }
    for (name, array) in values {
        let is_flat = array.shape().len() == 1;
        columns.push((name, if is_flat { array } else { flattened(array) }));
    }
    Ok(Arc::new(Table::new(columns, engine)?))
}

/// The elements of an array in C order, on one axis.
struct Flattened {
    array: Shared,
    rows: [u64; 1],
}

impl Array for Flattened {
    fn datatype(&self) -> &Datatype {
        self.array.datatype()
    }

    fn shape(&self) -> &[u64] {
        &self.rows
    }

    fn sources(&self, slab: &Hyperslab) -> Vec<(&dyn Array, Hyperslab)> {
        let Span { start, step: 1, count } = slab.0[0] else { return Vec::new() };
        cover(self.array.shape(), start..start + count).into_iter().map(|slab| (&*self.array, slab)).collect()
    }

    fn elements(&self, slab: &Hyperslab, keep: Keep) -> Result<Elements> {
        let Some(&span) = slab.0.first().filter(|span| span.count > 0) else {
            return Ok(Elements::default());
        };
        // Rows seldom begin and end where chunks do.
        let keep = keep.at_least_unfinished();
        if span.step == 1 {
            return range_elements(&*self.array, span.start..span.start + span.count, keep);
        }
        let at_once = if span.step > MAX_GAP { 1 } else { WINDOW_ROWS / span.step };
        let mut all = Elements::default();
        for first in (0..span.count).step_by(at_once as usize) {
            cancel::check()?;
            let last = (first + at_once).min(span.count) - 1;
            let mut window = range_elements(&*self.array, span.at(first)..span.at(last) + 1, Keep::All)?;
            let picked =
                window.bytes.chunks_exact(self.datatype().size).step_by(span.step.min(WINDOW_ROWS) as usize);
            window.bytes = picked.flatten().copied().collect();
            append(self.datatype(), &mut all, window);
        }
        Ok(all)
    }
}
