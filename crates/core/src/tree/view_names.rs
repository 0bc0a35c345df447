//! Taking the name of a view apart. It is a real name, then any of `@SLICE`, `.decoded`, `.stored` and `.table`, then
//! perhaps a suffix.

use crate::view::{Format, Picture};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Suffix {
    Format(Format),
    Fields,
    Frames,
    Attributes,
    Info,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum ViewWord<'a> {
    Slice(&'a [u8]),
    Decoded,
    Stored,
    Table,
}

impl Suffix {
    pub fn parse(text: &[u8]) -> Option<Self> {
        match text {
            b"fields" => Some(Self::Fields),
            b"frames" => Some(Self::Frames),
            b"attrs" => Some(Self::Attributes),
            b"info" => Some(Self::Info),
            _ => Format::from_suffix(text).map(Self::Format),
        }
    }

    pub fn split(name: &[u8]) -> (&[u8], Option<Self>) {
        let split = memchr::memrchr(b'.', name)
            .and_then(|dot| Some((&name[..dot], Some(Self::parse(&name[dot + 1..])?))));
        split.unwrap_or((name, None))
    }
}

/// Takes the last word off a name.
fn last_word(stem: &[u8]) -> Option<(&[u8], ViewWord<'_>)> {
    (stem.strip_suffix(b".decoded").map(|rest| (rest, ViewWord::Decoded)))
        .or_else(|| stem.strip_suffix(b".stored").map(|rest| (rest, ViewWord::Stored)))
        .or_else(|| stem.strip_suffix(b".table").map(|rest| (rest, ViewWord::Table)))
        .or_else(|| memchr::memrchr(b'@', stem).map(|at| (&stem[..at], ViewWord::Slice(&stem[at + 1..]))))
}

/// Each way to split a name, without its suffix, into a base and words. The first is the whole name with no
/// words, and each next one takes another word off.
pub fn readings(stem: &[u8]) -> impl Iterator<Item = (&[u8], Vec<ViewWord<'_>>)> {
    std::iter::successors(Some((stem, Vec::new())), |(base, words)| {
        last_word(base).map(|(rest, word)| (rest, [&[word], &words[..]].concat()))
    })
}

pub fn may_be_view(name: &[u8]) -> bool {
    Suffix::split(name).1.is_some() || last_word(name).is_some()
}

/// `NAME` of `NAME.npy`.
pub fn split_npy(name: &[u8]) -> Option<&[u8]> {
    name.strip_suffix(b".npy").filter(|stem| !matches!(*stem, b"" | b"." | b".."))
}

/// A form under which listings show a dataset, by what it adds to the name.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct ListedForm(Vec<u8>);

impl ListedForm {
    pub const RAW: Self = Self(Vec::new());

    /// Takes words such as `npy`, `decoded` and `table.csv`.
    pub fn parse(word: &str) -> Option<Self> {
        let ending = format!(".{word}").into_bytes();
        let (stem, suffix) = Suffix::split(&ending);
        let stem =
            if suffix == Some(Suffix::Format(Format::Png)) { Picture::strip(stem).ok()?.0 } else { stem };
        let is_file = match suffix {
            Some(Suffix::Info) => stem.is_empty(),
            None | Some(Suffix::Format(_)) => {
                !stem.contains(&b'@') && readings(stem).any(|(base, _)| base.is_empty())
            }
            Some(_) => false,
        };
        if is_file { Some(Self(ending)) } else { (word == "raw").then_some(Self::RAW) }
    }

    pub fn ending(&self) -> &[u8] {
        &self.0
    }
}
