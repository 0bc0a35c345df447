//! [`OpenOptions`], and the opening of a file or folder by them, which nodes and mounts share.

use std::path::PathBuf;
use std::sync::Arc;

use serde_json::json;

use crate::runtime::Runtime;
use crate::tree::{Entry, Folder, ListedForm, Root, Style, Versions};
use crate::view;
use crate::volume::{Access, OpenSpec, VolumeCache};
use h5fs_base::error::Result;
use h5fs_base::model::{ByteOrder, Driver};
use h5fs_store::source::ExternalPolicy;

/// How files are opened and shown. The man page says more under each word of `-o`.
#[derive(Clone, Debug)]
pub struct OpenOptions {
    /// `root=`: the HDF5 path of the group that is shown as each file's root.
    pub root: Vec<u8>,
    /// `byteorder=`: the order of raw and `.npy` bytes. An [`Array`](crate::Array) is always in the host's.
    pub order: ByteOrder,
    /// `list=`: the forms in which a listing shows each dataset.
    pub list: Vec<ListedForm>,
    /// `driver=`: how the file is stored. By default each way is tried.
    pub driver: Option<Driver>,
    /// `external=`, `peek` and `salvage`: which files may be opened.
    pub policy: ExternalPolicy,
    /// `missing=fill`: whether an absent source of a virtual dataset reads as the fill value.
    pub fill_missing: bool,
    /// `lock`: whether HDF5's shared lock is held while reading.
    pub lock: bool,
    /// What nodes do when a file changes. A mount always follows.
    pub consistency: Consistency,
    /// Gives the text of `.h5fs/log`, which only the owner of the logger has. By default it is empty.
    pub log: fn() -> String,
}

/// What the nodes from one `open` do when one of their files changes.
#[derive(Clone, Debug, Default)]
pub enum Consistency {
    /// They keep to the version that was read first, and give [`Stale`](crate::ErrorKind::Stale) if that is gone.
    #[default]
    OneVersion,
    /// The same, together with all other nodes that share these versions.
    Shared(Arc<Versions>),
    /// Names are looked up again, and text that is being streamed goes on if the new version starts alike. A size, an
    /// array or other bytes stay with the version that they came from, and reading them fails once it is gone.
    Follow,
}

impl Default for OpenOptions {
    fn default() -> Self {
        Self {
            root: b"/".to_vec(),
            order: ByteOrder::Native,
            list: vec![ListedForm::RAW],
            driver: None,
            policy: ExternalPolicy::default(),
            fill_missing: false,
            lock: false,
            consistency: Consistency::default(),
            log: String::new,
        }
    }
}

impl OpenOptions {
    /// The file at `path` as [`repack`](crate::repack) takes it. The path is absolute, or a URL.
    pub fn source(&self, path: PathBuf, access: Access) -> OpenSpec {
        let access = if self.lock && access == Access::Read { Access::ReadLocked } else { access };
        let Self { driver, fill_missing, .. } = *self;
        OpenSpec { path, access, driver, policy: self.policy.clone(), fill_missing }
    }

    pub(crate) fn style(&self, access: Access, runtime: &Runtime) -> Style {
        Style {
            views: view::ViewContext { engine: runtime.engine().clone(), order: self.order },
            root: self.root.clone(),
            list: self.list.clone(),
            is_writable: access.writes(),
            derivations: Arc::default(),
            versions: None,
        }
    }
}

/// Opens a folder or an HDF5 file. Returns its directory, and the cache of all volumes below that.
pub fn open_top(source: &OpenSpec, style: &Style, runtime: &Runtime) -> Result<(Entry, Arc<VolumeCache>)> {
    runtime.check_process()?;
    let volumes = Arc::new(VolumeCache::new(source.clone(), runtime));
    if let Some(folder) = Folder::top(source, &volumes)? {
        return Ok((folder, volumes));
    }
    let volume = volumes.open_only_file()?;
    let top = Entry::directory(Root::new(volume.clone()));
    // A wrong `root` fails here, and not at the first use.
    volume.read(|snapshot| top.role(style.scope_of(&volume, snapshot)?))?;
    Ok((top, volumes))
}

/// The content of `.h5fs/stats`.
pub fn stats(volumes: &VolumeCache, inodes: usize, open_handles: usize) -> serde_json::Value {
    let (in_use, runtime) = (volumes.in_use(), &volumes.runtime);
    let (engine, servers) = (runtime.engine(), &runtime.store().servers);
    json!({
        "pid": std::process::id(),
        "cache_budget": engine.cache.budget(),
        "cache_used": engine.cache.used(),
        "hits": engine.cache.hits(),
        "misses": engine.cache.misses(),
        "chunks_decoded": engine.chunks_decoded(),
        "inodes": inodes,
        "open_handles": open_handles,
        "open_files": in_use.iter().filter(|volume| volume.is_open()).count(),
        "worker_calls": runtime.catalog().calls(),
        "flushes": runtime.catalog().flushes(),
        "reopens": in_use.iter().map(|volume| volume.reopens()).sum::<u64>(),
        "requests": servers.requests(),
        "bytes_fetched": servers.bytes_fetched(),
    })
}
