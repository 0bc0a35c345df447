//! Extended attributes, and what keeps a copy that is made with them from seeming complete when it is not.
//!
//! `cp -a` and `mv` go on after a `setxattr` has failed. They do heed `close`, and `cp` heeds `chmod`, so the error is
//! given again there. A directory is never closed, so its own mount also refuses to let `mv` remove an original whose
//! manifest says that no copy can be whole.

use std::sync::Arc;

use super::created_names::Made;
use super::nodes::Vnode;
use super::{Expect, Inode, Synchronous, Vfs};
use crate::edit::attributes::Setter;
use crate::edit::{copies, retype};
use crate::tree::xattr::{self, Property, XattrName};
use crate::tree::{FileKind, Role};
use h5fs_base::error::{Error, ErrorKind, Result, lossy};
use h5fs_base::model::Manifest;
use h5fs_base::platform::callers::Client;

/// A copy to this vnode that is in progress.
pub struct Copying {
    /// The thread that has set the manifest.
    thread: u32,
    failure: Option<Error>,
}

impl Vfs {
    pub fn get_xattr(&self, inode: Inode, name: &[u8], thread: u32) -> Result<Vec<u8>> {
        // `ls -l` asks every file for its ACLs and security label, so those are answered before anything else.
        let name = XattrName::parse(name).ok_or(Error::quiet(ErrorKind::NoSuchAttribute))?;
        let node = self.node(inode)?;
        let value =
            self.reading(&node, |scope| xattr::get(scope, &self.entry(scope, &node)?.role(scope)?, &name));
        if let (XattrName::Manifest, true, Some(parent)) = (name, self.is_writable(), node.parent()) {
            let lacking = match &value {
                Ok(text) => Manifest::parse(text)?.left_out,
                Err(error) => (error.kind() == ErrorKind::Io).then(|| "what cannot be read".into()),
            };
            let lacking = lacking.map(|what| format!("its copy of {} lacks {what}", self.path(inode, None)));
            self.created_names.note_copy(&Client::new(thread), parent.inode, &node.name(), lacking);
        }
        value
    }

    /// The names of a vnode's xattrs, each ended by a NUL.
    pub fn list_xattrs(&self, inode: Inode) -> Result<Vec<u8>> {
        let node = self.node(inode)?;
        self.reading(&node, |scope| xattr::list(scope, &self.entry(scope, &node)?.role(scope)?))
    }

    pub fn set_xattr(
        &self,
        inode: Inode,
        name: &[u8],
        value: &[u8],
        expect: Expect,
        thread: u32,
    ) -> Result<()> {
        let Some(parsed) = XattrName::parse(name) else {
            return Err(match name.starts_with(b"user.") {
                true => Error::invalid(format!("{} is reserved", lossy(name))),
                false => Error::quiet(ErrorKind::NotImplemented),
            });
        };
        let node = self.node(inode)?;
        self.check_not_imported(&node)?;
        let how = node
            .parent()
            .and_then(|parent| self.created_names.how(&Client::new(thread), parent.inode, &node.name()));
        let has_manifest = node.copying.lock().as_ref().is_some_and(|copy| copy.thread == thread);
        let setter = Setter { process: thread, is_copier: has_manifest || how == Some(Made::Exclusively) };
        let outcome = self.change_file(&node, Synchronous::Everything, |editor, subject, _| {
            let is_slice =
                matches!(subject.role, Role::Array(..)) && subject.role.attribute_owner().is_none();
            if matches!(parsed, XattrName::Manifest) && !is_slice {
                *node.copying.lock() = Some(Copying { thread, failure: None });
            }
            retype::set_xattr(editor, subject, name, value, expect, setter)
        });
        // A copy has the same values with other chunks or filters.
        let is_storage =
            matches!(parsed, XattrName::Property(Property::Chunks | Property::Maxshape | Property::Filters));
        if let (Err(error), false) = (&outcome, is_storage) {
            self.fail_copy(&node, thread, error);
        }
        outcome
    }

    pub fn remove_xattr(&self, inode: Inode, name: &[u8]) -> Result<()> {
        let name = XattrName::parse(name).ok_or(Error::quiet(ErrorKind::NoSuchAttribute))?;
        self.change_file(&self.node(inode)?, Synchronous::Everything, |editor, subject, _| {
            retype::remove_xattr(editor, &subject.role, &name)
        })
    }

    fn fail_copy(&self, node: &Arc<Vnode>, thread: u32, error: &Error) {
        let mut copying = node.copying.lock();
        let Some(copy) = copying.as_mut().filter(|it| it.thread == thread && it.failure.is_none()) else {
            return;
        };
        copy.failure = Some(error.clone().with_kind(ErrorKind::Io));
        drop(copying);
        let kind = node.dentry.lock().entry.kind();
        if let (Some(home), FileKind::Directory) = (&node.home, kind) {
            home.volume.lose(error.clone().about(self.path(node.inode, None)));
        }
    }

    /// Ends the copy that `thread` is making to this vnode, and fails if that is not whole.
    pub(super) fn end_copy(&self, node: &Arc<Vnode>, thread: u32) -> Result<()> {
        if node.copying.lock().as_ref().is_none_or(|it| it.thread != thread) {
            return Ok(());
        }
        let checked = self.change_file(node, Synchronous::Everything, |editor, subject, _| {
            copies::check_arrived(editor, subject)
        });
        if let Err(error) = checked {
            self.fail_copy(node, thread, &error);
        }
        node.copying.lock().take().and_then(|it| it.failure).map_or(Ok(()), Err)
    }

    /// Fails if the program that removes this name has copied it, or a directory above it, and any of its copies lacks
    /// something. Even what was copied whole stays then, as a reference that stays may lead to it.
    pub(super) fn check_copied_whole(&self, parent: &Arc<Vnode>, name: &[u8], client: &Client) -> Result<()> {
        let above = std::iter::successors(Some(parent.clone()), |node| node.parent());
        let above = above.filter_map(|node| Some((node.parent()?.inode, node.name())));
        let entries: Vec<_> = above.chain([(parent.inode, name.into())]).collect();
        match self.created_names.lacking(client, &entries) {
            Some(lacking) => Err(Error::refused(format!("this program may not remove it, as {lacking}"))),
            None => Ok(()),
        }
    }
}
