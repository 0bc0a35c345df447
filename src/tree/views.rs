//! The names of views, `BASE[@SLICE]...[.SUFFIX]`, and the entries that they stand for.

use super::attributes::Attributes;
use super::fields::Fields;
use super::frames::Frames;
use super::info::Info;
use super::recipe::Step;
use super::{ArrayFile, Entry, Recipe, Scope};
use crate::catalog::Kind;
use crate::error::{Error, Result};
use crate::view::{self, Format};
use crate::volume::Found;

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
pub enum Base {
    Object(Found),
    Array(Recipe),
}

/// The view that `name` stands for, in a directory whose real entries `base` finds.
pub fn lookup(scope: Scope, name: &[u8], base: impl Fn(&[u8]) -> Result<Option<Base>>) -> Result<Entry> {
    let (stem, suffix) = Suffix::split(name);
    // The longest real name is the base.
    for cut in suffix.map(|_| stem.len()).into_iter().chain(memchr::memrchr_iter(b'@', stem)) {
        if let Some(base) = base(&stem[..cut])? {
            return view_of(scope, base, &stem[cut..], suffix);
        }
    }
    Err(Error::quiet(libc::ENOENT))
}

/// An entry of a directory whose real entries are arrays, which `recipe` finds.
pub fn lookup_array(
    scope: Scope,
    name: &[u8],
    recipe: impl Fn(&[u8]) -> Result<Option<Recipe>>,
) -> Result<Entry> {
    match recipe(name)? {
        Some(recipe) => view_of(scope, Base::Array(recipe), b"", None),
        None => lookup(scope, name, |name| Ok(recipe(name)?.map(Base::Array))),
    }
}

/// `.attrs` or `.info` inside a group, which are the group's own.
pub fn of_own_group(group: &Found, name: &[u8]) -> Option<Entry> {
    match Suffix::split(name) {
        (b"", Some(Suffix::Attributes)) => Some(Entry::directory(Attributes(group.object.id))),
        (b"", Some(Suffix::Info)) => Some(Entry::file(Info(group.clone()))),
        _ => None,
    }
}

/// `slices` is empty, or has an `@` before each slice.
fn view_of(scope: Scope, base: Base, slices: &[u8], suffix: Option<Suffix>) -> Result<Entry> {
    let impossible = |reason| Err(Error::new(libc::ENOENT, reason));
    let recipe = match (base, slices, suffix) {
        (Base::Object(found), b"", Some(Suffix::Attributes)) => {
            return Ok(Entry::directory(Attributes(found.object.id)));
        }
        (Base::Object(found), b"", Some(Suffix::Info)) => return Ok(Entry::file(Info(found))),
        (Base::Object(found), ..) if found.object.kind == Kind::Dataset => Recipe::dataset(found.object.id),
        (Base::Object(_), ..) => return impossible("only a dataset has such a view"),
        (Base::Array(recipe), ..) => recipe,
    };
    let slices = slices.split(|&byte| byte == b'@').skip(1);
    let recipe = slices.fold(recipe, |recipe, text| recipe.then(Step::Slice(text.to_vec())));
    let array = recipe.array(scope.snapshot()?)?;
    match suffix.unwrap_or(Suffix::Format(Format::Raw)) {
        Suffix::Format(format) => format.check(&*array).map(|()| Entry::file(ArrayFile { recipe, format })),
        Suffix::Fields if view::field_names(&*array).is_some() => Ok(Entry::directory(Fields(recipe))),
        Suffix::Fields => impossible("only a compound has fields"),
        Suffix::Frames if view::frame_count(&*array).is_some() => Ok(Entry::directory(Frames(recipe))),
        Suffix::Frames => impossible("a scalar has no frames"),
        Suffix::Attributes | Suffix::Info => {
            impossible("only an object has .attrs and .info, not a view of one")
        }
    }
}
