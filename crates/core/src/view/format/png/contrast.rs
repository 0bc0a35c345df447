//! Which values of a picture are shown as black and as white.
//!
//! That is the range of the finite values, without those that would leave the rest one flat grey: a few
//! values far from all others (hot pixels), and one extreme value however frequent (a fill value, a
//! detector's gaps).

use super::ramp::Curve;

/// Enough to place the percentiles well.
const SAMPLES: u64 = 1 << 18;
/// One value in this many, at each end, may be an outlier.
const TAIL: usize = 100;
/// An outlier is further from the bulk than this many times the bulk's width.
const FENCE: f64 = 2.0;
/// A fill value is further from the rest than this many times their width.
const GULF: f64 = 20.0;

/// The values that are black and white.
#[derive(Clone, Copy)]
pub struct Scale(pub f64, pub f64);

/// The extremes of the finite values, and a sample of them.
pub struct ValueStats {
    pub least: f64,
    pub greatest: f64,
    sample: Vec<f64>,
    /// A value is sampled when `phase` is at most this.
    chance: u64,
    phase: u64,
}

impl ValueStats {
    pub fn new(count: u64) -> Self {
        let chance = u64::MAX / count.div_ceil(SAMPLES).max(1);
        Self { least: f64::INFINITY, greatest: f64::NEG_INFINITY, sample: Vec::new(), chance, phase: 0 }
    }

    #[inline]
    pub fn add(&mut self, value: f64) {
        if value.is_finite() {
            (self.least, self.greatest) = (self.least.min(value), self.greatest.max(value));
            // Sampling by steps of the golden ratio cannot line up with the rows, as a fixed stride could.
            self.phase = self.phase.wrapping_add(0x9e37_79b9_7f4a_7c15);
            if self.phase <= self.chance {
                self.sample.push(value);
            }
        }
    }

    /// `curve` is the one that the values were measured by.
    pub fn scale(mut self, curve: Curve) -> Scale {
        if self.least >= self.greatest {
            return if self.least.is_finite() { Scale(self.least, self.least) } else { Scale(0.0, 0.0) };
        }
        if self.chance < u64::MAX {
            self.sample.extend([self.least, self.greatest]);
        }
        self.sample.sort_unstable_by(f64::total_cmp);
        let (sorted, least, greatest) = (&self.sample[..], self.least, self.greatest);
        let start = sorted.partition_point(|&value| value == least);
        let end = sorted.partition_point(|&value| value < greatest);
        // A logarithm brings a fill value near the rest, so its distance is measured on a linear scale.
        if curve == Curve::Log
            && let [fill, top, bottom] = [greatest, sorted[end - 1], least].map(|log| 10f64.powf(log))
            && fill - top > GULF * (top - bottom)
            && let Some(scale) = of_interest(&sorted[..end])
        {
            return scale;
        }
        let without_fill = [start..end, start..sorted.len(), 0..end].into_iter().find_map(|rest| {
            let Scale(black, white) = of_interest(sorted.get(rest.clone())?)?;
            let apart = |distance: f64| distance > GULF * (white - black);
            let low = rest.start == 0 || apart(black - least);
            let high = rest.end == sorted.len() || apart(greatest - white);
            (low && high).then_some(Scale(black, white))
        });
        without_fill.or_else(|| of_interest(sorted)).unwrap_or(Scale(least, greatest))
    }
}

/// The range without outliers; `None` unless there are two different values.
fn of_interest(sorted: &[f64]) -> Option<Scale> {
    if sorted.first() == sorted.last() {
        return None;
    }
    Some(match without_outliers(sorted) {
        Scale(background, white) if background == white => {
            // A sparse picture: what is to be seen is the few values that are not background.
            let others: Vec<f64> = sorted.iter().copied().filter(|&value| value != background).collect();
            let Scale(black, white) = without_outliers(&others);
            Scale(black.min(background), white.max(background))
        }
        scale => scale,
    })
}

/// `sorted` is not empty.
fn without_outliers(sorted: &[f64]) -> Scale {
    // Small pictures have hot pixels too, and there a few are more than one in a hundred.
    let tail = (sorted.len() / TAIL).max((sorted.len() / 16).min(8));
    let (low, high) = (sorted[tail], sorted[sorted.len() - 1 - tail]);
    let reach = FENCE * (high - low);
    let first = sorted.partition_point(|&value| value < low - reach);
    Scale(sorted[first], sorted[sorted.partition_point(|&value| value <= high + reach) - 1])
}
