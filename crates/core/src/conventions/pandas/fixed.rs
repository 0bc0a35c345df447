//! The `fixed` format: a dataset for each index and for each block.

use super::blocks::RowBlock;
use super::objects::{self, Pickled};
use super::periods::Frequency;
use super::strings::strings;
use super::types::{missing_in_index, periods, typed};
use super::{Frame, Label, arrange, attribute, gather_labels, is_true, unsupported, word};
use crate::array::{InMemory, Owner, mapped};
use crate::conventions::coded::categorical;
use crate::conventions::pickle::{Plain, PyValue};
use crate::conventions::{Object, Shared, held};
use crate::view;
use h5fs_base::error::{Error, ErrorKind, Result, lossy};
use h5fs_base::geometry::Span;
use h5fs_base::model::{Class, Datatype, Decoded, Elements, NOT_A_TIME};

type Level = (Option<Vec<u8>>, Shared);

pub fn series(group: &Object) -> Result<Frame> {
    let index = index(group, "index")?;
    let name = word(group, "name")?.unwrap_or_else(|| b"values".into());
    let values = block(&group.require("values")?, index[0].1.shape()[0], 1)?;
    Ok(Frame { index, columns: std::iter::once(name).zip(values).collect() })
}

pub fn frame(group: &Object) -> Result<Frame> {
    let index = index(group, "axis1")?;
    let mut columns = Vec::new();
    for number in 0..count(group, "nblocks")? {
        let labels = labels(group, &format!("block{number}_items"))?;
        let name = format!("block{number}_values");
        let values = block(&group.require(&name)?, index[0].1.shape()[0], labels.len() as u64);
        columns.extend(labels.into_iter().zip(values.map_err(|error| error.about(name))?));
    }
    Ok(Frame { index, columns: arrange(labels(group, "axis0")?, columns)? })
}

/// An index or a block by itself. `None` if it needs no decoding.
pub fn part(group: &Object, dataset: &Object) -> Result<Option<Shared>> {
    let name = lossy(dataset.name());
    if let Some((key, number)) = name.rsplit_once("_label")
        && let Ok(number) = number.parse()
    {
        return Ok(index(group, key)?.into_iter().nth(number).map(|(_, values)| values));
    }
    let (raw, stored) = (dataset.array()?, stored(dataset)?);
    let is_index = dataset.has_attribute("kind")?;
    let decoded = match &stored.datatype().class {
        Class::Float { .. } | Class::Text { .. } => stored,
        _ if is_index && group.has_attribute(format!("{name}_variety"))? => index(group, &name)?.remove(0).1,
        _ if is_index => level(group, dataset)?,
        Class::Sequence(_) => {
            let group = group.found.path_text();
            return Err(unsupported(format_args!("a pickled block by itself; read the table {group}")));
        }
        _ => typed(stored.clone(), &dtype(dataset, &stored)?, zone(dataset)?)?,
    };
    Ok((decoded.datatype() != raw.datatype() || decoded.shape() != raw.shape()).then_some(decoded))
}

/// The dtype of a block, where its stored type does not tell.
fn dtype(dataset: &Object, stored: &Shared) -> Result<Vec<u8>> {
    // Only HDF5's class tells PyTables' booleans from bytes.
    if *stored.datatype() == Datatype::BYTE && dataset.is_bitfield()? {
        return Ok(b"bool".into());
    }
    Ok(word(dataset, "value_type")?.unwrap_or_default())
}

fn count(group: &Object, name: &str) -> Result<i64> {
    match attribute(group, name)?.root {
        PyValue::Integer(count @ 0..) => Ok(count),
        _ => Err(Error::io(format!("the attribute {name} is no count"))),
    }
}

fn is_multiple(group: &Object, key: &str) -> Result<bool> {
    Ok(word(group, format!("{key}_variety"))?.as_deref() == Some(b"multi"))
}

/// At least one level, each of one axis.
fn index(group: &Object, key: &str) -> Result<Vec<Level>> {
    if !is_multiple(group, key)? {
        let dataset = group.require(key)?;
        let values = match word(&dataset, "kind")?.as_deref() {
            Some(b"category") => {
                let categories = level(group, &group.require(format!("{key}_categories"))?)?;
                categorical(vector(&dataset)?, &categories, is_true(attribute(&dataset, "ordered")?.root))?
            }
            _ => level(group, &dataset)?,
        };
        return Ok(vec![(word(&dataset, "name")?, values)]);
    }
    let coded_level = |number| {
        let dataset = group.require(format!("{key}_level{number}"))?;
        let codes = vector(&group.require(format!("{key}_label{number}"))?)?;
        Ok((word(&dataset, "name")?, looked_up(categorical(codes, &level(group, &dataset)?, false)?)))
    };
    (0..count(group, &format!("{key}_nlevels"))?.max(1)).map(coded_level).collect()
}

/// Replaces the codes of a level of times with the times. They need no categories, as `NaT` marks a missing one.
fn looked_up(coded: Shared) -> Shared {
    let Class::Decoded(Decoded::Category(labels)) = coded.datatype().class.clone() else { return coded };
    if !matches!(labels.datatype.class, Class::Decoded(Decoded::Instant { .. } | Decoded::Duration { .. })) {
        return coded;
    }
    mapped(coded, labels.datatype.clone(), move |code, out, _| {
        out.copy_from_slice(
            labels.get(bytemuck::pod_read_unaligned(code.bytes)).unwrap_or(&NOT_A_TIME.to_ne_bytes()),
        );
        Ok(())
    })
}

/// A dataset's values. pandas stores an empty array as one element, with its true shape in an attribute.
fn stored(dataset: &Object) -> Result<Shared> {
    if dataset.attribute("shape")?.is_none() {
        return dataset.array();
    }
    let dtype = word(dataset, "value_type")?.unwrap_or_default();
    let dtype = lossy(&dtype);
    let bits = dtype.trim_start_matches(char::is_alphabetic).parse().unwrap_or(64);
    let descr = match dtype.get(..3).unwrap_or_default() {
        "int" | "dat" | "tim" | "per" => format!("<i{}", bits / 8),
        "uin" | "flo" | "com" => format!("<{}{}", &dtype[..1], bits / 8),
        "boo" => "|b1".into(),
        _ => "|S1".into(),
    };
    let datatype = view::parse_descr(descr.as_bytes()).map_err(|error| error.with_kind(ErrorKind::Io))?;
    Ok(InMemory::shared(datatype, &[0], Elements::default()))
}

fn vector(dataset: &Object) -> Result<Shared> {
    let has_one_axis = |array: &Shared| array.shape().len() == 1;
    Some(stored(dataset)?)
        .filter(has_one_axis)
        .ok_or_else(|| Error::io(format!("the index {} does not have one axis", lossy(dataset.name()))))
}

fn is_pickled(array: &Shared) -> bool {
    matches!(array.datatype().class, Class::Sequence(_))
}

fn zone(dataset: &Object) -> Result<Option<String>> {
    attribute(dataset, "tz").and_then(|pickle| pickle.zone(pickle.root))
}

fn level(group: &Object, dataset: &Object) -> Result<Shared> {
    let values = vector(dataset)?;
    if is_pickled(&values) {
        return Ok(block(dataset, objects::count(&values)?, 1)?.remove(0));
    }
    // Before 0.11, this attribute was the pickled class.
    let class = dataset.text("index_class")?.unwrap_or_default();
    if lossy(&class).contains("period") {
        let freq = attribute(dataset, "freq")?;
        return periods(values, Frequency::pickled(&freq, freq.root)?, 0);
    }
    match &word(dataset, "kind")?.unwrap_or_default()[..] {
        b"string" => strings(values, group, missing_in_index(dataset, "nan_rep")?),
        kind => typed(values, kind, zone(dataset)?),
    }
}

/// An index as the labels of columns. One of several levels gives tuples.
fn labels(group: &Object, key: &str) -> Result<Vec<Label>> {
    let is_multiple = is_multiple(group, key)?;
    if !is_multiple && let Some(pickled) = Some(vector(&group.require(key)?)?).filter(is_pickled) {
        return objects::labels(&pickled);
    }
    let levels = index(group, key)?.iter().map(|(_, level)| held(level)).collect::<Result<Vec<_>>>()?;
    let label = |n: usize| {
        let mut parts = levels.iter().map(|InMemory { datatype, elements, .. }| {
            let element = elements.bytes.chunks_exact(datatype.size).nth(n);
            let element =
                element.ok_or_else(|| Error::io(format!("the levels of {key} differ in length")))?;
            Ok(Plain::of_element(datatype, element, &elements.heap))
        });
        if is_multiple { Plain::tuple(parts) } else { parts.next().unwrap_or(Ok(Plain::Missing)) }
    };
    gather_labels((0..levels[0].shape[0] as usize).map(label))
}

/// The `width` columns of a block.
fn block(dataset: &Object, rows: u64, width: u64) -> Result<Vec<Shared>> {
    let stored = stored(dataset)?;
    let engine = dataset.reader.engine;
    let is_transposed = is_true(attribute(dataset, "transposed")?.root);
    let dtype = dtype(dataset, &stored)?;
    if is_pickled(&stored) {
        let block =
            Pickled { stored, rows, width, is_transposed, owner: Owner::unique(), engine: engine.clone() };
        return block.columns(dtype.starts_with(b"str"));
    }
    let expected = if is_transposed { [rows, width] } else { [width, rows] };
    let columns = match stored.shape() {
        &[length] if length == rows && (width == 1 || rows == 0) => vec![stored; width as usize],
        shape if shape != expected || stored.datatype().is_variable() => {
            return Err(Error::io(format!("it has the shape {shape:?}, where its index needs {expected:?}")));
        }
        _ if is_transposed => columns_of_matrix(&stored, dataset)?,
        _ => (0..width).map(|number| view::frame(stored.clone(), number)).collect::<Result<_>>()?,
    };
    let zone = zone(dataset)?;
    columns.into_iter().map(|column| typed(column, &dtype, zone.clone())).collect()
}

/// Columns share their reads with those in the same chunks.
fn columns_of_matrix(matrix: &Shared, dataset: &Object) -> Result<Vec<Shared>> {
    let width = matrix.shape()[1];
    let tiling = matrix.tiling();
    let together = if tiling == [1, 1] { width } else { tiling[1].min(width) }.max(1);
    if together == 1 {
        return (0..width)
            .map(|number| view::slice(matrix.clone(), format!(":,{number}").as_bytes()))
            .collect();
    }
    let datatype = matrix.datatype();
    let band = |first: u64| {
        let columns = Span::dense(first, together.min(width - first));
        let rows = RowBlock::new(matrix, Some(columns), dataset.reader.engine);
        (0..columns.count as usize).map(move |number| rows.column(number * datatype.size, datatype))
    };
    Ok((0..width).step_by(together as usize).flat_map(band).collect())
}
