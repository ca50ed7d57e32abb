//! Joins of two keyed tables, either over all their rows or within each window.

use std::sync::Arc;

use arrow::datatypes::{Field, Schema, SchemaRef};
use datafusion::common::{JoinType, NullEquality, ScalarValue};
use datafusion::functions::core::expr_fn::coalesce;
use datafusion::logical_expr::{Expr, LogicalPlan, LogicalPlanBuilder, lit};
use datafusion::physical_expr::expressions::Column;

use super::expr::col;
use super::keyed::{KeyedTable, TableWithKeys};
use super::map_windows::PerMicroBatchOperator;
use super::table::Table;
use super::window_definition::WindowDefinition;
use super::windowed::{WindowedTable, assign_windows, is_window_column, timed_by_window_time};
use crate::operator::join::window::WindowJoin;
use crate::operator::project::PhysicalExprRef;
use crate::plan::Routing;
use crate::plan::logical::custom::{CustomInput, CustomOperatorSpec};
use crate::plan::logical::policy::WINDOW_ID;
use crate::{Error, Result};

/// The column that tells the two sides apart while they share a policy window.
const IS_LEFT: &str = "__is_left";
/// The right side's `window_id` in the output of a join of policy windows.
const RIGHT_WINDOW_ID: &str = "__firing";

impl KeyedTable {
    /// Joins the rows whose keys are equal. A null key matches nothing.
    ///
    /// The result has this table's columns, followed by the other table's. Keys with the same name become one
    /// column. Any other column of the other table whose name is taken gets the suffix `_right`. `kind` is `Inner`,
    /// `Left`, `Right`, `Full`, `LeftSemi` or `LeftAnti`.
    ///
    /// The join is planned like the same `JOIN` in SQL. So the results of windows that are keyed by `window_start`
    /// and `window_end` are joined window by window, and other streams keep their rows forever.
    pub fn join(self, other: Self, kind: JoinType) -> Result<Table> {
        join_on_keys(self.0?, other.0?, kind, None)
    }

    /// Like [`join`](Self::join), but only for the pairs that satisfy `condition`. The condition refers to the other
    /// table's columns by their names in the result. Bounds between the two event times make it an interval join.
    pub fn join_where(self, other: Self, kind: JoinType, condition: Expr) -> Result<Table> {
        join_on_keys(self.0?, other.0?, kind, Some(condition))
    }
}

impl WindowedTable {
    /// Joins the rows that have equal keys and are in the same window. The columns are as in [`KeyedTable::join`].
    /// The window applies to both tables, and a policy window counts their rows together.
    ///
    /// ```
    /// use sakia::prelude::*;
    ///
    /// let job = Job::new();
    /// let flights = job.read(Parquet::at("testdata/flights"))?.event_time("departure", minutes(10))?;
    /// let weather = job.read(Parquet::at("testdata/weather"))?.event_time("observed", minutes(10))?;
    /// let with_weather = flights
    ///     .key_by([col("origin")])
    ///     .window(Window::tumbling(hours(1)))
    ///     .join(weather.key_by([col("origin")]), JoinType::Left)?
    ///     .collect()?;
    /// job.run()?;
    /// assert_eq!(with_weather.len(), 27_004);
    /// # Ok::<(), sakia::Error>(())
    /// ```
    pub fn join(self, other: KeyedTable, kind: JoinType) -> Result<Table> {
        let left = self.input.0?;
        let right = other.0?;
        let window = self.window.definition()?;
        validate_join(&left, &right, kind)?;
        let step_inputs = vec![left.table.plan().clone(), right.table.plan().clone()];
        let assign = |rows| assign_windows(rows, &window, self.has_window_time);
        let joined = match window {
            WindowDefinition::Time(_) => join_on_keys(assign(left)?, assign(right)?, kind, None)?,
            WindowDefinition::Policy(_) => join_policy_windows(left, right, kind, assign)?,
        };
        Ok(timed_by_window_time(joined).with_step_inputs(step_inputs))
    }
}

fn validate_join(left: &TableWithKeys, right: &TableWithKeys, kind: JoinType) -> Result<()> {
    use JoinType::{Full, Inner, Left, LeftAnti, LeftSemi, Right};
    left.table.job().check_same(right.table.job())?;
    if !matches!(kind, Inner | Left | Right | Full | LeftSemi | LeftAnti) {
        return Err(Error::unsupported(format!("a {kind} join")));
    }
    let left_count = left.keys.len();
    let right_count = right.keys.len();
    if left_count != right_count {
        let message = format!("one side of the join has {left_count} keys, and the other {right_count}");
        return Err(Error::invalid(message));
    }
    Ok(())
}

fn has_right_columns(kind: JoinType) -> bool {
    !matches!(kind, JoinType::LeftSemi | JoinType::LeftAnti)
}

/// How the columns of a join are named.
struct JoinColumns {
    /// The right side, with its columns renamed so that none has the name of a left column.
    renamed_right: TableWithKeys,
    /// The columns of the result, as expressions over the left side and `renamed_right`.
    projection: Vec<Expr>,
}

impl JoinColumns {
    fn new(left: &TableWithKeys, right: &TableWithKeys, kind: JoinType) -> Result<Self> {
        let renamed = |name: &str| {
            let mut candidate = name.to_owned();
            while left.table.has_column(&candidate)
                || (candidate != name && right.table.has_column(&candidate))
            {
                candidate.push_str("_right");
            }
            candidate
        };
        let is_shared_key = |name: &str| {
            left.keys
                .iter()
                .zip(&right.keys)
                .any(|(left_key, right_key)| left_key == name && right_key == name)
        };
        let mut projection = Vec::new();
        for name in left.table.column_names() {
            projection.push(match kind {
                JoinType::Right if is_shared_key(name) => col(renamed(name)).alias(name),
                JoinType::Full if is_shared_key(name) => {
                    coalesce(vec![col(name), col(renamed(name))]).alias(name)
                }
                _ => col(name),
            });
        }
        if has_right_columns(kind) {
            let right_names = right.table.column_names().filter(|name| !is_shared_key(name));
            projection.extend(right_names.map(|name| col(renamed(name))));
        }
        let renaming = right.table.column_names().map(|name| col(name).alias(renamed(name)));
        let renamed_right = TableWithKeys {
            table: right.table.clone().select(renaming)?,
            keys: right.keys.iter().map(|key| renamed(key)).collect(),
        };
        Ok(Self { renamed_right, projection })
    }
}

/// Plans an ordinary join on equal keys and an optional further condition.
fn join_on_keys(
    left: TableWithKeys,
    right: TableWithKeys,
    kind: JoinType,
    condition: Option<Expr>,
) -> Result<Table> {
    validate_join(&left, &right, kind)?;
    let step_inputs = vec![left.table.plan().clone(), right.table.plan().clone()];
    let JoinColumns { renamed_right: right, projection } = JoinColumns::new(&left, &right, kind)?;
    let mut terms: Vec<Expr> = left
        .keys
        .iter()
        .zip(&right.keys)
        .map(|(left_key, right_key)| col(left_key).eq(col(right_key)))
        .collect();
    if let Some(condition) = condition {
        terms.push(condition);
    }
    // The cross join is only the scope in which the condition is bound.
    let both_sides = left.table.clone().add_step(|plan| plan.cross_join(right.table.plan().clone()))?;
    let condition = both_sides.bind_condition(terms.into_iter().reduce(Expr::and).unwrap_or(lit(true)))?;
    let joined = left.table.add_step(|plan| plan.join_on(right.table.plan().clone(), kind, [condition]))?;
    Ok(joined.select(projection)?.with_step_inputs(step_inputs))
}

/// Unions both sides, passes them through one policy window with `assign_windows`, separates them again, and joins them
/// within each firing.
fn join_policy_windows(
    mut left: TableWithKeys,
    mut right: TableWithKeys,
    kind: JoinType,
    assign_windows: impl FnOnce(TableWithKeys) -> Result<TableWithKeys>,
) -> Result<Table> {
    left.table = left.table.drop_columns_where(is_window_column)?;
    right.table = right.table.drop_columns_where(is_window_column)?;
    let JoinColumns { renamed_right, mut projection } = JoinColumns::new(&left, &right, kind)?;
    let left_schema = left.table.schema()?;
    let right_schema = renamed_right.table.schema()?;
    let fired = assign_windows(union_sides(&left, &right, &left_schema, &right_schema)?)?;

    // Each input of the join has the keys, then `window_id`, then the columns of its side.
    let select_side = |is_left: bool, schema: &Schema| {
        let names = fired.keys.iter().chain(schema.fields().iter().map(|field| field.name()));
        fired.table.clone().filter(col(IS_LEFT).eq(lit(is_left)))?.select_by_name(names)
    };
    let left_input = select_side(true, &left_schema)?;
    let right_input = select_side(false, &right_schema)?;
    let window_id_column = fired.keys.len() - 1;
    let join = firing_join(left_input.schema()?, right_input.schema()?, window_id_column, kind)?;

    let mut spec = CustomOperatorSpec::new("firing join", join.schema.clone(), move |_| {
        Ok(PerMicroBatchOperator::new(2, join.clone()))
    });
    spec.detail = format!("{kind} on [{}]", left.keys.join(", "));
    let by_window_id = |plan: &LogicalPlan| CustomInput {
        plan: plan.clone(),
        routing: Routing::Key(vec![window_id_column]),
    };
    let joined = spec.into_plan(vec![by_window_id(left_input.plan()), by_window_id(right_input.plan())])?;

    let window_id = if has_right_columns(kind) {
        coalesce(vec![col(WINDOW_ID), col(RIGHT_WINDOW_ID)])
    } else {
        col(WINDOW_ID)
    };
    projection.insert(left_schema.fields().len(), window_id.alias(WINDOW_ID));
    left.table.add_step(|_| Ok::<_, Error>(LogicalPlanBuilder::from(joined)))?.select(projection)
}

/// The rows of both sides in one table. Its columns are [`IS_LEFT`], the keys, those of `left_schema`, and those of
/// `renamed_right_schema`. A row has nulls in the columns of the other side.
///
/// The exception is a column that both sides have with the same name and type. Policies refer to it by that name, so
/// the left column holds the values of both sides.
fn union_sides(
    left: &TableWithKeys,
    right: &TableWithKeys,
    left_schema: &Schema,
    renamed_right_schema: &Schema,
) -> Result<TableWithKeys> {
    let right_schema = right.table.schema()?;
    let keys: Vec<String> = (0..left.keys.len()).map(|index| format!("__key_{index}")).collect();
    let null_of = |field: &Field| Ok::<_, Error>(lit(ScalarValue::try_from(field.data_type())?));

    let mut from_left = vec![lit(true).alias(IS_LEFT)];
    let mut from_right = vec![lit(false).alias(IS_LEFT)];
    for (index, key) in keys.iter().enumerate() {
        from_left.push(col(&left.keys[index]).alias(key));
        from_right.push(col(&right.keys[index]).alias(key));
    }
    for field in left_schema.fields() {
        let name = field.name();
        let is_on_both_sides = right_schema.fields().iter().any(|right_field| right_field == field);
        let right_value = if is_on_both_sides { col(name) } else { null_of(field)? };
        from_left.push(col(name).alias(name));
        from_right.push(right_value.alias(name));
    }
    for (field, original_name) in renamed_right_schema.fields().iter().zip(right.table.column_names()) {
        from_left.push(null_of(field)?.alias(field.name()));
        from_right.push(col(original_name).alias(field.name()));
    }
    let table = left.table.clone().select(from_left)?.union(right.table.clone().select(from_right)?)?;
    Ok(TableWithKeys { table, keys })
}

/// The hash join of two inputs on all their columns up to and including `window_id_column`. Its output has the columns
/// of each side from there on, with the right side's `window_id` renamed to [`RIGHT_WINDOW_ID`].
fn firing_join(
    left: SchemaRef,
    right: SchemaRef,
    window_id_column: usize,
    kind: JoinType,
) -> Result<WindowJoin> {
    let left_width = left.fields().len();
    let mut fields = left.fields()[window_id_column..].to_vec();
    let mut projection: Vec<usize> = (window_id_column..left_width).collect();
    if has_right_columns(kind) {
        fields.push(Arc::new(right.field(window_id_column).clone().with_name(RIGHT_WINDOW_ID)));
        fields.extend_from_slice(&right.fields()[window_id_column + 1..]);
        projection.extend(left_width + window_id_column..left_width + right.fields().len());
    }
    let key = |index: usize| Arc::new(Column::new(left.field(index).name(), index)) as PhysicalExprRef;
    let join = WindowJoin {
        on: (0..=window_id_column).map(|index| (key(index), key(index))).collect(),
        input_schemas: [left, right],
        join_type: kind,
        null_equality: NullEquality::NullEqualsNothing,
        filter: None,
        projection,
        schema: Arc::new(Schema::new(fields)),
        context: Arc::default(),
    };
    // Planning it on empty inputs reports any error before the job starts.
    join.plan(&[Vec::new(), Vec::new()])?;
    Ok(join)
}
