//! Parses one statement, by recursive descent.

use datafusion::sql::sqlparser::parser::Parser;
use datafusion::sql::sqlparser::tokenizer::{Span, Token};

use super::alter::parse_alter;
use super::clauses::{
    expect_word, is_at_statement_end, parse_catalog_name, parse_column_list, parse_expression, parse_list,
    parse_object_kind, parse_query, parse_string, parse_table_name, syntax_error, unsupported_form,
};
use super::create::parse_create;
use super::database::try_parse_database_statement;
use super::show::{parse_describe, parse_show};
use super::tree::{FlinkStatement, InsertStatement, ShowStatement, ShowTarget};
use crate::Error;
use crate::connector::InsertMode;
use crate::error::closest_match;
use crate::sql::error::{SqlError, SqlResult};
use crate::sql::keywords::{consume_word, consume_words, is_word, peek_words};
use crate::sql::script::Script;

/// The words that start a supported statement.
const SUPPORTED_STATEMENTS: &[&str] = &[
    "ALTER", "BEGIN", "CREATE", "DESCRIBE", "DROP", "EXECUTE", "EXPLAIN", "INSERT", "RESET", "SELECT", "SET",
    "SHOW", "USE", "VALUES", "WITH",
];
/// The words that start Flink's other statements.
const UNSUPPORTED_STATEMENTS: &[&str] = &[
    "ADD", "ANALYZE", "CALL", "COMPILE", "DELETE", "LOAD", "MERGE", "REMOVE", "REPLACE", "STOP", "TABLE",
    "TRUNCATE", "UNLOAD", "UPDATE", "UPSERT",
];
/// The words with which Flink's `EXPLAIN` asks for more detail.
const UNSUPPORTED_EXPLAIN_DETAILS: &[&str] =
    &["ESTIMATED_COST", "CHANGELOG_MODE", "JSON_EXECUTION_PLAN", "PLAN_ADVICE", "ANALYZE"];

/// How errors describe the statements that [`parse_job`] accepts.
const JOB_STATEMENTS: &str = "a query, an INSERT or a statement set";

/// Parses a statement and its semicolon.
pub fn parse_statement(parser: &mut Parser, script: &Script) -> SqlResult<FlinkStatement> {
    let statement = if let Some(statement) = try_parse_database_statement(parser)? {
        FlinkStatement::Database(statement)
    } else if consume_word(parser, "CREATE") {
        parse_create(parser)?
    } else if consume_word(parser, "ALTER") {
        parse_alter(parser)?
    } else if consume_word(parser, "DROP") {
        parse_drop(parser)?
    } else if consume_word(parser, "SET") {
        parse_set(parser, script)?
    } else if consume_word(parser, "RESET") {
        parse_reset(parser, script)?
    } else if consume_word(parser, "EXPLAIN") {
        parse_explain(parser)?
    } else if consume_word(parser, "DESCRIBE") || consume_word(parser, "DESC") {
        parse_describe(parser)?
    } else if consume_word(parser, "SHOW") {
        parse_show(parser)?
    } else {
        parse_job(parser)?
    };
    expect_semicolon(parser)?;
    Ok(statement)
}

fn expect_semicolon(parser: &mut Parser) -> SqlResult<()> {
    if parser.consume_token(&Token::SemiColon) {
        Ok(())
    } else {
        syntax_error(parser, "the end of the statement")
    }
}

/// Parses a query, an `INSERT` or a statement set.
fn parse_job(parser: &mut Parser) -> SqlResult<FlinkStatement> {
    if consume_word(parser, "EXECUTE") && peek_words(parser, &["PLAN"]) {
        return unsupported_form(parser, "EXECUTE", JOB_STATEMENTS);
    }
    if consume_words(parser, &["STATEMENT", "SET"]) {
        expect_word(parser, "BEGIN")?;
        parse_statement_set(parser)
    } else if consume_words(parser, &["BEGIN", "STATEMENT", "SET"]) {
        expect_semicolon(parser)?;
        parse_statement_set(parser)
    } else if peek_words(parser, &["INSERT"]) {
        Ok(FlinkStatement::Inserts(vec![parse_insert(parser)?]))
    } else if starts_query(&parser.peek_token_ref().token) {
        Ok(FlinkStatement::Query(parse_query(parser)?))
    } else {
        unknown_statement(parser)
    }
}

/// Fails at the next token, which starts no statement that is allowed here.
fn unknown_statement<T>(parser: &Parser) -> SqlResult<T> {
    let next = parser.peek_token_ref();
    let Token::Word(word) = &next.token else { return syntax_error(parser, "a statement") };
    let word = word.value.to_uppercase();
    if UNSUPPORTED_STATEMENTS.contains(&word.as_str()) {
        return Err(SqlError::at(next.span, Error::unsupported(format!("the statement {word}"))));
    }
    match closest_match(&word, SUPPORTED_STATEMENTS.iter().copied()) {
        Some(similar) if similar != word => {
            let error =
                Error::invalid(format!("unknown statement {word}")).help(format!("did you mean {similar}?"));
            Err(SqlError::at(next.span, error))
        }
        _ => syntax_error(parser, JOB_STATEMENTS),
    }
}

fn starts_query(token: &Token) -> bool {
    *token == Token::LParen || ["SELECT", "WITH", "VALUES"].iter().any(|word| is_word(token, word))
}

/// Parses the inserts of a statement set, and its `END`.
fn parse_statement_set(parser: &mut Parser) -> SqlResult<FlinkStatement> {
    let mut inserts = Vec::new();
    while inserts.is_empty() || !consume_word(parser, "END") {
        if !peek_words(parser, &["INSERT"]) {
            let expected =
                if inserts.is_empty() { "INSERT" } else { "INSERT or the END of the statement set" };
            return syntax_error(parser, expected);
        }
        inserts.push(parse_insert(parser)?);
        expect_semicolon(parser)?;
    }
    Ok(FlinkStatement::Inserts(inserts))
}

fn parse_insert(parser: &mut Parser) -> SqlResult<InsertStatement> {
    expect_word(parser, "INSERT")?;
    let mode = if consume_word(parser, "INTO") {
        InsertMode::Into
    } else if consume_word(parser, "OVERWRITE") {
        InsertMode::Overwrite
    } else {
        return syntax_error(parser, "INTO or OVERWRITE");
    };
    consume_word(parser, "TABLE");
    let table = parse_table_name(parser)?;
    let mut static_partition = Vec::new();
    if consume_word(parser, "PARTITION") {
        static_partition = parse_list(parser, |parser| {
            let column = parser.parse_identifier()?;
            parser.expect_token(&Token::Eq)?;
            Ok((column, parse_expression(parser)?))
        })?;
    }
    let has_column_list =
        parser.peek_token_ref().token == Token::LParen && !starts_query(&parser.peek_nth_token_ref(1).token);
    let columns = if has_column_list { parse_column_list(parser)? } else { Vec::new() };
    Ok(InsertStatement { table, mode, static_partition, columns, query: parse_query(parser)? })
}

fn parse_drop(parser: &mut Parser) -> SqlResult<FlinkStatement> {
    let kind = parse_object_kind(parser, "DROP")?;
    let if_exists = consume_words(parser, &["IF", "EXISTS"]);
    Ok(FlinkStatement::Drop { name: parse_catalog_name(parser)?, kind, if_exists })
}

fn parse_set(parser: &mut Parser, script: &Script) -> SqlResult<FlinkStatement> {
    if is_at_statement_end(parser) {
        return Ok(FlinkStatement::Show(ShowStatement { target: ShowTarget::Settings, filter: None }));
    }
    let key = parse_key_or_value(parser, script, &Token::Eq)?;
    parser.expect_token(&Token::Eq)?;
    let value = parse_key_or_value(parser, script, &Token::SemiColon)?;
    Ok(FlinkStatement::Set { key, value })
}

fn parse_reset(parser: &mut Parser, script: &Script) -> SqlResult<FlinkStatement> {
    if is_at_statement_end(parser) {
        return Ok(FlinkStatement::Reset(None));
    }
    Ok(FlinkStatement::Reset(Some(parse_key_or_value(parser, script, &Token::SemiColon)?)))
}

/// Parses the key or value of a setting. It is a string, or as in older Flink scripts the unquoted text on
/// the current line up to `terminator`.
fn parse_key_or_value(parser: &mut Parser, script: &Script, terminator: &Token) -> SqlResult<String> {
    let start = parser.peek_token_ref().span.start;
    if is_at_statement_end(parser) || matches!(parser.peek_token_ref().token, Token::SingleQuotedString(_)) {
        return parse_string(parser, "a key or value");
    }
    parser.advance_token();
    while !is_at_statement_end(parser)
        && parser.peek_token_ref().token != *terminator
        && parser.peek_token_ref().span.start.line == start.line
    {
        parser.advance_token();
    }
    Ok(script.text_at(Span::new(start, parser.get_current_token().span.end)).to_owned())
}

fn parse_explain(parser: &mut Parser) -> SqlResult<FlinkStatement> {
    consume_words(parser, &["PLAN", "FOR"]);
    if UNSUPPORTED_EXPLAIN_DETAILS.iter().any(|detail| peek_words(parser, &[detail])) {
        return unsupported_form(parser, "EXPLAIN", JOB_STATEMENTS);
    }
    Ok(FlinkStatement::Explain(Box::new(parse_job(parser)?)))
}
