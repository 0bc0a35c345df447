//! An array of one axis as a line.
//!
//! The values are gathered into a bin for each column of pixels, which keeps its least and greatest. So one
//! spike among a billion values shows, and memory does not grow with the length.

use std::ops::Range;

use super::canvas::{Canvas, Colour, TEXT_HEIGHT, text_width};
use super::contrast::Scale;
use super::ramp::{Curve, Ramp};
use super::{Picture, Values};
use h5fs_base::error::Result;

const WIDTH: usize = 960;
const HEIGHT: usize = 400;
/// Between the line and its frame, and between the frame and its labels.
const PAD: usize = 6;
/// Where the line may be. The size is fixed, so that the frames of a movie match.
const COLUMNS: Range<usize> = 140..WIDTH - 20;
const ROWS: Range<usize> = 20..HEIGHT - 40;
/// As many characters as fit to the left of the frame.
const MAX_LABEL: usize = 10;

const INK: Colour = [31, 104, 172, 255];
const FRAME: Colour = [176, 176, 176, 255];
const TEXT: Colour = [48, 48, 48, 255];
const CLEAR: Colour = [255, 255, 255, 0];

/// Consecutive values. A field is NaN where there is nothing to draw.
#[derive(Clone, Copy)]
struct Bin {
    first: f64,
    last: f64,
    least: f64,
    greatest: f64,
    /// Whether every value is NaN.
    is_missing: bool,
}

pub fn draw(values: &Values, picture: &Picture) -> Result<Vec<u8>> {
    let curve = Curve::of(picture);
    let bins = gather(values, curve)?;
    let least = bins.iter().map(|bin| bin.least).fold(f64::NAN, f64::min);
    let greatest = bins.iter().map(|bin| bin.greatest).fold(f64::NAN, f64::max);
    let low = picture.low.unwrap_or(least.min(picture.high.unwrap_or(f64::NAN)));
    let high = picture.high.unwrap_or(greatest.max(low));

    let mut canvas = Canvas::new(WIDTH, HEIGHT);
    draw_frame(&mut canvas, low, high, values.shape[0] - 1);
    let ramp = Ramp { curve, scale: Scale(curve.measure(low), curve.measure(high)) };
    draw_bins(&mut canvas, &bins, ramp, picture);
    canvas.encode(&format!("range={low:?}..{high:?}"))
}

fn gather(values: &Values, curve: Curve) -> Result<Vec<Bin>> {
    const NONE: f64 = f64::NAN;
    let length = values.shape[0];
    let count = length.min(COLUMNS.len() as u64);
    let floor = if curve == Curve::Log { 0.0 } else { f64::NEG_INFINITY };
    let drawable = |value: f64| if value > floor && value < f64::INFINITY { value } else { NONE };
    let mut bins: Vec<Bin> = Vec::new();
    // How many more values the last bin takes.
    let mut room = 0;
    values.read(|mut rest| {
        while let Some(&next) = rest.first() {
            if room == 0 {
                let n = bins.len() as u64;
                room = ((n + 1) * length / count - n * length / count) as usize;
                let first = drawable(next);
                bins.push(Bin { first, last: NONE, least: NONE, greatest: NONE, is_missing: true });
            }
            let (run, after) = rest.split_at(room.min(rest.len()));
            if let Some(bin) = bins.last_mut() {
                bin.is_missing &= run.iter().all(|value| value.is_nan());
                for &value in run {
                    bin.last = drawable(value);
                    bin.least = bin.least.min(bin.last);
                    bin.greatest = bin.greatest.max(bin.last);
                }
            }
            room -= run.len();
            rest = after;
        }
        Ok(())
    })?;
    Ok(bins)
}

fn draw_frame(canvas: &mut Canvas, low: f64, high: f64, last_index: u64) {
    let (left, right) = (COLUMNS.start - PAD, COLUMNS.end + PAD);
    let (top, bottom) = (ROWS.start - PAD, ROWS.end + PAD);
    for x in [left, right] {
        canvas.fill(x..x + 1, top..bottom + 1, FRAME);
    }
    for y in [top, bottom] {
        canvas.fill(left..right, y..y + 1, FRAME);
    }

    let ticks = match (low, high) {
        _ if low < high => vec![(high, ROWS.start), (low, ROWS.end - 1)],
        _ if low == high => vec![(low, ROWS.start.midpoint(ROWS.end))],
        _ => Vec::new(),
    };
    for (value, y) in ticks {
        let text = label(value);
        canvas.fill(left - PAD / 2..left, y..y + 1, TEXT);
        canvas.write(left - PAD - text_width(&text), y - TEXT_HEIGHT / 2, &text, TEXT);
    }
    let last = last_index.to_string();
    canvas.write(COLUMNS.start, bottom + PAD, "0", TEXT);
    canvas.write(COLUMNS.end - text_width(&last), bottom + PAD, &last, TEXT);
}

/// A whole number in full if it fits, and any other in up to six digits.
fn label(value: f64) -> String {
    let rounded = (0..6).rev().filter_map(|places| format!("{value:.places$e}").parse::<f64>().ok());
    let whole = Some(value).filter(|value| value.fract() == 0.0);
    // Rounding can pass the largest double.
    let values = whole.into_iter().chain(rounded).filter(|value| value.is_finite());
    let mut forms = values.flat_map(|value| [format!("{value}"), format!("{value:e}")]);
    forms.find(|text| text.len() <= MAX_LABEL).unwrap_or_else(|| format!("{value:.1e}"))
}

fn draw_bins(canvas: &mut Canvas, bins: &[Bin], ramp: Ramp, picture: &Picture) {
    let column = |n: usize| match bins.len() {
        1 => COLUMNS.start.midpoint(COLUMNS.end),
        count => COLUMNS.start + n.min(count - 1) * (COLUMNS.len() - 1) / (count - 1),
    };
    for n in (0..bins.len()).filter(|&n| bins[n].is_missing) {
        let from = column(n.saturating_sub(1)).midpoint(column(n) + 1);
        canvas.fill(from..column(n).midpoint(column(n + 1) + 1).max(from + 1), ROWS, CLEAR);
    }

    let colours = picture.map.map(|map| map.colours());
    // What lies beyond a fixed range is drawn along the edge.
    let height = |position: f64| (position.clamp(0.0, 1.0) * (ROWS.len() - 1) as f64).round() as usize;
    let mut stroke = |x: usize, from: f64, to: f64, thickness: usize| {
        for height in height(from.min(to))..=height(from.max(to)) {
            let ink = colours.as_ref().map_or(INK, |colours| {
                let [red, green, blue] = colours[height * 255 / (ROWS.len() - 1)];
                [red, green, blue, u8::MAX]
            });
            let around = |at: usize| at - (thickness - 1) / 2..at + thickness / 2 + 1;
            canvas.fill(around(x), around(ROWS.end - 1 - height), ink);
        }
    };
    // Clamped, so that the line towards a far-off value can be interpolated.
    let position = |value: f64| ramp.position(value).clamp(-1e9, 1e9);
    // Values that are far apart get a dot each.
    let dot = if bins.len() * 8 <= COLUMNS.len() { 6 } else { 2 };
    for (n, bin) in bins.iter().enumerate().filter(|(_, bin)| !bin.least.is_nan()) {
        stroke(column(n), position(bin.least), position(bin.greatest), dot);
        let Some(next) = bins.get(n + 1).filter(|next| !next.first.is_nan() && !bin.last.is_nan()) else {
            continue;
        };
        let (from, to) = (position(bin.last), position(next.first));
        let steps = column(n + 1) - column(n);
        let along = |step: usize| from + (to - from) * step as f64 / steps as f64;
        (0..steps).for_each(|step| stroke(column(n) + step, along(step), along(step + 1), 2));
    }
}

#[test]
fn a_label_fits_and_keeps_what_digits_it_can() {
    let values = [0.0, 1234567891.0, 0.1f32.into(), -273.15, 1.0 / 3.0, 1e-30, -1.234567e-100];
    let want = ["0", "1234567891", "0.1", "-273.15", "0.333333", "1e-30", "-1.23e-100"];
    assert_eq!(values.map(label), want);
}
