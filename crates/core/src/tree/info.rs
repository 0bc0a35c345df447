//! `X.info`: all that is known of an object, as JSON with one property on each line.

use std::sync::Arc;

use serde_json::{Map, Value, json};

use super::{EntryOps, File, ObjectIds, Provenance, Scope, views};
use crate::array::{Dataset, InMemory};
use crate::catalog::ObjectHandle;
use crate::conventions::{self, Axis};
use crate::view::{self, Content};
use crate::volume::Found;
use h5fs_base::error::{Error, Result, lossy};
use h5fs_base::geometry::element_count;
use h5fs_base::model::{Attribute, ByteOrder, Class, Datatype, Elements, Kind, Layout, Mapping};
use h5fs_codec as codec;

type Properties = Map<String, Value>;

/// An attribute with more elements or bytes than this is only described. `.attrs/` has its value.
const MAX_VALUE: usize = 64 << 10;

pub struct Info(pub Found);

impl EntryOps for Info {
    /// Conventions look at the object's neighbours.
    fn may_rest_on_anything(&self) -> bool {
        true
    }

    fn depends_on(&self) -> ObjectIds {
        [self.0.object.id].into()
    }
}

impl File for Info {
    fn open(&self, scope: Scope) -> Result<Arc<dyn Content>> {
        Ok(self.export(scope)?.0)
    }

    fn export(&self, scope: Scope) -> Result<(Arc<dyn Content>, Provenance)> {
        let (json, omission) = describe(scope, &self.0)?;
        Ok((Arc::new(json), Provenance { omission, ..Provenance::default() }))
    }
}

/// The JSON, and why it lacks a property if it does.
fn describe(scope: Scope, found: &Found) -> Result<(Vec<u8>, Option<Error>)> {
    let snapshot = scope.snapshot()?;
    let order = scope.style.views.order;
    let (id, mut info) = (found.object.id, Properties::new());
    let object = snapshot.object(id)?;
    let kind = match found.object.kind {
        Kind::Group => "group",
        Kind::Dataset => "dataset",
        Kind::Datatype => "datatype",
    };
    add(&mut info, json!({"kind": kind, "path": found.path_text()}));
    if !id.is_in_main_file() {
        add(&mut info, json!({"file": object.file().path().to_string_lossy()}));
    }
    let details = match found.object.kind {
        Kind::Group => object.link_count().map(|count| add(&mut info, json!({"members": count}))),
        Kind::Dataset => snapshot.dataset(id).and_then(|dataset| add_dataset(&mut info, &dataset, order)),
        Kind::Datatype => object.named_type().map(|(datatype, words)| {
            let array = InMemory { datatype, shape: vec![0], elements: Elements::default() };
            add(&mut info, json!({"dtype": view::dtype_text(&array, order), "hdf5_type": words}));
        }),
    };
    let readable = details.clone().and_then(|()| match found.object.kind {
        Kind::Dataset => snapshot.dataset(id)?.check_readable(),
        _ => Ok(()),
    });
    if readable.is_ok() {
        add_meaning(&mut info, scope, found);
    }
    let mut omission = details.err();
    let listed = attributes(&object, &mut omission).map(|all| add(&mut info, json!({"attributes": all})));
    if let Err(error) = readable.and(listed.clone()) {
        add(&mut info, json!({"error": error.to_string()}));
    }
    Ok((lay_out(&info).into(), omission.or(listed.err())))
}

fn add(info: &mut Properties, more: Value) {
    if let Value::Object(more) = more {
        info.extend(more);
    }
}

/// The convention that it follows, the names of its axes, and the endings that make views of it.
fn add_meaning(info: &mut Properties, scope: Scope, found: &Found) {
    let Ok(reader) = scope.reader() else { return };
    let object = reader.object(found.clone());
    let meaning = conventions::decode(&object);
    let names = |axes: Vec<Axis>| {
        axes.into_iter().map(|axis| Some(lossy(&axis.name?).into_owned())).collect::<Vec<_>>()
    };
    add(
        info,
        json!({
            "convention": meaning.as_ref().ok().and_then(|meaning| Some(meaning.as_ref()?.convention)),
            "dimensions": conventions::axes(&object).ok().flatten().map(names),
            "views": views::endings_of(scope, found, meaning.as_ref().is_ok_and(Option::is_some)),
        }),
    );
    if let Err(error) = meaning {
        add(info, json!({"convention_error": error.to_string()}));
    }
}

fn add_dataset(info: &mut Properties, dataset: &Arc<Dataset>, order: ByteOrder) -> Result<()> {
    dataset.flush()?;
    let (handle, array, space) = (dataset.handle(), dataset.array(), dataset.space());
    let (datatype, layout) = (array.datatype(), handle.layout());
    let filters = layout
        .filters()
        .iter()
        .map(|filter| json!({"id": filter.id, "name": codec::name(filter), "parameters": filter.parameters}));
    let size =
        (!datatype.is_variable()).then(|| element_count(array.shape()).saturating_mul(datatype.size as u64));
    let stored = handle.stored_size();
    let ratio =
        size.filter(|_| stored > 0).map(|size| (size as f64 / stored as f64 * 1000.0).round() / 1000.0);
    add(
        info,
        json!({
            "dtype": view::dtype_text(&*array, order),
            "shape": space.as_ref().map(|_| view::full_shape(&*array)),
            "maxshape": space.map(|space| space.maxshape),
            "hdf5_type": handle.describe_type()?,
            "layout": match layout {
                Layout::Compact => "compact",
                Layout::Contiguous => "contiguous",
                Layout::Chunked(_) => "chunked",
                Layout::External(_) => "external",
                Layout::Virtual => "virtual",
            },
            "chunks": layout.chunking().map(|chunking| &chunking.shape),
            "filters": filters.collect::<Vec<_>>(),
            "fill_value": handle.fill_value().ok().filter(|_| datatype.size <= MAX_VALUE).map(|fill| element(datatype, &fill)),
            "alloc_time": handle.allocation_time()?,
            "size": size,
            "stored_size": stored,
            "ratio": ratio,
        }),
    );
    let sources: Vec<Value> = match layout {
        Layout::Virtual => handle.mappings()?.iter().map(mapping).collect(),
        Layout::External(segments) => {
            let size = |size| Some(size).filter(|&size| size != u64::MAX);
            let parts = segments.iter();
            parts
                .map(|it| json!({"file": lossy(&it.file), "offset": it.offset, "size": size(it.size)}))
                .collect()
        }
        _ => return Ok(()),
    };
    add(info, json!({"sources": sources}));
    Ok(())
}

fn mapping(mapping: &Mapping) -> Value {
    json!({"file": lossy(&mapping.file), "dataset": lossy(&mapping.dataset), "from": mapping.source.to_json(), "to": mapping.target.to_json()})
}

fn element(datatype: &Datatype, elements: &Elements) -> Value {
    let mut text = Vec::new();
    view::write_json(datatype, &elements.bytes, &elements.heap, &mut text);
    serde_json::from_slice(&text).unwrap_or_default()
}

fn attributes(object: &ObjectHandle, omission: &mut Option<Error>) -> Result<Properties> {
    let mut value = |name: &[u8]| match object.attribute(name) {
        Ok(Some(Attribute { shape: Some(shape), elements, .. })) if elements.bytes.len() > MAX_VALUE => {
            json!({"shape": shape, "error": "too large to show here; read it under .attrs/"})
        }
        Ok(Some(Attribute { datatype, shape: Some(shape), elements })) if shape.is_empty() => {
            element(&datatype, &elements)
        }
        Ok(Some(Attribute { elements, shape: Some(_), .. })) if elements.bytes.is_empty() => json!([]),
        Ok(Some(Attribute { datatype, shape: Some(shape), elements })) => element(
            &Datatype { size: elements.bytes.len(), class: Class::Array { shape, base: datatype.into() } },
            &elements,
        ),
        Ok(_) => Value::Null,
        Err(error) => {
            omission.get_or_insert_with(|| error.clone().about(format_args!("attribute {}", lossy(name))));
            json!({"error": error.to_string()})
        }
    };
    Ok(object.attribute_names()?.iter().map(|name| (lossy(name).into_owned(), value(name))).collect())
}

/// Formats the properties as JSON. Attributes, filters and sources get a line each, but a shape stays on one.
fn lay_out(info: &Properties) -> String {
    let block = |open, lines: Vec<String>, close| format!("{open}\n    {}\n  {close}", lines.join(",\n    "));
    let property = |(key, value): (&String, &Value)| {
        let text = match value {
            Value::Object(members) if key == "attributes" && !members.is_empty() => {
                block('{', members.iter().map(|(name, it)| format!("{}: {it}", json!(name))).collect(), '}')
            }
            Value::Array(items) if items.first().is_some_and(Value::is_object) => {
                block('[', items.iter().map(Value::to_string).collect(), ']')
            }
            _ => value.to_string(),
        };
        format!("  {}: {text}", json!(key))
    };
    format!("{{\n{}\n}}\n", info.iter().map(property).collect::<Vec<_>>().join(",\n"))
}
