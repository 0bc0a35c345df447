//! Columns that are stored apart, as one array of records.

use std::collections::HashSet;
use std::sync::Arc;

use super::{Array, Engine, Keep, zeroed_elements};
use h5fs_base::error::{Error, Result, lossy};
use h5fs_base::geometry::{Hyperslab, Span, element_count};
use h5fs_base::model::{Class, Datatype, Elements, Member, relocate};

/// Any read of a record holds all of it in memory, so larger ones are refused.
const MAX_RECORD: u64 = 256 << 20;

pub struct Table {
    columns: Vec<Arc<dyn Array>>,
    datatype: Datatype,
    rows: [u64; 1],
    engine: Arc<Engine>,
}

impl Table {
    /// A column's first axis counts the rows, and any others belong to its cells. A name that is taken gets a
    /// number, as in `x.1`. Fails with EIO unless all columns have one length.
    pub fn new(named: Vec<(Vec<u8>, Arc<dyn Array>)>, engine: &Arc<Engine>) -> Result<Self> {
        let Some((first_name, first)) = named.first() else {
            return Err(Error::unsupported("it has no columns"));
        };
        let rows = first.shape().first().copied().unwrap_or(0);
        let mut taken: HashSet<Vec<u8>> = HashSet::new();
        let mut members = Vec::new();
        let mut size = 0;
        for (name, column) in &named {
            let inner = match column.shape() {
                [length, inner @ ..] if *length == rows => inner,
                shape => {
                    let (name, first_name) = (lossy(name), lossy(first_name));
                    return Err(Error::io(format!(
                        "the columns differ in length: {name} has the shape {shape:?}, and {first_name} has {rows} rows"
                    )));
                }
            };
            let base = column.datatype().clone();
            let cell_size = element_count(inner).saturating_mul(base.size as u64);
            if cell_size == 0 || cell_size.saturating_add(size as u64) > MAX_RECORD {
                return Err(Error::unsupported(format!(
                    "column {} has empty cells, or a row passes 256 MiB",
                    lossy(name)
                )));
            }
            let datatype = match inner {
                [] => base,
                _ => Datatype {
                    size: cell_size as usize,
                    class: Class::Array { shape: inner.to_vec(), base: base.into() },
                },
            };
            let numbered = (1u64..).map(|number| [name, format!(".{number}").as_bytes()].concat());
            let name = std::iter::once(name.clone())
                .chain(numbered)
                .find(|name| !taken.contains(name))
                .unwrap_or_default();
            taken.insert(name.clone());
            members.push(Member { name, offset: size, datatype });
            size += cell_size as usize;
        }
        Ok(Self {
            columns: named.into_iter().map(|(_, column)| column).collect(),
            datatype: Datatype { size, class: Class::Compound(members) },
            rows: [rows],
            engine: engine.clone(),
        })
    }
}

impl Array for Table {
    fn datatype(&self) -> &Datatype {
        &self.datatype
    }

    fn shape(&self) -> &[u64] {
        &self.rows
    }

    fn sources(&self, slab: &Hyperslab) -> Vec<(&dyn Array, Hyperslab)> {
        self.columns.iter().map(|column| (&**column, with_cells(&**column, slab.0[0]))).collect()
    }

    /// Reads the columns on all cores, and interleaves them.
    fn elements(&self, slab: &Hyperslab, keep: Keep) -> Result<Elements> {
        let mut records = zeroed_elements(self, slab)?;
        let (Class::Compound(members), 1..) = (&self.datatype.class, slab.count()) else {
            return Ok(records);
        };
        let read = |n: u64| {
            let column = &self.columns[n as usize];
            // Each column has its own chunk shape, so a read often ends inside a chunk that the next needs.
            column
                .elements(&with_cells(&**column, slab.0[0]), keep.at_least_unfinished())
                .map_err(|error| error.about(format_args!("column {}", lossy(&members[n as usize].name))))
        };
        let columns = self.engine.threads.map(members.len() as u64, read)?;
        for (member, mut cells) in members.iter().zip(columns) {
            let size = member.datatype.size;
            if member.datatype.is_variable() {
                relocate(&member.datatype, &mut cells.bytes, &cells.heap, &mut records.heap);
            }
            for (record, cell) in
                records.bytes.chunks_exact_mut(self.datatype.size).zip(cells.bytes.chunks_exact(size))
            {
                record[member.offset..][..size].copy_from_slice(cell);
            }
        }
        Ok(records)
    }

    fn column(&self, member: usize) -> Option<Arc<dyn Array>> {
        self.columns.get(member).cloned()
    }

    fn with_fixed_text(&self) -> Option<Arc<dyn Array>> {
        let Class::Compound(members) = &self.datatype.class else { return None };
        self.columns.iter().find_map(|column| column.with_fixed_text())?;
        let named = members.iter().zip(&self.columns).map(|(member, column)| {
            (member.name.clone(), column.with_fixed_text().unwrap_or_else(|| column.clone()))
        });
        Some(Arc::new(Self::new(named.collect(), &self.engine).ok()?))
    }
}

/// Selects some rows of an array, and all of its further axes.
pub fn with_cells(array: &dyn Array, rows: Span) -> Hyperslab {
    let cells = array.shape().iter().skip(1).map(|&extent| Span::dense(0, extent));
    [rows].into_iter().chain(cells).collect()
}
