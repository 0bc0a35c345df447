//! A folder, as a group. Symlinks are followed.

use std::collections::HashMap;
use std::fs::Metadata;
use std::os::unix::fs::MetadataExt;

use super::{Context, Input, Item, MemberOpener, stem};
use h5fs_base::error::{Error, ErrorKind, Result};

const MAX_DEPTH: usize = 256;

type Identity = (u64, u64);

fn identity(metadata: &Metadata) -> Identity {
    (metadata.dev(), metadata.ino())
}

/// `ancestors` are the folders that contain it, up to the one that the user named.
pub fn open(folder: &Input, context: &Context, ancestors: &[Identity]) -> Result<Item> {
    if ancestors.contains(&identity(&folder.metadata)) {
        return Err(Error::new(
            ErrorKind::LinkLoop,
            format!("{folder}: it is a symlink to a folder that it lies in"),
        ));
    }
    if ancestors.len() == MAX_DEPTH {
        return Err(Error::new(
            ErrorKind::LinkLoop,
            format!("{folder}: folders are limited to {MAX_DEPTH} levels"),
        ));
    }
    let ancestors = [ancestors, &[identity(&folder.metadata)]].concat();
    let about_folder = |error| Error::from(error).about(folder);
    let destination = context.destination.metadata().ok().map(|metadata| identity(&metadata));
    let mut inputs = Vec::new();
    for entry in folder.path().read_dir().map_err(about_folder)? {
        let input = Input::at(&entry.map_err(about_folder)?.path())?;
        // The HDF5 file that is being written may be in the folder, and is left out.
        if Some(identity(&input.metadata)) != destination {
            inputs.push(input);
        }
    }
    inputs.sort_by(|a, b| alphanumeric_sort::compare_path(a.path(), b.path()));
    let names = names(&inputs);
    let member = |input: Input| -> MemberOpener {
        let ancestors = ancestors.clone();
        Box::new(move |context, wanted| match input.is_folder() {
            true => open(&input, context, &ancestors),
            false => super::open(&input, context, wanted),
        })
    };
    Ok(Item::Group(names.into_iter().zip(inputs.into_iter().map(member)).collect()))
}

/// The name that each input gets. A file loses its importer's suffix, unless another would then have the same
/// name.
pub fn names(inputs: &[Input]) -> Vec<Vec<u8>> {
    let short = |input| stem(Input::name(input)).filter(|_| !Input::is_folder(input));
    let mut uses: HashMap<&[u8], usize> = HashMap::new();
    for name in inputs.iter().flat_map(|input| [Some(input.name()), short(input)]).flatten() {
        *uses.entry(name).or_default() += 1;
    }
    inputs
        .iter()
        .map(|input| short(input).filter(|name| uses[name] == 1).unwrap_or(input.name()).to_vec())
        .collect()
}
