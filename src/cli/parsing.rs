//! Parsing the command line, in which a first word may be a subcommand, a mistyped one or a file to mount.

use std::ffi::{OsStr, OsString};
use std::os::unix::ffi::OsStrExt;
use std::path::Path;

use clap::error::{ContextKind, ContextValue, ErrorKind};
use clap::{CommandFactory, Parser};

use super::advice::command_line;
use super::arguments::{Arguments, subcommands};
use super::spelling::{nearest, quoted};
use h5fs_base::error::{Error, Result};
use h5fs_base::logging::one_line;
use h5fs_core::location::is_hdf5;

/// What other tools call some of the subcommands.
const SYNONYMS: [(&str, &str); 11] = [
    ("list", "ls"),
    ("dir", "ls"),
    ("info", "tree"),
    ("dump", "cat"),
    ("show", "cat"),
    ("read", "cat"),
    ("copy", "cp"),
    ("export", "cp"),
    ("extract", "cp"),
    ("sh", "shell"),
    ("compare", "diff"),
];

/// Parses the command line. As clap does, it exits after `--help` and for the errors that clap explains.
pub fn parse(mut line: Vec<OsString>) -> Result<Arguments> {
    // A name with a dot or a slash is a file's.
    let is_bare = |word: &&str| !word.is_empty() && !word.contains(['.', '/', '%']);
    if let Some(at) = first_positional(&line)
        && let Some(word) = line[at].to_str().filter(is_bare)
    {
        if word == "help" || Arguments::command().find_subcommand(word).is_some() {
            // Options may come before a subcommand too.
            line[1..=at].rotate_right(1);
        } else {
            check_spelling(word, &line, at)?;
        }
    }
    Ok(Arguments::try_parse_from(&line).unwrap_or_else(|mut error| {
        if let Some(tip) = tip(&line, error.kind()) {
            error.insert(ContextKind::Suggested, ContextValue::StyledStrs(vec![one_line(&tip).into()]));
        }
        error.exit()
    }))
}

/// What to add to an error that clap has found.
fn tip(line: &[OsString], kind: ErrorKind) -> Option<String> {
    let first = &line[first_positional(line)?];
    let last = quoted(&line.last()?.to_string_lossy());
    match kind {
        ErrorKind::MissingRequiredArgument if is_hdf5(Path::new(first)) => {
            let file = quoted(&first.to_string_lossy());
            Some(format!("mount it with `h5fs {file} mnt`, or look inside with `h5fs tree {file}`"))
        }
        ErrorKind::MissingRequiredArgument if first == "cp" && line.len() > 2 => {
            Some(format!("the last word says where the copy goes, as in `h5fs cp {last} .`"))
        }
        ErrorKind::UnknownArgument
            if first == "ls" && line.iter().any(|word| word == "-R" || word == "-lR") =>
        {
            Some("`h5fs tree` shows all that lies below a path".into())
        }
        _ => None,
    }
}

/// The index of the first word that is neither an option nor an option's value. After `--` there is none.
fn first_positional(line: &[OsString]) -> Option<usize> {
    let mut words = line.iter().map(|word| word.as_bytes()).enumerate().skip(1);
    loop {
        match words.next()? {
            (_, b"--") => return None,
            (_, [b'-', flags @ .., b'o']) if flags.iter().all(|flag| b"fv".contains(flag)) => {
                _ = words.next()
            }
            (_, [b'-', ..]) => {}
            (at, _) => return Some(at),
        }
    }
}

/// Whether the working directory has files such as `STEM-m.h5` or `STEM00000.h5`.
fn begins_a_set(stem: &OsStr) -> bool {
    let is_member = |name: OsString| {
        let rest = name.as_bytes().strip_prefix(stem.as_bytes());
        matches!(rest, Some([b'-', _, b'.', b'h', b'5'] | [b'0'..=b'9', .., b'h', b'5']))
    };
    Path::new(".").read_dir().is_ok_and(|entries| entries.flatten().any(|entry| is_member(entry.file_name())))
}

/// Fails with a suggestion if `word`, at position `at` in the line, is no file and looks like a mistyped
/// subcommand.
fn check_spelling(word: &str, line: &[OsString], at: usize) -> Result<()> {
    let known = subcommands();
    let synonym = SYNONYMS.iter().find(|pair| pair.0 == word).map(|pair| pair.1);
    match synonym.or_else(|| nearest(word, &known).map(String::as_str)) {
        Some(meant) if Path::new(word).symlink_metadata().is_err() && !begins_a_set(word.as_ref()) => {
            let rest = line[1..at].iter().chain(&line[at + 1..]).map(OsString::as_os_str);
            let command = command_line([meant.as_ref()].into_iter().chain(rest));
            Err(Error::invalid(format!("{word}: no such file or subcommand; did you mean {command}?")))
        }
        _ => Ok(()),
    }
}
