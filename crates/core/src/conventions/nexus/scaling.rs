//! The corrections that NXdata gives a field: `(FIELD + FIELD_offset) * FIELD_scaling_factor`, and its mask.

use super::{field, is_data, is_one, is_sas_data, names, signal_name};
use crate::conventions::Object;
use crate::conventions::linear::{Linear, Term, number};
use h5fs_base::error::{Error, Result};

/// The scaling of the dataset that a group has under this name.
pub fn of(group: &Object, name: &[u8], dataset: &Object) -> Result<Option<Linear>> {
    if !is_data(group)? {
        let is_log = group.text("NX_class")?.is_some_and(|class| class == b"NXlog" || class == b"NXtextlog");
        let scale = if is_log { own_factor(dataset)? } else { None };
        return Ok(scale.and_then(|scale| Linear { scale, ..Linear::default() }.if_needed()));
    }
    let is_signal =
        signal_name(group)?.map_or_else(|| is_one(dataset, b"signal"), |signal| Ok(signal == name))?;
    let term = |terms: &Object| {
        let shape = dataset.array()?.shape().to_vec();
        Term::of(terms, shape.len().saturating_sub(terms.array()?.shape().len()), &shape)
    };
    // The bare names are deprecated, and are the signal's.
    let correction = |word: &[u8]| {
        for candidate in
            [Some([name, b"_", word].concat()), is_signal.then(|| word.to_vec())].into_iter().flatten()
        {
            if group.reader.snapshot.link(group.id(), &candidate)?.is_some()
                && let terms = group.require(&candidate)?
                && terms.is_dataset()
                && !is_plotted(group, &candidate, &terms, dataset)?
            {
                return term(&terms).map(Some);
            }
        }
        Ok(None)
    };
    // In NXcanSAS, an attribute names the field that holds the factor.
    let scale = match dataset.text("scaling_factor")? {
        Some(named) if is_sas_data(group)? || field(group, &named)?.is_some() => {
            Some(term(&group.require(named)?)?)
        }
        _ => match (correction(b"scaling_factor")?, own_factor(dataset)?) {
            (Some(_), Some(own)) if own.number != 1.0 => {
                return Err(Error::io("both a field and an attribute give a scaling_factor"));
            }
            (of_group, own) => of_group.or(own),
        },
    };
    let shift = correction(b"offset")?.unwrap_or(0.0.into());
    // A mask may be named by the field, as nexusformat does, or by the group, as in NXcanSAS. Files name one even if
    // they have none.
    let of_group = if is_signal { group.text("mask")? } else { None };
    let named = [dataset.text("mask")?, Some([name, b"_mask"].concat()), of_group];
    let mask = named.iter().flatten().find_map(|name| field(group, name).transpose()).transpose()?;
    let mask = mask.filter(|mask| mask.name != name).map(|mask| term(&mask.node)).transpose()?;
    Ok(Linear { mask, shift, scale: scale.unwrap_or(1.0.into()), ..Linear::default() }.if_needed())
}

/// The attribute `scaling_factor`, which NXlog gives its times. They keep it where NXdata links to them.
fn own_factor(field: &Object) -> Result<Option<Term>> {
    let Some(factor) = number(field, "scaling_factor")? else { return Ok(None) };
    if number(field, "offset").is_ok_and(|offset| offset.is_some_and(|offset| offset != 0.0)) {
        return Err(Error::unsupported(
            "the field has the attributes scaling_factor and offset, and NeXus does not say which comes first",
        ));
    }
    Ok(Some(factor.into()))
}

/// Whether a field is a signal or an axis in its own right, as a scanned motor named `x_offset` is.
fn is_plotted(group: &Object, name: &[u8], field: &Object, beside: &Object) -> Result<bool> {
    for (object, attribute) in
        [(group, "signal"), (group, "auxiliary_signals"), (group, "axes"), (beside, "axes")]
    {
        if names(object, attribute)?.is_some_and(|names| names.iter().any(|known| known == name)) {
            return Ok(true);
        }
    }
    Ok(group.has_attribute([name, b"_indices"].concat())?
        || field.has_attribute("axis")?
        || field.has_attribute("signal")?)
}
