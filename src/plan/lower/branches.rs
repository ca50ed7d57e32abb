//! The half before the exchange of an aggregate that no window bounds.
//!
//! Each call of an aggregate takes one of three ways to the step that holds the groups:
//!
//! | Calls | What crosses the exchange |
//! |---|---|
//! | `COUNT`, `SUM` and `AVG` with `DISTINCT` | partial states of the values that a `distinct` step finds to enter or leave a group |
//! | all others if rows only append, and else those whose states can be subtracted | partial states |
//! | the rest | the rows, to be replayed |

use std::sync::Arc;

use arrow::datatypes::DataType;
use datafusion::common::{DFSchema, ScalarValue};
use datafusion::functions_aggregate::count::count_udaf;
use datafusion::logical_expr::expr::AggregateFunction;
use datafusion::logical_expr::utils::disjunction;
use datafusion::logical_expr::{Expr, ExprSchemable, ident, lit};
use datafusion::physical_expr::expressions::Literal;

use super::Lowering;
use super::aggregate::{Grouping, calls};
use super::expression::{column, formula, listed, outline, predicate, stored};
use super::stream::{PlannedStream, schema_of};
use super::updating::{keyed, lifetime};
use crate::operator::aggregate::distinct::{FinalDistinct, MAX_DISTINCT_CALLS, PartialDistinct};
use crate::operator::aggregate::retracting::RetractingPartial;
use crate::operator::aggregate::retracting_distinct::RetractingDistinct;
use crate::operator::aggregate::{Aggregation, LateRows, PartialAggregate};
use crate::operator::project::{PhysicalExprRef, ProjectOperator};
use crate::plan::{OperatorSpec, Routing, StateRetention};
use crate::settings::RuntimeMode;
use crate::{Error, Result, function};

pub(super) struct Branches<'a> {
    pub grouped: Grouped<'a>,
    pub ways: Ways<'a>,
    /// The calls that are not replayed, after a count of the rows if those update.
    pub merged: Arc<Aggregation>,
    /// Each gives partial states of `merged`.
    pub inputs: Vec<PlannedStream>,
}

/// The rows that an aggregate groups, and their key.
pub(super) struct Grouped<'a> {
    pub rows: PlannedStream,
    pub names: &'a DFSchema,
    pub key: Vec<PhysicalExprRef>,
    pub types: Vec<DataType>,
}

/// A call, with its place among the aggregate's.
pub(super) struct Placed<'a> {
    place: usize,
    pub expr: &'a Expr,
    pub call: AggregateFunction,
}

/// The calls of an aggregate, by the way that they take.
#[derive(Default)]
pub(super) struct Ways<'a> {
    pub plain: Vec<Placed<'a>>,
    /// One list for each argument.
    distinct: Vec<Vec<Placed<'a>>>,
    pub replayed: Vec<Placed<'a>>,
}

impl<'a> Ways<'a> {
    fn of(exprs: &'a [Expr], names: &DFSchema, updating: bool) -> Result<Self> {
        let mut ways = Self::default();
        for (place, expr) in exprs.iter().enumerate() {
            let Expr::AggregateFunction(call) = expr.clone().unalias_nested().data else {
                return Err(Error::internal(format!("{expr} stands among the calls of an aggregate")));
            };
            let args = &call.params.args;
            let sums = matches!(function::built_in_name(&call.func), Some("count" | "sum" | "avg"))
                && args.len() == 1;
            let spreads = function::is_variance(&call.func)
                && args
                    .iter()
                    .all(|arg| arg.get_type(names).is_ok_and(|of| of.is_integer() || of.is_decimal()));
            let way = if sums && call.params.distinct {
                let has_room = |calls: &Vec<Placed>| {
                    calls[0].call.params.args == *args && calls.len() < MAX_DISTINCT_CALLS
                };
                let known = ways.distinct.iter().position(has_room);
                let at = known.unwrap_or(ways.distinct.len());
                ways.distinct.resize_with(ways.distinct.len().max(at + 1), Vec::new);
                &mut ways.distinct[at]
            } else if !updating || (sums || spreads) && !call.params.distinct {
                &mut ways.plain
            } else {
                &mut ways.replayed
            };
            way.push(Placed { place, expr, call });
        }
        Ok(ways)
    }

    /// For each column of the aggregate, its place among the key and the results of the ways.
    pub fn picks(&self, keys: usize) -> Vec<usize> {
        let given = || self.plain.iter().chain(self.distinct.iter().flatten()).chain(&self.replayed);
        let mut picks: Vec<usize> = (0..keys + given().count()).collect();
        given().zip(keys..).for_each(|(call, at)| picks[keys + call.place] = at);
        picks
    }
}

fn count(of: Expr, filter: Option<Box<Expr>>) -> Expr {
    Expr::AggregateFunction(AggregateFunction::new_udf(
        count_udaf(),
        vec![of],
        false,
        filter,
        Vec::new(),
        None,
    ))
}

pub(super) fn numbered(stem: &str, types: impl IntoIterator<Item = DataType>) -> Vec<(String, DataType)> {
    types.into_iter().enumerate().map(|(at, data_type)| (format!("__{stem}_{at}"), data_type)).collect()
}

impl Lowering<'_> {
    pub(super) fn branches<'a>(
        &mut self,
        grouping: &Grouping<'a>,
        input: PlannedStream,
    ) -> Result<Branches<'a>> {
        let (node, updating) = (grouping.node, input.updating);
        let (rows, key) = self.grouping_keys(grouping, input)?;
        let grouped = Grouped { rows, names: node.input.schema(), key, types: grouping.key_types() };
        let (ways, keys) = (Ways::of(&node.aggr_expr, grouped.names, updating)?, grouped.key.len());

        // Each branch gives the partial states of some of the calls that are merged.
        let row_count = updating.then(|| count(lit(true), None));
        let mut merged =
            calls(row_count.iter().chain(ways.plain.iter().map(|call| call.expr)), grouped.names)?;
        let plain = Aggregation::new(grouped.types.clone(), merged.clone());
        let mut branches = vec![self.partial(&grouped.rows, grouped.key.clone(), plain, grouping.detail())];
        for alike in &ways.distinct {
            let (values, exprs) = self.distinct_values(&grouped, alike)?;
            self.record(values.step, grouping.step_input(alike.iter().map(|call| call.expr)));
            let own = calls(&exprs, &DFSchema::try_from(values.schema.clone())?)?;
            merged.extend(own.clone());
            let detail = format!("[{}]", listed(alike.iter().map(|call| call.expr)));
            let own = Aggregation::new(grouped.types.clone(), own);
            branches.push(self.partial(&values, (0..keys).map(column).collect(), own, detail));
        }
        let merged = Arc::new(Aggregation::new(grouped.types.clone(), merged));
        Ok(Branches { inputs: self.padded(branches, &merged, keys)?, grouped, ways, merged })
    }

    /// Partial states only append, as a retraction becomes a negative state.
    fn partial(
        &mut self,
        rows: &PlannedStream,
        key: Vec<PhysicalExprRef>,
        of: Aggregation,
        detail: String,
    ) -> PlannedStream {
        let (states, of, kind) = (of.state_schema().clone(), Arc::new(of), "partial aggregate");
        let recipe = match rows.updating {
            true => OperatorSpec::new(kind, detail, move |_| RetractingPartial::new(&of, &key)),
            false => OperatorSpec::new(kind, detail, move |_| {
                PartialAggregate::new(&of, key.clone(), LateRows::Merge)
            }),
        };
        PlannedStream { updating: false, ..self.chain(rows, recipe, states) }
    }

    /// Gives each branch the states of no rows for the calls of the others.
    fn padded(
        &mut self,
        branches: Vec<PlannedStream>,
        merged: &Aggregation,
        keys: usize,
    ) -> Result<Vec<PlannedStream>> {
        if branches.len() == 1 {
            return Ok(branches);
        }
        let constant =
            |state| Ok(Arc::new(Literal::new(ScalarValue::try_from_array(state, 0)?)) as PhysicalExprRef);
        let nothing =
            merged.empty_state()?.iter().map(|state| constant(state.as_ref())).collect::<Result<Vec<_>>>()?;
        let (mut padded, mut next) = (Vec::new(), keys);
        for branch in branches {
            let mut list: Vec<PhysicalExprRef> = (0..keys).map(column).chain(nothing.clone()).collect();
            for own in keys..branch.columns.len() {
                list[next] = column(own);
                next += 1;
            }
            let project = ProjectOperator { projections: vec![list], schema: merged.state_schema().clone() };
            let recipe = OperatorSpec::from_prototype("project", "the states of all calls", project);
            padded.push(self.chain(&branch, recipe, merged.state_schema().clone()));
        }
        Ok(padded)
    }

    /// For `DISTINCT` calls of one argument: the changelog of each group's different values, and the plain
    /// calls over it that give the same results.
    fn distinct_values(&mut self, grouped: &Grouped, alike: &[Placed]) -> Result<(PlannedStream, Vec<Expr>)> {
        let (value, updating) = (&alike[0].call.params.args[0], grouped.rows.updating);
        let filters: Option<Vec<Expr>> =
            alike.iter().map(|call| call.call.params.filter.as_deref().cloned()).collect();
        let any_filter = filters.and_then(disjunction);
        let guarded =
            crate::function::guard_with_condition(value.clone(), any_filter.as_ref(), grouped.names);
        let key: Vec<PhysicalExprRef> =
            grouped.key.iter().cloned().chain([formula(&guarded, grouped.names)?]).collect();
        let types: Vec<DataType> =
            grouped.types.iter().cloned().chain([value.get_type(grouped.names)?]).collect();
        let (keys, detail) = (key.len(), format!("{} in each group", listed([value])));
        let with =
            |of: Vec<DataType>| schema_of([numbered("key", types.clone()), numbered("flag", of)].concat());
        let flagged = with(vec![DataType::Boolean; alike.len()]);
        let kept = if updating { with(vec![DataType::Int64; alike.len()]) } else { flagged.clone() };
        let shape = format!("[{}] keeping {}", outline(alike.iter().map(|call| call.expr)), stored(&kept));
        let ttl = self.settings.state_ttl.filter(|_| self.mode == RuntimeMode::Streaming);
        let filters = alike.iter().map(|call| &call.call.params.filter);

        let (sent, recipe) = if updating || ttl.is_some() {
            let counts: Vec<Expr> = filters.map(|filter| count(value.clone(), filter.clone())).collect();
            let counting = Aggregation::new(types.clone(), calls(&counts, grouped.names)?);
            let counted = self.partial(&grouped.rows, key, counting, format!("counts of {detail}"));
            (
                counted,
                keyed(
                    "distinct",
                    detail,
                    RetractingDistinct {
                        key_width: keys,
                        state_schema: kept,
                        output_schema: flagged.clone(),
                        ttl,
                    },
                ),
            )
        } else {
            let filters =
                filters.map(|filter| filter.as_ref().map(|test| predicate(test, grouped.names)).transpose());
            let (filters, schema) = (filters.collect::<Result<Vec<_>>>()?, with(vec![DataType::UInt32]));
            let (sifted, flagged) = (schema.clone(), flagged.clone());
            let sift = move |_| PartialDistinct::new(key.clone(), filters.clone(), sifted.clone());
            let sifted =
                self.chain(&grouped.rows, OperatorSpec::new("partial distinct", &detail, sift), schema);
            (
                sifted,
                OperatorSpec::new("distinct", detail, move |_| FinalDistinct::new(keys, flagged.clone())),
            )
        };
        let lifetime =
            if self.mode == RuntimeMode::Batch { StateRetention::UntilInputEnds } else { lifetime(ttl) };
        let routing = Routing::Key((0..keys).collect());
        let values = self.step(&[(&sent, routing)], recipe.with_state(shape, lifetime), flagged.clone());

        let named = |at: usize| ident(flagged.field(at).name());
        let plain = |(call, flag): (&Placed, usize)| {
            let (function, filter) = (call.call.func.clone(), Some(Box::new(named(flag))));
            let plain =
                AggregateFunction::new_udf(function, vec![named(keys - 1)], false, filter, Vec::new(), None);
            Expr::AggregateFunction(plain).alias(call.expr.schema_name().to_string())
        };
        Ok((PlannedStream { updating, ..values }, alike.iter().zip(keys..).map(plain).collect()))
    }
}
