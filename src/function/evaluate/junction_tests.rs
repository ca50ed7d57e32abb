//! Checks that in a compiled `AND` or `OR`, a term does not fail for a row that another term decides.

use std::sync::Arc;

use arrow::array::{ArrayRef, AsArray, BooleanArray, Int64Array, RecordBatch};
use arrow::datatypes::{DataType, Int64Type};
use datafusion::common::DFSchema;
use datafusion::error::Result;
use datafusion::logical_expr::{ColumnarValue, Operator, Volatility, binary_expr, col, create_udf, lit};
use rand::prelude::*;

use super::compile::compile;
use super::usage::ExprUsage;

/// What a term, or a whole chain, evaluates to for one row.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Truth {
    False,
    Error,
    Null,
    True,
}

/// What each of a chain's three terms evaluates to for one row.
type RowTerms = [Truth; 3];

/// The value for which `1 / value > 0` evaluates to `truth`.
fn divisor_for(truth: Truth) -> Option<i64> {
    match truth {
        Truth::False => Some(-1),
        Truth::Error => Some(0),
        Truth::Null => None,
        Truth::True => Some(1),
    }
}

/// What a chain of `op` must evaluate to: the value among its terms that takes precedence.
fn model(row: &RowTerms, op: Operator, usage: ExprUsage) -> Truth {
    let precedence = match (op, usage) {
        (Operator::And, ExprUsage::Value) => [Truth::False, Truth::Error, Truth::Null, Truth::True],
        (Operator::And, ExprUsage::Condition) => [Truth::False, Truth::Null, Truth::Error, Truth::True],
        _ => [Truth::True, Truth::Error, Truth::Null, Truth::False],
    };
    precedence.into_iter().find(|truth| row.contains(truth)).unwrap()
}

/// Compiles a chain of `op` and evaluates it on one batch of `rows`.
fn evaluate(rows: &[RowTerms], op: Operator, usage: ExprUsage) -> Result<Vec<Truth>> {
    let names = ["a", "b", "c"];
    let columns = names.iter().enumerate().map(|(position, name)| {
        let divisors = Int64Array::from_iter(rows.iter().map(|row| divisor_for(row[position])));
        (*name, Arc::new(divisors) as ArrayRef, true)
    });
    let batch = RecordBatch::try_from_iter_with_nullable(columns)?;
    let terms = names.map(|name| binary_expr(lit(1_i64), Operator::Divide, col(name)).gt(lit(0_i64)));
    let chain = terms.into_iter().reduce(|left, right| binary_expr(left, op, right)).unwrap();
    let physical = compile(&chain, &DFSchema::try_from(batch.schema())?, usage)?;
    let results = physical.evaluate(&batch)?.into_array(rows.len())?;
    let to_truth = |value| match value {
        Some(true) => Truth::True,
        Some(false) => Truth::False,
        None => Truth::Null,
    };
    Ok(results.as_boolean().iter().map(to_truth).collect())
}

#[test]
fn a_row_fails_only_if_no_term_decides_it_whatever_its_batch() {
    let mut rng = StdRng::seed_from_u64(1);
    let truths = [Truth::False, Truth::Error, Truth::Null, Truth::True];
    let all_rows: Vec<RowTerms> =
        (0..64).map(|n| [truths[n % 4], truths[n / 4 % 4], truths[n / 16]]).collect();
    for op in [Operator::And, Operator::Or] {
        for usage in [ExprUsage::Value, ExprUsage::Condition] {
            let (failing, passing): (Vec<RowTerms>, Vec<_>) =
                all_rows.iter().copied().partition(|row| model(row, op, usage) == Truth::Error);
            for size in [1, 1, 1, 2, 3, 5, 63, 64, 65, 300] {
                let mut rows: Vec<_> = (0..size).map(|_| *passing.choose(&mut rng).unwrap()).collect();
                for (row, actual) in rows.iter().zip(evaluate(&rows, op, usage).unwrap()) {
                    let expected = model(row, op, usage);
                    match usage {
                        ExprUsage::Value => assert_eq!(actual, expected, "{op} of {row:?}"),
                        ExprUsage::Condition => assert_eq!(actual == Truth::True, expected == Truth::True),
                    }
                }
                rows[rng.random_range(0..size)] = *failing.choose(&mut rng).unwrap();
                assert!(evaluate(&rows, op, usage).is_err(), "{op} of {rows:?}");
            }
        }
    }
}

#[test]
fn a_users_function_never_sees_a_row_that_its_guard_rules_out() {
    let panics_on_zero = |args: &[ColumnarValue]| {
        let divisors = args[0].to_array(1)?;
        let results =
            BooleanArray::from_unary(divisors.as_primitive::<Int64Type>(), |divisor| 12 % divisor == 0);
        Ok(ColumnarValue::Array(Arc::new(results)))
    };
    let divides_twelve = create_udf(
        "divides_twelve",
        vec![DataType::Int64],
        DataType::Boolean,
        Volatility::Immutable,
        Arc::new(panics_on_zero),
    );
    let divisors = Arc::new(Int64Array::from(vec![3, 0, 5])) as ArrayRef;
    let batch = RecordBatch::try_from_iter([("d", divisors)]).unwrap();
    let expr = col("d").not_eq(lit(0_i64)).and(divides_twelve.call(vec![col("d")]));
    let physical = compile(&expr, &DFSchema::try_from(batch.schema()).unwrap(), ExprUsage::Value).unwrap();
    let results = physical.evaluate(&batch).unwrap().into_array(3).unwrap();
    assert_eq!(results.as_boolean(), &BooleanArray::from(vec![true, false, false]));
}
