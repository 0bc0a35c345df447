//! The value of an element of a [`Decoded`] type.

use super::to_f64;
use crate::array::ElemRef;
use h5fs_base::model::{Class, Datatype, Decoded, Heap, NOT_A_TIME};

/// `None` for a missing value. A category gives its label, a nullable value its base, and any other itself.
pub fn present<'a>(datatype: &'a Datatype, bytes: &'a [u8], heap: &'a Heap) -> Option<ElemRef<'a>> {
    let itself = ElemRef { datatype, bytes, heap };
    let Class::Decoded(decoded) = &datatype.class else { return Some(itself) };
    match decoded {
        Decoded::Instant { .. } | Decoded::Duration { .. } => {
            (bytemuck::pod_read_unaligned::<i64>(bytes) != NOT_A_TIME).then_some(itself)
        }
        Decoded::Category(labels) => {
            present(&labels.datatype, labels.get(bytemuck::pod_read_unaligned(bytes))?, &labels.elements.heap)
        }
        Decoded::Nullable(base) => {
            let is_missing = bytes.get(base.size).map_or_else(|| to_f64(bytes).is_nan(), |&flag| flag != 0);
            if is_missing { None } else { present(base, &bytes[..base.size], heap) }
        }
    }
}
