//! Advice for a name that looks like a view and is none, such as `SST.jpg` or `SST.csv@0`.

use super::Scope;
use super::view_names::Suffix;
use super::views::{Base, endings_of, lookup};
use crate::array::is_plain;
use crate::view::Format;
use crate::volume::Found;
use h5fs_base::error::{Error, ErrorKind, Result, lossy};
use h5fs_base::model::Kind;

/// Finds a directory's real entries.
type FindBase<'a> = &'a dyn Fn(&[u8]) -> Result<Option<Base>>;

/// For a name that starts like a view of a dataset and is none, an error that says what would work.
pub fn suggestion(scope: Scope, name: &[u8], base: FindBase) -> Option<Error> {
    let (before_slices, slices) = name.split_at(memchr::memchr(b'@', name).unwrap_or(name.len()));
    let is_array = |name: &[u8]| match base(name) {
        Ok(Some(Base::Object(Found { object, .. }, _))) if object.kind == Kind::Dataset => {
            // No advice for a plain file: `notes.txt` beside `notes` is an ordinary name.
            scope.snapshot.is_some_and(|snapshot| snapshot.dataset(object.id).is_ok_and(|it| !is_plain(&it)))
        }
        Ok(Some(Base::Object(..))) => !slices.is_empty(),
        found => matches!(found, Ok(Some(Base::Array(_)))),
    };
    let dot =
        memchr::memrchr_iter(b'.', before_slices).take(3).find(|&dot| dot > 0 && is_array(&name[..dot]))?;
    let (real, ending) = (lossy(&name[..dot]), lossy(&before_slices[dot..]));
    let advice = match Suffix::split(before_slices).1 {
        Some(_) if !slices.is_empty() => {
            format!("a slice comes before the suffix: {real}{}{ending}", lossy(slices))
        }
        _ if !is_meant_as_view(&ending) => return None,
        _ => {
            let mut endings = match base(&name[..dot]) {
                Ok(Some(Base::Object(found, _))) => endings_of(scope, &found, false),
                _ => Format::SUFFIXES.iter().map(|known| format!(".{}", known.0)).collect(),
            };
            if !endings.iter().any(|ending| ending == ".png")
                && lookup(scope, &[&name[..dot], b"@0.png"].concat(), base).is_ok()
            {
                endings.push("@0.png".into());
            }
            let endings = endings.join(", ");
            format!("{ending} is no view; {real} has {endings}; a slice or .decoded may come before a format")
        }
    };
    Some(Error::new(ErrorKind::NotFound, advice))
}

/// Advice for a name such as `SST@0.jpg`, whose unknown suffix has been taken as part of the slice.
pub fn wrong_suffix(scope: Scope, name: &[u8], base: FindBase) -> Option<Error> {
    let (stem, ending) = name.split_at(memchr::memrchr(b'.', name)?);
    let ending = Some(lossy(ending)).filter(|ending| is_meant_as_view(ending))?;
    let suffixes = Format::SUFFIXES.iter().map(|known| format!(".{}", known.0));
    let known: Vec<_> =
        suffixes.filter(|it| lookup(scope, &[stem, it.as_bytes()].concat(), base).is_ok()).collect();
    let advice = format!("{ending} is no view; {} has {}", lossy(stem), known.join(", "));
    (!known.is_empty()).then(|| Error::new(ErrorKind::NotFound, advice))
}

/// Whether an unknown ending deserves advice. Editors and shells probe for others, such as `.swp` and `.gz`,
/// which should fail quietly.
fn is_meant_as_view(ending: &str) -> bool {
    const OTHER_FORMATS: [&str; 20] = [
        "jpg", "jpeg", "gif", "bmp", "webp", "svg", "pdf", "xlsx", "xls", "txt", "dat", "raw", "bin", "mat",
        "pkl", "feather", "pq", "ndjson", "nc", "zarr",
    ];
    let ours = Format::SUFFIXES
        .iter()
        .map(|known| known.0)
        .chain(["decoded", "stored", "table", "fields", "frames", "attrs", "info"]);
    let ending = ending.to_ascii_lowercase();
    let last = ending.rsplit('.').next().unwrap_or_default();
    let is_near = |known: &str| known == last || (last.len() > 3 && strsim::osa_distance(known, last) == 1);
    OTHER_FORMATS.contains(&last) || ours.into_iter().any(is_near)
}
