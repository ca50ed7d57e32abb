//! Parses one statement.

use datafusion::sql::sqlparser::parser::Parser;
use datafusion::sql::sqlparser::tokenizer::{Span, Token};

use super::{
    FlinkStatement, InsertInto, ShowTarget, create, expect, expected, expression, is_next, is_word, list,
    mention, name, names, query, string, take,
};
use crate::Error;
use crate::connector::InsertMode;
use crate::error::closest_match;
use crate::sql::Script;
use crate::sql::fault::{SqlError, SqlResult};

/// The words that start a statement.
const KNOWN: &[&str] = &[
    "BEGIN", "CREATE", "DESCRIBE", "DROP", "EXECUTE", "EXPLAIN", "INSERT", "RESET", "SELECT", "SET", "SHOW",
    "VALUES", "WITH",
];
/// The words that start Flink's other statements.
const FLINK_ONLY: &[&str] = &[
    "ADD", "ALTER", "ANALYZE", "CALL", "COMPILE", "DELETE", "LOAD", "MERGE", "REMOVE", "REPLACE", "STOP",
    "TRUNCATE", "UNLOAD", "UPDATE", "UPSERT", "USE",
];

/// A statement and its semicolon.
pub fn parse(parser: &mut Parser, script: &Script) -> SqlResult<FlinkStatement> {
    let statement = if take(parser, &["CREATE"]) {
        create::parse(parser)?
    } else if take(parser, &["DROP"]) {
        drop(parser)?
    } else if take(parser, &["SET"]) {
        set(parser, script)?
    } else if take(parser, &["RESET"]) {
        FlinkStatement::Reset(if at_end(parser) {
            None
        } else {
            Some(text(parser, script, &Token::SemiColon)?)
        })
    } else if take(parser, &["EXPLAIN"]) {
        explain(parser)?
    } else if take(parser, &["DESCRIBE"]) || take(parser, &["DESC"]) {
        FlinkStatement::Describe(mention(parser)?)
    } else if take(parser, &["SHOW"]) {
        show(parser)?
    } else {
        job(parser)?
    };
    end(parser)?;
    Ok(statement)
}

fn at_end(parser: &Parser) -> bool {
    matches!(parser.peek_token_ref().token, Token::SemiColon | Token::EOF)
}

fn end(parser: &mut Parser) -> SqlResult<()> {
    if parser.consume_token(&Token::SemiColon) {
        Ok(())
    } else {
        expected(parser, "the end of the statement")
    }
}

/// Refuses the form of a statement that the next word names.
pub fn unsupported_form<T>(parser: &Parser, statement: &str, wanted: &str) -> SqlResult<T> {
    let next = parser.peek_token_ref();
    match &next.token {
        Token::Word(word) => {
            let error = Error::unsupported(format!("{statement} {}", word.value.to_uppercase()));
            Err(SqlError::at(next.span, error.help(format!("{statement} takes {wanted}"))))
        }
        _ => expected(parser, wanted),
    }
}

fn job(parser: &mut Parser) -> SqlResult<FlinkStatement> {
    take(parser, &["EXECUTE"]);
    if take(parser, &["STATEMENT", "SET"]) {
        expect(parser, &["BEGIN"])?;
        statement_set(parser)
    } else if take(parser, &["BEGIN", "STATEMENT", "SET"]) {
        end(parser)?;
        statement_set(parser)
    } else if is_next(parser, &["INSERT"]) {
        Ok(FlinkStatement::Inserts(vec![insert(parser)?]))
    } else if starts_query(parser, 0) {
        Ok(FlinkStatement::Query(query(parser)?))
    } else {
        let next = parser.peek_token_ref();
        let Token::Word(word) = &next.token else { return expected(parser, "a statement") };
        let word = word.value.to_uppercase();
        let error = match closest_match(&word, KNOWN.iter().copied()) {
            _ if FLINK_ONLY.contains(&word.as_str()) => Error::unsupported(format!("the statement {word}")),
            Some(known) if known != word => {
                Error::invalid(format!("unknown statement {word}")).help(format!("did you mean {known}?"))
            }
            _ => return expected(parser, "a query, an INSERT or a statement set"),
        };
        Err(SqlError::at(next.span, error))
    }
}

fn starts_query(parser: &Parser, ahead: usize) -> bool {
    let token = &parser.peek_nth_token_ref(ahead).token;
    *token == Token::LParen || ["SELECT", "WITH", "VALUES"].iter().any(|word| is_word(token, word))
}

fn statement_set(parser: &mut Parser) -> SqlResult<FlinkStatement> {
    let mut inserts = Vec::new();
    while inserts.is_empty() || !take(parser, &["END"]) {
        if !is_next(parser, &["INSERT"]) {
            let wanted = if inserts.is_empty() { "INSERT" } else { "INSERT or the END of the statement set" };
            return expected(parser, wanted);
        }
        inserts.push(insert(parser)?);
        end(parser)?;
    }
    Ok(FlinkStatement::Inserts(inserts))
}

fn insert(parser: &mut Parser) -> SqlResult<InsertInto> {
    expect(parser, &["INSERT"])?;
    let mode = if take(parser, &["INTO"]) {
        InsertMode::Into
    } else if take(parser, &["OVERWRITE"]) {
        InsertMode::Overwrite
    } else {
        return expected(parser, "INTO or OVERWRITE");
    };
    take(parser, &["TABLE"]);
    let table = mention(parser)?;
    let mut fixed = Vec::new();
    if take(parser, &["PARTITION"]) {
        fixed = list(parser, |parser| {
            let column = parser.parse_identifier()?;
            parser.expect_token(&Token::Eq)?;
            Ok((column, expression(parser)?))
        })?;
    }
    let has_list = parser.peek_token_ref().token == Token::LParen && !starts_query(parser, 1);
    let columns = if has_list { names(parser)? } else { Vec::new() };
    Ok(InsertInto { table, mode, fixed, columns, query: query(parser)? })
}

fn drop(parser: &mut Parser) -> SqlResult<FlinkStatement> {
    take(parser, &["TEMPORARY"]);
    let view = take(parser, &["VIEW"]);
    if !view && !take(parser, &["TABLE"]) {
        return unsupported_form(parser, "DROP", "TABLE or VIEW");
    }
    let if_exists = take(parser, &["IF", "EXISTS"]);
    Ok(FlinkStatement::Drop { name: name(parser)?, view, if_exists })
}

fn set(parser: &mut Parser, script: &Script) -> SqlResult<FlinkStatement> {
    if at_end(parser) {
        return Ok(FlinkStatement::Show(ShowTarget::Settings));
    }
    let key = text(parser, script, &Token::Eq)?;
    parser.expect_token(&Token::Eq)?;
    Ok(FlinkStatement::Set { key, value: text(parser, script, &Token::SemiColon)? })
}

/// A string, or as older scripts have it the bare text on this line up to `until`.
fn text(parser: &mut Parser, script: &Script, until: &Token) -> SqlResult<String> {
    let start = parser.peek_token_ref().span.start;
    if at_end(parser) || matches!(parser.peek_token_ref().token, Token::SingleQuotedString(_)) {
        return string(parser, "a key or value");
    }
    parser.advance_token();
    while !at_end(parser)
        && parser.peek_token_ref().token != *until
        && parser.peek_token_ref().span.start.line == start.line
    {
        parser.advance_token();
    }
    Ok(script.between(Span::new(start, parser.get_current_token().span.end)).to_owned())
}

fn explain(parser: &mut Parser) -> SqlResult<FlinkStatement> {
    take(parser, &["PLAN", "FOR"]);
    let details = ["ESTIMATED_COST", "CHANGELOG_MODE", "JSON_EXECUTION_PLAN", "PLAN_ADVICE", "ANALYZE"];
    if details.iter().any(|detail| is_next(parser, &[detail])) {
        return unsupported_form(parser, "EXPLAIN", "a query, an INSERT or a statement set");
    }
    Ok(FlinkStatement::Explain(Box::new(job(parser)?)))
}

fn show(parser: &mut Parser) -> SqlResult<FlinkStatement> {
    if take(parser, &["COLUMNS", "FROM"]) || take(parser, &["COLUMNS", "IN"]) {
        return Ok(FlinkStatement::Describe(mention(parser)?));
    }
    let listings =
        [("TABLES", ShowTarget::Tables), ("VIEWS", ShowTarget::Views), ("FUNCTIONS", ShowTarget::Functions)];
    match listings.into_iter().find(|(word, _)| take(parser, &[word])) {
        Some((_, listing)) => Ok(FlinkStatement::Show(listing)),
        None => unsupported_form(parser, "SHOW", "TABLES, VIEWS, FUNCTIONS or COLUMNS FROM"),
    }
}
