//! TODO: say what this module is for.

pub mod commit;
mod matching;
pub mod recovery;
