//! One call in a worker: the objects that it is about, and the calls that take more than one step.

use std::rc::Rc;
use std::sync::Arc;
use std::time::{Duration, Instant};

use memmap2::MmapMut;
use serde_bytes::ByteBuf;

use super::files::{OpenFiles, OpenObject, WorkerFile};
use super::server_conn::ServerConn;
use crate::hdf5::{self, heartbeat};
use h5fs_base::error::{Error, Result};
use h5fs_base::geometry::{Axes, Grid, Hyperslab};
use h5fs_base::memory::zeroed;
use h5fs_base::model::{Address, ChunkInfo, Dataspace, Header, Kind, Layout, LinkTarget, NewDataset};
use h5fs_store::protocol::PackedLinks;
use h5fs_store::protocol::calls::{Description, FileInfo, KnownAttribute, LinkLookup, MemberInfo};
use h5fs_store::protocol::wire::{Notice, Rpc};

/// Speculative work stops after this, as the caller is waiting.
const MAX_SPECULATION: Duration = Duration::from_millis(10);
/// The stored size of a dataset with more chunks than this is not worked out unasked.
const FEW_CHUNKS: u64 = 1024;
/// The bytes of an attribute or of a fill value that is sent unasked.
const SMALL_VALUE: u64 = 1024;
/// The most attributes whose values come with their names.
const MAX_VALUES: usize = 64;
const FEW_ATTRIBUTES: u64 = 16;
const CHUNKS_PER_NOTICE: usize = 4096;

pub struct Task<'a> {
    rpc: &'a Rpc,
    pub payload: &'a [u8],
    server: &'a ServerConn,
    files: &'a mut OpenFiles,
    /// The reply's payload.
    pub output: Vec<u8>,
}

impl<'a> Task<'a> {
    pub fn new(rpc: &'a Rpc, payload: &'a [u8], server: &'a ServerConn, files: &'a mut OpenFiles) -> Self {
        if let Some(open) = rpc.file.as_ref().and_then(|file| files.peek(file.number)) {
            rpc.release.iter().for_each(|&address| open.release(address));
        }
        Self { rpc, payload, server, files, output: Vec::new() }
    }

    fn open(&mut self) -> Result<&mut WorkerFile> {
        self.files
            .get(self.rpc.file.as_ref().ok_or_else(|| Error::io("internal error: a call names no file"))?)
    }

    pub fn file(&mut self) -> Result<Arc<hdf5::H5File>> {
        Ok(self.open()?.file.clone())
    }

    /// The address of the object that the call is about.
    pub fn address(&self) -> Address {
        self.rpc.object
    }

    pub fn may_speculate(&self) -> bool {
        self.rpc.may_speculate
    }

    pub fn object(&mut self) -> Result<OpenObject> {
        self.other(self.rpc.object)
    }

    pub fn other(&mut self, address: Address) -> Result<OpenObject> {
        self.open()?.object(address)
    }

    /// The object, ready for its links to be searched.
    pub fn group(&mut self) -> Result<OpenObject> {
        self.object().inspect(|group| group.make_room_for_links())
    }

    pub fn dataset(&mut self) -> Result<Rc<hdf5::H5Dataset>> {
        let address = self.rpc.object;
        self.open()?.dataset(address)
    }

    /// The dataset, kept open from now on. Closing it would store its cached chunks, and hide a failure.
    pub fn written_dataset(&mut self) -> Result<Rc<hdf5::H5Dataset>> {
        let address = self.rpc.object;
        let dataset = self.dataset()?;
        self.open()?.keep(address, OpenObject::Dataset(dataset.clone()));
        Ok(dataset)
    }

    pub fn opened(&mut self) -> Result<FileInfo> {
        let WorkerFile { file, group, .. } = self.open()?;
        let is_set = file.vfd().is_none();
        let members = if is_set { group.vfds.open_vfds() } else { Vec::new() };
        let newest = members.iter().max_by_key(|vfd| vfd.modified()).unwrap_or(&file.first);
        Ok(FileInfo {
            path: file.path.clone().into(),
            first: file.first.identity(),
            newest: newest.source().version(),
            is_set,
            has_cache_image: file.has_cache_image(),
            root: file.root(),
        })
    }

    pub fn close(&mut self) {
        self.rpc.file.iter().for_each(|file| self.files.close(file.number));
    }

    pub fn listing(&mut self) -> Result<PackedLinks> {
        let mut listing = PackedLinks::new(self.address());
        self.group()?.visit_links(&mut |name, target| listing.push(name, target))?;
        Ok(listing)
    }

    pub fn look_up(&mut self, name: &[u8]) -> Result<LinkLookup> {
        let group = self.group()?;
        let target = group.link(name)?;
        let header = matches!(target, Some(LinkTarget::Hard(_))).then(|| group.child(name));
        Ok(LinkLookup { target, header })
    }

    pub fn members(&mut self, names: &[ByteBuf], with_descriptions: bool) -> Result<Vec<Option<MemberInfo>>> {
        if !self.rpc.may_speculate {
            return Ok(Vec::new());
        }
        let group = heartbeat::speculating(|| self.group())?;
        Ok(self.speculate(names, |task, name| {
            let header = group.child(name).ok()?;
            let is_wanted = with_descriptions && header.kind == Kind::Dataset;
            let description = is_wanted.then(|| task.describe_quickly(header.address)).flatten();
            Some(MemberInfo { header, description: description.filter(Description::is_lasting) })
        }))
    }

    /// Runs `answer` on as many of `items` as there is time for. A failure gives `None`, and is reported only when a
    /// call asks for that item alone.
    fn speculate<T, R>(
        &mut self,
        items: &[T],
        answer: impl Fn(&mut Self, &T) -> Option<R>,
    ) -> Vec<Option<R>> {
        let start = Instant::now();
        let may_speculate = self.rpc.may_speculate;
        let in_time = items.iter().take_while(|_| may_speculate && start.elapsed() < MAX_SPECULATION);
        heartbeat::speculating(|| in_time.map(|item| answer(self, item)).collect())
    }

    /// Describes a dataset, unless it is virtual: finding the shape of one may open all its sources.
    fn describe_quickly(&mut self, address: Address) -> Option<Description> {
        let dataset = self.open().ok()?.dataset(address).ok()?;
        (dataset.layout != Layout::Virtual).then(|| description(&dataset))
    }

    /// Lists the attributes with their small values, as those are mostly read next. With `only_few`, returns `None` if
    /// there are many.
    pub fn attributes(&mut self, only_few: bool) -> Result<Option<Vec<KnownAttribute>>> {
        let object = self.object()?;
        let names = match only_few {
            true if object.attribute_count()? > FEW_ATTRIBUTES => return Ok(None),
            true => heartbeat::speculating(|| object.attribute_names())?,
            false => object.attribute_names()?,
        };
        let first = &names[..names.len().min(MAX_VALUES)];
        let mut values =
            self.speculate(first, |_, name| object.small_attribute(name, SMALL_VALUE).ok()?).into_iter();
        Ok(Some(
            names.into_iter().map(|name| KnownAttribute { name, value: values.next().flatten() }).collect(),
        ))
    }

    pub fn create_group(&mut self, name: &[u8]) -> Result<Header> {
        let parent = self.group()?;
        parent.create_group(name).and_then(|()| parent.child(name))
    }

    /// Returns the target's header, with its new count of links.
    pub fn link_hard(&mut self, name: &[u8], target: Address) -> Result<Header> {
        let target = self.other(target)?;
        self.group()?.link_hard(name, &target).and_then(|()| target.header())
    }

    pub fn create_dataset(&mut self, new: &NewDataset) -> Result<(Header, Description)> {
        let dataset = Rc::new(self.object()?.create_dataset(new)?);
        let header = dataset.object.header()?;
        self.open()?.keep(header.address, OpenObject::Dataset(dataset.clone()));
        Ok((header, description(&dataset)))
    }

    pub fn unlink(&mut self, name: &[u8], target: Option<Address>, keep: bool) -> Result<()> {
        let group = self.group()?;
        let open = self.open()?;
        match target {
            // An object that cannot be opened is not kept, as its users could not read it anyway.
            Some(address) if keep => {
                open.object(address).into_iter().for_each(|handle| open.keep(address, handle))
            }
            Some(address) => open.release(address),
            None => {}
        }
        group.unlink(name)
    }

    pub fn resize(&mut self, shape: &[u64]) -> Result<Option<Dataspace>> {
        let dataset = self.written_dataset()?;
        dataset.resize(shape).and_then(|()| dataset.space())
    }

    pub fn read(&mut self, slab: &Hyperslab) -> Result<()> {
        let dataset = self.dataset()?;
        self.output = zeroed(slab.count().saturating_mul(dataset.datatype().size as u64))?;
        dataset.read(slab, &mut self.output)
    }

    pub fn index_chunks(&mut self, grid: &Grid) -> Result<bool> {
        let server = self.server;
        let mut chunks = Vec::new();
        let is_whole = self.dataset()?.visit_chunks(grid, &mut |chunk| {
            chunks.push(chunk);
            if chunks.len() == CHUNKS_PER_NOTICE {
                server.tell(&Notice::Chunks(std::mem::take(&mut chunks)), &[]);
            }
        });
        server.tell(&Notice::Chunks(chunks), &[]);
        Ok(is_whole)
    }

    pub fn locate_chunks(
        &mut self,
        grid: &Grid,
        numbers: &[u64],
        limit: u64,
    ) -> Result<Vec<Result<Option<ChunkInfo>>>> {
        let dataset = self.dataset()?;
        Ok(numbers.iter().map(|&number| dataset.locate_chunk(number, &grid.corner(number), limit)).collect())
    }

    /// Writes encoded chunks whose bytes stay in the server. libhdf5 passes a chunk's buffer to the driver unread, so
    /// it gets a placeholder of the same size. The server writes the real bytes wherever the driver is told to write
    /// that.
    pub fn write_chunks(&mut self, chunks: &[(Axes<u64>, usize)]) -> Result<Vec<Result<()>>> {
        let dataset = self.written_dataset()?;
        let placeholder = MmapMut::map_anon(chunks.iter().map(|chunk| chunk.1).sum())?;
        let server = self.server;
        let mut start = 0;
        let write = |(corner, len): &(Axes<u64>, usize)| {
            let before = server.written_from_payload();
            start += len;
            dataset.write_chunk(corner, &placeholder[start - len..start])?;
            match server.written_from_payload() - before == *len {
                true => Ok(()),
                false => Err(Error::io("internal error: libhdf5 did not write a chunk as it was given")),
            }
        };
        Ok(server.with_payload(&placeholder, || chunks.iter().map(write).collect()))
    }
}

pub fn description(dataset: &hdf5::H5Dataset) -> Description {
    let space = dataset.space();
    let has_few_chunks = match (dataset.layout.chunking(), &space) {
        (Some(chunking), Ok(Some(space))) => {
            Grid::new(&space.shape, &chunking.shape).is_some_and(|grid| grid.count() <= FEW_CHUNKS)
        }
        _ => true,
    };
    let datatype = dataset.datatype();
    let wants_fill =
        dataset.layout.chunking().is_some() && !datatype.is_variable() && datatype.size as u64 <= SMALL_VALUE;
    Description {
        datatype: datatype.clone(),
        is_verbatim: dataset.is_verbatim(),
        layout: dataset.layout.clone(),
        space,
        offset: dataset.offset(),
        stored_size: has_few_chunks.then(|| dataset.stored_size()),
        chunk_bytes: dataset.chunk_bytes(),
        properties: dataset.check_properties(),
        fill: wants_fill.then(|| dataset.fill_value().ok()).flatten(),
    }
}
