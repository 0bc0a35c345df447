//! Cells and structs, whose elements may each be any value.
//!
//! Elements that are all alike make an ordinary array. Otherwise each is the JSON of its value.

use std::sync::Arc;

use super::value::{MatKind, MatValue, targets};
use super::{array, empty, list_shape, numbers, write};
use crate::array::{InMemory, Mapped};
use crate::conventions::document::{Document, MAX_LEN, too_long};
use crate::conventions::whole_value::ValueWalk;
use crate::conventions::{Object, Shared, held};
use h5fs_base::cancel;
use h5fs_base::error::{Result, lossy};
use h5fs_base::geometry::element_count;
use h5fs_base::model::{Class, Datatype, Elements, Heap, relocate};

/// The classes of which a 1×1 value is one plain element.
const PLAIN_CLASSES: [&str; 4] = ["string", "datetime", "duration", "categorical"];

pub fn cells(cell: &MatValue, walk: &mut ValueWalk) -> Result<Shared> {
    let (shape, items) = cell.items(walk)?;
    let strings = alike(cell, &items, &shape, walk, |item| item.kind == MatKind::Char)?;
    strings.map_or_else(|| mixed(cell, &items, shape, walk), Ok)
}

pub fn write_cells(cell: &MatValue, walk: &mut ValueWalk, out: &mut Document) -> Result<()> {
    let (shape, items) = cell.items(walk)?;
    out.push_lists(&list_shape(&shape), |out, n| {
        document(cell, &items[n], walk).map(|it| out.push_shared(it))
    })
}

/// A row or a column of structs is a table.
pub fn structs(value: &MatValue, walk: &mut ValueWalk) -> Result<Shared> {
    let structs = Structs::of(value, walk)?;
    let shape = list_shape(&structs.shape);
    if shape.len() > 1 || structs.fields.is_empty() {
        let documents = (0..element_count(&shape) as usize).map(|n| {
            let mut document = Document::default();
            structs.write(n, walk, &mut document).map(|()| Arc::new(document))
        });
        return Ok(as_json(documents.collect::<Result<_>>()?, shape));
    }
    let columns = structs.fields.iter().map(|(name, items)| Ok((name.clone(), column(value, items, walk)?)));
    value.node.table(columns.collect::<Result<_>>()?)
}

pub fn write_structs(value: &MatValue, walk: &mut ValueWalk, out: &mut Document) -> Result<()> {
    let structs = Structs::of(value, walk)?;
    let shape = if structs.shape == [1, 1] { Vec::new() } else { list_shape(&structs.shape) };
    out.push_lists(&shape, |out, n| structs.write(n, walk, out))
}

/// An element for each of the values that `holder` has at `items`.
pub fn column<'a>(holder: &MatValue<'a>, items: &[Object<'a>], walk: &mut ValueWalk) -> Result<Shared> {
    let shape = vec![items.len() as u64];
    let is_plain = |item: &MatValue| match item.kind {
        MatKind::Object => item.object().is_ok_and(|object| PLAIN_CLASSES.contains(&&object.class[..])),
        kind => matches!(kind, MatKind::Numbers | MatKind::Char),
    };
    if items.is_empty() {
        return Ok(empty(numbers::DOUBLE, shape));
    }
    alike(holder, items, &shape, walk, is_plain)?.map_or_else(|| mixed(holder, items, shape, walk), Ok)
}

pub fn mixed<'a>(
    holder: &MatValue<'a>,
    items: &[Object<'a>],
    shape: Vec<u64>,
    walk: &mut ValueWalk,
) -> Result<Shared> {
    let documents = items.iter().map(|item| document(holder, item, walk));
    Ok(as_json(documents.collect::<Result<_>>()?, shape))
}

/// The JSON of one of the values that `holder` refers to.
pub fn document<'a>(holder: &MatValue<'a>, item: &Object<'a>, walk: &mut ValueWalk) -> Result<Arc<Document>> {
    walk.once(item, |walk, out| write(&holder.inner(item)?, walk, out))
}

/// `None` unless each item is wanted, and is one element of the same type as the others.
fn alike<'a>(
    holder: &MatValue<'a>,
    items: &[Object<'a>],
    shape: &[u64],
    walk: &mut ValueWalk,
    is_wanted: impl Fn(&MatValue) -> bool,
) -> Result<Option<Shared>> {
    let mut all =
        InMemory { datatype: Datatype::VAR_TEXT, shape: shape.into(), elements: Elements::default() };
    for (n, item) in items.iter().enumerate() {
        cancel::check()?;
        let item = holder.inner(item)?;
        let one = match is_wanted(&item).then(|| array(&item, walk)) {
            Some(Err(error)) if !error.is_absent() => return Err(error),
            Some(Ok(one)) if element_count(one.shape()) == 1 => one,
            _ => return Ok(None),
        };
        if n == 0 {
            all.datatype = one.datatype().clone();
        } else if all.datatype != *one.datatype() {
            return Ok(None);
        }
        let Elements { mut bytes, heap } = held(&one)?.elements;
        let heap_len = if all.datatype.is_variable() { heap.get(&bytes).len() } else { 0 };
        walk.charge((bytes.len() + heap_len) as u64)?;
        relocate(&all.datatype, &mut bytes, &heap, &mut all.elements.heap);
        all.elements.bytes.extend(bytes);
    }
    Ok(Some(Arc::new(all)))
}

/// An array of JSON strings. Each is written only when it is read, so that reading one cell of many is cheap.
fn as_json(documents: Vec<Arc<Document>>, shape: Vec<u64>) -> Shared {
    let positions: Vec<u8> = (0..documents.len()).flat_map(usize::to_ne_bytes).collect();
    let datatype = Datatype { size: size_of::<usize>(), ..Datatype::BYTE };
    let positions = InMemory::shared(datatype, &shape, positions.into());
    let datatype = Datatype { size: Heap::SLOT, class: Class::Reference };
    Mapped::by_run(positions, datatype, move |positions, _, out, heap| {
        let wanted = || positions.as_chunks().0.iter().map(|&n| &documents[usize::from_ne_bytes(n)]);
        if wanted().fold(0, |sum: u64, document| sum.saturating_add(document.least())) > MAX_LEN {
            return Err(too_long());
        }
        let mut json = Vec::new();
        for (document, slot) in wanted().zip(out.chunks_exact_mut(Heap::SLOT)) {
            let start = json.len();
            document.write(&mut json)?;
            slot.copy_from_slice(&heap.push(&json[start..]));
        }
        Ok(())
    })
    .shared()
}

/// A struct array of any size, 1×1 included.
struct Structs<'v, 'a> {
    value: &'v MatValue<'a>,
    shape: Vec<u64>,
    /// Each field's name, and its values in C order.
    fields: Vec<(Vec<u8>, Vec<Object<'a>>)>,
}

impl<'v, 'a> Structs<'v, 'a> {
    fn of(value: &'v MatValue<'a>, walk: &mut ValueWalk) -> Result<Self> {
        if let Some(shape) = value.empty_shape.clone() {
            walk.take_steps(element_count(&shape))?;
            let names = if shape.contains(&0) { value.field_names()? } else { Vec::new() };
            let fields = names.into_iter().map(|name| (name, Vec::new())).collect();
            return Ok(Self { value, shape, fields });
        }
        let mut structs = Self { value, shape: vec![1, 1], fields: Vec::new() };
        let is_one = value.is_one_struct()?;
        for (name, node) in value.fields(walk)? {
            let (shape, items) = if is_one { (vec![1, 1], vec![node]) } else { targets(&node, walk)? };
            if !structs.fields.is_empty() && shape != structs.shape {
                let (name, others) = (lossy(&name), &structs.shape);
                return Err(
                    value.damaged(format!("has the size {others:?}, but its field {name} has {shape:?}"))
                );
            }
            structs.shape = shape;
            structs.fields.push((name, items));
        }
        Ok(structs)
    }

    fn write(&self, n: usize, walk: &mut ValueWalk, out: &mut Document) -> Result<()> {
        let members = self.fields.iter().map(|(name, items)| (name, &items[n]));
        out.push_object(members, |out, item| document(self.value, item, walk).map(|it| out.push_shared(it)))
    }
}
