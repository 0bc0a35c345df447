//! Text: arrays of characters joined along their last axis, `_Encoding`, and fill values.

use std::sync::Arc;

use super::packing::no_fill_value;
use crate::array::{Array, Keep, mapped};
use crate::conventions::coded::masked_strings;
use crate::conventions::{Object, Shared, scales};
use crate::view::{self, ElemRef};
use h5fs_base::error::{Error, Result, lossy};
use h5fs_base::geometry::{Hyperslab, Span};
use h5fs_base::model::{Class, Datatype, Elements, Padding};

/// The most characters that are joined into a string, which any read of it holds whole.
const MAX_LEN: u64 = 256 << 20;

#[derive(Clone, Copy, PartialEq, Eq)]
enum Encoding {
    Utf8,
    Latin1,
}

/// What a variable's attributes say of its strings.
pub struct StringCoding {
    encoding: Option<Encoding>,
    /// The strings that mark a missing one.
    fills: Vec<Vec<u8>>,
}

impl StringCoding {
    pub fn of(variable: &Object, stored: &Datatype) -> Result<Self> {
        let mut encoding = None;
        if matches!(stored.class, Class::Text { .. })
            && let Some(name) = variable.text("_Encoding")?
        {
            let name = lossy(&name);
            encoding = Some(match &*name.to_ascii_lowercase().replace(['-', '_'], "") {
                "utf8" | "ascii" | "usascii" => Encoding::Utf8,
                "latin1" | "iso88591" => Encoding::Latin1,
                _ => return Err(Error::unsupported(format!("_Encoding is {name}, not UTF-8 or Latin-1"))),
            });
        }
        let mut fills = variable.texts("_FillValue")?.unwrap_or_default();
        fills.extend(variable.texts("missing_value")?.unwrap_or_default());
        Ok(Self { encoding, fills })
    }

    /// Appends the stored element for a string, or for a missing one, in place of the element `old`.
    pub fn pack(
        &self,
        text: Option<&[u8]>,
        old: Option<ElemRef>,
        stored: &Datatype,
        out: &mut Elements,
    ) -> Result<()> {
        let is_fill = |text: &[u8]| self.fills.iter().any(|fill| fill == text);
        let old = old.and_then(|old| view::string(old.datatype, old.bytes, old.heap));
        let text = match text {
            Some(text) if is_fill(text) && !text.is_empty() => {
                let text = lossy(text);
                return Err(Error::invalid(format!("{text:?} is the fill value, and would read as missing")));
            }
            Some(text) => text,
            None => old
                .filter(|old| is_fill(old))
                .or(self.fills.first().map(Vec::as_slice))
                .ok_or_else(no_fill_value)?,
        };
        if self.encoding != Some(Encoding::Latin1) {
            return view::push_string(text, stored, out);
        }
        let latin1: Option<Vec<u8>> = lossy(text).chars().map(|letter| letter.try_into().ok()).collect();
        let not_latin1 =
            || Error::invalid(format!("{:?} cannot be written in Latin-1", view::excerpt(lossy(text))));
        view::push_string(&latin1.ok_or_else(not_latin1)?, stored, out)
    }
}

/// Joins, re-encodes and masks the strings. Gives `stored` itself if there is nothing to do.
pub fn decode(variable: &Object, stored: Shared) -> Result<Shared> {
    let strings = joined(variable, stored)?;
    let StringCoding { encoding, fills } = StringCoding::of(variable, strings.datatype())?;
    let strings = encoding.map_or(strings.clone(), |encoding| unicode(strings, encoding));
    Ok(if fills.is_empty() { strings } else { masked_strings(strings, fills) })
}

/// An array of characters as one of strings, and any other as it is.
pub fn joined(variable: &Object, stored: Shared) -> Result<Shared> {
    Ok(if is_joined(variable, &stored)? { join(stored) } else { stored })
}

/// Whether characters are joined into strings. By xarray's rule they are if the last dimension has no
/// coordinate, and is used only as the last axis of arrays of characters.
fn is_joined(variable: &Object, stored: &Shared) -> Result<bool> {
    let is_character =
        |datatype: &Datatype| matches!(datatype, Datatype { size: 1, class: Class::Text { .. } });
    if !is_character(stored.datatype()) || stored.shape().last().is_none_or(|&length| length > MAX_LEN) {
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

impl Joined {
    fn characters_of(&self, strings: &Hyperslab) -> Hyperslab {
        strings.0.iter().copied().chain([Span::dense(0, self.length)]).collect()
    }
}

impl Array for Joined {
    fn datatype(&self) -> &Datatype {
        &self.datatype
    }

    fn shape(&self) -> &[u64] {
        self.characters.shape().split_last().map_or(&[], |(_, outer)| outer)
    }

    fn tiling(&self) -> Vec<u64> {
        self.characters.tiling()[..self.shape().len()].to_vec()
    }

    fn sources(&self, slab: &Hyperslab) -> Vec<(&dyn Array, Hyperslab)> {
        vec![(&*self.characters, self.characters_of(slab))]
    }

    fn read(&self, slab: &Hyperslab, out: &mut [u8], keep: Keep) -> Result<()> {
        if self.length == 0 {
            out.fill(0);
            return Ok(());
        }
        self.characters.read(&self.characters_of(slab), out, keep)
    }

    fn write(&self, slab: &Hyperslab, data: &[u8]) -> Result<()> {
        match self.length {
            0 if data.iter().all(|&byte| byte == 0) => Ok(()),
            0 => Err(Error::invalid("its strings have no room for a character")),
            _ => self.characters.write(&self.characters_of(slab), data),
        }
    }
}

/// Fixed strings as variable ones, which formats take for text rather than for bytes.
fn unicode(strings: Shared, encoding: Encoding) -> Shared {
    mapped(strings, Datatype::VAR_TEXT, move |it, out, heap| {
        let text = view::string(it.datatype, it.bytes, it.heap).unwrap_or_default();
        out.copy_from_slice(&match encoding {
            Encoding::Utf8 => heap.push(text),
            Encoding::Latin1 => {
                heap.push(text.iter().copied().map(char::from).collect::<String>().as_bytes())
            }
        });
        Ok(())
    })
}
