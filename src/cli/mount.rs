//! Mounting. A supervising process forks the one that serves, and cleans up if that dies.

use std::fs::File;
use std::io::{PipeWriter, Read, Write};
use std::path::Path;
use std::process::ExitCode;
use std::sync::{Arc, mpsc};
use std::thread;

use super::options::Options;
use super::process::{self, Ending, Group};
use super::unmount::Outcome;
use super::{FAILURE, fail, finish};
use crate::error::{Error, Result};
use crate::fuse;
use crate::logging::{self, Sink};
use crate::platform::mounts;
use crate::vfs::Vfs;
use crate::volume::{self, Access};

/// What the serving process sends when the mount is usable. Anything else is why it is not.
const READY: &str = "\n";

pub fn run(file: &Path, mount_point: &Path, options: Options, foreground: bool, verbose: bool) -> ExitCode {
    let options = match prepare(file, mount_point, options, foreground, verbose) {
        Ok(options) => options,
        Err(error) => return fail(&error, FAILURE),
    };
    if foreground {
        return supervise(&options, &mut Starter::Terminal).into();
    }
    let wait = || {
        let (mut receiver, sender) = std::io::pipe()?;
        process::detach(|| supervise(&options, &mut Starter::Waiting(sender)))?;
        // The supervising process keeps its end open, to report a crash.
        let (mut message, mut byte) = (Vec::new(), [0]);
        while !message.ends_with(b"\n") && receiver.read(&mut byte)? > 0 {
            message.extend(byte);
        }
        match String::from_utf8_lossy(&message) {
            message if message == READY => Ok(()),
            message if message.is_empty() => Err(Error::io("the serving process ended without a word")),
            message => Err(Error::io(message.trim_end())),
        }
    };
    finish(wait())
}

/// Whoever is to hear whether mounting worked.
enum Starter {
    Terminal,
    Waiting(PipeWriter),
}

impl Starter {
    fn group(&self) -> Group {
        match self {
            Self::Terminal => Group::Stay,
            Self::Waiting(_) => Group::Leave,
        }
    }

    /// A starter that has been told already is gone, and hears nothing more.
    fn tell(&mut self, outcome: Result<()>) {
        match (self, outcome) {
            (Self::Terminal, outcome) => drop(finish(outcome)),
            (Self::Waiting(pipe), outcome) => {
                let line =
                    outcome.map_or_else(|error| logging::one_line(&error.to_string()), |()| String::new());
                let _ = pipe.write_all(format!("{line}{READY}").as_bytes());
            }
        }
    }
}

/// Settles the paths and the log, while relative ones still mean what the user meant.
fn prepare(
    file: &Path,
    mount_point: &Path,
    mut options: Options,
    foreground: bool,
    verbose: bool,
) -> Result<Options> {
    let point = check_mount_point(mount_point).map_err(|error| error.about(mount_point.display()))?;
    let source = &mut options.vfs.source;
    source.path = super::location::absolute(file)?;
    source.reaches.mount_point = Some(point.clone());
    if let Err(error) = source.reaches.real_path(&source.path)
        && error.errno() == libc::EBUSY
    {
        return Err(Error::io(format!(
            "{}: {error}; mount it on another folder than {}",
            file.display(),
            point.display()
        )));
    }
    if options.fuse.source.is_empty() {
        options.fuse.source = source.path.to_string_lossy().into_owned();
    }
    options.fuse.mount_point = point;
    let sink = match &options.log {
        Some(path) => {
            let log = File::options().append(true).create(true).open(path);
            let log =
                log.map_err(|error| Error::from(error).about(format_args!("log {}", path.display())))?;
            if path.canonicalize().ok() == file.canonicalize().ok() {
                return Err(Error::invalid(format!("log {}: it is the file to be mounted", path.display())));
            }
            Sink::File(log)
        }
        None if foreground => Sink::Stderr,
        None => Sink::Syslog,
    };
    logging::start(sink, verbose);
    std::panic::set_hook(Box::new(|panic| log::error!("internal error: {panic}")));
    std::env::set_current_dir("/")?;
    Ok(options)
}

fn check_mount_point(path: &Path) -> Result<std::path::PathBuf> {
    let point = mounts::real_path(path)?;
    if mounts::is_dead(&point) {
        Err(Error::io(format!("a dead mount is still there; remove it with `{} -u`", mounts::helper())))
    } else if mounts::find(&point).is_some() {
        Err(Error::io("a file is already mounted there; run `h5fs unmount` on it first"))
    } else if point.metadata()?.is_dir() {
        Ok(point)
    } else {
        Err(nix::errno::Errno::ENOTDIR.into())
    }
}

/// Another mount may have taken the place of one that was already unmounted, so only a dead one goes.
fn remove_dead_mount(point: &Path) {
    // The table is asked first, as touching an automounter's folder would mount it again.
    if mounts::find(point).is_some() && mounts::is_dead(point) {
        let _ = mounts::unmount(point, true).inspect_err(|error| log::error!("{}: {error}", point.display()));
    }
}

fn supervise(options: &Options, starter: &mut Starter) -> u8 {
    let (source, point) = (&options.vfs.source, &options.fuse.mount_point);
    let group = starter.group();
    let supervised = Outcome::new()
        .and_then(|outcome| Ok((process::supervise(group, || serve(options, starter, &outcome))?, outcome)));
    let (signal, outcome) = match supervised {
        Ok((Ending::Exited(status), _)) => {
            remove_dead_mount(point);
            return status;
        }
        Ok((Ending::Killed(signal), outcome)) => (signal, outcome),
        Err(error) => {
            starter.tell(Err(error));
            return FAILURE;
        }
    };
    let error = process::crash(signal).about(format_args!("{}: the serving process", source.path.display()));
    let writable = matches!(source.access, Access::Write | Access::Create);
    // Which of a folder's files were being written is not known. Each is recovered when it is next written.
    match if writable && !source.path.is_dir() { volume::recover(&source.path) } else { Ok(false) } {
        Ok(false) => {}
        Ok(true) => log::warn!("{}: finished an interrupted commit", source.path.display()),
        Err(error) => log::error!("{}: {error}", source.path.display()),
    }
    if options.log.is_some() || matches!(starter, Starter::Waiting(_)) {
        log::error!("{error}");
    }
    remove_dead_mount(point);
    outcome.record(&if writable { Err(error.clone()) } else { Ok(()) });
    starter.tell(Err(error));
    FAILURE
}

fn serve(options: &Options, starter: &mut Starter, outcome: &Outcome) -> u8 {
    let (path, point) = (&options.vfs.source.path, &options.fuse.mount_point);
    let group = starter.group();
    let start = || {
        let vfs = Arc::new(Vfs::new(options.vfs.clone()).map_err(|error| error.about(path.display()))?);
        let mounted = fuse::mount(vfs.clone(), &options.fuse, outcome.path());
        let mounted =
            mounted.map_err(|error| error.about(format_args!("{}: cannot mount", point.display())))?;
        // Not sooner: autofs knows its daemon's helpers by their process group, and makes any other process
        // that touches the mount point wait for the mount.
        group.settle()?;
        let (stop, stopped) = mpsc::channel();
        let (on_signal, point) = (stop.clone(), point.clone());
        let ending = vfs.clone();
        thread::Builder::new().name("signals".into()).spawn(move || {
            let _ = process::stop_signals().wait();
            ending.cut_off_writers();
            // What is still open gets errors from here on, as the process ends.
            let _ = on_signal.send(mounts::unmount(&point, true));
        })?;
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
