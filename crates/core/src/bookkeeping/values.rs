//! Attribute values in the types that conventions ask for.

use crate::array::InMemory;
use crate::view;
use h5fs_base::error::Result;
use h5fs_base::model::{Attribute, Class, Datatype, Endian, Padding, StoredAs};

pub struct NewAttr {
    pub attribute: Attribute,
    pub stored_as: StoredAs,
}

pub const INT32: Datatype =
    Datatype { size: 4, class: Class::Integer { signed: true, stored: Endian::HOST } };
pub const INT64: Datatype =
    Datatype { size: 8, class: Class::Integer { signed: true, stored: Endian::HOST } };
pub const FLOAT64: Datatype = Datatype { size: 8, class: Class::Float { stored: Endian::HOST } };

impl From<InMemory> for NewAttr {
    fn from(InMemory { datatype, shape, elements }: InMemory) -> Self {
        Self { attribute: Attribute { datatype, shape: Some(shape), elements }, stored_as: StoredAs::Usual }
    }
}

impl NewAttr {
    /// A fixed string of just the text's length, as netCDF and PyTables write them.
    pub fn fixed_text(text: &[u8], stored_as: StoredAs) -> Result<Self> {
        let stored = if text.contains(&0) { Padding::Nuls } else { Padding::Terminated };
        let datatype = Datatype { size: text.len().max(1), class: Class::Text { stored } };
        Ok(Self { stored_as, ..view::parse_attribute(text, &datatype, &[])?.into() })
    }

    /// A fixed string with a NUL after it. Without one, libhdf5's high-level functions read past its end.
    pub fn terminated_text(text: &[u8]) -> Result<Self> {
        let datatype = Datatype { size: text.len() + 1, class: Class::Text { stored: Padding::Terminated } };
        Ok(view::parse_attribute(text, &datatype, &[])?.into())
    }

    pub fn scalar(number: impl ToString, datatype: &Datatype) -> Result<Self> {
        Ok(view::parse_attribute(number.to_string().as_bytes(), datatype, &[])?.into())
    }

    pub fn list(numbers: &[i32]) -> Self {
        let elements = bytemuck::cast_slice::<i32, u8>(numbers).to_vec().into();
        InMemory { datatype: INT32, shape: vec![numbers.len() as u64], elements }.into()
    }
}

pub fn is_number(datatype: &Datatype) -> bool {
    matches!(datatype.class, Class::Integer { .. } | Class::Float { .. })
}

/// The integers in a JSON list, or a lone one.
pub fn integers(text: &[u8]) -> Option<Vec<i32>> {
    serde_json::from_slice(text).or_else(|_| serde_json::from_slice(text).map(|lone| vec![lone])).ok()
}
