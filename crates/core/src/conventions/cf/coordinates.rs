//! A variable's coordinates: those of its dimensions, and the auxiliary ones that its attribute `coordinates` names.

use super::shape;
use crate::conventions::scales::{self, Dimension};
use crate::conventions::{Axis, AxisTraits, Coordinate, Object, scaling};
use h5fs_base::cancel;
use h5fs_base::error::{Error, Result, lossy};
use h5fs_base::geometry::element_count;
use h5fs_base::model::Class;

pub fn axis(dimension: &Dimension, length: u64) -> Result<Axis> {
    let mut axis = Axis { name: dimension.name(), ..Axis::default() };
    for scale in &dimension.scales {
        // A variable of several axes may have the name of its first dimension, but is no coordinate.
        if scales::is_only_a_dimension(scale)? || shape(scale)?.len() != 1 {
            continue;
        }
        let name = lossy(scale.name());
        let fault = match scale.decoded() {
            Ok(labels) if labels.shape() == [length] => {
                if axis.labels.is_empty() {
                    axis.numbers = traits_of(scale)?;
                } else {
                    axis.further_names.push(scales::variable_name(scale).to_vec());
                }
                axis.labels.push(labels);
                continue;
            }
            Ok(labels) => {
                let count = element_count(labels.shape());
                Error::io(format!("the scale {name} has {count} values for an axis of {length}"))
            }
            Err(error) => cancel::check().map(|()| error.about(format_args!("the coordinate {name}")))?,
        };
        // No other scale may replace the one that names the axis.
        if axis.labels.is_empty() {
            return Ok(Axis { fault: Some(fault), ..axis });
        }
    }
    Ok(axis)
}

fn traits_of(coordinate: &Object) -> Result<AxisTraits> {
    let units = coordinate.text("units")?.unwrap_or_default().trim_ascii().to_ascii_lowercase();
    let direction = units.strip_prefix(b"degree").map(|rest| rest.strip_prefix(b"s").unwrap_or(rest));
    let are_longitudes = match direction {
        Some(b"_east" | b" east" | b"_e" | b"e") => true,
        Some(b"") => coordinate.text("standard_name")?.is_some_and(|name| name == b"longitude"),
        _ => false,
    };
    // A duration is selected in seconds, whatever its counts are.
    let are_integers = matches!(coordinate.array()?.datatype().class, Class::Integer { .. })
        && !super::is_packed(coordinate)?
        && scaling(coordinate)?.is_none_or(|scaling| !scaling.is_packed())
        && !coordinate.has_attribute("dtype")?;
    Ok(AxisTraits { are_integers, are_longitudes, ..AxisTraits::default() })
}

/// As in xarray, a name that the file lacks is passed over, and so is a variable that has a dimension which this one
/// lacks, as it has no value for each element.
pub fn auxiliary(variable: &Object) -> Result<Vec<Coordinate>> {
    let Some(names) = variable.texts("coordinates")?.map(|names| names.join(&b' ')) else {
        return Ok(Vec::new());
    };
    let own = scales::dimensions(variable)?;
    let mut known: Vec<_> = own.iter().flatten().filter_map(|it| Some(it.scales.first()?.id())).collect();
    known.push(variable.id());
    let mut coordinates = Vec::new();
    for path in names.split(|byte| byte.is_ascii_whitespace() || *byte == b',').filter(|it| !it.is_empty()) {
        let Some(coordinate) = find(variable, path)?.filter(|it| !known.contains(&it.id())) else { continue };
        known.push(coordinate.id());
        let Some(axes) = matching_axes(variable, own.as_deref(), &coordinate)? else { continue };
        let name = path.rsplit(|&byte| byte == b'/').next().unwrap_or(path).to_vec();
        let values = coordinate
            .decoded()
            .map_err(|error| error.about(format_args!("the coordinate {}", lossy(path))))?;
        coordinates.push(Coordinate { name, values, axes });
    }
    Ok(coordinates)
}

/// Finds a variable by its absolute or relative path, or by its bare name in the nearest group above that has it.
fn find<'a>(from: &Object<'a>, path: &[u8]) -> Result<Option<Object<'a>>> {
    let mut steps: Vec<&[u8]> = path.split(|&byte| byte == b'/').collect();
    let name = steps.pop().unwrap_or_default();
    let mut at = if path.starts_with(b"/") { from.get("/")? } else { from.parent()? };
    for step in steps.iter().filter(|step| !matches!(**step, b"" | b".")) {
        at = at.map_or(Ok(None), |group| if *step == b".." { group.parent() } else { group.get(step) })?;
    }
    while let Some(group) = at {
        if let Some(variable) = scales::variable(&group, name)? {
            return Ok(Some(variable));
        }
        at = if steps.is_empty() { group.parent()? } else { None };
    }
    Ok(None)
}

/// For each axis of the coordinate, the variable's axis that it is. `None` if the variable lacks one.
fn matching_axes(
    variable: &Object,
    own: Option<&[Dimension]>,
    coordinate: &Object,
) -> Result<Option<Vec<usize>>> {
    let (shape, its_shape) = (shape(variable)?, shape(coordinate)?);
    let mut axes = Vec::new();
    if let Some((own, its)) = own.zip(scales::dimensions(coordinate)?) {
        for (dimension, length) in its.iter().zip(&its_shape) {
            // Groups may each have a dimension of one name, which xarray takes to be the same.
            let is_same = |&axis: &usize| own[axis].name() == dimension.name() && shape[axis] == *length;
            let Some(axis) = (0..shape.len()).filter(is_same).find(|axis| !axes.contains(axis)) else {
                return Ok(None);
            };
            axes.push(axis);
        }
        return Ok(Some(axes));
    }
    // Without dimensions, only the lengths can tell.
    let mut starts = (0..=shape.len()).filter(|&start| shape[start..].starts_with(&its_shape));
    match (starts.next(), starts.next()) {
        (Some(_), Some(_)) if !its_shape.is_empty() => Err(Error::io(format!(
            "the coordinate {} fits several axes, and the file has no dimension scales to say which",
            lossy(coordinate.name())
        ))),
        (start, _) => Ok(start.map(|start| (start..start + its_shape.len()).collect())),
    }
}
