//! Finding objects and reading their attributes, for all conventions.

use std::collections::HashSet;

use super::Keeper;
use super::values::Value;
use crate::catalog::{Dataset, Object};
use crate::view;
use h5fs_base::error::Result;
use h5fs_base::model::{Address, Dataspace, Datatype, Kind, LinkTarget, StoredAs};

/// Where a name is in the file.
#[derive(Clone)]
pub struct Place {
    /// The group that has the name, then each group above it up to the root.
    pub groups: Vec<Address>,
    pub name: Vec<u8>,
}

impl Place {
    pub fn group(&self) -> Option<Address> {
        self.groups.first().copied()
    }
}

impl Keeper<'_> {
    pub(super) fn open(&self, object: Address) -> Object {
        Object::open(self.file, object)
    }

    pub(super) fn open_to_change(&self, object: Address) -> Result<Object> {
        (self.will_change)(object, super::keeper::Part::Attributes)?;
        self.entry(object).has_no_class = false;
        Ok(self.open(object))
    }

    pub(super) fn root(&self) -> Result<Address> {
        Ok(self.file.root()?.address)
    }

    pub(super) fn is_dataset(&self, object: Address) -> Result<bool> {
        Ok(self.open(object).header()?.kind == Kind::Dataset)
    }

    /// A dataset's type and dataspace. A null dataspace is given as a scalar.
    pub(super) fn form(&self, dataset: Address) -> Result<(Datatype, Dataspace)> {
        let dataset = Dataset::open(self.file, dataset)?;
        Ok((dataset.datatype().clone(), dataset.space()?.unwrap_or_else(|| Dataspace::fixed(&[]))))
    }

    /// The type of a dataset, unless it is a plain file that may yet get another.
    pub(super) fn final_type(&self, object: Address) -> Result<Option<Datatype>> {
        if self.entry(object).is_untyped || !self.is_dataset(object)? {
            return Ok(None);
        }
        Ok(Some(self.form(object)?.0))
    }

    pub(super) fn has(&self, object: Address, name: &[u8]) -> Result<bool> {
        self.open(object).has_attribute(name)
    }

    /// An attribute's value as an xattr.
    pub(super) fn text(&self, object: Address, name: &[u8]) -> Result<Option<Vec<u8>>> {
        Ok(self.open(object).attribute(name)?.map(view::stored_attribute_bytes))
    }

    /// Stores an attribute with this very type, in place of any of that name.
    pub(super) fn put(&self, object: Address, name: &[u8], value: &Value) -> Result<()> {
        let is_exact = matches!(value.stored_as, StoredAs::Exactly(_));
        let is_there =
            !is_exact && self.open(object).attribute(name)?.is_some_and(|present| present == value.attribute);
        match is_there {
            true => Ok(()),
            false => {
                self.open_to_change(object)?.create_attribute(name, &value.attribute, value.stored_as.clone())
            }
        }
    }

    /// Removes those of these attributes that the object has.
    pub(super) fn strip(&self, object: Address, names: &[&[u8]]) -> Result<()> {
        for name in names {
            if self.has(object, name)? {
                self.open_to_change(object)?.remove_attribute(name)?;
            }
        }
        Ok(())
    }

    /// Follows hard links of these names from `group`. `None` if one is missing.
    pub(super) fn below(&self, group: Address, names: &[impl AsRef<[u8]>]) -> Result<Option<Address>> {
        let mut at = group;
        for name in names {
            let object = self.open(at);
            if object.header()?.kind != Kind::Group {
                return Ok(None);
            }
            let Some(LinkTarget::Hard(next)) = object.link(name.as_ref())? else { return Ok(None) };
            at = next;
        }
        Ok(Some(at))
    }

    /// `None` if the groups of this path do not all exist.
    pub(super) fn place_at(&self, path: &[Vec<u8>]) -> Result<Option<Place>> {
        let Some((name, above)) = path.split_last() else { return Ok(None) };
        let mut at = self.root()?;
        let mut groups = vec![at];
        for name in above {
            let Some(next) = self.below(at, &[name])? else { return Ok(None) };
            groups.insert(0, next);
            at = next;
        }
        Ok(Some(Place { groups, name: name.clone() }))
    }

    /// `None` for the root, and for an address that no name leads to.
    pub(super) fn place_of(&self, object: Address) -> Result<Option<Place>> {
        let known = self.entry(object).path.clone();
        if let Some(path) = known
            && self.below(self.root()?, &path)? == Some(object)
        {
            return self.place_at(&path);
        }
        let Some(found) = self.file.path_of(object)? else { return Ok(None) };
        let path: Vec<Vec<u8>> = names_in(&found).into_iter().map(<[u8]>::to_vec).collect();
        let place = self.place_at(&path);
        self.entry(object).path = Some(path);
        place
    }

    /// A group's own datasets. One that cannot be opened is left out.
    pub(super) fn datasets_in(&self, group: Address) -> Result<Vec<Address>> {
        self.children(group, Kind::Dataset)
    }

    /// The datasets in a group and in all groups below it, each once.
    pub(super) fn datasets_below(&self, group: Address) -> Result<Vec<Address>> {
        let mut datasets = Vec::new();
        let mut seen = HashSet::new();
        for group in self.groups_below(group, &|_| true)? {
            datasets.extend(self.datasets_in(group)?.into_iter().filter(|&dataset| seen.insert(dataset)));
        }
        Ok(datasets)
    }

    /// A group and those below it, each once. Only those that `enter` accepts are searched for more.
    pub(super) fn groups_below(&self, top: Address, enter: &dyn Fn(Address) -> bool) -> Result<Vec<Address>> {
        let mut groups = vec![top];
        let mut seen = HashSet::from([top]);
        let mut done = 0;
        while let Some(&group) = groups.get(done) {
            if enter(group) {
                groups.extend(self.children(group, Kind::Group)?.into_iter().filter(|&it| seen.insert(it)));
            }
            done += 1;
        }
        Ok(groups)
    }

    fn children(&self, group: Address, kind: Kind) -> Result<Vec<Address>> {
        let group = self.open(group);
        let hard = group.links()?.into_iter().filter(|link| matches!(link.target, LinkTarget::Hard(_)));
        let headers = hard.filter_map(|link| group.child(&link.name).ok());
        Ok(headers.filter(|header| header.kind == kind).map(|header| header.address).collect())
    }
}

pub fn names_in(path: &[u8]) -> Vec<&[u8]> {
    path.split(|&byte| byte == b'/').filter(|name| !matches!(*name, b"" | b".")).collect()
}
