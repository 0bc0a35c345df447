//! The one table of `-o` words. The parser, `--help`, the man page and completions are all made from it.

use std::borrow::Cow;
use std::ffi::OsStr;
use std::os::unix::ffi::OsStrExt;

use nix::unistd::{Group, User};

use super::settings::Options;
use h5fs_base::error::{Error, Result, lossy};
use h5fs_core::vfs::Synchronous;
use h5fs_core::{Allow, ByteOrder, Credentials, Driver, Format, ListedForm};

const MAX_THREADS: usize = 1024;

pub struct Word {
    pub name: &'static str,
    /// One short line for `--help`, with any default in brackets.
    pub summary: &'static str,
    /// What the man page adds to the summary.
    pub details: &'static str,
    pub kind: WordKind,
}

/// What follows a word's name, and how the word changes the options.
pub enum WordKind {
    Switch(fn(&mut Options)),
    /// `name=` and one of these. The function gets its position among them.
    Choice(&'static [&'static str], fn(&mut Options, usize)),
    /// `name=` and a value, which the help calls by this placeholder.
    Value(&'static str, fn(&mut Options, &[u8]) -> Result<()>),
}

impl Word {
    /// As in `cache=SIZE` or `missing=error|fill`.
    pub fn usage(&self) -> String {
        match self.kind {
            WordKind::Switch(_) => self.name.into(),
            WordKind::Choice(choices, _) => format!("{}={}", self.name, choices.join("|")),
            WordKind::Value(placeholder, _) => format!("{}={placeholder}", self.name),
        }
    }
}

pub const WORDS: &[Word] = &[
    Word {
        name: "ro",
        summary: "Only read [default]",
        details: "",
        kind: WordKind::Switch(|options| options.deferred.writable = false),
    },
    Word {
        name: "rw",
        summary: "Allow changes",
        details: "Note that mount(8) and fstab ask for rw unless they are given ro.",
        kind: WordKind::Switch(|options| options.deferred.writable = true),
    },
    Word {
        name: "create",
        summary: "Allow changes, and make FILE if it is absent or empty",
        details: "",
        kind: WordKind::Switch(|options| {
            options.deferred.writable = true;
            options.deferred.create = true;
        }),
    },
    Word {
        name: "cache",
        summary: "Memory for decoded and dirty data [512M]",
        details: "Sizes such as 256M and 2G are powers of 1024.",
        kind: WordKind::Value("SIZE", |options, value| {
            let size = parse_size::Config::new().with_binary().parse_size(value);
            options.runtime.cache = size.map_err(|_| expected("a size such as 256M or 2G"))?;
            Ok(())
        }),
    },
    Word {
        name: "threads",
        summary: "Threads that decode and encode [all cores]",
        details: "",
        kind: WordKind::Value("N", |options, value| {
            let count = lossy(value).parse().ok().filter(|count| (1..=MAX_THREADS).contains(count));
            options.runtime.threads =
                count.ok_or_else(|| expected(&format!("a number from 1 to {MAX_THREADS}")))?;
            Ok(())
        }),
    },
    Word {
        name: "root",
        summary: "Show only this group [/]",
        details: "",
        kind: WordKind::Value("PATH", |options, value| {
            options.vfs.open.root = value.to_vec();
            Ok(())
        }),
    },
    Word {
        name: "byteorder",
        summary: "The byte order of raw and .npy data [native]",
        details: "",
        kind: WordKind::Choice(&["native", "file", "little", "big"], |options, n| {
            options.vfs.open.order =
                [ByteOrder::Native, ByteOrder::File, ByteOrder::Little, ByteOrder::Big][n];
        }),
    },
    Word {
        name: "list",
        summary: "How listings show a dataset, as in npy or raw+info [raw]",
        details: "A form is raw, info, or a view's ending such as npy, parquet, decoded.npy or table.csv.",
        kind: WordKind::Value("FORMAT+...", |options, value| {
            options.vfs.open.list = listed_forms(&lossy(value))?;
            Ok(())
        }),
    },
    Word {
        name: "driver",
        summary: "How the file is stored [tried in turn]",
        details: "FILE may be a set's pattern (run%05d.h5), its stem (run) or any of its members.",
        kind: WordKind::Choice(&["sec2", "family", "split", "multi"], |options, n| {
            options.vfs.open.driver = Some([Driver::Sec2, Driver::Family, Driver::Split, Driver::Multi][n]);
        }),
    },
    Word {
        name: "external",
        summary: "Which other files may be opened",
        details: "The word beside means in or below FILE's folder, after resolving symlinks. By default external \
                  links and virtual sources may be anywhere, and external raw storage only beside. With \
                  allow_other, the default is beside for all three. Only any allows a hidden file, or a hidden \
                  folder that FILE is not in. Other files are never written.",
        kind: WordKind::Choice(&["none", "beside", "any"], |options, n| {
            options.deferred.external = Some([Allow::None, Allow::Beside, Allow::Any][n]);
        }),
    },
    Word {
        name: "credentials",
        summary: "Who asks for an object on a server [auto]",
        details: "With auto, the credentials in the variables, in ~/.aws or in ~/.netrc are used, and without any, \
                  access is anonymous. With none, only those in the URL itself are, and no cookies. Only instance asks \
                  the cloud's metadata service for this machine's own identity.",
        kind: WordKind::Choice(&["auto", "none", "instance"], |options, n| {
            options.runtime.credentials = [Credentials::Found, Credentials::None, Credentials::Instance][n];
        }),
    },
    Word {
        name: "missing",
        summary: "What a virtual dataset's absent source reads as [error]",
        details: "That part of the dataset gives either EIO or the fill value. What lies past the end of a file of \
                  external raw storage gives either EIO or zeros.",
        kind: WordKind::Choice(&["error", "fill"], |options, n| options.vfs.open.fill_missing = n == 1),
    },
    Word {
        name: "lock",
        summary: "Hold HDF5's shared lock while reading",
        details: "Writers then fail, but h5py's mode \"w\" empties the file before it does.",
        kind: WordKind::Switch(|options| options.vfs.open.lock = true),
    },
    Word {
        name: "peek",
        summary: "Read a file that another program is writing",
        details: "Otherwise that gives EBUSY, unless the writer uses SWMR. What it has not flushed may read as \
                  zeros, as old values or as damage.",
        kind: WordKind::Switch(|options| options.vfs.open.policy.peek = true),
    },
    Word {
        name: "salvage",
        summary: "Read what is intact of a truncated file",
        details: "Whatever lies past the end gives EIO. The file cannot be changed.",
        kind: WordKind::Switch(|options| options.vfs.open.policy.salvage = true),
    },
    Word {
        name: "sync",
        summary: "Commit every change before it returns",
        details: "",
        kind: WordKind::Switch(|options| options.vfs.synchronous = Synchronous::Everything),
    },
    Word {
        name: "dirsync",
        summary: "Commit every change of names before it returns",
        details: "",
        kind: WordKind::Switch(|options| {
            options.vfs.synchronous = options.vfs.synchronous.max(Synchronous::Names);
        }),
    },
    Word {
        name: "async",
        summary: "Commit on fsync, on unmount and within 5 s [default]",
        details: "",
        kind: WordKind::Switch(|options| options.vfs.synchronous = Synchronous::Nothing),
    },
    Word {
        name: "kernel_cache",
        summary: "Cache large files in the kernel, for small reads",
        details: "On a read-only mount, files past 16 MiB then go through the page cache too, as before Linux \
                  6.6. Reads of a few kilobytes each are much faster, and large ones slower.",
        kind: WordKind::Switch(|options| options.fuse.kernel_cache = true),
    },
    Word {
        name: "filters",
        summary: "Filters for new datasets, as in shuffle+gzip:4 [none]",
        details: "Others are zstd:3, bitshuffle:lz4 and blosc:lz4:5:shuffle.",
        kind: WordKind::Value("SPEC", |options, value| {
            options.vfs.filters = lossy(value).parse()?;
            Ok(())
        }),
    },
    Word {
        name: "log",
        summary: "Append the log to this file [syslog]",
        details: "With -f, and in commands that mount nothing, the default is standard error.",
        kind: WordKind::Value("FILE", |options, value| {
            let path = Some(value).filter(|path| !path.is_empty());
            options.log = Some(OsStr::from_bytes(path.ok_or_else(|| expected("a path after ="))?).into());
            Ok(())
        }),
    },
    Word {
        name: "uid",
        summary: "The owner that files show [you]",
        details: "",
        kind: WordKind::Value("N", |options, value| {
            let named = |name: &str| Some(User::from_name(name).ok()??.uid.as_raw());
            options.fuse.uid = id(lossy(value), named).ok_or_else(|| expected("a user's number or name"))?;
            Ok(())
        }),
    },
    Word {
        name: "gid",
        summary: "The group that files show [yours]",
        details: "",
        kind: WordKind::Value("N", |options, value| {
            let named = |name: &str| Some(Group::from_name(name).ok()??.gid.as_raw());
            options.fuse.gid = id(lossy(value), named).ok_or_else(|| expected("a group's number or name"))?;
            Ok(())
        }),
    },
    Word {
        name: "umask",
        summary: "The mode bits that files lack [022]",
        details: "Unless this is given, a file is also no more readable than the files that hold its data.",
        kind: WordKind::Value("NNN", |options, value| {
            let mask = u16::from_str_radix(&lossy(value), 8).ok().filter(|&mask| mask <= 0o777);
            options.fuse.umask = Some(mask.ok_or_else(|| expected("an octal mask such as 027"))?);
            Ok(())
        }),
    },
    Word {
        name: "allow_other",
        summary: "Let other users in, as far as the modes allow",
        details: "An ordinary user needs user_allow_other in /etc/fuse.conf.",
        kind: WordKind::Switch(|options| options.fuse.allow_other = true),
    },
    Word {
        name: "fsname",
        summary: "The source that df and mount show [FILE]",
        details: "",
        kind: WordKind::Value("NAME", |options, value| {
            options.fuse.source = lossy(value).into_owned();
            Ok(())
        }),
    },
];

pub fn expected(what: &str) -> Error {
    Error::invalid(format!("expected {what}"))
}

fn id(text: Cow<str>, named: impl FnOnce(&str) -> Option<u32>) -> Option<u32> {
    text.parse().ok().or_else(|| named(&text))
}

fn listed_forms(text: &str) -> Result<Vec<ListedForm>> {
    let mut forms = Vec::new();
    for word in text.to_ascii_lowercase().split('+') {
        let form = ListedForm::parse(word.trim().trim_start_matches('.')).ok_or_else(|| {
            let suffixes: Vec<_> = Format::SUFFIXES.iter().map(|&(suffix, _)| suffix).collect();
            expected(&format!("raw, {} or info, joined by +", suffixes.join(", ")))
        })?;
        if !forms.contains(&form) {
            forms.push(form);
        }
    }
    Ok(forms)
}
