//! Arrow's arrays as plain bytes and positions. Its own accessors cost a dynamic call for each value.
//!
//! Values are named by *picks*: their positions in an array, with [`MISSING`] for one that is null or lies in
//! something null. Picks of a list or a dictionary turn into picks of its child, so nothing is copied.

use std::ops::Range;

use arrow_array::Array;
use arrow_array::cast::AsArray;
use arrow_schema::DataType;

use crate::view;

pub const MISSING: usize = usize::MAX;

fn bit(bits: &[u8], at: usize) -> bool {
    bits[at / 8] >> (at % 8) & 1 == 1
}

/// Marks the picks that the array itself has as null.
pub fn with_nulls(array: &dyn Array, picks: &[usize]) -> Vec<usize> {
    let Some(nulls) = array.nulls() else { return picks.to_vec() };
    let (bits, offset) = (nulls.validity(), nulls.offset());
    picks
        .iter()
        .map(|&pick| if pick != MISSING && bit(bits, offset + pick) { pick } else { MISSING })
        .collect()
}

/// Gives `work` the values of an array whose values have `size` bytes each.
pub fn with_fixed<T>(array: &dyn Array, size: usize, work: impl FnOnce(&[u8]) -> T) -> T {
    let data = array.to_data();
    work(&data.buffers()[0].as_slice()[data.offset() * size..])
}

pub fn booleans(array: &dyn Array) -> impl Fn(usize) -> bool {
    let values = array.as_boolean().values();
    let (bits, offset) = (values.values(), values.offset());
    move |pick| bit(bits, offset + pick)
}

/// The bytes of each string or binary value.
pub fn strings<'a>(array: &'a dyn Array) -> Box<dyn Fn(usize) -> &'a [u8] + 'a> {
    macro_rules! of {
        ($array:expr) => {{
            let array = $array;
            Box::new(move |pick| array.value(pick).as_ref())
        }};
    }
    match array.data_type() {
        DataType::Utf8 => of!(array.as_string::<i32>()),
        DataType::LargeUtf8 => of!(array.as_string::<i64>()),
        DataType::Utf8View => of!(array.as_string_view()),
        DataType::Binary => of!(array.as_binary::<i32>()),
        DataType::LargeBinary => of!(array.as_binary::<i64>()),
        _ => of!(array.as_binary_view()),
    }
}

/// The items of all lists, and where among them those of each pick are. A missing list has none.
pub fn lists<'a>(array: &'a dyn Array, picks: &[usize]) -> (&'a dyn Array, Vec<Range<usize>>) {
    macro_rules! of {
        ($list:expr, $items:ident) => {{
            let (list, offsets) = ($list, $list.value_offsets());
            let range = |&pick: &usize| {
                if pick == MISSING { 0..0 } else { offsets[pick] as usize..offsets[pick + 1] as usize }
            };
            (list.$items() as &dyn Array, picks.iter().map(range).collect())
        }};
    }
    match array.data_type() {
        DataType::List(_) => of!(array.as_list::<i32>(), values),
        DataType::LargeList(_) => of!(array.as_list::<i64>(), values),
        _ => of!(array.as_map(), entries),
    }
}

/// The items of lists of one length, and the picks among them.
pub fn items<'a>(array: &'a dyn Array, picks: &[usize], length: usize) -> (&'a dyn Array, Vec<usize>) {
    let item = |pick: usize, n| if pick == MISSING { MISSING } else { pick * length + n };
    let picks = picks.iter().flat_map(|&pick| (0..length).map(move |n| item(pick, n)));
    (&**array.as_fixed_size_list().values(), picks.collect())
}

/// A dictionary's labels, and the picks among them.
pub fn labels<'a>(array: &'a dyn Array, picks: &[usize]) -> (&'a dyn Array, Vec<usize>) {
    let dictionary = array.as_any_dictionary();
    let size = dictionary.keys().data_type().primitive_width().unwrap_or(1);
    let picks = with_fixed(dictionary.keys(), size, |keys| {
        let key = |pick: usize| view::integer(&keys[pick * size..][..size], false) as usize;
        picks.iter().map(|&pick| if pick == MISSING { MISSING } else { key(pick) }).collect()
    });
    (&**dictionary.values(), picks)
}
