//! `h5fs unmount`, and the [`MountOutcome`] through which it learns how a mount ended.

use std::fs::File;
use std::io::Read;
use std::os::unix::fs::FileExt;
use std::path::Path;

use nix::sys::signal::{Signal, kill};
use nix::unistd::Pid;

use super::spelling::quoted;
use crate::fuse::OUTCOME_XATTR;
use h5fs_base::error::{Error, ErrorKind, Result, lossy};
use h5fs_base::platform::{files, mounts};

const SUCCESS: &str = "ok";
const NAME: &str = "h5fs-outcome";

/// A file in memory that a mount's processes keep locked until the last of them has ended. `h5fs unmount`
/// opens it by its [`path`](Self::path), waits for that lock, and then reads how the mount ended.
pub struct MountOutcome(File);

impl MountOutcome {
    pub fn new() -> Result<Self> {
        let file = files::in_memory(NAME)?;
        file.lock()?;
        Ok(Self(file))
    }

    pub fn path(&self) -> String {
        files::path_for_others(&self.0)
    }

    pub fn record(&self, outcome: &Result<()>) {
        // An empty record counts as a failure.
        let _ = self
            .0
            .write_all_at(outcome.as_ref().map_or_else(Error::to_string, |()| SUCCESS.into()).as_bytes(), 0);
    }
}

/// With `force`, a mount that is in use is ended as SIGTERM would end it.
pub fn run(mount_point: &Path, force: bool) -> Result<()> {
    let point = mounts::real_path(mount_point)?;
    let mount = mounts::find(&point).ok_or_else(|| not_mounted(&point))?;
    let path = xattr::get(&point, OUTCOME_XATTR).map(|path| lossy(&path.unwrap_or_default()).into_owned());
    let server = path.as_deref().ok().and_then(server_of);
    let outcome = path.and_then(File::open);
    match (mounts::unmount(&point, false), server) {
        (Err(error), Some(server)) if force && error.kind() == ErrorKind::Busy => {
            kill(server, Signal::SIGTERM)?
        }
        (Err(error), None) if force && error.kind() == ErrorKind::Busy => mounts::unmount(&point, true)?,
        (unmounted, _) => unmounted?,
    }
    let mut word = String::new();
    match outcome {
        Ok(mut file) => file.lock_shared().and_then(|()| file.read_to_string(&mut word))?,
        Err(_) if !mount.writable => return Ok(()),
        Err(error) => {
            let cause = Error::from(error);
            return Err(Error::io(format!(
                "unmounted, but its server did not say what was saved ({cause}); run `h5fs recover` on the file"
            )));
        }
    };
    match word.as_str() {
        SUCCESS => Ok(()),
        "" => Err(Error::io("unmounted, but its server was killed; run `h5fs recover` on the file")),
        cause => Err(Error::io(format!("unmounted, but not all was saved: {cause}"))),
    }
}

/// The process whose [`MountOutcome`] has this path. `None` if it lives in another namespace of processes.
fn server_of(path: &str) -> Option<Pid> {
    let is_outcome = Path::new(path).read_link().ok()?.to_string_lossy().contains(NAME);
    path.strip_prefix("/proc/")?.split('/').next()?.parse().ok().filter(|_| is_outcome).map(Pid::from_raw)
}

fn not_mounted(path: &Path) -> Error {
    let is_meant = |mount: &mounts::H5fsMount| {
        path.starts_with(&mount.point) || (mount.source.is_absolute() && mount.source == path)
    };
    match mounts::table().into_iter().rfind(is_meant) {
        Some(mount) => {
            let point = quoted(&mount.point.to_string_lossy());
            Error::invalid(format!("it is not a mount point; did you mean `h5fs unmount {point}`?"))
        }
        None => match path.symlink_metadata() {
            Ok(_) => Error::invalid("it is not an h5fs mount"),
            Err(error) => error.into(),
        },
    }
}
