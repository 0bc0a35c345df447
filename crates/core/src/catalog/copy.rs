//! Copying a file into a new one. One worker is set aside for it, and has both open.
//!
//! The worker writes all metadata. For plain data it only says where the bytes belong, so that the server's
//! threads write those side by side. Addresses are always the original's.

use std::path::Path;
use std::sync::Arc;

use super::call_options::{COPIES, CallOpts};
use super::file::CatalogFile;
use super::pool::Checkout;
use h5fs_base::error::{Error, Result};
use h5fs_base::geometry::Hyperslab;
use h5fs_base::model::{
    Address, ChunkToPlace, Dangling, Header, NewChunks, OriginalLink, Remainder, StoredForm,
};
use h5fs_base::sync::Mutex;
use h5fs_store::protocol::calls::{self, Call};

pub struct Copier {
    original: Arc<CatalogFile>,
    /// The reserved worker, or the error with which it ended.
    worker: Mutex<Result<Checkout>>,
}

impl Copier {
    /// Reserves a worker, and has it begin the copy in the empty file at `path`.
    pub fn begin(original: &Arc<CatalogFile>, path: &Path, dangling: Dangling) -> Result<Self> {
        let copier = Self { original: original.clone(), worker: Mutex::new(Ok(original.channel.reserve()?)) };
        copier.ask(Address(0), calls::BeginCopy { path: path.into(), dangling })?;
        Ok(copier)
    }

    fn ask<C: Call>(&self, object: Address, call: C) -> Result<C::Reply> {
        self.ask_with(object, call, CallOpts::default())
    }

    fn ask_with<C: Call>(&self, object: Address, call: C, mut opts: CallOpts) -> Result<C::Reply> {
        self.original.channel.ask_reserved(&mut self.worker.lock(), object, &call, &mut opts)
    }

    /// A group's links, in the order in which they are to be copied.
    pub fn links(&self, group: Address) -> Result<Vec<OriginalLink>> {
        self.ask(group, calls::LinksInOrder {})
    }

    pub fn stored_form(&self, dataset: Address) -> Result<StoredForm> {
        self.ask(dataset, calls::FormAsStored {})
    }

    /// Copies the root's attributes.
    pub fn root(&self, root: Address) -> Result<Remainder> {
        self.ask(root, calls::CopyRoot {})
    }

    /// Copies a link. An object that it is the first to lead to is made with its attributes, but without its
    /// members or values.
    pub fn link(
        &self,
        group: Address,
        link: OriginalLink,
        chunks: Option<NewChunks>,
        chunk_bytes: u64,
    ) -> Result<Remainder> {
        self.ask_with(group, calls::CopyLink { link, chunks }, for_chunks(chunk_bytes))
    }

    /// As [`link`](Self::link), for an object that a reference is the first to lead to.
    pub fn target(&self, header: Header, chunks: Option<NewChunks>, chunk_bytes: u64) -> Result<Remainder> {
        self.ask_with(header.address, calls::CopyTarget { header, chunks }, for_chunks(chunk_bytes))
    }

    /// After all links: copies the attributes of datatypes that are shared without a name.
    pub fn unnamed_types(&self) -> Result<Remainder> {
        self.ask(Address(0), calls::CopyUnnamedTypes {})
    }

    /// After all links: writes an object's attributes that hold references.
    pub fn references(&self, object: Address) -> Result<Remainder> {
        self.ask(object, calls::CopyReferences {})
    }

    /// Has libhdf5 read and write these elements.
    pub fn values(&self, dataset: Address, slabs: Vec<Hyperslab>, chunk_bytes: u64) -> Result<Remainder> {
        self.ask_with(dataset, calls::CopyValues { slabs }, for_chunks(chunk_bytes))
    }

    /// Has libhdf5 encode and store one chunk's plain elements, given in their stored type.
    pub fn encode(&self, dataset: Address, slab: Hyperslab, payload: &[u8], chunk_bytes: u64) -> Result<()> {
        let opts = CallOpts { payload, ..for_chunks(chunk_bytes) };
        self.ask_with(dataset, calls::WriteUnconverted { slab }, opts)
    }

    /// The offsets at which the bytes of these chunks belong.
    pub fn place_chunks(
        &self,
        dataset: Address,
        chunks: Vec<ChunkToPlace>,
        chunk_bytes: u64,
    ) -> Result<Vec<u64>> {
        self.ask_with(dataset, calls::PlaceChunks { chunks }, for_chunks(chunk_bytes))
    }

    /// The offset at which the bytes of a contiguous dataset belong.
    pub fn place_block(&self, dataset: Address) -> Result<u64> {
        self.ask(dataset, calls::PlaceBlock {})
    }

    /// Closes the copy, which is then whole but for its user block.
    pub fn finish(self) -> Result<()> {
        self.ask(Address(0), calls::FinishCopy {})
    }
}

impl Drop for Copier {
    /// Ends the worker, which is unfit for other work: it may still have the copy open, and has placeholder filters.
    fn drop(&mut self) {
        let ended = Error::io("the copy has ended");
        if let Ok(checkout) = std::mem::replace(self.worker.get_mut(), Err(ended.clone())) {
            checkout.discard(&ended);
        }
    }
}

impl CatalogFile {
    /// Plain elements of one chunk, in their stored type, decoded by libhdf5 in any worker.
    pub fn read_unconverted(&self, dataset: Address, slab: Hyperslab, chunk_bytes: u64) -> Result<Vec<u8>> {
        let mut opts = CallOpts { is_parallel: true, ..for_chunks(chunk_bytes) };
        Ok(self.channel.ask_with(dataset, &calls::ReadUnconverted { slab }, &mut opts)?.into_vec())
    }
}

fn for_chunks(bytes: u64) -> CallOpts<'static> {
    CallOpts { allowance: bytes.saturating_mul(COPIES), ..CallOpts::default() }
}
