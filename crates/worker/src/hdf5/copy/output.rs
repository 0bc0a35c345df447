//! The new file, as libhdf5's driver reaches it. Nobody else can see it yet, so it needs no journal.

use std::fs;
use std::ops::Range;
use std::os::unix::fs::FileExt;
use std::path::Path;
use std::ptr::null_mut;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::sync::{Arc, OnceLock};

use parking_lot::Mutex;

use h5fs_base::error::{Error, Result};
use h5fs_store::source::{Opener, Source, Stamp, VfdFile};

#[derive(Clone)]
pub struct CopyOutput(Arc<Shared>);

struct Shared {
    file: fs::File,
    stamp: Stamp,
    len: AtomicU64,
    /// The first write that failed. libhdf5 is not told, as it would not survive that.
    failure: OnceLock<Error>,
    placeholder: Mutex<Placeholder>,
}

/// Memory that libhdf5 is given in place of bytes that the server will write. Writes from it are recorded
/// rather than made.
#[derive(Default)]
struct Placeholder {
    memory: Range<usize>,
    writes: Vec<(u64, usize)>,
}

/// Zeros that take no memory, as they cannot be written to.
pub struct Blank(*mut libc::c_void, usize);

impl Blank {
    pub fn new(len: usize) -> Result<Self> {
        let flags = libc::MAP_PRIVATE | libc::MAP_ANONYMOUS | libc::MAP_NORESERVE;
        // SAFETY: the kernel chooses the place, so no other memory is affected.
        match unsafe { libc::mmap(null_mut(), len, libc::PROT_READ, flags, -1, 0) } {
            libc::MAP_FAILED => Err(Error::io(format!("it claims {len} bytes"))),
            start => Ok(Self(start, len)),
        }
    }

    pub fn as_ptr(&self) -> *const libc::c_void {
        self.0
    }
}

impl Drop for Blank {
    fn drop(&mut self) {
        // SAFETY: this is the mapping that `new` made, and nothing borrows it any more.
        unsafe { libc::munmap(self.0, self.1) };
    }
}

impl CopyOutput {
    /// `file` is empty.
    pub fn new(file: fs::File) -> Result<Self> {
        let stamp = file.metadata()?.into();
        Ok(Self(Arc::new(Shared {
            file,
            stamp,
            len: 0.into(),
            failure: OnceLock::new(),
            placeholder: Mutex::default(),
        })))
    }

    /// Fails once any write has.
    pub fn check(&self) -> Result<()> {
        self.0.failure.get().cloned().map_or(Ok(()), Err)
    }

    /// Runs `write` on the first `len` bytes of `blank`, and returns the offset at which libhdf5 would store
    /// them. They are not written.
    pub fn find_offset(&self, blank: &Blank, len: usize, write: impl FnOnce() -> Result<()>) -> Result<u64> {
        let start = blank.0.addr();
        self.0.placeholder.lock().memory = start..start + blank.1;
        let outcome = write();
        let placeholder = std::mem::take(&mut *self.0.placeholder.lock());
        outcome?;
        match placeholder.writes[..] {
            [(offset, written)] if written == len => Ok(offset),
            _ => Err(Error::io("internal error: libhdf5 did not write data as it was given")),
        }
    }

    fn change(&self, change: impl FnOnce(&fs::File) -> std::io::Result<()>) {
        if self.check().is_ok()
            && let Err(error) = change(&self.0.file)
        {
            self.0.failure.get_or_init(|| Error::from(error).about("cannot write the copy"));
        }
    }
}

impl Opener for CopyOutput {
    fn open(&self, _: &Path) -> Result<Arc<VfdFile>> {
        Ok(Arc::new(VfdFile::new(self.clone(), None)))
    }

    fn salvages(&self) -> bool {
        false
    }
}

impl Source for CopyOutput {
    fn read(&self, offset: u64, out: &mut [u8]) -> Result<usize> {
        self.check()?;
        let mut done = 0;
        while done < out.len() {
            match self.0.file.read_at(&mut out[done..], offset + done as u64)? {
                0 => break,
                count => done += count,
            }
        }
        out[done..].fill(0);
        Ok(done)
    }

    fn len(&self) -> u64 {
        self.0.len.load(Relaxed)
    }

    fn version(&self) -> Stamp {
        self.0.stamp
    }

    fn is_written(&self) -> bool {
        true
    }

    fn write(&self, offset: u64, data: &[u8]) {
        self.0.len.fetch_max(offset + data.len() as u64, Relaxed);
        let mut placeholder = self.0.placeholder.lock();
        match placeholder.memory.contains(&data.as_ptr().addr()) {
            true => placeholder.writes.push((offset, data.len())),
            false => self.change(|file| file.write_all_at(data, offset)),
        }
    }

    fn set_len(&self, len: u64) {
        self.0.len.store(len, Relaxed);
        self.change(|file| file.set_len(len));
    }
}
