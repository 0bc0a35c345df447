//! A dataset as a Zarr array: its shape, chunks, codecs and fill value.

use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use serde_json::{Number, Value, json};

use super::attributes::attributes;
use super::{JsonObject, codecs, types};
use crate::array::{Dataset, Keep, StoredChunks};
use crate::conventions::{self, ObjReader, Object};
use crate::view;
use crate::volume::Found;
use h5fs_base::cancel;
use h5fs_base::error::{Error, Result, lossy};
use h5fs_base::geometry::{Axes, Grid, Hyperslab, element_count};
use h5fs_base::model::{Class, Datatype, Elements, Endian};
use h5fs_codec::Pipeline;

/// About the bytes in a chunk of data that has no chunks of its own.
const PIECE: u64 = 4 << 20;
/// The assumed size in bytes of a variable-length string.
const STRING_WEIGHT: u64 = 64;
/// The most strings that are read to learn whether all are UTF-8.
const MAX_EXAMINED: u64 = 4096;

pub struct ZarrArray {
    pub(super) found: Found,
    /// Its axes are the dataset's, and then those of an array type.
    pub(super) shape: Vec<u64>,
    pub(super) grid: Grid,
    /// The type inside any array type.
    pub(super) base: Datatype,
    pub(super) form: ChunkForm,
    pub(super) stored_shape: Vec<u64>,
    pub(super) stored: Option<StoredChunks>,
    /// The element, in the stored type, that fills the array beyond `stored_shape`.
    pub(super) beyond: Elements,
    /// Whether unwritten chunks may be left out, because they read as `fill_value`. If not, every chunk has a
    /// file.
    pub(super) may_lack_chunks: bool,
    pub(super) dimensions: Vec<String>,
    fill_value: Value,
}

/// What the file of a chunk holds.
pub(super) enum ChunkForm {
    /// The chunk as the HDF5 file stores it, which these codecs decode.
    Stored(Vec<Value>),
    /// The elements in the host's byte order. With no compressor, its size is known without reading it.
    Plain,
    Strings,
    /// A string of JSON for each element, as Zarr has no such type.
    Json,
}

impl ZarrArray {
    /// The dimensions are left for its group to name.
    pub(super) fn of(object: &Object) -> Result<Self> {
        let dataset = object.reader.snapshot.dataset(object.id())?;
        let values = dataset.array();
        let stored_shape = values.shape().to_vec();
        let datatype = values.datatype();
        let (inner, base) = datatype.unfolded();
        let is_json = types::data_type(base).is_none();
        dataset.handle().check_chunk_size()?;

        let own_fill = dataset.handle().fill_value()?;
        if own_fill.bytes.len() != datatype.size {
            return Err(Error::io("its fill value is not one element"));
        }
        let (outer, beyond) = conventions::padding(object, &*values)?
            .unwrap_or_else(|| (stored_shape.clone(), own_fill.clone()));
        let fill_of = |element, fill: &Elements| match is_json {
            true => lossy(&types::as_json(base, element, &fill.heap)).into(),
            false => types::fill_value(base, element, &fill.heap),
        };
        let fill_value = fill_of(&own_fill.bytes[..base.size], &own_fill);
        let may_lack_chunks = [&own_fill, &beyond].iter().all(|fill| {
            fill.bytes.chunks_exact(base.size).all(|element| fill_of(element, fill) == fill_value)
        });

        let form = match stored_codecs(&dataset) {
            _ if is_json => ChunkForm::Json,
            Some(codecs) => ChunkForm::Stored(codecs),
            None if base.class == Class::VarText => ChunkForm::Strings,
            None => ChunkForm::Plain,
        };
        let chunk: Axes<u64> = match (dataset.handle().layout().chunking(), &form) {
            (Some(chunking), ChunkForm::Stored(_)) => chunking.shape[..].into(),
            (Some(chunking), _) => {
                chunking.shape.iter().zip(&outer).map(|(&side, &extent)| side.min(extent.max(1))).collect()
            }
            (None, _) => {
                let weight =
                    if base.is_variable() { STRING_WEIGHT.max(base.size as u64) } else { base.size as u64 };
                piece(&outer, &values.tiling(), PIECE / weight.saturating_mul(element_count(&inner)).max(1))
            }
        };
        let shape = [&outer[..], &inner].concat();
        let grid = Grid::new(&shape, &[&chunk[..], &inner].concat());
        Ok(Self {
            found: object.found.clone(),
            grid: grid.ok_or_else(|| Error::io("it has more than 2^64 chunks"))?,
            shape,
            base: base.clone(),
            form,
            stored_shape,
            stored: StoredChunks::of(&dataset),
            beyond,
            may_lack_chunks,
            dimensions: Vec::new(),
            fill_value,
        })
    }

    /// Whether its strings are few enough to be read before their type is chosen.
    pub(super) fn has_few_strings(&self) -> bool {
        matches!(self.form, ChunkForm::Strings) && element_count(&self.shape) <= MAX_EXAMINED
    }

    /// Whether it has strings that are not UTF-8, and so is typed as bytes.
    fn holds_bytes(&self, reader: &ObjReader) -> Result<bool> {
        if !self.has_few_strings() || self.shape.contains(&0) {
            return Ok(false);
        }
        let values = view::unfold(reader.snapshot.dataset(self.found.object.id)?.array());
        match values.elements(&Hyperslab::whole(values.shape()), Keep::Nothing) {
            Ok(Elements { bytes, heap }) => {
                Ok(!bytes.chunks_exact(self.base.size).all(|slot| types::is_unicode(&self.base, slot, &heap)))
            }
            // The chunks that cannot be read report that themselves.
            Err(_) => cancel::check().map(|()| false),
        }
    }

    pub(super) fn metadata(&self, reader: &ObjReader, omission: &mut Option<Error>) -> Result<Vec<u8>> {
        let (mut data_type, mut fill_value) = (types::data_type(&self.base), self.fill_value.clone());
        let codecs = match &self.form {
            ChunkForm::Stored(codecs) => codecs.clone(),
            ChunkForm::Plain => vec![codecs::bytes(Endian::HOST)],
            ChunkForm::Strings if self.holds_bytes(reader)? => {
                data_type = Some("variable_length_bytes".into());
                fill_value = STANDARD.encode(fill_value.as_str().unwrap_or_default()).into();
                vec![codecs::variable("vlen-bytes")]
            }
            ChunkForm::Strings | ChunkForm::Json => vec![codecs::variable("vlen-utf8")],
        };
        let mut attributes = attributes(&reader.object(self.found.clone()), Some(&self.base), omission)?;
        match (&self.form, &self.base.class) {
            (ChunkForm::Json, _) => attributes.add("h5fs_encoding", "json"),
            (_, Class::Enum { names, .. }) => {
                let values = names.iter().map(|name| Number::from_i128(name.1));
                attributes.add("h5fs_enum_names", Value::from_iter(names.iter().map(|name| lossy(&name.0))));
                attributes.add("h5fs_enum_values", Value::from_iter(values));
            }
            _ => {}
        }
        let mut json = JsonObject::new();
        json.add("zarr_format", 3);
        json.add("node_type", "array");
        json.add("shape", &self.shape[..]);
        json.add("data_type", data_type.unwrap_or("string".into()));
        json.add(
            "chunk_grid",
            json!({"name": "regular", "configuration": {"chunk_shape": self.grid.chunk()}}),
        );
        json.add("chunk_key_encoding", json!({"name": "default", "configuration": {"separator": "/"}}));
        json.add("fill_value", fill_value);
        json.add("codecs", codecs);
        json.add("dimension_names", &self.dimensions[..]);
        json.add_text("attributes", &attributes.finish());
        Ok(json.finish())
    }
}

/// The consolidated metadata of a member that cannot be read. A reader lists it, and meets the error
/// when it asks for its one chunk.
pub(super) fn unreadable(error: &Error) -> Vec<u8> {
    let metadata = json!({
        "zarr_format": 3,
        "node_type": "array",
        "shape": [],
        "data_type": "uint8",
        "chunk_grid": {"name": "regular", "configuration": {"chunk_shape": []}},
        "chunk_key_encoding": {"name": "default", "configuration": {"separator": "/"}},
        "fill_value": 0,
        "codecs": [codecs::bytes(Endian::HOST)],
        "dimension_names": [],
        "attributes": {"h5fs_error": error.to_string()},
    });
    metadata.to_string().into()
}

/// The codecs with which Zarr reads the dataset's chunks as they are stored, if there are such.
fn stored_codecs(dataset: &Dataset) -> Option<Vec<Value>> {
    let handle = dataset.handle();
    let chunking = handle.layout().chunking()?;
    // Without a conversion, the stored elements are not laid out as those in memory.
    handle.conversion()?;
    let endian = types::stored_endian(handle.datatype().unfolded().1)?;
    // A chunk that skips a filter has to be encoded again.
    Pipeline::new(&chunking.filters).filter(Pipeline::can_encode)?;
    let chunk_bytes = element_count(&chunking.shape).saturating_mul(handle.datatype().size as u64);
    Some([vec![codecs::bytes(endian)], codecs::of_filters(&chunking.filters, chunk_bytes)?].concat())
}

/// A chunk of about `elements`, made of whole tiles. Zarr stores the last chunk of an axis at full size, so the
/// axis is cut into parts of nearly one length.
fn piece(shape: &[u64], tiling: &[u64], elements: u64) -> Axes<u64> {
    let Some(tiles) = Grid::of_tiles(shape, tiling, elements) else { return tiling.into() };
    let evened = |((&extent, &side), &tiling): ((&u64, &u64), &u64)| {
        let even = extent.div_ceil(extent.div_ceil(side).max(1)).max(1);
        even.checked_next_multiple_of(tiling).map_or(side, |even| even.min(side))
    };
    shape.iter().zip(tiles.chunk()).zip(tiling).map(evened).collect()
}
