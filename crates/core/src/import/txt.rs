//! `.txt`: one string, with its line endings as they are.

use super::{Context, Form, Incoming, Input, Item, too_large};
use crate::view::check_text;
use h5fs_base::error::Result;
use h5fs_base::geometry::Hyperslab;
use h5fs_base::model::{Datatype, Elements};

/// A string is held whole, and several times over on its way into HDF5.
const MAX_LEN: u64 = 256 << 20;

pub fn open(input: &Input, context: &Context, _: Option<&Datatype>) -> Result<Item> {
    if input.size() > MAX_LEN {
        return Err(too_large("a string", MAX_LEN));
    }
    let file = input.text(context)?;
    Ok(Item::Dataset(Incoming::new(Form::Text, Datatype::VAR_TEXT, Vec::new(), 1, move |_, sink| {
        let text = file.read(file.start, usize::MAX)?;
        check_text(&text, 1)?;
        let mut element = Elements::default();
        element.bytes.extend(element.heap.push(&text));
        sink(Hyperslab::default(), element)
    })))
}
