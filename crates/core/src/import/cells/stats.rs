//! What is known of a column's cells, and the type that follows from it.

use crate::import::records::{self, Lengths};
use crate::import::{Context, Input};
use crate::view::cell::{Kinds, Notation};
use crate::view::excerpt;
use h5fs_base::error::lossy;
use h5fs_base::model::{Class, Datatype, Endian};

#[derive(Clone, Default)]
pub struct ColumnStats {
    pub kinds: Kinds,
    lengths: Lengths,
    /// The cells that are neither text nor missing, and those that are text.
    values: u64,
    texts: u64,
    /// The first cell that is text, with its line.
    first_text: Option<(u64, String)>,
}

impl ColumnStats {
    /// `text` is the string that the cell would be.
    #[inline(always)]
    pub fn see(&mut self, kinds: Kinds, text: &[u8], line: u64) {
        self.kinds |= kinds;
        self.lengths.see(text.len());
        self.values += u64::from(kinds.has(Kinds::VALUE));
        if kinds.has(Kinds::TEXT) {
            self.texts += 1;
            self.lengths.has_unicode |= !text.is_ascii();
            self.first_text.get_or_insert_with(|| (line, excerpt(lossy(text))));
        }
    }

    pub fn merge(&mut self, other: Self) {
        self.kinds |= other.kinds;
        self.lengths.merge(other.lengths);
        self.values += other.values;
        self.texts += other.texts;
        self.first_text = self.first_text.take().into_iter().chain(other.first_text).min();
    }

    pub fn count(&self) -> u64 {
        self.lengths.count
    }

    pub fn is_mostly_text(&self) -> bool {
        self.texts > self.values
    }

    /// The type that holds every cell exactly, in the column's own notation. A column that
    /// looks like another type but has to stay text comes with the reason.
    pub fn datatype(&self, notation: &Notation) -> (Datatype, Option<String>) {
        match self.typed(notation) {
            Ok(datatype) => (datatype, None),
            Err(reason) => (self.lengths.datatype(), reason),
        }
    }

    /// As [`datatype`](Self::datatype), and tells the user the reason.
    pub fn inferred(&self, notation: &Notation, subject: &str, input: &Input, context: &Context) -> Datatype {
        let (datatype, reason) = self.datatype(notation);
        reason.inspect(|reason| context.note(input, format_args!("{subject} stays text, as {reason}")));
        datatype
    }

    fn typed(&self, notation: &Notation) -> Result<Datatype, Option<String>> {
        let (kinds, because) = (self.kinds, |reason: &str| Err(Some(reason.to_owned())));
        let has_gaps = kinds.has(Kinds::ABSENT);
        if let Some((line, text)) = &self.first_text {
            return Err((!self.is_mostly_text()).then(|| format!("line {line} has `{text}`")));
        }
        let is_in_format = kinds.has(Kinds::IN_FORMAT) && !kinds.has(Kinds::NOT_IN_FORMAT);
        if is_in_format || (kinds.has(Kinds::TIME) && kinds.is_only(Kinds::TIME)) {
            let has_order = kinds.has(Kinds::DAY_FIRST | Kinds::MONTH_FIRST | Kinds::EITHER_FIRST);
            if has_order && notation.date_order.is_none() {
                return because("its dates could have the day or the month first; give --date-format");
            }
            return time_type(kinds).map_or_else(|| because("no one zone and unit suit all its times"), Ok);
        }
        if kinds.is_only(Kinds::INTEGER) && kinds.has(Kinds::INTEGER) && !has_gaps {
            let is_unsigned = kinds.has(Kinds::PAST_SIGNED);
            return match kinds.has(Kinds::PAST_64_BITS) || (is_unsigned && kinds.has(Kinds::NEGATIVE)) {
                true => because("its integers need more than 64 bits"),
                false => Ok(records::integer(8, !is_unsigned)),
            };
        }
        if kinds.is_only(Kinds::NUMBER) {
            return if kinds.has(notation.doubtful_marks) {
                because("its commas or points have two readings; give --decimal")
            } else if kinds.has(Kinds::NO_FLOAT) {
                because("floats would round its large integers")
            } else {
                Ok(records::FLOAT)
            };
        }
        if kinds.is_only(Kinds::BOOL) {
            return Ok(if has_gaps { records::FLOAT } else { records::BOOL });
        }
        if kinds.is_only(Kinds::COMPLEX) {
            return Ok(Datatype { size: 16, class: Class::Complex { stored: Endian::HOST } });
        }
        because("it mixes kinds of values")
    }

    /// The type to parse a column as, if the user has `given` one or it is appended to a column of the type
    /// `joined`.
    pub fn imposed(&self, given: Option<&Datatype>, joined: Option<&Datatype>) -> Option<Datatype> {
        let datatype = given.or(joined)?;
        Some(match datatype.class {
            Class::VarText if given.is_some() => self.lengths.datatype(),
            Class::Text { .. } if given.is_none() && self.lengths.longest > datatype.size => {
                self.lengths.datatype()
            }
            _ => datatype.clone(),
        })
    }
}

/// The coarsest type that holds times of these kinds, if there is one.
fn time_type(kinds: Kinds) -> Option<Datatype> {
    let units = [
        (Kinds::NANOSECONDS, "ns"),
        (Kinds::MICROSECONDS, "us"),
        (Kinds::MILLISECONDS, "ms"),
        (Kinds::SECONDS, "s"),
    ];
    let unit = units.into_iter().find(|&(kind, _)| kinds.has(kind)).map_or("D", |(_, unit)| unit);
    let is_mixed = kinds.has(Kinds::ZONED) && kinds.has(Kinds::LOCAL);
    let is_out_of_range = unit == "ns" && kinds.has(Kinds::FAR);
    (!is_mixed && !is_out_of_range).then(|| records::time(&format!("M8[{unit}]")))
}
