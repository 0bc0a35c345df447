//! What may follow in the word that is being typed.

use std::ffi::OsString;
use std::path::Path;

use crate::cli::browse::{Browser, HIDDEN, LastLink, first_entries};
use crate::cli::options::{self, WORDS, WordKind};
use crate::cli::report::{Exit, exit, print};
use h5fs_core::location::{Location, is_hdf5};
use h5fs_core::{FileKind, Format, Node, Settings};
use h5fs_store::source::has_hdf5_suffix;

/// The subcommands whose paths may continue inside an HDF5 file.
const BROWSERS: [&str; 6] = ["ls", "tree", "cat", "cp", "shell", "import"];
/// Suffixes of views, other than formats.
const VIEWS: [&str; 6] = ["info", "attrs", "fields", "frames", "decoded", "table"];
/// Among more files than this, only the suffix tells which are HDF5 files, as opening each would be slow.
const MAX_OPENED: usize = 100;

/// Prints the candidates for the last word of a line, one a line and as the shell takes them. Fails if the
/// shell's own completion should go on. `request` is the shell's name, the line up to the cursor, and for
/// bash the end of the line that a candidate replaces.
pub fn answer(request: &[OsString], runtime: Settings) -> Exit {
    let [shell, line, tail] =
        [0, 1, 2].map(|n| request.get(n).and_then(|it| it.to_str()).unwrap_or_default());
    let Some((mut words, quote)) = split(line) else { return exit(false) };
    let typed = words.pop().unwrap_or_default();
    let Some(found) = candidates(&words, &typed, runtime) else { return exit(false) };
    // A name with a control character could drive the terminal, or pass for two candidates.
    let endings = found.iter().filter_map(|word| word.strip_prefix(&typed));
    let endings = endings.filter(|ending| !ending.contains(char::is_control));
    // Where two candidates go on with different escapes, bash has already inserted the backslash that they
    // share.
    let lone_backslashes = (tail.len() - tail.trim_end_matches('\\').len()) % 2;
    let lines = endings.map(|ending| match shell {
        "bash" => format!("{}{}\n", &tail[..tail.len() - lone_backslashes], escaped(ending, quote)),
        "zsh" => format!("{}{ending}\n", typed.rsplit('/').next().unwrap_or_default()),
        _ => format!("{typed}{ending}\n"),
    });
    print(&lines.collect::<String>())
}

/// The words of a line, of which the last may be empty, and the quote that is still open in it, if any.
fn split(line: &str) -> Option<(Vec<String>, &'static str)> {
    // The added character keeps an empty last word.
    let closed = |quote| Some((shlex::split(&format!("{line}_{quote}"))?, quote));
    let (mut words, quote) = ["", "'", "\""].into_iter().find_map(closed)?;
    words.last_mut()?.pop();
    Some((words, quote))
}

/// Escapes text so that bash takes it literally after this open quote. bash's own quoting leaves `$` and
/// backticks alone in a name that is no real file, and so would run code from a name in an HDF5 file.
fn escaped(text: &str, quote: &str) -> String {
    let escape = |character: char| match (quote, character) {
        ("'", '\'') => r"'\''".into(),
        ("\"", '!') => r#""\!""#.into(),
        ("\"", '$' | '`' | '"' | '\\') => format!("\\{character}"),
        ("", _)
            if character.is_ascii() && !character.is_alphanumeric() && !"/.,_-+=@:%".contains(character) =>
        {
            format!("\\{character}")
        }
        _ => character.to_string(),
    };
    text.chars().map(escape).collect()
}

fn candidates(before: &[String], typed: &str, runtime: Settings) -> Option<Vec<String>> {
    if before.last()? == "-o" {
        return Some(option_words(typed));
    }
    let is_path = before.iter().any(|word| BROWSERS.contains(&word.as_str()))
        && !before.iter().any(|word| word == "--")
        && !typed.starts_with('-')
        // A key press must not start a download.
        && !typed.contains("://");
    if !is_path {
        return None;
    }
    let (directory, start) = typed.split_at(typed.rfind('/').map_or(0, |slash| slash + 1));
    let real = match (directory.strip_prefix("~/"), std::env::home_dir()) {
        (Some(below), Some(home)) => home.join(below),
        _ => Path::new(".").join(directory),
    };
    let names = if real.is_dir() {
        names_in_folder(&real, start)?
    } else if is_hdf5(&Location::split(real.as_os_str()).source) {
        let words = before.windows(2).filter(|pair| pair[0] == "-o").map(|pair| OsString::from(&pair[1]));
        let mut browser = Browser::new(options::parse(&words.collect::<Vec<_>>(), runtime).ok()?);
        browser.find(real.as_os_str(), LastLink::Follow).map_or(Vec::new(), |it| names_in_file(&it, start))
    } else {
        return None;
    };
    Some(names.into_iter().map(|name| format!("{directory}{name}")).collect())
}

fn option_words(typed: &str) -> Vec<String> {
    let (earlier, last) = typed.split_at(typed.rfind(',').map_or(0, |comma| comma + 1));
    let spellings = WORDS.iter().flat_map(|word| match word.kind {
        WordKind::Switch(_) => vec![word.name.to_owned()],
        WordKind::Choice(choices, _) if last.contains('=') => {
            choices.iter().map(|choice| format!("{}={choice}", word.name)).collect()
        }
        _ => vec![format!("{}=", word.name)],
    });
    spellings.map(|spelling| format!("{earlier}{spelling}")).collect()
}

/// An HDF5 file gets a slash, as a folder does.
fn names_in_folder(folder: &Path, start: &str) -> Option<Vec<String>> {
    let names = folder.read_dir().ok()?.filter_map(|entry| entry.ok()?.file_name().into_string().ok());
    let is_wanted = |name: &String| name.starts_with(start) && !(start.is_empty() && name.starts_with('.'));
    let mut names: Vec<_> = names.filter(is_wanted).collect();
    names.sort();
    let may_open = names.len() <= MAX_OPENED;
    for name in &mut names {
        let path = folder.join(&name);
        if path.is_dir() || if may_open { is_hdf5(&path) } else { has_hdf5_suffix(&path) } {
            name.push('/');
        }
    }
    Some(names)
}

/// The listed names that begin with `start`, and once `start` has a dot, the matching views too.
fn names_in_file(directory: &Node, start: &str) -> Vec<String> {
    let listed = first_entries(directory).filter_map(|it| Some((String::from_utf8(it.name).ok()?, it.kind)));
    let kind_of = |name: &str| Some(directory.lookup(name).ok()?.kind());
    let mut found: Vec<_> = listed.filter(|(name, _)| name.starts_with(start)).collect();
    for (name, kind) in found.iter_mut().filter(|found| found.1 == FileKind::Symlink) {
        *kind = kind_of(name).unwrap_or(FileKind::Symlink);
    }
    if let Some((stem, _)) = start.rsplit_once('.') {
        let endings = Format::SUFFIXES.iter().map(|known| known.0).chain(VIEWS);
        let views = endings.map(|ending| format!("{stem}.{ending}")).chain(HIDDEN.map(String::from));
        let views = views.filter(|name| name.starts_with(start));
        found.extend(views.filter_map(|name| kind_of(&name).map(|kind| (name, kind))));
    }
    let slashed = |(name, kind)| if kind == FileKind::Directory { name + "/" } else { name };
    let mut names: Vec<String> = found.into_iter().map(slashed).collect();
    names.sort();
    names.dedup();
    names
}
