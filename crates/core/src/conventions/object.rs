//! How a convention looks at a file: objects, their attributes, and their neighbours.

use std::collections::HashSet;
use std::sync::Arc;

use super::{Columns, Shared};
use crate::array::{Engine, InMemory, Keep, Table};
use crate::view;
use crate::volume::{Found, ObjectId, Snapshot};
use h5fs_base::cancel;
use h5fs_base::error::{Error, Result, lossy};
use h5fs_base::geometry::{Hyperslab, element_count};
use h5fs_base::model::{Class, Datatype, Kind};
use h5fs_base::sync::Mutex;

/// The most bytes of elements that a convention reads into memory whole, as it does labels.
const MAX_HELD: u64 = 1 << 30;

/// A convention's access to a file during one request. It records the objects that are used, so that the
/// result can be dropped when one changes.
pub struct ObjReader<'a> {
    pub snapshot: &'a Snapshot,
    pub engine: &'a Arc<Engine>,
    /// Whether a group is to give the stored values of its datasets. Its coordinates are still decoded.
    pub keeps_stored: bool,
    used: Mutex<HashSet<ObjectId>>,
}

#[derive(Clone)]
pub struct Object<'a> {
    pub reader: &'a ObjReader<'a>,
    pub found: Found,
    /// The soft or external link through which it was reached. `found` has the path of the link's target.
    pub link: Option<Arc<NameInGroup>>,
}

#[derive(Debug, PartialEq)]
pub struct NameInGroup {
    pub group: Found,
    pub name: Vec<u8>,
}

impl NameInGroup {
    /// The link `name` of `group`, unless `target` was found under that very name.
    pub fn of_link(group: &Found, name: &[u8], target: &Found) -> Option<Arc<Self>> {
        let is_own = target.object.id.shares_file_with(group.object.id)
            && target.path.split_last().is_some_and(|(last, above)| last == name && above == group.path);
        (!is_own).then(|| Arc::new(Self { group: group.clone(), name: name.to_vec() }))
    }
}

impl<'a> ObjReader<'a> {
    pub fn new(snapshot: &'a Snapshot, engine: &'a Arc<Engine>) -> Self {
        Self { snapshot, engine, keeps_stored: false, used: Mutex::default() }
    }

    pub fn object(&'a self, found: Found) -> Object<'a> {
        self.used.lock().insert(found.object.id);
        Object { reader: self, found, link: None }
    }

    /// Records the use of an object that was read without an [`Object`].
    pub fn rests_on(&self, id: ObjectId) {
        self.used.lock().insert(id);
    }

    pub fn used(&self) -> Vec<ObjectId> {
        self.used.lock().iter().copied().collect()
    }
}

impl<'a> Object<'a> {
    pub fn id(&self) -> ObjectId {
        self.found.object.id
    }

    pub fn is_group(&self) -> bool {
        self.found.object.kind == Kind::Group
    }

    pub fn is_dataset(&self) -> bool {
        self.found.object.kind == Kind::Dataset
    }

    /// The name of the link through which it was reached. Empty for a file's root.
    pub fn name(&self) -> &[u8] {
        self.found.path.last().map_or(&[], Vec::as_slice)
    }

    /// The error for damage. `reason` follows the object's path.
    pub fn damaged(&self, reason: impl std::fmt::Display) -> Error {
        Error::io(format!("{} {reason}", self.found.path_text()))
    }

    /// The object at a path in this one's file, which is absolute or starts at this group.
    pub fn get(&self, path: impl AsRef<[u8]>) -> Result<Option<Self>> {
        let path = path.as_ref();
        let found = match self.reader.snapshot.resolve(&self.found, path) {
            Err(error) if error.is_absent() => return Ok(None),
            found => found?,
        };
        let link = if path.contains(&b'/') { None } else { NameInGroup::of_link(&self.found, path, &found) };
        Ok(Some(Self { link, ..self.reader.object(found) }))
    }

    /// As [`get`](Self::get), for what the convention requires.
    pub fn require(&self, path: impl AsRef<[u8]>) -> Result<Self> {
        let path = path.as_ref();
        self.get(path)?.ok_or_else(|| self.damaged(format_args!("lacks {}", lossy(path))))
    }

    /// The group through which it was reached.
    pub fn parent(&self) -> Result<Option<Self>> {
        let Some((_, above)) = self.found.path.split_last() else { return Ok(None) };
        self.get([&b"/"[..], &above.join(&b'/')].concat())
    }

    /// Calls `ask` with a parent group and this object's name in it, until one gives an answer: first the group of
    /// the link through which it was reached, then that of the link's target.
    pub fn ask_groups<T>(&self, ask: impl Fn(&Self, &[u8]) -> Result<Option<T>>) -> Result<Option<T>> {
        if let Some(NameInGroup { group, name }) = self.link.as_deref()
            && let Some(answer) = ask(&self.reader.object(group.clone()), name)?
        {
            return Ok(Some(answer));
        }
        self.parent()?.map_or(Ok(None), |group| ask(&group, self.name()))
    }

    /// Whether it has this name, or was reached through a link that has.
    pub fn is_called(&self, name: &[u8]) -> bool {
        self.name() == name || self.link.as_ref().is_some_and(|link| link.name == name)
    }

    /// The names of a group's links, sorted.
    pub fn names(&self) -> Result<Vec<Vec<u8>>> {
        let mut names: Vec<_> =
            self.reader.snapshot.links(self.id())?.into_iter().map(|link| link.name).collect();
        names.sort();
        Ok(names)
    }

    /// A dataset's values as they are stored.
    pub fn array(&self) -> Result<Shared> {
        match self.is_dataset() {
            true => Ok(self.reader.snapshot.dataset(self.id())?.array()),
            false => Err(self.damaged("is not a dataset")),
        }
    }

    /// What it decodes to by any convention, or else a dataset's stored values.
    pub fn decoded(&self) -> Result<Shared> {
        super::decode(self)?.map_or_else(|| self.array(), |meaning| Ok(meaning.array))
    }

    /// A dataset's values in the array or table of its group. See [`ObjReader::keeps_stored`].
    pub fn values(&self) -> Result<Shared> {
        if self.reader.keeps_stored { self.array() } else { self.decoded() }
    }

    /// A table of these columns, read with this object's engine.
    pub fn table(&self, columns: Columns) -> Result<Shared> {
        Ok(Arc::new(Table::new(columns, self.reader.engine)?))
    }

    /// Whether a dataset's integers are stored as HDF5's bitfields.
    pub fn is_bitfield(&self) -> Result<bool> {
        Ok(self.reader.snapshot.dataset(self.id())?.handle().describe_type()?.contains("bitfield"))
    }

    pub fn attribute_names(&self) -> Result<Vec<Vec<u8>>> {
        self.reader.snapshot.object(self.id())?.attribute_names()
    }

    pub fn has_attribute(&self, name: impl AsRef<[u8]>) -> Result<bool> {
        self.reader.snapshot.object(self.id())?.has_attribute(name.as_ref())
    }

    /// An attribute's value. One with a null dataspace has the shape `[0]`.
    pub fn attribute(&self, name: impl AsRef<[u8]>) -> Result<Option<InMemory>> {
        let attribute = self.reader.snapshot.object(self.id())?.attribute(name.as_ref())?;
        Ok(attribute.map(|it| InMemory {
            datatype: it.datatype,
            shape: it.shape.unwrap_or(vec![0]),
            elements: it.elements,
        }))
    }

    /// `None` unless the attribute holds strings.
    pub fn texts(&self, name: impl AsRef<[u8]>) -> Result<Option<Vec<Vec<u8>>>> {
        Ok(self.attribute(name)?.and_then(|value| texts(&value)))
    }

    /// `None` unless the attribute holds one string.
    pub fn text(&self, name: impl AsRef<[u8]>) -> Result<Option<Vec<u8>>> {
        Ok(self.texts(name)?.filter(|texts| texts.len() == 1).and_then(|mut texts| texts.pop()))
    }

    /// `None` unless the attribute holds integers or booleans.
    pub fn integers(&self, name: impl AsRef<[u8]>) -> Result<Option<Vec<i128>>> {
        Ok(self.attribute(name)?.and_then(|value| each(&value, integer)))
    }

    /// The objects that the references among these elements lead to. `None` for one that leads nowhere.
    pub fn follow(&self, references: &InMemory) -> Result<Vec<Option<Self>>> {
        let InMemory { datatype, elements, .. } = references;
        if datatype.class != Class::Reference {
            return Err(self.damaged("has no references where it should"));
        }
        let target = |element| {
            cancel::check()?;
            let path: Option<String> = serde_json::from_slice(elements.heap.get(element)).ok();
            path.map_or(Ok(None), |path| self.get(path))
        };
        elements.bytes.chunks_exact(datatype.size).map(target).collect()
    }
}

/// Reads all of an array that is expected to be small.
pub fn held(array: &Shared) -> Result<InMemory> {
    let datatype = array.datatype().clone();
    if element_count(array.shape()).saturating_mul(datatype.size as u64) > MAX_HELD {
        return Err(Error::unsupported("it needs more than 1 GiB of labels or descriptions in memory"));
    }
    let elements = array.elements(&Hyperslab::whole(array.shape()), Keep::Nothing)?;
    Ok(InMemory { datatype, shape: array.shape().to_vec(), elements })
}

/// `None` unless the elements are strings.
pub fn texts(value: &InMemory) -> Option<Vec<Vec<u8>>> {
    each(value, |datatype, element| Some(view::string(datatype, element, &value.elements.heap)?.to_vec()))
}

/// `None` unless the element is an integer, an enum or a boolean.
pub fn integer(datatype: &Datatype, element: &[u8]) -> Option<i128> {
    match datatype.class {
        Class::Integer { signed, .. } | Class::Enum { signed, .. } => Some(view::integer(element, signed)),
        Class::Bool => Some(element[0].into()),
        _ => None,
    }
}

/// `None` unless the element is an integer, an enum, a boolean or a float.
#[inline]
pub fn real(datatype: &Datatype, element: &[u8]) -> Option<f64> {
    match datatype.class {
        Class::Float { .. } => Some(view::to_f64(element)),
        _ => integer(datatype, element).map(|number| number as f64),
    }
}

/// `None` unless the elements are integers that all fit in `T`.
pub fn counts<T: TryFrom<i128>>(value: &InMemory) -> Option<Vec<T>> {
    each(value, |datatype, element| integer(datatype, element)?.try_into().ok())
}

pub fn in_column(name: &[u8], error: Error) -> Error {
    error.about(format_args!("column {}", lossy(name)))
}

/// Converts each element with `read`. `None` if that gives `None` for any.
pub fn each<T>(value: &InMemory, read: impl Fn(&Datatype, &[u8]) -> Option<T>) -> Option<Vec<T>> {
    value.iter().map(|element| read(&value.datatype, element)).collect()
}
