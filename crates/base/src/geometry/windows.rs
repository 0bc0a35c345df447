//! How to cut an array's C order into windows that a sequential reader takes one at a time.
//!
//! C order returns to every chunk of a *band*, one row of chunks, until the band ends. So a window is a
//! whole number of bands, and each chunk is decoded once. A band too large for memory is cut into as few
//! windows as fit, and its chunks are decoded once for each.

use std::ops::Range;

use super::element_count;

/// Sections, cut into bands, cut into windows. All are lengths in elements, and the last piece of each cut may
/// be short.
#[derive(Clone, Copy, Debug)]
pub struct Windows {
    total: u64,
    /// The elements that share their indices on all axes before the first one that chunks extend along.
    section: u64,
    band: u64,
    window: u64,
}

impl Windows {
    /// `tiling` is the shape of a chunk. Windows are near `usual` elements, and never above `most`.
    pub fn new(shape: &[u64], tiling: &[u64], usual: u64, most: u64) -> Self {
        let total = element_count(shape).max(1);
        let (most, usual) = (most.max(1), usual.min(most).max(1));
        let row_of = |axis: usize| element_count(&shape[axis + 1..]).max(1);
        let (row, rows, extent) = (0..shape.len())
            .map(|axis| (row_of(axis), tiling[axis].min(shape[axis]), shape[axis]))
            .find(|&(_, rows, _)| rows > 1)
            .unwrap_or((1, 1, total));
        let (section, band) = (row.saturating_mul(extent), row.saturating_mul(rows));
        if section <= usual {
            let window = usual / section * section;
            Self { total, section: total, band: window, window }
        } else if band <= most {
            let window = (usual / band).max(1) * band;
            Self { total, section, band: window, window }
        } else if row <= most {
            Self { total, section, band, window: rows.div_ceil(rows.div_ceil(most / row)) * row }
        } else {
            Self { total, section, band, window: most }
        }
    }

    /// Whether a band takes several windows.
    pub fn cuts_bands(&self) -> bool {
        self.window < self.band
    }

    /// The window that holds `element`.
    pub fn around(&self, element: u64) -> Range<u64> {
        [self.section, self.band, self.window].into_iter().fold(0..self.total, |outer, length| {
            let start = element - (element - outer.start) % length;
            start..start.saturating_add(length).min(outer.end)
        })
    }
}
