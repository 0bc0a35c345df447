//! Reading extended attributes: HDF5's as `user.NAME`, and a dataset's description as `user.h5fs.*`.

use std::sync::Arc;

use serde_json::{Value, json};

use super::manifest::{is_typed, manifest};
use super::names::Aliases;
use super::{Role, Scope};
use crate::array::InMemory;
use crate::bookkeeping;
use crate::catalog::ObjectHandle;
use crate::view::{self, Format};
use h5fs_base::error::{Error, ErrorKind, Result};
use h5fs_base::model::{Class, Datatype, Elements};
use h5fs_codec as codec;

const USER: &[u8] = b"user.";
const OURS: &[u8] = b"h5fs.";
const MANIFEST: &[u8] = b"manifest";
/// Goes before the name of an attribute that starts like ours.
const ESCAPE: &[u8] = b"h5fs.attr.";
/// Linux's limits on a name, and on a value or the list of names.
const MAX_NAME: usize = 255;
pub(super) const MAX_SIZE: usize = 64 << 10;
/// If the names alone pass Linux's limit, only attributes whose names and values total this much are listed.
/// A copy cannot have them all anyway, and this much fits in ext4's one block for a file's xattrs, so `cp -a`
/// does not fail there.
const SAMPLE: usize = 2 << 10;
/// What ext4 adds to each xattr's name and value.
const OVERHEAD: usize = 24;
/// The assumed length of a reference's text, since finding its real path would search the whole file.
const REFERENCE_TEXT: u64 = 256;

/// The parts of a dataset's description.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Property {
    Dtype,
    Shape,
    Chunks,
    Maxshape,
    Filters,
}

const PROPERTIES: [(&str, Property); 5] = [
    ("dtype", Property::Dtype),
    ("shape", Property::Shape),
    ("chunks", Property::Chunks),
    ("maxshape", Property::Maxshape),
    ("filters", Property::Filters),
];

pub enum XattrName<'a> {
    Property(Property),
    Manifest,
    /// An attribute's name, or its alias.
    Attribute(&'a [u8]),
}

impl<'a> XattrName<'a> {
    pub fn parse(name: &'a [u8]) -> Option<Self> {
        let name = name.strip_prefix(USER)?;
        match (name.strip_prefix(ESCAPE), name.strip_prefix(OURS)) {
            (Some(escaped), _) => escaped.starts_with(OURS).then_some(Self::Attribute(escaped)),
            (None, Some(MANIFEST)) => Some(Self::Manifest),
            (None, Some(word)) => PROPERTIES
                .iter()
                .find(|known| known.0.as_bytes() == word)
                .map(|known| Self::Property(known.1)),
            (None, None) => Some(Self::Attribute(name)),
        }
    }
}

pub fn xattr_name(attribute: &[u8]) -> Vec<u8> {
    [USER, if attribute.starts_with(OURS) { ESCAPE } else { b"" }, attribute].concat()
}

/// Whether an attribute's xattr has its own name, and not an alias.
pub(super) fn can_name(attribute: &[u8]) -> bool {
    xattr_name(attribute).len() <= MAX_NAME
}

fn aliases(names: &[Vec<u8>]) -> Aliases {
    Aliases::new(names.iter().map(Vec::as_slice), can_name)
}

/// The attribute that an xattr's name represents, whether or not it exists.
pub fn real_name(object: &ObjectHandle, shown: &[u8]) -> Result<Vec<u8>> {
    let may_be_alias = shown.contains(&b'~') && !object.has_attribute(shown)?;
    let real = if may_be_alias { aliases(&object.attribute_names()?).real(shown) } else { None };
    Ok(real.unwrap_or_else(|| shown.to_vec()))
}

/// ENODATA if the entry has no such xattr.
pub fn get(scope: Scope, role: &Role, name: &XattrName) -> Result<Vec<u8>> {
    let value = match (name, role.attribute_source()) {
        (XattrName::Property(wanted), _) => property(scope, role, *wanted)?.map(String::into_bytes),
        (XattrName::Manifest, _) => {
            manifest(scope, role)?.map(|it| it.to_text()).transpose()?.map(String::into_bytes)
        }
        (XattrName::Attribute(shown), Some(id)) if shows(role, shown) => {
            let object = scope.snapshot()?.object(id)?;
            bytes_of(&object, &real_name(&object, shown)?)?
        }
        (XattrName::Attribute(_), _) => None,
    };
    match value {
        Some(value) if value.len() > MAX_SIZE => {
            Err(Error::new(ErrorKind::Os(libc::E2BIG), "an attribute is past 64 KiB; read it under .attrs/"))
        }
        value => value.ok_or(Error::quiet(ErrorKind::NoSuchAttribute)),
    }
}

/// Each name ends with a NUL. The manifest comes first, so that a copy knows the types of what follows.
pub fn list(scope: Scope, role: &Role) -> Result<Vec<u8>> {
    let mut attributes = Vec::new();
    let mut has_manifest = is_typed(scope, role);
    if let Some(id) = role.attribute_source() {
        let object = scope.snapshot()?.object(id)?;
        let names = attributes_of(role, &object)?;
        let aliases = aliases(&names);
        has_manifest |= !names.is_empty();
        attributes =
            split_listed(&object, names).0.iter().map(|name| xattr_name(aliases.shown(name))).collect();
    }
    // An error is ignored, so that a dataset of an unsupported type still lists its attributes.
    let properties =
        PROPERTIES.iter().filter(|(_, each)| matches!(property(scope, role, *each), Ok(Some(_))));
    let ours =
        has_manifest.then_some(MANIFEST).into_iter().chain(properties.map(|(word, _)| word.as_bytes()));
    let names = ours.map(|word| [USER, OURS, word].concat()).chain(attributes);
    Ok(names.flat_map(|name| name.into_iter().chain([0])).collect())
}

/// Whether an entry shows this attribute of its [source](Role::attribute_source).
fn shows(role: &Role, name: &[u8]) -> bool {
    role.attribute_owner().is_some() || !bookkeeping::is_of_the_whole(name)
}

pub(super) fn attributes_of(role: &Role, source: &ObjectHandle) -> Result<Vec<Vec<u8>>> {
    Ok(source.attribute_names()?.into_iter().filter(|name| shows(role, name)).collect())
}

type Names = Vec<Vec<u8>>;

/// The attributes that a program can copy as xattrs, and those that Linux's limits leave no room for.
pub(super) fn split_listed(object: &ObjectHandle, mut names: Names) -> (Names, Names) {
    /// Room for the names of h5fs's own xattrs.
    const RESERVED: usize = 128;
    let length = |name: &[u8]| xattr_name(name).len().min(MAX_NAME) + 1;
    // An attribute that cannot be read is listed, and gives its error when it is asked for.
    let fits = |name: &[u8], room| value_fits(object, name, room).unwrap_or(true);
    if RESERVED + names.iter().map(|name| length(name)).sum::<usize>() <= MAX_SIZE {
        return names.into_iter().partition(|name| fits(name, MAX_SIZE));
    }
    names.sort_by_key(|name| !bookkeeping::is_essential(name));
    let mut room = SAMPLE;
    names.into_iter().partition(|name| {
        let Some(left) = room.checked_sub(length(name) + OVERHEAD) else { return false };
        let is_listed = fits(name, if bookkeeping::is_essential(name) { MAX_SIZE } else { left });
        let value = is_listed.then(|| bytes_of(object, name).ok()?).flatten();
        room = left.saturating_sub(value.map_or(0, |value| value.len()));
        is_listed
    })
}

/// Whether an attribute's xattr has at most `room` bytes. Type and count mostly tell without reading it.
fn value_fits(object: &ObjectHandle, name: &[u8], room: usize) -> Result<bool> {
    let Some((datatype, count)) = object.attribute_form(name)? else { return Ok(false) };
    if count > room as u64 {
        return Ok(false);
    }
    // An empty array can still be long as text: the shape (1000, 0) is 1000 empty lists.
    if count > 0 && longest_text(&datatype).is_some_and(|each| each.saturating_mul(count) <= room as u64) {
        return Ok(true);
    }
    Ok(bytes_of(object, name)?.is_some_and(|value| value.len() <= room))
}

/// The most bytes that one element takes as JSON, with the brackets of 32 axes. `None` if that is not simple.
fn longest_text(datatype: &Datatype) -> Option<u64> {
    const BRACKETS: u64 = 2 * 32 + 1;
    let text = match &datatype.class {
        // Six bytes of JSON for each stored byte are enough for any number, and for an escaped control
        // character.
        Class::Integer { .. } | Class::Float { .. } | Class::Complex { .. } | Class::Bool => {
            6 * datatype.size as u64
        }
        Class::Text { .. } | Class::Opaque { .. } => 6 * datatype.size as u64 + 2,
        Class::Reference => REFERENCE_TEXT,
        Class::Sequence(base) if base.class == Class::Reference => REFERENCE_TEXT,
        Class::Compound(members) => {
            let each = members.iter().map(|it| Some(longest_text(&it.datatype)? + 6 * it.name.len() as u64));
            each.sum::<Option<u64>>()?
        }
        _ => return None,
    };
    Some(text + BRACKETS)
}

pub(super) fn bytes_of(object: &ObjectHandle, name: &[u8]) -> Result<Option<Vec<u8>>> {
    Ok(object.attribute(name)?.map(view::stored_attribute_bytes))
}

pub fn property(scope: Scope, role: &Role, wanted: Property) -> Result<Option<String>> {
    let Some(snapshot) = scope.snapshot else { return Ok(None) };
    let order = scope.style.views.order;
    if let (Role::Datatype(object), Property::Dtype) = (role, wanted) {
        let datatype = snapshot.object(object.id)?.named_type()?.0;
        let array = Arc::new(InMemory { datatype, shape: vec![0], elements: Elements::default() });
        return Ok(Some(view::dtype_text(&*array, order)));
    }
    let Some((recipe, Format::Raw | Format::Npy)) = role.array() else { return Ok(None) };
    let array = recipe.array(scope)?;
    let dataset = recipe.is_whole_dataset().then(|| snapshot.dataset(recipe.object)).transpose()?;
    let space = dataset.as_ref().map(|dataset| dataset.space());
    let chunking = dataset.as_ref().and_then(|dataset| dataset.handle().layout().chunking());
    // An array datatype's axes count for all three shapes, so that they go together.
    let inner = array.datatype().unfolded().0;
    let with_inner = |outer: Vec<Option<u64>>| {
        json!([outer, inner.iter().copied().map(Some).collect()].concat()).to_string()
    };
    Ok(match wanted {
        Property::Dtype => Some(view::dtype_text(&*array, order)),
        Property::Shape if space == Some(None) => Some(Value::Null.to_string()),
        Property::Shape => Some(json!(view::full_shape(&*array)).to_string()),
        Property::Chunks => {
            chunking.map(|chunking| with_inner(chunking.shape.iter().copied().map(Some).collect()))
        }
        Property::Maxshape => (space.flatten())
            .filter(|space| *space != h5fs_base::model::Dataspace::fixed(&space.shape))
            .map(|space| with_inner(space.maxshape)),
        Property::Filters => chunking
            .filter(|chunking| !chunking.filters.is_empty())
            .map(|chunking| codec::describe(&chunking.filters)),
    })
}
