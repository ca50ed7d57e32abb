//! Takes a join's condition apart into keys and the rest.

use std::sync::Arc;

use datafusion::common::{DFSchema, JoinSide, NullEquality};
use datafusion::logical_expr::utils::{conjunction, find_valid_equijoin_key_pair, split_conjunction};
use datafusion::logical_expr::{BinaryExpr, Expr, Join, Operator, binary_expr};
use datafusion::physical_plan::joins::utils::{ColumnIndex, JoinFilter};

use super::expression::{listed, predicate};
use super::stream::batch_schema;
use crate::operator::join::JoinSpec;
use crate::{Result, function};

#[derive(Clone)]
pub struct Pair {
    /// Over the left input and over the right.
    pub sides: [Expr; 2],
    /// Whether two nulls match.
    pub null_safe: bool,
}

#[derive(Clone)]
pub struct Condition {
    pub pairs: Vec<Pair>,
    /// What a pair of rows must meet besides.
    pub rest: Vec<Expr>,
}

impl Pair {
    pub fn term(&self) -> Expr {
        let [left, right] = self.sides.clone();
        binary_expr(left, if self.null_safe { Operator::IsNotDistinctFrom } else { Operator::Eq }, right)
    }
}

impl Condition {
    pub fn of(join: &Join) -> Result<Self> {
        let null_safe = join.null_equality == NullEquality::NullEqualsNull;
        let mut pairs: Vec<_> =
            join.on.iter().cloned().map(|sides| Pair { sides: sides.into(), null_safe }).collect();
        let mut rest = Vec::new();
        for term in join.filter.iter().flat_map(split_conjunction) {
            let pair = match term {
                Expr::BinaryExpr(BinaryExpr {
                    left,
                    op: op @ (Operator::Eq | Operator::IsNotDistinctFrom),
                    right,
                }) => find_valid_equijoin_key_pair(left, right, join.left.schema(), join.right.schema())?
                    .map(|sides| Pair { sides: sides.into(), null_safe: *op != Operator::Eq }),
                _ => None,
            };
            match pair {
                Some(pair) => pairs.push(pair),
                None => rest.push(term.clone()),
            }
        }
        Ok(Self { pairs, rest })
    }

    /// One rule for nulls in all the keys. Where they differ, the strict ones are checked again.
    pub fn settle_nulls(&mut self) -> NullEquality {
        if !self.pairs.iter().any(|pair| pair.null_safe) {
            return NullEquality::NullEqualsNothing;
        }
        let strict = self.pairs.iter().filter(|pair| !pair.null_safe);
        self.rest.extend(strict.map(|pair| pair.sides[0].clone().is_not_null()));
        NullEquality::NullEqualsNull
    }

    pub fn side(&self, side: usize) -> Vec<Expr> {
        self.pairs.iter().map(|pair| pair.sides[side].clone()).collect()
    }

    /// The keys of one input, whose columns are `names`, as they are computed. A key that can fail is null in the
    /// rows that the rest of the condition rules out by that input's columns alone.
    pub fn guarded_side(&self, side: usize, names: &DFSchema) -> Vec<Expr> {
        let is_guard = |term: &&Expr| {
            !term.is_volatile() && term.column_refs().iter().all(|column| names.has_column(column))
        };
        let guard = conjunction(self.rest.iter().filter(is_guard).cloned());
        let guarded = |key: Expr| {
            let guard = guard.as_ref().filter(|_| function::can_fail(&key, names));
            function::guard_with_condition(key, guard, names)
        };
        self.side(side).into_iter().map(guarded).collect()
    }

    /// For people to read.
    pub fn detail(&self, join: &Join) -> String {
        let terms: Vec<Expr> = self.pairs.iter().map(Pair::term).chain(self.rest.clone()).collect();
        format!(
            "{} on {}",
            join.join_type,
            if terms.is_empty() { "every pair".into() } else { listed(&terms) }
        )
    }

    /// `keys` are the columns that hold each side of the pairs.
    pub fn pairing(&self, join: &Join, keys: [Vec<usize>; 2]) -> Result<JoinSpec> {
        let strict = |key: &Vec<usize>| {
            key.iter()
                .zip(&self.pairs)
                .filter(|(_, pair)| !pair.null_safe)
                .map(|(column, _)| *column)
                .collect()
        };
        Ok(JoinSpec {
            join_type: join.join_type,
            null_rejecting_keys: keys.each_ref().map(strict),
            keys,
            filter: self.filter(join)?,
            output_widths: [&join.left, &join.right].map(|side| side.schema().fields().len()),
            schema: batch_schema(&join.schema),
        })
    }

    /// The rest, over just the columns that it reads of the two inputs.
    pub fn filter(&self, join: &Join) -> Result<Option<JoinFilter>> {
        let Some(rest) = conjunction(self.rest.iter().cloned()) else { return Ok(None) };
        let (mut columns, mut fields) = (Vec::new(), Vec::new());
        for (side, names) in [(JoinSide::Left, join.left.schema()), (JoinSide::Right, join.right.schema())] {
            let mut read: Vec<usize> =
                rest.column_refs().iter().filter_map(|c| names.maybe_index_of_column(c)).collect();
            read.sort_unstable();
            read.dedup();
            for index in read {
                let (qualifier, field) = names.qualified_field(index);
                fields.push((qualifier.cloned(), Arc::new(field.as_ref().clone().with_nullable(true))));
                columns.push(ColumnIndex { index, side });
            }
        }
        let names = DFSchema::new_with_metadata(fields, Default::default())?;
        Ok(Some(JoinFilter::new(predicate(&rest, &names)?, columns, batch_schema(&names))))
    }
}
