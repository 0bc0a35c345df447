//! Strings that pandas has encoded and stored at a fixed width.

use super::types::put_text;
use super::{unsupported, word};
use crate::array::Mapped;
use crate::conventions::coded::{masked_strings, text_type};
use crate::conventions::{Object, Shared};
use crate::view;
use h5fs_base::error::{Error, Result, lossy};
use h5fs_base::model::{Class, Datatype};

/// Fixed strings in the `encoding` of `group`, as UTF-8. One that equals `missing` is missing.
pub fn strings(stored: Shared, group: &Object, missing: Option<Vec<u8>>) -> Result<Shared> {
    let Datatype { size, class } = stored.datatype();
    if !matches!(class, Class::Text { .. }) {
        return Err(Error::io("strings are stored as another type"));
    }
    let name = word(group, "encoding")?.unwrap_or_else(|| b"utf-8".into());
    let name = lossy(&name);
    let is_latin = match name.to_lowercase().replace(['-', '_'], "").as_str() {
        "latin" | "latin1" | "l1" | "iso88591" => true,
        "ascii" | "utf8" => false,
        _ => return Err(unsupported(format_args!("strings in the encoding {name}"))),
    };
    let missing = missing.filter(|missing| lossy(missing).chars().count() <= *size);
    // The stored bytes can serve as the strings only if they are UTF-8.
    let fixed = (!is_latin).then(|| match &missing {
        Some(missing) => masked_strings(stored.clone(), vec![missing.clone()]),
        None => stored.clone(),
    });
    let text = Mapped::by_element(stored, text_type(missing.is_some()), move |it, out, heap| {
        let bytes = view::string(it.datatype, it.bytes, it.heap).unwrap_or_default();
        let text = if is_latin { bytes.iter().map(|&it| char::from(it)).collect() } else { lossy(bytes) };
        put_text(Some(text.as_bytes()).filter(|&text| Some(text) != missing.as_deref()), out, heap);
        Ok(())
    });
    Ok(text.offering_fixed_text(fixed).shared())
}
