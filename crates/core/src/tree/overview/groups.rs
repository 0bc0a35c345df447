//! The rows for a group and all below it.
//!
//! Unlike a [`Walk`](crate::volume::Walk), this shows links as the group's directory does, and describes objects in
//! batches. It too enters a group only under its first name, as shared hard links can make billions of paths.

use std::collections::{HashMap, HashSet};
use std::rc::Rc;
use std::sync::Arc;

use serde_bytes::ByteBuf;

use super::{Attribute, Labels, MAX_PATH, Position, Row, RowSink, Tally, What, join, natural_order};
use crate::conventions::{self, NameInGroup, leads_nowhere, scales};
use crate::tree::group_path::of_found;
use crate::tree::names::Aliases;
use crate::tree::{Entry, GroupPath, MAX_NAME, Role, Scope, of_link};
use crate::volume::{Found, ObjectId, ObjectStat, SummaryFetcher};
use h5fs_base::cancel;
use h5fs_base::error::{Error, ErrorKind, Result};
use h5fs_base::model::{Kind, Link, LinkTarget, ObjBody, ObjSummary};

const ATTRS: &[u8] = b".attrs";
/// The attributes by which a dataset has dimension scales or labels.
const DIMENSIONS: [&[u8]; 4] = [b"DIMENSION_LIST", b"DIMENSION_LABELS", b"_Netcdf4Coordinates", b"CLASS"];
const PACKING: [&[u8]; 5] = [b"scale_factor", b"add_offset", b"_Unsigned", b"scaling_factor", b"conversion"];

/// A group whose members are being walked.
struct Parent {
    group_path: Arc<GroupPath>,
    depth: usize,
    path: Vec<u8>,
    /// Its members whose names end in `.attrs`, and so hide a view.
    shadows: HashSet<Vec<u8>>,
    /// Whether it may say what its datasets mean, as NXdata and the groups of NWB do.
    explains_members: bool,
}

struct Member {
    parent: Rc<Parent>,
    link: Link,
    /// The name in the parent's directory.
    shown: Vec<u8>,
    /// The object, if the link is a hard one.
    id: Option<ObjectId>,
}

/// What was found of an object, to show again under its other names.
enum Seen {
    Group { path: Vec<u8> },
    Other(Box<Result<ObjBody>>, Labels),
}

struct RowMaker<'a, S> {
    scope: Scope<'a>,
    summaries: SummaryFetcher<'a>,
    /// The members that are yet to be visited, as a stack.
    pending: Vec<Member>,
    seen: HashMap<ObjectId, Seen>,
    sink: S,
    tally: &'a Tally,
}

/// The group's own row, at this depth and path, and all below it.
pub fn walk<S: RowSink>(scope: Scope, group: &Arc<GroupPath>, at: Position) -> Result<S> {
    let Position { depth, path, tally } = at;
    let summaries = SummaryFetcher::new(scope.snapshot()?, S::DETAIL);
    let mut walk =
        RowMaker { scope, summaries, pending: Vec::new(), seen: HashMap::new(), sink: S::default(), tally };
    tally.note_source(scope.snapshot()?.main().path());
    walk.note_source(group.id())?;
    let summary = walk.take(group.id())?;
    walk.add_group(group.clone(), summary, depth, path.to_vec(), None);
    while let Some(member) = walk.pending.pop() {
        cancel::check()?;
        tally.check(&walk.sink)?;
        let path = join(&member.parent.path, &member.shown);
        match walk.add_member(&member, &path) {
            Err(error) if cancel::caused(&error) => return Err(error),
            Err(error) => {
                tally.add(&mut walk.sink, &Row::new(member.parent.depth + 1, &path, What::Failed(&error)))
            }
            Ok(()) => {}
        }
    }
    Ok(walk.sink)
}

impl<S: RowSink> RowMaker<'_, S> {
    fn take(&mut self, id: ObjectId) -> Result<ObjSummary> {
        let upcoming = self.pending.iter().rev();
        self.summaries.take(id, upcoming.map(|member| member.id.filter(|id| !self.seen.contains_key(id))))
    }

    /// Notes the file that holds an object, if that is a linked one.
    fn note_source(&self, id: ObjectId) -> Result<()> {
        if !id.is_in_main_file() {
            self.tally.note_source(self.scope.snapshot()?.object(id)?.file().path());
        }
        Ok(())
    }

    fn add_member(&mut self, member: &Member, path: &[u8]) -> Result<()> {
        let Member { parent, link, shown, .. } = member;
        let depth = parent.depth + 1;
        let (id, group_path) = match member.id {
            Some(id) => (id, None),
            None => match self.follow(member, path)? {
                Some(target) => target,
                None => return Ok(()),
            },
        };
        if let Some(seen) = self.seen.get(&id) {
            let order = self.scope.style.views.order;
            let row = match seen {
                Seen::Group { path: first } => {
                    Row::new(depth, path, What::SameAs(if first.is_empty() { b"." } else { first }))
                }
                Seen::Other(body, labels) => Row { labels, order, ..Row::new(depth, path, what_of(body)) },
            };
            self.tally.add(&mut self.sink, &row);
            return Ok(());
        }
        let summary = self.take(id)?;
        let attributes = [shown, ATTRS].concat();
        let is_free = attributes.len() <= MAX_NAME && !parent.shadows.contains(&attributes);
        let attributes_at = is_free.then(|| [path, ATTRS, b"/"].concat());
        if summary.header.kind != Kind::Group {
            let labels =
                self.add_object(&summary, depth, path, attributes_at.as_deref(), |walk, all, labels| {
                    walk.explain_dataset(member, all, labels)
                });
            if summary.header.links > 1 || member.id.is_none() {
                self.seen.insert(id, Seen::Other(Box::new(summary.body), labels));
            }
            return Ok(());
        }
        if path.len() + 1 + MAX_NAME > MAX_PATH {
            return Err(Error::io("it is nested too deep for paths from here; use its own .tree or .index"));
        }
        let group_path = match group_path {
            Some(group_path) => Some(group_path),
            None => {
                let object = ObjectStat { id, kind: Kind::Group, links: summary.header.links };
                let found = Found { object, path: parent.group_path.path_to(&link.name) };
                self.enter(of_found(&parent.group_path, link, found), depth, path)?
                    .and_then(|target| target.1)
            }
        };
        if let Some(group_path) = group_path {
            self.add_group(group_path, summary, depth, path.to_vec(), attributes_at);
        }
        Ok(())
    }

    /// As [`enter`](Self::enter), for a link that is not hard.
    fn follow(&mut self, member: &Member, path: &[u8]) -> Result<Option<Target>> {
        let Member { parent, link, .. } = member;
        let snapshot = self.scope.snapshot()?;
        match snapshot.follow(&parent.group_path.found, link) {
            Err(error) if error.kind() == ErrorKind::Io || cancel::caused(&error) => Err(error),
            Err(error) => {
                let target = match &link.target {
                    LinkTarget::Soft(path) => path.clone(),
                    LinkTarget::External { file, path } => [&file[..], b":", path].concat(),
                    _ => b"a user-defined link".to_vec(),
                };
                let is_lost = !leads_nowhere(snapshot, &parent.group_path.found, link);
                let what = What::Dangling(&target, is_lost.then_some(&error));
                self.tally.add(&mut self.sink, &Row::new(parent.depth + 1, path, what));
                Ok(None)
            }
            Ok(found) => {
                self.note_source(found.object.id)?;
                self.enter(of_link(snapshot, &parent.group_path, link), parent.depth + 1, path)
            }
        }
    }

    /// The object that an entry shows. For a symlink there is none, and this adds its row.
    fn enter(&mut self, entry: Entry, depth: usize, path: &[u8]) -> Result<Option<Target>> {
        if let Entry::Symlink(text) = &entry {
            self.tally.add(&mut self.sink, &Row::new(depth, path, What::Symlink(text)));
            return Ok(None);
        }
        match entry.role(self.scope)? {
            Role::Group(group_path) => Ok(Some((group_path.id(), Some(group_path)))),
            Role::Dataset(object) | Role::Datatype(object) => Ok(Some((object.id, None))),
            _ => entry.details(self.scope).map(|_| None),
        }
    }

    fn add_group(
        &mut self,
        group_path: Arc<GroupPath>,
        summary: ObjSummary,
        depth: usize,
        path: Vec<u8>,
        attributes_at: Option<Vec<u8>>,
    ) {
        let names = || links_of(&summary).iter().map(|(name, _)| &name[..]);
        let shadows: HashSet<_> = names().filter(|name| name.ends_with(ATTRS)).map(<[u8]>::to_vec).collect();
        let inside = || (!shadows.contains(ATTRS)).then(|| join(&path, b".attrs/"));
        let attributes_at = attributes_at.or_else(inside);
        let labels =
            self.add_object(&summary, depth, &path, attributes_at.as_deref(), |walk, attributes, labels| {
                walk.explain_group(&group_path.found, links_of(&summary), attributes, labels)
            });
        if !self.tally.enters(depth) {
            return;
        }
        self.seen.insert(group_path.id(), Seen::Group { path: path.clone() });

        let aliases = Aliases::of_files(names());
        let mut attributes = summary.attributes.iter().flatten();
        let explains_members = labels.caption.is_some_and(|class| class == b"NXdata")
            || attributes.any(|it| matches!(&it.0[..], b"neurodata_type" | b"canSAS_class"));
        let parent = Rc::new(Parent { group_path, depth, path, shadows, explains_members });
        let Ok(ObjBody::Group(mut links)) = summary.body else { return };
        links.sort_by_cached_key(|(name, _)| natural_order(name));
        self.pending.extend(links.into_iter().rev().map(|(name, target)| Member {
            id: match target {
                LinkTarget::Hard(address) => Some(self.summaries.id_beside(parent.group_path.id(), address)),
                _ => None,
            },
            shown: aliases.shown(&name).to_vec(),
            link: Link { name: name.into_vec(), target },
            parent: parent.clone(),
        }));
    }

    fn add_object(
        &mut self,
        summary: &ObjSummary,
        depth: usize,
        path: &[u8],
        attributes_at: Option<&[u8]>,
        explain: impl FnOnce(&Self, &[Attribute], &mut Labels) -> Result<()>,
    ) -> Labels {
        let listed = summary.attributes.as_deref().unwrap_or_default();
        let aliases = Aliases::of_files(listed.iter().map(|(name, _)| &name[..]));
        let attributes: Vec<_> = listed.iter().map(|(name, values)| (aliases.shown(name), values)).collect();
        let mut labels = Labels::of(&attributes);
        if S::EXPLAINS && summary.header.kind != Kind::Datatype {
            // The row is whole without what conventions say, and a view that needs that gives the error.
            let _ = explain(self, &attributes, &mut labels);
        }
        let row = Row {
            attributes: &attributes,
            labels: &labels,
            attributes_at,
            order: self.scope.style.views.order,
            attribute_error: summary.attributes.as_ref().err(),
            ..Row::new(depth, path, what_of(&summary.body))
        };
        self.tally.add(&mut self.sink, &row);
        labels
    }

    /// Adds the shape of a sparse matrix.
    fn explain_group(
        &self,
        group: &Found,
        links: &[(ByteBuf, LinkTarget)],
        attributes: &[Attribute],
        labels: &mut Labels,
    ) -> Result<()> {
        if !links.iter().any(|(name, _)| matches!(&name[..], b"indptr" | b"jc")) {
            return Ok(());
        }
        let reader = self.scope.reader()?;
        let group = reader.object(group.clone());
        // Decoding reads all of `indptr`, which AnnData's attribute avoids.
        let named = attributes.iter().find(|(name, _)| matches!(*name, b"shape" | b"h5sparse_shape"));
        let shape: Option<Vec<u64>> = match named {
            Some((name, _)) => {
                group.integers(name)?.into_iter().flatten().map(|it| it.try_into().ok()).collect()
            }
            None => conventions::decode(&group)?
                .map(|it| it.array)
                .filter(|it| it.sparse().is_some())
                .map(|it| it.shape().to_vec()),
        };
        labels.matrix = shape.and_then(|shape| shape.try_into().ok());
        Ok(())
    }

    /// Adds what conventions say of a dataset. They are asked only if something hints at one, as that takes calls to a
    /// worker for each dataset.
    fn explain_dataset(&self, member: &Member, attributes: &[Attribute], labels: &mut Labels) -> Result<()> {
        let has_any = |names: &[&[u8]]| attributes.iter().any(|(name, _)| names.contains(name));
        let (group, name) = (&member.parent.group_path.found, &member.link.name);
        let is_radar = |group: &[u8]| group.starts_with(b"data") || group.starts_with(b"quality");
        let is_explained = member.parent.explains_members
            || name == b"X"
            || (name == b"data" && group.path.last().is_some_and(|group| is_radar(group)));
        if !(is_explained || has_any(&DIMENSIONS) || has_any(&PACKING)) {
            return Ok(());
        }
        let reader = self.scope.reader()?;
        let mut dataset = reader.object(reader.snapshot.follow(group, &member.link)?);
        dataset.link = NameInGroup::of_link(group, name, &dataset.found);
        labels.is_packed = (is_explained || has_any(&PACKING)) && conventions::is_packed(&dataset)?;
        labels.dimensions = match has_any(&DIMENSIONS) {
            true => scales::dimensions(&dataset)?.iter().flatten().map(scales::Dimension::name).collect(),
            false => conventions::axes(&dataset)?.into_iter().flatten().map(|axis| axis.name).collect(),
        };
        Ok(())
    }
}

/// An object, with its path from the root if it is a group.
type Target = (ObjectId, Option<Arc<GroupPath>>);

fn links_of(summary: &ObjSummary) -> &[(ByteBuf, LinkTarget)] {
    match &summary.body {
        Ok(ObjBody::Group(links)) => links,
        _ => &[],
    }
}

fn what_of(body: &Result<ObjBody>) -> What<'_> {
    match body {
        Ok(ObjBody::Group(links)) => What::Group { is_empty: links.is_empty() },
        Ok(ObjBody::Dataset { outline: values, layout, stored_size }) => {
            What::Dataset { values, layout, stored_size: *stored_size }
        }
        Ok(ObjBody::Datatype(datatype)) => What::Datatype(datatype),
        Err(error) => What::Failed(error),
    }
}
