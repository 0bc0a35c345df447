//! NumPy's `.npy`: a computed header in front of the raw bytes.

use std::ops::Range;
use std::sync::Arc;

use super::raw;
use crate::array::{Array, Cursor, Flat, Piece};
use crate::view::content::{Joined, clip};
use crate::view::select::{full_shape, with_fixed_strings};
use crate::view::value::{contains, descr_literal, tuple};
use crate::view::{Content, Shared, ViewContext, text};
use h5fs_base::error::{Error, Result};
use h5fs_base::geometry::element_count;
use h5fs_base::model::{ByteOrder, Class};

pub const NPY_MAGIC: &[u8] = b"\x93NUMPY";

/// NumPy starts the data at a multiple of this.
const ALIGNMENT: usize = 64;
/// NumPy's own limit.
const MAX_AXES: usize = 64;
/// Leaves room for any header below the largest size of a file.
const MAX_SIZE: u64 = 1 << 62;

pub fn check(array: &dyn Array) -> Result<()> {
    if contains(array.datatype(), |class| matches!(class, Class::Sequence(_) | Class::Reference)) {
        return Err(Error::unsupported(".npy holds sequences and references only as a pickle; use .json"));
    }
    if full_shape(array).len() > MAX_AXES {
        return Err(Error::unsupported(format!("NumPy takes at most {MAX_AXES} axes")));
    }
    if element_count(array.shape()).saturating_mul(array.datatype().size as u64) > MAX_SIZE {
        return Err(Error::unsupported("the array is too large for a file; take a slice"));
    }
    if array.datatype().is_variable() { text::check(array) } else { Ok(()) }
}

pub fn render(array: Shared, context: &ViewContext) -> Result<Arc<dyn Content>> {
    let array = if array.datatype().is_variable() { with_fixed_strings(array, context)? } else { array };
    let header = header(&*array, context.order);
    let data = raw::flat(array, context);
    Ok(Arc::new(Npy { whole: Joined(vec![Arc::new(header.clone()), Arc::new(data.clone())]), header, data }))
}

pub fn header(array: &dyn Array, order: ByteOrder) -> Vec<u8> {
    let (descr, shape) = (descr_literal(array.datatype(), order), tuple(&full_shape(array)));
    let text = format!("{{'descr': {descr}, 'fortran_order': False, 'shape': {shape}, }}");
    // Version 2 has a longer length field, and version 3 is UTF-8 as well.
    let (version, length_size) = match (text.is_ascii(), text.len() + ALIGNMENT <= u16::MAX.into()) {
        (true, true) => (1, 2),
        (true, false) => (2, 4),
        (false, _) => (3, 4),
    };
    let start = NPY_MAGIC.len() + 2 + length_size;
    let end = (start + text.len() + 1).next_multiple_of(ALIGNMENT);
    let length = (end - start).to_le_bytes();
    let mut header = [NPY_MAGIC, &[version, 0], &length[..length_size], text.as_bytes()].concat();
    header.resize(end - 1, b' ');
    header.push(b'\n');
    header
}

struct Npy {
    whole: Joined,
    header: Vec<u8>,
    data: Flat,
}

impl Content for Npy {
    fn size(&self) -> u64 {
        self.whole.size()
    }

    fn read(&self, offset: u64, len: usize, cursor: &Cursor) -> Result<Vec<Piece>> {
        self.whole.read(offset, len, cursor)
    }

    fn for_each_extent(&self, visit: &mut dyn FnMut(Range<u64>) -> bool) -> Result<()> {
        self.whole.for_each_extent(visit)
    }

    /// A write may cover the header if it leaves that unchanged, because a memory map writes back whole
    /// pages.
    fn write(&self, offset: u64, data: &[u8]) -> Result<()> {
        let within = clip(offset, data.len(), self.header.size());
        let values = data.strip_prefix(&self.header[within.start as usize..within.end as usize]);
        let values = values.ok_or_else(|| Error::invalid("a .npy header cannot be changed in place"))?;
        Content::write(&self.data, offset.saturating_sub(self.header.size()), values)
    }
}
