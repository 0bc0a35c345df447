//! Names that a directory has without listing them, such as `.tree`. A new one is a line in [`NAMES`].
//!
//! They are looked for last, so a real entry of such a name, and any view of it, always wins.

use super::base_dir::BaseDir;
use super::{Entry, Scope};
use h5fs_base::error::{Error, Result};

/// Gets what follows the hidden name: nothing, or an ending that starts with `.` or `@`. It gives `None` if
/// the directory has no such entry.
type Find = fn(Scope, &BaseDir, &[u8]) -> Result<Option<Entry>>;

const NAMES: &[(&[u8], Find)] = &[
    (b".zarr", super::zarr::find),
    (b".import", super::import_dir::find),
    (b".index", super::overview::index::find),
    (b".tree", super::overview::find_tree),
];

fn split(name: &[u8]) -> Option<(Find, &[u8])> {
    NAMES.iter().find_map(|&(start, find)| {
        let ending = name.strip_prefix(start)?;
        matches!(ending.first(), None | Some(b'.' | b'@')).then_some((find, ending))
    })
}

pub fn may_be_hidden(name: &[u8]) -> bool {
    split(name).is_some()
}

/// Returns `found`, the directory's own answer for `name`. Only if that is a quiet ENOENT is a hidden name
/// tried.
pub fn or_hidden(
    found: Result<Entry>,
    scope: Scope,
    name: &[u8],
    dir: impl FnOnce() -> BaseDir,
) -> Result<Entry> {
    let is_absent = found.as_ref().is_err_and(|error| *error == Error::not_found());
    match split(name).filter(|_| is_absent) {
        Some((find, ending)) => find(scope, &dir(), ending)?.map_or(found, Ok),
        None => found,
    }
}
