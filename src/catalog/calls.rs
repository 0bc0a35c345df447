//! Every call that a worker can be given: its arguments, its reply, and what the worker does for it. A *guess* is work
//! that is done ahead of need. It may stop early, and its failure is not an error.

use std::ffi::OsString;

use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use serde_bytes::ByteBuf;

use super::listing::Listing;
use super::wire::{decode, encode};
use super::worker::{Task, survey};
use crate::error::Result;
use crate::geometry::{Axes, Grid, Hyperslab};
use crate::hdf5;
use crate::model::{
    Address, Attribute, AttributeType, ChunkPlace, ChunkRoom, Dangling, Dataspace, Datatype, Detail,
    Elements, EncodedType, Header, Heap, Layout, LinkTarget, Mapping, NewChunks, NewDataset, OriginalLink,
    Remainder, Sketch, StoredAs, StoredForm,
};
use crate::source::{Identity, Stamp};

pub trait Call: Serialize {
    type Reply: DeserializeOwned;
    const NAME: Name;
    const EFFECT: Effect;
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Effect {
    /// Reads metadata. It can be given to any worker, and be repeated.
    Query,
    /// Like `Query`, but reads a dataset's values or chunks. If such a call ends a worker, all `Data` calls on that
    /// dataset are refused for a while.
    Data,
    Edit,
    /// Opens, flushes or closes the file that is being written.
    Control,
}

#[derive(Clone, Serialize, Deserialize)]
pub struct Opened {
    /// For a set of files, its first member.
    pub path: OsString,
    pub first: Identity,
    /// The stamp of the file, or for a set of files that of the member that was modified last.
    pub newest: Stamp,
    pub is_set: bool,
    pub has_cache_image: bool,
    pub root: Result<Header>,
}

/// All that is quick to learn of a dataset.
#[derive(Clone, Serialize, Deserialize)]
pub struct Description {
    pub datatype: Datatype,
    pub is_verbatim: bool,
    pub layout: Layout,
    pub space: Result<Option<Dataspace>>,
    pub offset: Option<u64>,
    /// The bytes that the data takes in the file. `None` if finding out would mean walking many chunks.
    pub stored_size: Option<u64>,
    pub chunk_bytes: u64,
    pub properties: Result<()>,
    /// The fill value, given only for a chunked dataset whose elements are small and of a fixed size.
    pub fill: Option<Elements>,
}

impl Description {
    /// Whether asking again would give the same while its file is unchanged. A virtual dataset's shape depends on
    /// other files, and a failure may pass.
    pub fn is_lasting(&self) -> bool {
        self.layout != Layout::Virtual && self.space.is_ok() && self.properties.is_ok()
    }
}

#[derive(Default, Serialize, Deserialize)]
pub struct Found {
    pub target: Option<LinkTarget>,
    /// The header of the object, if the link is hard.
    pub header: Option<Result<Header>>,
    pub description: Option<Description>,
}

#[derive(Clone, Serialize, Deserialize)]
pub struct KnownAttribute {
    #[serde(with = "serde_bytes")]
    pub name: Vec<u8>,
    /// The value, if it is small and the worker had time to read it along with the name.
    pub value: Option<Attribute>,
}

macro_rules! calls {
    (|$task:ident| $(
        $(#[$doc:meta])*
        $effect:ident $name:ident { $($field:ident: $type:ty),* } -> $reply:ty = $body:expr;
    )*) => {
        #[derive(Clone, Copy, Hash, Serialize, Deserialize)]
        pub enum Name { $($name),* }

        $(
            $(#[$doc])*
            #[derive(Serialize, Deserialize)]
            pub struct $name { $(pub $field: $type),* }

            impl Call for $name {
                type Reply = $reply;
                const NAME: Name = Name::$name;
                const EFFECT: Effect = Effect::$effect;
            }
        )*

        /// In a worker: carries out a call, and encodes its reply.
        pub fn perform(name: Name, arguments: &[u8], $task: &mut Task) -> Result<Vec<u8>> {
            match name {$(
                Name::$name => {
                    let $name { $($field),* } = decode(arguments)?;
                    let reply: $reply = $body;
                    encode(&reply)
                }
            )*}
        }
    };
}

calls! { |task|
    Query CreateFile { path: OsString } -> () = task.create_file(path.as_ref())?;
    Query Open {} -> Opened = task.opened()?;
    Control OpenToWrite {} -> Opened = task.opened()?;
    Control Flush {} -> () = task.file()?.flush()?;
    Control Close {} -> () = task.close();

    Query Root {} -> Header = task.file()?.root()?;
    Query PathOf {} -> Option<Vec<u8>> = task.file()?.path_of(task.address())?;
    Query OwnHeader {} -> Header = task.object()?.header()?;
    Query Comment {} -> ByteBuf = task.object()?.comment()?.into();
    Edit SetComments { comments: Vec<(Address, ByteBuf)> } -> Vec<Result<()>> =
        comments.iter().map(|(address, comment)| task.other(*address)?.set_comment(comment)).collect();
    Query ReferencedObjects {} -> Vec<Address> = hdf5::referenced_objects(&task.file()?)?;
    Query EncodeType {} -> EncodedType = task.object()?.encoded_type()?;
    Query DecodeType { encoded: EncodedType } -> Datatype = hdf5::decode_type(&encoded)?;
    Query NamedType {} -> (Datatype, String) = task.object()?.named_type()?;

    /// A guess: sketches of as many of these objects, and of those below them, as are quickly had.
    Query Survey { addresses: Vec<Address>, detail: Detail } -> Vec<(Address, Option<Sketch>)> =
        survey::many(task, &addresses, detail)?;
    Query OneSketch { detail: Detail } -> Sketch = survey::one(task, detail)?;

    Query Links {} -> Listing = task.listing()?;
    Query LinkCount {} -> u64 = task.group()?.link_count()?;
    Query LookUp { name: ByteBuf } -> Found = task.look_up(&name)?;
    /// A guess: the headers of as many of these hard links as are quickly had.
    Query Headers { names: Vec<ByteBuf> } -> Vec<Option<Header>> = task.headers(&names)?;
    Edit CreateGroup { name: ByteBuf } -> Header = task.create_group(&name)?;
    Edit CreateNamedType { name: ByteBuf, encoded: EncodedType } -> () = task.group()?.create_named_type(&name, &encoded)?;
    Edit CreateDataset { new: NewDataset } -> (Header, Description) = task.create_dataset(&new)?;
    Edit LinkHard { name: ByteBuf, target: Address } -> Header = task.link_hard(&name, target)?;
    Edit LinkSoft { name: ByteBuf, target: ByteBuf } -> () = task.group()?.link_soft(&name, &target)?;
    Edit LinkCopy { name: ByteBuf, original: Address } -> () = task.group()?.link_copy(&name, &*task.other(original)?)?;
    Edit MoveLink { name: ByteBuf, to: Address, new_name: ByteBuf } -> () =
        task.group()?.move_link(&name, &*task.other(to)?, &new_name)?;
    /// With `keep`, the link's object lives on until it is released, even if it has no other name.
    Edit Unlink { name: ByteBuf, target: Option<Address>, keep: bool } -> () = task.unlink(&name, target, keep)?;

    /// The attributes, sorted by name. With `only_few` the call is a guess, and replies `None` if there are many.
    Query Attributes { only_few: bool } -> Option<Vec<KnownAttribute>> = task.attributes(only_few)?;
    Query HasAttribute { name: ByteBuf } -> bool = task.object()?.has_attribute(&name)?;
    Query AttributeForm { name: ByteBuf } -> Option<(Datatype, u64)> = task.object()?.attribute_form(&name)?;
    Query AttributeTypes { names: Vec<Vec<u8>> } -> Vec<Result<(AttributeType, Datatype)>> =
        task.object().map(|object| names.iter().map(|name| object.attribute_type(name)).collect())?;
    Query ReadAttribute { name: ByteBuf } -> Option<Attribute> = task.object()?.attribute(&name)?;
    Edit SetAttribute { name: ByteBuf, datatype: Datatype, shape: Vec<u64>, elements: Elements } -> () =
        task.object()?.set_attribute(&name, &datatype, &shape, &elements)?;
    Edit CreateAttribute { name: ByteBuf, value: Attribute, stored_as: StoredAs } -> () =
        task.object()?.create_attribute(&name, &value, &stored_as)?;
    Edit RemoveAttribute { name: ByteBuf } -> () = task.object()?.remove_attribute(&name)?;
    Edit CopyAttribute { name: ByteBuf, to: Address, new_name: ByteBuf } -> () =
        task.object()?.copy_attribute(&name, &*task.other(to)?, &new_name)?;

    Query Scales {} -> Vec<Vec<Address>> = task.object()?.scales()?;
    Query ScaleUsers {} -> Vec<(Address, u32)> = task.object()?.scale_users()?;
    Edit SetScales { scales: Vec<Vec<Address>> } -> () = task.object()?.set_scales(&scales)?;
    Edit SetScaleUsers { users: Vec<(Address, u32)> } -> () = task.object()?.set_scale_users(&users)?;

    Query Describe {} -> Description = task.describe()?;
    /// A guess: the descriptions of as many of these objects as are quickly had.
    Query Descriptions { addresses: Vec<Address> } -> Vec<Option<Description>> = task.descriptions(&addresses);
    Query Space {} -> Option<Dataspace> = task.dataset()?.space()?;
    Query TypeInWords {} -> String = task.dataset()?.describe_type()?;
    Query FillValue {} -> Elements = task.dataset()?.fill_value()?;
    Query AllocationTime {} -> String = task.dataset()?.allocation_time()?.into();
    Query Mappings {} -> Vec<Mapping> = task.dataset()?.mappings()?;
    /// The elements are the payload.
    Query CheckFits {} -> () = task.dataset()?.check_fits(task.payload)?;
    Data CheckFilters {} -> () = task.dataset()?.check_filters()?;
    Data StoredSize {} -> u64 = task.dataset()?.stored_size();
    /// The elements are the reply's payload.
    Data Read { slab: Hyperslab } -> () = task.read(&slab)?;
    Data ReadElements { slab: Hyperslab } -> Elements = task.dataset()?.read_elements(&slab)?;
    /// Sends the chunks' places as `Notice::Places`. Replies whether the list is complete.
    Data IndexChunks { grid: Grid } -> bool = task.index_chunks(&grid)?;
    Data LocateChunks { grid: Grid, numbers: Vec<u64>, limit: u64 } -> Vec<Result<Option<ChunkPlace>>> =
        task.locate_chunks(&grid, &numbers, limit)?;
    /// Replies with the filters that the chunk skips, and its stored bytes.
    Data ReadChunk { corner: Axes<u64>, limit: u64 } -> Option<(u32, ByteBuf)> = task.read_chunk(&corner, limit)?;
    /// The elements are the payload.
    Edit Write { slab: Hyperslab, heap: Heap } -> () = task.written_dataset()?.write(&slab, task.payload, &heap)?;
    /// Each chunk's corner and length. Their bytes stay in the server.
    Edit WriteChunks { chunks: Vec<(Axes<u64>, usize)> } -> Vec<Result<()>> = task.write_chunks(&chunks)?;
    Edit Resize { shape: Vec<u64> } -> Option<Dataspace> = task.resize(&shape)?;

    // Copying the file into a new one. The methods of `catalog::Copier` explain these.
    Query LinksInOrder {} -> Vec<OriginalLink> = task.group()?.links_in_order()?;
    Query FormAsStored {} -> StoredForm = task.dataset()?.stored_form()?;
    Data ReadUnconverted { slab: Hyperslab } -> ByteBuf = task.dataset()?.read_unconverted(&slab)?.into();
    Control BeginCopy { path: OsString, dangling: Dangling } -> () = task.begin_copy(path.as_ref(), dangling)?;
    Edit CopyRoot {} -> Remainder = task.copy_step(|copier, task| copier.finish_root(&*task.object()?))?;
    Edit CopyLink { link: OriginalLink, chunks: Option<NewChunks> } -> Remainder =
        task.copy_step(|copier, task| copier.copy_link(&*task.group()?, &link, chunks.as_ref()))?;
    Edit CopyTarget { header: Header, chunks: Option<NewChunks> } -> Remainder =
        task.copy_step(|copier, _| copier.copy_target(header, chunks.as_ref()))?;
    Edit CopyUnnamedTypes {} -> Remainder = task.copy_step(|copier, _| copier.finish_unnamed_types())?;
    Edit CopyReferences {} -> Remainder = task.copy_step(|copier, task| copier.copy_references(&*task.object()?))?;
    Edit CopyValues { slabs: Vec<Hyperslab> } -> Remainder =
        task.copy_step(|copier, task| copier.copy_values(&*task.dataset()?, &slabs))?;
    /// The elements are the payload.
    Edit WriteUnconverted { slab: Hyperslab } -> () =
        task.copy(|copier, task| copier.write_unconverted(&*task.dataset()?, &slab, task.payload))?;
    Edit PlaceChunks { chunks: Vec<ChunkRoom> } -> Vec<u64> =
        task.copy(|copier, task| copier.place_chunks(task.address(), &chunks))?;
    Edit PlaceBlock {} -> u64 = task.copy(|copier, task| copier.place_block(task.address()))?;
    Control FinishCopy {} -> () = task.finish_copy()?;
}
