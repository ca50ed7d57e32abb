//! Applies Flink's typing to a whole plan, from its leaves up.

use std::sync::Arc;

use arrow::datatypes::DataType;
use datafusion::common::DFSchema;
use datafusion::common::tree_node::{Transformed, TreeNode};
use datafusion::config::ConfigOptions;
use datafusion::error::Result;
use datafusion::logical_expr::expr_rewriter::NamePreserver;
use datafusion::logical_expr::utils::merge_schema;
use datafusion::logical_expr::{Expr, LogicalPlan, Projection, Union};
use datafusion::optimizer::AnalyzerRule;

use super::ExprMarker;
use super::subquery::type_subqueries;
use super::types::unify;
use super::typing::ExprTyper;

/// Holds the session's zone.
#[derive(Debug)]
pub(super) struct FlinkTypes(pub Arc<str>);

impl AnalyzerRule for FlinkTypes {
    fn name(&self) -> &str {
        "flink_types"
    }

    fn analyze(&self, plan: LogicalPlan, _: &ConfigOptions) -> Result<LogicalPlan> {
        self.plan(plan)
    }
}

impl FlinkTypes {
    /// A node's inputs come before its subqueries, which may read their columns.
    fn plan(&self, plan: LogicalPlan) -> Result<LogicalPlan> {
        let typed = plan.transform_up(|node| {
            let node = type_subqueries(node, |subquery| self.plan(subquery))?;
            self.node(node).map(Transformed::yes)
        });
        Ok(typed?.data)
    }

    fn node(&self, plan: LogicalPlan) -> Result<LogicalPlan> {
        let mut schema = merge_schema(&plan.inputs());
        if let LogicalPlan::TableScan(scan) = &plan {
            schema
                .merge(&DFSchema::try_from_qualified_schema(scan.table_name.clone(), &scan.source.schema())?);
        }
        let (typing, names) = (ExprTyper::new(&schema, &self.0), NamePreserver::new(&plan));
        let plan = plan.map_expressions(|expr| {
            let name = names.save(&expr);
            let expr = ExprMarker::Parentheses.remove_all(expr)?.data;
            let typed = expr.transform_up(|expr| Ok(Transformed::yes(typing.settle(expr)?)))?;
            Ok(typed.update_data(|expr| name.restore(expr)))
        })?;
        match plan.data {
            LogicalPlan::Union(union) => self.union(union),
            LogicalPlan::Join(mut join) => {
                let sides = [&join.left, &join.right].map(|side| ExprTyper::new(side.schema(), &self.0));
                for (left, right) in &mut join.on {
                    if let Some(common) =
                        super::types::common_type(&sides[0].type_of(left)?, &sides[1].type_of(right)?)
                    {
                        *left = sides[0].convert_operand(left.clone(), &common)?;
                        *right = sides[1].convert_operand(right.clone(), &common)?;
                    }
                }
                LogicalPlan::Join(join).recompute_schema()
            }
            other => other.recompute_schema(),
        }
    }

    fn union(&self, union: Union) -> Result<LogicalPlan> {
        let mut fields = Vec::new();
        for (position, (qualifier, field)) in union.schema.iter().enumerate() {
            let columns = || union.inputs.iter().filter_map(|input| input.schema().fields().get(position));
            let common = unify("UNION", columns().map(|column| column.data_type()))?;
            let field = field.as_ref().clone().with_data_type(common);
            fields.push((
                qualifier.cloned(),
                Arc::new(field.with_nullable(columns().any(|column| column.is_nullable()))),
            ));
        }
        let types: Vec<&DataType> = fields.iter().map(|(_, field)| field.data_type()).collect();
        let inputs =
            union.inputs.into_iter().map(|input| self.converted(input, &types)).collect::<Result<_>>()?;
        let schema = DFSchema::new_with_metadata(fields, union.schema.metadata().clone())?;
        Ok(LogicalPlan::Union(Union { inputs, schema: Arc::new(schema) }))
    }

    fn converted(&self, input: Arc<LogicalPlan>, types: &[&DataType]) -> Result<Arc<LogicalPlan>> {
        if input.schema().fields().iter().map(|field| field.data_type()).eq(types.iter().copied()) {
            return Ok(input);
        }
        let (typing, names) = (ExprTyper::new(input.schema(), &self.0), NamePreserver::new_for_projection());
        let columns = input.schema().iter().map(Expr::from).zip(types);
        let columns =
            columns.map(|(column, to)| Ok(names.save(&column).restore(typing.convert(column, to)?)));
        let columns = columns.collect::<Result<_>>()?;
        Ok(Arc::new(LogicalPlan::Projection(Projection::try_new(columns, input)?)))
    }
}
