//! What only Linux has. A port to another system starts here.

pub mod callers;
pub mod files;
pub mod fork;
pub mod futex;
pub mod last_close;
pub mod locks;
pub mod mounts;
pub mod paths;
pub mod processes;
mod procfs;
pub mod threads;
pub mod tmpfile;

use std::time::Duration;

use memmap2::{Advice, MmapMut};
use nix::sys::resource::{UsageWho, getrusage};
use nix::sys::signal::Signal;
use nix::sys::time::TimeValLike;

/// The kernel's internal "not supported", which some cluster file systems leak.
pub const ENOTSUPP: i32 = 524;

/// A thread at this niceness gets about a tenth of a core that an ordinary thread wants too.
const NICENESS: libc::c_int = 10;

/// Working memory for a chunk or a tile is reused, and anything larger goes back to the system. Left to
/// itself, glibc raises these limits as it goes, and each thread's arena keeps what it has once used.
pub fn tune_allocator() {
    reuse_memory(0);
}

/// As [`tune_allocator`], but has at least `bytes` of freed memory kept for reuse.
#[cfg_attr(not(target_env = "gnu"), expect(unused_variables))]
pub fn reuse_memory(bytes: u64) {
    #[cfg(target_env = "gnu")]
    for (setting, value) in [
        // glibc takes no more than 32 MiB for this.
        (libc::M_MMAP_THRESHOLD, (bytes / 2).clamp(5 << 20, 32 << 20) as libc::c_int),
        (libc::M_TRIM_THRESHOLD, bytes.clamp(10 << 20, 1 << 30) as libc::c_int),
        (libc::M_ARENA_MAX, 4),
    ] {
        // SAFETY: this only tunes the allocator.
        unsafe { libc::mallopt(setting, value) };
    }
}

/// Has `signal` sent to this process when the thread that forked it ends.
pub fn signal_when_parent_ends(signal: Signal) {
    let _ = nix::sys::prctl::set_pdeathsig(signal);
}

/// Makes the calling thread, and any that it starts, give way to others. It cannot be undone.
pub fn lower_thread_priority() {
    // SAFETY: no memory is involved. On Linux this affects the calling thread alone.
    unsafe { libc::nice(NICENESS) };
}

/// How long the calling thread has run.
pub fn thread_cpu_time() -> Duration {
    let micros = getrusage(UsageWho::RUSAGE_THREAD)
        .map_or(0, |usage| (usage.user_time() + usage.system_time()).num_microseconds());
    Duration::from_micros(micros.unsigned_abs())
}

/// Gives a mapping its pages in one call, which is much cheaper than a fault for each. It is only a hint.
pub fn populate(memory: &MmapMut) {
    let _ = memory.advise(Advice::PopulateWrite);
}

/// It is only a hint, which some kernels refuse.
pub fn prefer_huge_pages(memory: &MmapMut, start: usize, len: usize) {
    let _ = memory.advise_range(Advice::HugePage, start, len);
}
