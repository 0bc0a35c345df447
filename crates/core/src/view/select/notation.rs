//! NumPy's basic indexing as text, and what it selects from a shape.

use std::num::IntErrorKind;
use std::sync::Arc;

use h5fs_base::error::{Error, Result, lossy};
use h5fs_base::geometry::Span;

/// What becomes of one axis.
#[derive(Clone)]
pub enum Indexer {
    /// One index, and the axis is dropped.
    Index(u64),
    Range(Span),
    /// These indices, of which there are at least two, from the last to the first.
    Reversed(Span),
    /// These indices, in this order.
    List(Arc<[u64]>),
    /// An axis of length 1 that the array lacks: NumPy's `None`.
    New,
}

impl Indexer {
    pub fn whole(extent: u64) -> Self {
        Self::Range(Span::dense(0, extent))
    }

    /// The length of the axis that it leaves, if it leaves one.
    pub fn extent(&self) -> Option<u64> {
        match self {
            Self::Index(_) => None,
            Self::Range(span) | Self::Reversed(span) => Some(span.count),
            Self::List(indices) => Some(indices.len() as u64),
            Self::New => Some(1),
        }
    }
}

/// An indexer for each axis of `shape`, with any new axes among them.
pub fn indexers(text: &[u8], shape: &[u64]) -> Result<Vec<Indexer>> {
    let text = lossy(text);
    let text = text.trim_ascii();
    let mut terms: Vec<&str> =
        text.strip_suffix(',').unwrap_or(text).split(',').map(str::trim_ascii).collect();
    let count = |word| terms.iter().filter(|&&term| term == word).count();
    let (ellipses, given) = (count("..."), terms.len() - count("...") - count("None"));
    if ellipses > 1 {
        return Err(Error::unsupported("a slice can have only one `...`"));
    }
    if given > shape.len() {
        return Err(Error::unsupported(format!("too many indices: {given} for {} axes", shape.len())));
    }
    if ellipses == 0 {
        terms.push("...");
    }
    let (mut indexers, mut axis) = (Vec::new(), 0);
    for term in terms {
        match term {
            "None" => indexers.push(Indexer::New),
            "..." => {
                let passed = &shape[axis..][..shape.len() - given];
                indexers.extend(passed.iter().map(|&extent| Indexer::whole(extent)));
                axis += passed.len();
            }
            _ => {
                indexers.push(indexer(term, axis, shape[axis])?);
                axis += 1;
            }
        }
    }
    Ok(indexers)
}

fn indexer(term: &str, axis: usize, extent: u64) -> Result<Indexer> {
    let numbers = term.split(':').map(number).collect::<Result<Vec<_>>>()?;
    let extent = i128::from(extent);
    let from_start = |index: i128| if index < 0 { index + extent } else { index };
    let (start, stop, step) = match numbers[..] {
        [Some(index)] if (0..extent).contains(&from_start(index)) => {
            return Ok(Indexer::Index(from_start(index) as u64));
        }
        [Some(_)] => {
            return Err(Error::unsupported(format!(
                "index {term} is out of range for axis {axis} of length {extent}"
            )));
        }
        [start, stop] => (start, stop, 1),
        [start, stop, step] => (start, stop, step.unwrap_or(1)),
        _ => return Err(Error::unsupported(format!("`{term}` is neither an index nor start:stop:step"))),
    };
    if step == 0 {
        return Err(Error::unsupported(format!("the step in `{term}` cannot be zero")));
    }
    // Going backwards, -1 is the position before the first index.
    let (lowest, highest) = if step > 0 { (0, extent) } else { (-1, extent - 1) };
    let bound =
        |given: Option<i128>, default| given.map_or(default, |at| from_start(at).clamp(lowest, highest));
    let (start, length) = match step > 0 {
        true => (bound(start, 0), bound(stop, extent) - bound(start, 0)),
        false => (bound(start, extent - 1), bound(start, extent - 1) - bound(stop, -1)),
    };
    let stride = u64::try_from(step.unsigned_abs()).unwrap_or(u64::MAX);
    Ok(match (length.max(0) as u64).div_ceil(stride) {
        0 => Indexer::Range(Span::dense(0, 0)),
        1 => Indexer::Range(Span::dense(start as u64, 1)),
        count if step > 0 => Indexer::Range(Span { start: start as u64, step: stride, count }),
        count => Indexer::Reversed(Span { start: start as u64 - (count - 1) * stride, step: stride, count }),
    })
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
                _ => Err(Error::unsupported(format!("`{text}` in a slice is not a whole number"))),
            }
        }),
    }
}
