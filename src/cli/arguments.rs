//! The flags and subcommands, from which help and completions are made.

use std::path::PathBuf;

use clap::{CommandFactory, Parser, Subcommand, ValueHint};

use super::{cat, copy, diff, import, ls, mount, options, repack, shell};
use h5fs_codec as codec;

const VIEWS_AND_EXAMPLES: &str = "\
Views are names that open but are not listed, in a mount and in a PATH:
  data@0:10,::2  t2m@time=2020-01         a slice, by position or by label
  data.npy  .csv  .tsv  .json  .jsonl     a format; also .parquet, .arrow, .tiff and .png
  data.decoded                            the values as their convention reads them
  t2m@lat=50.stored                       the packed numbers, where a label would decode them
  data.table                              a row for each element, with its coordinates
  data.info  .attrs/  .fields/  .frames/  a description, and the parts as files
  .tree  .index.tsv  .zarr/               in any directory: all that lies below
  .h5fs/help  .h5fs/log                   the views by example, and why a request failed

Examples:
  h5fs tree data.h5                       see what is in a file
  h5fs cat data.h5/events@:5.csv          print a slice, with no mount
  h5fs cp data.h5/scan/data@0.png .       save a frame as a picture
  h5fs data.h5 mnt                        mount, for any program to read
  h5fs scans/ mnt                         mount a folder of files
  h5fs -o rw data.h5 mnt                  mount for writing
  h5fs unmount mnt                        returns once all is on disk
  h5fs diff -r -d 1e-6 old.h5 new.h5      list the values that differ

See h5fs(1) for the rest.";

fn after_help() -> String {
    format!("Words of -o, beside the generic ones of mount(8):\n{}\n{VIEWS_AND_EXAMPLES}", options::help())
}

fn version() -> String {
    format!(
        "{}\nHDF5 {}\nfilters: {}",
        env!("CARGO_PKG_VERSION"),
        h5fs_worker::version(),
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

    #[command(flatten)]
    pub mount: mount::Arguments,
}

#[derive(Subcommand)]
pub enum Command {
    /// List what is in a file, with no mount
    Ls(ls::Arguments),
    /// Show all that lies below a path: names, types, dimensions, sizes and short values
    ///
    /// It prints that directory's `.tree`.
    Tree(cat::TreeArguments),
    /// Print datasets and views, with no mount
    ///
    /// Text comes as it is made, and a reader that closes the pipe is no error. On a terminal, control
    /// characters are shown as escapes, and raw numbers are refused: add a suffix such as .csv.
    Cat(cat::Arguments),
    /// Copy datasets, views and groups out of a file, with no mount
    ///
    /// A file or a new folder gets its name only once it is whole. An entry that cannot be read is reported,
    /// the rest is copied, and the exit status is 1. An HDF5 file is never replaced. Long work shows a progress bar
    /// on a terminal.
    ///
    /// If PATH names no format, the suffix of DEST does, as in `h5fs cp data.h5/scan/image image.npy`. A copy is no
    /// more readable than its source, and one that cannot fit is refused at once.
    ///
    /// Nothing in a copy leads out of it. A link to a dataset outside becomes that dataset, and one to a group
    /// outside is an error.
    Cp(copy::Arguments),
    /// Make datasets of tables, images, NumPy's files and folders
    ///
    /// A .csv, .tsv, .jsonl, .parquet or .arrow becomes a compound dataset that can grow; a .tiff, .png or .npy an
    /// array with its exact values; a .txt a string; a .npz or a folder a group. Several images or arrays are
    /// stacked in the natural order of their names, and several tables follow each other.
    ///
    /// FILE is made if it is absent. An import is one commit: bad input, Ctrl-C, a kill or a full disk leaves
    /// the file as it was. In a writable mount, copying a file into a group's .import/ does the same.
    #[command(args_override_self = true)]
    Import(import::Arguments),
    /// Run a shell or a command inside a private mount, which ends with it
    ///
    /// It exits with the command's status. $H5FS_MOUNT names the mount, and $H5FS_ORIGIN the directory that it
    /// was started from. It needs /dev/fuse, and either fusermount3 or a system that allows user namespaces.
    Shell(shell::Arguments),
    /// Mount a file or a folder; the same as `h5fs FILE MOUNTPOINT`
    #[command(args_override_self = true)]
    Mount(mount::Arguments),
    /// Unmount, and wait until all is on disk; fails if anything written was lost
    ///
    /// `fusermount3 -u`, `umount`, SIGINT and SIGTERM also end a mount cleanly, but do not wait.
    #[command(alias = "umount")]
    Unmount {
        /// End the mount even if it is in use. A replacement that is still being written is dropped
        #[arg(short, long)]
        force: bool,
        /// The directory that it is mounted on
        #[arg(value_name = "MOUNTPOINT", value_hint = ValueHint::DirPath)]
        mount_point: PathBuf,
    },
    /// Finish a commit that a crash interrupted, or cut off what it left uncommitted
    Recover {
        /// The HDF5 file
        #[arg(value_hint = ValueHint::FilePath)]
        file: PathBuf,
    },
    /// Compare two files or folders by their values; exits with 0 if the same, 1 if different, 2 on an error
    Diff(diff::Arguments),
    /// Write a compact copy of a file, with other filters or chunks if asked
    ///
    /// Chunks that keep their form are copied as stored. Types, links, order, references and the user block are
    /// kept, and what cannot be copied faithfully is refused. Without OUT, one rename replaces FILE, unless it is
    /// in use. After any failure, FILE is as it was.
    Repack(repack::Arguments),
    /// Print a completion script
    ///
    /// In bash, zsh and fish it goes on inside a file. To try it: source <(h5fs completions bash)
    Completions {
        /// The shell that it is for
        shell: clap_complete::Shell,
    },
}

/// The names of all subcommands.
pub fn subcommands() -> Vec<String> {
    Arguments::command().get_subcommands().map(|command| command.get_name().to_owned()).collect()
}
