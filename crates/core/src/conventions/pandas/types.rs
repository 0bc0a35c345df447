//! From stored integers and bytes to what pandas says they are: times, periods and booleans.

use super::periods::Frequency;
use super::{unsupported, word};
use crate::array::{mapped, retyped};
use crate::conventions::coded::{nullable, text_type};
use crate::conventions::{Object, Shared, integer};
use h5fs_base::error::{Error, Result, lossy};
use h5fs_base::model::{Class, Datatype, Decoded, Heap, NOT_A_TIME, TimeUnit};

/// Python's ordinal of 1970-01-01.
const EPOCH_ORDINAL: i64 = 719_163;

/// Gives `stored` the type that `dtype` names, which is a dtype or the `kind` of an index. Not for strings.
pub fn typed(stored: Shared, dtype: &[u8], zone: Option<String>) -> Result<Shared> {
    let dtype = lossy(dtype);
    let (family, detail) = dtype.trim_end_matches(']').split_once('[').unwrap_or((&dtype, "ns"));
    let unit = || {
        let symbol = detail.split(',').next().unwrap_or_default();
        TimeUnit::from_symbol(symbol.as_bytes()).ok_or_else(|| unsupported(format_args!("the dtype {dtype}")))
    };
    let found = stored.datatype().clone();
    let datatype: Datatype = match family {
        "datetime64" => Decoded::Instant { unit: unit()?, zone }.into(),
        "timedelta64" => Decoded::Duration { unit: unit()? }.into(),
        "bool" => Datatype { size: 1, class: Class::Bool },
        "period" => return periods(stored, Frequency::named(detail)?, 0),
        "date" => return periods(stored, Frequency::Day, EPOCH_ORDINAL),
        "datetime" => return Err(unsupported("times in the writer's unknown local zone")),
        // To pandas, NaN is missing.
        _ if matches!(found.class, Class::Float { .. }) => return Ok(retyped(stored, nullable(found))),
        _ => return Ok(stored),
    };
    if found.size != datatype.size || !matches!(found.class, Class::Integer { .. } | Class::Bool) {
        return Err(Error::io(format!("values of the dtype {dtype} are stored as another type")));
    }
    Ok(retyped(stored, datatype))
}

/// Periods as pandas prints them. `epoch` is the stored number of the one that holds 1970-01-01.
pub fn periods(stored: Shared, frequency: Frequency, epoch: i64) -> Result<Shared> {
    if !matches!(stored.datatype().class, Class::Integer { .. }) {
        return Err(Error::io("periods or dates are not stored as integers"));
    }
    Ok(mapped(stored, text_type(true), move |number, out, heap| {
        let number =
            integer(number.datatype, number.bytes).map(|it| it as i64).filter(|&it| it != NOT_A_TIME);
        let text = number.map(|number| frequency.print(number.saturating_sub(epoch))).transpose()?;
        put_text(text.as_deref().map(str::as_bytes), out, heap);
        Ok(())
    }))
}

/// Fills a zeroed element of a [`text_type`], which has to be nullable if `text` is missing.
pub fn put_text(text: Option<&[u8]>, element: &mut [u8], heap: &mut Heap) {
    match text {
        Some(text) => element[..Heap::SLOT].copy_from_slice(&heap.push(text)),
        None => element[Heap::SLOT] = 1,
    }
}

/// The string that marks a missing one in an index: `nan`, unless pandas 3 names another. An empty one
/// means that there is none.
pub fn missing_in_index(object: &Object, attribute: impl AsRef<[u8]>) -> Result<Option<Vec<u8>>> {
    Ok(Some(word(object, attribute)?.unwrap_or_else(|| b"nan".into())).filter(|it| !it.is_empty()))
}
