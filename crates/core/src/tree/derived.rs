//! Evaluating a recipe that needs a convention: decoding, slices by label and tables.
//!
//! That may read labels, categories and pickles, and one `open` asks for the array several times. So the
//! latest results are kept for a few seconds.

use std::num::NonZeroUsize;
use std::sync::Arc;
use std::time::{Duration, Instant};

use lru::LruCache;

use super::recipe::{Reading, Step};
use super::{Recipe, Scope};
use crate::array::Table;
use crate::conventions::{self, Axis, AxisTraits, Columns, Coordinate, Object, Shared};
use crate::view::{self, Indexer};
use crate::volume::{ObjectId, Version};
use crate::{catalog, zarr};
use h5fs_base::cancel;
use h5fs_base::error::{Error, Result, lossy};
use h5fs_base::sync::Mutex;

/// A view that depends on more objects than this is taken to depend on the whole file.
pub const MAX_TRACKED: usize = 64;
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
    /// What the long form has after the values: the coordinates of indexed axes, and then the auxiliary ones.
    picked: Vec<Coordinate>,
    auxiliary: Vec<Coordinate>,
    /// Why the coordinate of an indexed axis cannot be a column.
    fault: Option<Error>,
    pub used: Arc<[ObjectId]>,
}

#[derive(Clone, PartialEq, Eq, Hash)]
struct Key {
    /// The address in memory of the open file. [`Kept`] holds the file, so no other can get that address.
    file: usize,
    object: ObjectId,
    path: Vec<Vec<u8>>,
    /// The group and the name of the link that led to the object.
    link: Option<(ObjectId, Vec<u8>)>,
    attribute: Option<Vec<u8>>,
    reading: Reading,
    is_kept_stored: bool,
    has_axes: bool,
    is_long_form: bool,
    steps: Vec<Step>,
}

struct Kept {
    derived: Derived,
    version: Version,
    last_used: Instant,
    _file: Arc<catalog::CatalogFile>,
}

pub struct Derivations {
    arrays: Mutex<LruCache<Key, Kept>>,
    pub stores: zarr::ZarrStores,
}

impl Default for Derivations {
    fn default() -> Self {
        Self { arrays: Mutex::new(LruCache::new(KEPT)), stores: zarr::ZarrStores::default() }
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
        let derived = cancel::completed(derive)?;
        let _file = snapshot.main().clone();
        let kept = Kept { derived: derived.clone(), version, last_used: Instant::now(), _file };
        let _closed_outside_the_lock = self.arrays.lock().push(key, kept);
        Ok(derived)
    }
}

pub fn of(scope: Scope, recipe: &Recipe) -> Result<Derived> {
    let key = Key {
        file: Arc::as_ptr(scope.snapshot()?.main()) as usize,
        object: recipe.object,
        path: recipe.found.as_ref().map(|found| found.path.clone()).unwrap_or_default(),
        link: recipe.link.as_ref().map(|link| (link.group.object.id, link.name.clone())),
        attribute: recipe.attribute.clone(),
        reading: recipe.reading,
        is_kept_stored: recipe.is_kept_stored,
        has_axes: recipe.steps.iter().any(Step::needs_axes),
        is_long_form: recipe.is_long_form(),
        steps: Vec::new(),
    };
    let derivations = &scope.style.derivations;
    let base = || derivations.get_or_derive(scope, key.clone(), || base(scope, recipe, key.has_axes));
    if recipe.steps.is_empty() {
        return base();
    }
    let all_steps = || base()?.after_all(scope, &recipe.steps);
    derivations.get_or_derive(scope, Key { steps: recipe.steps.clone(), ..key.clone() }, all_steps)
}

impl Recipe {
    /// Applies this recipe's steps to another array of the same shape.
    pub fn steps_on(&self, scope: Scope, array: Shared) -> Result<Shared> {
        let base = base(scope, self, self.steps.iter().any(Step::needs_axes))?;
        Ok(Derived { array, ..base }.after_all(scope, &self.steps)?.array)
    }
}

/// One for each axis of the full shape of a recipe's array.
pub fn axes(scope: Scope, recipe: &Recipe) -> Result<Vec<Axis>> {
    Ok(base(scope, recipe, true)?.after_all(scope, &recipe.steps)?.axes)
}

fn base(scope: Scope, recipe: &Recipe, has_axes: bool) -> Result<Derived> {
    let mut reader = scope.reader()?;
    reader.keeps_stored = recipe.is_kept_stored && recipe.reading != Reading::Stored;
    let object = recipe.as_object(&reader);
    let mut columns = Vec::new();
    let array = match (&object, recipe.reading) {
        (None, _) | (_, Reading::Stored) => recipe.stored(scope)?,
        (Some(object), Reading::Decoded) if object.is_dataset() => object.decoded()?,
        (Some(object), Reading::Decoded) => conventions::of_group(object)?,
        (Some(object), Reading::OwnTable) => conventions::own_table(object)?.ok_or(Error::not_found())?.array,
        (Some(object), Reading::OwnColumns) => {
            let array = conventions::of_group(object)?;
            columns = conventions::own_columns(object)?.unwrap_or_default();
            columns.retain(|(_, column)| view::full_shape(&**column) == view::full_shape(&*array));
            array
        }
    };
    let wants_axes = |_: &&Object| has_axes && recipe.reading != Reading::OwnTable;
    let mut axes =
        object.as_ref().filter(wants_axes).map(conventions::axes).transpose()?.flatten().unwrap_or_default();
    if object.as_ref().is_some_and(Object::is_group) && conventions::is_table(&*array) {
        axes.iter_mut().for_each(|axis| axis.is_column = true);
    }
    let shape = view::full_shape(&*array);
    let has_coordinates = |object: &&Object| recipe.is_long_form() && object.is_dataset();
    let mut auxiliary =
        object.as_ref().filter(has_coordinates).map_or(Ok(Vec::new()), conventions::coordinates)?;
    for coordinate in &mut auxiliary {
        coordinate.values = cut_to(coordinate, &shape)?;
    }
    let name =
        recipe.attribute.as_deref().or(object.as_ref().map(Object::name)).filter(|name| !name.is_empty());
    let mut used = reader.used();
    used.truncate(MAX_TRACKED + 1);
    Ok(Derived {
        axes: fitted(axes, &shape),
        array,
        name: name.unwrap_or(b"value").to_vec(),
        columns,
        picked: Vec::new(),
        auxiliary,
        fault: None,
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
            *labels = view::select(labels.clone(), vec![Indexer::whole(extent)]);
        }
    }
    axes
}

/// A coordinate's values for an array of this shape, which as it is stored may be shorter than its dimensions.
fn cut_to(coordinate: &Coordinate, shape: &[u64]) -> Result<Shared> {
    let own = coordinate.values.shape();
    let indexer =
        |(&axis, own)| shape.get(axis).filter(|&extent| extent <= own).map(|&extent| Indexer::whole(extent));
    let indexers: Option<Vec<_>> = coordinate.axes.iter().zip(own).map(indexer).collect();
    let fits = |indexers: &Vec<_>| indexers.len() == view::full_shape(&*coordinate.values).len();
    let misfit = || Error::io(format!("the coordinate {} does not fit the values", lossy(&coordinate.name)));
    Ok(view::select(coordinate.values.clone(), indexers.filter(fits).ok_or_else(misfit)?))
}

impl Derived {
    fn after_all(self, scope: Scope, steps: &[Step]) -> Result<Self> {
        steps.iter().try_fold(self, |derived, step| derived.after(scope, step))
    }

    fn after(self, scope: Scope, step: &Step) -> Result<Self> {
        let shape = view::full_shape(&*self.array);
        match step {
            Step::Slice(text) => {
                conventions::select_by_labels(text, &self.axes, &shape).map(|it| self.selected(it))
            }
            Step::Frame(index) => Ok(self.selected(view::indexers(index.to_string().as_bytes(), &shape)?)),
            Step::Field(name) => {
                let array = view::field(self.array, name)?;
                let axes = fitted(self.axes, &view::full_shape(&*array));
                Ok(Self { axes, array, name: name.clone(), ..self })
            }
            Step::Table => self.table(scope, &shape),
        }
    }

    fn table(self, scope: Scope, shape: &[u64]) -> Result<Self> {
        self.fault.clone().map_or(Ok(()), Err)?;
        let mut further: Vec<_> = self.picked.iter().chain(&self.auxiliary).cloned().collect();
        let is_table = self.columns.is_empty() && conventions::is_table(&*self.array);
        let mut values = self.columns.clone();
        if is_table {
            // Records keep their own columns, and their coordinates follow.
            if let Some(axis) = self.axes.first().filter(|axis| !axis.is_column) {
                axis.fault.clone().map_or(Ok(()), Err)?;
                let own = axis.name.clone().zip(axis.labels.first().cloned());
                further.splice(..0, own.map(|(name, values)| Coordinate { name, values, axes: vec![0] }));
            }
            if further.is_empty() {
                return Ok(self);
            }
            for name in view::field_names(&*self.array).unwrap_or_default() {
                values.push((name.clone(), view::field(self.array.clone(), &name)?));
            }
        } else if values.is_empty() {
            values.push((self.name.clone(), self.array.clone()));
        }
        let mut values: Columns =
            values.into_iter().map(|(name, array)| (name, view::unfold(array))).collect();
        for Coordinate { name, values: coordinate, axes } in further {
            // A coordinate variable has its column as the value.
            if is_table || !(axes.is_empty() && values.iter().any(|(known, _)| *known == name)) {
                values.push((name, view::broadcast(coordinate, &axes, shape)));
            }
        }
        let engine = &scope.style.views.engine;
        let array: Shared = match is_table {
            true => Arc::new(Table::new(values, engine)?),
            false => conventions::long_form(&self.axes, values, engine)?,
        };
        let (columns, picked, auxiliary) = Default::default();
        Ok(Self { array, axes: vec![Axis::default()], columns, picked, auxiliary, ..self })
    }

    fn selected(self, indexers: Vec<Indexer>) -> Self {
        let (mut old, mut axes, mut picked) = (self.axes.into_iter(), Vec::new(), self.picked);
        let mut fault = self.fault;
        // For each axis before the selection, its indexer and its number afterwards.
        let mut new_axes = Vec::new();
        for indexer in &indexers {
            let Some(mut axis) = (if matches!(indexer, Indexer::New) { None } else { old.next() }) else {
                axes.push(Axis::default());
                continue;
            };
            axis.labels =
                axis.labels.into_iter().map(|labels| view::select(labels, vec![indexer.clone()])).collect();
            new_axes.push((indexer, indexer.extent().map(|_| axes.len())));
            if indexer.extent().is_some() {
                let are_ascending = axis.numbers.are_ascending && matches!(indexer, Indexer::Range(_));
                axes.push(Axis { numbers: AxisTraits { are_ascending, ..axis.numbers }, ..axis });
            } else if axis.fault.is_some() {
                fault = fault.or(axis.fault);
            } else if let Some((name, values)) = axis.name.zip(axis.labels.into_iter().next()) {
                picked.push(Coordinate { name, values, axes: Vec::new() });
            }
        }
        let auxiliary = self.auxiliary.into_iter().map(|Coordinate { name, values, axes }| Coordinate {
            name,
            values: view::select(values, axes.iter().map(|&axis| new_axes[axis].0.clone()).collect()),
            axes: axes.iter().filter_map(|&axis| new_axes[axis].1).collect(),
        });
        let auxiliary = auxiliary.collect();
        let columns =
            self.columns.into_iter().map(|(name, array)| (name, view::select(array, indexers.clone())));
        let (columns, array) = (columns.collect(), view::select(self.array, indexers));
        Self { columns, array, axes, picked, auxiliary, fault, ..self }
    }
}
