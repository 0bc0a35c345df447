//! The mappings of a virtual dataset.

use hdf5_sys::h5p::*;
use hdf5_sys::h5s::*;

use super::call::{Id, sized_string};
use super::space::MAX_AXES;
use super::{H5Dataset, api};
use h5fs_base::error::Result;
use h5fs_base::geometry::BlockSel;
use h5fs_base::model::{Mapping, Selection};

impl H5Dataset {
    pub fn mappings(&self) -> Result<Vec<Mapping>> {
        let (list, mut count) = (self.properties()?, 0);
        api::H5Pget_virtual_count(list, &mut count)?;
        let mapping = |n| {
            Ok(Mapping {
                // SAFETY: `sized_string` gives room for `size` bytes.
                file: sized_string(|name, size| unsafe { H5Pget_virtual_filename(list, n, name, size) })?,
                // SAFETY: as above.
                dataset: sized_string(|name, size| unsafe { H5Pget_virtual_dsetname(list, n, name, size) })?,
                target: selection(&api::H5Pget_virtual_vspace(list, n)?)?,
                source: api::H5Pget_virtual_srcspace(list, n)
                    .map_or(Ok(Selection::Nothing), |space| selection(&space))?,
            })
        };
        (0..count).map(mapping).collect()
    }
}

pub(super) fn selection(space: &Id) -> Result<Selection> {
    let (id, [mut start, mut stride, mut count, mut length]) = (space.raw(), [[0; MAX_AXES]; 4]);
    let axes = 0..api::H5Sget_simple_extent_ndims(id)? as usize;
    Ok(match api::H5Sget_select_type(id) {
        H5S_sel_type::H5S_SEL_ALL => Selection::All,
        H5S_sel_type::H5S_SEL_NONE => Selection::Nothing,
        H5S_sel_type::H5S_SEL_HYPERSLABS if api::H5Sis_regular_hyperslab(id)? > 0 => {
            api::H5Sget_regular_hyperslab(id, &mut start, &mut stride, &mut count, &mut length)?;
            Selection::Regular(
                axes.map(|n| BlockSel {
                    start: start[n],
                    stride: stride[n].max(1),
                    count: count[n],
                    length: length[n],
                })
                .collect(),
            )
        }
        _ => {
            let mut last = [0; MAX_AXES];
            api::H5Sget_select_bounds(id, &mut start, &mut last)?;
            Selection::Within(
                axes.map(|n| BlockSel::one(start[n], last[n].saturating_sub(start[n]).saturating_add(1)))
                    .collect(),
            )
        }
    })
}
