//! What a change to an entry means, and making it in a transaction.
//!
//! [`intent`] decides, from plain facts. The rest carries that out: a write within a dataset goes in place, and a
//! replacement is staged in a temporary file and is applied whole or not at all. To follow a write, start at
//! [`files::write`].
//!
//! | Files | Job |
//! |---|---|
//! | `files`, `rename`, `retype`, `copies`, `backup`, `namespace` | the requests: writes, renames, xattrs, new and removed names |
//! | `replace`, `values`, `import` | apply staged content: as bytes, as an array's text, or as a new dataset |
//! | `in_place` | writes within a dataset, and appends rows |
//! | `datasets`, `saved_text`, `attributes` | make datasets, trim what editors add to text, and set attributes |
//! | `text_views`, `typed_numbers`, `editor` | gather the facts for `intent` |
//! | `writer`, `recent_edits` | the state of an open file, and of a volume |
//! | `spool`, `fill`, `staging` | hold new content in temporary files, and move it into datasets |
//! | `rows`, `description`, `intent` | plain data and pure decisions |

pub mod attributes;
mod backup;
pub mod copies;
mod datasets;
mod description;
mod editor;
pub mod files;
mod fill;
mod import;
mod in_place;
mod intent;
pub mod namespace;
mod recent_edits;
pub mod rename;
mod replace;
pub mod retype;
mod rows;
mod saved_text;
mod spool;
mod staging;
mod text_views;
mod typed_numbers;
mod values;
mod writer;

pub use editor::{DirSlot, Editor, Options, Subject};
pub use import::Importing;
pub use recent_edits::RecentEdits;
pub use writer::{Closer, Writer};
