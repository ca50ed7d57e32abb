//! Scans of tables. All those of one table share one reading, of every column that any of them needs.

use std::sync::Arc;

use arrow::array::{ArrayRef, RecordBatch};
use arrow::compute::concat;
use arrow::datatypes::{DataType, Schema};
use datafusion::common::DFSchema;
use datafusion::common::tree_node::TreeNodeRecursion;
use datafusion::logical_expr::expr_rewriter::unnormalize_col;
use datafusion::logical_expr::{Expr, LogicalPlan, TableScan};

use super::Lowering;
use super::assemble::Drafted;
use super::expression::{column_index, formula};
use super::stream::{ColumnProperties, PlannedStream, TimeRole, batch_schema};
use crate::chunk::new_batch;
use crate::connector::{MemorySource, ScanRequest};
use crate::operator::project::{cast_exact, evaluate};
use crate::plan::optimize::prepare;
use crate::plan::{EventTimeSpec, JobOutput, SourceScan, SourceTable, StepId, StepNeeds};
use crate::settings::{RuntimeMode, Settings};
use crate::time::nanos_per_tick;
use crate::{Error, Result, function};

pub struct Scanned {
    pub table: Arc<SourceTable>,
    step: StepId,
    /// Of the source. It only grows, so what was planned on it stays right.
    columns: Vec<usize>,
    /// Those that every scan so far has.
    filters: Option<Vec<Expr>>,
    /// In batch mode, the column of the source whose statistics close windows.
    closes_by: Option<usize>,
    pub first: bool,
}

pub fn table_of(scan: &TableScan) -> Result<Arc<SourceTable>> {
    SourceTable::from_scan(scan)
}

pub fn mode(outputs: &[JobOutput], settings: &Settings) -> Result<RuntimeMode> {
    let mut unbounded = None;
    for output in outputs {
        output.query.apply_with_subqueries(|node| {
            if let LogicalPlan::TableScan(scan) = node {
                unbounded =
                    unbounded.take().or(Some(table_of(scan)?).filter(|table| !table.source.is_bounded()));
            }
            Ok(TreeNodeRecursion::Continue)
        })?;
    }
    match (settings.mode, unbounded) {
        (Some(RuntimeMode::Batch), Some(table)) => {
            let error = Error::invalid(format!("batch mode cannot read {}, which never ends", table.name));
            Err(error.near(&table.name).help("set 'execution.runtime-mode' = 'streaming'"))
        }
        (Some(mode), _) => Ok(mode),
        (None, unbounded) => Ok(unbounded.map_or(RuntimeMode::Batch, |_| RuntimeMode::Streaming)),
    }
}

impl Scanned {
    /// Reads what `exprs` need too, and returns the names of all that is read.
    fn read<'a>(&mut self, exprs: impl IntoIterator<Item = &'a Expr>) -> Result<DFSchema> {
        let schema = self.table.source.schema();
        let wanted =
            exprs.into_iter().flat_map(Expr::column_refs).map(|column| schema.index_of(&column.name));
        let mut wanted = wanted.collect::<Result<Vec<_>, _>>()?;
        wanted.sort_unstable();
        for column in wanted {
            if !self.columns.contains(&column) {
                self.columns.push(column);
            }
        }
        Ok(DFSchema::try_from(schema.project(&self.columns)?)?)
    }
}

impl Lowering<'_> {
    fn scanned(&mut self, table: Arc<SourceTable>) -> usize {
        self.tables.iter().position(|known| Arc::ptr_eq(&known.table, &table)).unwrap_or_else(|| {
            let step = self.draft(Vec::new(), Drafted::Read(self.tables.len()));
            // A rejected row is kept whole.
            let whole = self.settings.rejects.is_some();
            let columns = (0..table.source.schema().fields().len()).filter(|_| whole).collect();
            self.tables.push(Scanned { table, step, columns, filters: None, closes_by: None, first: false });
            self.tables.len() - 1
        })
    }

    pub(super) fn scan(&mut self, scan: &TableScan) -> Result<PlannedStream> {
        let stream = self.scan_changes(scan)?;
        if stream.updating { self.changelog(stream, table_of(scan)?.as_ref()) } else { Ok(stream) }
    }

    /// The rows of a table just as its source gives them.
    pub(super) fn scan_changes(&mut self, scan: &TableScan) -> Result<PlannedStream> {
        let table = table_of(scan)?;
        let (index, source) = (self.scanned(table.clone()), DFSchema::try_from(table.source.schema())?);
        let wanted = table.scanned_columns(scan);
        let exprs = wanted
            .iter()
            .map(|column| prepare(&table.columns[*column], table.source.schema(), self.settings));
        let exprs = exprs.collect::<Result<Vec<_>>>()?;

        let scanned = &mut self.tables[index];
        let is_read_as_is =
            |name: &str| table.columns.iter().any(|e| matches!(e, Expr::Column(c) if c.name == name));
        let mut filters: Vec<Expr> = scan.filters.iter().cloned().map(unnormalize_col).collect();
        filters.retain(|filter| filter.column_refs().iter().all(|column| is_read_as_is(&column.name)));
        if table.normalization_key(self.settings)?.is_some() {
            // A change that fails a filter still replaces the row of its key, so the source must not skip it.
            filters.clear();
        }
        scanned.filters.get_or_insert_with(|| filters.clone()).retain(|filter| filters.contains(filter));
        let names = scanned.read(&exprs)?;

        let read = PlannedStream {
            updating: table.source.is_changelog(),
            ordered: true,
            ..PlannedStream::new(scanned.step, batch_schema(&names))
        };
        // Later scans may widen what is read, so even a scan of all of it so far picks its columns.
        let mut stream = self.always_project(&read, &exprs, &names, batch_schema(&scan.projected_schema))?;
        for ((meaning, column), expr) in stream.columns.iter_mut().zip(wanted).zip(&exprs) {
            if table.is_event_time(column) {
                meaning.role = TimeRole::EventTime;
            }
            meaning.read_from =
                column_index(expr, &source).map(|column| (index, column)).into_iter().collect();
        }
        Ok(stream)
    }

    /// In batch mode, makes the watermark follow a column's statistics, unless it follows another's.
    pub(super) fn follow_statistics(&mut self, time: &ColumnProperties) -> bool {
        let is_free = |(table, column): &(usize, usize)| {
            self.tables[*table].closes_by.is_none_or(|taken| taken == *column)
                && time.read_from.iter().all(|other| other.0 != *table || other.1 == *column)
        };
        let follows = !time.read_from.is_empty() && time.read_from.iter().all(is_free);
        for (table, column) in time.read_from.iter().filter(|_| follows) {
            self.tables[*table].closes_by = Some(*column);
        }
        follows
    }

    pub(super) fn values(&mut self, plan: &LogicalPlan) -> Result<PlannedStream> {
        let schema = batch_schema(plan.schema());
        let batch = match plan {
            LogicalPlan::Values(values) => {
                let one_row = new_batch(&Arc::new(Schema::empty()), Vec::new(), 1)?;
                let column = |(index, field): (usize, &Arc<arrow::datatypes::Field>)| {
                    let value = |row: &Vec<Expr>| {
                        cast_exact(
                            evaluate(&formula(&row[index], &DFSchema::empty())?, &one_row)?,
                            field.data_type(),
                        )
                    };
                    let values = values.values.iter().map(value).collect::<Result<Vec<ArrayRef>>>()?;
                    Ok(concat(&values.iter().map(AsRef::as_ref).collect::<Vec<_>>())?)
                };
                new_batch(
                    &schema,
                    schema.fields().iter().enumerate().map(column).collect::<Result<_>>()?,
                    values.values.len(),
                )?
            }
            LogicalPlan::EmptyRelation(empty) if empty.produce_one_row => new_batch(
                &schema,
                schema.fields().iter().map(|f| arrow::array::new_null_array(f.data_type(), 1)).collect(),
                1,
            )?,
            _ => RecordBatch::new_empty(schema.clone()),
        };
        let source = Arc::new(MemorySource { schema: schema.clone(), batches: vec![batch], changes: None });
        let index = self.scanned(Arc::new(SourceTable::unnamed("values", source)));
        self.tables[index].columns = (0..schema.fields().len()).collect();
        Ok(PlannedStream { ordered: true, ..PlannedStream::new(self.tables[index].step, schema) })
    }

    pub(super) fn reading(&mut self, index: usize, needs: StepNeeds) -> Result<SourceScan> {
        let (scanned, settings) = (&mut self.tables[index], self.settings);
        let table = scanned.table.clone();
        let source = DFSchema::try_from(table.source.schema())?;
        let marks_rows = self.mode == RuntimeMode::Streaming && needs.contains(StepNeeds::WATERMARK);
        let (mut timing, mut time_column, mut only_checked) = (None, None, None);
        if let Some(declared) = &table.event_time {
            let column =
                datafusion::logical_expr::TableSource::schema(table.as_ref()).field(declared.column).clone();
            let DataType::Timestamp(unit, _) = *column.data_type() else {
                return Err(Error::invalid(format!("the event time {} is not a timestamp", column.name()))
                    .near("WATERMARK"));
            };
            let time = prepare(&table.columns[declared.column], table.source.schema(), settings)?;
            let watermark = prepare(&declared.watermark, table.source.schema(), settings)?;
            let (base, shift) = function::split_constant_shift(&watermark).unwrap_or((&watermark, 0));
            time_column = column_index(&time, &source);
            only_checked = time_column.filter(|column| !marks_rows && !scanned.columns.contains(column));
            let base = Some(base).filter(|base| marks_rows && **base != time);
            let names = scanned.read([&time].into_iter().chain(base))?;
            timing = Some(EventTimeSpec {
                column_name: column.name().clone(),
                time: formula(&time, &names)?,
                unit,
                watermark: (
                    base.map(|base| formula(base, &names)).transpose()?,
                    shift.div_euclid(nanos_per_tick(unit)),
                ),
                watermark_base: base.map(|base| formula(base, &names)).transpose()?,
                watermark_offset_ticks: shift.div_euclid(nanos_per_tick(unit)),
                max_jump: declared.max_jump,
                skips_nulls: declared.ignore_nulls || table.source.skips_bad_records(),
            });
        }
        let time = if self.mode == RuntimeMode::Batch { scanned.closes_by } else { time_column };
        let request = ScanRequest {
            columns: scanned.columns.clone(),
            event_time_column: time.filter(|_| needs.contains(StepNeeds::WATERMARK)),
            null_checked_column: only_checked,
            // A row that a filter removes still moves the watermark.
            filters: scanned.filters.clone().filter(|_| !marks_rows).unwrap_or_default(),
            mode: self.mode,
            any_order: self.mode == RuntimeMode::Batch
                && needs.contains(StepNeeds::WATERMARK)
                && !needs.contains(StepNeeds::ARRIVAL_ORDER),
            once: settings.once,
            parallelism: settings.parallelism,
        };
        Ok(SourceScan { table, request, event_time: timing, needs, read_first: scanned.first })
    }
}
