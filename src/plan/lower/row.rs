//! The nodes that take each row on its own: projections, filters and unions.

use std::sync::Arc;

use arrow::datatypes::{Field, SchemaRef};
use datafusion::common::DFSchema;
use datafusion::common::tree_node::{Transformed, TreeNode};
use datafusion::logical_expr::{self as logical, Expr, ExprSchemable, ident};

use super::expression::{column, column_index, formulas, listed, predicate, watermark_argument};
use super::stream::{Meaning, Stream, batch_schema, extended};
use super::{Lowering, Want, rank};
use crate::operator::project::{Filter, Project, ShowWatermark, Union};
use crate::operator::window::{Domain, Labelling};
use crate::plan::{Needs, Recipe, Routing};
use crate::settings::Mode;
use crate::time::Watermark;
use crate::{Error, Result};

impl Lowering<'_> {
    /// The input of a node that computes `exprs`. It has real bounds if any of them reads one.
    fn input_for<'a>(
        &mut self,
        input: &logical::LogicalPlan,
        mut want: Want,
        mut exprs: impl Iterator<Item = &'a Expr>,
    ) -> Result<Stream> {
        if want.labelling == Labelling::Slices {
            let plain = self.lower(input, Want { labelling: Labelling::Every, ..want })?;
            if exprs.any(|expr| plain.reads_bounds(expr, input.schema())) {
                want.labelling = Labelling::Open;
            }
        }
        self.lower(input, want)
    }

    pub(super) fn projection(&mut self, node: &logical::Projection, want: Want) -> Result<Stream> {
        let names = node.input.schema();
        let input =
            self.input_for(&node.input, want, node.expr.iter().filter(|e| column_index(e, names).is_none()))?;
        let (input, exprs, names) = self.with_watermarks(input, &node.expr, names)?;
        self.project(&input, &exprs, &names, batch_schema(&node.schema))
    }

    pub(super) fn filter(&mut self, node: &logical::Filter, want: Want) -> Result<Stream> {
        let want = Want { top: rank::last_wanted(node)?, ..want };
        let input = self.input_for(&node.input, want, [&node.predicate].into_iter())?;
        let (shown, exprs, names) =
            self.with_watermarks(input.clone(), std::slice::from_ref(&node.predicate), node.input.schema())?;
        let recipe = Recipe::of("filter", listed(&exprs), Filter(predicate(&exprs[0], &names)?));
        let kept =
            Stream { columns: shown.columns.clone(), ..self.chain(&shown, recipe, shown.schema.clone()) };
        Ok(self.pick(&kept, (0..input.columns.len()).collect(), input.schema))
    }

    /// Turns each call of `CURRENT_WATERMARK` into a column that follows the input's own.
    fn with_watermarks(
        &mut self,
        mut input: Stream,
        exprs: &[Expr],
        names: &DFSchema,
    ) -> Result<(Stream, Vec<Expr>, DFSchema)> {
        let mut names = names.clone();
        let mut replace = |expr: Expr| {
            let Some(time) = watermark_argument(&expr) else { return Ok(Transformed::no(expr)) };
            let streaming = self.mode == Mode::Streaming;
            if streaming && input.meaning(time, &names).role.domain() != Some(Domain::EventTime) {
                let error =
                    Error::invalid(format!("CURRENT_WATERMARK takes an event time, and {time} is none"));
                return Err(error.near("CURRENT_WATERMARK").into());
            }
            let (name, shown) = (format!("__watermark_{}", input.columns.len()), time.get_type(&names)?);
            let schema = extended(&input.schema, [(name.clone(), shown.clone())]);
            let show =
                ShowWatermark { schema: schema.clone(), before: streaming.then_some(Watermark::START) };
            let recipe =
                Recipe::of("watermark", time.to_string(), show).needing(Needs::EVERY_MARK.only_if(streaming));
            let columns = input.columns.iter().cloned().chain([Meaning::default()]).collect();
            input = Stream { columns, ..self.chain(&input, recipe, schema) };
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
        input: &Stream,
        exprs: &[Expr],
        names: &DFSchema,
        schema: SchemaRef,
    ) -> Result<Stream> {
        match exprs.iter().map(|expr| column_index(expr, names)).collect() {
            Some(columns) => Ok(self.pick(input, columns, schema)),
            None => self.always_project(input, exprs, names, schema),
        }
    }

    pub(super) fn always_project(
        &mut self,
        input: &Stream,
        exprs: &[Expr],
        names: &DFSchema,
        schema: SchemaRef,
    ) -> Result<Stream> {
        let project = Project { lists: vec![formulas(exprs, names)?], schema: schema.clone() };
        let columns = exprs.iter().map(|expr| input.meaning(expr, names)).collect();
        Ok(Stream { columns, ..self.chain(input, Recipe::of("project", listed(exprs), project), schema) })
    }

    /// Some columns of the input, in the types of `schema`. It adds no step if that is the input.
    pub(super) fn pick(&mut self, input: &Stream, columns: Vec<usize>, schema: SchemaRef) -> Stream {
        let same_type = |(to, from): (usize, &usize)| {
            schema.field(to).data_type() == input.schema.field(*from).data_type()
        };
        if columns.iter().copied().eq(0..input.columns.len()) && columns.iter().enumerate().all(same_type) {
            return Stream { schema, ..input.clone() };
        }
        let meaning = |(to, from): (usize, &usize)| {
            if same_type((to, from)) { input.columns[*from].clone() } else { Meaning::default() }
        };
        let meanings = columns.iter().enumerate().map(meaning).collect();
        let detail = schema.fields().iter().map(|field| field.name().as_str()).collect::<Vec<_>>().join(", ");
        let project =
            Project { lists: vec![columns.into_iter().map(column).collect()], schema: schema.clone() };
        Stream { columns: meanings, ..self.chain(input, Recipe::of("project", detail, project), schema) }
    }

    /// The input with a column for each of `exprs`, which are added after its own unless it has them.
    pub(super) fn with_columns(
        &mut self,
        input: &Stream,
        exprs: &[Expr],
        names: &DFSchema,
    ) -> Result<(Stream, Vec<usize>)> {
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

    pub(super) fn union(&mut self, node: &logical::Union, want: Want) -> Result<Stream> {
        let schema = batch_schema(&node.schema);
        let want = want.with_real_bounds();
        let mut inputs = Vec::new();
        for input in &node.inputs {
            let input = self.lower(input, want)?;
            inputs.push(self.pick(&input, (0..input.columns.len()).collect(), schema.clone()));
        }
        let both = |a: Meaning, b: Meaning| Meaning {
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
        Ok(Stream {
            columns: (0..schema.fields().len()).map(meaning).collect(),
            updating: inputs.iter().any(|input| input.updating),
            labelling: inputs.iter().find_map(|input| input.labelling),
            ..self.step(
                &edges,
                Recipe::of("union", format!("{} inputs", inputs.len()), Union),
                schema.clone(),
            )
        })
    }
}
