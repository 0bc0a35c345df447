//! A group, as the directory of its links and of their views.

use std::sync::Arc;

use super::base_dir::BaseDir;
use super::hidden::or_hidden;
use super::names::{Aliases, find_real};
use super::views::{self, Base};
use super::{
    Details, Directory, Entry, EntryOps, GroupPath, ListedForm, Listing, MAX_NAME, ObjectIds, Role, Scope,
    of_link,
};
use crate::conventions::NameInGroup;
use crate::volume::{Snapshot, Version};
use h5fs_base::error::{ErrorKind, Result};
use h5fs_base::model::Link;

pub struct Group(pub Arc<GroupPath>);

/// The link that a group's directory shows under this name.
pub fn link_named(snapshot: &Snapshot, group: &GroupPath, shown: &[u8]) -> Result<Option<Link>> {
    if matches!(shown, b"" | b".") {
        return Ok(None);
    }
    if let Some(link) = snapshot.link(group.id(), shown)? {
        return Ok(Some(link));
    }
    let names = || Ok(snapshot.links(group.id())?.into_iter().map(|link| link.name).collect());
    find_real(shown, names)?.map_or(Ok(None), |name| snapshot.link(group.id(), &name))
}

impl EntryOps for Group {
    fn depends_on(&self) -> ObjectIds {
        [self.0.id()].into()
    }

    fn role(&self, _: Scope) -> Result<Role> {
        Ok(Role::Group(self.0.clone()))
    }

    fn details(&self, scope: Scope) -> Result<Details> {
        Details::of_objects(scope, &[self.0.id()])?.with_status(scope, self.0.id())
    }
}

impl Directory for Group {
    fn lookup(&self, scope: Scope, name: &[u8]) -> Result<Entry> {
        let snapshot = scope.snapshot()?;
        if let Some(link) = link_named(snapshot, &self.0, name)? {
            return Ok(of_link(snapshot, &self.0, &link));
        }
        let base = |name: &[u8]| {
            if name.is_empty() {
                return Ok(Some(Base::OwnGroup(self.0.found.clone())));
            }
            let Some(link) = link_named(snapshot, &self.0, name)? else { return Ok(None) };
            match snapshot.follow(&self.0.found, &link) {
                Err(error) if error.kind() == ErrorKind::Io => Err(error),
                found => Ok(found.ok().map(|found| {
                    let link = NameInGroup::of_link(&self.0.found, &link.name, &found);
                    Base::Object(found, link)
                })),
            }
        };
        or_hidden(views::lookup(scope, name, base), scope, name, || BaseDir::Group(self.0.clone()))
    }

    fn list(self: Arc<Self>, scope: Scope) -> Result<Box<dyn Listing>> {
        let snapshot = scope.snapshot()?;
        let version = snapshot.links_version();
        let links = snapshot.links(self.0.id())?;
        let aliases = Aliases::of_files(links.iter().map(|link| &link.name[..]));
        let (epoch, width) = (snapshot.epoch(), scope.style.list.len() as u64);
        Ok(Box::new(Links { group: self, links, aliases, version, epoch, width }))
    }
}

struct Links {
    group: Arc<Group>,
    links: Vec<Link>,
    aliases: Aliases,
    version: Version,
    epoch: u64,
    width: u64,
}

impl Listing for Links {
    fn count(&self) -> u64 {
        self.links.len() as u64
    }

    fn width(&self) -> u64 {
        self.width
    }

    fn is_cheap_to_describe(&self, scope: Scope) -> bool {
        let snapshot = scope.snapshot.filter(|snapshot| snapshot.links_version() == self.version);
        let group = snapshot.and_then(|snapshot| snapshot.group(self.group.0.id()).ok());
        group.is_some_and(|group| group.has_plain_members())
    }

    fn entries(&self, scope: Scope, n: u64) -> Result<Vec<(Vec<u8>, Entry)>> {
        let snapshot = scope.snapshot()?;
        let Some(listed) = self.links.get(n as usize) else { return Ok(Vec::new()) };
        let is_current = self.version == snapshot.links_version();
        let group = if is_current { self.group.clone() } else { self.group_now(scope)? };
        let link =
            if is_current { Some(listed.clone()) } else { snapshot.link(group.0.id(), &listed.name)? };
        link.map_or(Ok(Vec::new()), |link| forms_of(scope, &group, &link, self.aliases.shown(&link.name)))
    }
}

impl Links {
    /// The group that is being listed, found again by name if another program has changed the file and so
    /// invalidated its address.
    fn group_now(&self, scope: Scope) -> Result<Arc<Group>> {
        let snapshot = scope.snapshot()?;
        let is_known = self.epoch == snapshot.epoch() && self.group.0.id().is_in_main_file();
        if is_known || self.version.generation == snapshot.generation() {
            return Ok(self.group.clone());
        }
        Ok(Arc::new(Group(self.group.0.find_again(scope)?)))
    }
}

/// The entries that a link is listed as: for a dataset, one for each form in `-o list=`. If a form is
/// impossible or its name is taken, the raw dataset is listed instead.
fn forms_of(scope: Scope, group: &Group, link: &Link, shown: &[u8]) -> Result<Vec<(Vec<u8>, Entry)>> {
    let snapshot = scope.snapshot()?;
    let entry = of_link(snapshot, &group.0, link);
    let forms = &scope.style.list;
    let Role::Dataset(_) = entry.role(scope)? else { return Ok(vec![(shown.to_vec(), entry)]) };
    let view = |form: &ListedForm| {
        let name = [shown, form.ending()].concat();
        let is_free = *form != ListedForm::RAW
            && name.len() <= MAX_NAME
            && matches!(snapshot.link(group.0.id(), &name), Ok(None));
        is_free.then(|| group.lookup(scope, &name).ok().map(|view| (name, view)))?
    };
    let mut entries: Vec<_> = forms.iter().filter_map(view).collect();
    if entries.len() < forms.len() {
        entries.insert(0, (shown.to_vec(), entry));
    }
    Ok(entries)
}
