//! Text: arrays of characters joined along their last axis, `_Encoding`, and strings that stand for missing ones.

use std::sync::Arc;

use super::leave_out;
use crate::array::{Array, Keep};
use crate::error::{Result, lossy};
use crate::geometry::{Hyperslab, Span};
use crate::meaning::{Object, Shared, mapped, scales};
use crate::model::{Class, Datatype, Decoded, Heap, Padding};
use crate::view;

/// The most characters that are joined into a string, which any read of it holds whole.
const LONGEST: u64 = 256 << 20;

/// Gives `stored` itself if there is nothing to do.
pub fn decode(variable: &Object, stored: Shared) -> Result<Shared> {
    let mut strings = if is_joined(variable, &stored)? { join(stored) } else { stored };
    if matches!(strings.datatype().class, Class::Text { .. })
        && let Some(encoding) = variable.text("_Encoding")?
    {
        match &*lossy(&encoding).to_ascii_lowercase().replace(['-', '_'], "") {
            "utf8" | "ascii" | "usascii" => strings = unicode(strings, |text, heap| heap.push(text)),
            "latin1" | "iso88591" => {
                strings = unicode(strings, |text, heap| {
                    heap.push(text.iter().copied().map(char::from).collect::<String>().as_bytes())
                });
            }
            _ => leave_out(variable, format_args!("_Encoding is {}, not UTF-8 or Latin-1", lossy(&encoding))),
        }
    }
    let mut fills = variable.texts("_FillValue")?.unwrap_or_default();
    fills.extend(variable.texts("missing_value")?.unwrap_or_default());
    Ok(if fills.is_empty() { strings } else { masked(strings, fills) })
}

/// xarray's rule: the last dimension has no coordinate, and only ever comes last in arrays of characters.
fn is_joined(variable: &Object, stored: &Shared) -> Result<bool> {
    let is_character =
        |datatype: &Datatype| matches!(datatype, Datatype { size: 1, class: Class::Text { .. } });
    if !is_character(stored.datatype()) || stored.shape().last().is_none_or(|&length| length > LONGEST) {
        return Ok(false);
    }
    let dimensions = scales::dimensions(variable)?.unwrap_or_default();
    let Some(scale) = dimensions.last().and_then(|last| last.scales.first()) else { return Ok(false) };
    Ok(scales::is_only_a_dimension(scale)?
        && scales::all_users(scale, |user| {
            user.shape.len() == user.axis + 1 && is_character(&user.datatype)
        })?)
}

fn join(characters: Shared) -> Shared {
    let length = characters.shape().last().copied().unwrap_or(0);
    let datatype = Datatype { size: length.max(1) as usize, class: Class::Text { stored: Padding::Nuls } };
    Arc::new(Joined { characters, length, datatype })
}

struct Joined {
    characters: Shared,
    length: u64,
    datatype: Datatype,
}

impl Array for Joined {
    fn datatype(&self) -> &Datatype {
        &self.datatype
    }

    fn shape(&self) -> &[u64] {
        self.characters.shape().split_last().map_or(&[], |(_, outer)| outer)
    }

    fn grain(&self) -> Vec<u64> {
        self.characters.grain()[..self.shape().len()].to_vec()
    }

    fn read(&self, slab: &Hyperslab, out: &mut [u8], keep: Keep) -> Result<()> {
        if self.length == 0 {
            out.fill(0);
            return Ok(());
        }
        self.characters.read(
            &slab.0.iter().copied().chain([Span::dense(0, self.length)]).collect(),
            out,
            keep,
        )
    }
}

/// Fixed strings as variable ones, which formats take for text rather than for bytes.
fn unicode(strings: Shared, store: fn(&[u8], &mut Heap) -> [u8; Heap::SLOT]) -> Shared {
    let datatype = strings.datatype().clone();
    mapped(strings, Datatype::VAR_TEXT, move |source, out, heap| {
        for (element, out) in source.bytes.chunks_exact(datatype.size).zip(out.as_chunks_mut().0) {
            *out = store(view::string(&datatype, element, &source.heap).unwrap_or_default(), heap);
        }
        Ok(())
    })
}

fn masked(strings: Shared, fills: Vec<Vec<u8>>) -> Shared {
    let base = strings.datatype().clone();
    mapped(strings, Decoded::Nullable(base.clone().into()).into(), move |source, out, heap| {
        for (element, out) in source.bytes.chunks_exact(base.size).zip(out.chunks_exact_mut(base.size + 1)) {
            let text = view::string(&base, element, &source.heap).unwrap_or_default();
            if fills.iter().any(|fill| fill == text) {
                out[base.size] = 1;
            } else if base.is_variable() {
                out[..Heap::SLOT].copy_from_slice(&heap.push(text));
            } else {
                out[..base.size].copy_from_slice(element);
            }
        }
        Ok(())
    })
}
