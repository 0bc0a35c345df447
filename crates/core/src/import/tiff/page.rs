//! One page of a TIFF: what its tags say, and its samples in bands of whole rows.

use std::fs::File;
use std::ops::Range;

use tiff::tags::Tag;

use super::directory::{Ifd, Tiff, cut_off};
use super::segment::{self, Coding};
use crate::import::incoming::{Batcher, PIECE};
use crate::import::input::changed;
use crate::import::pixels::MAX_PART;
use crate::import::{damaged, records, too_large};
use h5fs_base::error::{Error, Result};
use h5fs_base::geometry::{Span, element_count};
use h5fs_base::model::{Class, Datatype, Endian};

const IMAGE_DEPTH: Tag = Tag::Unknown(32_997);
const TILE_DEPTH: Tag = Tag::Unknown(32_998);
const YCBCR: u64 = 6;
/// The offset and size of a strip or tile that has no data, as GDAL writes them.
const ABSENT: (u64, u64) = (0, 0);

#[derive(Clone)]
pub struct Page {
    width: u64,
    height: u64,
    /// The slices of a volume.
    depth: u64,
    /// The number of colours that are stored in separate planes. Either this or `coding.samples` is 1.
    planes: u64,
    coding: Coding,
    is_tiled: bool,
    is_subsampled: bool,
    /// The rows and the slices of a strip or a tile.
    band_height: u64,
    band_depth: u64,
    /// The offset and the stored size of each strip or tile.
    segments: Vec<(u64, u64)>,
}

/// A strip, or a row of tiles.
struct Band {
    /// The position in the page of its first element.
    start: u64,
    rows: u64,
    slices: u64,
}

pub fn too_few(claimed: u64) -> Error {
    Error::invalid(format!(
        "it says that it has {claimed} pages, and has fewer: it is cut off, or has another file's description"
    ))
}

impl Page {
    pub fn read(tiff: &Tiff, directory: &Ifd) -> Result<Self> {
        let number = |tag, default| directory.number(tag, default);
        let is_tiled = directory.count(Tag::TileWidth) > 0;
        // Some programs list their tiles under the tags for strips.
        let (offsets, sizes) = match directory.count(Tag::TileOffsets) {
            0 => (directory.numbers(Tag::StripOffsets)?, directory.numbers(Tag::StripByteCounts)?),
            _ => (directory.numbers(Tag::TileOffsets)?, directory.numbers(Tag::TileByteCounts)?),
        };
        let (width, height) = (number(Tag::ImageWidth, 0)?, number(Tag::ImageLength, 0)?);
        let (depth, samples) = (number(IMAGE_DEPTH, 1)?, number(Tag::SamplesPerPixel, 1)?);
        let planes = if number(Tag::PlanarConfiguration, 1)? == 2 { samples } else { 1 };
        let coding = Coding {
            order: tiff.order,
            width: number(Tag::TileWidth, width)?,
            samples: samples / planes.max(1),
            bits: number(Tag::BitsPerSample, 1)?,
            format: number(Tag::SampleFormat, 1)?,
            compression: number(Tag::Compression, 1)?,
            predictor: number(Tag::Predictor, 1)?,
            has_reversed_bits: number(Tag::FillOrder, 1)? == 2,
        };
        coding.check()?;
        let (band_height, band_depth) = match is_tiled {
            true => (number(Tag::TileLength, 0)?, number(TILE_DEPTH, 1)?),
            false => (number(Tag::RowsPerStrip, height)?.min(height), 1),
        };
        if width == 0 || height == 0 {
            return Err(Error::invalid("it has no pixels"));
        }
        let is_sane = |side: u64| (1..=u32::MAX.into()).contains(&side);
        if ![width, height, depth, coding.width, band_height, band_depth].into_iter().all(is_sane)
            || !(1..=u16::MAX.into()).contains(&samples)
            || !(1..=128).contains(&coding.bits)
        {
            return Err(damaged("its sizes make no sense"));
        }
        let is_subsampled = number(Tag::PhotometricInterpretation, 1)? == YCBCR
            && directory.numbers(Tag::ChromaSubsampling)? != [1, 1];
        let segments = Vec::new();
        let mut page = Self {
            width,
            height,
            depth,
            planes,
            coding,
            is_tiled,
            is_subsampled,
            band_height,
            band_depth,
            segments,
        };
        let wanted = page.bands().saturating_mul(width.div_ceil(coding.width));
        // Early programs give no sizes for strips that are stored as they are.
        let lacks_sizes = page.is_streamed() && sizes.is_empty();
        if (offsets.len() as u64) < wanted || (sizes.len() < wanted as usize && !lacks_sizes) {
            let listed = offsets.len().min(sizes.len());
            return Err(damaged(format_args!("it lists {listed} of its {wanted} strips or tiles")));
        }
        let size = |n: u64| sizes.get(n as usize).copied().unwrap_or_else(|| page.strip_size(n));
        let segment = |n| match (offsets[n as usize], size(n)) {
            (0, 1..) => Err(damaged("a strip or tile has a size and no offset")),
            // Some programs give a size of 0 to plain strips that do have data.
            (_, 0) if !page.is_streamed() => Ok(ABSENT),
            segment => Ok(segment),
        };
        page.segments = (0..wanted).map(segment).collect::<Result<_>>()?;
        Ok(page)
    }

    /// The letter and the length of each axis.
    pub fn axes(&self) -> impl Iterator<Item = (char, u64)> {
        let lengths = [self.planes, self.depth, self.height, self.width, self.coding.samples];
        "SZYXS".chars().zip(lengths).filter(|&(letter, length)| length > 1 || matches!(letter, 'Y' | 'X'))
    }

    pub fn shape(&self) -> Vec<u64> {
        self.axes().map(|(_, length)| length).collect()
    }

    pub fn colours(&self) -> u64 {
        self.planes * self.coding.samples
    }

    pub fn is_volume(&self) -> bool {
        self.depth > 1
    }

    /// The shape of one slice of a strip or tile, if any is absent. It has no axis for planes.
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
        if self.is_subsampled {
            return Err(Error::invalid("its colours are subsampled, so its pixels have no exact values"));
        }
        let rows = if self.is_streamed() { 1 } else { self.band_height };
        let width = self.width.next_multiple_of(self.coding.width);
        let pixel = self.coding.samples * self.coding.bits.div_ceil(8);
        match element_count(&[self.band_depth, rows, width, pixel]) {
            ..=MAX_PART => Ok(()),
            _ => Err(too_large("a compressed strip or a row of tiles", MAX_PART)),
        }
    }

    pub fn check_within(&self, file_size: u64) -> Result<()> {
        match self.segments.iter().all(|&(offset, size)| offset.saturating_add(size) <= file_size) {
            true => Ok(()),
            false => Err(cut_off()),
        }
    }

    /// Whether `count` pages can follow each other from this one on, as its description says. They cannot if it is
    /// compressed or its own `directory` is among them, and then that description is of an earlier file.
    pub fn check_packed(&self, count: u64, directory: u64, tiff: &Tiff) -> Result<bool> {
        let start = self.segments[0].0;
        if !self.is_streamed() || (start..start.saturating_add(self.bytes_in(count))).contains(&directory) {
            return Ok(false);
        }
        self.moved_on(count - 1).check_within(tiff.size).map(|()| true).map_err(|_| too_few(count))
    }

    fn bytes_in(&self, pages: u64) -> u64 {
        element_count(&[pages, self.planes, self.depth, self.height, self.coding.row_bytes()])
    }

    fn strip_size(&self, band: u64) -> u64 {
        self.band(band).rows.saturating_mul(self.coding.row_bytes())
    }

    /// The page that is `pages` further on, where pages follow each other with no gap.
    pub fn moved_on(&self, pages: u64) -> Self {
        // The size is computed, as ImageJ's byte count may be that of all pages, cut to 32 bits.
        let moved = |(&(offset, _), band): (&(u64, u64), u64)| {
            (offset.saturating_add(self.bytes_in(pages)), self.strip_size(band))
        };
        Self { segments: self.segments.iter().zip(0..).map(moved).collect(), ..self.clone() }
    }

    /// Whether any rows can be read without the rest of their strip.
    pub fn is_streamed(&self) -> bool {
        !self.is_tiled && self.coding.is_verbatim()
    }

    pub fn bands(&self) -> u64 {
        let (down, deep) = (self.height.div_ceil(self.band_height), self.depth.div_ceil(self.band_depth));
        element_count(&[self.planes, deep, down])
    }

    fn band(&self, number: u64) -> Band {
        let (down, deep) = (self.height.div_ceil(self.band_height), self.depth.div_ceil(self.band_depth));
        let (row, slice) = (number % down * self.band_height, number / down % deep * self.band_depth);
        let rows_before =
            (number / down / deep * self.depth + slice).saturating_mul(self.height).saturating_add(row);
        Band {
            start: element_count(&[rows_before, self.width, self.coding.samples]),
            rows: self.band_height.min(self.height - row),
            slices: self.band_depth.min(self.depth - slice),
        }
    }

    /// `first` is the position of the page's first element in the array.
    pub fn read_band(&self, file: &File, number: u64, first: u64, batcher: &mut Batcher) -> Result<()> {
        let (coding, Band { start, rows, slices }) = (self.coding, self.band(number));
        let across = self.width.div_ceil(coding.width) as usize;
        let segments = &self.segments[number as usize * across..][..across];
        if !self.is_tiled && segments != [ABSENT] {
            batcher.seek(first + start)?;
            let (offset, size) = segments[0];
            let step = if self.is_streamed() { (PIECE as u64 / coding.row_bytes()).max(1) } else { rows };
            for done in (0..rows).step_by(step as usize) {
                let skipped = done * coding.row_bytes();
                let location = (offset + skipped, size.saturating_sub(skipped));
                segment::decode(file, location, coding, step.min(rows - done), &mut batcher.elements.bytes)?;
                batcher.pause()?;
            }
            return Ok(());
        }
        // An absent tile stays empty.
        let mut tiles = vec![Vec::new(); across];
        for (tile, &location) in tiles.iter_mut().zip(segments).filter(|(_, location)| **location != ABSENT) {
            segment::decode(file, location, coding, (slices - 1) * self.band_height + rows, tile)?;
        }
        for slice in 0..slices {
            batcher.seek(first + start + slice * self.height * self.width * coding.samples)?;
            let rows = slice * self.band_height..slice * self.band_height + rows;
            if segments.contains(&ABSENT) {
                self.put_sparse(&tiles, rows, batcher)?;
                continue;
            }
            for row in rows {
                (0..across)
                    .for_each(|n| batcher.elements.bytes.extend_from_slice(self.tile_row(&tiles, n, row)));
                batcher.pause()?;
            }
        }
        Ok(())
    }

    /// A row of the `n`th tile, without the part past the page's edge.
    fn tile_row<'a>(&self, tiles: &'a [Vec<u8>], n: usize, row: u64) -> &'a [u8] {
        let (across, pixel) = (self.coding.width, self.coding.samples * self.coding.bits.div_ceil(8));
        let kept = across.min(self.width - n as u64 * across);
        &tiles[n][(row * across * pixel) as usize..][..(kept * pixel) as usize]
    }

    /// Passes each tile on by itself, and those that are absent as regions without elements.
    fn put_sparse(&self, tiles: &[Vec<u8>], rows: Range<u64>, batcher: &mut Batcher) -> Result<()> {
        let coding = self.coding;
        // Whole rows of one plane are one region.
        let count = (rows.end - rows.start) * self.width * coding.samples;
        let band = batcher.set_aside(count)?.pop().ok_or_else(changed)?;
        let axis = band.0.len() - 1 - usize::from(coding.samples > 1);
        let mut n = 0;
        for group in tiles.chunk_by(|a, b| a.is_empty() && b.is_empty()) {
            let (start, mut slab) = (n as u64 * coding.width, band.clone());
            slab.0[axis] = Span::dense(start, (group.len() as u64 * coding.width).min(self.width - start));
            let present = if group[0].is_empty() { 0..0 } else { rows.clone() };
            batcher
                .put(slab, present.map(|row| self.tile_row(tiles, n, row)).collect::<Vec<_>>().concat())?;
            n += group.len();
        }
        Ok(())
    }
}
