//! Datatypes: what a stored type becomes in memory, and moving elements between the library and h5fs.

mod build;
mod describe;
mod encoded;
mod mapping;
mod numbers;
pub mod references;
mod variable;

use std::ffi::c_void;
use std::sync::Arc;

use hdf5_sys::h5t::{H5T_class_t, H5Tconvert, H5Treclaim};

pub use build::build;
pub use describe::describe;
pub use encoded::{decode, decode_type, encode};

use super::call::{DEFAULT, Id};
use super::{H5File, api, heap_guard, space};
use h5fs_base::error::{Error, ErrorKind, Result};
use h5fs_base::model::{Conversion, Dataspace, Datatype, Elements, Heap};

/// The largest element. NumPy's own limit is 2 GiB.
const MAX_SIZE: usize = 256 << 20;
/// The deepest nesting of compounds, arrays and sequences.
pub const MAX_DEPTH: usize = 64;
/// The most bytes of elements that are read or written together.
const MAX_TRANSFER: u64 = 4 << 30;

/// A stored type, and how its elements are brought into memory.
pub struct MappedType {
    pub datatype: Datatype,
    /// What the library is asked for: `datatype`'s layout, but the file's byte order and string padding.
    pub memory: Id,
    /// Whether `memory` is the stored type itself, so that stored bytes need only `conversion`.
    pub verbatim: bool,
    pub conversion: Conversion,
}

fn class_of(id: &Id) -> H5T_class_t {
    api::H5Tget_class(id.raw())
}

pub fn size_of(id: &Id) -> usize {
    api::H5Tget_size(id.raw())
}

impl MappedType {
    pub fn new(stored: &Id) -> Result<Self> {
        let mapping::Part { datatype, memory, verbatim } = mapping::map(stored, 0)?;
        Ok(Self { conversion: Conversion::new(&datatype), datatype, memory, verbatim })
    }

    /// Reads `count` elements through `read`, which is given zeroed room for them in the memory type. Their
    /// variable-length data moves to the result's heap.
    pub fn receive(
        &self,
        file: &Arc<H5File>,
        count: u64,
        read: impl FnOnce(*mut c_void) -> Result<()>,
    ) -> Result<Elements> {
        let size = count.saturating_mul(self.datatype.size as u64);
        if size > MAX_TRANSFER {
            return Err(Error::new(
                ErrorKind::TooLarge,
                format!("{size} bytes are too many to read at once"),
            ));
        }
        let mut raw = vec![0u8; size as usize];
        if count == 0 {
            return Ok(raw.into());
        }
        let out = raw.as_mut_ptr().cast();
        let mut elements = if self.datatype.is_variable() {
            heap_guard::guarded(|| read(out))?;
            // SAFETY: the library has just filled `raw` with elements of the memory type.
            let elements = heap_guard::guarded(|| unsafe { variable::gather(file, &self.datatype, &raw) });
            let space = space::create(&Dataspace::fixed(&[count]))?;
            // SAFETY: the buffer holds these elements as the library filled them in, and is not used again.
            h5!(unsafe { H5Treclaim(self.memory.raw(), space.raw(), DEFAULT, raw.as_mut_ptr().cast()) })?;
            elements?
        } else {
            read(out)?;
            raw.into()
        };
        self.conversion.after_reading(&mut elements.bytes);
        Ok(elements)
    }

    /// Gives `write` the elements in the memory type.
    pub fn send(&self, elements: &Elements, write: impl FnOnce(*const c_void) -> Result<()>) -> Result<()> {
        self.send_parts(&elements.bytes, &elements.heap, write)
    }

    pub fn send_parts(
        &self,
        elements: &[u8],
        heap: &Heap,
        write: impl FnOnce(*const c_void) -> Result<()>,
    ) -> Result<()> {
        if self.conversion.changes_nothing() && !self.datatype.is_variable() {
            return write(elements.as_ptr().cast());
        }
        let mut raw = elements.to_vec();
        let mut pointees = Vec::new();
        self.conversion.before_writing(&mut raw);
        variable::scatter(&self.datatype, &mut raw, heap, &mut pointees)?;
        write(raw.as_ptr().cast())
    }

    /// Refuses values that would not read back from `stored` as they are written.
    pub fn check_fits(&self, stored: &Id, elements: &[u8]) -> Result<()> {
        if self.datatype.is_variable() || (self.verbatim && !self.conversion.alters_strings()) {
            return Ok(());
        }
        let count = elements.len() / self.datatype.size;
        let mut trial = elements.to_vec();
        self.conversion.before_writing(&mut trial);
        if !self.verbatim {
            // Conversion is in place, and needs room for the wider of the two types.
            trial.resize(count * self.datatype.size.max(size_of(stored)), 0);
            for (from, to) in [(&self.memory, stored), (stored, &self.memory)] {
                let mut background = vec![0u8; trial.len()];
                // SAFETY: the buffers have room for the elements in the wider of the two types.
                h5!(unsafe {
                    H5Tconvert(
                        from.raw(),
                        to.raw(),
                        count,
                        trial.as_mut_ptr().cast(),
                        background.as_mut_ptr().cast(),
                        DEFAULT,
                    )
                })?;
            }
            trial.truncate(elements.len());
        }
        self.conversion.after_reading(&mut trial);
        let mut fits = true;
        self.datatype.for_each_leaf(0, &mut |offset, leaf| {
            let starts = (offset..elements.len()).step_by(self.datatype.size);
            fits &= starts.into_iter().all(|at| trial[at..at + leaf.size] == elements[at..at + leaf.size]);
        });
        if fits {
            Ok(())
        } else {
            Err(Error::invalid(format!("a value does not fit the stored type, {}", describe(stored)?)))
        }
    }
}
