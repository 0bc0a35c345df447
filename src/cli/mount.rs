//! Mounting. A supervising process forks the one that serves, and cleans up if that dies.

use std::fs;
use std::io::{BufRead, BufReader, PipeWriter, Write};
use std::path::{Path, PathBuf};
use std::sync::{Arc, mpsc};
use std::thread;

use clap::ValueHint;
use nix::sys::signal::Signal;

use super::advice;
use super::logger::LogSink;
use super::options::{Options, Words};
use super::process::{self, Ending, Reaper};
use super::report::{Exit, FAILURE, USAGE, exit, report};
use super::spelling::quoted;
use super::unmount::MountOutcome;
use crate::fuse;
use h5fs_base::cancel::Token;
use h5fs_base::error::{Error, ErrorKind, Result};
use h5fs_base::platform::mounts;
use h5fs_core::vfs::Vfs;
use h5fs_core::{Runtime, Settings};

#[derive(clap::Args)]
#[group(skip)]
pub struct Arguments {
    /// Stay in the foreground, and log to stderr
    #[arg(short, long)]
    foreground: bool,
    #[command(flatten)]
    pub words: Words,
    /// The HDF5 file, a folder of files, or the pattern, stem or any member of a set of files
    #[arg(required = true, value_hint = ValueHint::AnyPath)]
    pub file: Option<PathBuf>,
    /// The directory to mount it on. If absent, it is made, and removed at the end
    #[arg(required = true, value_name = "MOUNTPOINT", value_hint = ValueHint::DirPath)]
    pub mount_point: Option<PathBuf>,
}

pub fn run(
    Arguments { foreground, words, file, mount_point }: Arguments,
    runtime: Settings,
    subcommands: &[String],
) -> Exit {
    let (Some(file), Some(mount_point)) = (file, mount_point) else { return Ok(USAGE.into()) };
    let options = words.parse(runtime)?;
    advice::check_mount(&file, &mount_point, subcommands)?;
    let plan = Plan::new(&file, &mount_point, options, foreground)?;
    if foreground {
        return Ok(supervise(&plan, &mut Starter::Terminal).into());
    }
    plan.mount_in_background(|| ())?;
    exit(true)
}

/// A mount that is ready to start: its paths are absolute, its log is open, and its mount point exists.
pub struct Plan {
    options: Options,
    /// FILE as it was typed.
    file: PathBuf,
    pub removes_mount_point: bool,
}

impl Plan {
    pub fn new(file: &Path, mount_point: &Path, mut options: Options, foreground: bool) -> Result<Self> {
        let about_point = |error: Error| error.about(mount_point.display());
        let point = mounts::real_path(mount_point).map_err(about_point)?;
        let is_absent = check_mount_point(&point).map_err(about_point)?;
        let source = &mut options.vfs;
        source.path = h5fs_store::source::absolute(file).map_err(|error| error.about(file.display()))?;
        source.open.policy.mount_point = Some(point.clone());
        if let Err(error) = source.open.policy.real_path(&source.path)
            && error.kind() == ErrorKind::Busy
        {
            let advice = format!("mount it on another folder than {}", point.display());
            return Err(Error::io(format!("{}: {error}; {advice}", file.display())));
        }
        if options.fuse.source.is_empty() {
            options.fuse.source = source.path.to_string_lossy().into_owned();
        }
        options.start_log(if foreground { LogSink::Stderr } else { LogSink::Syslog })?;
        if let Some(log) = &options.log
            && log.canonicalize().is_ok_and(|log| file.canonicalize().is_ok_and(|file| file == log))
        {
            return Err(Error::invalid(format!("log {}: it is the file to be mounted", log.display())));
        }
        std::panic::set_hook(Box::new(|panic| log::error!("internal error: {panic}")));
        if is_absent {
            fs::create_dir(&point).map_err(|error| about_point(error.into()))?;
        }
        options.fuse.mount_point = point;
        Ok(Self { options, file: file.into(), removes_mount_point: is_absent })
    }

    pub fn mount_point(&self) -> &Path {
        &self.options.fuse.mount_point
    }

    /// Returns once the mount is usable. The supervising process calls `set_up` first.
    pub fn mount_in_background(&self, set_up: impl FnOnce()) -> Result<()> {
        let (receiver, sender) = std::io::pipe()?;
        process::detach(|| {
            set_up();
            supervise(self, &mut Starter::Waiting(sender))
        })?;
        // The supervising process keeps its end open, to report a crash.
        let mut lines = BufReader::new(receiver).lines();
        let outcome = lines.next().and_then(|line| serde_json::from_str(&line.ok()?).ok());
        let outcome: Result<()> =
            outcome.unwrap_or(Err(Error::io("the serving process ended without a word")));
        // The pipe ends once the supervising process has cleaned up, so a failure is returned only then.
        outcome.inspect_err(|_| lines.map_while(std::io::Result::ok).for_each(drop))
    }
}

/// Who is told whether mounting worked: the terminal, or the process that waits for a mount in the
/// background.
enum Starter {
    Terminal,
    Waiting(PipeWriter),
}

impl Starter {
    fn is_waiting(&self) -> bool {
        matches!(self, Self::Waiting(_))
    }

    /// Reports the outcome. A waiting process exits after the first report, so later ones reach nobody.
    fn tell(&mut self, outcome: Result<()>) {
        match (self, outcome) {
            (Self::Terminal, outcome) => outcome.unwrap_or_else(report),
            (Self::Waiting(pipe), outcome) => {
                let line = serde_json::to_string(&outcome).unwrap_or_default();
                let _ = pipe.write_all(format!("{line}\n").as_bytes());
            }
        }
    }
}

/// Returns whether the mount point has to be made.
fn check_mount_point(point: &Path) -> Result<bool> {
    if mounts::is_dead(point) {
        return Err(Error::io(format!(
            "a dead mount is still there; remove it with `{} -u`",
            mounts::helper()
        )));
    }
    if mounts::find(point).is_some() {
        return Err(Error::io("a file is already mounted there; run `h5fs unmount` on it first"));
    }
    match point.metadata() {
        Ok(found) if found.is_dir() => Ok(false),
        Ok(_) => Err(nix::errno::Errno::ENOTDIR.into()),
        Err(error) if error.kind() == std::io::ErrorKind::NotFound && !point.is_symlink() => Ok(true),
        Err(error) => Err(error.into()),
    }
}

/// Unmounts what is at `point` only if it is dead, as a new mount may have taken the place of the old one.
fn remove_dead_mount(point: &Path) {
    // The mount table is checked first, as touching an automounter's folder would mount it again.
    if mounts::find(point).is_some() && mounts::is_dead(point) {
        let _ = mounts::unmount(point, true).inspect_err(|error| log::error!("{}: {error}", point.display()));
    }
}

/// Runs the serving process and cleans up after it. The [`MountOutcome`] stays locked until then, as `h5fs
/// unmount` waits for that lock.
fn supervise(plan: &Plan, starter: &mut Starter) -> u8 {
    let outcome = std::env::set_current_dir("/").map_err(Error::from).and_then(|()| MountOutcome::new());
    let status = outcome.as_ref().map_err(Error::clone).and_then(|outcome| {
        match process::supervise(starter.is_waiting(), || serve(plan, starter, outcome))? {
            Ending::Exited(status) => Ok(status),
            Ending::Killed(signal) => Err(after_crash(&plan.options, signal, starter, outcome)),
        }
    });
    remove_dead_mount(plan.mount_point());
    if plan.removes_mount_point {
        // This fails, as it should, if something else has been put or mounted there.
        let _ = fs::remove_dir(plan.mount_point());
    }
    status.unwrap_or_else(|error| {
        starter.tell(Err(error));
        FAILURE
    })
}

/// Recovers the file and records the crash of the serving process. Returns the error to report.
fn after_crash(options: &Options, signal: Signal, starter: &Starter, outcome: &MountOutcome) -> Error {
    let source = &options.vfs;
    let error = process::crash(signal).about(format_args!("{}: the serving process", source.path.display()));
    let writable = source.access.writes();
    // Which of a folder's files were being written is not known. Each is recovered when it is next written.
    let recover = || h5fs_core::recover(&source.path, options.runtime.locking);
    match if writable && !source.path.is_dir() { recover() } else { Ok(false) } {
        Ok(false) => {}
        Ok(true) => log::warn!("{}: finished an interrupted commit", source.path.display()),
        Err(error) => log::error!("{}: {error}", source.path.display()),
    }
    if options.log.is_some() || starter.is_waiting() {
        log::error!("{error}");
    }
    outcome.record(&if writable { Err(error.clone()) } else { Ok(()) });
    error
}

/// The error for a mount that the system has refused, with the way to do without one.
fn cannot_mount(plan: &Plan, error: Error) -> Error {
    let Some(cause) = mounts::why_fuse_is_unusable(&error) else {
        return error.about(format_args!("{}: cannot mount", plan.mount_point().display()));
    };
    let file = quoted(&plan.file.to_string_lossy());
    let advice = format!("`h5fs ls {file}`, `h5fs cat {file}/PATH` and `h5fs cp` need no mount");
    Error::new(cause.kind(), format!("cannot mount: {cause}; {advice}"))
}

fn serve(plan: &Plan, starter: &mut Starter, outcome: &MountOutcome) -> u8 {
    let options = &plan.options;
    let (path, point) = (&options.vfs.path, &options.fuse.mount_point);
    let Reaper(runtime) = &Reaper(Runtime::new(options.runtime.clone()));
    let start = || {
        // Opening may wait for a server for minutes, so a signal has to stop that too.
        let opening = Token::default();
        let (token, (announce, announced)) = (opening.clone(), mpsc::channel::<Box<dyn FnOnce() + Send>>());
        thread::Builder::new().name("signals".into()).spawn(move || {
            let _ = process::stop_signals().wait();
            token.cancel();
            announced.recv().into_iter().for_each(|unmount| unmount());
        })?;
        let vfs = opening.run(|| Vfs::new(options.vfs.clone(), runtime));
        let vfs = Arc::new(vfs.map_err(|error| error.about(path.display()))?);
        let mounted = fuse::mount(vfs.clone(), &options.fuse, outcome.path());
        let mounted = mounted.map_err(|error| cannot_mount(plan, error))?;
        // The process group is left only after mounting. autofs knows its daemon's helpers by their group,
        // and makes any other process that touches the mount point wait for the mount.
        if starter.is_waiting() {
            nix::unistd::setsid()?;
        }
        let (stop, stopped) = mpsc::channel();
        let (on_signal, point) = (stop.clone(), point.clone());
        let ending = vfs.clone();
        let _ = announce.send(Box::new(move || {
            ending.cut_off_writers();
            // What is still open gets errors from here on, as the process ends.
            let _ = on_signal.send(mounts::unmount(&point, true));
        }));
        let stop_reads = mounted.read_stopper();
        thread::Builder::new().name("session".into()).spawn(move || stop.send(mounted.run()))?;
        Ok((vfs, stopped, stop_reads))
    };
    let (vfs, stopped, stop_reads) = match start() {
        Ok(started) => started,
        Err(error) => {
            starter.tell(Err(error));
            return FAILURE;
        }
    };
    starter.tell(Ok(()));
    if let Ok(Err(error)) = stopped.recv() {
        log::warn!("{}: {error}", point.display());
    }
    stop_reads();
    let closed = vfs.close();
    outcome.record(&closed);
    closed.inspect_err(|error| log::error!("not all was saved: {error}")).map_or(FAILURE, |()| 0)
}
