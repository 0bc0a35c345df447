//! What /proc tells of the thread that has made a request. Nothing here goes by a program's name.

use std::cell::OnceCell;

use super::procfs;

/// Flags in `/proc/PID/stat`.
const PF_EXITING: u64 = 0x4;
const PF_FORKNOEXEC: u64 = 0x40;
const PF_SIGNALED: u64 = 0x400;

/// The fields of `/proc/PID/stat` that are used.
pub(super) struct ProcStat {
    parent: u32,
    flags: u64,
    /// In clock ticks since the system started.
    pub started: u64,
    /// As `wait` gives it.
    exit_status: u64,
}

impl ProcStat {
    pub fn of(thread: u32) -> Option<Self> {
        let stat = procfs::read(thread, "stat")?;
        // The command's name comes before, in brackets, and may hold any bytes.
        let fields: Vec<&str> = stat.rsplit_once(')')?.1.split_ascii_whitespace().collect();
        // Numbered as in proc_pid_stat(5).
        let field = |number: usize| fields.get(number - 3)?.parse::<u64>().ok();
        Some(Self {
            parent: field(4)? as u32,
            flags: field(9)?,
            started: field(22)?,
            exit_status: field(52).unwrap_or(0),
        })
    }
}

/// The process that a thread belongs to. `None` if it cannot be seen from here.
pub fn process_of(thread: u32) -> Option<u32> {
    procfs::field(&procfs::read(thread, "status")?, "Tgid:")?.parse().ok()
}

/// The signal that the thread is dying of, so that the kernel closes its files for it. A program that catches the
/// signal says so by exiting with 128 plus its number. It is 0 if the system does not tell which.
pub fn fatal_signal(thread: u32) -> Option<i32> {
    let ProcStat { flags, exit_status, .. } = ProcStat::of(thread)?;
    match exit_status >> 8 {
        _ if flags & PF_SIGNALED != 0 => Some((exit_status & 0x7f) as i32),
        status @ 129..160 if flags & PF_EXITING != 0 => Some(status as i32 - 128),
        _ => None,
    }
}

/// Whether the thread is exiting with a status other than 0, so that the kernel closes its files for it.
pub fn is_failing(thread: u32) -> bool {
    ProcStat::of(thread).is_some_and(|stat| stat.flags & PF_EXITING != 0 && stat.exit_status != 0)
}

/// One run of a program, with its threads and with the forks that have not started a program of their own.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Program {
    pub process: u32,
    /// Tells apart two processes that have had the same number.
    started: u64,
}

impl Program {
    /// `None` for a thread that cannot be seen from here.
    pub fn of(thread: u32) -> Option<Self> {
        let mut process = process_of(thread)?;
        let mut stat = ProcStat::of(process)?;
        while stat.flags & PF_FORKNOEXEC != 0
            && stat.parent > 1
            && let Some(parent) = ProcStat::of(stat.parent)
        {
            (process, stat) = (stat.parent, parent);
        }
        Some(Self { process, started: stat.started })
    }
}

/// The thread that has made a request. Its program is read from /proc at most once.
pub struct Client {
    pub thread: u32,
    program: OnceCell<Option<Program>>,
}

impl Client {
    pub fn new(thread: u32) -> Self {
        Self { thread, program: OnceCell::new() }
    }

    pub fn program(&self) -> Option<Program> {
        *self.program.get_or_init(|| Program::of(self.thread))
    }
}

/// What a thread wants of the name that it is looking up.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum LookupIntent {
    /// `mkdir`, or `open` with `O_EXCL`. These fail if the name exists.
    CreateExclusively,
    /// Any other `open`.
    Open,
    ChangeMode,
    /// Anything else, or the system does not tell, as under Yama's restrictions.
    Unknown,
}

pub fn purpose(thread: u32) -> LookupIntent {
    /// The file says "running" until the thread has gone to sleep on its request.
    const MAX_TRIES: usize = 1000;
    let read = || procfs::read(thread, "syscall").unwrap_or_default();
    let mut reads = std::iter::repeat_with(read).take(MAX_TRIES).inspect(|_| std::thread::yield_now());
    let call = reads.find(|call| !call.starts_with("running")).unwrap_or_default();
    let mut words = call.split_ascii_whitespace();
    match words.next().and_then(|number| number.parse::<libc::c_long>().ok()) {
        #[cfg(target_arch = "x86_64")]
        Some(libc::SYS_mkdir) => LookupIntent::CreateExclusively,
        Some(libc::SYS_mkdirat) => LookupIntent::CreateExclusively,
        #[cfg(target_arch = "x86_64")]
        Some(libc::SYS_chmod) => LookupIntent::ChangeMode,
        Some(libc::SYS_fchmodat) => LookupIntent::ChangeMode,
        Some(libc::SYS_openat) => {
            match words.nth(2).and_then(|flags| u64::from_str_radix(flags.strip_prefix("0x")?, 16).ok()) {
                Some(flags) if flags & libc::O_EXCL as u64 != 0 => LookupIntent::CreateExclusively,
                Some(flags) if flags & libc::O_PATH as u64 == 0 => LookupIntent::Open,
                _ => LookupIntent::Unknown,
            }
        }
        _ => LookupIntent::Unknown,
    }
}
