//! Tables with keys, and their aggregates and Top-N over the whole input.

use datafusion::common::Column;
use datafusion::common::tree_node::{Transformed, TreeNode, TreeNodeRecursion};
use datafusion::functions_window::row_number::row_number;
use datafusion::logical_expr::utils::find_aggregate_exprs;
use datafusion::logical_expr::{Expr, ExprFunctionExt, SortExpr, lit};

use super::expr::{col, output_name};
use super::table::Table;
use super::user_data::check_distinct_names;
use crate::{Error, Result};

/// A table whose rows are grouped by some of their columns. [`Table::key_by`] creates one.
#[derive(Clone, Debug)]
#[must_use]
pub struct KeyedTable(pub(super) Result<TableWithKeys>);

/// The content of a valid [`KeyedTable`].
#[derive(Clone, Debug)]
pub(super) struct TableWithKeys {
    pub table: Table,
    /// The names of the key columns.
    pub keys: Vec<String>,
}

/// The column that `top_n` adds.
const RANK: &str = "rank";

impl Table {
    /// Groups the rows by these keys. A computed key is added as a column, as by [`Self::with_column`].
    pub fn key_by(self, keys: impl IntoIterator<Item = Expr>) -> KeyedTable {
        let unkeyed = TableWithKeys { table: self, keys: Vec::new() };
        KeyedTable(keys.into_iter().try_fold(unkeyed, TableWithKeys::add_key))
    }

    /// Computes one row of aggregates over all the rows. See [`KeyedTable::aggregate`].
    pub fn aggregate(self, aggregates: impl IntoIterator<Item = Expr>) -> Result<Self> {
        self.key_by([]).aggregate(aggregates)
    }
}

impl KeyedTable {
    /// Computes one row for each key. It has the key columns, followed by `aggregates`, which are expressions over
    /// aggregate functions.
    ///
    /// In streaming mode the result is a changelog that is updated as rows arrive. In batch mode it has only the
    /// final rows.
    pub fn aggregate(self, aggregates: impl IntoIterator<Item = Expr>) -> Result<Table> {
        self.0?.aggregate(aggregates)
    }

    /// Keeps the first `n` rows of each key in this order, and adds a column `rank` that counts from 1. In streaming
    /// mode the result is a changelog.
    pub fn top_n(self, n: usize, order: impl IntoIterator<Item = SortExpr>) -> Result<Table> {
        self.0?.top_n(n, order)
    }
}

impl TableWithKeys {
    fn add_key(mut self, key: Expr) -> Result<Self> {
        let name = output_name(&key);
        self.keys.push(name.clone());
        check_distinct_names(self.keys.iter().map(String::as_str))?;
        if key == col(&name) {
            // Fails if there is no such column.
            self.table.bind(key)?;
        } else {
            self.table = self.table.with_column(&name, key)?;
        }
        Ok(self)
    }

    /// The key columns, as bound expressions.
    pub fn key_exprs(&self) -> Result<Vec<Expr>> {
        self.keys.iter().map(|key| self.table.bind(col(key))).collect()
    }

    /// Plans an aggregation of the aggregate calls in `outputs`, then a projection that computes `outputs` from them.
    pub fn aggregate(self, outputs: impl IntoIterator<Item = Expr>) -> Result<Table> {
        let keys = self.key_exprs()?;
        let outputs: Vec<Expr> = outputs.into_iter().collect();
        let output_names: Vec<String> = outputs.iter().map(output_name).collect();
        check_distinct_names(self.keys.iter().chain(&output_names).map(String::as_str))?;
        let outputs = outputs
            .into_iter()
            .map(|output| self.table.bind(output.unalias()))
            .collect::<Result<Vec<_>>>()?;
        let calls = find_aggregate_exprs(&outputs);
        if keys.is_empty() && calls.is_empty() {
            return Err(Error::invalid("there is no key and no aggregate"));
        }

        let named_calls = with_distinct_names(&calls);
        let replace_call_with_column = |expr: Expr| {
            if let Some(index) = calls.iter().position(|call| *call == expr) {
                let column = Column::from_name(named_calls[index].schema_name().to_string());
                return Ok(Transformed::new(Expr::Column(column), true, TreeNodeRecursion::Jump));
            }
            if let Expr::Column(column) = &expr
                && !keys.contains(&expr)
            {
                let message = format!("the column '{}' is neither a key nor in an aggregate", column.name);
                return Err(Error::invalid(message).into());
            }
            Ok(Transformed::no(expr))
        };
        let mut projection = keys.clone();
        for (output, name) in outputs.into_iter().zip(output_names) {
            projection.push(output.transform_down(replace_call_with_column)?.data.alias(name));
        }
        self.table.add_step(|plan| plan.aggregate(keys, named_calls)?.project(projection))
    }

    /// Plans a filter on `ROW_NUMBER()`, which is how SQL writes a Top-N.
    pub fn top_n(self, n: usize, order: impl IntoIterator<Item = SortExpr>) -> Result<Table> {
        let keys = self.key_exprs()?;
        let order = self.table.bind_order(order)?;
        if n == 0 || order.is_empty() {
            return Err(Error::invalid("top_n needs an order and at least one row"));
        }
        if self.table.has_column(RANK) {
            let error = Error::invalid(format!("top_n adds a column '{RANK}', and the table has one"));
            return Err(error.help("drop or rename it"));
        }
        let rank = row_number().partition_by(keys).order_by(order).build()?.alias(RANK);
        let max_rank = lit(i64::try_from(n).unwrap_or(i64::MAX));
        self.table.add_step(|plan| plan.window([rank])?.filter(col(RANK).lt_eq(max_rank)))
    }
}

/// Numbers each aggregate call that has the same name as an earlier one. DataFusion names a call without its parentheses
/// and casts, so different calls may share a name.
fn with_distinct_names(calls: &[Expr]) -> Vec<Expr> {
    let names: Vec<String> = calls.iter().map(|call| call.schema_name().to_string()).collect();
    let mut named_calls = calls.to_vec();
    for (index, name) in names.iter().enumerate() {
        if names[..index].contains(name) {
            named_calls[index] = calls[index].clone().alias(format!("{name} #{index}"));
        }
    }
    named_calls
}
