//! Walking two trees in step, by name, with an explicit stack so that depth is not limited.

use std::collections::HashSet;
use std::ops::ControlFlow::{self, Continue};

use super::{Both, Comparison, Difference, Paired, Side, pair_by_name, printable};
use crate::volume::{Found, ObjectId, ObjectStat, Snapshot, components};
use h5fs_base::error::{Error, ErrorKind, Result, lossy};
use h5fs_base::model::{Kind, Link, LinkTarget};

/// What a link leads to. Only hard links are followed.
#[derive(PartialEq)]
enum Member {
    Object(ObjectStat),
    Soft(Vec<u8>),
    External { file: Vec<u8>, path: Vec<u8> },
    UserDefined(i32),
}

/// Two groups whose members are being compared.
struct Level {
    groups: Both<ObjectStat>,
    members: Paired<LinkTarget>,
    /// The length of the groups' own path.
    path_length: usize,
}

struct TreeComparison<'a> {
    comparison: &'a Comparison<'a>,
    /// Relative to the starting objects, as `excluded` are.
    path: Vec<u8>,
    excluded: Vec<Vec<u8>>,
    levels: Vec<Level>,
    /// Each pair is compared once, which ends cycles and keeps shared groups from multiplying the work.
    met: HashSet<Both<ObjectId>>,
}

impl Comparison<'_> {
    pub(super) fn walk(&self, left_out: &[Vec<u8>]) -> ControlFlow<()> {
        let mut excluded = Vec::new();
        for path in left_out.iter().map(|path| normal(path)) {
            excluded.extend(self.starts.iter().filter_map(|start| below(start, &path)).map(<[u8]>::to_vec));
            excluded.push(path);
        }
        let (path, levels, met) = Default::default();
        let mut walk = TreeComparison { comparison: self, path, excluded, levels, met };
        let [first, second] = [0, 1].map(|side| {
            let named = |error: Error| error.about(&self.sides[side].name);
            Member::at_start(&self.sides[side]).map_err(named)
        });
        match first.and_then(|first| Ok([first, second?])) {
            Ok(_) if walk.excluded.contains(&walk.path) => {}
            Ok(entries) => walk.compare(entries)?,
            Err(error) => self.findings.fail(&error),
        }
        while !walk.levels.is_empty() {
            walk.step()?;
        }
        Continue(())
    }
}

impl TreeComparison<'_> {
    /// Takes the next name in the innermost groups, or leaves them.
    fn step(&mut self) -> ControlFlow<()> {
        let Some(level) = self.levels.last_mut() else { return Continue(()) };
        let (comparison, groups) = (self.comparison, level.groups);
        self.path.truncate(level.path_length);
        let Some((name, targets)) = level.members.pop_first() else {
            self.levels.pop();
            // Something below these groups was excluded by path, so they are compared again if another path
            // reaches them.
            if self.excluded.iter().any(|excluded| below(&self.path, excluded).is_some()) {
                self.met.remove(&groups.map(|group| group.id));
            }
            return Continue(());
        };
        self.path.push(b'/');
        self.path.extend(&name);
        if self.excluded.contains(&self.path) {
            return Continue(());
        }
        let targets = match targets {
            [Some(first), Some(second)] => [first, second],
            [first, _] => {
                let side = usize::from(first.is_none());
                return comparison.findings.report(&self.path_in(side), Difference::OnlyIn(side));
            }
        };
        let entries = comparison.on_both(&self.subject(), |side| {
            let link = Link { name: name.clone(), target: targets[side].clone() };
            Member::of(&comparison.sides[side].snapshot, groups[side], link)
        });
        entries.map_or(Continue(()), |entries| self.compare(entries))
    }

    fn compare(&mut self, entries: Both<Member>) -> ControlFlow<()> {
        let (comparison, subject) = (self.comparison, self.subject());
        let objects = match entries {
            [Member::Object(first), Member::Object(second)] if first.kind == second.kind => [first, second],
            [first, second] if first == second => return Continue(()),
            _ => {
                return comparison
                    .findings
                    .report(&subject, Difference::Unlike(entries.map(Member::into_words)));
            }
        };
        let is_group = objects[0].kind == Kind::Group;
        let may_recur = is_group || objects.iter().any(|object| object.links > 1);
        if may_recur && !self.met.insert(objects.map(|object| object.id)) {
            return Continue(());
        }
        comparison.objects(&subject, objects)?;
        let list = |side: usize| comparison.sides[side].snapshot.links(objects[side].id);
        if is_group && let Some(links) = comparison.on_both(&subject, list) {
            let members =
                pair_by_name(links.map(|links| links.into_iter().map(|link| (link.name, link.target))));
            self.levels.push(Level { groups: objects, members, path_length: self.path.len() });
        }
        Continue(())
    }

    fn path_in(&self, side: usize) -> String {
        match &[self.comparison.prefix, &self.comparison.starts[side], &self.path].concat()[..] {
            [] => "/".into(),
            path => printable(path),
        }
    }

    fn subject(&self) -> String {
        if self.comparison.starts[0] == self.comparison.starts[1] {
            self.path_in(0)
        } else {
            format!("{} and {}", self.path_in(0), self.path_in(1))
        }
    }
}

impl Member {
    /// As in a shell, a link at the end of the path is followed only if a slash comes after it.
    fn at_start(Side { snapshot, object: path, .. }: &Side) -> Result<Self> {
        let absent = || Error::new(ErrorKind::NotFound, format!("there is no object {}", lossy(path)));
        let (parent, name) = path.split_at(memchr::memrchr(b'/', path).map_or(0, |slash| slash + 1));
        let parent = snapshot.resolve(&snapshot.root()?, parent)?.object;
        match name {
            b"" | b"." => Ok(Self::Object(parent)),
            _ if parent.kind != Kind::Group => Err(absent()),
            _ => Self::of(snapshot, parent, snapshot.link(parent.id, name)?.ok_or_else(absent)?),
        }
    }

    fn of(snapshot: &Snapshot, group: ObjectStat, link: Link) -> Result<Self> {
        Ok(match link.target {
            LinkTarget::Hard(_) => {
                Self::Object(snapshot.follow(&Found { object: group, path: Vec::new() }, &link)?.object)
            }
            LinkTarget::Soft(path) => Self::Soft(path),
            LinkTarget::External { file, path } => Self::External { file, path },
            LinkTarget::UserDefined(kind) => Self::UserDefined(kind),
        })
    }

    fn into_words(self) -> String {
        match self {
            Self::Object(ObjectStat { kind: Kind::Group, .. }) => "group".into(),
            Self::Object(ObjectStat { kind: Kind::Dataset, .. }) => "dataset".into(),
            Self::Object(ObjectStat { kind: Kind::Datatype, .. }) => "named datatype".into(),
            Self::Soft(path) => format!("soft link to {}", printable(&path)),
            Self::External { file, path } => {
                format!("external link to {}:{}", printable(&file), printable(&path))
            }
            Self::UserDefined(kind) => format!("user-defined link of kind {kind}"),
        }
    }
}

/// The path with one slash before each name, so that the root's is empty.
pub fn normal(path: &[u8]) -> Vec<u8> {
    components(path).flat_map(|name| [b"/", name].concat()).collect()
}

/// The rest of `path`, if it leads through `group`.
pub fn below<'a>(group: &[u8], path: &'a [u8]) -> Option<&'a [u8]> {
    path.strip_prefix(group).filter(|rest| rest.starts_with(b"/"))
}
