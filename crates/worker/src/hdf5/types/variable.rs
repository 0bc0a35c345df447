//! Between the library's pointers to variable-length data and the slots of a [`Heap`].

use std::slice;
use std::sync::Arc;

use super::references;
use crate::hdf5::H5File;
use crate::hdf5::call::{bytes_of, c_string};
use h5fs_base::error::{Error, Result};
use h5fs_base::model::{Class, Conversion, Datatype, Elements, Heap};

/// `hvl_t` is a count and then a pointer.
const WORD: usize = size_of::<usize>();

fn variable_parts(datatype: &Datatype) -> Vec<(usize, &Datatype)> {
    let mut parts = Vec::new();
    datatype.for_each_leaf(0, &mut |offset, leaf| parts.extend(leaf.is_variable().then_some((offset, leaf))));
    parts
}

fn word(bytes: &[u8]) -> usize {
    bytes.first_chunk().map_or(0, |word| usize::from_ne_bytes(*word))
}

/// Copies elements and all that they point to.
///
/// # Safety
/// `raw` holds elements of `datatype` as the library filled them in, or zeros.
pub unsafe fn gather(file: &Arc<H5File>, datatype: &Datatype, raw: &[u8]) -> Result<Elements> {
    let mut elements = Elements::from(raw.to_vec());
    // SAFETY: as the caller promises.
    unsafe { replace_pointers(file, datatype, &mut elements.bytes, &mut elements.heap) }.map(|()| elements)
}

unsafe fn replace_pointers(
    file: &Arc<H5File>,
    datatype: &Datatype,
    elements: &mut [u8],
    heap: &mut Heap,
) -> Result<()> {
    for (offset, leaf) in variable_parts(datatype) {
        let sequence = match &leaf.class {
            Class::Sequence(base) => Some((base, Conversion::new(base))),
            _ => None,
        };
        for element in elements.chunks_exact_mut(datatype.size) {
            let part = &mut element[offset..offset + leaf.size];
            let slot = match (&leaf.class, &sequence) {
                // SAFETY: the part is null or points to a C string.
                (Class::VarText, _) => heap.push(unsafe { bytes_of(word(part) as *const _) }),
                (_, Some(_)) if word(part) == 0 || word(&part[WORD..]) == 0 => heap.push(&[]),
                // SAFETY: the part counts the elements of `base` that it points to.
                (_, Some((base, conversion))) => unsafe {
                    let mut items =
                        slice::from_raw_parts(word(&part[WORD..]) as *const u8, word(part) * base.size)
                            .to_vec();
                    replace_pointers(file, base, &mut items, heap)?;
                    conversion.after_reading(&mut items);
                    heap.push(&items)
                },
                // SAFETY: the part is a reference.
                _ => heap.push(unsafe { references::describe(file, part) }?.to_string().as_bytes()),
            };
            part.fill(0);
            part[..Heap::SLOT].copy_from_slice(&slot);
        }
    }
    Ok(())
}

/// Replaces slots with pointers, to memory that `pointees` keeps alive.
pub fn scatter(
    datatype: &Datatype,
    elements: &mut [u8],
    heap: &Heap,
    pointees: &mut Vec<Vec<u8>>,
) -> Result<()> {
    for (offset, leaf) in variable_parts(datatype) {
        for element in elements.chunks_exact_mut(datatype.size) {
            let part = &mut element[offset..offset + leaf.size];
            let data = match &leaf.class {
                Class::VarText => c_string(heap.get(part))?.into_bytes_with_nul(),
                Class::Sequence(base) => {
                    let mut items = heap.get(part).to_vec();
                    Conversion::new(base).before_writing(&mut items);
                    scatter(base, &mut items, heap, pointees)?;
                    part[..WORD].copy_from_slice(&(items.len() / base.size).to_ne_bytes());
                    items
                }
                _ => return Err(Error::refused("references cannot be written")),
            };
            part[leaf.size - WORD..].copy_from_slice(&(data.as_ptr() as usize).to_ne_bytes());
            pointees.push(data);
        }
    }
    Ok(())
}
