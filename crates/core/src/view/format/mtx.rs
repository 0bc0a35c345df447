//! `.mtx`: a sparse matrix in Matrix Market's coordinate form, an entry a line in the stored order.

use std::sync::Arc;

use super::sparse_form;
use crate::array::{Keep, Table};
use crate::view::value::{integer, write_float, write_json};
use crate::view::{Shared, Text, ViewContext};
use h5fs_base::error::Result;
use h5fs_base::geometry::Hyperslab;
use h5fs_base::model::{Class, Datatype, Heap};

pub fn text_of(array: Shared, context: &ViewContext) -> Result<Text> {
    let sparse = sparse_form(&*array)?;
    let index_type = sparse.indices.datatype().clone();
    let value_type = sparse.values.datatype().clone();
    let kind = match value_type.class {
        Class::Float { .. } => "real",
        Class::Complex { .. } => "complex",
        _ => "integer",
    };
    let (rows, columns) = (array.shape()[0], array.shape()[1]);
    let count = sparse.values.shape()[0];
    let header = format!("%%MatrixMarket matrix coordinate {kind} general\n{rows} {columns} {count}\n");
    if count == 0 {
        return Ok(Text::Whole(header.into_bytes()));
    }
    let starts = sparse.starts.elements(&Hyperslab::whole(sparse.starts.shape()), Keep::Nothing)?.bytes;
    let starts = starts.chunks_exact(sparse.starts.datatype().size);
    let starts: Vec<u64> = starts.map(|start| integer(start, false) as u64).collect();
    let entries = vec![(b"indices".into(), sparse.indices), (b"data".into(), sparse.values)];
    Ok(Text::new(Arc::new(Table::new(entries, &context.engine)?), &context.engine, move |run, out| {
        if run.first == 0 {
            out.extend_from_slice(header.as_bytes());
        }
        // The row or column that holds the entry. The format counts from 1.
        let mut line = starts.partition_point(|&start| start <= run.first);
        for (position, entry) in (run.first..).zip(run.elements()) {
            while starts.get(line).is_some_and(|&next| next <= position) {
                line += 1;
            }
            let (index, value) = entry.split_at(index_type.size);
            let index = integer(index, false) as u64 + 1;
            for coordinate in if sparse.is_by_rows { [line as u64, index] } else { [index, line as u64] } {
                out.extend_from_slice(itoa::Buffer::new().format(coordinate).as_bytes());
                out.push(b' ');
            }
            write_value(&value_type, value, out);
            out.push(b'\n');
        }
    }))
}

fn write_value(datatype: &Datatype, value: &[u8], out: &mut Vec<u8>) {
    match datatype.class {
        Class::Float { .. } => write_float(value, out),
        Class::Complex { .. } => {
            let (real, imaginary) = value.split_at(value.len() / 2);
            write_float(real, out);
            out.push(b' ');
            write_float(imaginary, out);
        }
        Class::Integer { .. } => write_json(datatype, value, &Heap::default(), out),
        _ => out.push(if value[0] == 0 { b'0' } else { b'1' }),
    }
}
