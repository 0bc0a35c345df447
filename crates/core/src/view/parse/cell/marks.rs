//! What the other cells of a file say of a cell with two readings, such as `1.200` or `03/04/2026`.

use super::{Kinds, Notation};

/// What a whole file shows of its decimal mark.
#[derive(Clone, Copy, Default)]
pub struct DecimalMarks {
    /// The union over its columns of numbers.
    kinds: Kinds,
    /// The union over all its columns that are not mostly words.
    hints: Kinds,
    separator: u8,
}

impl DecimalMarks {
    /// Each column comes with whether most of its cells are text.
    pub fn of(columns: impl Iterator<Item = (Kinds, bool)>, separator: u8) -> Self {
        let mut marks = Self { separator, ..Self::default() };
        for (kinds, is_mostly_text) in columns {
            marks.kinds |= kinds.when(kinds.is_only(Kinds::NUMBER));
            marks.hints |= kinds.when(!is_mostly_text || separator == b';');
        }
        marks
    }

    /// True if some comma cannot group thousands, or if semicolons separate the cells and no number has a point.
    fn are_commas_decimal(self) -> bool {
        let is_implied =
            self.kinds.has(Kinds::SURE_COMMA) || (self.separator == b';' && !self.kinds.has(Kinds::POINT));
        self.separator != b',' && is_implied && !self.hints.has(Kinds::GROUPING_COMMA)
    }

    /// Whether the points of a column with these kinds could group thousands.
    fn doubts_points(self, column: Kinds) -> bool {
        // Semicolons go with decimal commas, and of `21,500` and `1.200` only one is a fraction.
        let needs_proof = self.separator == b';' || self.hints.has(Kinds::COMMA);
        let is_suspect = (needs_proof && !self.kinds.has(Kinds::SURE_POINT))
            || self.hints.has(Kinds::SURE_COMMA | Kinds::GROUPING_POINT);
        column.has(Kinds::POINT)
            && (column.has(Kinds::COMMA) || (is_suspect && !column.has(Kinds::SURE_POINT)))
    }
}

impl Notation {
    /// A file's notation, with what the cells of one column add to it.
    pub fn of_column(&self, kinds: Kinds, marks: DecimalMarks) -> Self {
        let decimal = self.decimal.or(match () {
            _ if kinds.has(Kinds::GROUPING_POINT) && !kinds.has(Kinds::SURE_POINT) => Some(b','),
            _ if kinds.has(Kinds::GROUPING_COMMA) && !kinds.has(Kinds::SURE_COMMA) => Some(b'.'),
            _ => None,
        });
        let doubts_commas = !marks.are_commas_decimal() || kinds.has(Kinds::POINT);
        let doubtful_marks = Kinds::POINT.when(marks.doubts_points(kinds)) | Kinds::COMMA.when(doubts_commas);
        Self {
            decimal,
            doubtful_marks: doubtful_marks.when(decimal.is_none()),
            date_order: kinds.date_order(),
            ..self.clone()
        }
    }
}
