//! An object's [`ObjSummary`], in as few calls of the library as it takes.

use std::sync::Arc;

use hdf5_sys::h5::HADDR_UNDEF;
use hdf5_sys::h5d::H5Dread;
use hdf5_sys::h5s::H5S_ALL;
use serde_bytes::ByteBuf;

use super::attribute::OpenAttribute;
use super::call::DEFAULT;
use super::dataset::lacks_external_files;
use super::types::MappedType;
use super::{H5Dataset, H5File, H5Object, api, space};
use h5fs_base::error::Result;
use h5fs_base::geometry::{Grid, Hyperslab, element_count};
use h5fs_base::model::{Address, Detail, Kind, Layout, ObjBody, ObjSummary, Preview, ValueSummary};
use h5fs_codec::Pipeline;

/// A short value is not worth decoding a larger chunk.
const MAX_CHUNK_READ: u64 = 1 << 20;
/// The stored size of more chunks than this takes too long to add up.
const MAX_CHUNKS_COUNTED: u64 = 1 << 16;

pub fn summary(file: &Arc<H5File>, address: Address, detail: Detail) -> Result<ObjSummary> {
    let object = H5Object::open(file, address)?;
    let header = object.header()?;
    let attributes = if detail == Detail::Bare { Ok(Vec::new()) } else { attributes(&object) };
    let body = match header.kind {
        Kind::Group => {
            let mut links = Vec::new();
            let listed = object.visit_links(&mut |name, target| links.push((name.to_vec().into(), target)));
            listed.map(|()| ObjBody::Group(links))
        }
        Kind::Dataset if is_one_block(&object) => block(&object, detail),
        Kind::Dataset => H5Dataset::from_object(object).and_then(|dataset| any_dataset(&dataset, detail)),
        Kind::Datatype => MappedType::new(&object.id).map(|mapped| ObjBody::Datatype(mapped.datatype)),
    };
    Ok(ObjSummary { header, body, attributes })
}

fn attributes(object: &H5Object) -> Result<Vec<(ByteBuf, Result<ValueSummary>)>> {
    let summarise = |name: &[u8]| {
        let open = OpenAttribute::new(object, name)?;
        let value = Preview::take(&open.mapped.datatype, open.count(), || open.read(&object.file));
        Ok(ValueSummary { datatype: open.mapped.datatype, shape: open.shape, value })
    };
    let names = object.attribute_names()?;
    Ok(names.iter().map(|name| (name.clone().into(), summarise(name))).collect())
}

/// Whether a dataset is contiguous, and in its own file. Most are, and this tells so without a copy of its
/// creation properties, which costs as much as opening it.
fn is_one_block(dataset: &H5Object) -> bool {
    api::H5Dget_offset(dataset.id.raw()) != HADDR_UNDEF && lacks_external_files(dataset)
}

fn block(dataset: &H5Object, detail: Detail) -> Result<ObjBody> {
    let id = dataset.id.raw();
    let mapped = MappedType::new(&api::H5Dget_type(id)?)?;
    let shape = space::shape(&api::H5Dget_space(id)?)?;
    let count = shape.as_deref().filter(|_| detail != Detail::Bare).map_or(0, element_count);
    let value = Preview::take(&mapped.datatype, count, || {
        mapped.receive(&dataset.file, count, |out| {
            // SAFETY: there is room for all its elements, of the type that is asked for.
            h5!(unsafe { H5Dread(id, mapped.memory.raw(), H5S_ALL, H5S_ALL, DEFAULT, out) }).map(drop)
        })
    });
    let outline = ValueSummary { datatype: mapped.datatype, shape, value };
    Ok(ObjBody::Dataset { outline, layout: Layout::Contiguous, stored_size: None })
}

fn any_dataset(dataset: &H5Dataset, detail: Detail) -> Result<ObjBody> {
    let layout = dataset.layout.clone();
    let shape = dataset.space()?.map(|space| space.shape);
    // Whether the value can be read here. Other files are opened only after the server's checks, and a summary runs no
    // plugin.
    let is_readable = || {
        !matches!(layout, Layout::External(_) | Layout::Virtual)
            && dataset.chunk_bytes() <= MAX_CHUNK_READ
            && Pipeline::new(layout.filters()).is_some()
    };
    let value = match &shape {
        Some(shape) if detail != Detail::Bare && is_readable() => {
            let read = || dataset.read_elements(&Hyperslab::whole(shape));
            Preview::take(dataset.datatype(), element_count(shape), read)
        }
        _ => Preview::Unread,
    };
    let has_few_chunks = || {
        let grid = shape.as_ref().zip(layout.chunking()).and_then(|(shape, by)| Grid::new(shape, &by.shape));
        grid.is_some_and(|grid| grid.count() <= MAX_CHUNKS_COUNTED)
    };
    let is_measured =
        detail == Detail::ValuesAndStoredSize && !layout.filters().is_empty() && has_few_chunks();
    Ok(ObjBody::Dataset {
        stored_size: is_measured.then(|| dataset.stored_size()),
        outline: ValueSummary { datatype: dataset.datatype().clone(), shape, value },
        layout,
    })
}
