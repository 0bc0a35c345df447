//! Making the bytes of a copy what its name says that they are.

use std::ffi::OsStr;
use std::os::unix::ffi::OsStrExt;
use std::path::Path;
use std::sync::Arc;

use crate::cli::visit::Visit;
use crate::error::{Error, Result, lossy};
use crate::source::has_hdf5_suffix;
use crate::vfs::{FileKind, Form};
use crate::view::Format;

fn suffix(name: &Path) -> Vec<u8> {
    name.extension().unwrap_or_default().as_bytes().to_ascii_lowercase()
}

/// What to copy to `target`: the entry itself, or its view in the format that the target's suffix names. Fails if
/// the suffix would promise something else than the bytes are.
pub fn for_target(entry: Arc<Visit>, target: &Path) -> Result<Arc<Visit>> {
    let wanted_suffix = suffix(target);
    let wanted = Format::from_suffix(&wanted_suffix);
    if wanted.is_none() && !has_hdf5_suffix(target) {
        return Ok(entry);
    }
    let own_suffix = suffix(Path::new(OsStr::from_bytes(entry.name())));
    let own = match if entry.kind() == FileKind::File { entry.form()? } else { Form::Array(Format::Raw) } {
        Form::Ordinary => return Ok(entry),
        Form::Blob if own_suffix == wanted_suffix => return Ok(entry),
        Form::Blob => Format::Raw,
        Form::Array(format) => format,
        Form::Other if entry.name().ends_with(b".info") => Format::Json,
        Form::Other => Format::from_suffix(&own_suffix).unwrap_or(Format::Raw),
    };
    let refuse = |cause: &dyn std::fmt::Display| {
        Error::invalid(format!("it cannot be copied to a .{} file: {cause}", lossy(&wanted_suffix)))
    };
    match wanted {
        None => Err(refuse(&"cp makes no HDF5 files; see `h5fs repack` and `h5fs import`")),
        Some(wanted) if wanted == own => Ok(entry),
        Some(_) if own != Format::Raw => Err(refuse(&format_args!("it is a .{}", lossy(&own_suffix)))),
        Some(_) => view(&entry, &wanted_suffix).map_err(|error| match error.errno() {
            libc::ENOENT if error.is_quiet() => refuse(&"it has no such view"),
            libc::ENOENT => refuse(&error),
            _ => error,
        }),
    }
}

fn view(entry: &Arc<Visit>, suffix: &[u8]) -> Result<Arc<Visit>> {
    let Some(directory) = entry.parent() else { return entry.step(&[b".table.", suffix].concat()) };
    // An object may have the view's name. A slice of everything is another name for the same view.
    let mut stem = entry.name().to_vec();
    loop {
        let found = directory.step(&[&stem, &b"."[..], suffix].concat())?;
        if !found.is_object()? {
            return Ok(found);
        }
        stem.extend(b"@...");
    }
}
