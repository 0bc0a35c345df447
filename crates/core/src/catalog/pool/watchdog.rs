//! Stops a worker whose call makes no progress or has been cancelled.

use std::fmt;
use std::io::{self, ErrorKind, Read, Write};
use std::os::unix::process::ExitStatusExt;
use std::sync::atomic::Ordering::Relaxed;
use std::time::{Duration, Instant};

use nix::sys::signal::Signal;

use super::process::Process;
use h5fs_base::cancel;
use h5fs_base::error::Error;
use h5fs_base::platform::processes::ChildExit;

/// The time between two checks of a worker. It is also the timeout of the sockets.
pub const INTERVAL: Duration = Duration::from_millis(100);
/// The most CPU time that a worker may use without a step of progress. The slowest filters take
/// this long for a chunk of 100 MB.
const MAX_SPIN: Duration = Duration::from_secs(10);
/// The same during speculative work, as a request for something else is waiting.
const MAX_SPECULATION: Duration = Duration::from_millis(500);
/// The most wall-clock time without a step, not counting waits for a file.
const MAX_STALL: Duration = Duration::from_secs(22);
/// A crash with more memory than this was most likely for lack of more.
const MUCH_MEMORY: u64 = 200 << 20;

/// Why a worker gave no reply.
pub enum Cause {
    /// The worker crashed or exited. The text completes a sentence that starts with "the process".
    Ended(String),
    /// Killed from outside, as by the kernel when memory is short.
    Killed,
    Fatal(String),
    Spun,
    Stalled,
    Cancelled,
    /// A server or a disk failed to give bytes that the worker needed. The worker is stopped, as libhdf5 would take that
    /// for damage or absence, and remember it. Or else the program is no worker of this version.
    Unserved(Error),
}

pub struct WorkerFailure {
    pub cause: Cause,
    /// False if the worker had died before it came to this call.
    pub had_begun: bool,
    pub was_speculating: bool,
}

impl WorkerFailure {
    pub fn before_start(cause: Cause) -> Self {
        Self { cause, had_begun: false, was_speculating: false }
    }
}

impl From<Option<ChildExit>> for Cause {
    fn from(ending: Option<ChildExit>) -> Self {
        let Some(ChildExit { status, peak_memory }) = ending else {
            return Self::Ended("stopped making sense".into());
        };
        let how = match status.signal().map(Signal::try_from) {
            Some(Ok(Signal::SIGKILL)) => return Self::Killed,
            Some(Ok(signal)) => format!("crashed with {signal}"),
            _ => format!("ended with {status}"),
        };
        Self::Ended(match peak_memory {
            ..MUCH_MEMORY => how,
            _ => format!("{how} after taking {} MiB of memory", peak_memory >> 20),
        })
    }
}

impl fmt::Display for Cause {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        const LIKELY_CAUSES: &str = "the file is damaged, or a filter plugin is at fault";
        match self {
            Self::Ended(how) | Self::Fatal(how) => write!(f, "{how}; {LIKELY_CAUSES}"),
            Self::Killed => f.write_str("was killed by SIGKILL"),
            Self::Spun => write!(f, "was stopped in an endless loop; {LIKELY_CAUSES}"),
            Self::Stalled => {
                write!(f, "was stopped after hanging for {} s; {LIKELY_CAUSES}", MAX_STALL.as_secs())
            }
            Self::Cancelled => f.write_str("was stopped, as nobody waited for it"),
            Self::Unserved(error) => write!(f, "was stopped: {error}"),
        }
    }
}

pub struct Watchdog<'a> {
    /// `None` for a worker that is a thread.
    process: Option<&'a Process>,
    /// A writer holds unflushed changes, so it is never stopped for a cancellation or an outage (a transient failure of
    /// storage).
    is_writer: bool,
    first_steps: u64,
    looked: Instant,
    /// The count of steps, and the CPU time when it was first seen.
    last_step: Option<(u64, Duration)>,
    stalled: Duration,
    verdict: Option<Cause>,
}

impl<'a> Watchdog<'a> {
    pub fn new(process: Option<&'a Process>, is_writer: bool) -> Self {
        Self {
            process,
            is_writer,
            first_steps: process.map_or(0, |process| process.heartbeat().steps.load(Relaxed)),
            looked: Instant::now(),
            last_step: None,
            stalled: Duration::ZERO,
            verdict: None,
        }
    }

    /// Ends the exchange for this cause.
    pub fn stop(&mut self, cause: Cause) -> io::Error {
        self.verdict = Some(cause);
        ErrorKind::Other.into()
    }

    /// Decides whether a failure to open or read a file may be passed on to the worker. After a cancellation or an
    /// outage a reader is stopped instead, as libhdf5 would take the error for damage.
    pub fn judge(&mut self, error: &Error, is_outage: bool) -> io::Result<()> {
        match self.is_writer {
            false if cancel::caused(error) => Err(self.stop(Cause::Cancelled)),
            false if is_outage => Err(self.stop(Cause::Unserved(error.clone()))),
            _ => Ok(()),
        }
    }

    fn look(&mut self) -> io::Result<()> {
        let passed = self.looked.elapsed();
        let Some(process) = self.process.filter(|_| passed >= INTERVAL / 2) else { return Ok(()) };
        self.looked = Instant::now();
        if !self.is_writer && cancel::check().is_err() {
            return Err(self.stop(Cause::Cancelled));
        }
        let heartbeat = process.heartbeat();
        let steps = heartbeat.steps.load(Relaxed);
        let cpu_time = process.cpu_time().unwrap_or_default();
        let Some((_, since)) = self.last_step.filter(|last| last.0 == steps) else {
            self.last_step = Some((steps, cpu_time));
            self.stalled = Duration::ZERO;
            return Ok(());
        };
        if !heartbeat.is_waiting.load(Relaxed) {
            // Cap the time. A longer gap means that the server itself was stopped or busy, not the worker.
            self.stalled += passed.min(2 * INTERVAL);
        }
        let is_speculative = heartbeat.is_speculating.load(Relaxed) && !self.is_writer;
        let spun = cpu_time.saturating_sub(since);
        if spun > if is_speculative { MAX_SPECULATION } else { MAX_SPIN } {
            return Err(self.stop(Cause::Spun));
        }
        if self.stalled > if is_speculative { 4 * MAX_SPECULATION } else { MAX_STALL } {
            // On a busy machine a loop gets too little of a core to reach its own limit first.
            return Err(self.stop(if spun > MAX_SPECULATION { Cause::Spun } else { Cause::Stalled }));
        }
        Ok(())
    }

    /// Works out why the worker gave no reply, after the exchange has ended with `error`.
    pub fn failure(self, error: &io::Error) -> WorkerFailure {
        let has_left = matches!(
            error.kind(),
            ErrorKind::UnexpectedEof | ErrorKind::BrokenPipe | ErrorKind::ConnectionReset
        );
        let ending = || self.process.filter(|_| has_left).and_then(Process::reap);
        let cause = self.verdict.unwrap_or_else(|| ending().into());
        let heartbeat = self.process.map(Process::heartbeat);
        WorkerFailure {
            cause,
            had_begun: heartbeat.is_none_or(|heartbeat| heartbeat.steps.load(Relaxed) != self.first_steps),
            was_speculating: heartbeat.is_some_and(|heartbeat| heartbeat.is_speculating.load(Relaxed)),
        }
    }

    /// Repeats a transfer on a socket for as long as it times out and the worker is worth waiting for.
    pub fn persist<T>(&mut self, mut transfer: impl FnMut() -> io::Result<T>) -> io::Result<T> {
        loop {
            self.look()?;
            match transfer() {
                Err(error) if matches!(error.kind(), ErrorKind::WouldBlock | ErrorKind::Interrupted) => {}
                outcome => return outcome,
            }
        }
    }
}

/// A socket to a worker that is being watched.
pub struct Watched<'a, 'b, S>(pub S, pub &'a mut Watchdog<'b>);

impl<S: Read> Read for Watched<'_, '_, S> {
    fn read(&mut self, out: &mut [u8]) -> io::Result<usize> {
        self.1.persist(|| self.0.read(out))
    }
}

impl<S: Write> Write for Watched<'_, '_, S> {
    fn write(&mut self, data: &[u8]) -> io::Result<usize> {
        self.1.persist(|| self.0.write(data))
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}
