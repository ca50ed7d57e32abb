//! The functions that choose among values. Most become a `CASE`, which computes only the branch that a row takes.

use std::sync::Arc;

use arrow::array::{ArrayRef, BooleanArray, StringViewArray, make_comparator};
use arrow::compute::kernels::zip::zip;
use arrow::compute::{SortOptions, is_null, nullif, or};

use super::comparison::normalized;
use crate::Result;
use crate::function::builtin::Param::{Alike, Any, Flag, Text};
use crate::function::builtin::{BOOLEAN, Definition, Returns, STRING, define, replaced};
use crate::function::call::Call;
use crate::function::cast::parse::without_type_suffix;
use crate::function::types::sql_name;

/// Its first argument, said to have the type of its second until the plan's types are settled.
pub static WIDENED: Definition = define("widened", &[Any, Any], Returns::Like(1), replaced);

pub static ALL: &[Definition] = &[
    define("if", &[Flag, Alike, Alike], Returns::Like(1), replaced),
    define("coalesce", &[Alike], Returns::Like(0), replaced).repeating(),
    define("ifnull", &[Alike, Alike], Returns::Like(0), replaced),
    define("nullif", &[Any, Any], Returns::Like(0), replaced),
    define("greatest", &[Alike], Returns::Like(0), |call| extreme(call, true)).repeating(),
    define("least", &[Alike], Returns::Like(0), |call| extreme(call, false)).repeating(),
    define("typeof", &[Any], STRING, |call| {
        Ok(Arc::new(StringViewArray::from_iter_values([sql_name(call.args[0].data_type())])))
    }),
    define("is_alpha", &[Text], BOOLEAN, |call| is(call, |text| text.chars().all(char::is_alphabetic))),
    define("is_digit", &[Text], BOOLEAN, |call| {
        is(call, |text| text.bytes().all(|byte| byte.is_ascii_digit()))
    }),
    define("is_decimal", &[Text], BOOLEAN, |call| is(call, is_java_number)),
];

fn extreme(call: &Call, descending: bool) -> Result<ArrayRef> {
    let mut best = call.column(0)?;
    let mut missing = is_null(&best)?;
    for position in 1..call.args.len() {
        let next = call.column(position)?;
        let order = make_comparator(
            &normalized(&next)?,
            &normalized(&best)?,
            SortOptions { descending, nulls_first: false },
        )?;
        let better: BooleanArray = (0..call.rows).map(|row| Some(order(row, row).is_lt())).collect();
        missing = or(&missing, &is_null(&next)?)?;
        best = zip(&better, &next, &best)?;
    }
    Ok(nullif(&best, &missing)?)
}

/// False, never null, for a null or empty text.
fn is(call: &Call, test: fn(&str) -> bool) -> Result<ArrayRef> {
    let texts = call.text(0);
    call.flags(|row| Some(texts.get(row).is_some_and(|text| !text.is_empty() && test(text))))
}

/// Rust also reads `inf`, `infinity` and `nan`, in any case. Java has one spelling for each.
fn is_java_number(text: &str) -> bool {
    let number = without_type_suffix(text.trim());
    let is_java_word = matches!(number.trim_start_matches(['+', '-']), "NaN" | "Infinity");
    number.parse::<f64>().is_ok() && (is_java_word || number.bytes().any(|byte| byte.is_ascii_digit()))
}
