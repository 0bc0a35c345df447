//! `X.frames/`: a file for each index of the first axis.

use std::sync::Arc;

use super::listing::looked_up;
use super::recipe::Step;
use super::{ArrayFile, Directory, Entry, EntryOps, Listing, ObjectIds, Recipe, Scope, views};
use crate::array::{Allocation, Array, Keep};
use crate::conventions::Shared;
use crate::view::{self, Format};
use h5fs_base::cancel;
use h5fs_base::error::Result;
use h5fs_base::geometry::Hyperslab;
use h5fs_base::model::{Class, Datatype};

/// The suffixes of the images that datasets hold as bytes, and how such an image starts.
const ENCODED: [(&str, &[u8]); 2] = [(".jpg", b"\xff\xd8\xff"), (".png", b"\x89PNG\r\n\x1a\n")];

pub struct Frames(pub Recipe);

impl Frames {
    fn frame(&self, name: &[u8]) -> Option<Recipe> {
        let digits = str::from_utf8(name).ok().filter(|_| name.iter().all(u8::is_ascii_digit))?;
        Some(self.0.clone().then(Step::Frame(digits.parse().ok()?)))
    }
}

/// The suffix of the image whose file a frame holds, as a list of bytes, a string or an opaque value.
fn encoded_suffix(frame: &dyn Array) -> Result<Option<&'static str>> {
    let is_byte =
        |datatype: &Datatype| matches!(datatype, Datatype { size: 1, class: Class::Integer { .. } });
    let start = match (&frame.datatype().class, frame.shape()) {
        (Class::Sequence(base), []) if is_byte(base) => {
            let list = frame.elements(&Hyperslab::default(), Keep::All)?;
            list.heap.get(&list.bytes).to_vec()
        }
        (Class::Text { .. } | Class::Opaque { .. }, []) => {
            frame.elements(&Hyperslab::default(), Keep::All)?.bytes
        }
        (_, [(8..)]) if is_byte(frame.datatype()) => {
            frame.elements(&Hyperslab::whole(&[8]), Keep::All)?.bytes
        }
        _ => return Ok(None),
    };
    Ok(ENCODED.iter().find(|(_, magic)| start.starts_with(magic)).map(|(suffix, _)| *suffix))
}

/// As [`encoded_suffix`], for a listing. That names a damaged frame too, and reading it gives the error.
fn listed_suffix(array: &Shared, index: u64) -> Result<Option<&'static str>> {
    encoded_suffix(&*view::frame(array.clone(), index)?).or_else(|_| cancel::check().map(|()| None))
}

impl EntryOps for Frames {
    fn depends_on(&self) -> ObjectIds {
        self.0.depends_on()
    }
}

impl Directory for Frames {
    fn lookup(&self, scope: Scope, name: &[u8]) -> Result<Entry> {
        let (stem, suffix) = name.split_at(memchr::memchr(b'.', name).unwrap_or(name.len()));
        let suffix = if suffix == b".jpeg" { b".jpg" } else { suffix };
        if let Some(mut recipe) =
            self.frame(stem).filter(|_| ENCODED.iter().any(|it| it.0.as_bytes() == suffix))
            && encoded_suffix(&*recipe.settle(scope)?)?.is_some_and(|own| own.as_bytes() == suffix)
        {
            return Ok(Entry::file(ArrayFile { recipe, format: Format::Raw }));
        }
        views::lookup_array(scope, name, |shown| Ok(self.frame(shown)))
    }

    fn least_size(&self, scope: Scope) -> Result<Option<u64>> {
        let array = self.0.array(scope)?;
        let whole = Hyperslab::whole(array.shape());
        let is_dense = whole.count() > 0 && array.allocation(&whole) == Allocation::Written;
        let element = if array.datatype().is_variable() { 1 } else { array.datatype().size as u64 };
        let data = if is_dense { whole.count().saturating_mul(element) } else { 0 };
        // Even an empty frame has a name.
        Ok(Some(data.max(view::frame_count(&*array).unwrap_or(0))))
    }

    fn list(self: Arc<Self>, scope: Scope) -> Result<Box<dyn Listing>> {
        let array = self.0.array(scope)?;
        let count = view::frame_count(&*array).unwrap_or(0);
        let are_images = count > 0 && view::is_image(&*view::frame(array.clone(), 0)?);
        // A list that was never written is empty, so the first says nothing of the others.
        let are_lists = matches!(array.datatype().class, Class::Sequence(_));
        let may_be_encoded = count > 0 && (are_lists || listed_suffix(&array, 0)?.is_some());
        let suffix = if are_images { ".tiff" } else { "" };
        Ok(Box::new(Numbers { frames: self, count, suffix, may_be_encoded }))
    }
}

struct Numbers {
    frames: Arc<Frames>,
    count: u64,
    suffix: &'static str,
    may_be_encoded: bool,
}

impl Listing for Numbers {
    fn count(&self) -> u64 {
        self.count
    }

    fn entries(&self, scope: Scope, n: u64) -> Result<Vec<(Vec<u8>, Entry)>> {
        let width = self.count.saturating_sub(1).to_string().len();
        let encoded =
            if self.may_be_encoded { listed_suffix(&self.frames.0.array(scope)?, n)? } else { None };
        looked_up(&*self.frames, scope, format!("{n:0width$}{}", encoded.unwrap_or(self.suffix)).into())
    }
}
