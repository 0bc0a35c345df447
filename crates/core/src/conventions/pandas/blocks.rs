//! Columns that are stored side by side, row after row.
//!
//! A table reads each column by itself. So that this does not decode the rows once for every column, runs of
//! rows are kept in the cache.

use std::sync::Arc;

use crate::array::{Array, CacheKey, Engine, Keep, Owner};
use crate::conventions::Shared;
use h5fs_base::error::Result;
use h5fs_base::geometry::{Hyperslab, Span, gather};
use h5fs_base::model::Datatype;
use h5fs_base::sync::Mutex;

/// About the bytes in a run of rows.
const RUN: u64 = 256 << 10;
/// A run is whole chunks, unless those are larger than this.
const MAX_RUN: u64 = 16 << 20;

/// Records, or some columns of a matrix. The type is not variable.
pub struct RowBlock {
    stored: Shared,
    columns: Option<Span>,
    row_size: usize,
    per_run: u64,
    owner: Owner,
    engine: Arc<Engine>,
}

impl RowBlock {
    pub fn new(stored: &Shared, columns: Option<Span>, engine: &Arc<Engine>) -> Arc<Self> {
        let row_size = columns.map_or(1, |span| span.count) * stored.datatype().size as u64;
        let chunk =
            Some(stored.tiling()[0]).filter(|rows| rows.saturating_mul(row_size) <= MAX_RUN).unwrap_or(1);
        Arc::new(Self {
            stored: stored.clone(),
            columns,
            row_size: row_size as usize,
            per_run: (RUN / row_size).max(1).next_multiple_of(chunk.max(1)),
            owner: Owner::unique(),
            engine: engine.clone(),
        })
    }

    /// The value at `offset` in each row.
    pub fn column(self: &Arc<Self>, offset: usize, datatype: &Datatype) -> Shared {
        Arc::new(Column { rows: self.clone(), offset, datatype: datatype.clone() })
    }
}

struct Column {
    rows: Arc<RowBlock>,
    offset: usize,
    datatype: Datatype,
}

impl Array for Column {
    fn datatype(&self) -> &Datatype {
        &self.datatype
    }

    fn shape(&self) -> &[u64] {
        &self.rows.stored.shape()[..1]
    }

    fn tiling(&self) -> Vec<u64> {
        vec![self.rows.per_run]
    }

    fn sources(&self, slab: &Hyperslab) -> Vec<(&dyn Array, Hyperslab)> {
        vec![(&*self.rows.stored, slab.0.iter().copied().chain(self.rows.columns).collect())]
    }

    fn read(&self, slab: &Hyperslab, mut out: &mut [u8], _: Keep) -> Result<()> {
        let RowBlock { stored, columns, row_size, per_run, owner, engine } = &*self.rows;
        let wanted = slab.0[0];
        let size = self.datatype.size;
        let mut parts = Vec::new();
        let mut done = 0;
        while done < wanted.count {
            let first = wanted.at(done) / per_run * per_run;
            let run = Span::dense(first, (self.shape()[0] - first).min(*per_run));
            let positions = wanted.positions_in(first..first + run.count);
            let part = out.split_off_mut(..positions.count as usize * size).unwrap_or_default();
            parts.push((run, wanted.select(positions), Mutex::new(part)));
            done += positions.count;
        }
        engine.threads.for_each(parts.len() as u64, |n| {
            let (run, selected, part) = &parts[n as usize];
            let rows = engine.cache.get_or_load(CacheKey(*owner, run.start, 0), || {
                let mut rows = engine.cache.buffer(run.count as usize * row_size)?;
                stored.read(&std::iter::once(*run).chain(*columns).collect(), &mut rows, Keep::Unfinished)?;
                Ok(rows)
            })?;
            let rows = &rows[(selected.start - run.start) as usize * row_size..];
            let stride = selected.step as usize * row_size;
            gather(rows, stride, self.offset..self.offset + size, &mut part.lock());
            Ok(())
        })
    }
}
