//! Array to array: slices, frames, fields, and the same values in another order or type.

mod broadcast;
mod lowered;
mod notation;
mod part;
mod slice;
mod take;
mod tiles;
mod transposed;
mod unicode;

pub use broadcast::broadcast;
pub use lowered::{lowered, lowered_outline, lowered_type};
pub use notation::{Indexer, indexers};
pub use part::{field, field_names, full_shape, unfold};
pub use slice::{frame, frame_count, select, slice};
pub use tiles::for_each_tile;
pub use transposed::{Transposed, transposed};
pub use unicode::with_fixed_strings;
