//! The only user of fuser: mounting, and translating between the kernel and the [`Vfs`].

mod busy_poll;
mod listing;
mod parking;
mod replies;
mod requests;
mod schedule;
mod server;
mod translate;

use std::ffi::OsStr;
use std::fs::File;
use std::os::fd::AsFd;
use std::os::unix::ffi::OsStrExt;
use std::path::PathBuf;
use std::sync::{Arc, mpsc};
use std::thread;
use std::time::Duration;

use fuser::{Config, INodeNo, MountOption, Notifier, Session, SessionACL};

use h5fs_base::error::Result;
use h5fs_base::platform::{self, mounts};
use h5fs_core::vfs::{Invalidation, Vfs};
use requests::Adapter;
use schedule::REQUEST_THREADS;
use server::{Kernel, Server};

/// A hidden xattr of the root. Its value is the path of a file in which the mount records how it ended, for
/// `h5fs unmount` to read.
pub const OUTCOME_XATTR: &str = "user.h5fs.outcome";

/// The period of the background threads. With [`translate::TTL`], it is short enough for an outside change to show
/// within a second.
const TICK: Duration = Duration::from_millis(200);

#[derive(Clone, Debug, Default)]
pub struct Options {
    pub mount_point: PathBuf,
    /// What `df` and `mount` show as the source.
    pub source: String,
    pub uid: u32,
    pub gid: u32,
    /// Without one, an entry is no more readable than its sources.
    pub umask: Option<u16>,
    pub allow_other: bool,
    /// Whether large files go through the page cache too.
    pub kernel_cache: bool,
    /// Generic options of mount(8), such as `noexec`.
    pub flags: Vec<Flag>,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Flag(&'static str, MountOption);

const DEFAULT_PERMISSIONS: Flag = Flag("default_permissions", MountOption::DefaultPermissions);
const FLAGS: [Flag; 3] =
    [Flag("noexec", MountOption::NoExec), Flag("noatime", MountOption::NoAtime), DEFAULT_PERMISSIONS];

impl Flag {
    pub const SYNC: Self = Self("sync", MountOption::Sync);
    pub const DIRSYNC: Self = Self("dirsync", MountOption::DirSync);

    /// Parses a generic mount option. Returns `None` if it is unknown, and `Some(None)` if it has no effect here.
    pub fn parse(word: &str) -> Option<Option<Self>> {
        if let Some(flag) = FLAGS.iter().find(|flag| flag.0 == word) {
            return Some(Some(flag.clone()));
        }
        let has_no_effect = match word {
            // There are no devices and no set-id bits, and the supervising process always unmounts.
            "dev" | "nodev" | "suid" | "nosuid" | "exec" | "auto_unmount" | "nonempty" => true,
            "atime" | "relatime" | "norelatime" | "strictatime" | "nostrictatime" => true,
            "diratime" | "nodiratime" | "lazytime" | "nolazytime" => true,
            "iversion" | "noiversion" | "mand" | "nomand" | "silent" | "loud" => true,
            "defaults" | "auto" | "noauto" | "nofail" | "_netdev" => true,
            "user" | "users" | "nouser" | "owner" | "group" => true,
            _ => ["x-", "X-", "comment=", "user="].iter().any(|start| word.starts_with(start)),
        };
        has_no_effect.then_some(None)
    }
}

pub struct Mounted {
    session: Session<Adapter>,
    server: Arc<Server>,
}

/// Mounts `vfs`. Requests are served only by [`Mounted::run`]. `outcome` is the value of [`OUTCOME_XATTR`].
pub fn mount(vfs: Arc<Vfs>, options: &Options, outcome: String) -> Result<Mounted> {
    let mut flags = options.flags.clone();
    flags.push(if vfs.is_writable() { Flag("rw", MountOption::RW) } else { Flag("ro", MountOption::RO) });
    flags.extend(options.allow_other.then_some(DEFAULT_PERMISSIONS));
    let mut words: Vec<&str> = flags.iter().map(|flag| flag.0).collect();
    words.extend(options.allow_other.then_some("allow_other"));

    let mut config = Config::default();
    config.n_threads = Some(REQUEST_THREADS);
    config.acl = if options.allow_other { SessionACL::All } else { SessionACL::Owner };
    config.mount_options =
        vec![MountOption::FSName(options.source.clone()), MountOption::Subtype(mounts::SUBTYPE.into())];
    config.mount_options.extend(flags.into_iter().map(|flag| flag.1));

    let server = Server::new(vfs, options.clone())?;
    let adapter = Adapter { server: server.clone(), outcome, maps_direct: false };
    let point = &options.mount_point;
    let session = match mounts::mount_directly(&options.source, point, &words)? {
        Some(connection) => Session::from_fd(adapter, connection, config.acl, config)?,
        None => Session::new(adapter, point, &config)?,
    };
    Ok(Mounted { session, server })
}

impl Mounted {
    /// Returns a function that fails all reading requests, present and future, and cancels their work.
    pub fn read_stopper(&self) -> impl Fn() + use<> {
        let reads = self.server.reads.clone();
        move || reads.close()
    }

    /// Serves until the file system is unmounted and all changes that it was asked for are made.
    pub fn run(self) -> Result<()> {
        let Self { session, server } = self;
        let connection = Arc::new(File::from(session.as_fd().try_clone_to_owned()?));
        let _ = server.kernel.set(Kernel { notifier: session.notifier(), connection: connection.clone() });
        let notifier = session.notifier();
        // Each task needs its own thread: an invalidation can wait for a request, and a request for a commit.
        repeat("invalidate", &server.vfs, move |vfs| invalidate(vfs, &notifier))?;
        repeat("commit", &server.vfs, Vfs::commit_if_due)?;
        repeat("watch", &server.vfs, |vfs| {
            let before = platform::thread_cpu_time();
            vfs.watch();
            // Thousands of linked files must not keep a core busy. Time spent waiting does not count, or
            // changes would be seen late whenever the machine or the disk is busy.
            thread::sleep(platform::thread_cpu_time().saturating_sub(before + TICK / 4) * 4);
        })?;
        let (end, ended) = mpsc::channel();
        thread::Builder::new().name("requests".into()).spawn(move || end.send(session.run()))?;
        // fuser waits for all its threads, and one may be stuck in a read that nobody wants any more.
        let outcome = loop {
            match ended.recv_timeout(TICK) {
                Err(mpsc::RecvTimeoutError::Timeout) if mounts::is_connected(connection.as_fd()) => {}
                outcome => break outcome.unwrap_or(Ok(())),
            }
        };
        server.changes.wait_for_all();
        Ok(outcome?)
    }
}

fn repeat(name: &str, vfs: &Arc<Vfs>, task: impl Fn(&Vfs) + Send + 'static) -> Result<()> {
    let vfs = Arc::downgrade(vfs);
    thread::Builder::new().name(name.into()).spawn(move || {
        loop {
            thread::sleep(TICK);
            let Some(vfs) = vfs.upgrade() else { return };
            let _ = translate::guarded(&vfs, || {
                task(&vfs);
                Ok(())
            });
        }
    })?;
    Ok(())
}

fn invalidate(vfs: &Vfs, notifier: &Notifier) {
    for invalidation in vfs.invalidations() {
        // An error only means that the kernel has already dropped the inode or the name.
        let _ = match invalidation {
            Invalidation::Data(inode) => notifier.inval_inode(INodeNo(inode.0), 0, 0),
            Invalidation::Entry(parent, name) => {
                notifier.inval_entry(INodeNo(parent.0), OsStr::from_bytes(&name))
            }
        };
    }
}
