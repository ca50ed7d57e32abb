//! The code that the text formats share: `csv`, `raw`, and `json` with its change formats.
//!
//! A text format is a constant of the type [`TextFormat`](format::TextFormat). It supplies only its syntax, and gets
//! compression, encodings, blocks, value parsing, bad records and messages from here.

pub mod format;
pub mod properties;
pub mod read;
pub mod write;
