//! Selecting by a number, or by a range of numbers.

use std::cmp::Ordering;

use super::{Label, ambiguous, ends, run};
use crate::array::Keep;
use crate::conventions::{AxisTraits, Shared};
use crate::view::{Indexer, to_f64};
use h5fs_base::error::{Error, Result, lossy};
use h5fs_base::geometry::Span;

/// Degrees in a turn.
const TURN: f64 = 360.0;

/// The labels of an axis, which are gone through several times.
pub trait Labels<'a>: Iterator<Item = Label<'a>> + Clone {}
impl<'a, I: Iterator<Item = Label<'a>> + Clone> Labels<'a> for I {}

/// A number as it was typed.
#[derive(Clone, Copy)]
struct Number {
    whole: Option<i128>,
    float: f64,
}

impl Number {
    fn parse(text: &[u8]) -> Result<Self> {
        let text = lossy(text.trim_ascii());
        let float = text.parse().ok().filter(|float: &f64| !float.is_nan());
        let float = float.ok_or_else(|| Error::unsupported(format!("{text} is not a number")))?;
        Ok(Self { whole: text.parse().ok(), float })
    }

    /// How far `label` is above this number. Large integers stay exact, and 35.1 equals the `float32` that
    /// prints as 35.1.
    fn distance_to(self, label: Label) -> Option<f64> {
        match (label, self.whole) {
            (Label::Integer(label), Some(whole)) => Some(label.saturating_sub(whole) as f64),
            (Label::Integer(label), None) => Some(label as f64 - self.float),
            (Label::Float(label, 4), _) if label as f32 == self.float as f32 => Some(0.0),
            (Label::Float(label, _), _) => Some(if label == self.float { 0.0 } else { label - self.float }),
            _ => None,
        }
    }
}

impl Label<'_> {
    fn number(self) -> Option<f64> {
        Number { whole: None, float: 0.0 }.distance_to(self)
    }

    /// How far off a longitude may be through the rounding of its type, and of adding a turn.
    fn rounding(self) -> f64 {
        match self {
            Self::Float(label, 4) => label.abs() * f64::from(f32::EPSILON) + 1e-10,
            _ => 1e-10,
        }
    }

    fn text(self) -> String {
        match self {
            Self::Integer(label) => label.to_string(),
            Self::Float(label, 4) => (label as f32).to_string(),
            _ => self.number().unwrap_or(f64::NAN).to_string(),
        }
    }
}

/// The ends of a range, as they were typed. `None` for one value.
fn range(value: &[u8]) -> Result<Option<[Option<Number>; 2]>> {
    let Some([low, high]) = ends(value) else { return Ok(None) };
    Ok(Some([low.map(Number::parse).transpose()?, high.map(Number::parse).transpose()?]))
}

fn in_order(ends: [Option<Number>; 2]) -> [Option<Number>; 2] {
    match ends {
        [Some(low), Some(high)] if low.float > high.float => [Some(high), Some(low)],
        ends => ends,
    }
}

pub fn by_number<'a>(labels: impl Labels<'a>, value: &[u8], traits: AxisTraits) -> Result<Indexer> {
    let [low, high] = match range(value)? {
        None => return nearest(labels, Number::parse(value)?, traits).map(Indexer::Index),
        Some([Some(west), Some(east)]) if traits.are_longitudes && (east.float - west.float).is_finite() => {
            return Ok(band(labels, west.float, east.float));
        }
        Some(ends) => in_order(ends),
    };
    let is_within = |label| {
        let distance = |end: Number| end.distance_to(label);
        let is_beyond = |end: Option<Number>, side| {
            end.map(distance).is_some_and(|it| it.is_none_or(|it| it.total_cmp(&0.0) == side && it != 0.0))
        };
        !matches!(label, Label::Missing)
            && !is_beyond(low, Ordering::Less)
            && !is_beyond(high, Ordering::Greater)
    };
    run(labels.map(is_within)).map(Indexer::Range)
}

/// As [`by_number`], for doubles that only rise. It reads few of them, so they may be more than fit in memory.
pub fn by_ascending_number(labels: &Shared, value: &[u8]) -> Result<Indexer> {
    let extent = labels.shape()[0];
    let read = |span: Span| -> Result<Vec<f64>> {
        let elements = labels.elements(&[span].into_iter().collect(), Keep::All)?;
        Ok(elements.bytes.chunks_exact(labels.datatype().size).map(to_f64).collect())
    };
    let count_while = |holds: &dyn Fn(f64) -> bool| {
        let (mut low, mut high) = (0, extent);
        while low < high {
            let middle = low.midpoint(high);
            (low, high) =
                if holds(read(Span::dense(middle, 1))?[0]) { (middle + 1, high) } else { (low, middle) };
        }
        Ok::<_, Error>(low)
    };
    if let Some([low, high]) = range(value)?.map(in_order) {
        let start = count_while(&|label| low.is_some_and(|low| label < low.float))?;
        let end = count_while(&|label| high.is_none_or(|high| label <= high.float))?;
        return Ok(Indexer::Range(Span::dense(if start < end { start } else { 0 }, end - start)));
    }
    let wanted = Number::parse(value)?;
    let start = count_while(&|label| label < wanted.float)?.saturating_sub(2);
    let around = read(Span::dense(start, (extent - start).min(4)))?;
    let at = nearest(around.iter().map(|&label| Label::Float(label, 8)), wanted, AxisTraits::default())?;
    Ok(Indexer::Index(start + at))
}

/// The longitudes from `west` eastwards to `east`, in that order. More than a turn is all of them, from the least.
fn band<'a>(labels: impl Labels<'a>, west: f64, east: f64) -> Indexer {
    let width = if east >= west { east - west } else { (east - west).rem_euclid(TURN) };
    let longitudes = || {
        (0u64..).zip(labels.clone()).filter_map(|(at, label)| Some((at, label.number()?, label.rounding())))
    };
    let is_as_typed = |(_, longitude, rounding): (u64, f64, f64)| {
        (-rounding..=width + rounding).contains(&(longitude - west))
    };
    let mut inside: Vec<(f64, u64)> = Vec::new();
    for it @ (at, longitude, rounding) in longitudes() {
        let along = if is_as_typed(it) || width > TURN {
            longitude - west
        } else {
            (longitude - west + rounding).rem_euclid(TURN) - rounding
        };
        inside.extend((along <= width + rounding || width > TURN).then_some((along, at)));
    }
    // A grid from 0 to 360 has its seam twice, and a band that crosses it takes it once.
    let by_longitude = |a: &(u64, f64, f64), b: &(u64, f64, f64)| a.1.total_cmp(&b.1);
    if let (Some(first), Some(last)) = (longitudes().min_by(by_longitude), longitudes().max_by(by_longitude))
        && (last.1 - first.1 - TURN).abs() <= first.2 + last.2
        && width <= TURN
        && let Some(repeat) = [last, first].into_iter().find(|end| !is_as_typed(*end))
    {
        inside.retain(|(_, at)| *at != repeat.0);
    }
    inside.sort_by(|a, b| a.0.total_cmp(&b.0));
    let indices: Vec<u64> = inside.into_iter().map(|(_, at)| at).collect();
    match indices.windows(2).all(|pair| pair[0] + 1 == pair[1]) {
        true => Indexer::Range(Span::dense(indices.first().copied().unwrap_or(0), indices.len() as u64)),
        false => Indexer::List(indices.into()),
    }
}

/// A label, and its distance from the wanted number.
#[derive(Clone, Copy)]
struct Candidate<'a> {
    at: u64,
    label: Label<'a>,
    /// How far above the number it is. For a longitude that is the shorter way round.
    distance: f64,
    /// The same without going round.
    direct: f64,
}

fn nearest<'a>(labels: impl Labels<'a>, wanted: Number, traits: AxisTraits) -> Result<u64> {
    let are_cyclic = traits.are_longitudes && wanted.float.is_finite();
    let candidate = |(at, label): (u64, Label<'a>)| {
        let direct = wanted.distance_to(label)?;
        let distance = match direct - TURN * (direct / TURN).round() {
            _ if !are_cyclic || direct.abs() <= TURN / 2.0 => direct,
            around if around.abs() <= label.rounding() => 0.0,
            around => around,
        };
        Some(Candidate { at, label, distance, direct })
    };
    let candidates = || (0u64..).zip(labels.clone()).filter_map(candidate);
    // Of two that are equally near, the greater, as in pandas and xarray.
    let nearer = |a: &Candidate, b: &Candidate| {
        (a.distance.abs().total_cmp(&b.distance.abs()))
            .then(b.distance.total_cmp(&a.distance))
            .then(a.direct.abs().total_cmp(&b.direct.abs()))
    };
    let best =
        candidates().min_by(nearer).ok_or_else(|| Error::unsupported("the axis has no coordinates"))?;

    if let Some(whole) = wanted.whole.filter(|_| traits.are_integers && best.distance != 0.0) {
        let on_side = |is_above| candidates().filter(|it| (it.distance > 0.0) == is_above).min_by(nearer);
        let neighbours: Vec<_> =
            [false, true].into_iter().filter_map(on_side).map(|it| it.label.text()).collect();
        let verb = if neighbours.len() == 1 { "is" } else { "are" };
        return Err(Error::unsupported(format!(
            "there is no label {whole}; the nearest {verb} {}",
            neighbours.join(" and ")
        )));
    }
    let is_outside = match are_cyclic {
        true => is_outside_longitudes(candidates().map(|it| it.distance)),
        false => candidates().all(|it| (it.distance > 0.0) == (best.distance > 0.0)),
    };
    if is_outside && best.distance != 0.0 {
        let next = candidates().filter(|it| it.distance != best.distance).min_by(nearer);
        let step = next.map_or(0.0, |next| (next.distance - best.distance).abs());
        // Exactly half a step is within, however the step was rounded.
        if best.distance.abs() > step / 2.0 * (1.0 + 1e-6) || best.distance.is_infinite() {
            let end = best.label.text();
            return Err(Error::unsupported(format!(
                "it is more than half a step outside the coordinates, which end at {end}"
            )));
        }
    }
    let same: Vec<u64> =
        candidates().filter(|it| it.direct == best.direct).map(|it| it.at).take(20).collect();
    if same.len() > 1 { Err(ambiguous(&best.label.text(), &same)) } else { Ok(best.at) }
}

/// Whether a longitude is outside the axis, given its distance to each label. It is if it falls in
/// a gap that is clearly wider than any other.
fn is_outside_longitudes(distances: impl Iterator<Item = f64>) -> bool {
    let mut eastward: Vec<f64> = distances.map(|distance| distance.rem_euclid(TURN)).collect();
    eastward.sort_by(f64::total_cmp);
    let widest_other = eastward.windows(2).map(|pair| pair[1] - pair[0]).fold(0.0, f64::max);
    let around = eastward.first().zip(eastward.last()).map_or(TURN, |(first, last)| first + TURN - last);
    around > 1.5 * widest_other
}
