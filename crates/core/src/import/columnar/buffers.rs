//! Arrow's arrays as plain bytes and positions. Its own accessors cost a dynamic call for each value.
//!
//! Values are selected by their indices in an array, with [`MISSING`] for one that is null or has a null parent.
//! Indices into a list or a dictionary become indices into its child, so nothing is copied.

use std::ops::Range;

use arrow_array::Array;
use arrow_array::cast::AsArray;
use arrow_schema::DataType;

use crate::view;

pub const MISSING: usize = usize::MAX;

fn bit(bits: &[u8], at: usize) -> bool {
    bits[at / 8] >> (at % 8) & 1 == 1
}

/// Replaces the indices of null values with [`MISSING`].
pub fn with_nulls(array: &dyn Array, indices: &[usize]) -> Vec<usize> {
    let Some(nulls) = array.nulls() else { return indices.to_vec() };
    let (bits, offset) = (nulls.validity(), nulls.offset());
    indices
        .iter()
        .map(|&index| if index != MISSING && bit(bits, offset + index) { index } else { MISSING })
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
    move |index| bit(bits, offset + index)
}

/// The bytes of each string or binary value.
pub fn strings<'a>(array: &'a dyn Array) -> Box<dyn Fn(usize) -> &'a [u8] + 'a> {
    macro_rules! of {
        ($array:expr) => {{
            let array = $array;
            Box::new(move |index| array.value(index).as_ref())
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

/// The items of all lists, and the range of them that each selected list has. A missing list has none.
pub fn lists<'a>(array: &'a dyn Array, indices: &[usize]) -> (&'a dyn Array, Vec<Range<usize>>) {
    macro_rules! of {
        ($list:expr, $items:ident) => {{
            let (list, offsets) = ($list, $list.value_offsets());
            let range = |&index: &usize| {
                if index == MISSING { 0..0 } else { offsets[index] as usize..offsets[index + 1] as usize }
            };
            (list.$items() as &dyn Array, indices.iter().map(range).collect())
        }};
    }
    match array.data_type() {
        DataType::List(_) => of!(array.as_list::<i32>(), values),
        DataType::LargeList(_) => of!(array.as_list::<i64>(), values),
        _ => of!(array.as_map(), entries),
    }
}

/// The items of fixed-size lists, and the indices of those in the selected lists.
pub fn items<'a>(array: &'a dyn Array, indices: &[usize], length: usize) -> (&'a dyn Array, Vec<usize>) {
    let item = |index: usize, n| if index == MISSING { MISSING } else { index * length + n };
    let indices = indices.iter().flat_map(|&index| (0..length).map(move |n| item(index, n)));
    (&**array.as_fixed_size_list().values(), indices.collect())
}

/// A dictionary's labels, and the index of each selected value's label.
pub fn labels<'a>(array: &'a dyn Array, indices: &[usize]) -> (&'a dyn Array, Vec<usize>) {
    let dictionary = array.as_any_dictionary();
    let size = dictionary.keys().data_type().primitive_width().unwrap_or(1);
    let indices = with_fixed(dictionary.keys(), size, |keys| {
        let key = |index: usize| view::integer(&keys[index * size..][..size], false) as usize;
        indices.iter().map(|&index| if index == MISSING { MISSING } else { key(index) }).collect()
    });
    (&**dictionary.values(), indices)
}
