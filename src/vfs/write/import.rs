//! New datasets: from a `.npy`, and in place of an old one.

use std::sync::Arc;

use super::plain::{self, Description};
use super::replace::{resize_if_needed, transfer};
use super::stage::Stage;
use super::{Vfs, attributes, namespace};
use crate::array::{Array, Dataset};
use crate::catalog::{Kind, LinkTarget, NewDataset};
use crate::error::{Error, Result, lossy};
use crate::model::ByteOrder;
use crate::vfs::nodes::Node;
use crate::vfs::tree::{self, Lineage, Target};
use crate::vfs::xattr::{Name, Trait};
use crate::volume::{Object, Snapshot};
use crate::{codec, view};

/// A smaller new dataset waits for the next commit, so that copying many does not sync for each.
pub const WORTH_A_COMMIT: u64 = 4 << 20;

pub fn same_type(a: &dyn Array, b: &dyn Array) -> bool {
    view::dtype_text(a, ByteOrder::Native) == view::dtype_text(b, ByteOrder::Native)
}

/// The array in a staged `.npy`, if all of it is there.
pub fn complete_array(stage: &Stage) -> Result<Arc<dyn Array>> {
    let header = stage.npy_header()?.ok_or_else(|| Error::invalid("the .npy is cut off in its header"))?;
    let (size, staged) = (header.data_offset.saturating_add(header.data_size), stage.len());
    match staged.cmp(&size) {
        std::cmp::Ordering::Less => {
            Err(Error::invalid(format!("the .npy is cut off: it has {staged} of its {size} bytes")))
        }
        std::cmp::Ordering::Equal => Ok(header.array(stage.file()?.clone())),
        std::cmp::Ordering::Greater => {
            Err(Error::invalid(format!("the .npy has {} bytes after its data", staged - size)))
        }
    }
}

/// The dataset that an import would replace, and the link to it.
fn predecessor(
    snapshot: &Snapshot,
    group: &Lineage,
    name: &[u8],
) -> Result<Option<(crate::catalog::Link, Object)>> {
    let Some(link) = tree::link_named(snapshot, group, name)? else { return Ok(None) };
    match snapshot.follow(&group.found, &link).map(|found| found.object) {
        Ok(object) if object.kind == Kind::Dataset && !plain::is_plain(&*snapshot.dataset(object.id)?) => {
            Ok(Some((link, object)))
        }
        _ => Err(Error::new(libc::EEXIST, format!("{} exists, and is not a typed dataset", lossy(name)))),
    }
}

impl Vfs {
    pub(super) fn import_goal(&self, snapshot: &Snapshot, parent: &Arc<Node>, name: &[u8]) -> Result<Target> {
        let group = namespace::editable_group(self.target(snapshot, parent)?)?;
        predecessor(snapshot, &group, name)?;
        Ok(Target::Import(group, name.to_vec()))
    }

    pub(super) fn import(
        &self,
        snapshot: &Snapshot,
        group: &Lineage,
        name: &[u8],
        stage: &Stage,
    ) -> Result<()> {
        let source = complete_array(stage)?;
        let mut description = Description::default();
        for (name, value) in &stage.xattrs {
            if let Some(Name::Trait(each @ (Trait::Chunks | Trait::Maxshape | Trait::Filters))) =
                Name::parse(name)
            {
                description.set(each, value)?;
            }
        }
        let fill = |dataset: &Arc<Dataset>| {
            let array = view::slice(dataset.array(), b"...")?;
            transfer(&*source, &array.grain(), |slab, elements| match array.datatype().is_variable() {
                true => dataset.write_elements(slab, elements),
                false => array.write(slab, &elements.bytes),
            })
        };
        let (mut name, mut old) = (name.to_vec(), None);
        if let Some((link, object)) = predecessor(snapshot, group, &name)? {
            let dataset = snapshot.dataset(object.id)?;
            let (array, space) = (dataset.array(), dataset.space());
            // An array datatype's axes stay as they are.
            let shape = source
                .shape()
                .strip_suffix(&array.datatype().unfolded().0[..])
                .filter(|_| same_type(&*source, &*array));
            let is_simple = !array.datatype().is_variable() || array.datatype().unfolded().0.is_empty();
            let shape =
                shape.filter(|shape| is_simple && space.as_ref().is_some_and(|space| space.allows(shape)));
            let handle = dataset.handle().object();
            let is_shared = object.links > 1
                || !matches!(link.target, LinkTarget::Hard(_))
                || handle.has_scales()?
                || handle.is_attached_scale()?;
            let resizable = dataset.handle().layout().chunking().is_some() && !is_shared;
            if let Some(shape) = shape.filter(|&shape| shape == array.shape() || resizable) {
                return self.volume.atomically(|| {
                    resize_if_needed(&*snapshot.edit_data(object.id)?, shape).and_then(|()| fill(&dataset))
                });
            }
            if is_shared {
                return Err(Error::refused(
                    "other links or dimension scales point at it, so it keeps its dtype and shape",
                ));
            }
            dataset.check_writable()?;
            let filters = dataset.handle().layout().filters();
            if self.options.filters.is_empty() && !filters.is_empty() && description.filters.is_none() {
                description.filters = codec::describe(filters).parse().ok();
            }
            (name, old) = (link.name, Some(object));
        }
        let datatype =
            stage.npy_header()?.map_or_else(|| source.datatype().clone(), |header| header.datatype);
        let new = description.plan(datatype, source.shape(), &self.options.filters);
        self.add_dataset(
            snapshot,
            group,
            &name,
            &new,
            old,
            old.is_some() || stage.len() >= WORTH_A_COMMIT,
            |object, dataset| {
                fill(dataset)?;
                stage.xattrs.iter().try_for_each(|(name, value)| match Name::parse(name) {
                    Some(Name::Attribute(name)) => attributes::set(snapshot, object.id, name, value, false),
                    _ => Ok(()),
                })
            },
        )
        .map(drop)
    }

    /// Makes and fills a dataset, and only then gives it a name. It takes over `old`'s name and attributes.
    #[allow(clippy::too_many_arguments)]
    pub(super) fn add_dataset(
        &self,
        snapshot: &Snapshot,
        group: &Lineage,
        name: &[u8],
        new: &NewDataset,
        old: Option<Object>,
        atomic: bool,
        fill: impl FnOnce(Object, &Arc<Dataset>) -> Result<()>,
    ) -> Result<Object> {
        let add = || {
            let (object, dataset) = snapshot.create_dataset(group.id(), new)?;
            let finish = || {
                snapshot.edit_data(object.id)?;
                if let Some(old) = old {
                    snapshot.object(old.id)?.copy_attributes(dataset.handle().object())?;
                }
                fill(object, &dataset)?;
                if old.is_some() {
                    self.remove_link(snapshot, group, name)?;
                }
                snapshot.edit_links(group.id())?.link_hard(name, dataset.handle().object())
            };
            finish().map(|()| Object { links: 1, ..object }).inspect_err(|_| snapshot.discard(object.id))
        };
        if atomic { self.volume.atomically(add) } else { add() }
    }
}
