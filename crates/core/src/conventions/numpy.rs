//! NumPy's `datetime64` and `timedelta64`, which h5py stores as opaque bytes with a tag. Decoded, they are
//! times, and so ISO 8601 in text.

use super::{Convention, Object, Shared};
use crate::array::Mapped;
use h5fs_base::error::{Error, Result};
use h5fs_base::model::{Class, Datatype, Decoded, NOT_A_TIME};

pub struct NumpyTimes;

/// The time that a type is, and how many of its unit one stored count makes.
fn time_of(datatype: &Datatype) -> Option<(Decoded, i64)> {
    let Class::Opaque { numpy: Some(tag) } = &datatype.class else { return None };
    Decoded::of_numpy_time(tag).filter(|_| datatype.size == size_of::<i64>())
}

/// Changes the type's tagged times to decoded ones. Returns the offset of each in an element, with its factor.
fn decode_times(datatype: &mut Datatype, offset: usize) -> Vec<(usize, i64)> {
    if let Class::Compound(members) = &mut datatype.class {
        return members
            .iter_mut()
            .flat_map(|it| decode_times(&mut it.datatype, offset + it.offset))
            .collect();
    }
    let Some((decoded, factor)) = time_of(datatype) else { return Vec::new() };
    datatype.class = Class::Decoded(decoded);
    vec![(offset, factor)]
}

impl Convention for NumpyTimes {
    fn name(&self) -> &'static str {
        "NumPy"
    }

    fn decode(&self, object: &Object) -> Result<Option<Shared>> {
        if !object.is_dataset() {
            return Ok(None);
        }
        let stored = object.array()?;
        let mut datatype = stored.datatype().clone();
        let (factors, size) = (decode_times(&mut datatype, 0), datatype.size);
        if factors.is_empty() {
            return Ok(None);
        }
        let scaled = Mapped::in_place(stored, datatype, move |_, out| {
            for element in out.chunks_exact_mut(size) {
                for &(offset, factor) in &factors {
                    let time = &mut element[offset..][..size_of::<i64>()];
                    let count = match bytemuck::pod_read_unaligned(time) {
                        NOT_A_TIME => Some(NOT_A_TIME),
                        count => count.checked_mul(factor),
                    };
                    let count =
                        count.ok_or_else(|| Error::io("a time is too far off to count in seconds"))?;
                    time.copy_from_slice(&count.to_ne_bytes());
                }
            }
            Ok(())
        });
        Ok(Some(scaled.shared()))
    }
}
