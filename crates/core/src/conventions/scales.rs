//! The dimensions of a dataset, from HDF5's dimension scales and labels and from what netCDF-4 adds to them.
//!
//! netCDF stores a dimension as a scale. That is also its coordinate variable, unless its `NAME` says otherwise.

use std::sync::Arc;

use super::Object;
use crate::bookkeeping::ONLY_A_DIMENSION;
use crate::volume::ScaleUser;
use h5fs_base::cancel;
use h5fs_base::error::Result;

/// netCDF stores a variable under this prefix if a dimension has its name and it is not that one's coordinate.
const NOT_A_COORDINATE: &[u8] = b"_nc4_non_coord_";

/// What a file says of one axis.
#[derive(Default)]
pub struct Dimension<'a> {
    pub label: Option<Vec<u8>>,
    pub scales: Vec<Object<'a>>,
}

impl Dimension<'_> {
    pub fn name(&self) -> Option<Vec<u8>> {
        self.label.clone().or_else(|| Some(variable_name(self.scales.first()?).to_vec()))
    }
}

/// One for each stored axis. `None` if nothing is said of any.
pub fn dimensions<'a>(dataset: &Object<'a>) -> Result<Option<Vec<Dimension<'a>>>> {
    let mut scales: Vec<Vec<Object>> = (dataset.reader.snapshot.scales(&dataset.found)?.into_iter())
        .map(|scales| scales.into_iter().map(|found| dataset.reader.object(found)).collect())
        .collect();
    if scales.is_empty() {
        // HDF5 attaches no scale to a scale, so netCDF names the dimensions of one by their numbers.
        let numbers = dataset.integers("_Netcdf4Coordinates")?.unwrap_or_default();
        if is_scale(dataset)? {
            scales.push(vec![dataset.clone()]);
        }
        for &number in numbers.iter().take(dataset.array()?.shape().len()).skip(scales.len()) {
            scales.push(Vec::from_iter(numbered(dataset, number)?));
        }
    }
    let labels = dataset.texts("DIMENSION_LABELS")?.unwrap_or_default();
    if scales.iter().all(Vec::is_empty) && labels.iter().all(Vec::is_empty) {
        return Ok(None);
    }
    scales.resize_with(dataset.array()?.shape().len(), Vec::new);
    let label = |axis: usize| labels.get(axis).filter(|label| !label.is_empty()).cloned();
    let dimension = |(axis, scales)| Dimension { label: label(axis), scales };
    Ok(Some(scales.into_iter().enumerate().map(dimension).collect()))
}

/// The dimension with this number, in the variable's group or one above it.
fn numbered<'a>(variable: &Object<'a>, number: i128) -> Result<Option<Object<'a>>> {
    let mut above = variable.parent()?;
    while let Some(group) = above {
        for name in group.names()? {
            cancel::check()?;
            if let Some(it) = group.get(name)?
                && it.integers("_Netcdf4Dimid")?.is_some_and(|numbers| numbers == [number])
                && is_scale(&it)?
            {
                return Ok(Some(it));
            }
        }
        above = group.parent()?;
    }
    Ok(None)
}

pub fn is_scale(object: &Object) -> Result<bool> {
    Ok(object.is_dataset() && object.text("CLASS")?.is_some_and(|class| class == b"DIMENSION_SCALE"))
}

/// Whether a scale is a netCDF dimension without coordinates, so that its values mean nothing.
pub fn is_only_a_dimension(scale: &Object) -> Result<bool> {
    Ok(scale.text("NAME")?.is_some_and(|name| name.starts_with(ONLY_A_DIMENSION)))
}

/// The variable that netCDF shows under this name in a group.
pub fn variable<'a>(group: &Object<'a>, name: &[u8]) -> Result<Option<Object<'a>>> {
    for link in [&[NOT_A_COORDINATE, name].concat(), name] {
        if let Some(dataset) = group.get(link)?.filter(Object::is_dataset)
            && !is_only_a_dimension(&dataset)?
        {
            return Ok(Some(dataset));
        }
    }
    Ok(None)
}

/// A dataset's name as netCDF shows it.
pub fn variable_name<'n>(dataset: &'n Object) -> &'n [u8] {
    netcdf_name(dataset.name())
}

/// A link's name as netCDF shows it.
pub fn netcdf_name(link: &[u8]) -> &[u8] {
    link.strip_prefix(NOT_A_COORDINATE).unwrap_or(link)
}

/// Whether each axis can grow without limit.
pub fn unlimited_axes(dataset: &Object) -> Result<Vec<bool>> {
    let space = dataset.reader.snapshot.dataset(dataset.id())?.space();
    Ok(space.map_or(Vec::new(), |space| space.maxshape.iter().map(Option::is_none).collect()))
}

/// The length of an unlimited dimension, which is that of its longest variable. `None` for a fixed one.
pub fn unlimited_length(scale: &Object) -> Result<Option<u64>> {
    if unlimited_axes(scale)?.first() != Some(&true) {
        return Ok(None);
    }
    let mut length = if is_only_a_dimension(scale)? { 0 } else { scale.array()?.shape()[0] };
    for user in users(scale)?.iter() {
        if let Some(&longer) = user.shape.get(user.axis).filter(|&&extent| extent > length)
            && scale.reader.snapshot.is_attached(user, scale.id())
        {
            length = longer;
        }
    }
    Ok(Some(length))
}

/// Whether all the datasets that have this scale pass a test.
pub fn all_users(scale: &Object, test: impl Fn(&ScaleUser) -> bool) -> Result<bool> {
    Ok(users(scale)?.iter().all(|user| test(user) || !scale.reader.snapshot.is_attached(user, scale.id())))
}

fn users(scale: &Object) -> Result<Arc<[ScaleUser]>> {
    let users = scale.reader.snapshot.scale_users(scale.id())?;
    users.iter().for_each(|user| scale.reader.rests_on(user.id));
    Ok(users)
}
