//! Writing. Each request that changes the file runs alone, so writers need no coordination of their own.
//!
//! A write within a dataset goes in place ([`in_place`]). A replacement gathers in a temporary file
//! ([`stage`]) and is applied whole or not at all ([`replace`], [`import`]).

mod attributes;
mod import;
mod in_place;
mod namespace;
mod plain;
mod rename;
mod replace;
mod stage;

use std::collections::{HashMap, VecDeque};
use std::sync::Arc;

use super::file::OpenFile;
use super::nodes::Node;
use super::tree::{self, Recipe, Target};
use super::{Handle, Inode, Opened, Opening, Vfs};
use crate::error::{Error, Result};
use crate::view::Format;
use crate::volume::{ObjectId, Snapshot};
use stage::Stage;

/// What a writable mount remembers beside the file.
#[derive(Default)]
pub struct Session {
    /// The start of a row that is being appended.
    tails: HashMap<ObjectId, in_place::Tail>,
    /// What `user.h5fs.*` has said of plain files, and of the datasets that they became.
    described: HashMap<ObjectId, plain::Description>,
    /// Recent renames that may turn out to be an editor's backup.
    displaced: VecDeque<rename::Displaced>,
}

/// The state of a file that is open for writing.
#[derive(Default)]
pub struct Writer {
    append: bool,
    stage: Option<Stage>,
    /// Whether a `close` has come since the last write. The kernel tells of the last close only later.
    closed: bool,
}

impl Writer {
    /// A replacement is seen only by its writer, until it is applied.
    pub fn read_staged(&self, offset: u64, len: usize) -> Option<Result<Vec<u8>>> {
        self.stage.as_ref().map(|stage| stage.read(offset, len))
    }
}

/// How a file takes writes.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Manner {
    /// A resizable run of bytes.
    Plain,
    /// Elements in place, and a replacement through a stage.
    Array,
    /// Only as a whole, through a stage.
    Whole,
}

fn manner(snapshot: &Snapshot, target: &Target) -> Result<Manner> {
    let (recipe, format) = match (target, target.array()) {
        (Target::Attribute(id, _), _) => return Snapshot::check_editable(*id).map(|()| Manner::Whole),
        (Target::Import(..), _) => return Ok(Manner::Whole),
        (_, Some((recipe @ Recipe { attribute: None, .. }, format @ (Format::Raw | Format::Npy)))) => {
            (recipe, format)
        }
        _ => return Err(Error::refused("only raw data, .npy and attributes can be written")),
    };
    Snapshot::check_editable(recipe.object)?;
    let dataset = snapshot.dataset(recipe.object)?;
    dataset.check_writable()?;
    if !dataset.handle().datatype().is_variable() {
        return Ok(if matches!(target, Target::Dataset(_)) && plain::is_plain(&dataset) {
            Manner::Plain
        } else {
            Manner::Array
        });
    }
    match recipe.is_whole_dataset() && (format == Format::Npy || replace::has_text_form(&dataset)) {
        true => Ok(Manner::Whole),
        false => {
            Err(Error::refused("of variable-length data, only a whole dataset of strings can be written"))
        }
    }
}

impl Vfs {
    /// Runs a request with no other beside it, even on a full disk: it may be one that frees space.
    fn alone<T>(&self, request: impl FnOnce(&Snapshot, &mut Session) -> Result<T>) -> Result<T> {
        if !self.is_writable() {
            return Err(Error::quiet(libc::EROFS));
        }
        let mut session = self.session.write();
        if self.volume.snapshot()?.is_stale() {
            self.volume.refresh(self.volume.reopens())?;
        }
        request(&*self.volume.snapshot()?, &mut session)
    }

    /// As [`alone`](Self::alone), for a request that needs room on the disk.
    fn writing<T>(&self, request: impl FnOnce(&Snapshot, &mut Session) -> Result<T>) -> Result<T> {
        self.alone(|snapshot, session| self.volume.check_room().and_then(|()| request(snapshot, session)))
    }

    /// Puts every change on the disk.
    pub fn commit(&self) -> Result<()> {
        if self.is_writable() { self.alone(|_, _| self.volume.commit()) } else { Ok(()) }
    }

    pub(super) fn open_to_write(&self, node: &Arc<Node>, opening: Opening) -> Result<Opened> {
        self.alone(|snapshot, session| {
            let mut target = self.target(snapshot, node)?;
            if let Some(parent) =
                node.parent().filter(|_| opening.truncate && plain::gives_way(snapshot, &target))
            {
                let (group, name) = (
                    namespace::editable_group(self.target(snapshot, &parent)?)?,
                    node.place.lock().name.clone(),
                );
                target = Target::Dataset(self.create_plain(snapshot, &group, &name)?);
                self.reseat(snapshot, node, &parent, &name, target.clone());
            }
            manner(snapshot, &target)?;
            if !self.is_being_written(node) {
                self.drop_tail(snapshot, session, node, &target);
            }
            self.add_writer(snapshot, node, &target, opening, None)
        })
    }

    fn add_writer(
        &self,
        snapshot: &Snapshot,
        node: &Arc<Node>,
        target: &Target,
        opening: Opening,
        stage: Option<Stage>,
    ) -> Result<Opened> {
        let writer = Writer { append: opening.append, stage, closed: false };
        let handle = self.files.insert(self.open_file(snapshot, node, target, Some(writer))?);
        node.rendered.lock().in_page_cache = Some(super::content::version(snapshot, target));
        Ok(Opened { handle, direct: true, keep_cache: false, volatile: true })
    }

    /// The open files that write to a node.
    fn writers(&self, node: &Node) -> Vec<Arc<OpenFile>> {
        self.files
            .all()
            .into_iter()
            .filter(|file| file.node.inode == node.inode && file.writer.is_some())
            .collect()
    }

    /// Whether some writer has not closed the file since its last write.
    fn is_being_written(&self, node: &Node) -> bool {
        self.writers(node).iter().any(|file| file.with_writer(|writer| !writer.closed))
    }

    pub(super) fn staged_size(&self, node: &Node) -> u64 {
        self.writers(node)
            .iter()
            .map(|file| file.with_writer(|writer| writer.stage.as_ref().map_or(0, Stage::len)))
            .max()
            .unwrap_or(0)
    }

    /// A mapped page is written back by `offset`, whichever descriptor it goes through.
    pub fn write(&self, handle: Handle, offset: u64, data: &[u8], mapped: bool) -> Result<()> {
        let file = self.files.get(handle)?;
        let append = !mapped && file.with_writer(|writer| writer.append);
        let to_stage = |writer: &mut Writer| {
            writer.closed = false;
            writer.stage.as_mut().map(|stage| stage.write(if append { stage.len() } else { offset }, data))
        };
        // Staging takes no lock, so a long copy holds nobody up.
        if let Some(outcome) = file.with_writer(to_stage) {
            return outcome;
        }
        self.writing(|snapshot, session| {
            let target = self.target(snapshot, &file.node)?;
            if manner(snapshot, &target)? != Manner::Whole {
                return self.write_in_place(snapshot, session, &target, (!append).then_some(offset), data);
            }
            let stage = self.begin_stage(snapshot, &file.node, &target, u64::MAX)?;
            file.with_writer(|writer| {
                writer.stage.get_or_insert(stage);
                to_stage(writer).unwrap_or(Ok(()))
            })
        })
    }

    pub fn truncate(&self, inode: Inode, handle: Option<Handle>, size: u64) -> Result<()> {
        let (node, file) = (self.node(inode)?, handle.and_then(|handle| self.files.get(handle).ok()));
        let file = file.filter(|file| file.writer.is_some());
        if let Some(outcome) = file
            .as_ref()
            .and_then(|file| file.with_writer(|writer| Some(writer.stage.as_mut()?.resize(size))))
        {
            return outcome;
        }
        self.alone(|snapshot, session| {
            let target = self.target(snapshot, &node)?;
            let manner = manner(snapshot, &target)?;
            if manner == Manner::Plain
                || (manner == Manner::Array && size >= self.render(snapshot, &target)?.size())
            {
                return self.resize_in_place(snapshot, session, &target, size);
            }
            let mut stage = self.begin_stage(snapshot, &node, &target, size)?;
            stage.resize(size)?;
            match file {
                Some(file) => file.with_writer(|writer| writer.stage = Some(stage)),
                None => self.apply(snapshot, &node, &mut stage)?,
            }
            Ok(())
        })
    }

    /// Reserving space does not count as filling a replacement, so only a plain file grows by it.
    pub fn allocate(&self, handle: Handle, end: u64) -> Result<()> {
        let file = self.files.get(handle)?;
        self.writing(|snapshot, session| {
            let target = self.target(snapshot, &file.node)?;
            match (manner(snapshot, &target)?, self.render(snapshot, &target)?.size()) {
                (Manner::Plain, size) => self.resize_in_place(snapshot, session, &target, size.max(end)),
                (_, size) if end <= size => Ok(()),
                _ => Err(Error::quiet(libc::EOPNOTSUPP)),
            }
        })
    }

    /// For each `close`: applies a replacement, or says why not. The stage stays, as another descriptor of
    /// the same open file may yet complete it.
    pub fn flush(&self, handle: Handle) -> Result<()> {
        let file = self.files.get(handle)?;
        if file.writer.is_none() {
            return Ok(());
        }
        self.alone(|snapshot, session| {
            file.with_writer(|writer| writer.closed = true);
            // The shell closes a copy of the descriptor of `>` before anything is written.
            self.settle(snapshot, &file, |stage| !stage.is_untouched())?;
            if self.is_being_written(&file.node) {
                return Ok(());
            }
            match self.target(snapshot, &file.node)? {
                Target::Dataset(object) if session.tails.contains_key(&object.id) => {
                    Err(in_place::partial_row())
                }
                Target::Dataset(object) => self.become_described(snapshot, session, &file.node, object.id),
                _ => Ok(()),
            }
        })
    }

    pub fn fsync(&self, handle: Handle) -> Result<()> {
        let file = self.files.get(handle)?;
        if !self.is_writable() {
            return Ok(());
        }
        self.alone(|snapshot, _| match self.settle(snapshot, &file, |stage| !stage.is_untouched()) {
            // A replacement may be synced while it is still incomplete. `close` judges it.
            Err(error) if error.errno() != libc::EINVAL => Err(error),
            _ => self.volume.commit(),
        })
    }

    fn settle(&self, snapshot: &Snapshot, file: &OpenFile, due: impl Fn(&Stage) -> bool) -> Result<()> {
        let Some(mut writer) = file.writer.as_ref().map(|writer| writer.lock()) else { return Ok(()) };
        let Some(stage) = writer.stage.as_mut().filter(|stage| stage.is_pending() && due(stage)) else {
            return Ok(());
        };
        self.apply(snapshot, &file.node, stage)?;
        // Whatever follows is written in place, where that can be.
        if manner(snapshot, &self.target(snapshot, &file.node)?) != Ok(Manner::Whole) {
            writer.stage = None;
        }
        Ok(())
    }

    /// At the last close, whose errors reach nobody but the log and the exit status.
    pub(super) fn close_writer(&self, file: &OpenFile) {
        if file.writer.is_none() {
            return;
        }
        let _ = self.alone(|snapshot, session| {
            let target = file.node.place.lock().target.clone();
            if let Err(error) = self.settle(snapshot, file, |_| true) {
                let is_unborn =
                    file.with_writer(|writer| writer.stage.as_ref().is_some_and(Stage::is_unborn_attribute));
                if let (Target::Attribute(id, name), true) = (&target, is_unborn) {
                    let _ = attributes::remove(snapshot, *id, name);
                }
                self.report_loss(snapshot, &file.node, &error.about("the new content was dropped"));
            }
            if matches!(file.node.place.lock().target, Target::Import(..)) {
                self.retire(file.node.inode);
            }
            if self.writers(&file.node).is_empty() {
                self.drop_tail(snapshot, session, &file.node, &target);
            }
            Ok(())
        });
    }

    fn report_loss(&self, snapshot: &Snapshot, node: &Node, error: &Error) {
        let error = error.clone().about(self.path(node.inode, None));
        log::error!("{error}");
        snapshot.lose(&error);
    }

    /// A stage that starts with the first `keep` bytes of the present content.
    fn begin_stage(
        &self,
        snapshot: &Snapshot,
        node: &Arc<Node>,
        target: &Target,
        keep: u64,
    ) -> Result<Stage> {
        let goal = match (target, node.parent()) {
            (Target::View(recipe, Format::Npy), Some(parent)) if recipe.is_whole_dataset() => {
                let name = node.place.lock().name.clone();
                self.import_goal(snapshot, &parent, tree::split_npy(&name).unwrap_or(&name))?
            }
            _ => target.clone(),
        };
        let mut stage = self.new_stage(snapshot, goal)?;
        if keep > 0 {
            stage.fill_from(&*self.render(snapshot, target)?, keep)?;
        }
        Ok(stage)
    }
}

impl OpenFile {
    fn with_writer<T>(&self, work: impl FnOnce(&mut Writer) -> T) -> T {
        match &self.writer {
            Some(writer) => work(&mut writer.lock()),
            None => work(&mut Writer::default()),
        }
    }
}
