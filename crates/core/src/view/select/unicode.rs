//! Variable-length strings as NumPy's `<U`: UTF-32, padded to the longest string of each member.

use std::ptr;

use super::lowered::map_parts;
use crate::array::mapped;
use crate::view::text::Scan;
use crate::view::value::{leaves, order_mark};
use crate::view::{Shared, ViewContext};
use h5fs_base::error::{Error, Result, lossy};
use h5fs_base::model::{Class, Datatype, Endian};
use h5fs_base::sync::Mutex;

/// An element is held whole by any read of it.
const MAX_ELEMENT: usize = 256 << 20;

/// Reads the array, whose variable parts are all strings, to find their lengths.
pub fn with_fixed_strings(array: Shared, context: &ViewContext) -> Result<Shared> {
    let source = array.datatype();
    // The entries of an array member are one node of the type, and so get one width.
    let (mut nodes, mut slots) = (Vec::<&Datatype>::new(), Vec::new());
    source.for_each_leaf(0, &mut |offset, leaf| {
        if leaf.is_variable() {
            let known = nodes.iter().position(|&node| ptr::eq(node, leaf));
            slots.push((offset, known.unwrap_or(nodes.len())));
            nodes.extend(known.is_none().then_some(leaf));
        }
    });
    let longest = Mutex::new(vec![1; nodes.len()]);
    Scan::new(array.clone(), &context.engine).run(|_, run| {
        let (mut widths, mut weight) = (longest.lock().clone(), 0);
        for element in run.bytes.chunks_exact(source.size) {
            for &(offset, node) in &slots {
                let text = run.heap.get(&element[offset..]);
                weight += text.len() as u64;
                if text.len() > widths[node] {
                    widths[node] = widths[node].max(lossy(text).chars().count());
                }
            }
        }
        longest.lock().iter_mut().zip(widths).for_each(|(all, here)| *all = here.max(*all));
        Ok(weight)
    })?;

    let endian = context.order.of(Endian::HOST);
    let widths: Vec<_> = nodes.into_iter().zip(longest.into_inner()).collect();
    let datatype = widen(source, &widths, endian);
    if datatype.size > MAX_ELEMENT {
        return Err(Error::unsupported(format!(
            "one element would take more than {} MiB",
            MAX_ELEMENT >> 20
        )));
    }
    let pairs = leaves(source).into_iter().zip(leaves(&datatype));
    let copies: Vec<_> =
        pairs.map(|((from, old), (to, new))| (from, to..to + new.size, old.is_variable())).collect();
    Ok(mapped(array, datatype, move |element, out, _| {
        for (from, to, is_text) in &copies {
            let (from, to) = (&element.bytes[*from..], &mut out[to.clone()]);
            match is_text {
                true => encode(element.heap.get(from), endian, to)?,
                false => to.copy_from_slice(&from[..to.len()]),
            }
        }
        Ok(())
    }))
}

/// The type with each string at its width in characters, and with no padding.
fn widen(datatype: &Datatype, widths: &[(&Datatype, usize)], endian: Endian) -> Datatype {
    if let Some((_, width)) = widths.iter().find(|(node, _)| ptr::eq(*node, datatype)) {
        let numpy = Some(format!("{}U{width}", order_mark(endian)));
        return Datatype { size: 4 * width, class: Class::Opaque { numpy } };
    }
    map_parts(datatype, datatype.is_variable(), |part| widen(part, widths, endian))
}

fn encode(text: &[u8], endian: Endian, out: &mut [u8]) -> Result<()> {
    let mut units = out.as_chunks_mut::<4>().0.iter_mut();
    for character in lossy(text).chars().map(u32::from) {
        let unit = units.next().ok_or_else(|| Error::io("a string has grown since it was measured"))?;
        *unit = if endian == Endian::Big { character.to_be_bytes() } else { character.to_le_bytes() };
    }
    Ok(())
}
