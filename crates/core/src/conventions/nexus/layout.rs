//! Where the fields of an NXdata group go: along the signal's axes, and into the columns of its table.

use std::sync::Arc;

use super::{Field, Plot, field, names};
use crate::array::{Array, Keep};
use crate::conventions::cf::Cf;
use crate::conventions::coded::DOUBLE;
use crate::conventions::{Axis, Columns, Convention, Shared, real};
use crate::view::broadcast;
use h5fs_base::error::{Error, Result, lossy};
use h5fs_base::geometry::Hyperslab;
use h5fs_base::model::{Class, Datatype};

pub struct PlotLayout {
    pub axes: Vec<Axis>,
    /// The columns after those of the axes, each in the signal's shape.
    pub columns: Columns,
    /// The columns that come after the signals: the errors of the coordinates, and the coordinates that are repeated
    /// along some axis and do not name their own.
    later: Columns,
    /// The fields that belong to the signal and do not have a shape that fits it.
    misfits: Vec<Vec<u8>>,
}

impl Plot<'_> {
    /// The axes of the signal, or of so many of its rows.
    pub(super) fn layout(&self, rows: Option<u64>) -> Result<PlotLayout> {
        let shape = self.signal_values(&self.signal, rows)?.shape().to_vec();
        let axes = vec![Axis::default(); shape.len()];
        let mut layout = PlotLayout { axes, columns: Vec::new(), later: Vec::new(), misfits: Vec::new() };
        for (field, places) in self.coordinates(self.signal.node.values()?.shape())? {
            let rows = shape.first().copied().filter(|_| places.first() == Some(&0));
            let Some((axes, values)) = placed(self.values(&field, rows)?, &places, &shape) else {
                layout.misfits.push(field.name);
                continue;
            };
            let column = (field.name.clone(), broadcast(values.clone(), &axes, &shape));
            let is_unnamed = matches!(axes[..], [axis] if layout.axes[axis].name.is_none());
            match axes.len() == shape.len() {
                _ if is_unnamed => {}
                true => layout.columns.push(column),
                false => layout.later.push(column),
            }
            if let [axis] = axes[..] {
                layout.axes[axis].further_names.extend((!is_unnamed).then(|| field.name.clone()));
                layout.axes[axis].name.get_or_insert(field.name.clone());
                layout.axes[axis].labels.push(values);
            }
            for errors in self.errors(&field)? {
                match placed(self.values(&errors, rows)?, &axes, &shape) {
                    Some((axes, values)) => {
                        layout.later.push((errors.name, broadcast(values, &axes, &shape)))
                    }
                    None => layout.misfits.push(errors.name),
                }
            }
        }
        if rows.is_none() && layout.axes.iter().all(|axis| axis.name.is_none()) {
            layout.axes = Cf.axes(&self.signal.node)?.unwrap_or(layout.axes);
        }
        Ok(layout)
    }

    /// The layout with the signals and their errors among its columns. Fails if a field has no place in it.
    pub(super) fn whole_layout(&self) -> Result<PlotLayout> {
        let group = self.group.found.path_text();
        for name in names(&self.group, "auxiliary_signals")?.unwrap_or_default() {
            if !name.is_empty() && field(&self.group, &name)?.is_none() {
                let name = lossy(&name);
                return Err(Error::io(format!("an auxiliary signal of {group}, {name}, is missing")));
            }
        }
        let rows = self.complete_rows()?;
        let mut layout = self.layout(rows)?;
        let shape = self.signal_values(&self.signal, rows)?.shape().to_vec();
        let mut later = std::mem::take(&mut layout.later);
        let mut column = |field: Field| {
            let values = self.signal_values(&field, shape.first().copied())?;
            let fitting = if values.shape() == shape { Some((field.name.clone(), values)) } else { None };
            layout.misfits.extend(fitting.is_none().then_some(field.name));
            Ok::<_, Error>(fitting)
        };
        for field in self.signals()? {
            layout.columns.extend(column(field)?);
        }
        // NXcanSAS names a mask. Files name one even if they have none.
        if let Some(mask) =
            self.group.text("mask")?.map(|name| field(&self.group, &name)).transpose()?.flatten()
            && layout.columns.iter().chain(&later).all(|(name, _)| *name != mask.name)
        {
            later.extend(column(mask)?);
        }
        for (name, values) in later {
            if layout.columns.iter().all(|(known, _)| *known != name) {
                layout.columns.push((name, values));
            }
        }
        layout.misfits.first().map_or(Ok(()), |name| {
            Err(Error::io(format!("in {group}, the shape of {} does not fit the signal's", lossy(name))))
        })?;
        Ok(layout)
    }
}

/// The signal's axes that a field lies along, and its value at each of their points. `places` are the axes that it
/// spans or, for a field of one axis, those that it may lie along.
fn placed(values: Shared, places: &[usize], shape: &[u64]) -> Option<(Vec<usize>, Shared)> {
    let rank = values.shape().len();
    let mut choices: Vec<Vec<usize>> = match rank {
        0 => vec![Vec::new()],
        1 => places.iter().map(|&axis| vec![axis]).collect(),
        _ if places.len() == rank && (1..rank).all(|n| !places[..n].contains(&places[n])) => {
            vec![places.to_vec()]
        }
        _ => Vec::new(),
    };
    choices.extend((rank > 1 && rank == shape.len() && places.is_sorted()).then(|| (0..rank).collect()));
    choices.into_iter().find_map(|axes| {
        let centred = |values, (own, &axis): (usize, &usize)| along(values, own, *shape.get(axis)?);
        Some((axes.clone(), axes.iter().enumerate().try_fold(values.clone(), centred)?))
    })
}

/// A field's values for an axis of this length: themselves, or the centres between bin edges.
fn along(values: Shared, axis: usize, length: u64) -> Option<Shared> {
    let is_number = matches!(values.datatype().class, Class::Integer { .. } | Class::Float { .. });
    let mut shape = values.shape().to_vec();
    match std::mem::replace(&mut shape[axis], length) {
        count if count == length => Some(values),
        count if is_number && count.checked_sub(1) == Some(length) => {
            Some(Arc::new(Centres { edges: values, axis, shape }))
        }
        _ => None,
    }
}

struct Centres {
    edges: Shared,
    axis: usize,
    shape: Vec<u64>,
}

impl Array for Centres {
    fn datatype(&self) -> &Datatype {
        const { &DOUBLE }
    }

    fn shape(&self) -> &[u64] {
        &self.shape
    }

    fn sources(&self, slab: &Hyperslab) -> Vec<(&dyn Array, Hyperslab)> {
        let mut edges = slab.clone();
        edges.0[self.axis].count += u64::from(slab.0[self.axis].step == 1);
        vec![(&*self.edges, edges)]
    }

    fn read(&self, slab: &Hyperslab, out: &mut [u8], _: Keep) -> Result<()> {
        let datatype = self.edges.datatype();
        let edges = |shift: u64| -> Result<Vec<f64>> {
            let mut slab = slab.clone();
            slab.0[self.axis].start += shift;
            let number = |edge| real(datatype, edge).unwrap_or(f64::NAN);
            Ok(self.edges.elements(&slab, Keep::All)?.bytes.chunks_exact(datatype.size).map(number).collect())
        };
        for ((low, high), out) in edges(0)?.into_iter().zip(edges(1)?).zip(out.as_chunks_mut().0) {
            *out = ((low + high) / 2.0).to_ne_bytes();
        }
        Ok(())
    }
}
