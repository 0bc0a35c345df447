//! Classifies one cell, given its file's way of writing numbers, dates and missing values.

use std::borrow::Cow;

use super::Kinds;
use crate::view::parse::date::{DateOrder, may_be_date};
use crate::view::parse::excerpt;
use crate::view::parse::time::{DateFormat, Time, parse_time};
use h5fs_base::error::{Error, Result, lossy};

/// What programs write for a missing value. In a column of text these are text, as `NA` is also Namibia.
const MISSING: [&[u8]; 9] = [b"NA", b"N/A", b"#N/A", b"#NA", b"<NA>", b"NaN", b"NaT", b"null", b"None"];
const UNICODE_MINUS: &[u8] = "\u{2212}".as_bytes();

/// How a file, or one of its columns, writes its values.
#[derive(Clone)]
pub struct Notation {
    /// The decimal mark, if it is certain. Digits may then be in groups.
    pub decimal: Option<u8>,
    /// Which of [`Kinds::POINT`] and [`Kinds::COMMA`] could group thousands, as in `1,200`.
    pub doubtful_marks: Kinds,
    /// Cells that are missing values, beside the usual ones.
    pub missing: Vec<Vec<u8>>,
    pub date_format: Option<DateFormat>,
    pub date_order: Option<DateOrder>,
}

impl Default for Notation {
    fn default() -> Self {
        Self {
            decimal: None,
            doubtful_marks: Kinds::COMMA,
            missing: Vec::new(),
            date_format: None,
            date_order: None,
        }
    }
}

impl Notation {
    /// Whether no setting affects plain numbers, so that [`Short`](super::Short) can parse them.
    #[inline]
    pub fn is_usual(&self) -> bool {
        self.has_plain_points() && self.missing.is_empty() && self.date_format.is_none()
    }

    #[inline]
    pub(super) fn has_plain_points(&self) -> bool {
        self.decimal != Some(b',') && !self.doubtful_marks.has(Kinds::POINT)
    }

    #[inline]
    pub(super) fn has_plain_commas(&self) -> bool {
        self.decimal.is_none() && !self.doubtful_marks.has(Kinds::COMMA)
    }

    #[inline]
    pub fn kinds(&self, cell: &[u8]) -> Kinds {
        let cell = cell.trim_ascii();
        if cell.is_empty() {
            return Kinds::EMPTY;
        }
        if self.is_named_missing(cell) {
            return Kinds::MISSING;
        }
        let kinds = match self.plain(cell).and_then(|plain| number(&plain)) {
            Some(kinds) => kinds | Kinds::SURE_POINT.when(self.decimal.is_some()),
            None => self.word(cell),
        };
        match self.date_format.as_ref().map(|format| format.parse(cell)) {
            None => kinds,
            // Whether `20260314` is a date depends on the rest of its column.
            Some(Some(time)) if kinds.has(Kinds::NUMBER) => kinds | precision(time) | Kinds::IN_FORMAT,
            Some(Some(time)) => Kinds::TIME | precision(time) | Kinds::IN_FORMAT,
            Some(None) => kinds | Kinds::NOT_IN_FORMAT.when(!kinds.has(Kinds::MISSING)),
        }
    }

    /// Any cell that is no plain number in digits.
    fn word(&self, cell: &[u8]) -> Kinds {
        let is = |text: &[u8], word: &str| text.eq_ignore_ascii_case(word.as_bytes());
        let unsigned = if let [b'-' | b'+', rest @ ..] = cell { rest } else { cell };
        match cell {
            [b'[', inside @ .., b']'] if is_complex(inside) => Kinds::COMPLEX,
            _ if is_usual_missing(cell) => Kinds::MISSING,
            _ if is(cell, "true") || is(cell, "false") => Kinds::BOOL,
            _ if is(unsigned, "inf") || is(unsigned, "infinity") => Kinds::FLOAT,
            _ => match if may_be_date(cell) { self.readings(cell) } else { None } {
                Some((time, order)) => Kinds::TIME | precision(time) | order,
                None if matches!(cell, [b'0'..=b'9' | b'-' | b'+' | 0x80.., ..])
                    && self.decimal.is_none() =>
                {
                    grouped(cell).or_else(|| number(&without_hard_spaces(cell)?)).unwrap_or(Kinds::TEXT)
                }
                None => Kinds::TEXT,
            },
        }
    }

    /// A time that the cell can mean, and what the cell says of the order of day and month.
    fn readings(&self, cell: &[u8]) -> Option<(Time, Kinds)> {
        if self.date_format.as_ref().is_some_and(DateFormat::overrules_usual_order) {
            return None;
        }
        let certain = parse_time(cell, None);
        // The user's format settles the order, and a cell that lacks it may have the other.
        if certain.is_some() || self.date_format.is_some() || !cell.first()?.is_ascii_digit() {
            return Some((certain?, Kinds::NONE));
        }
        match [DateOrder::DayFirst, DateOrder::MonthFirst].map(|order| parse_time(cell, Some(order))) {
            [Some(time), Some(other)] => Some((time, Kinds::EITHER_FIRST.when(time != other))),
            [Some(time), None] => Some((time, Kinds::DAY_FIRST)),
            [None, time] => Some((time?, Kinds::MONTH_FIRST)),
        }
    }

    /// `None` if the cell is no time.
    pub(super) fn time(&self, cell: &[u8]) -> Result<Option<Time>> {
        let formatted = self.date_format.as_ref().and_then(|format| format.parse(cell));
        if let Some(time) = formatted.or_else(|| parse_time(cell, Some(self.date_order?))) {
            return Ok(Some(time));
        }
        match self.readings(cell) {
            Some((_, Kinds::EITHER_FIRST)) => Err(Error::invalid(format!(
                "{} has two readings; write a date such as 2020-01-15, or give h5fs import its --date-format",
                excerpt(lossy(cell))
            ))),
            reading => Ok(reading.map(|(time, _)| time)),
        }
    }

    /// `word` has no spaces around it.
    #[inline]
    pub fn is_missing(&self, word: &[u8]) -> bool {
        is_usual_missing(word) || self.is_named_missing(word)
    }

    #[inline]
    pub(super) fn is_named_missing(&self, cell: &[u8]) -> bool {
        self.missing.iter().any(|word| self.without_last_zeros(word) == self.without_last_zeros(cell))
    }

    /// `-999` for `-999.00`, as a program prints its code for a missing value like any other number.
    fn without_last_zeros<'a>(&self, cell: &'a [u8]) -> &'a [u8] {
        let is_mark = |&byte: &u8| self.decimal.map_or(matches!(byte, b'.' | b','), |mark| mark == byte);
        let Some(mark) = cell.iter().position(is_mark) else { return cell };
        if !cell[mark + 1..].iter().all(u8::is_ascii_digit)
            || !cell[..mark].last().is_some_and(u8::is_ascii_digit)
        {
            return cell;
        }
        let last = cell.iter().rposition(|&byte| byte != b'0').unwrap_or(mark);
        &cell[..last + usize::from(last > mark)]
    }

    /// With an ASCII minus and, if the decimal mark is known, with a point and no groups. `None` if the groups
    /// are not of three digits.
    #[inline]
    pub(super) fn plain<'a>(&self, cell: &'a [u8]) -> Option<Cow<'a, [u8]>> {
        if self.decimal.is_none() && !cell.starts_with(UNICODE_MINUS) {
            return Some(cell.into());
        }
        ungrouped(cell, self.decimal).map(Cow::from)
    }
}

fn ungrouped(cell: &[u8], decimal: Option<u8>) -> Option<Vec<u8>> {
    let text = str::from_utf8(cell).ok()?.replace('\u{2212}', "-");
    let Some(decimal) = decimal.map(char::from) else { return Some(text.into_bytes()) };
    let (whole, fraction) = text.split_at(text.find(decimal).unwrap_or(text.len()));
    let mut groups = whole.split(['.', ',', '\'', ' ', '\u{a0}', '\u{202f}']);
    let mut plain = groups.next()?.to_owned();
    let leading = plain.trim_start_matches(['-', '+']);
    let may_have_groups = (1..=3).contains(&leading.len()) && !leading.starts_with('0');
    for group in groups {
        let is_group = group.len() == 3 && group.bytes().all(|byte| byte.is_ascii_digit());
        plain.push_str(Some(group).filter(|_| may_have_groups && is_group)?);
    }
    Some((plain + &fraction.replacen(decimal, ".", 1)).into_bytes())
}

/// Spreadsheets in many countries group digits with a space that does not break, which has no other reading.
pub(super) fn without_hard_spaces(cell: &[u8]) -> Option<Vec<u8>> {
    let text = str::from_utf8(cell).ok().filter(|text| !text.is_ascii() && !text.contains([' ', '\'']))?;
    let (whole, fraction) = text.split_at(text.find(['.', ',']).unwrap_or(text.len()));
    Some([&ungrouped(whole.as_bytes(), Some(b'.'))?, fraction.as_bytes()].concat())
}

/// A number with both marks, such as `1.022,5`, has one reading. `1.234.567` could be a code, so it is text,
/// but it casts doubt on other points.
fn grouped(cell: &[u8]) -> Option<Kinds> {
    let is_numeric = |byte: &u8| matches!(byte, b'0'..=b'9' | b'.' | b',' | b'-' | b'+');
    let digits =
        Some(cell.strip_prefix(UNICODE_MINUS).unwrap_or(cell)).filter(|it| it.iter().all(is_numeric))?;
    let (decimal, grouping, sure) = match digits.iter().find(|byte| b".,".contains(byte))? {
        b'.' => (b',', Kinds::GROUPING_POINT, Kinds::COMMA | Kinds::SURE_COMMA),
        _ => (b'.', Kinds::GROUPING_COMMA, Kinds::POINT | Kinds::SURE_POINT),
    };
    let is_fraction = number(&ungrouped(cell, Some(decimal))?)?.has(Kinds::FLOAT);
    Some(grouping | if is_fraction { Kinds::FLOAT | sure } else { Kinds::TEXT })
}

/// The unit that a time needs, and whether it has a zone.
fn precision(time: Time) -> Kinds {
    let unit = match time.decimals {
        None => Kinds::NONE,
        Some(0) => Kinds::SECONDS,
        Some(1..=3) => Kinds::MILLISECONDS,
        Some(4..=6) => Kinds::MICROSECONDS,
        Some(_) => Kinds::NANOSECONDS,
    };
    let zone = if time.has_zone { Kinds::ZONED } else { Kinds::LOCAL };
    unit | zone | Kinds::FAR.when(time.nanoseconds.abs() > i64::MAX.into())
}

#[inline]
fn digits(text: &[u8]) -> usize {
    let mut count = 0;
    // Tests eight bytes at a time. For a digit, neither subtracting `0` nor adding 0x46 (which takes `9` to
    // 0x7f) sets the top bit.
    while let Some(eight) = text[count..].first_chunk::<8>() {
        let bytes = u64::from_le_bytes(*eight);
        let others = (bytes.wrapping_add(0x4646_4646_4646_4646) | bytes.wrapping_sub(0x3030_3030_3030_3030))
            & 0x8080_8080_8080_8080;
        if others != 0 {
            return count + others.trailing_zeros() as usize / 8;
        }
        count += 8;
    }
    count + text[count..].iter().take_while(|byte| byte.is_ascii_digit()).count()
}

/// A leading zero, as in `007`, marks a code and not a number.
#[inline]
pub(super) fn number(cell: &[u8]) -> Option<Kinds> {
    let unsigned = if let [b'-' | b'+', rest @ ..] = cell { rest } else { cell };
    let (whole, rest) = unsigned.split_at(digits(unsigned));
    if whole.len() > 1 && whole[0] == b'0' {
        return None;
    }
    if rest.is_empty() {
        let kinds = Kinds::INTEGER | Kinds::NEGATIVE.when(cell.first() == Some(&b'-'));
        return match whole.len() {
            0 => None,
            1..=15 => Some(kinds),
            _ => Some(kinds | long_integer(cell)),
        };
    }
    let (mark, sure, after_mark) = match rest {
        [b'.', after @ ..] => (Kinds::POINT, Kinds::SURE_POINT, after),
        [b',', after @ ..] if !whole.is_empty() => (Kinds::COMMA, Kinds::SURE_COMMA, after),
        _ => (Kinds::NONE, Kinds::NONE, rest),
    };
    let (fraction, exponent) = after_mark.split_at(digits(after_mark));
    let is_well_formed = match exponent {
        [] => mark != Kinds::COMMA || !fraction.is_empty(),
        [b'e' | b'E', b'-' | b'+', power @ ..] | [b'e' | b'E', power @ ..] => {
            !power.is_empty() && digits(power) == power.len()
        }
        _ => false,
    };
    if !is_well_formed || whole.len() + fraction.len() == 0 {
        return None;
    }
    if (exponent.len() > 3 || cell.len() > 200) && !is_in_range(cell, [whole, fraction]) {
        return None;
    }
    let may_be_grouped =
        fraction.len() == 3 && exponent.is_empty() && matches!(whole, [b'1'..=b'9', ..]) && whole.len() <= 3;
    Some(Kinds::FLOAT | mark | sure.when(!may_be_grouped))
}

/// Whether a number neither overflows to infinity nor underflows to zero.
fn is_in_range(cell: &[u8], significand: [&[u8]; 2]) -> bool {
    // An exponent of two digits is far within range, and is the usual case.
    if cell.len() <= 200 && matches!(cell, [.., b'-' | b'+', _, _]) {
        return true;
    }
    let is_zero = significand.iter().all(|digits| digits.iter().all(|&digit| digit == b'0'));
    fast_float2::parse::<f64, _>(with_point(cell))
        .is_ok_and(|value| value.is_finite() && (value != 0.0 || is_zero))
}

pub(super) fn with_point(cell: &[u8]) -> Vec<u8> {
    cell.iter().map(|&byte| if byte == b',' { b'.' } else { byte }).collect()
}

fn long_integer(cell: &[u8]) -> Kinds {
    let Some(value) = str::from_utf8(cell).ok().and_then(|text| text.parse::<i128>().ok()) else {
        return Kinds::PAST_64_BITS | Kinds::NO_FLOAT;
    };
    Kinds::PAST_SIGNED.when(value > i64::MAX.into())
        | Kinds::PAST_64_BITS.when(!(i64::MIN.into()..=u64::MAX.into()).contains(&value))
        | Kinds::NO_FLOAT.when(value as f64 as i128 != value)
}

fn is_usual_missing(cell: &[u8]) -> bool {
    cell.len() <= 4
        && (cell.is_empty() || cell == b"-nan" || MISSING.iter().any(|word| cell.eq_ignore_ascii_case(word)))
}

/// Two floats as h5fs writes them: `1.0,-2.0`.
fn is_complex(inside: &[u8]) -> bool {
    let is_float = |part: &[u8]| {
        matches!(part, b"\"NaN\"" | b"\"Infinity\"" | b"\"-Infinity\"")
            || number(part).is_some_and(|kinds| kinds.has(Kinds::FLOAT) && !kinds.has(Kinds::COMMA))
    };
    memchr::memchr(b',', inside).is_some_and(|at| is_float(&inside[..at]) && is_float(&inside[at + 1..]))
}
