//! Colour maps: a colour for each of a picture's 256 levels.

use std::f64::consts::FRAC_PI_3;

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum ColourMap {
    Viridis,
    Magma,
    Coolwarm,
}

impl ColourMap {
    pub fn named(word: &[u8]) -> Option<Self> {
        match word {
            b"viridis" => Some(Self::Viridis),
            b"magma" => Some(Self::Magma),
            b"coolwarm" => Some(Self::Coolwarm),
            _ => None,
        }
    }

    pub fn colours(self) -> [[u8; 3]; 256] {
        std::array::from_fn(|level| match self {
            Self::Viridis => colorous::VIRIDIS.eval_rational(level, 256).into_array(),
            Self::Magma => colorous::MAGMA.eval_rational(level, 256).into_array(),
            Self::Coolwarm => coolwarm(level as f64 / 255.0),
        })
    }
}

/// Kenneth Moreland's diverging map. Each half is a straight line from its end to a light grey in Msh,
/// which is CIELAB in polar coordinates: magnitude, saturation and hue.
fn coolwarm(position: f64) -> [u8; 3] {
    const BLUE: [f64; 3] = [80.0, 1.08, -1.1];
    const RED: [f64; 3] = [80.0, 1.08, 0.5];
    const GREY_MAGNITUDE: f64 = 88.0;
    let [magnitude, saturation, hue] = if position < 0.5 { BLUE } else { RED };
    // The hue turns on the way, away from purple, so that the colour seems to change at an even rate.
    let spin =
        saturation * (GREY_MAGNITUDE.powi(2) - magnitude.powi(2)).sqrt() / (magnitude * saturation.sin());
    let spin = if hue > -FRAC_PI_3 { spin } else { -spin };
    let greyness = 1.0 - (2.0 * position - 1.0).abs();
    let magnitude = magnitude + (GREY_MAGNITUDE - magnitude) * greyness;
    let (chroma, lightness) = (saturation * (1.0 - greyness)).sin_cos();
    let (b, a) = (hue + spin * greyness).sin_cos();
    srgb([lightness, chroma * a, chroma * b].map(|part| part * magnitude))
}

/// From CIELAB with the white point D65. Only for colours as light as coolwarm's, where CIELAB is a cube root.
fn srgb([lightness, a, b]: [f64; 3]) -> [u8; 3] {
    const FROM_XYZ: [[f64; 3]; 3] =
        [[3.2406, -1.5372, -0.4986], [-0.9689, 1.8758, 0.0415], [0.0557, -0.2040, 1.0570]];
    let root = (lightness + 16.0) / 116.0;
    let xyz = [0.9505 * (root + a / 500.0).powi(3), root.powi(3), 1.089 * (root - b / 200.0).powi(3)];
    FROM_XYZ.map(|row| {
        let linear: f64 = row.iter().zip(xyz).map(|(weight, part)| weight * part).sum();
        let encoded =
            if linear > 0.0031308 { 1.055 * linear.powf(1.0 / 2.4) - 0.055 } else { 12.92 * linear };
        (encoded * 255.0).round() as u8
    })
}
