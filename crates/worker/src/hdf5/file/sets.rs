//! Files that are stored as several: a family of numbered parts, or parts by kind of content.

use std::ffi::OsStr;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};
use std::ptr::{null, null_mut};
use std::sync::Arc;

use hdf5_sys::h5p::{H5Pget_fapl_multi, H5Pset_fapl_multi};

use super::{H5File, plain_access_list};
use crate::hdf5::call::Id;
use crate::hdf5::{api, driver};
use h5fs_base::error::{Error, Result};
use h5fs_base::model::Driver;
use h5fs_store::source::{Opener, VfdFile};

/// The member with the superblock comes first.
const SPLIT_ENDINGS: [&str; 2] = ["-m.h5", "-r.h5"];
const MULTI_ENDINGS: [&str; 6] = ["-s.h5", "-b.h5", "-r.h5", "-g.h5", "-l.h5", "-o.h5"];
const MAX_NUMBER: usize = 20;

pub(super) struct Set {
    members: Members,
    /// What libhdf5 is given: a printf pattern, or a stem.
    pub name: PathBuf,
    pub first: PathBuf,
}

enum Members {
    Family(Pattern),
    Split,
    Multi,
}

/// A path with a number in it.
struct Pattern {
    before: Vec<u8>,
    width: usize,
    after: Vec<u8>,
}

fn path_of(parts: &[&[u8]]) -> PathBuf {
    OsStr::from_bytes(&parts.concat()).into()
}

impl Pattern {
    fn member(&self, number: u64) -> PathBuf {
        path_of(&[&self.before, format!("{number:00$}", self.width).as_bytes(), &self.after])
    }

    fn printf(&self) -> PathBuf {
        let escape = |text: &[u8]| text.split(|&byte| byte == b'%').collect::<Vec<_>>().join(&b"%%"[..]);
        path_of(&[
            &escape(&self.before),
            format!("%0{}d", self.width.max(1)).as_bytes(),
            &escape(&self.after),
        ])
    }

    /// The ways to read a name as a pattern (`run%05d.h5`), a member (`run00002.h5`) or a stem (`run`).
    fn guesses(path: &Path) -> Vec<Self> {
        let text = path.as_os_str().as_bytes();
        let name = text.len() - path.file_name().map_or(0, OsStr::len);
        let digits =
            |from: usize| from + text[from..].iter().take_while(|byte| byte.is_ascii_digit()).count();
        let at = |start: usize, width, end: usize| Self {
            before: text[..start].into(),
            width,
            after: text[end..].into(),
        };
        let mut guesses = Vec::new();
        for start in name..text.len() {
            let end = digits(start + 1);
            if text[start] == b'%' && matches!(text.get(end), Some(b'd' | b'i' | b'u')) {
                let width = String::from_utf8_lossy(&text[start + 1..end]).parse().unwrap_or(0);
                guesses.push(at(start, MAX_NUMBER.min(width), end + 1));
            } else if text[start].is_ascii_digit() {
                guesses.extend([at(start, end - start, end), at(start, 1, end)]);
            }
        }
        // The last number in the name first, and all of its digits before only some.
        guesses.sort_by_key(|guess| guess.after.len());
        guesses.extend([5, 6, 1].map(|width| Self { before: text.into(), width, after: b".h5".into() }));
        guesses
    }
}

/// The set that `path` names, trying the drivers in h5dump's order.
pub(super) fn find(vfds: &Arc<dyn Opener>, path: &Path, only: Option<Driver>) -> Option<Set> {
    let allowed = |driver| only.is_none_or(|only| only == driver);
    let family = || {
        let pattern = Pattern::guesses(path).into_iter().find(|pattern| {
            // Neither an ordinary file nor a truncated one is a family, whatever digits its name has.
            let continues = |vfd: Arc<VfdFile>| {
                vfd.superblock()
                    .is_some_and(|superblock| superblock.end_of_file.is_some_and(|end| end > vfd.len()))
                    && (pattern.member(0) != path || vfds.open(&pattern.member(1)).is_ok())
            };
            vfds.open(&pattern.member(0))
                .is_ok_and(|vfd| only.is_some() || continues(vfd) || names_family(vfds, &pattern.member(0)))
        })?;
        Some(Set { name: pattern.printf(), first: pattern.member(0), members: Members::Family(pattern) })
    };
    let by_ending = |endings: &[&str], members| {
        let (stem, first) = stems(path, endings)
            .map(|stem| (stem, path_of(&[stem, endings[0].as_bytes()])))
            .find(|(_, first)| vfds.open(first).is_ok_and(|vfd| vfd.superblock().is_some()))?;
        Some(Set { name: path_of(&[stem]), first, members })
    };
    (allowed(Driver::Family).then(family).flatten())
        .or_else(|| allowed(Driver::Split).then(|| by_ending(&SPLIT_ENDINGS, Members::Split))?)
        .or_else(|| allowed(Driver::Multi).then(|| by_ending(&MULTI_ENDINGS, Members::Multi))?)
}

fn stems<'a>(path: &'a Path, endings: &[&str]) -> impl Iterator<Item = &'a [u8]> {
    let text = path.as_os_str().as_bytes();
    [text].into_iter().chain(endings.iter().filter_map(|ending| text.strip_suffix(ending.as_bytes())))
}

/// Whether a file says that it begins a family. In newer formats only the library can tell, by its error on
/// opening the file alone.
fn names_family(vfds: &Arc<dyn Opener>, path: &Path) -> bool {
    let in_superblock = vfds.open(path).ok().and_then(|vfd| vfd.superblock()?.driver);
    in_superblock == Some(*b"NCSAfami")
        || H5File::open_single(vfds, path, false)
            .is_err_and(|error| error.to_string().contains("family driver"))
}

/// The member with the superblock, if `path` seems to name a set that lacks it.
pub(super) fn absent_first(vfds: &dyn Opener, path: &Path) -> Option<PathBuf> {
    let is_fragment = |path: &Path| vfds.open(path).is_ok_and(|vfd| vfd.superblock().is_none());
    let families = Pattern::guesses(path).into_iter().map(|pattern| (pattern.member(0), pattern.member(1)));
    let others = [&MULTI_ENDINGS[..], &SPLIT_ENDINGS].into_iter().flat_map(|endings| {
        stems(path, endings)
            .map(|stem| (path_of(&[stem, endings[0].as_bytes()]), path_of(&[stem, endings[1].as_bytes()])))
    });
    families
        .chain(others)
        .find(|(first, second)| vfds.open(first).is_err() && is_fragment(second))
        .map(|(first, _)| first)
}

/// A multi file may keep several kinds of content in one member.
fn endings_in_use(file: &Id) -> Result<Vec<&'static str>> {
    // For each of the 7 kinds of memory, the kind whose member holds it, or 0 for its own.
    let (access, mut members) = (api::H5Fget_access_plist(file.raw())?, [0; 7]);
    // SAFETY: `members` has an entry for each kind of memory, and the other results may be null.
    h5!(unsafe {
        H5Pget_fapl_multi(
            access.raw(),
            members.as_mut_ptr().cast(),
            null_mut(),
            null_mut(),
            null_mut(),
            null_mut(),
        )
    })?;
    let in_use = |&(_, kind): &(&str, i32)| [0, kind].contains(&members[kind as usize]);
    Ok(MULTI_ENDINGS.into_iter().zip(1..).filter(in_use).map(|(ending, _)| ending).collect())
}

impl Set {
    /// libhdf5 would call a set with a missing member truncated, or open it and fail later.
    pub fn check_members(&self, vfds: &dyn Opener, opened: Option<&Id>) -> Result<()> {
        let open = |member: &Path| {
            vfds.open(member).map_err(|error| error.about(format_args!("member {}", member.display())))
        };
        let endings = match &self.members {
            Members::Split => SPLIT_ENDINGS.to_vec(),
            Members::Multi => opened.map_or(Ok(MULTI_ENDINGS.to_vec()), endings_in_use)?,
            Members::Family(pattern) => {
                let first = open(&self.first)?;
                let size = first.superblock().and_then(|superblock| superblock.end_of_file).unwrap_or(0);
                // A member may be shorter than the family's member size, so only a missing one is an error.
                let mut longest = first.len();
                let mut number = 1;
                while longest.saturating_mul(number) < size {
                    longest = longest.max(open(&pattern.member(number))?.len());
                    number += 1;
                }
                return if longest == 0 { Err(Error::invalid("the first member is empty")) } else { Ok(()) };
            }
        };
        let stem = self.name.as_os_str().as_bytes();
        endings.iter().try_for_each(|ending| open(&path_of(&[stem, ending.as_bytes()])).map(drop))
    }

    pub fn access_list(&self, vfds: &Arc<dyn Opener>) -> Result<Id> {
        let (access, member) = (plain_access_list()?, plain_access_list()?);
        driver::select(&member, vfds, true)?;
        let (list, each) = (access.raw(), member.raw());
        // These drivers would sieve, which h5fs's own does more safely.
        api::H5Pset_sieve_buf_size(list, 0)?;
        match self.members {
            // A member size of 0 takes it from the file.
            Members::Family(_) => api::H5Pset_fapl_family(list, 0, each),
            Members::Split => api::H5Pset_fapl_split(list, c"-m.h5", each, c"-r.h5", each),
            Members::Multi => {
                // SAFETY: there is a list for each of the 7 kinds of memory, and null asks for the defaults.
                h5!(unsafe { H5Pset_fapl_multi(list, null(), [each; 7].as_ptr(), null(), null(), 1) })
            }
        }?;
        Ok(access)
    }
}
