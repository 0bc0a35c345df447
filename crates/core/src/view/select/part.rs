//! The same part of every element, as an array: a compound's member, or an array datatype's entries.

use std::ops::Range;
use std::sync::Arc;

use super::for_each_tile;
use crate::array::{Allocation, Array, Keep, for_each_slab_run, read_fixed, zeroed_elements};
use crate::view::Shared;
use h5fs_base::error::{Error, Result};
use h5fs_base::geometry::{Hyperslab, element_count, gather};
use h5fs_base::model::{Class, Datatype, Elements, Member, relocate};

/// The bytes of whole elements that are held at once. Several usual chunks fit, to decode in parallel.
const TILE: u64 = 4 << 20;
/// The assumed size in bytes of a variable-length element.
const VARIABLE_WEIGHT: usize = 1024;

/// The shape, with an array datatype's axes.
pub fn full_shape(array: &dyn Array) -> Vec<u64> {
    [array.shape(), &array.datatype().unfolded().0].concat()
}

/// The array with its full shape, and so with no array datatype.
pub fn unfold(array: Shared) -> Shared {
    match array.datatype().class {
        Class::Array { .. } => Part::shared(&array, 0, array.datatype()),
        _ => array,
    }
}

fn members(array: &dyn Array) -> Option<&[Member]> {
    match &array.datatype().unfolded().1.class {
        Class::Compound(members) => Some(members),
        _ => None,
    }
}

/// `None` unless the array is of a compound type.
pub fn field_names(array: &dyn Array) -> Option<Vec<Vec<u8>>> {
    Some(members(array)?.iter().map(|member| member.name.clone()).collect())
}

pub fn field(array: Shared, name: &[u8]) -> Result<Shared> {
    let array = unfold(array);
    let found = members(&*array)
        .and_then(|members| members.iter().enumerate().find(|(_, member)| member.name == name));
    let (index, member) = found.ok_or(Error::not_found())?;
    Ok(array.column(index).map_or_else(|| Part::shared(&array, member.offset, &member.datatype), unfold))
}

struct Part {
    whole: Shared,
    offset: usize,
    datatype: Datatype,
    /// The axes of `whole`, then those within the part.
    shape: Vec<u64>,
}

/// A selection, split into the elements that it touches and the bytes that it takes of each.
struct Request {
    outer: Hyperslab,
    runs: Vec<Range<usize>>,
    /// The length of all runs.
    taken: usize,
    element_size: usize,
}

impl Part {
    fn shared(whole: &Shared, offset: usize, datatype: &Datatype) -> Shared {
        let (axes, base) = datatype.unfolded();
        let shape = [whole.shape(), &axes].concat();
        Arc::new(Self { whole: whole.clone(), offset, datatype: base.clone(), shape })
    }

    fn request(&self, slab: &Hyperslab) -> Request {
        let (rank, size) = (self.whole.shape().len(), self.datatype.size);
        let (outer, inner) = (Hyperslab(slab.0[..rank].into()), Hyperslab(slab.0[rank..].into()));
        let mut runs = Vec::new();
        for_each_slab_run(&self.shape[rank..], &inner, |first, _, count| {
            runs.push(self.offset + first as usize * size..self.offset + (first + count) as usize * size);
        });
        let (taken, element_size) = (inner.count() as usize * size, self.whole.datatype().size);
        Request { outer, runs, taken, element_size }
    }

    /// Calls `visit` with each tile of the request and its whole elements.
    fn tiles(
        &self,
        request: &Request,
        keep: Keep,
        mut visit: impl FnMut(&Hyperslab, Elements) -> Result<()>,
    ) -> Result<()> {
        if request.taken == 0 {
            return Ok(());
        }
        let floor = if self.whole.datatype().is_variable() { VARIABLE_WEIGHT } else { 1 };
        let (tiling, most) = (self.whole.tiling(), TILE / request.element_size.max(floor) as u64);
        // A chunk that spans several tiles is cached, so that it is not decoded for each.
        let keep = if element_count(&tiling) > most { keep.at_least_unfinished() } else { keep };
        for_each_tile(&request.outer, &tiling, most, |tile| {
            visit(tile, self.whole.elements(&request.outer.select(tile), keep)?)
        })
    }
}

impl Request {
    /// Calls `visit` for each run of `tile`, with its bytes among the tile's whole elements and among the
    /// request's parts.
    fn for_each_run(&self, tile: &Hyperslab, mut visit: impl FnMut(Range<usize>, Range<usize>)) {
        for_each_slab_run(&self.outer.shape(), tile, |to, from, count| {
            let (from, to, count) = (from as usize, to as usize, count as usize);
            let elements = from * self.element_size..(from + count) * self.element_size;
            visit(elements, to * self.taken..(to + count) * self.taken);
        });
    }

    fn gather(&self, elements: &[u8], parts: &mut [u8]) {
        match &self.runs[..] {
            [run] => gather(elements, self.element_size, run.clone(), parts),
            runs => {
                let mut at = 0;
                for element in elements.chunks_exact(self.element_size) {
                    for run in runs {
                        parts[at..at + run.len()].copy_from_slice(&element[run.clone()]);
                        at += run.len();
                    }
                }
            }
        }
    }

    fn scatter(&self, parts: &[u8], elements: &mut [u8]) {
        let mut at = 0;
        for element in elements.chunks_exact_mut(self.element_size) {
            for run in &self.runs {
                element[run.clone()].copy_from_slice(&parts[at..at + run.len()]);
                at += run.len();
            }
        }
    }

    fn takes_everything(&self) -> bool {
        self.taken == self.element_size && self.outer.count() > 0
    }
}

impl Array for Part {
    fn datatype(&self) -> &Datatype {
        &self.datatype
    }

    fn shape(&self) -> &[u64] {
        &self.shape
    }

    fn tiling(&self) -> Vec<u64> {
        let mut tiling = self.whole.tiling();
        tiling.extend(&self.shape[tiling.len()..]);
        tiling
    }

    fn allocation(&self, slab: &Hyperslab) -> Allocation {
        // The entries of a fill value that is an array may differ.
        if self.shape.len() == self.whole.shape().len() {
            self.whole.allocation(slab)
        } else {
            Allocation::Written
        }
    }

    fn sources(&self, slab: &Hyperslab) -> Vec<(&dyn Array, Hyperslab)> {
        vec![(&*self.whole, Hyperslab(slab.0[..self.whole.shape().len()].into()))]
    }

    fn read(&self, slab: &Hyperslab, out: &mut [u8], keep: Keep) -> Result<()> {
        let request = self.request(slab);
        if request.takes_everything() {
            return self.whole.read(&request.outer, out, keep);
        }
        self.tiles(&request, keep, |tile, elements| {
            request.for_each_run(tile, |from, to| request.gather(&elements.bytes[from], &mut out[to]));
            Ok(())
        })
    }

    fn elements(&self, slab: &Hyperslab, keep: Keep) -> Result<Elements> {
        if !self.datatype.is_variable() {
            return read_fixed(self, slab, keep);
        }
        let request = self.request(slab);
        if request.takes_everything() {
            return self.whole.elements(&request.outer, keep);
        }
        let mut out = zeroed_elements(self, slab)?;
        self.tiles(&request, keep, |tile, elements| {
            request.for_each_run(tile, |from, to| {
                request.gather(&elements.bytes[from], &mut out.bytes[to.clone()]);
                relocate(&self.datatype, &mut out.bytes[to], &elements.heap, &mut out.heap);
            });
            Ok(())
        })?;
        Ok(out)
    }

    fn write(&self, slab: &Hyperslab, data: &[u8]) -> Result<()> {
        if self.whole.datatype().is_variable() {
            return Err(Error::refused("records with variable-length members cannot be written"));
        }
        let request = self.request(slab);
        if request.takes_everything() {
            return self.whole.write(&request.outer, data);
        }
        self.tiles(&request, Keep::All, |tile, mut elements| {
            request.for_each_run(tile, |to, from| request.scatter(&data[from], &mut elements.bytes[to]));
            self.whole.write(&request.outer.select(tile), &elements.bytes)
        })
    }

    fn write_elements(&self, slab: &Hyperslab, parts: &Elements) -> Result<()> {
        if !self.whole.datatype().is_variable() {
            return self.write(slab, &parts.bytes);
        }
        let request = self.request(slab);
        self.tiles(&request, Keep::All, |tile, mut elements| {
            request.for_each_run(tile, |to, from| {
                let mut run = parts.bytes[from].to_vec();
                relocate(&self.datatype, &mut run, &parts.heap, &mut elements.heap);
                request.scatter(&run, &mut elements.bytes[to]);
            });
            self.whole.write_elements(&request.outer.select(tile), &elements)
        })
    }
}
