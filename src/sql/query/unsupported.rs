//! Rejects the syntax that `sqlparser` accepts, but that DataFusion's planner would ignore or plan as
//! something else.

use datafusion::sql::sqlparser::ast::{
    Distinct, Expr, FunctionArguments, GroupByExpr, Query, Select, SetExpr, Spanned, TableFactor,
    TableVersion,
};

use super::table_function::is_table_function;
use crate::Error;
use crate::sql::ast::{calls_one_of, uppercase_name};
use crate::sql::error::{SqlError, SqlResult};
use crate::sql::syntax::{PARTITION_BY_CALL, TABLE_CALL};

/// Fails if `is_present`, naming the construct by its `keywords`.
fn reject_if(is_present: bool, keywords: &str) -> SqlResult<()> {
    if is_present { Err(SqlError::unsupported(keywords)) } else { Ok(()) }
}

/// Checks the clauses that belong to a query as a whole, and the kind of its body.
pub fn check_query(query: &Query) -> SqlResult<()> {
    reject_if(query.with.as_ref().is_some_and(|with| with.recursive), "WITH RECURSIVE")?;
    reject_if(query.fetch.as_ref().is_some_and(|fetch| fetch.with_ties), "WITH TIES")?;
    reject_if(query.fetch.as_ref().is_some_and(|fetch| fetch.percent), "PERCENT")?;
    reject_if(!query.locks.is_empty(), "FOR UPDATE")?;
    reject_if(query.for_clause.is_some(), "FOR XML")?;
    reject_if(query.settings.is_some(), "SETTINGS")?;
    reject_if(query.format_clause.is_some(), "FORMAT")?;
    check_query_body(&query.body)
}

fn check_query_body(body: &SetExpr) -> SqlResult<()> {
    match body {
        SetExpr::Select(_) | SetExpr::Query(_) | SetExpr::Values(_) => Ok(()),
        SetExpr::SetOperation { left, right, .. } => {
            check_query_body(left)?;
            check_query_body(right)
        }
        SetExpr::Table(_) => {
            Err(Error::unsupported("TABLE as a query").help("write SELECT * FROM").near("TABLE").into())
        }
        SetExpr::Insert(_) => {
            Err(Error::unsupported("INSERT inside a query").help("put WITH after INSERT INTO").into())
        }
        SetExpr::Update(_) => Err(SqlError::unsupported("UPDATE")),
        SetExpr::Delete(_) => Err(SqlError::unsupported("DELETE")),
        SetExpr::Merge(_) => Err(SqlError::unsupported("MERGE")),
    }
}

/// Checks the clauses of one `SELECT`.
pub fn check_select(select: &Select) -> SqlResult<()> {
    let (GroupByExpr::All(modifiers) | GroupByExpr::Expressions(_, modifiers)) = &select.group_by;
    reject_if(select.top.is_some(), "TOP")?;
    reject_if(matches!(select.distinct, Some(Distinct::On(_))), "DISTINCT ON")?;
    reject_if(select.into.is_some(), "SELECT INTO")?;
    reject_if(select.value_table_mode.is_some(), "SELECT AS")?;
    reject_if(!select.lateral_views.is_empty(), "LATERAL VIEW")?;
    reject_if(select.prewhere.is_some(), "PREWHERE")?;
    reject_if(!select.connect_by.is_empty(), "CONNECT BY")?;
    reject_if(!modifiers.is_empty(), "WITH after GROUP BY")?;
    reject_if(!select.cluster_by.is_empty(), "CLUSTER BY")?;
    reject_if(!select.distribute_by.is_empty(), "DISTRIBUTE BY")?;
    reject_if(!select.sort_by.is_empty(), "SORT BY")
}

/// Checks the modifiers of one table in `FROM`.
pub fn check_table(table: &TableFactor) -> SqlResult<()> {
    match table {
        TableFactor::Table { with_hints, version, with_ordinality, partitions, sample, args, .. } => {
            reject_if(!with_hints.is_empty(), "WITH after a table")?;
            reject_if(
                !matches!(version, None | Some(TableVersion::ForSystemTimeAsOf(_))),
                "a version of a table",
            )?;
            reject_if(*with_ordinality, "WITH ORDINALITY")?;
            reject_if(!partitions.is_empty(), "PARTITION")?;
            reject_if(sample.is_some(), "SAMPLE")?;
            reject_if(args.as_ref().is_some_and(|args| args.settings.is_some()), "SETTINGS")
        }
        TableFactor::Derived { sample, .. } => reject_if(sample.is_some(), "SAMPLE"),
        TableFactor::UNNEST { with_offset, .. } => reject_if(*with_offset, "WITH OFFSET"),
        _ => Ok(()),
    }
}

/// The error for a kind of table that cannot be planned at all.
pub fn table_kind_error(table: &TableFactor) -> SqlError {
    SqlError::unsupported(match table {
        TableFactor::Function { .. } => "LATERAL TABLE",
        TableFactor::JsonTable { .. } => "JSON_TABLE",
        TableFactor::OpenJsonTable { .. } => "OPENJSON",
        TableFactor::Pivot { .. } => "PIVOT",
        TableFactor::Unpivot { .. } => "UNPIVOT",
        TableFactor::XmlTable { .. } => "XMLTABLE",
        _ => "this kind of table",
    })
}

/// Rejects a call that belongs in `FROM` but is used as a value, or that has two lists of arguments.
pub fn check_expr(expr: &Expr) -> SqlResult<()> {
    let Expr::Function(call) = expr else { return Ok(()) };
    let name = uppercase_name(&call.name);
    let error = if name == TABLE_CALL || name == PARTITION_BY_CALL {
        Error::invalid(format!("{name} belongs in the first argument of a window table function")).near(name)
    } else if is_table_function(&name) && calls_one_of(call, &[name.as_str()]) {
        // A quoted name may be that of a user's function.
        Error::invalid(format!("{name} is a table function, not a value"))
            .help(format!("write FROM {name}(TABLE …), with its arguments"))
    } else if name == "UNNEST" {
        Error::unsupported("UNNEST outside FROM").help("write CROSS JOIN UNNEST(…) AS alias (column)")
    } else if call.parameters != FunctionArguments::None {
        Error::unsupported("a call with two lists of arguments")
    } else {
        return Ok(());
    };
    Err(SqlError::at(call.name.span(), error))
}
