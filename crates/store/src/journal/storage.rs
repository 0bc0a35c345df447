//! What the commit protocol needs of a file. It is a trait so that tests can cut the power.

use std::{fs::File, io, ops::Range, os::unix::fs::FileExt};

use h5fs_base::error::Result;

use h5fs_base::platform::files;

pub trait Storage: Send + Sync {
    /// Fills all of `out`. Reaching the end of the file is an error.
    fn load(&self, offset: u64, out: &mut [u8]) -> io::Result<()>;
    /// Writes all of `data`. After an error, any part of it may have been written.
    fn store(&self, offset: u64, data: &[u8]) -> io::Result<()>;
    fn size(&self) -> io::Result<u64>;
    fn resize(&self, size: u64) -> io::Result<()>;
    /// Gives disk blocks to the holes in a range. Fails with EOPNOTSUPP where the file system cannot.
    fn allocate(&self, offset: u64, len: u64) -> io::Result<()>;
    /// Fails with ENOSPC if overwriting `bytes` in so many `ranges` takes new blocks that the disk lacks.
    fn check_space_to_overwrite(&self, bytes: u64, ranges: u64) -> io::Result<()>;
    /// Starts writing to the disk without waiting. The next `sync` reports what goes wrong.
    fn start_sync(&self);
    /// After an error, whatever was written since the last `sync` may be gone, even if it still reads back.
    fn sync(&self) -> io::Result<()>;
}

impl Storage for File {
    fn load(&self, offset: u64, out: &mut [u8]) -> io::Result<()> {
        self.read_exact_at(out, offset)
    }

    fn store(&self, offset: u64, data: &[u8]) -> io::Result<()> {
        self.write_all_at(data, offset)
    }

    fn size(&self) -> io::Result<u64> {
        Ok(self.metadata()?.len())
    }

    fn resize(&self, size: u64) -> io::Result<()> {
        self.set_len(size)
    }

    fn allocate(&self, offset: u64, len: u64) -> io::Result<()> {
        files::allocate(self, offset, len)
    }

    fn check_space_to_overwrite(&self, bytes: u64, ranges: u64) -> io::Result<()> {
        files::check_space_to_overwrite(self, bytes, ranges)
    }

    fn start_sync(&self) {
        files::start_writeback(self);
    }

    fn sync(&self) -> io::Result<()> {
        self.sync_all()
    }
}

/// The most that is held or moved in one step, so that memory does not grow with a commit.
pub const PIECE: usize = 256 << 10;

/// Calls `step` with the offset of each piece of `range` and a buffer of that piece's length.
/// The buffer starts as zeros, and then keeps what `step` leaves in it.
pub fn in_pieces(range: Range<u64>, mut step: impl FnMut(u64, &mut [u8]) -> Result<()>) -> Result<()> {
    let piece_len = |offset: u64| range.end.saturating_sub(offset).min(PIECE as u64) as usize;
    let mut buffer = vec![0; piece_len(range.start)];
    range.clone().step_by(PIECE).try_for_each(|offset| step(offset, &mut buffer[..piece_len(offset)]))
}
