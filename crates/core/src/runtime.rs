//! The [`Runtime`], which owns the caches, threads, worker processes and connections that open files share.

use std::path::PathBuf;
use std::sync::Arc;

pub use h5fs_store::locking::Locking;
pub use h5fs_store::source::remote::{Credentials, Secrets};

use crate::array::Engine;
use crate::catalog::Catalog;
use h5fs_base::error::Result;
use h5fs_base::platform::fork::ProcessLocal;
use h5fs_store::source::SourceContext;

/// What a [`Runtime`] is made from.
#[derive(Clone, Debug)]
pub struct Settings {
    /// The bytes of memory for fetched, decoded and dirty data. The default is 512 MiB.
    pub cache: u64,
    /// How many threads decode and encode. The default is one for each core.
    pub threads: usize,
    /// The credentials for requests to servers.
    pub credentials: Credentials,
    /// Web addresses that were registered beforehand, with their passwords and queries. [`Runtime::open`] adds its own.
    pub secrets: Secrets,
    /// The default follows `HDF5_USE_FILE_LOCKING`.
    pub locking: Locking,
    /// The `h5fs` program, which runs libhdf5 and must be of this library's version. The default is the one beside the
    /// current executable, or else the one on `PATH`.
    pub worker: PathBuf,
}

impl Default for Settings {
    fn default() -> Self {
        let beside = std::env::current_exe().map(|program| program.with_file_name("h5fs"));
        Self {
            cache: 512 << 20,
            threads: std::thread::available_parallelism().map_or(1, usize::from),
            credentials: Credentials::default(),
            secrets: Secrets::default(),
            locking: Locking::from_environment(),
            worker: beside.ok().filter(|program| program.is_file()).unwrap_or("h5fs".into()),
        }
    }
}

/// The state that open files share. Clones are handles on the same runtime, and two runtimes share nothing.
///
/// It starts threads and worker processes when they are first needed. They end once the last handle is dropped, and
/// all that was opened through it.
///
/// A runtime belongs to the process that made it. In a forked child, using it is an error and dropping it does
/// nothing. The child makes a new one.
#[derive(Clone)]
pub struct Runtime(Arc<ProcessLocal<Parts>>);

struct Parts {
    engine: Arc<Engine>,
    catalog: Arc<Catalog>,
}

impl Runtime {
    /// This starts no thread and no process.
    pub fn new(settings: Settings) -> Self {
        let Settings { cache, threads, credentials, secrets, locking, worker } = settings;
        let engine = Engine::new(cache, threads);
        let store = SourceContext::new(engine.fetched.clone(), credentials, secrets, locking);
        Self(Arc::new(ProcessLocal::new(Parts { engine, catalog: Catalog::new(store, worker) })))
    }

    /// Fails in a child that was forked after this runtime was made. Call it before taking any of the runtime's locks,
    /// which such a child may have inherited locked.
    pub fn check_process(&self) -> Result<()> {
        self.0.get().map(drop)
    }

    pub(crate) fn engine(&self) -> &Arc<Engine> {
        &self.0.engine
    }

    pub(crate) fn catalog(&self) -> &Arc<Catalog> {
        &self.0.catalog
    }

    pub(crate) fn store(&self) -> &Arc<SourceContext> {
        &self.0.catalog.store
    }

    /// The web addresses that it knows by now, for a runtime that is to take its place.
    pub fn secrets(&self) -> Result<Secrets> {
        Ok(self.0.get()?.catalog.store.servers.secrets().clone())
    }

    /// Kills and reaps the workers now, for a program that exits while other threads still have handles. Whatever
    /// needs libhdf5 fails from here on.
    pub fn end_workers(&self) {
        if let Ok(parts) = self.0.get() {
            parts.catalog.end_workers();
        }
    }
}

impl Drop for Parts {
    /// Background work may still hold the parts themselves. It is cut off from what it may wait for, and then joined.
    fn drop(&mut self) {
        self.engine.threads.cancel();
        self.catalog.end_workers();
        self.catalog.store.servers.close();
        self.engine.threads.join();
    }
}

#[cfg(test)]
impl Runtime {
    /// One that lasts, for the tests of layers that hold only its parts.
    pub(crate) fn for_tests() -> &'static Self {
        static SHARED: std::sync::OnceLock<Runtime> = std::sync::OnceLock::new();
        SHARED.get_or_init(|| Self::new(Settings::default()))
    }
}
