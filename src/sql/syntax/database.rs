//! Parses the statements about databases: `CREATE`, `DROP` and `ALTER DATABASE`, and `USE`.

use datafusion::sql::sqlparser::parser::Parser;
use datafusion::sql::sqlparser::tokenizer::Token;

use super::clauses::{
    expect_word, parse_database_name, parse_options, skip_comment_clause, unsupported_form,
};
use super::table_name::check_catalog;
use super::tree::{DatabaseStatement, IfExists};
use crate::sql::error::SqlResult;
use crate::sql::keywords::{consume_one_of, consume_word, consume_words, peek_words};

/// Parses a statement about a database, if one comes next.
pub fn try_parse_database_statement(parser: &mut Parser) -> SqlResult<Option<DatabaseStatement>> {
    let statement = if consume_words(parser, &["CREATE", "DATABASE"]) {
        parse_create_database(parser)?
    } else if consume_words(parser, &["DROP", "DATABASE"]) {
        let if_exists = consume_words(parser, &["IF", "EXISTS"]);
        let name = parse_database_name(parser)?;
        let cascades = consume_one_of(parser, &["CASCADE", "RESTRICT"]) == Some("CASCADE");
        DatabaseStatement::Drop { name, if_exists, cascades }
    } else if consume_words(parser, &["ALTER", "DATABASE"]) {
        let name = parse_database_name(parser)?;
        expect_word(parser, "SET")?;
        parse_options(parser)?;
        DatabaseStatement::Alter(name)
    } else if consume_word(parser, "USE") {
        parse_use(parser)?
    } else {
        return Ok(None);
    };
    Ok(Some(statement))
}

fn parse_create_database(parser: &mut Parser) -> SqlResult<DatabaseStatement> {
    let if_exists =
        if consume_words(parser, &["IF", "NOT", "EXISTS"]) { IfExists::Skip } else { IfExists::Fail };
    let name = parse_database_name(parser)?;
    skip_comment_clause(parser)?;
    if consume_word(parser, "WITH") {
        parse_options(parser)?;
    }
    Ok(DatabaseStatement::Create { name, if_exists })
}

fn parse_use(parser: &mut Parser) -> SqlResult<DatabaseStatement> {
    let has_two_words = matches!(parser.peek_nth_token_ref(1).token, Token::Word(_));
    if has_two_words && consume_word(parser, "CATALOG") {
        check_catalog(&parser.parse_identifier()?)?;
        return Ok(DatabaseStatement::UseCatalog);
    }
    if has_two_words && peek_words(parser, &["MODULES"]) {
        return unsupported_form(parser, "USE", "a database or CATALOG");
    }
    Ok(DatabaseStatement::Use(parse_database_name(parser)?))
}
