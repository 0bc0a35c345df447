//! The words before `.png`, as in `data.range=0..500.log.viridis.png`.

use super::colours::ColourMap;
use h5fs_base::error::{Error, Result, lossy};

/// How to draw an array. The default is what `.png` alone gives.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Picture {
    /// The ends of the scale. One that is absent is found from the values.
    pub(super) low: Option<f64>,
    pub(super) high: Option<f64>,
    pub(super) is_log: bool,
    pub(super) map: Option<ColourMap>,
    pub(super) is_decoded: bool,
}

impl Picture {
    /// Takes all the words off the end of a name that has lost its `.png`.
    pub fn strip(stem: &[u8]) -> Result<(&[u8], Self)> {
        Self::readings(stem).last().unwrap_or(Ok((stem, Self::default())))
    }

    /// Each way to split a stem into a name and picture words: first the stem as it is, since a dataset may
    /// be called `a.log`, and then with one more word taken off each time. A malformed word gives ENOENT as
    /// the last item.
    pub fn readings(stem: &[u8]) -> impl Iterator<Item = Result<(&[u8], Self)>> {
        std::iter::successors(Some(Ok((stem, Self::default()))), |reading| {
            let (stem, picture) = reading.as_ref().ok()?;
            picture.clone().with_last_word(stem).transpose()
        })
    }

    /// For a decoded array, in which NaN means a missing value.
    pub fn of_decoded(self) -> Self {
        Self { is_decoded: true, ..self }
    }

    /// Whether NaN is transparent. It is black only in the plain picture of a stored array.
    pub(super) fn shows_gaps(&self) -> bool {
        *self != Self::default()
    }

    pub(super) fn has_range(&self) -> bool {
        self.low.is_some() || self.high.is_some()
    }

    fn with_last_word(mut self, stem: &[u8]) -> Result<Option<(&[u8], Self)>> {
        const RANGE: &[u8] = b".range=";
        let Some(mut dot) = memchr::memrchr(b'.', stem) else { return Ok(None) };
        let word = &stem[dot + 1..];
        let (kind, is_repeated) = if word == b"log" {
            ("log", std::mem::replace(&mut self.is_log, true))
        } else if let Some(map) = ColourMap::named(word) {
            ("colour map", self.map.replace(map).is_some())
        } else if let Some(start) = memchr::memmem::rfind(stem, RANGE) {
            let is_repeated = self.has_range();
            (self.low, self.high) = parse_range(&lossy(&stem[start + RANGE.len()..]))?;
            dot = start;
            ("range", is_repeated)
        } else {
            return Ok(None);
        };
        if is_repeated {
            return Err(Error::unsupported(format!("a picture takes only one {kind}")));
        }
        if self.is_log && self.low.is_none() && self.high.is_some_and(|high| high <= 0.0) {
            return Err(Error::unsupported("with log, a range that has no start must end above 0"));
        }
        Ok(Some((&stem[..dot], self)))
    }
}

fn parse_range(text: &str) -> Result<(Option<f64>, Option<f64>)> {
    let wrong = |reason: &str| Error::unsupported(format!("range={text} {reason}"));
    let malformed = || wrong("is not like range=0..500, range=0.. or range=..500, just before .png");
    let end = |text: &str| match text.parse::<f64>() {
        _ if text.is_empty() => Ok(None),
        Ok(number) if number.is_finite() => Ok(Some(number)),
        _ => Err(malformed()),
    };
    let (low, high) = text.split_once("..").ok_or_else(malformed)?;
    match (end(low)?, end(high)?) {
        (None, None) => Err(malformed()),
        (Some(_), _) if high.starts_with('.') => Err(wrong("can be read in two ways: write 0.5 for .5")),
        (Some(low), Some(high)) if low >= high => Err(wrong("must start below its end")),
        ends => Ok(ends),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn words_come_off_in_any_order() {
        let want = Picture {
            low: Some(-0.5),
            high: Some(1500.0),
            is_log: true,
            map: Some(ColourMap::Magma),
            is_decoded: false,
        };
        for stem in ["a.b@1.range=-0.5..1.5e3.log.magma", "a.b@1.magma.log.range=-.5..1500."] {
            assert_eq!(Picture::strip(stem.as_bytes()), Ok((&b"a.b@1"[..], want.clone())));
        }
        let (base, open) = Picture::strip(b"a.range=5...log").unwrap();
        assert_eq!((base, open.low, open.high), (&b"a"[..], Some(5.0), None));
        assert_eq!(Picture::strip(b"a.range=...5").unwrap().1.high, Some(0.5));
    }

    #[test]
    fn the_longest_base_comes_first_and_nonsense_last() {
        let bases: Vec<_> = Picture::readings(b"a.log.log").map(|it| it.ok().map(|it| it.0)).collect();
        assert_eq!(bases, [Some(&b"a.log.log"[..]), Some(b"a.log"), None]);
    }
}
