//! The only user of fuser: mounting, and translating between the kernel and the [`Vfs`].

mod requests;
mod rota;
mod translate;

use std::ffi::OsStr;
use std::os::unix::ffi::OsStrExt;
use std::path::PathBuf;
use std::sync::Arc;
use std::thread;
use std::time::{Duration, Instant};

use fuser::{Config, INodeNo, MountOption, Notifier, Session, SessionACL};

use crate::error::Result;
use crate::platform::mounts;
use crate::vfs::{Invalidation, Vfs};
use requests::Adapter;

/// The name of the root's hidden xattr through which `h5fs unmount` finds the mount's last word.
pub const OUTCOME_XATTR: &str = "user.h5fs.outcome";

/// Requests that can be under way at once. Most of these threads only ever wait, some for a slow view.
const REQUEST_THREADS: usize = 12;
/// With the kernel's [`translate::TTL`], this keeps a change from going unseen for a second.
const TICK: Duration = Duration::from_millis(200);

#[derive(Clone, Debug)]
pub struct Options {
    pub mount_point: PathBuf,
    /// What `df` and `mount` show as the source.
    pub source: String,
    pub uid: u32,
    pub gid: u32,
    pub umask: u16,
    pub allow_other: bool,
    /// Whether large files go through the page cache too.
    pub kernel_cache: bool,
    /// mount(8)'s generic words.
    pub flags: Vec<Flag>,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Flag(&'static str, MountOption);

const DEFAULT_PERMISSIONS: Flag = Flag("default_permissions", MountOption::DefaultPermissions);
const FLAGS: [Flag; 5] = [
    Flag("noexec", MountOption::NoExec),
    Flag("noatime", MountOption::NoAtime),
    Flag("sync", MountOption::Sync),
    Flag("dirsync", MountOption::DirSync),
    DEFAULT_PERMISSIONS,
];

impl Flag {
    /// `Some(None)` for a word that is accepted and has no effect here.
    pub fn parse(word: &str) -> Option<Option<Self>> {
        if let Some(flag) = FLAGS.iter().find(|flag| flag.0 == word) {
            return Some(Some(flag.clone()));
        }
        let has_no_effect = match word {
            // There are no devices and no set-id bits, and the supervising process always unmounts.
            "dev" | "nodev" | "suid" | "nosuid" | "exec" | "async" | "auto_unmount" | "nonempty" => true,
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
    vfs: Arc<Vfs>,
}

/// `outcome` is the value of [`OUTCOME_XATTR`].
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

    let adapter = Adapter::new(vfs.clone(), options.clone(), outcome);
    let point = &options.mount_point;
    let session = match mounts::mount_directly(&options.source, point, &words)? {
        Some(connection) => Session::from_fd(adapter, connection, config.acl, config)?,
        None => Session::new(adapter, point, &config)?,
    };
    Ok(Mounted { session, vfs })
}

impl Mounted {
    /// Serves until the file system is unmounted.
    pub fn run(self) -> Result<()> {
        // Each has a thread of its own: an invalidation can wait for a request, and a request for a commit.
        let notifier = self.session.notifier();
        repeat("invalidate", &self.vfs, move |vfs| invalidate(vfs, &notifier))?;
        repeat("commit", &self.vfs, Vfs::commit_if_due)?;
        repeat("watch", &self.vfs, |vfs| {
            let started = Instant::now();
            vfs.watch();
            // Thousands of linked files on a slow disk must not keep a core busy.
            thread::sleep(started.elapsed().saturating_sub(TICK / 4) * 4);
        })?;
        Ok(self.session.run()?)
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
        // It fails if the kernel has dropped the thing already.
        let _ = match invalidation {
            Invalidation::Data(inode) => notifier.inval_inode(INodeNo(inode.0), 0, 0),
            Invalidation::Entry(parent, name) => {
                notifier.inval_entry(INodeNo(parent.0), OsStr::from_bytes(&name))
            }
        };
    }
}
