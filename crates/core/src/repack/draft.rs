//! The new file until it is whole. However the program ends, nothing is left of an unfinished one.
//!
//! The draft has no name where the file system allows that. Elsewhere, and for a moment before it replaces
//! another file, it has a hidden one. A cleanup process waits for h5fs to end, and then removes that name.

use std::fs::{self, File, Permissions};
use std::hash::{BuildHasher, RandomState};
use std::io::{self, ErrorKind, PipeWriter, Read};
use std::os::unix::fs::{FileExt, MetadataExt, OpenOptionsExt, PermissionsExt, fchown};
use std::path::{Path, PathBuf};
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

use nix::sys::signal::SigSet;
use nix::sys::wait::waitpid;
use nix::unistd::{ForkResult, Pid, dup2_stdin, fork, setsid};
use xattr::FileExt as _;

use h5fs_base::error::{Error, Result};
use h5fs_base::platform::{files, processes, tmpfile};
use h5fs_base::read_access::ReadAccess;

/// Write-back is started each time this many bytes are written, which leaves little for the last fsync.
const WRITE_BACK_STEP: u64 = 8 << 20;
/// The draft's mode until it is whole. The worker reopens it, so its owner has to be allowed to write.
const PRIVATE: u32 = 0o600;
const ACCESS_LIST: &str = "system.posix_acl_access";

pub struct Draft {
    file: File,
    path: PathBuf,
    hidden: PathBuf,
    is_named: bool,
    replaces: bool,
    mode: u32,
    written: AtomicU64,
    _cleaner: Cleaner,
}

fn cannot_write(error: io::Error) -> Error {
    Error::from(error).about("cannot write the copy")
}

impl Draft {
    /// For a new file at `path`. The umask applies to `mode`.
    pub fn new(path: &Path, mode: u32) -> Result<Self> {
        let folder = path.parent().unwrap_or(path);
        let hidden = folder.join(format!(".h5fs-repack-{:016x}", RandomState::new().hash_one(path)));
        let cleaner = Cleaner::start(&hidden)?;
        let unnamed = tmpfile::create_unnamed(folder, mode);
        let is_named = unnamed.is_err();
        let file = unnamed
            .or_else(|_| File::options().read(true).write(true).create_new(true).mode(mode).open(&hidden))
            .map_err(|error| Error::from(error).about("cannot make a file in its folder"))?;
        let mode = file.metadata()?.mode();
        // FAT and some network file systems have no modes.
        let _ = file.set_permissions(Permissions::from_mode(PRIVATE));
        Ok(Self {
            file,
            path: path.to_owned(),
            hidden,
            is_named,
            replaces: false,
            mode,
            written: 0.into(),
            _cleaner: cleaner,
        })
    }

    /// To replace `old`, whose owner, mode and extended attributes it takes.
    pub fn in_place_of(path: &Path, old: &File) -> Result<Self> {
        let wanted = old.metadata()?;
        let draft = Self { replaces: true, mode: wanted.mode(), ..Self::new(path, PRIVATE)? };
        let own = draft.file.metadata()?;
        if (own.uid(), own.gid()) != (wanted.uid(), wanted.gid()) {
            fchown(&draft.file, Some(wanted.uid()), Some(wanted.gid())).map_err(|_| {
                Error::refused("a copy cannot be given its owner and group; write the copy to a new name")
            })?;
        }
        // The draft may have inherited an ACL from its folder that the old file did not have.
        let _ = draft.file.remove_xattr(ACCESS_LIST);
        for name in old.list_xattr().into_iter().flatten() {
            let copied = old
                .get_xattr(&name)
                .and_then(|value| draft.file.set_xattr(&name, &value.unwrap_or_default()));
            // Other xattrs may fail to copy. They are the system's own, such as security labels and Lustre's
            // layout.
            if name.as_encoded_bytes().starts_with(b"user.") || name == ACCESS_LIST {
                copied.map_err(|error| {
                    Error::from(error).about(format_args!("its xattr {}", name.display()))
                })?;
            }
        }
        Ok(draft)
    }

    /// Keeps out those who lack `access`.
    pub fn limit_readers(&mut self, access: ReadAccess) -> Result<()> {
        self.mode &= !0o777 | access.mask(self.file.metadata()?.gid());
        Ok(())
    }

    pub fn path_for_worker(&self) -> PathBuf {
        files::path_for_others(&self.file).into()
    }

    pub fn folder(&self) -> &Path {
        self.path.parent().unwrap_or(&self.path)
    }

    pub fn write(&self, offset: u64, bytes: &[u8]) -> Result<()> {
        self.file.write_all_at(bytes, offset).map_err(cannot_write)?;
        let before = self.written.fetch_add(bytes.len() as u64, Relaxed);
        if before % WRITE_BACK_STEP + bytes.len() as u64 >= WRITE_BACK_STEP {
            files::start_writeback(&self.file);
        }
        Ok(())
    }

    /// As [`write`](Self::write), but zeros over zeros are left out, so that a sparse file stays one.
    pub fn write_sparsely(&self, offset: u64, bytes: &[u8]) -> Result<()> {
        let is_blank = |bytes: &[u8]| bytes.chunks(4096).all(|page| *page == [0; 4096][..page.len()]);
        if is_blank(bytes) {
            let mut present = vec![0; bytes.len()];
            // Bytes past the end will be zeros, once the worker has given the file its length.
            let inside = self.file.metadata()?.len().saturating_sub(offset).min(bytes.len() as u64);
            self.file.read_exact_at(&mut present[..inside as usize], offset)?;
            if is_blank(&present) {
                return Ok(());
            }
        }
        self.write(offset, bytes)
    }

    /// Appends `bytes` zeros to the draft, and returns where they start.
    pub fn extend(&self, bytes: u64) -> Result<u64> {
        let len = self.file.metadata()?.len();
        self.file.set_len(len + bytes).map_err(cannot_write).map(|()| len)
    }

    /// Sets the draft's final mode, and waits until it is on the disk. Returns its size.
    pub fn complete(&self) -> Result<u64> {
        let metadata = self.file.metadata()?;
        if metadata.mode() != self.mode {
            self.file.set_permissions(Permissions::from_mode(self.mode)).map_err(cannot_write)?;
        }
        self.file.sync_all().map_err(cannot_write)?;
        Ok(metadata.len())
    }

    /// Gives the draft its final name, atomically.
    pub fn publish(&self) -> Result<()> {
        match (self.replaces, self.is_named) {
            (false, false) => tmpfile::give_name(&self.file, &self.path)?,
            (true, false) => {
                tmpfile::give_name(&self.file, &self.hidden)?;
                fs::rename(&self.hidden, &self.path)?;
            }
            // Unlike a rename, a link never replaces a file. The cleanup process removes the hidden name.
            (false, true) if fs::hard_link(&self.hidden, &self.path).is_ok() => {}
            (false, true) if self.path.symlink_metadata().is_ok() => {
                return Err(nix::errno::Errno::EEXIST.into());
            }
            (_, true) => fs::rename(&self.hidden, &self.path)?,
        }
        // Two failures are harmless: a folder that may not be read cannot be synced, and some file systems
        // sync no folders.
        match File::open(self.folder()).and_then(|folder| folder.sync_all()) {
            Err(error) if !matches!(error.kind(), ErrorKind::PermissionDenied | ErrorKind::InvalidInput) => {
                Err(Error::from(error).about("the copy has its name, but its folder cannot be synced"))
            }
            _ => Ok(()),
        }
    }
}

/// A child process that removes a name once its pipe is closed, which happens even if this process is killed.
struct Cleaner {
    process: Pid,
    pipe: Option<PipeWriter>,
}

impl Cleaner {
    fn start(name: &Path) -> Result<Self> {
        let (waiting, pipe) = io::pipe()?;
        // SAFETY: the process has one thread, so the child is a whole copy.
        match unsafe { fork() }? {
            ForkResult::Parent { child } => Ok(Self { process: child, pipe: Some(pipe) }),
            ForkResult::Child => {
                // Signals for the terminal's job, or for all that are named h5fs, are not for this process.
                let _ = SigSet::all().thread_block();
                let _ = setsid();
                if dup2_stdin(&waiting).is_ok() {
                    // SAFETY: this never returns, so nothing that owns a descriptor is used or dropped again.
                    unsafe { processes::close_inherited() };
                    let _ = io::stdin().read_to_end(&mut Vec::new());
                    let _ = fs::remove_file(name);
                }
                // SAFETY: it ends the process, without running what its parent would at its exit.
                unsafe { libc::_exit(0) }
            }
        }
    }
}

impl Drop for Cleaner {
    fn drop(&mut self) {
        self.pipe = None;
        let _ = waitpid(self.process, None);
    }
}
