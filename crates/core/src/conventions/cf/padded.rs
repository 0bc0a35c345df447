//! A variable that is shorter than its unlimited dimensions, filled up as netCDF does when it reads one.

use std::sync::Arc;

use crate::array::{Array, Keep, copy_from_slab, copy_to_slab, zeroed_elements};
use crate::bookkeeping::default_fill;
use crate::conventions::{Object, Shared, scales};
use crate::view;
use h5fs_base::error::{Error, Result};
use h5fs_base::geometry::Hyperslab;
use h5fs_base::model::{Datatype, Elements, relocate};

/// The variable filled up to the length of its dimensions, or `stored` itself if it is that long.
pub fn pad(variable: &Object, stored: Shared) -> Result<Shared> {
    Ok(match padding(variable, &*stored)? {
        Some((shape, fill)) => padded(stored, shape, fill),
        None => stored,
    })
}

/// The shape that netCDF gives a variable and the element that it adds. `None` if `stored` is long enough.
pub fn padding(variable: &Object, stored: &dyn Array) -> Result<Option<(Vec<u64>, Elements)>> {
    let unlimited = scales::unlimited_axes(variable)?;
    if !unlimited.contains(&true) {
        return Ok(None);
    }
    let mut shape = stored.shape().to_vec();
    for (axis, dimension) in scales::dimensions(variable)?.unwrap_or_default().iter().enumerate() {
        if let Some(scale) = dimension.scales.first().filter(|_| unlimited[axis]) {
            shape[axis] = shape[axis].max(scales::unlimited_length(scale)?.unwrap_or(0));
        }
    }
    if shape == stored.shape() {
        return Ok(None);
    }
    Ok(Some((shape, fill(variable, stored.datatype())?)))
}

/// `stored`, continued along each axis with the element `fill` until it has this shape.
pub fn padded(stored: Shared, shape: Vec<u64>, fill: Elements) -> Shared {
    Arc::new(Padded { stored, shape, fill })
}

/// One element: the dataset's own fill value, or netCDF's default where the file has none.
fn fill(variable: &Object, datatype: &Datatype) -> Result<Elements> {
    let own = variable.reader.snapshot.dataset(variable.id())?.handle().fill_value()?;
    if own.bytes.iter().any(|&byte| byte != 0) {
        return Ok(own);
    }
    if let Some(named) = variable.attribute("_FillValue")?
        && named.datatype == *datatype
        && named.elements.bytes.len() == datatype.size
    {
        return Ok(named.elements);
    }
    Ok(default_fill(datatype).unwrap_or(own.bytes).into())
}

struct Padded {
    stored: Shared,
    shape: Vec<u64>,
    fill: Elements,
}

impl Padded {
    /// The positions among those that `slab` selects which are stored.
    fn stored_part(&self, slab: &Hyperslab) -> Hyperslab {
        slab.0.iter().zip(self.stored.shape()).map(|(span, &extent)| span.positions_in(0..extent)).collect()
    }
}

impl Array for Padded {
    fn datatype(&self) -> &Datatype {
        self.stored.datatype()
    }

    fn shape(&self) -> &[u64] {
        &self.shape
    }

    fn tiling(&self) -> Vec<u64> {
        self.stored.tiling()
    }

    fn sources(&self, slab: &Hyperslab) -> Vec<(&dyn Array, Hyperslab)> {
        vec![(&*self.stored, slab.select(&self.stored_part(slab)))]
    }

    fn read(&self, slab: &Hyperslab, out: &mut [u8], keep: Keep) -> Result<()> {
        match self.stored_part(slab).count() {
            count if count > 0 && count == slab.count() => self.stored.read(slab, out, keep),
            _ => self.elements(slab, keep).map(|elements| out.copy_from_slice(&elements.bytes)),
        }
    }

    fn elements(&self, slab: &Hyperslab, keep: Keep) -> Result<Elements> {
        let size = self.datatype().size;
        let part = self.stored_part(slab);
        let stored = match part.count() {
            0 => Elements::default(),
            count if count == slab.count() => return self.stored.elements(slab, keep),
            _ => self.stored.elements(&slab.select(&part), keep)?,
        };
        let mut elements = Elements { heap: stored.heap, ..zeroed_elements(self, slab)? };
        let mut fill = self.fill.bytes.clone();
        relocate(self.datatype(), &mut fill, &self.fill.heap, &mut elements.heap);
        elements.bytes.chunks_exact_mut(size).for_each(|element| element.copy_from_slice(&fill));
        copy_to_slab(&stored.bytes, &mut elements.bytes, &slab.shape(), &part, size);
        Ok(elements)
    }

    fn write(&self, slab: &Hyperslab, data: &[u8]) -> Result<()> {
        self.write_elements(slab, &data.to_vec().into())
    }

    /// Fails unless the elements past the stored rows are all the fill value, as there is nowhere to put
    /// others.
    fn write_elements(&self, slab: &Hyperslab, elements: &Elements) -> Result<()> {
        let datatype = self.datatype();
        let part = self.stored_part(slab);
        let mut stored = zeroed_elements(self, &part)?.bytes;
        if part.count() > 0 {
            copy_from_slab(&elements.bytes, &slab.shape(), &part, &mut stored, datatype.size);
        }
        let fill = view::string(datatype, &self.fill.bytes, &self.fill.heap).unwrap_or(&self.fill.bytes);
        let values_in = |bytes: &[u8]| {
            let is_value = |it: &&[u8]| view::string(datatype, it, &elements.heap).unwrap_or(it) != fill;
            bytes.chunks_exact(datatype.size).filter(is_value).count()
        };
        if values_in(&elements.bytes) != values_in(&stored) {
            return Err(Error::invalid(
                "a value lies past the rows that the variable stores; add rows by setting user.h5fs.shape",
            ));
        }
        let stored = Elements { bytes: stored, heap: elements.heap.clone() };
        if part.count() == 0 { Ok(()) } else { self.stored.write_elements(&slab.select(&part), &stored) }
    }
}
