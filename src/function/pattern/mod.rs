//! Java's date patterns, such as `yyyy-MM-dd HH:mm:ss`, with English names.

mod date_pattern;
mod format;
mod parse;
mod syntax;

pub use date_pattern::DatePattern;
pub(super) use format::push_padded;
pub(super) use syntax::PatternDialect;
