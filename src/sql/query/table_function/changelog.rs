//! The table functions `TO_CHANGELOG` and `FROM_CHANGELOG`, which convert between a changelog and inserts with a column
//! of operation codes.

use arrow::array::{Array, AsArray};
use datafusion::common::ScalarValue;
use datafusion::logical_expr::LogicalPlan;
use datafusion::sql::sqlparser::ast::{Expr, Ident};

use super::call::{TableFunction, TableFunctionCall, column_argument};
use crate::Error;
use crate::chunk::RowKind;
use crate::function::types::sql_name;
use crate::options::unknown_name;
use crate::plan::logical::changelog::{ChangelogConversion, ChangelogConversionNode, OperationCode};
use crate::sql::ast::arguments_if_call_of;
use crate::sql::error::SqlResult;
use crate::sql::query::planner::SqlPlanner;

/// Flink's names for the kinds of row, which are also their default codes.
const ROW_KINDS: [(&str, RowKind); 4] = [
    ("INSERT", RowKind::Insert),
    ("UPDATE_BEFORE", RowKind::UpdateBefore),
    ("UPDATE_AFTER", RowKind::UpdateAfter),
    ("DELETE", RowKind::Delete),
];

pub const TO_CHANGELOG: TableFunction =
    TableFunction { name: "TO_CHANGELOG", parameters: &["op", "op_mapping"], plan: plan_to_changelog };

pub const FROM_CHANGELOG: TableFunction =
    TableFunction { name: "FROM_CHANGELOG", parameters: &["op", "op_mapping"], plan: plan_from_changelog };

/// `op_mapping` maps lists of kinds to a code.
fn plan_to_changelog(planner: &mut SqlPlanner, mut call: TableFunctionCall) -> SqlResult<LogicalPlan> {
    let name = take_code_column(&mut call)?.value;
    if call.input.plan.schema().has_column_with_unqualified_name(&name) {
        let error = Error::invalid(format!("the input of TO_CHANGELOG has a column '{name}' already"));
        return Err(call.locate(error.help("name the new column, as in op => DESCRIPTOR(change)")));
    }
    let mut codes: Vec<OperationCode> = Vec::new();
    for (kind_name, code) in take_mapping(planner, &mut call)? {
        let kind = row_kind(&call, &kind_name)?;
        if codes.iter().any(|earlier| earlier.kind == kind) {
            return Err(call.locate(Error::invalid(format!("op_mapping has {kind_name} twice"))));
        }
        codes.push(OperationCode { code, kind });
    }
    Ok(ChangelogConversionNode::plan(call.input.plan, ChangelogConversion::ToCodes { name }, codes)?)
}

/// `op_mapping` maps lists of codes to a kind.
fn plan_from_changelog(planner: &mut SqlPlanner, mut call: TableFunctionCall) -> SqlResult<LogicalPlan> {
    let name = Expr::Identifier(take_code_column(&mut call)?);
    let column = column_argument(planner, name, &call.input.scope, "op")?;
    let column = call.input.plan.schema().index_of_column(&column)?;
    let code_type = call.input.plan.schema().field(column).data_type();
    if !code_type.is_string() {
        let message =
            format!("the operations of FROM_CHANGELOG must be a STRING, not {}", sql_name(code_type));
        return Err(call.locate(Error::invalid(message).help("cast the column in a subquery")));
    }
    let mut codes: Vec<OperationCode> = Vec::new();
    for (code, kind_name) in take_mapping(planner, &mut call)? {
        if codes.iter().any(|earlier| earlier.code == code) {
            return Err(call.locate(Error::invalid(format!("op_mapping has the code '{code}' twice"))));
        }
        codes.push(OperationCode { code, kind: row_kind(&call, kind_name.trim())? });
    }
    let has_kind = |kind| codes.iter().any(|code| code.kind == kind);
    if has_kind(RowKind::UpdateAfter) && !has_kind(RowKind::UpdateBefore) {
        let error = Error::unsupported("an op_mapping with UPDATE_AFTER and no UPDATE_BEFORE");
        return Err(call.locate(error.help("for upserts, keep the last row of each key with ROW_NUMBER")));
    }
    Ok(ChangelogConversionNode::plan(call.input.plan, ChangelogConversion::FromCodes { column }, codes)?)
}

/// Takes the argument `op`, which names the column of codes.
fn take_code_column(call: &mut TableFunctionCall) -> SqlResult<Ident> {
    if !call.partition_by.is_empty() {
        return Err(call.locate(Error::invalid(format!("{} takes no PARTITION BY", call.function_name))));
    }
    let Some(descriptor) = call.take_optional("op") else { return Ok(Ident::with_span(call.span, "op")) };
    match arguments_if_call_of(&descriptor, "DESCRIPTOR").as_deref() {
        Some([Expr::Identifier(name)]) => Ok(name.clone()),
        _ => Err(call.locate(Error::invalid("op is written DESCRIPTOR(column)"))),
    }
}

/// Takes the argument `op_mapping`, as pairs of a key and a value. A key that is a list with commas gives one pair for
/// each of its items. By default the name of each kind maps to itself.
fn take_mapping(planner: &mut SqlPlanner, call: &mut TableFunctionCall) -> SqlResult<Vec<(String, String)>> {
    let Some(mapping) = call.take_optional("op_mapping") else {
        return Ok(ROW_KINDS.map(|(name, _)| (name.into(), name.into())).into());
    };
    let invalid = || call.locate(Error::invalid("op_mapping is a MAP of strings to strings, with no null"));
    let ScalarValue::Map(map) = planner.evaluate_constant(mapping, "op_mapping")? else {
        return Err(invalid());
    };
    let keys = map.keys().as_string_view_opt().filter(|keys| !keys.is_empty()).ok_or_else(invalid)?;
    let values = map.values().as_string_view_opt().ok_or_else(invalid)?;
    let mut pairs = Vec::new();
    for (list, value) in keys.iter().zip(values) {
        let (list, value) = list.zip(value).ok_or_else(invalid)?;
        pairs.extend(list.split(',').map(|key| (key.trim().to_owned(), value.to_owned())));
    }
    Ok(pairs)
}

fn row_kind(call: &TableFunctionCall, name: &str) -> SqlResult<RowKind> {
    match ROW_KINDS.iter().find(|(known, _)| *known == name) {
        Some((_, kind)) => Ok(*kind),
        None => Err(call.locate(unknown_name("kind of row", name, ROW_KINDS.map(|(known, _)| known)))),
    }
}
