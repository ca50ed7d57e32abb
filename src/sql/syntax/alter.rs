//! Parses `ALTER TABLE` and `ALTER VIEW`.

use datafusion::sql::sqlparser::parser::Parser;
use datafusion::sql::sqlparser::tokenizer::Token;

use super::clauses::{
    expect_word, parse_catalog_name, parse_column_list, parse_list, parse_object_kind, parse_options,
    parse_query, parse_string, syntax_error,
};
use super::create::parse_table_element;
use super::tree::{AlterStatement, AlterationKind, CatalogObjectKind, FlinkStatement};
use crate::Error;
use crate::sql::alteration::{ColumnPosition, SchemaElements, TableChange};
use crate::sql::error::{SqlError, SqlResult};
use crate::sql::keywords::{consume_word, consume_words, expect_one_of, peek_words};

/// Parses what follows the word `ALTER`.
pub fn parse_alter(parser: &mut Parser) -> SqlResult<FlinkStatement> {
    let kind = parse_object_kind(parser, "ALTER")?;
    let if_exists = consume_words(parser, &["IF", "EXISTS"]);
    let name = parse_catalog_name(parser)?;
    let alteration = if consume_words(parser, &["RENAME", "TO"]) {
        AlterationKind::Rename(Box::new(parse_catalog_name(parser)?))
    } else if kind == CatalogObjectKind::Table {
        AlterationKind::Definition(Box::new(parse_table_change(parser)?))
    } else if consume_word(parser, "AS") {
        AlterationKind::Query(parse_query(parser)?)
    } else {
        return syntax_error(parser, "RENAME TO or AS");
    };
    Ok(FlinkStatement::Alter(AlterStatement { name, kind, if_exists, alteration }))
}

fn parse_table_change(parser: &mut Parser) -> SqlResult<TableChange> {
    refuse_partitions_and_distribution(parser)?;
    let verb = expect_one_of(parser, &["ADD", "MODIFY", "DROP", "RENAME", "SET", "RESET"])?;
    refuse_partitions_and_distribution(parser)?;
    Ok(match verb {
        "ADD" => TableChange::Add(parse_schema_elements(parser)?),
        "MODIFY" => TableChange::Modify(parse_schema_elements(parser)?),
        "DROP" => parse_dropped_element(parser)?,
        "RENAME" => {
            consume_word(parser, "COLUMN");
            let old_name = parser.parse_identifier()?;
            expect_word(parser, "TO")?;
            TableChange::RenameColumn { old_name, new_name: parser.parse_identifier()? }
        }
        "SET" => TableChange::SetOptions(parse_options(parser)?),
        _ => TableChange::ResetOptions(parse_list(parser, |parser| {
            parse_string(parser, "the name of an option")
        })?),
    })
}

fn refuse_partitions_and_distribution(parser: &Parser) -> SqlResult<()> {
    let starts_partition = (peek_words(parser, &["PARTITION"])
        && parser.peek_nth_token_ref(1).token == Token::LParen)
        || peek_words(parser, &["IF", "EXISTS", "PARTITION"])
        || peek_words(parser, &["IF", "NOT", "EXISTS", "PARTITION"]);
    let error = if starts_partition {
        Error::unsupported("ALTER TABLE of a PARTITION")
            .help("a table's partitions are the folders that it has")
    } else if peek_words(parser, &["DISTRIBUTION"]) {
        Error::unsupported("ALTER TABLE of a DISTRIBUTION")
            .help("if it is a column's name, put it in backticks")
    } else {
        return Ok(());
    };
    Err(SqlError::at(parser.peek_token_ref().span, error))
}

/// Parses the one element, or the list of elements, after `ADD` or `MODIFY`.
fn parse_schema_elements(parser: &mut Parser) -> SqlResult<SchemaElements> {
    let mut elements = SchemaElements::default();
    consume_word(parser, "COLUMN");
    if parser.peek_token_ref().token == Token::LParen {
        parse_list(parser, |parser| parse_schema_element(parser, &mut elements))?;
    } else {
        parse_schema_element(parser, &mut elements)?;
    }
    Ok(elements)
}

/// Parses a column with its position, a watermark or a primary key, and adds it to `elements`.
fn parse_schema_element(parser: &mut Parser, elements: &mut SchemaElements) -> SqlResult<()> {
    parse_table_element(parser, &mut elements.declared)?;
    let is_column = elements.declared.declared_columns.len() > elements.positions.len();
    if is_column {
        elements.positions.push(if consume_word(parser, "FIRST") {
            Some(ColumnPosition::First)
        } else if consume_word(parser, "AFTER") {
            Some(ColumnPosition::After(parser.parse_identifier()?))
        } else {
            None
        });
    }
    Ok(())
}

fn parse_dropped_element(parser: &mut Parser) -> SqlResult<TableChange> {
    if consume_words(parser, &["PRIMARY", "KEY"]) {
        return Ok(TableChange::DropPrimaryKey(None));
    }
    if consume_word(parser, "CONSTRAINT") {
        return Ok(TableChange::DropPrimaryKey(Some(parser.parse_identifier()?)));
    }
    if consume_word(parser, "WATERMARK") {
        return Ok(TableChange::DropWatermark);
    }
    consume_word(parser, "COLUMN");
    if parser.peek_token_ref().token == Token::LParen {
        return Ok(TableChange::DropColumns(parse_column_list(parser)?));
    }
    let column = parser.parse_identifier()?;
    if parser.peek_token_ref().token == Token::Period {
        return Err(SqlError::at_name(&column, Error::unsupported("ALTER TABLE of a nested field")));
    }
    Ok(TableChange::DropColumns(vec![column]))
}
