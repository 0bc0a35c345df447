//! What /proc tells of the thread that has made a request.

/// `PF_SIGNALED`, among the flags in `/proc/PID/stat`.
const SIGNALED: u64 = 0x400;

/// Whether the thread is dying of a signal. The kernel then closes its files for it.
pub fn is_being_killed(thread: u32) -> bool {
    let flags = || {
        let stat = std::fs::read(format!("/proc/{thread}/stat")).ok()?;
        // The command's name comes before, in brackets, and may hold any bytes.
        let fields = str::from_utf8(&stat[memchr::memrchr(b')', &stat)? + 1..]).ok()?;
        fields.split_ascii_whitespace().nth(6)?.parse::<u64>().ok()
    };
    flags().is_some_and(|flags| flags & SIGNALED != 0)
}

pub struct Process {
    /// The first 15 bytes of the program's name.
    pub program: String,
    pub parent: u32,
    /// In clock ticks since the system started.
    pub started: u64,
}

/// `None` for a process that cannot be seen from here.
pub fn describe(process: u32) -> Option<Process> {
    let stat = std::fs::read_to_string(format!("/proc/{process}/stat")).ok()?;
    let (program, rest) = stat.split_once('(')?.1.rsplit_once(") ")?;
    // As proc(5) numbers the fields, these are the 4th and the 22nd.
    let parent = rest.split(' ').nth(1)?.parse().ok()?;
    let started = rest.split(' ').nth(19)?.parse().ok()?;
    Some(Process { program: program.into(), parent, started })
}
