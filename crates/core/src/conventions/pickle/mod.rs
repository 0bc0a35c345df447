//! Python's pickles, protocols 0 to 5, as data. Nothing is imported and nothing is called.
//!
//! Parsing only records that a pickle asks for a call. [`plain`] gives meaning to the few calls that build
//! plain values, and refuses the others by name when their value is wanted.

mod parse;
mod plain;
#[cfg(test)]
mod tests;

pub use plain::Plain;

use h5fs_base::error::{Error, lossy};

/// A parsed pickle. Its objects refer to each other by number, so sharing and cycles cost nothing.
#[derive(Default)]
pub struct Pickle {
    pub root: PyValue,
    objects: Vec<PyObject>,
    strings: Vec<u8>,
}

#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub enum PyValue {
    #[default]
    None,
    Bool(bool),
    Integer(i64),
    Float(f64),
    /// UTF-8, or a `str` of Python 2.
    Text(StringRange),
    Bytes(StringRange),
    Object(usize),
}

/// A part of [`Pickle::strings`].
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct StringRange {
    start: u32,
    end: u32,
}

enum PyObject {
    /// `None` past 128 bits.
    Long(Option<i128>),
    List(Vec<PyValue>),
    Tuple(Vec<PyValue>),
    Set(Vec<PyValue>),
    /// Keys and values in turn.
    Dict(Vec<PyValue>),
    Global {
        module: PyValue,
        name: PyValue,
    },
    Call {
        callee: PyValue,
        arguments: PyValue,
        state: PyValue,
    },
}

/// An object that Python would make by calling a class or a function.
pub struct Instance<'a> {
    /// With its module, as in `datetime.date`.
    pub class: String,
    pub arguments: &'a [PyValue],
    pub state: PyValue,
}

fn refused(what: impl std::fmt::Display) -> Error {
    Error::unsupported(format!("a pickle holds {what}, which h5fs does not read"))
}

impl Pickle {
    /// A value that was stored without pickling.
    pub fn of(root: PyValue) -> Self {
        Self { root, ..Self::default() }
    }

    pub fn of_text(text: &[u8]) -> Self {
        let mut pickle = Self::default();
        pickle.root = PyValue::Text(pickle.store(text));
        pickle
    }

    fn store(&mut self, bytes: &[u8]) -> StringRange {
        let start = self.strings.len() as u32;
        self.strings.extend_from_slice(bytes);
        StringRange { start, end: self.strings.len() as u32 }
    }

    fn object(&self, value: PyValue) -> Option<&PyObject> {
        if let PyValue::Object(number) = value { self.objects.get(number) } else { None }
    }

    /// The bytes of a string of either kind.
    pub fn text(&self, value: PyValue) -> Option<&[u8]> {
        let (PyValue::Text(range) | PyValue::Bytes(range)) = value else { return None };
        self.strings.get(range.start as usize..range.end as usize)
    }

    /// The items of a list or a tuple.
    pub fn items(&self, value: PyValue) -> Option<&[PyValue]> {
        match self.object(value)? {
            PyObject::List(items) | PyObject::Tuple(items) => Some(items),
            _ => None,
        }
    }

    /// A dict's value for a key that is a string. As with Python's `get`, it is `None` if there is none.
    pub fn get(&self, dict: PyValue, key: impl AsRef<[u8]>) -> PyValue {
        let Some(PyObject::Dict(entries)) = self.object(dict) else { return PyValue::None };
        let found = entries.as_chunks().0.iter().rfind(|[name, _]| self.text(*name) == Some(key.as_ref()));
        found.map_or(PyValue::None, |&[_, value]| value)
    }

    fn global(&self, value: PyValue) -> Option<String> {
        let PyObject::Global { module, name } = self.object(value)? else { return None };
        self.dotted(&self.name(*module)?, *name)
    }

    /// The name of a module or class, cut to 200 bytes since messages quote it. No name that matters is
    /// longer.
    fn name(&self, value: PyValue) -> Option<String> {
        self.text(value).map(|name| lossy(&name[..name.len().min(200)]).into_owned())
    }

    fn dotted(&self, owner: &str, name: PyValue) -> Option<String> {
        Some(format!("{owner}.{}", self.name(name)?))
    }

    /// A class or function alone, such as `pandas.NA`, is an instance without arguments.
    pub fn instance(&self, value: PyValue) -> Option<Instance<'_>> {
        let &PyObject::Call { callee, arguments, state } = self.object(value)? else {
            return self.global(value).map(|class| Instance { class, arguments: &[], state: PyValue::None });
        };
        let arguments = self.items(arguments)?;
        let class = match *self.object(callee)? {
            // A method, before protocol 4.
            PyObject::Call { callee, arguments, .. } => {
                match (self.global(callee)?, self.items(arguments)?) {
                    (getter, &[owner, name]) if getter.ends_with(".getattr") => {
                        self.dotted(&self.global(owner)?, name)?
                    }
                    (other, _) => other,
                }
            }
            _ => self.global(callee)?,
        };
        Some(match (class.as_str(), arguments) {
            ("copy_reg._reconstructor" | "copyreg._reconstructor", &[class, ..]) => {
                Instance { class: self.global(class)?, arguments: &[], state }
            }
            _ => Instance { class, arguments, state },
        })
    }
}
