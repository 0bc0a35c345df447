//! A path for each object of a file, by which references are shown.

use std::collections::{HashMap, VecDeque};
use std::sync::Arc;

use crate::hdf5::{H5File, H5Object};
use h5fs_base::error::{Error, Result, lossy};
use h5fs_base::model::{Address, Kind, Link, LinkTarget};

/// A group, and a name in it.
type Name = (Address, Box<[u8]>);

#[derive(Default)]
pub(super) struct Paths {
    /// The parent and name of each object. The root has none.
    pub names: HashMap<Address, Option<Name>>,
    /// The first group that could not be searched.
    damage: Option<Error>,
}

impl Paths {
    /// Walks the whole file, breadth first.
    pub fn find(file: &Arc<H5File>) -> Self {
        let mut paths = Self::default();
        let root = match file.root() {
            Ok(root) => root.address,
            Err(error) => return Self { damage: Some(error), ..paths },
        };
        paths.names.insert(root, None);
        let mut pending = VecDeque::from([root]);
        while let Some(group) = pending.pop_front() {
            if let Err(error) = paths.search(file, group, &mut pending) {
                paths.note_damage(group, error);
            }
        }
        paths
    }

    fn search(&mut self, file: &Arc<H5File>, at: Address, pending: &mut VecDeque<Address>) -> Result<()> {
        let group = H5Object::open(file, at)?;
        let mut links = Vec::new();
        group.visit_links(&mut |name, target| links.push(Link { name: name.to_vec(), target }))?;
        // Sorted, so that an object with several names gets the same path however its links are stored.
        links.sort_by(|one, other| one.name.cmp(&other.name));
        for link in links {
            let LinkTarget::Hard(address) = link.target else { continue };
            if self.names.contains_key(&address) {
                continue;
            }
            let child = group.child(&link.name);
            self.names.insert(address, Some((at, link.name.into())));
            match child {
                Ok(child) if child.kind == Kind::Group => pending.push_back(address),
                Ok(_) => {}
                // It may be a group, whose members are then hidden.
                Err(error) => self.note_damage(address, error),
            }
        }
        Ok(())
    }

    fn note_damage(&mut self, at: Address, error: Error) {
        if self.damage.is_none() {
            self.damage = Some(error.about(lossy(&self.spell(at))));
        }
    }

    pub fn get(&self, address: Address) -> Result<Option<Vec<u8>>> {
        match &self.damage {
            _ if self.names.contains_key(&address) => Ok(Some(self.spell(address))),
            Some(damage) => Err(damage.clone().about("damage hides the target of a reference")),
            None => Ok(None),
        }
    }

    fn spell(&self, mut address: Address) -> Vec<u8> {
        let mut names: Vec<&[u8]> = Vec::new();
        while let Some(Some((group, name))) = self.names.get(&address) {
            names.push(name);
            address = *group;
        }
        names.reverse();
        [b"/", &names.join(&b'/')[..]].concat()
    }
}
