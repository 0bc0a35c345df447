//! A file of a mounted folder that is not HDF5. It is shown as it is, and only read.

use std::fs;
use std::ops::Range;
use std::os::unix::fs::{FileExt, MetadataExt, OpenOptionsExt};
use std::path::{Path, PathBuf};
use std::sync::{Arc, Weak};
use std::time::{Duration, Instant};

use nix::errno::Errno;
use nix::unistd::{Whence, lseek};

use super::folder::quiet_if_absent;
use super::{Details, EntryOps, File, Scope};
use crate::array::{Cursor, Piece};
use crate::view::Content;
use h5fs_base::error::{Error, ErrorKind, Result};
use h5fs_base::sync::Mutex;
use h5fs_store::source::{FileIdentity, Stamp};

/// How much of what a reader was given first is read again each time that the file grows, in bytes and in ranges.
const MAX_COMPARED: u64 = 4 << 20;
const MAX_COMPARED_RANGES: usize = 64;
/// Consecutive reads are merged into one range up to this length.
const MAX_RANGE: u64 = 256 << 10;
const MAX_RANGES: usize = 1 << 20;
/// An append sets the mtime before the size, and so looks like a rewrite for a moment.
const MAX_APPEND_DELAY: Duration = Duration::from_millis(250);

pub struct Passthrough {
    path: PathBuf,
    identity: FileIdentity,
    /// While it is open, it can be described though it has lost its name.
    opened: Mutex<Weak<fs::File>>,
}

/// As with any descriptor, it stays with the file that was opened and follows that file's growth. After any other
/// change it gives ESTALE.
struct Opened {
    file: Arc<fs::File>,
    given: Mutex<Given>,
}

/// What tells a file that has grown from one that was rewritten and is longer.
struct Given {
    stamp: Stamp,
    ranges: Vec<ReadRange>,
    /// Whether the file may have changed since all ranges were last compared.
    is_in_doubt: bool,
    /// A read up to here has all ranges compared, if they are in doubt. It starts as the file's size, where a copy
    /// ends, and then doubles, so that following a log takes linear time.
    due: u64,
}

/// A range that was read, and the CRC-32 of its bytes.
type ReadRange = (Range<u64>, u32);

/// Opens a file for reading, unless something else has taken its place.
pub(super) fn open_regular(path: &Path) -> Result<fs::File> {
    // Without O_NONBLOCK, opening a FIFO would wait for a writer.
    let file = fs::File::options().read(true).custom_flags(libc::O_NONBLOCK | libc::O_NOFOLLOW).open(path);
    let file = file.map_err(quiet_if_absent)?;
    if file.metadata()?.is_file() { Ok(file) } else { Err(Error::not_found()) }
}

impl Passthrough {
    pub fn new(path: PathBuf, found: fs::Metadata) -> Self {
        Self { path, identity: Stamp::from(found).identity, opened: Mutex::default() }
    }

    /// Fails with ESTALE for another file, which makes the kernel look the name up again.
    fn check(&self, found: fs::Metadata) -> Result<fs::Metadata> {
        let is_same = Stamp::from(found.clone()).identity == self.identity;
        if is_same { Ok(found) } else { Err(Error::quiet(ErrorKind::Stale)) }
    }

    fn metadata(&self) -> Result<fs::Metadata> {
        let opened = self.opened.lock().upgrade();
        match opened {
            Some(opened) => Ok(opened.metadata()?),
            None => self.check(self.path.symlink_metadata().map_err(quiet_if_absent)?),
        }
    }
}

impl EntryOps for Passthrough {
    fn local_path(&self) -> Option<&Path> {
        Some(&self.path)
    }

    fn local_identity(&self) -> Option<FileIdentity> {
        Some(self.identity)
    }

    fn details(&self, _: Scope) -> Result<Details> {
        let metadata = self.metadata()?;
        Ok(Details { stored: Some(metadata.blocks().saturating_mul(512)), ..Details::of_local(&metadata)? })
    }
}

impl File for Passthrough {
    fn size(&self, _: Scope) -> Result<Option<u64>> {
        Ok(Some(self.metadata()?.len()))
    }

    fn open(&self, _: Scope) -> Result<Arc<dyn Content>> {
        // A folder above it may have become a symlink that leads out of the mount.
        if self.path.canonicalize().map_err(quiet_if_absent)? != self.path {
            return Err(Error::quiet(ErrorKind::Stale));
        }
        let file = open_regular(&self.path)?;
        let stamp = Stamp::from(self.check(file.metadata()?)?);
        let mut shared = self.opened.lock();
        let file = shared.upgrade().unwrap_or_else(|| Arc::new(file));
        *shared = Arc::downgrade(&file);
        let is_in_doubt = !stamp.unsettled_for().is_zero();
        let given = Given { stamp, ranges: Vec::new(), is_in_doubt, due: stamp.len };
        Ok(Arc::new(Opened { file, given: Mutex::new(given) }))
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
    fn follow(&self, given: &mut Given, latest: &ReadRange) -> Result<()> {
        let (old, since) = (given.stamp, Instant::now());
        let is_overwritten = |now: Stamp| now.len == old.len && now.modified() != old.modified();
        let mut now = Stamp::from(self.file.metadata()?);
        let is_due = latest.0.end >= given.due;
        if now == old && !(is_due && given.is_in_doubt) {
            return Ok(());
        }
        while is_overwritten(now) && since.elapsed() < MAX_APPEND_DELAY {
            std::thread::sleep(Duration::from_millis(1));
            now = self.file.metadata()?.into();
        }
        // Only the bytes tell a `chmod` from a rewrite that has put the mtime back.
        let compares_all = is_due || now.len == old.len;
        let mut total = 0;
        let first = given.ranges.iter().enumerate().take_while(|(n, (range, _))| {
            total += range.end - range.start;
            compares_all || (total <= MAX_COMPARED && *n < MAX_COMPARED_RANGES)
        });
        let changed = || Error::new(ErrorKind::Stale, "the file changed while it was being read");
        if now.len < old.len || is_overwritten(now) {
            return Err(changed());
        }
        for (range, checksum) in first.map(|it| it.1).chain(given.ranges.last()).chain([latest]) {
            h5fs_base::cancel::check()?;
            if crc32fast::hash(&self.bytes_at(range.start, (range.end - range.start) as usize)?) != *checksum
            {
                return Err(changed());
            }
        }
        (given.stamp, given.is_in_doubt) = (now, !compares_all);
        if is_due {
            given.due = latest.0.end.saturating_mul(2);
        }
        Ok(())
    }
}

impl Given {
    fn record(&mut self, (range, checksum): ReadRange) {
        let is_full = self.ranges.len() == MAX_RANGES;
        match self.ranges.last_mut() {
            _ if range.is_empty() => {}
            Some((last, so_far)) if last.end == range.start && range.end - last.start <= MAX_RANGE => {
                let mut joined = crc32fast::Hasher::new_with_initial(*so_far);
                joined.combine(&crc32fast::Hasher::new_with_initial_len(checksum, range.end - range.start));
                (last.end, *so_far) = (range.end, joined.finalize());
            }
            Some(last) if is_full => *last = (range, checksum),
            _ => self.ranges.push((range, checksum)),
        }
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
