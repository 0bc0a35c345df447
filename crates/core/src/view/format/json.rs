//! `.json`: the values nested to their shape, on one line. `.jsonl`: an element on each line, in C order.

use crate::array::Array;
use crate::view::select::unfold;
use crate::view::value::{Nesting, empty_lists, write_json};
use crate::view::{Shared, Text, ViewContext};
use h5fs_base::error::{Error, Result};
use h5fs_base::geometry::element_count;

pub fn empty(array: &dyn Array) -> Result<Vec<u8>> {
    let lists =
        empty_lists(array.shape()).ok_or_else(|| Error::unsupported("the array has too many empty rows"))?;
    Ok([&lists[..], b"\n"].concat())
}

pub fn text_of(array: Shared, context: &ViewContext) -> Result<Text> {
    if array.shape().contains(&0) {
        return Ok(Text::Whole(empty(&*array)?));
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

pub fn lines(array: Shared, context: &ViewContext) -> Text {
    Text::new(array, &context.engine, |run, out| {
        for element in run.elements() {
            write_json(run.datatype, element, run.heap, out);
            out.push(b'\n');
        }
    })
}
