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
