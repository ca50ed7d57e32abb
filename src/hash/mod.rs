//! Hash tables that give each different key a number, from 0 up, a batch of rows at a time.

mod dense_keys;
pub mod key_interner;
mod key_table;
mod string_interner;
mod view_cache;

pub use dense_keys::repeats;
pub use key_table::KeyTable;
pub use string_interner::{InternedStrings, StringInterner};
pub use view_cache::ViewCache;
