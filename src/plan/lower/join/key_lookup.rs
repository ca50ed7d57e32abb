//! The lookup join with a table that is queried for the keys of each chunk, and never read whole.

use std::sync::Arc;

use arrow::datatypes::DataType;
use datafusion::common::DFSchema;
use datafusion::logical_expr::{Expr, ExprSchemable, Join, LogicalPlan, TableScan};

use super::condition::{EquiJoinCondition, JoinKey};
use super::output::joined_properties;
use crate::operator::join::{InputSide, KeyLookupJoin, KeyLookupSpec, LookupHistory, LookupTableStep};
use crate::plan::fingerprint::ComputationInput;
use crate::plan::lower::context::Lowering;
use crate::plan::lower::describe::types_signature;
use crate::plan::lower::expression::{
    column_index, compile_exprs, compile_predicate, look_through_projections, referenced_columns,
    widened_timestamp,
};
use crate::plan::lower::schema::batch_schema;
use crate::plan::lower::stream::{ColumnProperties, PlannedStream};
use crate::plan::optimize::prepare_expr;
use crate::plan::{OperatorSpec, Routing, SourceTable, StepNeeds};
use crate::{Result, function};

impl Lowering<'_> {
    /// Joins `stream`, the lowered left input of `join`, with the table on its right by key. `None` if the table must be
    /// read whole: it has a reload schedule, its source takes no keys, more than filters and projections lie on it, or no
    /// key is a stored column.
    pub(super) fn try_lookup_by_key(
        &mut self,
        join: &Join,
        stream: &PlannedStream,
    ) -> Result<Option<PlannedStream>> {
        let Some(scan) = scan_below(&join.right) else { return Ok(None) };
        let table = SourceTable::from_scan(scan)?;
        if table.reload.is_some() {
            return Ok(None);
        }
        let Some(lookup_table) = table.source.key_lookup() else { return Ok(None) };
        let source_schema = DFSchema::try_from(table.source.schema())?;
        let prepare =
            |column: usize| prepare_expr(&table.columns[column], table.source.schema(), self.settings);
        let scanned: Vec<Expr> =
            table.scanned_columns(scan).into_iter().map(prepare).collect::<Result<_>>()?;

        let condition = EquiJoinCondition::from_join(join)?;
        let mut stream_exprs = Vec::new();
        let mut source_key = Vec::new();
        for (key, stream_expr) in
            condition.keys.iter().zip(condition.guarded_key_exprs(join, InputSide::Left))
        {
            let scanned_column = scanned_key_column(key, &join.right)?;
            if let Some(column) =
                scanned_column.and_then(|column| column_index(&scanned[column], &source_schema))
            {
                stream_exprs.push(stream_expr);
                source_key.push(column);
            }
        }
        if source_key.is_empty() {
            return Ok(None);
        }

        let source_columns = referenced_columns(&scanned, &source_schema)?;
        let fetched_schema = DFSchema::try_from(table.source.schema().project(&source_columns)?)?;
        let scan_schema = batch_schema(&scan.projected_schema);
        let mut table_steps =
            vec![LookupTableStep::Project(compile_exprs(&scanned, &fetched_schema)?, scan_schema)];
        add_table_steps(&join.right, &mut table_steps)?;

        let (keyed, stream_key) = self.with_expr_columns(stream, &stream_exprs, join.left.schema())?;
        let key_terms = condition.keys.iter().map(JoinKey::to_term);
        let all_terms = EquiJoinCondition {
            keys: Vec::new(),
            other_terms: condition.other_terms.iter().cloned().chain(key_terms).collect(),
        };
        let spec = KeyLookupSpec {
            join: all_terms.compile(join, [Vec::new(), Vec::new()])?,
            table: lookup_table,
            stream_key,
            source_key,
            source_columns,
            table_steps,
        };
        let detail = format!("{}, {}", condition.detail(join), table.source.describe());
        let joined = self.add_key_lookup_step(join, &keyed, spec, detail);
        let table_properties = vec![ColumnProperties::default(); join.right.schema().fields().len()];
        Ok(Some(PlannedStream {
            columns: joined_properties(join, [stream.columns.clone(), table_properties]),
            ..joined
        }))
    }

    /// An append-only stream stays in its partitions. A changelog goes by its key to where its earlier results are stored.
    fn add_key_lookup_step(
        &mut self,
        join: &Join,
        stream: &PlannedStream,
        spec: KeyLookupSpec,
        detail: String,
    ) -> PlannedStream {
        const KIND: &str = "key lookup";
        let spec = Arc::new(spec);
        let schema = spec.join.schema.clone();
        if !stream.updating {
            let step = OperatorSpec::new(KIND, detail, move |_| KeyLookupJoin::new(spec.clone(), None));
            return self.chain_step(stream, step, schema);
        }
        let identity = stream.identity_columns();
        let mut partition_key = spec.stream_key.clone();
        partition_key.retain(|column| identity.contains(column));
        let routing = Routing::Key(partition_key.clone());
        let signature = format!(
            "{} of {} by {partition_key:?}",
            types_signature(&schema),
            types_signature(&stream.schema)
        );
        let stream_schema = stream.schema.clone();
        let ttl = self.state_ttl();
        let build = move |_| {
            let history =
                LookupHistory::new(&stream_schema, identity.clone(), &partition_key, &spec.join.schema, ttl);
            KeyLookupJoin::new(spec.clone(), Some(history))
        };
        let step = OperatorSpec::new(KIND, detail, build)
            .with_state(signature, self.keyed_state_retention())
            .with_needs(StepNeeds::ARRIVAL_ORDER);
        let joined = self.add_step(&[(stream, routing)], step, schema);
        self.record_computation(joined.step, ComputationInput::stored(&join.left));
        PlannedStream { updating: true, assignment: stream.assignment, ..joined }
    }
}

/// The scan of `plan`, if only filters, projections and aliases lie on it.
fn scan_below(plan: &LogicalPlan) -> Option<&TableScan> {
    match plan {
        LogicalPlan::TableScan(scan) => Some(scan),
        LogicalPlan::Filter(_) | LogicalPlan::Projection(_) | LogicalPlan::SubqueryAlias(_) => {
            scan_below(plan.inputs()[0])
        }
        _ => None,
    }
}

/// Compiles the filters and projections above the [scan](scan_below) of `plan`, from the bottom up.
fn add_table_steps(plan: &LogicalPlan, steps: &mut Vec<LookupTableStep>) -> Result<()> {
    let Some(input) = plan.inputs().first().copied() else { return Ok(()) };
    add_table_steps(input, steps)?;
    match plan {
        LogicalPlan::Filter(filter) => {
            steps.push(LookupTableStep::Filter(compile_predicate(&filter.predicate, input.schema())?))
        }
        LogicalPlan::Projection(projection) => {
            steps.push(LookupTableStep::Project(
                compile_exprs(&projection.expr, input.schema())?,
                batch_schema(plan.schema()),
            ));
        }
        _ => {}
    }
    Ok(())
}

/// The column of the scan below `table` that `key` compares, if the table can be asked for the stream's value of the key.
fn scanned_key_column(key: &JoinKey, table: &LogicalPlan) -> Result<Option<usize>> {
    let mut plan = table;
    let mut exprs = vec![key.exprs[InputSide::Right].clone()];
    if key.is_null_safe || exprs[0].get_type(table.schema())?.is_nested() {
        return Ok(None);
    }
    loop {
        (plan, exprs) = look_through_projections(plan, exprs)?;
        match plan {
            LogicalPlan::Filter(filter) => plan = &filter.input,
            LogicalPlan::TableScan(_) => {
                let schema = plan.schema();
                let operand =
                    widened_timestamp(&exprs[0], schema).or_else(|| widened_number(&exprs[0], schema));
                return Ok(column_index(operand.unwrap_or(&exprs[0]), schema));
            }
            _ => return Ok(None),
        }
    }
}

/// The operand of a cast between exact numbers that rounds nothing.
fn widened_number<'a>(expr: &'a Expr, schema: &DFSchema) -> Option<&'a Expr> {
    let digits = |expr: &Expr| match expr.get_type(schema).ok()? {
        DataType::Decimal128(precision, scale) => Some((i16::from(precision) - i16::from(scale), scale)),
        DataType::Int8 => Some((3, 0)),
        DataType::Int16 => Some((5, 0)),
        DataType::Int32 => Some((10, 0)),
        DataType::Int64 => Some((19, 0)),
        _ => None,
    };
    let operand = function::cast_operand(expr)?;
    let (from_whole, from_scale) = digits(operand)?;
    let (to_whole, to_scale) = digits(expr)?;
    (to_whole >= from_whole && to_scale >= from_scale).then_some(operand)
}
