//! Starting, measuring and limiting worker processes.

use std::fs::File;
use std::io;
use std::os::unix::fs::FileExt;
use std::path::PathBuf;
use std::sync::LazyLock;
use std::time::{Duration, Instant};

use nix::sys::resource::{Resource, getrlimit, setrlimit};
use nix::unistd::Pid;

/// This program, even if its file has been replaced or removed since it started.
pub fn own_program() -> PathBuf {
    let link = PathBuf::from("/proc/self/exe");
    if link.is_symlink() { link } else { std::env::current_exe().unwrap_or(link) }
}

/// What `ps` and `top` call this process.
pub fn set_name(name: &std::ffi::CStr) {
    let _ = nix::sys::prctl::set_name(name);
}

/// Closes all descriptors but the standard three.
///
/// # Safety
/// Nothing in this process owns one of them.
pub unsafe fn close_inherited() {
    // SAFETY: as the caller promises.
    if unsafe { libc::syscall(libc::SYS_close_range, 3, libc::c_uint::MAX, 0) } == 0 {
        return;
    }
    // Linux before 5.9. The listing's own descriptor is closed twice, to no effect.
    for number in super::procfs::numbers_in("/proc/self/fd").filter(|&number| number > 2).collect::<Vec<_>>()
    {
        // SAFETY: as above.
        unsafe { libc::close(number as i32) };
    }
}

/// A file of zeros that exists only in memory, for two processes to map.
pub fn shared_memory(len: u64) -> io::Result<File> {
    let file = super::files::in_memory("h5fs")?;
    file.set_len(len)?;
    Ok(file)
}

/// The time that all threads of a process have spent on a core.
pub fn cpu_time(process: Pid) -> Option<Duration> {
    Some(nix::time::clock_getcpuclockid(process).ok()?.now().ok()?.into())
}

/// The cores that are online. Unlike `available_parallelism`, this reads no files of the control groups.
pub fn cores() -> u64 {
    let online = nix::unistd::sysconf(nix::unistd::SysconfVar::_NPROCESSORS_ONLN);
    online.ok().flatten().map_or(1, |count| count as u64)
}

pub struct ChildExit {
    pub status: std::process::ExitStatus,
    /// The most bytes that it had resident.
    pub peak_memory: u64,
}

/// `None` while the child is still there.
pub fn try_reap(child: Pid) -> Option<io::Result<ChildExit>> {
    use std::os::unix::process::ExitStatusExt;
    let mut status = 0;
    // SAFETY: zeros are a valid `rusage`, and both pointers are to live values.
    let (found, usage) = unsafe {
        let mut usage: libc::rusage = std::mem::zeroed();
        (libc::wait4(child.as_raw(), &mut status, libc::WNOHANG, &mut usage), usage)
    };
    let status = std::process::ExitStatus::from_raw(status);
    match found {
        0 => None,
        -1 => Some(Err(io::Error::last_os_error())),
        _ => Some(Ok(ChildExit { status, peak_memory: (usage.ru_maxrss as u64) << 10 })),
    }
}

/// Repeats `attempt`, which asks whether a process or a thread has ended, for up to a second. One that is stuck in the
/// kernel is then left behind.
pub fn poll_for_end<T>(mut attempt: impl FnMut() -> Option<T>) -> Option<T> {
    let start = Instant::now();
    loop {
        match attempt() {
            None if start.elapsed() < Duration::from_secs(1) => {
                std::thread::sleep((start.elapsed() / 4).max(Duration::from_micros(100)))
            }
            outcome => return outcome,
        }
    }
}

/// Reads this process's use of memory.
pub struct MemoryGauge(File);

#[derive(Clone, Copy, Default)]
pub struct MemoryUse {
    /// Resident, and not backed by a file.
    pub private: u64,
    /// What [`limit_memory`] counts, touched or not.
    pub reserved: u64,
}

impl MemoryGauge {
    pub fn open() -> io::Result<Self> {
        File::open("/proc/self/statm").map(Self)
    }

    pub fn read(&self) -> Option<MemoryUse> {
        let mut text = [0; 128];
        let len = self.0.read_at(&mut text, 0).ok()?;
        let page = nix::unistd::sysconf(nix::unistd::SysconfVar::PAGE_SIZE).ok()?? as u64;
        let pages = str::from_utf8(&text[..len]).ok()?.split_ascii_whitespace();
        let bytes: Vec<u64> = pages.filter_map(|pages| Some(pages.parse::<u64>().ok()? * page)).collect();
        let [_, resident, shared, _, _, data, ..] = bytes[..] else { return None };
        Some(MemoryUse { private: resident.saturating_sub(shared), reserved: data })
    }
}

/// Makes allocations fail once this process has reserved so many bytes. It can be raised again, up to the
/// limit that the process began with.
pub fn limit_memory(bytes: u64) {
    static INHERITED: LazyLock<nix::Result<(u64, u64)>> = LazyLock::new(|| getrlimit(Resource::RLIMIT_DATA));
    if let Ok((soft, hard)) = *INHERITED {
        let _ = setrlimit(Resource::RLIMIT_DATA, bytes.min(soft), hard);
    }
}

/// Gives freed memory back to the system.
pub fn trim_memory() {
    #[cfg(target_env = "gnu")]
    // SAFETY: it only tidies the allocator.
    unsafe {
        libc::malloc_trim(0)
    };
}
