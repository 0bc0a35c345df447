//! Slices by label: `time=2020-01,lat=35..60`, after any positional indices.

mod numbers;

use std::borrow::Cow;

use jiff::tz::TimeZone;
use percent_encoding::percent_decode;

use super::dates::{PartialDate, date_in, zone_of};
use super::{Axis, AxisTraits, held};
use crate::array::{ElemRef, InMemory};
use crate::view::{self, Indexer};
use h5fs_base::error::{Error, Result, lossy};
use h5fs_base::geometry::Span;
use h5fs_base::model::{Class, Decoded};
use numbers::{by_ascending_number, by_number};

/// Whether the text after an `@` names an axis.
pub fn has_labels(text: &[u8]) -> bool {
    text.contains(&b'=')
}

/// What `text` selects from an array with these axes and this shape.
pub fn select_by_labels(text: &[u8], axes: &[Axis], shape: &[u64]) -> Result<Vec<Indexer>> {
    let terms: Vec<&[u8]> = text.strip_suffix(b",").unwrap_or(text).split(|&byte| byte == b',').collect();
    let (positional, named) =
        terms.split_at(terms.iter().position(|term| has_labels(term)).unwrap_or(terms.len()));
    if named.is_empty() {
        return view::indexers(text, shape);
    }
    let mut indexers =
        view::indexers(&if positional.is_empty() { b"...".to_vec() } else { positional.join(&b',') }, shape)?;
    let mut is_named = vec![false; shape.len()];
    for term in named {
        let equals = memchr::memchr(b'=', term);
        let equals = equals.ok_or_else(|| {
            Error::unsupported(format!("`{}` must come before the axes that are named", lossy(term)))
        })?;
        let (name, value) = (term[..equals].trim_ascii(), &term[equals + 1..]);
        let (number, axis) = find_axis(name, axes)?;
        let indexer = indexers.iter_mut().filter(|indexer| !matches!(indexer, Indexer::New)).nth(number);
        let is_whole =
            |indexer: &&mut Indexer| matches!(indexer, Indexer::Range(span) if span.count == shape[number]);
        let indexer = indexer.filter(is_whole).filter(|_| !std::mem::replace(&mut is_named[number], true));
        let indexer = indexer
            .ok_or_else(|| Error::unsupported(format!("axis {} is selected from twice", lossy(name))))?;
        *indexer = along(&axis, shape[number], value).map_err(|error| error.about(lossy(term)))?;
    }
    Ok(indexers)
}

/// The number of the axis that has this name, and the axis. By the name of a further coordinate, it has only that.
fn find_axis(name: &[u8], axes: &[Axis]) -> Result<(usize, Axis)> {
    let mut named: Vec<_> = axes.iter().cloned().enumerate().collect();
    for (number, axis) in &mut named {
        axis.name.get_or_insert_with(|| format!("dim_{number}").into());
    }
    for (number, axis) in axes.iter().enumerate() {
        for (name, labels) in axis.further_names.iter().zip(axis.labels.iter().skip(1)) {
            let (name, labels) = (Some(name.clone()), vec![labels.clone()]);
            named.push((number, Axis { name, labels, ..Axis::default() }));
        }
    }
    let find = |name: &[u8]| named.iter().find(|(_, axis)| axis.name.as_deref() == Some(name)).cloned();
    find(name).or_else(|| find(&unescaped(name))).ok_or_else(|| {
        let known: Vec<_> = named.iter().flat_map(|(_, axis)| &axis.name).map(|name| lossy(name)).collect();
        Error::unsupported(format!("there is no axis {}; the axes are: {}", lossy(name), known.join(", ")))
    })
}

/// An axis without labels has its indices as coordinates. What its coordinate lacks is looked for among its further
/// labels, but only as text: an angle that is out of range may well be near some energy.
fn along(axis: &Axis, extent: u64, value: &[u8]) -> Result<Indexer> {
    axis.fault.clone().map_or(Ok(()), Err)?;
    let Some((first, further)) = axis.labels.split_first() else { return by_index(extent, value) };
    if axis.numbers.are_ascending {
        return by_ascending_number(first, value);
    }
    let first = held(first)?;
    let error = match among(&first, value, axis.numbers) {
        Err(error) if error.is_absent() && !has_text(&first, value)? => error,
        outcome => return outcome,
    };
    for labels in further {
        let labels = held(labels)?;
        if has_text(&labels, value)? {
            return among(&labels, value, AxisTraits::default());
        }
    }
    Err(error)
}

/// Whether the labels are text, and include what was typed or each end of that range.
fn has_text(labels: &InMemory, typed: &[u8]) -> Result<bool> {
    let zone = zone_of(&labels.datatype, typed)?;
    let has = |typed: &[u8]| {
        let wanted = [typed, &unescaped(typed)];
        labels
            .iter()
            .any(|element| matches!(label(labels, element, &zone), Label::Text(it) if wanted.contains(&it)))
    };
    Ok(has(typed) || ends(typed).is_some_and(|ends| ends.into_iter().flatten().all(has)))
}

/// A name cannot hold every label as it is: `,` and `/` have to be written `%2C` and `%2F`.
fn unescaped(text: &[u8]) -> Cow<'_, [u8]> {
    percent_decode(text).into()
}

/// The ends of `A..B`, either of which may be absent.
fn ends(value: &[u8]) -> Option<[Option<&[u8]>; 2]> {
    let at = memchr::memmem::find(value, b"..")?;
    Some([&value[..at], &value[at + 2..]].map(|end| Some(end.trim_ascii()).filter(|end| !end.is_empty())))
}

fn by_index(extent: u64, value: &[u8]) -> Result<Indexer> {
    let index = |text: &[u8]| {
        let index = lossy(text).trim().parse::<u64>();
        index.map_err(|_| Error::unsupported("the axis has no coordinates, so it takes indices"))
    };
    let Some([low, high]) = ends(value) else {
        let at = Some(index(value)?).filter(|&at| at < extent);
        return at
            .map(Indexer::Index)
            .ok_or_else(|| Error::unsupported(format!("the axis has {extent} indices")));
    };
    let (low, high) = (low.map_or(Ok(0), index)?, high.map_or(Ok(u64::MAX), index)?);
    let (start, end) = (low.min(high).min(extent), low.max(high).saturating_add(1).min(extent));
    Ok(Indexer::Range(Span::dense(if start < end { start } else { 0 }, end - start)))
}

/// One label, in a form that can be compared.
#[derive(Clone, Copy)]
enum Label<'a> {
    Missing,
    Integer(i128),
    /// With the bytes of its type.
    Float(f64, usize),
    Text(&'a [u8]),
    Instant(PartialDate),
}

fn label<'a>(labels: &'a InMemory, element: &'a [u8], zone: &TimeZone) -> Label<'a> {
    let present = view::present(&labels.datatype, element, &labels.elements.heap);
    let Some(ElemRef { datatype, bytes: element, heap }) = present else { return Label::Missing };
    let ticks = || view::integer(element, true) as i64;
    match &datatype.class {
        Class::Decoded(Decoded::Instant { unit, .. }) => {
            date_in(zone, ticks(), *unit).map_or(Label::Missing, Label::Instant)
        }
        // In seconds.
        Class::Decoded(Decoded::Duration { unit }) => {
            Label::Float(ticks() as f64 / unit.per_second() as f64, 8)
        }
        Class::Float { .. } => match view::to_f64(element) {
            number if number.is_nan() => Label::Missing,
            number => Label::Float(number, datatype.size),
        },
        _ => (view::string(datatype, element, heap)
            .or_else(|| view::enum_name(datatype, element))
            .map(Label::Text))
        .or_else(|| super::integer(datatype, element).map(Label::Integer))
        .unwrap_or(Label::Missing),
    }
}

fn among(labels: &InMemory, typed: &[u8], mut traits: AxisTraits) -> Result<Indexer> {
    // No number or date has a `%` of its own.
    let value = &*unescaped(typed);
    let zone = zone_of(&labels.datatype, value)?;
    let all = labels.iter().map(|element| label(labels, element, &zone));
    match all.clone().find(|label| !matches!(label, Label::Missing)) {
        None | Some(Label::Missing) => Err(Error::unsupported("the axis has no coordinates to select by")),
        Some(first @ (Label::Integer(_) | Label::Float(..))) => {
            traits.are_integers |= matches!(first, Label::Integer(_));
            by_number(all, value, traits)
        }
        Some(Label::Instant(_)) => {
            by_date(all.map(|label| if let Label::Instant(date) = label { Some(date) } else { None }), value)
        }
        Some(Label::Text(first)) => {
            let texts = all.map(|label| if let Label::Text(text) = label { Some(text) } else { None });
            // Dates of other calendars are text.
            match first.contains(&b'T') && PartialDate::parse(first).is_some() {
                true => by_date(texts.map(|text| PartialDate::parse(text?)), value),
                false => by_text(texts, typed),
            }
        }
    }
}

/// The indices that match, which have to be evenly spaced to make a slice.
fn run(matches: impl Iterator<Item = bool>) -> Result<Span> {
    let mut span = Span::dense(0, 0);
    for (index, _) in (0u64..).zip(matches).filter(|(_, matches)| *matches) {
        match span.count {
            0 => span.start = index,
            1 => span.step = index - span.start,
            count if span.at(count) != index => {
                return Err(Error::unsupported(
                    "the coordinates are not in order, and those that match are scattered",
                ));
            }
            _ => {}
        }
        span.count += 1;
    }
    Ok(span)
}

fn by_text<'a>(labels: impl Iterator<Item = Option<&'a [u8]>> + Clone, value: &[u8]) -> Result<Indexer> {
    let exactly = |wanted: &[u8]| -> Vec<u64> {
        (0..).zip(labels.clone()).filter(|(_, label)| *label == Some(wanted)).map(|(at, _)| at).collect()
    };
    let positions = |wanted: &[u8]| match exactly(wanted) {
        positions if positions.is_empty() && wanted.contains(&b'%') => exactly(&unescaped(wanted)),
        positions => positions,
    };
    let position = |wanted: &[u8]| match positions(wanted)[..] {
        [only] => Ok(only),
        [] => Err(Error::unsupported(format!("there is no label {}", lossy(wanted)))),
        ref several => Err(ambiguous(&lossy(wanted), several)),
    };
    // A label may itself contain `..`, so the text is a range only if no label equals it.
    let Some([first, last]) = ends(value).filter(|_| positions(value).is_empty()) else {
        return position(value).map(Indexer::Index);
    };
    let first = first.map_or(Ok(0), position)?;
    let last = last.map_or(Ok(labels.clone().count() as u64 - 1), position)?;
    Ok(Indexer::Range(Span::dense(first.min(last), first.abs_diff(last) + 1)))
}

fn ambiguous(label: &str, indices: &[u64]) -> Error {
    Error::unsupported(format!("{label} is the label of each of the indices {indices:?}"))
}

fn by_date(labels: impl Iterator<Item = Option<PartialDate>>, value: &[u8]) -> Result<Indexer> {
    let parse = |text: &[u8]| {
        PartialDate::parse(text).ok_or_else(|| {
            Error::unsupported(format!("{} is not a date such as 2020-01 or 2020-01-15T06:30", lossy(text)))
        })
    };
    let Some([first, last]) = ends(value) else {
        let date = parse(value)?;
        return match run(labels.map(|label| label.is_some_and(|label| date.compare(&label).is_eq())))? {
            Span { count: 0, .. } => Err(Error::unsupported("no coordinate lies in it")),
            Span { count: 1, start, .. } => Ok(Indexer::Index(start)),
            span => Ok(Indexer::Range(span)),
        };
    };
    let (first, last) = match (first.map(parse).transpose()?, last.map(parse).transpose()?) {
        (Some(first), Some(last)) if last.compare(&first).is_gt() => (Some(last), Some(first)),
        ends => ends,
    };
    let is_within = |label: PartialDate| {
        first.is_none_or(|first| first.compare(&label).is_ge())
            && last.is_none_or(|last| last.compare(&label).is_le())
    };
    run(labels.map(|label| label.is_some_and(is_within))).map(Indexer::Range)
}
