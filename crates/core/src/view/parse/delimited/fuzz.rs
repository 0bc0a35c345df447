//! The fuzz target for CSV and TSV.

use std::io::Write;

use super::{Delimited, Dialect, Hints, Quoting, Utf8File, quotes, split};

/// The input is a byte of hints, the size of the first block, and the file. A file must give the same rows on the
/// same lines wherever a block ends.
pub fn csv(input: &[u8]) {
    let [flags, block, text @ ..] = input else { return };
    let hints = Hints {
        is_tsv: flags & 1 != 0,
        keeps_spaces: flags & 2 != 0,
        takes_any_bytes: flags & 4 != 0,
        quoting: [Quoting::Quotes, Quoting::Backslashes, Quoting::None]
            .get(usize::from(!flags >> 3 & 3))
            .copied(),
        separator: b" \t;,|".get(usize::from(!flags >> 5)).copied(),
    };
    let mut file = tempfile::tempfile().unwrap();
    file.write_all(text).unwrap();
    let file = Utf8File::new(file.into(), None, &|| Ok(tempfile::tempfile()?));
    let Ok(opened) = file.and_then(|file| Delimited::open(file, hints)) else { return };
    let (dialect, text) = (opened.dialect, opened.text.read(opened.text.start, usize::MAX).unwrap());
    let Some(block) = text.chunks(1 + usize::from(*block)).next() else { return };
    let (first, rest) = text.split_at(quotes::whole_rows(block, dialect, false).unwrap());
    let in_blocks = [rows(first, dialect, 1), rows(rest, dialect, 1 + dialect.count_lines(first))].concat();
    assert_eq!(in_blocks, rows(&text, dialect, 1), "{dialect:?}");
}

/// Each row's line, whether it is blank, and its cells.
fn rows(text: &[u8], dialect: Dialect, first_line: u64) -> Vec<(u64, bool, Vec<Vec<u8>>)> {
    let mut rows = Vec::new();
    let visited = split(text, dialect, first_line, |row| {
        rows.push((row.line, row.is_blank, row.cells().map(|cell| dialect.text(cell).into()).collect()));
        Ok(())
    });
    visited.map(|()| rows).unwrap()
}

#[test]
fn awkward_text_gives_the_same_rows_wherever_a_block_ends() {
    let texts = [
        "a,b\n\u{feff}c,\"d\"\n",
        "sep= \na\t\"b\nc\" d\ne f\n",
        "a, b\r\nc, d\r \ne, f\n",
        "sep=\r\n\"a\"\r\rb\nc\n",
    ];
    for text in texts {
        (0..text.len() as u8).for_each(|block| csv(&[&[0, block], text.as_bytes()].concat()));
    }
}
