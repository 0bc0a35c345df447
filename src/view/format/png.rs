//! `.png`: a picture to look at, in 8 bits a channel. It is built whole and kept in the cache.

use std::io::Write;
use std::sync::Arc;

use super::Definition;
use super::contrast::{Scale, Survey};
use crate::array::{Array, Cursor, Flat};
use crate::error::{Error, Result};
use crate::geometry::element_count;
use crate::model::{Class, Datatype};
use crate::view::content::{Blocks, Store};
use crate::view::select::{full_shape, unfold};
use crate::view::value::{integer, to_f64};
use crate::view::{Content, Context, Shared, impossible};

pub const PNG: Definition = Definition { check, is_costly: |_| true, render };

/// The file takes up to a byte for each value.
const MOST_VALUES: u64 = 1 << 27;
/// libpng refuses a longer side.
const LONGEST_SIDE: u64 = 1_000_000;
/// Bytes read at once: a multiple of every number's size.
const STEP: usize = 1 << 20;

fn check(array: &dyn Array) -> Result<()> {
    use Class::{Bool, Enum, Float, Integer};
    let shape = full_shape(array);
    let reason = if !matches!(shape[..], [_, _] | [_, _, 3 | 4]) {
        format!("a PNG needs the shape [height, width] or [height, width, 3 or 4], not {shape:?}")
    } else if !matches!(
        array.datatype().unfolded().1.class,
        Integer { .. } | Float { .. } | Enum { .. } | Bool
    ) {
        "a PNG shows only real numbers".into()
    } else if shape.contains(&0) {
        "a PNG cannot be empty".into()
    } else if element_count(&shape) > MOST_VALUES || shape.iter().any(|&side| side > LONGEST_SIDE) {
        format!(
            "a PNG is limited to {MOST_VALUES} values and {LONGEST_SIDE} a side; take a slice, as in @::4,::4"
        )
    } else {
        return Ok(());
    };
    Err(impossible(reason))
}

fn render(array: Shared, context: &Context) -> Result<Arc<dyn Content>> {
    let array = unfold(array);
    let picture = Picture {
        datatype: array.datatype().clone(),
        shape: array.shape().to_vec(),
        values: Flat::new(array, &context.engine),
    };
    let scales = picture.scales()?;
    let (file, store) = (picture.encode(&scales)?, Store::new(&context.engine));
    store.put(0, &file)?;
    Ok(Arc::new(Blocks::new(store, [file.size()], move |_| picture.encode(&scales))))
}

struct Picture {
    datatype: Datatype,
    shape: Vec<u64>,
    values: Flat,
}

impl Picture {
    fn channels(&self) -> usize {
        self.shape.get(2).map_or(1, |&channels| channels as usize)
    }

    /// Calls `visit` with stretches of the values in C order.
    fn read(&self, mut visit: impl FnMut(&[f64]) -> Result<()>) -> Result<()> {
        let (cursor, mut values) = (Cursor::default(), Vec::new());
        for offset in (0..self.values.size()).step_by(STEP) {
            for piece in self.values.read(offset, STEP, &cursor)? {
                let numbers = piece.chunks_exact(self.datatype.size);
                values.clear();
                values.extend(numbers.map(|number| match self.datatype.class {
                    Class::Integer { signed: true, .. } | Class::Enum { signed: true, .. } => {
                        integer(number, true) as i64 as f64
                    }
                    Class::Float { .. } => to_f64(number),
                    _ => integer(number, false) as u64 as f64,
                }));
                visit(&values)?;
            }
        }
        Ok(())
    }

    /// One for each channel. Red, green and blue have the same, so that hues stay.
    fn scales(&self) -> Result<Vec<Scale>> {
        let (count, channels) = (element_count(&self.shape), self.channels());
        if channels > 1
            && matches!(self.datatype, Datatype { size: 1, class: Class::Integer { signed: false, .. } })
        {
            return Ok(vec![Scale(0.0, 255.0); channels]);
        }
        let (mut shades, mut alpha) = (Survey::new(count), Survey::new(count));
        let mut channel = (0..channels).cycle();
        self.read(|values| {
            for (&value, channel) in values.iter().zip(&mut channel) {
                if channel == 3 { alpha.add(value) } else { shades.add(value) }
            }
            Ok(())
        })?;
        if channels == 1 {
            return Ok(vec![shades.scale()]);
        }
        let customary = |survey: &Survey| {
            let white =
                [1.0, 255.0].into_iter().find(|&white| survey.least >= 0.0 && survey.greatest <= white);
            white.map(|white| Scale(0.0, white))
        };
        let alpha = customary(&alpha).unwrap_or(Scale(0.0, alpha.greatest));
        let shades = customary(&shades).unwrap_or_else(|| shades.scale());
        Ok([shades, shades, shades, alpha][..channels].to_vec())
    }

    fn encode(&self, scales: &[Scale]) -> Result<Vec<u8>> {
        let failed = |error: png::EncodingError| Error::io(format!("cannot encode a PNG: {error}"));
        let mut file = Vec::new();
        let mut encoder = png::Encoder::new(&mut file, self.shape[1] as u32, self.shape[0] as u32);
        encoder.set_compression(png::Compression::Fast);
        encoder.set_color(match self.channels() {
            1 => png::ColorType::Grayscale,
            3 => png::ColorType::Rgb,
            _ => png::ColorType::Rgba,
        });
        let mut writer = encoder.write_header().map_err(failed)?;
        let mut rows = writer.stream_writer().map_err(failed)?;
        let mut scales = scales.iter().cycle();
        self.read(|values| {
            let levels: Vec<u8> = values.iter().zip(&mut scales).map(|(&v, scale)| scale.level(v)).collect();
            Ok(rows.write_all(&levels)?)
        })?;
        rows.finish().map_err(failed)?;
        writer.finish().map_err(failed)?;
        Ok(file)
    }
}
