//! A dataset as a Zarr array: its shape, chunks, codecs and fill value.

use serde_json::{Value, json};

use super::attributes::attributes;
use super::{JsonObject, codecs, types};
use crate::array::{Dataset, StoredChunks};
use crate::codec::Pipeline;
use crate::error::{Error, Result};
use crate::geometry::{Axes, Grid, element_count};
use crate::meaning::{self, Object, Reader};
use crate::model::{Class, Datatype, Elements, Endian};
use crate::view::impossible;
use crate::volume::Found;

/// About the bytes in a chunk of data that has no chunks of its own.
const PIECE: u64 = 4 << 20;
/// What a string of variable length is taken to weigh.
const STRING_WEIGHT: u64 = 64;

pub struct Array {
    pub(super) found: Found,
    /// Its axes are the dataset's, and then those of an array type.
    pub(super) shape: Vec<u64>,
    pub(super) grid: Grid,
    /// The type inside any array type.
    pub(super) base: Datatype,
    pub(super) form: Form,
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
pub(super) enum Form {
    /// The chunk as the HDF5 file stores it, which these codecs decode.
    Stored(Vec<Value>),
    /// The elements in the host's byte order. With no compressor, its size is known without reading it.
    Plain,
    Strings,
}

impl Array {
    /// ENOENT if Zarr cannot hold the dataset. The dimensions are left for its group to name.
    pub(super) fn of(object: &Object) -> Result<Self> {
        let dataset = object.reader.snapshot.dataset(object.id())?;
        let stored_shape = dataset.space().ok_or_else(|| impossible("its dataspace is null"))?.shape;
        let values = dataset.array();
        let datatype = values.datatype();
        let (inner, base) = datatype.unfolded();
        types::data_type(base)?;
        dataset.handle().check_chunk_size()?;

        let own_fill = dataset.handle().fill_value()?;
        if own_fill.bytes.len() != datatype.size {
            return Err(Error::io("its fill value is not one element"));
        }
        let (outer, beyond) =
            meaning::padding(object, &*values)?.unwrap_or_else(|| (stored_shape.clone(), own_fill.clone()));
        let fill_of = |element, fill: &Elements| types::fill_value(base, element, &fill.heap);
        let fill_value = fill_of(&own_fill.bytes[..base.size], &own_fill);
        let may_lack_chunks = [&own_fill, &beyond].iter().all(|fill| {
            fill.bytes.chunks_exact(base.size).all(|element| fill_of(element, fill) == fill_value)
        });

        let form = match stored_codecs(&dataset) {
            Some(codecs) => Form::Stored(codecs),
            None if base.class == Class::VarText => Form::Strings,
            None => Form::Plain,
        };
        let chunk: Axes<u64> = match (dataset.handle().layout().chunking(), &form) {
            (Some(chunking), Form::Stored(_)) => chunking.shape[..].into(),
            (Some(chunking), _) => {
                chunking.shape.iter().zip(&outer).map(|(&side, &extent)| side.min(extent.max(1))).collect()
            }
            (None, _) => {
                let weight = if base.is_variable() { STRING_WEIGHT } else { base.size as u64 };
                piece(&outer, &values.grain(), PIECE / weight.saturating_mul(element_count(&inner)).max(1))
            }
        };
        let shape = [&outer[..], &inner].concat();
        let grid = Grid::new(&shape, &[&chunk[..], &inner].concat());
        Ok(Self {
            found: object.found.clone(),
            grid: grid.ok_or_else(|| impossible("it has more than 2^64 chunks"))?,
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

    pub(super) fn metadata(&self, reader: &Reader) -> Result<Vec<u8>> {
        let codecs = match &self.form {
            Form::Stored(codecs) => codecs.clone(),
            Form::Plain => vec![codecs::bytes(Endian::HOST)],
            Form::Strings => vec![codecs::strings()],
        };
        let mut json = JsonObject::new();
        json.add("zarr_format", 3);
        json.add("node_type", "array");
        json.add("shape", &self.shape[..]);
        json.add("data_type", types::data_type(&self.base)?);
        json.add(
            "chunk_grid",
            json!({"name": "regular", "configuration": {"chunk_shape": self.grid.chunk()}}),
        );
        json.add("chunk_key_encoding", json!({"name": "default", "configuration": {"separator": "/"}}));
        json.add("fill_value", self.fill_value.clone());
        json.add("codecs", codecs);
        json.add("dimension_names", &self.dimensions[..]);
        json.add_text("attributes", &attributes(&reader.object(self.found.clone()), Some(&self.base))?);
        Ok(json.finish())
    }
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

/// A chunk of about `elements`, made of whole grains. Zarr stores the last chunk of an axis at full size, so the
/// axis is cut into parts of nearly one length.
fn piece(shape: &[u64], grain: &[u64], elements: u64) -> Axes<u64> {
    let Some(tiles) = Grid::of_tiles(shape, grain, elements) else { return grain.into() };
    let evened = |((&extent, &side), &grain): ((&u64, &u64), &u64)| {
        let even = extent.div_ceil(extent.div_ceil(side).max(1)).max(1);
        even.checked_next_multiple_of(grain).map_or(side, |even| even.min(side))
    };
    shape.iter().zip(tiles.chunk()).zip(grain).map(evened).collect()
}
