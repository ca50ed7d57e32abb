//! Parses `CREATE TABLE` and `CREATE VIEW`.

use datafusion::sql::sqlparser::ast::Ident;
use datafusion::sql::sqlparser::parser::Parser;
use datafusion::sql::sqlparser::tokenizer::Token;

use super::statement::unsupported_form;
use super::{
    FlinkStatement, IfExists, TableOrigin, expect, expected, expression, is_next, is_word, list, name, names,
    options, query, string, take,
};
use crate::Error;
use crate::sql::definition::{
    ColumnDefinition, ColumnKind, LikeOptions, MergeStrategy, TableDefinition, WatermarkClause,
};
use crate::sql::expr::parse_type;
use crate::sql::fault::{SqlError, SqlResult};

/// What follows `CREATE`.
pub fn parse(parser: &mut Parser) -> SqlResult<FlinkStatement> {
    let replace = take(parser, &["OR", "REPLACE"]);
    take(parser, &["TEMPORARY"]);
    let is_view = take(parser, &["VIEW"]);
    if !is_view && !take(parser, &["TABLE"]) {
        return unsupported_form(parser, "CREATE", "TABLE or VIEW");
    }
    let taken = match replace {
        true if is_view => IfExists::Replace,
        true => return Err(SqlError::unsupported("CREATE OR REPLACE TABLE")),
        false if take(parser, &["IF", "NOT", "EXISTS"]) => IfExists::Skip,
        false => IfExists::Refuse,
    };
    let name = name(parser)?;
    if is_view { view(parser, name, taken) } else { table(parser, name, taken) }
}

fn view(parser: &mut Parser, name: Ident, taken: IfExists) -> SqlResult<FlinkStatement> {
    let columns = if parser.peek_token_ref().token == Token::LParen { names(parser)? } else { Vec::new() };
    comment(parser)?;
    expect(parser, &["AS"])?;
    Ok(FlinkStatement::CreateView { name, taken, columns, query: query(parser)? })
}

fn table(parser: &mut Parser, name: Ident, taken: IfExists) -> SqlResult<FlinkStatement> {
    let mut definition = Box::<TableDefinition>::default();
    if !parser.consume_tokens(&[Token::LParen, Token::RParen])
        && parser.peek_token_ref().token == Token::LParen
    {
        list(parser, |parser| element(parser, &mut definition))?;
    }
    comment(parser)?;
    if take(parser, &["PARTITIONED", "BY"]) {
        definition.partitioned_by = names(parser)?;
    }
    if take(parser, &["DISTRIBUTED"]) {
        return Err(SqlError::unsupported("DISTRIBUTED"));
    }
    if take(parser, &["WITH"]) {
        definition.options = options(parser)?;
    }
    let from = if take(parser, &["LIKE"]) {
        Some(TableOrigin::Like(super::name(parser)?, like(parser)?))
    } else if take(parser, &["AS"]) {
        Some(TableOrigin::Query(query(parser)?))
    } else {
        None
    };
    Ok(FlinkStatement::CreateTable { name, taken, definition, from })
}

fn comment(parser: &mut Parser) -> SqlResult<()> {
    if take(parser, &["COMMENT"]) {
        string(parser, "a comment")?;
    }
    Ok(())
}

fn element(parser: &mut Parser, table: &mut TableDefinition) -> SqlResult<()> {
    let start = parser.peek_token_ref().span;
    if take(parser, &["WATERMARK", "FOR"]) {
        let column = parser.parse_identifier()?;
        if parser.peek_token_ref().token == Token::Period {
            let error = Error::unsupported("a WATERMARK for a nested field");
            return Err(SqlError::on(&column, error.help("give the field a computed column of its own")));
        }
        expect(parser, &["AS"])?;
        return match table.watermark.replace(WatermarkClause { column, expr: expression(parser)? }) {
            Some(_) => Err(SqlError::at(start, Error::invalid("a table has at most one WATERMARK"))),
            None => Ok(()),
        };
    }
    if is_next(parser, &["UNIQUE"]) && parser.peek_nth_token_ref(1).token == Token::LParen {
        return Err(SqlError::unsupported("UNIQUE"));
    }
    if starts_primary_key(parser) {
        let columns = names(parser)?;
        return primary_key(parser, table, columns);
    }
    let name = parser.parse_identifier()?;
    let column = column(parser, name)?;
    if starts_primary_key(parser) {
        primary_key(parser, table, vec![column.name.clone()])?;
    }
    table.columns.push(column);
    comment(parser)
}

fn column(parser: &mut Parser, name: Ident) -> SqlResult<ColumnDefinition> {
    if take(parser, &["AS"]) {
        return Ok(ColumnDefinition {
            name,
            kind: ColumnKind::Computed(Box::new(expression(parser)?)),
            not_null: false,
        });
    }
    let data_type = parse_type(parser)?;
    let not_null = !take(parser, &["NULL"]) && take(parser, &["NOT", "NULL"]);
    if !take(parser, &["METADATA"]) {
        return Ok(ColumnDefinition { name, kind: ColumnKind::Physical(data_type), not_null });
    }
    let key = if take(parser, &["FROM"]) { string(parser, "a metadata key")? } else { name.value.clone() };
    let kind = ColumnKind::Metadata { data_type, key, read_only: take(parser, &["VIRTUAL"]) };
    Ok(ColumnDefinition { name, kind, not_null })
}

/// Takes `[CONSTRAINT name] PRIMARY KEY`.
fn starts_primary_key(parser: &mut Parser) -> bool {
    if is_next(parser, &["CONSTRAINT"]) && is_word(&parser.peek_nth_token_ref(2).token, "PRIMARY") {
        parser.advance_token();
        parser.advance_token();
    }
    take(parser, &["PRIMARY", "KEY"])
}

fn primary_key(parser: &mut Parser, table: &mut TableDefinition, columns: Vec<Ident>) -> SqlResult<()> {
    let span = parser.get_current_token().span;
    if !take(parser, &["NOT", "ENFORCED"]) {
        let error = Error::unsupported("an enforced PRIMARY KEY").help("write NOT ENFORCED after it");
        return Err(SqlError::at(span, error));
    }
    if !std::mem::replace(&mut table.primary_key, columns).is_empty() {
        return Err(SqlError::at(span, Error::invalid("a table has at most one PRIMARY KEY")));
    }
    Ok(())
}

/// `(EXCLUDING ALL INCLUDING OPTIONS …)`
fn like(parser: &mut Parser) -> SqlResult<LikeOptions> {
    const PARTS: [&str; 8] = [
        "ALL",
        "CONSTRAINTS",
        "GENERATED",
        "METADATA",
        "OPTIONS",
        "PARTITIONS",
        "WATERMARKS",
        "DISTRIBUTION",
    ];
    let merges = [
        ("INCLUDING", MergeStrategy::Including),
        ("EXCLUDING", MergeStrategy::Excluding),
        ("OVERWRITING", MergeStrategy::Overwriting),
    ];
    let mut said = Vec::new();
    if parser.consume_token(&Token::LParen) {
        while !parser.consume_token(&Token::RParen) {
            let Some((_, merge)) = merges.into_iter().find(|(word, _)| take(parser, &[word])) else {
                return expected(parser, "INCLUDING, EXCLUDING or OVERWRITING");
            };
            let Some(part) = PARTS.into_iter().find(|part| take(parser, &[part])) else {
                return expected(parser, &format!("one of {}", PARTS.join(", ")));
            };
            said.push((part, merge));
            let _ = parser.consume_token(&Token::Comma);
        }
    }
    let named = |part| said.iter().rfind(|(name, _)| *name == part).map(|(_, merge)| *merge);
    let merge = |part, default| named(part).or(named("ALL")).unwrap_or(default);
    Ok(LikeOptions {
        constraints: merge("CONSTRAINTS", MergeStrategy::Including),
        generated: merge("GENERATED", MergeStrategy::Including),
        metadata: merge("METADATA", MergeStrategy::Including),
        options: merge("OPTIONS", MergeStrategy::Overwriting),
        partitions: merge("PARTITIONS", MergeStrategy::Including),
        watermarks: merge("WATERMARKS", MergeStrategy::Including),
    })
}
