//! Traces the columns of a logical plan down to the columns of its sources.
//!
//! Aliases, projections and the place of a filter leave no mark on the result, so neither does the optimizer's
//! pruning, push-down or sharing of common subexpressions.

use std::collections::BTreeSet;
use std::sync::Arc;

use datafusion::common::{DFSchema, DFSchemaRef, JoinType};
use datafusion::logical_expr::utils::{conjunction, grouping_set_to_exprlist, split_conjunction};
use datafusion::logical_expr::{
    Aggregate, Expr, Join, LogicalPlan, SortExpr, TableScan, Union, Unnest, Values, lit,
};

use super::text::{CanonicalText, ColumnScope, identifier};
use crate::Result;
use crate::plan::logical::custom::CustomNode;
use crate::plan::logical::policy::PolicyWindowNode;
use crate::plan::logical::temporal::TemporalJoinNode;
use crate::plan::optimize::{ComputedOnce, prepare};
use crate::plan::{SourceTable, Step, StepKind, TimeWindowNode};
use crate::settings::Settings;
use crate::state::checkpoint::FingerprintTerm;

/// A join has a branch for each pair of its inputs' branches. Above this many, each input counts as one.
const MOST_PAIRS: usize = 64;

/// Where the rows and the columns of a plan come from.
#[derive(Clone)]
pub struct ColumnLineage {
    /// They name the columns. There are two for the pairs of a join, and otherwise one.
    schemas: Vec<DFSchemaRef>,
    /// For each different branch of the unions in the plan, the text of each column.
    branches: BTreeSet<Vec<CanonicalText>>,
    pub tables: BTreeSet<String>,
    /// The conditions, joins, groupings and named steps that the rows have passed.
    pub filters: BTreeSet<String>,
    zone: Arc<str>,
}

impl ColumnLineage {
    /// Each row of `left` beside each row of `right`.
    pub fn pairs(left: &Self, right: &Self) -> Self {
        let mut sides = [left.branches.clone(), right.branches.clone()];
        if left.branches.len() * right.branches.len() > MOST_PAIRS {
            sides = [left.merged_branches(), right.merged_branches()];
        }
        let mut branches = BTreeSet::new();
        for left in &sides[0] {
            branches.extend(sides[1].iter().map(|right| [&left[..], &right[..]].concat()));
        }
        Self {
            schemas: [&left.schemas[..], &right.schemas[..]].concat(),
            branches,
            tables: &left.tables | &right.tables,
            filters: &left.filters | &right.filters,
            zone: left.zone.clone(),
        }
    }

    pub fn term(&self, expr: &Expr) -> FingerprintTerm {
        self.scopes().map(|scope| scope.text(expr).to_string()).collect()
    }

    pub fn sort_term(&self, sort: &SortExpr) -> FingerprintTerm {
        self.scopes().map(|scope| scope.sort_key(sort).to_string()).collect()
    }

    pub fn column(&self, index: usize) -> FingerprintTerm {
        self.branches.iter().filter_map(|columns| columns.get(index)).map(CanonicalText::to_string).collect()
    }

    fn scopes(&self) -> impl Iterator<Item = ColumnScope<'_>> {
        self.branches.iter().map(|columns| ColumnScope { schemas: &self.schemas, columns, zone: &self.zone })
    }

    fn merged_branches(&self) -> BTreeSet<Vec<CanonicalText>> {
        let width = self.branches.first().map_or(0, Vec::len);
        let merged =
            |index| CanonicalText::call("one_of", self.column(index).into_iter().map(CanonicalText::atom));
        [(0..width).map(merged).collect()].into()
    }

    /// The same rows with other columns.
    fn select(mut self, columns: impl Fn(&ColumnScope) -> Vec<CanonicalText>) -> Self {
        self.branches = self.scopes().map(|scope| columns(&scope)).collect();
        self
    }

    /// The same rows with more columns after their own.
    fn append(self, columns: impl Fn(&ColumnScope) -> Vec<CanonicalText>) -> Self {
        self.select(|scope| [scope.columns, &columns(scope)[..]].concat())
    }

    fn add_filter(&mut self, filter: impl Fn(&ColumnScope) -> CanonicalText) {
        let texts: Vec<String> = self.scopes().map(|scope| filter(&scope).to_string()).collect();
        self.filters.extend(texts);
    }
}

pub struct LineageTracer<'a> {
    /// Each table, and the name of the step that reads it less the word `source`.
    tables: Vec<(Arc<SourceTable>, String)>,
    settings: &'a Settings,
}

impl<'a> LineageTracer<'a> {
    pub fn new(steps: &[Step], settings: &'a Settings) -> Self {
        let mut tables = Vec::new();
        for step in steps {
            if let StepKind::Source(reading) = &step.kind {
                let name = step.name.strip_prefix("source ").unwrap_or(&step.name);
                tables.push((reading.table.clone(), identifier(name)));
            }
        }
        Self { tables, settings }
    }

    pub fn lineage(&self, plan: &LogicalPlan) -> Result<ColumnLineage> {
        let mut lineage = match plan {
            LogicalPlan::TableScan(scan) => self.scan(plan, scan)?,
            LogicalPlan::Values(values) => self.values(values),
            LogicalPlan::Projection(node) => self.lineage(&node.input)?.select(|row| row.texts(&node.expr)),
            LogicalPlan::Window(node) => {
                self.lineage(&node.input)?.append(|row| row.texts(&node.window_expr))
            }
            LogicalPlan::Filter(node) => self.filter(&node.input, &node.predicate)?,
            LogicalPlan::Aggregate(node) => self.aggregate(node)?,
            LogicalPlan::Join(node) => self.join(node)?,
            LogicalPlan::Union(node) => self.union(node)?,
            LogicalPlan::Unnest(node) => self.unnest(node)?,
            LogicalPlan::Extension(extension) => self.extension(plan, extension.node.as_any())?,
            _ => self.other(plan)?,
        };
        lineage.schemas = vec![plan.schema().clone()];
        Ok(lineage)
    }

    /// A lineage with no rows yet.
    fn empty(&self) -> ColumnLineage {
        ColumnLineage {
            schemas: Vec::new(),
            branches: BTreeSet::new(),
            tables: BTreeSet::new(),
            filters: BTreeSet::new(),
            zone: self.settings.zone.clone(),
        }
    }

    fn scan(&self, plan: &LogicalPlan, scan: &TableScan) -> Result<ColumnLineage> {
        let is_scanned =
            |table: &Arc<SourceTable>| std::ptr::addr_eq(Arc::as_ptr(table), Arc::as_ptr(&scan.source));
        let Some((table, name)) = self.tables.iter().find(|(table, _)| is_scanned(table)) else {
            return self.other(plan);
        };
        let read = table.source.schema();
        let mut source = self.empty();
        source.tables.insert(name.clone());
        source.schemas.push(Arc::new(DFSchema::try_from(read.clone())?));
        source
            .branches
            .insert(read.fields().iter().map(|field| CanonicalText::source_column(name, field)).collect());

        let mut columns = Vec::new();
        for column in scan.projection.clone().unwrap_or_else(|| (0..table.columns.len()).collect()) {
            columns.push(prepare(&table.columns[column], read.clone(), self.settings)?);
        }
        Ok(source.select(|row| row.texts(&columns)))
    }

    fn values(&self, node: &Values) -> ColumnLineage {
        let scope = ColumnScope { schemas: &[], columns: &[], zone: &self.settings.zone };
        let column = |index: usize| {
            CanonicalText::call("values", node.values.iter().map(|row| scope.text(&row[index])))
        };
        let mut lineage = self.empty();
        lineage.branches.insert((0..node.schema.fields().len()).map(column).collect());
        lineage
    }

    fn filter(&self, input: &LogicalPlan, predicate: &Expr) -> Result<ColumnLineage> {
        let mut lineage = self.lineage(input)?;
        for condition in split_conjunction(predicate) {
            lineage.add_filter(|row| row.text(condition));
        }
        Ok(lineage)
    }

    fn aggregate(&self, node: &Aggregate) -> Result<ColumnLineage> {
        let keys = grouping_set_to_exprlist(&node.group_expr)?;
        let has_sets = matches!(node.group_expr[..], [Expr::GroupingSet(_)]);
        let grouping =
            |row: &ColumnScope| CanonicalText::unordered_call("group_by", row.texts(&node.group_expr));
        let mut lineage = self.lineage(&node.input)?;
        lineage.add_filter(grouping);
        Ok(lineage.select(|row| {
            let mut columns: Vec<CanonicalText> = keys.iter().map(|key| row.text(key)).collect();
            if has_sets {
                columns.push(CanonicalText::call("grouping_id", [grouping(row)]));
            }
            for call in &node.aggr_expr {
                columns.push(CanonicalText::call("aggregate", [row.text(call), grouping(row)]));
            }
            columns
        }))
    }

    fn join(&self, node: &Join) -> Result<ColumnLineage> {
        let keys = node.on.iter().map(|(left, right)| left.clone().eq(right.clone()));
        let condition = conjunction(keys.chain(node.filter.clone())).unwrap_or(lit(true));
        let mut pairs = ColumnLineage::pairs(&self.lineage(&node.left)?, &self.lineage(&node.right)?);
        pairs.add_filter(|pair| CanonicalText::call(join_name(node.join_type), [pair.text(&condition)]));
        let left_width = node.left.schema().fields().len();
        Ok(pairs.select(|pair| {
            let (left, right) = pair.columns.split_at(left_width.min(pair.columns.len()));
            let mark = || [CanonicalText::call("has_match", [pair.text(&condition)])];
            match node.join_type {
                JoinType::LeftSemi | JoinType::LeftAnti => left.to_vec(),
                JoinType::RightSemi | JoinType::RightAnti => right.to_vec(),
                JoinType::LeftMark => [left, &mark()[..]].concat(),
                JoinType::RightMark => [right, &mark()[..]].concat(),
                JoinType::Inner | JoinType::Left | JoinType::Right | JoinType::Full => pair.columns.to_vec(),
            }
        }))
    }

    fn union(&self, node: &Union) -> Result<ColumnLineage> {
        let mut all = self.empty();
        for input in &node.inputs {
            let lineage = self.lineage(input)?;
            // A constant often tells the branches apart, so it matters which tables it stands for.
            let tables =
                CanonicalText::call("tables", lineage.tables.iter().cloned().map(CanonicalText::atom));
            for mut columns in lineage.branches {
                for (index, column) in columns.iter_mut().enumerate() {
                    if is_literal(input, index) {
                        *column = CanonicalText::call("tag", [column.clone(), tables.clone()]);
                    }
                }
                all.branches.insert(columns);
            }
            all.tables.extend(lineage.tables);
            all.filters.extend(lineage.filters);
        }
        Ok(all)
    }

    fn unnest(&self, node: &Unnest) -> Result<ColumnLineage> {
        let mut lineage = self.lineage(&node.input)?;
        let lists: Vec<usize> = node.list_type_columns.iter().map(|(column, _)| *column).collect();
        let element =
            |row: &ColumnScope, list: usize| CanonicalText::call("unnest", row.columns.get(list).cloned());
        for list in &lists {
            lineage.add_filter(|row| element(row, *list));
        }
        Ok(lineage.select(|row| {
            let column = |(index, text): (usize, &CanonicalText)| {
                if lists.contains(&index) { element(row, index) } else { text.clone() }
            };
            row.columns.iter().enumerate().map(column).collect()
        }))
    }

    fn extension(&self, plan: &LogicalPlan, node: &dyn std::any::Any) -> Result<ColumnLineage> {
        if let Some(window) = node.downcast_ref::<TimeWindowNode>() {
            return self.time_window(window);
        }
        if let Some(window) = node.downcast_ref::<PolicyWindowNode>() {
            return self.policy_window(window);
        }
        if let Some(as_of) = node.downcast_ref::<TemporalJoinNode>() {
            return self.join(&as_of.join);
        }
        if let Some(shared) = node.downcast_ref::<ComputedOnce>() {
            return self.lineage(&shared.plan);
        }
        if let Some(custom) = node.downcast_ref::<CustomNode>() {
            return self.custom(plan, custom);
        }
        self.other(plan)
    }

    fn time_window(&self, node: &TimeWindowNode) -> Result<ColumnLineage> {
        Ok(self.lineage(&node.input)?.append(|row| {
            let mut window = vec![CanonicalText::atom(node.kind.to_string())];
            window.push(row.text(&Expr::Column(node.time.clone())));
            window.extend(row.texts(&node.partition_by));
            ["window_start", "window_end", "window_time"]
                .map(|bound| CanonicalText::call(bound, window.clone()))
                .into()
        }))
    }

    fn policy_window(&self, node: &PolicyWindowNode) -> Result<ColumnLineage> {
        Ok(self.lineage(&node.input)?.append(|row| {
            let mut window =
                vec![CanonicalText::atom(node.policies.describe(|expr| row.text(expr).to_string()))];
            window.extend(row.texts(&node.partition_by));
            vec![CanonicalText::call("window_id", window)]
        }))
    }

    /// What the user's Rust code computes is unknown, so its columns go by their names.
    fn custom(&self, plan: &LogicalPlan, node: &CustomNode) -> Result<ColumnLineage> {
        let mut all = self.empty();
        for (index, input) in node.inputs.iter().enumerate() {
            let lineage = self.lineage(&input.plan)?;
            match node.spec.input_roles.get(index) {
                Some(role) => {
                    all.tables.extend(lineage.tables.iter().map(|table| format!("{table} as {role}")))
                }
                None => all.tables.extend(lineage.tables),
            }
            all.filters.extend(lineage.filters);
        }
        if let Some(name) = &node.spec.name {
            all.filters.insert(format!("step({})", identifier(name)));
        }
        all.branches.insert(by_their_names(plan));
        Ok(all)
    }

    /// A node with one input and as many columns, such as an alias or a sort, passes its columns on.
    fn other(&self, plan: &LogicalPlan) -> Result<ColumnLineage> {
        let inputs = plan.inputs();
        if let [input] = inputs[..]
            && input.schema().fields().len() == plan.schema().fields().len()
        {
            return self.lineage(input);
        }
        let mut all = self.empty();
        for input in inputs {
            let lineage = self.lineage(input)?;
            all.tables.extend(lineage.tables);
            all.filters.extend(lineage.filters);
        }
        all.branches.insert(by_their_names(plan));
        Ok(all)
    }
}

fn by_their_names(plan: &LogicalPlan) -> Vec<CanonicalText> {
    plan.schema().fields().iter().map(|field| CanonicalText::atom(identifier(field.name()))).collect()
}

fn join_name(kind: JoinType) -> &'static str {
    match kind {
        JoinType::Inner => "join",
        JoinType::Left => "left_join",
        JoinType::Right => "right_join",
        JoinType::Full => "full_join",
        JoinType::LeftSemi | JoinType::RightSemi => "semi_join",
        JoinType::LeftAnti | JoinType::RightAnti => "anti_join",
        JoinType::LeftMark | JoinType::RightMark => "mark_join",
    }
}

/// Whether a projection gives this column of the plan as a literal.
fn is_literal(plan: &LogicalPlan, column: usize) -> bool {
    match plan {
        LogicalPlan::SubqueryAlias(alias) => is_literal(&alias.input, column),
        LogicalPlan::Projection(node) => match node.expr.get(column).cloned().map(Expr::unalias) {
            Some(Expr::Literal(..)) => true,
            Some(Expr::Column(name)) => {
                let index = node.input.schema().maybe_index_of_column(&name);
                index.is_some_and(|index| is_literal(&node.input, index))
            }
            _ => false,
        },
        _ => false,
    }
}
