//! Moving elements from one heap to another.

use super::{Class, Datatype, Heap};

/// Copies the variable-length data of `elements` from one heap to another, and points their slots at the
/// copies.
pub fn relocate(datatype: &Datatype, elements: &mut [u8], from: &Heap, to: &mut Heap) {
    for element in elements.chunks_exact_mut(datatype.size) {
        datatype.for_each_leaf(0, &mut |offset, leaf| {
            let part = &mut element[offset..];
            let slot = match &leaf.class {
                Class::Sequence(base) if base.is_variable() => {
                    let mut inner = from.get(part).to_vec();
                    relocate(base, &mut inner, from, to);
                    to.push(&inner)
                }
                _ if leaf.is_variable() => to.push(from.get(part)),
                _ => return,
            };
            part[..Heap::SLOT].copy_from_slice(&slot);
        });
    }
}
