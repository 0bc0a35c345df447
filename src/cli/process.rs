//! Running libhdf5 in a child process, so that a parent is left to clean up if a damaged file crashes it.

use std::fs::File;
use std::io::Read;
use std::process::ExitCode;

use nix::sys::resource::{Resource, getrlimit, setrlimit};
use nix::sys::signal::{SigSet, Signal, kill};
use nix::sys::wait::{WaitPidFlag, WaitStatus, waitpid};
use nix::unistd::{ForkResult, Pid, dup2_stderr, dup2_stdin, dup2_stdout, fork, setsid};

use crate::error::{Error, Result};
use crate::{locking, platform};

/// Sets up the process while it has one thread.
pub fn prepare() {
    locking::read_environment();
    // SAFETY: there is no other thread.
    unsafe { crate::catalog::set_environment() };
    // A virtual dataset can have thousands of source files.
    if let Ok((_, hard)) = getrlimit(Resource::RLIMIT_NOFILE) {
        let _ = setrlimit(Resource::RLIMIT_NOFILE, hard, hard);
    }
    platform::tune_allocator();
    // SAFETY: no handler is installed. Ignoring SIGXFSZ turns a limit on file size into an errno.
    unsafe { libc::signal(libc::SIGXFSZ, libc::SIG_IGN) };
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

/// Runs `work` in a child that has no hold on the caller's pipes.
pub fn detach(work: impl FnOnce() -> u8) -> Result<()> {
    let null = File::options().read(true).write(true).open("/dev/null")?;
    spawn(|| match dup2_stdin(&null).and(dup2_stdout(&null)).and(dup2_stderr(&null)) {
        Ok(()) => work(),
        Err(_) => super::FAILURE,
    })
    .map(drop)
}

/// Whether a process stays in its caller's process group, or leaves it and the terminal.
#[derive(Clone, Copy)]
pub enum Group {
    Stay,
    Leave,
}

impl Group {
    pub fn settle(self) -> Result<()> {
        if let Self::Leave = self {
            setsid()?;
        }
        Ok(())
    }
}

pub enum Ending {
    Exited(u8),
    Killed(Signal),
}

/// Runs `work` in a child and waits for it, passing on requests to stop. The child starts with those
/// signals blocked, and gets SIGTERM if the parent dies. `group` is for the parent alone, and is settled
/// before `work` begins.
pub fn supervise(group: Group, work: impl FnOnce() -> u8) -> Result<Ending> {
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
    group.settle()?;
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
pub fn run_guarded(status_on_crash: u8, work: impl FnOnce() -> u8) -> ExitCode {
    match supervise(Group::Stay, || stop_signals().thread_unblock().map_or(status_on_crash, |()| work())) {
        Ok(Ending::Exited(status)) => status.into(),
        Ok(Ending::Killed(signal)) if stop_signals().contains(signal) => (128 + signal as u8).into(),
        Ok(Ending::Killed(signal)) => super::fail(&crash(signal), status_on_crash),
        Err(error) => super::fail(&error, status_on_crash),
    }
}
