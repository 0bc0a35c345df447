//! The walk over a folder, its subfolders and their HDF5 files, on all cores.

use std::ffi::OsStr;
use std::os::unix::ffi::OsStrExt;
use std::path::Path;
use std::sync::Arc;

use super::{Position, Row, RowSink, What, groups, join, natural_order};
use crate::tree::{Directory, Entry, Role, Scope, dead_end_target};
use crate::volume::Volume;
use h5fs_base::cancel;
use h5fs_base::error::{Error, ErrorKind, Result};

/// Each level takes some stack.
const MAX_DEPTH: usize = 128;

/// The folder's own row, and all below it.
pub fn walk<S: RowSink>(scope: Scope, folder: &Arc<dyn Directory>, at: Position) -> Result<Vec<S>> {
    let Position { depth, path, tally } = at;
    if depth > MAX_DEPTH {
        let error = Error::io(format!("folders are nested more than {MAX_DEPTH} deep"));
        return one_row(at, What::Failed(&error));
    }
    if !tally.enters(depth) {
        return one_row(at, What::Folder);
    }
    let listing = match folder.clone().list(scope) {
        Ok(listing) => listing,
        Err(error) if depth == 0 => return Err(error),
        Err(error) => return failure(at, error),
    };
    folder.local_path().inspect(|path| tally.note_source(path));
    let members = scope.style.views.engine.threads.map(listing.count(), |n| {
        let each = |(name, entry): (Vec<u8>, Entry)| {
            let local = folder.local_path().map(|folder| folder.join(OsStr::from_bytes(&name)));
            let below = Position { depth: depth + 1, path: &join(path, &name), tally };
            Ok((natural_order(&name), member(scope, &entry, local.as_deref(), below)?))
        };
        listing.entries(scope, n)?.into_iter().map(each).collect::<Result<Vec<_>>>()
    })?;
    let mut members: Vec<_> = members.into_iter().flatten().collect();
    members.sort_unstable_by(|a, b| a.0.cmp(&b.0));
    let mut sinks = one_row(at, What::Folder)?;
    sinks.extend(members.into_iter().flat_map(|(_, sinks)| sinks));
    Ok(sinks)
}

/// `local` is the entry's path on this machine.
fn member<S: RowSink>(scope: Scope, entry: &Entry, local: Option<&Path>, at: Position) -> Result<Vec<S>> {
    let outcome = match entry {
        Entry::Symlink(text) => {
            let target = dead_end_target(text);
            let is_outside = target.is_some() && local.is_some_and(Path::exists);
            let error = is_outside
                .then(|| Error::new(ErrorKind::PermissionDenied, "the symlink leads out of the folder"));
            let what = target.map_or(What::Symlink(text), |target| What::Dangling(target, error.as_ref()));
            one_row(at, what)
        }
        // A file that does not open may be an HDF5 file for all that is known.
        Entry::File(file) => (local.map_or(Ok(()), |_| file.open(scope).map(drop)))
            .and_then(|()| one_row(at, What::File(file.size(scope)?))),
        Entry::Directory(directory) => match directory.volume() {
            Some(volume) => hdf5_file(scope, &**directory, volume, at),
            None => return walk(scope, directory, at),
        },
    };
    outcome.or_else(|error| failure(at, error))
}

fn hdf5_file<S: RowSink>(
    scope: Scope,
    root: &dyn Directory,
    volume: &Volume,
    at: Position,
) -> Result<Vec<S>> {
    let sink = volume.visit(|snapshot| {
        let scope = scope.style.scope_of(volume, snapshot)?;
        match root.role(scope)? {
            Role::Group(group) => groups::walk(scope, &group, at),
            _ => Err(Error::quiet(ErrorKind::NotADirectory)),
        }
    })?;
    at.tally.spend(&sink).map(|()| vec![sink])
}

/// A row that shows the error. Errors that concern the whole overview are returned instead.
fn failure<S: RowSink>(at: Position, error: Error) -> Result<Vec<S>> {
    match error.kind() {
        _ if cancel::caused(&error) => Err(error),
        ErrorKind::TooLarge => Err(error),
        // It was removed after the folder had been listed.
        ErrorKind::NotFound if error.is_quiet() => Ok(Vec::new()),
        _ => one_row(at, What::Failed(&error)),
    }
}

fn one_row<S: RowSink>(at: Position, what: What) -> Result<Vec<S>> {
    let mut sink = S::default();
    at.tally.add(&mut sink, &Row::new(at.depth, at.path, what));
    at.tally.spend(&sink).map(|()| vec![sink])
}
