//! Making every object of the copy, with its links and attributes, and noting which values are left to copy.

use std::collections::{HashSet, VecDeque};
use std::sync::Arc;

use super::plan::Planner;
use super::transfer::{Job, Transfer};
use crate::catalog::{Dataset, Kind, LinkTarget};
use crate::error::{Error, Result, lossy};
use crate::model::{Address, Content, Layout, OriginalLink};

/// Each object's path is kept for messages, so without a limit their memory could grow as a square.
const DEEPEST: usize = 1000;

pub struct Objects {
    pub jobs: Vec<Job>,
    /// One of the other files that the original names by a relative path.
    pub neighbour: Option<String>,
}

struct Walk<'a> {
    transfer: &'a Transfer<'a>,
    planner: &'a Planner<'a>,
    seen: HashSet<Address>,
    /// The objects whose attributes hold references.
    referring: Vec<(Address, Arc<str>)>,
    found: Objects,
}

pub fn copy_objects(transfer: &Transfer, planner: &Planner) -> Result<Objects> {
    let copier = transfer.copier;
    let root = transfer.original.root()?.address;
    let found = Objects { jobs: Vec::new(), neighbour: None };
    let mut walk = Walk { transfer, planner, seen: HashSet::from([root]), referring: Vec::new(), found };
    if copier.root(root).map_err(|error| error.about("/"))? {
        walk.referring.push((root, "/".into()));
    }
    let mut groups = VecDeque::from([(root, Arc::<str>::from("/"), 0)]);
    while let Some((group, path, depth)) = groups.pop_front() {
        if depth > DEEPEST {
            return Err(Error::refused(format!("its groups are nested more than {DEEPEST} deep")));
        }
        for link in copier.links(group).map_err(|error| error.about(&path))? {
            let path: Arc<str> = format!("{}/{}", path.trim_end_matches('/'), lossy(&link.name)).into();
            transfer.listener.reached(&path);
            if let Some(member) = walk.copy_link(group, link, &path).map_err(|error| error.about(&path))? {
                groups.push_back((member, path, depth + 1));
            }
        }
    }
    const UNNAMED: &str = "a shared datatype without a name";
    let unnamed = copier.unnamed_types().map_err(|error| error.about(UNNAMED))?;
    walk.referring.extend(unnamed.into_iter().map(|address| (address, UNNAMED.into())));
    for (object, path) in &walk.referring {
        transfer.note_nulled(copier.references(*object).map_err(|error| error.about(path))?);
    }
    Ok(walk.found)
}

impl Walk<'_> {
    /// Returns the group that the link is the first to lead to, if it is.
    fn copy_link(&mut self, group: Address, link: OriginalLink, path: &Arc<str>) -> Result<Option<Address>> {
        let copier = self.transfer.copier;
        if let LinkTarget::External { file, .. } = &link.target {
            self.note_file(file);
        }
        let Some(header) = link.header.filter(|header| self.seen.insert(header.address)) else {
            return copier.link(group, link, None, 0).map(|_| None);
        };
        let job = (header.kind == Kind::Dataset).then(|| self.plan(header.address, path)).transpose()?;
        let chunks = job.as_ref().and_then(|job| job.chunks.clone());
        if copier.link(group, link, chunks, job.as_ref().map_or(0, Job::chunk_bytes))? {
            self.referring.push((header.address, path.clone()));
        }
        match job.filter(|job| job.form.written > 0) {
            // Its values then lie beside its header, where one read finds both.
            Some(job) if job.is_trifle() => self.transfer.copy(&job)?,
            job => self.found.jobs.extend(job),
        }
        Ok((header.kind == Kind::Group).then_some(header.address))
    }

    fn plan(&mut self, address: Address, path: &Arc<str>) -> Result<Job> {
        let form = self.transfer.copier.stored_form(address)?;
        match &form.layout {
            Layout::External(_) if form.content != Content::Plain => {
                return Err(Error::refused(
                    "its external storage points into this file, and would not fit a copy",
                ));
            }
            Layout::External(segments) => segments.iter().for_each(|segment| self.note_file(&segment.file)),
            Layout::Virtual if self.found.neighbour.is_none() => {
                let mappings = Dataset::open(self.transfer.original, address)?.mappings()?;
                mappings.iter().for_each(|mapping| self.note_file(&mapping.file));
            }
            _ => {}
        }
        Job::new(address, path.clone(), self.planner.chunks(address, &form)?, form)
    }

    fn note_file(&mut self, name: &[u8]) {
        if name != b"." && !name.starts_with(b"/") {
            self.found.neighbour.get_or_insert_with(|| lossy(name).into_owned());
        }
    }
}
