//! Several inputs as one dataset: a stack of images, or tables one after another.

use super::convert::{common, converted, same_layout};
use super::incoming::{Form, Incoming, RegionSink};
use super::{Context, Input, Item, cells, changes_meaning};
use h5fs_base::error::{Error, Result};
use h5fs_base::geometry::Span;
use h5fs_base::model::Datatype;

/// Opens files in the order in which they are joined, and gives them all one type. `wanted` guides the parsing
/// of text, but the caller still has to convert to it.
pub fn several(inputs: &[Input], context: &Context, wanted: Option<&Datatype>) -> Result<Vec<Incoming>> {
    let mut inputs: Vec<&Input> = inputs.iter().collect();
    // A shell puts `part10` before `part2`, so numbered neighbours are always sorted.
    let are_sorted = |a: &&Input, b: &&Input| !context.options.keeps_order || unnumbered(a).eq(unnumbered(b));
    for run in inputs.chunk_by_mut(are_sorted) {
        run.sort_by(|a, b| alphanumeric_sort::compare_path(a.path(), b.path()));
    }
    let open = |input: &Input, wanted| match super::open(input, context, wanted)? {
        Item::Dataset(incoming) if incoming.form != Form::Plain => Ok(incoming),
        _ => Err(Error::invalid(format!(
            "{input}: only tables, arrays and images can be joined; end PATH with / to import each by its name"
        ))),
    };
    let mut all = Vec::new();
    for input in &inputs {
        h5fs_base::cancel::check()?;
        all.push(open(input, wanted)?);
    }
    // A table without rows says nothing of its types.
    let has_types = |each: &&Incoming| each.form != Form::Table || each.shape != [0];
    let Some(first) = all.iter().find(has_types).or(all.first()) else { return Ok(all) };
    let mut datatype = first.datatype.clone();
    for other in all.iter().filter(has_types) {
        let is_image = matches!(other.form, Form::Image | Form::Frames);
        if is_image && wanted.is_none() && !same_layout(&other.datatype, &first.datatype) {
            let (own, usual) = (cells::type_name(&other.datatype), cells::type_name(&first.datatype));
            return Err(Error::invalid(format!(
                "{}: it is {own}, and {} is {usual}",
                other.subject, first.subject
            )));
        }
        datatype = common(&datatype, &other.datatype)?;
    }
    let as_common = |(incoming, input): (Incoming, &&Input)| {
        // Text is parsed again, so that `1.50` in a column that is text elsewhere keeps its zero.
        let is_settled = same_layout(&incoming.datatype, &datatype);
        let incoming = if is_settled { incoming } else { open(input, Some(&datatype))? };
        converted(incoming, &datatype).map_err(|error| error.about(input))
    };
    all.into_iter().zip(&inputs).map(as_common).collect()
}

fn unnumbered(input: &Input) -> impl Iterator<Item = &u8> {
    input.path().as_os_str().as_encoded_bytes().iter().filter(|byte| !byte.is_ascii_digit())
}

impl Incoming {
    /// With a new first axis of length 1.
    pub fn into_frame(mut self) -> Self {
        self.sparse.iter_mut().for_each(|sparse| sparse.block.insert(0, 1));
        let axes = self.attributes.iter_mut().filter(|(name, _)| *name == "axes");
        axes.for_each(|(_, letters)| letters.insert(0, 'I'));
        let read = self.read;
        let read = move |part, sink: RegionSink| {
            read(part, &mut |mut slab, elements| {
                slab.0.insert(0, Span::dense(0, 1));
                sink(slab, elements)
            })
        };
        let form = if matches!(self.form, Form::Image | Form::Frames) { Form::Frames } else { Form::Array };
        Self { form, shape: [&[1][..], &self.shape].concat(), read: Box::new(read), ..self }
    }
}

/// Joins along the first axis. All have the same type, and at least one axis.
pub fn concatenated(all: Vec<Incoming>) -> Result<Incoming> {
    let first = all.first().ok_or_else(|| Error::invalid("there is nothing to import"))?;
    // The first part and the first row of each.
    let (mut starts, mut parts, mut rows) = (Vec::new(), 0, 0);
    for each in &all {
        let Some((length, inner)) = each.shape.split_first() else {
            return Err(Error::invalid(format!("{}: a single value has no rows", each.subject)));
        };
        if Some(inner) != first.shape.get(1..) {
            return Err(Error::invalid(format!(
                "{}: its shape is {inner:?}, and that of {} is {:?}",
                each.subject,
                first.subject,
                &first.shape[1..]
            )));
        }
        let mut attributes = each.attributes.iter().chain(&first.attributes);
        let differs = |it| !(each.attributes.contains(it) && first.attributes.contains(it));
        if let Some((name, _)) = attributes.find(|it| changes_meaning(it.0) && differs(*it)) {
            return Err(Error::invalid(format!(
                "{} and {} differ in their {name}; end PATH with / to import each by its name",
                each.subject, first.subject
            )));
        }
        starts.push((parts, rows));
        parts += each.parts;
        rows += length;
    }
    let (form, datatype, shape) =
        (first.form, first.datatype.clone(), [&[rows][..], &first.shape[1..]].concat());
    let mut attributes = first.attributes.clone();
    // A frame has no letter of its own for the axis that it joins.
    let agrees = |own: &(&str, String), other: &(&str, String)| {
        own == other || (own.0 == "axes" && other.0 == "axes" && other.1.strip_prefix('I') == own.1.get(1..))
    };
    attributes.retain(|own| all.iter().all(|each| each.attributes.iter().any(|other| agrees(own, other))));
    let sparse = all.iter().find_map(|each| each.sparse.clone());
    let subject = match all.len() {
        1 => first.subject.clone(),
        count => format!("{} and {} more", first.subject, count - 1),
    };
    let joined = Incoming::new(form, datatype, shape, parts, move |part, sink| {
        let n = starts.partition_point(|&(first_part, _)| first_part <= part) - 1;
        (all[n].read)(part - starts[n].0, &mut |mut slab, elements| {
            slab.0[0].start += starts[n].1;
            sink(slab, elements)
        })
    });
    Ok(Incoming { attributes, subject, sparse, ..joined })
}
