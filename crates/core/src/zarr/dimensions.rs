//! `dimension_names` for the arrays of one group.
//!
//! xarray opens a group only if every axis has a name, and each name has one length. An axis that the file does
//! not name is treated as netCDF's readers treat it: it takes a dimension of its length, or a new `phony_dim_N`.

use std::collections::HashMap;

use super::array::ZarrArray;

/// An array, and what its file calls each axis.
pub struct Variable {
    pub array: ZarrArray,
    pub axes: Vec<Option<String>>,
}

#[derive(Default)]
pub struct Dimensions {
    lengths: HashMap<String, u64>,
    /// The names that an unnamed axis of each length may take, in order.
    by_length: HashMap<u64, Vec<String>>,
    /// The number of the next phony dimension. A group continues from its parent's, as xarray's trees inherit
    /// dimensions.
    pub next_phony: u64,
}

impl Dimensions {
    pub fn after(next_phony: u64) -> Self {
        Self { next_phony, ..Self::default() }
    }

    /// Notes one of the group's own dimension scales.
    pub fn declare(&mut self, name: String, length: u64, is_unlimited: bool) {
        if !is_unlimited {
            self.by_length.entry(length).or_default().push(name.clone());
        }
        self.lengths.insert(name, length);
    }

    /// Keeps any axis from having the name of a scalar, which xarray would refuse.
    pub fn forbid(&mut self, name: String) {
        self.lengths.entry(name).or_insert(u64::MAX);
    }

    /// Unnames each axis of the variable whose name another axis has with a different length.
    pub fn check(&mut self, variable: &mut Variable) {
        for (axis, &length) in variable.axes.iter_mut().zip(&variable.array.shape) {
            if let Some(name) =
                axis.take_if(|name| *self.lengths.entry(name.clone()).or_insert(length) != length)
            {
                let path = variable.array.found.path_text();
                log::warn!("{path}: its axis {name} is renamed in .zarr, as that name has another length");
            }
        }
    }

    /// Names the variable's remaining axes. Call it once all the group's variables have been
    /// [checked](Self::check).
    pub fn name(&mut self, variable: Variable) -> ZarrArray {
        let Variable { mut array, axes } = variable;
        for (axis, &length) in array.shape.iter().enumerate() {
            let is_free = |name: &&String| {
                !array.dimensions.contains(name) && !axes.iter().flatten().any(|own| own == *name)
            };
            let known = || self.by_length.get(&length)?.iter().find(is_free).cloned();
            let name = axes.get(axis).cloned().flatten().or_else(known).unwrap_or_else(|| self.phony(length));
            array.dimensions.push(name);
        }
        array
    }

    fn phony(&mut self, length: u64) -> String {
        loop {
            let name = format!("phony_dim_{}", self.next_phony);
            self.next_phony += 1;
            if !self.lengths.contains_key(&name) {
                self.declare(name.clone(), length, false);
                return name;
            }
        }
    }
}
