//! NumPy's basic indexing as text, and what it selects from a shape.

use std::num::IntErrorKind;

use crate::error::{Result, lossy};
use crate::geometry::Span;
use crate::view::impossible;

/// What becomes of one axis.
#[derive(Clone, Copy)]
pub enum Pick {
    /// One index, and the axis is dropped.
    Index(u64),
    Range(Span),
    /// An axis of length 1 that the array lacks: NumPy's `None`.
    New,
}

/// A pick for each axis of `shape`, with any new axes among them.
pub fn picks(text: &[u8], shape: &[u64]) -> Result<Vec<Pick>> {
    let text = lossy(text);
    let text = text.trim_ascii();
    let mut terms: Vec<&str> =
        text.strip_suffix(',').unwrap_or(text).split(',').map(str::trim_ascii).collect();
    let count = |word| terms.iter().filter(|&&term| term == word).count();
    let (ellipses, given) = (count("..."), terms.len() - count("...") - count("None"));
    if ellipses > 1 {
        return Err(impossible("a slice can have only one `...`"));
    }
    if given > shape.len() {
        return Err(impossible(format!("too many indices: {given} for {} axes", shape.len())));
    }
    if ellipses == 0 {
        terms.push("...");
    }
    let (mut picks, mut axis) = (Vec::new(), 0);
    for term in terms {
        match term {
            "None" => picks.push(Pick::New),
            "..." => {
                let passed = &shape[axis..][..shape.len() - given];
                picks.extend(passed.iter().map(|&extent| Pick::Range(Span::dense(0, extent))));
                axis += passed.len();
            }
            _ => {
                picks.push(pick(term, axis, shape[axis])?);
                axis += 1;
            }
        }
    }
    Ok(picks)
}

fn pick(term: &str, axis: usize, extent: u64) -> Result<Pick> {
    let numbers = term.split(':').map(number).collect::<Result<Vec<_>>>()?;
    let extent = i128::from(extent);
    let from_start = |index: i128| if index < 0 { index + extent } else { index };
    let (start, stop, step) = match numbers[..] {
        [Some(index)] if (0..extent).contains(&from_start(index)) => {
            return Ok(Pick::Index(from_start(index) as u64));
        }
        [Some(_)] => {
            return Err(impossible(format!(
                "index {term} is out of range for axis {axis} of length {extent}"
            )));
        }
        [start, stop] => (start, stop, 1),
        [start, stop, step] => (start, stop, step.unwrap_or(1)),
        _ => return Err(impossible(format!("`{term}` is neither an index nor start:stop:step"))),
    };
    if step < 1 {
        return Err(impossible(format!("the step in `{term}` must be positive")));
    }
    let bound = |given: Option<i128>, default| from_start(given.unwrap_or(default)).clamp(0, extent) as u64;
    let (start, step) = (bound(start, 0), u64::try_from(step).unwrap_or(u64::MAX));
    Ok(Pick::Range(match bound(stop, extent).saturating_sub(start).div_ceil(step) {
        0 => Span::dense(0, 0),
        1 => Span::dense(start, 1),
        count => Span { start, step, count },
    }))
}

fn number(text: &str) -> Result<Option<i128>> {
    match text.trim_ascii() {
        "" | "None" => Ok(None),
        text => text.parse().map(Some).or_else(|error: std::num::ParseIntError| {
            // Overflow is reported before any later character is looked at.
            let digits = text.bytes().skip(1).all(|byte| byte.is_ascii_digit());
            match error.kind() {
                IntErrorKind::PosOverflow if digits => Ok(Some(i128::MAX)),
                IntErrorKind::NegOverflow if digits => Ok(Some(i128::MIN)),
                _ => Err(impossible(format!("`{text}` in a slice is not a whole number"))),
            }
        }),
    }
}
