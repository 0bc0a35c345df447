//! Finding where the object ends in a URL that runs on through it, as `s3://bucket/run.nxs/entry/data` does.

use std::path::{Path, PathBuf};
use std::sync::Arc;

use super::address::{SafeUrl, Scheme, name_ends};
use super::failure::Failure;
use super::object::{FIRST_BYTES, RemoteObject, Resolved};
use super::resource::Resource;
use super::servers::Servers;
use crate::source::fetch::BLOCK;
use crate::source::has_hdf5_suffix;

/// The URL of an HDF5 file or a folder, and the path inside it. If nothing is found, the cut is the likeliest
/// one, and opening it will tell why. This makes requests, whose answers serve that opening too.
pub fn split(servers: &Arc<Servers>, path: &Path) -> (PathBuf, Vec<u8>) {
    let cut = SafeUrl::of(path).ok().and_then(|whole| search(servers, &whole));
    cut.map_or_else(|| (path.to_owned(), Vec::new()), |(source, inside)| (source, inside.into_bytes()))
}

/// As [`split`], without any request: after the first name with one of HDF5's suffixes.
pub fn split_by_suffix(path: &Path) -> (PathBuf, Vec<u8>) {
    let cut = || {
        let whole = SafeUrl::of(path).ok()?;
        let end = name_ends(&whole.key).find(|&end| has_hdf5_suffix(whole.key[..end].as_ref()))?;
        Some((whole.with_key(&whole.key[..end]).path(), whole.key.get(end + 1..)?.into()))
    };
    cut().unwrap_or_else(|| (path.to_owned(), Vec::new()))
}

/// The URLs that `whole` may be with a path appended after its query, each with that path. The likeliest come first.
fn query_cuts(servers: &Servers, whole: &SafeUrl) -> Vec<(SafeUrl, String)> {
    let Some(url) = servers.secrets().url(whole).filter(|_| whole.scheme() == Scheme::Web) else {
        return Vec::new();
    };
    let query = url.query().unwrap_or_default();
    let last_pair = query.rfind('&').unwrap_or(0);
    let cut = |(at, _)| {
        let (query, inside) = query.split_at(last_pair + at);
        let mut root = url.clone();
        root.set_query(Some(query));
        root.set_path("");
        let inside = percent_encoding::percent_decode_str(inside.trim_start_matches('/')).decode_utf8_lossy();
        Some((SafeUrl::of(servers.secrets().register(root, url.path()).as_ref()).ok()?, inside.into_owned()))
    };
    query[last_pair..].match_indices('/').filter_map(cut).collect()
}

/// A query may have slashes of its own, as a DOI or a signature does. So a cut within it counts only if the server gives
/// an HDF5 file or a folder for it, or refuses it and knows of nothing else.
fn search(servers: &Arc<Servers>, whole: &SafeUrl) -> Option<(PathBuf, String)> {
    let mut refused = None;
    for (source, inside) in query_cuts(servers, whole) {
        match Resource::of(servers, source.clone()).answer(BLOCK).ok()? {
            Ok(Resolved::Object(object)) if is_hdf5(&object) => return Some((source.path(), inside)),
            Ok(Resolved::Object(_)) => {}
            Ok(Resolved::Folder) if inside.is_empty() => return Some((source.path(), inside)),
            Ok(Resolved::Folder) => return within_key(servers, &source.child(inside.trim_end_matches('/'))),
            Err(failure) if failure.is_transient() => return Some((source.path(), inside)),
            Err(failure) if is_absent(&failure) => {}
            Err(_) => refused = refused.or(Some((source.path(), inside))),
        }
    }
    let cut = within_key(servers, whole)?;
    let last = Resource::at(servers, &cut.0).ok()?.found.last();
    let leads_nowhere = matches!(last, Some(Err(failure)) if is_absent(&failure));
    Some(refused.filter(|_| leads_nowhere).unwrap_or(cut))
}

/// An object that cannot be read counts, so that opening it tells why.
fn is_hdf5(object: &RemoteObject) -> bool {
    object.superblock().map_or(true, |found| found.is_some())
}

fn is_absent(failure: &Failure) -> bool {
    matches!(failure.status(), Some(400 | 404 | 405 | 410))
}

fn within_key(servers: &Arc<Servers>, whole: &SafeUrl) -> Option<(PathBuf, String)> {
    let key = &whole.key;
    let ends: Vec<usize> = name_ends(key).collect();
    let cut = |end: usize| {
        Some((whole.with_key(&key[..end]).path(), key[end..].trim_start_matches('/').to_owned()))
    };
    let resource = |end: usize| Resource::of(servers, whole.with_key(&key[..end]));
    let likely = ends.iter().copied().find(|&end| has_hdf5_suffix(key[..end].as_ref()));
    // Zenodo describes a file at `NAME.h5`, and gives it at `NAME.h5/content`.
    for &end in ends.iter().skip_while(|&&end| Some(end) != likely).take(2) {
        match resource(end).answer(BLOCK).ok()? {
            Ok(Resolved::Object(object)) if is_hdf5(&object) => return cut(end),
            Err(failure) if Some(end) == likely && (failure.is_transient() || end == key.len()) => {
                return cut(end);
            }
            _ => {}
        }
    }
    ends.iter().for_each(|&end| resource(end).prepare());
    let (mut folder, mut failed) = (None, None);
    for (n, &end) in ends.iter().enumerate() {
        match resource(end).answer(FIRST_BYTES).ok()? {
            Ok(Resolved::Object(object)) if is_hdf5(&object) => return cut(end),
            Ok(Resolved::Object(_)) => failed = None,
            Ok(Resolved::Folder) => (folder, failed) = (Some(n), None),
            // Many servers say 403 for what is absent.
            Err(failure) if is_absent(&failure) || failure.status() == Some(403) => {}
            Err(_) => failed = Some(end),
        }
    }
    // A folder's own views, such as `.tree`, need nothing of the server but the folder.
    let is_view = |n: usize| key[ends[n]..].starts_with("/.");
    if let Some(end) = failed.filter(|_| !folder.is_some_and(is_view)) {
        return cut(end);
    }
    // What is left is a plain object or one of a folder's own views, which the folder above it gives.
    let has_root = || whole.scheme() != Scheme::Web || matches!(resource(0).probe(), Ok(Resolved::Folder));
    match folder.map(|n| ends[n]).or_else(|| (ends.len() == 1 && has_root()).then_some(0)) {
        Some(end)
            if likely.is_none_or(|likely| likely <= end || resource(likely).last_object().is_some()) =>
        {
            cut(end)
        }
        _ => cut(likely.unwrap_or(key.len())),
    }
}
