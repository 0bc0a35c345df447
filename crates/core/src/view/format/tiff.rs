//! `.tiff`: computed directories, one for each page, in front of the raw bytes. A page is one strip.

use std::sync::Arc;

use crate::array::{Array, Cursor, Flat, Piece};
use crate::view::content::{Joined, clip};
use crate::view::select::{full_shape, lowered_outline};
use crate::view::{Content, Shared, ViewContext};
use h5fs_base::error::{Error, Result};
use h5fs_base::geometry::element_count;
use h5fs_base::model::{Class, Datatype, Endian};

/// The room for one directory with its longer values, and for the file's header in front of the first.
const SLOT: u64 = 384;
const HEADER: u64 = 16;
/// Leaves room for the directories below the largest size of a file.
const MAX_SIZE: u64 = 1 << 62;

/// Whether the array makes a TIFF of one page.
pub fn is_image(array: &dyn Array) -> bool {
    let axes = full_shape(array).len();
    Directories::of(&lowered_outline(array)).is_ok_and(|it| axes == if it.samples == 1 { 2 } else { 3 })
}

pub fn render(array: Shared, context: &ViewContext) -> Result<Arc<dyn Content>> {
    Ok(Arc::new(Joined(vec![
        Arc::new(Directories::of(&*array)?),
        Arc::new(Flat::new(array, &context.engine)),
    ])))
}

/// All that comes before the pixels, in the host's byte order.
pub struct Directories {
    pages: u64,
    height: u32,
    width: u32,
    /// In one pixel: 1 for grey, 3 for colour and 4 for colour with alpha.
    samples: u16,
    sample_size: u16,
    sample_format: u16,
    /// The shape as tifffile records it, so that an axis of length 1 survives.
    description: String,
}

/// A tag's type, count and bytes.
struct TagValue(u16, u64, Vec<u8>);

fn short(value: u16) -> TagValue {
    TagValue(3, 1, value.to_ne_bytes().into())
}

fn long(value: u32) -> TagValue {
    TagValue(4, 1, value.to_ne_bytes().into())
}

fn sample_format(datatype: &Datatype) -> Option<u16> {
    match datatype.class {
        Class::Integer { signed, .. } | Class::Enum { signed, .. } => Some(if signed { 2 } else { 1 }),
        Class::Bool => Some(1),
        Class::Float { .. } if datatype.size <= 8 => Some(3),
        Class::Complex { .. } if datatype.size <= 16 => Some(6),
        _ => None,
    }
}

impl Directories {
    pub fn of(array: &dyn Array) -> Result<Self> {
        let (shape, sample) = (full_shape(array), array.datatype().unfolded().1);
        let may_be_colour = matches!(sample.class, Class::Integer { .. } | Class::Float { .. });
        let (sides, samples) = match shape[..] {
            [height, width] => ([1, height, width], 1),
            [height, width, samples @ (3 | 4)] if may_be_colour => ([1, height, width], samples as u16),
            [pages, height, width] => ([pages, height, width], 1),
            [pages, height, width, samples @ (3 | 4)] if may_be_colour => {
                ([pages, height, width], samples as u16)
            }
            _ => {
                return Err(Error::unsupported(format!(
                    "a TIFF needs 2 or 3 axes, and may have a further one of 3 or 4 colours; the shape is {shape:?}"
                )));
            }
        };
        let sample_format = sample_format(sample)
            .ok_or_else(|| Error::unsupported("a TIFF holds only numbers of up to 64 bits"))?;
        if sides.contains(&0) {
            return Err(Error::unsupported("a TIFF cannot be empty"));
        }
        let size = element_count(&shape).saturating_mul(sample.size as u64);
        match sides.map(u32::try_from) {
            [Ok(pages), Ok(height), Ok(width)] if size <= MAX_SIZE => {
                let (pages, sample_size) = (pages.into(), sample.size as u16);
                let description = format!("{{\"shape\": {shape:?}}}\0");
                Ok(Self { pages, height, width, samples, sample_size, sample_format, description })
            }
            _ => Err(Error::unsupported("the array is too large for a TIFF; take a slice")),
        }
    }

    fn page_size(&self) -> u64 {
        u64::from(self.height) * u64::from(self.width) * u64::from(self.samples * self.sample_size)
    }

    /// Whether offsets need BigTIFF's 64 bits.
    fn is_big(&self) -> bool {
        self.size() + self.pages * self.page_size() > u32::MAX.into()
    }

    /// An offset or a count, at the width that the file uses for them.
    fn word(&self, value: u64) -> Vec<u8> {
        if self.is_big() { value.to_ne_bytes().into() } else { (value as u32).to_ne_bytes().into() }
    }

    fn header(&self) -> Vec<u8> {
        let order = if Endian::HOST == Endian::Big { b"MM" } else { b"II" };
        let version: &[u16] = if self.is_big() { &[43, 8, 0] } else { &[42] };
        [order, bytemuck::cast_slice(version), &self.word(HEADER)].concat()
    }

    fn tags(&self, page: u64) -> Vec<(u16, TagValue)> {
        let offset = |value| TagValue(if self.is_big() { 16 } else { 4 }, 1, self.word(value));
        let one = || TagValue(5, 1, [1u32.to_ne_bytes(); 2].concat());
        let each =
            |value: u16| TagValue(3, self.samples.into(), value.to_ne_bytes().repeat(self.samples.into()));
        let mut tags = vec![
            (256, long(self.width)),                              // ImageWidth
            (257, long(self.height)),                             // ImageLength
            (258, each(8 * self.sample_size)),                    // BitsPerSample
            (259, short(1)),                                      // Compression: none
            (262, short(1 + u16::from(self.samples > 1))),        // PhotometricInterpretation: grey or RGB
            (273, offset(self.size() + page * self.page_size())), // StripOffsets
            (277, short(self.samples)),                           // SamplesPerPixel
            (278, long(self.height)),                             // RowsPerStrip
            (279, offset(self.page_size())),                      // StripByteCounts
            (282, one()),                                         // XResolution
            (283, one()),                                         // YResolution
            (296, short(1)),                                      // ResolutionUnit: none
            (339, each(self.sample_format)),                      // SampleFormat
        ];
        if self.samples == 4 {
            tags.insert(tags.len() - 1, (338, short(2))); // ExtraSamples: alpha, not premultiplied
        }
        if page == 0 {
            let text = self.description.as_bytes();
            tags.insert(5, (270, TagValue(2, text.len() as u64, text.into()))); // ImageDescription
        }
        tags
    }

    fn slot(&self, page: u64) -> Vec<u8> {
        let (tags, word) = (self.tags(page), self.word(0).len());
        let mut slot = if page == 0 { self.header() } else { Vec::new() };
        slot.resize(HEADER as usize, 0);
        let count = tags.len() as u16;
        slot.extend(if self.is_big() { self.word(count.into()) } else { count.to_ne_bytes().into() });
        let end = page * SLOT + (slot.len() + tags.len() * (4 + 2 * word) + word) as u64;
        let mut longer = Vec::new();
        for (tag, TagValue(kind, count, mut bytes)) in tags {
            slot.extend([tag.to_ne_bytes(), kind.to_ne_bytes()].concat());
            slot.extend(self.word(count));
            bytes.resize(bytes.len().next_multiple_of(word), 0);
            if bytes.len() > word {
                slot.extend(self.word(end + longer.len() as u64));
                longer.extend(bytes);
            } else {
                slot.extend(bytes);
            }
        }
        slot.extend(self.word(if page + 1 < self.pages { (page + 1) * SLOT + HEADER } else { 0 }));
        slot.extend(longer);
        slot.resize(SLOT as usize, 0);
        slot
    }
}

impl Content for Directories {
    fn size(&self) -> u64 {
        self.pages * SLOT
    }

    fn read(&self, offset: u64, len: usize, cursor: &Cursor) -> Result<Vec<Piece>> {
        let range = clip(offset, len, self.size());
        let pages = range.start / SLOT..range.end.div_ceil(SLOT);
        pages.flat_map(|page| self.slot(page)).collect::<Vec<u8>>().read(range.start % SLOT, len, cursor)
    }
}
