//! What the programs that write TIFF say of its pages: how many there are, and which axes they form.
//!
//! Shapes and the letters of axes are tifffile's. A program that rewrites a file often keeps its description, so
//! one that does not fit the pages says nothing about them.

use serde_json::Value;
use tiff::tags::Tag;

use super::directory::Ifd;
use super::ome;
use super::page::Page;
use h5fs_base::error::Result;
use h5fs_base::geometry::element_count;

/// MetaMorph's tag with six numbers for each plane.
const UIC2: Tag = Tag::Unknown(33_629);
/// HDF5's limit, less the axis that a stack of files adds.
const MAX_AXES: usize = 31;

/// The pages as one array.
pub struct Series {
    pub shape: Vec<u64>,
    /// A letter for each axis, if the file names them.
    pub axes: Option<String>,
    /// The page of each plane in C order, if that may differ from the order in the file.
    pub order: Option<Vec<u64>>,
}

impl Series {
    /// Pages along these axes, without those of length 1.
    pub fn along(axes: &[(char, u64)], page: &Page) -> Self {
        let (letters, shape) = axes.iter().copied().filter(|axis| axis.1 > 1).chain(page.axes()).unzip();
        Self { shape, axes: Some(letters), order: None }
    }
}

/// The description of one of tifffile's series, which h5fs writes too.
fn shaped(description: &str) -> Option<(Vec<u64>, Value)> {
    // Its early releases wrote a tuple.
    if let Some(tuple) = description.strip_prefix("shape=(") {
        let sides = tuple.strip_suffix(')')?.split_terminator(',').map(|side| side.trim().parse().ok());
        return Some((sides.collect::<Option<_>>()?, Value::Null));
    }
    let json: Value = serde_json::from_str(description).ok()?;
    Some((json.get("shape")?.as_array()?.iter().map(Value::as_u64).collect::<Option<_>>()?, json))
}

/// The description that says how the pages are laid out.
pub fn description(directory: &Ifd) -> Result<String> {
    let mut all = directory.descriptions()?;
    all.sort_by_key(|description| shaped(description).is_none());
    Ok(all.into_iter().next().unwrap_or_default())
}

/// The descriptions that say more than a shape, as one text.
pub fn remarks(directory: &Ifd) -> Result<String> {
    let is_shape = |text: &str| {
        shaped(text).is_some_and(|(_, json)| json.as_object().is_none_or(|keys| keys.len() == 1))
    };
    let mut all = directory.descriptions()?;
    all.retain(|description| !is_shape(description));
    Ok(all.join("\n"))
}

fn imagej_value<'a>(description: &'a str, key: &str) -> Option<&'a str> {
    let mut lines = description.strip_prefix("ImageJ=")?.lines();
    lines.find_map(|line| Some(line.strip_prefix(key)?.strip_prefix('=')?.trim()))
}

fn imagej_count(description: &str, key: &str) -> u64 {
    imagej_value(description, key).and_then(|count| count.parse().ok()).unwrap_or(1)
}

/// How many pages are stored one after another from this one on, in a file that describes no other.
pub fn packed_pages(directory: &Ifd, description: &str, page: &Page) -> u64 {
    let truncated = shaped(description).filter(|(_, json)| json["truncated"] == true);
    let of_tifffile = truncated.map_or(1, |(shape, _)| element_count(&shape) / element_count(&page.shape()));
    of_tifffile.max(imagej_count(description, "images")).max(directory.count(UIC2))
}

/// `directory`, `description` and `page` are those of the first page.
pub fn find(directory: &Ifd, description: &str, page: &Page, file: &ome::OmeFile) -> Result<Series> {
    let count = file.pages;
    let described = of_tifffile(description, page, count)
        .or_else(|| of_imagej(description, page, count))
        .or_else(|| ome::series(description, page, file));
    if let Some(series) = described {
        return Ok(series);
    }
    if count > 1 && directory.count(UIC2) == count {
        let numbers = directory.numbers_as(UIC2, 6 * count, 4)?;
        let planes = numbers.as_chunks::<6>().0;
        let letter = match () {
            _ if planes.iter().all(|[distance, ..]| *distance != 0) => 'Z',
            _ if planes.windows(2).all(|pair| pair[0][3] != pair[1][3]) => 'T',
            _ => 'I',
        };
        return Ok(Series::along(&[(letter, count)], page));
    }
    let series = Series::along(&[('I', count)], page);
    Ok(Series { axes: series.axes.filter(|_| page.is_volume()), ..series })
}

fn of_tifffile(description: &str, page: &Page, count: u64) -> Option<Series> {
    let (shape, json) = shaped(description)?;
    let squeezed = |shape: &[u64]| shape.iter().copied().filter(|&side| side != 1).collect::<Vec<_>>();
    let fits = (1..=MAX_AXES).contains(&shape.len())
        && element_count(&shape) == element_count(&page.shape()).saturating_mul(count)
        && squeezed(&shape).ends_with(&squeezed(&page.shape()));
    let axes = json["axes"].as_str().filter(|axes| axes.len() == shape.len()).map(Into::into);
    fits.then_some(Series { shape, axes, order: None })
}

fn of_imagej(description: &str, page: &Page, count: u64) -> Option<Series> {
    let size = |key| imagej_count(description, key);
    let (frames, slices) = (size("frames"), size("slices"));
    // Bio-Formats counts the colours within a page as channels.
    let channels = if element_count(&[frames, slices]) == count { 1 } else { size("channels") };
    let mut axes = [('T', frames), ('Z', slices), ('C', channels)];
    if let Some(order) = imagej_value(description, "order").filter(|order| order.len() == 3) {
        axes.sort_by_key(|(letter, _)| std::cmp::Reverse(order.to_ascii_uppercase().find(*letter)));
    }
    let fits = description.starts_with("ImageJ=") && element_count(&[frames, slices, channels]) == count;
    fits.then(|| Series::along(&axes, page))
}
