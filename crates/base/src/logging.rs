//! Text that is safe to put in a log or on a terminal.

/// Escapes control characters, so that text from a file can neither forge a line nor drive a terminal.
pub fn one_line(text: &str) -> String {
    let mut line = String::new();
    for character in text.chars() {
        if character.is_control() { line.extend(character.escape_default()) } else { line.push(character) }
    }
    line
}
