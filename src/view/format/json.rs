//! `.json`: the values nested to their shape, on one line.

use std::sync::Arc;

use super::Definition;
use crate::array::Array;
use crate::error::Result;
use crate::geometry::element_count;
use crate::view::select::unfold;
use crate::view::value::{Nesting, empty_lists, write_json};
use crate::view::{Content, Context, Shared, impossible, text};

pub const JSON: Definition = Definition {
    check: |array| if array.shape().contains(&0) { empty(array).map(drop) } else { text::check(array) },
    is_costly: |_| true,
    render,
};

fn empty(array: &dyn Array) -> Result<Vec<u8>> {
    let lists = empty_lists(array.shape()).ok_or_else(|| impossible("the array has too many empty rows"))?;
    Ok([&lists[..], b"\n"].concat())
}

fn render(array: Shared, context: &Context) -> Result<Arc<dyn Content>> {
    if array.shape().contains(&0) {
        return Ok(Arc::new(empty(&*array)?));
    }
    let array = unfold(array);
    let (nesting, total) = (Nesting::new(array.shape()), element_count(array.shape()));
    text::render(array, &context.engine, move |run, out| {
        nesting.write(run.first, run.elements(), out, |element, out| {
            write_json(run.datatype, element, run.heap, out);
        });
        if run.first + run.elements().len() as u64 == total {
            out.push(b'\n');
        }
    })
}
