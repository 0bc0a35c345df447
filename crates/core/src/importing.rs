//! Storing the inputs of an [`import`](crate::import) in a file that is not mounted, as one commit.

use std::path::Path;
use std::sync::Arc;

pub use crate::tree::Existing;
pub use crate::view::{DateFormat, delimited::Quoting};
pub use crate::volume::NewFile;

use crate::edit::{self, Editor, Importing};
use crate::import::{Context, Input};
use crate::runtime::Runtime;
use crate::tree::{EntryOps, Role, Root, Scope};
use crate::volume::{Access, Volume};
use crate::{catalog, vfs};
use h5fs_base::cancel::{self, Token};
use h5fs_base::error::{Error, ErrorKind, Result};

/// What to import, and where to.
pub struct Request<'a> {
    pub inputs: &'a [Input],
    /// Its `destination` is the absolute path of the HDF5 file.
    pub context: Context<'a>,
    /// Whether that file is empty, as the draft of a [`NewFile`] is.
    pub is_new: bool,
    /// What messages call the file.
    pub name: &'a Path,
    /// The path in the file. If it ends in a slash, each input gets its own name there.
    pub inside: &'a [u8],
    pub existing: Existing,
    /// Stops the import, unless its commit has begun.
    pub token: &'a Token,
}

/// After any failure, the file is as it was. The path and the access in `options` are ignored.
pub fn run(request: &Request, options: &vfs::Options, runtime: &Runtime) -> Result<()> {
    let (path, about) = (request.context.destination, |error: Error| error.about(request.name.display()));
    if request.is_new {
        catalog::create_file(runtime.catalog(), path).map_err(about)?;
    }
    let volume = Volume::open(options.open.source(path.into(), Access::Write), runtime).map_err(about)?;
    let volume = Arc::new(volume);
    let stored = store(request, &volume, options, runtime);
    // After a failure too, as libhdf5 may write when it closes the file, and that has to be taken back.
    let closed = volume.close().into_iter().next().map_or(Ok(()), Err);
    stored.and(closed).map_err(|error| match error.kind() {
        ErrorKind::StorageFull | ErrorKind::QuotaExceeded => about(error),
        _ => error,
    })
}

fn store(request: &Request, volume: &Arc<Volume>, options: &vfs::Options, runtime: &Runtime) -> Result<()> {
    let Request { inputs, context, inside, existing, token, .. } = *request;
    let transaction = volume.begin("the import".into())?;
    transaction.make_durable()?;
    let style = options.open.style(Access::Write, runtime);
    let editor = &Editor {
        transaction: &transaction,
        scope: Scope { style: &style, snapshot: Some(&transaction) },
        options: &edit::Options { filters: options.filters.clone() },
        edits: &Default::default(),
        mounted_at: &|| None,
        drop_cached: &|| (),
        being_read: &Vec::new,
    };
    let Role::Group(root) = Root::new(volume.clone()).role(editor.scope)? else {
        return Err(Error::quiet(ErrorKind::NotADirectory));
    };
    token.run(|| {
        Importing { editor, context, existing }.run(root, inside, inputs)?;
        context.options.check_used().and_then(|()| cancel::check())
    })?;
    transaction.finish().map(drop)
}
