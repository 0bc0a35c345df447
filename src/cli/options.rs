//! The words of `-o`, as settings.

use std::ffi::{OsStr, OsString};
use std::os::unix::ffi::OsStrExt;
use std::path::PathBuf;

use nix::unistd::{Group, User, getgid, getuid};

use crate::catalog::{Driver, Reach};
use crate::error::{Error, Result, lossy};
use crate::model::ByteOrder;
use crate::vfs::{Listed, Synchronous};
use crate::view::Format;
use crate::volume::{Access, Settings};
use crate::{fuse, vfs};

pub const DEFAULT_CACHE: u64 = 512 << 20;
const MOST_THREADS: usize = 1024;

/// All but the two paths.
#[derive(Debug)]
pub struct Options {
    pub vfs: vfs::Options,
    pub fuse: fuse::Options,
    pub log: Option<PathBuf>,
}

/// What only counts together with other words.
#[derive(Default)]
struct Combined {
    writable: bool,
    create: bool,
    lock: bool,
    external: Option<Reach>,
}

pub fn cores() -> usize {
    std::thread::available_parallelism().map_or(1, usize::from)
}

/// Later words win. A backslash before a comma keeps it in a value.
pub fn parse(arguments: &[OsString]) -> Result<Options> {
    let mut options = Options {
        vfs: vfs::Options {
            source: Settings::default(),
            cache: DEFAULT_CACHE,
            threads: cores(),
            root: b"/".to_vec(),
            order: ByteOrder::Native,
            list: vec![Listed::RAW],
            filters: Default::default(),
            synchronous: Synchronous::Nothing,
        },
        fuse: fuse::Options {
            mount_point: PathBuf::new(),
            source: String::new(),
            uid: getuid().as_raw(),
            gid: getgid().as_raw(),
            umask: 0o022,
            allow_other: false,
            kernel_cache: false,
            flags: Vec::new(),
        },
        log: None,
    };
    let mut combined = Combined::default();
    for word in arguments.iter().flat_map(|argument| words(argument.as_bytes())) {
        options
            .set(&mut combined, word.trim_ascii())
            .map_err(|error| error.about(format_args!("-o {}", lossy(&word))))?;
    }
    // So that the table of mounts shows it.
    options.fuse.flags.extend(match options.vfs.synchronous {
        Synchronous::Everything => Some(fuse::Flag::SYNC),
        Synchronous::Names => Some(fuse::Flag::DIRSYNC),
        Synchronous::Nothing => None,
    });
    let source = &mut options.vfs.source;
    source.access = match combined {
        Combined { writable: true, .. } if source.reaches.salvage => {
            return Err(Error::invalid("-o salvage only reads; leave out rw and create"));
        }
        Combined { writable: true, create: true, .. } => Access::Create,
        Combined { writable: true, .. } => Access::Write,
        Combined { create: true, .. } => {
            return Err(Error::invalid("-o create needs a writable mount, but ro follows it"));
        }
        Combined { lock: true, .. } => Access::ReadLocked,
        _ => Access::Read,
    };
    if let Some(reach) = combined.external.or(options.fuse.allow_other.then_some(Reach::Beside)) {
        (source.reaches.linked, source.reaches.raw) = (reach, reach);
    }
    Ok(options)
}

fn words(text: &[u8]) -> Vec<Vec<u8>> {
    let mut words: Vec<Vec<u8>> = Vec::new();
    for part in text.split(|&byte| byte == b',') {
        match words.last_mut().filter(|last| last.ends_with(b"\\")) {
            Some(last) => *last = [&last[..last.len() - 1], b",", part].concat(),
            None => words.push(part.to_vec()),
        }
    }
    words
}

fn one_of<T: Copy>(value: &str, choices: &[(&str, T)]) -> Result<T> {
    let found = choices.iter().find(|choice| choice.0.eq_ignore_ascii_case(value)).map(|choice| choice.1);
    found.ok_or_else(|| expected(&choices.iter().map(|choice| choice.0).collect::<Vec<_>>().join(", ")))
}

fn expected(what: &str) -> Error {
    Error::invalid(format!("expected {what}"))
}

impl Options {
    fn set(&mut self, combined: &mut Combined, word: &[u8]) -> Result<()> {
        let (key, bytes) = memchr::memchr(b'=', word)
            .map_or((word, None), |at| (word[..at].trim_ascii(), Some(word[at + 1..].trim_ascii())));
        let (key, text) = (lossy(key).to_ascii_lowercase(), bytes.map(lossy));
        let (value, vfs) = (text.as_deref().unwrap_or_default(), &mut self.vfs);
        match (&*key, bytes) {
            ("", None) => {}
            ("ro", None) => combined.writable = false,
            ("rw", None) => combined.writable = true,
            ("create", None) => (combined.writable, combined.create) = (true, true),
            ("salvage", None) => vfs.source.reaches.salvage = true,
            ("sync", None) => vfs.synchronous = Synchronous::Everything,
            ("dirsync", None) => vfs.synchronous = vfs.synchronous.max(Synchronous::Names),
            ("async", None) => vfs.synchronous = Synchronous::Nothing,
            ("lock", None) => combined.lock = true,
            ("kernel_cache", None) => self.fuse.kernel_cache = true,
            ("allow_other", None) => self.fuse.allow_other = true,
            ("cache", _) => {
                let size = parse_size::Config::new().with_binary().parse_size(value);
                vfs.cache = size.map_err(|_| expected("a size such as 256M or 2G"))?;
            }
            ("threads", _) => {
                let count = value.parse().ok().filter(|count| (1..=MOST_THREADS).contains(count));
                vfs.threads = count.ok_or_else(|| expected(&format!("a number from 1 to {MOST_THREADS}")))?;
            }
            ("root", Some(path)) => vfs.root = path.to_vec(),
            ("log", Some(path @ [_, ..])) => self.log = Some(OsStr::from_bytes(path).into()),
            ("root" | "log", _) => return Err(expected("a path after =")),
            ("byteorder", _) => {
                use ByteOrder::*;
                vfs.order =
                    one_of(value, &[("native", Native), ("file", File), ("little", Little), ("big", Big)])?;
            }
            ("driver", _) => {
                use Driver::*;
                vfs.source.driver = Some(one_of(
                    value,
                    &[("sec2", Sec2), ("family", Family), ("split", Split), ("multi", Multi)],
                )?);
            }
            ("external", _) => {
                combined.external = Some(one_of(
                    value,
                    &[("none", Reach::None), ("beside", Reach::Beside), ("any", Reach::Any)],
                )?)
            }
            ("missing", _) => vfs.source.fill_missing = one_of(value, &[("error", false), ("fill", true)])?,
            ("list", _) => {
                vfs.list.clear();
                for word in value.to_ascii_lowercase().split('+') {
                    let form = Listed::parse(word.trim().trim_start_matches('.'));
                    let form = form.ok_or_else(|| {
                        let suffixes: Vec<_> = Format::SUFFIXES.iter().map(|&(suffix, _)| suffix).collect();
                        expected(&format!("raw, {} or info, joined by +", suffixes.join(", ")))
                    })?;
                    if !vfs.list.contains(&form) {
                        vfs.list.push(form);
                    }
                }
            }
            ("filters", _) => vfs.filters = value.parse()?,
            ("uid", _) => {
                let named = || Some(User::from_name(value).ok()??.uid.as_raw());
                self.fuse.uid =
                    value.parse().ok().or_else(named).ok_or_else(|| expected("a user's number or name"))?;
            }
            ("gid", _) => {
                let named = || Some(Group::from_name(value).ok()??.gid.as_raw());
                self.fuse.gid =
                    value.parse().ok().or_else(named).ok_or_else(|| expected("a group's number or name"))?;
            }
            ("umask", _) => {
                let mask = u16::from_str_radix(value, 8).ok().filter(|&mask| mask <= 0o777);
                self.fuse.umask = mask.ok_or_else(|| expected("an octal mask such as 027"))?;
            }
            ("fsname", Some(_)) => self.fuse.source = value.to_owned(),
            _ => self.fuse.flags.extend(
                fuse::Flag::parse(&lossy(word))
                    .ok_or_else(|| Error::invalid("unknown option; see h5fs --help"))?,
            ),
        }
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn parsed(text: &str) -> Result<Options> {
        parse(&[text.into()])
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
            assert_eq!(parsed(text).unwrap().vfs.cache, 1536 << 20, "{text}");
        }
    }

    #[test]
    fn the_last_word_on_access_wins() {
        let access = |text| parsed(text).map(|options| options.vfs.source.access).ok();
        assert_eq!(access("rw,dev,suid,ro"), Some(Access::Read));
        assert_eq!(access("ro,create"), Some(Access::Create));
        assert_eq!(access("lock"), Some(Access::ReadLocked));
        assert_eq!(access("create,ro"), None);
    }

    #[test]
    fn an_escaped_comma_stays_in_its_value() {
        assert_eq!(parsed(r"root=/a\,b,ro").unwrap().vfs.root, b"/a,b");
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
                Ok(options) => assert!(options.vfs.threads > 0 && !options.vfs.list.is_empty(), "{text}"),
                Err(error) => assert!(error.to_string().starts_with("-o "), "{text}"),
            }
        }
    }
}
