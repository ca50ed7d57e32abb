//! The nodes that take each row on its own: projections, filters and unions.

use std::sync::Arc;

use arrow::datatypes::{Field, SchemaRef};
use datafusion::common::DFSchema;
use datafusion::common::tree_node::{Transformed, TreeNode};
use datafusion::logical_expr::{self as logical, Expr, ExprSchemable, ident};

use super::expression::{column, column_index, formulas, listed, predicate, watermark_argument};
use super::stream::{ColumnProperties, PlannedStream, batch_schema, extended};
use super::{Lowering, Requirement, rank};
use crate::operator::project::{AppendWatermark, FilterOperator, ProjectOperator, UnionOperator};
use crate::operator::window::{TimeDomain, WindowAssignment};
use crate::plan::{OperatorSpec, Routing, StepNeeds};
use crate::settings::RuntimeMode;
use crate::time::Watermark;
use crate::{Error, Result};

impl Lowering<'_> {
    /// The input of a node that computes `exprs`. It has real bounds if any of them reads one.
    fn input_for<'a>(
        &mut self,
        input: &logical::LogicalPlan,
        mut want: Requirement,
        mut exprs: impl Iterator<Item = &'a Expr>,
    ) -> Result<PlannedStream> {
        if want.labelling == WindowAssignment::Slices {
            let plain = self.lower(input, Requirement { labelling: WindowAssignment::AllWindows, ..want })?;
            if exprs.any(|expr| plain.reads_bounds(expr, input.schema())) {
                want.labelling = WindowAssignment::OpenWindows;
            }
        }
        self.lower(input, want)
    }

    pub(super) fn projection(
        &mut self,
        node: &logical::Projection,
        want: Requirement,
    ) -> Result<PlannedStream> {
        let names = node.input.schema();
        let input =
            self.input_for(&node.input, want, node.expr.iter().filter(|e| column_index(e, names).is_none()))?;
        let (input, exprs, names) = self.with_watermarks(input, &node.expr, names)?;
        self.project(&input, &exprs, &names, batch_schema(&node.schema))
    }

    pub(super) fn filter(&mut self, node: &logical::Filter, want: Requirement) -> Result<PlannedStream> {
        let want = Requirement { top: rank::last_wanted(node)?, ..want };
        let input = self.input_for(&node.input, want, [&node.predicate].into_iter())?;
        let (shown, exprs, names) =
            self.with_watermarks(input.clone(), std::slice::from_ref(&node.predicate), node.input.schema())?;
        let recipe = OperatorSpec::from_prototype(
            "filter",
            listed(&exprs),
            FilterOperator(predicate(&exprs[0], &names)?),
        );
        let kept = PlannedStream {
            columns: shown.columns.clone(),
            ..self.chain(&shown, recipe, shown.schema.clone())
        };
        Ok(self.pick(&kept, (0..input.columns.len()).collect(), input.schema))
    }

    /// Turns each call of `CURRENT_WATERMARK` into a column that follows the input's own.
    fn with_watermarks(
        &mut self,
        mut input: PlannedStream,
        exprs: &[Expr],
        names: &DFSchema,
    ) -> Result<(PlannedStream, Vec<Expr>, DFSchema)> {
        let mut names = names.clone();
        let mut replace = |expr: Expr| {
            let Some(time) = watermark_argument(&expr) else { return Ok(Transformed::no(expr)) };
            let streaming = self.mode == RuntimeMode::Streaming;
            if streaming && input.meaning(time, &names).role.domain() != Some(TimeDomain::EventTime) {
                let error =
                    Error::invalid(format!("CURRENT_WATERMARK takes an event time, and {time} is none"));
                return Err(error.near("CURRENT_WATERMARK").into());
            }
            let (name, shown) = (format!("__watermark_{}", input.columns.len()), time.get_type(&names)?);
            let schema = extended(&input.schema, [(name.clone(), shown.clone())]);
            let show = AppendWatermark {
                schema: schema.clone(),
                previous_watermark: streaming.then_some(Watermark::START),
            };
            let recipe = OperatorSpec::from_prototype("watermark", time.to_string(), show)
                .with_needs(StepNeeds::ALL_ROW_WATERMARKS.only_if(streaming));
            let columns = input.columns.iter().cloned().chain([ColumnProperties::default()]).collect();
            input = PlannedStream { columns, ..self.chain(&input, recipe, schema) };
            let added = vec![(None, Arc::new(Field::new(&name, shown, true)))];
            names = names.join(&DFSchema::new_with_metadata(added, Default::default())?)?;
            Ok(Transformed::yes(ident(name)))
        };
        let exprs = exprs
            .iter()
            .map(|expr| Ok(expr.clone().transform_up(&mut replace)?.data))
            .collect::<Result<_>>()?;
        Ok((input, exprs, names))
    }

    pub(super) fn project(
        &mut self,
        input: &PlannedStream,
        exprs: &[Expr],
        names: &DFSchema,
        schema: SchemaRef,
    ) -> Result<PlannedStream> {
        match exprs.iter().map(|expr| column_index(expr, names)).collect() {
            Some(columns) => Ok(self.pick(input, columns, schema)),
            None => self.always_project(input, exprs, names, schema),
        }
    }

    pub(super) fn always_project(
        &mut self,
        input: &PlannedStream,
        exprs: &[Expr],
        names: &DFSchema,
        schema: SchemaRef,
    ) -> Result<PlannedStream> {
        let project = ProjectOperator { projections: vec![formulas(exprs, names)?], schema: schema.clone() };
        let columns = exprs.iter().map(|expr| input.meaning(expr, names)).collect();
        Ok(PlannedStream {
            columns,
            ..self.chain(input, OperatorSpec::from_prototype("project", listed(exprs), project), schema)
        })
    }

    /// Some columns of the input, in the types of `schema`. It adds no step if that is the input.
    pub(super) fn pick(
        &mut self,
        input: &PlannedStream,
        columns: Vec<usize>,
        schema: SchemaRef,
    ) -> PlannedStream {
        let same_type = |(to, from): (usize, &usize)| {
            schema.field(to).data_type() == input.schema.field(*from).data_type()
        };
        if columns.iter().copied().eq(0..input.columns.len()) && columns.iter().enumerate().all(same_type) {
            return PlannedStream { schema, ..input.clone() };
        }
        let meaning = |(to, from): (usize, &usize)| {
            if same_type((to, from)) { input.columns[*from].clone() } else { ColumnProperties::default() }
        };
        let meanings = columns.iter().enumerate().map(meaning).collect();
        let detail = schema.fields().iter().map(|field| field.name().as_str()).collect::<Vec<_>>().join(", ");
        let project = ProjectOperator {
            projections: vec![columns.into_iter().map(column).collect()],
            schema: schema.clone(),
        };
        PlannedStream {
            columns: meanings,
            ..self.chain(input, OperatorSpec::from_prototype("project", detail, project), schema)
        }
    }

    /// The input with a column for each of `exprs`, which are added after its own unless it has them.
    pub(super) fn with_columns(
        &mut self,
        input: &PlannedStream,
        exprs: &[Expr],
        names: &DFSchema,
    ) -> Result<(PlannedStream, Vec<usize>)> {
        let mut all: Vec<Expr> = names.iter().map(Expr::from).collect();
        let (mut places, mut added) = (Vec::new(), Vec::new());
        for expr in exprs {
            places.push(column_index(expr, names).unwrap_or(all.len()));
            if places.last() == Some(&all.len()) {
                added.push((format!("__key_{}", all.len()), expr.get_type(names)?));
                all.push(expr.clone());
            }
        }
        Ok((self.project(input, &all, names, extended(&input.schema, added))?, places))
    }

    pub(super) fn union(&mut self, node: &logical::Union, want: Requirement) -> Result<PlannedStream> {
        let schema = batch_schema(&node.schema);
        let want = want.with_real_bounds();
        let mut inputs = Vec::new();
        for input in &node.inputs {
            let input = self.lower(input, want)?;
            inputs.push(self.pick(&input, (0..input.columns.len()).collect(), schema.clone()));
        }
        let both = |a: ColumnProperties, b: ColumnProperties| ColumnProperties {
            role: [a.role.clone(), a.role.as_time()]
                .into_iter()
                .find(|role| [b.role.clone(), b.role.as_time()].contains(role))
                .unwrap_or_default(),
            read_from: if a.read_from.is_empty() || b.read_from.is_empty() {
                Vec::new()
            } else {
                [a.read_from, b.read_from].concat()
            },
        };
        let meaning = |column: usize| {
            inputs.iter().map(|input| input.columns[column].clone()).reduce(both).unwrap_or_default()
        };
        let edges: Vec<_> = inputs.iter().map(|input| (input, Routing::Forward)).collect();
        Ok(PlannedStream {
            columns: (0..schema.fields().len()).map(meaning).collect(),
            updating: inputs.iter().any(|input| input.updating),
            labelling: inputs.iter().find_map(|input| input.labelling),
            ..self.step(
                &edges,
                OperatorSpec::from_prototype("union", format!("{} inputs", inputs.len()), UnionOperator),
                schema.clone(),
            )
        })
    }
}
