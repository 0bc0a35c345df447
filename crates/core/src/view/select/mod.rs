//! Array to array: slices, frames, fields, and the same values in another byte order or string type.

mod broadcast;
mod lowered;
mod notation;
mod part;
mod slice;
mod swapped;
mod take;
mod tiles;
mod unicode;

pub use broadcast::broadcast;
pub use lowered::{Lowered, lowered, lowered_type};
pub use notation::{Pick, picks};
pub use part::{field, field_names, full_shape, unfold};
pub use slice::{frame, frame_count, select, slice};
pub use swapped::in_order;
pub use tiles::for_each_tile;
pub use unicode::with_fixed_strings;
