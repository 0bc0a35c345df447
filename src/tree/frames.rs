//! `X.frames/`: a file for each index of the first axis.

use std::sync::Arc;

use super::listing::looked_up;
use super::recipe::Step;
use super::{Directory, Entry, Item, Listing, Objects, Recipe, Scope, views};
use crate::array::Allocation;
use crate::error::Result;
use crate::geometry::Hyperslab;
use crate::view;

pub struct Frames(pub Recipe);

impl Item for Frames {
    fn depends_on(&self) -> Objects {
        self.0.depends_on()
    }
}

impl Directory for Frames {
    fn lookup(&self, scope: Scope, name: &[u8]) -> Result<Entry> {
        views::lookup_array(scope, name, |shown| {
            let digits = str::from_utf8(shown).ok().filter(|_| shown.iter().all(u8::is_ascii_digit));
            Ok(digits
                .and_then(|digits| digits.parse().ok())
                .map(|index| self.0.clone().then(Step::Frame(index))))
        })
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
        let are_images = count > 0 && view::is_image(&*view::frame(array, 0)?);
        Ok(Box::new(Numbers { frames: self, count, suffix: if are_images { ".tiff" } else { "" } }))
    }
}

struct Numbers {
    frames: Arc<Frames>,
    count: u64,
    suffix: &'static str,
}

impl Listing for Numbers {
    fn count(&self) -> u64 {
        self.count
    }

    fn entries(&self, scope: Scope, n: u64) -> Result<Vec<(Vec<u8>, Entry)>> {
        let width = self.count.saturating_sub(1).to_string().len();
        looked_up(&*self.frames, scope, format!("{n:0width$}{}", self.suffix).into())
    }
}
