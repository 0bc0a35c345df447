//! Where a value lies between the two ends of a picture's scale.

use super::Picture;
use super::contrast::Scale;

/// A logarithmic scale cannot reach 0. If its range starts there, it is logarithmic over this ratio, and
/// linear below.
const STRETCH: f64 = 1000.0;

#[derive(Clone, Copy, PartialEq)]
pub enum Curve {
    Linear,
    Log,
    /// `log` with a range that starts at or below 0.
    Stretched,
}

impl Curve {
    pub fn of(picture: &Picture) -> Self {
        match picture.low {
            _ if !picture.is_log => Self::Linear,
            Some(low) if low <= 0.0 => Self::Stretched,
            _ => Self::Log,
        }
    }

    /// The quantity in which a [`Scale`] is measured. It is not finite for a value that no scale can hold.
    #[inline]
    pub fn measure(self, value: f64) -> f64 {
        match self {
            Self::Log if value <= 0.0 => f64::NEG_INFINITY,
            Self::Log => value.log10(),
            _ => value,
        }
    }
}

#[derive(Clone, Copy)]
pub struct Ramp {
    pub curve: Curve,
    pub scale: Scale,
}

impl Ramp {
    pub fn linear(black: f64, white: f64) -> Self {
        Self { curve: Curve::Linear, scale: Scale(black, white) }
    }

    /// The picture's own range, with any end that it leaves open taken from `found`.
    pub fn new(picture: &Picture, found: Scale) -> Self {
        let curve = Curve::of(picture);
        let [low, high] = [picture.low, picture.high].map(|end| end.map(|end| curve.measure(end)));
        let low = low.unwrap_or(found.0.min(high.unwrap_or(f64::INFINITY)));
        Self { curve, scale: Scale(low, high.unwrap_or(found.1.max(low))) }
    }

    /// 0 at the low end of the scale and 1 at the high one. If the ends are equal, that value is at 0.5.
    #[inline]
    pub fn position(self, value: f64) -> f64 {
        let Scale(low, high) = self.scale;
        let value = self.curve.measure(value);
        if value == low && value == high {
            return 0.5;
        }
        // The difference of two doubles can overflow, but not that of their halves.
        let position = (value / 2.0 - low / 2.0) / (high / 2.0 - low / 2.0);
        match self.curve {
            Curve::Stretched if position > 0.0 => (position * STRETCH).ln_1p() / STRETCH.ln_1p(),
            _ => position,
        }
    }

    /// The value's grey level. NaN gives 0.
    #[inline]
    pub fn level(self, value: f64) -> u8 {
        (self.position(value) * 255.0 + 0.5) as u8
    }
}
