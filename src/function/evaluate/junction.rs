//! `AND` and `OR`, in which a term does not fail for a row that another term decides.
//!
//! DataFusion skips the right side only when few rows of a batch need it, so whether `d <> 0 AND n / d > 1`
//! fails would depend on the batch. Its rules also reorder terms. Here the order of the terms does not matter:
//! a row fails only if a term fails for it and no other term decides it.

use std::fmt;
use std::hash::{Hash, Hasher};
use std::sync::Arc;

use arrow::array::{Array, AsArray, BooleanArray, RecordBatch};
use arrow::buffer::BooleanBuffer;
use arrow::compute::{and_kleene, cast, concat, or_kleene};
use arrow::datatypes::{DataType, Schema};
use datafusion::common::ScalarValue;
use datafusion::common::tree_node::{Transformed, TreeNode};
use datafusion::error::Result;
use datafusion::logical_expr::{ColumnarValue, Expr, Operator};
use datafusion::physical_expr::expressions::{BinaryExpr, CaseExpr, Literal};
use datafusion::physical_expr::{PhysicalExpr, ScalarFunctionExpr};

use super::{ExprUsage, Formula};
use crate::function::is_foreign_call;

/// The same formula, with a [`Junction`] for each chain of `AND` or of `OR`.
pub fn with_guards(formula: Formula, usage: ExprUsage) -> Result<Formula> {
    if let Some(op) = operator_of(&formula).filter(|op| matches!(op, Operator::And | Operator::Or)) {
        let chain = with_guarded_terms(formula, op, usage)?;
        return Ok(Arc::new(Junction::new(chain, op, usage)?));
    }
    let mut usages = usages_of_children(&formula, usage).into_iter();
    let guarded = formula.map_children(|child| {
        with_guards(child, usages.next().unwrap_or(ExprUsage::Value)).map(Transformed::yes)
    });
    Ok(guarded?.data)
}

fn with_guarded_terms(chain: Formula, op: Operator, usage: ExprUsage) -> Result<Formula> {
    if operator_of(&chain) != Some(op) {
        return with_guards(chain, usage);
    }
    Ok(chain.map_children(|side| with_guarded_terms(side, op, usage).map(Transformed::yes))?.data)
}

fn operator_of(formula: &Formula) -> Option<Operator> {
    formula.downcast_ref::<BinaryExpr>().map(|binary| *binary.op())
}

/// The usages of the first children of `formula`. Any others are values.
fn usages_of_children(formula: &Formula, usage: ExprUsage) -> Vec<ExprUsage> {
    if let Some(case) = formula.downcast_ref::<CaseExpr>()
        && case.expr().is_none()
    {
        let mut usages = [ExprUsage::Condition, usage].repeat(case.when_then_expr().len());
        usages.push(usage);
        return usages;
    }
    // These are the forms of `IS TRUE` and `IS NOT TRUE`.
    if let Some(binary) = formula.downcast_ref::<BinaryExpr>()
        && matches!(binary.op(), Operator::IsNotDistinctFrom | Operator::IsDistinctFrom)
        && let Some(constant) = binary.right().downcast_ref::<Literal>()
        && *constant.value() == ScalarValue::Boolean(Some(true))
    {
        return vec![ExprUsage::Condition];
    }
    Vec::new()
}

/// Whether computing `formula` for a row that does not need it can do nothing worse than return an error. A user's
/// function may panic, and a function that multiplies a text may fill the memory.
fn is_harmless(formula: &Formula) -> Result<bool> {
    let is_harmful = |part: &Formula| {
        Ok(part.downcast_ref::<ScalarFunctionExpr>().is_some_and(|call| {
            matches!(call.name(), "repeat" | "lpad" | "rpad")
                || is_foreign_call(&call.fun().call(vec![Expr::default()]))
        }))
    };
    Ok(!formula.exists(is_harmful)?)
}

#[derive(Debug)]
struct Term {
    formula: Formula,
    is_harmless: bool,
}

#[derive(Debug)]
struct Junction {
    /// DataFusion's form, which gives the same result whenever it gives one.
    chain: Formula,
    op: Operator,
    usage: ExprUsage,
    /// The harmless ones come first.
    terms: Vec<Term>,
}

impl Junction {
    fn new(chain: Formula, op: Operator, usage: ExprUsage) -> Result<Self> {
        let mut terms = Vec::new();
        let mut unvisited = vec![&chain];
        while let Some(formula) = unvisited.pop() {
            if operator_of(formula) == Some(op) {
                unvisited.extend(formula.children().into_iter().rev());
            } else {
                terms.push(Term { formula: formula.clone(), is_harmless: is_harmless(formula)? });
            }
        }
        terms.sort_by_key(|term| !term.is_harmless);
        Ok(Self { chain, op, usage, terms })
    }

    /// The rows for which another term could still change the outcome.
    fn undecided(&self, so_far: &BooleanArray) -> BooleanArray {
        let known = match so_far.nulls() {
            Some(nulls) => nulls.inner().clone(),
            None => BooleanBuffer::new_set(so_far.len()),
        };
        let is_true = so_far.values() & &known;
        let undecided = match (self.op, self.usage) {
            (Operator::And, ExprUsage::Condition) => is_true,
            (Operator::And, ExprUsage::Value) => &is_true | &!&known,
            _ => !&is_true,
        };
        BooleanArray::new(undecided, None)
    }

    /// Computes each term for the rows that are still undecided. A term that fails is tried again once other terms
    /// have decided more rows.
    fn term_by_term(&self, batch: &RecordBatch) -> Result<BooleanArray> {
        let rows = batch.num_rows();
        let mut result = BooleanArray::from(vec![self.op == Operator::And; rows]);
        let mut pending: Vec<&Term> = self.terms.iter().collect();
        loop {
            let mut failed = Vec::new();
            let mut first_error = None;
            for term in &pending {
                let undecided = self.undecided(&result);
                if undecided.true_count() == 0 {
                    return Ok(result);
                }
                match term.formula.evaluate_selection(batch, &undecided) {
                    Ok(value) => result = self.combine(&result, value)?,
                    Err(error) => {
                        failed.push(*term);
                        first_error.get_or_insert(error);
                    }
                }
            }
            match first_error {
                None => return Ok(result),
                Some(_) if failed.len() < pending.len() => pending = failed,
                Some(error) if failed.len() == 1 || rows == 1 => return Err(error),
                // Each term may decide the rows that another fails for, which shows only in smaller batches.
                Some(_) => return self.in_halves(batch),
            }
        }
    }

    fn in_halves(&self, batch: &RecordBatch) -> Result<BooleanArray> {
        let half = batch.num_rows() / 2;
        let first = self.term_by_term(&batch.slice(0, half))?;
        let second = self.term_by_term(&batch.slice(half, batch.num_rows() - half))?;
        Ok(concat(&[&first, &second])?.as_boolean().clone())
    }

    fn combine(&self, so_far: &BooleanArray, term: ColumnarValue) -> Result<BooleanArray> {
        let term = cast(&term.into_array(so_far.len())?, &DataType::Boolean)?;
        let kernel = if self.op == Operator::And { and_kleene } else { or_kleene };
        Ok(kernel(so_far, term.as_boolean())?)
    }
}

impl PhysicalExpr for Junction {
    fn evaluate(&self, batch: &RecordBatch) -> Result<ColumnarValue> {
        // Most batches fail in no term, and need no selection of rows.
        if self.terms.iter().all(|term| term.is_harmless)
            && let Ok(result) = self.chain.evaluate(batch)
        {
            return Ok(result);
        }
        Ok(ColumnarValue::Array(Arc::new(self.term_by_term(batch)?)))
    }

    fn data_type(&self, _: &Schema) -> Result<DataType> {
        Ok(DataType::Boolean)
    }

    fn nullable(&self, schema: &Schema) -> Result<bool> {
        self.chain.nullable(schema)
    }

    fn children(&self) -> Vec<&Formula> {
        vec![&self.chain]
    }

    fn with_new_children(self: Arc<Self>, mut children: Vec<Formula>) -> Result<Formula> {
        Ok(Arc::new(Self::new(children.swap_remove(0), self.op, self.usage)?))
    }

    fn fmt_sql(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.chain.fmt_sql(f)
    }
}

impl fmt::Display for Junction {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.chain.fmt(f)
    }
}

impl PartialEq for Junction {
    fn eq(&self, other: &Self) -> bool {
        self.chain.eq(&other.chain) && self.usage == other.usage
    }
}

impl Eq for Junction {}

impl Hash for Junction {
    fn hash<H: Hasher>(&self, state: &mut H) {
        self.chain.hash(state);
    }
}

#[cfg(test)]
mod tests {
    use arrow::array::{ArrayRef, Int64Array};
    use datafusion::common::DFSchema;
    use datafusion::logical_expr::{Volatility, binary_expr, col, create_udf, lit};
    use rand::prelude::*;

    use super::*;
    use crate::function::compile;

    /// What a term gives for a row.
    #[derive(Clone, Copy, Debug, PartialEq, Eq)]
    enum Outcome {
        False,
        Error,
        Null,
        True,
    }

    /// The value for which `1 / value > 0` has this outcome.
    fn divisor(outcome: Outcome) -> Option<i64> {
        match outcome {
            Outcome::False => Some(-1),
            Outcome::Error => Some(0),
            Outcome::Null => None,
            Outcome::True => Some(1),
        }
    }

    fn model(row: &[Outcome; 3], op: Operator, usage: ExprUsage) -> Outcome {
        let preference = match (op, usage) {
            (Operator::And, ExprUsage::Value) => {
                [Outcome::False, Outcome::Error, Outcome::Null, Outcome::True]
            }
            (Operator::And, _) => [Outcome::False, Outcome::Null, Outcome::Error, Outcome::True],
            _ => [Outcome::True, Outcome::Error, Outcome::Null, Outcome::False],
        };
        preference.into_iter().find(|outcome| row.contains(outcome)).unwrap()
    }

    fn run(rows: &[[Outcome; 3]], op: Operator, usage: ExprUsage) -> Result<Vec<Outcome>> {
        let names = ["a", "b", "c"];
        let columns = names.iter().enumerate().map(|(position, name)| {
            let values = Int64Array::from_iter(rows.iter().map(|row| divisor(row[position])));
            (*name, Arc::new(values) as ArrayRef, true)
        });
        let batch = RecordBatch::try_from_iter_with_nullable(columns)?;
        let terms = names.map(|name| (lit(1_i64) / col(name)).gt(lit(0_i64)));
        let expr = terms.into_iter().reduce(|left, right| binary_expr(left, op, right)).unwrap();
        let formula = compile(&expr, &DFSchema::try_from(batch.schema())?, usage)?;
        let result = formula.evaluate(&batch)?.into_array(rows.len())?;
        let outcome = |value| match value {
            Some(true) => Outcome::True,
            Some(false) => Outcome::False,
            None => Outcome::Null,
        };
        Ok(result.as_boolean().iter().map(outcome).collect())
    }

    #[test]
    fn a_row_fails_only_if_no_term_decides_it_whatever_its_batch() {
        let mut rng = StdRng::seed_from_u64(1);
        let all = [Outcome::False, Outcome::Error, Outcome::Null, Outcome::True];
        let all_rows: Vec<[Outcome; 3]> =
            (0..64).map(|n| [all[n % 4], all[n / 4 % 4], all[n / 16]]).collect();
        for op in [Operator::And, Operator::Or] {
            for usage in [ExprUsage::Value, ExprUsage::Condition] {
                let (failing, passing): (Vec<[Outcome; 3]>, Vec<_>) =
                    all_rows.iter().copied().partition(|row| model(row, op, usage) == Outcome::Error);
                for size in [1, 1, 1, 2, 3, 5, 63, 64, 65, 300] {
                    let mut rows: Vec<_> = (0..size).map(|_| *passing.choose(&mut rng).unwrap()).collect();
                    for (row, given) in rows.iter().zip(run(&rows, op, usage).unwrap()) {
                        let expected = model(row, op, usage);
                        match usage {
                            ExprUsage::Value => assert_eq!(given, expected, "{op} of {row:?}"),
                            ExprUsage::Condition => {
                                assert_eq!(given == Outcome::True, expected == Outcome::True)
                            }
                        }
                    }
                    rows[rng.random_range(0..size)] = *failing.choose(&mut rng).unwrap();
                    assert!(run(&rows, op, usage).is_err(), "{op} of {rows:?}");
                }
            }
        }
    }

    #[test]
    fn a_users_function_never_sees_a_row_that_its_guard_rules_out() {
        let divides_twelve = |arguments: &[ColumnarValue]| {
            let divisors = arguments[0].to_array(1)?;
            let divisors = divisors.as_primitive::<arrow::datatypes::Int64Type>();
            Ok(ColumnarValue::Array(Arc::new(BooleanArray::from_unary(divisors, |divisor| {
                12 % divisor == 0
            }))))
        };
        let function = create_udf(
            "divides_twelve",
            vec![DataType::Int64],
            DataType::Boolean,
            Volatility::Immutable,
            Arc::new(divides_twelve),
        );
        let divisors = Arc::new(Int64Array::from(vec![3, 0, 5])) as ArrayRef;
        let batch = RecordBatch::try_from_iter([("d", divisors)]).unwrap();
        let expr = col("d").not_eq(lit(0_i64)).and(function.call(vec![col("d")]));
        let formula = compile(&expr, &DFSchema::try_from(batch.schema()).unwrap(), ExprUsage::Value).unwrap();
        let result = formula.evaluate(&batch).unwrap().into_array(3).unwrap();
        assert_eq!(result.as_boolean(), &BooleanArray::from(vec![true, false, false]));
    }
}
