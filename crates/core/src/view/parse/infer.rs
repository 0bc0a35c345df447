//! Chooses the type of a new attribute, which arrives as bare bytes.

use serde_json::Value;

use super::MAX_AXES;
use super::attribute::push_nested;
use crate::array::InMemory;
use crate::view::value::attribute_bytes;
use h5fs_base::model::{Class, Datatype, Elements, Endian};

/// For bytes that have to read back as they are: numbers if they would, else a string, else opaque.
pub fn infer_attribute(bytes: &[u8]) -> InMemory {
    let numbers = serde_json::from_slice(bytes)
        .ok()
        .and_then(|value| as_numbers(&value, true).find(|numbers| attribute_bytes(numbers) == bytes));
    numbers.unwrap_or_else(|| {
        let mut elements = Elements::default();
        let datatype = if str::from_utf8(bytes).is_ok() && !bytes.contains(&0) {
            elements.bytes.extend(elements.heap.push(bytes));
            Datatype::VAR_TEXT
        } else {
            elements.bytes.extend(bytes);
            Datatype { size: bytes.len(), class: Class::Opaque { numpy: None } }
        };
        InMemory { datatype, shape: Vec::new(), elements }
    })
}

/// For what a person has typed. Numbers may be spelled in any usual way, such as `1e-3`, `.5` and `[0, 0, 1]`.
pub fn infer_typed_attribute(bytes: &[u8]) -> InMemory {
    let numbers = str::from_utf8(bytes).ok().and_then(|text| {
        let is_whole = !text.contains(|it: char| it == '.' || it.is_ascii_alphabetic());
        as_numbers(&serde_json::from_str(&quote_numbers(text.trim())?).ok()?, is_whole).next()
    });
    numbers.unwrap_or_else(|| infer_attribute(bytes))
}

/// The value in each of the 64-bit types that hold it, integers first.
fn as_numbers(value: &Value, may_be_whole: bool) -> impl Iterator<Item = InMemory> {
    let (mut shape, mut inner) = (Vec::new(), Some(value));
    while let Some(Value::Array(items)) = inner {
        shape.push(items.len() as u64);
        inner = items.first().filter(|_| shape.len() <= MAX_AXES);
    }
    let stored = Endian::HOST;
    let integers = [true, false].map(|signed| Class::Integer { signed, stored });
    let classes = integers.into_iter().filter(move |_| may_be_whole).chain([Class::Float { stored }]);
    classes.filter(move |_| inner.is_some()).filter_map(move |class| {
        let (datatype, mut elements) = (Datatype { size: 8, class }, Elements::default());
        push_nested(value, &shape, &datatype, &mut elements).ok()?;
        Some(InMemory { datatype, shape: shape.clone(), elements })
    })
}

/// JSON with a string for each number of a text, which may also be a tuple, or a list as NumPy prints it.
/// `None` if it has any other word.
fn quote_numbers(text: &str) -> Option<String> {
    let text = if text.contains(',') { text.replace('(', "[").replace(')', "]") } else { text.into() };
    let spaced = text.replace('[', " [ ").replace(']', " ] ").replace(',', " , ");
    let (mut json, mut previous) = (String::new(), "[");
    for word in spaced.split_ascii_whitespace() {
        match word {
            "," if matches!(previous, "[" | ",") => return None,
            "," if json.starts_with('[') => {}
            "]" => json.push(']'),
            _ => {
                json.extend((previous != "[").then_some(','));
                json += &if word == "[" { word.into() } else { format!("\"{}\"", number(word)?) };
            }
        }
        previous = word;
    }
    Some(json)
}

/// A word that is a number. `007` and `+4930123` are rather names of something.
fn number(word: &str) -> Option<&str> {
    let unsigned = word.strip_prefix(['-', '+']).unwrap_or(word);
    let is_number = match unsigned.as_bytes() {
        [b'0', b'0'..=b'9', ..] => false,
        digits if digits.iter().all(u8::is_ascii_digit) => {
            digits.len() < 20 && !(word.starts_with('+') && digits.len() > 4)
        }
        [b'0'..=b'9' | b'.', ..] => unsigned.parse::<f64>().is_ok(),
        _ => ["nan", "NaN", "inf", "Inf", "Infinity"].contains(&unsigned),
    };
    is_number.then_some(word)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn typed_numbers_are_numbers_however_they_are_spelled() {
        for (typed, shown) in [
            ("1e-3", "0.001"),
            ("293.150", "293.15"),
            (" .5 ", "0.5"),
            ("+5", "5"),
            ("1E3", "1000.0"),
            ("[0, 0, 1]", "[0,0,1]"),
            ("(1,)", "[1]"),
            ("[1, 2.50]", "[1.0,2.5]"),
            ("[[1. 0.]\n [0. 1.]]", "[[1.0,0.0],[0.0,1.0]]"),
            ("[nan, -inf]", r#"["NaN","-Infinity"]"#),
            ("18446744073709551615", "18446744073709551615"),
        ] {
            let value = infer_typed_attribute(typed.as_bytes());
            assert_ne!(value.datatype, Datatype::VAR_TEXT, "{typed}");
            assert_eq!(attribute_bytes(&value), shown.as_bytes());
        }
        let texts = [
            "007",
            "+4930123",
            "1,5",
            "1 2",
            "5,",
            "(2020)",
            "1.2.3",
            "[]",
            "[1,,2]",
            "[[1],[2,3]]",
            "1e999",
            "",
            "-",
        ];
        for text in texts.into_iter().chain(["100000000000000000000000", r#"["1"]"#]) {
            assert_eq!(infer_typed_attribute(text.as_bytes()).datatype, Datatype::VAR_TEXT, "{text}");
        }
    }
}
