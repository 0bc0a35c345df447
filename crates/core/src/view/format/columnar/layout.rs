//! Where each column of each group of rows is in the file, and its bytes on demand.
//!
//! The file is a head, then for each group a header and its *blocks*, and then a tail. A block is one column,
//! or all of them where they can only be read together. If a column's type limits the size of its cells, its
//! blocks get that much room and are not read in advance. One pass measures the others.
//!
//! The groups depend on the table alone, never on the cache or the threads, so the bytes are always the same.

use std::iter;
use std::ops::Range;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::time::Duration;

use super::unnamed::{is_searched, with_all_names};
use super::{Field, Scalar, Target};
use crate::array::{Array, CacheKey, Engine, Keep, Owner, read_range, with_cells};
use crate::view::content::{BlockCache, Blocks};
use crate::view::value::leaf_count;
use crate::view::{Content, Shared, text};
use h5fs_base::cancel;
use h5fs_base::error::{Error, Result};
use h5fs_base::geometry::Span;
use h5fs_base::model::{Class, Endian, Heap, Member};

/// The usual bytes in one column of a group, and in all its columns: enough that the cost of a request does
/// not count.
const USUAL: Weights = Weights { column: 4 << 20, group: 16 << 20 };
/// The most bytes of a measured block in the first group, so that the first rows are quick to read.
const FIRST_GROUP: u64 = 512 << 10;
/// Groups are measured in parallel in rounds, and the length of groups is adjusted after each. A round has
/// few groups at first and after cells have grown, and otherwise doubles.
const MIN_ROUND: usize = 4;
const MAX_ROUND: usize = 64;
/// The same limits for a table that would otherwise have too many groups. They keep a page's unused room
/// within the 16 MiB that Arrow's Parquet reader accepts.
const MAX_SIZE: Weights = Weights { column: 8 << 20, group: 256 << 20 };
/// The footer is built whole, and has an entry for each leaf of each group.
const MAX_ENTRIES: u64 = 1 << 18;
/// Both formats count a cell's bytes and items in 31 bits.
const MAX_CELL: u64 = 1 << 30;
/// Readers refuse a deeper schema.
const MAX_DEPTH: usize = 30;
/// Variable-length cells may be of any size, so the first trial has this many rows, and each next one
/// [`GROWTH`] times more.
const FIRST_LENGTH: u64 = 8;
const GROWTH: u64 = 8;
/// The most rows in a measured group, which limits the harm if its cells are far larger than those before.
const MAX_MEASURED: u64 = 128 << 10;
/// About how long one thread takes to read and convert a variable cell.
const NANOSECONDS_PER_CELL: u64 = 100;

#[derive(Clone, Copy)]
struct Weights {
    column: u64,
    group: u64,
}

/// How a format stores one column of one group.
pub trait Encoding: 'static {
    /// The format's metadata for one part of the column: a Parquet column chunk, or an Arrow field node.
    type Note: Send + Sync;

    const TARGET: Target;

    /// The bytes that the part takes.
    fn size(note: &Self::Note) -> u64;

    /// Appends the notes of a [bounded](Field::is_bounded) column, as if no value were missing.
    fn predict(column: &Field, rows: usize, notes: &mut Vec<Self::Note>) -> Result<()>;

    /// Appends the bytes and notes of the packed `cells`.
    fn encode(column: &Field, cells: &[u8], heap: &Heap, out: &mut Output<Self::Note>) -> Result<()>;
}

/// An encoded block.
pub struct Output<Note> {
    pub bytes: Vec<u8>,
    pub notes: Vec<Note>,
    /// Whether each part has to get its predicted size.
    pub is_predicted: bool,
}

pub struct FileLayout<E: Encoding> {
    table: Shared,
    engine: Arc<Engine>,
    pub columns: Vec<Field>,
    blocks: Vec<Block>,
    pub groups: Vec<RowGroup<E>>,
    /// Owns the cached records of each group, which all its columns are cut from.
    owner: Owner,
}

/// One of the blocks that every group has.
struct Block {
    columns: Range<usize>,
    is_predicted: bool,
}

pub struct RowGroup<E: Encoding> {
    pub rows: Range<u64>,
    /// The notes of each block.
    notes: Vec<Vec<E::Note>>,
}

impl<E: Encoding> RowGroup<E> {
    pub fn notes(&self) -> impl Iterator<Item = &E::Note> {
        self.notes.iter().flatten()
    }

    /// The group's size in bytes, without its header.
    pub fn size(&self) -> u64 {
        self.notes().map(E::size).sum()
    }
}

fn members(table: &dyn Array) -> &[Member] {
    match &table.datatype().class {
        Class::Compound(members) => members,
        _ => &[],
    }
}

fn columns(members: &[Member], target: Target) -> Vec<Field> {
    members.iter().map(|it| Field::new(&it.name, it.offset, &it.datatype, target)).collect()
}

fn is_stored_by_columns(table: &dyn Array) -> bool {
    table.column(0).is_some()
}

/// An upper bound on the bytes that a cell takes in either format, not counting variable-length data.
fn weight(member: &Member) -> u64 {
    (member.datatype.size as u64).saturating_add(leaf_count(&member.datatype).saturating_mul(5))
}

fn rows_within(table: &dyn Array, most: Weights) -> u64 {
    let widest = members(table).iter().map(weight).fold(1, u64::max);
    let group = if is_stored_by_columns(table) { MAX_SIZE.group } else { most.group };
    (most.column / widest).min(group / table.datatype().size as u64).max(1)
}

fn max_groups(columns: &[Field]) -> u64 {
    MAX_ENTRIES / columns.iter().map(|column| column.leaves().len() as u64).sum::<u64>().max(1)
}

fn blocks(table: &dyn Array, columns: &[Field]) -> Vec<Block> {
    if table.datatype().is_variable() && !is_stored_by_columns(table) {
        return vec![Block { columns: 0..columns.len(), is_predicted: false }];
    }
    let block = |(n, (column, member)): (usize, (&Field, &Member))| {
        let fills_its_room = || {
            column
                .leaves()
                .iter()
                .all(|leaf| !leaf.is_nullable && !matches!(leaf.scalar, Scalar::Text { .. }))
        };
        let is_predicted = column.is_bounded() && (weight(member) <= MAX_SIZE.column || fills_its_room());
        Block { columns: n..n + 1, is_predicted }
    };
    columns.iter().zip(members(table)).enumerate().map(block).collect()
}

pub fn check(table: &dyn Array) -> Result<()> {
    let fixed = table.with_fixed_text();
    let table = fixed.as_deref().unwrap_or(table);
    let columns = columns(members(table), Target::Parquet);
    let reason = match table.shape() {
        _ if Endian::HOST == Endian::Big => "Parquet and Arrow need a little-endian machine".into(),
        [_] if columns.iter().any(|column| column.depth() > MAX_DEPTH) => {
            format!("Parquet and Arrow are limited to {MAX_DEPTH} levels of records and lists")
        }
        [_] if members(table).iter().any(|member| weight(member) > MAX_CELL) => {
            "Parquet and Arrow are limited to 1 GiB for one cell; take a field".into()
        }
        &[rows] if !columns.is_empty() => {
            if rows.div_ceil(rows_within(table, MAX_SIZE)).max(1) <= max_groups(&columns) {
                return if is_measured(table) { text::check(table) } else { Ok(()) };
            }
            "the table is too large for one Parquet or Arrow file; take a slice or a field".into()
        }
        _ => "Parquet and Arrow hold only records on one axis; use .table".into(),
    };
    Err(Error::unsupported(reason))
}

pub fn is_costly(table: &dyn Array) -> bool {
    is_searched(table, members(table)) || is_measured(table)
}

fn is_measured(table: &dyn Array) -> bool {
    let fixed = table.with_fixed_text();
    let table = fixed.as_deref().unwrap_or(table);
    blocks(table, &columns(members(table), Target::Parquet)).iter().any(|block| !block.is_predicted)
}

impl<E: Encoding> FileLayout<E> {
    /// Also returns the cache entries that the measuring pass has filled, for [`content`](Self::content).
    pub fn new(table: Shared, engine: &Arc<Engine>) -> Result<(Self, BlockCache)> {
        let table = table.with_fixed_text().unwrap_or(table);
        let columns = columns(&with_all_names(&*table, members(&*table))?, E::TARGET);
        let blocks = blocks(&*table, &columns);
        let mut layout = Self {
            table,
            engine: engine.clone(),
            columns,
            blocks,
            groups: Vec::new(),
            owner: Owner::unique(),
        };
        let block_cache = BlockCache::new(engine);
        layout.groups = layout.plan(&block_cache)?;
        Ok((layout, block_cache))
    }

    fn plan(&self, block_cache: &BlockCache) -> Result<Vec<RowGroup<E>>> {
        let total = self.table.shape()[0];
        let threads = &self.engine.threads;
        let measured: Vec<usize> = (0..self.blocks.len()).filter(|&n| !self.blocks[n].is_predicted).collect();
        let max_groups = max_groups(&self.columns);
        let usual = rows_within(&*self.table, USUAL);
        let longest = if measured.is_empty() { usual } else { usual.min(MAX_MEASURED) };
        let shortest = total.div_ceil(max_groups.max(1)).max(1);
        let cells = total.saturating_mul(measured.len() as u64) / threads.count() as u64;
        cancel::forecast(Duration::from_nanos(cells.saturating_mul(NANOSECONDS_PER_CELL)))?;

        // Of a file too long for the cache, the start is kept: that is where readers begin.
        let kept = AtomicU64::new(0);
        let measure = |group: usize, rows: &Range<u64>, block: usize| {
            let Output { bytes, notes, .. } = self.encode(rows.clone(), block)?;
            let size = bytes.len() as u64;
            if kept.fetch_add(size, Relaxed) + size <= self.engine.cache.budget() / 2 {
                block_cache.put(self.number(group, block), &bytes)?;
            }
            Ok(notes)
        };
        let mut length = self.first_length(&measured, longest)?;
        let mut groups: Vec<RowGroup<E>> = Vec::new();
        let mut at = 0;
        let mut width = 1;
        while at < total {
            let next =
                |start: u64| (start < total).then(|| start..self.end_of_group(start, length, shortest));
            let round: Vec<_> = iter::successors(next(at), |rows| next(rows.end)).take(width).collect();
            let notes = threads.map((round.len() * measured.len()) as u64, |n| {
                let (group, block) = (n as usize / measured.len(), n as usize % measured.len());
                measure(groups.len() + group, &round[group], measured[block])
            })?;
            let mut notes = notes.into_iter();
            let before = std::mem::replace(&mut length, longest);
            for rows in round {
                let count = rows.end - rows.start;
                let of_block = |block: &Block| {
                    if !block.is_predicted {
                        let notes = notes.next().unwrap_or_default();
                        length = length.min(Self::fitting_length(&notes, count, USUAL.group));
                        return Ok(notes);
                    }
                    let mut notes = Vec::new();
                    E::predict(&self.columns[block.columns.start], count as usize, &mut notes).map(|()| notes)
                };
                at = rows.end;
                groups
                    .push(RowGroup { rows, notes: self.blocks.iter().map(of_block).collect::<Result<_>>()? });
            }
            width = if length < before / 2 { MIN_ROUND } else { (2 * width).clamp(MIN_ROUND, MAX_ROUND) };
        }
        Ok(groups)
    }

    /// Gives a group about `length` rows and at least `shortest`, and ends it with a chunk where it can.
    fn end_of_group(&self, start: u64, length: u64, shortest: u64) -> u64 {
        let chunk = self.table.tiling()[0].max(1);
        let end = start.saturating_add(length);
        let end = if chunk <= length { end / chunk * chunk } else { end };
        end.max(start.saturating_add(shortest)).min(self.table.shape()[0])
    }

    /// The number of rows for the first group, found by encoding ever more of the first rows.
    fn first_length(&self, measured: &[usize], longest: u64) -> Result<u64> {
        let total = self.table.shape()[0];
        let mut tried = FIRST_LENGTH;
        while tried < total.min(longest) {
            let fitting = self.engine.threads.map(measured.len() as u64, |n| {
                Ok(Self::fitting_length(
                    &self.encode(0..tried, measured[n as usize])?.notes,
                    tried,
                    FIRST_GROUP,
                ))
            })?;
            let fitting = fitting.into_iter().fold(longest, u64::min);
            if fitting.min(total) <= tried * GROWTH {
                return Ok(fitting);
            }
            tried *= GROWTH;
        }
        Ok(longest)
    }

    /// How many rows make a block of about `bytes`, if `rows` gave these notes.
    fn fitting_length(notes: &[E::Note], rows: u64, bytes: u64) -> u64 {
        let size: u64 = notes.iter().map(E::size).sum();
        (bytes.saturating_mul(rows) / size.max(1)).max(1)
    }

    /// A block's number in the file.
    fn number(&self, group: usize, block: usize) -> usize {
        2 + group * (self.blocks.len() + 1) + block
    }

    fn encode(&self, rows: Range<u64>, block: usize) -> Result<Output<E::Note>> {
        let Block { columns, is_predicted } = &self.blocks[block];
        let mut out = Output { bytes: Vec::new(), notes: Vec::new(), is_predicted: *is_predicted };
        let about = |column: &Field, error: Error| error.about(format_args!("column {}", column.name));
        let mut add = |column: &Field, cells: &[u8], heap: &Heap| {
            E::encode(column, cells, heap, &mut out).map_err(|error| about(column, error))
        };
        let span = Span::dense(rows.start, rows.end - rows.start);
        let record_size = self.table.datatype().size;
        let first = &self.columns[columns.start];
        if let Some(array) = self.table.column(columns.start).filter(|_| columns.len() == 1) {
            // Several columns may be parts of the same chunks.
            let cells =
                array.elements(&with_cells(&*array, span), Keep::All).map_err(|error| about(first, error))?;
            add(first, &cells.bytes, &cells.heap)?;
        } else if self.table.datatype().is_variable() {
            let records = self.table.elements(&[span].into_iter().collect(), Keep::Unfinished)?;
            for column in &self.columns[columns.clone()] {
                add(column, &column.gather(&records.bytes, record_size), &records.heap)?;
            }
        } else {
            let records =
                self.engine.cache.get_or_load(CacheKey(self.owner, rows.start, rows.end), || {
                    read_range(&*self.table, &self.engine, rows, Keep::Unfinished)
                })?;
            add(first, &first.gather(&records, record_size), &Heap::default())?;
        }
        Ok(out)
    }

    /// Calls `visit` with a group's notes, after reading the columns in which values may be missing.
    pub fn visit_exact_notes(&self, group: &RowGroup<E>, mut visit: impl FnMut(&E::Note)) -> Result<()> {
        let is_unsure = |block: &Block| {
            block.is_predicted
                && self.columns[block.columns.start].leaves().iter().any(|leaf| leaf.is_nullable)
        };
        let unsure: Vec<usize> = (0..self.blocks.len()).filter(|&n| is_unsure(&self.blocks[n])).collect();
        let read = |n| Ok(self.encode(group.rows.clone(), unsure[n as usize])?.notes);
        let exact = self.engine.threads.map(unsure.len() as u64, read)?;
        for (block, notes) in group.notes.iter().enumerate() {
            unsure.binary_search(&block).map_or(notes, |at| &exact[at]).iter().for_each(&mut visit);
        }
        Ok(())
    }

    /// The whole file. `header` makes what precedes each group, at the size in `header_sizes`.
    pub fn content(
        self,
        block_cache: BlockCache,
        [head, tail]: [Vec<u8>; 2],
        header_sizes: impl IntoIterator<Item = u64>,
        header: fn(&Self, &RowGroup<E>) -> Result<Vec<u8>>,
    ) -> Arc<dyn Content> {
        let mut sizes = vec![head.len() as u64];
        for (group, header_size) in self.groups.iter().zip(header_sizes) {
            sizes.push(header_size);
            sizes.extend(group.notes.iter().map(|notes| notes.iter().map(E::size).sum::<u64>()));
        }
        sizes.push(tail.len() as u64);
        // Prefetch starts only once a whole group has been read, as a reader of a few columns has no use for
        // the next.
        let whole_group = self.groups.first().map_or(0, RowGroup::size);
        let make = move |number: usize| {
            let Some(number) = number.checked_sub(1) else { return Ok(head.clone()) };
            let Some(group) = self.groups.get(number / (self.blocks.len() + 1)) else {
                return Ok(tail.clone());
            };
            match (number % (self.blocks.len() + 1)).checked_sub(1) {
                None => header(&self, group),
                Some(block) => Ok(self.encode(group.rows.clone(), block)?.bytes),
            }
        };
        Arc::new(Blocks::new(block_cache, sizes, make).prefetching_after(whole_group))
    }
}

impl<E: Encoding> Drop for FileLayout<E> {
    fn drop(&mut self) {
        for RowGroup { rows, .. } in &self.groups {
            self.engine.cache.remove(CacheKey(self.owner, rows.start, rows.end));
        }
    }
}
