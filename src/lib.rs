//! h5fs mounts an HDF5 file as a file system. This crate is the `h5fs` program, and [`run`] is all its API.
//!
//! `docs/architecture.md` names the layers, and follows a read and a write through them.

mod array;
mod bookkeeping;
mod cancel;
mod catalog;
mod cli;
mod codec;
mod diff;
mod edit;
mod error;
mod fuse;
mod geometry;
mod hdf5;
mod import;
mod journal;
mod locking;
mod logging;
mod meaning;
mod memory;
mod model;
mod platform;
mod read_access;
mod repack;
mod source;
mod sync;
#[cfg(test)]
mod testing;
mod tree;
mod vfs;
mod view;
mod volume;
mod zarr;

/// Runs the `h5fs` program on this process's arguments.
///
/// It forks, and starts this same program again for its workers. So call it first thing in `main`, before any
/// thread is started or file is opened.
pub fn run() -> std::process::ExitCode {
    // SAFETY: no file has been opened, as documented above.
    unsafe { catalog::run_if_worker() };
    cli::run()
}
