//! A dataset's chunks as they are stored: their locations, and their bytes with no filter undone.

use std::ffi::{c_int, c_uint, c_void};
use std::{ptr, slice};

use hdf5_sys::h5d::*;
use serde_bytes::ByteBuf;

use super::call::DEFAULT;
use super::{H5Dataset, api, driver, heartbeat};
use h5fs_base::error::{Error, Result};
use h5fs_base::geometry::{Axes, Grid};
use h5fs_base::model::{ChunkInfo, Layout, MAX_CHUNK};

/// `H5D_CHUNK_IDX_EARRAY`
const EXTENSIBLE_ARRAY: H5D_chunk_index_t = 4;

/// The true corner of a chunk that the library reports at `corner`. See [`H5Dataset::folded_axes`].
fn unfold(corner: &[u64], chunk: &[u64], folded: &[u64]) -> Axes<u64> {
    let (mut corner, unlimited) = (Axes::from(corner), folded.len());
    if unlimited > 0 {
        let mut rest = corner[unlimited] / chunk[unlimited];
        for (axis, &count) in folded.iter().enumerate().rev() {
            corner[axis] = rest % count * chunk[axis];
            rest /= count;
        }
        corner[unlimited] = rest * chunk[unlimited];
    }
    corner
}

pub(super) fn check_corner(layout: &Layout, corner: &[u64]) -> Result<()> {
    match layout.chunking().is_some_and(|chunking| chunking.shape.len() == corner.len()) {
        true => Ok(()),
        false => Err(Error::io("internal error: a chunk's corner does not have the dataset's rank")),
    }
}

impl H5Dataset {
    /// An extensible array is ordered with its unlimited axis first, but `H5Dchunk_iter` counts through it as if
    /// the axes were in their own order. So it folds the axes before the unlimited one into that one. These are the
    /// most chunks that each of them can have.
    fn folded_axes(&self, grid: &Grid) -> Option<Vec<u64>> {
        let mut index = 0;
        api::H5Dget_chunk_index_type(self.raw(), &mut index).ok()?;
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
        type Each<'a> = &'a mut dyn FnMut(*const u64, c_uint, u64, u64) -> c_int;
        unsafe extern "C" fn pass_on(
            corner: *const u64,
            mask: c_uint,
            offset: u64,
            size: u64,
            each: *mut c_void,
        ) -> c_int {
            // SAFETY: `each` is the closure below.
            unsafe { (*each.cast::<Each>())(corner, mask, offset, size) }
        }
        let Some(folded) = self.folded_axes(grid) else { return false };
        // How many more chunks there can be. It ends the walk of a damaged index that goes round in a circle.
        let mut room = grid.count().min(self.object.file.first.source().present_len());
        let mut each: Each = &mut |corner, skipped, offset, size| {
            // SAFETY: the library passes a value for each axis.
            let corner = unsafe { slice::from_raw_parts(corner, grid.chunk().len()) };
            let Ok(size) = size.try_into() else { return -1 };
            let Some(number) = grid.number(&unfold(corner, grid.chunk(), &folded)) else { return 0 };
            let Some(left) = room.checked_sub(1) else { return -1 };
            room = left;
            visit(ChunkInfo { number, offset, size, skipped });
            heartbeat::step();
            0
        };
        // SAFETY: `pass_on` takes the last argument for the closure that it is.
        h5!(unsafe { H5Dchunk_iter(self.raw(), DEFAULT, Some(pass_on), (&raw mut each).cast()) }).is_ok()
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
        check_corner(&self.layout, corner)?;
        let mut size = 0;
        // SAFETY: the corner has a value for each axis, and the library writes no more than `size` bytes.
        match h5!(unsafe {
            H5Dread_chunk2(self.raw(), DEFAULT, corner.as_ptr(), &mut 0, ptr::null_mut(), &mut size)
        }) {
            Err(error) if ABSENT.contains(&&*error.to_string()) => Ok(None),
            outcome => outcome.map(|_| Some(size)),
        }
    }

    /// A chunk's mask of skipped filters and its stored bytes, or `None` if it was never written.
    pub fn read_chunk(&self, corner: &[u64], limit: u64) -> Result<Option<(u32, ByteBuf)>> {
        let Some(mut size) = self.plausible_size(corner, limit)? else { return Ok(None) };
        let mut stored = vec![0u8; size];
        let (mut skipped, out) = (0, stored.as_mut_ptr().cast());
        // SAFETY: the corner has a value for each axis, and the library writes no more than `size` bytes.
        h5!(unsafe { H5Dread_chunk2(self.raw(), DEFAULT, corner.as_ptr(), &mut skipped, out, &mut size) })?;
        Ok(Some((skipped, stored.into())))
    }

    /// Stores a chunk to which every filter has been applied.
    pub fn write_chunk(&self, corner: &[u64], stored: &[u8]) -> Result<()> {
        check_corner(&self.layout, corner)?;
        let write = |data: &[u8]| {
            // SAFETY: the corner has a value for each axis, and the length is that of `data`.
            h5!(unsafe {
                H5Dwrite_chunk(self.raw(), DEFAULT, 0, corner.as_ptr(), data.len(), data.as_ptr().cast())
            })
        };
        // The library keeps the old filter mask unless the chunk changes its size. So if the old chunk skips
        // a filter, first write one that is a byte longer.
        if !self.layout.filters().is_empty()
            && self.chunk_size(corner)? == Some(stored.len())
            && let Some((1.., mut old)) = self.read_chunk(corner, MAX_CHUNK)?
        {
            old.push(0);
            write(&old)?;
        }
        write(stored).map(drop)
    }
}
