//! Values written as text: which type a column of them has, and storing each as that type.
//!
//! A first pass gathers [`ColumnStats`] about every cell, so a float in the last row makes a column of floats. What
//! no other type would hold exactly stays text.

mod stats;
mod store;

pub use stats::ColumnStats;
pub use store::{does_not_fit, store, store_float, store_integer, store_json};

use crate::array::InMemory;
use crate::view;
use h5fs_base::model::{ByteOrder, Class, Datatype};

/// For messages.
pub fn type_name(datatype: &Datatype) -> String {
    let bits = 8 * datatype.size;
    match datatype.class {
        Class::Integer { signed, .. } => format!("{}int{bits}", if signed { "" } else { "u" }),
        Class::Float { .. } => format!("float{bits}"),
        Class::Bool => "bool".into(),
        Class::Enum { .. } => "the enum".into(),
        _ => {
            let empty = InMemory { datatype: datatype.clone(), shape: vec![0], elements: Default::default() };
            view::excerpt(view::dtype_text(&empty, ByteOrder::Native))
        }
    }
}
