//! Making every object of the copy, with its links, attributes and references, and noting which values are left.
//!
//! All that links lead to is made first. References come next, and may lead to more objects, which have no name.

use std::collections::{HashSet, VecDeque};
use std::sync::Arc;

use super::job::Job;
use super::plan::Planner;
use super::stored::Stored;
use super::transfer::Transfer;
use crate::catalog::DatasetHandle;
use h5fs_base::error::{Error, Result, lossy};
use h5fs_base::model::{
    Address, Header, Kind, Layout, LinkTarget, NewChunks, OriginalLink, PointerKind, Remainder,
};

/// Each object's path is kept for messages, so without a limit their memory could grow as a square.
const MAX_DEPTH: usize = 1000;
/// The longest chain of datasets whose fill values each refer to the next. It ends a cycle.
const MAX_CHAIN: usize = 64;

#[derive(Default)]
pub struct CopiedObjects {
    pub jobs: Vec<Job>,
    /// One of the other files that the original names by a relative path.
    pub neighbour: Option<String>,
    /// How many references were made null.
    pub nulled: u64,
    /// How many objects only references lead to.
    pub nameless: u64,
}

struct FileCopy<'a> {
    transfer: &'a Transfer<'a>,
    planner: &'a Planner<'a>,
    made: HashSet<Address>,
    /// Those whose links are yet to be copied, each with its path and depth.
    groups: VecDeque<(Address, Arc<str>, usize)>,
    /// The objects whose attributes wait for their references.
    attributes: VecDeque<(Address, Arc<str>)>,
    /// The datasets whose values hold references, and so wait too.
    datasets: VecDeque<Job>,
    /// How deep [`Self::run`] is nested, each step waiting for the targets of its references.
    chain: usize,
    found: CopiedObjects,
}

pub fn copy_objects(transfer: &Transfer, planner: &Planner) -> Result<CopiedObjects> {
    let copier = transfer.copier;
    let root = transfer.original.root()?.address;
    let mut copy = FileCopy {
        transfer,
        planner,
        made: HashSet::from([root]),
        groups: VecDeque::from([(root, "/".into(), 0)]),
        attributes: VecDeque::new(),
        datasets: VecDeque::new(),
        chain: 0,
        found: CopiedObjects::default(),
    };
    copy.run(&"/".into(), || copier.root(root)).map_err(|error| error.about("/"))?;
    let unnamed = "a shared datatype without a name".into();
    loop {
        if let Some((group, path, depth)) = copy.groups.pop_front() {
            copy.copy_links(group, &path, depth)?;
        } else if let Some((object, path)) = copy.attributes.pop_front() {
            copy.run(&path, || copier.references(object)).map_err(|error| error.about(&path))?;
        } else if let Some(job) = copy.datasets.pop_front() {
            copy.copy_references(&job).map_err(|error| error.about(&job.path))?;
        } else {
            copy.run(&unnamed, || copier.unnamed_types()).map_err(|error| error.about(&unnamed))?;
            if copy.attributes.is_empty() {
                return Ok(copy.found);
            }
        }
    }
}

impl FileCopy<'_> {
    /// Runs a step for the object at `path`, and again once the targets that it lacks have been made.
    fn run(&mut self, path: &Arc<str>, step: impl Fn() -> Result<Remainder>) -> Result<()> {
        let mut remainder = step()?;
        if !remainder.unmet.is_empty() && self.chain < MAX_CHAIN {
            self.chain += 1;
            remainder.unmet.iter().try_for_each(|&target| self.copy_target(target))?;
            self.chain -= 1;
            remainder = step()?;
        }
        if !remainder.unmet.is_empty() {
            return Err(Error::refused(
                "its fill value refers to datasets whose fill values go on without end",
            ));
        }
        self.found.nulled += remainder.nulled;
        self.attributes.extend(remainder.referring.into_iter().map(|object| (object, path.clone())));
        Ok(())
    }

    fn copy_links(&mut self, group: Address, path: &str, depth: usize) -> Result<()> {
        if depth > MAX_DEPTH {
            return Err(Error::refused(format!("its groups are nested more than {MAX_DEPTH} deep")));
        }
        for link in self.transfer.copier.links(group).map_err(|error| error.about(path))? {
            let path: Arc<str> = format!("{}/{}", path.trim_end_matches('/'), lossy(&link.name)).into();
            self.copy_link(group, &link, &path, depth).map_err(|error| error.about(&path))?;
        }
        Ok(())
    }

    fn copy_link(
        &mut self,
        group: Address,
        link: &OriginalLink,
        path: &Arc<str>,
        depth: usize,
    ) -> Result<()> {
        let copier = self.transfer.copier;
        if let LinkTarget::External { file, .. } = &link.target {
            self.note_file(file);
        }
        let create = |chunks, chunk_bytes| copier.link(group, link.clone(), chunks, chunk_bytes);
        match link.header.filter(|header| !self.made.contains(&header.address)) {
            Some(header) => self.copy_object(header, path, depth + 1, create),
            None => self.run(path, || create(None, 0)),
        }
    }

    fn copy_target(&mut self, header: Header) -> Result<()> {
        if self.made.contains(&header.address) {
            return Ok(());
        }
        let Transfer { original, copier, .. } = self.transfer;
        // A fill value is needed early, and its target may have a name that has not been reached.
        let path: Arc<str> = match original.path_of(header.address)? {
            Some(path) => lossy(&path).into(),
            None => {
                self.found.nameless += 1;
                format!("nameless object {} (see --null-dangling)", header.address.0).into()
            }
        };
        let create = |chunks, chunk_bytes| copier.target(header, chunks, chunk_bytes);
        let is_outermost = self.chain == 1;
        self.copy_object(header, &path, 0, create)
            .map_err(|error| if is_outermost { error.about(&path) } else { error })
    }

    /// `create` is given a dataset's new chunks, and the bytes in its largest.
    fn copy_object(
        &mut self,
        header: Header,
        path: &Arc<str>,
        depth: usize,
        create: impl Fn(Option<NewChunks>, u64) -> Result<Remainder>,
    ) -> Result<()> {
        self.transfer.listener.reached(path);
        let job = (header.kind == Kind::Dataset).then(|| self.plan(header.address, path)).transpose()?;
        let chunk_bytes = job.as_ref().map_or(0, Job::chunk_bytes);
        self.run(path, || create(job.as_ref().and_then(|job| job.chunks.clone()), chunk_bytes))?;
        self.made.insert(header.address);
        if header.kind == Kind::Group {
            self.groups.push_back((header.address, path.clone(), depth));
        }
        match job.filter(|job| job.form.written > 0) {
            Some(job) if job.form.content == PointerKind::References => self.datasets.push_back(job),
            // A tiny dataset is copied now, so that its values are stored beside its header, where one read finds
            // both.
            Some(job) if job.is_tiny() => self.transfer.copy(&job)?,
            job => self.found.jobs.extend(job),
        }
        Ok(())
    }

    fn copy_references(&mut self, job: &Job) -> Result<()> {
        let transfer = self.transfer;
        transfer.listener.reached(&job.path);
        let stored = Stored::open(transfer.original, job)?;
        stored.check_filters()?;
        transfer.copy_by_library(job, &stored, |slabs| {
            self.run(&job.path, || transfer.copier.values(job.address, slabs.clone(), job.chunk_bytes()))
        })
    }

    fn plan(&mut self, address: Address, path: &Arc<str>) -> Result<Job> {
        let form = self.transfer.copier.stored_form(address)?;
        match &form.layout {
            Layout::External(_) if form.content != PointerKind::Plain => {
                return Err(Error::refused(
                    "its external storage points into this file, and would not fit a copy",
                ));
            }
            Layout::External(segments) => segments.iter().for_each(|segment| self.note_file(&segment.file)),
            Layout::Virtual if self.found.neighbour.is_none() => {
                let mappings = DatasetHandle::open(self.transfer.original, address)?.mappings()?;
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
