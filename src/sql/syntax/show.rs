//! Parses `SHOW` and `DESCRIBE`.

use datafusion::sql::sqlparser::ast::Ident;
use datafusion::sql::sqlparser::parser::Parser;
use datafusion::sql::sqlparser::tokenizer::Token;

use super::clauses::{parse_database_name, parse_string, parse_table_name, unsupported_form};
use super::table_name::check_catalog;
use super::tree::{FlinkStatement, NameFilter, ShowStatement, ShowTarget};
use crate::sql::error::SqlResult;
use crate::sql::keywords::{consume_one_of, consume_word, consume_words, expect_one_of, peek_words};

/// The words with which Flink describes something other than the columns of a table.
const UNSUPPORTED_DESCRIBE_FORMS: &[&str] = &["CATALOG", "DATABASE", "EXTENDED", "FUNCTION", "JOB", "MODEL"];

/// Parses what follows the word `SHOW`.
pub fn parse_show(parser: &mut Parser) -> SqlResult<FlinkStatement> {
    let target = if consume_word(parser, "COLUMNS") {
        expect_one_of(parser, &["FROM", "IN"])?;
        ShowTarget::Columns(Box::new(parse_table_name(parser)?))
    } else if consume_word(parser, "TABLES") {
        ShowTarget::Tables(parse_from_database(parser)?)
    } else if consume_word(parser, "VIEWS") {
        ShowTarget::Views(parse_from_database(parser)?)
    } else if consume_word(parser, "DATABASES") {
        if consume_one_of(parser, &["FROM", "IN"]).is_some() {
            check_catalog(&parser.parse_identifier()?)?;
        }
        ShowTarget::Databases
    } else if consume_words(parser, &["CURRENT", "DATABASE"]) {
        ShowTarget::CurrentDatabase
    } else if consume_word(parser, "CATALOGS") {
        ShowTarget::Catalogs
    } else if consume_words(parser, &["CURRENT", "CATALOG"]) {
        ShowTarget::CurrentCatalog
    } else if consume_word(parser, "FUNCTIONS") {
        ShowTarget::Functions
    } else {
        let forms =
            "TABLES, VIEWS, COLUMNS, DATABASES, CATALOGS, CURRENT DATABASE, CURRENT CATALOG or FUNCTIONS";
        return unsupported_form(parser, "SHOW", forms);
    };
    Ok(FlinkStatement::Show(ShowStatement { target, filter: parse_name_filter(parser)? }))
}

/// Parses what follows the word `DESCRIBE`.
pub fn parse_describe(parser: &mut Parser) -> SqlResult<FlinkStatement> {
    let has_two_operands =
        matches!(parser.peek_nth_token_ref(1).token, Token::Word(_) | Token::SingleQuotedString(_));
    if has_two_operands && UNSUPPORTED_DESCRIBE_FORMS.iter().any(|form| peek_words(parser, &[form])) {
        return unsupported_form(parser, "DESCRIBE", "a table, a view or a path");
    }
    Ok(FlinkStatement::Describe(parse_table_name(parser)?))
}

/// Parses `FROM database` or `IN database`, if it comes next.
fn parse_from_database(parser: &mut Parser) -> SqlResult<Option<Ident>> {
    consume_one_of(parser, &["FROM", "IN"]).map(|_| parse_database_name(parser)).transpose()
}

fn parse_name_filter(parser: &mut Parser) -> SqlResult<Option<NameFilter>> {
    let is_negated = consume_word(parser, "NOT");
    if !is_negated && !peek_words(parser, &["LIKE"]) && !peek_words(parser, &["ILIKE"]) {
        return Ok(None);
    }
    let ignores_case = expect_one_of(parser, &["LIKE", "ILIKE"])? == "ILIKE";
    Ok(Some(NameFilter { pattern: parse_string(parser, "a pattern")?, is_negated, ignores_case }))
}
