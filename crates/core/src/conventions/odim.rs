//! ODIM_H5, EUMETNET OPERA's model for weather radar: `offset + gain * data`, with two codes for no value.
//!
//! Each array is the dataset `data` of a group `dataN` or `qualityN`. Its attributes are in the groups named `what`
//! beside it and above it, and for each attribute the nearest counts.

use super::cf::numbers_in;
use super::linear::{Linear, number};
use super::{Convention, Object};
use h5fs_base::error::{Error, Result};

pub struct Odim;

impl Convention for Odim {
    fn name(&self) -> &'static str {
        "ODIM"
    }

    fn scaling(&self, dataset: &Object) -> Result<Option<Linear>> {
        if !dataset.is_called(b"data") {
            return Ok(None);
        }
        let Some(whats) = dataset.ask_groups(|group, _| whats(group))? else { return Ok(None) };
        let nearest = |name| {
            let mut holders = whats.iter().map(|what| Ok(what.has_attribute(name)?.then_some(what)));
            holders.find_map(Result::transpose).transpose()
        };
        let factor = |name| nearest(name)?.map_or(Ok(None), |what| number(what, name));
        let mut fills = Vec::new();
        for name in ["nodata", "undetect"] {
            let Some(what) = nearest(name)? else { continue };
            let codes = what.attribute(name)?.as_ref().and_then(numbers_in).ok_or_else(|| {
                Error::io(format!("the attribute {name} of {} is not a number", what.found.path_text()))
            })?;
            fills.extend(codes.iter().map(|code| code.as_f64()));
        }
        let (gain, offset) = (factor("gain")?.unwrap_or(1.0), factor("offset")?.unwrap_or(0.0));
        Ok(Linear { fills, scale: gain.into(), offset: offset.into(), ..Linear::default() }.if_needed())
    }
}

/// The `what` groups that describe a group's `data`, the nearest first. `None` for a group of another kind.
fn whats<'a>(group: &Object<'a>) -> Result<Option<Vec<Object<'a>>>> {
    let is_numbered = |stem: &[u8]| {
        group.name().strip_prefix(stem).is_some_and(|it| !it.is_empty() && it.iter().all(u8::is_ascii_digit))
    };
    // What lies above a quality field describes the measured quantity, whose scale and codes are not the field's.
    let inherits = !is_numbered(b"quality");
    // Some writers leave out the level `dataN`.
    if inherits && !is_numbered(b"data") && !is_numbered(b"dataset") {
        return Ok(None);
    }
    let mut whats = Vec::new();
    let mut above = Some(group.clone());
    while let Some(group) = above {
        whats.extend(group.get("what")?.filter(Object::is_group));
        above = if inherits { group.parent()? } else { None };
    }
    Ok(Some(whats))
}
