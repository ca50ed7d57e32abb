//! Types `CASE`, whose result has the common type of all its branches.

use arrow::datatypes::DataType;
use datafusion::common::ScalarValue;
use datafusion::logical_expr::{Case, Expr, lit};

use super::typer::ExprTyper;
use crate::Result;
use crate::function::scalar::conditional::WIDENED;
use crate::function::types::unify;

impl ExprTyper<'_> {
    /// Makes `case` report its final type, without converting a branch. DataFusion takes the type of the first
    /// branch for that of the whole, so that branch is wrapped in a call that claims the common type.
    pub(super) fn type_case_provisionally(&self, mut case: Case) -> Result<Expr> {
        let common = self.common_branch_type(&case)?;
        if let Some((_, first_branch)) = case.when_then_expr.first_mut()
            && self.type_of(first_branch)? != common
        {
            let typed_null = lit(ScalarValue::try_new_null(&common)?);
            **first_branch = WIDENED.call(vec![std::mem::take(first_branch), typed_null], self.zone);
        }
        Ok(Expr::Case(case))
    }

    /// The final form of `case`, with its branches converted, and its operand and `WHEN` values made comparable.
    pub(super) fn type_case(&self, mut case: Case) -> Result<Expr> {
        let common = self.common_branch_type(&case)?;
        if let Some(operand) = case.expr.as_deref_mut() {
            let when_values = case.when_then_expr.iter_mut().map(|(when, _)| &mut **when).collect();
            *operand = self.make_comparable(std::mem::take(operand), when_values)?;
        }
        if let Some(else_branch) = case.else_expr.as_deref_mut() {
            *else_branch = self.convert(std::mem::take(else_branch), &common)?;
        }
        for (_, branch) in &mut case.when_then_expr {
            **branch = self.convert(std::mem::take(branch), &common)?;
        }
        Ok(Expr::Case(case))
    }

    /// The final form of `CASE WHEN condition THEN if_true ELSE if_false END`.
    pub(super) fn type_if(&self, condition: Expr, if_true: Expr, if_false: Expr) -> Result<Expr> {
        let branches = vec![(Box::new(condition), Box::new(if_true))];
        self.type_case(Case::new(None, branches, Some(Box::new(if_false))))
    }

    fn common_branch_type(&self, case: &Case) -> Result<DataType> {
        let branches = case.when_then_expr.iter().map(|(_, branch)| branch).chain(&case.else_expr);
        let types = branches.map(|branch| self.type_of(branch)).collect::<Result<Vec<_>>>()?;
        unify("CASE", &types)
    }
}
