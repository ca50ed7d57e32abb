//! Parses the pieces that several kinds of statement share: names, lists, options and queries.

use datafusion::sql::sqlparser::ast::{Expr, Ident, Query};
use datafusion::sql::sqlparser::parser::Parser;
use datafusion::sql::sqlparser::tokenizer::Token;

use super::table_name::{TableName, database_name, misplaced_hint};
use super::tree::CatalogObjectKind;
use crate::Error;
use crate::options::Options;
use crate::sql::ast::name_parts;
use crate::sql::error::{SqlError, SqlResult};
use crate::sql::keywords::consume_word;
use crate::sql::limits;

/// Consumes `word`, or fails with a syntax error.
pub fn expect_word(parser: &mut Parser, word: &str) -> SqlResult<()> {
    if consume_word(parser, word) { Ok(()) } else { syntax_error(parser, word) }
}

/// Fails at the next token, saying what was `expected` there.
pub fn syntax_error<T>(parser: &Parser, expected: &str) -> SqlResult<T> {
    Ok(parser.expected_ref(expected, parser.peek_token_ref())?)
}

/// Fails because the next word names a form of `statement` that is not supported, as in `CREATE FUNCTION`.
pub fn unsupported_form<T>(parser: &Parser, statement: &str, supported_forms: &str) -> SqlResult<T> {
    let next = parser.peek_token_ref();
    let Token::Word(word) = &next.token else { return syntax_error(parser, supported_forms) };
    let error = Error::unsupported(format!("{statement} {}", word.value.to_uppercase()));
    Err(SqlError::at(next.span, error.help(format!("{statement} takes {supported_forms}"))))
}

/// Parses the `TABLE` or `VIEW` of `statement`, which is `CREATE` or `DROP`. A `TEMPORARY` before it changes
/// nothing, since no catalog outlives its session.
pub fn parse_object_kind(parser: &mut Parser, statement: &str) -> SqlResult<CatalogObjectKind> {
    consume_word(parser, "TEMPORARY");
    if consume_word(parser, "VIEW") {
        Ok(CatalogObjectKind::View)
    } else if consume_word(parser, "TABLE") {
        Ok(CatalogObjectKind::Table)
    } else {
        unsupported_form(parser, statement, "TABLE, VIEW or DATABASE")
    }
}

/// Parses a string in single quotes. The error does not repeat what was found, which may be a secret.
pub fn parse_string(parser: &mut Parser, description: &str) -> SqlResult<String> {
    let next = parser.next_token();
    match next.token {
        Token::SingleQuotedString(string) | Token::UnicodeStringLiteral(string) => Ok(string),
        _ => Err(SqlError::at(next.span, Error::invalid(format!("expected {description} in single quotes")))),
    }
}

/// Parses `(item, …)`, with at least one item.
pub fn parse_list<T>(
    parser: &mut Parser,
    mut parse_item: impl FnMut(&mut Parser) -> SqlResult<T>,
) -> SqlResult<Vec<T>> {
    parser.expect_token(&Token::LParen)?;
    let mut items = vec![parse_item(parser)?];
    while parser.consume_token(&Token::Comma) {
        items.push(parse_item(parser)?);
    }
    if parser.consume_token(&Token::RParen) { Ok(items) } else { syntax_error(parser, "a comma or )") }
}

/// Parses `(column, …)`.
pub fn parse_column_list(parser: &mut Parser) -> SqlResult<Vec<Ident>> {
    parse_list(parser, |parser| Ok(parser.parse_identifier()?))
}

/// Parses `('key' = 'value', …)`, which may be empty. A key may repeat only with the same value.
pub fn parse_options(parser: &mut Parser) -> SqlResult<Options> {
    let mut options = Options::default();
    if parser.consume_tokens(&[Token::LParen, Token::RParen]) {
        return Ok(options);
    }
    parse_list(parser, |parser| {
        let span = parser.peek_token_ref().span;
        let key = parse_string(parser, "the name of an option")?;
        parser.expect_token(&Token::Eq)?;
        let value = parse_string(parser, "the option's value")?;
        if options.get(&key).is_some_and(|earlier| earlier != value) {
            return Err(SqlError::at(span, Error::invalid(format!("the option '{key}' is given twice"))));
        }
        options.set(key, value);
        Ok(())
    })?;
    Ok(options)
}

/// Parses the name of a table or view, or a quoted path, with any hint.
pub fn parse_table_name(parser: &mut Parser) -> SqlResult<TableName> {
    TableName::from_object_name(&parser.parse_object_name(false)?)
}

/// Parses a name as `CREATE` and `DROP` take it: not a path, and without a hint.
pub fn parse_catalog_name(parser: &mut Parser) -> SqlResult<TableName> {
    let table = parse_table_name(parser)?;
    if table.hint.is_some() {
        return Err(SqlError::at_name(&table.name, misplaced_hint()));
    }
    if table.is_path() {
        return Err(SqlError::at_name(&table.name, Error::invalid("expected a name, found a string")));
    }
    Ok(table)
}

/// Parses the name of a database, which the catalog may qualify.
pub fn parse_database_name(parser: &mut Parser) -> SqlResult<Ident> {
    database_name(name_parts(&parser.parse_object_name(false)?))
}

/// Consumes `COMMENT 'text'`, if it comes next.
pub fn skip_comment_clause(parser: &mut Parser) -> SqlResult<()> {
    if consume_word(parser, "COMMENT") {
        parse_string(parser, "a comment")?;
    }
    Ok(())
}

pub fn is_at_statement_end(parser: &Parser) -> bool {
    matches!(parser.peek_token_ref().token, Token::SemiColon | Token::EOF)
}

/// Parses a query, and checks the depth of its expressions.
pub fn parse_query(parser: &mut Parser) -> SqlResult<Box<Query>> {
    let query = parser.parse_query()?;
    limits::check_expression_depth(&query)?;
    Ok(query)
}

/// Parses an expression, and checks its depth.
pub fn parse_expression(parser: &mut Parser) -> SqlResult<Expr> {
    let expr = parser.parse_expr()?;
    limits::check_expression_depth(&expr)?;
    Ok(expr)
}
