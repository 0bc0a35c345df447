//! What a worker does for each [call](calls).

use crate::task::{Task, description};
use crate::{hdf5, summaries};
use h5fs_base::error::Result;
use h5fs_store::protocol::calls::{self, Call, Name};
use h5fs_store::protocol::wire::{decode, encode};

macro_rules! handlers {
    (|$task:ident| $($name:ident { $($field:ident),* } => $body:expr;)*) => {
        /// Carries out a call, and encodes its reply.
        pub fn perform(name: Name, arguments: &[u8], $task: &mut Task) -> Result<Vec<u8>> {
            match name {$(
                Name::$name => {
                    let calls::$name { $($field),* } = decode(arguments)?;
                    let reply: <calls::$name as Call>::Reply = $body;
                    encode(&reply)
                }
            )*}
        }
    };
}

handlers! { |task|
    CreateFile { path } => hdf5::heartbeat::waiting(|| hdf5::create_file(path.as_ref()))?;
    Open {} => task.opened()?;
    OpenToWrite {} => task.opened()?;
    Flush {} => task.file()?.flush()?;
    Close {} => task.close();

    Root {} => task.file()?.root()?;
    PathOf {} => task.file()?.path_of(task.address())?;
    OwnHeader {} => task.object()?.header()?;
    Comment {} => task.object()?.comment()?.into();
    SetComments { comments } =>
        comments.iter().map(|(address, comment)| task.other(*address)?.set_comment(comment)).collect();
    ReferencedObjects {} => hdf5::referenced_objects(&task.file()?)?;
    EncodeType {} => task.object()?.encoded_type()?;
    DecodeType { encoded } => hdf5::decode_type(&encoded)?;
    NamedType {} => task.object()?.named_type()?;

    Summaries { addresses, detail } => summaries::many(task, &addresses, detail)?;
    OneSummary { detail } => hdf5::summary(&task.file()?, task.address(), detail)?;

    Links {} => task.listing()?;
    LinkCount {} => task.group()?.link_count()?;
    LookUp { name } => task.look_up(&name)?;
    Members { names, with_descriptions } => task.members(&names, with_descriptions)?;
    CreateGroup { name } => task.create_group(&name)?;
    CreateNamedType { name, encoded } => task.group()?.create_named_type(&name, &encoded)?;
    CreateDataset { new } => task.create_dataset(&new)?;
    LinkHard { name, target } => task.link_hard(&name, target)?;
    LinkSoft { name, target } => task.group()?.link_soft(&name, &target)?;
    LinkCopy { name, original } => task.group()?.link_copy(&name, &*task.other(original)?)?;
    MoveLink { name, to, new_name } => task.group()?.move_link(&name, &*task.other(to)?, &new_name)?;
    Unlink { name, target, keep } => task.unlink(&name, target, keep)?;

    Attributes { only_few } => task.attributes(only_few)?;
    HasAttribute { name } => task.object()?.has_attribute(&name)?;
    AttributeForm { name } => task.object()?.attribute_form(&name)?;
    AttributeTypes { names } =>
        task.object().map(|object| names.iter().map(|name| object.attribute_type(name)).collect())?;
    ReadAttribute { name } => task.object()?.attribute(&name)?;
    SetAttribute { name, datatype, shape, elements } =>
        task.object()?.set_attribute(&name, &datatype, &shape, &elements)?;
    CreateAttribute { name, value, stored_as } => task.object()?.create_attribute(&name, &value, &stored_as)?;
    RemoveAttribute { name } => task.object()?.remove_attribute(&name)?;
    CopyAttribute { name, to, new_name } => task.object()?.copy_attribute(&name, &*task.other(to)?, &new_name)?;

    Scales {} => task.object()?.scales()?;
    ScaleUsers {} => task.object()?.scale_users()?;
    SetScales { scales } => task.object()?.set_scales(&scales)?;
    SetScaleUsers { users } => task.object()?.set_scale_users(&users)?;

    Describe {} => description(&*task.dataset()?);
    Space {} => task.dataset()?.space()?;
    TypeInWords {} => task.dataset()?.describe_type()?;
    FillValue {} => task.dataset()?.fill_value()?;
    AllocationTime {} => task.dataset()?.allocation_time()?.into();
    Mappings {} => task.dataset()?.mappings()?;
    CheckFits {} => task.dataset()?.check_fits(task.payload)?;
    CheckFilters {} => task.dataset()?.check_filters()?;
    StoredSize {} => task.dataset()?.stored_size();
    Read { slab } => task.read(&slab)?;
    ReadElements { slab } => task.dataset()?.read_elements(&slab)?;
    IndexChunks { grid } => task.index_chunks(&grid)?;
    LocateChunks { grid, numbers, limit } => task.locate_chunks(&grid, &numbers, limit)?;
    ReadChunk { corner, limit } => task.dataset()?.read_chunk(&corner, limit)?;
    Write { slab, heap } => task.written_dataset()?.write(&slab, task.payload, &heap)?;
    WriteChunks { chunks } => task.write_chunks(&chunks)?;
    Resize { shape } => task.resize(&shape)?;

    LinksInOrder {} => task.group()?.links_in_order()?;
    FormAsStored {} => task.dataset()?.stored_form()?;
    ReadUnconverted { slab } => task.dataset()?.read_unconverted(&slab)?.into();
    BeginCopy { path, dangling } => task.begin_copy(path.as_ref(), dangling)?;
    CopyRoot {} => task.copy_step(|copier, task| copier.finish_root(&*task.object()?))?;
    CopyLink { link, chunks } =>
        task.copy_step(|copier, task| copier.copy_link(&*task.group()?, &link, chunks.as_ref()))?;
    CopyTarget { header, chunks } => task.copy_step(|copier, _| copier.copy_target(header, chunks.as_ref()))?;
    CopyUnnamedTypes {} => task.copy_step(|copier, _| copier.finish_unnamed_types())?;
    CopyReferences {} => task.copy_step(|copier, task| copier.copy_references(&*task.object()?))?;
    CopyValues { slabs } => task.copy_step(|copier, task| copier.copy_values(&*task.dataset()?, &slabs))?;
    WriteUnconverted { slab } =>
        task.copy(|copier, task| copier.write_unconverted(&*task.dataset()?, &slab, task.payload))?;
    PlaceChunks { chunks } => task.copy(|copier, task| copier.place_chunks(task.address(), &chunks))?;
    PlaceBlock {} => task.copy(|copier, task| copier.place_block(task.address()))?;
    FinishCopy {} => task.finish_copy()?;
}
