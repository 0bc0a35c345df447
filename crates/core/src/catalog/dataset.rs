//! A dataset: what describes it, where its chunks are stored, and reads and writes by libhdf5.

use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::sync::{Arc, OnceLock};

use super::call_options::{COPIES, CallOpts};
use super::clock::tick;
use super::file::CatalogFile;
use super::metadata_cache::{EditCount, MetaKey, MetaValue};
use super::object::ObjectHandle;
use super::stat_ahead;
use h5fs_base::cancel;
use h5fs_base::error::{Error, Result};
use h5fs_base::geometry::{Axes, Grid, Hyperslab};
use h5fs_base::model::{
    Address, ChunkInfo, Class, Conversion, Dataspace, Datatype, Elements, Heap, Layout, MAX_CHUNK, Mapping,
    NewDataset,
};
use h5fs_base::sync::Mutex;
use h5fs_codec::Pipeline;
use h5fs_store::protocol::calls::{self, Call, Description};

/// A worker holds a copy of what it reads, so more than this is asked for in parts.
const MAX_READ: usize = 8 << 20;

pub struct DatasetHandle {
    object: ObjectHandle,
    description: Arc<Description>,
    /// The `tick` at which the description was fetched. Under a SWMR writer, a worker that read the file earlier knows
    /// less.
    described: u64,
    conversion: Option<Conversion>,
    changing: Mutex<Changing>,
    needs_library: OnceLock<bool>,
    /// Calls run in parallel only after one read has succeeded, so that a plugin that loops holds up only one worker.
    has_been_read: AtomicBool,
    has_been_written: AtomicBool,
    has_its_filters: AtomicBool,
}

/// The properties that writing changes. `None` means that a worker has to be asked.
struct Changing {
    edits: u64,
    space: Option<Result<Option<Dataspace>>>,
    stored_size: Option<u64>,
}

impl ObjectHandle {
    /// Makes a dataset that is meant for this group, but has no name yet. Dropped without one, it is gone.
    pub fn create_dataset(&self, new: &NewDataset) -> Result<DatasetHandle> {
        let (header, description) = self.ask(calls::CreateDataset { new: new.clone() })?;
        let object = Self::open(self.file(), header.address);
        self.file().keep(header.address);
        self.note_new(header);
        Ok(DatasetHandle::new(object, description.into(), 0))
    }
}

impl DatasetHandle {
    pub fn open(file: &Arc<CatalogFile>, address: Address) -> Result<Self> {
        let object = ObjectHandle::open(file, address);
        if let Some(MetaValue::Description(description, at)) = file.cache.get(address, MetaKey::Description) {
            return Ok(Self::new(object, description, at));
        }
        if let Some(description) = file.native.as_ref().and_then(|native| native.description(address)) {
            return Ok(Self::new(object, description.into(), tick()));
        }
        let ask = |asked| object.ask(calls::Describe {}).map(|description| (description, asked, tick()));
        let (description, asked, at) = from_listing(&object).map_or_else(|| ask(file.cache.now()), Ok)?;
        let description = Arc::new(description);
        file.native.iter().for_each(|native| native.learn(address, &description));
        file.cache.put(asked, address, MetaKey::Description, MetaValue::Description(description.clone(), at));
        Ok(Self::new(object, description, at))
    }

    fn new(object: ObjectHandle, description: Arc<Description>, described: u64) -> Self {
        let changing = Changing {
            edits: 0,
            space: Some(description.space.clone()),
            stored_size: description.stored_size,
        };
        Self {
            object,
            described,
            conversion: description.is_verbatim.then(|| Conversion::new(&description.datatype)),
            description,
            changing: Mutex::new(changing),
            needs_library: OnceLock::new(),
            has_been_read: false.into(),
            has_been_written: false.into(),
            has_its_filters: false.into(),
        }
    }

    fn ask<C: Call>(&self, call: &C, opts: &mut CallOpts) -> Result<C::Reply> {
        opts.not_before = self.described;
        opts.allowance = opts.allowance.saturating_add(self.description.chunk_bytes.min(MAX_CHUNK) * COPIES);
        self.object.file().channel.ask_with(self.object.address, call, opts)
    }

    /// Runs a call that changes the dataset's values or shape.
    fn edit<C: Call>(&self, call: &C, opts: &mut CallOpts) -> Result<C::Reply> {
        let file = self.object.file();
        file.keep(self.object.address);
        self.has_been_written.store(true, Relaxed);
        let reply = self.ask(call, opts);
        file.cache.forget(self.object.address, Some(MetaKey::Description));
        let mut changing = self.changing.lock();
        changing.edits += 1;
        changing.stored_size = None;
        reply
    }

    /// Whether it has a filter that h5fs cannot run by itself.
    fn needs_library(&self) -> bool {
        *self.needs_library.get_or_init(|| Pipeline::new(self.layout().filters()).is_none())
    }

    /// The `CallOpts` for a call that runs the dataset's filters on `count` elements.
    fn filtering(&self, count: u64) -> CallOpts<'static> {
        let is_virtual = *self.layout() == Layout::Virtual;
        CallOpts {
            // A virtual dataset's sources may have chunks of any size.
            allowance: if is_virtual { MAX_CHUNK } else { 0 }
                .saturating_add(count.saturating_mul(self.datatype().size as u64 * COPIES)),
            runs_plugin: self.needs_library() && !self.has_been_written.load(Relaxed),
            is_parallel: self.layout().chunking().is_some() && self.has_been_read.load(Relaxed),
            ..CallOpts::default()
        }
    }

    pub fn object(&self) -> &ObjectHandle {
        &self.object
    }

    pub fn datatype(&self) -> &Datatype {
        &self.description.datatype
    }

    pub fn layout(&self) -> &Layout {
        &self.description.layout
    }

    /// The conversion from stored bytes to elements, if h5fs can do that without libhdf5.
    pub fn conversion(&self) -> Option<&Conversion> {
        self.conversion.as_ref()
    }

    /// Where contiguous data begins in the file, if it was allocated when the dataset was opened.
    pub fn offset(&self) -> Option<u64> {
        self.description.offset
    }

    /// Whether it is a single short string in a local file, and so is read as quickly as it is described.
    pub fn is_short_string(&self) -> bool {
        const MAX_LEN: u64 = 4096;
        let len = || self.object.file().native.as_ref()?.string_len(self.offset()?);
        self.datatype().class == Class::VarText
            && matches!(&self.description.space, Ok(Some(space)) if space.shape.iter().all(|&n| n == 1))
            && len().is_some_and(|len| len <= MAX_LEN)
    }

    /// `None` for a null dataspace.
    pub fn space(&self) -> Result<Option<Dataspace>> {
        let known = self.changing.lock().space.clone();
        known.unwrap_or_else(|| self.object.ask(calls::Space {}))
    }

    /// The bytes that the data takes in the file, or 0 if that cannot be found out.
    pub fn stored_size(&self) -> u64 {
        let Changing { edits, stored_size, .. } = *self.changing.lock();
        stored_size.unwrap_or_else(|| {
            // The caller could not tell a cancelled call from a size of 0.
            let size = cancel::shield(|| self.ask(&calls::StoredSize {}, &mut CallOpts::default())).ok();
            let mut changing = self.changing.lock();
            if changing.edits == edits {
                changing.stored_size = size;
            }
            size.unwrap_or(0)
        })
    }

    pub fn describe_type(&self) -> Result<String> {
        self.object.ask(calls::TypeInWords {})
    }

    /// The element that unwritten parts read as.
    pub fn fill_value(&self) -> Result<Elements> {
        if let Some(fill) = &self.description.fill {
            return Ok(fill.clone());
        }
        let mut opts = CallOpts { allowance: self.datatype().size as u64 * COPIES, ..CallOpts::default() };
        self.object.file().channel.ask_with(self.object.address, &calls::FillValue {}, &mut opts)
    }

    pub fn allocation_time(&self) -> Result<String> {
        self.object.ask(calls::AllocationTime {})
    }

    pub fn mappings(&self) -> Result<Vec<Mapping>> {
        self.object.ask(calls::Mappings {})
    }

    /// Refuses chunks of an absurd size, before anything is allocated for one.
    pub fn check_chunk_size(&self) -> Result<()> {
        match self.description.chunk_bytes {
            ..=MAX_CHUNK => Ok(()),
            size => Err(Error::io(format!("a chunk claims {size} bytes; the limit is 4 GiB"))),
        }
    }

    /// Fails for the first filter that is neither built in nor found as a plugin.
    pub fn check_filters(&self) -> Result<()> {
        if self.needs_library() && !self.has_its_filters.load(Relaxed) {
            self.ask(&calls::CheckFilters {}, &mut self.filtering(0))?;
            self.has_its_filters.store(true, Relaxed);
        }
        Ok(())
    }

    /// Refuses values that would not read back as they are written.
    pub fn check_fits(&self, elements: &[u8]) -> Result<()> {
        self.description.properties.clone()?;
        if self.datatype().is_variable()
            || self.conversion().is_some_and(|conversion| !conversion.alters_strings())
        {
            return Ok(());
        }
        let allowance = elements.len() as u64 * COPIES;
        self.ask(&calls::CheckFits {}, &mut CallOpts { payload: elements, allowance, ..CallOpts::default() })
    }

    /// `H5Dread` of a type that is not variable.
    pub fn read(&self, slab: &Hyperslab, out: &mut [u8]) -> Result<()> {
        self.check_chunk_size()?;
        // Each part of a chunk would decode all of it.
        if out.len() > MAX_READ.max(self.description.chunk_bytes as usize)
            && let Some([first, second]) = slab.halves()
            && let Some((front, back)) =
                out.split_at_mut_checked(first.count() as usize * self.datatype().size)
        {
            return self.read(&first, front).and_then(|()| self.read(&second, back));
        }
        let mut opts = CallOpts { output: out, ..self.filtering(slab.count()) };
        self.ask(&calls::Read { slab: slab.clone() }, &mut opts)?;
        self.has_been_read.store(true, Relaxed);
        Ok(())
    }

    /// `H5Dread` of any type.
    pub fn read_elements(&self, slab: &Hyperslab) -> Result<Elements> {
        self.check_chunk_size()?;
        let elements =
            self.ask(&calls::ReadElements { slab: slab.clone() }, &mut self.filtering(slab.count()))?;
        self.has_been_read.store(true, Relaxed);
        Ok(elements)
    }

    /// `H5Dwrite`.
    pub fn write(&self, slab: &Hyperslab, elements: &Elements) -> Result<()> {
        self.write_parts(slab, &elements.bytes, &elements.heap)
    }

    /// `H5Dwrite` of a type that is not variable.
    pub fn write_bytes(&self, slab: &Hyperslab, elements: &[u8]) -> Result<()> {
        self.write_parts(slab, elements, &Heap::default())
    }

    fn write_parts(&self, slab: &Hyperslab, payload: &[u8], heap: &Heap) -> Result<()> {
        self.check_chunk_size()?;
        self.description.properties.clone()?;
        let allowance = (payload.len() + heap.len()) as u64 * COPIES;
        let call = calls::Write { slab: slab.clone(), heap: heap.clone() };
        self.edit(&call, &mut CallOpts { payload, allowance, ..CallOpts::default() })
    }

    pub fn resize(&self, shape: &[u64]) -> Result<()> {
        let space = self.edit(&calls::Resize { shape: shape.to_vec() }, &mut CallOpts::default());
        self.changing.lock().space = space.clone().ok().map(Ok);
        space.map(drop)
    }

    /// Every stored chunk, by number. `None` where libhdf5's walk of the index cannot be trusted or meets
    /// damage; [`locate_chunks`](Self::locate_chunks) then still finds those that it can.
    pub fn chunk_places(&self, grid: &Grid) -> Result<Option<Vec<ChunkInfo>>> {
        let native = self.object.file().native.as_ref();
        if let Some(chunks) = native.and_then(|native| native.chunk_places(self.object.address, grid)) {
            return Ok(Some(chunks));
        }
        let mut opts = CallOpts::default();
        let is_whole = self.ask(&calls::IndexChunks { grid: grid.clone() }, &mut opts)?;
        let mut chunks = opts.places;
        chunks.sort_unstable_by_key(|place| place.number);
        chunks.shrink_to_fit();
        Ok((is_whole && chunks.is_sorted_by(|a, b| a.number < b.number)).then_some(chunks))
    }

    /// Where each of these chunks is in a single file, or `None` if it was never written. `limit` is the most stored
    /// bytes that one may claim.
    pub fn locate_chunks(
        &self,
        grid: &Grid,
        numbers: &[u64],
        limit: u64,
    ) -> Result<Vec<Result<Option<ChunkInfo>>>> {
        let call = calls::LocateChunks { grid: grid.clone(), numbers: numbers.to_vec(), limit };
        self.ask(&call, &mut CallOpts::default())
    }

    /// For a set of files: the filters that a chunk skips and its stored bytes, unless it was never written.
    pub fn read_chunk(&self, corner: &[u64], limit: u64) -> Result<Option<(u32, Vec<u8>)>> {
        let chunk = self.ask(&calls::ReadChunk { corner: corner.into(), limit }, &mut CallOpts::default())?;
        Ok(chunk.map(|(skipped, stored)| (skipped, stored.into_vec())))
    }

    /// Stores chunks to which every filter has been applied, each at its corner. Fails for the first that
    /// could not be stored, after trying all.
    pub fn write_chunks(&self, chunks: &[(Axes<u64>, Vec<u8>)]) -> Result<()> {
        let joined;
        let payload = match chunks {
            [] => return Ok(()),
            [(_, stored)] => stored,
            _ => {
                joined = chunks.iter().map(|(_, stored)| &stored[..]).collect::<Vec<_>>().concat();
                &joined
            }
        };
        let call = calls::WriteChunks {
            chunks: chunks.iter().map(|(corner, stored)| (corner.clone(), stored.len())).collect(),
        };
        self.edit(&call, &mut CallOpts { payload, withholds_payload: true, ..CallOpts::default() })?
            .into_iter()
            .collect()
    }
}

/// The description of the entry that was last looked up, if its listing is being walked.
fn from_listing(object: &ObjectHandle) -> Option<(Description, EditCount, u64)> {
    let (listing, position) = object.file().walked.lock().clone();
    let listing = listing.upgrade().filter(|listing| listing.address(position) == Some(object.address))?;
    let (member, asked, fetched_at) =
        stat_ahead::answer(object.file(), &listing, position, MetaKey::Description)?;
    Some((member.description?, asked, fetched_at))
}
