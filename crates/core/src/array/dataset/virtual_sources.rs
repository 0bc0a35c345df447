//! Reading a virtual dataset from its sources.
//!
//! Detectors map a box of each source to a box of the same shape and type. Such mappings are read through the
//! source's own route, and libhdf5 reads all others. Either way the sources are checked first, as libhdf5
//! silently gives the fill value for a missing one.

use std::cell::Cell;
use std::sync::Arc;

use super::virtual_mapping::{PlacedMapping, SourceRead, long_axes};
use super::{Dataset, Written, repeat};
use crate::array::{Allocation, Keep, copy_to_slab};
use crate::catalog;
use h5fs_base::cancel::OnceCell;
use h5fs_base::error::{Error, ErrorKind, Result, lossy};
use h5fs_base::geometry::{BlockSel, Hyperslab, Region, Span, contiguous_start};
use h5fs_base::memory::zeroed;
use h5fs_base::read_access::ReadAccess;
use h5fs_store::source::Stamp;

/// How deep virtual datasets may nest. Without a limit, a cycle would overflow libhdf5's stack.
const MAX_DEPTH: usize = 16;
/// The library opens all the sources of a read at once, and takes half a MiB for each.
const MAX_SOURCES: usize = 24;
/// For remote files, how many sources are requested ahead of the one that is being opened.
const PREPARED_SOURCES: usize = 32;

/// Finds the datasets that mappings name.
pub trait Sources: Send + Sync {
    /// ENOENT if the file or the dataset is absent.
    fn source(&self, from: &Arc<catalog::CatalogFile>, file: &[u8], path: &[u8]) -> Result<Arc<Dataset>>;

    /// Whether an absent source reads as the fill value.
    fn fills_missing(&self) -> bool;
}

pub(super) struct Virtual {
    parts: Vec<PlacedMapping>,
    /// The fill value. If it cannot be read, all reads are left to libhdf5.
    fill: Option<Vec<u8>>,
    shape: Vec<u64>,
    access: OnceCell<ReadAccess>,
}

thread_local! {
    static DEPTH: Cell<usize> = const { Cell::new(0) };
}

/// Runs `work`, which uses a source, and fails if sources are nested too deep.
fn nested<T>(work: impl FnOnce() -> T) -> Result<T> {
    if DEPTH.get() >= MAX_DEPTH {
        return Err(Error::io(format!(
            "virtual datasets form a cycle, or are nested more than {MAX_DEPTH} deep"
        )));
    }
    DEPTH.set(DEPTH.get() + 1);
    let outcome = work();
    DEPTH.set(DEPTH.get() - 1);
    Ok(outcome)
}

impl Virtual {
    pub fn new(dataset: &Dataset, shape: &[u64]) -> Result<Self> {
        let parts =
            dataset.handle.mappings()?.into_iter().filter_map(|it| PlacedMapping::new(it, shape)).collect();
        Ok(Self {
            parts,
            fill: dataset.handle.fill_value().ok().map(|fill| fill.bytes),
            shape: shape.to_vec(),
            access: OnceCell::default(),
        })
    }

    /// Calls `visit` for each source that `slab` needs and that exists.
    fn for_each_source(
        &self,
        dataset: &Dataset,
        slab: &Hyperslab,
        mut visit: impl FnMut(&PlacedMapping, Arc<Dataset>) -> Result<()>,
    ) -> Result<()> {
        let sources = dataset.sources.upgrade().ok_or_else(|| Error::io("the file has been closed"))?;
        let from = dataset.file();
        let on_server = self.parts.iter().take_while(|_| from.vfds().are_remote());
        let mut upcoming = on_server.flat_map(|part| part.names(slab));
        let mut prepare = |count| {
            upcoming.by_ref().take(count).for_each(|(file, _)| from.vfds().prepare(from.path(), &file))
        };
        prepare(PREPARED_SOURCES);
        for part in &self.parts {
            for (file, path) in part.names(slab) {
                prepare(1);
                let visited = match sources.source(from, &file, &path) {
                    Err(error) if error.is_absent() && sources.fills_missing() => Ok(()),
                    found => found.and_then(|source| visit(part, source)),
                };
                let subject = || format!("source {}:{}", lossy(&file), lossy(&path));
                visited.map_err(|error| error.with_kind(ErrorKind::Io).about(subject()))?;
            }
        }
        Ok(())
    }

    /// Flushes and checks the sources of `slab`, before libhdf5 reads from them.
    pub fn check_sources(&self, dataset: &Dataset, slab: &Hyperslab) -> Result<()> {
        self.for_each_source(dataset, slab, |_, source| {
            nested(|| source.flush().and_then(|()| source.check_readable()))?
        })
    }

    pub fn read(&self, dataset: &Dataset, slab: &Hyperslab, out: &mut [u8], keep: Keep) -> Result<()> {
        let mut shares = Vec::new();
        self.for_each_source(dataset, slab, |part, source| {
            shares.push(part.share(dataset, &self.shape, source, slab));
            Ok(())
        })?;
        let (Some(shares), Some(fill)) =
            (shares.into_iter().collect::<Option<Vec<SourceRead>>>(), &self.fill)
        else {
            self.check_sources(dataset, slab)?;
            self.read_by_library(dataset, slab, out)?;
            // A source's external storage may have changed meanwhile.
            return self.check_sources(dataset, slab);
        };
        if !shares.iter().any(|share| share.in_slab.count() == slab.count()) {
            repeat(fill, out);
        }
        if shares.len() > 1 {
            let mut room = dataset.engine.fetched.max_ahead();
            shares
                .iter()
                .try_for_each(|share| nested(|| share.source.expect(&share.in_source, &mut room)))?;
        }
        let (packed, size) = (slab.shape(), fill.len());
        // In order, so that where mappings overlap the last wins, as in the library.
        for SourceRead { source, in_source, in_slab } in shares {
            let (to, len) = (Region { shape: &packed, slab: &in_slab }, in_slab.count() as usize * size);
            let read = |into: &mut [u8]| {
                let file = source.file().path().display();
                nested(|| source.read(&in_source, into, keep))
                    .flatten()
                    .map_err(|error| error.about(format_args!("source in {file}")))
            };
            if let Some(first) = contiguous_start(to) {
                read(&mut out[first as usize * size..][..len])?;
            } else {
                let mut part = zeroed(len as u64)?;
                read(&mut part)?;
                copy_to_slab(&part, out, &packed, &in_slab, size);
            }
        }
        Ok(())
    }

    pub fn expect(&self, dataset: &Dataset, slab: &Hyperslab, room: &mut u64) {
        // The error is only a way to end the walk, so that no more sources are opened once `room` is used up.
        let _ = self.for_each_source(dataset, slab, |part, source| {
            if let Some(share) = part.share(dataset, &self.shape, source, slab) {
                nested(|| share.source.expect(&share.in_source, room))?;
            }
            if *room > 0 { Ok(()) } else { Err(Error::quiet(ErrorKind::Os(libc::ENOBUFS))) }
        });
    }

    fn read_by_library(&self, dataset: &Dataset, slab: &Hyperslab, out: &mut [u8]) -> Result<()> {
        let packed = slab.shape();
        let mut pending = vec![Hyperslab::whole(&packed)];
        while let Some(positions) = pending.pop() {
            if let Some(halves) = self.divide(slab, &positions) {
                pending.extend(halves.into_iter().rev());
            } else if positions.count() == slab.count() {
                return dataset.handle.read(slab, out);
            } else {
                let size = dataset.handle.datatype().size;
                let mut part = zeroed(positions.count() * size as u64)?;
                dataset.handle.read(&slab.select(&positions), &mut part)?;
                copy_to_slab(&part, out, &packed, &positions, size);
            }
        }
        Ok(())
    }

    /// Halves a part of `slab` that needs more than [`MAX_SOURCES`], along the axis that best separates its
    /// sources. `None` if it needs few enough, or if no cut helps.
    fn divide(&self, slab: &Hyperslab, positions: &Hyperslab) -> Option<[Hyperslab; 2]> {
        let sources = |positions: &Hyperslab| -> usize {
            let selected = slab.select(positions);
            self.parts.iter().map(|part| part.names(&selected).len()).sum()
        };
        let count = Some(sources(positions)).filter(|&count| count > MAX_SOURCES)?;
        let cuts = long_axes(positions).map(|axis| positions.halves_along(axis));
        let scored = cuts.map(|halves| (sources(&halves[0]) + sources(&halves[1]), halves));
        scored.min_by_key(|cut| cut.0).filter(|cut| cut.0 < 2 * count).map(|cut| cut.1)
    }

    /// The chunks of the first element's source, as they map into the virtual dataset.
    pub fn tiling(&self, dataset: &Dataset) -> Option<Vec<u64>> {
        let mut tiling = vec![1; self.shape.len()];
        let first = self.parts.first()?.blocks.iter().map(|blocks| Span::dense(blocks.start, 1)).collect();
        let found = self.for_each_source(dataset, &first, |part, source| {
            if let (Some((to, from)), Some(chunking)) =
                (part.boxes(&self.shape, &source), source.handle.layout().chunking())
            {
                for (to_axis, from_axis) in long_axes(&to).zip(long_axes(&from)) {
                    let side =
                        chunking.shape.get(from_axis).map_or(1, |side| side.div_ceil(from.0[from_axis].step));
                    tiling[to_axis] = if side > 1 { side.saturating_mul(to.0[to_axis].step) } else { 1 };
                }
            }
            Ok(())
        });
        found.ok().map(|()| tiling)
    }

    /// What no mapping covers is unwritten, and so is what a source with the same fill value has not written. A slab
    /// that is mostly covered counts as written, as the search for narrow gaps, such as those between a detector's
    /// modules, would cost more than it saves.
    pub fn allocation(&self, dataset: &Dataset, slab: &Hyperslab, written: &Written) -> Result<Allocation> {
        let (mut covered, mut is_partial) = (0u64, false);
        self.for_each_source(dataset, slab, |part, source| {
            let share = part.share(dataset, &self.shape, source, slab).filter(|it| it.in_slab.count() > 0);
            let names = [part.mapping.file.clone(), part.mapping.dataset.clone()];
            let written = written.sources.lock().entry(names).or_default().clone();
            let of_share = |share| nested(|| self.allocation_of(&share, &written))?;
            let along = |(blocks, span): (&BlockSel, &Span)| span.positions_in(blocks.bounds()).count;
            let count = part.blocks.iter().zip(&slab.0).map(along).fold(1, u64::saturating_mul);
            match share.map_or(Ok(Allocation::Written), of_share)? {
                Allocation::Written => covered = covered.saturating_add(count),
                Allocation::Partial => is_partial = true,
                Allocation::Unwritten => {}
            }
            Ok(())
        })?;
        Ok(match covered {
            0 if !is_partial => Allocation::Unwritten,
            count if count <= slab.count() / 2 => Allocation::Partial,
            _ => Allocation::Written,
        })
    }

    fn allocation_of(&self, share: &SourceRead, written: &Written) -> Result<Allocation> {
        let SourceRead { source, in_source, .. } = share;
        let Some(fill) = self.fill.as_ref().filter(|_| !source.handle.datatype().is_variable()) else {
            return Ok(Allocation::Written);
        };
        let allocation = source.allocation(in_source, written)?;
        if allocation == Allocation::Unwritten && written.fill.get().is_none() {
            let mut element = vec![0; fill.len()];
            let first = in_source.0.iter().map(|span| Span::dense(span.start, 1)).collect();
            source.read(&first, &mut element, Keep::Nothing)?;
            written.fill.get_or_init(|| element);
        }
        Ok(if written.fill.get().is_some_and(|own| own != fill) { Allocation::Written } else { allocation })
    }

    /// Whether a source is named as a dataset of the same file, which may be a link to another.
    pub fn has_own_sources(&self) -> bool {
        self.parts.iter().any(|part| part.mapping.file == b".")
    }

    /// Who may read all its sources, and theirs. If one cannot be opened, only the owner may.
    pub fn access(&self, dataset: &Dataset) -> ReadAccess {
        let load = || {
            let mut access = ReadAccess::Everyone;
            let outcome = self.for_each_source(dataset, &Hyperslab::whole(&self.shape), |_, source| {
                let own = ReadAccess::of(source.file().path());
                nested(|| source.sources_access()).map(|further| access = access.and(own).and(further))
            });
            Ok(outcome.map_or(ReadAccess::Owner, |()| access))
        };
        self.access.get_or_load(load).copied().unwrap_or(ReadAccess::Owner)
    }

    pub fn stamps(&self, dataset: &Dataset) -> Vec<Stamp> {
        let (file, all) = (dataset.file(), Hyperslab::whole(&self.shape));
        let mut names: Vec<Vec<u8>> =
            self.parts.iter().flat_map(|part| part.names(&all)).map(|(file, _)| file).collect();
        names.sort();
        names.dedup();
        let others = names.iter().filter(|name| *name != b".");
        others
            .filter_map(|name| Some(file.vfds().locate(file.path(), name).ok()?.1.source().version()))
            .collect()
    }
}
