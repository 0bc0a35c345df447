//! The pickle format's stack machine, as Python's `pickletools` documents it. It has no jumps or recursion.

use super::{Pickle, PyObject, PyValue, refused};
use h5fs_base::cancel;
use h5fs_base::error::{Error, Result};

const MAX_BYTES: usize = 1 << 30;
/// The most opcodes in a pickle, each of which adds a bounded amount of memory. A string in an array takes
/// two.
const MAX_OPCODES: u64 = 50_000_000;
/// Python numbers the memo's entries in order, though an optimiser may drop some.
const MAX_MEMO_GAP: usize = 1 << 16;

fn damaged(cause: &str) -> Error {
    Error::io(format!("a pickle is damaged: {cause}"))
}

#[derive(Default)]
struct Machine<'a> {
    input: &'a [u8],
    pickle: Pickle,
    stack: Vec<PyValue>,
    marks: Vec<usize>,
    memo: Vec<Option<PyValue>>,
    /// Follows from the input's length, so that many gaps cannot add up to a huge memo.
    max_memo: usize,
}

impl Pickle {
    pub fn parse(input: &[u8]) -> Result<Self> {
        if input.len() > MAX_BYTES {
            return Err(refused("more than 1 GiB"));
        }
        let max_memo = (input.len() + MAX_MEMO_GAP).min(MAX_OPCODES as usize);
        let mut machine = Machine { input, max_memo, ..Machine::default() };
        for count in 1..=MAX_OPCODES {
            if count.is_multiple_of(1 << 16) {
                cancel::check()?;
            }
            match machine.take(1)?[0] {
                b'.' if machine.input.is_empty() => {
                    return Ok(Self { root: machine.pop()?, ..machine.pickle });
                }
                b'.' => return Err(damaged("it goes on after its end")),
                opcode => machine.step(opcode)?,
            }
        }
        Err(refused(format_args!("more than {MAX_OPCODES} opcodes")))
    }
}

impl<'a> Machine<'a> {
    fn take(&mut self, count: usize) -> Result<&'a [u8]> {
        self.input.split_off(..count).ok_or_else(|| damaged("it ends early"))
    }

    fn unsigned(&mut self, width: usize) -> Result<usize> {
        Ok(self.take(width)?.iter().rfold(0, |number, &byte| number << 8 | usize::from(byte)))
    }

    /// Bytes that follow their length.
    fn counted(&mut self, width: usize) -> Result<&'a [u8]> {
        let count = self.unsigned(width)?;
        self.take(count)
    }

    fn line(&mut self) -> Result<&'a [u8]> {
        let length = memchr::memchr(b'\n', self.input).unwrap_or(self.input.len());
        Ok(&self.take(length + 1)?[..length])
    }

    fn decimal<T: std::str::FromStr>(line: &[u8]) -> Result<T> {
        str::from_utf8(line).ok().and_then(|text| text.parse().ok()).ok_or_else(|| damaged("a bad number"))
    }

    fn top(&self) -> Result<PyValue> {
        let floor = self.marks.last().copied().unwrap_or(0);
        self.stack[floor..].last().copied().ok_or_else(|| damaged("its stack is empty"))
    }

    fn pop(&mut self) -> Result<PyValue> {
        self.top().inspect(|_| self.stack.truncate(self.stack.len() - 1))
    }

    fn pop_many(&mut self, count: u8) -> Result<Vec<PyValue>> {
        let mut items = (0..count).map(|_| self.pop()).collect::<Result<Vec<_>>>()?;
        items.reverse();
        Ok(items)
    }

    fn pop_to_mark(&mut self) -> Result<Vec<PyValue>> {
        let mark = self.marks.pop().ok_or_else(|| damaged("a mark is missing"))?;
        Ok(self.stack.split_off(mark))
    }

    fn add(&mut self, object: PyObject) -> PyValue {
        self.pickle.objects.push(object);
        PyValue::Object(self.pickle.objects.len() - 1)
    }

    fn add_marked(&mut self, make: fn(Vec<PyValue>) -> PyObject) -> Result<PyValue> {
        self.pop_to_mark().map(|items| self.add(make(items)))
    }

    fn long(&mut self, number: Option<i128>) -> PyValue {
        let small = number.and_then(|number| number.try_into().ok());
        small.map_or_else(|| self.add(PyObject::Long(number)), PyValue::Integer)
    }

    fn text(&mut self, bytes: &[u8]) -> PyValue {
        PyValue::Text(self.pickle.store(bytes))
    }

    fn global(&mut self) -> Result<PyValue> {
        let module = self.line().map(|line| self.text(line))?;
        let name = self.line().map(|line| self.text(line))?;
        Ok(self.add(PyObject::Global { module, name }))
    }

    fn call(&mut self, callee: PyValue, arguments: PyValue) -> PyValue {
        self.add(PyObject::Call { callee, arguments, state: PyValue::None })
    }

    fn top_object(&mut self) -> Result<&mut PyObject> {
        let PyValue::Object(number) = self.top()? else { return Err(damaged("it changes a plain value")) };
        Ok(&mut self.pickle.objects[number])
    }

    fn extend(&mut self, more: &[PyValue]) -> Result<()> {
        match self.top_object()? {
            PyObject::List(items) | PyObject::Set(items) | PyObject::Dict(items) => items.extend(more),
            // A class derived from a container, which is refused if its value is wanted.
            PyObject::Call { .. } => {}
            _ => return Err(damaged("it adds to what is no container")),
        }
        Ok(())
    }

    fn memo_number(&mut self, width: Option<usize>) -> Result<usize> {
        match width {
            Some(width) => self.unsigned(width),
            None => Self::decimal(self.line()?),
        }
    }

    fn remember(&mut self, number: usize) -> Result<()> {
        let value = self.top()?;
        if number > self.max_memo.min(self.memo.len() + MAX_MEMO_GAP) {
            return Err(damaged("its memo has a large gap"));
        }
        self.memo.resize(self.memo.len().max(number + 1), None);
        self.memo[number] = Some(value);
        Ok(())
    }

    fn step(&mut self, opcode: u8) -> Result<()> {
        match opcode {
            0x80 if self.take(1)?[0] > 5 => return Err(refused("a protocol after 5")),
            0x80 => {}
            0x95 => drop(self.take(8)?),
            b'(' => self.marks.push(self.stack.len()),
            b'0' if self.top().is_ok() => drop(self.pop()?),
            b'0' | b'1' => drop(self.pop_to_mark()?),
            b'a' => self.pop().and_then(|item| self.extend(&[item]))?,
            b's' => self.pop_many(2).and_then(|entry| self.extend(&entry))?,
            b'e' | b'u' | 0x90 => self.pop_to_mark().and_then(|items| self.extend(&items))?,
            b'p' => self.memo_number(None).and_then(|number| self.remember(number))?,
            b'q' => self.memo_number(Some(1)).and_then(|number| self.remember(number))?,
            b'r' => self.memo_number(Some(4)).and_then(|number| self.remember(number))?,
            0x94 => self.remember(self.memo.len())?,
            b'b' => match (self.pop()?, self.top_object()?) {
                (new, PyObject::Call { state, .. }) => *state = new,
                _ => return Err(damaged("it sets the state of what is no instance")),
            },
            _ => self.value(opcode).map(|value| self.stack.push(value))?,
        }
        Ok(())
    }

    /// Runs an opcode that pushes a value.
    fn value(&mut self, opcode: u8) -> Result<PyValue> {
        let width = match opcode {
            b'h' | b'K' | b'U' | b'C' | 0x8a | 0x8c => 1,
            b'M' => 2,
            0x8d | 0x8e | 0x96 => 8,
            _ => 4,
        };
        Ok(match opcode {
            b'N' => PyValue::None,
            0x88 | 0x89 => PyValue::Bool(opcode == 0x88),
            b'2' => self.top()?,
            b'K' | b'M' => PyValue::Integer(self.unsigned(width)? as i64),
            b'J' => PyValue::Integer((self.unsigned(width)? as i32).into()),
            b'I' | b'L' => match self.line()? {
                b"00" => PyValue::Bool(false),
                b"01" => PyValue::Bool(true),
                line => self.long(Self::decimal(line.strip_suffix(b"L").unwrap_or(line)).ok()),
            },
            0x8a | 0x8b => {
                let bytes = self.counted(width)?;
                let sign = -i128::from(bytes.last().is_some_and(|&last| last >= 0x80));
                let number = bytes.iter().rfold(sign, |number, &byte| number << 8 | i128::from(byte));
                self.long((bytes.len() <= 16).then_some(number))
            }
            b'F' => PyValue::Float(Self::decimal(self.line()?)?),
            b'G' => PyValue::Float(f64::from_bits((self.unsigned(8)? as u64).swap_bytes())),
            b'S' => self.line().and_then(unquoted).map(|text| self.text(&text))?,
            b'V' => self.line().and_then(unescaped).map(|text| self.text(text.as_bytes()))?,
            b'T' | b'U' | b'X' | 0x8c | 0x8d => self.counted(width).map(|text| self.text(text))?,
            b'B' | b'C' | 0x8e | 0x96 => {
                self.counted(width).map(|it| PyValue::Bytes(self.pickle.store(it)))?
            }
            b']' => self.add(PyObject::List(Vec::new())),
            b'}' => self.add(PyObject::Dict(Vec::new())),
            0x8f => self.add(PyObject::Set(Vec::new())),
            b')' => self.add(PyObject::Tuple(Vec::new())),
            0x85..=0x87 => self.pop_many(opcode - 0x84).map(|items| self.add(PyObject::Tuple(items)))?,
            b'l' => self.add_marked(PyObject::List)?,
            b't' => self.add_marked(PyObject::Tuple)?,
            b'd' => self.add_marked(PyObject::Dict)?,
            0x91 => self.add_marked(PyObject::Set)?,
            b'g' | b'h' | b'j' => {
                let number = self.memo_number((opcode != b'g').then_some(width))?;
                self.memo.get(number).copied().flatten().ok_or_else(|| damaged("its memo lacks an entry"))?
            }
            b'c' => self.global()?,
            0x93 => self.pop_many(2).map(|it| self.add(PyObject::Global { module: it[0], name: it[1] }))?,
            b'R' | 0x81 => self.pop_many(2).map(|it| self.call(it[0], it[1]))?,
            0x92 => self.pop_many(3).map(|it| self.call(it[0], it[1]))?,
            b'i' | b'o' => {
                let mut arguments = self.pop_to_mark()?;
                let callee = match opcode {
                    b'i' => self.global()?,
                    _ if arguments.is_empty() => return Err(damaged("an instance has no class")),
                    _ => arguments.remove(0),
                };
                let arguments = self.add(PyObject::Tuple(arguments));
                self.call(callee, arguments)
            }
            b'P' | b'Q' | 0x82..=0x84 | 0x97 | 0x98 => return Err(refused("a reference to outside data")),
            _ => return Err(damaged(&format!("{opcode:#04x} is no opcode"))),
        })
    }
}

fn hexadecimal(rest: &mut &[u8], digits: usize) -> Result<u32> {
    let number =
        rest.split_off(..digits).and_then(|it| u32::from_str_radix(str::from_utf8(it).ok()?, 16).ok());
    number.ok_or_else(|| damaged("a bad escape in a string"))
}

/// The `repr` of a `str` of Python 2.
fn unquoted(line: &[u8]) -> Result<Vec<u8>> {
    let ([b'\'', inner @ .., b'\''] | [b'"', inner @ .., b'"']) = line else {
        return Err(damaged("a string lacks its quotes"));
    };
    let mut rest = inner;
    let mut bytes = Vec::new();
    while let Some(&byte) = rest.split_off_first() {
        bytes.push(match (byte == b'\\').then(|| rest.split_off_first()) {
            None => byte,
            Some(Some(b'n')) => b'\n',
            Some(Some(b'r')) => b'\r',
            Some(Some(b't')) => b'\t',
            Some(Some(b'x')) => hexadecimal(&mut rest, 2)? as u8,
            Some(Some(&same @ (b'\\' | b'\'' | b'"'))) => same,
            Some(_) => return Err(damaged("a bad escape in a string")),
        });
    }
    Ok(bytes)
}

/// Python's `raw-unicode-escape`: Latin-1, with `\u` and `\U` for other characters.
fn unescaped(mut rest: &[u8]) -> Result<String> {
    let mut text = String::new();
    while let Some(&byte) = rest.split_off_first() {
        let code = match (byte, rest) {
            (b'\\', [mark @ (b'u' | b'U'), after @ ..]) => {
                rest = after;
                hexadecimal(&mut rest, if *mark == b'u' { 4 } else { 8 })?
            }
            _ => byte.into(),
        };
        text.push(char::from_u32(code).unwrap_or(char::REPLACEMENT_CHARACTER));
    }
    Ok(text)
}
