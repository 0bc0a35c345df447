//! All volumes of a mount, of which only a bounded number have their files open.

use std::collections::HashMap;
use std::path::{Path, PathBuf};
use std::sync::{Arc, Weak};

use lru::LruCache;

use super::{Access, OpenSpec, Volume};
use crate::Runtime;
use h5fs_base::error::{Error, Result};
use h5fs_base::sync::Mutex;

/// Each open file takes a descriptor or three, and some memory in libhdf5.
const MAX_OPEN: usize = 64;
/// With more volumes open than this, even those in which programs have files open are closed between reads.
const MAX_PINNED: usize = 192;

pub struct VolumeCache {
    settings: OpenSpec,
    pub runtime: Runtime,
    /// A path has one volume at a time.
    by_path: Mutex<HashMap<PathBuf, Weak<Volume>>>,
    /// The volumes that may be open, by their last use.
    in_use: Mutex<LruCache<u64, Arc<Volume>>>,
    /// Closed volumes that have lost changes, kept so that the losses are reported at unmount.
    troubled: Mutex<HashMap<u64, Arc<Volume>>>,
}

impl VolumeCache {
    pub fn new(settings: OpenSpec, runtime: &Runtime) -> Self {
        Self {
            settings,
            runtime: runtime.clone(),
            by_path: Mutex::default(),
            in_use: Mutex::new(LruCache::unbounded()),
            troubled: Mutex::default(),
        }
    }

    /// Opens the one file of a mount.
    pub fn open_only_file(&self) -> Result<Arc<Volume>> {
        let volume = Arc::new(Volume::open(self.settings.clone(), &self.runtime)?);
        self.note_use(&volume);
        Ok(volume)
    }

    /// The volume of a file in a mounted folder. This does not open it.
    pub fn volume_at(&self, path: &Path) -> Arc<Volume> {
        let mut by_path = self.by_path.lock();
        if let Some(volume) = by_path.get(path).and_then(Weak::upgrade) {
            return volume;
        }
        if by_path.len() == by_path.capacity() {
            by_path.retain(|_, volume| volume.strong_count() > 0);
            // Without spare capacity, every few new paths would pay for another pass.
            let count = by_path.len();
            by_path.reserve(count);
        }
        let access = if self.settings.access.writes() { Access::WriteOnDemand } else { self.settings.access };
        let settings = OpenSpec { path: path.to_owned(), access, ..self.settings.clone() };
        let volume = Arc::new(Volume::closed(settings, &self.runtime));
        by_path.insert(path.to_owned(), Arc::downgrade(&volume));
        volume
    }

    /// Whether this mount holds the lock of the file at `path`.
    pub fn is_being_written(&self, path: &Path) -> bool {
        let volume = self.by_path.lock().get(path).and_then(Weak::upgrade);
        volume.is_some_and(|volume| volume.journal().is_ok())
    }

    /// Call this after each use of a volume, which may have opened it. It closes those that were used longest ago.
    pub fn note_use(&self, volume: &Arc<Volume>) {
        let mut in_use = self.in_use.lock();
        if in_use.get(&volume.number).is_some() {
            return;
        }
        in_use.put(volume.number, volume.clone());
        let surplus = in_use.len().saturating_sub(MAX_OPEN);
        let is_crowded = in_use.len() > MAX_PINNED;
        let oldest = in_use.iter().rev().filter(|(_, other)| other.number != volume.number);
        let oldest =
            oldest.enumerate().filter(|(age, (_, other))| !other.is_pinned() || (is_crowded && *age == 0));
        let oldest: Vec<u64> = oldest.take(surplus).map(|(_, (number, _))| *number).collect();
        let oldest: Vec<_> = oldest.iter().filter_map(|number| in_use.pop_entry(number)).collect();
        drop(in_use);
        for (number, volume) in oldest {
            // Cached content may keep the file in use after its volume is shut.
            if let Ok(snapshot) = volume.latest()
                && self.settings.access == Access::Read
            {
                snapshot.main().release_descriptors();
            }
            if !h5fs_base::cancel::shield(|| volume.shut()) {
                self.in_use.lock().put(number, volume);
            } else if volume.loss_count() > 0 {
                self.troubled.lock().insert(number, volume);
            }
        }
    }

    /// The volumes that may be open.
    pub fn in_use(&self) -> Vec<Arc<Volume>> {
        self.in_use.lock().iter().map(|(_, volume)| volume.clone()).collect()
    }

    /// Closes every volume for good. The error names everything that was written but is not on the disk.
    pub fn close(&self) -> Result<()> {
        let mut volumes = std::mem::take(&mut *self.troubled.lock());
        volumes.extend(self.in_use().into_iter().map(|volume| (volume.number, volume)));
        let mut losses: Vec<_> =
            volumes.values().flat_map(|volume| volume.close()).map(|loss| loss.to_string()).collect();
        losses.sort();
        losses.dedup();
        if losses.is_empty() { Ok(()) } else { Err(Error::io(losses.join("; "))) }
    }
}
