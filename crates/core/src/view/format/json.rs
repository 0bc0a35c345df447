//! `.json`: the values nested to their shape, on one line.

use super::Definition;
use crate::array::Array;
use crate::view::select::unfold;
use crate::view::value::{Nesting, empty_lists, write_json};
use crate::view::{Shared, Text, ViewContext, text};
use h5fs_base::error::{Error, Result};
use h5fs_base::geometry::element_count;

pub const JSON: Definition = Definition {
    check: |array| if array.shape().contains(&0) { empty(array).map(drop) } else { text::check(array) },
    is_costly: |_| true,
    render: |array, context| text_of(array, context)?.measure(&context.engine),
};

fn empty(array: &dyn Array) -> Result<Vec<u8>> {
    let lists =
        empty_lists(array.shape()).ok_or_else(|| Error::unsupported("the array has too many empty rows"))?;
    Ok([&lists[..], b"\n"].concat())
}

pub fn text_of(array: Shared, context: &ViewContext) -> Result<Text> {
    if array.shape().contains(&0) {
        return Ok(Text::whole(empty(&*array)?));
    }
    let array = unfold(array);
    let (nesting, total) = (Nesting::new(array.shape()), element_count(array.shape()));
    Ok(Text::new(array, &context.engine, move |run, out| {
        nesting.write(run.first, run.elements(), out, |element, out| {
            write_json(run.datatype, element, run.heap, out);
        });
        if run.first + run.elements().len() as u64 == total {
            out.push(b'\n');
        }
    }))
}
