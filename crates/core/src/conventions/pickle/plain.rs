//! The values that a pickle may hold: Python's own, dates and times, and NumPy's arrays and scalars.

use std::borrow::Cow;

use super::{Instance, Pickle, PyObject, PyValue, refused};
use crate::view;
use h5fs_base::cancel;
use h5fs_base::error::{Error, Result, lossy};
use h5fs_base::geometry::element_count;
use h5fs_base::model::{Class, Datatype, Decoded, Endian, Heap, NOT_A_TIME, TimeUnit};

/// How deep containers may nest in one value. This also ends cycles.
const MAX_DEPTH: usize = 32;
/// The most bytes of one container as text. Through its memo, a short pickle can describe a value of any
/// size.
const MAX_PRINTED: usize = 16 << 20;

#[derive(Clone, Debug, PartialEq)]
pub enum Plain<'a> {
    /// `None`, NaN, `NaT` or `NA`.
    Missing,
    Bool(bool),
    Integer(i128),
    Float(f64),
    Text(Cow<'a, [u8]>),
    /// A container or a complex number as Python prints it, or a date or time in ISO 8601.
    Printed(Vec<u8>),
}

impl<'a> Plain<'a> {
    /// An element that is no compound or array.
    pub fn of_element(datatype: &Datatype, element: &[u8], heap: &Heap) -> Self {
        let Some(view::ElemRef { datatype, bytes, heap }) = view::present(datatype, element, heap) else {
            return Self::Missing;
        };
        match datatype.class {
            Class::Bool => Self::Bool(bytes[0] != 0),
            Class::Integer { signed, .. } => Self::Integer(view::integer(bytes, signed)),
            Class::Float { .. } => Self::float(view::to_f64(bytes)),
            _ => {
                if let Some(text) = view::string(datatype, bytes, heap) {
                    return Self::Text(text.to_vec().into());
                }
                let mut json = Vec::new();
                view::write_json(datatype, bytes, heap, &mut json);
                json.retain(|&byte| byte != b'"');
                Self::Printed(json)
            }
        }
    }

    fn float(number: f64) -> Self {
        if number.is_nan() { Self::Missing } else { Self::Float(number) }
    }

    /// As Python's `str`.
    pub fn to_text(&self) -> Cow<'_, [u8]> {
        match self {
            Self::Missing => b"None".into(),
            Self::Bool(true) => b"True".into(),
            Self::Bool(false) => b"False".into(),
            Self::Integer(number) => number.to_string().into_bytes().into(),
            Self::Float(number) => format!("{number:?}").into_bytes().into(),
            Self::Text(text) => text[..].into(),
            Self::Printed(text) => text.into(),
        }
    }

    /// As Python's `repr`.
    pub fn to_literal(&self) -> Vec<u8> {
        let Self::Text(text) = self else { return self.to_text().into_owned() };
        let quote = if text.contains(&b'\'') && !text.contains(&b'"') { b'"' } else { b'\'' };
        let mut literal = vec![quote];
        for &byte in text.iter() {
            match byte {
                _ if byte == quote || byte == b'\\' => literal.extend([b'\\', byte]),
                ..b' ' => literal.extend(byte.escape_ascii()),
                _ => literal.push(byte),
            }
        }
        literal.push(quote);
        literal
    }

    pub fn tuple(items: impl Iterator<Item = Result<Self>>) -> Result<Self> {
        Self::listed("(", items, ")")
    }

    /// The items of a dict, which opens with `{` and closes with `}`, are its keys and values in turn.
    fn listed(open: &str, items: impl Iterator<Item = Result<Self>>, close: &str) -> Result<Self> {
        let mut text = Vec::from(open);
        let mut count = 0;
        for item in items {
            // Through the memo, each of millions of items may be a long string that prints as a short one.
            cancel::check()?;
            if count > 0 {
                text.extend(if open == "{" && count % 2 == 1 { b": " } else { b", " });
            }
            text.extend(item?.to_literal());
            count += 1;
            if text.len() > MAX_PRINTED {
                return Err(refused("a value of more than 16 MiB"));
            }
        }
        text.extend((open == "(" && count == 1).then_some(b','));
        text.extend(close.bytes());
        Ok(Self::Printed(text))
    }
}

/// A NumPy array. Objects are in C order.
struct NumpyArray<'a> {
    shape: Vec<u64>,
    dtype: PyValue,
    is_fortran: bool,
    data: PyValue,
    objects: Option<&'a [PyValue]>,
}

impl Instance<'_> {
    /// Packages move their classes between modules, so only the package and the last name count.
    pub fn short_name(&self) -> (&str, &str) {
        (self.class.split('.').next().unwrap_or(""), self.class.rsplit('.').next().unwrap_or(""))
    }
}

impl Pickle {
    /// Fails as `Unsupported`, naming the class, for anything but a plain value.
    pub fn plain(&self, value: PyValue) -> Result<Plain<'_>> {
        self.nested(value, 0)
    }

    /// The shape and the elements, in C order, of an array of objects.
    pub fn object_array(&self, value: PyValue) -> Result<(Vec<u64>, &[PyValue])> {
        match self.instance(value).and_then(|instance| self.array(&instance)) {
            Some(NumpyArray { shape, objects: Some(objects), .. }) => Ok((shape, objects)),
            _ => Err(self.plain(value).err().unwrap_or_else(|| Error::io("a pickle is no array of objects"))),
        }
    }

    fn nested(&self, value: PyValue, depth: usize) -> Result<Plain<'_>> {
        if depth > MAX_DEPTH {
            return Err(refused(format_args!("a cycle, or more than {MAX_DEPTH} levels of nesting")));
        }
        let list = |open, items: &[PyValue], close| {
            Plain::listed(open, items.iter().map(|&item| self.nested(item, depth + 1)), close)
        };
        match (value, self.object(value)) {
            (PyValue::None, _) => Ok(Plain::Missing),
            (PyValue::Bool(flag), _) => Ok(Plain::Bool(flag)),
            (PyValue::Integer(number), _) => Ok(Plain::Integer(number.into())),
            (PyValue::Float(number), _) => Ok(Plain::float(number)),
            (_, None) => Ok(Plain::Text(self.text(value).unwrap_or_default().into())),
            (_, Some(PyObject::Long(number))) => {
                number.map(Plain::Integer).ok_or_else(|| refused("an integer of more than 128 bits"))
            }
            (_, Some(PyObject::List(items) | PyObject::Set(items))) => list("[", items, "]"),
            (_, Some(PyObject::Tuple(items))) => list("(", items, ")"),
            (_, Some(PyObject::Dict(items))) => list("{", items, "}"),
            _ => {
                let instance = self.instance(value).ok_or_else(|| refused("a call of something unnamed"))?;
                if let Some(array) = self.array(&instance) {
                    return self.printed_array(&array, depth);
                }
                if let (("builtins" | "__builtin__", "set" | "frozenset"), &[items]) =
                    (instance.short_name(), instance.arguments)
                {
                    return self.nested(items, depth + 1);
                }
                let bytes = || self.bytes(value).map(Plain::Text);
                self.scalar(&instance).or_else(bytes).ok_or_else(|| refused(&instance.class))
            }
        }
    }

    /// Before protocol 3, Python 3 pickles bytes as a call that encodes a string.
    fn bytes(&self, value: PyValue) -> Option<Cow<'_, [u8]>> {
        let Some(instance) = self.instance(value) else { return self.text(value).map(Cow::from) };
        match (instance.short_name(), instance.arguments) {
            (("builtins" | "__builtin__", "bytes"), []) => Some(Cow::default()),
            (("_codecs", "encode"), &[text, codec]) if self.text(codec)? == b"latin1" => {
                let latin1: Option<Vec<u8>> =
                    lossy(self.text(text)?).chars().map(|it| it.try_into().ok()).collect();
                latin1.map(Cow::Owned)
            }
            _ => None,
        }
    }

    fn scalar(&self, instance: &Instance) -> Option<Plain<'_>> {
        let printed = |text: String| Some(Plain::Printed(text.into()));
        match (instance.short_name(), instance.arguments) {
            (("pandas", "NA" | "NaT" | "_nat_unpickle" | "__nat_unpickle"), _) => Some(Plain::Missing),
            (("numpy", "scalar"), &[dtype, data]) => self.numpy_element(dtype, &self.bytes(data)?),
            (("builtins" | "__builtin__", "complex"), &[PyValue::Float(real), PyValue::Float(imaginary)]) => {
                printed(format!("({real}{imaginary:+}j)"))
            }
            (("datetime", "date" | "datetime"), &[packed, ref zone @ ..]) => {
                let packed = self.bytes(packed)?;
                let (&[high, low, month, day], time) = packed.split_first_chunk()?;
                let date = format!("{:04}-{:02}-{day:02}", u16::from_be_bytes([high, low]), month & 0x7f);
                let offset = zone.first().map_or(Some(String::new()), |&zone| self.zone(zone).ok()?)?;
                match time {
                    [] => printed(date),
                    _ if offset.contains('/') => None,
                    _ => printed(format!("{date}T{}{}", clock(time)?, offset.replace("UTC", "+00:00"))),
                }
            }
            (("datetime", "time"), &[packed]) => printed(clock(&self.bytes(packed)?)?),
            (
                ("pandas", "Timestamp" | "_unpickle_timestamp"),
                &[PyValue::Integer(count), _, zone, ref unit @ ..],
            ) => {
                // NumPy's numbers for its units.
                let unit = match unit {
                    [PyValue::Integer(7)] => TimeUnit::Seconds,
                    [PyValue::Integer(8)] => TimeUnit::Milliseconds,
                    [PyValue::Integer(9)] => TimeUnit::Microseconds,
                    [PyValue::Integer(10)] | [] => TimeUnit::Nanoseconds,
                    _ => return None,
                };
                let datatype = Decoded::Instant { unit, zone: self.zone(zone).ok()? }.into();
                Some(Plain::of_element(&datatype, &count.to_ne_bytes(), &Heap::default()))
            }
            _ => None,
        }
    }

    /// An IANA name or an offset, from a name or from a `tzinfo` of datetime, zoneinfo, pytz or dateutil.
    pub fn zone(&self, value: PyValue) -> Result<Option<String>> {
        // dateutil names a zone by its file.
        let named = |name| {
            let name = self.name(name)?;
            Some(name.rsplit("zoneinfo/").next()?.trim_start_matches("dateutil/").to_owned())
        };
        let Some(instance) = self.instance(value) else { return Ok(named(value)) };
        let seconds = |delta| match self.instance(delta).map(|delta| delta.arguments) {
            Some(&[PyValue::Integer(days @ -1..=0), PyValue::Integer(seconds), PyValue::Integer(0)]) => {
                seconds.checked_add(days * 86400)
            }
            _ => None,
        };
        let zone = match (instance.short_name(), instance.arguments) {
            (("pytz", "_UTC" | "UTC") | ("dateutil", "tzutc"), _) => offset(0),
            (("pytz", "_p") | ("zoneinfo", "_unpickle" | "ZoneInfo"), &[name, ..]) => named(name),
            (("pytz", "FixedOffset"), &[PyValue::Integer(minutes)]) => offset(minutes.saturating_mul(60)),
            (("datetime", "timezone"), &[delta, ..]) | (("dateutil", "tzoffset"), &[_, delta]) => {
                seconds(delta).and_then(offset)
            }
            (("dateutil", "tzoffset"), []) => seconds(self.get(instance.state, "_offset")).and_then(offset),
            (("dateutil", "tzfile"), &[_, file]) => named(file),
            _ => None,
        };
        zone.map(Some).ok_or_else(|| refused(format_args!("the time zone {}", instance.class)))
    }

    fn array(&self, instance: &Instance) -> Option<NumpyArray<'_>> {
        let (shape, dtype, is_fortran, data) = match (instance.short_name(), instance.arguments) {
            (("numpy", "_reconstruct"), &[class, ..]) if self.global(class)? == "numpy.ndarray" => {
                let &[.., shape, dtype, order, data] = self.items(instance.state)? else { return None };
                (shape, dtype, matches!(order, PyValue::Bool(true) | PyValue::Integer(1)), data)
            }
            (("numpy", "_frombuffer"), &[data, dtype, shape, order]) => {
                (shape, dtype, self.text(order)? == b"F", data)
            }
            _ => return None,
        };
        let extent =
            |extent: &PyValue| if let PyValue::Integer(it) = *extent { it.try_into().ok() } else { None };
        let shape = self.items(shape).filter(|shape| shape.len() <= MAX_DEPTH)?;
        let shape: Vec<u64> = shape.iter().map(extent).collect::<Option<_>>()?;
        let objects = self.items(data).filter(|items| items.len() as u64 == element_count(&shape));
        Some(NumpyArray { shape, dtype, is_fortran, data, objects })
    }

    fn printed_array(&self, array: &NumpyArray, depth: usize) -> Result<Plain<'_>> {
        fn axes<'a>(
            axes_left: &[(u64, u64)],
            first: u64,
            element: &dyn Fn(usize) -> Result<Plain<'a>>,
        ) -> Result<Plain<'a>> {
            let Some((&(extent, stride), inner)) = axes_left.split_first() else {
                return element(first as usize);
            };
            let part = |n: u64| axes(inner, first.saturating_add(n.saturating_mul(stride)), element);
            Plain::listed("[", (0..extent).map(part), "]")
        }
        let NumpyArray { shape, dtype, objects, .. } = array;
        let bytes = self.bytes(array.data).unwrap_or_default();
        let size = bytes.len().checked_div(element_count(shape) as usize).unwrap_or(0);
        let stride = |axis| match array.is_fortran && objects.is_none() {
            true => element_count(&shape[..axis]),
            false => element_count(&shape[axis + 1..]),
        };
        let strided: Vec<_> =
            shape.iter().enumerate().map(|(axis, &extent)| (extent, stride(axis))).collect();
        axes(&strided, 0, &|n| match objects {
            Some(objects) => self.nested(objects[n], depth + 1),
            None => (bytes
                .get(n.saturating_mul(size)..)
                .and_then(|rest| self.numpy_element(*dtype, rest.get(..size)?)))
            .ok_or_else(|| refused("a numpy.ndarray that is damaged or has an unusual dtype")),
        })
    }

    fn numpy_element(&self, dtype: PyValue, bytes: &[u8]) -> Option<Plain<'_>> {
        let dtype = self.instance(dtype).filter(|dtype| dtype.short_name() == ("numpy", "dtype"))?;
        let (&kind, size) = self.text(*dtype.arguments.first()?)?.split_first()?;
        let state = self.items(dtype.state)?;
        let is_big = self.text(*state.get(1)?)? == b">";
        let text =
            |bytes: &[u8]| Some(Plain::Text(lossy(bytes).trim_end_matches('\0').as_bytes().to_vec().into()));
        match kind {
            b'S' => return text(bytes),
            b'U' => {
                let code = if is_big { u32::from_be_bytes } else { u32::from_le_bytes };
                let letters = bytes.as_chunks().0.iter().map(|&it| char::from_u32(code(it)));
                return text(letters.collect::<Option<String>>()?.as_bytes());
            }
            _ if lossy(size).parse() != Ok(bytes.len()) => return None,
            _ => {}
        }
        let mut bytes = bytes.to_vec();
        if is_big != (Endian::HOST == Endian::Big) {
            bytes.reverse();
        }
        // A unit such as `10s` has a multiplier other than 1.
        let unit = || match *self.items(*self.items(*state.get(8)?)?.get(1)?)? {
            [symbol, PyValue::Integer(1), ..] => TimeUnit::from_symbol(&self.bytes(symbol)?),
            _ => None,
        };
        let class = match (kind, bytes.len()) {
            (b'b', 1) => Class::Bool,
            (b'i' | b'u', 1 | 2 | 4 | 8) => Class::Integer { signed: kind == b'i', stored: Endian::HOST },
            (b'f', 2 | 4 | 8) => Class::Float { stored: Endian::HOST },
            (b'M' | b'm', 8) if bytes == NOT_A_TIME.to_ne_bytes() => return Some(Plain::Missing),
            (b'M', 8) => Class::Decoded(Decoded::Instant { unit: unit()?, zone: None }),
            (b'm', 8) => Class::Decoded(Decoded::Duration { unit: unit()? }),
            _ => return None,
        };
        Some(Plain::of_element(&Datatype { size: bytes.len(), class }, &bytes, &Heap::default()))
    }
}

/// The six bytes in which Python packs a time of day.
fn clock(packed: &[u8]) -> Option<String> {
    let &[hour, minute, second, high, middle, low] = packed else { return None };
    let time = format!("{:02}:{minute:02}:{second:02}", hour & 0x7f);
    Some(match u32::from_be_bytes([0, high, middle, low]) {
        0 => time,
        microseconds => format!("{time}.{microseconds:06}"),
    })
}

/// `None` unless it is a whole number of minutes within a day.
fn offset(seconds: i64) -> Option<String> {
    let minutes = seconds.unsigned_abs() / 60;
    let sign = if seconds < 0 { '-' } else { '+' };
    (seconds % 60 == 0 && minutes < 24 * 60).then(|| match minutes {
        0 => "UTC".into(),
        _ => format!("{sign}{:02}:{:02}", minutes / 60, minutes % 60),
    })
}
