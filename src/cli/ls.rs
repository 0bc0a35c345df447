//! `h5fs ls`: the names in a directory, and with `-l` their types, shapes and sizes.

use std::ffi::{OsStr, OsString};
use std::fmt::Write;
use std::os::unix::ffi::OsStrExt;
use std::path::Path;

use clap::{ArgAction, ValueHint};
use indicatif::HumanBytes;
use unicode_width::UnicodeWidthStr;

use super::advice;
use super::browse::{LastLink, MAX_NAMES};
use super::options::Words;
use super::output::{Output, for_each_path};
use super::report::{Exit, exit, report, usage};
use h5fs_core::{FileKind, Node, Result, Settings, printable};

#[derive(clap::Args)]
#[command(disable_help_flag = true)]
pub struct Arguments {
    /// Show each entry's type, shape and size in bytes
    #[arg(short)]
    long: bool,
    /// With -l, show sizes as in 1.50 MiB
    #[arg(short)]
    human: bool,
    /// Taken out of habit: names that start with a dot are always shown
    #[arg(short = 'a', short_aliases = ['A', '1'], hide = true)]
    all: bool,
    #[command(flatten)]
    words: Words,
    /// Print help
    #[arg(long, action = ArgAction::Help)]
    help: Option<bool>,
    /// A folder, a file, or a file's name and then the path inside it, as in data.h5/scan
    #[arg(required = true, value_name = "PATH", value_hint = ValueHint::AnyPath)]
    paths: Vec<OsString>,
}

/// The type, the shape, the size and the name.
type Row = [String; 4];

pub fn run(arguments: Arguments, runtime: Settings) -> Exit {
    let Arguments { long, human, words, paths, .. } = &arguments;
    advice::check_joined("ls", paths).map_err(usage)?;
    let mut is_whole = true;
    let mut gap = "";
    let status = for_each_path(words, runtime, paths, |browser, path, output| {
        let found = browser.find(path, if *long { LastLink::Keep } else { LastLink::Follow })?;
        let name = printable(path.as_bytes());
        let outcome = match found.kind() {
            FileKind::Directory => {
                if paths.len() > 1 {
                    output.write(format!("{gap}{name}:\n").as_bytes())?;
                }
                list(&found, path, &arguments, output).map(|listed| is_whole &= listed)
            }
            _ if *long => row(&found, name, *human).and_then(|row| output.write(table(&[row]).as_bytes())),
            _ => output.write(format!("{name}\n").as_bytes()),
        };
        gap = "\n";
        outcome.map_err(|error| error.about(path.display()))
    })?;
    if is_whole { Ok(status) } else { exit(false) }
}

/// Prints the line that `ls -l` has for a file.
pub fn describe(file: &Node, path: &OsStr, output: &mut Output) -> Result<()> {
    output.write(table(&[row(file, printable(path.as_bytes()), false)?]).as_bytes())
}

/// Returns whether every entry could be described. One that cannot is reported, and listed by its name alone.
fn list(directory: &Node, path: &OsStr, arguments: &Arguments, output: &mut Output) -> Result<bool> {
    let mut is_whole = true;
    let mut entries = directory.list()?.peekable();
    loop {
        let batch = std::iter::from_fn(|| entries.next_if(Result::is_ok)?.ok()).take(MAX_NAMES);
        let mut names: Vec<_> = batch.map(|entry| entry.name).collect();
        if names.is_empty() {
            return entries.next().transpose().map(|_| is_whole);
        }
        names.sort_unstable();
        let names = names.into_iter();
        let text: String = if arguments.long {
            let rows = names.map(|name| {
                let described =
                    directory.child(&name).and_then(|it| row(&it, printable(&name), arguments.human));
                described.unwrap_or_else(|error| {
                    report(error.about(Path::new(path).join(OsStr::from_bytes(&name)).display()));
                    is_whole = false;
                    ["?".into(), "?".into(), "?".into(), printable(&name)]
                })
            });
            table(&rows.collect::<Vec<_>>())
        } else {
            names.map(|name| printable(&name) + "\n").collect()
        };
        output.write(text.as_bytes())?;
    }
}

fn row(entry: &Node, name: String, is_human: bool) -> Result<Row> {
    let summary = entry.summary()?;
    // As `stat` does, this shows a size that is cut.
    let size = || entry.known_size().map_or_else(|| entry.size(), Ok);
    let (size, name) = match entry.kind() {
        FileKind::Directory => ("-".into(), name + "/"),
        FileKind::Symlink => ("-".into(), format!("{name} -> {}", printable(&entry.link_text()?))),
        FileKind::File if is_human => (HumanBytes(size()?).to_string(), name),
        FileKind::File => (size()?.to_string(), name),
    };
    let shape = if summary.shape.is_empty() { "-".into() } else { summary.shape };
    Ok([summary.dtype, shape, size, name])
}

fn table(rows: &[Row]) -> String {
    let widths = [0, 1, 2].map(|column| rows.iter().map(|row| row[column].width()).max().unwrap_or(0));
    let mut text = String::new();
    for row @ [dtype, shape, size, name] in rows {
        let [after_dtype, after_shape, before_size] =
            [0, 1, 2].map(|column| " ".repeat(widths[column] - row[column].width()));
        // Writing to a string cannot fail.
        let _ = writeln!(text, "{dtype}{after_dtype}  {shape}{after_shape}  {before_size}{size}  {name}");
    }
    text
}
