//! Writing CSV. A null is an empty field and an empty string is `""`, so that readers can tell them apart.

mod encoder;
mod nested;
mod quoting;

pub use encoder::{CsvEncoder, new_row_encoder};
