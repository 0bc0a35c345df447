//! Whether a `close` is the last one of an open file.
//!
//! FUSE reports the close of each duplicate of a descriptor alike, and reports the last one only when nobody waits for
//! the outcome any more. So /proc is searched for other duplicates. Only the opener, and processes that were started
//! after the file was opened, can have one.

use std::ffi::OsStr;
use std::fs;

use nix::time::{ClockId, clock_gettime};

use super::callers::{ProcStat, process_of};
use super::procfs;

/// The unit of start times in /proc, `USER_HZ`.
const TICKS_PER_SECOND: u64 = 100;

/// The process that opened a file, and when.
#[derive(Clone, Copy, Debug)]
pub struct OpeningProcess {
    pub process: u32,
    ticks: u64,
    newest_process: Option<u32>,
}

/// The number that the kernel has last given to a process or thread.
fn newest_process() -> Option<u32> {
    fs::read_to_string("/proc/loadavg").ok()?.split_ascii_whitespace().nth(4)?.parse().ok()
}

impl OpeningProcess {
    /// `None` for a thread that cannot be seen from here.
    pub fn of(thread: u32) -> Option<Self> {
        let now = std::time::Duration::from(clock_gettime(ClockId::CLOCK_BOOTTIME).ok()?);
        let ticks = now.as_millis() as u64 * TICKS_PER_SECOND / 1000;
        Some(Self { process: process_of(thread)?, ticks, newest_process: newest_process() })
    }

    /// Whether some process can still write to the file, which has this name and inode number. The `others` have opened
    /// it themselves, and do not count.
    pub fn is_still_open(&self, name: &OsStr, inode: u64, others: &[u32]) -> bool {
        if writers_in(self.process, name, inode).next().is_some() {
            return true;
        }
        if self.newest_process.is_some() && self.newest_process == newest_process() {
            return false;
        }
        let mut later = procfs::numbers_in("/proc")
            .filter(|it| !others.contains(it))
            .filter(|&it| ProcStat::of(it).is_some_and(|stat| stat.started >= self.ticks));
        // A descriptor that closes on `exec` was not meant for the child, such as a worker of a pool, that has it.
        later.any(|process| writers_in(process, name, inode).any(|flags| flags & libc::O_CLOEXEC == 0))
    }
}

/// The flags of a process's descriptors that can write to the file. Nothing here makes a request to its file system.
fn writers_in(process: u32, name: &OsStr, inode: u64) -> impl Iterator<Item = i32> {
    procfs::descriptors(process).filter_map(move |descriptor| {
        let path = fs::read_link(descriptor.path()).ok()?;
        // The kernel adds " (deleted)" to a name that a lookup no longer finds.
        path.file_name()?.as_encoded_bytes().starts_with(name.as_encoded_bytes()).then_some(())?;
        let info = procfs::read(process, &format!("fdinfo/{}", descriptor.file_name().display()))?;
        let field = |key| procfs::field(&info, key);
        let flags = i32::from_str_radix(field("flags:")?, 8).ok()?;
        // Linux gives the inode number from 5.14 on.
        let is_same = field("ino:").is_none_or(|number| number.parse() == Ok(inode));
        (is_same && flags & libc::O_ACCMODE != libc::O_RDONLY).then_some(flags)
    })
}
