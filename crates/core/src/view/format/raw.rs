//! A dataset's own bytes: its elements in C order, or a readable form of those that have no raw one.

use super::json;
use crate::array::{Array, Flat, swapped};
use crate::view::select::{lowered, lowered_type, unfold};
use crate::view::value::{descr, is_string};
use crate::view::{Shared, Text, ViewContext};
use h5fs_base::model::{ByteOrder, Class, Datatype, Swaps};

pub fn is_text(array: &dyn Array) -> bool {
    lowered_type(array.datatype()).is_variable()
}

enum Form {
    Fixed(Datatype),
    OneString,
    /// A single sequence, of elements of this fixed-size type.
    OneSequence(Datatype),
    Lines,
    JsonLines,
}

fn form(array: &dyn Array) -> Form {
    let datatype = lowered_type(array.datatype());
    let is_scalar = array.shape().is_empty();
    match &datatype.class {
        _ if !datatype.is_variable() => Form::Fixed(datatype),
        Class::VarText if is_scalar => Form::OneString,
        Class::Sequence(base) if is_scalar && !base.is_variable() => Form::OneSequence((**base).clone()),
        _ if datatype.unfolded().1.class == Class::VarText => Form::Lines,
        _ => Form::JsonLines,
    }
}

/// Whether the raw form has numbers in binary, rather than text or bytes of an unknown kind.
pub fn is_raw_numbers(array: &dyn Array) -> bool {
    let (Form::Fixed(datatype) | Form::OneSequence(datatype)) = form(array) else { return false };
    let element = datatype.unfolded().1;
    !array.shape().contains(&0) && !is_string(element) && element.class != Class::Opaque { numpy: None }
}

/// What the raw form holds: NumPy's `descr`, `text` or `jsonl`.
pub fn dtype_text(array: &dyn Array, order: ByteOrder) -> String {
    match form(array) {
        Form::Fixed(datatype) | Form::OneSequence(datatype) => descr(&datatype, order),
        Form::OneString | Form::Lines => "text".into(),
        Form::JsonLines => "jsonl".into(),
    }
}

/// `None` for elements of a fixed size, which need no printing.
pub fn text_of(array: Shared, context: &ViewContext) -> Option<Text> {
    let ViewContext { engine, order } = context;
    Some(match form(&*array) {
        Form::Fixed(_) => return None,
        Form::OneString => Text::new(lowered(array), engine, |run, out| out.extend(run.heap.get(run.bytes))),
        Form::OneSequence(base) => {
            let swaps = Swaps::new(&base, *order);
            Text::new(lowered(array), engine, move |run, out| {
                out.extend(run.heap.get(run.bytes));
                swaps.apply(out);
            })
        }
        Form::Lines => Text::new(unfold(lowered(array)), engine, |run, out| {
            run.elements().for_each(|element| write_line(run.heap.get(element), out));
        }),
        Form::JsonLines => json::lines(array, context),
    })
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

/// The bytes of an array whose type is not variable, in the byte order that the user asked for.
pub fn flat(array: Shared, context: &ViewContext) -> Flat {
    let swaps = (context.order != ByteOrder::Native).then(|| Swaps::new(array.datatype(), context.order));
    match swaps.filter(|swaps| !swaps.is_empty()) {
        Some(swaps) => Flat::new(swapped(array, swaps), &context.engine),
        None => Flat::new(array, &context.engine),
    }
}
