//! Parses `CREATE TABLE` and `CREATE VIEW`.

use std::collections::HashMap;

use datafusion::sql::sqlparser::ast::Ident;
use datafusion::sql::sqlparser::parser::Parser;
use datafusion::sql::sqlparser::tokenizer::{Span, Token};

use super::clauses::{
    expect_word, parse_catalog_name, parse_column_list, parse_expression, parse_list, parse_object_kind,
    parse_options, parse_query, parse_string, skip_comment_clause, syntax_error,
};
use super::table_name::TableName;
use super::tree::{
    CatalogObjectKind, CreateTableStatement, CreateViewStatement, FlinkStatement, IfExists, TableOrigin,
};
use crate::Error;
use crate::sql::definition::{
    ColumnDefinition, ColumnKind, LikeOptions, MergeStrategy, TableDefinition, WatermarkDefinition,
};
use crate::sql::error::{SqlError, SqlResult};
use crate::sql::expr::{ColumnType, parse_column_type};
use crate::sql::keywords::{consume_one_of, consume_word, consume_words, is_word, peek_words};

/// The features of a base table that the options of `LIKE` can name.
const LIKE_FEATURES: &[&str] =
    &["ALL", "CONSTRAINTS", "GENERATED", "METADATA", "OPTIONS", "PARTITIONS", "WATERMARKS", "DISTRIBUTION"];

/// Parses what follows the word `CREATE`.
pub fn parse_create(parser: &mut Parser) -> SqlResult<FlinkStatement> {
    let or_replace = consume_words(parser, &["OR", "REPLACE"]);
    let kind = parse_object_kind(parser, "CREATE")?;
    if or_replace && kind == CatalogObjectKind::Table {
        return Err(SqlError::unsupported("CREATE OR REPLACE TABLE"));
    }
    let if_exists = if or_replace {
        IfExists::Replace
    } else if consume_words(parser, &["IF", "NOT", "EXISTS"]) {
        IfExists::Skip
    } else {
        IfExists::Fail
    };
    let name = parse_catalog_name(parser)?;
    match kind {
        CatalogObjectKind::View => parse_view(parser, name, if_exists),
        CatalogObjectKind::Table => parse_table(parser, name, if_exists),
    }
}

/// Parses what follows the name of a new view.
fn parse_view(parser: &mut Parser, name: TableName, if_exists: IfExists) -> SqlResult<FlinkStatement> {
    let has_columns = parser.peek_token_ref().token == Token::LParen;
    let columns = if has_columns { parse_column_list(parser)? } else { Vec::new() };
    skip_comment_clause(parser)?;
    expect_word(parser, "AS")?;
    let query = parse_query(parser)?;
    Ok(FlinkStatement::CreateView(CreateViewStatement { name, if_exists, columns, query }))
}

/// Parses what follows the name of a new table.
fn parse_table(parser: &mut Parser, name: TableName, if_exists: IfExists) -> SqlResult<FlinkStatement> {
    let mut definition = Box::<TableDefinition>::default();
    let has_empty_list = parser.consume_tokens(&[Token::LParen, Token::RParen]);
    if !has_empty_list && parser.peek_token_ref().token == Token::LParen {
        parse_list(parser, |parser| parse_table_element(parser, &mut definition))?;
    }
    skip_comment_clause(parser)?;
    if consume_words(parser, &["PARTITIONED", "BY"]) {
        definition.partitioned_by = parse_column_list(parser)?;
    }
    if consume_word(parser, "DISTRIBUTED") {
        return Err(SqlError::unsupported("DISTRIBUTED"));
    }
    if consume_word(parser, "WITH") {
        definition.options = parse_options(parser)?;
    }
    let origin = if consume_word(parser, "LIKE") {
        Some(TableOrigin::Like { base: parse_catalog_name(parser)?, options: parse_like_options(parser)? })
    } else if consume_word(parser, "AS") {
        Some(TableOrigin::Query(parse_query(parser)?))
    } else {
        None
    };
    Ok(FlinkStatement::CreateTable(CreateTableStatement { name, if_exists, definition, origin }))
}

/// Parses one column, watermark or primary key, and adds it to `table`.
pub fn parse_table_element(parser: &mut Parser, table: &mut TableDefinition) -> SqlResult<()> {
    let start = parser.peek_token_ref().span;
    if consume_words(parser, &["WATERMARK", "FOR"]) {
        return parse_watermark(parser, table, start);
    }
    if peek_words(parser, &["UNIQUE"]) && parser.peek_nth_token_ref(1).token == Token::LParen {
        return Err(SqlError::unsupported("UNIQUE"));
    }
    if consume_primary_key_words(parser, table)? {
        let columns = parse_column_list(parser)?;
        return finish_primary_key(parser, table, columns);
    }
    let column = parse_column(parser)?;
    if consume_primary_key_words(parser, table)? {
        finish_primary_key(parser, table, vec![column.name.clone()])?;
    }
    table.declared_columns.push(column);
    skip_comment_clause(parser)
}

/// Parses what follows the words `WATERMARK FOR`, which begin at `start`.
fn parse_watermark(parser: &mut Parser, table: &mut TableDefinition, start: Span) -> SqlResult<()> {
    let column = parser.parse_identifier()?;
    if parser.peek_token_ref().token == Token::Period {
        let error = Error::unsupported("a WATERMARK for a nested field");
        return Err(SqlError::at_name(&column, error.help("give the field a computed column of its own")));
    }
    expect_word(parser, "AS")?;
    let expr = parse_expression(parser)?;
    if table.watermark.is_some() {
        return Err(SqlError::at(start, Error::invalid("a table has at most one WATERMARK")));
    }
    table.watermark = Some(WatermarkDefinition { column, expr });
    Ok(())
}

fn parse_column(parser: &mut Parser) -> SqlResult<ColumnDefinition> {
    let name = parser.parse_identifier()?;
    if consume_word(parser, "AS") {
        let kind = ColumnKind::Computed(Box::new(parse_expression(parser)?));
        return Ok(ColumnDefinition { name, kind, not_null: false, nested_not_null: Vec::new() });
    }
    let ColumnType { data_type, nested_not_null } = parse_column_type(parser)?;
    let not_null = !consume_word(parser, "NULL") && consume_words(parser, &["NOT", "NULL"]);
    if !consume_word(parser, "METADATA") {
        return Ok(ColumnDefinition {
            name,
            kind: ColumnKind::Physical(data_type),
            not_null,
            nested_not_null,
        });
    }
    let key = if consume_word(parser, "FROM") {
        parse_string(parser, "a metadata key")?
    } else {
        name.value.clone()
    };
    let read_only = consume_word(parser, "VIRTUAL");
    Ok(ColumnDefinition {
        name,
        kind: ColumnKind::Metadata { data_type, key, read_only },
        not_null,
        nested_not_null,
    })
}

/// Consumes `[CONSTRAINT name] PRIMARY KEY`, and returns whether it came next. `table` gets the name.
fn consume_primary_key_words(parser: &mut Parser, table: &mut TableDefinition) -> SqlResult<bool> {
    if peek_words(parser, &["CONSTRAINT"]) && is_word(&parser.peek_nth_token_ref(2).token, "PRIMARY") {
        parser.advance_token();
        table.primary_key_name = Some(parser.parse_identifier()?.value);
    }
    Ok(consume_words(parser, &["PRIMARY", "KEY"]))
}

/// Parses the `NOT ENFORCED` that ends a primary key, and makes `columns` the key of `table`.
fn finish_primary_key(
    parser: &mut Parser,
    table: &mut TableDefinition,
    columns: Vec<Ident>,
) -> SqlResult<()> {
    let span = parser.get_current_token().span;
    if !consume_words(parser, &["NOT", "ENFORCED"]) {
        let error = Error::unsupported("an enforced PRIMARY KEY").help("write NOT ENFORCED after it");
        return Err(SqlError::at(span, error));
    }
    if !table.primary_key.is_empty() {
        return Err(SqlError::at(span, Error::invalid("a table has at most one PRIMARY KEY")));
    }
    table.primary_key = columns;
    Ok(())
}

/// Parses the optional `(EXCLUDING ALL INCLUDING OPTIONS …)` after the base table of `LIKE`.
fn parse_like_options(parser: &mut Parser) -> SqlResult<LikeOptions> {
    let mut strategies = HashMap::new();
    if parser.consume_token(&Token::LParen) {
        while !parser.consume_token(&Token::RParen) {
            let strategy = parse_merge_strategy(parser)?;
            let Some(feature) = consume_one_of(parser, LIKE_FEATURES) else {
                return syntax_error(parser, &format!("one of {}", LIKE_FEATURES.join(", ")));
            };
            strategies.insert(feature, strategy);
            let _ = parser.consume_token(&Token::Comma);
        }
    }
    let strategy_for =
        |feature, default| strategies.get(feature).or(strategies.get("ALL")).copied().unwrap_or(default);
    Ok(LikeOptions {
        constraints: strategy_for("CONSTRAINTS", MergeStrategy::Including),
        generated: strategy_for("GENERATED", MergeStrategy::Including),
        metadata: strategy_for("METADATA", MergeStrategy::Including),
        options: strategy_for("OPTIONS", MergeStrategy::Overwriting),
        partitions: strategy_for("PARTITIONS", MergeStrategy::Including),
        watermarks: strategy_for("WATERMARKS", MergeStrategy::Including),
    })
}

fn parse_merge_strategy(parser: &mut Parser) -> SqlResult<MergeStrategy> {
    if consume_word(parser, "INCLUDING") {
        Ok(MergeStrategy::Including)
    } else if consume_word(parser, "EXCLUDING") {
        Ok(MergeStrategy::Excluding)
    } else if consume_word(parser, "OVERWRITING") {
        Ok(MergeStrategy::Overwriting)
    } else {
        syntax_error(parser, "INCLUDING, EXCLUDING or OVERWRITING")
    }
}
