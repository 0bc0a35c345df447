//! An open dataset: what describes it, and hyperslab reads and writes by the library.

use std::ptr::null_mut;
use std::sync::Arc;

use hdf5::globals::H5P_DATASET_ACCESS;
use hdf5_sys::h5::HADDR_UNDEF;
use hdf5_sys::h5d::*;
use hdf5_sys::h5i::hid_t;
use hdf5_sys::h5o::H5O_NATIVE_INFO_HDR;
use hdf5_sys::h5p::*;
use hdf5_sys::h5z::H5Z_FLAG_OPTIONAL;

use super::call::{Id, until_nul};
use super::space::{self, MAX_AXES, Selected};
use super::types::{self, MappedType};
use super::{H5File, H5Object, api, filters, heap_guard};
use h5fs_base::error::{Error, ErrorKind, Result, lossy};
use h5fs_base::geometry::{Hyperslab, element_count};
use h5fs_base::model::{
    Address, Chunking, Dataspace, Datatype, Elements, Filter, Heap, Layout, MAX_CHUNK, Segment,
};

/// The library takes no more parameters than this for one filter.
const MAX_PARAMETERS: usize = 256;
/// The size of the library's chunk cache for each source of a virtual dataset.
const SOURCE_CACHE: u64 = 8 << 20;
/// The header message that lists files of external storage.
const EXTERNAL_FILES: u64 = 1 << 7;

pub struct H5Dataset {
    pub object: H5Object,
    stored: Id,
    mapped: MappedType,
    /// An error if the fill value is damaged, which the library decodes along with the rest.
    properties: Result<Id>,
    pub layout: Layout,
}

/// Has the library keep one chunk, of up to `cache` bytes.
pub(super) fn access_list(cache: u64) -> Result<Id> {
    let access = api::H5Pcreate(*H5P_DATASET_ACCESS)?;
    api::H5Pset_chunk_cache(access.raw(), 1, cache as usize, 0.75)?;
    Ok(access)
}

impl H5Dataset {
    pub fn open(file: &Arc<H5File>, address: Address) -> Result<Self> {
        let dataset = Self::from_object(H5Object::open(file, address)?)?;
        // h5fs does not cache what only the library can read, so the library has to. Its cache is sized when
        // a dataset is first opened, hence the reopening.
        let cache = match &dataset.layout {
            Layout::Chunked(_) if dataset.datatype().is_variable() => MAX_CHUNK,
            _ if dataset.properties.is_err() => MAX_CHUNK,
            Layout::Virtual => SOURCE_CACHE,
            _ => return Ok(dataset),
        };
        drop(dataset);
        Self::from_object(H5Object::open_with(file, address, access_list(cache)?.raw())?)
    }

    pub(super) fn from_object(object: H5Object) -> Result<Self> {
        let stored = api::H5Dget_type(object.id.raw())?;
        // Guarded, as this reads a variable-length fill value from the global heap.
        let properties = heap_guard::guarded(|| api::H5Dget_create_plist(object.id.raw()));
        let layout = match &properties {
            Ok(properties) => layout(properties)?,
            // The layout is unknown. Calling it compact leaves all reads to the library.
            Err(_) if is_stored_in_its_file(&object) => Layout::Compact,
            Err(error) => return Err(error.clone()),
        };
        Ok(Self { mapped: MappedType::new(&stored)?, layout, object, stored, properties })
    }

    /// The creation property list.
    pub(super) fn properties(&self) -> Result<hid_t> {
        self.properties.as_ref().map(Id::raw).map_err(|error| error.clone().about("its fill value"))
    }

    pub(super) fn raw(&self) -> hid_t {
        self.object.id.raw()
    }

    pub fn datatype(&self) -> &Datatype {
        &self.mapped.datatype
    }

    /// Whether stored bytes become elements without the library, by a [`Conversion`](h5fs_base::model::Conversion).
    pub fn is_verbatim(&self) -> bool {
        self.mapped.verbatim
    }

    /// Fails if the creation properties could not be read, so that [`Self::layout`] is only a substitute.
    pub fn check_properties(&self) -> Result<()> {
        self.properties().map(drop)
    }

    pub fn describe_type(&self) -> Result<String> {
        types::describe(&self.stored)
    }

    /// `None` for a null dataspace.
    pub fn space(&self) -> Result<Option<Dataspace>> {
        space::extent(&api::H5Dget_space(self.raw())?)
    }

    pub fn stored_size(&self) -> u64 {
        api::H5Dget_storage_size(self.raw())
    }

    /// Where contiguous data begins in the file, once it has been allocated.
    pub fn offset(&self) -> Option<u64> {
        (self.layout == Layout::Contiguous && self.stored_size() > 0)
            .then(|| api::H5Dget_offset(self.raw()))
            .filter(|&offset| offset != HADDR_UNDEF)
    }

    /// The element that unwritten parts read as.
    pub fn fill_value(&self) -> Result<Elements> {
        let list = self.properties()?;
        let is_filled = has_fill(list)? && (writes_fill(list)? || self.layout == Layout::Virtual);
        self.mapped.receive(&self.object.file, 1, |out| match is_filled {
            // SAFETY: `out` has room for one element of the memory type.
            true => h5!(unsafe { H5Pget_fill_value(list, self.mapped.memory.raw(), out) }).map(drop),
            false => Ok(()),
        })
    }

    pub fn allocation_time(&self) -> Result<&'static str> {
        Ok(match allocation_time(self.properties()?)? {
            H5D_alloc_time_t::H5D_ALLOC_TIME_EARLY => "early",
            H5D_alloc_time_t::H5D_ALLOC_TIME_INCR => "incremental",
            _ => "late",
        })
    }

    /// The bytes in a chunk, as stored or in memory, whichever is more.
    pub fn chunk_bytes(&self) -> u64 {
        let element = self.datatype().size.max(types::size_of(&self.stored)) as u64;
        self.layout.chunking().map_or(0, |chunking| element_count(&chunking.shape).saturating_mul(element))
    }

    pub fn check_filters(&self) -> Result<()> {
        filters::check_available(self.layout.filters())
    }

    /// `H5Dread` of a type that is not variable. `out` must be zeros, as the library skips what was never
    /// written, and the padding of what it converts.
    pub fn read(&self, slab: &Hyperslab, out: &mut [u8]) -> Result<()> {
        space::check_length(slab, self.datatype().size, out.len())?;
        // SAFETY: the length has just been checked.
        self.transfer(slab, |selected| unsafe {
            selected.read(&self.mapped.memory, out.as_mut_ptr().cast())
        })?;
        self.mapped.conversion.after_reading(out);
        Ok(())
    }

    /// `H5Dread` of any type.
    pub fn read_elements(&self, slab: &Hyperslab) -> Result<Elements> {
        // SAFETY: `receive` gives room for as many elements as it is told.
        let read = |out| self.transfer(slab, |selected| unsafe { selected.read(&self.mapped.memory, out) });
        self.mapped.receive(&self.object.file, slab.count(), read)
    }

    /// Refuses values that would not read back as they are written.
    pub fn check_fits(&self, elements: &[u8]) -> Result<()> {
        self.mapped.check_fits(&self.stored, elements)
    }

    /// `H5Dwrite`.
    pub fn write(&self, slab: &Hyperslab, elements: &[u8], heap: &Heap) -> Result<()> {
        space::check_length(slab, self.datatype().size, elements.len())?;
        self.mapped.send_parts(elements, heap, |data| {
            // SAFETY: `data` holds the selected elements, as `check_length` has shown.
            self.transfer(slab, |selected| unsafe { selected.write(&self.mapped.memory, data) })
        })
    }

    pub fn resize(&self, shape: &[u64]) -> Result<()> {
        if !self.space()?.is_some_and(|space| space.allows(shape)) {
            return Err(Error::new(
                ErrorKind::TooLarge,
                format!("its maxshape does not allow the shape {shape:?}"),
            ));
        }
        filters::prepare(&self.layout);
        // SAFETY: `allows` has checked that the shape has a value for each axis.
        h5!(unsafe { H5Dset_extent(self.raw(), shape.as_ptr()) }).map(drop)
    }

    fn transfer(&self, slab: &Hyperslab, run: impl FnOnce(Selected) -> Result<i32>) -> Result<()> {
        if slab.count() == 0 {
            return Ok(());
        }
        let selected = Selected::new(self.raw(), slab)?;
        filters::prepare(&self.layout);
        // The library's message for a missing filter does not name it.
        run(selected).map(drop).or_else(|error| self.check_filters().and(Err(error)))
    }
}

/// Whether a dataset's data is stored in its own file. Virtual and external data may be read only after h5fs's
/// checks.
fn is_stored_in_its_file(dataset: &H5Object) -> bool {
    lacks_external_files(dataset) && api::H5Dget_storage_size(dataset.id.raw()) > 0
}

pub(super) fn lacks_external_files(dataset: &H5Object) -> bool {
    dataset.native_info(H5O_NATIVE_INFO_HDR).is_ok_and(|info| info.header.mesg.present & EXTERNAL_FILES == 0)
}

/// Whether a creation property list has a fill value of its own.
pub(super) fn has_fill(list: hid_t) -> Result<bool> {
    let mut defined = H5D_fill_value_t::H5D_FILL_VALUE_UNDEFINED;
    api::H5Pfill_value_defined(list, &mut defined)?;
    Ok(defined == H5D_fill_value_t::H5D_FILL_VALUE_USER_DEFINED)
}

pub(super) fn writes_fill(list: hid_t) -> Result<bool> {
    let mut time = H5D_fill_time_t::H5D_FILL_TIME_NEVER;
    api::H5Pget_fill_time(list, &mut time).map(|_| time != H5D_fill_time_t::H5D_FILL_TIME_NEVER)
}

pub(super) fn allocation_time(list: hid_t) -> Result<H5D_alloc_time_t> {
    let mut time = H5D_alloc_time_t::H5D_ALLOC_TIME_DEFAULT;
    api::H5Pget_alloc_time(list, &mut time).map(|_| time)
}

pub(super) fn layout(properties: &Id) -> Result<Layout> {
    let list = properties.raw();
    Ok(match api::H5Pget_layout(list) {
        H5D_layout_t::H5D_COMPACT => Layout::Compact,
        H5D_layout_t::H5D_VIRTUAL => Layout::Virtual,
        H5D_layout_t::H5D_CONTIGUOUS => match api::H5Pget_external_count(list)? as u32 {
            0 => Layout::Contiguous,
            count => Layout::External((0..count).map(|n| segment(properties, n)).collect::<Result<_>>()?),
        },
        H5D_layout_t::H5D_CHUNKED => {
            let (mut shape, mut options) = ([0; MAX_AXES], 0);
            // SAFETY: the library writes no more extents than it is told there is room for.
            let rank = h5!(unsafe { H5Pget_chunk(list, MAX_AXES as i32, shape.as_mut_ptr()) })? as usize;
            api::H5Pget_chunk_opts(list, &mut options)?;
            Layout::Chunked(Chunking {
                shape: shape[..rank.min(MAX_AXES)].to_vec(),
                filters: pipeline(properties)?,
                plain_edges: options & H5D_CHUNK_DONT_FILTER_PARTIAL_CHUNKS != 0,
            })
        }
        _ => return Err(Error::io("the layout is of no known kind")),
    })
}

fn segment(properties: &Id, n: u32) -> Result<Segment> {
    let (mut name, mut offset, mut size) = (vec![0u8; libc::PATH_MAX as usize], 0, 0);
    // SAFETY: the length is that of `name`.
    h5!(unsafe {
        H5Pget_external(properties.raw(), n, name.len(), name.as_mut_ptr().cast(), &mut offset, &mut size)
    })?;
    Ok(Segment { file: until_nul(&name).to_vec(), offset: offset as u64, size })
}

pub(super) fn pipeline(properties: &Id) -> Result<Vec<Filter>> {
    (0..api::H5Pget_nfilters(properties.raw())? as u32).map(|n| filter(properties, n)).collect()
}

fn filter(properties: &Id, n: u32) -> Result<Filter> {
    let (mut flags, mut count, mut values, mut name) = (0, MAX_PARAMETERS, [0; MAX_PARAMETERS], [0u8; 256]);
    // SAFETY: the two lengths are those of `values` and `name`, and the last result may be null.
    let id = h5!(unsafe {
        H5Pget_filter2(
            properties.raw(),
            n,
            &mut flags,
            &mut count,
            values.as_mut_ptr(),
            name.len(),
            name.as_mut_ptr().cast(),
            null_mut(),
        )
    })?;
    Ok(Filter {
        id: id as u32,
        name: lossy(until_nul(&name)).into_owned(),
        parameters: values[..count.min(MAX_PARAMETERS)].to_vec(),
        optional: flags & H5Z_FLAG_OPTIONAL != 0,
    })
}
