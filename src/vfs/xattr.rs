//! Reading extended attributes: HDF5's as `user.NAME`, and a dataset's description as `user.h5fs.*`.

use std::sync::Arc;

use serde_json::{Value, json};

use super::tree::{Aliases, Target};
use super::{Inode, Vfs};
use crate::array::Memory;
use crate::catalog::{Attribute, Object};
use crate::codec;
use crate::error::{Error, Result};
use crate::model::Elements;
use crate::view::{self, Format};
use crate::volume::{ObjectId, Snapshot};

const USER: &[u8] = b"user.";
const OURS: &[u8] = b"h5fs.";
/// Goes before the name of an attribute that starts like ours.
const ESCAPE: &[u8] = b"h5fs.attr.";
/// Linux's limits on a name, and on a value or the list of names.
const LONGEST_NAME: usize = 255;
const LARGEST: usize = 64 << 10;

/// The parts of a dataset's description.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Trait {
    Dtype,
    Shape,
    Chunks,
    Maxshape,
    Filters,
}

const TRAITS: [(&str, Trait); 5] = [
    ("dtype", Trait::Dtype),
    ("shape", Trait::Shape),
    ("chunks", Trait::Chunks),
    ("maxshape", Trait::Maxshape),
    ("filters", Trait::Filters),
];

pub enum Name<'a> {
    Trait(Trait),
    /// An attribute's name, or its stand-in.
    Attribute(&'a [u8]),
}

impl<'a> Name<'a> {
    pub fn parse(name: &'a [u8]) -> Option<Self> {
        let name = name.strip_prefix(USER)?;
        match (name.strip_prefix(ESCAPE), name.strip_prefix(OURS)) {
            (Some(escaped), _) => escaped.starts_with(OURS).then_some(Self::Attribute(escaped)),
            (None, Some(word)) => {
                TRAITS.iter().find(|known| known.0.as_bytes() == word).map(|known| Self::Trait(known.1))
            }
            (None, None) => Some(Self::Attribute(name)),
        }
    }
}

pub fn xattr_name(attribute: &[u8]) -> Vec<u8> {
    [USER, if attribute.starts_with(OURS) { ESCAPE } else { b"" }, attribute].concat()
}

fn aliases(names: &[Vec<u8>]) -> Aliases {
    Aliases::new(names.iter().map(Vec::as_slice), |name| xattr_name(name).len() <= LONGEST_NAME)
}

/// The attribute that an xattr's name stands for, whether or not it exists.
pub fn real_name(object: &Object, shown: &[u8]) -> Result<Vec<u8>> {
    let may_be_alias = shown.contains(&b'~') && !object.has_attribute(shown)?;
    let real = if may_be_alias { aliases(&object.attribute_names()?).real(shown) } else { None };
    Ok(real.unwrap_or_else(|| shown.to_vec()))
}

pub fn attribute_bytes(snapshot: &Snapshot, id: ObjectId, name: &[u8]) -> Result<Option<Vec<u8>>> {
    Ok(snapshot.object(id)?.attribute(name)?.map(|attribute| match attribute {
        Attribute { datatype, shape: Some(shape), elements } => {
            view::attribute_bytes(&Memory { datatype, shape, elements })
        }
        _ => Vec::new(),
    }))
}

impl Vfs {
    pub fn get_xattr(&self, inode: Inode, name: &[u8]) -> Result<Vec<u8>> {
        // `ls -l` asks every file for its ACLs and security label, so those are answered before any lock.
        let (name, node) = (Name::parse(name).ok_or(Error::quiet(libc::ENODATA))?, self.node(inode)?);
        if node.control_target().is_some() {
            return Err(Error::quiet(libc::ENODATA));
        }
        let value = self.reading(|snapshot| {
            let target = self.target(snapshot, &node)?;
            match (&name, target.attribute_owner()) {
                (Name::Trait(wanted), _) => {
                    Ok(self.trait_of(snapshot, &target, *wanted)?.map(String::into_bytes))
                }
                (Name::Attribute(shown), Some(id)) => {
                    attribute_bytes(snapshot, id, &real_name(&snapshot.object(id)?, shown)?)
                }
                (Name::Attribute(_), None) => Ok(None),
            }
        })?;
        match value {
            Some(value) if value.len() > LARGEST => {
                Err(Error::new(libc::E2BIG, "an attribute is past 64 KiB; read it under .attrs/"))
            }
            value => value.ok_or(Error::quiet(libc::ENODATA)),
        }
    }

    /// Each name ends with a NUL.
    pub fn list_xattrs(&self, inode: Inode) -> Result<Vec<u8>> {
        let node = self.node(inode)?;
        if node.control_target().is_some() {
            return Ok(Vec::new());
        }
        let list = self.reading(|snapshot| {
            let (target, mut list) = (self.target(snapshot, &node)?, Vec::new());
            for (word, each) in TRAITS {
                // The attributes of a dataset whose type is refused are still worth having.
                if let Ok(Some(_)) = self.trait_of(snapshot, &target, each) {
                    list.extend([USER, OURS, word.as_bytes(), b"\0"].concat());
                }
            }
            let names = target
                .attribute_owner()
                .map_or(Ok(Vec::new()), |id| snapshot.object(id)?.attribute_names())?;
            let aliases = aliases(&names);
            list.extend(names.iter().flat_map(|name| xattr_name(aliases.shown(name)).into_iter().chain([0])));
            Ok(list)
        })?;
        if list.len() > LARGEST {
            return Err(Error::new(
                libc::E2BIG,
                "the attributes' names are past 64 KiB; list them under .attrs/",
            ));
        }
        Ok(list)
    }

    pub(super) fn trait_of(
        &self,
        snapshot: &Snapshot,
        target: &Target,
        wanted: Trait,
    ) -> Result<Option<String>> {
        if let (Target::Datatype(object), Trait::Dtype) = (target, wanted) {
            let datatype = snapshot.object(object.id)?.named_type()?.0;
            let array = Arc::new(Memory { datatype, shape: vec![0], elements: Elements::default() });
            return Ok(Some(view::dtype_text(&*array, self.options.order)));
        }
        let Some((recipe, Format::Raw | Format::Npy)) = target.array() else { return Ok(None) };
        let array = recipe.array(snapshot)?;
        let dataset = recipe.is_whole_dataset().then(|| snapshot.dataset(recipe.object)).transpose()?;
        let space = dataset.as_ref().map(|dataset| dataset.space());
        let chunking = dataset.as_ref().and_then(|dataset| dataset.handle().layout().chunking());
        // An array datatype's axes count for all three shapes, so that they go together.
        let inner = array.datatype().unfolded().0;
        let with_inner = |outer: Vec<Option<u64>>| {
            json!([outer, inner.iter().copied().map(Some).collect()].concat()).to_string()
        };
        Ok(match wanted {
            Trait::Dtype => Some(view::dtype_text(&*array, self.options.order)),
            Trait::Shape if space == Some(None) => Some(Value::Null.to_string()),
            Trait::Shape => Some(json!(view::full_shape(&*array)).to_string()),
            Trait::Chunks => {
                chunking.map(|chunking| with_inner(chunking.shape.iter().copied().map(Some).collect()))
            }
            Trait::Maxshape => (space.flatten())
                .filter(|space| *space != crate::model::Dataspace::fixed(&space.shape))
                .map(|space| with_inner(space.maxshape)),
            Trait::Filters => chunking
                .filter(|chunking| !chunking.filters.is_empty())
                .map(|chunking| codec::describe(&chunking.filters)),
        })
    }
}
