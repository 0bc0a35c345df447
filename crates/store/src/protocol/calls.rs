//! Every call that a worker can be given: its arguments and its reply. A *speculative* call does work before it is
//! needed. It may stop early, and its failure is not an error.

use std::ffi::OsString;

use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use serde_bytes::ByteBuf;

use super::links::PackedLinks;
use crate::source::{FileIdentity, Stamp};
use h5fs_base::error::Result;
use h5fs_base::geometry::{Axes, Grid, Hyperslab};
use h5fs_base::model::{
    Address, Attribute, AttributeType, ChunkInfo, ChunkToPlace, Dangling, Dataspace, Datatype, Detail,
    Elements, EncodedType, Header, Heap, Layout, LinkTarget, Mapping, NewChunks, NewDataset, ObjSummary,
    OriginalLink, Remainder, StoredAs, StoredForm,
};

pub trait Call: Serialize {
    type Reply: DeserializeOwned;
    const NAME: Name;
    const EFFECT: Effect;
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Effect {
    /// Reads metadata. It can be given to any worker, and be repeated.
    Query,
    /// Like `Query`, but reads a dataset's values or chunks. If such a call crashes a worker, all `Data` calls on that
    /// dataset are refused for a while.
    Data,
    Edit,
    /// Opens, flushes or closes the file that is being written.
    Control,
}

#[derive(Clone, Serialize, Deserialize)]
pub struct FileInfo {
    /// For a set of files, its first member.
    pub path: OsString,
    pub first: FileIdentity,
    /// The stamp of the file, or for a set of files that of the member that was modified last.
    pub newest: Stamp,
    pub is_set: bool,
    pub has_cache_image: bool,
    pub root: Result<Header>,
}

/// The properties of a dataset that are cheap to read.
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
    /// other files, and a failure may be transient.
    pub fn is_lasting(&self) -> bool {
        self.layout != Layout::Virtual && self.space.is_ok() && self.properties.is_ok()
    }
}

#[derive(Serialize, Deserialize)]
pub struct LinkLookup {
    pub target: Option<LinkTarget>,
    /// The header of the object, if the link is hard.
    pub header: Option<Result<Header>>,
}

/// The object of one of a group's hard links.
#[derive(Serialize, Deserialize)]
pub struct MemberInfo {
    pub header: Header,
    /// Given for a dataset if it was asked for and [is lasting](Description::is_lasting).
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
    ($(
        $(#[$doc:meta])*
        $effect:ident $name:ident { $($field:ident: $type:ty),* } -> $reply:ty;
    )*) => {
        #[derive(Clone, Copy, Debug, Hash, Serialize, Deserialize)]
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
    };
}

calls! {
    Query CreateFile { path: OsString } -> ();
    Query Open {} -> FileInfo;
    Control OpenToWrite {} -> FileInfo;
    Control Flush {} -> ();
    Control Close {} -> ();

    Query Root {} -> Header;
    Query PathOf {} -> Option<Vec<u8>>;
    Query OwnHeader {} -> Header;
    Query Comment {} -> ByteBuf;
    Edit SetComments { comments: Vec<(Address, ByteBuf)> } -> Vec<Result<()>>;
    Query ReferencedObjects {} -> Vec<Address>;
    Query EncodeType {} -> EncodedType;
    Query DecodeType { encoded: EncodedType } -> Datatype;
    Query NamedType {} -> (Datatype, String);

    /// Speculative: summaries of these objects and of those below them, as many as can be read quickly.
    Query Summaries { addresses: Vec<Address>, detail: Detail } -> Vec<(Address, Option<ObjSummary>)>;
    Query OneSummary { detail: Detail } -> ObjSummary;

    Query Links {} -> PackedLinks;
    Query LinkCount {} -> u64;
    Query LookUp { name: ByteBuf } -> LinkLookup;
    /// Speculative: the objects of these hard links, as many as can be read quickly.
    Query Members { names: Vec<ByteBuf>, with_descriptions: bool } -> Vec<Option<MemberInfo>>;
    Edit CreateGroup { name: ByteBuf } -> Header;
    Edit CreateNamedType { name: ByteBuf, encoded: EncodedType } -> ();
    Edit CreateDataset { new: NewDataset } -> (Header, Description);
    Edit LinkHard { name: ByteBuf, target: Address } -> Header;
    Edit LinkSoft { name: ByteBuf, target: ByteBuf } -> ();
    Edit LinkCopy { name: ByteBuf, original: Address } -> ();
    Edit MoveLink { name: ByteBuf, to: Address, new_name: ByteBuf } -> ();
    /// With `keep`, the link's object lives on until it is released, even if it has no other name.
    Edit Unlink { name: ByteBuf, target: Option<Address>, keep: bool } -> ();

    /// The attributes, sorted by name. With `only_few` the call is speculative, and replies `None` if there are many.
    Query Attributes { only_few: bool } -> Option<Vec<KnownAttribute>>;
    Query HasAttribute { name: ByteBuf } -> bool;
    Query AttributeForm { name: ByteBuf } -> Option<(Datatype, u64)>;
    Query AttributeTypes { names: Vec<Vec<u8>> } -> Vec<Result<(AttributeType, Datatype)>>;
    Query ReadAttribute { name: ByteBuf } -> Option<Attribute>;
    Edit SetAttribute { name: ByteBuf, datatype: Datatype, shape: Vec<u64>, elements: Elements } -> ();
    Edit CreateAttribute { name: ByteBuf, value: Attribute, stored_as: StoredAs } -> ();
    Edit RemoveAttribute { name: ByteBuf } -> ();
    Edit CopyAttribute { name: ByteBuf, to: Address, new_name: ByteBuf } -> ();

    Query Scales {} -> Vec<Vec<Address>>;
    Query ScaleUsers {} -> Vec<(Address, u32)>;
    Edit SetScales { scales: Vec<Vec<Address>> } -> ();
    Edit SetScaleUsers { users: Vec<(Address, u32)> } -> ();

    Query Describe {} -> Description;
    Query Space {} -> Option<Dataspace>;
    Query TypeInWords {} -> String;
    Query FillValue {} -> Elements;
    Query AllocationTime {} -> String;
    Query Mappings {} -> Vec<Mapping>;
    /// The elements are the payload.
    Query CheckFits {} -> ();
    Data CheckFilters {} -> ();
    Data StoredSize {} -> u64;
    /// The elements are the reply's payload.
    Data Read { slab: Hyperslab } -> ();
    Data ReadElements { slab: Hyperslab } -> Elements;
    /// Sends the chunks' locations as `Notice::Chunks`. Replies whether the list is complete.
    Data IndexChunks { grid: Grid } -> bool;
    Data LocateChunks { grid: Grid, numbers: Vec<u64>, limit: u64 } -> Vec<Result<Option<ChunkInfo>>>;
    /// Replies with the filters that the chunk skips, and its stored bytes.
    Data ReadChunk { corner: Axes<u64>, limit: u64 } -> Option<(u32, ByteBuf)>;
    /// The elements are the payload.
    Edit Write { slab: Hyperslab, heap: Heap } -> ();
    /// Each chunk's corner and length. Their bytes stay in the server.
    Edit WriteChunks { chunks: Vec<(Axes<u64>, usize)> } -> Vec<Result<()>>;
    Edit Resize { shape: Vec<u64> } -> Option<Dataspace>;

    // Copying the file into a new one. The methods of `catalog::Copier` explain these.
    Query LinksInOrder {} -> Vec<OriginalLink>;
    Query FormAsStored {} -> StoredForm;
    Data ReadUnconverted { slab: Hyperslab } -> ByteBuf;
    Control BeginCopy { path: OsString, dangling: Dangling } -> ();
    Edit CopyRoot {} -> Remainder;
    Edit CopyLink { link: OriginalLink, chunks: Option<NewChunks> } -> Remainder;
    Edit CopyTarget { header: Header, chunks: Option<NewChunks> } -> Remainder;
    Edit CopyUnnamedTypes {} -> Remainder;
    Edit CopyReferences {} -> Remainder;
    Edit CopyValues { slabs: Vec<Hyperslab> } -> Remainder;
    /// The elements are the payload.
    Edit WriteUnconverted { slab: Hyperslab } -> ();
    Edit PlaceChunks { chunks: Vec<ChunkToPlace> } -> Vec<u64>;
    Edit PlaceBlock {} -> u64;
    Control FinishCopy {} -> ();
}
