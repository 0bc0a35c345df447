//! Deciding the group and name of each input, and whether it creates, replaces or appends.

use std::sync::Arc;

use super::existing::as_rows;
use super::importing::Importing;
use super::{removal, storage};
use crate::edit::namespace;
use crate::import::{self, Form, Incoming, Input, Item, MemberOpener};
use crate::tree::{self, Existing, GroupPath, Role};
use crate::volume::{check_editable, components};
use h5fs_base::cancel;
use h5fs_base::error::{Error, ErrorKind, Result, lossy};
use h5fs_base::model::{Datatype, Kind};

/// Opens the inputs that go to one name. Its argument is the type of the dataset that they are appended to,
/// if any.
type Open<'a> = &'a dyn Fn(Option<&Datatype>) -> Result<Vec<Item>>;

pub fn taken(name: &[u8], remedy: &str) -> Error {
    Error::new(ErrorKind::AlreadyExists, format!("{} exists; use {remedy}, or another name", lossy(name)))
}

impl Importing<'_> {
    /// Imports to a path below `root`, making the groups on the way. If that is empty or ends in `/`, each
    /// input gets its own name there, except that the content of a lone folder becomes the root's.
    pub fn run(&self, root: Arc<GroupPath>, path: &[u8], inputs: &[Input]) -> Result<()> {
        let mut names: Vec<&[u8]> = components(path).collect();
        if names.contains(&&b".."[..]) {
            return Err(Error::invalid("a path within an HDF5 file has no `..`"));
        }
        let name = if path.ends_with(b"/") { None } else { names.pop() };
        let group = names.into_iter().try_fold(root, |parent, name| self.group_at(&parent, name))?;
        match (name, inputs) {
            (Some(name), [input]) => self.put_file(&group, name, input),
            (Some(name), _) => self.put(&group, name, &|wanted| {
                Ok(import::several(inputs, &self.context, wanted)?.into_iter().map(Item::Dataset).collect())
            }),
            (None, [folder]) if path.is_empty() && folder.is_folder() => {
                match import::open(folder, &self.context, None)? {
                    Item::Group(members) => self.put_members(&group, members),
                    Item::Dataset(_) => Ok(()),
                }
            }
            (None, _) => {
                let names = import::names(inputs);
                inputs.iter().zip(&names).enumerate().try_for_each(|(n, (input, name))| {
                    match name.is_empty() || names[..n].contains(name) {
                        true => Err(Error::invalid(format!(
                            "{input}: it has no name of its own here; give it one in PATH"
                        ))),
                        false => self.put_file(&group, name, input),
                    }
                })
            }
        }
    }

    pub(super) fn put_file(&self, group: &Arc<GroupPath>, name: &[u8], input: &Input) -> Result<()> {
        self.put(group, name, &|wanted| Ok(vec![import::open(input, &self.context, wanted)?]))
    }

    fn put_members(&self, group: &Arc<GroupPath>, members: Vec<(Vec<u8>, MemberOpener)>) -> Result<()> {
        members.into_iter().try_for_each(|(name, open)| {
            self.put(group, &name, &|wanted| Ok(vec![open(&self.context, wanted)?]))
        })
    }

    fn put(&self, group: &Arc<GroupPath>, name: &[u8], open: Open) -> Result<()> {
        cancel::check()?;
        let editor = self.editor;
        editor.transaction.check_room()?;
        let about_path =
            |error: Error| error.about(lossy(&[&b"/"[..], &group.path_to(name).join(&b'/')].concat()));
        let link = tree::link_named(editor.transaction, group, name)?;
        let old = match (&link, self.existing) {
            (None, _) => None,
            (Some(_), Existing::Refuse) => {
                return Err(taken(&group.path_to(name).join(&b'/'), "--append or --replace"));
            }
            (Some(link), Existing::Append) => {
                Some(editor.transaction.follow(&group.found, link).map_err(about_path)?.object)
            }
            (Some(link), Existing::Replace) => {
                editor.transaction.follow(&group.found, link).ok().map(|found| found.object)
            }
        };
        let old = old.filter(|object| object.kind == Kind::Dataset);
        let appended_to = old
            .filter(|_| self.existing == Existing::Append)
            .map(|old| editor.transaction.dataset(old.id))
            .transpose()?;
        let mut datasets = Vec::new();
        for item in open(appended_to.as_ref().map(|dataset| dataset.handle().datatype()))? {
            match item {
                Item::Dataset(incoming) => datasets.push(incoming),
                Item::Group(members) => {
                    if let (Some(link), Existing::Replace) = (&link, self.existing) {
                        removal::remove(editor, group, link).map_err(about_path)?;
                    }
                    return self.put_members(&self.group_at(group, name)?, members);
                }
            }
        }
        match (&link, old, self.existing) {
            (Some(link), Some(old), Existing::Append) => {
                self.append(group, link, old, datasets).map_err(about_path)
            }
            (Some(_), None, Existing::Append) => {
                Err(about_path(Error::invalid("it is no dataset, so it has no rows")))
            }
            (Some(link), Some(old), _) => {
                self.replace(group, link, old, self.joined(datasets)?).map_err(about_path)
            }
            (link, ..) => {
                link.as_ref()
                    .map_or(Ok(()), |link| removal::remove(editor, group, link))
                    .map_err(about_path)?;
                let incoming = self.joined(datasets)?;
                let new =
                    storage::plan(&incoming, &editor.options.filters, self.existing == Existing::Append);
                self.add(group, name, &new, None, &incoming)
            }
        }
    }

    /// The one dataset that new inputs make: tables follow each other, and anything else is stacked. When
    /// appending, the first starts the dataset, and the others are added as they would be one by one.
    fn joined(&self, mut all: Vec<Incoming>) -> Result<Incoming> {
        let is_appending = self.existing == Existing::Append;
        if all.iter().all(|each| each.form == Form::Table) {
            return import::concatenated(all);
        }
        if all.len() == 1 && !(is_appending && all[0].form == Form::Image) {
            return Ok(all.remove(0));
        }
        if !is_appending {
            return import::concatenated(all.into_iter().map(Incoming::into_frame).collect());
        }
        let first = all.remove(0);
        let first =
            if first.form == Form::Image || first.shape.is_empty() { first.into_frame() } else { first };
        let shape = first.shape.clone();
        let others = all.into_iter().map(|each| as_rows(each, &shape));
        import::concatenated(std::iter::once(Ok(first)).chain(others).collect::<Result<_>>()?)
    }

    /// The group of this name, which is made if the name is free.
    fn group_at(&self, parent: &Arc<GroupPath>, name: &[u8]) -> Result<Arc<GroupPath>> {
        let (editor, transaction) = (self.editor, self.editor.transaction);
        if tree::link_named(transaction, parent, name)?.is_none() {
            namespace::add_group(editor, parent, name)?;
        }
        let link = tree::link_named(transaction, parent, name)?.ok_or(Error::not_found())?;
        let found = transaction.follow(&parent.found, &link);
        match found.and_then(|found| tree::of_found(parent, &link, found).role(editor.scope)) {
            Ok(Role::Group(group)) => check_editable(group.id()).map(|()| group),
            _ => Err(Error::new(
                ErrorKind::NotADirectory,
                format!("{} exists, and is no group", lossy(&parent.path_to(name).join(&b'/'))),
            )),
        }
    }
}
