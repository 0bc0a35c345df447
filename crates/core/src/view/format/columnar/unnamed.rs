//! An enum becomes a dictionary, which has to be known before its values are written. HDF5 allows values that have
//! no name, so one pass finds those, and each is named by its number, as in text. A large table opens without that
//! pass, and such a value then fails the read that meets it.

use std::collections::BTreeSet;
use std::ops::Range;

use crate::array::{Array, Keep};
use crate::view::select::for_each_tile;
use crate::view::value::{contains, integer};
use h5fs_base::cancel;
use h5fs_base::error::{Error, Result};
use h5fs_base::geometry::{Hyperslab, element_count};
use h5fs_base::model::{Class, Datatype, Decoded, Heap, Member};

/// The most bytes of a table that are searched.
const MAX_SEARCHED: u64 = 256 << 20;
/// The most values of one enum that have no name.
const MAX_UNNAMED: usize = 1 << 20;
/// The bytes that are searched at a time. Several usual chunks fit, to decode in parallel.
const TILE: u64 = 16 << 20;
/// The assumed size in bytes of a variable-length element.
const VARIABLE_WEIGHT: usize = 1024;

/// The values that each enum of a column takes and has no name for.
type Unnamed = Vec<(Datatype, BTreeSet<i128>)>;

/// Whether [`with_all_names`] reads the table.
pub fn is_searched(table: &dyn Array, members: &[Member]) -> bool {
    let enums = members.iter().map(|member| &member.datatype).filter(|datatype| has_enums(datatype));
    let Some(own) = enums.map(|datatype| datatype.size).reduce(|a, b| a + b) else { return false };
    let row = if table.column(0).is_some() { own } else { table.datatype().size };
    element_count(table.shape()).saturating_mul(row as u64) <= MAX_SEARCHED
}

fn has_enums(datatype: &Datatype) -> bool {
    contains(datatype, |class| matches!(class, Class::Enum { .. }))
}

/// The table's members, with a name for each value that their enums take.
pub fn with_all_names(table: &dyn Array, members: &[Member]) -> Result<Vec<Member>> {
    if !is_searched(table, members) {
        return Ok(members.to_vec());
    }
    let mut unnamed = vec![Unnamed::new(); members.len()];
    let searched = members.iter().zip(&mut unnamed).enumerate().filter(|(_, it)| has_enums(&it.0.datatype));
    if table.column(0).is_some() {
        for (column, found) in searched.filter_map(|(n, (_, found))| Some((table.column(n)?, found))) {
            let datatype = column.datatype();
            scan(&*column, |bytes, heap| {
                search(datatype, bytes, datatype.size, 0..datatype.size, heap, found)
            })?;
        }
    } else {
        let mut searched: Vec<_> = searched.map(|(_, it)| it).collect();
        scan(table, |bytes, heap| {
            searched.iter_mut().try_for_each(|(Member { offset, datatype, .. }, found)| {
                search(datatype, bytes, table.datatype().size, *offset..offset + datatype.size, heap, found)
            })
        })?;
    }
    let mut members = members.to_vec();
    members.iter_mut().zip(&unnamed).for_each(|(member, unnamed)| add_names(&mut member.datatype, unnamed));
    Ok(members)
}

fn scan(array: &dyn Array, mut visit: impl FnMut(&[u8], &Heap) -> Result<()>) -> Result<()> {
    let weight = array.datatype().size.max(if array.datatype().is_variable() { VARIABLE_WEIGHT } else { 1 });
    for_each_tile(&Hyperslab::whole(array.shape()), &array.tiling(), TILE / weight as u64, |tile| {
        cancel::check()?;
        let elements = array.elements(tile, Keep::All)?;
        visit(&elements.bytes, &elements.heap)
    })
}

/// Searches one part, of type `datatype`, of each record of `size` bytes.
fn search(
    datatype: &Datatype,
    records: &[u8],
    size: usize,
    part: Range<usize>,
    heap: &Heap,
    found: &mut Unnamed,
) -> Result<()> {
    let mut parts = records.chunks_exact(size).map(|record| &record[part.clone()]);
    let mut each = |base: &Datatype, items: &[u8]| search(base, items, base.size, 0..base.size, heap, found);
    match &datatype.class {
        Class::Array { base, .. } => parts.try_for_each(|items| each(base, items)),
        Class::Sequence(base) => parts.try_for_each(|slot| each(base, heap.get(slot))),
        Class::Decoded(Decoded::Nullable(base)) => {
            parts.filter(|it| it.last() == Some(&0)).try_for_each(|it| each(base, &it[..base.size]))
        }
        Class::Compound(members) => members.iter().filter(|it| has_enums(&it.datatype)).try_for_each(|it| {
            let start = part.start + it.offset;
            search(&it.datatype, records, size, start..start + it.datatype.size, heap, found)
        }),
        Class::Enum { signed, names, .. } => {
            let mut named: Vec<i128> = names.iter().map(|&(_, value)| value).collect();
            named.sort_unstable();
            let at = found.iter().position(|(known, _)| known == datatype).unwrap_or(found.len());
            found.extend((at == found.len()).then(|| (datatype.clone(), BTreeSet::new())));
            let unnamed = &mut found[at].1;
            unnamed
                .extend(parts.map(|it| integer(it, *signed)).filter(|it| named.binary_search(it).is_err()));
            if unnamed.len() > MAX_UNNAMED {
                return Err(Error::io(format!("an enum has more than {MAX_UNNAMED} values without a name")));
            }
            Ok(())
        }
        _ => Ok(()),
    }
}

fn add_names(datatype: &mut Datatype, unnamed: &Unnamed) {
    let values =
        unnamed.iter().find(|(known, _)| known == datatype).into_iter().flat_map(|(_, values)| values);
    match &mut datatype.class {
        Class::Compound(members) => members.iter_mut().for_each(|it| add_names(&mut it.datatype, unnamed)),
        Class::Array { base, .. } | Class::Sequence(base) | Class::Decoded(Decoded::Nullable(base)) => {
            add_names(base, unnamed)
        }
        Class::Enum { names, .. } => {
            let taken: BTreeSet<_> = names.iter().map(|(name, _)| name.clone()).collect();
            for &value in values {
                // A dictionary's entries have to differ, and another value may have this number as its name.
                let mut name = value.to_string().into_bytes();
                while taken.contains(&name) {
                    name.insert(0, b'#');
                }
                names.push((name, value));
            }
        }
        _ => {}
    }
}
