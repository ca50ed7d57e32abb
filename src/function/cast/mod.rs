//! `CAST` and `TRY_CAST` by Flink's rules, which are also the rules for implicit conversions.

mod caster;
mod from_string;
mod number;
mod rules;
mod to_string;
mod udf;

pub(super) use caster::{Caster, OnFailure};
pub(super) use from_string::strip_java_type_suffix;
pub(super) use rules::{arrow_cast_suffices, is_cast_defined};
pub(super) use udf::cast_call;
pub use udf::cast_operand;
