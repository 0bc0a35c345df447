//! A dataset's own bytes: its elements in C order, or a readable form of those that have no raw one.

use std::sync::Arc;

use super::Definition;
use crate::array::{Array, Flat};
use crate::error::Result;
use crate::model::{ByteOrder, Class, Datatype, Swaps};
use crate::view::select::{in_order, unfold};
use crate::view::value::{descr, write_json};
use crate::view::{Content, Context, Shared, text};

pub const RAW: Definition = Definition {
    check: |array| if array.datatype().is_variable() { text::check(array) } else { Ok(()) },
    is_costly: |array| array.datatype().is_variable(),
    render,
};

enum Form<'a> {
    Fixed,
    OneString,
    /// Of elements of this fixed-size type.
    OneSequence(&'a Datatype),
    Lines,
    JsonLines,
}

fn form(array: &dyn Array) -> Form<'_> {
    let (datatype, is_scalar) = (array.datatype(), array.shape().is_empty());
    match &datatype.class {
        _ if !datatype.is_variable() => Form::Fixed,
        Class::VarText if is_scalar => Form::OneString,
        Class::Sequence(base) if is_scalar && !base.is_variable() => Form::OneSequence(base),
        _ if datatype.unfolded().1.class == Class::VarText => Form::Lines,
        _ => Form::JsonLines,
    }
}

/// What the raw form holds: NumPy's `descr`, `text` or `jsonl`.
pub fn dtype_text(array: &dyn Array, order: ByteOrder) -> String {
    match form(array) {
        Form::Fixed => descr(array.datatype(), order),
        Form::OneSequence(base) => descr(base, order),
        Form::OneString | Form::Lines => "text".into(),
        Form::JsonLines => "jsonl".into(),
    }
}

fn render(array: Shared, Context { engine, order }: &Context) -> Result<Arc<dyn Content>> {
    match form(&*array) {
        Form::Fixed => Ok(Arc::new(Flat::new(in_order(array, *order), engine))),
        Form::OneString => text::render(array, engine, |run, out| out.extend(run.heap.get(run.bytes))),
        Form::OneSequence(base) => {
            let swaps = Swaps::new(base, *order);
            text::render(array, engine, move |run, out| {
                out.extend(run.heap.get(run.bytes));
                swaps.apply(out);
            })
        }
        Form::Lines => text::render(unfold(array), engine, |run, out| {
            run.elements().for_each(|element| write_line(run.heap.get(element), out));
        }),
        Form::JsonLines => text::render(array, engine, |run, out| {
            for element in run.elements() {
                write_json(run.datatype, element, run.heap, out);
                out.push(b'\n');
            }
        }),
    }
}

fn write_line(mut text: &[u8], out: &mut Vec<u8>) {
    while let Some(at) = memchr::memchr2(b'\\', b'\n', text) {
        out.extend_from_slice(&text[..at]);
        out.extend_from_slice(if text[at] == b'\n' { br"\n" } else { br"\\" });
        text = &text[at + 1..];
    }
    out.extend_from_slice(text);
    out.push(b'\n');
}
