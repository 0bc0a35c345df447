//! One page of a TIFF: what its tags say, and its samples in bands of whole rows.

use std::fs::File;
use std::io::{Read, Seek};

use tiff::decoder::Decoder;
use tiff::tags::{ByteOrder, IfdPointer, Tag};

use super::segment::{self, Coding};
use crate::error::{Error, Result};
use crate::geometry::{Span, element_count};
use crate::import::incoming::{PIECE, Run};
use crate::import::input::changed;
use crate::import::pixels::{self, LARGEST_PART};
use crate::import::{damaged, records, too_large};
use crate::memory::zeroed;
use crate::model::{Class, Datatype, Endian};

const WHITE_IS_ZERO: u64 = 0;
const YCBCR: u64 = 6;
/// The offset and size of a strip or tile that is all zeros, as GDAL writes them.
const ABSENT: (u64, u64) = (0, 0);

#[derive(Clone)]
pub struct Page {
    pub next: Option<IfdPointer>,
    pub is_thumbnail: bool,
    pub description: String,
    pub attributes: Vec<(&'static str, String)>,
    width: u64,
    height: u64,
    /// The number of colours that are stored in separate planes. Either this or `coding.samples` is 1.
    planes: u64,
    coding: Coding,
    is_tiled: bool,
    is_subsampled: bool,
    /// The rows of a strip or a tile.
    band_height: u64,
    /// The offset and the stored size of each strip or tile.
    segments: Vec<(u64, u64)>,
}

impl Page {
    pub fn read(decoder: &mut Decoder<impl Read + Seek>, pointer: IfdPointer) -> Result<Self> {
        let order = if decoder.byte_order() == ByteOrder::BigEndian { Endian::Big } else { Endian::Little };
        let directory = decoder.read_directory(pointer).map_err(damaged)?;
        let mut tags = decoder.read_directory_tags(&directory);
        // Instruments put all sorts of bytes here.
        let description = tags.get_tag_ascii_string(Tag::ImageDescription).unwrap_or_default();
        let mut list =
            |tag| tags.find_tag_unsigned_vec::<u64>(tag).map(Option::unwrap_or_default).map_err(damaged);
        let is_tiled = directory.contains(Tag::TileOffsets);
        let offsets = list(if is_tiled { Tag::TileOffsets } else { Tag::StripOffsets })?;
        let sizes = list(if is_tiled { Tag::TileByteCounts } else { Tag::StripByteCounts })?;
        let (colours, subsampling) = (list(Tag::ColorMap)?, list(Tag::ChromaSubsampling)?);
        let mut number = |tag, default: u64| match &list(tag)?[..] {
            [] => Ok(default),
            [first, rest @ ..] if rest.iter().all(|other| other == first) => Ok(*first),
            _ => Err(Error::invalid(format!("its colours differ in {tag:?}"))),
        };
        let (width, height) = (number(Tag::ImageWidth, 0)?, number(Tag::ImageLength, 0)?);
        let samples = number(Tag::SamplesPerPixel, 1)?;
        let planes = if number(Tag::PlanarConfiguration, 1)? == 2 { samples } else { 1 };
        let photometric = number(Tag::PhotometricInterpretation, 1)?;
        let coding = Coding {
            order,
            width: if is_tiled { number(Tag::TileWidth, 0)? } else { width },
            samples: samples / planes.max(1),
            bits: number(Tag::BitsPerSample, 1)?,
            format: number(Tag::SampleFormat, 1)?,
            compression: number(Tag::Compression, 1)?,
            predictor: number(Tag::Predictor, 1)?,
            has_reversed_bits: number(Tag::FillOrder, 1)? == 2,
        };
        let band_height = match is_tiled {
            true => number(Tag::TileLength, 0)?,
            false => number(Tag::RowsPerStrip, height)?.min(height),
        };
        let is_sane = |side: u64| (1..=u32::MAX.into()).contains(&side);
        if ![width, height, coding.width, band_height].into_iter().all(is_sane)
            || !(1..=u16::MAX.into()).contains(&samples)
            || !(1..=128).contains(&coding.bits)
        {
            return Err(damaged("its sizes make no sense"));
        }
        let wanted = element_count(&[planes, height.div_ceil(band_height), width.div_ceil(coding.width)]);
        if offsets.len() as u64 != wanted || sizes.len() != offsets.len() {
            return Err(damaged(format_args!("it lists {} of its {wanted} strips or tiles", offsets.len())));
        }
        let mut attributes = Vec::new();
        if !colours.is_empty() {
            let count = colours.len() / 3;
            let colour = |n| [0, 1, 2].map(|channel| colours[channel * count + n] as u16);
            attributes.push(pixels::palette((0..count).map(colour)));
        }
        attributes.extend((photometric == WHITE_IS_ZERO).then(|| ("photometric", "WhiteIsZero".into())));
        attributes.extend(description.starts_with("ImageJ=").then(|| ("imagej", description.clone())));
        Ok(Self {
            next: directory.next(),
            // Bit 0 marks a copy of lower resolution, and bit 2 a mask.
            is_thumbnail: number(Tag::NewSubfileType, 0)? & 0b101 != 0,
            description,
            attributes,
            width,
            height,
            planes,
            coding,
            is_tiled,
            is_subsampled: photometric == YCBCR && subsampling != [1, 1],
            band_height,
            segments: offsets.into_iter().zip(sizes).collect(),
        })
    }

    pub fn shape(&self) -> Vec<u64> {
        let if_several = |count: u64| (count > 1).then_some(count);
        let axes =
            [if_several(self.planes), Some(self.height), Some(self.width), if_several(self.coding.samples)];
        axes.into_iter().flatten().collect()
    }

    /// The shape of a strip or tile, if any is absent. It has no axis for planes.
    pub fn sparse_block(&self) -> Option<Vec<u64>> {
        let mut block = vec![self.band_height.min(self.height), self.coding.width.min(self.width)];
        block.extend((self.coding.samples > 1).then_some(self.coding.samples));
        self.segments.contains(&ABSENT).then_some(block)
    }

    pub fn datatype(&self) -> Result<Datatype> {
        let (size, stored) = (self.coding.bits.div_ceil(8) as usize, Endian::HOST);
        Ok(match (self.coding.format, self.coding.bits) {
            (1 | 4, 1..=16 | 32 | 64) => records::integer(size, false),
            (2, 8 | 16 | 32 | 64) => records::integer(size, true),
            (3, 16 | 32 | 64) => Datatype { size, class: Class::Float { stored } },
            (6, 64 | 128) => Datatype { size, class: Class::Complex { stored } },
            (format, bits) => {
                return Err(Error::invalid(format!(
                    "samples of {bits} bits in format {format} cannot be read"
                )));
            }
        })
    }

    pub fn check_readable(&self) -> Result<()> {
        self.coding.check()?;
        if self.is_subsampled {
            return Err(Error::invalid("its colours are subsampled, so its pixels have no exact values"));
        }
        let rows = if self.is_streamed() { 1 } else { self.band_height };
        let width = self.width.next_multiple_of(self.coding.width);
        match element_count(&[rows, width, self.coding.samples, self.coding.bits.div_ceil(8)]) {
            ..=LARGEST_PART => Ok(()),
            _ => Err(too_large("a compressed strip or a row of tiles", LARGEST_PART)),
        }
    }

    pub fn check_within(&self, file_size: u64) -> Result<()> {
        match self.segments.iter().all(|&(offset, size)| offset.saturating_add(size) <= file_size) {
            true => Ok(()),
            false => Err(Error::invalid("the file is cut off")),
        }
    }

    /// The page that lies `pages` further on, where pages follow each other with no gap.
    pub fn moved_on(&self, pages: u64) -> Result<Self> {
        if !self.is_streamed() {
            return Err(damaged("it says that it has more pages than one, and describes no other"));
        }
        let step = element_count(&[pages, self.planes, self.height, self.coding.row_bytes()]);
        let segments = self.segments.iter().enumerate().map(|(band, &(offset, _))| {
            // The size is computed, as ImageJ's byte count may be that of all pages, cut to 32 bits.
            (offset.saturating_add(step), self.rows_in(band as u64) * self.coding.row_bytes())
        });
        Ok(Self { segments: segments.collect(), ..self.clone() })
    }

    /// Whether any rows can be read without the rest of their strip.
    fn is_streamed(&self) -> bool {
        !self.is_tiled && self.coding.is_verbatim()
    }

    fn bands_per_plane(&self) -> u64 {
        self.height.div_ceil(self.band_height)
    }

    /// A band is a strip, or a row of tiles.
    pub fn bands(&self) -> u64 {
        self.planes * self.bands_per_plane()
    }

    fn first_row(&self, band: u64) -> u64 {
        band % self.bands_per_plane() * self.band_height
    }

    fn rows_in(&self, band: u64) -> u64 {
        self.band_height.min(self.height - self.first_row(band))
    }

    pub fn elements_before(&self, band: u64) -> u64 {
        (band / self.bands_per_plane() * self.height + self.first_row(band))
            * self.width
            * self.coding.samples
    }

    pub fn read_band(&self, file: &File, band: u64, run: &mut Run) -> Result<()> {
        let (coding, rows) = (self.coding, self.rows_in(band));
        let across = self.width.div_ceil(coding.width) as usize;
        let places = &self.segments[band as usize * across..][..across];
        if places.contains(&ABSENT) {
            return self.read_sparse_band(file, places, rows, run);
        }
        if !self.is_tiled {
            let (offset, size) = places[0];
            let step = if self.is_streamed() { (PIECE as u64 / coding.row_bytes()).max(1) } else { rows };
            for done in (0..rows).step_by(step as usize) {
                let skipped = done * coding.row_bytes();
                let place = (offset + skipped, size.saturating_sub(skipped));
                segment::decode(file, place, coding, step.min(rows - done), &mut run.elements.bytes)?;
                run.pause()?;
            }
            return Ok(());
        }
        let pixel = (coding.samples * coding.bits.div_ceil(8)) as usize;
        let (row, tile_row) = (self.width as usize * pixel, coding.width as usize * pixel);
        let (mut whole, mut tile) = (zeroed(rows * row as u64)?, Vec::new());
        for (n, &place) in places.iter().enumerate() {
            tile.clear();
            segment::decode(file, place, coding, rows, &mut tile)?;
            let kept = tile_row.min(row - n * tile_row);
            for (to, from) in whole.chunks_exact_mut(row).zip(tile.chunks_exact(tile_row)) {
                to[n * tile_row..][..kept].copy_from_slice(&from[..kept]);
            }
        }
        run.elements.bytes.append(&mut whole);
        run.pause()
    }

    /// Passes each tile on by itself, and those that are absent as regions without elements.
    fn read_sparse_band(&self, file: &File, places: &[(u64, u64)], rows: u64, run: &mut Run) -> Result<()> {
        let coding = self.coding;
        // Whole rows of one plane are one region.
        let band = run.set_aside(rows * self.width * coding.samples)?.pop().ok_or_else(changed)?;
        let axis = band.0.len() - 1 - usize::from(coding.samples > 1);
        let pixel = (coding.samples * coding.bits.div_ceil(8)) as usize;
        let mut start = 0;
        for group in places.chunk_by(|a, b| *a == ABSENT && *b == ABSENT) {
            let width = (group.len() as u64 * coding.width).min(self.width - start);
            let (mut slab, mut tile) = (band.clone(), Vec::new());
            slab.0[axis] = Span::dense(start, width);
            if group[0] != ABSENT {
                segment::decode(file, group[0], coding, rows, &mut tile)?;
            }
            let rows =
                tile.chunks_exact(coding.width as usize * pixel).map(|row| &row[..width as usize * pixel]);
            run.put(slab, rows.collect::<Vec<_>>().concat())?;
            start += width;
        }
        Ok(())
    }
}
