//! Plain files, and how `user.h5fs.*` makes typed datasets of them.

use std::sync::Arc;

use super::import::WORTH_A_COMMIT;
use super::replace::{LARGEST_VALUE, count_lines, fill};
use super::{Session, Vfs, namespace};
use crate::array::Dataset;
use crate::catalog::{LARGEST_CHUNK, NewDataset};
use crate::codec::Spec;
use crate::error::{Error, Result, lossy};
use crate::geometry::{Grid, element_count};
use crate::model::{ByteOrder, Chunking, Class, Dataspace, Datatype};
use crate::vfs::nodes::Node;
use crate::vfs::tree::{self, Lineage, Target};
use crate::vfs::xattr::Trait;
use crate::view::{self, Format};
use crate::volume::{Object, ObjectId, Snapshot};

/// A new dataset's chunks, unless it says otherwise.
const CHUNK: u64 = 1 << 20;
/// Even a file of one byte takes up a whole chunk, unless it is compressed.
const PLAIN_CHUNK: u64 = 16 << 10;
const COMPRESSED_PLAIN_CHUNK: u64 = 256 << 10;

/// A plain file is any run of bytes that can grow without limit, and has zeros in its holes.
pub fn is_plain(dataset: &Dataset) -> bool {
    let datatype = dataset.handle().datatype();
    (datatype.size == 1 && matches!(datatype.class, Class::Integer { signed: false, .. }))
        && dataset.handle().conversion().is_some()
        && dataset.handle().layout().chunking().is_some()
        && dataset.space().is_some_and(|space| space.maxshape == [None])
        && dataset.handle().fill_value().is_ok_and(|fill| fill.bytes == [0])
}

/// Whether this is a read-only view of a plain file, such as `report.csv` beside `report`. Its name is an
/// ordinary one for a file, so writing one takes it over.
pub fn gives_way(snapshot: &Snapshot, target: &Target) -> bool {
    let is_incidental = match target {
        Target::View(recipe, format) => recipe.is_whole_dataset() && *format != Format::Npy,
        _ => matches!(target, Target::Info(_)),
    };
    is_incidental
        && target.object().is_some_and(|id| snapshot.dataset(id).is_ok_and(|dataset| is_plain(&dataset)))
}

#[derive(Clone, Default)]
pub struct Description {
    /// `None` also for what cannot be made: JSON Lines, and a null dataspace.
    datatype: Option<Datatype>,
    shape: Option<Vec<u64>>,
    chunks: Option<Vec<u64>>,
    maxshape: Option<Vec<Option<u64>>>,
    pub filters: Option<Spec>,
    /// Whether the dataset is as described.
    applied: bool,
}

/// JSON, or a tuple as Python prints it.
pub fn parse_shape<T: serde::de::DeserializeOwned>(value: &[u8]) -> Result<T> {
    let text =
        lossy(value).trim().replace("None", "null").replace(",)", ")").replace('(', "[").replace(')', "]");
    serde_json::from_str(&text)
        .map_err(|_| Error::invalid(format!("{} is not a shape such as [100,512,512]", lossy(value))))
}

impl Description {
    pub fn set(&mut self, which: Trait, value: &[u8]) -> Result<()> {
        match (which, value.trim_ascii()) {
            (Trait::Dtype, b"jsonl") => self.datatype = None,
            (Trait::Dtype, b"text") => self.datatype = Some(Datatype::VAR_TEXT),
            (Trait::Dtype, descr) => self.datatype = Some(view::parse_descr(descr)?),
            (Trait::Shape, _) => self.shape = parse_shape(value)?,
            (Trait::Chunks, _) => self.chunks = parse_shape(value)?,
            (Trait::Maxshape, _) => self.maxshape = parse_shape(value)?,
            (Trait::Filters, text) => self.filters = Some(lossy(text).parse()?),
        }
        self.applied = false;
        Ok(())
    }

    /// Chunks and a maxshape that do not go with the shape are passed over.
    pub fn plan(&self, datatype: Datatype, shape: &[u64], usual_filters: &Spec) -> NewDataset {
        let (fixed, element) = (Dataspace::fixed(shape), datatype.size as u64);
        let space = self.maxshape.clone().map(|maxshape| Dataspace { shape: shape.to_vec(), maxshape });
        let space = space.filter(|space| space.allows(shape)).unwrap_or_else(|| fixed.clone());
        let filters = self.filters.as_ref().unwrap_or(usual_filters);
        // An axis that can grow is chunked for what it may become.
        let room: Vec<u64> = space.maxshape.iter().map(|most| most.unwrap_or(u64::MAX)).collect();
        let fits = |chunks: &Vec<u64>| {
            chunks.len() == shape.len()
                && !chunks.contains(&0)
                && element_count(chunks) <= LARGEST_CHUNK / element
        };
        let chunks = self
            .chunks
            .clone()
            .filter(fits)
            .map(|chunks| chunks.iter().zip(&room).map(|(side, most)| *side.min(most)).collect());
        let chunks: Option<Vec<u64>> = chunks.or_else(|| {
            let reach: Vec<u64> = (0..shape.len())
                .map(|axis| if axis == 0 { room[0].min(CHUNK) } else { shape[axis] })
                .collect();
            let tiles = Grid::of_tiles(&reach, &vec![1; shape.len()], CHUNK / element);
            tiles.filter(|_| !filters.is_empty() || space != fixed).map(|tiles| tiles.chunk().to_vec())
        });
        let chunking = chunks.filter(|_| !shape.is_empty() && !room.contains(&0)).map(|shape| Chunking {
            // Filters would see only the pointers to variable-length data.
            filters: if datatype.is_variable() { Vec::new() } else { filters.filters(datatype.size, &shape) },
            shape,
            plain_edges: false,
        });
        NewDataset { space: if chunking.is_some() { space } else { fixed }, datatype, chunking }
    }
}

impl Vfs {
    pub(super) fn create_plain(&self, snapshot: &Snapshot, group: &Lineage, name: &[u8]) -> Result<Object> {
        let filters = &self.options.filters;
        let chunk = if filters.is_empty() { PLAIN_CHUNK } else { COMPRESSED_PLAIN_CHUNK };
        let description =
            Description { chunks: Some(vec![chunk]), maxshape: Some(vec![None]), ..Default::default() };
        self.add_dataset(
            snapshot,
            group,
            name,
            &description.plan(Datatype::BYTE, &[0], filters),
            None,
            false,
            |_, _| Ok(()),
        )
    }

    /// Makes a dataset what has been said of it, once its dtype, shape and size agree.
    pub(super) fn become_described(
        &self,
        snapshot: &Snapshot,
        session: &mut Session,
        node: &Arc<Node>,
        id: ObjectId,
    ) -> Result<()> {
        let Some(description) = session.described.get(&id).filter(|description| !description.applied) else {
            return Ok(());
        };
        let (Some(datatype), Some(shape)) = (&description.datatype, &description.shape) else {
            return Ok(());
        };
        let (new, dataset) =
            (description.plan(datatype.clone(), shape, &self.options.filters), snapshot.dataset(id)?);
        // The bytes are in the order that the dtype names, which is also the order that is stored.
        let content = Format::Raw
            .render(dataset.array(), &view::Context { order: ByteOrder::File, ..self.context.clone() })?;
        let (count, size) = (element_count(shape), content.size());
        let stays_plain =
            is_plain(&dataset) && *datatype == *dataset.handle().datatype() && new.space.maxshape == [None];
        if stays_plain || (!datatype.is_variable() && count.saturating_mul(datatype.size as u64) != size) {
            return Ok(());
        }
        let mut stage = self.new_stage(snapshot, Target::Control)?;
        stage.fill_from(&*content, size)?;
        if datatype.is_variable()
            && if shape.is_empty() { size > LARGEST_VALUE } else { count_lines(&stage)? != count }
        {
            return Ok(());
        }
        let (parent, name) =
            (node.parent().ok_or(Error::quiet(libc::ENOENT))?, node.place.lock().name.clone());
        let group = namespace::editable_group(self.target(snapshot, &parent)?)?;
        let link = tree::link_named(snapshot, &group, &name)?.ok_or(Error::quiet(libc::ENOENT))?;
        let old = snapshot.follow(&group.found, &link)?.object;
        if old.id != id || old.links > 1 {
            return Err(Error::refused("a file with several hard links cannot change its type"));
        }
        let object = self.add_dataset(
            snapshot,
            &group,
            &link.name,
            &new,
            Some(old),
            size >= WORTH_A_COMMIT,
            |_, dataset| fill(dataset, &stage, ByteOrder::File),
        )?;
        let description = session.described.remove(&id).unwrap_or_default();
        session.described.insert(object.id, Description { applied: true, ..description });
        self.reseat(snapshot, node, &parent, &name, Target::Dataset(object));
        Ok(())
    }
}
