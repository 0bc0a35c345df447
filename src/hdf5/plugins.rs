//! Where filter plugins are looked for when `HDF5_PLUGIN_PATH` does not say.
//!
//! libhdf5's own default is the folder that it was built in, which anyone might create on another machine.

use std::env;
use std::ffi::OsString;
use std::path::PathBuf;

/// The folders that exist, of those where conda, The HDF Group and the distributions put plugins.
pub fn default_path() -> OsString {
    let debian = format!("/usr/lib/{}-linux-gnu/hdf5", env::consts::ARCH);
    let conda = env::var_os("CONDA_PREFIX").map(|prefix| PathBuf::from(prefix).join("lib/hdf5/plugin"));
    let system = [
        "/usr/local/hdf5/lib/plugin",
        "/usr/local/lib/hdf5/plugin",
        &format!("{debian}/serial/plugins"),
        &format!("{debian}/plugins"),
        "/usr/lib64/hdf5/plugin",
        "/usr/lib/hdf5/plugin",
    ]
    .map(PathBuf::from);
    let folders = conda.into_iter().chain(system);
    let usable =
        folders.filter(|path| path.is_absolute() && env::join_paths([path]).is_ok() && path.is_dir());
    env::join_paths(usable).unwrap_or_default()
}
