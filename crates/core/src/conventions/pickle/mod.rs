//! Python's pickles, protocols 0 to 5, as data. Nothing is imported and nothing is called.
//!
//! Parsing only records that a pickle asks for a call. [`plain`] gives meaning to the few calls that stand for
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
    pub root: Value,
    objects: Vec<Object>,
    strings: Vec<u8>,
}

#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub enum Value {
    #[default]
    None,
    Bool(bool),
    Integer(i64),
    Float(f64),
    /// UTF-8, or a `str` of Python 2.
    Text(Extent),
    Bytes(Extent),
    Object(usize),
}

/// A part of [`Pickle::strings`].
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Extent {
    start: u32,
    end: u32,
}

enum Object {
    /// `None` past 128 bits.
    Long(Option<i128>),
    List(Vec<Value>),
    Tuple(Vec<Value>),
    Set(Vec<Value>),
    /// Keys and values in turn.
    Dict(Vec<Value>),
    Global {
        module: Value,
        name: Value,
    },
    Call {
        callee: Value,
        arguments: Value,
        state: Value,
    },
}

/// An object that Python would make by calling a class or a function.
pub struct Instance<'a> {
    /// With its module, as in `datetime.date`.
    pub class: String,
    pub arguments: &'a [Value],
    pub state: Value,
}

fn refused(what: impl std::fmt::Display) -> Error {
    Error::unsupported(format!("a pickle holds {what}, which h5fs does not read"))
}

impl Pickle {
    /// A value that was stored without pickling.
    pub fn of(root: Value) -> Self {
        Self { root, ..Self::default() }
    }

    pub fn of_text(text: &[u8]) -> Self {
        let mut pickle = Self::default();
        pickle.root = Value::Text(pickle.store(text));
        pickle
    }

    fn store(&mut self, bytes: &[u8]) -> Extent {
        let start = self.strings.len() as u32;
        self.strings.extend_from_slice(bytes);
        Extent { start, end: self.strings.len() as u32 }
    }

    fn object(&self, value: Value) -> Option<&Object> {
        if let Value::Object(number) = value { self.objects.get(number) } else { None }
    }

    /// The bytes of a string of either kind.
    pub fn text(&self, value: Value) -> Option<&[u8]> {
        let (Value::Text(extent) | Value::Bytes(extent)) = value else { return None };
        self.strings.get(extent.start as usize..extent.end as usize)
    }

    /// The items of a list or a tuple.
    pub fn items(&self, value: Value) -> Option<&[Value]> {
        match self.object(value)? {
            Object::List(items) | Object::Tuple(items) => Some(items),
            _ => None,
        }
    }

    /// A dict's value for a key that is a string. As with Python's `get`, it is `None` if there is none.
    pub fn get(&self, dict: Value, key: impl AsRef<[u8]>) -> Value {
        let Some(Object::Dict(entries)) = self.object(dict) else { return Value::None };
        let found = entries.as_chunks().0.iter().rfind(|[name, _]| self.text(*name) == Some(key.as_ref()));
        found.map_or(Value::None, |&[_, value]| value)
    }

    fn global(&self, value: Value) -> Option<String> {
        let Object::Global { module, name } = self.object(value)? else { return None };
        self.dotted(&self.name(*module)?, *name)
    }

    /// The name of a module or class, cut to 200 bytes since messages quote it. No name that matters is
    /// longer.
    fn name(&self, value: Value) -> Option<String> {
        self.text(value).map(|name| lossy(&name[..name.len().min(200)]).into_owned())
    }

    fn dotted(&self, owner: &str, name: Value) -> Option<String> {
        Some(format!("{owner}.{}", self.name(name)?))
    }

    /// A class or function alone, such as `pandas.NA`, is an instance without arguments.
    pub fn instance(&self, value: Value) -> Option<Instance<'_>> {
        let &Object::Call { callee, arguments, state } = self.object(value)? else {
            return self.global(value).map(|class| Instance { class, arguments: &[], state: Value::None });
        };
        let arguments = self.items(arguments)?;
        let class = match *self.object(callee)? {
            // A method, before protocol 4.
            Object::Call { callee, arguments, .. } => match (self.global(callee)?, self.items(arguments)?) {
                (getter, &[owner, name]) if getter.ends_with(".getattr") => {
                    self.dotted(&self.global(owner)?, name)?
                }
                (other, _) => other,
            },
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
