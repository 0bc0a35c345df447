//! What every part of h5fs uses: errors, cancelling, plain data, arithmetic on shapes, and the platform.

pub mod cancel;
pub mod error;
pub mod geometry;
pub mod logging;
pub mod memory;
pub mod model;
pub mod platform;
pub mod read_access;
pub mod sync;
