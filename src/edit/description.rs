//! The type, shape and storage of a new dataset: the defaults, and what its `user.h5fs.*` xattrs ask for.

use crate::codec::Spec;
use crate::error::{Error, Result, lossy};
use crate::geometry::{Grid, element_count};
use crate::model::{Chunking, Dataspace, Datatype, LARGEST_CHUNK, NewDataset};
use crate::tree::xattr::Property;
use crate::view;

/// The size in bytes of a new dataset's chunks, unless `user.h5fs.chunks` is given.
const CHUNK: u64 = 1 << 20;
const PLAIN_CHUNK: u64 = 16 << 10;
/// Without a filter, even a file of one byte would take up a whole chunk. At level 0, h5fs's gzip stores the
/// bytes as they are and compresses only the zeros at the chunk's end.
const PLAIN_FILTER: &str = "gzip:0";
const COMPRESSED_PLAIN_CHUNK: u64 = 256 << 10;

#[derive(Clone, Default)]
pub struct Description {
    /// `None` if no dtype was given, or one that cannot be made from bytes (`jsonl`).
    pub datatype: Option<Datatype>,
    pub shape: Option<Vec<u64>>,
    chunks: Option<Vec<u64>>,
    maxshape: Option<Vec<Option<u64>>>,
    pub filters: Option<Spec>,
    /// Whether the dataset has been remade to match this description.
    pub applied: bool,
}

/// Parses a shape that is given as JSON, or as Python prints a tuple.
pub fn parse_shape<T: serde::de::DeserializeOwned>(value: &[u8]) -> Result<T> {
    let text =
        lossy(value).trim().replace("None", "null").replace(",)", ")").replace('(', "[").replace(')', "]");
    serde_json::from_str(&text)
        .map_err(|_| Error::invalid(format!("{} is not a shape such as [100,512,512]", lossy(value))))
}

impl Description {
    /// The dataset for an empty plain file.
    pub fn plan_plain(filters: &Spec) -> NewDataset {
        let chunk = if filters.is_empty() { PLAIN_CHUNK } else { COMPRESSED_PLAIN_CHUNK };
        let description = Self {
            chunks: Some(vec![chunk]),
            maxshape: Some(vec![None]),
            filters: PLAIN_FILTER.parse().ok().filter(|_| filters.is_empty()),
            ..Self::default()
        };
        description.plan(Datatype::BYTE, &[0], filters)
    }

    pub fn into_applied(self) -> Self {
        Self { applied: true, ..self }
    }

    pub fn set(&mut self, which: Property, value: &[u8]) -> Result<()> {
        match (which, value.trim_ascii()) {
            (Property::Dtype, b"jsonl") => self.datatype = None,
            (Property::Dtype, b"text") => self.datatype = Some(Datatype::VAR_TEXT),
            (Property::Dtype, descr) => self.datatype = Some(view::parse_descr(descr)?),
            (Property::Shape, _) => self.shape = parse_shape(value)?,
            (Property::Chunks, _) => self.chunks = parse_shape(value)?,
            (Property::Maxshape, _) => self.maxshape = parse_shape(value)?,
            (Property::Filters, text) => self.filters = Some(lossy(text).parse()?),
        }
        self.applied = false;
        Ok(())
    }

    /// The dataset to create. Described chunks or a maxshape that do not suit `shape` are ignored.
    pub fn plan(&self, datatype: Datatype, shape: &[u64], usual_filters: &Spec) -> NewDataset {
        let (fixed, element) = (Dataspace::fixed(shape), datatype.size as u64);
        let space = self.maxshape.clone().map(|maxshape| Dataspace { shape: shape.to_vec(), maxshape });
        let space = space.filter(|space| space.allows(shape)).unwrap_or_else(|| fixed.clone());
        let filters = self.filters.as_ref().unwrap_or(usual_filters);
        // Chunks are sized by the maxshape, so that a dataset which starts small and grows does not get tiny
        // ones.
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
        NewDataset { space: if chunking.is_some() { space } else { fixed }, datatype, chunking, fill: None }
    }
}
