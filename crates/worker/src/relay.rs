//! Files as a worker reaches them: through the server, which decides what may be opened and has the journal.

use std::collections::HashMap;
use std::num::NonZeroUsize;
use std::path::{Path, PathBuf};
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::sync::{Arc, Weak};

use lru::LruCache;
use parking_lot::Mutex;

use super::line::Line;
use super::memory;
use h5fs_base::error::Result;
use h5fs_store::protocol::wire::{Lent, Notice};
use h5fs_store::source::{Disk, Identity, LocalFile, Opener, Source, Stamp, State};

/// libhdf5 keeps all sources of some virtual datasets open. Past this many, the server reads for it.
const MAX_DESCRIPTORS: usize = 32;
/// What libhdf5 takes for each open file, most of it for its cache's table.
const MEMORY_FOR_A_FILE: u64 = 1 << 20;
/// Metadata lies close together, so small reads of a written file are cut from blocks of this size.
const BLOCK: u64 = 16 << 10;
const KEPT_BLOCKS: NonZeroUsize = NonZeroUsize::new(16).unwrap();

/// The worker's side of one [`Disks`](h5fs_store::source::Disks).
pub struct LentDisks {
    line: Arc<Line>,
    salvage: bool,
    pub state: Arc<State>,
    open: Mutex<Open>,
}

#[derive(Default)]
struct Open {
    by_path: HashMap<PathBuf, Weak<Disk>>,
    /// libhdf5 takes two disks for one file only if they are the same value.
    by_identity: HashMap<Identity, Weak<Disk>>,
}

impl LentDisks {
    pub fn new(line: Arc<Line>, salvage: bool) -> Self {
        Self { line, salvage, state: Arc::default(), open: Mutex::default() }
    }

    pub fn open_disks(&self) -> Vec<Arc<Disk>> {
        self.open.lock().by_identity.values().filter_map(Weak::upgrade).collect()
    }
}

impl Opener for LentDisks {
    fn open(&self, path: &Path) -> Result<Arc<Disk>> {
        let mut open = self.open.lock();
        if let Some(disk) = open.by_path.get(path).and_then(Weak::upgrade) {
            return Ok(disk);
        }
        if open.by_path.len() == open.by_path.capacity() || open.by_identity.len() == MAX_DESCRIPTORS {
            open.by_path.retain(|_, disk| disk.strong_count() > 0);
            open.by_identity.retain(|_, disk| disk.strong_count() > 0);
        }
        let wants_descriptor = open.by_identity.len() < MAX_DESCRIPTORS;
        let (lent, descriptor) =
            self.line.ask::<Result<Lent>>(&Notice::Open { path: path.into(), wants_descriptor }, &mut [])?;
        let Lent { stamp, len, superblock, is_written, is_slow } = lent?;
        memory::allow_more(MEMORY_FOR_A_FILE);
        let disk = open.by_identity.get(&stamp.identity).and_then(Weak::upgrade).unwrap_or_else(|| {
            Arc::new(match descriptor {
                Some(file) => {
                    let source =
                        LocalFile::adopt(path, file.into(), stamp, superblock.as_ref(), self.state.clone());
                    Disk::new(source, superblock)
                }
                None => {
                    let grows = superblock.as_ref().is_some_and(|superblock| superblock.swmr);
                    let blocks = is_written.then(|| Mutex::new(LruCache::new(KEPT_BLOCKS)));
                    Disk::new(
                        Relay { line: self.line.clone(), stamp, len: len.into(), grows, is_slow, blocks },
                        superblock,
                    )
                }
            })
        });
        open.by_identity.insert(stamp.identity, Arc::downgrade(&disk));
        open.by_path.insert(path.to_owned(), Arc::downgrade(&disk));
        Ok(disk)
    }

    fn salvages(&self) -> bool {
        self.salvage
    }
}

/// A file whose every read and write the server serves.
struct Relay {
    line: Arc<Line>,
    stamp: Stamp,
    len: AtomicU64,
    /// Whether a SWMR writer may add to it.
    grows: bool,
    is_slow: bool,
    /// Recently read blocks, by number. Only the file that is written has this cache.
    blocks: Option<Mutex<LruCache<u64, Vec<u8>>>>,
}

impl Relay {
    fn fetch(&self, offset: u64, out: &mut [u8]) -> Result<usize> {
        self.line.ask(&Notice::Read { disk: self.stamp.identity, offset, len: out.len() }, out)?.0
    }
}

impl Source for Relay {
    fn read(&self, offset: u64, out: &mut [u8]) -> Result<usize> {
        let start = (offset % BLOCK) as usize;
        let Some(blocks) = self.blocks.as_ref().filter(|_| start + out.len() <= BLOCK as usize) else {
            return self.fetch(offset, out);
        };
        let mut blocks = blocks.lock();
        let block = blocks.try_get_or_insert(offset / BLOCK, || {
            let mut block = vec![0; BLOCK as usize];
            self.fetch(offset - start as u64, &mut block).map(|_| block)
        })?;
        out.copy_from_slice(&block[start..][..out.len()]);
        Ok(self.len().saturating_sub(offset).min(out.len() as u64) as usize)
    }

    fn len(&self) -> u64 {
        self.len.load(Relaxed)
    }

    fn present_len(&self) -> u64 {
        let ask = || self.line.ask(&Notice::PresentLen { disk: self.stamp.identity }, &mut []).ok();
        self.grows.then(ask).flatten().map_or(self.len(), |answer| answer.0)
    }

    fn version(&self) -> Stamp {
        self.stamp
    }

    fn is_slow(&self) -> bool {
        self.is_slow
    }

    fn is_written(&self) -> bool {
        self.blocks.is_some()
    }

    fn write(&self, offset: u64, data: &[u8]) {
        let Some(blocks) = &self.blocks else { return };
        let end = offset.saturating_add(data.len() as u64);
        let mut blocks = blocks.lock();
        // `data` may be a placeholder (see `Task::write_chunks`), so drop the cached blocks instead of updating them.
        for number in offset / BLOCK..end.div_ceil(BLOCK) {
            blocks.pop(&number);
        }
        self.len.fetch_max(end, Relaxed);
        self.line.write(self.stamp.identity, offset, data);
    }

    fn set_len(&self, len: u64) {
        let Some(blocks) = &self.blocks else { return };
        match self.len.swap(len, Relaxed) {
            old if old == len => return,
            old if old > len => blocks.lock().clear(),
            _ => {}
        }
        self.line.tell(&Notice::SetLen { disk: self.stamp.identity, len }, &[]);
    }
}
