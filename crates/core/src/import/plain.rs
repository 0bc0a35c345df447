//! Any file, as its bytes.

use super::{Context, Form, Incoming, Input, Item};
use crate::view::raw_file_array;
use h5fs_base::error::Result;
use h5fs_base::model::{ByteOrder, Datatype};

pub fn open(input: &Input, _: &Context, _: Option<&Datatype>) -> Result<Item> {
    let input = input.clone();
    let bytes =
        move || Ok(raw_file_array(input.file()?, Datatype::BYTE, vec![input.size()], ByteOrder::Native));
    Incoming::from_array(Form::Plain, bytes).map(Item::Dataset)
}
