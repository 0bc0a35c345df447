//! HDF5's types and fill values as Zarr's. Those beyond numbers have the names that zarr-python gives them.

use std::collections::HashSet;
use std::ops::Range;

use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use serde_json::{Value, json};

use crate::array::mapped;
use crate::conventions::Shared;
use crate::view;
use h5fs_base::error::lossy;
use h5fs_base::geometry::element_count;
use h5fs_base::model::{ByteOrder, Class, Datatype, Endian, Heap, Padding, Swaps, TIME_UNITS};

/// The most fields that the array members of a record are spread over.
const MAX_FIELDS: usize = 4096;

/// The `data_type` of elements that are no array, if Zarr has one.
pub fn data_type(datatype: &Datatype) -> Option<Value> {
    let bits = 8 * datatype.size;
    let of_length = |name: &str| json!({"name": name, "configuration": {"length_bytes": datatype.size}});
    Some(match &datatype.class {
        Class::Integer { signed: true, .. } | Class::Enum { signed: true, .. } => format!("int{bits}").into(),
        Class::Integer { .. } | Class::Enum { .. } => format!("uint{bits}").into(),
        Class::Float { .. } if bits <= 64 => format!("float{bits}").into(),
        Class::Complex { .. } if bits <= 128 => format!("complex{bits}").into(),
        Class::Bool => "bool".into(),
        Class::VarText => "string".into(),
        _ if view::is_string(datatype) => of_length("null_terminated_bytes"),
        Class::Opaque { .. } => time_type(datatype).unwrap_or_else(|| of_length("raw_bytes")),
        Class::Compound(members) if !members.is_empty() && !datatype.is_variable() => {
            let mut fields = Vec::new();
            for member in members {
                add_fields(str::from_utf8(&member.name).ok()?.into(), &member.datatype, &mut fields)?;
            }
            let names: HashSet<_> = fields.iter().map(|field| &field.0).collect();
            (names.len() == fields.len())
                .then(|| json!({"name": "structured", "configuration": {"fields": fields}}))?
        }
        _ => return None,
    })
}

/// Zarr's records have no arrays, so each entry of one is a field of its own, named as in `.csv`.
fn add_fields(name: String, datatype: &Datatype, fields: &mut Vec<(String, Value)>) -> Option<()> {
    let (axes, base) = datatype.unfolded();
    let count = element_count(&axes);
    if !axes.is_empty() && count.saturating_add(fields.len() as u64) > MAX_FIELDS as u64 {
        return None;
    }
    let data_type = data_type(base)?;
    for n in 0..count {
        let index =
            (0..axes.len()).map(|axis| format!("[{}]", n / element_count(&axes[axis + 1..]) % axes[axis]));
        fields.push((name.clone() + &index.collect::<String>(), data_type.clone()));
    }
    Some(())
}

/// An element as JSON, which is how the store holds those that have no [`data_type`].
pub fn as_json(datatype: &Datatype, element: &[u8], heap: &Heap) -> Vec<u8> {
    let mut json = Vec::new();
    view::write_json(datatype, element, heap, &mut json);
    json
}

/// Whether all strings in an element are UTF-8.
pub fn is_unicode(datatype: &Datatype, element: &[u8], heap: &Heap) -> bool {
    let all =
        |base: &Datatype, items: &[u8]| items.chunks_exact(base.size).all(|it| is_unicode(base, it, heap));
    match &datatype.class {
        Class::Compound(members) => members.iter().all(|it| is_unicode(&it.datatype, it.of(element), heap)),
        Class::Array { base, .. } => all(base, element),
        Class::Sequence(base) => all(base, heap.get(element)),
        _ => view::string(datatype, element, heap).is_none_or(|text| str::from_utf8(text).is_ok()),
    }
}

/// h5py stores NumPy's times as opaque values, with a tag such as `<M8[10s]`.
fn time_type(datatype: &Datatype) -> Option<Value> {
    let Datatype { size: 8, class: Class::Opaque { numpy: Some(tag) } } = datatype else { return None };
    let tag = tag.strip_prefix(if Endian::HOST == Endian::Little { '<' } else { '>' })?;
    let (name, step) = match tag.strip_suffix(']')?.split_once('[')? {
        ("M8", step) => ("numpy.datetime64", step),
        ("m8", step) => ("numpy.timedelta64", step),
        _ => return None,
    };
    let (count, unit) = step.split_at(step.find(|it: char| !it.is_ascii_digit())?);
    let count = if count.is_empty() { 1 } else { count.parse::<i32>().ok().filter(|&count| count > 0)? };
    let configuration = json!({"unit": unit, "scale_factor": count});
    TIME_UNITS.contains(&unit).then(|| json!({"name": name, "configuration": configuration}))
}

/// The `fill_value` for an element whose type has a [`data_type`].
pub fn fill_value(datatype: &Datatype, element: &[u8], heap: &Heap) -> Value {
    match &datatype.class {
        Class::Integer { signed: true, .. } | Class::Enum { signed: true, .. } => {
            (view::integer(element, true) as i64).into()
        }
        Class::Integer { .. } | Class::Enum { .. } => (view::integer(element, false) as u64).into(),
        Class::Float { .. } => float(element),
        Class::Complex { .. } => element.chunks_exact(element.len() / 2).map(float).collect(),
        Class::Bool => (element[0] != 0).into(),
        Class::VarText => lossy(heap.get(element)).into(),
        _ if time_type(datatype).is_some() => (view::integer(element, true) as i64).into(),
        Class::Compound(_) => STANDARD
            .encode(leaves(datatype).into_iter().map(|leaf| &element[leaf]).collect::<Vec<_>>().concat())
            .into(),
        _ => STANDARD.encode(view::string(datatype, element, heap).unwrap_or(element)).into(),
    }
}

fn float(bytes: &[u8]) -> Value {
    match view::to_f64(bytes) {
        value if value.is_nan() => "NaN".into(),
        f64::INFINITY => "Infinity".into(),
        f64::NEG_INFINITY => "-Infinity".into(),
        value => value.into(),
    }
}

/// The parts of an element in the order of its members, with those that follow each other joined.
fn leaves(datatype: &Datatype) -> Vec<Range<usize>> {
    let mut leaves: Vec<Range<usize>> = Vec::new();
    datatype.for_each_leaf(0, &mut |offset, leaf| match leaves.last_mut() {
        Some(last) if last.end == offset => last.end += leaf.size,
        _ => leaves.push(offset..offset + leaf.size),
    });
    leaves
}

/// The bytes that an element takes in Zarr, whose records have no gaps.
pub fn packed_size(datatype: &Datatype) -> usize {
    leaves(datatype).iter().map(Range::len).sum()
}

fn is_packed(datatype: &Datatype) -> bool {
    matches!(&leaves(datatype)[..], [all] if all.len() == datatype.size)
}

/// The elements as Zarr lays them out. Their type is neither variable nor an array.
pub fn packed(array: Shared) -> Shared {
    let datatype = array.datatype().clone();
    if is_packed(&datatype) {
        return array;
    }
    let leaves = leaves(&datatype);
    let packed = Datatype { size: packed_size(&datatype), class: Class::Opaque { numpy: None } };
    mapped(array, packed, move |record, mut out, _| {
        for leaf in &leaves {
            out.split_off_mut(..leaf.len()).unwrap_or_default().copy_from_slice(&record.bytes[leaf.clone()]);
        }
        Ok(())
    })
}

/// The `endian` under which Zarr reads the stored bytes of these elements rightly, if there is one.
pub fn stored_endian(datatype: &Datatype) -> Option<Endian> {
    // Zarr would take for text the spaces that pad a string, or whatever lies after its terminator.
    let mut is_plain = is_packed(datatype) && !datatype.is_variable();
    datatype.for_each_leaf(0, &mut |_, leaf| {
        is_plain &= !matches!(
            (&leaf.class, leaf.size),
            (Class::Text { stored: Padding::Spaces }, _) | (Class::Text { stored: Padding::Terminated }, 2..)
        );
    });
    match datatype.class {
        _ if !is_plain => None,
        Class::Integer { stored, .. }
        | Class::Enum { stored, .. }
        | Class::Float { stored }
        | Class::Complex { stored } => Some(stored),
        // zarr-python reads the members of a record in the host's order, whatever `endian` says.
        _ => Swaps::new(datatype, ByteOrder::File).is_empty().then_some(Endian::HOST),
    }
}
