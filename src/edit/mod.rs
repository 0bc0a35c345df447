//! What a change to an entry means, and making it in a transaction.
//!
//! [`intent`] decides, from plain facts. The rest carries that out: a write within a dataset goes in place,
//! and a replacement gathers in a temporary file and is applied whole or not at all.
//!
//! Each file here uses only those after it: `files`, `rename`, `retype`, `backup`, `namespace`, `replace`,
//! `values`, `import`, `in_place`, `datasets`, `typed`, `attributes`, `text_views`, `editor`, `writer`,
//! `notes`, `spool`, `fill`, `stage`, `rows`, `description`, `intent`.

pub mod attributes;
mod backup;
mod datasets;
mod description;
mod editor;
pub mod files;
mod fill;
mod import;
mod in_place;
mod intent;
pub mod namespace;
mod notes;
pub mod rename;
mod replace;
pub mod retype;
mod rows;
mod spool;
mod stage;
mod text_views;
mod typed;
mod values;
mod writer;

pub use description::is_plain;
pub use editor::{Editor, Options, Spot, Subject};
pub use import::Importing;
pub use notes::Notes;
pub use writer::Writer;
