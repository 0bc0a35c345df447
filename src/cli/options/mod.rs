//! Turning the words of `-o` into settings. Each word is defined in [`words`].

mod settings;
mod words;

use std::ffi::OsString;
use std::os::unix::ffi::OsStrExt;

use nix::unistd::{getgid, getuid};

pub use settings::Options;
pub use words::{WORDS, WordKind};

use super::logger;
use super::report::{Fatal, usage};
use super::spelling::nearest;
use crate::fuse;
use h5fs_base::error::{Error, Result, lossy};
use h5fs_core::vfs::{self, Access, Synchronous};
use h5fs_core::{Allow, OpenOptions, Settings};
use settings::DeferredWords;
use words::expected;

#[derive(clap::Args)]
pub struct Words {
    /// Log each request, how each dataset is read, each call to libhdf5 and each HTTP request
    #[arg(short, long)]
    verbose: bool,
    /// Options, separated by commas, as in cache=2G,root=/entry; `h5fs --help` lists them
    #[arg(short = 'o', value_name = "OPTION,...")]
    options: Vec<OsString>,
}

impl Words {
    pub fn parse(&self, runtime: Settings) -> std::result::Result<Options, Fatal> {
        Ok(Options { verbose: self.verbose, ..parse(&self.options, runtime).map_err(usage)? })
    }
}

/// The words change `runtime`, and later ones win. A backslash before a comma keeps it in a value.
pub fn parse(arguments: &[OsString], runtime: Settings) -> Result<Options> {
    let mut options = Options {
        runtime,
        vfs: vfs::Options {
            open: OpenOptions { log: logger::recent, ..Default::default() },
            ..Default::default()
        },
        fuse: fuse::Options { uid: getuid().as_raw(), gid: getgid().as_raw(), ..Default::default() },
        log: None,
        verbose: false,
        deferred: DeferredWords::default(),
    };
    for word in arguments.iter().flat_map(|argument| split(argument.as_bytes())) {
        options.set(word.trim_ascii()).map_err(|error| error.about(format_args!("-o {}", lossy(&word))))?;
    }
    // So that the table of mounts shows it.
    options.fuse.flags.extend(match options.vfs.synchronous {
        Synchronous::Everything => Some(fuse::Flag::SYNC),
        Synchronous::Names => Some(fuse::Flag::DIRSYNC),
        Synchronous::Nothing => None,
    });
    let policy = &mut options.vfs.open.policy;
    options.vfs.access = match options.deferred {
        DeferredWords { writable: true, .. } if policy.salvage => {
            return Err(Error::invalid("-o salvage only reads; leave out rw and create"));
        }
        DeferredWords { writable: true, create: true, .. } => Access::Create,
        DeferredWords { writable: true, .. } => Access::Write,
        DeferredWords { create: true, .. } => {
            return Err(Error::invalid("-o create needs a writable mount, but ro follows it"));
        }
        _ => Access::Read,
    };
    if let Some(allow) = options.deferred.external.or(options.fuse.allow_other.then_some(Allow::Beside)) {
        (policy.linked, policy.raw) = (allow, allow);
    }
    Ok(options)
}

fn split(text: &[u8]) -> Vec<Vec<u8>> {
    let mut words: Vec<Vec<u8>> = Vec::new();
    for part in text.split(|&byte| byte == b',') {
        match words.last_mut().filter(|last| last.ends_with(b"\\")) {
            Some(last) => *last = [&last[..last.len() - 1], b",", part].concat(),
            None => words.push(part.to_vec()),
        }
    }
    words
}

impl Options {
    fn set(&mut self, word: &[u8]) -> Result<()> {
        let (name, value) = memchr::memchr(b'=', word)
            .map_or((word, None), |at| (word[..at].trim_ascii(), Some(word[at + 1..].trim_ascii())));
        let Some(known) = WORDS.iter().find(|known| known.name.as_bytes().eq_ignore_ascii_case(name)) else {
            if !word.is_empty() {
                self.fuse.flags.extend(fuse::Flag::parse(&lossy(word)).ok_or_else(|| unknown(&lossy(name)))?);
            }
            return Ok(());
        };
        match (&known.kind, value) {
            (WordKind::Switch(set), None) => set(self),
            (WordKind::Choice(choices, set), Some(value)) => {
                let position =
                    choices.iter().position(|choice| choice.as_bytes().eq_ignore_ascii_case(value));
                set(self, position.ok_or_else(|| expected(&known.usage()))?);
            }
            (WordKind::Value(_, set), Some(value)) => set(self, value)?,
            (WordKind::Switch(_), Some(_)) => return Err(expected(&format!("{} with no value", known.name))),
            (_, None) => return Err(expected(&known.usage())),
        }
        Ok(())
    }
}

fn unknown(name: &str) -> Error {
    let name = match name.trim_start_matches('-') {
        "readonly" | "read-only" | "read_only" | "read" | "r" => "ro",
        "readwrite" | "read-write" | "read_write" | "writable" | "write" | "w" => "rw",
        name => name,
    };
    let meant = nearest(name, WORDS.iter().map(|word| word.name));
    Error::invalid(match WORDS.iter().find(|word| Some(word.name) == meant) {
        Some(word) => format!("unknown option; did you mean -o {}?", word.usage()),
        None => "unknown option; see h5fs --help".into(),
    })
}

/// A line for each word, for `--help`.
pub fn help() -> String {
    const COLUMN: usize = 24;
    let lines = WORDS.iter().map(|word| match word.usage() {
        usage if usage.len() <= COLUMN => format!("  {usage:COLUMN$}  {}\n", word.summary),
        usage => format!("  {usage}\n  {:COLUMN$}  {}\n", "", word.summary),
    });
    lines.collect()
}

#[cfg(test)]
mod tests {
    use std::path::PathBuf;

    use super::*;

    fn parsed(text: &str) -> Result<Options> {
        parse(&[text.into()], Settings::default())
    }

    #[test]
    fn sizes_are_powers_of_1024_however_they_are_typed() {
        for text in [
            "cache=1536M",
            "cache=1.5G",
            "cache=1.5g",
            "cache=1536MiB",
            "cache=1536MB",
            " cache = 1536 M ,",
            "cache=1610612736",
        ] {
            assert_eq!(parsed(text).unwrap().runtime.cache, 1536 << 20, "{text}");
        }
    }

    #[test]
    fn the_last_word_on_access_wins() {
        let access =
            |text| parsed(text).map(|it| it.vfs.open.source(PathBuf::new(), it.vfs.access).access).ok();
        assert_eq!(access("rw,dev,suid,ro"), Some(Access::Read));
        assert_eq!(access("ro,create"), Some(Access::Create));
        assert_eq!(access("lock"), Some(Access::ReadLocked));
        assert_eq!(access("create,ro"), None);
    }

    #[test]
    fn every_choice_in_the_table_is_taken() {
        for word in WORDS {
            if let WordKind::Choice(choices, _) = word.kind {
                assert!(choices.iter().all(|choice| parsed(&format!("{}={choice}", word.name)).is_ok()));
            }
        }
    }

    #[test]
    fn an_escaped_comma_stays_in_its_value() {
        assert_eq!(parsed(r"root=/a\,b,ro").unwrap().vfs.open.root, b"/a,b");
    }

    #[test]
    fn any_words_give_settings_or_an_error_that_names_one() {
        let pieces = [
            "cache", "threads", "list", "filters", "umask", "root", "=", "=", ",", "+", ":", "\\", "gzip",
            "9", "-1", "1e99", "G", "é", " ", "npy",
        ];
        let mut random = fastrand::Rng::with_seed(1);
        for _ in 0..20_000 {
            let text: String = (0..random.usize(..7)).map(|_| pieces[random.usize(..pieces.len())]).collect();
            match parsed(&text) {
                Ok(options) => {
                    assert!(options.runtime.threads > 0 && !options.vfs.open.list.is_empty(), "{text}")
                }
                Err(error) => assert!(error.to_string().starts_with("-o "), "{text}"),
            }
        }
    }
}
