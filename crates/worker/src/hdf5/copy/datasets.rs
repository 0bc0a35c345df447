//! Describing how a dataset is stored, making its copy, and allocating space for the bytes that the server writes.

use hdf5_sys::h5d::*;
use hdf5_sys::h5f::H5F_libver_t::{self, H5F_LIBVER_V18, H5F_LIBVER_V110};
use hdf5_sys::h5p::{H5Pget_fill_value, H5Pset_chunk, H5Pset_fill_value};
use hdf5_sys::h5s::H5S_ALL;

use super::links::NewLink;
use super::output::Blank;
use super::pointers::RawElement;
use super::{H5Copier, api, close, filters, properties};
use crate::hdf5::call::{DEFAULT, Id};
use crate::hdf5::dataset::{allocation_time, has_fill, writes_fill};
use crate::hdf5::{H5Dataset, H5Object, chunks, dataset, heap_guard, space, types};
use h5fs_base::error::Result;
use h5fs_base::geometry::Grid;
use h5fs_base::model::{Address, ChunkToPlace, Dangling, Layout, NewChunks, PointerKind, StoredForm};

/// `H5D_CHUNK_IDX_BTREE`, the only index of chunks before HDF5 1.10.
const OLD_INDEX: H5D_chunk_index_t = 0;
/// The newer chunk indexes take room for unwritten chunks too, so a dataset with more chunks than this keeps
/// the old kind.
const FEW_CHUNKS: u64 = 1 << 12;

impl H5Dataset {
    pub fn stored_form(&self) -> Result<StoredForm> {
        let list = self.properties()?;
        let element = RawElement::new(&api::H5Dget_type(self.raw())?)?;
        let written = match &self.layout {
            Layout::Chunked(_) => {
                let mut count = 0;
                let space = api::H5Dget_space(self.raw())?;
                api::H5Dget_num_chunks(self.raw(), space.raw(), &mut count).map(|_| count)?
            }
            Layout::Compact | Layout::Contiguous => (self.stored_size() > 0).into(),
            Layout::External(_) | Layout::Virtual => 0,
        };
        let mut fill = Vec::new();
        if element.content == PointerKind::Plain && writes_fill(list)? && has_fill(list)? {
            fill.resize(element.size, 0);
            // SAFETY: there is room for one element of the type that is asked for.
            h5!(unsafe { H5Pget_fill_value(list, element.memory.raw(), fill.as_mut_ptr().cast()) })?;
        }
        Ok(StoredForm {
            layout: self.layout.clone(),
            space: self.space()?,
            content: element.content,
            element_size: element.stored_size,
            written,
            offset: self.offset(),
            fill,
        })
    }
}

impl H5Copier {
    /// `None` if its fill value refers to an object that has no copy yet.
    pub(super) fn create_dataset(
        &mut self,
        object: &H5Object,
        new_link: Option<&NewLink>,
        chunks: Option<&NewChunks>,
    ) -> Result<Option<Id>> {
        let original = object.id.raw();
        let stored = api::H5Dget_type(original)?;
        let element = RawElement::new(&stored)?;
        let datatype = self.shared_type(&stored)?.unwrap_or(element.memory.raw());
        let space = api::H5Dget_space(original)?;
        let list = heap_guard::guarded(|| api::H5Dget_create_plist(original))?;
        let layout = dataset::layout(&list)?;
        properties::copy_time_tracking(object, &list)?;
        if element.content == PointerKind::References && has_fill(list.raw())? {
            self.translate_fill(&element, &list).map_err(|error| error.about("its fill value"))?;
            if !self.remainder.unmet.is_empty() {
                return Ok(None);
            }
        }
        let allocation = allocation_time(list.raw())?;
        // Setting the layout again rids the list of the original's version and kind of index.
        let chunking = chunks.map(|chunks| &chunks.chunking).or(layout.chunking());
        if let Some(chunking) = chunking {
            // SAFETY: the rank is the length of the shape.
            h5!(unsafe { H5Pset_chunk(list.raw(), chunking.shape.len() as i32, chunking.shape.as_ptr()) })?;
            if chunking.plain_edges {
                api::H5Pset_chunk_opts(list.raw(), H5D_CHUNK_DONT_FILTER_PARTIAL_CHUNKS)?;
            }
        } else if layout != Layout::Virtual {
            api::H5Pset_layout(list.raw(), api::H5Pget_layout(list.raw()))?;
        }
        // Setting the layout also resets a late allocation, which the library takes for the default, so
        // restore it.
        if layout.chunking().is_some() {
            api::H5Pset_alloc_time(list.raw(), allocation)?;
        }
        // The filters are replaced only if they differ, so that the names which the original stores for them
        // are kept.
        if let Some(chunks) = chunks.filter(|chunks| chunks.chunking.filters != layout.filters()) {
            filters::replace(&list, &chunks.chunking.filters)?;
        }
        self.use_format(self.format_of_dataset(object, &layout, &space)?)?;
        let create = || match new_link {
            Some(NewLink { parent, name, naming }) => {
                api::H5Dcreate2(parent.raw(), name, datatype, space.raw(), naming.raw(), list.raw(), DEFAULT)
            }
            None => api::H5Dcreate_anon(self.file.raw(), datatype, space.raw(), list.raw(), DEFAULT),
        };
        match chunks.is_some_and(|chunks| chunks.fits_filters) {
            true => create().map(Some),
            false => filters::as_given(&dataset::pipeline(&list)?, create).map(Some),
        }
    }

    fn format_of_dataset(&self, object: &H5Object, layout: &Layout, space: &Id) -> Result<H5F_libver_t> {
        let format = properties::format_of(object, self.base_format)?;
        let Some(chunking) = layout.chunking() else { return Ok(format) };
        let mut index = OLD_INDEX;
        api::H5Dget_chunk_index_type(object.id.raw(), &mut index)?;
        if index != OLD_INDEX {
            return Ok(H5F_LIBVER_V110);
        }
        let largest: Vec<u64> = space::extent(space)?.map_or(Vec::new(), |space| {
            space.maxshape.iter().zip(&space.shape).map(|(most, &extent)| most.unwrap_or(extent)).collect()
        });
        let has_few = Grid::new(&largest, &chunking.shape).is_some_and(|grid| grid.count() <= FEW_CHUNKS);
        Ok(if format == H5F_LIBVER_V110 && !has_few { H5F_LIBVER_V18 } else { format })
    }

    /// Points a fill value that is a reference, as in MATLAB's cells, at the copy of its target. That may not
    /// have been copied yet.
    fn translate_fill(&mut self, element: &RawElement, list: &Id) -> Result<()> {
        let memory = element.memory.raw();
        // SAFETY: `transfer` gives room for one element of the type that is asked for.
        let read = |value| h5!(unsafe { H5Pget_fill_value(list.raw(), memory, value) });
        // SAFETY: and then passes that element on.
        let write = |value| h5!(unsafe { H5Pset_fill_value(list.raw(), memory, value) });
        self.with_dangling(Dangling::CopyTarget, |copier| copier.transfer(element, 1, read, write)).map(drop)
    }

    /// Enters chunks in the index of a dataset's copy. Returns the offsets at which their bytes belong.
    pub fn place_chunks(&self, dataset: Address, chunks: &[ChunkToPlace]) -> Result<Vec<u64>> {
        let copy = self.open(dataset)?;
        let list = api::H5Dget_create_plist(copy.raw())?;
        let layout = dataset::layout(&list)?;
        let time = allocation_time(list.raw())?;
        let replaces_filtered = time != H5D_alloc_time_t::H5D_ALLOC_TIME_INCR && !layout.filters().is_empty();
        let blank = Blank::new(chunks.iter().map(|chunk| chunk.len).max().unwrap_or(0) + 1)?;
        let place = |ChunkToPlace { corner, len, skipped }: &ChunkToPlace| {
            chunks::check_corner(&layout, corner)?;
            let write = |len| {
                // SAFETY: the corner has a value for each axis, and `blank` is longer than any chunk.
                h5!(unsafe {
                    H5Dwrite_chunk(copy.raw(), DEFAULT, *skipped, corner.as_ptr(), len, blank.as_ptr())
                })
                .map(drop)
            };
            // The library keeps the filter mask of a chunk that it has filled, unless the size changes.
            if replaces_filtered {
                self.output.find_offset(&blank, len + 1, || write(len + 1))?;
            }
            self.output.find_offset(&blank, *len, || write(*len))
        };
        let offsets = chunks.iter().map(place).collect::<Result<_>>()?;
        close(copy).map(|()| offsets)
    }

    /// Allocates the storage of a contiguous dataset's copy. Returns the offset at which its bytes belong.
    pub fn place_block(&self, dataset: Address) -> Result<u64> {
        let copy = self.open(dataset)?;
        let stored = api::H5Dget_type(copy.raw())?;
        let count = space::count(&api::H5Dget_space(copy.raw())?)?;
        let len = (count as usize).saturating_mul(types::size_of(&stored));
        let blank = Blank::new(len)?;
        let offset = self.output.find_offset(&blank, len, || {
            // SAFETY: `blank` is as long as all the dataset's elements.
            h5!(unsafe { H5Dwrite(copy.raw(), stored.raw(), H5S_ALL, H5S_ALL, DEFAULT, blank.as_ptr()) })
                .map(drop)
        })?;
        close(copy).map(|()| offset)
    }
}
