//! `.jsonl`: an element or a record on each line, in C order.

use super::Definition;
use crate::view::select::unfold;
use crate::view::value::write_json;
use crate::view::{Shared, Text, ViewContext, text};

pub const JSONL: Definition = Definition {
    check: text::check,
    is_costly: |_| true,
    render: |array, context| text_of(array, context).measure(&context.engine),
};

pub fn text_of(array: Shared, context: &ViewContext) -> Text {
    lines(unfold(array), context)
}

pub fn lines(array: Shared, context: &ViewContext) -> Text {
    Text::new(array, &context.engine, |run, out| {
        for element in run.elements() {
            write_json(run.datatype, element, run.heap, out);
            out.push(b'\n');
        }
    })
}
