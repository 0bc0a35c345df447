//! A worker's memory: a limit during each call, and a share that it may keep between calls.

use std::ops::RangeInclusive;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::time::{Duration, Instant};

use super::files::OpenFiles;
use crate::hdf5;
use h5fs_base::platform;
use h5fs_base::platform::processes::{self, MemoryGauge, MemoryUse};

/// The memory that any call may take, plus an amount for each core, as a plugin may start threads whose stacks count.
const FOR_ANY_CALL: u64 = 128 << 20;
const FOR_EACH_CORE: u64 = 16 << 20;
/// The limit is a multiple of this, so that it seldom has to be set.
const STEP: u64 = 16 << 20;
/// Memory is measured after a call if this has passed since the last time.
const MEASURED_EVERY: Duration = Duration::from_millis(3);
/// A virtual dataset that keeps so many files open is closed when memory is short, even if it is in use. With
/// more, its mappings are unlimited, and libhdf5 would open them all again for the next call.
const MANY_SOURCES: RangeInclusive<usize> = 9..=128;
/// After a plugin has run, a worker keeps memory for this many of its chunks, up to a limit. The next call
/// likely needs the same again, and to fault it in again takes a third as long as SZ3 takes to decode.
const PLUGIN_CHUNKS: u64 = 5;
const MAX_FOR_A_PLUGIN: u64 = 96 << 20;

/// The present memory limit in bytes, or 0 if none is set.
static LIMIT: AtomicU64 = AtomicU64::new(0);

pub fn limit() -> u64 {
    LIMIT.load(Relaxed)
}

fn set_limit(bytes: u64) {
    if LIMIT.swap(bytes, Relaxed) != bytes {
        processes::limit_memory(bytes);
    }
}

/// Raises the present call's limit.
pub fn allow_more(bytes: u64) {
    if limit() > 0 {
        set_limit(limit().saturating_add(bytes));
    }
}

pub struct MemoryLimits {
    gauge: MemoryGauge,
    for_any_call: u64,
    used: MemoryUse,
    measured: Instant,
    /// The memory still in use after `settle` last freed what it could. Trying again is futile until usage grows.
    floor: u64,
    /// What the allocator has been told to keep for a plugin.
    for_plugin: u64,
}

impl MemoryLimits {
    pub fn new() -> Option<Self> {
        let gauge = MemoryGauge::open().ok()?;
        let cores = processes::cores();
        let used = gauge.read()?;
        Some(Self {
            gauge,
            for_any_call: FOR_ANY_CALL + cores * FOR_EACH_CORE,
            used,
            measured: Instant::now(),
            floor: 0,
            for_plugin: 0,
        })
    }

    /// Sets the limit for the next call: present usage, plus what any call may take, plus `allowance`.
    pub fn allow(&mut self, allowance: u64) {
        let bytes = (self.used.reserved + self.for_any_call).saturating_add(allowance);
        set_limit(bytes.checked_next_multiple_of(STEP).unwrap_or(u64::MAX));
    }

    fn measure(&mut self) -> u64 {
        self.used = self.gauge.read().unwrap_or(self.used);
        self.measured = Instant::now();
        self.used.private
    }

    /// After a call on the file `current`: closes what it must to get within `share`. Returns what is in use.
    pub fn settle(&mut self, share: u64, files: &mut OpenFiles, current: Option<u64>) -> u64 {
        let wanted = hdf5::take_largest_plugin_chunk().saturating_mul(PLUGIN_CHUNKS);
        let for_plugin = if wanted <= MAX_FOR_A_PLUGIN { wanted } else { 0 };
        if std::mem::replace(&mut self.for_plugin, for_plugin) != for_plugin {
            platform::reuse_memory(for_plugin);
        }
        let share = share + for_plugin;
        if self.measured.elapsed() < MEASURED_EVERY {
            return self.used.private;
        }
        self.floor = self.floor.min(self.measure());
        if self.used.private <= share.max(self.floor + share / 2) {
            return self.used.private;
        }
        // Ways to free memory, starting with what is cheapest to load again.
        let remedies: [&dyn Fn(&mut OpenFiles); 3] =
            [&|_| {}, &|files| files.close_read_files(|number, _| Some(number) != current), &|files| {
                if let Some(open) = current.and_then(|number| files.peek(number)) {
                    open.close_objects(usize::from(
                        !MANY_SOURCES.contains(&open.group.vfds.open_vfds().len()),
                    ));
                }
            }];
        for remedy in remedies {
            remedy(files);
            hdf5::collect_garbage();
            processes::trim_memory();
            if self.measure() <= share / 4 * 3 {
                break;
            }
        }
        self.floor = self.used.private;
        self.floor
    }
}
