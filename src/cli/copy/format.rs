//! Choosing the format of a copy by the suffix of its name.

use std::ffi::OsStr;
use std::os::unix::ffi::OsStrExt;
use std::path::Path;

use h5fs_base::error::{Error, ErrorKind, Result, lossy};
use h5fs_core::{FileForm, FileKind, Format, Node};
use h5fs_store::source::has_hdf5_suffix;

/// Formats that are HDF5 inside, beside those of [`has_hdf5_suffix`].
const MORE_HDF5_SUFFIXES: &str =
    "cgns cool h5m h5mu h5part h5seurat hdf4 ims jld jld2 keras loom mcool nx5 nx cdf";
/// Common formats that h5fs does not make.
const FOREIGN_SUFFIXES: &str = "7z avi avro bmp bz2 dcm fits gif gz jpeg jpg lz4 mp3 mp4 mrc nii nrrd ods orc pdf \
                                pickle pkl pt rds safetensors sqlite svg tar tgz wav webp xls xlsx xz zarr zip zst";
/// Other names of formats that it makes.
const SYNONYMS: [(&str, &str); 3] = [("feather", "arrow"), ("ndjson", "jsonl"), ("pq", "parquet")];
/// What is added to the name of raw bytes, if that would promise something else.
const RAW_SUFFIX: &[u8] = b".bin";

fn is_among(suffix: &[u8], list: &str) -> bool {
    list.split(' ').any(|known| known.as_bytes() == suffix)
}

fn suffix(name: &Path) -> Vec<u8> {
    name.extension().unwrap_or_default().as_bytes().to_ascii_lowercase()
}

/// What to copy to `target`: the entry itself, or its view in the format that the target's suffix names. Fails if
/// the suffix would promise something else than the bytes are.
pub fn for_target(entry: Node, target: &Path) -> Result<Node> {
    let wanted_suffix = suffix(target);
    let synonym = SYNONYMS.iter().find(|(other, _)| other.as_bytes() == wanted_suffix);
    let view_suffix = synonym.map_or(&wanted_suffix[..], |(_, usual)| usual.as_bytes());
    let wanted = Format::from_suffix(view_suffix);
    let is_hdf5 = has_hdf5_suffix(target) || is_among(&wanted_suffix, MORE_HDF5_SUFFIXES);
    if wanted.is_none() && !is_hdf5 && !is_among(&wanted_suffix, FOREIGN_SUFFIXES) {
        return Ok(entry);
    }
    if wanted_suffix == b"zarr" && entry.kind() == FileKind::Directory {
        let info = entry.directory_info()?;
        return if info.is_in_hdf5 && !info.is_zarr { entry.child(b".zarr") } else { Ok(entry) };
    }
    let own_suffix = suffix(Path::new(OsStr::from_bytes(entry.name())));
    let own = match if entry.kind() == FileKind::File { entry.form()? } else { FileForm::Array(Format::Raw) }
    {
        FileForm::Ordinary => return Ok(entry),
        FileForm::Blob if own_suffix == wanted_suffix => return Ok(entry),
        // Such bytes may well be a picture or an archive.
        FileForm::Blob if wanted.is_none() && !is_hdf5 && wanted_suffix != b"zarr" => return Ok(entry),
        FileForm::Blob => Format::Raw,
        FileForm::Array(format) => format,
        FileForm::Other if entry.name().ends_with(b".info") => Format::Json,
        FileForm::Other => Format::from_suffix(&own_suffix).unwrap_or(Format::Raw),
    };
    let refuse = |cause: &dyn std::fmt::Display| {
        Error::invalid(format!("it cannot be copied to a .{} file: {cause}", lossy(&wanted_suffix)))
    };
    match wanted {
        None if is_hdf5 => Err(refuse(&"cp makes no HDF5 files; see `h5fs repack` and `h5fs import`")),
        None => Err(refuse(&"cp does not make that format; for the raw bytes, use a name such as d.bin")),
        Some(wanted) if wanted == own => Ok(entry),
        Some(_) if own != Format::Raw => Err(refuse(&format_args!("it is a .{}", lossy(&own_suffix)))),
        Some(_) => view(&entry, view_suffix).map_err(|error| match error.kind() {
            ErrorKind::NotFound if error.is_quiet() => refuse(&"it has no such view"),
            ErrorKind::NotFound | ErrorKind::Unsupported => refuse(&error),
            _ => error,
        }),
    }
}

/// As [`for_target`], for a copy that keeps the name of a file, or of a symlink to one. Where that would be refused, a
/// dataset is copied as raw bytes. Also returns what has to be added to the name.
pub fn for_own_name(named: &Node) -> Result<(Node, Vec<u8>)> {
    let (entry, name) = (named.follow()?, named.name());
    match for_target(entry.clone(), Path::new(OsStr::from_bytes(name))) {
        Err(error) if error.kind() == ErrorKind::InvalidInput && entry.is_object()? => {
            let mut added = RAW_SUFFIX.to_vec();
            let is_taken = |added: &[u8]| {
                let sibling = named.parent().and_then(|parent| parent.child([name, added].concat()).ok());
                sibling.is_some_and(|sibling| sibling.is_object().unwrap_or(true))
            };
            while is_taken(&added) {
                added.extend(RAW_SUFFIX);
            }
            Ok((entry, added))
        }
        found => Ok((found?, Vec::new())),
    }
}

/// Whether a symlink's name promises other bytes than the copy of its target has.
pub fn is_misnamed_link(link: &Node) -> bool {
    let own = |name: &[u8]| suffix(Path::new(OsStr::from_bytes(name)));
    let is_misnamed = || {
        let file =
            link.follow().ok().filter(|it| it.kind() == FileKind::File && it.is_object() == Ok(true))?;
        let (named, added) = for_own_name(link).ok()?;
        let is_alike = own(link.name()) == own(file.name());
        Some(!added.is_empty() || !(is_alike || named.name() == file.name()))
    };
    link.kind() == FileKind::Symlink && link.name().contains(&b'.') && is_misnamed() == Some(true)
}

fn view(entry: &Node, suffix: &[u8]) -> Result<Node> {
    let Some(directory) = entry.parent() else { return entry.child([b".table.", suffix].concat()) };
    // An object may have the view's name. A slice of everything is another name for the same view.
    let mut stem = entry.name().to_vec();
    loop {
        let found = directory.child([&stem, &b"."[..], suffix].concat())?;
        if !found.is_object()? {
            return Ok(found);
        }
        stem.extend(b"@...");
    }
}
