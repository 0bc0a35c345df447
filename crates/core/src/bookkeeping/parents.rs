//! Which groups an object is in. netCDF's dimensions and PyTables' indexes are looked up in those.

use super::HookCtx;
use crate::volume::{Walk, components};
use h5fs_base::error::Result;
use h5fs_base::model::{Address, Kind};

/// Where a name is in the file.
pub struct Parents {
    /// The group that has the name, then each group above it up to the root. Never empty.
    pub groups: Vec<Address>,
    pub name: Vec<u8>,
}

impl Parents {
    pub fn group(&self) -> Address {
        self.groups[0]
    }
}

impl HookCtx<'_> {
    /// The object that hard links of these names lead to from `group`.
    pub(super) fn below(&self, group: Address, names: &[impl AsRef<[u8]>]) -> Result<Option<Address>> {
        Ok(self.transaction.ancestry(self.id(group), names)?.map(|objects| objects[0].address()))
    }

    /// `None` if the groups of this path do not all exist.
    pub(super) fn parents_at(&self, path: &[Vec<u8>]) -> Result<Option<Parents>> {
        let Some((name, above)) = path.split_last() else { return Ok(None) };
        let Some(groups) = self.transaction.ancestry(self.id(self.root()?), above)? else { return Ok(None) };
        Ok(Some(Parents { groups: groups.iter().map(|id| id.address()).collect(), name: name.clone() }))
    }

    /// `None` for the root, and for an address that no name leads to.
    pub(super) fn parents_of(&self, object: Address) -> Result<Option<Parents>> {
        let known = self.entry(object).path.clone();
        if let Some(path) = known
            && self.below(self.root()?, &path)? == Some(object)
        {
            return self.parents_at(&path);
        }
        let Some(found) = self.transaction.main().path_of(object)? else { return Ok(None) };
        let path: Vec<Vec<u8>> = components(&found).map(<[u8]>::to_vec).collect();
        let parents = self.parents_at(&path);
        self.entry(object).path = Some(path);
        parents
    }

    pub(super) fn walk(&self, group: Address) -> Walk<'_> {
        self.transaction.walk(self.id(group))
    }
}

/// The datasets that a walk reaches and that can be opened, each once, and the nearest first.
pub fn datasets(walk: Walk) -> Result<Vec<Address>> {
    let mut found = Vec::new();
    for visit in walk {
        let visit = visit?;
        found.extend(visit.first_of(Kind::Dataset).map(|id| (visit.depth, id.address())));
    }
    found.sort_by_key(|&(depth, _)| depth);
    Ok(found.into_iter().map(|(_, dataset)| dataset).collect())
}
