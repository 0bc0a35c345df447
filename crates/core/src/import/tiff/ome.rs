//! The XML of an OME-TIFF, which says which plane of which image each page is.

use serde::Deserialize;

use super::modulo::{Annotations, Reference};
use super::page::Page;
use super::series::Series;
use h5fs_base::geometry::element_count;

/// The TIFF that holds the XML.
pub struct OmeFile<'a> {
    pub name: &'a [u8],
    /// The number of pages, without thumbnails.
    pub pages: u64,
    /// The thumbnails' positions among all pages, in ascending order.
    pub thumbnails: &'a [u64],
}

#[derive(Deserialize)]
struct Ome {
    #[serde(rename = "@UUID")]
    uuid: Option<String>,
    #[serde(rename = "Image", default)]
    images: Vec<Image>,
    #[serde(rename = "StructuredAnnotations", default)]
    annotations: Annotations,
}

#[derive(Deserialize)]
struct Image {
    #[serde(rename = "Pixels")]
    pixels: Pixels,
    #[serde(rename = "AnnotationRef", default)]
    annotations: Vec<Reference>,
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

    /// The name of another file, if the planes are in several.
    fn other_file(&self) -> Option<&str> {
        let files =
            || self.images.iter().flat_map(|image| &image.pixels.runs).filter_map(|run| run.file.as_ref());
        let own = files().find(|file| Some(&file.uuid) == self.uuid.as_ref()).or_else(|| files().next())?;
        files().find(|file| file.uuid != own.uuid).map(|file| &*file.name)
    }

    /// The images that are wholly in this file, other than thumbnails. A microscope may give each position a file.
    fn images_in(&self, file: &OmeFile) -> Vec<&Image> {
        let is_alone = self.other_file().is_none();
        let is_own =
            |id: &FileId| self.uuid.as_ref().map_or(id.name.as_bytes() == file.name, |own| *own == id.uuid);
        let is_here = |run: &TiffData| is_alone || run.file.as_ref().is_none_or(is_own);
        let is_thumbnail = |run: &TiffData| file.thumbnails.binary_search(&run.page.unwrap_or(0)).is_ok();
        let is_wanted = |image: &&Image| {
            image.pixels.runs.iter().all(is_here) && !image.pixels.runs.iter().all(is_thumbnail)
        };
        self.images.iter().filter(is_wanted).collect()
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

/// `None` unless the file's images have one shape, and their planes are its pages. Several images get an axis.
pub fn series(description: &str, page: &Page, file: &OmeFile) -> Option<Series> {
    let (ome, count) = (Ome::parse(description)?, file.pages);
    let images = ome.images_in(file);
    let axes = images.first()?.pixels.axes(page)?;
    let planes = element_count(&axes.iter().map(|axis| axis.1).collect::<Vec<_>>());
    let length = Some(images.len() as u64).filter(|length| length.saturating_mul(planes) == count)?;
    let all_axes = |image: &Image| ome.annotations.split(&axes, &image.annotations);
    let (named, mut order) = (all_axes(images.first()?)?, Vec::new());
    for image in images {
        image.pixels.axes(page).filter(|own| *own == axes && all_axes(image).as_ref() == Some(&named))?;
        for number in image.pixels.pages(&axes, planes, count)? {
            order.push(number - file.thumbnails.binary_search(&number).err()? as u64);
        }
    }
    let mut sorted = order.clone();
    sorted.sort_unstable();
    let series = Series::along(&[&[('I', length)], &named[..]].concat(), page);
    sorted.into_iter().eq(0..count).then_some(Series { order: Some(order), ..series })
}
