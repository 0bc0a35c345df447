//! An array of two axes as grey or through a colour map, and one of three as colour.

use std::io::Write;

use png::ColorType;

use super::contrast::ValueStats;
use super::ramp::{Curve, Ramp};
use super::{Picture, Values, failed};
use h5fs_base::error::Result;
use h5fs_base::geometry::element_count;
use h5fs_base::model::{Class, Datatype};

pub struct Image {
    values: Values,
    /// Red, green and blue have the same ramp, so that hues stay.
    shades: Ramp,
    alpha: Ramp,
    colours: Option<[[u8; 3]; 256]>,
    /// Whether there are missing values to make transparent.
    has_gaps: bool,
}

impl Image {
    /// Reads the values to find the scale.
    pub fn new(values: Values, picture: &Picture) -> Result<Self> {
        let bytes = Ramp::linear(0.0, 255.0);
        let colours = picture.map.map(|map| map.colours());
        let mut image = Self { values, shades: bytes, alpha: bytes, colours, has_gaps: false };
        let channels = image.values.channels();
        let may_be_customary = channels > 1 && !picture.has_range() && !picture.is_log;
        let is_bytes = matches!(
            image.values.datatype,
            Datatype { size: 1, class: Class::Integer { signed: false, .. } }
        );
        if may_be_customary && is_bytes {
            return Ok(image);
        }

        let curve = Curve::of(picture);
        let wanted = picture.low.unwrap_or(f64::MIN)..=picture.high.unwrap_or(f64::MAX);
        let count = element_count(&image.values.shape);
        let (mut shades, mut alpha) = (ValueStats::new(count), ValueStats::new(count));
        let gaps = if curve == Curve::Log { gap_values(&image.values.datatype) } else { f64::INFINITY };
        image.values.read(|values| {
            image.has_gaps |= picture.shows_gaps() && values.iter().any(|value| value.is_nan());
            for (&value, channel) in values.iter().zip((0..channels).cycle()) {
                if channel == 3 {
                    alpha.add(value);
                } else if wanted.contains(&value) && value < gaps {
                    shades.add(curve.measure(value));
                }
            }
            Ok(())
        })?;
        if !is_bytes {
            image.alpha = customary(&alpha).unwrap_or(Ramp::linear(0.0, alpha.greatest));
        }
        image.shades = customary(&shades)
            .filter(|_| may_be_customary)
            .unwrap_or_else(|| Ramp::new(picture, shades.scale(curve)));
        Ok(image)
    }

    fn colour_type(&self) -> ColorType {
        let is_grey = self.values.channels() == 1 && self.colours.is_none();
        match (is_grey, self.has_gaps || self.values.channels() == 4) {
            (true, false) => ColorType::Grayscale,
            (true, true) => ColorType::GrayscaleAlpha,
            (false, false) => ColorType::Rgb,
            (false, true) => ColorType::Rgba,
        }
    }

    pub fn encode(&self) -> Result<Vec<u8>> {
        let mut file = Vec::new();
        let mut encoder =
            png::Encoder::new(&mut file, self.values.shape[1] as u32, self.values.shape[0] as u32);
        encoder.set_compression(png::Compression::Fast);
        encoder.set_color(self.colour_type());
        let mut writer = encoder.write_header().map_err(failed)?;
        let mut rows = writer.stream_writer().map_err(failed)?;
        self.values.read(|values| Ok(rows.write_all(&self.paint(values))?))?;
        rows.finish().map_err(failed)?;
        writer.finish().map_err(failed)?;
        Ok(file)
    }

    fn paint(&self, values: &[f64]) -> Vec<u8> {
        let colour_type = self.colour_type();
        if colour_type == ColorType::Grayscale {
            return values.iter().map(|&value| self.shades.level(value)).collect();
        }
        let channels = self.values.channels();
        let mut out = Vec::with_capacity(values.len() / channels * colour_type.samples());
        for pixel in values.chunks_exact(channels) {
            match &self.colours {
                Some(colours) => out.extend(colours[usize::from(self.shades.level(pixel[0]))]),
                None => out.extend(pixel.iter().take(3).map(|&value| self.shades.level(value))),
            }
            if self.has_gaps && pixel.iter().any(|value| value.is_nan()) {
                out.push(0);
            } else if colour_type != ColorType::Rgb {
                out.push(pixel.get(3).map_or(u8::MAX, |&alpha| self.alpha.level(alpha)));
            }
        }
        out
    }
}

/// The least of the values that detectors give their gaps and bad pixels: the greatest two of an integer type. In
/// 16 bits they may lie too near the real counts to be detected as outliers.
fn gap_values(datatype: &Datatype) -> f64 {
    match datatype.class {
        Class::Integer { signed, .. } if datatype.size > 1 => {
            2f64.powi(8 * datatype.size as i32 - i32::from(signed)) - 2.0
        }
        _ => f64::INFINITY,
    }
}

/// The ramp from 0 to 1 or from 0 to 255, the usual ranges of colours, if all values lie in one of them.
fn customary(stats: &ValueStats) -> Option<Ramp> {
    let white = [1.0, 255.0].into_iter().find(|&white| stats.least >= 0.0 && stats.greatest <= white);
    white.map(|white| Ramp::linear(0.0, white))
}
