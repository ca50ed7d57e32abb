//! A table with keys, and its aggregates and ranks over the whole input.

use datafusion::common::Column;
use datafusion::common::tree_node::{Transformed, TreeNode, TreeNodeRecursion};
use datafusion::functions_window::row_number::row_number;
use datafusion::logical_expr::utils::find_aggregate_exprs;
use datafusion::logical_expr::{Expr, ExprFunctionExt, SortExpr, lit};

use super::expr::{col, name_of};
use super::foreign::check_distinct;
use super::{Table, Window, WindowedTable};
use crate::{Error, Result};

/// A table whose rows belong together by some of their columns.
#[derive(Clone, Debug)]
#[must_use]
pub struct KeyedTable(pub(super) Result<Keyed>);

#[derive(Clone, Debug)]
pub(super) struct Keyed {
    pub table: Table,
    /// Names of its columns.
    pub keys: Vec<String>,
}

/// The column that `top_n` adds.
const RANK: &str = "rank";

impl Table {
    /// Groups the rows by these keys. One that is computed becomes a column, as in [`Self::with_column`].
    pub fn key_by(self, keys: impl IntoIterator<Item = Expr>) -> KeyedTable {
        let keyed = keys.into_iter().try_fold(
            Keyed { table: self, keys: Vec::new() },
            |Keyed { table, mut keys }, key| {
                let name = name_of(&key);
                let table = if key == col(&name) {
                    table.bind(key).map(|_| table)
                } else {
                    table.with_column(&name, key)
                };
                keys.push(name);
                check_distinct(keys.iter().map(String::as_str))?;
                Ok(Keyed { table: table?, keys })
            },
        );
        KeyedTable(keyed)
    }

    /// Windows over all rows, with no key.
    pub fn window(self, window: Window) -> WindowedTable {
        self.key_by([]).window(window)
    }

    /// One row of aggregates over all rows. See [`KeyedTable::aggregate`].
    pub fn aggregate(self, aggregates: impl IntoIterator<Item = Expr>) -> Result<Self> {
        self.key_by([]).aggregate(aggregates)
    }
}

impl KeyedTable {
    /// Gathers each key's rows into windows.
    pub fn window(self, window: Window) -> WindowedTable {
        WindowedTable::new(self, window)
    }

    /// One row for each key: the keys, then these expressions over aggregates. In streaming mode the result
    /// is a changelog that follows the input, and in batch mode it is the final rows.
    pub fn aggregate(self, aggregates: impl IntoIterator<Item = Expr>) -> Result<Table> {
        self.0?.aggregate(aggregates)
    }

    /// Each key's first `n` rows in this order, with a column `rank` that counts from 1. In streaming mode
    /// the result is a changelog.
    pub fn top_n(self, n: usize, order: impl IntoIterator<Item = SortExpr>) -> Result<Table> {
        self.0?.top_n(n, order)
    }
}

impl Keyed {
    pub fn key_exprs(&self) -> Result<Vec<Expr>> {
        self.keys.iter().map(|key| self.table.bind(col(key))).collect()
    }

    pub fn aggregate(self, results: impl IntoIterator<Item = Expr>) -> Result<Table> {
        let (keys, Self { table, keys: mut names }) = (self.key_exprs()?, self);
        let results: Vec<Expr> = results.into_iter().collect();
        names.extend(results.iter().map(name_of));
        check_distinct(names.iter().map(String::as_str))?;
        let results =
            results.into_iter().map(|result| table.bind(result.unalias())).collect::<Result<Vec<_>>>()?;
        let calls = find_aggregate_exprs(&results);
        if keys.is_empty() && calls.is_empty() {
            return Err(Error::invalid("there is no key and no aggregate"));
        }
        let named_calls = with_distinct_names(&calls);
        let over_groups = |expr: Expr| match &expr {
            _ if let Some(position) = calls.iter().position(|call| *call == expr) => {
                let result = Expr::Column(Column::from_name(named_calls[position].schema_name().to_string()));
                Ok(Transformed::new(result, true, TreeNodeRecursion::Jump))
            }
            Expr::Column(column) if !keys.contains(&expr) => Err(Error::invalid(format!(
                "the column '{}' is neither a key nor in an aggregate",
                column.name
            ))
            .into()),
            _ => Ok(Transformed::no(expr)),
        };
        let mut columns = keys.clone();
        for (result, name) in results.into_iter().zip(&names[keys.len()..]) {
            columns.push(result.transform_down(over_groups)?.data.alias(name));
        }
        table.then(|plan| plan.aggregate(keys, named_calls)?.project(columns))
    }

    pub fn top_n(self, n: usize, order: impl IntoIterator<Item = SortExpr>) -> Result<Table> {
        let (keys, order) = (self.key_exprs()?, self.table.order(order)?);
        if n == 0 || order.is_empty() {
            return Err(Error::invalid("top_n needs an order and at least one row"));
        }
        if self.table.has(RANK) {
            let error = Error::invalid(format!("top_n adds a column '{RANK}', and the table has one"));
            return Err(error.help("drop or rename it"));
        }
        let rank = row_number().partition_by(keys).order_by(order).build()?.alias(RANK);
        let last = lit(i64::try_from(n).unwrap_or(i64::MAX));
        self.table.then(|plan| plan.window([rank])?.filter(col(RANK).lt_eq(last)))
    }
}

/// DataFusion names a call without its parentheses and casts, so different calls may share a name. All but the first
/// of those get a number.
fn with_distinct_names(calls: &[Expr]) -> Vec<Expr> {
    let names: Vec<String> = calls.iter().map(|call| call.schema_name().to_string()).collect();
    let mut named = calls.to_vec();
    for (position, name) in names.iter().enumerate() {
        if names[..position].contains(name) {
            named[position] = calls[position].clone().alias(format!("{name} #{position}"));
        }
    }
    named
}
