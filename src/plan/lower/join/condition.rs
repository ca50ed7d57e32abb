//! Splits a join's condition into equality keys and the remaining terms, and compiles and describes both.

use std::collections::HashMap;
use std::sync::Arc;

use datafusion::common::{DFSchema, JoinSide, NullEquality};
use datafusion::logical_expr::utils::{conjunction, find_valid_equijoin_key_pair, split_conjunction};
use datafusion::logical_expr::{BinaryExpr, Expr, Join, Operator, binary_expr};
use datafusion::physical_plan::joins::utils::{ColumnIndex, JoinFilter};

use crate::Result;
use crate::function::{can_fail, guard_with_condition};
use crate::operator::join::{InputSide, JoinSpec};
use crate::plan::fingerprint::{ComputationInput, StepComputation};
use crate::plan::logical::join::{join_inputs, join_schemas};
use crate::plan::lower::describe::{columns_signature, explain_exprs, exprs_signature, types_signature};
use crate::plan::lower::expression::compile_predicate;
use crate::plan::lower::schema::batch_schema;
use crate::plan::lower::stream::PlannedStream;

/// One equality of a join's condition between an expression over the left input and one over the right.
#[derive(Clone)]
pub struct JoinKey {
    /// The left and the right expression.
    pub exprs: [Expr; 2],
    /// Whether two nulls match, as with `IS NOT DISTINCT FROM`.
    pub is_null_safe: bool,
}

impl JoinKey {
    /// The key that `term` is, if it equates the two inputs of `join`.
    fn from_term(term: &Expr, join: &Join) -> Result<Option<Self>> {
        let Expr::BinaryExpr(BinaryExpr { left, op, right }) = term else { return Ok(None) };
        let is_null_safe = match op {
            Operator::Eq => false,
            Operator::IsNotDistinctFrom => true,
            _ => return Ok(None),
        };
        let exprs = find_valid_equijoin_key_pair(left, right, join.left.schema(), join.right.schema())?;
        Ok(exprs.map(|exprs| Self { exprs: exprs.into(), is_null_safe }))
    }

    /// The key as a term of a condition.
    pub fn to_term(&self) -> Expr {
        let [left, right] = self.exprs.clone();
        let operator = if self.is_null_safe { Operator::IsNotDistinctFrom } else { Operator::Eq };
        binary_expr(left, operator, right)
    }
}

/// The whole condition of a join, as equality keys and other terms. Either list may be empty.
#[derive(Clone)]
pub struct EquiJoinCondition {
    pub keys: Vec<JoinKey>,
    /// The terms that a pair of rows must meet besides having equal keys.
    pub other_terms: Vec<Expr>,
}

impl EquiJoinCondition {
    /// Takes the keys from `join.on`, and then those that the optimizer has left in `join.filter`.
    pub fn from_join(join: &Join) -> Result<Self> {
        let is_null_safe = join.null_equality == NullEquality::NullEqualsNull;
        let mut keys: Vec<_> =
            join.on.iter().map(|exprs| JoinKey { exprs: exprs.clone().into(), is_null_safe }).collect();
        let mut other_terms = Vec::new();
        for term in join.filter.iter().flat_map(split_conjunction) {
            match JoinKey::from_term(term, join)? {
                Some(key) => keys.push(key),
                None => other_terms.push(term.clone()),
            }
        }
        Ok(Self { keys, other_terms })
    }

    /// Chooses one rule for nulls in all the keys, as DataFusion's hash join needs. If only some keys are null-safe, all
    /// are treated so, and an `IS NOT NULL` for each of the others is added to the other terms.
    pub fn unify_null_equality(&mut self) -> NullEquality {
        if !self.keys.iter().any(|key| key.is_null_safe) {
            return NullEquality::NullEqualsNothing;
        }
        for key in self.keys.iter().filter(|key| !key.is_null_safe) {
            self.other_terms.push(key.exprs[InputSide::Left].clone().is_not_null());
        }
        NullEquality::NullEqualsNull
    }

    /// The expression of each key on one side.
    pub fn key_exprs(&self, side: InputSide) -> Vec<Expr> {
        self.keys.iter().map(|key| key.exprs[side].clone()).collect()
    }

    /// The keys of one input of `join`, as they are computed. A key that can fail is null in the rows that the other
    /// terms rule out by that input's columns alone.
    pub fn guarded_key_exprs(&self, join: &Join, side: InputSide) -> Vec<Expr> {
        let schema = join_schemas(join)[side];
        let is_guard = |term: &&Expr| {
            !term.is_volatile() && term.column_refs().iter().all(|column| schema.has_column(column))
        };
        let guard = conjunction(self.other_terms.iter().filter(is_guard).cloned());
        let mut exprs = Vec::new();
        for key in self.key_exprs(side) {
            let condition = if can_fail(&key, schema) { guard.as_ref() } else { None };
            exprs.push(guard_with_condition(key, condition, schema));
        }
        exprs
    }

    /// The join's type and condition, for `EXPLAIN`.
    pub fn detail(&self, join: &Join) -> String {
        let terms: Vec<Expr> =
            self.keys.iter().map(JoinKey::to_term).chain(self.other_terms.clone()).collect();
        let condition = if terms.is_empty() { "every pair".into() } else { explain_exprs(&terms) };
        format!("{} on {condition}", join.join_type)
    }

    /// What a join stores of one input, whose lowered form is `rows`, for the signature of its state.
    pub fn input_signature(&self, join: &Join, side: InputSide, rows: &PlannedStream) -> String {
        format!(
            "[{}] {} by [{}]",
            columns_signature(join_schemas(join)[side]),
            types_signature(&rows.schema),
            exprs_signature(&self.key_exprs(side))
        )
    }

    /// For the fingerprint of a join that stores the rows of both inputs by these keys.
    pub fn computation(&self, join: &Join) -> StepComputation {
        let inputs = InputSide::BOTH.map(|side| ComputationInput {
            keys: self.key_exprs(side),
            ..ComputationInput::stored(join_inputs(join)[side])
        });
        StepComputation { inputs: inputs.into(), conditions: Vec::new() }
    }

    /// Compiles the condition for one of the streaming join operators. `key_columns` are, for the left and the right
    /// input, the columns that hold the keys.
    pub fn compile(&self, join: &Join, key_columns: [Vec<usize>; 2]) -> Result<JoinSpec> {
        let null_rejecting = |columns: &Vec<usize>| {
            let keyed_columns = columns.iter().zip(&self.keys);
            keyed_columns.filter(|(_, key)| !key.is_null_safe).map(|(column, _)| *column).collect()
        };
        Ok(JoinSpec {
            join_type: join.join_type,
            null_rejecting_keys: key_columns.each_ref().map(null_rejecting),
            keys: key_columns,
            filter: self.compile_filter(join)?,
            output_widths: join_schemas(join).map(|schema| schema.fields().len()),
            schema: batch_schema(&join.schema),
        })
    }

    /// Compiles the other terms, over just the columns of the two inputs that they read. `None` if there are none.
    pub fn compile_filter(&self, join: &Join) -> Result<Option<JoinFilter>> {
        let Some(predicate) = conjunction(self.other_terms.iter().cloned()) else { return Ok(None) };
        let mut columns = Vec::new();
        let mut fields = Vec::new();
        for (side, schema) in [JoinSide::Left, JoinSide::Right].into_iter().zip(join_schemas(join)) {
            let mut indices: Vec<usize> = predicate
                .column_refs()
                .iter()
                .filter_map(|column| schema.maybe_index_of_column(column))
                .collect();
            indices.sort_unstable();
            indices.dedup();
            for index in indices {
                let (qualifier, field) = schema.qualified_field(index);
                fields.push((qualifier.cloned(), Arc::new(field.as_ref().clone().with_nullable(true))));
                columns.push(ColumnIndex { index, side });
            }
        }
        let filter_schema = DFSchema::new_with_metadata(fields, HashMap::new())?;
        let compiled = compile_predicate(&predicate, &filter_schema)?;
        Ok(Some(JoinFilter::new(compiled, columns, batch_schema(&filter_schema))))
    }
}
