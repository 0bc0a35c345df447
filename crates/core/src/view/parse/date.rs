//! The ways in which people write the date at the start of a time.

use jiff::civil::Date;

pub const MONTHS: [&str; 12] = [
    "january",
    "february",
    "march",
    "april",
    "may",
    "june",
    "july",
    "august",
    "september",
    "october",
    "november",
    "december",
];
const WEEKDAYS: [&str; 7] = ["monday", "tuesday", "wednesday", "thursday", "friday", "saturday", "sunday"];

/// How to read `03/04/2026` and `03-04-2026`.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum DateOrder {
    DayFirst,
    MonthFirst,
}

/// Takes from `least` to `most` digits off the front.
pub fn take(text: &mut &[u8], least: usize, most: usize) -> Option<i64> {
    let count = text.iter().take(most).take_while(|byte| byte.is_ascii_digit()).count();
    let digits = text.split_off(..Some(count).filter(|&count| count >= least)?)?;
    Some(digits.iter().fold(0, |number, digit| number * 10 + i64::from(digit - b'0')))
}

/// Takes one of these bytes off the front.
pub fn skip(text: &mut &[u8], marks: &[u8]) -> Option<u8> {
    text.first().filter(|first| marks.contains(first))?;
    text.split_off_first().copied()
}

/// Takes one of these words off the front, in any case, and gives its position among them.
pub fn skip_word(text: &mut &[u8], words: &[&str]) -> Option<usize> {
    let starts =
        |word: &&str| text.get(..word.len()).is_some_and(|it| it.eq_ignore_ascii_case(word.as_bytes()));
    let found = words.iter().position(starts)?;
    *text = &text[words[found].len()..];
    Some(found)
}

fn skip_punctuation(text: &mut &[u8]) {
    skip(text, b".,-/");
    skip(text, b" ");
}

/// Takes a name, or three or more of its first letters, and gives its number from 1.
fn take_name(text: &mut &[u8], names: &[&str]) -> Option<i64> {
    let length = Some(text.iter().take_while(|it| it.is_ascii_alphabetic()).count()).filter(|&it| it >= 3)?;
    let is_it = |name: &&str| {
        name.as_bytes().get(..length).is_some_and(|it| it.eq_ignore_ascii_case(&text[..length]))
    };
    let found = names.iter().position(is_it)?;
    *text = &text[length..];
    skip_punctuation(text);
    Some(found as i64 + 1)
}

fn take_ordinal_day(text: &mut &[u8]) -> Option<i64> {
    let day = take(text, 1, 2)?;
    skip_word(text, &["st", "nd", "rd", "th"]);
    skip_punctuation(text);
    Some(day)
}

/// A quick test that spares most text the parsing. A date has at least 8 bytes, and starts with a digit, a month
/// or a weekday.
#[inline]
pub fn may_be_date(text: &[u8]) -> bool {
    match text {
        [b'0'..=b'9', _, _, _, _, _, _, _, ..] => true,
        [a, b, c, _, _, _, _, _, ..] => {
            let starts = |name: &&str| name.as_bytes().starts_with(&[a | 0x20, b | 0x20, c | 0x20]);
            MONTHS.iter().any(starts) || WEEKDAYS.iter().any(starts)
        }
        _ => false,
    }
}

/// Takes a date whose year has four digits. Without an `order`, an ambiguous date gives `None`.
pub fn take_date(text: &mut &[u8], order: Option<DateOrder>) -> Option<Date> {
    if !text.first()?.is_ascii_digit() {
        take_name(text, &WEEKDAYS);
    }
    let (year, month, day) = if let Some(year) = take(text, 4, 4) {
        let mark = skip(text, b"-/.")?;
        // `2026.3.1` is more often a version.
        let least = if mark == b'.' { 2 } else { 1 };
        let month = match take(text, least, 2) {
            Some(month) => skip(text, &[mark]).map(|_| month)?,
            None => take_name(text, &MONTHS)?,
        };
        (year, month, take(text, least, 2)?)
    } else if let Some(month) = take_name(text, &MONTHS) {
        let day = take_ordinal_day(text).filter(|_| text.len() >= 4)?;
        (take(text, 4, 4)?, month, day)
    } else {
        let start = *text;
        let first = take_ordinal_day(text)?;
        let (month, day) = match take_name(text, &MONTHS) {
            Some(month) => (month, first),
            None => {
                let mark = *start.iter().find(|byte| !byte.is_ascii_digit())?;
                let second = take(text, 1, 2).filter(|_| skip(text, &[mark]).is_some())?;
                match (mark, order) {
                    // Every country that writes dates with points puts the day first.
                    (b'.', _) | (b'/' | b'-', Some(DateOrder::DayFirst)) => (second, first),
                    (b'/' | b'-', Some(DateOrder::MonthFirst)) => (first, second),
                    _ => return None,
                }
            }
        };
        (take(text, 4, 4)?, month, day)
    };
    Date::new(year as i16, month as i8, day as i8).ok()
}
