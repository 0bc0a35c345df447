//! The type, shape and storage of a new dataset: the defaults, and what its `user.h5fs.*` xattrs ask for.

use super::editor::Editor;
use crate::array::InMemory;
use crate::tree::xattr::Property;
use crate::view;
use h5fs_base::error::{Error, Result, lossy};
use h5fs_base::geometry::{Grid, element_count};
use h5fs_base::model::{
    ByteOrder, Chunking, Dataspace, Datatype, Elements, EncodedType, MAX_CHUNK, Manifest, NewDataset,
    ObjectType,
};
use h5fs_codec::Spec;

/// The size in bytes of a new dataset's chunks, unless `user.h5fs.chunks` is given.
const CHUNK: u64 = 1 << 20;
const PLAIN_CHUNK: u64 = 16 << 10;
/// Without a filter, even a file of one byte would take up a whole chunk. At level 0, h5fs's gzip stores the
/// bytes as they are and compresses only the zeros at the chunk's end.
const PLAIN_FILTER: &str = "gzip:0";
const COMPRESSED_PLAIN_CHUNK: u64 = 256 << 10;

#[derive(Clone, Default)]
pub struct DatasetSpec {
    /// The text of `user.h5fs.dtype`.
    dtype: Option<String>,
    pub shape: Option<Vec<u64>>,
    chunks: Option<Vec<u64>>,
    maxshape: Option<Vec<Option<u64>>>,
    pub filters: Option<Spec>,
    /// The manifest of a copy from another mount.
    pub manifest: Option<Manifest>,
    exact: Option<Exact>,
    /// Whether the dataset has been remade to match this description.
    pub applied: bool,
}

/// The dataset that a manifest describes.
#[derive(Clone)]
struct Exact {
    encoded: EncodedType,
    datatype: Datatype,
    is_null: bool,
    fill: Option<Elements>,
}

/// The type that a dtype names. `None` for `jsonl`, which says nothing of it.
fn parse_dtype(dtype: &str) -> Result<Option<Datatype>> {
    match dtype {
        "jsonl" => Ok(None),
        "text" => Ok(Some(Datatype::VAR_TEXT)),
        descr => view::parse_descr(descr.as_bytes()).map(Some),
    }
}

/// Parses a shape that is given as JSON, or as Python prints a tuple.
pub fn parse_shape<T: serde::de::DeserializeOwned>(value: &[u8]) -> Result<T> {
    let text =
        lossy(value).trim().replace("None", "null").replace(",)", ")").replace('(', "[").replace(')', "]");
    serde_json::from_str(&text)
        .map_err(|_| Error::invalid(format!("{} is not a shape such as [100,512,512]", lossy(value))))
}

impl DatasetSpec {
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
            (Property::Dtype, text) => {
                if self.exact.is_none() {
                    parse_dtype(&lossy(text))?;
                }
                self.dtype = Some(lossy(text).into());
            }
            (Property::Shape, _) => self.shape = parse_shape(value)?,
            (Property::Chunks, _) => self.chunks = parse_shape(value)?,
            (Property::Maxshape, _) => self.maxshape = parse_shape(value)?,
            (Property::Filters, text) => self.filters = Some(lossy(text).parse()?),
        }
        self.applied = false;
        Ok(())
    }

    pub fn set_manifest(&mut self, editor: &Editor, manifest: &Manifest) -> Result<()> {
        self.exact = None;
        if let Some(ObjectType::Dataset { datatype: encoded, is_null, fill }) = &manifest.object {
            let datatype = editor.decode_type(encoded)?;
            let fill = fill.as_ref().map(|text| view::parse_attribute(text, &datatype, &[])).transpose()?;
            let fill = fill.map(|value| value.elements);
            self.exact = Some(Exact { encoded: encoded.clone(), datatype, is_null: *is_null, fill });
        }
        // The types of the attributes are kept in the write hooks' state.
        self.manifest = Some(Manifest { attributes: Vec::new(), ..manifest.clone() });
        self.applied = false;
        Ok(())
    }

    /// The dataset that a plain file is described as, and the byte order of its content. `None` while its type or
    /// its shape is missing.
    pub fn plan_described(&self, usual_filters: &Spec) -> Result<Option<(NewDataset, ByteOrder)>> {
        let is_null = self.exact.as_ref().is_some_and(|exact| exact.is_null);
        let (Some(dtype), Some(shape)) = (&self.dtype, self.shape.as_deref().or(is_null.then_some(&[0])))
        else {
            return Ok(None);
        };
        if let Some(exact) = self.plan_exact(dtype, shape, usual_filters) {
            return Ok(Some(exact));
        }
        // The bytes are in the byte order that the dtype names, and are stored in that order too.
        Ok(parse_dtype(dtype)?.map(|datatype| (self.plan(datatype, shape, usual_filters), ByteOrder::File)))
    }

    /// The dataset that the manifest describes, if it is shown with this dtype and shape, and the byte order that
    /// gives that dtype.
    pub fn plan_exact(
        &self,
        dtype: &str,
        shape: &[u64],
        usual_filters: &Spec,
    ) -> Option<(NewDataset, ByteOrder)> {
        let Exact { encoded, datatype, is_null, fill } = self.exact.clone()?;
        // All three shapes have the axes of an array datatype at their ends.
        let inner = datatype.unfolded().0;
        let shape = if is_null { shape } else { shape.strip_suffix(&inner[..])? };
        let mut outer = self.clone();
        outer.chunks.iter_mut().for_each(|chunks| chunks.truncate(shape.len()));
        outer.maxshape.iter_mut().for_each(|maxshape| maxshape.truncate(shape.len()));
        let shown =
            InMemory { datatype: datatype.clone(), shape: shape.to_vec(), elements: Elements::default() };
        let orders = [ByteOrder::Native, ByteOrder::File, ByteOrder::Little, ByteOrder::Big];
        let order = orders.into_iter().find(|&order| view::dtype_text(&shown, order) == dtype)?;
        let new = outer.plan(datatype, shape, usual_filters);
        Some((NewDataset { exact_type: Some(encoded), is_null, fill, ..new }, order))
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
                && element_count(chunks) <= MAX_CHUNK / element
        };
        let chunks = self
            .chunks
            .clone()
            .filter(fits)
            .map(|chunks| chunks.iter().zip(&room).map(|(side, most)| *side.min(most)).collect());
        let chunks: Option<Vec<u64>> = chunks.or_else(|| {
            let extent: Vec<u64> = (0..shape.len())
                .map(|axis| if axis == 0 { room[0].min(CHUNK) } else { shape[axis] })
                .collect();
            let tiles = Grid::of_tiles(&extent, &vec![1; shape.len()], CHUNK / element);
            tiles.filter(|_| !filters.is_empty() || space != fixed).map(|tiles| tiles.chunk().to_vec())
        });
        let chunking = chunks.filter(|_| !shape.is_empty() && !room.contains(&0)).map(|shape| Chunking {
            // Filters would see only the pointers to variable-length data.
            filters: if datatype.is_variable() { Vec::new() } else { filters.filters(datatype.size, &shape) },
            shape,
            plain_edges: false,
        });
        NewDataset::new(datatype, if chunking.is_some() { space } else { fixed }, chunking)
    }
}
