//! Deciding the chunks and filters of each dataset's copy.

use std::collections::HashMap;

use super::tiles;
use crate::catalog::DatasetHandle;
use crate::volume::{Found, Snapshot};
use h5fs_base::error::{Error, Result, lossy};
use h5fs_base::geometry::{Grid, element_count};
use h5fs_base::model::{
    Address, Chunking, Dataspace, Filter, Kind, Layout, MAX_CHUNK, NewChunks, PointerKind, StoredForm,
};
use h5fs_codec::{self as codec, Pipeline, Spec};

/// A smaller contiguous dataset gets no filters, as an index of chunks would take more than they save.
const WORTH_FILTERS: u64 = 1024;

/// What the user has asked to change.
#[derive(Default)]
pub struct Overrides {
    pub filters: Option<Spec>,
    /// A dataset's path, and the shape of its new chunks.
    pub chunks: Vec<(Vec<u8>, Vec<u64>)>,
}

pub struct Planner<'a> {
    filters: Option<&'a Spec>,
    chunks: HashMap<Address, &'a [u64]>,
}

impl<'a> Planner<'a> {
    /// Finds the datasets that are named, and refuses chunks that they cannot have before any work is done.
    pub fn new(overrides: &'a Overrides, snapshot: &Snapshot) -> Result<Self> {
        let mut chunks = HashMap::new();
        for (path, shape) in &overrides.chunks {
            let about = |error: Error| error.about(format_args!("--chunks {}", lossy(path)));
            let address = find(snapshot, path, shape).map_err(about)?;
            if chunks.insert(address, &shape[..]).is_some_and(|other| other != shape) {
                return Err(about(Error::invalid("this dataset is given two shapes")));
            }
        }
        Ok(Self { filters: overrides.filters.as_ref(), chunks })
    }

    /// `None` for a dataset that keeps its form.
    pub fn chunks(&self, dataset: Address, form: &StoredForm) -> Result<Option<NewChunks>> {
        let old = form.layout.chunking();
        let shape = match (self.chunks.get(&dataset), old, &form.space) {
            (Some(shape), ..) => shape.to_vec(),
            (None, Some(old), _) => old.shape.clone(),
            (None, None, Some(space))
                if self.filters.is_some_and(|spec| !spec.is_empty()) && is_worth_filters(form, space) =>
            {
                tiles::pieces(&space.shape, form.element_size).to_vec()
            }
            _ => return Ok(None),
        };
        let keeps_shape = old.is_some_and(|old| old.shape == shape);
        let filters = match self.filters {
            // Filters would reach only the pointers, and netCDF refuses to copy such a variable.
            Some(_) if form.content == PointerKind::VariableLength => Vec::new(),
            Some(spec) => spec.filters(form.element_size, &shape),
            None if keeps_shape => return Ok(None),
            None => refit(form, &shape)?,
        };
        if keeps_shape && are_alike(&filters, form.layout.filters()) {
            return Ok(None);
        }
        let fits_filters = !Pipeline::new(&filters).is_some_and(|pipeline| pipeline.can_encode());
        Ok(Some(NewChunks { chunking: Chunking { shape, filters, plain_edges: false }, fits_filters }))
    }
}

/// Filters would reach only the pointers of variable-length data, and unwritten data takes no room.
fn is_worth_filters(form: &StoredForm, space: &Dataspace) -> bool {
    form.layout == Layout::Contiguous
        && form.content == PointerKind::Plain
        && form.written > 0
        && !space.shape.is_empty()
        && element_count(&space.shape).saturating_mul(form.element_size as u64) >= WORTH_FILTERS
}

/// Parameters also hold such things as a plugin's version, which are no reason to encode again.
fn are_alike(a: &[Filter], b: &[Filter]) -> bool {
    a.iter().map(|filter| filter.id).eq(b.iter().map(|filter| filter.id))
        && codec::describe(a) == codec::describe(b)
}

/// A dataset's own filters, with the parameters that they need for chunks of this shape.
fn refit(form: &StoredForm, shape: &[u64]) -> Result<Vec<Filter>> {
    let old = form.layout.filters();
    for filter in old {
        codec::check_writable(filter)
            .map_err(|error| Error::refused(format!("{error}; give --filters along with --chunks")))?;
    }
    let fit = |filters: &[Filter]| {
        let new = codec::describe(filters).parse::<Spec>().ok()?.filters(form.element_size, shape);
        are_alike(&new, filters).then(|| {
            new.into_iter()
                .zip(filters)
                .map(|(new, old)| Filter { parameters: new.parameters, ..old.clone() })
                .collect::<Vec<_>>()
        })
    };
    let fit_one = |filter: &Filter| {
        let alone = std::slice::from_ref(filter);
        match fit(alone) {
            Some(fitted) => Ok(fitted),
            // Filters that only libhdf5 can run are left for it to fit.
            None if !Pipeline::new(alone).is_some_and(|pipeline| pipeline.can_encode()) => Ok(alone.to_vec()),
            None => Err(Error::refused(format!(
                "its filter {} does not suit such chunks; give --filters along with --chunks",
                codec::name(filter)
            ))),
        }
    };
    fit(old).map_or_else(|| Ok(old.iter().map(fit_one).collect::<Result<Vec<_>>>()?.concat()), Ok)
}

fn find(snapshot: &Snapshot, path: &[u8], chunk: &[u64]) -> Result<Address> {
    let found = snapshot.resolve(&snapshot.root()?, path)?;
    let object = found.object;
    if !object.id.is_in_main_file() {
        return Err(Error::invalid("it lies in another file"));
    }
    if object.kind != Kind::Dataset {
        return Err(Error::invalid("it is not a dataset"));
    }
    let dataset = DatasetHandle::open(snapshot.main(), object.id.address())?;
    if matches!(dataset.layout(), Layout::Virtual | Layout::External(_)) {
        return Err(Error::invalid("its values lie in other datasets or files, so it has no chunks"));
    }
    if dataset.layout().chunking().is_none_or(|old| old.shape != chunk) {
        check_pytables(snapshot, &found, &dataset)?;
    }
    let space = dataset.space()?.filter(|space| !space.shape.is_empty());
    let space = space.ok_or_else(|| Error::invalid("it has no axes, so it cannot have chunks"))?;
    if space.shape.len() != chunk.len() {
        return Err(Error::invalid(format!(
            "its shape is {:?}, and a chunk needs a length for each axis",
            space.shape
        )));
    }
    for (axis, (side, most)) in chunk.iter().zip(&space.maxshape).enumerate() {
        if let Some(most) = most.filter(|most| *side > (*most).max(1)) {
            return Err(Error::invalid(format!(
                "axis {axis} has at most {most} elements, fewer than {side}"
            )));
        }
    }
    if element_count(chunk).saturating_mul(dataset.datatype().size as u64) > MAX_CHUNK {
        return Err(Error::invalid("a chunk must be smaller than 4 GiB"));
    }
    Grid::new(&space.shape, chunk).ok_or_else(|| Error::invalid("there would be too many chunks"))?;
    Ok(object.id.address())
}

/// A PyTables index depends on the chunks of its table and of its own arrays. With others, queries miss rows.
fn check_pytables(snapshot: &Snapshot, found: &Found, dataset: &DatasetHandle) -> Result<()> {
    let Some(class) = dataset.object().attribute(b"CLASS")? else { return Ok(()) };
    if class.elements.bytes.starts_with(b"INDEXARRAY") {
        return Err(Error::refused(
            "it is part of a PyTables index, which depends on the shape of its chunks",
        ));
    }
    let Some((name, groups)) = found.path.split_last() else { return Ok(()) };
    let indexes = [&groups.join(&b'/')[..], b"/_i_", name].concat();
    match snapshot.resolve(&snapshot.root()?, &indexes) {
        Ok(indexes)
            if indexes.object.kind == Kind::Group && !snapshot.links(indexes.object.id)?.is_empty() =>
        {
            Err(Error::refused(
                "it has a PyTables index, which would miss rows in other chunks; use `ptrepack --propindexes`",
            ))
        }
        _ => Ok(()),
    }
}
