//! NWB's and HDMF's DynamicTable, with all its subtypes: `id`, and then the columns that `colnames` lists.
//!
//! A column `x` is ragged if there is an `x_index`, which may have an `x_index_index` in turn. A column of rows
//! of another table holds their numbers. Each category of an aligned table is a column of records.

use std::sync::Arc;

use super::{series, type_of};
use crate::array::mapped;
use crate::conventions::ragged::ragged;
use crate::conventions::{Columns, Object, Shared, held, integer};
use h5fs_base::cancel;
use h5fs_base::error::{Error, Result, lossy};
use h5fs_base::model::{Class, Datatype, Decoded, Heap, Labels, Member, relocate};

/// The most levels of lists in a column. NWB itself uses two.
const MAX_DEPTH: usize = 8;

pub fn decode(group: &Object) -> Result<Shared> {
    let mut all = columns(group)?;
    for name in group.texts("categories")?.unwrap_or_default() {
        let category =
            group.table(columns(&group.require(&name)?)?).map_err(|error| error.about(lossy(&name)))?;
        all.push((name, category));
    }
    group.table(all)
}

fn columns(table: &Object) -> Result<Columns> {
    // A table without columns has an empty attribute of any type, which counts as no strings.
    let names = table.texts("colnames")?.ok_or_else(|| table.damaged("has no names in colnames"))?;
    let mut columns = vec![(b"id".to_vec(), table.require("id")?.array()?)];
    for name in names {
        cancel::check()?;
        let data = table.require(&name)?;
        // Some writers list the indexes too.
        if name != b"id" && !(name.ends_with(b"_index") && is_index(&data)?) {
            let column = column(table, &name, &data)?;
            columns.push((name, column));
        }
    }
    Ok(columns)
}

/// Whether a dataset is the index of a ragged column. Its name cannot tell, as an ordinary column may be
/// called `trial_index`.
fn is_index(dataset: &Object) -> Result<bool> {
    Ok(type_of(dataset)?.is_some_and(|name| name == b"VectorIndex") || dataset.has_attribute("target")?)
}

fn column(table: &Object, name: &[u8], data: &Object) -> Result<Shared> {
    let mut column = match series::scaling(data)? {
        _ if is_enum(data)? => categories(data)?,
        Some(scaling) => scaling.apply(data)?,
        None => with_paths(data.array()?),
    };
    let mut index_name = name.to_vec();
    for _ in 0..=MAX_DEPTH {
        index_name.extend(b"_index");
        match table.get(&index_name)? {
            Some(index) if is_index(&index)? => {
                column = ragged(column, index.array()?, index.found.path_text())?
            }
            _ => return Ok(column),
        }
    }
    Err(Error::unsupported(format!("column {} has more than {MAX_DEPTH} levels of lists", lossy(name))))
}

pub fn is_enum(dataset: &Object) -> Result<bool> {
    Ok(type_of(dataset)?.is_some_and(|name| name == b"EnumData"))
}

/// An EnumData holds positions in the dataset that its `elements` attribute refers to.
pub fn categories(codes: &Object) -> Result<Shared> {
    let path = codes.found.path_text();
    let elements = codes.attribute("elements")?.map(|reference| codes.follow(&reference)).transpose()?;
    let elements = elements.and_then(|mut targets| targets.pop()?);
    let elements = elements.ok_or_else(|| Error::io(format!("{path} refers to no elements")))?.array()?;
    let elements = held(&with_paths(elements))?;
    let labels = Labels { datatype: elements.datatype, elements: elements.elements, is_ordered: false };
    let count = labels.count();
    Ok(mapped(codes.array()?, Decoded::Category(Arc::new(labels)).into(), move |code, out, _| {
        let code = integer(code.datatype, code.bytes).filter(|code| (0..count as i128).contains(code));
        let code =
            code.ok_or_else(|| Error::io(format!("{path} has a code outside its {count} elements")))?;
        out.copy_from_slice(&(code as i32).to_ne_bytes());
        Ok(())
    }))
}

/// References as strings: the target's path, or nothing. One to a region keeps its description in JSON.
fn with_paths(array: Shared) -> Shared {
    let datatype = without_references(array.datatype());
    if datatype == *array.datatype() {
        return array;
    }
    mapped(array, datatype, move |source, element, heap| {
        element.copy_from_slice(source.bytes);
        source.datatype.for_each_leaf(0, &mut |offset, leaf| {
            let part = &mut element[offset..][..leaf.size];
            if leaf.class == Class::Reference {
                let description = source.heap.get(part);
                let slot = match serde_json::from_slice::<Option<String>>(description) {
                    Ok(path) => heap.push(path.unwrap_or_default().as_bytes()),
                    Err(_) => heap.push(description),
                };
                part[..Heap::SLOT].copy_from_slice(&slot);
            } else {
                relocate(leaf, part, source.heap, heap);
            }
        });
        Ok(())
    })
}

fn without_references(datatype: &Datatype) -> Datatype {
    let member =
        |member: &Member| Member { datatype: without_references(&member.datatype), ..member.clone() };
    let class = match &datatype.class {
        Class::Reference => Class::VarText,
        Class::Compound(members) => Class::Compound(members.iter().map(member).collect()),
        Class::Array { shape, base } => {
            Class::Array { shape: shape.clone(), base: without_references(base).into() }
        }
        class => class.clone(),
    };
    Datatype { size: datatype.size, class }
}
