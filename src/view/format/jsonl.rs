//! `.jsonl`: an element or a record on each line, in C order.

use std::sync::Arc;

use super::Definition;
use crate::error::Result;
use crate::view::select::unfold;
use crate::view::value::write_json;
use crate::view::{Content, Context, Shared, text};

pub const JSONL: Definition = Definition {
    check: text::check,
    is_costly: |_| true,
    render: |array, context| lines(unfold(array), context),
};

pub fn lines(array: Shared, context: &Context) -> Result<Arc<dyn Content>> {
    text::render(array, &context.engine, |run, out| {
        for element in run.elements() {
            write_json(run.datatype, element, run.heap, out);
            out.push(b'\n');
        }
    })
}
