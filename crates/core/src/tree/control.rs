//! `.h5fs/`, which answers even while no file can be read.

use std::sync::Arc;
use std::time::SystemTime;

use super::listing::Names;
use super::{Details, Directory, Entry, EntryOps, File, Listing, Scope, help};
use crate::view::Content;
use h5fs_base::error::{Error, Result};

/// Its name, in the mount's root and in each HDF5 file's.
pub const CONTROL: &[u8] = b".h5fs";

const FILES: [&[u8]; 3] = [HELP, LOG, b"stats"];
const HELP: &[u8] = b"help";
const LOG: &[u8] = b"log";

#[derive(Clone)]
pub struct Control {
    stats: Arc<dyn Fn() -> serde_json::Value + Send + Sync>,
    log: fn() -> String,
    /// The directory that holds this `.h5fs`.
    top: Option<Arc<dyn Directory>>,
}

/// One of the [`FILES`]. Its text is made each time that it is opened.
struct Report(Control, &'static [u8]);

impl Control {
    pub fn new(stats: impl Fn() -> serde_json::Value + Send + Sync + 'static, log: fn() -> String) -> Self {
        Self { stats: Arc::new(stats), log, top: None }
    }

    /// The `.h5fs` of the directory `top`, whose help takes its examples from the datasets there.
    pub fn inside(&self, top: &Entry) -> Entry {
        Entry::directory(Self { top: top.as_directory().ok().cloned(), ..self.clone() })
    }
}

impl EntryOps for Control {}

impl Directory for Control {
    fn lookup(&self, _: Scope, name: &[u8]) -> Result<Entry> {
        let name = FILES.into_iter().find(|known| *known == name).ok_or(Error::not_found())?;
        Ok(Entry::file(Report(self.clone(), name)))
    }

    fn list(self: Arc<Self>, _: Scope) -> Result<Box<dyn Listing>> {
        Ok(Names::of(self, FILES.map(<[u8]>::to_vec).into()))
    }
}

impl EntryOps for Report {
    fn may_rest_on_anything(&self) -> bool {
        self.1 == HELP
    }

    fn details(&self, _: Scope) -> Result<Details> {
        Ok(Details { is_settled: false, ..Details::at(SystemTime::now()) })
    }
}

impl File for Report {
    fn size(&self, scope: Scope) -> Result<Option<u64>> {
        (self.1 != HELP).then(|| Ok(self.open(scope)?.size())).transpose()
    }

    fn open(&self, scope: Scope) -> Result<Arc<dyn Content>> {
        let Control { stats, log, top } = &self.0;
        let text = match self.1 {
            HELP => help::text(scope, top.as_ref())?,
            LOG => log(),
            // Padded, so that the size that `stat` gave is still exact when the counters have moved on.
            _ => format!("{:511}\n", format!("{:#}", stats())),
        };
        Ok(Arc::new(text.into_bytes()))
    }
}
