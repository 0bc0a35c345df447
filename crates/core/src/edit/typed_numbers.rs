//! Refuses numbers that were typed as text where their bytes belong, as in `echo 293.150 > temperature`.

use super::editor::Editor;
use crate::tree::Role;
use crate::view::{self, Format};
use h5fs_base::error::{Error, Result};
use h5fs_base::model::Class;

/// How much of a write is looked at.
pub const SAMPLE: usize = 1024;
const MAX_WORD: usize = 48;

/// A file that takes numbers as raw bytes.
#[derive(Clone, Copy)]
pub struct RawNumbers {
    /// The size of one number. The smaller it is, the likelier raw values look like text by chance.
    width: usize,
    /// The fewest bytes that count as a number without a newline after them.
    shortest: usize,
}

impl RawNumbers {
    /// `None` for any other file, and for bytes that hold text already.
    pub fn of(editor: &Editor, role: &Role) -> Result<Option<Self>> {
        let Some((recipe, Format::Raw)) = role.array() else { return Ok(None) };
        let array = recipe.array(editor.scope)?;
        let element = array.datatype().unfolded().1;
        let is_time = view::tick_of(element).is_some();
        if element.is_variable()
            || (matches!(element.class, Class::Text { .. } | Class::Opaque { .. }) && !is_time)
        {
            return Ok(None);
        }
        let holds_text = || {
            let start = editor.content(role).and_then(|content| content.read(0, SAMPLE, &Default::default()));
            start.is_ok_and(|pieces| {
                pieces.first().is_some_and(|piece| is_printable(piece) && piece.contains(&b'\n'))
            })
        };
        // A record may have text of its own.
        let width = if matches!(element.class, Class::Compound(_)) { 2 } else { element.size };
        let shortest = match element.class {
            // No boolean is stored as the code of a digit.
            Class::Bool => 1,
            // One in 26 bytes is a digit.
            _ if width == 1 => usize::MAX,
            _ => element.size.min(4),
        };
        Ok((width > 1 || !holds_text()).then_some(Self { width, shortest }))
    }

    /// Fails if the content, of which `data` is the start, spells numbers. For wide numbers any line of text is refused.
    pub fn check(self, data: &[u8]) -> Result<()> {
        let (sample, is_cut) = (&data[..data.len().min(SAMPLE)], data.len() > SAMPLE);
        let has_lines = data.ends_with(b"\n") || (is_cut && sample.contains(&b'\n'));
        let is_long = data.len() >= self.shortest;
        let is_line = self.width >= 4 && has_lines && is_printable(sample) && !sample.trim_ascii().is_empty();
        match is_line || ((has_lines || is_long) && spells_numbers(sample, is_cut)) {
            true => {
                Err(Error::invalid("this name takes raw bytes; to write numbers as text, add .csv to it"))
            }
            false => Ok(()),
        }
    }
}

fn is_printable(text: &[u8]) -> bool {
    text.iter().all(|byte| byte.is_ascii_graphic() || byte.is_ascii_whitespace())
}

/// Whether it is numbers between separators, perhaps below a header. If it `is_cut`, its last word may be partial
/// and is ignored.
fn spells_numbers(sample: &[u8], is_cut: bool) -> bool {
    let Ok(text) = str::from_utf8(sample) else { return false };
    let text = text.trim_start_matches('\u{feff}');
    let is_number = |word: &&str| {
        let is_boolean = ["true", "false"].iter().any(|it| it.eq_ignore_ascii_case(word));
        word.len() <= MAX_WORD && (is_boolean || word.parse::<f64>().is_ok())
    };
    let are_numbers = |text: &str| {
        let words = text.split([' ', '\t', '\r', '\n', ',', ';', '[', ']']).filter(|word| !word.is_empty());
        let mut words: Vec<&str> = words.collect();
        words.truncate(words.len().saturating_sub(is_cut.into()));
        !words.is_empty() && words.iter().all(is_number)
    };
    let is_header = |line: &str| line.trim_end().chars().all(|it| it == '\t' || !it.is_control());
    let below_header =
        text.split_once('\n').filter(|(header, rows)| is_header(header) && rows.contains('\n'));
    are_numbers(text) || below_header.is_some_and(|(_, rows)| are_numbers(rows))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn text_is_told_from_raw_numbers() {
        let long = "1.5\n".repeat(300) + "2.";
        let typed = ["293.150\n", "5\n", "1e-3", "nan\n", "[1, 2]\r\n", "who,n\n1,2\n", "293.1 K\n", &long];
        for text in typed {
            assert!(RawNumbers { width: 8, shortest: 4 }.check(text.as_bytes()).is_err(), "{text}");
        }
        let digits = "1".repeat(800);
        for raw in [&293.15f64.to_ne_bytes()[..], b"\n\n\n\n", b"12", b"abcd", b"", digits.as_bytes()] {
            assert!(RawNumbers { width: 8, shortest: 4 }.check(raw).is_ok(), "{raw:?}");
        }
        let bytes = RawNumbers { width: 1, shortest: usize::MAX };
        assert!(bytes.check(b"12345678").is_ok() && bytes.check(b"1234567\n").is_err());
    }
}
