//! From a name to a target: a real entry, or else a view, `BASE[@SLICE]...[.SUFFIX]`.

use std::sync::Arc;

use super::{Lineage, Target, find_real, of_link};
use crate::array::{Array, Memory};
use crate::catalog::{Attribute, Kind, Link};
use crate::error::{Error, Result};
use crate::view::{self, Format};
use crate::volume::{Found, ObjectId, Snapshot};

/// How to get an array from the file. It holds no data, so it outlasts any change.
#[derive(Clone, Debug)]
pub struct Recipe {
    pub object: ObjectId,
    /// Without this, the object is a dataset.
    pub attribute: Option<Vec<u8>>,
    pub steps: Vec<Step>,
}

#[derive(Clone, Debug)]
pub enum Step {
    Slice(Vec<u8>),
    Field(Vec<u8>),
    Frame(u64),
}

impl Recipe {
    pub fn dataset(object: ObjectId) -> Self {
        Self { object, attribute: None, steps: Vec::new() }
    }

    pub fn is_whole_dataset(&self) -> bool {
        self.attribute.is_none() && self.steps.is_empty()
    }

    fn then(mut self, step: Step) -> Self {
        self.steps.push(step);
        self
    }

    pub fn array(&self, snapshot: &Snapshot) -> Result<Arc<dyn Array>> {
        let base: Arc<dyn Array> = match &self.attribute {
            None => snapshot.dataset(self.object)?.array(),
            Some(name) => {
                let attribute = snapshot.object(self.object)?.attribute(name)?;
                let Attribute { datatype, shape, elements } = attribute.ok_or(Error::quiet(libc::ENOENT))?;
                Arc::new(Memory { datatype, shape: shape.unwrap_or(vec![0]), elements })
            }
        };
        self.steps.iter().try_fold(base, |array, step| match step {
            Step::Slice(text) => view::slice(array, text),
            Step::Field(name) => view::field(array, name),
            Step::Frame(index) => view::frame(array, *index),
        })
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Suffix {
    Format(Format),
    Fields,
    Frames,
    Attributes,
    Info,
}

impl Suffix {
    fn parse(text: &[u8]) -> Option<Self> {
        match text {
            b"fields" => Some(Self::Fields),
            b"frames" => Some(Self::Frames),
            b"attrs" => Some(Self::Attributes),
            b"info" => Some(Self::Info),
            _ => Format::from_suffix(text).map(Self::Format),
        }
    }

    fn split(name: &[u8]) -> (&[u8], Option<Self>) {
        let split = memchr::memrchr(b'.', name)
            .and_then(|dot| Some((&name[..dot], Some(Self::parse(&name[dot + 1..])?))));
        split.unwrap_or((name, None))
    }
}

pub fn may_be_view(name: &[u8]) -> bool {
    name.contains(&b'@') || Suffix::split(name).1.is_some()
}

/// `NAME` of `NAME.npy`.
pub fn split_npy(name: &[u8]) -> Option<&[u8]> {
    name.strip_suffix(b".npy").filter(|stem| !matches!(*stem, b"" | b"." | b".."))
}

/// A form under which listings show a dataset, by what it adds to the name.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Listed(Vec<u8>);

impl Listed {
    pub const RAW: Self = Self(Vec::new());

    pub fn parse(word: &str) -> Option<Self> {
        match Suffix::parse(word.as_bytes()) {
            Some(Suffix::Format(_) | Suffix::Info) => Some(Self(format!(".{word}").into())),
            _ => (word == "raw").then_some(Self::RAW),
        }
    }

    pub fn ending(&self) -> &[u8] {
        &self.0
    }
}

/// What a view is of.
enum Base {
    Object(Found),
    Array(Recipe),
}

/// The link that a group's directory shows under this name.
pub fn link_named(snapshot: &Snapshot, group: &Lineage, shown: &[u8]) -> Result<Option<Link>> {
    if matches!(shown, b"" | b".") {
        return Ok(None);
    }
    if let Some(link) = snapshot.link(group.id(), shown)? {
        return Ok(Some(link));
    }
    let names = || Ok(snapshot.links(group.id())?.into_iter().map(|link| link.name).collect());
    find_real(shown, names)?.map_or(Ok(None), |name| snapshot.link(group.id(), &name))
}

/// The entry of a directory that is not a group.
fn array_named(snapshot: &Snapshot, directory: &Target, shown: &[u8]) -> Result<Option<Recipe>> {
    Ok(match directory {
        Target::Attributes(id) => {
            let object = snapshot.object(*id)?;
            let name = if object.has_attribute(shown)? {
                Some(shown.to_vec())
            } else {
                find_real(shown, || object.attribute_names())?
            };
            name.map(|name| Recipe { attribute: Some(name), ..Recipe::dataset(*id) })
        }
        Target::Fields(recipe) => {
            let names = view::field_names(&*recipe.array(snapshot)?).unwrap_or_default();
            let name = if names.iter().any(|name| name == shown) {
                Some(shown.to_vec())
            } else {
                find_real(shown, || Ok(names))?
            };
            name.map(|name| recipe.clone().then(Step::Field(name)))
        }
        Target::Frames(recipe) => {
            let digits = str::from_utf8(shown).ok().filter(|_| shown.iter().all(u8::is_ascii_digit));
            digits.and_then(|digits| digits.parse().ok()).map(|index| recipe.clone().then(Step::Frame(index)))
        }
        _ => return Err(Error::quiet(libc::ENOTDIR)),
    })
}

pub fn child(snapshot: &Snapshot, directory: &Target, name: &[u8]) -> Result<Target> {
    let base = |name| match directory {
        Target::Group(group) => {
            let found =
                link_named(snapshot, group, name)?.and_then(|link| snapshot.follow(&group.found, &link).ok());
            Ok(found.map(Base::Object))
        }
        _ => array_named(snapshot, directory, name).map(|recipe| recipe.map(Base::Array)),
    };
    let (stem, suffix) = Suffix::split(name);
    if let Target::Group(group) = directory {
        match (link_named(snapshot, group, name)?, stem, suffix) {
            (Some(link), ..) => return Ok(of_link(snapshot, group, &link)),
            (None, b"", Some(Suffix::Attributes | Suffix::Info)) => {
                return view_of(snapshot, Base::Object(group.found.clone()), b"", suffix);
            }
            _ => {}
        }
    } else if let Some(recipe) = array_named(snapshot, directory, name)? {
        return match recipe {
            Recipe { object, attribute: Some(name), steps } if steps.is_empty() => {
                Ok(Target::Attribute(object, name))
            }
            recipe => view_of(snapshot, Base::Array(recipe), b"", None),
        };
    }
    // The longest real name is the base.
    for cut in suffix.map(|_| stem.len()).into_iter().chain(memchr::memrchr_iter(b'@', stem)) {
        if let Some(base) = base(&stem[..cut])? {
            return view_of(snapshot, base, &stem[cut..], suffix);
        }
    }
    Err(Error::quiet(libc::ENOENT))
}

/// `slices` is empty, or has an `@` before each slice.
fn view_of(snapshot: &Snapshot, base: Base, slices: &[u8], suffix: Option<Suffix>) -> Result<Target> {
    let impossible = |reason| Err(Error::new(libc::ENOENT, reason));
    let recipe = match (base, slices, suffix) {
        (Base::Object(found), b"", Some(Suffix::Attributes)) => {
            return Ok(Target::Attributes(found.object.id));
        }
        (Base::Object(found), b"", Some(Suffix::Info)) => return Ok(Target::Info(found)),
        (Base::Object(found), ..) if found.object.kind == Kind::Dataset => Recipe::dataset(found.object.id),
        (Base::Object(_), ..) => return impossible("only a dataset has such a view"),
        (Base::Array(recipe), ..) => recipe,
    };
    let recipe = slices
        .split(|&byte| byte == b'@')
        .skip(1)
        .fold(recipe, |recipe, text| recipe.then(Step::Slice(text.to_vec())));
    let array = recipe.array(snapshot)?;
    match suffix.unwrap_or(Suffix::Format(Format::Raw)) {
        Suffix::Format(format) => format.check(&*array).map(|()| Target::View(recipe, format)),
        Suffix::Fields if view::field_names(&*array).is_some() => Ok(Target::Fields(recipe)),
        Suffix::Fields => impossible("only a compound has fields"),
        Suffix::Frames if view::frame_count(&*array).is_some() => Ok(Target::Frames(recipe)),
        Suffix::Frames => impossible("a scalar has no frames"),
        Suffix::Attributes | Suffix::Info => {
            impossible("only an object has .attrs and .info, not a view of one")
        }
    }
}
