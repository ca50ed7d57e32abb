//! A `CASE` that compares one value with constants. All are tried on whole columns, and the branches are
//! gathered in one pass.

use std::fmt;
use std::hash::{Hash, Hasher};
use std::sync::Arc;

use arrow::array::{Array, BooleanArray, RecordBatch, new_empty_array};
use arrow::buffer::BooleanBuffer;
use arrow::compute::kernels::cmp::eq;
use arrow::compute::{filter_record_batch, interleave};
use arrow::datatypes::{DataType, Schema};
use datafusion::common::ScalarValue;
use datafusion::common::tree_node::{Transformed, TreeNode};
use datafusion::error::Result;
use datafusion::logical_expr::ColumnarValue;
use datafusion::physical_expr::PhysicalExpr;
use datafusion::physical_expr::expressions::{CaseExpr, Literal};

use super::Formula;

/// With more constants, a pass for each costs more than DataFusion's way.
const MOST_CONSTANTS: usize = 16;

#[derive(Debug)]
struct Switch {
    /// What it stands for, in every respect but speed.
    case: Formula,
    value: Formula,
    constants: Vec<ScalarValue>,
    /// One for each constant, then that for all other values.
    branches: Vec<Formula>,
    returns: DataType,
}

/// The same formula, with a switch for each `CASE` that can be one.
pub fn with_switches(formula: Formula, schema: &Schema) -> crate::Result<Formula> {
    let replace = |formula: Formula| {
        Ok(match Switch::of(&formula, schema) {
            Some(switch) => Transformed::yes(Arc::new(switch) as Formula),
            None => Transformed::no(formula),
        })
    };
    Ok(formula.transform_up(replace)?.data)
}

impl Switch {
    fn of(formula: &Formula, schema: &Schema) -> Option<Self> {
        let case = formula.downcast_ref::<CaseExpr>()?;
        let (value, returns) = (case.expr()?.clone(), formula.data_type(schema).ok()?);
        let compared =
            value.data_type(schema).ok().filter(|of| of.is_integer() || *of == DataType::Utf8View)?;
        let constant = |(when, _): &(Formula, Formula)| {
            Some(when.downcast_ref::<Literal>()?.value().clone()).filter(|it| it.data_type() == compared)
        };
        let constants = case.when_then_expr().iter().map(constant).collect::<Option<Vec<_>>>()?;
        let nothing = Arc::new(Literal::new(ScalarValue::try_from(&returns).ok()?));
        let otherwise = case.else_expr().cloned().unwrap_or(nothing);
        let branches: Vec<_> =
            case.when_then_expr().iter().map(|(_, then)| then.clone()).chain([otherwise]).collect();
        let are_alike = branches.iter().all(|branch| branch.data_type(schema).is_ok_and(|of| of == returns));
        (are_alike && constants.len() <= MOST_CONSTANTS && !returns.is_nested()).then(|| Self {
            case: formula.clone(),
            value,
            constants,
            branches,
            returns,
        })
    }
}

impl PhysicalExpr for Switch {
    /// A branch is computed only for the rows that take it, so it fails only for those.
    fn evaluate(&self, batch: &RecordBatch) -> Result<ColumnarValue> {
        let values = self.value.evaluate(batch)?.into_array(batch.num_rows())?;
        let (mut left, mut picks) = (BooleanBuffer::new_set(values.len()), vec![(0, 0); values.len()]);
        let mut parts = vec![new_empty_array(&self.returns)];
        for (at, branch) in self.branches.iter().enumerate() {
            let mut taken = left.clone();
            if let Some(constant) = self.constants.get(at) {
                let (equal, known) = eq(&values, &constant.to_scalar()?)?.into_parts();
                taken = known.iter().fold(&taken & &equal, |taken, known| &taken & known.inner());
                left = &left ^ &taken;
            }
            if taken.count_set_bits() == 0 {
                continue;
            }
            let result = match branch.downcast_ref::<Literal>() {
                Some(constant) => ColumnarValue::Scalar(constant.value().clone()),
                None => {
                    branch.evaluate(&filter_record_batch(batch, &BooleanArray::new(taken.clone(), None))?)?
                }
            };
            let step = usize::from(matches!(result, ColumnarValue::Array(_)));
            (0..).zip(taken.set_indices()).for_each(|(place, row)| picks[row] = (parts.len(), place * step));
            parts.push(result.into_array(1)?);
        }
        let parts: Vec<&dyn Array> = parts.iter().map(AsRef::as_ref).collect();
        Ok(ColumnarValue::Array(interleave(&parts, &picks)?))
    }

    fn data_type(&self, _: &Schema) -> Result<DataType> {
        Ok(self.returns.clone())
    }

    fn nullable(&self, schema: &Schema) -> Result<bool> {
        self.case.nullable(schema)
    }

    fn children(&self) -> Vec<&Formula> {
        self.case.children()
    }

    fn with_new_children(self: Arc<Self>, children: Vec<Formula>) -> Result<Formula> {
        self.case.clone().with_new_children(children)
    }

    fn fmt_sql(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.case.fmt_sql(f)
    }
}

impl fmt::Display for Switch {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.case.fmt(f)
    }
}

impl PartialEq for Switch {
    fn eq(&self, other: &Self) -> bool {
        self.case.eq(&other.case)
    }
}

impl Eq for Switch {}

impl Hash for Switch {
    fn hash<H: Hasher>(&self, state: &mut H) {
        self.case.hash(state);
    }
}

#[cfg(test)]
mod tests {
    use arrow::array::{ArrayRef, Int64Array};
    use datafusion::logical_expr::Operator;
    use datafusion::physical_expr::expressions::{binary, case, col, lit};

    use super::*;

    #[test]
    fn it_gives_what_the_case_gives_and_divides_by_no_zero() {
        let numbers = Int64Array::from_iter((0..200).map(|n| (n % 7 > 0).then_some(n % 5)));
        let batch = RecordBatch::try_from_iter([("n", Arc::new(numbers) as ArrayRef)]).unwrap();
        let (schema, null) = (batch.schema(), lit(ScalarValue::Int64(None)));
        let n = col("n", &schema).unwrap();
        let share = binary(lit(60_i64), Operator::Divide, n.clone(), &schema).unwrap();
        let whens = [(null.clone(), lit(9_i64)), (lit(0_i64), lit(-1_i64)), (lit(3_i64), share.clone())];
        let whens = [&whens[..], &[(lit(3_i64), lit(8_i64)), (lit(4_i64), null)]].concat();
        for otherwise in [None, Some(share)] {
            let plain = case(Some(n.clone()), whens.clone(), otherwise).unwrap();
            let switch = with_switches(plain.clone(), &schema).unwrap();
            assert!(switch.downcast_ref::<Switch>().is_some());
            let [expected, given] =
                [plain, switch].map(|it| it.evaluate(&batch).unwrap().into_array(200).unwrap());
            assert_eq!(&given, &expected);
        }
    }
}
