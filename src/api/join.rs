//! Joins of two keyed tables: over all their rows, or within each window.

use std::sync::Arc;

use arrow::datatypes::Schema;
use datafusion::common::{JoinType, NullEquality, ScalarValue};
use datafusion::functions::core::expr_fn::coalesce;
use datafusion::logical_expr::{Expr, LogicalPlanBuilder, lit};
use datafusion::physical_expr::expressions::Column;

use super::expr::col;
use super::keyed::Keyed;
use super::step::EachMicroBatch;
use super::window::Shape;
use super::windowed::{WINDOW_COLUMNS, closed, labelled};
use super::{KeyedTable, Table, WindowedTable};
use crate::operator::join::window::WindowJoin;
use crate::operator::project::PhysicalExprRef;
use crate::plan::Routing;
use crate::plan::logical::custom::{CustomInput, CustomOperatorSpec};
use crate::plan::logical::policy::WINDOW_ID;
use crate::{Error, Result};

impl KeyedTable {
    /// Pairs the rows whose keys are equal. A null key equals nothing.
    ///
    /// The result has this table's columns, then the other's. Keys of one name become one column, and any
    /// other name that is taken gets `_right` after it. `kind` is `Inner`, `Left`, `Right`, `Full`,
    /// `LeftSemi` or `LeftAnti`.
    ///
    /// It is planned as the same `JOIN` in SQL is. So results of windows that are keyed by `window_start` and
    /// `window_end` are joined window by window, and other streams keep their rows for ever.
    pub fn join(self, other: Self, kind: JoinType) -> Result<Table> {
        join(self.0?, other.0?, kind, None)
    }

    /// A [`join`](Self::join) of only the pairs that meet `condition`, in which the other table's columns have
    /// their names in the result. Bounds between the two event times make it an interval join.
    pub fn join_where(self, other: Self, kind: JoinType, condition: Expr) -> Result<Table> {
        join(self.0?, other.0?, kind, Some(condition))
    }
}

impl WindowedTable {
    /// Pairs the rows that have equal keys and share a window, with columns as in [`KeyedTable::join`]. The
    /// window is put on both tables, and a policy window counts their rows together.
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
        let (left, right, shape) = (self.input.0?, other.0?, self.window.shape()?);
        let inputs = vec![left.table.plan().clone(), right.table.plan().clone()];
        let joined = match &shape {
            Shape::Time(_) => {
                check(&left, &right, kind)?;
                join(
                    labelled(left, &shape, self.shows_time)?,
                    labelled(right, &shape, self.shows_time)?,
                    kind,
                    None,
                )
            }
            Shape::Policy(_) => join_firings(left, right, kind, &shape, self.shows_time),
        };
        Ok(closed(joined?).made_from(inputs))
    }
}

fn check(left: &Keyed, right: &Keyed, kind: JoinType) -> Result<()> {
    use JoinType::{Full, Inner, Left, LeftAnti, LeftSemi, Right};
    left.table.job().check_same(right.table.job())?;
    if !matches!(kind, Inner | Left | Right | Full | LeftSemi | LeftAnti) {
        return Err(Error::unsupported(format!("a {kind} join")));
    }
    match (left.keys.len(), right.keys.len()) {
        (own, others) if own == others => Ok(()),
        (own, others) => {
            Err(Error::invalid(format!("one side of the join has {own} keys, and the other {others}")))
        }
    }
}

fn keeps_right(kind: JoinType) -> bool {
    !matches!(kind, JoinType::LeftSemi | JoinType::LeftAnti)
}

/// The right side with names that the left lacks, and the columns of the result over both sides.
fn apart(left: &Keyed, right: Keyed, kind: JoinType) -> Result<(Keyed, Vec<Expr>)> {
    let renamed = |name: &str| {
        let mut free = name.to_owned();
        while left.table.has(&free) || free != name && right.table.has(&free) {
            free.push_str("_right");
        }
        free
    };
    let is_shared =
        |name: &str| left.keys.iter().zip(&right.keys).any(|(own, other)| own == name && other == name);
    let own = left.table.names().map(|name| match kind {
        JoinType::Right if is_shared(name) => col(renamed(name)).alias(name),
        JoinType::Full if is_shared(name) => coalesce(vec![col(name), col(renamed(name))]).alias(name),
        _ => col(name),
    });
    let others = right.table.names().filter(|name| keeps_right(kind) && !is_shared(name));
    let columns = own.chain(others.map(|name| col(renamed(name)))).collect();
    let table = right.table.clone().select(right.table.names().map(|name| col(name).alias(renamed(name))))?;
    Ok((Keyed { table, keys: right.keys.iter().map(|key| renamed(key)).collect() }, columns))
}

fn join(left: Keyed, right: Keyed, kind: JoinType, condition: Option<Expr>) -> Result<Table> {
    check(&left, &right, kind)?;
    let inputs = vec![left.table.plan().clone(), right.table.plan().clone()];
    let (right, columns) = apart(&left, right, kind)?;
    let both = left.table.clone().then(|plan| plan.cross_join(right.table.plan().clone()))?;
    let equal = left.keys.iter().zip(&right.keys).map(|(own, other)| col(own).eq(col(other)));
    let condition = both.condition(equal.chain(condition).reduce(Expr::and).unwrap_or(lit(true)))?;
    let joined = left.table.then(|plan| plan.join_on(right.table.plan().clone(), kind, [condition]))?;
    Ok(joined.select(columns)?.made_from(inputs))
}

/// Puts the rows of both sides through one policy window, and joins them firing by firing.
fn join_firings(left: Keyed, right: Keyed, kind: JoinType, shape: &Shape, shows_time: bool) -> Result<Table> {
    const IS_LEFT: &str = "__is_left";
    check(&left, &right, kind)?;
    let bare = |side: Keyed| {
        Ok::<_, Error>(Keyed { table: side.table.without(|name| WINDOW_COLUMNS.contains(&name))?, ..side })
    };
    let (left, right) = (bare(left)?, bare(right)?);
    let (others, mut columns) = apart(&left, right.clone(), kind)?;
    let sides = [left.table.schema()?, others.table.schema()?];
    let unrenamed = right.table.schema()?;
    let keys: Vec<String> = (0..left.keys.len()).map(|key| format!("__key_{key}")).collect();

    // Policies read a column that both sides have under its own name, so it holds the values of both.
    let padded = |side: &Keyed, is_left: bool| {
        let mut all = vec![lit(is_left).alias(IS_LEFT)];
        all.extend(side.keys.iter().zip(&keys).map(|(own, key)| col(own).alias(key)));
        let own = sides[0].fields().iter().map(|field| {
            let is_alike = unrenamed.fields().iter().any(|other| other == field);
            (field, (is_left || is_alike).then_some(field.name().as_str()))
        });
        let other = sides[1].fields().iter().zip(right.table.names());
        for (field, source) in own.chain(other.map(|(field, name)| (field, (!is_left).then_some(name)))) {
            all.push(source.map_or(lit(ScalarValue::try_from(field.data_type())?), col).alias(field.name()));
        }
        side.table.clone().select(all)
    };
    let table = padded(&left, true)?.union(padded(&right, false)?)?;
    let fired = labelled(Keyed { table, keys }, shape, shows_time)?;

    // Each input is the keys and the firing, then its own columns.
    let input = |side: usize| {
        let names = fired.keys.iter().chain(sides[side].fields().iter().map(|field| field.name()));
        let rows = fired.table.clone().filter(col(IS_LEFT).eq(lit(side == 0)))?.pick(names)?;
        Ok::<_, Error>((rows.schema()?, rows.plan().clone()))
    };
    let ((own, left_rows), (other, right_rows), width) = (input(0)?, input(1)?, fired.keys.len());
    let key = |key: usize| Arc::new(Column::new(own.field(key).name(), key)) as PhysicalExprRef;
    let mut fields = own.fields()[width - 1..].to_vec();
    let mut picked: Vec<usize> = (width - 1..own.fields().len()).collect();
    let mut firing = col(WINDOW_ID);
    if keeps_right(kind) {
        fields.push(Arc::new(other.field(width - 1).clone().with_name("__firing")));
        fields.extend_from_slice(&other.fields()[width..]);
        picked.extend((width - 1..other.fields().len()).map(|column| own.fields().len() + column));
        firing = coalesce(vec![firing, col("__firing")]);
    }
    let join = WindowJoin {
        on: (0..width).map(|at| (key(at), key(at))).collect(),
        input_schemas: [own, other],
        join_type: kind,
        null_equality: NullEquality::NullEqualsNothing,
        filter: None,
        projection: picked,
        schema: Arc::new(Schema::new(fields)),
        context: Arc::default(),
    };
    join.plan(&[Vec::new(), Vec::new()])?;
    let step = CustomOperatorSpec::new("firing join", join.schema.clone(), move |_| {
        Ok(EachMicroBatch::new(2, join.clone()))
    });
    let inputs =
        [left_rows, right_rows].map(|plan| CustomInput { plan, routing: Routing::Key(vec![width - 1]) });
    let step = CustomOperatorSpec { detail: format!("{kind} on [{}]", left.keys.join(", ")), ..step }
        .into_plan(inputs.into())?;
    columns.insert(sides[0].fields().len(), firing.alias(WINDOW_ID));
    left.table.then(|_| Ok::<_, Error>(LogicalPlanBuilder::from(step)))?.select(columns)
}
