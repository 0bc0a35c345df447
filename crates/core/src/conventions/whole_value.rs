//! An object's whole value as JSON: decoded, with references followed, and groups as objects of their members.
//!
//! An object that is met inside itself is shown as its path. One that is met again elsewhere is shown again, but
//! read only once. A member that h5fs declines to decode is `{"undecoded": PATH, "reason": CAUSE}`, so that the
//! others can still be read. Damage fails the whole.

use std::collections::HashMap;
use std::sync::Arc;

use serde_json::{Value, json};

use super::document::{Document, MAX_LEN, too_long};
use super::{CONVENTIONS, Object, Shared, decode, holds_more};
use crate::array::Keep;
use crate::view;
use crate::volume::ObjectId;
use h5fs_base::cancel;
use h5fs_base::error::{Error, ErrorKind, Result, lossy};
use h5fs_base::geometry::{Hyperslab, Span};
use h5fs_base::model::{Class, Datatype, Heap};

/// How deep objects may nest. `jq` takes 256 levels of JSON, and one object may need several.
const MAX_DEPTH: usize = 64;
/// The most links and references that one value follows.
const MAX_STEPS: u64 = 1 << 20;

/// The JSON, and the cause of its first undecoded member.
pub fn whole_json(object: &Object) -> Result<(Vec<u8>, Option<Error>)> {
    let (mut json, mut walk) = (Vec::new(), ValueWalk::default());
    walk.value(object)?.write(&mut json)?;
    json.push(b'\n');
    Ok((json, walk.omission))
}

/// An object and, for a dataset, the path by which it was reached. NeXus links one dataset into several groups, and
/// each says how to scale it.
type Identity = (ObjectId, Vec<Vec<u8>>);

fn identity(object: &Object) -> Identity {
    let path = match &object.link {
        _ if !object.is_dataset() => Vec::new(),
        Some(link) => [&link.group.path[..], std::slice::from_ref(&link.name)].concat(),
        None => object.found.path.clone(),
    };
    (object.id(), path)
}

/// A walk through the objects that make up one value. It detects cycles, and enforces the limits on depth,
/// steps and memory.
#[derive(Default)]
pub struct ValueWalk {
    /// The objects that the current one is inside, outermost first.
    ancestors: Vec<ObjectId>,
    /// The finished values, each with its depth of nesting.
    known: HashMap<Identity, (Arc<Document>, usize)>,
    /// The greatest depth reached inside the current object.
    deepest: usize,
    steps: u64,
    weight: u64,
    /// Set when the walk itself passes a limit. That fails the whole value, unlike a refusal of one member,
    /// though both are `Unsupported`.
    has_passed_limit: bool,
    omission: Option<Error>,
}

impl ValueWalk {
    /// Counts links or references that are about to be followed.
    pub fn take_steps(&mut self, count: u64) -> Result<()> {
        self.steps = self.steps.saturating_add(count);
        self.limit(self.steps <= MAX_STEPS, || {
            Error::unsupported(format!("one value is limited to {MAX_STEPS} members and references"))
        })
    }

    /// Counts bytes that stay in memory.
    pub fn charge(&mut self, bytes: u64) -> Result<()> {
        self.weight += bytes;
        self.limit(self.weight <= MAX_LEN, too_long)
    }

    /// Runs `visit` one level down.
    pub fn inside<T>(&mut self, object: &Object, visit: impl FnOnce(&mut Self) -> Result<T>) -> Result<T> {
        cancel::check()?;
        self.reach(self.ancestors.len() + 1)?;
        self.ancestors.push(object.id());
        let result = visit(self);
        self.ancestors.pop();
        result
    }

    /// The object's value, which `write` is asked for only the first time.
    pub fn once(
        &mut self,
        object: &Object,
        write: impl FnOnce(&mut Self, &mut Document) -> Result<()>,
    ) -> Result<Arc<Document>> {
        let mut document = Document::default();
        if self.ancestors.contains(&object.id()) {
            document.push_string(object.found.path_text().as_bytes());
            return Ok(Arc::new(document));
        }
        let identity = identity(object);
        if let Some((known, levels)) = self.known.get(&identity).cloned() {
            return self.reach(self.ancestors.len() + levels).map(|()| known);
        }
        let before = std::mem::take(&mut self.deepest);
        match self.inside(object, |walk| write(walk, &mut document)) {
            Err(error) if self.ancestors.is_empty() || self.has_passed_limit => return Err(error),
            Err(error) => document = self.undecoded(&object.found.path_text(), error)?,
            Ok(()) => {}
        }
        self.charge(document.weight())?;
        let document = Arc::new(document);
        self.known.insert(identity, (document.clone(), self.deepest - self.ancestors.len()));
        self.deepest = self.deepest.max(before);
        Ok(document)
    }

    fn reach(&mut self, depth: usize) -> Result<()> {
        self.deepest = self.deepest.max(depth);
        self.limit(depth <= MAX_DEPTH, || {
            Error::unsupported(format!("one value is limited to {MAX_DEPTH} levels of nesting"))
        })
    }

    fn limit(&mut self, is_kept: bool, error: impl FnOnce() -> Error) -> Result<()> {
        self.has_passed_limit |= !is_kept;
        if is_kept { Ok(()) } else { Err(error()) }
    }

    /// Any object's value, by whichever convention it follows.
    pub fn value(&mut self, object: &Object) -> Result<Arc<Document>> {
        let document = self.once(object, |walk, out| walk.write_object(object, out))?;
        self.limit(document.least() <= MAX_LEN, too_long).map(|()| document)
    }

    fn write_object(&mut self, object: &Object, out: &mut Document) -> Result<()> {
        for convention in CONVENTIONS {
            if convention.write_whole(object, self, out).map_err(|error| error.about(convention.name()))? {
                return Ok(());
            }
        }
        if object.is_group() && holds_more(object)? {
            return self.write_members(object, object.names()?, out);
        }
        let array = match decode(object)? {
            Some(meaning) => meaning.array,
            None if object.is_group() => return self.write_members(object, object.names()?, out),
            None if object.is_dataset() => object.array()?,
            None => return Err(Error::unsupported("a named datatype has no value")),
        };
        self.write_array(object, &array, Hyperslab::whole(array.shape()), out)
    }

    /// Named datatypes are left out, as they have no value.
    pub fn write_members(&mut self, group: &Object, names: Vec<Vec<u8>>, out: &mut Document) -> Result<()> {
        self.take_steps(names.len() as u64)?;
        let members = names.iter().map(|name| (name, (name, group.get(name)))).filter(|(_, (_, found))| {
            !matches!(found, Ok(Some(member)) if !member.is_group() && !member.is_dataset())
        });
        out.push_object(members, |out, (name, found)| {
            let nowhere = || Error::unsupported("the link leads nowhere");
            let path = || format!("{}/{}", group.found.path_text().trim_end_matches('/'), lossy(name));
            out.push_shared(match found.and_then(|found| found.ok_or_else(nowhere)) {
                Ok(member) => self.value(&member)?,
                Err(error) => Arc::new(self.undecoded(&path(), error)?),
            });
            Ok(())
        })
    }

    /// `holder` is any object of the file in which the array's references are to be followed.
    fn write_array(
        &mut self,
        holder: &Object,
        array: &Shared,
        slab: Hyperslab,
        out: &mut Document,
    ) -> Result<()> {
        let datatype = array.datatype();
        let shape = slab.shape();
        if !datatype.has_references() {
            return out.push_values(array, slab, &shape);
        }
        self.take_steps(slab.count())?;
        self.limit(slab.count().saturating_mul(datatype.size as u64) <= MAX_LEN, too_long)?;
        let elements = array.elements(&slab, Keep::Nothing)?;
        out.push_lists(&shape, |out, n| {
            let element = &elements.bytes[n * datatype.size..][..datatype.size];
            self.write_element(holder, datatype, element, &elements.heap, out)?;
            self.limit(out.least() <= MAX_LEN, too_long)
        })
    }

    fn write_element(
        &mut self,
        holder: &Object,
        datatype: &Datatype,
        element: &[u8],
        heap: &Heap,
        out: &mut Document,
    ) -> Result<()> {
        let (shape, base, items) = match &datatype.class {
            Class::Reference => return self.write_target(holder, heap.get(element), out),
            Class::Compound(members) if datatype.has_references() => {
                return out.push_object(members.iter().map(|it| (&it.name, it)), |out, member| {
                    self.write_element(holder, &member.datatype, member.of(element), heap, out)
                });
            }
            Class::Array { shape, base } if base.has_references() => (shape.clone(), base, element),
            Class::Sequence(base) if base.has_references() => {
                let items = heap.get(element);
                (vec![(items.len() / base.size) as u64], base, items)
            }
            _ => {
                let mut json = Vec::new();
                view::write_json(datatype, element, heap, &mut json);
                out.push(&json);
                return Ok(());
            }
        };
        self.take_steps((items.len() / base.size) as u64)?;
        out.push_lists(&shape, |out, n| {
            self.write_element(holder, base, &items[n * base.size..][..base.size], heap, out)
        })
    }

    /// A reference that leads nowhere, or out of the file, stays as `.json` shows it.
    fn write_target(&mut self, holder: &Object, description: &[u8], out: &mut Document) -> Result<()> {
        let described: Value = serde_json::from_slice(description).unwrap_or_default();
        let path = described.as_str().or(described["path"].as_str());
        let Some(target) = path.map(|path| holder.get(path)).transpose()?.flatten() else {
            out.push(described.to_string().as_bytes());
            return Ok(());
        };
        let selection = &described["selection"];
        let name = described["attribute"].as_str();
        if name.is_none() && (selection.is_null() || selection == "all") {
            out.push_shared(self.value(&target)?);
            return Ok(());
        }
        let array: Option<Shared> = match name {
            Some(name) => target.attribute(name)?.map(|value| Arc::new(value) as Shared),
            None => Some(in_stored_shape(&target)?),
        };
        let slabs = array.as_ref().and_then(|array| match name {
            Some(_) => Some(vec![Hyperslab::whole(array.shape())]),
            None => selected(selection, array.shape()),
        });
        let Some((array, slabs)) = array.zip(slabs).filter(|_| !self.ancestors.contains(&target.id())) else {
            out.push(description);
            return Ok(());
        };
        self.take_steps(slabs.len() as u64)?;
        let is_points = selection["points"].is_array();
        let lists = if slabs.len() == 1 && !is_points { vec![] } else { vec![slabs.len() as u64] };
        self.inside(&target, |walk| {
            out.push_lists(&lists, |out, n| {
                if is_points && !array.datatype().has_references() {
                    out.push_values(&array, slabs[n].clone(), &[])?;
                } else {
                    walk.write_array(&target, &array, slabs[n].clone(), out)?;
                }
                walk.limit(out.least() <= MAX_LEN, too_long)
            })
        })
    }

    /// The placeholder for a member that h5fs declines. Any other error is passed on.
    fn undecoded(&mut self, path: &str, error: Error) -> Result<Document> {
        if !matches!(error.kind(), ErrorKind::NotFound | ErrorKind::Unsupported | ErrorKind::LinkLoop) {
            return Err(error.about(path));
        }
        let mut document = Document::default();
        document.push(json!({"undecoded": path, "reason": error.to_string()}).to_string().as_bytes());
        self.omission.get_or_insert_with(|| Error::io(format!("{path} is not decoded: {error}")));
        Ok(document)
    }
}

/// The dataset's decoded values if they are laid out like the stored ones, and else the stored ones. A region
/// reference counts stored elements.
fn in_stored_shape(dataset: &Object) -> Result<Shared> {
    let stored = dataset.array()?;
    let decoded = dataset.decoded()?;
    let is_transposed = dataset.text("MATLAB_class")?.is_some();
    Ok(if decoded.shape() == stored.shape() && !is_transposed { decoded } else { stored })
}

/// The blocks or points of a region reference. `None` if it has neither, or reaches outside the dataset.
fn selected(selection: &Value, shape: &[u64]) -> Option<Vec<Hyperslab>> {
    let slab = |start: &Value, stop: Option<&Value>| {
        let span = |(axis, &extent): (usize, &u64)| {
            let start = start[axis].as_u64()?;
            let stop = stop.map_or(start.checked_add(1), |stop| stop[axis].as_u64())?;
            (start <= stop && stop <= extent).then(|| Span::dense(start, stop - start))
        };
        shape.iter().enumerate().map(span).collect::<Option<Hyperslab>>()
    };
    match selection["points"].as_array() {
        _ if selection == "none" => Some(Vec::new()),
        Some(points) => points.iter().map(|point| slab(point, None)).collect(),
        None => {
            selection["blocks"].as_array()?.iter().map(|it| slab(&it["start"], Some(&it["stop"]))).collect()
        }
    }
}
