//! The mappings of a virtual dataset.

use hdf5_sys::h5p::*;
use hdf5_sys::h5s::*;

use super::Dataset;
use super::call::{Id, sized_string};
use super::space::MOST_AXES;
use crate::error::Result;
use crate::geometry::Blocks;
use crate::model::{Mapping, Selection};

impl Dataset {
    pub fn mappings(&self) -> Result<Vec<Mapping>> {
        let (list, mut count) = (self.properties()?, 0);
        h5!(H5Pget_virtual_count(list, &mut count))?;
        let mapping = |n| {
            Ok(Mapping {
                file: sized_string(|name, size| h5!(H5Pget_virtual_filename(list, n, name, size)))?,
                dataset: sized_string(|name, size| h5!(H5Pget_virtual_dsetname(list, n, name, size)))?,
                target: selection(&h5_id!(H5Pget_virtual_vspace(list, n))?)?,
                source: h5_id!(H5Pget_virtual_srcspace(list, n))
                    .map_or(Ok(Selection::Nothing), |space| selection(&space))?,
            })
        };
        (0..count).map(mapping).collect()
    }
}

pub(super) fn selection(space: &Id) -> Result<Selection> {
    let (id, [mut start, mut stride, mut count, mut length]) = (space.raw(), [[0; MOST_AXES]; 4]);
    let axes = 0..h5!(H5Sget_simple_extent_ndims(id))? as usize;
    Ok(match h5_value!(H5Sget_select_type(id)) {
        H5S_sel_type::H5S_SEL_ALL => Selection::All,
        H5S_sel_type::H5S_SEL_NONE => Selection::Nothing,
        H5S_sel_type::H5S_SEL_HYPERSLABS if h5!(H5Sis_regular_hyperslab(id))? > 0 => {
            h5!(H5Sget_regular_hyperslab(
                id,
                start.as_mut_ptr(),
                stride.as_mut_ptr(),
                count.as_mut_ptr(),
                length.as_mut_ptr()
            ))?;
            Selection::Regular(
                axes.map(|n| Blocks {
                    start: start[n],
                    stride: stride[n].max(1),
                    count: count[n],
                    length: length[n],
                })
                .collect(),
            )
        }
        _ => {
            let mut last = [0; MOST_AXES];
            h5!(H5Sget_select_bounds(id, start.as_mut_ptr(), last.as_mut_ptr()))?;
            Selection::Within(
                axes.map(|n| Blocks::one(start[n], last[n].saturating_sub(start[n]).saturating_add(1)))
                    .collect(),
            )
        }
    })
}
