//! The settings that the words of `-o` add up to.

use std::fs::File;
use std::path::PathBuf;

use crate::cli::logger::{self, LogSink};
use crate::fuse;
use h5fs_core::location::is_hdf5;
use h5fs_core::{Allow, Error, Result, Settings, vfs};

/// A mount's settings, apart from its file and mount point.
#[derive(Clone, Debug)]
pub struct Options {
    pub runtime: Settings,
    pub vfs: vfs::Options,
    pub fuse: fuse::Options,
    pub log: Option<PathBuf>,
    pub verbose: bool,
    pub(super) deferred: DeferredWords,
}

/// Words that only count together with others, and are settled once all have been read.
#[derive(Clone, Debug, Default)]
pub(super) struct DeferredWords {
    pub writable: bool,
    pub create: bool,
    pub external: Option<Allow>,
}

impl Options {
    /// Starts the log: in the file that `log=` names, or else in `usual`.
    pub fn start_log(&self, usual: LogSink) -> Result<()> {
        let open = |path: &PathBuf| {
            let opened = match is_hdf5(path) {
                true => Err(Error::invalid("it is an HDF5 file")),
                false => File::options().append(true).create(true).open(path).map_err(Error::from),
            };
            opened.map(LogSink::File).map_err(|error| error.about(format_args!("log {}", path.display())))
        };
        logger::start(self.log.as_ref().map_or(Ok(usual), open)?, self.verbose);
        Ok(())
    }

    /// For a command that reports its own warnings, and so logs only with `-v`.
    pub fn start_verbose_log(&self) -> Result<()> {
        if self.verbose { self.start_log(LogSink::Stderr) } else { Ok(()) }
    }
}
