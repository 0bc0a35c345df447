//! From a dataset to its dimension scales and back, without a walk of the whole file where that can be helped.

use std::sync::Arc;

use super::{Found, ObjectId, Snapshot};
use crate::cancel;
use crate::catalog::{self, Address, Kind, Link, LinkTarget};
use crate::error::Result;
use crate::model::{Dataspace, Datatype};

/// The most links of a group that are listed to find a scale. For larger groups, the table of all paths in the
/// file is cheaper, as it is made only once.
const MOST_LISTED: u64 = 4096;

/// A dataset that has a scale on one of its axes.
pub struct ScaleUser {
    pub id: ObjectId,
    pub axis: usize,
    pub shape: Vec<u64>,
    pub datatype: Datatype,
}

impl Snapshot {
    /// The scales of each axis, less any that have been removed. Empty for a dataset without scales.
    pub fn scales(&self, dataset: &Found) -> Result<Vec<Vec<Found>>> {
        let axes = self.object(dataset.object.id)?.scales()?;
        if axes.is_empty() {
            return Ok(Vec::new());
        }
        let mut groups = vec![self.root_of(dataset.object.id.file)?];
        for name in dataset.path.split_last().map_or(&[][..], |(_, above)| above) {
            groups.insert(0, self.resolve(&groups[0], name)?);
        }
        let locate = |address| self.locate(&groups, dataset.object.id, address).transpose();
        axes.into_iter().map(|scales| scales.into_iter().filter_map(locate).collect()).collect()
    }

    /// The dataset at an address. It is nearly always in one of `groups`, which end with the root.
    fn locate(&self, groups: &[Found], beside: ObjectId, address: Address) -> Result<Option<Found>> {
        let dataset = |found: Found| (found.object.kind == Kind::Dataset).then_some(found);
        let is_wanted = |link: &Link| link.target == LinkTarget::Hard(address);
        // A scale's `NAME` is usually that of its link. If it cannot be read, the search goes on without it.
        let name = self.object(self.beside(beside, address)).and_then(|scale| scale.attribute(b"NAME"));
        let name = name.ok().flatten().map_or(Vec::new(), |name| name.elements.bytes);
        let name = name.split(|&byte| byte == 0).next().filter(|name| !name.is_empty());
        for group in groups {
            let id = group.object.id;
            let mut link = name.and_then(|name| self.link(id, name).ok()?).filter(is_wanted);
            if link.is_none() && self.group(id)?.link_count()? <= MOST_LISTED {
                link = self.links(id)?.into_iter().filter(is_wanted).min_by(|a, b| a.name.cmp(&b.name));
            }
            if let Some(link) = link {
                return self.follow(group, &link).map(dataset);
            }
        }
        match self.generation.file(beside.file)?.path_of(address)? {
            Some(path) => self.resolve(&groups[0], &path).map(dataset),
            None => Ok(None),
        }
    }

    /// The datasets that a scale lists as attached, less those that cannot be opened. Writers may leave removed
    /// ones in the list, so an entry that matters is to be checked with [`is_attached`](Self::is_attached).
    pub fn scale_users(&self, scale: ObjectId) -> Result<Arc<[ScaleUser]>> {
        // Each of a dimension's variables asks, which would take quadratic time if the answer were not kept.
        let known = self.generation.scale_users.lock().get(&scale).cloned();
        if let Some(users) = known.filter(|_| !self.was_edited()) {
            users.iter().for_each(|user| self.note(user.id));
            return Ok(users);
        }
        let file = self.generation.file(scale.file)?;
        let mut users = Vec::new();
        for (address, axis) in self.object(scale)?.scale_users()? {
            cancel::check()?;
            let id = self.beside(scale, address);
            self.note(id);
            if let Ok(dataset) = catalog::Dataset::open(&file, address)
                && let Ok(Some(Dataspace { shape, .. })) = dataset.space()
            {
                users.push(ScaleUser {
                    id,
                    axis: axis as usize,
                    shape,
                    datatype: dataset.datatype().clone(),
                });
            }
        }
        cancel::check()?;
        let users: Arc<[ScaleUser]> = users.into();
        self.generation.scale_users.lock().put(scale, users.clone());
        Ok(users)
    }

    /// Whether a dataset agrees that the scale is attached to this axis of it.
    pub fn is_attached(&self, user: &ScaleUser, scale: ObjectId) -> bool {
        let axes = self.object(user.id).and_then(|user| user.scales()).unwrap_or_default();
        axes.get(user.axis).is_some_and(|scales| scales.contains(&scale.address))
    }

    /// The object at an address in another one's file.
    fn beside(&self, other: ObjectId, address: Address) -> ObjectId {
        let life = if other.is_in_main_file() { self.generation.history.lock().life(address) } else { 0 };
        ObjectId { file: other.file, address, life }
    }
}
