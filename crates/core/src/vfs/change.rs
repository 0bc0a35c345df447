//! Running a change in a transaction, and the requests that change names.

use std::ffi::OsStr;
use std::os::unix::ffi::OsStrExt;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::time::SystemTime;

use super::created_names::Made;
use super::nodes::{HomeVolume, Vnode};
use super::stat::Precision;
use super::{Handle, Inode, Stat, Synchronous, Vfs};
use crate::edit::{DirSlot, Editor, Subject, namespace, rename};
use crate::tree::{CONTROL, Entry, ImportKind, Role, Scope};
use h5fs_base::error::{Error, ErrorKind, Result};
use h5fs_base::platform::callers::Client;

/// Who makes an entry, and with which permissions.
#[derive(Clone, Copy, Debug)]
pub struct Creation {
    pub thread: u32,
    /// The mode that the program has asked for, before its umask.
    pub mode: u32,
    pub umask: u32,
}

impl Creation {
    pub(super) fn permissions(self) -> u16 {
        (self.mode & !self.umask & 0o777) as u16
    }

    /// Whether the program brings permissions from elsewhere, rather than asking for all.
    pub(super) fn has_own_mode(self) -> bool {
        self.mode & 0o666 != 0o666
    }
}

/// What `truncate`, `chmod` or `utimensat` sets.
#[derive(Clone, Copy, Debug, Default)]
pub struct NewStat {
    pub size: Option<u64>,
    pub mode: Option<u16>,
    pub modified: Option<NewTime>,
}

#[derive(Clone, Copy, Debug)]
pub enum NewTime {
    Now,
    At(SystemTime),
}

impl Vfs {
    /// The volume in which a vnode can be changed.
    pub(super) fn home<'a>(&self, node: &'a Vnode) -> Result<&'a HomeVolume> {
        match &node.home {
            _ if !self.is_writable() => Err(Error::quiet(ErrorKind::ReadOnly)),
            Some(home) => Ok(home),
            None if node.is_control => Err(Error::refused("this directory is a view")),
            None => Err(Error::new(ErrorKind::ReadOnly, "only the insides of HDF5 files can be changed")),
        }
    }

    /// Runs `work` in a transaction, to change a vnode or a name in it. If `work` fails, all is rolled back except what
    /// it has itself finished with `Transaction::finish`. If the mount is at least as synchronous as
    /// `synchronous_from`, the change is on the disk when this returns.
    pub(super) fn change<T>(
        &self,
        node: &Vnode,
        name: Option<&[u8]>,
        synchronous_from: Synchronous,
        work: impl FnOnce(&Editor) -> Result<T>,
    ) -> Result<T> {
        let HomeVolume { volume, root } = self.home(node)?;
        let run = || {
            let transaction = volume.begin(self.path(node.inode, name))?;
            if self.synchronous >= synchronous_from {
                transaction.make_durable()?;
            }
            let mut all_edits = self.edits.lock();
            let (epoch, edits) = all_edits.entry(volume.number).or_default();
            if std::mem::replace(epoch, transaction.epoch()) != transaction.epoch() {
                *edits = Arc::default();
            }
            let edits = edits.clone();
            drop(all_edits);
            let mounted_at = || {
                let names = self.node(*root).ok()?.path().join(&b'/');
                Some(self.source.policy.mount_point.as_ref()?.join(OsStr::from_bytes(&names)))
            };
            let being_read = || {
                let is_here =
                    |node: &Vnode| node.home.as_ref().is_some_and(|home| home.volume.number == volume.number);
                let files = self.files.all().into_iter().map(|(_, file)| file);
                let readers = files.filter(|file| file.writer.is_none() && is_here(&file.node));
                readers.map(|file| file.node.dentry.lock().entry.clone()).collect()
            };
            let result = work(&Editor {
                transaction: &transaction,
                scope: Scope { style: &self.style, snapshot: Some(&transaction) },
                options: &self.editing,
                edits: &edits,
                mounted_at: &mounted_at,
                being_read: &being_read,
                drop_cached: &|| {
                    self.recent.drop_where(|of, _| of.number == volume.number);
                    self.style.derivations.clear();
                },
            })?;
            transaction.finish().map(|()| result)
        };
        let outcome = h5fs_base::cancel::shield(run);
        self.recent.note_change();
        self.volumes.note_use(volume);
        outcome
    }

    pub(super) fn slot(&self, editor: &Editor, parent: &Arc<Vnode>, name: &[u8]) -> Result<DirSlot> {
        let directory = self.entry(editor.scope, parent)?.as_directory()?.clone();
        Ok(DirSlot { directory, name: name.to_vec(), hides_view: false })
    }

    /// As [`slot`](Self::slot), for a name that the client removes or renames.
    fn slot_of(&self, editor: &Editor, parent: &Arc<Vnode>, name: &[u8], client: &Client) -> Result<DirSlot> {
        let directory = self.directory_for(editor.scope, parent, name, client)?;
        Ok(DirSlot { directory, name: name.to_vec(), hides_view: false })
    }

    /// As [`slot`](Self::slot), for a name that the client gives to something.
    pub(super) fn slot_for(
        &self,
        editor: &Editor,
        parent: &Arc<Vnode>,
        name: &[u8],
        client: &Client,
    ) -> Result<DirSlot> {
        let slot = self.slot_of(editor, parent, name, client)?;
        let found = editor.lookup(&slot);
        let hides_view = self.hides_view(editor.scope, parent, &*slot.directory, name, &found, client);
        Ok(DirSlot { hides_view: hides_view || self.is_own_view(editor.scope, parent, name, client), ..slot })
    }

    /// Runs a change to a file. If `work` replaces what the name represents, the vnode is pointed at the replacement.
    pub(super) fn change_file<T>(
        &self,
        node: &Arc<Vnode>,
        synchronous_from: Synchronous,
        work: impl FnOnce(&Editor, &mut Subject, &Entry) -> Result<T>,
    ) -> Result<T> {
        self.change(node, None, synchronous_from, |editor| {
            let entry = self.entry(editor.scope, node)?;
            let name = || node.name();
            let parent = || node.parent().ok_or(Error::not_found());
            let slot = || self.slot(editor, &parent()?, &name());
            let writers = node.writers.lock().clone();
            let mut subject =
                Subject { role: entry.role(editor.scope)?, slot: &slot, writers, renewed: None };
            match &subject.role {
                Role::Import(_, _, ImportKind::Imported(_)) => self.save_baselines(editor, node, None)?,
                role if role.object().is_some() => self.save_baselines(editor, node, role.object())?,
                _ => {}
            }
            let outcome = work(editor, &mut subject, &entry);
            if let Some(renewed) = subject.renewed {
                self.reseat(editor.scope, node, &parent()?, &name(), renewed.clone())?;
                for (_, file) in self.files.all().iter().filter(|(_, file)| file.node.inode == node.inode) {
                    if let Some(tracking) = &file.tracking {
                        *tracking.keep_alive.lock() = self.keep_alive(editor.scope, node, &renewed)?;
                    }
                }
            }
            outcome
        })
    }

    /// Runs `make` for a new name, and looks up what it has made.
    fn make(
        &self,
        parent: Inode,
        name: &[u8],
        make: impl FnOnce(&Editor, &DirSlot) -> Result<()>,
    ) -> Result<Stat> {
        let parent = self.node(parent)?;
        let entered = self.change(&parent, Some(name), Synchronous::Names, |editor| {
            // The kernel's lookup found this name free, so any view of that name is hidden from the caller.
            let slot = DirSlot { hides_view: true, ..self.slot(editor, &parent, name)? };
            make(editor, &slot)?;
            self.enter(editor.scope, &parent, name, editor.lookup(&slot)?, None)?
                .described(editor.scope, Precision::Listing)
        })?;
        let inode = entered.keep().inode;
        self.stat(inode).inspect_err(|_| self.forget(inode, 1))
    }

    pub fn make_directory(&self, parent: Inode, name: &[u8], by: Creation) -> Result<Stat> {
        let stat = self
            .make(parent, name, |editor, slot| namespace::make_directory(editor, slot, by.permissions()))?;
        let how = if by.has_own_mode() { Made::Exclusively } else { Made::Plainly };
        self.created_names.note_directory(&Client::new(by.thread), parent, name, how);
        Ok(stat)
    }

    pub fn make_file(&self, parent: Inode, name: &[u8], by: Creation) -> Result<Stat> {
        let stat =
            self.make(parent, name, |editor, slot| namespace::make_file(editor, slot, by.permissions()))?;
        self.created_names.note_file(&Client::new(by.thread), parent, name, Made::Exclusively);
        Ok(stat)
    }

    pub fn symlink(&self, parent: Inode, name: &[u8], text: &[u8], thread: u32) -> Result<Stat> {
        let stat = self.make(parent, name, |editor, slot| namespace::symlink(editor, slot, text))?;
        self.created_names.note_link(&Client::new(thread), parent, name);
        Ok(stat)
    }

    pub fn link(&self, inode: Inode, parent: Inode, name: &[u8], thread: u32) -> Result<Stat> {
        let node = self.node(inode)?;
        if is_across_volumes(&node, &*self.node(parent)?) {
            return Err(Error::quiet(ErrorKind::CrossesFiles));
        }
        let stat = self.make(parent, name, |editor, slot| {
            namespace::link(editor, &self.entry(editor.scope, &node)?.role(editor.scope)?, slot)
        })?;
        self.created_names.note_link(&Client::new(thread), parent, name);
        Ok(stat)
    }

    pub fn unlink(&self, parent: Inode, name: &[u8], thread: u32) -> Result<()> {
        let client = &Client::new(thread);
        let parent = self.node(parent)?;
        self.check_copied_whole(&parent, name, client)?;
        self.change(&parent, Some(name), Synchronous::Names, |editor| {
            let slot = self.slot_of(editor, &parent, name, client)?;
            let entry = editor.lookup(&slot)?;
            if let Role::Dataset(_) = entry.role(editor.scope)? {
                self.check_no_clash(editor, &parent, name, client, Made::Exclusively)?;
            } else if namespace::is_removable(editor, &slot)? {
                // `mv` of a form that `list=` shows, such as `d.info`, would remove the dataset for a mere view of it.
                if self.created_names.has_read(client, parent.inode, name) {
                    return Err(Error::refused(
                        "this program has read only a view of the dataset that it would remove",
                    ));
                }
            } else if editor.gives_way(&entry) || self.is_own_view(editor.scope, &parent, name, client) {
                self.hide_view(&parent, name, client);
                return Ok(());
            }
            namespace::unlink(editor, &slot)
        })
    }

    pub fn remove_directory(&self, parent: Inode, name: &[u8], thread: u32) -> Result<()> {
        let client = &Client::new(thread);
        let parent = self.node(parent)?;
        self.check_copied_whole(&parent, name, client)?;
        self.change(&parent, Some(name), Synchronous::Names, |editor| {
            namespace::remove_directory(editor, &self.slot(editor, &parent, name)?)
        })
    }

    /// Renames an entry. `thread` is the caller, which helps to tell a text editor's backup from other renames.
    pub fn rename(&self, from: (Inode, &[u8]), to: (Inode, &[u8]), replace: bool, thread: u32) -> Result<()> {
        let client = &Client::new(thread);
        let (from_parent, to_parent) = (self.node(from.0)?, self.node(to.0)?);
        if is_across_volumes(&from_parent, &to_parent) {
            // On EXDEV, `mv` copies and removes. That cannot keep references, nor all attributes.
            return Err(match from_parent.home.is_some() && to_parent.home.is_some() {
                true => Error::refused(
                    "an object cannot move to another HDF5 file; copy it with cp -a, and then remove it",
                ),
                false => Error::quiet(ErrorKind::CrossesFiles),
            });
        }
        self.home(&from_parent)?;
        if to == (Inode::ROOT, CONTROL) {
            self.control_is_free.store(false, Relaxed);
        }
        self.change(&to_parent, Some(to.1), Synchronous::Names, |editor| {
            let from_slot = self.slot_of(editor, &from_parent, from.1, client)?;
            let to_slot = self.slot_for(editor, &to_parent, to.1, client)?;
            let old = editor.lookup(&from_slot)?;
            let key = self.key(editor.scope, &from_parent, from.1, &old)?;
            let node = self.nodes.lock().find(&key);
            self.check_no_edit(editor, &to_parent, to.1, client)?;
            self.check_no_clash(editor, &to_parent, to.1, client, Made::AsCopy)?;
            match editor.lookup(&to_slot).and_then(|entry| entry.role(editor.scope)) {
                Ok(role) => self.save_baselines(editor, &to_parent, role.object())?,
                Err(_) if matches!(to_slot.directory.role(editor.scope)?, Role::ImportDir(..)) => {
                    self.save_baselines(editor, &to_parent, None)?;
                }
                Err(_) => {}
            }
            rename::rename(editor, &from_slot, &to_slot, replace, thread)?;
            editor.transaction.finish()?;
            self.created_names.note_again(client, from, to, Made::Plainly);
            // The kernel now has the source's inode under the new name.
            if let (Some(node), Ok(new)) = (node, editor.lookup(&to_slot))
                && (new.depends_on(), new.kind()) == (old.depends_on(), old.kind())
            {
                self.reseat(editor.scope, &node, &to_parent, to.1, new)?;
            }
            Ok(())
        })
    }

    /// Only plain files and directories keep a mode or a time. `handle` is the descriptor that was used, if any.
    pub fn set_stat(&self, inode: Inode, handle: Option<Handle>, new: NewStat, thread: u32) -> Result<Stat> {
        let node = self.node(inode)?;
        new.size.map_or(Ok(()), |size| self.truncate(inode, handle, size))?;
        let modified = match new.modified {
            Some(NewTime::At(time)) => {
                self.mark_as_copy(&node, thread);
                Some(time)
            }
            // A truncation has moved the time on already.
            now => now.filter(|_| new.size.is_none()).map(|_| SystemTime::now()),
        };
        if new.mode.is_some() && node.writers.lock().is_empty() {
            self.end_copy(&node, thread)?;
        }
        if (new.mode.is_some() || modified.is_some()) && node.home.is_some() && self.is_writable() {
            self.change_file(&node, Synchronous::Everything, |editor, subject, _| {
                editor.set_status(&subject.role, new.mode, modified)
            })?;
        }
        self.stat(inode)
    }

    /// Commits the directory's volume, or outside any volume all of them.
    pub fn sync_directory(&self, inode: Inode) -> Result<()> {
        let home = self.node(inode)?.home.clone();
        let volumes = home.map_or_else(|| self.volumes.in_use(), |home| vec![home.volume]);
        let sync = |volume: &Arc<crate::volume::Volume>| {
            let losses = volume.loss_count();
            volume.commit().and(volume.tell_losses(losses, None))
        };
        volumes.iter().map(sync).fold(Ok(()), Result::and)
    }
}

fn is_across_volumes(one: &Vnode, other: &Vnode) -> bool {
    let root = |node: &Vnode| node.home.as_ref().map(|home| home.root);
    root(one) != root(other) && !one.is_control && !other.is_control
}
