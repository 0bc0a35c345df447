//! Finding where the object ends in a URL that runs on through it, as `s3://bucket/run.nxs/entry/data` does.

use std::path::{Path, PathBuf};

use super::address::{Address, Scheme, register};
use super::object::FIRST_BYTES;
use super::place::{Found, Place};
use crate::source::fetch::BLOCK;
use crate::source::has_hdf5_suffix;

/// The URL of an HDF5 file or a folder, and the path inside it. If nothing is found, the cut is the likeliest
/// one, and opening it will tell why. This makes requests, whose answers serve that opening too.
pub fn split(path: &Path) -> (PathBuf, Vec<u8>) {
    let cut = || {
        let whole = Address::of(path).ok()?;
        let (source, inside) = after_query(&whole).or_else(|| within_key(&whole))?;
        Some((source, inside.into_bytes()))
    };
    cut().unwrap_or_else(|| (path.to_owned(), Vec::new()))
}

/// As [`split`], without any request: after the first name with one of HDF5's suffixes.
pub fn split_by_suffix(path: &Path) -> (PathBuf, Vec<u8>) {
    let cut = || {
        let whole = Address::of(path).ok()?;
        let end = ends(&whole.key).find(|&end| has_hdf5_suffix(whole.key[..end].as_ref()))?;
        Some((whole.with_key(&whole.key[..end]).path(), whole.key.get(end + 1..)?.into()))
    };
    cut().unwrap_or_else(|| (path.to_owned(), Vec::new()))
}

/// Where each name in a key ends.
fn ends(key: &str) -> impl Iterator<Item = usize> {
    key.match_indices('/').map(|(at, _)| at).chain([key.len()])
}

/// Splits a signed URL to which a path was appended, so that the path follows the query. A query may have slashes of
/// its own, so the split counts only if the server gives an HDF5 file for the shortened URL.
fn after_query(whole: &Address) -> Option<(PathBuf, String)> {
    let mut url = whole.url().filter(|_| whole.scheme() == Scheme::Web)?;
    let query = url.query()?.to_owned();
    let last_pair = query.rfind('&').unwrap_or(0);
    let (query, inside) = query.split_at(last_pair + query[last_pair..].find('/')?);
    let spelling = url.path().to_owned();
    url.set_query(Some(query));
    url.set_path("");
    let source = PathBuf::from(register(url, &spelling));
    Place::at(&source).ok()?.object().ok()?.is_hdf5(true).ok().filter(|&is_hdf5| is_hdf5)?;
    let inside = percent_encoding::percent_decode_str(inside.trim_start_matches('/')).decode_utf8_lossy();
    Some((source, inside.into_owned()))
}

fn within_key(whole: &Address) -> Option<(PathBuf, String)> {
    let key = &whole.key;
    let ends: Vec<usize> = ends(key).collect();
    let cut = |end: usize| {
        Some((whole.with_key(&key[..end]).path(), key[end..].trim_start_matches('/').to_owned()))
    };
    let place = |end: usize| Place::of(whole.with_key(&key[..end]));
    let likely = ends.iter().copied().find(|&end| has_hdf5_suffix(key[..end].as_ref()));
    if let Some(end) = likely {
        match place(end).answer(BLOCK).ok()? {
            Ok(Found::Folder) => {}
            Ok(Found::Object(object)) if !object.is_hdf5(true).unwrap_or(true) && end == key.len() => {}
            // No object has the likely name, so try the other cuts. If they fail too, the error names this one.
            Err(failure) if failure.is_denial() && end < key.len() => {}
            _ => return cut(end),
        }
    }
    ends.iter().for_each(|&end| place(end).prepare());
    let mut folder = None;
    for (n, &end) in ends.iter().enumerate() {
        match place(end).answer(FIRST_BYTES).ok()? {
            Ok(Found::Object(object)) if object.is_hdf5(true).unwrap_or(true) => return cut(end),
            Ok(Found::Folder) => folder = Some(n),
            Err(failure) if failure.may_pass() => return cut(likely.unwrap_or(key.len())),
            _ => {}
        }
    }
    // What is left is a plain object or one of a folder's own views, which the folder above it gives.
    match folder.map(|n| ends[n]).or((ends.len() == 1 && whole.scheme() != Scheme::Web).then_some(0)) {
        Some(end) if likely.is_none_or(|likely| likely <= end || place(likely).last_object().is_some()) => {
            cut(end)
        }
        _ => cut(likely.unwrap_or(key.len())),
    }
}
