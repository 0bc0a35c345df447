//! What h5fs knows of each filter id: its name, whether it loses data, and where to get it.

use super::filter::{Codec, DecodeOnlyDef, FilterDef, needs_plugin};
use super::scale_offset::{self, INTEGER_SCALING};
use super::{
    bitshuffle, blosc, blosc2, bzip2, fletcher32, gzip, lz4, lzf, lzo, shuffle, szip, vbz, zfp, zstd,
};
use h5fs_base::error::{Error, Result};
use h5fs_base::model::Filter;

pub(super) const KINDS: [&FilterDef; 12] = [
    &gzip::FILTER,
    &shuffle::FILTER,
    &fletcher32::FILTER,
    &szip::FILTER,
    &lzf::FILTER,
    &lz4::FILTER,
    &zstd::FILTER,
    &bzip2::FILTER,
    &blosc::FILTER,
    &bitshuffle::FILTER,
    &blosc2::FILTER,
    &vbz::FILTER,
];

pub(super) const READERS: [&DecodeOnlyDef; 2] = [&zfp::FILTER, &lzo::FILTER];

/// The filters of h5fs that the bundled libhdf5 can only use once they are registered with it.
/// `H5Zregister` refuses szip's id as predefined; the library's own `H5Z_register` takes it.
pub const ABSENT_FROM_LIBHDF5: &[u32] = &[
    szip::FILTER.id,
    lzf::FILTER.id,
    lz4::FILTER.id,
    zstd::FILTER.id,
    bzip2::FILTER.id,
    blosc::FILTER.id,
    bitshuffle::FILTER.id,
    blosc2::FILTER.id,
    vbz::FILTER.id,
    zfp::FILTER.id,
    lzo::FILTER.id,
];

const NBIT: u32 = 5;

/// Built in, but encoded by libhdf5.
const INSIDE_LIBHDF5: [(u32, &str); 2] = [(NBIT, "nbit"), (scale_offset::ID, scale_offset::NAME)];

/// Blosc2 and ZFP are here for their forms that are not built in.
const IN_HDF5PLUGIN: [(u32, &str); 7] = [
    (zfp::FILTER.id, zfp::FILTER.name),
    (32017, "sz"),
    (32018, "fcidecomp"),
    (32024, "sz3"),
    (blosc2::FILTER.id, blosc2::FILTER.name),
    (32028, "sperr"),
    (32033, "htj2k"),
];

const OTHER_PLUGINS: [(u32, &str); 16] = [
    (32002, "mafisc"),
    (SNAPPY, "snappy"),
    (32005, "apax"),
    (32006, "cbf"),
    (32007, "jpeg-xr"),
    (32009, "spdp"),
    (32010, "lpc-rice"),
    (32011, "ccsds-123"),
    (32012, "jpeg-ls"),
    (32014, "fpzip"),
    (32016, "b3d"),
    (32019, "jpeg"),
    (32021, "fapec"),
    (32022, "bitgroom"),
    (32023, "granular-bitround"),
    (32027, "flac"),
];

const SNAPPY: u32 = 32003;

/// A name from a file is cut to this many characters.
const MAX_NAME: usize = 40;

pub(super) fn kind(id: u32) -> Option<&'static FilterDef> {
    KINDS.into_iter().find(|kind| kind.id == id)
}

fn reader(id: u32) -> Option<&'static DecodeOnlyDef> {
    READERS.into_iter().find(|reader| reader.id == id)
}

/// The name and the codec of a filter that h5fs can decode.
pub(super) fn open(id: u32, parameters: &[u32]) -> Result<(&'static str, Box<dyn Codec>)> {
    let (name, codec) = match (kind(id), reader(id)) {
        (Some(kind), _) => (kind.name, (kind.open)(parameters)),
        (_, Some(reader)) => (reader.name, (reader.open)(parameters)),
        _ if id == scale_offset::ID => (scale_offset::NAME, scale_offset::open(parameters)),
        _ => return Err(Error::io(format!("filter {id} is not built in"))),
    };
    Ok((name, codec.map_err(|error| error.about(name))?))
}

/// Why a filter that is built in needs its plugin with these parameters, if it does.
pub fn declined(filter: &Filter) -> Option<Error> {
    open(filter.id, &filter.parameters).err().filter(needs_plugin)
}

/// The filters that need no plugin.
pub fn built_in() -> Vec<&'static str> {
    let own = KINDS.iter().map(|kind| kind.name).chain(READERS.map(|reader| reader.name));
    own.chain(INSIDE_LIBHDF5.map(|(_, name)| name)).collect()
}

/// A short name: the usual one, else the start of the file's, else the id.
pub fn name(filter: &Filter) -> String {
    let mut others = INSIDE_LIBHDF5.iter().chain(&IN_HDF5PLUGIN).chain(&OTHER_PLUGINS);
    let known = kind(filter.id).map(|kind| kind.name).or(reader(filter.id).map(|reader| reader.name));
    if let Some(name) = known.or_else(|| others.find(|(id, _)| *id == filter.id).map(|(_, name)| *name)) {
        return name.to_owned();
    }
    // Plugins store names such as "HDF5 foo filter; see https://...".
    let plain = |c: &char| c.is_alphanumeric() || " -_.".contains(*c);
    let start: String = filter.name.chars().take_while(plain).take(MAX_NAME).collect();
    match start.trim() {
        "" => filter.id.to_string(),
        start => start.to_owned(),
    }
}

/// The error for a filter that is neither built in nor found among the plugins.
pub fn missing(filter: &Filter) -> Error {
    let remedy = if IN_HDF5PLUGIN.iter().any(|(id, _)| *id == filter.id) {
        "run `pip install hdf5plugin` and mount with HDF5_PLUGIN_PATH set to the folder that \
         `python -c 'import hdf5plugin; print(hdf5plugin.PLUGIN_PATH)'` prints"
    } else {
        "get its HDF5 plugin from the makers of the program that wrote the file (`pip install hdf5plugin` \
         has only the common ones) and mount with HDF5_PLUGIN_PATH set to the plugin's folder"
    };
    Error::io(format!("the filter {} (id {}) is missing: {remedy}", name(filter), filter.id))
}

/// Whether values may change on their way through the filter. An unknown filter is taken to do so.
pub(super) fn is_lossy(filter: &Filter) -> bool {
    let parameter = |index: usize| filter.parameters.get(index).copied().unwrap_or(0);
    match filter.id {
        NBIT => false,
        // Scale-offset is lossless only for integers with no fixed number of bits, where it keeps as many as
        // a chunk needs.
        scale_offset::ID => parameter(0) != INTEGER_SCALING || parameter(1) != 0,
        id if id == blosc2::FILTER.id => blosc2::is_lossy(&filter.parameters),
        id => kind(id).is_none() && ![lzo::FILTER.id, SNAPPY].contains(&id),
    }
}

/// Refuses a filter through which a dataset's values are not to be written.
pub fn check_writable(filter: &Filter) -> Result<()> {
    let reason = if is_lossy(filter) {
        "may be lossy, and would alter a value's neighbours"
    } else if reader(filter.id).is_some() && declined(filter).is_none() {
        "is one that h5fs only reads"
    } else {
        return Ok(());
    };
    Err(Error::refused(format!("its filter {} {reason}", name(filter))))
}

/// The pipeline as `shuffle+gzip:4`, or `none`.
pub fn describe(filters: &[Filter]) -> String {
    if filters.is_empty() {
        return "none".to_owned();
    }
    let describe_one = |filter: &Filter| {
        let codec = kind(filter.id).and_then(|kind| (kind.open)(&filter.parameters).ok());
        name(filter) + &codec.map(|codec| codec.settings()).unwrap_or_default()
    };
    filters.iter().map(describe_one).collect::<Vec<_>>().join("+")
}
