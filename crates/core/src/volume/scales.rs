//! Finds a dataset's dimension scales and a scale's datasets, if possible without walking the whole file.

use std::sync::Arc;

use super::{Found, ObjectId, Snapshot};
use crate::catalog::{self, Address, Attribute, Kind, Link, LinkTarget};
use h5fs_base::cancel;
use h5fs_base::error::Result;
use h5fs_base::model::{Class, DIMENSION_LIST, Dataspace, Datatype, REFERENCE_LIST};

/// The most links of a group that are listed to find a scale. For larger groups, the table of all paths in the
/// file is cheaper, as it is made only once.
const MAX_LISTED: u64 = 4096;

/// The references of HDF5 1.12 are not addresses, so they are followed by their paths.
fn is_new_reference(datatype: &Datatype) -> bool {
    datatype.class == Class::Reference && datatype.size != size_of::<Address>()
}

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
        let axes = self.scale_addresses(dataset.object.id)?;
        if axes.is_empty() {
            return Ok(Vec::new());
        }
        let mut groups = vec![self.root_of(dataset.object.id.file)?];
        for name in dataset.path.split_last().map_or(&[][..], |(_, above)| above) {
            groups.insert(0, self.resolve(&groups[0], name)?);
        }
        let locate = |address| self.recall(&groups, self.id_in(dataset.object.id.file, address)).transpose();
        axes.into_iter().map(|scales| scales.into_iter().filter_map(locate).collect()).collect()
    }

    fn scale_addresses(&self, dataset: ObjectId) -> Result<Vec<Vec<Address>>> {
        let object = self.object(dataset)?;
        match object.attribute_form(DIMENSION_LIST)?.map(|(datatype, _)| datatype.class) {
            Some(Class::Sequence(base)) if is_new_reference(&base) => {
                let Some(Attribute { datatype, elements, .. }) = object.attribute(DIMENSION_LIST)? else {
                    return Ok(Vec::new());
                };
                let heap = &elements.heap;
                let target = |reference| self.target(dataset, heap.get(reference));
                let axis = |axis| heap.get(axis).chunks_exact(base.size).filter_map(target).collect();
                Ok(elements.bytes.chunks_exact(datatype.size).map(axis).collect())
            }
            _ => object.scales(),
        }
    }

    fn user_addresses(&self, scale: ObjectId) -> Result<Vec<(Address, u32)>> {
        let object = self.object(scale)?;
        let form = object.attribute_form(REFERENCE_LIST)?.map(|(datatype, _)| datatype.class);
        let Some(Class::Compound(members)) = form else { return Ok(Vec::new()) };
        match &members[..] {
            [dataset, axis] if is_new_reference(&dataset.datatype) && axis.datatype.size == 4 => {
                let Some(Attribute { datatype, elements, .. }) = object.attribute(REFERENCE_LIST)? else {
                    return Ok(Vec::new());
                };
                let user = |row| {
                    let address = self.target(scale, elements.heap.get(dataset.of(row)))?;
                    Some((address, bytemuck::pod_read_unaligned(axis.of(row))))
                };
                Ok(elements.bytes.chunks_exact(datatype.size).filter_map(user).collect())
            }
            _ => object.scale_users(),
        }
    }

    /// The address that a new-style reference leads to. `description` is its target's path, as a JSON string.
    fn target(&self, holder: ObjectId, description: &[u8]) -> Option<Address> {
        let path: String = serde_json::from_slice(description).ok()?;
        Some(self.resolve(&self.root_of(holder.file).ok()?, path.as_bytes()).ok()?.object.id.address)
    }

    /// Finds a path to a scale. The path at which it was last found is tried first, as many datasets share a scale.
    fn recall(&self, groups: &[Found], scale: ObjectId) -> Result<Option<Found>> {
        let last = self.generation.scale_paths.lock().get(&scale).cloned();
        let found = last.and_then(|path| self.resolve(&groups[0], &path).ok());
        if let Some(found) = found.filter(|found| found.object.id == scale) {
            return Ok(Some(found));
        }
        let found = self.locate(groups, scale)?;
        if let Some(Found { path, .. }) = &found {
            self.generation.scale_paths.lock().put(scale, [&b"/"[..], &path.join(&b'/')].concat());
        }
        Ok(found)
    }

    /// Searches for a scale in `groups`, the dataset's ancestors up to the root, where it nearly always is. The whole
    /// file is searched only after that.
    fn locate(&self, groups: &[Found], scale: ObjectId) -> Result<Option<Found>> {
        let address = scale.address;
        let dataset = |found: Found| (found.object.kind == Kind::Dataset).then_some(found);
        let is_wanted = |link: &Link| link.target == LinkTarget::Hard(address);
        // A scale's `NAME` is usually that of its link. If it cannot be read, the search goes on without it.
        let name = self.object(scale).and_then(|scale| scale.attribute(b"NAME"));
        let name = name.ok().flatten().map_or(Vec::new(), |name| name.elements.bytes);
        let name =
            name.split(|&byte| byte == 0).next().filter(|name| !name.is_empty() && !name.contains(&b'/'));
        for group in groups {
            let id = group.object.id;
            let mut link = name.and_then(|name| self.link(id, name).ok()?).filter(is_wanted);
            if link.is_none() && self.group(id)?.link_count()? <= MAX_LISTED {
                link = self.links(id)?.into_iter().filter(is_wanted).min_by(|a, b| a.name.cmp(&b.name));
            }
            if let Some(link) = link {
                return self.follow(group, &link).map(dataset);
            }
        }
        match self.generation.file(scale.file)?.path_of(address)? {
            Some(path) => self.resolve(&groups[0], &path).map(dataset),
            None => Ok(None),
        }
    }

    /// The datasets that a scale lists as attached, less those that cannot be opened. Writers may leave removed
    /// ones in the list, so an entry that matters is to be checked with [`is_attached`](Self::is_attached).
    pub fn scale_users(&self, scale: ObjectId) -> Result<Arc<[ScaleUser]>> {
        // Every variable of a dimension asks for this list, which would take quadratic time without the cache.
        let known = self.generation.scale_users.lock().get(&scale).cloned();
        if let Some(users) = known.filter(|_| !self.was_edited()) {
            users.iter().for_each(|user| self.note(user.id));
            return Ok(users);
        }
        let file = self.generation.file(scale.file)?;
        let mut users = Vec::new();
        for (address, axis) in self.user_addresses(scale)? {
            cancel::check()?;
            let id = self.id_in(scale.file, address);
            self.note(id);
            if let Ok(dataset) = catalog::DatasetHandle::open(&file, address)
                && let Ok(Some(Dataspace { shape, .. })) = dataset.space()
            {
                let datatype = dataset.datatype().clone();
                users.push(ScaleUser { id, axis: axis as usize, shape, datatype });
            }
        }
        cancel::check()?;
        let users: Arc<[ScaleUser]> = users.into();
        self.generation.scale_users.lock().put(scale, users.clone());
        Ok(users)
    }

    /// Whether a dataset agrees that the scale is attached to this axis of it.
    pub fn is_attached(&self, user: &ScaleUser, scale: ObjectId) -> bool {
        let axes = self.scale_addresses(user.id).unwrap_or_default();
        axes.get(user.axis).is_some_and(|scales| scales.contains(&scale.address))
    }
}
