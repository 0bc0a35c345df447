//! Writing the bytes of one copy, with holes where its data was never written.

use std::fs::File;
use std::io::{Seek, SeekFrom, Write};
use std::ops::Range;

use nix::sys::statvfs::fstatvfs;

use crate::cli::free_space::FreeSpace;
use crate::cli::progress::Progress;
use h5fs_base::cancel;
use h5fs_base::error::{Error, ErrorKind, Result};
use h5fs_base::platform::files;
use h5fs_core::{ByteSink, Reader};

/// From this size on, a file is checked against the free space, and is written faster if its blocks are allocated
/// first.
pub const LARGE: u64 = 16 << 20;

pub enum CopyError {
    Reading(Error),
    Writing(Error),
}

type Outcome = std::result::Result<(), CopyError>;

fn writing(error: impl Into<Error>) -> CopyError {
    CopyError::Writing(error.into())
}

/// The bytes of disk that a copy with these [extents](Reader::extents) takes at least.
pub fn least_stored(reader: &Reader, extents: Option<&[Range<u64>]>) -> u64 {
    extents.map_or(reader.least_size(), |extents| extents.iter().map(|it| it.end - it.start).sum())
}

/// Fills a new, empty file.
pub fn file(mut out: &File, reader: &Reader, progress: &Progress) -> Outcome {
    if reader.least_size() < LARGE {
        return stream(out, reader, progress);
    }
    if reader.least_size() >= i64::MAX as u64 {
        return Err(CopyError::Reading(Error::new(ErrorKind::TooLarge, "it is larger than any file can be")));
    }
    let mut free_space = FreeSpace::on(fstatvfs(out));
    let extents = reader.extents(free_space.left()).map_err(CopyError::Reading)?;
    let stored = least_stored(reader, extents.as_deref());
    free_space.take(stored).map_err(writing)?;
    let Some(extents) = extents else {
        reader.size().inspect(|&size| drop(files::allocate(out, 0, size)));
        return stream(out, reader, progress);
    };
    out.set_len(reader.least_size()).map_err(writing)?;
    progress.advance(reader.least_size() - stored);
    for extent in extents {
        out.seek(SeekFrom::Start(extent.start)).map_err(writing)?;
        write_from(out, progress, |sink| reader.read_range(extent, sink))?;
    }
    close(out)
}

/// Writes every byte in order, as a pipe or a device needs.
pub fn stream(out: &File, reader: &Reader, progress: &Progress) -> Outcome {
    write_from(out, progress, |sink| reader.read(sink)).and_then(|()| close(out))
}

fn write_from(mut out: &File, progress: &Progress, read: impl FnOnce(ByteSink) -> Result<()>) -> Outcome {
    let mut write_failure = None;
    let outcome = read(&mut |bytes| {
        cancel::check()?;
        out.write_all(bytes).map_err(|error| write_failure.insert(Error::from(error)).clone())?;
        progress.advance(bytes.len() as u64);
        Ok(())
    });
    outcome.map_err(|error| write_failure.map_or(CopyError::Reading(error), CopyError::Writing))
}

/// A network file system reports a failed write only when a descriptor is closed.
fn close(out: &File) -> Outcome {
    nix::unistd::close(out.try_clone().map_err(writing)?).map_err(writing)
}
