//! `h5fs cat`, and `h5fs tree`, which prints a directory's `.tree`.

use std::ffi::OsString;
use std::num::NonZeroUsize;

use clap::ValueHint;

use super::browse::LastLink;
use super::options::Words;
use super::output::{Output, for_each_path};
use super::report::{Exit, usage};
use super::spelling::quoted;
use super::{advice, ls};
use h5fs_base::error::{Error, ErrorKind, Result};
use h5fs_core::{FileKind, Reader, Settings};

#[derive(clap::Args)]
pub struct Arguments {
    #[command(flatten)]
    words: Words,
    /// A file's name, and then the path inside it, as in data.h5/scan/image@0.csv
    #[arg(required = true, value_name = "PATH", value_hint = ValueHint::AnyPath)]
    paths: Vec<OsString>,
}

#[derive(clap::Args)]
pub struct TreeArguments {
    /// Go down at most N levels
    #[arg(short = 'L', long, value_name = "N")]
    level: Option<NonZeroUsize>,
    #[command(flatten)]
    words: Words,
    /// A folder, a file, or a group as in data.h5/scan
    #[arg(value_hint = ValueHint::AnyPath)]
    path: OsString,
}

pub fn run(Arguments { words, paths }: Arguments, runtime: Settings) -> Exit {
    advice::check_joined("cat", &paths).map_err(usage)?;
    for_each_path(&words, runtime, &paths, |browser, path, output| {
        if paths.len() == 1 {
            browser.follow_changes();
        }
        let found = browser.find(path, LastLink::Follow)?;
        let about = |error: Error| error.about(path.display());
        let outcome = match found.kind() {
            FileKind::Directory => {
                let path = quoted(&path.to_string_lossy());
                Err(Error::new(ErrorKind::IsADirectory, format!("Is a directory; see `h5fs tree {path}`")))
            }
            _ if output.is_terminal && found.is_raw_numbers().map_err(about)? => {
                let text = quoted(&format!("{}.csv", path.to_string_lossy()));
                Err(Error::invalid(format!(
                    "it is raw numbers, which a terminal cannot show; add .csv, .tsv or .json, as in `h5fs cat {text}`, or redirect it"
                )))
            }
            _ => found.reader().and_then(|reader| print(reader, output)),
        };
        outcome.map_err(about)
    })
}

pub fn tree(TreeArguments { level, words, path }: TreeArguments, runtime: Settings) -> Exit {
    for_each_path(&words, runtime, &[path], |browser, path, output| {
        let found = browser.find(path, LastLink::Follow)?;
        let outcome = match found.kind() {
            FileKind::Directory => {
                found.tree(level.map(NonZeroUsize::get)).and_then(|tree| print(tree, output))
            }
            _ => ls::describe(&found, path, output),
        };
        outcome.map_err(|error| error.about(path.display()))
    })
}

/// A file with missing parts is printed with those parts marked, and then the command fails.
fn print(reader: Reader, output: &mut Output) -> Result<()> {
    output.expect(reader.least_size())?;
    reader.read(&mut |bytes| output.write(bytes))?;
    reader.provenance.omission.map_or(Ok(()), Err)
}
