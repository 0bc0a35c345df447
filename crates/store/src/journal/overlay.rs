//! Holds the writes that may not reach the file yet: in memory up to a cap, and in a spill file beyond it.

use std::{collections::BTreeMap, ops::Range, sync::OnceLock};

use super::storage::{PIECE, Storage};
use h5fs_base::error::{Error, Result};

/// What an extent costs in the index and the allocator, so that tiny writes count towards the cap too.
const EXTENT_COST: usize = 96;

enum Extent {
    Memory(Vec<u8>),
    Spilled { at: u64, len: u64 },
    Zeros { len: u64 },
}

impl Extent {
    fn len(&self) -> u64 {
        match self {
            Self::Memory(bytes) => bytes.len() as u64,
            Self::Spilled { len, .. } | Self::Zeros { len } => *len,
        }
    }

    fn memory(&self) -> usize {
        match self {
            Self::Memory(bytes) => bytes.capacity() + EXTENT_COST,
            _ => 0,
        }
    }

    fn slice(&self, from: u64, to: u64) -> Self {
        match self {
            Self::Memory(bytes) => Self::Memory(bytes[from as usize..to as usize].to_vec()),
            Self::Spilled { at, .. } => Self::Spilled { at: at + from, len: to - from },
            Self::Zeros { .. } => Self::Zeros { len: to - from },
        }
    }
}

/// A range of the file that the overlay replaces.
pub struct Overwrite {
    pub range: Range<u64>,
    pub zeros: bool,
}

pub struct Overlay {
    /// By offset in the file. None is empty and none overlaps another.
    extents: BTreeMap<u64, Extent>,
    memory: usize,
    memory_cap: usize,
    spill: Box<dyn Storage>,
    spill_len: u64,
    /// Why the last attempt to spill failed.
    spill_refused: Option<Error>,
    /// Why the spill file's contents cannot be trusted.
    spill_lost: OnceLock<Error>,
}

impl Overlay {
    pub fn new(spill: Box<dyn Storage>, memory_cap: usize) -> Self {
        Self {
            extents: BTreeMap::new(),
            memory: 0,
            memory_cap,
            spill,
            spill_len: 0,
            spill_refused: None,
            spill_lost: OnceLock::new(),
        }
    }

    /// Fills `out`, calling `beneath` for the parts that the overlay does not hold.
    pub fn read(
        &self,
        offset: u64,
        out: &mut [u8],
        beneath: impl Fn(u64, &mut [u8]) -> Result<()>,
    ) -> Result<()> {
        let end = offset + out.len() as u64;
        let index = |at: u64| (at - offset) as usize;
        let mut done = offset;
        for (start, extent) in self.overlapping(offset..end) {
            let (from, to) = (start.max(offset), (start + extent.len()).min(end));
            beneath(done, &mut out[index(done)..index(from)])?;
            let part = &mut out[index(from)..index(to)];
            match extent {
                Extent::Memory(bytes) => {
                    part.copy_from_slice(&bytes[(from - start) as usize..][..part.len()])
                }
                Extent::Spilled { at, .. } => {
                    self.spill_lost.get().cloned().map_or(Ok(()), Err)?;
                    self.spill.load(at + (from - start), part)?;
                }
                Extent::Zeros { .. } => part.fill(0),
            }
            done = to;
        }
        beneath(done, &mut out[index(done)..])
    }

    /// `data` has 1 to [`PIECE`] bytes.
    pub fn write(&mut self, offset: u64, data: &[u8]) {
        if self.write_in_place(offset, data) {
            return;
        }
        self.remove(offset..offset + data.len() as u64);
        match self.extents.range_mut(..offset).next_back() {
            Some((start, Extent::Memory(bytes)))
                if start + bytes.len() as u64 == offset && bytes.len() + data.len() <= PIECE =>
            {
                self.memory -= bytes.capacity();
                bytes.extend_from_slice(data);
                self.memory += bytes.capacity();
            }
            _ => self.insert(offset, Extent::Memory(data.to_vec())),
        }
        if self.memory > self.memory_cap {
            self.spill_refused = self.spill_all().err();
        }
    }

    pub fn write_zeros(&mut self, range: Range<u64>) {
        if !range.is_empty() {
            self.remove(range.clone());
            self.insert(range.start, Extent::Zeros { len: range.end - range.start });
        }
    }

    pub fn remove(&mut self, range: Range<u64>) {
        loop {
            let Some((start, _)) = self.overlapping(range.clone()).next() else { return };
            let Some(extent) = self.take(start) else { return };
            if start < range.start {
                self.insert(start, extent.slice(0, range.start - start));
            }
            if start + extent.len() > range.end {
                self.insert(range.end, extent.slice(range.end - start, extent.len()));
            }
        }
    }

    pub fn clear(&mut self) {
        // If the space cannot be given back now, it is reused or given back next time.
        if self.spill_len > 0 || self.spill_refused.is_some() {
            let _ = self.spill.resize(0);
        }
        self.extents.clear();
        (self.memory, self.spill_len) = (0, 0);
        (self.spill_refused, self.spill_lost) = (None, OnceLock::new());
    }

    /// What the overlay holds of `range`, in order.
    pub fn changes(&self, range: Range<u64>) -> impl Iterator<Item = Overwrite> {
        self.overlapping(range.clone()).map(move |(start, extent)| Overwrite {
            range: start.max(range.start)..(start + extent.len()).min(range.end),
            zeros: matches!(extent, Extent::Zeros { .. }),
        })
    }

    /// Fails while more than the cap is in memory.
    pub fn health(&self) -> Result<()> {
        self.spill_refused.clone().filter(|_| self.memory > self.memory_cap).map_or(Ok(()), Err)
    }

    /// Fails if what has been read from the spill file may differ from what was written to it. Only fsync
    /// tells that the kernel dropped pages which it could not write.
    pub fn verify_spill(&self) -> Result<()> {
        if self.spill_len > 0
            && self.spill_lost.get().is_none()
            && let Err(error) = self.spill.sync()
        {
            self.spill_lost.get_or_init(|| super::changes_lost(error));
        }
        self.spill_lost.get().cloned().map_or(Ok(()), Err)
    }

    fn overlapping(&self, range: Range<u64>) -> impl Iterator<Item = (u64, &Extent)> {
        let first = self.extents.range(..=range.start).next_back().map_or(range.start, |(&start, _)| start);
        let extents = self.extents.range(first..).map(|(&start, extent)| (start, extent));
        extents
            .take_while(move |(start, _)| range.start.max(*start) < range.end)
            .filter(move |(start, extent)| start + extent.len() > range.start)
    }

    /// Rewriting what one extent already holds grows neither the index nor the spill file.
    fn write_in_place(&mut self, offset: u64, data: &[u8]) -> bool {
        let Some((start, extent)) = self.extents.range_mut(..=offset).next_back() else { return false };
        let skip = offset - start;
        if skip + data.len() as u64 > extent.len() {
            return false;
        }
        match extent {
            Extent::Memory(bytes) => {
                bytes[skip as usize..][..data.len()].copy_from_slice(data);
                true
            }
            Extent::Spilled { at, .. } => self.spill.store(*at + skip, data).is_ok(),
            Extent::Zeros { .. } => false,
        }
    }

    /// Spills in the order of the file, so that neighbours become one extent.
    fn spill_all(&mut self) -> Result<()> {
        let mut next = 0;
        while let Some((start, bytes)) =
            self.extents.range(next..).find_map(|(&start, extent)| match extent {
                Extent::Memory(bytes) => Some((start, bytes)),
                _ => None,
            })
        {
            let (at, len) = (self.spill_len, bytes.len() as u64);
            let stored = self.spill.store(at, bytes);
            stored.map_err(|error| Error::from(error).about("cannot set uncommitted changes aside"))?;
            self.spill_len += len;
            self.take(start);
            match self.extents.range_mut(..start).next_back() {
                Some((before, Extent::Spilled { at: before_at, len: before_len }))
                    if before + *before_len == start && *before_at + *before_len == at =>
                {
                    *before_len += len;
                }
                _ => self.insert(start, Extent::Spilled { at, len }),
            }
            next = start + len;
        }
        Ok(())
    }

    fn insert(&mut self, start: u64, extent: Extent) {
        self.memory += extent.memory();
        self.extents.insert(start, extent);
    }

    fn take(&mut self, start: u64) -> Option<Extent> {
        self.extents.remove(&start).inspect(|extent| self.memory -= extent.memory())
    }

    /// The bytes in memory, and the number of extents.
    #[cfg(test)]
    pub fn footprint(&self) -> (usize, usize) {
        (self.extents.values().map(Extent::memory).sum(), self.extents.len())
    }
}
