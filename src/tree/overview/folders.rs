//! The walk over a folder, its subfolders and their HDF5 files, on all cores.

use std::sync::Arc;

use super::{Budget, Row, Sheet, What, groups, join, natural_order};
use crate::cancel;
use crate::error::{Error, Result};
use crate::tree::{Directory, Entry, Role, Scope, dead_end_target};
use crate::volume::Volume;

/// Each level takes some stack.
const DEEPEST: usize = 128;

/// The folder's own row, and all below it.
pub fn walk<S: Sheet>(
    scope: Scope,
    folder: &Arc<dyn Directory>,
    depth: usize,
    path: &[u8],
    budget: &Budget,
) -> Result<Vec<S>> {
    if depth > DEEPEST {
        let error = Error::io(format!("folders are nested more than {DEEPEST} deep"));
        return one_row(depth, path, What::Failed(&error), budget);
    }
    let listing = match folder.clone().list(scope) {
        Ok(listing) => listing,
        Err(error) if depth == 0 => return Err(error),
        Err(error) => return failure(depth, path, error, budget),
    };
    let members = scope.style.views.engine.threads.map(listing.count(), |n| {
        let each = |(name, entry): (Vec<u8>, Entry)| {
            Ok((natural_order(&name), member(scope, &entry, depth + 1, &join(path, &name), budget)?))
        };
        listing.entries(scope, n)?.into_iter().map(each).collect::<Result<Vec<_>>>()
    })?;
    let mut members: Vec<_> = members.into_iter().flatten().collect();
    members.sort_unstable_by(|a, b| a.0.cmp(&b.0));
    let mut sheets = one_row(depth, path, What::Folder, budget)?;
    sheets.extend(members.into_iter().flat_map(|(_, sheets)| sheets));
    Ok(sheets)
}

fn member<S: Sheet>(
    scope: Scope,
    entry: &Entry,
    depth: usize,
    path: &[u8],
    budget: &Budget,
) -> Result<Vec<S>> {
    let outcome = match entry {
        Entry::Symlink(text) => {
            one_row(depth, path, dead_end_target(text).map_or(What::Symlink(text), What::Dangling), budget)
        }
        Entry::File(file) => file.size(scope).and_then(|size| one_row(depth, path, What::File(size), budget)),
        Entry::Directory(directory) => match directory.volume() {
            Some(volume) => hdf5_file(scope, &**directory, volume, depth, path, budget),
            None => return walk(scope, directory, depth, path, budget),
        },
    };
    outcome.or_else(|error| failure(depth, path, error, budget))
}

fn hdf5_file<S: Sheet>(
    scope: Scope,
    root: &dyn Directory,
    volume: &Volume,
    depth: usize,
    path: &[u8],
    budget: &Budget,
) -> Result<Vec<S>> {
    let sheet = volume.visit(|snapshot| {
        let scope = Scope { snapshot: Some(snapshot), ..scope };
        match root.role(scope)? {
            Role::Group(group) => groups::walk(scope, &group, depth, path, budget),
            _ => Err(Error::quiet(libc::ENOTDIR)),
        }
    })?;
    budget.spend(&sheet).map(|()| vec![sheet])
}

/// A row that shows the error. Errors that concern the whole overview are returned instead.
fn failure<S: Sheet>(depth: usize, path: &[u8], error: Error, budget: &Budget) -> Result<Vec<S>> {
    match error.errno() {
        _ if cancel::caused(&error) => Err(error),
        libc::EFBIG => Err(error),
        // It was removed after the folder had been listed.
        libc::ENOENT if error.is_quiet() => Ok(Vec::new()),
        _ => one_row(depth, path, What::Failed(&error), budget),
    }
}

fn one_row<S: Sheet>(depth: usize, path: &[u8], what: What, budget: &Budget) -> Result<Vec<S>> {
    let mut sheet = S::default();
    sheet.add(&Row::new(depth, path, what));
    budget.spend(&sheet).map(|()| vec![sheet])
}
