//! An array as a table with a row for each element in C order: its coordinates, and then its value.

use std::ops::Range;
use std::sync::Arc;

use super::{Axis, Columns, Shared};
use crate::array::{Array, Engine, Keep, Table, append, indices, range_elements};
use h5fs_base::cancel;
use h5fs_base::error::{Error, Result};
use h5fs_base::geometry::{Hyperslab, cover, element_count};
use h5fs_base::model::{Datatype, Elements};

/// Rows that are further apart than this are read one by one.
const MAX_GAP: u64 = 256;
/// How many rows are read at a time to pick some from.
const STRETCH: u64 = 1 << 16;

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
    let column = |datatype: &Datatype, source| -> Shared {
        Arc::new(Column { datatype: datatype.clone(), rows: [rows], source })
    };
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
        let datatype = labels.datatype().clone();
        let repeats = element_count(&shape[number + 1..]);
        columns.push((name, column(&datatype, Source::Coordinate { labels, repeats })));
    }
    for (name, array) in values {
        let is_flat = array.shape().len() == 1;
        columns.push((
            name,
            if is_flat { array } else { column(array.datatype(), Source::Values(array.clone())) },
        ));
    }
    Ok(Arc::new(Table::new(columns, engine)?))
}

struct Column {
    datatype: Datatype,
    rows: [u64; 1],
    source: Source,
}

enum Source {
    /// An axis as a column. Each of its labels fills `repeats` consecutive rows, and after the last
    /// they start again.
    Coordinate {
        labels: Shared,
        repeats: u64,
    },
    Values(Shared),
}

impl Column {
    /// `rows` is not empty.
    fn consecutive(&self, rows: Range<u64>, keep: Keep) -> Result<Elements> {
        let (labels, repeats) = match &self.source {
            Source::Values(array) => return range_elements(&**array, rows, keep),
            Source::Coordinate { labels, repeats } => (&**labels, repeats),
        };
        // Read each label that these rows need once: from the first row's on, wrapping round the end of the axis.
        let (extent, first_turn) = (labels.shape()[0], rows.start / repeats);
        let needed = ((rows.end - 1) / repeats - first_turn + 1).min(extent);
        let start = first_turn % extent;
        let before_end = needed.min(extent - start);
        let mut all = range_elements(labels, start..start + before_end, Keep::All)?;
        append(&self.datatype, &mut all, range_elements(labels, 0..needed - before_end, Keep::All)?);
        let known = std::mem::take(&mut all.bytes);
        all.bytes.reserve((rows.end - rows.start) as usize * self.datatype.size);
        let mut row = rows.start;
        for label in known.chunks_exact(self.datatype.size).cycle() {
            let end = ((row / repeats + 1) * repeats).min(rows.end);
            (row..end).for_each(|_| all.bytes.extend_from_slice(label));
            row = end;
            if row == rows.end {
                break;
            }
        }
        Ok(all)
    }
}

impl Array for Column {
    fn datatype(&self) -> &Datatype {
        &self.datatype
    }

    fn shape(&self) -> &[u64] {
        &self.rows
    }

    fn sources(&self, slab: &Hyperslab) -> Vec<(&dyn Array, Hyperslab)> {
        let (Source::Values(array), &[span]) = (&self.source, &slab.0[..]) else { return Vec::new() };
        let rows = if span.step == 1 { span.start..span.start + span.count } else { 0..0 };
        cover(array.shape(), rows).into_iter().map(|slab| (&**array, slab)).collect()
    }

    fn elements(&self, slab: &Hyperslab, keep: Keep) -> Result<Elements> {
        let Some(&span) = slab.0.first().filter(|span| span.count > 0) else {
            return Ok(Elements::default());
        };
        // Rows seldom begin and end where chunks do.
        let keep = keep.at_least_unfinished();
        if span.step == 1 {
            return self.consecutive(span.start..span.start + span.count, keep);
        }
        let at_once = if span.step > MAX_GAP { 1 } else { STRETCH / span.step };
        let mut all = Elements::default();
        for first in (0..span.count).step_by(at_once as usize) {
            cancel::check()?;
            let last = (first + at_once).min(span.count) - 1;
            let mut stretch = self.consecutive(span.at(first)..span.at(last) + 1, Keep::All)?;
            let picked =
                stretch.bytes.chunks_exact(self.datatype.size).step_by(span.step.min(STRETCH) as usize);
            stretch.bytes = picked.flatten().copied().collect();
            append(&self.datatype, &mut all, stretch);
        }
        Ok(all)
    }
}
