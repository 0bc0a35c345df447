//! How an imported dataset is stored: its chunks, and whether it can grow.

use crate::edit::description::DatasetSpec;
use crate::import::{Form, Incoming};
use h5fs_base::error::{Error, ErrorKind, Result};
use h5fs_base::geometry::{Grid, element_count};
use h5fs_base::model::{Chunking, Class, Dataspace, Datatype, NewDataset};
use h5fs_codec::Spec;

/// The usual size of a chunk. It fits h5py's chunk cache, so that reading a row at a time decodes each chunk
/// once.
const CHUNK: u64 = 1 << 20;
/// Even one row takes up a whole chunk, so a small dataset gets small ones, with some room to grow.
const MIN_CHUNK: u64 = 4 << 10;
/// The minimum size of a chunk for a dataset that is known to grow. A frame of this size gets a chunk of its
/// own.
const FAIR_CHUNK: u64 = 64 << 10;
/// An object's header holds its type in one message.
const MAX_TYPE: usize = 65_000;

/// The dataset to create. It can grow along its first axis, unless it is a single image or value.
pub fn plan(incoming: &Incoming, filters: &Spec, will_grow: bool) -> NewDataset {
    let (datatype, shape) = (incoming.datatype.clone(), &incoming.shape);
    if incoming.form == Form::Plain {
        let empty = DatasetSpec::plan_plain(filters);
        return NewDataset { space: Dataspace { shape: shape.clone(), ..empty.space }, ..empty };
    }
    // A list of bytes that can grow would be taken for a plain file.
    let stays_fixed =
        incoming.form == Form::Image || (datatype == Datatype::BYTE && shape.len() == 1 && !will_grow);
    let Some(chunk) = chunk(incoming, will_grow).filter(|_| !stays_fixed || incoming.sparse.is_some()) else {
        return DatasetSpec::default().plan(datatype, shape, filters);
    };
    let mut space = Dataspace::fixed(shape);
    space.maxshape[0].take_if(|_| !stays_fixed);
    // Filters would see only the pointers to variable-length data.
    let filters = if datatype.is_variable() { Vec::new() } else { filters.filters(datatype.size, &chunk) };
    let fill =
        incoming.sparse.as_ref().map(|sparse| &sparse.fill).filter(|fill| fill.iter().any(|&byte| byte != 0));
    let new = NewDataset::new(datatype, space, Some(Chunking { shape: chunk, filters, plain_edges: false }));
    NewDataset { fill: fill.map(|fill| fill.clone().into()), ..new }
}

fn chunk(incoming: &Incoming, will_grow: bool) -> Option<Vec<u64>> {
    let (size, (&rows, inner)) = (incoming.datatype.size as u64, incoming.shape.split_first()?);
    // A chunk that spanned several blocks would be stored whole for the sake of one.
    if let Some(block) = incoming.sparse.as_ref().map(|sparse| &sparse.block) {
        return Some(Grid::of_tiles(block, &vec![1; block.len()], CHUNK / size)?.chunk().to_vec());
    }
    let row = Some(element_count(inner).saturating_mul(size)).filter(|&bytes| bytes > 0)?;
    let rows = match row {
        FAIR_CHUNK.. if inner.len() >= 2 => 1,
        _ => rows.max(if will_grow { FAIR_CHUNK } else { MIN_CHUNK } / row).max(1),
    };
    let extent = [&[rows][..], inner].concat();
    let tiles = Grid::of_tiles(&extent, &vec![1; extent.len()], CHUNK / size)?;
    // Spread each axis evenly over its chunks, so that the last one is nearly full.
    let even = |(&length, &side): (&u64, &u64)| length.div_ceil(length.div_ceil(side));
    Some(extent.iter().zip(tiles.chunk()).map(even).collect())
}

/// Fails if the type is too large for an object's header. libhdf5 would refuse it too, but not say why.
pub fn check_type_fits(datatype: &Datatype) -> Result<()> {
    fn encoded_size(datatype: &Datatype) -> usize {
        8 + match &datatype.class {
            Class::Compound(members) => {
                members.iter().map(|it| it.name.len() + 3 + encoded_size(&it.datatype)).sum()
            }
            Class::Array { base, .. } | Class::Sequence(base) => encoded_size(base),
            Class::Float { .. } | Class::VarText => 12,
            Class::Integer { .. } => 4,
            _ => 0,
        }
    }
    match encoded_size(datatype) {
        ..=MAX_TYPE => Ok(()),
        _ => Err(Error::new(
            ErrorKind::TooLarge,
            "HDF5 has 64 KiB for the names and types of a table's columns, which is some 2,000 of them",
        )),
    }
}
