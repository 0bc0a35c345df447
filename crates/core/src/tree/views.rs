//! From the name of a view to its entry.

use std::sync::Arc;

use super::attributes::Attributes;
use super::fields::Fields;
use super::frames::Frames;
use super::info::Info;
use super::picture::PictureFile;
use super::recipe::{Reading, Step};
use super::suggestions::{suggestion, wrong_suffix};
use super::view_names::{Suffix, ViewWord, readings};
use super::whole_value::WholeValue;
use super::{ArrayFile, Entry, Recipe, Scope};
use crate::conventions::{self, NameInGroup};
use crate::view::{self, Format, Picture};
use crate::volume::Found;
use h5fs_base::error::{Error, ErrorKind, Result};
use h5fs_base::model::Kind;

/// The object or array that a view is made from.
pub enum Base {
    /// With the soft or external link that led to it.
    Object(Found, Option<Arc<NameInGroup>>),
    /// The directory's own group, for a name with no base, such as `.attrs`.
    OwnGroup(Found),
    Array(Recipe),
}

/// The view that `name` represents, in a directory whose real entries `base` finds.
pub fn lookup(scope: Scope, name: &[u8], base: impl Fn(&[u8]) -> Result<Option<Base>>) -> Result<Entry> {
    let (stem, suffix) = Suffix::split(name);
    let pictures: Vec<_> = match suffix {
        Some(Suffix::Format(Format::Png)) => Picture::readings(stem).collect(),
        _ => vec![Ok((stem, Picture::default()))],
    };
    // The longest real name wins as the base. Without a suffix, the first reading is `name` itself, which the
    // caller has already failed to find.
    for (number, picture) in pictures.iter().enumerate() {
        let (stem, picture) = picture.clone()?;
        // Picture words such as `.viridis` come last, so slices and `.decoded` are split off only once those
        // are all off.
        let most = if number + 1 == pictures.len() { usize::MAX } else { 1 };
        for (base_name, words) in readings(stem).take(most).skip(usize::from(suffix.is_none())) {
            let is_of_own_group = matches!(
                (&words[..], suffix),
                ([], Some(Suffix::Attributes | Suffix::Info))
                    | ([ViewWord::Decoded | ViewWord::Table, ..], _)
            );
            if let Some(found) =
                if base_name.is_empty() && !is_of_own_group { None } else { base(base_name)? }
            {
                let ends_in_slice = suffix.is_none() && matches!(words.last(), Some(ViewWord::Slice(_)));
                return view_of(scope, found, &words, suffix, picture).map_err(|error| {
                    ends_in_slice.then(|| wrong_suffix(scope, name, &base)).flatten().unwrap_or(error)
                });
            }
        }
    }
    Err(suggestion(scope, name, &base).unwrap_or(Error::not_found()))
}

/// An entry of a directory whose real entries are arrays, which `recipe` finds.
pub fn lookup_array(
    scope: Scope,
    name: &[u8],
    recipe: impl Fn(&[u8]) -> Result<Option<Recipe>>,
) -> Result<Entry> {
    match recipe(name)? {
        Some(recipe) => view_of(scope, Base::Array(recipe), &[], None, Picture::default()),
        None => lookup(scope, name, |name| Ok(recipe(name)?.map(Base::Array))),
    }
}

/// The endings that make views of an object, for `.info`. The `.decoded` ones are listed only if it
/// `is_encoded`, as they would otherwise show the same.
pub fn endings_of(scope: Scope, found: &Found, is_encoded: bool) -> Vec<String> {
    let formats = Format::SUFFIXES.iter().filter(|(name, _)| *name != "tif");
    let formats = formats.map(|&(name, format)| (name, Suffix::Format(format)));
    let suffixes: Vec<_> = formats.chain([("fields", Suffix::Fields), ("frames", Suffix::Frames)]).collect();
    let exists = |words: &[ViewWord], suffix| {
        view_of(scope, Base::Object(found.clone(), None), words, Some(suffix), Picture::default()).is_ok()
    };
    let is_dataset = found.object.kind == Kind::Dataset;
    let mut endings = Vec::new();
    // Test a group with one format first. If it is no table all formats fail, and each would look at all its
    // members.
    if is_dataset || exists(&[], Suffix::Format(Format::Raw)) {
        let decoded = (is_encoded && is_dataset).then_some((".decoded", &[ViewWord::Decoded][..]));
        for (start, words) in [("", &[][..])].into_iter().chain(decoded) {
            let possible = suffixes.iter().filter(|(_, suffix)| exists(words, *suffix));
            endings.extend(possible.map(|(name, _)| format!("{start}.{name}")));
        }
        endings.extend(exists(&[ViewWord::Table], Suffix::Format(Format::Csv)).then(|| ".table.csv".into()));
    }
    endings.extend([".attrs".into(), ".info".into()]);
    endings
}

fn view_of(
    scope: Scope,
    base: Base,
    words: &[ViewWord],
    suffix: Option<Suffix>,
    picture: Picture,
) -> Result<Entry> {
    let mut recipe = match (base, words, suffix) {
        (Base::Object(found, _) | Base::OwnGroup(found), [], Some(Suffix::Attributes)) => {
            return Ok(Entry::directory(Attributes(found.object.id)));
        }
        (Base::Object(found, _) | Base::OwnGroup(found), [], Some(Suffix::Info)) => {
            return Ok(Entry::file(Info(found)));
        }
        (_, _, Some(Suffix::Attributes | Suffix::Info)) => {
            return Err(Error::unsupported("only an object has .attrs and .info, not a view of one"));
        }
        (Base::Object(found, link), ..) => recipe_of(found, link)?,
        (Base::OwnGroup(found), ..) => recipe_of(found, None)?,
        (Base::Array(recipe), ..) => recipe,
    };
    let is_bare = recipe.steps.is_empty();
    recipe.steps.extend(words.iter().filter_map(Step::of));
    match (words.contains(&ViewWord::Decoded), words.contains(&ViewWord::Stored)) {
        (true, true) => return Err(Error::unsupported("values are either .decoded or .stored")),
        (false, true) => keep_stored(scope, &mut recipe)?,
        (true, false) => {
            recipe.is_kept_stored = false;
            recipe.decode();
        }
        (false, false) if recipe.steps.iter().any(Step::needs_axes) => recipe.decode(),
        (false, false) => {}
    }
    let suffix = suffix.unwrap_or(Suffix::Format(Format::Raw));
    let is_derived = recipe.is_derived();
    let entry = || {
        if let (Some(found), [ViewWord::Decoded], Suffix::Format(Format::Json), true) =
            (&recipe.found, words, suffix, is_bare)
            && !is_one_array(scope, &recipe)?
        {
            return Ok(Entry::file(WholeValue((**found).clone())));
        }
        let recipe = if is_bare { prefer_own_table(scope, recipe, words, suffix)? } else { recipe };
        entry_for(scope, recipe, suffix, picture)
    };
    entry().map_err(|error| {
        // On a writable mount a view that cannot be decoded counts as absent, so that a new file can have its
        // name.
        let is_in_the_way = is_derived && scope.style.is_writable && error.kind() == ErrorKind::Io;
        if is_in_the_way { error.with_kind(ErrorKind::NotFound) } else { error }
    })
}

fn recipe_of(found: Found, link: Option<Arc<NameInGroup>>) -> Result<Recipe> {
    match found.object.kind {
        Kind::Dataset => Ok(Recipe::of(found, link)),
        Kind::Group => Ok(Recipe { reading: Reading::Decoded, ..Recipe::of(found, link) }),
        Kind::Datatype => Err(Error::unsupported("a named datatype has no such view")),
    }
}

fn keep_stored(scope: Scope, recipe: &mut Recipe) -> Result<()> {
    let mut reader = scope.reader()?;
    (reader.keeps_stored, recipe.is_kept_stored) = (true, true);
    if let Some(group) = recipe.as_object(&reader).filter(|object| object.is_group()) {
        return conventions::check_stored(&group);
    }
    recipe.reading = Reading::Stored;
    // As a slice of everything, the view cannot replace its dataset, which only the dataset's own names do.
    if recipe.steps.is_empty() {
        recipe.steps.push(Step::Slice(b"...".to_vec()));
    }
    Ok(())
}

/// Whether all of an object's value is one array, which can then be printed without being held whole.
fn is_one_array(scope: Scope, recipe: &Recipe) -> Result<bool> {
    let reader = scope.reader()?;
    let Some(object) = recipe.as_object(&reader) else { return Ok(true) };
    if object.is_group() && conventions::holds_more(&object)? {
        return Ok(false);
    }
    let array = if object.is_group() {
        conventions::decode(&object)?.map(|it| it.array)
    } else {
        Some(object.decoded()?)
    };
    Ok(array.is_some_and(|array| !array.datatype().has_references()))
}

/// Switches a group's recipe to the group's own table, if it has one and the name asks for a table. For an
/// NXdata group, `G@0.png` shows the signal and `G.csv` the table.
fn prefer_own_table(scope: Scope, recipe: Recipe, words: &[ViewWord], suffix: Suffix) -> Result<Recipe> {
    let is_tabular = match suffix {
        Suffix::Format(format) => {
            matches!(format, Format::Csv | Format::Tsv | Format::Jsonl) || format.wants_table()
        }
        _ => suffix == Suffix::Fields,
    };
    let wants_table =
        words.first() == Some(&ViewWord::Table) || (is_tabular && !words.contains(&ViewWord::Decoded));
    let Some(group) = recipe.found.as_ref().filter(|found| wants_table && found.object.kind == Kind::Group)
    else {
        return Ok(recipe);
    };
    let reader = scope.reader()?;
    let group = reader.object((**group).clone());
    if conventions::own_table(&group)?.is_none() {
        return Ok(recipe);
    }
    // A slice by labels, or on several axes, cannot be of the table, so it selects along the signal's axes.
    let is_of_signal = |word: &ViewWord| matches!(word, ViewWord::Slice(text) if conventions::has_labels(text) || text.contains(&b','));
    Ok(match words.iter().take_while(|word| **word != ViewWord::Table).any(is_of_signal) {
        true => Recipe { reading: Reading::OwnColumns, ..recipe }.then(Step::Table),
        false => Recipe { reading: Reading::OwnTable, ..recipe },
    })
}

fn entry_for(scope: Scope, mut recipe: Recipe, suffix: Suffix, picture: Picture) -> Result<Entry> {
    let wants_table = matches!(suffix, Suffix::Format(format) if format.wants_table());
    if wants_table {
        recipe.decode();
    }
    let mut array = recipe.settle(scope)?;
    if wants_table && !conventions::is_table(&*array) {
        recipe.steps.push(Step::Table);
        array = recipe.settle(scope)?;
    }
    let is_drawn =
        picture != Picture::default() || recipe.is_derived() || view::full_shape(&*array).len() == 1;
    match suffix {
        Suffix::Format(Format::Png) if is_drawn => {
            let picture = if recipe.reading == Reading::Stored { picture } else { picture.of_decoded() };
            picture.check(&*array).map(|()| Entry::file(PictureFile { recipe, picture }))
        }
        Suffix::Format(format) => format.check(&*array).map(|()| Entry::file(ArrayFile { recipe, format })),
        Suffix::Fields if view::field_names(&*array).is_some() => Ok(Entry::directory(Fields(recipe))),
        Suffix::Frames if view::frame_count(&*array).is_some() => Ok(Entry::directory(Frames(recipe))),
        Suffix::Frames => Err(Error::unsupported("a scalar has no frames")),
        _ => Err(Error::unsupported("only a compound or a table has fields")),
    }
}
