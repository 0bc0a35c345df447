//! A dataset's chunks as they are stored: where they lie, and their bytes without any filter.

use std::ffi::{c_int, c_uint, c_void};
use std::{ptr, slice};

use hdf5_sys::h5d::*;

use super::call::DEFAULT;
use super::{Dataset, LARGEST_CHUNK};
use crate::error::{Error, Result};
use crate::geometry::Grid;

/// `H5D_CHUNK_IDX_EARRAY`
const EXTENSIBLE_ARRAY: H5D_chunk_index_t = 4;

#[derive(Clone, Copy, Debug)]
pub struct ChunkPlace {
    pub number: u64,
    /// From the start of the file, any user block included.
    pub offset: u64,
    pub size: u32,
    /// A bit for each filter that was not applied.
    pub skipped: u32,
}

struct Listing<'a> {
    grid: &'a Grid,
    places: Vec<ChunkPlace>,
}

impl Dataset {
    /// Every stored chunk, by number. `None` where the library's walk of the index cannot be trusted or
    /// meets damage; [`read_chunk`](Self::read_chunk) then still finds those that it can.
    pub fn chunk_places(&self, grid: &Grid) -> Option<Vec<ChunkPlace>> {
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
            listing.places.extend(listing.grid.number(corner).map(|number| ChunkPlace {
                number,
                offset,
                size,
                skipped,
            }));
            0
        }
        // An extensible array is ordered with its unlimited axis first, but `H5Dchunk_iter` counts through
        // it as if that were always axis 0, and so reports chunks at the wrong corners.
        let mut index = 0;
        h5!(H5Dget_chunk_index_type(self.raw(), &mut index)).ok()?;
        if index == EXTENSIBLE_ARRAY && self.space().ok()??.maxshape.first() != Some(&None) {
            return None;
        }
        let mut listing = Listing { grid, places: Vec::new() };
        h5!(H5Dchunk_iter(self.raw(), DEFAULT, Some(collect), (&raw mut listing).cast())).ok()?;
        listing.places.sort_unstable_by_key(|place| place.number);
        listing.places.shrink_to_fit();
        listing.places.is_sorted_by(|a, b| a.number < b.number).then_some(listing.places)
    }

    /// The stored size of the chunk at `corner`, which has a value for each axis, if it was ever written.
    fn chunk_size(&self, corner: &[u64]) -> Result<Option<usize>> {
        // Only the messages tell an absent chunk from a damaged index, and a test holds them to it.
        const ABSENT: [&str; 2] = ["chunk address isn't defined", "storage is not initialized"];
        let mut size = 0;
        match h5!(H5Dread_chunk2(self.raw(), DEFAULT, corner.as_ptr(), &mut 0, ptr::null_mut(), &mut size)) {
            Err(error) if ABSENT.contains(&&*error.to_string()) => Ok(None),
            outcome => outcome.map(|_| Some(size)),
        }
    }

    /// Puts a chunk's stored bytes into `stored`. Returns the filters that it skips, or `None` for a chunk
    /// that was never written.
    pub fn read_chunk(&self, corner: &[u64], limit: u64, stored: &mut Vec<u8>) -> Result<Option<u32>> {
        let Some(mut size) = self.chunk_size(corner)? else { return Ok(None) };
        if size as u64 > limit.min(LARGEST_CHUNK) {
            return Err(Error::io(format!("it claims {size} stored bytes")));
        }
        stored.resize(size, 0);
        let (mut skipped, out) = (0, stored.as_mut_ptr().cast());
        h5!(H5Dread_chunk2(self.raw(), DEFAULT, corner.as_ptr(), &mut skipped, out, &mut size))?;
        Ok(Some(skipped))
    }

    /// Stores a chunk to which every filter has been applied.
    pub fn write_chunk(&self, corner: &[u64], stored: &[u8]) -> Result<()> {
        let write = |data: &[u8]| {
            h5!(H5Dwrite_chunk(self.raw(), DEFAULT, 0, corner.as_ptr(), data.len(), data.as_ptr().cast()))
        };
        // The library keeps the old filter mask unless the chunk changes its size, so first make it do so.
        if !self.layout().filters().is_empty() && self.chunk_size(corner)? == Some(stored.len()) {
            let mut old = Vec::new();
            if self.read_chunk(corner, LARGEST_CHUNK, &mut old)? != Some(0) {
                old.push(0);
                write(&old)?;
            }
        }
        write(stored).map(drop)
    }
}
