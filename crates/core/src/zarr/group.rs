//! A group as a Zarr group: which of its links become members, and under what names.

use std::collections::{BTreeMap, HashSet};
use std::sync::Arc;

use super::array::ZarrArray;
use super::attributes::{attributes, check_essential};
use super::dimensions::{Dimensions, Variable};
use super::{JsonObject, METADATA, ZarrNode};
use crate::conventions::{ObjReader, Object, leads_nowhere, scales};
use crate::volume::{Found, ObjectId};
use h5fs_base::cancel::{self, OnceCell};
use h5fs_base::error::{Error, ErrorKind, Result, lossy};
use h5fs_base::model::{Kind, Link, LinkTarget};

/// Consolidated metadata repeats the whole path of each member.
const MAX_DEPTH: usize = 256;
/// Linux's limit, in bytes.
const MAX_NAME: usize = 255;
/// The bytes of a name that its substitute keeps.
const KEPT: usize = 200;

#[derive(Default)]
pub struct Members {
    /// A damaged one is kept as an error, so that a copy of the store fails rather than silently lacks it.
    pub nodes: BTreeMap<String, Result<ZarrNode>>,
    /// The links that lead to nothing, or back to a group above, each as `NAME -> TARGET`.
    links: Vec<String>,
}

pub struct ZarrGroup {
    pub(super) found: Found,
    /// The groups above it in the store.
    ancestors: Vec<ObjectId>,
    first_phony: u64,
    members: OnceCell<Arc<Members>>,
}

/// A member, before the dimensions of the whole group are known.
enum Draft {
    Group(Found),
    Variable(Box<Variable>),
    /// No member, but a link to this path.
    Link(String),
}

impl ZarrGroup {
    pub(super) fn root(found: Found) -> Arc<Self> {
        Arc::new(Self { found, ancestors: Vec::new(), first_phony: 0, members: OnceCell::default() })
    }

    pub(super) fn is_root(&self) -> bool {
        self.ancestors.is_empty()
    }

    /// `consolidated` is the JSON object of the metadata of all below it.
    pub(super) fn metadata(
        &self,
        reader: &ObjReader,
        consolidated: Option<&[u8]>,
        omission: &mut Option<Error>,
    ) -> Result<Vec<u8>> {
        let mut attributes = attributes(&reader.object(self.found.clone()), None, omission)?;
        let members = self.members(reader)?;
        if !members.links.is_empty() {
            attributes.add("h5fs_links", &members.links[..]);
        }
        let mut json = JsonObject::new();
        json.add("zarr_format", 3);
        json.add("node_type", "group");
        json.add_text("attributes", &attributes.finish());
        if let Some(metadata) = consolidated {
            let mut inline = JsonObject::new();
            inline.add("kind", "inline");
            inline.add("must_understand", false);
            inline.add_text("metadata", metadata);
            json.add_text("consolidated_metadata", &inline.finish());
        }
        Ok(json.finish())
    }

    pub(super) fn members(&self, reader: &ObjReader) -> Result<Arc<Members>> {
        self.members.get_or_load_alone(|| self.read_members(reader).map(Arc::new)).cloned()
    }

    fn read_members(&self, reader: &ObjReader) -> Result<Members> {
        let mut dimensions = Dimensions::after(self.first_phony);
        let (mut drafts, mut members) = (Vec::new(), Members::default());
        for link in reader.snapshot.links(self.found.object.id)? {
            cancel::check()?;
            match self.draft(reader, &link, &mut dimensions) {
                Err(error) if cancel::caused(&error) => return Err(error),
                // With ENOENT, a reader would take the member for absent.
                Err(error) => drafts.push((link.name, Err(error.with_kind(ErrorKind::Io)))),
                Ok(draft) => drafts.extend(draft.map(|draft| (link.name, Ok(draft)))),
            }
        }
        for (_, draft) in &mut drafts {
            if let Ok(Draft::Variable(variable)) = draft {
                dimensions.check(variable);
            }
        }
        let real: HashSet<Vec<u8>> = drafts.iter().map(|(name, _)| name.clone()).collect();
        let mut groups = Vec::new();
        for (link, draft) in drafts {
            let name = self.member_name(&link, &real);
            match draft {
                Ok(Draft::Group(found)) => groups.push((name, found)),
                Ok(Draft::Variable(it)) => {
                    drop(members.nodes.insert(name, Ok(ZarrNode::Array(dimensions.name(*it).into()))))
                }
                Ok(Draft::Link(target)) => members.links.push(format!("{name} -> {target}")),
                Err(error) => drop(members.nodes.insert(name, Err(error))),
            }
        }
        for (name, found) in groups {
            let ancestors = [&self.ancestors[..], &[self.found.object.id]].concat();
            let group =
                Self { found, ancestors, first_phony: dimensions.next_phony, members: OnceCell::default() };
            members.nodes.insert(name, Ok(ZarrNode::Group(group.into())));
        }
        Ok(members)
    }

    /// `None` for what holds no values: a named type, or a dimension that has no variable.
    fn draft(&self, reader: &ObjReader, link: &Link, dimensions: &mut Dimensions) -> Result<Option<Draft>> {
        let found = match (reader.snapshot.follow(&self.found, link), &link.target) {
            (Err(_), LinkTarget::Soft(path)) if leads_nowhere(reader.snapshot, &self.found, link) => {
                return Ok(Some(Draft::Link(lossy(path).into())));
            }
            (found, _) => found?,
        };
        let id = found.object.id;
        let up =
            [self.found.object.id].iter().chain(self.ancestors.iter().rev()).position(|&above| above == id);
        match found.object.kind {
            Kind::Datatype => Ok(None),
            Kind::Group if up.is_some() => Ok(Some(Draft::Link(
                up.filter(|&up| up > 0).map_or(".".into(), |up| vec![".."; up].join("/")),
            ))),
            Kind::Group if self.ancestors.len() >= MAX_DEPTH => {
                Err(Error::io(format!("it is more than {MAX_DEPTH} groups deep")))
            }
            Kind::Group => Ok(Some(Draft::Group(found))),
            Kind::Dataset => {
                let dataset = reader.object(found);
                // This fetches all its attributes at once, so the checks below need no call to a worker.
                dataset.attribute_names()?;
                check_essential(&dataset)?;
                if matches!(link.target, LinkTarget::Hard(_)) && scales::is_scale(&dataset)? {
                    declare(&dataset, dimensions)?;
                }
                if scales::is_only_a_dimension(&dataset)? {
                    return Ok(None);
                }
                let variable = Variable { array: ZarrArray::of(&dataset)?, axes: axis_names(&dataset)? };
                if variable.array.shape.is_empty() {
                    dimensions.forbid(node_name(&link.name));
                }
                Ok(Some(Draft::Variable(variable.into())))
            }
        }
    }

    /// A member's name in the store. `real` are the names of all links that become members.
    fn member_name(&self, link: &[u8], real: &HashSet<Vec<u8>>) -> String {
        let wanted = Some(scales::netcdf_name(link)).filter(|name| !real.contains(*name)).unwrap_or(link);
        let mut name = node_name(wanted);
        if name.as_bytes() != wanted {
            while real.contains(name.as_bytes()) {
                name.push('~');
            }
            let path = format!("{}/{}", self.found.path_text().trim_end_matches('/'), lossy(link));
            log::warn!("{path}: it is {name} in .zarr, as Zarr cannot hold its name");
        }
        name
    }
}

fn declare(scale: &Object, dimensions: &mut Dimensions) -> Result<()> {
    let unlimited = scales::unlimited_length(scale)?;
    if let Some(length) = unlimited.or(scale.array()?.shape().first().copied()) {
        dimensions.declare(node_name(scales::variable_name(scale)), length, unlimited.is_some());
    }
    Ok(())
}

/// A scale's name comes before a label, since xarray finds a coordinate by the name of its axis.
fn axis_names(dataset: &Object) -> Result<Vec<Option<String>>> {
    let name = |dimension: scales::Dimension| match dimension.scales.first() {
        Some(scale) => Some(node_name(scales::variable_name(scale))),
        None => dimension.label.map(|label| lossy(&label).into_owned()),
    };
    Ok(scales::dimensions(dataset)?.unwrap_or_default().into_iter().map(name).collect())
}

/// The name itself, or else a substitute: its start, `~` and its CRC-32. zarr-python takes `\` for `/`.
pub(super) fn node_name(name: &[u8]) -> String {
    let is_fit = |text: &&str| {
        !matches!(*text, "" | "." | ".." | METADATA) && !text.contains(['/', '\\']) && text.len() <= MAX_NAME
    };
    str::from_utf8(name).ok().filter(is_fit).map(str::to_owned).unwrap_or_else(|| {
        let text = lossy(name).replace(['/', '\\', char::REPLACEMENT_CHARACTER], "_");
        let end = (0..=KEPT).rfind(|&end| text.is_char_boundary(end)).unwrap_or(0);
        format!("{}~{:08x}", &text[..end], crc32fast::hash(name))
    })
}
