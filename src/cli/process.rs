//! Processes and signals: a parent that is left to clean up if its child crashes, and requests to stop.

use std::fs::File;
use std::io::Read;
use std::os::unix::process::{CommandExt, ExitStatusExt};
use std::process::Command;
use std::sync::{Arc, OnceLock};

use nix::sys::resource::{Resource, getrlimit, setrlimit};
use nix::sys::signal::{SigSet, Signal, kill, raise};
use nix::sys::signalfd::SignalFd;
use nix::sys::wait::{WaitPidFlag, WaitStatus, waitpid};
use nix::unistd::{ForkResult, Pid, dup2_stderr, dup2_stdin, dup2_stdout, fork, setsid};

use super::report::{Exit, FAILURE, Fatal};
use h5fs_base::cancel::Token;
use h5fs_base::error::{Error, Result};
use h5fs_base::platform;
use h5fs_core::Runtime;

/// Sets up the process while it has one thread.
pub fn prepare() {
    // A virtual dataset can have thousands of source files.
    if let Ok((_, hard)) = getrlimit(Resource::RLIMIT_NOFILE) {
        let _ = setrlimit(Resource::RLIMIT_NOFILE, hard, hard);
    }
    platform::tune_allocator();
    // SAFETY: no handler is installed. Ignoring SIGXFSZ turns a limit on file size into an errno.
    unsafe { libc::signal(libc::SIGXFSZ, libc::SIG_IGN) };
}

/// A command's runtime, whose workers are reaped when this is dropped, even if other threads still use it. The kernel
/// would kill them only after this process has gone, so a program that waits for h5fs could find the files still open.
pub struct Reaper(pub Runtime);

impl Drop for Reaper {
    fn drop(&mut self) {
        self.0.end_workers();
    }
}

/// The signals that ask a mount to end.
pub fn stop_signals() -> SigSet {
    SigSet::from_iter([Signal::SIGINT, Signal::SIGTERM, Signal::SIGHUP])
}

/// Runs `work` in a child, and returns the child's id to the parent.
fn spawn(work: impl FnOnce() -> u8) -> Result<Pid> {
    // SAFETY: the process has one thread, so the child is a whole copy.
    match unsafe { fork() }? {
        ForkResult::Parent { child } => Ok(child),
        ForkResult::Child => std::process::exit(work().into()),
    }
}

/// Runs `work` in a child that does not keep the caller's standard streams open.
pub fn detach(work: impl FnOnce() -> u8) -> Result<()> {
    let null = File::options().read(true).write(true).open("/dev/null")?;
    spawn(|| match dup2_stdin(&null).and(dup2_stdout(&null)).and(dup2_stderr(&null)) {
        Ok(()) => work(),
        Err(_) => FAILURE,
    })
    .map(drop)
}

pub enum Ending {
    Exited(u8),
    Killed(Signal),
}

/// Runs `work` in a child and waits for it, passing on requests to stop. The child starts with those
/// signals blocked, and gets SIGTERM if the parent dies. With `new_session`, the parent alone leaves its
/// process group and terminal, before `work` begins.
pub fn supervise(new_session: bool, work: impl FnOnce() -> u8) -> Result<Ending> {
    let signals = stop_signals() | Signal::SIGCHLD;
    signals.thread_block()?;
    let (mut gate, opener) = std::io::pipe()?;
    let mut opener = Some(opener);
    let child = spawn(|| {
        platform::signal_when_parent_ends(Signal::SIGTERM);
        opener = None;
        let _ = gate.read_to_end(&mut Vec::new());
        work()
    })?;
    if new_session {
        setsid()?;
    }
    drop(opener);
    loop {
        match (signals.wait()?, waitpid(child, Some(WaitPidFlag::WNOHANG))?) {
            (_, WaitStatus::Exited(_, status)) => return Ok(Ending::Exited(status as u8)),
            (_, WaitStatus::Signaled(_, signal, _)) => return Ok(Ending::Killed(signal)),
            (Signal::SIGCHLD, _) => {}
            (signal, _) => kill(child, signal)?,
        }
    }
}

pub fn crash(signal: Signal) -> Error {
    Error::io(match signal {
        Signal::SIGSEGV | Signal::SIGBUS | Signal::SIGFPE | Signal::SIGABRT => {
            format!("crashed with {signal}, most likely as libhdf5 met damage in the file")
        }
        _ => format!("was killed by {signal}"),
    })
}

/// Runs a command that reads files in a child. A crash is one line and `status_on_crash`.
pub fn run_guarded(status_on_crash: u8, work: impl FnOnce() -> u8) -> Exit {
    match supervise(false, || stop_signals().thread_unblock().map_or(status_on_crash, |()| work())) {
        Ok(Ending::Exited(status)) => Ok(status.into()),
        Ok(Ending::Killed(signal)) if stop_signals().contains(signal) => Ok((128 + signal as u8).into()),
        Ok(Ending::Killed(signal)) => Err(Fatal(crash(signal), status_on_crash)),
        Err(error) => Err(Fatal(error, status_on_crash)),
    }
}

/// Runs another program, passes on requests to stop, and returns its status as a shell would.
pub fn run_to_end(mut command: Command) -> std::io::Result<u8> {
    let signals = stop_signals() | Signal::SIGQUIT | Signal::SIGCHLD;
    signals.thread_block()?;
    let arriving = SignalFd::with_flags(&signals, nix::sys::signalfd::SfdFlags::SFD_CLOEXEC)?;
    // SAFETY: changing the mask of signals is allowed between fork and exec.
    unsafe { command.pre_exec(move || Ok(signals.thread_unblock()?)) };
    let mut child = command.spawn()?;
    loop {
        if let Some(status) = child.try_wait()? {
            return Ok(status.code().or(status.signal().map(|signal| 128 + signal)).unwrap_or(1) as u8);
        }
        let Some(arrived) = arriving.read_signal()? else { continue };
        match Signal::try_from(arrived.ssi_signo as i32)? {
            Signal::SIGCHLD => {}
            // The terminal has sent these to the child too.
            Signal::SIGINT | Signal::SIGQUIT if arrived.ssi_code == libc::SI_KERNEL => {}
            signal => _ = kill(Pid::from_raw(child.id() as i32), signal),
        }
    }
}

/// Turns a request to stop into a cancelled token, so that work unwinds and removes what it has half made.
/// A second request ends the process at once.
pub struct Interruption {
    pub token: Token,
    signal: Arc<OnceLock<Signal>>,
}

impl Interruption {
    /// Call it before any other thread is started, as that would get the signals instead.
    pub fn watch() -> Result<Self> {
        // A blocked signal arrives even if it is ignored, as SIGHUP is under `nohup`.
        let signals: SigSet = stop_signals().iter().filter(|&signal| !is_ignored(signal)).collect();
        signals.thread_block()?;
        let (token, signal) = (Token::default(), Arc::new(OnceLock::new()));
        let watched = Self { token: token.clone(), signal: signal.clone() };
        std::thread::Builder::new().name("signals".into()).spawn(move || {
            while let Ok(arrived) = signals.wait() {
                if signal.set(arrived).is_err() {
                    die_of(arrived);
                }
                token.cancel();
            }
        })?;
        Ok(watched)
    }

    /// Ends the process by the signal that came, if any did, so that a shell's loop around it stops too.
    pub fn pass_on(self) {
        self.signal.get().copied().into_iter().for_each(die_of);
    }
}

fn die_of(signal: Signal) {
    let _ = SigSet::from(signal).thread_unblock().and_then(|()| raise(signal));
}

fn is_ignored(signal: Signal) -> bool {
    // SAFETY: zeros are a valid `sigaction`, and with no new action the call only fills in the old one.
    unsafe {
        let mut old: libc::sigaction = std::mem::zeroed();
        libc::sigaction(signal as i32, std::ptr::null(), &mut old) == 0 && old.sa_sigaction == libc::SIG_IGN
    }
}
