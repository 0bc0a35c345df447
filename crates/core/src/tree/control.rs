//! `.h5fs/`, which answers even while no file can be read.

use std::sync::Arc;
use std::time::SystemTime;

use super::listing::Names;
use super::{Details, Directory, Entry, EntryOps, File, Listing, Scope, help};
use crate::view::Content;
use h5fs_base::error::{Error, Result};

/// Its name, in the mount's root and in each HDF5 file's.
pub const CONTROL: &[u8] = b".h5fs";

type Text = Arc<dyn Fn() -> String + Send + Sync>;

#[derive(Clone)]
pub struct Control {
    reports: Vec<(&'static [u8], Text)>,
    /// The directory that holds this `.h5fs`.
    top: Option<Arc<dyn Directory>>,
}

const HELP: &[u8] = b"help";

struct Help(Option<Arc<dyn Directory>>);

/// A file whose text is made again each time that it is opened.
struct Report(Text);

impl Control {
    pub fn new(stats: impl Fn() -> serde_json::Value + Send + Sync + 'static, log: fn() -> String) -> Self {
        // Padded, so that the size that `stat` gave is still exact when the counters have moved on.
        let stats = move || format!("{:511}\n", format!("{:#}", stats()));
        Self { reports: vec![(b"log", Arc::new(log)), (b"stats", Arc::new(stats))], top: None }
    }

    /// The `.h5fs` of the directory `top`, whose help takes its examples from the datasets there.
    pub fn inside(&self, top: &Entry) -> Entry {
        Entry::directory(Self { top: top.as_directory().ok().cloned(), ..self.clone() })
    }
}

impl EntryOps for Control {}

impl Directory for Control {
    fn lookup(&self, _: Scope, name: &[u8]) -> Result<Entry> {
        if name == HELP {
            return Ok(Entry::file(Help(self.top.clone())));
        }
        let found = self.reports.iter().find(|entry| entry.0 == name);
        found.map(|(_, text)| Entry::file(Report(text.clone()))).ok_or(Error::not_found())
    }

    fn list(self: Arc<Self>, _: Scope) -> Result<Box<dyn Listing>> {
        let names =
            [HELP].into_iter().chain(self.reports.iter().map(|entry| entry.0)).map(<[u8]>::to_vec).collect();
        Ok(Names::of(self, names))
    }
}

impl EntryOps for Help {
    fn may_rest_on_anything(&self) -> bool {
        true
    }

    fn details(&self, _: Scope) -> Result<Details> {
        Ok(Details { is_settled: false, ..Details::at(SystemTime::now()) })
    }
}

impl File for Help {
    fn size(&self, _: Scope) -> Result<Option<u64>> {
        Ok(None)
    }

    fn open(&self, scope: Scope) -> Result<Arc<dyn Content>> {
        Ok(Arc::new(help::text(scope, self.0.as_ref())?.into_bytes()))
    }
}

impl EntryOps for Report {
    fn details(&self, _: Scope) -> Result<Details> {
        Ok(Details { is_settled: false, ..Details::at(SystemTime::now()) })
    }
}

impl File for Report {
    fn size(&self, _: Scope) -> Result<Option<u64>> {
        Ok(Some((self.0)().len() as u64))
    }

    fn open(&self, _: Scope) -> Result<Arc<dyn Content>> {
        Ok(Arc::new((self.0)().into_bytes()))
    }
}
