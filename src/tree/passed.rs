//! A file of a mounted folder that is not HDF5. It is shown as it is, and only read.

use std::fs;
use std::ops::Range;
use std::os::unix::fs::{FileExt, MetadataExt, OpenOptionsExt};
use std::path::{Path, PathBuf};
use std::sync::{Arc, Weak};
use std::time::{Duration, Instant};

use nix::errno::Errno;
use nix::unistd::{Whence, lseek};
use parking_lot::Mutex;

use super::folder::quiet_if_absent;
use super::{Details, File, Item, Scope};
use crate::array::{Cursor, Piece};
use crate::error::{Error, Result};
use crate::source::{Identity, Stamp};
use crate::view::Content;

/// How much of what a reader was given first is read again after each change, in bytes and in reads.
const MAX_COMPARED: u64 = 4 << 20;
const MAX_COMPARED_READS: usize = 64;
/// An append sets the mtime before the size, and so looks like a rewrite for a moment.
const MAX_APPEND_DELAY: Duration = Duration::from_millis(250);

pub struct Passed {
    path: PathBuf,
    identity: Identity,
    /// While it is open, it can be described though it has lost its name.
    opened: Mutex<Weak<fs::File>>,
}

/// As with any descriptor, it stays with the file that was opened and follows that file's growth. After any other
/// change it gives ESTALE.
struct Opened {
    file: Arc<fs::File>,
    given: Mutex<Given>,
}

/// What tells a file that has grown from one that was written anew and is longer.
struct Given {
    stamp: Stamp,
    /// The first reads, and the latest.
    reads: Vec<Read>,
}

/// The range of a read, and the CRC-32 of its bytes.
type Read = (Range<u64>, u32);

/// Opens a file for reading, unless something else has taken its place.
pub(super) fn open_regular(path: &Path) -> Result<fs::File> {
    // Without O_NONBLOCK, opening a FIFO would wait for a writer.
    let file = fs::File::options().read(true).custom_flags(libc::O_NONBLOCK | libc::O_NOFOLLOW).open(path);
    let file = file.map_err(quiet_if_absent)?;
    if file.metadata()?.is_file() { Ok(file) } else { Err(Error::quiet(libc::ENOENT)) }
}

impl Passed {
    pub fn new(path: PathBuf, found: fs::Metadata) -> Self {
        Self { path, identity: Stamp::from(found).identity, opened: Mutex::default() }
    }

    /// Fails with ESTALE for another file, which makes the kernel look the name up again.
    fn check(&self, found: fs::Metadata) -> Result<fs::Metadata> {
        let is_same = Stamp::from(found.clone()).identity == self.identity;
        if is_same { Ok(found) } else { Err(Error::quiet(libc::ESTALE)) }
    }

    fn metadata(&self) -> Result<fs::Metadata> {
        let opened = self.opened.lock().upgrade();
        match opened {
            Some(opened) => Ok(opened.metadata()?),
            None => self.check(self.path.symlink_metadata().map_err(quiet_if_absent)?),
        }
    }
}

impl Item for Passed {
    fn local_path(&self) -> Option<&Path> {
        Some(&self.path)
    }

    fn local_identity(&self) -> Option<Identity> {
        Some(self.identity)
    }

    fn details(&self, _: Scope) -> Result<Details> {
        let metadata = self.metadata()?;
        Ok(Details { stored: Some(metadata.blocks().saturating_mul(512)), ..Details::of_local(&metadata)? })
    }
}

impl File for Passed {
    fn size(&self, _: Scope) -> Result<Option<u64>> {
        Ok(Some(self.metadata()?.len()))
    }

    fn open(&self, _: Scope) -> Result<Arc<dyn Content>> {
        // A folder above it may have become a symlink that leads out of the mount.
        if self.path.canonicalize().map_err(quiet_if_absent)? != self.path {
            return Err(Error::quiet(libc::ESTALE));
        }
        let file = open_regular(&self.path)?;
        let stamp = self.check(file.metadata()?)?.into();
        let mut shared = self.opened.lock();
        let file = shared.upgrade().unwrap_or_else(|| Arc::new(file));
        *shared = Arc::downgrade(&file);
        Ok(Arc::new(Opened { file, given: Mutex::new(Given { stamp, reads: Vec::new() }) }))
    }
}

impl Opened {
    fn bytes_at(&self, offset: u64, len: usize) -> Result<Vec<u8>> {
        let mut bytes = vec![0; len];
        let mut done = 0;
        while done < len {
            match self.file.read_at(&mut bytes[done..], offset + done as u64) {
                Ok(0) => break,
                Ok(count) => done += count,
                Err(error) if error.kind() == std::io::ErrorKind::Interrupted => {}
                Err(error) => return Err(error.into()),
            }
        }
        bytes.truncate(done);
        Ok(bytes)
    }

    /// Call this after a read. Fails with ESTALE unless the file has at most grown.
    fn follow(&self, given: &mut Given, latest: &Read) -> Result<()> {
        let (old, since) = (given.stamp, Instant::now());
        let is_overwritten = |now: Stamp| now.len == old.len && now.modified() != old.modified();
        let mut now = Stamp::from(self.file.metadata()?);
        if now == old {
            return Ok(());
        }
        while is_overwritten(now) && since.elapsed() < MAX_APPEND_DELAY {
            std::thread::sleep(Duration::from_millis(1));
            now = self.file.metadata()?.into();
        }
        let mut holds = now.len >= old.len && !is_overwritten(now);
        for (range, checksum) in given.reads.iter().chain([latest]) {
            let len = (range.end - range.start) as usize;
            holds = holds && crc32fast::hash(&self.bytes_at(range.start, len)?) == *checksum;
        }
        if !holds {
            return Err(Error::new(libc::ESTALE, "the file changed while it was being read"));
        }
        given.stamp = now;
        Ok(())
    }
}

impl Given {
    fn record(&mut self, read: Read) {
        if read.0.is_empty() {
            return;
        }
        let total: u64 = self.reads.iter().map(|(range, _)| range.end - range.start).sum();
        if self.reads.len() > 1 && (total > MAX_COMPARED || self.reads.len() > MAX_COMPARED_READS) {
            self.reads.pop();
        }
        self.reads.push(read);
    }
}

impl Content for Opened {
    fn size(&self) -> u64 {
        self.file.metadata().map_or(0, |metadata| metadata.len())
    }

    fn for_each_extent(&self, visit: &mut dyn FnMut(Range<u64>) -> bool) -> Result<()> {
        let mut end = 0;
        loop {
            let start = match lseek(&*self.file, end, Whence::SeekData) {
                Err(Errno::ENXIO) => return Ok(()),
                start => start?,
            };
            end = lseek(&*self.file, start, Whence::SeekHole)?;
            if !visit(start as u64..end as u64) {
                return Ok(());
            }
        }
    }

    fn read(&self, offset: u64, len: usize, _: &Cursor) -> Result<Vec<Piece>> {
        let mut given = self.given.lock();
        let bytes = self.bytes_at(offset, len)?;
        let latest = (offset..offset + bytes.len() as u64, crc32fast::hash(&bytes));
        self.follow(&mut given, &latest)?;
        given.record(latest);
        Ok(vec![Piece::Owned(bytes)])
    }
}
