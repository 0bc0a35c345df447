//! The flags and subcommands, from which help and completions are made.

use std::ffi::OsString;
use std::path::PathBuf;

use clap::{Parser, Subcommand, ValueHint};

use crate::{catalog, codec};

const EXAMPLES: &str = "\
Examples:
  h5fs scan.h5 mnt                          mount; then ls -l mnt, getfattr -d mnt/entry/data
  cat mnt/entry/data.info                   describe a dataset
  cp ./mnt/entry/data@0:10,::2.npy part.npy copy a slice
  h5fs scans/ mnt                           mount a folder, with each HDF5 file as a directory
  h5fs -o rw scan.h5 mnt                    mount for writing
  h5fs unmount mnt                          returns once all is on disk
  h5fs diff -r -d 1e-6 old.h5 new.h5        list the values that differ by more than 1e-6

See h5fs(1) for the rest.";

fn after_help() -> String {
    format!("Words of -o, beside the generic ones of mount(8):\n{}\n{EXAMPLES}", super::options::help())
}

fn version() -> String {
    format!(
        "{}\nHDF5 {}\nfilters: {}",
        env!("CARGO_PKG_VERSION"),
        catalog::version(),
        codec::built_in().join(", ")
    )
}

/// Mount an HDF5 file: groups as directories, datasets as files of raw bytes, attributes as xattrs
#[derive(Parser)]
#[command(name = "h5fs", version = version(), after_help = after_help(), arg_required_else_help = true)]
#[command(args_conflicts_with_subcommands = true, subcommand_negates_reqs = true, args_override_self = true)]
pub struct Arguments {
    #[command(subcommand)]
    pub command: Option<Command>,

    /// Stay in the foreground, and log to stderr
    #[arg(short, long)]
    pub foreground: bool,

    /// Log every request
    #[arg(short, long)]
    pub verbose: bool,

    /// Mount options, separated by commas (see below)
    #[arg(short, value_name = "OPTION,...")]
    pub options: Vec<OsString>,

    /// The HDF5 file, a folder of files, or the pattern, stem or any member of a set of files
    #[arg(required = true, value_hint = ValueHint::AnyPath)]
    pub file: Option<PathBuf>,

    /// The directory to mount it on
    #[arg(required = true, value_name = "MOUNTPOINT", value_hint = ValueHint::DirPath)]
    pub mount_point: Option<PathBuf>,
}

#[derive(Subcommand)]
pub enum Command {
    /// Unmount, and wait until all is on disk; fails if anything written was lost
    #[command(alias = "umount")]
    Unmount {
        #[arg(value_name = "MOUNTPOINT", value_hint = ValueHint::DirPath)]
        mount_point: PathBuf,
    },
    /// Finish a commit that a crash interrupted; a sound file is left as it is
    Recover {
        #[arg(value_hint = ValueHint::FilePath)]
        file: PathBuf,
    },
    /// Compare two files or folders by their values; exits with 0 if the same, 1 if different, 2 on an error
    Diff(super::diff::Arguments),
    /// Print a completion script
    Completions { shell: clap_complete::Shell },
}
