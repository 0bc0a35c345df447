//! Following a recipe that takes a convention: decoding, slices by label and tables.
//!
//! That may read labels, categories and pickles, and one `open` asks for the array several times. So the
//! latest results are kept for a few seconds.

use std::num::NonZeroUsize;
use std::sync::Arc;
use std::time::{Duration, Instant};

use lru::LruCache;
use parking_lot::Mutex;

use super::recipe::{Reading, Step};
use super::{Recipe, Scope};
use crate::error::{Error, Result};
use crate::meaning::{self, Axis, Columns, Object, Shared};
use crate::view::{self, Pick};
use crate::volume::{ObjectId, Version};
use crate::{cancel, catalog, zarr};

/// A view that depends on more objects than this is taken to depend on the whole file.
pub const MOST_TRACKED: usize = 64;
const KEPT: NonZeroUsize = NonZeroUsize::new(16).unwrap();
const KEPT_FOR: Duration = Duration::from_secs(5);

#[derive(Clone)]
pub struct Derived {
    pub array: Shared,
    /// One for each axis of the full shape, if the recipe has a step that needs them.
    axes: Vec<Axis>,
    /// The name of the column of values in the array's long form.
    name: Vec<u8>,
    /// For [`Reading::OwnColumns`], the columns that the long form has instead of that one.
    columns: Columns,
    pub used: Arc<[ObjectId]>,
}

#[derive(Clone, PartialEq, Eq, Hash)]
struct Key {
    /// The address in memory of the open file. [`Kept`] holds the file, so no other can get that address.
    file: usize,
    object: ObjectId,
    path: Vec<Vec<u8>>,
    attribute: Option<Vec<u8>>,
    reading: Reading,
    has_axes: bool,
    steps: Vec<Step>,
}

struct Kept {
    derived: Derived,
    version: Version,
    last_used: Instant,
    _file: Arc<catalog::File>,
}

pub struct Derivations {
    arrays: Mutex<LruCache<Key, Kept>>,
    pub stores: zarr::Stores,
}

impl Default for Derivations {
    fn default() -> Self {
        Self { arrays: Mutex::new(LruCache::new(KEPT)), stores: zarr::Stores::default() }
    }
}

impl Derivations {
    pub fn clear(&self) {
        let _closed_outside_the_lock = std::mem::replace(&mut *self.arrays.lock(), LruCache::new(KEPT));
    }

    pub fn drop_idle(&self) {
        let oldest = || {
            let mut kept = self.arrays.lock();
            kept.peek_lru()
                .is_some_and(|(_, kept)| kept.last_used.elapsed() > KEPT_FOR)
                .then(|| kept.pop_lru())
        };
        while oldest().is_some() {}
    }

    fn get_or_derive(
        &self,
        scope: Scope,
        key: Key,
        derive: impl FnOnce() -> Result<Derived>,
    ) -> Result<Derived> {
        let snapshot = scope.snapshot()?;
        let version = snapshot.latest_version();
        let known = self.arrays.lock().get_mut(&key).filter(|kept| kept.version == version).map(|kept| {
            kept.last_used = Instant::now();
            kept.derived.clone()
        });
        if let Some(derived) = known {
            // Asking for their version records in the snapshot that this request uses them, as deriving the
            // array would have.
            super::version_of(snapshot, &derived.used);
            return Ok(derived);
        }
        let derived = derive()?;
        if !cancel::has_stopped_work() {
            let kept = Kept {
                derived: derived.clone(),
                version,
                last_used: Instant::now(),
                _file: snapshot.main().clone(),
            };
            let _closed_outside_the_lock = self.arrays.lock().push(key, kept);
        }
        Ok(derived)
    }
}

pub fn of(scope: Scope, recipe: &Recipe) -> Result<Derived> {
    let key = Key {
        file: Arc::as_ptr(scope.snapshot()?.main()) as usize,
        object: recipe.object,
        path: recipe.found.as_ref().map(|found| found.path.clone()).unwrap_or_default(),
        attribute: recipe.attribute.clone(),
        reading: recipe.reading,
        has_axes: recipe.steps.iter().any(Step::needs_axes),
        steps: Vec::new(),
    };
    let derivations = &scope.style.derivations;
    let base = || derivations.get_or_derive(scope, key.clone(), || base(scope, recipe, key.has_axes));
    if recipe.steps.is_empty() {
        return base();
    }
    let all_steps = || recipe.steps.iter().try_fold(base()?, |derived, step| derived.after(scope, step));
    derivations.get_or_derive(scope, Key { steps: recipe.steps.clone(), ..key.clone() }, all_steps)
}

/// Applies a recipe's steps to `array`, which has the same shape as the recipe's own.
pub fn steps_on(scope: Scope, recipe: &Recipe, array: Shared) -> Result<Shared> {
    let base = Derived { array, ..base(scope, recipe, recipe.steps.iter().any(Step::needs_axes))? };
    Ok(recipe.steps.iter().try_fold(base, |derived, step| derived.after(scope, step))?.array)
}

fn base(scope: Scope, recipe: &Recipe, has_axes: bool) -> Result<Derived> {
    let reader = scope.reader()?;
    let object = recipe
        .found
        .as_ref()
        .filter(|_| recipe.attribute.is_none())
        .map(|found| reader.object((**found).clone()));
    let mut columns = Vec::new();
    let array = match (&object, recipe.reading) {
        (None, _) | (_, Reading::Stored) => recipe.stored(scope)?,
        (Some(object), Reading::Decoded) if object.is_dataset() => object.decoded()?,
        (Some(object), Reading::Decoded) => meaning::of_group(object)?.array,
        (Some(object), Reading::OwnTable) => {
            meaning::own_table(object)?.ok_or(Error::quiet(libc::ENOENT))?.array
        }
        (Some(object), Reading::OwnColumns) => {
            let array = meaning::of_group(object)?.array;
            columns = meaning::own_columns(object)?.unwrap_or_default();
            columns.retain(|(_, column)| view::full_shape(&**column) == view::full_shape(&*array));
            array
        }
    };
    let wants_axes = |_: &&Object| has_axes && recipe.reading != Reading::OwnTable;
    let axes =
        object.as_ref().filter(wants_axes).map(meaning::axes).transpose()?.flatten().unwrap_or_default();
    let name =
        recipe.attribute.as_deref().or(object.as_ref().map(Object::name)).filter(|name| !name.is_empty());
    let mut used = reader.used();
    used.truncate(MOST_TRACKED + 1);
    Ok(Derived {
        axes: fitted(axes, &view::full_shape(&*array)),
        array,
        name: name.unwrap_or(b"value").to_vec(),
        columns,
        used: used.into(),
    })
}

/// Fits the axes that a convention gives for the decoded array to `shape`. The stored array may have one more
/// axis, for the characters of its strings, or be shorter than its unlimited dimension.
fn fitted(mut axes: Vec<Axis>, shape: &[u64]) -> Vec<Axis> {
    axes.resize(shape.len(), Axis::default());
    for (axis, &extent) in axes.iter_mut().zip(shape) {
        axis.labels.retain(|labels| matches!(labels.shape(), [length] if *length >= extent));
        for labels in axis.labels.iter_mut().filter(|labels| labels.shape() != [extent]) {
            *labels = view::select(labels.clone(), vec![Pick::whole(extent)]);
        }
    }
    axes
}

impl Derived {
    fn after(self, scope: Scope, step: &Step) -> Result<Self> {
        let shape = view::full_shape(&*self.array);
        match step {
            Step::Slice(text) => {
                let picks = meaning::select_by_labels(text, &self.axes, &shape)?;
                Ok(self.picked(picks))
            }
            Step::Frame(index) => Ok(self.picked(view::picks(index.to_string().as_bytes(), &shape)?)),
            Step::Field(name) => {
                let array = view::field(self.array, name)?;
                Ok(Self {
                    axes: fitted(self.axes, &view::full_shape(&*array)),
                    array,
                    name: name.clone(),
                    ..self
                })
            }
            Step::Table if self.columns.is_empty() && meaning::is_table(&*self.array) => Ok(self),
            Step::Table => {
                let columns = if self.columns.is_empty() {
                    vec![(self.name.clone(), self.array)]
                } else {
                    self.columns
                };
                let values = columns.into_iter().map(|(name, array)| (name, view::unfold(array))).collect();
                let array = meaning::long_form(&self.axes, values, &scope.style.views.engine)?;
                Ok(Self { array, axes: vec![Axis::default()], columns: Vec::new(), ..self })
            }
        }
    }

    fn picked(self, picks: Vec<Pick>) -> Self {
        let mut old = self.axes.into_iter();
        let axis = |pick: &Pick| match pick {
            Pick::New => Some(Axis::default()),
            Pick::Index(_) => old.next().and(None),
            Pick::Range(_) | Pick::Reversed(_) => old.next().map(|axis| Axis {
                labels: axis.labels.into_iter().map(|labels| view::select(labels, vec![*pick])).collect(),
                ..axis
            }),
        };
        let axes = picks.iter().filter_map(axis).collect();
        let columns =
            self.columns.into_iter().map(|(name, array)| (name, view::select(array, picks.clone())));
        Self { columns: columns.collect(), array: view::select(self.array, picks), axes, ..self }
    }
}
