//! One method for each FUSE request. Each translates its arguments and passes a `Vfs` call to the server, as either a
//! read or a change.

use std::ffi::OsStr;
use std::io;
use std::os::unix::ffi::OsStrExt;
use std::path::Path;
use std::sync::Arc;
use std::time::SystemTime;

use fuser::*;

use super::OUTCOME_XATTR;
use super::listing::{Batch, PlusReply};
use super::replies::{OpenedDirectory, OpenedFile, Respond, Xattr};
use super::schedule::Waiting;
use super::server::{Server, Subject};
use super::translate::open_flags;
use h5fs_base::error::{Error, ErrorKind};
use h5fs_core::vfs::{Creation, Expect, Handle, Inode, NewStat, NewTime, OpenRequest, Vfs, WriteOrigin};

/// The kernel holds back reads for its page cache beyond this many. With its default of a dozen, that many
/// slow reads would keep every small file waiting.
const MAX_IN_BACKGROUND: u16 = 4096;

pub struct Adapter {
    pub server: Arc<Server>,
    pub outcome: String,
    /// Whether the kernel can map files that bypass its cache. `init` finds out.
    pub maps_direct: bool,
}

fn open_request(request: &Request, flags: i32) -> OpenRequest {
    OpenRequest {
        thread: request.pid(),
        exclusive: flags & libc::O_EXCL != 0,
        read: flags & libc::O_ACCMODE != libc::O_WRONLY,
        write: flags & libc::O_ACCMODE != libc::O_RDONLY,
        append: flags & libc::O_APPEND != 0,
        truncate: flags & libc::O_TRUNC != 0,
    }
}

impl Filesystem for Adapter {
    fn init(&mut self, _: &Request, config: &mut KernelConfig) -> io::Result<()> {
        for wanted in [
            InitFlags::FUSE_DO_READDIRPLUS,
            InitFlags::FUSE_PARALLEL_DIROPS,
            InitFlags::FUSE_AUTO_INVAL_DATA,
            // Otherwise O_TRUNC comes as a SETATTR with no file handle to stage it in.
            InitFlags::FUSE_ATOMIC_O_TRUNC,
            // Spares a request for security.capability before every write.
            InitFlags::FUSE_HANDLE_KILLPRIV_V2,
            // Shows whether a program makes an entry with a mode of its own, as those that copy do.
            InitFlags::FUSE_DONT_MASK,
        ] {
            let _ = config.add_capabilities(wanted);
        }
        if self.server.vfs.is_writable() {
            let _ = config.add_capabilities(InitFlags::FUSE_READDIRPLUS_AUTO);
        }
        let _ = config.set_max_background(MAX_IN_BACKGROUND);
        self.maps_direct = !self.server.options.kernel_cache
            && config.add_capabilities(InitFlags::FUSE_DIRECT_IO_ALLOW_MMAP).is_ok();
        Ok(())
    }

    /// Replying EAGAIN makes the interrupt come again, in case its request is a read that is not yet scheduled.
    fn interrupt(&self, _: &Request, request: RequestId) -> Result<(), Errno> {
        if self.server.reads.interrupt(request.0) { Ok(()) } else { Err(Errno::EAGAIN) }
    }

    fn lookup(&self, request: &Request, parent: INodeNo, name: &OsStr, reply: ReplyEntry) {
        let pid = request.pid();
        self.server.read(request, (parent, name), reply, move |vfs, at| vfs.lookup(at.inode, at.name(), pid));
    }

    fn forget(&self, _: &Request, ino: INodeNo, lookups: u64) {
        // Not `serve`, which could park this thread while the same request still has more inodes to forget.
        self.server.parking.busy_with(|| self.server.vfs.forget(Inode(ino.0), lookups));
    }

    fn getattr(&self, request: &Request, ino: INodeNo, _: Option<FileHandle>, reply: ReplyAttr) {
        self.server.read(request, ino, reply, |vfs, at| vfs.stat(at.inode));
    }

    /// Owners and times of access are accepted and not stored.
    fn setattr(
        &self,
        request: &Request,
        ino: INodeNo,
        mode: Option<u32>,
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
        if size.is_none() && mode.is_none() && mtime.is_none() {
            return self.getattr(request, ino, fh, reply);
        }
        let modified = mtime.map(|time| match time {
            TimeOrNow::SpecificTime(time) => NewTime::At(time),
            TimeOrNow::Now => NewTime::Now,
        });
        let new = NewStat { size, mode: mode.map(|mode| mode as u16), modified };
        let (handle, pid) = (fh.map(|fh| Handle(fh.0)), request.pid());
        self.server.change(ino, reply, move |vfs, at| vfs.set_stat(at.inode, handle, new, pid));
    }

    fn readlink(&self, request: &Request, ino: INodeNo, reply: ReplyData) {
        self.server.read(request, ino, reply, |vfs, at| vfs.readlink(at.inode));
    }

    fn mknod(
        &self,
        request: &Request,
        parent: INodeNo,
        name: &OsStr,
        mode: u32,
        umask: u32,
        _: u32,
        _: Owner,
        reply: ReplyEntry,
    ) {
        let by = Creation { thread: request.pid(), mode, umask };
        self.server.change((parent, name), reply, move |vfs, at| match mode & libc::S_IFMT {
            libc::S_IFREG => vfs.make_file(at.inode, at.name(), by),
            _ => Err(Error::refused("HDF5 cannot hold devices, sockets or FIFOs")),
        });
    }

    fn mkdir(
        &self,
        request: &Request,
        parent: INodeNo,
        name: &OsStr,
        mode: u32,
        umask: u32,
        _: Owner,
        reply: ReplyEntry,
    ) {
        let by = Creation { thread: request.pid(), mode, umask };
        self.server.change((parent, name), reply, move |vfs, at| vfs.make_directory(at.inode, at.name(), by));
    }

    fn unlink(&self, request: &Request, parent: INodeNo, name: &OsStr, reply: ReplyEmpty) {
        let pid = request.pid();
        self.server.change((parent, name), reply, move |vfs, at| vfs.unlink(at.inode, at.name(), pid));
    }

    fn rmdir(&self, request: &Request, parent: INodeNo, name: &OsStr, reply: ReplyEmpty) {
        let pid = request.pid();
        self.server
            .change((parent, name), reply, move |vfs, at| vfs.remove_directory(at.inode, at.name(), pid));
    }

    fn symlink(
        &self,
        request: &Request,
        parent: INodeNo,
        name: &OsStr,
        target: &Path,
        _: Owner,
        reply: ReplyEntry,
    ) {
        let (target, pid) = (target.as_os_str().as_bytes().to_vec(), request.pid());
        self.server
            .change((parent, name), reply, move |vfs, at| vfs.symlink(at.inode, at.name(), &target, pid));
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
        let to = Subject::from((new_parent, new_name));
        let pid = request.pid();
        self.server.change((parent, name), reply, move |vfs, from| {
            let renamed = vfs.rename((from.inode, from.name()), (to.inode, to.name()), flags.is_empty(), pid);
            renamed.map_err(|error| match error.is_quiet() {
                true => error,
                false => error.about(format_args!("to {}", vfs.path(to.inode, Some(to.name())))),
            })
        });
    }

    fn link(&self, request: &Request, ino: INodeNo, parent: INodeNo, name: &OsStr, reply: ReplyEntry) {
        let pid = request.pid();
        self.server
            .change((parent, name), reply, move |vfs, at| vfs.link(Inode(ino.0), at.inode, at.name(), pid));
    }

    fn open(&self, request: &Request, ino: INodeNo, flags: OpenFlags, _: bool, reply: ReplyOpen) {
        let maps_direct = self.maps_direct;
        let server = self.server.clone();
        let how = open_request(request, flags.0);
        let open = move |vfs: &Vfs, at: &Subject| {
            let mut opened = vfs.open(at.inode, how)?;
            if let Some(kernel) = server.kernel.get().filter(|_| !how.write)
                && let Some(size) = vfs.prepare_caching(&mut opened)
            {
                kernel.update_size(ino, size);
            }
            Ok(OpenedFile(opened.handle, open_flags(&opened, maps_direct, flags.0 & libc::O_ACCMODE)))
        };
        match how.write {
            true => self.server.change(ino, reply, open),
            false => self.server.read(request, ino, reply, open),
        }
    }

    fn create(
        &self,
        request: &Request,
        parent: INodeNo,
        name: &OsStr,
        mode: u32,
        umask: u32,
        flags: i32,
        _kill_suid_gid: bool,
        _: Owner,
        reply: ReplyCreate,
    ) {
        let maps_direct = self.maps_direct;
        let (how, by) = (open_request(request, flags), Creation { thread: request.pid(), mode, umask });
        self.server.change((parent, name), reply, move |vfs, at| {
            let (stat, opened) = vfs.create(at.inode, at.name(), how, by)?;
            Ok((stat, OpenedFile(opened.handle, open_flags(&opened, maps_direct, flags & libc::O_ACCMODE))))
        });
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
        let waiting = if direct { Waiting::InCall } else { Waiting::ForPages };
        let pid = request.pid();
        self.server.read_for(waiting, request, ino, reply, move |vfs, at| {
            if offset == 0 {
                vfs.note_read(at.inode, pid);
            }
            match direct {
                true => vfs.read(Handle(fh.0), offset, size as usize, true),
                false => vfs.read_pages(Handle(fh.0), offset, size as usize),
            }
        });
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
        let how = WriteOrigin {
            is_mapped: flags.contains(WriteFlags::FUSE_WRITE_CACHE),
            // O_SYNC includes this bit. The kernel sends no fsync after a write that bypasses its cache.
            is_synchronous: open_flags.0 & libc::O_DSYNC != 0,
            thread: request.pid(),
        };
        self.server.change_with(data, ino, reply, move |vfs, _, data| {
            vfs.write(Handle(fh.0), offset, data, how).map(|()| data.len())
        });
    }

    fn flush(&self, request: &Request, ino: INodeNo, fh: FileHandle, _: LockOwner, reply: ReplyEmpty) {
        let pid = request.pid();
        self.server.change(ino, reply, move |vfs, _| vfs.flush(Handle(fh.0), pid));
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
        self.server.change(ino, reply, move |vfs, _| {
            vfs.release(Handle(fh.0));
            Ok(())
        });
    }

    fn fsync(&self, _: &Request, ino: INodeNo, fh: FileHandle, _: bool, reply: ReplyEmpty) {
        self.server.change(ino, reply, move |vfs, _| vfs.fsync(Handle(fh.0)));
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
        self.server.change(ino, reply, move |vfs, _| match mode {
            0 => vfs.allocate(Handle(fh.0), offset.saturating_add(length)),
            _ => Err(Error::quiet(ErrorKind::NotImplemented)),
        });
    }

    fn opendir(&self, request: &Request, ino: INodeNo, _: OpenFlags, reply: ReplyOpen) {
        self.server.read(request, ino, reply, |vfs, at| vfs.open_directory(at.inode).map(OpenedDirectory));
    }

    fn readdir(&self, request: &Request, ino: INodeNo, fh: FileHandle, offset: u64, reply: ReplyDirectory) {
        let room = reply.remaining_capacity();
        self.server
            .read(request, ino, reply, move |vfs, _| Batch::read(vfs, Handle(fh.0), offset, room, false));
    }

    fn readdirplus(
        &self,
        request: &Request,
        ino: INodeNo,
        fh: FileHandle,
        offset: u64,
        reply: ReplyDirectoryPlus,
    ) {
        let room = reply.remaining_capacity();
        let Some(kernel) = self.server.kernel.get() else { return reply.error(Errno::ENOTCONN) };
        let reply = PlusReply { reply, request: request.request_id(), connection: kernel.connection.clone() };
        self.server
            .read(request, ino, reply, move |vfs, _| Batch::read(vfs, Handle(fh.0), offset, room, true));
    }

    fn releasedir(&self, _: &Request, _: INodeNo, fh: FileHandle, _: OpenFlags, reply: ReplyEmpty) {
        self.server.serve(|| {
            self.server.vfs.release_directory(Handle(fh.0));
            reply.ok();
        });
    }

    /// Always fails with ENOTTY. It is common: Python asks of each file that it opens whether it is a terminal.
    fn ioctl(
        &self,
        _: &Request,
        _: INodeNo,
        _: FileHandle,
        _: IoctlFlags,
        _: u32,
        _: &[u8],
        _: u32,
        reply: ReplyIoctl,
    ) {
        self.server.serve(|| {
            self.server.parking.mark_free();
            reply.error(Errno::ENOTTY);
        });
    }

    fn fsyncdir(&self, _: &Request, ino: INodeNo, _: FileHandle, _: bool, reply: ReplyEmpty) {
        self.server.change(ino, reply, |vfs, at| vfs.sync_directory(at.inode));
    }

    fn statfs(&self, request: &Request, ino: INodeNo, reply: ReplyStatfs) {
        self.server.read(request, ino, reply, |vfs, _| vfs.space());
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
        let name = name.as_bytes().to_vec();
        let pid = request.pid();
        self.server.change_with(value, ino, reply, move |vfs, at, value| {
            vfs.set_xattr(at.inode, &name, value, expect, pid)
        });
    }

    fn getxattr(&self, request: &Request, ino: INodeNo, name: &OsStr, room: u32, reply: ReplyXattr) {
        if ino == INodeNo::ROOT && name == OUTCOME_XATTR {
            return reply.send(Xattr { bytes: self.outcome.clone().into(), room }, &self.server.options);
        }
        let (name, pid) = (name.as_bytes().to_vec(), request.pid());
        self.server.read(request, ino, reply, move |vfs, at| {
            vfs.get_xattr(at.inode, &name, pid).map(|bytes| Xattr { bytes, room })
        });
    }

    fn listxattr(&self, request: &Request, ino: INodeNo, room: u32, reply: ReplyXattr) {
        self.server.read(request, ino, reply, move |vfs, at| {
            vfs.list_xattrs(at.inode).map(|bytes| Xattr { bytes, room })
        });
    }

    fn removexattr(&self, _: &Request, ino: INodeNo, name: &OsStr, reply: ReplyEmpty) {
        let name = name.as_bytes().to_vec();
        self.server.change(ino, reply, move |vfs, at| vfs.remove_xattr(at.inode, &name));
    }
}
