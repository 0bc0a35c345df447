//! AnnData (`.h5ad`, and the modalities of `.h5mu`): data frames, categoricals, masked arrays and sparse
//! matrices, with the names of observations and variables as the labels of axes.
//!
//! Since 0.7 an element names its `encoding-type`. Before that, a sparse matrix has `h5sparse_format`, and
//! `obs` and `var` are compound datasets whose categories are in `uns`.

use super::coded::{DOUBLE, categorical, masked, nullable};
use super::{Axis, Convention, Object, Shared, each, held, in_column, integer, sparse_matrix};
use crate::array::{InMemory, Sparse};
use crate::view::{self, Indexer};
use h5fs_base::error::{Error, Result, lossy};
use h5fs_base::geometry::element_count;
use h5fs_base::model::Class;

/// The columns of `var` in which scanpy and CELLxGENE keep a gene's other name.
const GENE_NAMES: [&str; 3] = ["gene_ids", "gene_symbols", "feature_name"];

pub struct AnnData;

#[derive(Clone, Copy, PartialEq)]
enum Encoding {
    Frame,
    /// A data frame from before 0.7.
    Records,
    Categorical,
    /// A categorical of 0.7: a dataset of codes with a reference to its categories.
    Codes,
    Masked,
    /// Python's `None`.
    Null,
    Csr,
    Csc,
}

impl Convention for AnnData {
    fn name(&self) -> &'static str {
        "AnnData"
    }

    fn decode(&self, object: &Object) -> Result<Option<Shared>> {
        let Some(encoding) = encoding(object)? else { return part_of_column(object) };
        Ok(Some(match encoding {
            Encoding::Frame => frame(object)?,
            Encoding::Records => records(object)?,
            Encoding::Null => InMemory::shared(nullable(DOUBLE), &[], f64::NAN.to_ne_bytes().to_vec().into()),
            Encoding::Csr | Encoding::Csc => sparse(object, encoding == Encoding::Csr)?,
            Encoding::Categorical | Encoding::Codes | Encoding::Masked => column(object)?,
        }))
    }

    fn axes(&self, object: &Object) -> Result<Option<Vec<Axis>>> {
        let Some(frames) = frames_along(object)? else { return Ok(None) };
        let array = match self.decode(object)? {
            Some(array) => array,
            None if object.is_dataset() => object.array()?,
            None => return Ok(None),
        };
        let mut axes = vec![Axis::default(); array.shape().len()];
        for ((axis, &length), (name, frame)) in axes.iter_mut().zip(array.shape()).zip(frames) {
            let labels = labels(&frame, name.starts_with("var"))?;
            if let Some(odd) = labels.iter().find(|labels| labels.shape() != [length]) {
                let (path, rows) = (frame.found.path_text(), element_count(odd.shape()));
                let reason = format!("has the length {length} along {name}, and {path} has {rows} rows");
                return Err(object.damaged(reason));
            }
            let is_column = object.id() == frame.id();
            *axis = Axis { name: Some(name.into()), labels, is_column, ..Axis::default() };
        }
        Ok(Some(axes))
    }
}

fn encoding(object: &Object) -> Result<Option<Encoding>> {
    if object.is_dataset() {
        if object.attribute("categories")?.is_some_and(|it| it.datatype.class == Class::Reference) {
            return Ok(Some(Encoding::Codes));
        }
        if object.text("encoding-type")?.is_some_and(|name| name == b"null") {
            return Ok(Some(Encoding::Null));
        }
        return Ok(is_old_frame(object)?.then_some(Encoding::Records));
    }
    let Some(name) = object.text("encoding-type")? else {
        return Ok(match object.text("h5sparse_format")?.as_deref() {
            Some(b"csr") => Some(Encoding::Csr),
            Some(b"csc") => Some(Encoding::Csc),
            _ => None,
        });
    };
    let encoding = match &name[..] {
        b"dataframe" => Encoding::Frame,
        b"categorical" => Encoding::Categorical,
        b"nullable-integer" | b"nullable-boolean" | b"nullable-string-array" => Encoding::Masked,
        b"csr_matrix" => Encoding::Csr,
        b"csc_matrix" => Encoding::Csc,
        b"awkward-array" => return Err(Error::unsupported("h5fs does not decode an awkward-array")),
        _ => return Ok(None),
    };
    match object.text("encoding-version")?.as_deref() {
        None | Some(b"0.1.0" | b"0.2.0") => Ok(Some(encoding)),
        Some(version) => Err(Error::unsupported(format!(
            "h5fs does not know version {} of the encoding {}",
            lossy(version),
            lossy(&name)
        ))),
    }
}

fn is_old_frame(dataset: &Object) -> Result<bool> {
    let is_records = |node: Option<Object>| match node {
        Some(node) if node.is_dataset() => node.array().map(|array| super::is_table(&*array)),
        _ => Ok(false),
    };
    if !matches!(dataset.name(), b"obs" | b"var" | b"raw.var") || !is_records(Some(dataset.clone()))? {
        return Ok(false);
    }
    let Some(parent) = dataset.parent()? else { return Ok(false) };
    Ok(is_records(parent.get("obs")?)? && is_records(parent.get("var")?)?)
}

fn flag(object: &Object, name: &str) -> Result<bool> {
    Ok(object.integers(name)?.is_some_and(|values| values.iter().any(|&value| value != 0)))
}

fn column(element: &Object) -> Result<Shared> {
    match encoding(element)? {
        Some(Encoding::Categorical) => {
            let categories = plain_column(&element.require("categories")?)?;
            categorical(element.require("codes")?.array()?, &categories, flag(element, "ordered")?)
        }
        Some(Encoding::Codes) => {
            let targets = element.attribute("categories")?.map(|it| element.follow(&it)).transpose()?;
            let Some([Some(categories)]) = targets.as_deref() else {
                return Err(Error::io("the reference to the categories leads nowhere"));
            };
            categorical(element.array()?, &categories.array()?, flag(categories, "ordered")?)
        }
        _ => plain_column(element),
    }
}

/// The `codes` of a categorical and the `values` under a mask mean what their group does.
fn part_of_column(dataset: &Object) -> Result<Option<Shared>> {
    let wanted = match dataset.name() {
        b"codes" if dataset.is_dataset() => Encoding::Categorical,
        b"values" if dataset.is_dataset() => Encoding::Masked,
        _ => return Ok(None),
    };
    match dataset.parent()? {
        Some(group) if encoding(&group)? == Some(wanted) => column(&group).map(Some),
        _ => Ok(None),
    }
}

/// Decodes a column without looking for categories, so that a cycle of links cannot make decoding loop.
fn plain_column(element: &Object) -> Result<Shared> {
    match encoding(element)? {
        Some(Encoding::Masked) => {
            masked(element.require("values")?.array()?, element.require("mask")?.array()?)
        }
        _ => element.array(),
    }
}

fn index_name(frame: &Object) -> Result<Vec<u8>> {
    frame.text("_index")?.ok_or_else(|| Error::io("a dataframe lacks the attribute _index"))
}

fn frame(group: &Object) -> Result<Shared> {
    let order = match group.attribute("column-order")? {
        // h5py stores an empty list as floats. It passes, as it has no element that is not a string.
        Some(order) => super::texts(&order).ok_or_else(|| Error::io("column-order does not hold names"))?,
        None => return Err(Error::io("a dataframe lacks the attribute column-order")),
    };
    let named = |name: Vec<u8>| {
        let column = column(&group.require(&name)?).map_err(|error| in_column(&name, error))?;
        Ok((name, column))
    };
    group.table(std::iter::once(index_name(group)?).chain(order).map(named).collect::<Result<_>>()?)
}

fn records(dataset: &Object) -> Result<Shared> {
    let names = view::field_names(&*dataset.array()?).unwrap_or_default();
    let columns = names.into_iter().map(|name| old_column(dataset, &name).map(|column| (name, column)));
    dataset.table(columns.collect::<Result<_>>()?)
}

/// A column of a data frame from before 0.7, with its categories if it has any.
fn old_column(dataset: &Object, name: &[u8]) -> Result<Shared> {
    let column = view::field(dataset.array()?, name)?;
    let folder: &[u8] = if dataset.name() == b"raw.var" { b"raw.cat/" } else { b"uns/" };
    if matches!(column.datatype().class, Class::Integer { .. })
        && let Some(parent) = dataset.parent()?
        && let Some(categories) =
            parent.get([folder, name, b"_categories"].concat())?.filter(Object::is_dataset)
    {
        let mut categories = categories.array()?;
        if categories.shape().is_empty() {
            categories = view::select(categories, vec![Indexer::New]);
        }
        // `obs` and `var` share the names in `uns`, so anndata takes a column as categorical only if all its codes fit.
        let codes = each(&held(&column)?, integer).unwrap_or_default();
        if matches!(categories.shape(), &[count] if codes.iter().all(|&code| code < count.into())) {
            return categorical(column, &categories, false);
        }
    }
    Ok(column)
}

fn sparse(group: &Object, is_by_rows: bool) -> Result<Shared> {
    let shape = group.integers("shape")?.or(group.integers("h5sparse_shape")?).unwrap_or_default();
    let [Ok(rows), Ok(columns)] = shape.into_iter().map(u64::try_from).collect::<Vec<_>>()[..] else {
        return Err(Error::io("a sparse matrix needs the attribute shape, with two lengths"));
    };
    let part = |name| group.require(name)?.array();
    let stored =
        Sparse { is_by_rows, starts: part("indptr")?, indices: part("indices")?, values: part("data")? };
    sparse_matrix([rows, columns], stored, group.reader.engine)
}

/// The name of each leading axis of `object`, and the data frame that labels it. Both follow from the
/// object's path.
fn frames_along<'a>(object: &Object<'a>) -> Result<Option<Vec<(&'static str, Object<'a>)>>> {
    let above = object.found.path.iter().rev().nth(1).map_or(&[][..], Vec::as_slice);
    let (names, depth): (&[&'static str], usize) = match (above, object.name()) {
        (b"layers", _) => (&["obs", "var"], 2),
        (b"obs" | b"obsm", _) => (&["obs"], 2),
        (b"var" | b"varm", _) => (&["var"], 2),
        (b"obsp", _) => (&["obs", "obs_2"], 2),
        (b"varp", _) => (&["var", "var_2"], 2),
        (_, b"X" | b"raw.X") => (&["obs", "var"], 1),
        (_, b"obs") => (&["obs"], 1),
        (_, b"var" | b"raw.var") => (&["var"], 1),
        _ => return Ok(None),
    };
    let holder =
        (0..depth).try_fold(Some(object.clone()), |node, _| node.map_or(Ok(None), |it| it.parent()))?;
    let Some(holder) = holder else { return Ok(None) };
    // `raw` has variables of its own, and shares the observations.
    let obs = match (holder.get("obs")?, holder.parent()?) {
        (None, Some(parent)) if holder.name() == b"raw" => parent.get("obs")?,
        (obs, _) => obs,
    };
    let var = holder.get(if depth == 1 && object.name().starts_with(b"raw.") { "raw.var" } else { "var" })?;
    let (Some(obs), Some(var)) = (obs, var) else { return Ok(None) };
    for frame in [&obs, &var] {
        if !matches!(encoding(frame)?, Some(Encoding::Frame | Encoding::Records)) {
            return Ok(None);
        }
    }
    let frame = |name: &str| if name.starts_with("obs") { obs.clone() } else { var.clone() };
    Ok(Some(names.iter().map(|&name| (name, frame(name))).collect()))
}

/// A data frame's index and, for genes, their other names.
fn labels(frame: &Object, is_genes: bool) -> Result<Vec<Shared>> {
    let others = GENE_NAMES.iter().filter(|_| is_genes);
    if frame.is_dataset() {
        let names = view::field_names(&*frame.array()?).unwrap_or_default();
        let others = others.filter_map(|other| names.iter().find(|name| *name == other.as_bytes()));
        return names.first().into_iter().chain(others).map(|name| old_column(frame, name)).collect();
    }
    let mut labels = vec![column(&frame.require(index_name(frame)?)?)?];
    for name in others {
        labels.extend(frame.get(name)?.map(|other| column(&other)).transpose()?);
    }
    Ok(labels)
}
