//! Giving plain elements chunks of another shape, a [tile](super::tiles) at a time.
//!
//! To turn frames into time series, every tile needs a part of every frame. Where that would decode each old
//! chunk many times, all are first decoded once and their parts sorted by tile in a *spill*, which is a
//! temporary file. So the time grows with the data, and not with its square.

use std::collections::BTreeSet;
use std::fs::File;
use std::os::unix::fs::FileExt;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

use nix::sys::statvfs::statvfs;

use super::job::Job;
use super::stored::Stored;
use super::tiles;
use super::transfer::Transfer;
use h5fs_base::error::{Error, Result};
use h5fs_base::geometry::{self, Grid, Hyperslab, Overlap, Region, element_count};
use h5fs_base::memory::zeroed;
use h5fs_base::sync::Mutex;
use h5fs_codec::Pipeline;

/// A tile has at least this many bytes for each thread, which then seldom waits for the others.
const FOR_EACH_THREAD: u64 = 16 << 20;
/// A tile has a flag for each of its chunks.
const MAX_CHUNKS_IN_TILE: u64 = 1 << 22;
/// Writing and reading a spill costs about as much as decoding everything twice more.
const MAX_PASSES: f64 = 3.0;
const MAX_LOCATED: u64 = 512;

/// How many cells of a grid a written chunk may overlap, and their numbers in order.
pub fn reached(stored: &Stored, grid: &Grid) -> (u64, Box<dyn Iterator<Item = u64>>) {
    let Some(infos) = stored.sparse() else { return (grid.count(), Box::new(0..grid.count())) };
    let mut numbers = BTreeSet::new();
    for extent in infos.iter().map(|info| stored.grid.extent(info.number)) {
        let touched = grid.touched(&extent);
        numbers.extend((0..touched.count()).map(|n| touched.get(n).number));
    }
    (numbers.len() as u64, Box::new(numbers.into_iter()))
}

/// Whether any chunk that reaches into `slab` has been written.
pub fn holds_any(stored: &Stored, slab: &Hyperslab) -> Result<bool> {
    let touched = stored.grid.touched(slab);
    for start in (0..touched.count()).step_by(MAX_LOCATED as usize) {
        let batch = start..touched.count().min(start + MAX_LOCATED);
        let numbers: Vec<u64> = batch.map(|n| touched.get(n).number).collect();
        if stored.locate(&numbers)?.iter().any(Option::is_some) {
            return Ok(true);
        }
    }
    Ok(false)
}

struct Rechunking<'a> {
    transfer: &'a Transfer<'a>,
    job: &'a Job,
    stored: &'a Stored<'a>,
    tiles: Grid,
    chunks: Grid,
    /// Whether every old chunk has been written.
    is_complete: bool,
    /// `None` where libhdf5 has to encode.
    encoder: Option<Pipeline>,
}

/// One tile, while it is assembled.
struct Tile<'a> {
    extent: Hyperslab,
    /// The new chunks within it.
    chunks: Grid,
    elements: Mutex<&'a mut [u8]>,
    /// For each of those, whether a written chunk reaches into it. `None` if all are written.
    is_written: Option<Vec<AtomicBool>>,
}

pub fn copy(transfer: &Transfer, job: &Job, stored: &Stored) -> Result<()> {
    let size = job.form.element_size.max(1) as u64;
    let (old, new) = (job.old_chunk(), job.new_chunk());
    let most = (transfer.budget / size).min(element_count(&new).saturating_mul(MAX_CHUNKS_IN_TILE));
    // Most of a large tile of a sparse dataset would be empty.
    let threads = if stored.sparse().is_some() { 0 } else { transfer.engine.threads.count() as u64 };
    let tile = tiles::choose(&job.shape, &old, &new, threads * FOR_EACH_THREAD / size, most);
    let encoded_here = job.chunks.as_ref().filter(|chunks| !chunks.fits_filters);
    let rechunking = Rechunking {
        transfer,
        job,
        stored,
        tiles: job.grid(&tile)?,
        chunks: job.grid(&new)?,
        is_complete: transfer.is_complete(job, stored)?,
        encoder: encoded_here.and_then(|chunks| Pipeline::new(&chunks.chunking.filters)),
    };
    let is_worth_a_spill = tiles::passes(&job.shape, &old, &tile) > MAX_PASSES;
    let spill = is_worth_a_spill.then(|| rechunking.spill()).transpose()?.flatten();
    let (count, numbers) = reached(stored, &rechunking.tiles);
    let mut memory = zeroed(job.bytes_of(&tile))?;
    for number in numbers {
        rechunking.copy_tile(number, &mut memory, spill.as_ref())?;
        transfer.advance(job, 1, count * if spill.is_some() { 2 } else { 1 });
    }
    Ok(())
}

fn about_spill(error: std::io::Error) -> Error {
    Error::from(error).about("a temporary file beside the copy")
}

impl Rechunking<'_> {
    /// Decodes all chunks into a spill, unless the disk lacks room for that and for the copy.
    fn spill(&self) -> Result<Option<File>> {
        let Self { transfer, job, stored, tiles, .. } = self;
        let folder = transfer.draft.folder();
        let free =
            statvfs(folder).map_or(0, |stats| stats.blocks_available().saturating_mul(stats.fragment_size()));
        if free / 2 < job.bytes_of(&job.shape) {
            return Ok(None);
        }
        let spill = tempfile::tempfile_in(folder).map_err(about_spill)?;
        transfer.in_batches(stored.candidates(), stored.chunk_bytes(), |batch, scratch| {
            let infos = stored.among(batch.clone())?;
            let mut part = Vec::new();
            stored.decode(&infos, scratch, |n, elements, _| {
                let extent = stored.grid.extent(infos[n].number);
                let touched = tiles.touched(&extent);
                (0..touched.count()).map(|n| touched.get(n)).try_for_each(|overlap| {
                    let from = Region { shape: stored.grid.chunk(), slab: &overlap.in_slab };
                    self.pack(elements, from, &mut part);
                    let offset = self.offset_in_spill(&tiles.extent(overlap.number), &overlap.in_chunk);
                    spill.write_all_at(&part, offset).map_err(about_spill)
                })
            })?;
            transfer.advance(job, batch.end - batch.start, 2 * stored.candidates());
            Ok(())
        })?;
        Ok(Some(spill))
    }

    /// Where the spill holds the part of an old chunk that is at `part` within a tile.
    fn offset_in_spill(&self, tile: &Hyperslab, part: &Hyperslab) -> u64 {
        let start = tiles::packed_start(&self.job.shape, tile) + tiles::packed_start(&tile.shape(), part);
        start * self.job.form.element_size as u64
    }

    /// Makes `out` the elements that `from` selects, and no others.
    fn pack(&self, elements: &[u8], from: Region, out: &mut Vec<u8>) {
        let shape = from.slab.shape();
        out.resize(self.job.bytes_of(&shape) as usize, 0);
        let to = Region { shape: &shape, slab: &Hyperslab::whole(&shape) };
        geometry::copy(elements, from, out, to, self.job.form.element_size);
    }

    fn copy_tile(&self, number: u64, memory: &mut [u8], spill: Option<&File>) -> Result<()> {
        let extent = self.tiles.extent(number);
        let elements = &mut memory[..self.job.bytes_of(&extent.shape()) as usize];
        let chunks = Grid::new(&extent.shape(), self.chunks.chunk())
            .ok_or_else(|| Error::io("internal error: a tile has no chunks"))?;
        let is_written = (!self.is_complete).then(|| {
            self.job.fill(elements);
            (0..chunks.count()).map(|_| false.into()).collect()
        });
        let tile = Tile { extent, chunks, elements: Mutex::new(elements), is_written };
        self.gather(&tile, spill)?;
        self.store(tile)
    }

    fn gather(&self, tile: &Tile, spill: Option<&File>) -> Result<()> {
        let Self { transfer, job, stored, .. } = self;
        let touched = stored.grid.touched(&tile.extent);
        let shape = tile.extent.shape();
        let put = |elements: &[u8], from: Region, overlap: &Overlap| {
            let to = Region { shape: &shape, slab: &overlap.in_slab };
            geometry::copy(elements, from, &mut tile.elements.lock(), to, job.form.element_size);
            if let Some(is_written) = &tile.is_written {
                let reached = tile.chunks.touched(&overlap.in_slab);
                (0..reached.count())
                    .for_each(|n| is_written[reached.get(n).number as usize].store(true, Relaxed));
            }
        };
        transfer.in_batches(touched.count(), stored.chunk_bytes(), |batch, scratch| {
            let overlaps: Vec<Overlap> = batch.map(|n| touched.get(n)).collect();
            let located =
                stored.locate(&overlaps.iter().map(|overlap| overlap.number).collect::<Vec<_>>())?;
            let (overlaps, infos): (Vec<&Overlap>, Vec<_>) =
                overlaps.iter().zip(located).filter_map(|(overlap, info)| Some((overlap, info?))).unzip();
            let Some(spill) = spill else {
                return stored.decode(&infos, scratch, |n, elements, _| {
                    let from = Region { shape: stored.grid.chunk(), slab: &overlaps[n].in_chunk };
                    put(elements, from, overlaps[n]);
                    Ok(())
                });
            };
            let mut part = Vec::new();
            for overlap in overlaps {
                let shape = overlap.in_slab.shape();
                part.resize(job.bytes_of(&shape) as usize, 0);
                spill
                    .read_exact_at(&mut part, self.offset_in_spill(&tile.extent, &overlap.in_slab))
                    .map_err(about_spill)?;
                put(&part, Region { shape: &shape, slab: &Hyperslab::whole(&shape) }, overlap);
            }
            Ok(())
        })
    }

    fn store(&self, Tile { extent, chunks, elements, is_written }: Tile) -> Result<()> {
        let Self { transfer, job, .. } = self;
        let elements: &[u8] = elements.into_inner();
        let shape = extent.shape();
        let chunk_bytes = job.bytes_of(chunks.chunk());
        transfer.in_batches(chunks.count(), chunk_bytes, |batch, scratch| {
            let (mut numbers, mut encoded, mut chunk) = (Vec::new(), Vec::new(), Vec::new());
            for n in
                batch.filter(|&n| is_written.as_ref().is_none_or(|flags| flags[n as usize].load(Relaxed)))
            {
                let in_tile = chunks.extent(n);
                let from = Region { shape: &shape, slab: &in_tile };
                let in_array = extent.select(&in_tile);
                let Some(encoder) = &self.encoder else {
                    self.pack(elements, from, &mut chunk);
                    transfer.copier.encode(job.address, in_array, &chunk, job.chunk_bytes())?;
                    continue;
                };
                if chunk.is_empty() {
                    chunk = zeroed(chunk_bytes)?;
                }
                // The part past the edge becomes visible once the dataset grows.
                if in_tile.shape()[..] != *chunks.chunk() {
                    job.fill(&mut chunk);
                }
                let to = Region { shape: chunks.chunk(), slab: &Hyperslab::whole(&in_tile.shape()) };
                geometry::copy(elements, from, &mut chunk, to, job.form.element_size);
                encoded.push(encoder.encode(&chunk, scratch)?.into());
                let corner: Vec<u64> = in_array.0.iter().map(|span| span.start).collect();
                let outside = || Error::io("internal error: a chunk lies outside its array");
                numbers.push(self.chunks.number(&corner).ok_or_else(outside)?);
            }
            transfer.store(job, &self.chunks, numbers.into_iter().map(|number| (number, 0)), &encoded)
        })
    }
}
