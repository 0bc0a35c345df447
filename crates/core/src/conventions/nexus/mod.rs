//! NeXus: an NXdata group is its signal, with named axes, and its table adds errors and auxiliary signals.
//!
//! The group's attributes say which field is which or, in files from before 2014, the fields' own do. An entry
//! or a root decodes as the NXdata group that its `default` attribute leads to.

mod layout;
mod scaling;

use super::linear::Linear;
use super::{Axis, Columns, Convention, Object, Shared, long_form, texts};
use crate::view::{Indexer, full_shape, select};
use h5fs_base::cancel;
use h5fs_base::error::{Error, Result, lossy};
use layout::PlotLayout;

/// The most `default` attributes that are followed one after another, which ends a cycle.
const MAX_CHAIN: usize = 8;
/// The most links of an NXdata group whose fields are searched for attributes.
const MAX_SEARCHED: u64 = 1000;

pub struct Nexus;

impl Convention for Nexus {
    fn name(&self) -> &'static str {
        "NeXus"
    }

    fn decode(&self, object: &Object) -> Result<Option<Shared>> {
        Plot::of(object)?.map(|plot| plot.signal_values(&plot.signal, plot.complete_rows()?)).transpose()
    }

    fn scaling(&self, dataset: &Object) -> Result<Option<Linear>> {
        dataset.ask_groups(|group, name| scaling::of(group, name, dataset))
    }

    fn axes(&self, object: &Object) -> Result<Option<Vec<Axis>>> {
        let plot = if object.is_dataset() { Plot::around(object)? } else { Plot::of(object)? };
        let Some(plot) = plot else { return Ok(None) };
        // A dataset keeps all its rows.
        let axes = plot.layout(if object.is_group() { plot.complete_rows()? } else { None })?.axes;
        // A dataset of which NeXus says nothing may still have dimension scales.
        Ok((object.is_group() || axes.iter().any(|axis| axis.name.is_some())).then_some(axes))
    }

    fn table(&self, group: &Object) -> Result<Option<Shared>> {
        let Some(plot) = Plot::of(group)? else { return Ok(None) };
        let PlotLayout { axes, columns, .. } = plot.whole_layout()?;
        long_form(&axes, columns, group.reader.engine).map(Some)
    }

    fn holds_more(&self, group: &Object) -> Result<bool> {
        Ok(data_group(group)?.is_some())
    }
}

pub fn columns(group: &Object) -> Result<Option<Columns>> {
    Plot::of(group)?.map(|plot| Ok(plot.whole_layout()?.columns)).transpose()
}

/// A dataset under the name that the group gives it, which is often that of a link.
#[derive(Clone)]
struct Field<'a> {
    name: Vec<u8>,
    node: Object<'a>,
}

/// An NXdata group that has a signal.
struct Plot<'a> {
    group: Object<'a>,
    signal: Field<'a>,
}

fn is_data(group: &Object) -> Result<bool> {
    Ok(group.text("NX_class")?.is_some_and(|class| class == b"NXdata") || is_sas_data(group)?)
}

/// Whether the group is the NXdata of NXcanSAS.
fn is_sas_data(group: &Object) -> Result<bool> {
    Ok(group.text("canSAS_class")?.is_some_and(|class| class == b"SASdata"))
}

/// The name of the signal, if the group gives it.
fn signal_name(group: &Object) -> Result<Option<Vec<u8>>> {
    Ok(group.text("signal")?.or(is_sas_data(group)?.then(|| b"I".to_vec())))
}

/// The group itself if it is NXdata, or the one that it names as its default.
fn data_group<'a>(group: &Object<'a>) -> Result<Option<Object<'a>>> {
    let mut group = group.clone();
    for _ in 0..MAX_CHAIN {
        if !group.is_group() {
            break;
        }
        if is_data(&group)? {
            return Ok(Some(group));
        }
        let Some(next) = group.text("default")?.and_then(|name| group.get(name).ok()?) else { break };
        group = next;
    }
    Ok(None)
}

fn field<'a>(group: &Object<'a>, name: &[u8]) -> Result<Option<Field<'a>>> {
    Ok(group.get(name)?.filter(Object::is_dataset).map(|node| Field { name: name.to_vec(), node }))
}

/// The group's fields that can be opened. A link to a detector's file often cannot.
fn fields<'a>(group: &Object<'a>) -> Result<Vec<Field<'a>>> {
    if group.reader.snapshot.group(group.id())?.link_count()? > MAX_SEARCHED {
        return Ok(Vec::new());
    }
    let fields = group.names()?.iter().filter_map(|name| field(group, name).ok()?).collect();
    cancel::check().map(|()| fields)
}

/// An attribute's names, which may be an array or one string such as `x:y` or `[x, y]`.
fn names(object: &Object, attribute: &str) -> Result<Option<Vec<Vec<u8>>>> {
    let Some(names) = object.texts(attribute)? else { return Ok(None) };
    Ok(Some(match &names[..] {
        [one] if !object.is_group() || !object.get(one).is_ok_and(|found| found.is_some()) => words(one),
        _ => names.iter().map(|name| name.trim_ascii().to_vec()).collect(),
    }))
}

fn words(text: &[u8]) -> Vec<Vec<u8>> {
    text.split(|byte| b",:; []()'\"".contains(byte)).filter(|word| !word.is_empty()).map(Vec::from).collect()
}

/// An attribute's counts, which old files hold as text.
fn counts(object: &Object, attribute: &[u8]) -> Result<Option<Vec<usize>>> {
    let Some(value) = object.attribute(attribute)? else { return Ok(None) };
    Ok(match texts(&value) {
        Some(texts) => {
            texts.iter().flat_map(|text| words(text)).map(|word| lossy(&word).parse().ok()).collect()
        }
        None => super::counts(&value),
    })
}

fn is_one(object: &Object, attribute: &[u8]) -> Result<bool> {
    Ok(counts(object, attribute)?.is_some_and(|counts| counts == [1]))
}

impl<'a> Plot<'a> {
    fn of(object: &Object<'a>) -> Result<Option<Self>> {
        let Some(group) = data_group(object)? else { return Ok(None) };
        let named = signal_name(&group)?;
        if let Some(signal) = named.as_ref().map(|name| field(&group, name)).transpose()?.flatten() {
            return Ok(Some(Self { group, signal }));
        }
        let fields = fields(&group)?;
        let is_alone = named.is_none() && fields.len() == 1 && group.names()?.len() == 1;
        for signal in fields {
            if is_alone || is_one(&signal.node, b"signal")? {
                return Ok(Some(Self { group, signal }));
            }
        }
        // A missing signal is an error for the NXdata group itself, but not for an entry that only names it
        // as its default.
        named.filter(|_| group.id() == object.id()).map_or(Ok(None), |name| {
            Err(Error::io(format!("the signal of {}, {}, is missing", group.found.path_text(), lossy(&name))))
        })
    }

    /// The group whose signal, errors or auxiliary signal a dataset is.
    fn around(dataset: &Object<'a>) -> Result<Option<Self>> {
        dataset.ask_groups(|group, _| {
            if !is_data(group)? {
                return Ok(None);
            }
            // A fault in the group does not keep this dataset from being read.
            let Ok(Some(plot)) = Self::of(group) else { return cancel::check().map(|()| None) };
            let is_signal = plot.signals()?.iter().any(|field| field.node.id() == dataset.id());
            Ok((is_signal && dataset.decoded()?.shape() == plot.signal.node.decoded()?.shape())
                .then_some(plot))
        })
    }

    /// The stored length of a field's first axis, and its maximum. `None` for a scalar.
    fn rows(&self, field: &Field) -> Result<Option<(u64, u64)>> {
        let space = self.group.reader.snapshot.dataset(field.node.id())?.space();
        Ok(space.and_then(|space| Some((*space.shape.first()?, space.maxshape.first()?.unwrap_or(u64::MAX)))))
    }

    /// Whether a field along the first axis has a row for each point of a scan, and so may be ahead of the signal or
    /// behind it. The signal of a scan can grow.
    fn is_scanned(&self, field: &Field) -> Result<bool> {
        let both = self.rows(&self.signal)?.zip(self.rows(field)?);
        let Some(((points, most_points), (rows, most_rows))) = both else { return Ok(false) };
        let is_running = || Ok(self.group.reader.snapshot.origin(self.signal.node.id())?.is_growing);
        match rows.checked_sub(points) {
            None => Ok(most_rows >= points),
            Some(0) => Ok(true),
            _ if most_points < rows => Ok(false),
            // One more may be the last bin edge, in a field that cannot grow.
            Some(1) if most_rows == rows && most_points > rows => is_running(),
            _ => Ok(true),
        }
    }

    /// How many points of a scan every field has. It is fewer than the signal's while one is being stored, and after
    /// an abort. `None` if the signal has no more.
    fn complete_rows(&self) -> Result<Option<u64>> {
        let Some((points, _)) = self.rows(&self.signal)? else { return Ok(None) };
        let coordinates = self.coordinates(self.signal.node.values()?.shape())?.into_iter();
        let along = coordinates.filter(|(_, places)| places.first() == Some(&0)).map(|(field, _)| field);
        let mut complete = points;
        let mut fields = self.signals()?;
        for field in along {
            fields.extend(self.errors(&field)?);
            fields.push(field);
        }
        for field in fields {
            if let Some((rows, _)) = self.rows(&field)?.filter(|&(rows, _)| rows < complete)
                && self.is_scanned(&field)?
            {
                complete = rows;
            }
        }
        Ok((complete < points).then_some(complete))
    }

    /// A coordinate's decoded values. If it belongs to a scan, there are at most `rows` along the first axis.
    fn values(&self, field: &Field, rows: Option<u64>) -> Result<Shared> {
        self.first_rows(field, field.node.decoded()?, rows)
    }

    /// The same for a signal or its errors, which may be wanted as they are stored.
    fn signal_values(&self, field: &Field, rows: Option<u64>) -> Result<Shared> {
        self.first_rows(field, field.node.values()?, rows)
    }

    fn first_rows(&self, field: &Field, values: Shared, rows: Option<u64>) -> Result<Shared> {
        let is_longer = |rows: &u64| values.shape().first().is_some_and(|length| length > rows);
        let Some(rows) = rows.filter(is_longer) else { return Ok(values) };
        if !self.is_scanned(field)? {
            return Ok(values);
        }
        let mut indexers: Vec<_> = full_shape(&*values).into_iter().map(Indexer::whole).collect();
        indexers[0] = Indexer::whole(rows);
        Ok(select(values, indexers))
    }

    /// The signal and then the auxiliary ones, each followed by its errors.
    fn signals(&self) -> Result<Vec<Field<'a>>> {
        let mut signals = vec![self.signal.clone()];
        for name in names(&self.group, "auxiliary_signals")?.unwrap_or_default() {
            signals.extend(field(&self.group, &name)?);
        }
        for field in fields(&self.group)? {
            if counts(&field.node, b"signal")?.is_some_and(|rank| matches!(rank[..], [rank] if rank > 1)) {
                signals.push(field);
            }
        }
        let mut all: Vec<Field> = Vec::new();
        for signal in signals {
            let mut errors = self.errors(&signal)?;
            if errors.is_empty() && all.is_empty() {
                errors.extend(field(&self.group, b"errors")?);
            }
            for field in [signal].into_iter().chain(errors) {
                if all.iter().all(|known| known.name != field.name) {
                    all.push(field);
                }
            }
        }
        Ok(all)
    }

    /// The fields that hold a field's uncertainties and, in NXcanSAS, its resolutions.
    fn errors(&self, of: &Field) -> Result<Vec<Field<'a>>> {
        let mut all = vec![[&of.name[..], b"_errors"].concat()];
        for attribute in ["uncertainties", "uncertainty", "resolutions"] {
            let named = of.node.texts(attribute)?.unwrap_or_default();
            // A name may have a space in it, or several may be in one string.
            all.extend(named.iter().flat_map(|name| [vec![name.clone()], words(name)].concat()));
            all.extend(names(&self.group, &format!("{}_{attribute}", lossy(&of.name)))?.unwrap_or_default());
        }
        let mut errors: Vec<Field> = Vec::new();
        for name in all {
            if !name.is_empty() && errors.iter().all(|known| known.name != name) {
                errors.extend(field(&self.group, &name)?);
            }
        }
        Ok(errors)
    }

    /// The names of the default axes, one for each axis of the signal.
    fn listed_axes(&self) -> Result<Option<Vec<Vec<u8>>>> {
        let of_signal = format!("{}_axes", lossy(&self.signal.name));
        let places = [(&self.group, "axes"), (&self.group, &of_signal), (&self.signal.node, "axes")];
        places.into_iter().find_map(|(object, attribute)| names(object, attribute).transpose()).transpose()
    }

    /// Each field of coordinates with the axes that it may lie along, the default ones first.
    fn coordinates(&self, shape: &[u64]) -> Result<Vec<(Field<'a>, Vec<usize>)>> {
        let Some(listed) = self.listed_axes()? else {
            return Ok([self.numbered(shape)?, self.indexed(&[])?].concat());
        };
        let mut coordinates = Vec::new();
        for (position, name) in listed.iter().enumerate().filter(|(_, name)| !matches!(&name[..], b"" | b"."))
        {
            // NXcanSAS lists a field once for each axis that it spans.
            let positions: Vec<usize> = (0..listed.len()).filter(|&other| listed[other] == *name).collect();
            if positions[0] != position {
                continue;
            }
            let places = match counts(&self.group, &[&name[..], b"_indices"].concat())? {
                None => positions,
                Some(indices) if indices.len() > 1 || listed.len() != shape.len() => indices,
                // If every axis is named, the position in that list is tried before the indices, which some
                // programs count from 1.
                Some(indices) => [vec![position], indices].concat(),
            };
            match field(&self.group, name)? {
                Some(field) => coordinates.push((field, places)),
                // NXcanSAS may store the vector Q by its components.
                None if name == b"Q" => {
                    for component in [b"Qx", b"Qy", b"Qz"] {
                        coordinates
                            .extend(field(&self.group, component)?.map(|field| (field, places.clone())));
                    }
                }
                None => {}
            }
        }
        let known: Vec<_> = coordinates.iter().map(|(field, _)| field.name.clone()).collect();
        Ok([coordinates, self.indexed(&known)?].concat())
    }

    /// The fields that only an `AXISNAME_indices` attribute ties to the signal.
    fn indexed(&self, listed: &[Vec<u8>]) -> Result<Vec<(Field<'a>, Vec<usize>)>> {
        let mut coordinates = Vec::new();
        for attribute in self.group.attribute_names()? {
            if let Some(name) = attribute.strip_suffix(b"_indices")
                && name != self.signal.name
                && listed.iter().all(|known| known != name)
            {
                coordinates.extend(field(&self.group, name)?.zip(counts(&self.group, &attribute)?));
            }
        }
        Ok(coordinates)
    }

    /// The oldest form: each field has an `axis` number, and `primary` marks the default among several.
    fn numbered(&self, shape: &[u64]) -> Result<Vec<(Field<'a>, Vec<usize>)>> {
        let mut numbered = Vec::new();
        for field in fields(&self.group)? {
            if let Some(&[number]) = counts(&field.node, b"axis")?.as_deref()
                && (1..=shape.len()).contains(&number)
                && field.name != self.signal.name
            {
                numbered.push((!is_one(&field.node, b"primary")?, number, field.node.decoded()?, field));
            }
        }
        numbered.sort_by_key(|(is_secondary, ..)| *is_secondary);
        // The standard counts from the last axis, but many files count from the first. Take the order in
        // which more lengths fit.
        let fitting = |place: &dyn Fn(usize) -> usize| {
            let count = |extra: u64| {
                let fits =
                    |number, values: &Shared| values.shape() == [shape[place(number)].saturating_add(extra)];
                numbered.iter().filter(|(_, number, values, _)| fits(*number, values)).count()
            };
            // Bin edges, which are one longer, fit too. A tie goes to the order with more exact fits.
            (count(0) + count(1), count(0))
        };
        let from_last = |number| shape.len() - number;
        let from_first = |number| number - 1;
        let place: &dyn Fn(usize) -> usize =
            if fitting(&from_first) > fitting(&from_last) { &from_first } else { &from_last };
        Ok(numbered.into_iter().map(|(_, number, _, field)| (field, vec![place(number)])).collect())
    }
}
