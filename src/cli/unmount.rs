//! `h5fs unmount`, and the [`Outcome`] through which it learns how a mount ended.

use std::fs::File;
use std::io::Read;
use std::os::unix::fs::FileExt;
use std::path::Path;

use crate::error::{Error, Result, lossy};
use crate::fuse::OUTCOME_XATTR;
use crate::platform::{files, mounts};

const SUCCESS: &str = "ok";

/// A file in memory that a mount's processes keep locked until the last of them has ended. Whoever has
/// opened it by its [`path`](Self::path) can wait for that lock, and then read their last word.
pub struct Outcome(File);

impl Outcome {
    pub fn new() -> Result<Self> {
        let file = files::in_memory("h5fs-outcome")?;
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

pub fn run(mount_point: &Path) -> Result<()> {
    let point = mounts::real_path(mount_point)?;
    let mount = mounts::find(&point).ok_or_else(|| Error::invalid("it is not an h5fs mount"))?;
    let outcome =
        xattr::get(&point, OUTCOME_XATTR).and_then(|path| File::open(&*lossy(&path.unwrap_or_default())));
    mounts::unmount(&point, false)?;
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
