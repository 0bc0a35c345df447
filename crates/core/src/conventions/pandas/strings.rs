//! Strings that pandas has encoded and stored at a fixed width.

use std::sync::Arc;

use super::types::{nullable_text, put_text};
use super::{unsupported, word};
use crate::array::{Array, Keep};
use crate::conventions::{Object, Shared, mapped};
use crate::view;
use h5fs_base::error::{Error, Result, lossy};
use h5fs_base::geometry::Hyperslab;
use h5fs_base::model::{Class, Datatype, Decoded, Elements};

/// Fixed strings in the `encoding` of `group`, as UTF-8. One that equals `missing` is missing.
pub fn strings(stored: Shared, group: &Object, missing: Option<Vec<u8>>) -> Result<Shared> {
    let source = stored.datatype().clone();
    if !matches!(source.class, Class::Text { .. }) {
        return Err(Error::io("strings are stored as another type"));
    }
    let name = word(group, "encoding")?.unwrap_or_else(|| b"utf-8".into());
    let name = lossy(&name);
    let is_latin = match name.to_lowercase().replace(['-', '_'], "").as_str() {
        "latin" | "latin1" | "l1" | "iso88591" => true,
        "ascii" | "utf8" => false,
        _ => return Err(unsupported(format_args!("strings in the encoding {name}"))),
    };
    let missing = missing.filter(|missing| lossy(missing).chars().count() <= source.size);
    let fixed = (!is_latin).then(|| flagged(stored.clone(), missing.clone()));
    let datatype = if missing.is_some() { nullable_text() } else { Datatype::VAR_TEXT };
    let size = datatype.size;
    let text = mapped(stored, datatype, move |stored, out, heap| {
        for (element, out) in stored.bytes.chunks_exact(source.size).zip(out.chunks_exact_mut(size)) {
            let bytes = view::string(&source, element, &stored.heap).unwrap_or_default();
            let text = if is_latin { bytes.iter().map(|&it| char::from(it)).collect() } else { lossy(bytes) };
            put_text(Some(text.as_bytes()).filter(|&text| Some(text) != missing.as_deref()), out, heap);
        }
        Ok(())
    });
    Ok(Arc::new(Strings { text, fixed }))
}

/// The stored strings, each followed by whether it is missing.
fn flagged(stored: Shared, missing: Option<Vec<u8>>) -> Shared {
    let Some(missing) = missing else { return stored };
    let base = stored.datatype().clone();
    mapped(stored, Decoded::Nullable(base.clone().into()).into(), move |stored, out, _| {
        for (element, out) in stored.bytes.chunks_exact(base.size).zip(out.chunks_exact_mut(base.size + 1)) {
            match view::string(&base, element, &stored.heap) == Some(&missing) {
                true => out[base.size] = 1,
                false => out[..base.size].copy_from_slice(element),
            }
        }
        Ok(())
    })
}

struct Strings {
    text: Shared,
    /// `None` if the stored bytes are not UTF-8.
    fixed: Option<Shared>,
}

impl Array for Strings {
    fn datatype(&self) -> &Datatype {
        self.text.datatype()
    }

    fn shape(&self) -> &[u64] {
        self.text.shape()
    }

    fn grain(&self) -> Vec<u64> {
        self.text.grain()
    }

    fn read(&self, slab: &Hyperslab, out: &mut [u8], keep: Keep) -> Result<()> {
        self.text.read(slab, out, keep)
    }

    fn elements(&self, slab: &Hyperslab, keep: Keep) -> Result<Elements> {
        self.text.elements(slab, keep)
    }

    fn with_fixed_text(&self) -> Option<Shared> {
        self.fixed.clone()
    }
}
