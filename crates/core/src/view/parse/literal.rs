//! The Python literals that NumPy writes in a `.npy` header.

use super::excerpt;
use h5fs_base::error::{Error, Result};

/// How deep brackets may nest. Each level of a structured type takes two.
const MAX_DEPTH: usize = 64;

#[derive(Debug, PartialEq)]
pub enum Literal {
    /// UTF-8, except that Python's surrogate escapes become the bytes that they encode.
    Text(Vec<u8>),
    Number(u64),
    Bool(bool),
    Tuple(Vec<Literal>),
    List(Vec<Literal>),
    Dict(Vec<(Literal, Literal)>),
}

impl Literal {
    pub fn parse(text: &str) -> Result<Self> {
        let mut parser = Parser(text);
        let literal = parser.value(0)?;
        if parser.0.trim_ascii().is_empty() { Ok(literal) } else { Err(parser.expected("the end")) }
    }
}

/// What is left of the text.
struct Parser<'a>(&'a str);

impl Parser<'_> {
    fn expected(&self, what: &str) -> Error {
        Error::invalid(format!("expected {what} at `{}`", excerpt(self.0.trim_ascii())))
    }

    fn eat(&mut self, token: &str) -> bool {
        self.0.trim_ascii_start().strip_prefix(token).map(|rest| self.0 = rest).is_some()
    }

    fn require(&mut self, token: &str) -> Result<()> {
        if self.eat(token) { Ok(()) } else { Err(self.expected(&format!("`{token}`"))) }
    }

    fn value(&mut self, depth: usize) -> Result<Literal> {
        if depth > MAX_DEPTH {
            return Err(Error::invalid(format!("brackets nest more than {MAX_DEPTH} deep")));
        }
        let inner = |parser: &mut Self| parser.value(depth + 1);
        if self.eat("(") {
            self.items(")", inner).map(Literal::Tuple)
        } else if self.eat("[") {
            self.items("]", inner).map(Literal::List)
        } else if self.eat("{") {
            let pair =
                |parser: &mut Self| Ok((inner(parser)?, parser.require(":").and_then(|()| inner(parser))?));
            self.items("}", pair).map(Literal::Dict)
        } else if let Some(word) = ["True", "False"].into_iter().find(|word| self.eat(word)) {
            Ok(Literal::Bool(word == "True"))
        } else if let Some(quote) = ["'", "\"", "u'", "u\""].into_iter().find(|quote| self.eat(quote)) {
            self.text(if quote.ends_with('"') { '"' } else { '\'' }).map(Literal::Text)
        } else {
            let text = self.0.trim_ascii_start();
            let (digits, rest) = text.split_at(text.bytes().take_while(u8::is_ascii_digit).count());
            let number = digits.parse().map_err(|_| self.expected("a value"))?;
            // Python 2 marked long integers.
            self.0 = rest.strip_prefix('L').unwrap_or(rest);
            Ok(Literal::Number(number))
        }
    }

    fn items<T>(&mut self, close: &str, item: impl Fn(&mut Self) -> Result<T>) -> Result<Vec<T>> {
        let mut items = Vec::new();
        while !self.eat(close) {
            items.push(item(self)?);
            if !self.eat(",") {
                self.require(close)?;
                break;
            }
        }
        Ok(items)
    }

    fn character(&mut self) -> Result<char> {
        let character = self.0.chars().next().ok_or_else(|| Error::invalid("a string is not closed"))?;
        self.0 = &self.0[character.len_utf8()..];
        Ok(character)
    }

    fn text(&mut self, quote: char) -> Result<Vec<u8>> {
        let mut text = Vec::new();
        loop {
            let code = match self.character()? {
                '\\' => self.escape()?,
                character if character == quote => return Ok(text),
                character => character.into(),
            };
            match (char::from_u32(code), code) {
                (Some(character), _) => text.extend(character.encode_utf8(&mut [0; 4]).bytes()),
                (None, 0xdc80..=0xdcff) => text.push(code as u8),
                _ => return Err(Error::invalid(format!("U+{code:X} is not a character"))),
            }
        }
    }

    fn escape(&mut self) -> Result<u32> {
        let digits = match self.character()? {
            'n' => return Ok('\n'.into()),
            'r' => return Ok('\r'.into()),
            't' => return Ok('\t'.into()),
            itself @ ('\\' | '\'' | '"') => return Ok(itself.into()),
            'x' => 2,
            'u' => 4,
            'U' => 8,
            other => return Err(Error::invalid(format!("unknown escape \\{other}"))),
        };
        (0..digits).try_fold(0, |code, _| {
            Ok(code << 4 | self.character()?.to_digit(16).ok_or_else(|| self.expected("hex digits"))?)
        })
    }
}
