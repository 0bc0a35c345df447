//! The tags that say what a page's values mean, as attributes.

use tiff::tags::Tag;

use super::directory::Ifd;
use crate::array::InMemory;
use crate::import::{cells, pixels};
use crate::view::{self, cell::Notation};
use h5fs_base::error::Result;
use h5fs_base::model::{Class, Datatype};

const GDAL_METADATA: Tag = Tag::Unknown(42_112);
const GDAL_NODATA: Tag = Tag::Unknown(42_113);
const WHITE_IS_ZERO: u64 = 0;

pub type TagAttributes = Vec<(&'static str, String)>;

pub fn of(directory: &Ifd, datatype: &Datatype) -> Result<TagAttributes> {
    let mut attributes = Vec::new();
    let colours = directory.numbers(Tag::ColorMap)?;
    if !colours.is_empty() {
        let count = colours.len() / 3;
        let colour = |n| [0, 1, 2].map(|channel| colours[channel * count + n] as u16);
        attributes.push(pixels::palette((0..count).map(colour)));
    }
    if directory.number(Tag::PhotometricInterpretation, 1)? == WHITE_IS_ZERO {
        attributes.push(("photometric", "WhiteIsZero".into()));
    }
    if let orientation @ 2..=8 = directory.number(Tag::Orientation, 1)? {
        attributes.push(("orientation", orientation.to_string()));
    }
    let nodata = match nodata(directory, datatype) {
        Ok(value) if !value.is_empty() => {
            let value = InMemory { datatype: datatype.clone(), shape: Vec::new(), elements: value.into() };
            String::from_utf8_lossy(&view::attribute_bytes(&value)).into_owned()
        }
        _ => directory.text(GDAL_NODATA)?,
    };
    let metadata = directory.text(GDAL_METADATA)?;
    let calibration = calibration(&metadata, &directory.text(Tag::ImageDescription)?);
    let texts = [("nodata", nodata), ("calibration", calibration), ("gdal_metadata", metadata)];
    attributes.extend(texts.into_iter().filter(|(_, text)| !text.is_empty()));
    Ok(attributes)
}

/// GDAL's scales and offsets, or ImageJ's function, on a line each. They are set apart from the texts that hold
/// them, as those differ between the files of any stack.
fn calibration(metadata: &str, description: &str) -> String {
    let is_scaling = |item: &&str| item.contains("role=\"scale\"") || item.contains("role=\"offset\"");
    let items = metadata.split_inclusive("</Item>").filter_map(|item| item.get(item.rfind("<Item")?..));
    let is_function = |line: &&str| matches!(line.as_bytes(), [b'c', b'f' | b'0'..=b'9', b'=', ..]);
    let lines = description.strip_prefix("ImageJ=").unwrap_or_default().lines();
    items.filter(is_scaling).chain(lines.filter(is_function)).collect::<Vec<_>>().join("\n")
}

/// The element that means no data, and that absent strips and tiles hold. Empty if none is named.
pub fn nodata(directory: &Ifd, datatype: &Datatype) -> Result<Vec<u8>> {
    let mut text = directory.text(GDAL_NODATA)?;
    if text.is_empty() {
        return Ok(Vec::new());
    }
    // GDAL rounds such as -2147483647 to the nearest float, which the parser does only to a fraction.
    if matches!(datatype.class, Class::Float { .. }) && text.parse::<i128>().is_ok() {
        text.push_str(".0");
    }
    let mut element = vec![0; datatype.size];
    cells::store(&Notation::default(), text.as_bytes(), datatype, &mut element, &mut Default::default())
        .map_err(|error| error.about("its value for no data"))?;
    Ok(element)
}
