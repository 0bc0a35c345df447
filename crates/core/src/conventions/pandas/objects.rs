//! The `fixed` format's blocks of Python objects, each of which is one pickled array.
//!
//! A pickle can only be parsed whole. Its cells are then kept in the cache, column after column: first where
//! each one ends, and then each as a tag and a value.

use std::sync::Arc;

use bytemuck::pod_read_unaligned;

use super::types::put_text;
use super::{Label, unsupported};
use crate::array::{Array, Buffer, CacheKey, Engine, Keep, Owner, zeroed_elements};
use crate::conventions::coded::{DOUBLE, nullable, text_type};
use crate::conventions::pickle::{Pickle, Plain};
use crate::conventions::{Shared, held};
use h5fs_base::cancel;
use h5fs_base::error::{Error, Result};
use h5fs_base::geometry::{Hyperslab, element_count};
use h5fs_base::memory::zeroed;
use h5fs_base::model::{Class, Datatype, Decoded, Elements, Endian};

/// A column's type is found from its values. A block with more cells than this is taken for text unread, so
/// that its table opens quickly.
const MAX_CELLS_TO_INSPECT: u64 = 1 << 20;
/// The most bytes of cells. Through its memo, a short pickle can repeat a long value many times.
const MAX_EXPANSION: usize = 1 << 30;
const END: usize = size_of::<u32>();

const MISSING: u8 = 0;
const BOOL: u8 = 1;
const INTEGER: u8 = 2;
const FLOAT: u8 = 4;
const TEXT: u8 = 8;

pub struct Pickled {
    pub stored: Shared,
    pub rows: u64,
    pub width: u64,
    /// Whether the array is rows by columns.
    pub is_transposed: bool,
    pub owner: Owner,
    pub engine: Arc<Engine>,
}

fn parse(stored: &Shared) -> Result<Pickle> {
    if stored.shape() != [1] || !matches!(&stored.datatype().class, Class::Sequence(base) if base.size == 1) {
        return Err(Error::io("a block of objects is not one pickle"));
    }
    let elements = held(stored)?.elements;
    Pickle::parse(elements.heap.get(&elements.bytes))
}

/// The number of objects in a pickled index.
pub fn count(stored: &Shared) -> Result<u64> {
    let pickle = parse(stored)?;
    Ok(element_count(&pickle.object_array(pickle.root)?.0))
}

pub fn labels(stored: &Shared) -> Result<Vec<Label>> {
    let pickle = parse(stored)?;
    super::labels_of(&pickle, pickle.object_array(pickle.root)?.1)
}

impl Pickled {
    /// `is_text` if pandas says that the block holds only strings.
    pub fn columns(self, is_text: bool) -> Result<Vec<Shared>> {
        let block = Arc::new(self);
        let is_inspected = !is_text && block.rows.saturating_mul(block.width) <= MAX_CELLS_TO_INSPECT;
        // A pickle that cannot be read fails the reads of its own columns, and leaves the others.
        let cells = match is_inspected.then(|| block.cells()) {
            Some(Err(error)) if cancel::caused(&error) => return Err(error),
            cells => cells.and_then(Result::ok),
        };
        let column = |number| {
            let datatype = cells.as_ref().map_or(text_type(true), |cells| block.type_of(cells, number));
            Arc::new(Column { block: block.clone(), number, datatype, shape: [block.rows] }) as Shared
        };
        Ok((0..block.width).map(column).collect())
    }

    fn cells(&self) -> Result<Arc<Buffer>> {
        self.engine.cache.get_or_load(CacheKey(self.owner, 0, 0), || {
            let pickle = parse(&self.stored)?;
            let (shape, objects) = pickle.object_array(pickle.root)?;
            let Self { rows, width, .. } = *self;
            let expected = if self.is_transposed { [rows, width] } else { [width, rows] };
            if shape != expected && !(width == 1 && shape == [rows]) {
                return Err(Error::io(format!("a pickled block has the shape {shape:?}, not {expected:?}")));
            }
            let mut cells = zeroed((objects.len() * END) as u64)?;
            for n in 0..objects.len() {
                cancel::check()?;
                let (column, row) = (n / rows as usize, n % rows as usize);
                let value = pickle
                    .plain(objects[if self.is_transposed { row * width as usize + column } else { n }])?;
                cells.push(match value {
                    Plain::Missing => MISSING,
                    Plain::Bool(_) => BOOL,
                    Plain::Integer(number) if i64::try_from(number).is_ok() => INTEGER,
                    Plain::Float(_) => FLOAT,
                    _ => TEXT,
                });
                cells.extend_from_slice(&value.to_text());
                if cells.len() > MAX_EXPANSION {
                    return Err(unsupported("a pickle whose values take more than 1 GiB"));
                }
                let end = cells.len() as u32;
                cells[n * END..][..END].copy_from_slice(&end.to_ne_bytes());
            }
            self.engine.cache.copy_of(&cells)
        })
    }

    /// A cell's tag, and its value as text.
    fn cell<'a>(&self, cells: &'a [u8], column: u64, row: u64) -> (u8, &'a [u8]) {
        let end = |n: u64| pod_read_unaligned::<u32>(&cells[n as usize * END..][..END]) as usize;
        let n = column * self.rows + row;
        let start = n.checked_sub(1).map_or((self.rows * self.width) as usize * END, end);
        (cells[start], &cells[start + 1..end(n)])
    }

    fn type_of(&self, cells: &[u8], column: u64) -> Datatype {
        let all = || (0..self.rows).map(|row| self.cell(cells, column, row));
        // A double holds any integer of 15 digits.
        let fits_double = || all().all(|(tag, text)| tag != INTEGER || text.len() <= 15);
        let base = match all().fold(0, |seen, (tag, _)| seen | tag) {
            BOOL => Datatype { size: 1, class: Class::Bool },
            INTEGER => Datatype { size: 8, class: Class::Integer { signed: true, stored: Endian::HOST } },
            seen if seen & !INTEGER == FLOAT && fits_double() => DOUBLE,
            _ => Datatype::VAR_TEXT,
        };
        if all().any(|(tag, _)| tag == MISSING) { nullable(base) } else { base }
    }
}

struct Column {
    block: Arc<Pickled>,
    number: u64,
    datatype: Datatype,
    shape: [u64; 1],
}

impl Array for Column {
    fn datatype(&self) -> &Datatype {
        &self.datatype
    }

    fn shape(&self) -> &[u64] {
        &self.shape
    }

    fn elements(&self, slab: &Hyperslab, _: Keep) -> Result<Elements> {
        let cells = self.block.cells()?;
        let base = match &self.datatype.class {
            Class::Decoded(Decoded::Nullable(base)) => base,
            _ => &self.datatype,
        };
        let mut out = zeroed_elements(self, slab)?;
        for (n, element) in (0..).zip(out.bytes.chunks_exact_mut(self.datatype.size)) {
            let (tag, text) = self.block.cell(&cells, self.number, slab.0[0].at(n));
            let number = || str::from_utf8(text).unwrap_or_default();
            match base.class {
                Class::Float { .. } => {
                    element.copy_from_slice(&number().parse().unwrap_or(f64::NAN).to_ne_bytes())
                }
                _ if tag == MISSING => element[base.size] = 1,
                Class::Bool => element[0] = u8::from(text == b"True"),
                Class::Integer { .. } => {
                    element[..8].copy_from_slice(&number().parse().unwrap_or(0i64).to_ne_bytes())
                }
                _ => put_text(Some(text), element, &mut out.heap),
            }
        }
        Ok(out)
    }
}
