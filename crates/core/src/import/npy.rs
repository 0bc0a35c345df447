//! `.npy`: a dataset of the same type and shape.

use super::{Context, Form, Incoming, Input, Item};
use crate::view::NpyHeader;
use h5fs_base::error::Result;
use h5fs_base::model::{Class, Datatype};

pub fn open(input: &Input, _: &Context, _: Option<&Datatype>) -> Result<Item> {
    let header = NpyHeader::of_whole_file(&*input.file()?)?;
    let is_table = matches!(header.datatype.class, Class::Compound(_)) && header.shape.len() == 1;
    let (input, datatype) = (input.clone(), header.datatype.clone());
    let form = if is_table { Form::Table } else { Form::Array };
    let incoming = Incoming::from_array(form, move || Ok(header.array(input.file()?)))?;
    Ok(Item::Dataset(Incoming { datatype, ..incoming }))
}
