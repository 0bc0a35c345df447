//! The least that a FUSE file system can cost: `floor FOLDER MOUNTPOINT` serves a copy of the folder from memory.
//!
//! It has nothing to look up, decode or check, and lets the kernel keep every answer for good. It spares the kernel
//! the requests that h5fs spares it, and never sleeps between them. `scripts/bench floors` runs jobs on it.

use std::collections::HashMap;
use std::ffi::{OsStr, OsString};
use std::io::Read;
use std::os::fd::{AsFd, OwnedFd};
use std::path::Path;
use std::sync::{Arc, OnceLock};
use std::time::{Duration, Instant, SystemTime};
use std::{env, fs, io};

use fuser::*;
use memmap2::{Advice, MmapMut};
use nix::poll::{PollFd, PollFlags, PollTimeout, poll};

const FOR_GOOD: Duration = Duration::from_secs(86_400);
/// A file up to this size goes into the page cache as it is opened, and a larger one bypasses that cache.
const MAX_CACHED: usize = 16 << 20;
/// Into its first page. On some CPUs the kernel copies slowly between buffers that have nearly the same.
const OFFSET: usize = 2048;
const MAX_SPIN: Duration = Duration::from_millis(1);

/// A file or a directory. Its inode number is its position plus one.
#[derive(Default)]
struct Node {
    bytes: Option<&'static [u8]>,
    listing: Vec<(OsString, INodeNo)>,
    by_name: HashMap<OsString, INodeNo>,
}

#[derive(Default)]
struct Floor {
    nodes: Vec<Node>,
    kernel: Arc<OnceLock<(Notifier, OwnedFd)>>,
}

/// A large file goes into huge pages, which the kernel pins faster.
fn read(path: &Path) -> io::Result<&'static [u8]> {
    let len = path.metadata()?.len() as usize;
    if len <= MAX_CACHED {
        return Ok(fs::read(path)?.leak());
    }
    let memory = Box::leak(Box::new(MmapMut::map_anon(OFFSET + len)?));
    let _ = memory.advise(Advice::HugePage);
    let bytes = &mut memory[OFFSET..];
    fs::File::open(path)?.read_exact(bytes)?;
    Ok(bytes)
}

impl Floor {
    fn load(&mut self, path: &Path) -> io::Result<INodeNo> {
        let position = self.nodes.len();
        let bytes = path.is_file().then(|| read(path)).transpose()?;
        self.nodes.push(Node { bytes, ..Node::default() });
        if path.is_dir() {
            for entry in fs::read_dir(path)? {
                let entry = entry?;
                let child = self.load(&entry.path())?;
                self.nodes[position].listing.push((entry.file_name(), child));
                self.nodes[position].by_name.insert(entry.file_name(), child);
            }
        }
        Ok(INodeNo(position as u64 + 1))
    }

    fn node(&self, inode: INodeNo) -> &Node {
        &self.nodes[inode.0 as usize - 1]
    }

    fn bytes(&self, inode: INodeNo) -> &[u8] {
        self.node(inode).bytes.unwrap_or_default()
    }

    fn attributes(&self, inode: INodeNo) -> FileAttr {
        let time = SystemTime::UNIX_EPOCH;
        FileAttr {
            ino: inode,
            size: self.bytes(inode).len() as u64,
            blocks: self.bytes(inode).len().div_ceil(512) as u64,
            atime: time,
            mtime: time,
            ctime: time,
            crtime: time,
            kind: if self.node(inode).bytes.is_some() { FileType::RegularFile } else { FileType::Directory },
            perm: 0o755,
            nlink: 1,
            uid: 0,
            gid: 0,
            rdev: 0,
            blksize: 1 << 20,
            flags: 0,
        }
    }

    /// Stays awake until the next request, as waking a core can take longer than answering.
    fn spin(&self) {
        let Some((_, connection)) = self.kernel.get() else { return };
        let is_idle =
            || poll(&mut [PollFd::new(connection.as_fd(), PollFlags::POLLIN)], PollTimeout::ZERO) == Ok(0);
        let start = Instant::now();
        while is_idle() && start.elapsed() < MAX_SPIN {
            std::thread::yield_now();
        }
    }
}

impl Filesystem for Floor {
    fn init(&mut self, _: &Request, config: &mut KernelConfig) -> io::Result<()> {
        let _ = config.add_capabilities(InitFlags::FUSE_DO_READDIRPLUS);
        Ok(())
    }

    fn lookup(&self, _: &Request, parent: INodeNo, name: &OsStr, reply: ReplyEntry) {
        match self.node(parent).by_name.get(name) {
            Some(&inode) => reply.entry(&FOR_GOOD, &self.attributes(inode), Generation(0)),
            None => reply.error(Errno::ENOENT),
        }
        self.spin();
    }

    fn getattr(&self, _: &Request, inode: INodeNo, _: Option<FileHandle>, reply: ReplyAttr) {
        reply.attr(&FOR_GOOD, &self.attributes(inode));
        self.spin();
    }

    fn readdirplus(
        &self,
        _: &Request,
        inode: INodeNo,
        _: FileHandle,
        offset: u64,
        mut reply: ReplyDirectoryPlus,
    ) {
        let rest = self.node(inode).listing.get(offset as usize..).unwrap_or_default();
        for ((name, child), next) in rest.iter().zip(offset + 1..) {
            if reply.add(*child, next, name, &FOR_GOOD, &self.attributes(*child), Generation(0)) {
                break;
            }
        }
        reply.ok();
        self.spin();
    }

    fn open(&self, _: &Request, inode: INodeNo, _: OpenFlags, _: bool, reply: ReplyOpen) {
        let bytes = self.bytes(inode);
        let is_cached = bytes.len() <= MAX_CACHED
            && self.kernel.get().is_some_and(|(notifier, _)| notifier.store(inode, 0, bytes).is_ok());
        let caching = if is_cached { FopenFlags::FOPEN_KEEP_CACHE } else { FopenFlags::FOPEN_DIRECT_IO };
        reply.opened(FileHandle(0), caching | FopenFlags::FOPEN_NOFLUSH);
        self.spin();
    }

    fn read(
        &self,
        _: &Request,
        inode: INodeNo,
        _: FileHandle,
        offset: u64,
        size: u32,
        _: OpenFlags,
        _: Option<LockOwner>,
        reply: ReplyData,
    ) {
        let rest = self.bytes(inode).get(offset as usize..).unwrap_or_default();
        reply.data(&rest[..rest.len().min(size as usize)]);
        self.spin();
    }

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
        reply.error(Errno::ENOTTY);
        self.spin();
    }

    fn release(
        &self,
        _: &Request,
        _: INodeNo,
        _: FileHandle,
        _: OpenFlags,
        _: Option<LockOwner>,
        _: bool,
        reply: ReplyEmpty,
    ) {
        reply.ok();
        self.spin();
    }
}

fn main() -> io::Result<()> {
    let [_, folder, point] = &env::args_os().collect::<Vec<_>>()[..] else {
        return Err(io::Error::other("usage: floor FOLDER MOUNTPOINT"));
    };
    let mut floor = Floor::default();
    floor.load(folder.as_ref())?;
    let kernel = floor.kernel.clone();
    let mut config = Config::default();
    config.mount_options = vec![MountOption::RO];
    let session = Session::new(floor, point, &config)?;
    let _ = kernel.set((session.notifier(), session.as_fd().try_clone_to_owned()?));
    println!("mounted");
    session.run()
}
