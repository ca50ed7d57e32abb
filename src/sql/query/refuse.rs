//! What `sqlparser` accepts, and DataFusion's planner would ignore or plan as something else.

use datafusion::sql::sqlparser::ast::{
    Distinct, Expr, FunctionArguments, GroupByExpr, Query, Select, SetExpr, Spanned, TableFactor,
    TableVersion,
};

use crate::Error;
use crate::sql::fault::{SqlError, SqlResult};
use crate::sql::syntax::{PARTITIONED, TABLE};
use crate::sql::table_function;

/// Refuses the first construct that is there.
fn none_of<const N: usize>(constructs: [(bool, &str); N]) -> SqlResult<()> {
    match constructs.into_iter().find(|(is_there, _)| *is_there) {
        Some((_, keywords)) => Err(SqlError::unsupported(keywords)),
        None => Ok(()),
    }
}

pub fn in_query(query: &Query) -> SqlResult<()> {
    none_of([
        (query.with.as_ref().is_some_and(|with| with.recursive), "WITH RECURSIVE"),
        (query.fetch.as_ref().is_some_and(|fetch| fetch.with_ties), "WITH TIES"),
        (query.fetch.as_ref().is_some_and(|fetch| fetch.percent), "PERCENT"),
        (!query.locks.is_empty(), "FOR UPDATE"),
        (query.for_clause.is_some(), "FOR XML"),
        (query.settings.is_some(), "SETTINGS"),
        (query.format_clause.is_some(), "FORMAT"),
    ])?;
    in_body(&query.body)
}

fn in_body(body: &SetExpr) -> SqlResult<()> {
    match body {
        SetExpr::Select(_) | SetExpr::Query(_) | SetExpr::Values(_) => Ok(()),
        SetExpr::SetOperation { left, right, .. } => in_body(left).and_then(|()| in_body(right)),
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

pub fn in_select(select: &Select) -> SqlResult<()> {
    let (GroupByExpr::All(modifiers) | GroupByExpr::Expressions(_, modifiers)) = &select.group_by;
    none_of([
        (select.top.is_some(), "TOP"),
        (matches!(select.distinct, Some(Distinct::On(_))), "DISTINCT ON"),
        (select.into.is_some(), "SELECT INTO"),
        (select.value_table_mode.is_some(), "SELECT AS"),
        (!select.lateral_views.is_empty(), "LATERAL VIEW"),
        (select.prewhere.is_some(), "PREWHERE"),
        (!select.connect_by.is_empty(), "CONNECT BY"),
        (!modifiers.is_empty(), "WITH after GROUP BY"),
        (!select.cluster_by.is_empty(), "CLUSTER BY"),
        (!select.distribute_by.is_empty(), "DISTRIBUTE BY"),
        (!select.sort_by.is_empty(), "SORT BY"),
    ])
}

pub fn in_table(table: &TableFactor) -> SqlResult<()> {
    match table {
        TableFactor::Table { with_hints, version, with_ordinality, partitions, sample, args, .. } => {
            none_of([
                (!with_hints.is_empty(), "WITH after a table"),
                (!matches!(version, None | Some(TableVersion::ForSystemTimeAsOf(_))), "a version of a table"),
                (*with_ordinality, "WITH ORDINALITY"),
                (!partitions.is_empty(), "PARTITION"),
                (sample.is_some(), "SAMPLE"),
                (args.as_ref().is_some_and(|args| args.settings.is_some()), "SETTINGS"),
            ])
        }
        TableFactor::Derived { lateral, sample, .. } => {
            none_of([(*lateral, "LATERAL"), (sample.is_some(), "SAMPLE")])
        }
        TableFactor::UNNEST { with_offset, with_ordinality, .. } => {
            none_of([(*with_offset, "WITH OFFSET"), (*with_ordinality, "WITH ORDINALITY")])
        }
        _ => Ok(()),
    }
}

/// For a kind of table that is not planned at all.
pub fn table(table: &TableFactor) -> SqlError {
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

pub fn in_expr(expr: &Expr) -> SqlResult<()> {
    let Expr::Function(call) = expr else { return Ok(()) };
    let name = table_function::name_of(&call.name);
    let error = if [TABLE, PARTITIONED].contains(&name.as_str()) {
        Error::invalid(format!("{name} belongs in the first argument of a window table function")).near(name)
    } else if table_function::exists(&name) {
        Error::invalid(format!("{name} is a window, not a value"))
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
