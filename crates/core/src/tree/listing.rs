//! Listings. The names are fixed when a listing starts; what they represent is found as it goes.

use std::sync::Arc;

use super::names::Aliases;
use super::objects::Broken;
use super::{Directory, Entry, Scope};
use h5fs_base::error::{Error, ErrorKind, Result};

pub trait Listing: Send + Sync {
    fn count(&self) -> u64;

    /// The most entries that one name gives.
    fn width(&self) -> u64 {
        1
    }

    /// Whether the entries' sizes and times cost little more to find than their names.
    fn is_cheap_to_describe(&self, _scope: Scope) -> bool {
        false
    }

    /// The entries for the `n`th name: none if it has gone, and several for a dataset in several forms.
    fn entries(&self, scope: Scope, n: u64) -> Result<Vec<(Vec<u8>, Entry)>>;
}

/// A listing that looks each of its names up.
pub struct Names {
    directory: Arc<dyn Directory>,
    names: Vec<Vec<u8>>,
}

impl Names {
    /// Names that Linux cannot hold are listed by their aliases (see [`Aliases`]).
    pub fn of(directory: Arc<dyn Directory>, names: Vec<Vec<u8>>) -> Box<dyn Listing> {
        let aliases = Aliases::of_files(names.iter().map(Vec::as_slice));
        let names = names.iter().map(|name| aliases.shown(name).to_vec()).collect();
        Box::new(Self { directory, names })
    }
}

impl Listing for Names {
    fn count(&self) -> u64 {
        self.names.len() as u64
    }

    fn entries(&self, scope: Scope, n: u64) -> Result<Vec<(Vec<u8>, Entry)>> {
        self.names
            .get(n as usize)
            .map_or(Ok(Vec::new()), |name| looked_up(&*self.directory, scope, name.clone()))
    }
}

/// The entry of that name, if it is still there. One that is damaged is listed all the same.
pub fn looked_up(directory: &dyn Directory, scope: Scope, name: Vec<u8>) -> Result<Vec<(Vec<u8>, Entry)>> {
    let entry = match directory.lookup(scope, &name) {
        Ok(entry) => entry,
        Err(error) if error == Error::not_found() => return Ok(Vec::new()),
        // It is there, and cannot be shown. With ENOENT, a copy would take it for gone.
        Err(error) if error.is_absent() => Entry::file(Broken(error.with_kind(ErrorKind::Io))),
        Err(error) => Entry::file(Broken(error)),
    };
    Ok(vec![(name, entry)])
}
