//! Applying a stage to an object that exists: all of it, or none.

use std::sync::Arc;

use super::in_place::Rows;
use super::stage::Stage;
use super::{Vfs, attributes};
use crate::array::{Array, Dataset, Keep};
use crate::error::{Error, Result};
use crate::geometry::{Grid, Hyperslab, cover, element_count};
use crate::model::{Class, Elements, Heap, Swaps};
use crate::vfs::nodes::Node;
use crate::vfs::tree::Target;
use crate::view::{self, Format};
use crate::volume::{ObjectId, Snapshot};

/// What is moved from a stage into a dataset at a time.
const TILE: u64 = 4 << 20;
const LARGEST_TILE: u64 = 64 << 20;
/// A string, a sequence or an attribute is held whole. HDF5's own limit is 4 GiB.
pub const LARGEST_VALUE: u64 = 1 << 30;

/// Whether a dataset of a variable type shows as text or as one sequence, and not as JSON Lines.
pub fn has_text_form(dataset: &Dataset) -> bool {
    match (&dataset.handle().datatype().class, dataset.space()) {
        (Class::VarText, Some(_)) => true,
        (Class::Sequence(base), Some(space)) => space.shape.is_empty() && !base.is_variable(),
        _ => false,
    }
}

/// Writes all of `source` by tiles that are whole chunks of `grain`, so that each is encoded once.
pub fn transfer(
    source: &dyn Array,
    grain: &[u64],
    write: impl Fn(&Hyperslab, &Elements) -> Result<()>,
) -> Result<()> {
    // A source in Fortran order is slow to read in thin tiles.
    let both: Vec<u64> =
        grain.iter().zip(source.grain()).map(|(&side, least)| least.next_multiple_of(side)).collect();
    let size = source.datatype().size as u64;
    let grain = if element_count(&both).saturating_mul(size) <= LARGEST_TILE { &both } else { grain };
    let tiles = Grid::of_tiles(source.shape(), grain, TILE / size);
    let tiles = tiles.ok_or_else(|| Error::new(libc::EFBIG, "the shape is too large"))?;
    (0..tiles.count())
        .map(|n| tiles.extent(n))
        .try_for_each(|slab| write(&slab, &source.elements(&slab, Keep::Nothing)?))
}

/// Gives `take` the strings of staged text, one a line, some megabytes at a time.
pub fn for_each_batch_of_lines(stage: &Stage, mut take: impl FnMut(Elements) -> Result<()>) -> Result<()> {
    let (mut offset, mut length) = (0, TILE);
    while offset < stage.len() {
        let text = stage.read(offset, length as usize)?;
        let at_end = offset + text.len() as u64 == stage.len();
        match if at_end { Some(text.len()) } else { memchr::memrchr(b'\n', &text).map(|last| last + 1) } {
            Some(end) => {
                take(view::parse_lines(&text[..end])?)?;
                (offset, length) = (offset + end as u64, TILE);
            }
            None if length < LARGEST_VALUE => length *= 2,
            None => return Err(Error::new(libc::EFBIG, "a line is longer than 1 GiB")),
        }
    }
    Ok(())
}

pub fn count_lines(stage: &Stage) -> Result<u64> {
    let mut count = 0;
    for_each_batch_of_lines(stage, |lines| {
        count += (lines.bytes.len() / Heap::SLOT) as u64;
        Ok(())
    })?;
    Ok(count)
}

/// The shape that `units` of new content give a dataset: its own, or one with more whole rows.
fn shape_after(rows: &Rows, units: u64, noun: &str) -> Result<Vec<u64>> {
    let total = rows.total();
    if units < total {
        return Err(Error::invalid(format!("the new content is short: it has {units} of {total} {noun}")));
    }
    rows.check_room(units)?;
    if !units.is_multiple_of(rows.size) {
        return Err(Error::invalid(format!("{units} {noun} are not whole rows of {} {noun}", rows.size)));
    }
    Ok(rows.shape_for(units))
}

pub fn resize_if_needed(dataset: &Dataset, shape: &[u64]) -> Result<()> {
    if dataset.space().is_none_or(|space| space.shape == shape) { Ok(()) } else { dataset.resize(shape) }
}

impl Vfs {
    /// The most that a stage for `goal` could ever be applied with, so that more is refused at once.
    pub(super) fn largest_replacement(&self, snapshot: &Snapshot, goal: &Target) -> Result<u64> {
        Ok(match goal {
            Target::Attribute(..) => LARGEST_VALUE,
            Target::View(_, Format::Raw) => self.render(snapshot, goal)?.size(),
            Target::Dataset(object) => match snapshot.dataset(object.id)? {
                dataset if !dataset.handle().datatype().is_variable() => Rows::in_bytes(&dataset).capacity(),
                dataset if dataset.array().shape().is_empty() => LARGEST_VALUE,
                _ => u64::MAX,
            },
            _ => u64::MAX,
        })
    }

    /// `node` is the file through which the stage was written.
    pub(super) fn apply(&self, snapshot: &Snapshot, node: &Arc<Node>, stage: &mut Stage) -> Result<()> {
        self.apply_to_goal(snapshot, stage)?;
        stage.applied();
        if let (Target::Import(..), Some(parent)) = (&stage.goal, node.parent()) {
            let name = node.place.lock().name.clone();
            let view = crate::vfs::tree::child(snapshot, &self.target(snapshot, &parent)?, &name)?;
            self.reseat(snapshot, node, &parent, &name, view);
        }
        Ok(())
    }

    pub(super) fn apply_to_goal(&self, snapshot: &Snapshot, stage: &Stage) -> Result<()> {
        let file = stage.file()?.clone();
        self.volume.check_room()?;
        match &stage.goal {
            Target::Attribute(id, name) => attributes::set(
                snapshot,
                *id,
                name,
                &stage.read(0, stage.len() as usize)?,
                stage.is_new_attribute,
            ),
            Target::Import(group, name) => self.import(snapshot, group, name, stage),
            Target::Dataset(object) => self.replace_dataset(snapshot, object.id, stage),
            Target::View(recipe, format) => {
                let array = view::slice(recipe.array(snapshot)?, b"...")?;
                let source = if *format == Format::Npy {
                    let source = super::import::complete_array(stage)?;
                    if !super::import::same_type(&*source, &*array) || source.shape() != array.shape() {
                        let (dtype, shape) = (view::dtype_text(&*array, self.options.order), array.shape());
                        return Err(Error::invalid(format!(
                            "a slice or field keeps its dtype {dtype} and shape {shape:?}"
                        )));
                    }
                    source
                } else {
                    let size = self.render(snapshot, &stage.goal)?.size();
                    if stage.len() != size {
                        return Err(Error::invalid(format!(
                            "the new content is short: it has {} of {size} bytes",
                            stage.len()
                        )));
                    }
                    view::raw_file_array(
                        file,
                        array.datatype().clone(),
                        array.shape().to_vec(),
                        self.options.order,
                    )
                };
                self.volume.atomically(|| {
                    snapshot.edit_data(recipe.object)?;
                    transfer(&*source, &array.grain(), |slab, elements| array.write(slab, &elements.bytes))
                })
            }
            _ => Err(Error::refused("this file cannot be written")),
        }
    }

    fn replace_dataset(&self, snapshot: &Snapshot, id: ObjectId, stage: &Stage) -> Result<()> {
        let dataset = snapshot.dataset(id)?;
        let shape = match (&dataset.handle().datatype().class, dataset.array().shape()) {
            (Class::VarText | Class::Text { .. } | Class::Sequence(_), []) => Vec::new(),
            (Class::VarText, _) => shape_after(&Rows::of(&dataset, 1), count_lines(stage)?, "lines")?,
            _ => shape_after(&Rows::in_bytes(&dataset), stage.len(), "bytes")?,
        };
        self.volume.atomically(|| {
            resize_if_needed(&*snapshot.edit_data(id)?, &shape)?;
            fill(&dataset, stage, self.options.order)
        })
    }
}

/// Writes a stage, in the form in which the mount shows the dataset, to a dataset of just that size.
pub fn fill(dataset: &Arc<Dataset>, stage: &Stage, order: crate::model::ByteOrder) -> Result<()> {
    let array = dataset.array();
    let (datatype, shape) = (array.datatype(), array.shape());
    if matches!((&datatype.class, shape), (Class::Text { .. }, [])) {
        let mut text = stage.read(0, datatype.size)?;
        text.resize(datatype.size, 0);
        return dataset.write_elements(&Hyperslab::default(), &text.into());
    }
    if !datatype.is_variable() {
        let source = view::raw_file_array(stage.file()?.clone(), datatype.clone(), shape.to_vec(), order);
        return transfer(&*source, &array.grain(), |slab, elements| dataset.write_elements(slab, elements));
    }
    if shape.is_empty() {
        let mut value = stage.read(0, stage.len() as usize)?;
        if let Class::Sequence(base) = &datatype.class {
            if !value.len().is_multiple_of(base.size) {
                return Err(Error::invalid(format!(
                    "{} bytes are not whole elements of {} bytes",
                    value.len(),
                    base.size
                )));
            }
            Swaps::new(base, order).apply(&mut value);
        }
        let mut element = Elements::from(vec![0; datatype.size]);
        element.bytes[..Heap::SLOT].copy_from_slice(&element.heap.push(&value));
        return dataset.write_elements(&Hyperslab::default(), &element);
    }
    let mut done = 0;
    for_each_batch_of_lines(stage, |Elements { bytes, heap }| {
        let (count, mut part, mut rest) =
            ((bytes.len() / Heap::SLOT) as u64, Elements { bytes: Vec::new(), heap }, &bytes[..]);
        for slab in cover(shape, done..done + count) {
            let (these, later) = rest.split_at(slab.count() as usize * Heap::SLOT);
            (part.bytes, rest) = (these.to_vec(), later);
            dataset.write_elements(&slab, &part)?;
        }
        done += count;
        Ok(())
    })
}
