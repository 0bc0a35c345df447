//! A matrix in SciPy's CSR or CSC form, as a dense array of which a slice reads only what it must.
//!
//! A *line* is a row of a CSR matrix or a column of a CSC one. Its *entries* lie together in `indices` and
//! `data`, and `indptr` says where they start. A read scans the indices of the lines that it selects, and
//! fetches values only around its hits.

use std::ops::Range;
use std::sync::Arc;

use bytemuck::{Pod, bytes_of, pod_read_unaligned};

use super::{Shared, held};
use crate::array::{Array, CacheKey, Engine, InMemory, Keep, Mapped, Owner, Sparse, read_fixed};
use crate::view::{self, Indexer};
use h5fs_base::cancel;
use h5fs_base::error::{Error, Result};
use h5fs_base::geometry::{Hyperslab, Span};
use h5fs_base::model::{Class, Datatype, Elements, Endian};
use h5fs_base::sync::Mutex;

/// The entries that one thread scans at a time. They and their hits take a few megabytes.
const ENTRIES: u64 = 128 << 10;
/// The most lines in one batch, which matters where most are empty.
const LINES: usize = 64 << 10;
/// In data that is not chunked, reading through a gap of this many values costs about as much as a new read.
const GAP: u64 = 1024;
/// A scan for few indices tests this many entries at once, and skips them if none is wanted.
const SIEVE: usize = 32;

/// Checks `stored` and gives it as a dense array. `stored.starts` is read now, and the rest on request.
///
/// As in SciPy, duplicates add up, indices need not be sorted, and entries after the last line are ignored.
pub fn sparse_matrix(shape: [u64; 2], stored: Sparse, engine: &Arc<Engine>) -> Result<Shared> {
    for (name, array) in [("indptr", &stored.starts), ("indices", &stored.indices), ("data", &stored.values)]
    {
        let is_fit = match array.datatype().class {
            Class::Integer { .. } => true,
            Class::Float { .. } | Class::Complex { .. } | Class::Bool => name == "data",
            _ => false,
        };
        if !is_fit || array.shape().len() != 1 {
            let kind = if name == "data" { "numbers" } else { "integers" };
            return Err(Error::io(format!("a sparse matrix's {name} must be {kind} on one axis")));
        }
    }
    let lines = shape[usize::from(!stored.is_by_rows)];
    let starts = checked_starts(&stored, lines)?;
    // A batch covers at least two chunks, or threads would wait for each other to decode the same one.
    let chunk = stored.indices.tiling()[0].max(stored.values.tiling()[0]);
    let batches = batches(&starts, ENTRIES.max(chunk.saturating_mul(2)));
    Ok(Arc::new(Matrix { shape, stored, starts, batches, owner: Owner::unique(), engine: engine.clone() }))
}

fn checked_starts(stored: &Sparse, lines: u64) -> Result<Vec<u64>> {
    let length = stored.starts.shape()[0];
    if length.checked_sub(1) != Some(lines) {
        let kind = if stored.is_by_rows { "rows" } else { "columns" };
        return Err(Error::io(format!("indptr has {length} entries for {lines} {kind}, and needs one more")));
    }
    let InMemory { datatype, elements, .. } = held(&stored.starts)?;
    let starts = widened(&datatype, &elements.bytes);
    if starts[0] != 0 {
        return Err(Error::io(format!("indptr begins at {}, not at 0", starts[0] as i64)));
    }
    if let Some(at) = starts.windows(2).position(|pair| (pair[1] as i64) < pair[0] as i64) {
        let (from, to) = (starts[at] as i64, starts[at + 1] as i64);
        return Err(Error::io(format!("indptr runs backwards, from {from} to {to} at position {}", at + 1)));
    }
    let (indices, values) = (stored.indices.shape()[0], stored.values.shape()[0]);
    if indices != values {
        return Err(Error::io(format!("indices has {indices} entries, and data has {values}")));
    }
    match starts[lines as usize] {
        end if end > values => {
            Err(Error::io(format!("indptr ends at {end}, past the {values} entries of data")))
        }
        _ => Ok(starts),
    }
}

/// Cuts the lines into runs of about so many entries: the first line of each, and then the end.
fn batches(starts: &[u64], entries: u64) -> Vec<u64> {
    let mut batches = vec![0];
    let mut line = 0;
    while line + 1 < starts.len() {
        let ends = &starts[line + 1..starts.len().min(line + 1 + LINES)];
        line += ends.partition_point(|&end| end - starts[line] <= entries).max(1);
        batches.push(line as u64);
    }
    batches
}

/// Negative integers become larger than any valid index.
fn widened(datatype: &Datatype, bytes: &[u8]) -> Vec<u64> {
    let signed = matches!(datatype.class, Class::Integer { signed: true, .. });
    match (datatype.size, signed) {
        (4, true) => bytes.as_chunks().0.iter().map(|&it| i32::from_ne_bytes(it) as u64).collect(),
        (8, _) => bytes.as_chunks().0.iter().map(|&it| u64::from_ne_bytes(it)).collect(),
        (size, _) => bytes.chunks_exact(size).map(|it| view::integer(it, signed) as u64).collect(),
    }
}

fn check_indices(indices: &[u64], extent: u64) -> Result<()> {
    match indices.iter().fold(0, |most, &index| index.max(most)) {
        most if most >= extent && !indices.is_empty() => Err(Error::io(format!(
            "indices holds {}, which is outside the matrix: that axis has the length {extent}",
            most as i64
        ))),
        _ => Ok(()),
    }
}

/// Whether any of the indices may be among those from `first` to `first + reach`, or outside the matrix. Having no
/// branch, this is vectorised.
#[inline]
fn is_of_interest(indices: &[u8], size: usize, first: u64, reach: u64, extent: u64) -> bool {
    match size {
        4 => {
            let (first, reach) = (first as u32, reach.min(u32::MAX.into()) as u32);
            // Indices from 2^31 up may be negative ones, so they count as outside.
            let limit = extent.min(1 << 31) as u32;
            let indices = indices.as_chunks().0.iter().map(|&it| u32::from_ne_bytes(it));
            indices.fold(false, |any, index| any | (index.wrapping_sub(first) <= reach) | (index >= limit))
        }
        8 => {
            let indices = indices.as_chunks().0.iter().map(|&it| u64::from_ne_bytes(it));
            indices.fold(false, |any, index| any | (index.wrapping_sub(first) <= reach) | (index >= extent))
        }
        _ => true,
    }
}

fn slab_of(entries: Range<u64>) -> Hyperslab {
    [Span::dense(entries.start, entries.end - entries.start)].into_iter().collect()
}

struct Matrix {
    shape: [u64; 2],
    stored: Sparse,
    starts: Vec<u64>,
    batches: Vec<u64>,
    /// Owns the cached results of scans for one index.
    owner: Owner,
    engine: Arc<Engine>,
}

/// An entry that a read selects.
struct Hit {
    entry: u64,
    /// Its positions among the selected lines, and among the selected indices.
    line: u64,
    index: u64,
}

impl Matrix {
    /// The length of a line.
    fn extent(&self) -> u64 {
        self.shape[usize::from(self.stored.is_by_rows)]
    }

    fn fits_in_cache(&self) -> bool {
        let entry = self.stored.indices.datatype().size + self.datatype().size;
        self.stored.values.shape()[0].saturating_mul(entry as u64) <= self.engine.cache.budget() / 4 * 3
    }

    /// Calls `visit` with batches of hits and their values, in the stored order.
    fn scan(
        &self,
        lines: Span,
        wanted: Span,
        keep: Keep,
        mut visit: impl FnMut(&[Hit], &[u8]) -> Result<()>,
    ) -> Result<()> {
        let start = |line: u64| self.starts[line as usize];
        let reach = wanted.at(wanted.count - 1) - wanted.start;
        let (datatype, extent) = (self.stored.indices.datatype(), self.extent());
        let is_narrow = reach < extent / (4 * SIEVE as u64) && datatype.size >= 4;
        let block = if is_narrow { SIEVE } else { ENTRIES as usize };
        // Pieces end between chunks, so that no chunk is left half used, to be cached or decoded again.
        let chunk = Some(self.stored.indices.tiling()[0]).filter(|&chunk| chunk <= ENTRIES).unwrap_or(1);
        let per_piece = ENTRIES / chunk * chunk;
        let mut indices = Vec::new();
        let together = if lines.step == 1 { lines.count.max(1) } else { 1 };
        for mut line in (0..lines.count).step_by(together as usize) {
            let end = start(lines.at(line) + together);
            let mut at = start(lines.at(line));
            while at < end {
                cancel::check()?;
                let piece = at..end.min((at / per_piece + 1).saturating_mul(per_piece));
                at = piece.end;
                indices.resize((piece.end - piece.start) as usize * datatype.size, 0);
                self.stored.indices.read(&slab_of(piece.clone()), &mut indices, keep)?;
                let mut hits = Vec::new();
                for (first, indices) in piece.step_by(block).zip(indices.chunks(block * datatype.size)) {
                    if is_narrow && !is_of_interest(indices, datatype.size, wanted.start, reach, extent) {
                        continue;
                    }
                    let indices = widened(datatype, indices);
                    check_indices(&indices, extent)?;
                    for (entry, index) in (first..).zip(indices) {
                        let offset = index.wrapping_sub(wanted.start);
                        if offset <= reach && (wanted.step == 1 || offset.is_multiple_of(wanted.step)) {
                            while start(lines.at(line) + 1) <= entry {
                                line += 1;
                            }
                            let index = if wanted.step == 1 { offset } else { offset / wanted.step };
                            hits.push(Hit { entry, line, index });
                        }
                    }
                }
                visit(&hits, &self.values_of(&hits, keep)?)?;
            }
        }
        Ok(())
    }

    /// Decodes no chunk that has no hit.
    fn values_of(&self, hits: &[Hit], keep: Keep) -> Result<Vec<u8>> {
        let size = self.datatype().size;
        let chunk = Some(self.stored.values.tiling()[0]).filter(|&chunk| chunk > 1).unwrap_or(GAP);
        let mut values = Vec::with_capacity(hits.len() * size);
        for run in hits.chunk_by(|a, b| b.entry - a.entry <= chunk || b.entry / chunk == a.entry / chunk + 1)
        {
            let first = run[0].entry;
            let read = read_fixed(&*self.stored.values, &slab_of(first..run[run.len() - 1].entry + 1), keep)?;
            for hit in run {
                values.extend_from_slice(&read.bytes[(hit.entry - first) as usize * size..][..size]);
            }
        }
        Ok(values)
    }

    /// Adds each hit's value to the element of `out` that `position` numbers.
    fn scatter(
        &self,
        hits: &[Hit],
        values: &[u8],
        out: &mut [u8],
        position: impl Fn(&Hit) -> u64,
    ) -> Result<()> {
        let datatype = self.datatype();
        hits.iter().zip(values.chunks_exact(datatype.size)).try_for_each(|(hit, value)| {
            add(datatype, &mut out[position(hit) as usize * datatype.size..][..datatype.size], value)
        })
    }
}

fn add(datatype: &Datatype, sum: &mut [u8], value: &[u8]) -> Result<()> {
    fn parts<T: Pod>(sum: &mut [u8], value: &[u8], add: impl Fn(T, T) -> T) {
        for (sum, value) in sum.chunks_exact_mut(size_of::<T>()).zip(value.chunks_exact(size_of::<T>())) {
            sum.copy_from_slice(bytes_of(&add(pod_read_unaligned(sum), pod_read_unaligned(value))));
        }
    }
    match (&datatype.class, datatype.size) {
        (Class::Float { .. }, 4) | (Class::Complex { .. }, 8) => parts::<f32>(sum, value, |a, b| a + b),
        (Class::Float { .. }, 8) | (Class::Complex { .. }, 16) => parts::<f64>(sum, value, |a, b| a + b),
        (Class::Bool, _) => sum[0] |= value[0],
        (Class::Integer { .. }, 1) => parts(sum, value, u8::wrapping_add),
        (Class::Integer { .. }, 2) => parts(sum, value, u16::wrapping_add),
        (Class::Integer { .. }, 4) => parts(sum, value, u32::wrapping_add),
        (Class::Integer { .. }, 8) => parts(sum, value, u64::wrapping_add),
        _ if sum.iter().all(|&byte| byte == 0) => sum.copy_from_slice(value),
        _ => {
            return Err(Error::io("indices has duplicates, and h5fs cannot add half floats or long doubles"));
        }
    }
    Ok(())
}

impl Array for Matrix {
    fn datatype(&self) -> &Datatype {
        self.stored.values.datatype()
    }

    fn shape(&self) -> &[u64] {
        &self.shape
    }

    /// Any part of a line costs a scan of all its indices.
    fn tiling(&self) -> Vec<u64> {
        let line = self.extent().max(1);
        if self.stored.is_by_rows { vec![1, line] } else { vec![line, 1] }
    }

    fn read(&self, slab: &Hyperslab, out: &mut [u8], keep: Keep) -> Result<()> {
        out.fill(0);
        if out.is_empty() {
            return Ok(());
        }
        let (rows, columns) = (slab.0[0], slab.0[1]);
        let (lines, wanted) = if self.stored.is_by_rows { (rows, columns) } else { (columns, rows) };
        let (line_stride, index_stride) =
            if self.stored.is_by_rows { (columns.count, 1) } else { (1, columns.count) };
        // Lines seldom end where chunks do, so a scan caches the unfinished ones. One index across a matrix
        // that exceeds the cache counts as a scan, since caching it all would only evict it again.
        let is_scan =
            keep == Keep::Nothing || (wanted.count == 1 && lines.count > 1 && !self.fits_in_cache());
        let keep = if is_scan { Keep::Unfinished } else { keep };
        let batch_of = |line: u64| self.batches.partition_point(|&first| first <= line) as u64 - 1;
        let first_batch = batch_of(lines.start);
        let size = self.datatype().size;
        let cache = &self.engine.cache;
        let out = Mutex::new(out);
        self.engine.threads.for_each(batch_of(lines.at(lines.count - 1)) + 1 - first_batch, |n| {
            let batch = (first_batch + n) as usize;
            let all = Span::dense(self.batches[batch], self.batches[batch + 1] - self.batches[batch]);
            let positions = lines.positions_in(all.start..all.start + all.count);
            let selected = lines.select(positions);
            let key = CacheKey(self.owner, wanted.start, batch as u64);
            if wanted.count > 1 || (selected.count < all.count && !cache.expects(key)) {
                return self.scan(selected, wanted, keep, |hits, values| {
                    let position =
                        |hit: &Hit| (positions.start + hit.line) * line_stride + hit.index * index_stride;
                    self.scatter(hits, values, &mut out.lock(), position)
                });
            }
            // One index across many lines, such as one gene, is small and slow to find, so the result is
            // cached.
            let found = cache.get_or_load(key, || {
                let mut found = cache.buffer(all.count as usize * size)?;
                found.fill(0);
                self.scan(all, wanted, keep, |hits, values| {
                    self.scatter(hits, values, &mut found, |hit| hit.line)
                })?;
                Ok(found)
            })?;
            let mut out = out.lock();
            for n in 0..selected.count {
                let value = &found[(selected.at(n) - all.start) as usize * size..][..size];
                out[(positions.start + n) as usize * size..][..size].copy_from_slice(value);
            }
            Ok(())
        })
    }

    fn sparse(&self) -> Option<Result<Sparse>> {
        let used = |array: &Shared| {
            view::select(array.clone(), vec![Indexer::whole(self.starts[self.starts.len() - 1])])
        };
        let starts = InMemory {
            datatype: Datatype { size: 8, class: Class::Integer { signed: true, stored: Endian::HOST } },
            shape: vec![self.starts.len() as u64],
            elements: Elements::from(bytemuck::cast_slice(&self.starts).to_vec()),
        };
        let datatype = self.stored.indices.datatype().clone();
        let extent = self.extent();
        let indices = Mapped::in_place(used(&self.stored.indices), datatype.clone(), move |_, indices| {
            indices
                .chunks(ENTRIES as usize)
                .try_for_each(|run| check_indices(&widened(&datatype, run), extent))
        })
        .shared();
        let values = used(&self.stored.values);
        Some(Ok(Sparse { is_by_rows: self.stored.is_by_rows, starts: Arc::new(starts), indices, values }))
    }
}
