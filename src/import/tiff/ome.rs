//! The XML of an OME-TIFF, which says which plane of which image each page is.

use serde::Deserialize;

use super::page::Page;
use super::series::Series;
use crate::geometry::element_count;

#[derive(Deserialize)]
struct Ome {
    #[serde(rename = "@UUID")]
    uuid: Option<String>,
    #[serde(rename = "Image", default)]
    images: Vec<Image>,
}

#[derive(Deserialize)]
struct Image {
    #[serde(rename = "Pixels")]
    pixels: Pixels,
}

#[derive(Deserialize)]
struct Pixels {
    /// From the fastest axis to the slowest, as in `XYZCT`.
    #[serde(rename = "@DimensionOrder")]
    order: String,
    #[serde(rename = "@SizeC")]
    channels: u64,
    #[serde(rename = "@SizeZ")]
    slices: u64,
    #[serde(rename = "@SizeT")]
    times: u64,
    #[serde(rename = "TiffData", default)]
    runs: Vec<TiffData>,
}

/// Consecutive pages that are consecutive planes.
#[derive(Deserialize, Default)]
#[serde(default)]
struct TiffData {
    #[serde(rename = "@IFD")]
    page: Option<u64>,
    #[serde(rename = "@PlaneCount", alias = "@NumPlanes")]
    count: Option<u64>,
    #[serde(rename = "@FirstC")]
    channel: u64,
    #[serde(rename = "@FirstZ")]
    slice: u64,
    #[serde(rename = "@FirstT")]
    time: u64,
    #[serde(rename = "UUID")]
    file: Option<FileId>,
}

#[derive(Deserialize, Default, PartialEq)]
#[serde(default)]
struct FileId {
    #[serde(rename = "@FileName")]
    name: String,
    #[serde(rename = "$text")]
    uuid: String,
}

impl Ome {
    fn parse(description: &str) -> Option<Self> {
        description.trim_end().ends_with("OME>").then(|| quick_xml::de::from_str(description).ok())?
    }

    /// The name of another file, if the planes lie in several.
    fn other_file(&self) -> Option<&str> {
        let files =
            || self.images.iter().flat_map(|image| &image.pixels.runs).filter_map(|run| run.file.as_ref());
        let own = files().find(|file| Some(&file.uuid) == self.uuid.as_ref()).or_else(|| files().next())?;
        files().find(|file| file.uuid != own.uuid).map(|file| &*file.name)
    }
}

impl Pixels {
    /// From the slowest to the fastest. OME counts the colours within a page as channels.
    fn axes(&self, page: &Page) -> Option<Vec<(char, u64)>> {
        let axis = |letter| match letter {
            'C' => Some((letter, (self.channels / page.colours()).max(1))),
            'Z' => Some((letter, self.slices)),
            'T' => Some((letter, self.times)),
            _ => None,
        };
        self.order.strip_prefix("XY").filter(|rest| rest.len() == 3)?.chars().rev().map(axis).collect()
    }

    /// The page of each of its `planes`, if all have one among `count`.
    fn pages(&self, axes: &[(char, u64)], planes: u64, count: u64) -> Option<Vec<u64>> {
        let (mut pages, mut room) = (vec![None; planes as usize], planes);
        for run in &self.runs {
            let first = axes.iter().try_fold(0, |plane, &(letter, size)| {
                let index = match letter {
                    'C' => run.channel,
                    'Z' => run.slice,
                    _ => run.time,
                };
                (index < size).then(|| plane * size + index)
            })?;
            let length = run.count.unwrap_or(if run.page.is_some() { 1 } else { count }).min(planes - first);
            room = room.checked_sub(length)?;
            for n in 0..length {
                pages[(first + n) as usize] = run.page.unwrap_or(0).checked_add(n);
            }
        }
        pages.into_iter().collect()
    }
}

/// A file that has further planes of the images, if there is one.
pub fn other_file(description: &str) -> Option<String> {
    Ome::parse(description)?.other_file().map(Into::into)
}

/// `None` unless the images have one shape, and their planes are the `count` pages. Several images get an axis.
pub fn series(description: &str, page: &Page, count: u64) -> Option<Series> {
    let ome = Ome::parse(description).filter(|ome| ome.other_file().is_none())?;
    let axes = ome.images.first()?.pixels.axes(page)?;
    let planes = element_count(&axes.iter().map(|axis| axis.1).collect::<Vec<_>>());
    let images = Some(ome.images.len() as u64).filter(|images| images.saturating_mul(planes) == count)?;
    let mut order = Vec::new();
    for Image { pixels } in &ome.images {
        order.extend(
            pixels.axes(page).filter(|own| *own == axes).and_then(|_| pixels.pages(&axes, planes, count))?,
        );
    }
    let mut sorted = order.clone();
    sorted.sort_unstable();
    let series = Series::along(&[&[('I', images)], &axes[..]].concat(), page);
    sorted.into_iter().eq(0..count).then_some(Series { order: Some(order), ..series })
}
