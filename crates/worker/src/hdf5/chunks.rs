//! A dataset's chunks as they are stored: their locations, and their bytes with no filter undone.

use std::ffi::{c_int, c_uint, c_void};
use std::{ptr, slice};

use hdf5_sys::h5d::*;

use super::call::DEFAULT;
use super::{H5Dataset, driver, heartbeat};
use crate::hdf5::api;
use h5fs_base::error::{Error, Result};
use h5fs_base::geometry::{Axes, Grid};
use h5fs_base::model::{ChunkInfo, MAX_CHUNK};

/// `H5D_CHUNK_IDX_EARRAY`
const EXTENSIBLE_ARRAY: H5D_chunk_index_t = 4;

struct Listing<'a> {
    grid: &'a Grid,
    /// How many more chunks there can be. It ends the walk of a damaged index that goes round in a circle.
    room: u64,
    /// See [`H5Dataset::folded_axes`].
    folded: Vec<u64>,
    visit: &'a mut dyn FnMut(ChunkInfo),
}

impl Listing<'_> {
    /// The true corner of a chunk that the library reports at `corner`.
    fn unfold(&self, corner: &[u64]) -> Axes<u64> {
        let (mut corner, chunk) = (Axes::from(corner), self.grid.chunk());
        let unlimited = self.folded.len();
        if unlimited > 0 {
            let mut rest = corner[unlimited] / chunk[unlimited];
            for (axis, &count) in self.folded.iter().enumerate().rev() {
                corner[axis] = rest % count * chunk[axis];
                rest /= count;
            }
            corner[unlimited] = rest * chunk[unlimited];
        }
        corner
    }
}

impl H5Dataset {
    /// An extensible array is ordered with its unlimited axis first, but `H5Dchunk_iter` counts through it as if
    /// the axes were in their own order. So it folds the axes before the unlimited one into that one. These are the
    /// most chunks that each of them can have.
    fn folded_axes(&self, grid: &Grid) -> Option<Vec<u64>> {
        let mut index = 0;
        h5!(api::H5Dget_chunk_index_type(self.raw(), &mut index)).ok()?;
        if index != EXTENSIBLE_ARRAY {
            return Some(Vec::new());
        }
        let maxshape = self.space().ok()??.maxshape;
        let counts = maxshape.iter().zip(grid.chunk()).map_while(|(&most, &side)| Some(most?.div_ceil(side)));
        Some(counts.collect())
            .filter(|counts: &Vec<u64>| counts.len() < grid.chunk().len() && !counts.contains(&0))
    }

    /// Gives `visit` every stored chunk. Returns false where the library's walk of the index cannot be trusted
    /// or meets damage; [`locate_chunk`](Self::locate_chunk) then still finds those that it can.
    pub fn visit_chunks(&self, grid: &Grid, visit: &mut dyn FnMut(ChunkInfo)) -> bool {
        unsafe extern "C" fn collect(
            corner: *const u64,
            skipped: c_uint,
            offset: u64,
            size: u64,
            listing: *mut c_void,
        ) -> c_int {
            // SAFETY: `listing` is the one below, and the corner has a value for each axis.
            let (listing, corner) = unsafe {
                let listing = &mut *listing.cast::<Listing>();
                let rank = listing.grid.chunk().len();
                (listing, slice::from_raw_parts(corner, rank))
            };
            let Ok(size) = size.try_into() else { return -1 };
            let Some(number) = listing.grid.number(&listing.unfold(corner)) else { return 0 };
            let Some(room) = listing.room.checked_sub(1) else { return -1 };
            listing.room = room;
            (listing.visit)(ChunkInfo { number, offset, size, skipped });
            heartbeat::step();
            0
        }
        let Some(folded) = self.folded_axes(grid) else { return false };
        let room = grid.count().min(self.object().file.first_vfd().source().present_len());
        let mut listing = Listing { grid, room, folded, visit };
        // SAFETY: `collect` takes the last argument for the listing that it is.
        h5!(unsafe { H5Dchunk_iter(self.raw(), DEFAULT, Some(collect), (&raw mut listing).cast()) }).is_ok()
    }

    /// A chunk's location in a single file, or `None` if it was never written. `limit` is the most that it may claim.
    pub fn locate_chunk(&self, number: u64, corner: &[u64], limit: u64) -> Result<Option<ChunkInfo>> {
        let Some(mut size) = self.plausible_size(corner, limit)? else { return Ok(None) };
        // `H5Dget_chunk_info_by_coord` would walk the whole index. Instead the chunk is read into a placeholder,
        // for which the driver notes the offset and reads nothing.
        let mut placeholder = Vec::<u8>::with_capacity(size.max(1));
        let out = placeholder.as_mut_ptr();
        let mut skipped = 0;
        let offset = driver::locate(out, || {
            // SAFETY: the corner has a value for each axis, and the library writes no more than `size` bytes.
            h5!(unsafe {
                H5Dread_chunk2(self.raw(), DEFAULT, corner.as_ptr(), &mut skipped, out.cast(), &mut size)
            })
            .map(drop)
        })?;
        let offset = offset.ok_or_else(|| Error::io("it has no stored bytes"))?;
        Ok(Some(ChunkInfo { number, offset, size: size as u32, skipped }))
    }

    fn check_corner(&self, corner: &[u64]) -> Result<()> {
        match self.layout().chunking().is_some_and(|chunking| chunking.shape.len() == corner.len()) {
            true => Ok(()),
            false => Err(Error::io("internal error: a chunk's corner does not have the dataset's rank")),
        }
    }

    fn plausible_size(&self, corner: &[u64], limit: u64) -> Result<Option<usize>> {
        match self.chunk_size(corner)? {
            Some(size) if size as u64 > limit.min(MAX_CHUNK) => {
                Err(Error::io(format!("it claims {size} stored bytes")))
            }
            size => Ok(size),
        }
    }

    /// The stored size of the chunk at `corner`, which has a value for each axis, if it was ever written.
    fn chunk_size(&self, corner: &[u64]) -> Result<Option<usize>> {
        // Only the error's text tells an absent chunk from a damaged index. A test checks that these words
        // stay.
        const ABSENT: [&str; 2] = ["chunk address isn't defined", "storage is not initialized"];
        self.check_corner(corner)?;
        let mut size = 0;
        // SAFETY: the corner has a value for each axis, and the library writes no more than `size` bytes.
        match h5!(unsafe {
            H5Dread_chunk2(self.raw(), DEFAULT, corner.as_ptr(), &mut 0, ptr::null_mut(), &mut size)
        }) {
            Err(error) if ABSENT.contains(&&*error.to_string()) => Ok(None),
            outcome => outcome.map(|_| Some(size)),
        }
    }

    /// Puts a chunk's stored bytes into `stored`. Returns the filters that it skips, or `None` for a chunk
    /// that was never written.
    pub fn read_chunk(&self, corner: &[u64], limit: u64, stored: &mut Vec<u8>) -> Result<Option<u32>> {
        let Some(mut size) = self.plausible_size(corner, limit)? else { return Ok(None) };
        stored.resize(size, 0);
        let (mut skipped, out) = (0, stored.as_mut_ptr().cast());
        // SAFETY: the corner has a value for each axis, and the library writes no more than `size` bytes.
        h5!(unsafe { H5Dread_chunk2(self.raw(), DEFAULT, corner.as_ptr(), &mut skipped, out, &mut size) })?;
        Ok(Some(skipped))
    }

    /// Stores a chunk to which every filter has been applied.
    pub fn write_chunk(&self, corner: &[u64], stored: &[u8]) -> Result<()> {
        self.check_corner(corner)?;
        let write = |data: &[u8]| {
            // SAFETY: the corner has a value for each axis, and the length is that of `data`.
            h5!(unsafe {
                H5Dwrite_chunk(self.raw(), DEFAULT, 0, corner.as_ptr(), data.len(), data.as_ptr().cast())
            })
        };
        // The library keeps the old filter mask unless the chunk changes its size. So if the old chunk skips
        // a filter, first write one that is a byte longer.
        if !self.layout().filters().is_empty() && self.chunk_size(corner)? == Some(stored.len()) {
            let mut old = Vec::new();
            if self.read_chunk(corner, MAX_CHUNK, &mut old)? != Some(0) {
                old.push(0);
                write(&old)?;
            }
        }
        write(stored).map(drop)
    }
}
