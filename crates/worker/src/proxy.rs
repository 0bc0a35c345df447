//! Files as a worker reaches them: through the server, which decides what may be opened and has the journal.

use std::collections::HashMap;
use std::path::{Path, PathBuf};
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::sync::{Arc, Weak};

use parking_lot::Mutex;

use super::memory;
use super::server_conn::ServerConn;
use h5fs_base::error::Result;
use h5fs_store::protocol::wire::{Notice, VfdInfo};
use h5fs_store::source::{FileIdentity, LocalFile, Opener, Source, SourceState, Stamp, VfdFile};

/// libhdf5 keeps all sources of some virtual datasets open. Past this many, the server reads for it.
const MAX_DESCRIPTORS: usize = 32;
/// What libhdf5 takes for each open file, most of it for its cache's table.
const MEMORY_FOR_A_FILE: u64 = 1 << 20;

/// The worker's side of one [`VfdSet`](h5fs_store::source::VfdSet).
pub struct ProxySet {
    server: Arc<ServerConn>,
    salvage: bool,
    pub state: Arc<SourceState>,
    open: Mutex<Open>,
}

#[derive(Default)]
struct Open {
    by_path: HashMap<PathBuf, Weak<VfdFile>>,
    /// libhdf5 sees two paths as one file only if they give the same `VfdFile`.
    by_identity: HashMap<FileIdentity, Weak<VfdFile>>,
}

impl ProxySet {
    pub fn new(server: Arc<ServerConn>, salvage: bool) -> Self {
        Self { server, salvage, state: Arc::default(), open: Mutex::default() }
    }

    pub fn open_vfds(&self) -> Vec<Arc<VfdFile>> {
        self.open.lock().by_identity.values().filter_map(Weak::upgrade).collect()
    }
}

impl Opener for ProxySet {
    fn open(&self, path: &Path) -> Result<Arc<VfdFile>> {
        let mut open = self.open.lock();
        if let Some(vfd) = open.by_path.get(path).and_then(Weak::upgrade) {
            return Ok(vfd);
        }
        if open.by_path.len() == open.by_path.capacity() || open.by_identity.len() == MAX_DESCRIPTORS {
            open.by_path.retain(|_, vfd| vfd.strong_count() > 0);
            open.by_identity.retain(|_, vfd| vfd.strong_count() > 0);
        }
        let wants_descriptor = open.by_identity.len() < MAX_DESCRIPTORS;
        let (info, descriptor) = self
            .server
            .ask::<Result<VfdInfo>>(&Notice::Open { path: path.into(), wants_descriptor }, &mut [])?;
        let VfdInfo { stamp, len, superblock, is_written, is_slow } = info?;
        memory::allow_more(MEMORY_FOR_A_FILE);
        let vfd = open.by_identity.get(&stamp.identity).and_then(Weak::upgrade).unwrap_or_else(|| {
            Arc::new(match descriptor {
                Some(file) => {
                    let source =
                        LocalFile::adopt(path, file.into(), stamp, superblock.as_ref(), self.state.clone());
                    VfdFile::new(source, superblock)
                }
                None => {
                    let grows = superblock.as_ref().is_some_and(|superblock| superblock.swmr);
                    let server = self.server.clone();
                    VfdFile::new(
                        ProxyFile { server, stamp, len: len.into(), grows, is_slow, is_written },
                        superblock,
                    )
                }
            })
        });
        open.by_identity.insert(stamp.identity, Arc::downgrade(&vfd));
        open.by_path.insert(path.to_owned(), Arc::downgrade(&vfd));
        Ok(vfd)
    }

    fn salvages(&self) -> bool {
        self.salvage
    }
}

/// A file whose every read and write the server serves.
struct ProxyFile {
    server: Arc<ServerConn>,
    stamp: Stamp,
    len: AtomicU64,
    /// Whether a SWMR writer may add to it.
    grows: bool,
    is_slow: bool,
    is_written: bool,
}

impl Source for ProxyFile {
    fn read(&self, offset: u64, out: &mut [u8]) -> Result<usize> {
        self.server.ask(&Notice::Read { vfd: self.stamp.identity, offset, len: out.len() }, out)?.0
    }

    fn len(&self) -> u64 {
        self.len.load(Relaxed)
    }

    fn present_len(&self) -> u64 {
        let ask = || self.server.ask(&Notice::PresentLen { vfd: self.stamp.identity }, &mut []).ok();
        self.grows.then(ask).flatten().map_or(self.len(), |answer| answer.0)
    }

    fn version(&self) -> Stamp {
        self.stamp
    }

    fn is_slow(&self) -> bool {
        self.is_slow
    }

    fn is_written(&self) -> bool {
        self.is_written
    }

    fn write(&self, offset: u64, data: &[u8]) {
        if self.is_written {
            self.len.fetch_max(offset.saturating_add(data.len() as u64), Relaxed);
            self.server.write(self.stamp.identity, offset, data);
        }
    }

    fn set_len(&self, len: u64) {
        if self.is_written && self.len.swap(len, Relaxed) != len {
            self.server.tell(&Notice::SetLen { vfd: self.stamp.identity, len }, &[]);
        }
    }
}
