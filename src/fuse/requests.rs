//! One method for each request of the kernel. Each only translates, and logs a failure once.

use std::ffi::OsStr;
use std::io::{self, IoSlice};
use std::os::unix::ffi::OsStrExt;
use std::path::Path;
use std::sync::Arc;
use std::time::SystemTime;

use fuser::*;

use super::rota::Rota;
use super::translate::{attributes, guarded, kind, open_flags, ttl};
use super::{OUTCOME_XATTR, Options};
use crate::error::{Error, Result};
use crate::vfs::{Expect, Handle, Inode, Opening, Stat, Vfs, Writing};

pub struct Adapter {
    vfs: Arc<Vfs>,
    options: Options,
    outcome: String,
    maps_direct: bool,
    rota: Arc<Rota>,
}

/// Sends `$reply` the error of a failed request, or else evaluates to its result.
macro_rules! or_reply {
    ($reply:ident, $outcome:expr) => {
        match $outcome {
            Ok(value) => value,
            Err(errno) => return $reply.error(errno),
        }
    };
}

fn opening(flags: i32) -> Opening {
    Opening {
        write: flags & libc::O_ACCMODE != libc::O_RDONLY,
        append: flags & libc::O_APPEND != 0,
        truncate: flags & libc::O_TRUNC != 0,
    }
}

fn send_xattr(reply: ReplyXattr, size: u32, value: &[u8]) {
    match size as usize {
        0 => reply.size(value.len() as u32),
        room if room < value.len() => reply.error(Errno::ERANGE),
        _ => reply.data(value),
    }
}

impl Adapter {
    pub fn new(vfs: Arc<Vfs>, options: Options, outcome: String) -> Self {
        Self { vfs, options, outcome, maps_direct: false, rota: Arc::default() }
    }

    /// Runs a request on an inode, or on a name in it.
    fn run<T>(
        &self,
        ino: INodeNo,
        name: Option<&OsStr>,
        request: impl FnOnce(&Vfs, Inode) -> Result<T>,
    ) -> std::result::Result<T, Errno> {
        self.rota.recall();
        self.attempt(ino, name, request)
    }

    fn attempt<T>(
        &self,
        ino: INodeNo,
        name: Option<&OsStr>,
        request: impl FnOnce(&Vfs, Inode) -> Result<T>,
    ) -> std::result::Result<T, Errno> {
        guarded(&self.vfs, || request(&self.vfs, Inode(ino.0))).map_err(|error| {
            if !error.is_quiet() {
                let level = if error.errno() == libc::EIO { log::Level::Error } else { log::Level::Warn };
                log::log!(level, "{}: {error}", self.vfs.path(Inode(ino.0), name.map(OsStr::as_bytes)));
            }
            Errno::from_i32(error.errno())
        })
    }

    fn entry(
        &self,
        parent: INodeNo,
        name: &OsStr,
        reply: ReplyEntry,
        request: impl FnOnce(&Vfs, Inode, &[u8]) -> Result<Stat>,
    ) {
        let stat = or_reply!(
            reply,
            self.run(parent, Some(name), |vfs, parent| request(vfs, parent, name.as_bytes()))
        );
        reply.entry(&ttl(&stat), &attributes(&stat, &self.options), Generation(0));
    }

    fn empty(
        &self,
        ino: INodeNo,
        name: Option<&OsStr>,
        reply: ReplyEmpty,
        request: impl FnOnce(&Vfs, Inode) -> Result<()>,
    ) {
        or_reply!(reply, self.run(ino, name, request));
        reply.ok();
    }
}

impl Filesystem for Adapter {
    fn init(&mut self, _: &Request, config: &mut KernelConfig) -> io::Result<()> {
        for wanted in [
            InitFlags::FUSE_DO_READDIRPLUS,
            InitFlags::FUSE_READDIRPLUS_AUTO,
            InitFlags::FUSE_PARALLEL_DIROPS,
            InitFlags::FUSE_AUTO_INVAL_DATA,
            // Otherwise O_TRUNC comes as a truncation that names no open file to stage it in.
            InitFlags::FUSE_ATOMIC_O_TRUNC,
            // Spares a request for security.capability before every write.
            InitFlags::FUSE_HANDLE_KILLPRIV_V2,
        ] {
            let _ = config.add_capabilities(wanted);
        }
        self.maps_direct = !self.options.kernel_cache
            && config.add_capabilities(InitFlags::FUSE_DIRECT_IO_ALLOW_MMAP).is_ok();
        Ok(())
    }

    fn lookup(&self, request: &Request, parent: INodeNo, name: &OsStr, reply: ReplyEntry) {
        self.entry(parent, name, reply, |vfs, parent, name| vfs.lookup(parent, name, request.pid()));
    }

    fn forget(&self, _: &Request, ino: INodeNo, lookups: u64) {
        self.vfs.forget(Inode(ino.0), lookups);
    }

    fn getattr(&self, _: &Request, ino: INodeNo, _: Option<FileHandle>, reply: ReplyAttr) {
        let stat = or_reply!(reply, self.run(ino, None, Vfs::stat));
        reply.attr(&ttl(&stat), &attributes(&stat, &self.options));
    }

    /// Modes, owners and times are accepted and not stored.
    fn setattr(
        &self,
        _: &Request,
        ino: INodeNo,
        _mode: Option<u32>,
        _uid: Option<u32>,
        _gid: Option<u32>,
        size: Option<u64>,
        _atime: Option<TimeOrNow>,
        mtime: Option<TimeOrNow>,
        _ctime: Option<SystemTime>,
        fh: Option<FileHandle>,
        _crtime: Option<SystemTime>,
        _chgtime: Option<SystemTime>,
        _bkuptime: Option<SystemTime>,
        _: Option<BsdFileFlags>,
        _kill_suid_gid: bool,
        reply: ReplyAttr,
    ) {
        let change = |vfs: &Vfs, inode| {
            size.map_or(Ok(()), |size| vfs.truncate(inode, fh.map(|fh| Handle(fh.0)), size))?;
            if matches!(mtime, Some(TimeOrNow::SpecificTime(_))) {
                vfs.mark_as_copy(inode)?;
            }
            vfs.stat(inode)
        };
        let stat = or_reply!(reply, self.run(ino, None, change));
        reply.attr(&ttl(&stat), &attributes(&stat, &self.options));
    }

    fn readlink(&self, _: &Request, ino: INodeNo, reply: ReplyData) {
        let text = or_reply!(reply, self.run(ino, None, Vfs::readlink));
        reply.data(&text);
    }

    fn mknod(
        &self,
        _: &Request,
        parent: INodeNo,
        name: &OsStr,
        mode: u32,
        _: u32,
        _: u32,
        _: Owner,
        reply: ReplyEntry,
    ) {
        self.entry(parent, name, reply, |vfs, parent, name| match mode & libc::S_IFMT {
            libc::S_IFREG => vfs.make_file(parent, name),
            _ => Err(Error::refused("HDF5 cannot hold devices, sockets or FIFOs")),
        });
    }

    fn mkdir(&self, _: &Request, parent: INodeNo, name: &OsStr, _: u32, _: u32, _: Owner, reply: ReplyEntry) {
        self.entry(parent, name, reply, Vfs::make_directory);
    }

    fn unlink(&self, request: &Request, parent: INodeNo, name: &OsStr, reply: ReplyEmpty) {
        self.empty(parent, Some(name), reply, |vfs, parent| {
            vfs.unlink(parent, name.as_bytes(), request.pid())
        });
    }

    fn rmdir(&self, _: &Request, parent: INodeNo, name: &OsStr, reply: ReplyEmpty) {
        self.empty(parent, Some(name), reply, |vfs, parent| vfs.remove_directory(parent, name.as_bytes()));
    }

    fn symlink(
        &self,
        _: &Request,
        parent: INodeNo,
        name: &OsStr,
        target: &Path,
        _: Owner,
        reply: ReplyEntry,
    ) {
        self.entry(parent, name, reply, |vfs, parent, name| {
            vfs.symlink(parent, name, target.as_os_str().as_bytes())
        });
    }

    fn rename(
        &self,
        request: &Request,
        parent: INodeNo,
        name: &OsStr,
        new_parent: INodeNo,
        new_name: &OsStr,
        flags: RenameFlags,
        _: Option<Owner>,
        reply: ReplyEmpty,
    ) {
        if !(flags - RenameFlags::RENAME_NOREPLACE).is_empty() {
            return reply.error(Errno::EINVAL);
        }
        let to = (Inode(new_parent.0), new_name.as_bytes());
        self.empty(parent, Some(name), reply, |vfs, parent| {
            let renamed = vfs.rename((parent, name.as_bytes()), to, flags.is_empty(), request.pid());
            renamed.map_err(|error| {
                if error.is_quiet() {
                    error
                } else {
                    error.about(format_args!("to {}", vfs.path(to.0, Some(to.1))))
                }
            })
        });
    }

    fn link(&self, _: &Request, ino: INodeNo, parent: INodeNo, name: &OsStr, reply: ReplyEntry) {
        self.entry(parent, name, reply, |vfs, parent, name| vfs.link(Inode(ino.0), parent, name));
    }

    fn open(&self, _: &Request, ino: INodeNo, flags: OpenFlags, _kill_suid_gid: bool, reply: ReplyOpen) {
        let opened = or_reply!(reply, self.run(ino, None, |vfs, inode| vfs.open(inode, opening(flags.0))));
        reply.opened(
            FileHandle(opened.handle.0),
            open_flags(&opened, self.maps_direct, flags.0 & libc::O_ACCMODE),
        );
    }

    fn create(
        &self,
        request: &Request,
        parent: INodeNo,
        name: &OsStr,
        _mode: u32,
        _umask: u32,
        flags: i32,
        _kill_suid_gid: bool,
        _: Owner,
        reply: ReplyCreate,
    ) {
        let create = |vfs: &Vfs, parent| vfs.create(parent, name.as_bytes(), opening(flags), request.pid());
        let (stat, opened) = or_reply!(reply, self.run(parent, Some(name), create));
        let flags = open_flags(&opened, self.maps_direct, flags & libc::O_ACCMODE);
        reply.created(
            &ttl(&stat),
            &attributes(&stat, &self.options),
            Generation(0),
            FileHandle(opened.handle.0),
            flags,
        );
    }

    fn read(
        &self,
        request: &Request,
        ino: INodeNo,
        fh: FileHandle,
        offset: u64,
        size: u32,
        _: OpenFlags,
        owner: Option<LockOwner>,
        reply: ReplyData,
    ) {
        // The kernel names a lock owner only for a read that bypasses the page cache.
        let direct = owner.is_some();
        let read = |vfs: &Vfs, _| vfs.read(Handle(fh.0), offset, size as usize, direct);
        let outcome = match direct {
            true => self.rota.read(request.pid(), || self.attempt(ino, None, read)),
            false => self.run(ino, None, read),
        };
        let pieces = or_reply!(reply, outcome);
        reply.data_vectored(&pieces.iter().map(|piece| IoSlice::new(piece)).collect::<Vec<_>>());
        drop(pieces);
        self.rota.rest();
    }

    fn write(
        &self,
        request: &Request,
        ino: INodeNo,
        fh: FileHandle,
        offset: u64,
        data: &[u8],
        flags: WriteFlags,
        open_flags: OpenFlags,
        _: Option<LockOwner>,
        reply: ReplyWrite,
    ) {
        let how = Writing {
            is_mapped: flags.contains(WriteFlags::FUSE_WRITE_CACHE),
            // O_SYNC includes this bit. The kernel sends no fsync after a write that bypasses its cache.
            is_synchronous: open_flags.0 & libc::O_DSYNC != 0,
            thread: request.pid(),
        };
        or_reply!(reply, self.run(ino, None, |vfs, _| vfs.write(Handle(fh.0), offset, data, how)));
        reply.written(data.len() as u32);
    }

    fn flush(&self, request: &Request, ino: INodeNo, fh: FileHandle, _: LockOwner, reply: ReplyEmpty) {
        self.empty(ino, None, reply, |vfs, _| vfs.flush(Handle(fh.0), request.pid()));
    }

    fn release(
        &self,
        _: &Request,
        ino: INodeNo,
        fh: FileHandle,
        _: OpenFlags,
        _: Option<LockOwner>,
        _: bool,
        reply: ReplyEmpty,
    ) {
        self.empty(ino, None, reply, |vfs, _| {
            vfs.release(Handle(fh.0));
            Ok(())
        });
    }

    fn fsync(&self, _: &Request, ino: INodeNo, fh: FileHandle, _: bool, reply: ReplyEmpty) {
        self.empty(ino, None, reply, |vfs, _| vfs.fsync(Handle(fh.0)));
    }

    fn fallocate(
        &self,
        _: &Request,
        ino: INodeNo,
        fh: FileHandle,
        offset: u64,
        length: u64,
        mode: i32,
        reply: ReplyEmpty,
    ) {
        self.empty(ino, None, reply, |vfs, _| match mode {
            0 => vfs.allocate(Handle(fh.0), offset.saturating_add(length)),
            _ => Err(Error::quiet(libc::EOPNOTSUPP)),
        });
    }

    fn opendir(&self, _: &Request, ino: INodeNo, _: OpenFlags, reply: ReplyOpen) {
        let handle = or_reply!(reply, self.run(ino, None, Vfs::open_directory));
        reply.opened(FileHandle(handle.0), FopenFlags::empty());
    }

    fn readdir(&self, _: &Request, ino: INodeNo, fh: FileHandle, offset: u64, mut reply: ReplyDirectory) {
        let listed = self.run(ino, None, |vfs, _| {
            vfs.read_directory(Handle(fh.0), offset, false, |entry| {
                !reply.add(
                    INodeNo(entry.stat.inode.0),
                    entry.next,
                    kind(entry.stat.kind),
                    OsStr::from_bytes(entry.name),
                )
            })
        });
        or_reply!(reply, listed);
        reply.ok();
    }

    fn readdirplus(
        &self,
        _: &Request,
        ino: INodeNo,
        fh: FileHandle,
        offset: u64,
        mut reply: ReplyDirectoryPlus,
    ) {
        let listed = self.run(ino, None, |vfs, _| {
            vfs.read_directory(Handle(fh.0), offset, true, |entry| {
                let attributes = attributes(&entry.stat, &self.options);
                !reply.add(
                    attributes.ino,
                    entry.next,
                    OsStr::from_bytes(entry.name),
                    &ttl(&entry.stat),
                    &attributes,
                    Generation(0),
                )
            })
        });
        or_reply!(reply, listed);
        reply.ok();
    }

    fn releasedir(&self, _: &Request, _: INodeNo, fh: FileHandle, _: OpenFlags, reply: ReplyEmpty) {
        self.vfs.release_directory(Handle(fh.0));
        reply.ok();
    }

    fn fsyncdir(&self, _: &Request, ino: INodeNo, _: FileHandle, _: bool, reply: ReplyEmpty) {
        self.empty(ino, None, reply, Vfs::sync_directory);
    }

    fn statfs(&self, _: &Request, ino: INodeNo, reply: ReplyStatfs) {
        const BLOCK: u64 = 4096;
        let (used, free) = or_reply!(reply, self.run(ino, None, |vfs, _| vfs.space()));
        // No count of inodes: there is no limit, and counting objects would read the whole file.
        reply.statfs(
            used.div_ceil(BLOCK) + free / BLOCK,
            free / BLOCK,
            free / BLOCK,
            0,
            0,
            BLOCK as u32,
            255,
            BLOCK as u32,
        );
    }

    fn setxattr(
        &self,
        request: &Request,
        ino: INodeNo,
        name: &OsStr,
        value: &[u8],
        flags: i32,
        _: u32,
        reply: ReplyEmpty,
    ) {
        let expect = match flags {
            _ if flags & libc::XATTR_REPLACE != 0 => Expect::Present,
            _ if flags & libc::XATTR_CREATE != 0 => Expect::Absent,
            _ => Expect::Anything,
        };
        self.empty(ino, None, reply, |vfs, inode| {
            vfs.set_xattr(inode, name.as_bytes(), value, expect, request.pid())
        });
    }

    fn getxattr(&self, _: &Request, ino: INodeNo, name: &OsStr, size: u32, reply: ReplyXattr) {
        if ino == INodeNo::ROOT && name == OUTCOME_XATTR {
            return send_xattr(reply, size, self.outcome.as_bytes());
        }
        let value = or_reply!(reply, self.run(ino, None, |vfs, inode| vfs.get_xattr(inode, name.as_bytes())));
        send_xattr(reply, size, &value);
    }

    fn listxattr(&self, _: &Request, ino: INodeNo, size: u32, reply: ReplyXattr) {
        let names = or_reply!(reply, self.run(ino, None, Vfs::list_xattrs));
        send_xattr(reply, size, &names);
    }

    fn removexattr(&self, _: &Request, ino: INodeNo, name: &OsStr, reply: ReplyEmpty) {
        self.empty(ino, None, reply, |vfs, inode| vfs.remove_xattr(inode, name.as_bytes()));
    }
}
