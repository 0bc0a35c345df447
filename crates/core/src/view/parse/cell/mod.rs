//! One cell of text as a value. Imports and values that are written as text both go through here.
//!
//! A [`Notation`] tells what [`Kinds`] of value a cell looks like, and stores it as a given type. What has two
//! readings, or does not fit, is an error.

mod kinds;
mod marks;
mod notation;
mod short;
mod store;

pub use kinds::Kinds;
pub use marks::DecimalMarks;
pub use notation::Notation;
pub use short::Short;
