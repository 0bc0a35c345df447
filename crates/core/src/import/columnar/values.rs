//! Storing a column's values in their fields of the records.

use arrow_array::Array;
use arrow_array::cast::AsArray;

use super::buffers::{self, MISSING};
use super::column::{Column, Type, unscaled};
use crate::import::cells;
use crate::import::input::changed;
use crate::view;
use h5fs_base::error::Result;
use h5fs_base::memory::zeroed;
use h5fs_base::model::{Class, Datatype, Heap};

const HALF_NAN: u16 = 0x7e00;

/// Zeroed slots for values, one every `stride` bytes.
pub struct Strided<'a> {
    pub bytes: &'a mut [u8],
    pub stride: usize,
}

impl Strided<'_> {
    /// Calls `store` for each index that is not [`MISSING`], and fills the other slots with `missing`.
    #[inline]
    fn fill(
        self,
        indices: &[usize],
        size: usize,
        missing: &[u8],
        mut store: impl FnMut(usize, &mut [u8]) -> Result<()>,
    ) -> Result<()> {
        for (&index, cell) in indices.iter().zip(self.bytes.chunks_mut(self.stride)) {
            match index {
                MISSING => cell[..missing.len()].copy_from_slice(missing),
                _ => store(index, &mut cell[..size])?,
            }
        }
        Ok(())
    }
}

#[inline]
fn copy(value: &[u8], cell: &mut [u8]) -> Result<()> {
    // A length known to the compiler makes the copy one instruction.
    match value.len() {
        8 => cell[..8].copy_from_slice(&value[..8]),
        4 => cell[..4].copy_from_slice(&value[..4]),
        _ => cell.copy_from_slice(value),
    }
    Ok(())
}

fn decimal_text(unscaled: i128, scale: usize) -> String {
    let digits = format!("{:01$}", unscaled.unsigned_abs(), scale + 1);
    let (whole, fraction) = digits.split_at(digits.len() - scale);
    format!("{}{whole}{}{fraction}", if unscaled < 0 { "-" } else { "" }, if scale > 0 { "." } else { "" })
}

impl Column {
    /// `datatype` is this column's own.
    pub fn store(
        &self,
        array: &dyn Array,
        indices: &[usize],
        datatype: &Datatype,
        cells: Strided,
        heap: &mut Heap,
    ) -> Result<()> {
        let (indices, size) = (&buffers::with_nulls(array, indices), datatype.size);
        let missing = match (&datatype.class, size) {
            (Class::Float { .. }, 2) => HALF_NAN.to_ne_bytes().to_vec(),
            (Class::Float { .. }, 4) => f32::NAN.to_ne_bytes().to_vec(),
            (Class::Float { .. }, _) => f64::NAN.to_ne_bytes().to_vec(),
            (Class::Opaque { numpy: Some(_) }, _) => i64::MIN.to_ne_bytes().to_vec(),
            // The schema said that this column has no nulls.
            (Class::Integer { .. } | Class::Bool, _) if indices.contains(&MISSING) => return Err(changed()),
            _ => Vec::new(),
        };
        let number = |value: i128, scale: i8, cell: &mut [u8], heap: &mut Heap| match datatype.class {
            Class::Text { .. } => {
                view::store_string(decimal_text(value, scale as usize).as_bytes(), datatype, cell, heap)
            }
            Class::Float { .. } => {
                copy(&(value as f64 / 10i128.pow(scale as u32) as f64).to_ne_bytes(), cell)
            }
            _ => cells::store_integer(value, datatype, cell).then_some(()).ok_or_else(changed),
        };
        macro_rules! each_value {
            ($width:expr, |$value:ident, $cell:ident| $store:expr) => {
                buffers::with_fixed(array, $width, |values| {
                    cells.fill(indices, size, &missing, |index, $cell| {
                        let $value = &values[index * $width..][..$width];
                        $store
                    })
                })
            };
        }
        match (&self.kind, &datatype.class) {
            (Type::Null, _) => cells.fill(indices, size, &missing, |_, cell| copy(&missing, cell)),
            (Type::Bool, _) => {
                let truth = buffers::booleans(array);
                cells.fill(indices, size, &missing, |index, cell| number(truth(index).into(), 0, cell, heap))
            }
            (Type::Integer { .. }, Class::Integer { .. })
            | (Type::Float(_) | Type::Bytes(_) | Type::Time { size: 8, .. }, _) => {
                each_value!(size, |value, cell| copy(value, cell))
            }
            (&Type::Integer { size: width, signed }, _) => {
                each_value!(width, |value, cell| number(view::integer(value, signed), 0, cell, heap))
            }
            (&Type::Time { size: width, .. }, _) => {
                each_value!(width, |value, cell| copy(
                    &(view::integer(value, true) as i64).to_ne_bytes(),
                    cell
                ))
            }
            (&Type::Decimal { size: width, scale, .. }, _) => {
                each_value!(width, |value, cell| number(unscaled(value), scale, cell, heap))
            }
            (Type::Text, _) => {
                let text = buffers::strings(array);
                cells.fill(indices, size, &missing, |index, cell| {
                    view::store_string(text(index), datatype, cell, heap)
                })
            }
            (Type::Binary, _) => {
                let bytes = buffers::strings(array);
                cells.fill(indices, Heap::SLOT, &missing, |index, cell| copy(&heap.push(bytes(index)), cell))
            }
            (Type::Dictionary(label), _) => {
                let (labels, indices) = buffers::labels(array, indices);
                label.store(labels, &indices, datatype, cells, heap)
            }
            (Type::Record(columns), Class::Compound(members)) => {
                for (((_, column), member), array) in
                    columns.iter().zip(members).zip(array.as_struct().columns())
                {
                    let cells = Strided {
                        bytes: cells.bytes.get_mut(member.offset..).unwrap_or_default(),
                        stride: cells.stride,
                    };
                    column.store(array, indices, &member.datatype, cells, heap)?;
                }
                Ok(())
            }
            (Type::Array(length, item), _) => {
                let (items, indices) = buffers::items(array, indices, *length);
                let packed = item.packed(items, &indices, heap)?;
                packed
                    .chunks_exact(size)
                    .zip(cells.bytes.chunks_mut(cells.stride))
                    .try_for_each(|(list, cell)| copy(list, &mut cell[..size]))
            }
            (Type::List(item), Class::Sequence(base)) => {
                let (items, ranges) = buffers::lists(array, indices);
                let packed =
                    item.packed(items, &ranges.iter().cloned().flatten().collect::<Vec<_>>(), heap)?;
                let mut rest = &packed[..];
                for (range, cell) in ranges.iter().zip(cells.bytes.chunks_mut(cells.stride)) {
                    let list = rest.split_off(..range.len() * base.size).unwrap_or_default();
                    cell[..Heap::SLOT].copy_from_slice(&heap.push(list));
                }
                Ok(())
            }
            (Type::Record(_) | Type::List(_), _) => Err(changed()),
        }
    }

    fn packed(&self, array: &dyn Array, indices: &[usize], heap: &mut Heap) -> Result<Vec<u8>> {
        let datatype = self.datatype()?;
        let mut bytes = zeroed((indices.len() * datatype.size) as u64)?;
        self.store(array, indices, &datatype, Strided { bytes: &mut bytes, stride: datatype.size }, heap)?;
        Ok(bytes)
    }
}
