//! A simulated file that tells written sectors from synced ones, and can lose power, fail and fill up.

use std::{collections::BTreeSet, io, mem, ops::Range, sync::Arc};

use fastrand::Rng;

use crate::journal::Storage;
use h5fs_base::sync::{Mutex, MutexGuard};

pub const SECTOR: usize = 512;

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Inject {
    /// One call fails with EIO, having done any part of its work.
    Once,
    /// So does every call after it.
    Lasting,
    /// The process is gone: neither this call nor a later one does anything.
    Kill,
}

enum Unsynced {
    Sector(usize, Vec<u8>),
    Size(usize),
}

impl Unsynced {
    fn apply(&self, image: &mut Vec<u8>) {
        match self {
            Self::Sector(index, bytes) => super::put(image, index * SECTOR, bytes),
            Self::Size(size) => image.resize(*size, 0),
        }
    }
}

#[derive(Default)]
pub struct DiskState {
    /// What reads see.
    pub cache: Vec<u8>,
    durable: Vec<u8>,
    unsynced: Vec<Unsynced>,
    rng: Rng,
    /// The calls that would change the file's time of modification.
    pub changes: usize,

    /// Strikes after so many more calls.
    pub fault: Option<(usize, Inject)>,
    pub struck: bool,
    /// After so many more calls of `sync`, one does nothing.
    pub skipped_sync: Option<usize>,
    /// Whether each call adds to `crashes` what a power loss after it might leave.
    pub crashing: bool,
    crashes: Vec<Vec<u8>>,

    /// The sectors that the disk has left, if it can fill up.
    pub free: Option<usize>,
    pub allocated: BTreeSet<usize>,
    pub lacks_fallocate: bool,
    pub copy_on_write: bool,
    /// The sectors that take two blocks until the next sync.
    copied: BTreeSet<usize>,
}

impl DiskState {
    fn crash(&mut self) {
        // A state in which nearly all or nearly nothing is lost is as telling as an even mix.
        let odds = [0.1, 0.5, 0.9][self.rng.usize(..3)];
        let mut image = self.durable.clone();
        self.unsynced.iter().filter(|_| self.rng.f64() < odds).for_each(|change| change.apply(&mut image));
        self.crashes.push(image);
    }

    fn take_block(&mut self) -> io::Result<()> {
        if let Some(free) = &mut self.free {
            *free = free.checked_sub(1).ok_or(io::Error::from_raw_os_error(libc::ENOSPC))?;
        }
        Ok(())
    }

    fn give_blocks(&mut self, count: usize) {
        self.free = self.free.map(|free| free + count);
    }

    fn allocate(&mut self, sector: usize) -> io::Result<()> {
        if !self.allocated.contains(&sector) {
            self.take_block()?;
            self.allocated.insert(sector);
        }
        Ok(())
    }

    fn store(&mut self, offset: usize, data: &[u8]) -> io::Result<()> {
        self.changes += 1;
        for sector in sectors(offset, data.len()) {
            if self.copy_on_write && self.allocated.contains(&sector) && !self.copied.contains(&sector) {
                self.take_block()?;
                self.copied.insert(sector);
            }
            self.allocate(sector)?;
            let (start, end) = (sector * SECTOR, (sector + 1) * SECTOR);
            let (from, to) = (start.max(offset), end.min(offset + data.len()));
            if to > self.cache.len() {
                self.unsynced.push(Unsynced::Size(to));
            }
            super::put(&mut self.cache, from, &data[from - offset..to - offset]);
            self.unsynced
                .push(Unsynced::Sector(sector, self.cache[start..end.min(self.cache.len())].to_vec()));
        }
        Ok(())
    }

    /// A failed sync forgets the sectors that it did not write. They read back until they are evicted.
    fn sync(&mut self, fails: bool) {
        for change in mem::take(&mut self.unsynced) {
            if !fails || matches!(change, Unsynced::Size(_)) || self.rng.bool() {
                change.apply(&mut self.durable);
            }
        }
        if fails && self.rng.bool() {
            self.cache.clone_from(&self.durable);
        }
        let copies = mem::take(&mut self.copied).len();
        self.give_blocks(copies);
    }
}

fn sectors(offset: usize, len: usize) -> Range<usize> {
    if len == 0 { 0..0 } else { offset / SECTOR..(offset + len).div_ceil(SECTOR) }
}

#[derive(Clone)]
pub struct Disk(Arc<Mutex<DiskState>>);

impl Disk {
    /// Sectors of zeros start as holes.
    pub fn new(image: &[u8], seed: u64) -> Self {
        let used = image.chunks(SECTOR).enumerate().filter(|(_, bytes)| bytes.iter().any(|&byte| byte != 0));
        Self(Arc::new(Mutex::new(DiskState {
            cache: image.to_vec(),
            durable: image.to_vec(),
            allocated: used.map(|(sector, _)| sector).collect(),
            rng: Rng::with_seed(seed),
            ..DiskState::default()
        })))
    }

    pub fn state(&self) -> MutexGuard<'_, DiskState> {
        self.0.lock()
    }

    pub fn image(&self) -> Vec<u8> {
        self.state().cache.clone()
    }

    /// What power losses might have left since this was last called, with one for this moment.
    pub fn crashes(&self) -> Vec<Vec<u8>> {
        let mut state = self.state();
        state.crash();
        mem::take(&mut state.crashes)
    }

    /// `work` is told whether the call is going to fail.
    fn call<T>(&self, work: impl FnOnce(&mut DiskState, bool) -> io::Result<T>) -> io::Result<T> {
        let state = &mut *self.state();
        let strikes = state.fault.and_then(|(calls, fault)| (calls == 0).then_some(fault));
        state.fault = state.fault.map(|(calls, fault)| (calls.saturating_sub(1), fault));
        state.fault.take_if(|_| strikes == Some(Inject::Once));
        state.struck |= strikes.is_some();
        let failure = Err(io::Error::from_raw_os_error(libc::EIO));
        if strikes == Some(Inject::Kill) {
            return failure;
        }
        let result = work(state, strikes.is_some());
        if state.crashing {
            state.crash();
        }
        if strikes.is_some() { failure } else { result }
    }
}

impl Storage for Disk {
    fn load(&self, offset: u64, out: &mut [u8]) -> io::Result<()> {
        self.call(|state, fails| {
            let bytes = state.cache.get(offset as usize..).and_then(|rest| rest.get(..out.len()));
            out.copy_from_slice(bytes.ok_or(io::ErrorKind::UnexpectedEof)?);
            if fails {
                state.rng.fill(out);
            }
            Ok(())
        })
    }

    fn store(&self, offset: u64, data: &[u8]) -> io::Result<()> {
        let offset = offset as usize;
        self.call(|state, fails| {
            let stop = if fails { state.rng.usize(..=data.len() + SECTOR) } else { data.len() + SECTOR };
            let whole_sectors = ((offset + stop) / SECTOR * SECTOR).saturating_sub(offset);
            state.store(offset, &data[..whole_sectors.min(data.len())])
        })
    }

    fn size(&self) -> io::Result<u64> {
        self.call(|state, _| Ok(state.cache.len() as u64))
    }

    fn resize(&self, size: u64) -> io::Result<()> {
        let size = size as usize;
        self.call(|state, fails| {
            if !fails || state.rng.bool() {
                state.changes += 1;
                state.cache.resize(size, 0);
                state.unsynced.push(Unsynced::Size(size));
                let freed = state.allocated.split_off(&size.div_ceil(SECTOR)).len();
                state.give_blocks(freed);
            }
            Ok(())
        })
    }

    fn allocate(&self, offset: u64, len: u64) -> io::Result<()> {
        self.call(|state, _| {
            if state.lacks_fallocate {
                return Err(io::Error::from_raw_os_error(libc::EOPNOTSUPP));
            }
            state.changes += 1;
            sectors(offset as usize, len as usize).try_for_each(|sector| state.allocate(sector))
        })
    }

    fn check_space_to_overwrite(&self, bytes: u64, ranges: u64) -> io::Result<()> {
        self.call(|state, _| {
            let needed = (bytes as usize).div_ceil(SECTOR) + 2 * ranges as usize;
            let full = state.copy_on_write && state.free.is_some_and(|free| free < needed);
            if full { Err(io::Error::from_raw_os_error(libc::ENOSPC)) } else { Ok(()) }
        })
    }

    fn start_sync(&self) {}

    fn sync(&self) -> io::Result<()> {
        self.call(|state, fails| {
            let skipped = state.skipped_sync == Some(0);
            state.skipped_sync = state.skipped_sync.and_then(|calls| calls.checked_sub(1));
            if !skipped {
                state.sync(fails);
            }
            Ok(())
        })
    }
}
