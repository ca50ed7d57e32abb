//! Splits a script into tokens, takes its hints out, and rejects what the tokens alone show to be unsupported
//! or too complex.

use datafusion::sql::sqlparser::keywords::Keyword;
use datafusion::sql::sqlparser::parser::Parser;
use datafusion::sql::sqlparser::tokenizer::{
    Location, Span, Token, TokenWithSpan, Tokenizer, TokenizerError, Whitespace,
};

use super::clauses::{parse_list, parse_options, parse_string, syntax_error};
use super::dialect::FlinkDialect;
use super::match_clause::{is_inside_pattern, rewrite_match_clauses};
use super::table_name::HINT_QUOTE;
use crate::options::Options;
use crate::sql::error::{SqlError, SqlResult};
use crate::sql::keywords::is_word;
use crate::sql::limits::{self, MAX_DOUBLE_PARENTHESES, MAX_JOINS_AND_SET_OPERATIONS, MAX_NESTING};
use crate::sql::script::{HINT_END, HINT_START};
use crate::{Error, Result};

/// Hints that choose among Flink's join algorithms. They change no result, and so are ignored.
const JOIN_STRATEGY_HINTS: &[&str] =
    &["BROADCAST", "SHUFFLE_HASH", "SHUFFLE_MERGE", "NEST_LOOP", "MULTI_JOIN"];

/// The tokens of a script, and the hints that were taken out of it.
#[derive(Default)]
pub struct TokenizedScript {
    /// Every token but white space, and then one more semicolon.
    pub tokens: Vec<TokenWithSpan>,
    /// The options of each `OPTIONS` hint, and the arguments of each `STATE_TTL` hint.
    pub hints: Vec<Options>,
    /// Where each `OPTIONS` hint starts.
    pub hint_starts: Vec<Location>,
    /// The names of the join strategy hints.
    pub ignored_hints: Vec<String>,
}

/// Tokenizes the expanded text of a script.
pub fn tokenize(text: &str) -> SqlResult<TokenizedScript> {
    let dialect = FlinkDialect::new(0);
    let tokens = Tokenizer::new(&dialect, text).tokenize_with_location().map_err(reword_tokenizer_error)?;
    let mut tokens = tokens.into_iter().filter(|token| !matches!(token.token, Token::Whitespace(_)));
    let mut script = TokenizedScript::default();
    let mut complexity = StatementComplexity::default();
    while let Some(token) = tokens.next() {
        if token.token == Token::Char(HINT_START) {
            let mut hint_end = token.span.end;
            let rest = tokens.by_ref().inspect(|token| hint_end = token.span.end);
            let inside = rest.take_while(|token| token.token != Token::Char(HINT_END)).collect();
            script.parse_hints(Parser::new(&dialect).with_tokens_with_locations(inside), token.span)?;
            // Workers get the text of a statement up to the end of its last token, which may stand for this hint.
            if let Some(index) = script.tokens.last_mut().filter(|last| last.span == token.span) {
                index.span.end = hint_end;
            }
            continue;
        }
        let at_token = |error| SqlError::at(token.span, error);
        check_supported(&token.token, &script.tokens).map_err(at_token)?;
        complexity.add_token(&token.token, &script.tokens).map_err(at_token)?;
        script.tokens.push(token);
    }
    free_top_as_a_name(&mut script.tokens);
    script.tokens = rewrite_match_clauses(script.tokens)?;
    let end = script.tokens.last().map_or(Location::empty(), |last| last.span.end);
    script.tokens.push(TokenWithSpan::at(Token::SemiColon, end, end));
    Ok(script)
}

/// Makes `top` an ordinary name, as it is in Flink, except where it starts another dialect's `SELECT TOP 5`.
fn free_top_as_a_name(tokens: &mut [TokenWithSpan]) {
    for index in 0..tokens.len() {
        let has_count = tokens.get(index + 1).is_some_and(|next| matches!(next.token, Token::Number(..)));
        if let Token::Word(word) = &mut tokens[index].token
            && word.keyword == Keyword::TOP
            && !has_count
        {
            word.keyword = Keyword::NoKeyword;
        }
    }
}

fn reword_tokenizer_error(error: TokenizerError) -> SqlError {
    let message = match error.message.as_str() {
        "Unterminated string literal" => "this string is never closed",
        other => other,
    };
    SqlError::at(Span::new(error.location, error.location), Error::invalid(message))
}

/// Rejects what `token`, which follows `earlier`, shows to be unsupported.
fn check_supported(token: &Token, earlier: &[TokenWithSpan]) -> Result<()> {
    match token {
        Token::Placeholder(_) if !is_inside_pattern(earlier) => {
            Err(Error::unsupported("a parameter").help("write ${NAME} and pass --var NAME=VALUE"))
        }
        Token::DollarQuotedString(_) => Err(Error::unsupported("a string in dollar quotes")),
        Token::Word(word) if word.keyword == Keyword::TABLESAMPLE => {
            Err(Error::unsupported(word.value.to_uppercase()))
        }
        _ => Ok(()),
    }
}

/// Follows the tokens of a statement, to enforce the limits that the parser does not check itself.
#[derive(Default)]
struct StatementComplexity {
    joins_and_set_operations: usize,
    /// For each open bracket, how many times the parser's backtracking may read what is inside it.
    passes_by_open_bracket: Vec<usize>,
}

impl StatementComplexity {
    /// Accounts for `token`, which follows `earlier`, and fails if it exceeds a limit.
    fn add_token(&mut self, token: &Token, earlier: &[TokenWithSpan]) -> Result<()> {
        match token {
            Token::SemiColon => *self = Self::default(),
            Token::LParen | Token::LBracket => {
                let outer_passes = self.passes_by_open_bracket.last().copied().unwrap_or(1);
                self.passes_by_open_bracket.push(outer_passes);
            }
            Token::RParen | Token::RBracket => {
                self.passes_by_open_bracket.pop();
            }
            Token::Word(word) => self.add_keyword(word.keyword, earlier)?,
            _ => {}
        }
        if self.passes_by_open_bracket.len() > MAX_NESTING {
            return Err(limits::exceeded("the depth of nesting", MAX_NESTING));
        }
        if self.joins_and_set_operations > MAX_JOINS_AND_SET_OPERATIONS {
            return Err(limits::exceeded(
                "the number of joins and set operations",
                MAX_JOINS_AND_SET_OPERATIONS,
            ));
        }
        Ok(())
    }

    fn add_keyword(&mut self, keyword: Keyword, earlier: &[TokenWithSpan]) -> Result<()> {
        match keyword {
            Keyword::JOIN | Keyword::UNION | Keyword::INTERSECT | Keyword::EXCEPT | Keyword::MINUS => {
                self.joins_and_set_operations += 1;
            }
            // Each parenthesis of `((SELECT` is tried as a subquery, and then as a join.
            Keyword::SELECT | Keyword::WITH => {
                let parentheses =
                    earlier.iter().rev().take_while(|token| token.token == Token::LParen).count();
                if let Some(passes) = self.passes_by_open_bracket.last_mut() {
                    *passes *= parentheses.max(1);
                    if *passes > 1 << MAX_DOUBLE_PARENTHESES {
                        let quantity = "the nesting of subqueries in double parentheses";
                        return Err(limits::exceeded(quantity, MAX_DOUBLE_PARENTHESES));
                    }
                }
            }
            // The parser would recurse for each `INTERVAL` in a row, without counting towards its limit.
            Keyword::INTERVAL if earlier.last().is_some_and(|last| is_word(&last.token, "INTERVAL")) => {
                return Err(Error::invalid("expected the length of an interval, found INTERVAL"));
            }
            _ => {}
        }
        Ok(())
    }
}

impl TokenizedScript {
    /// Parses the hints inside one `/*+ … */`, which opens at `start`.
    fn parse_hints(&mut self, mut parser: Parser, start: Span) -> SqlResult<()> {
        while parser.peek_token_ref().token != Token::EOF {
            let Ok(name) = parser.parse_identifier() else {
                return Err(SqlError::at(
                    start,
                    Error::invalid("a hint starts with its name, such as OPTIONS"),
                ));
            };
            let uppercase_name = name.value.to_uppercase();
            if uppercase_name == "OPTIONS" {
                // The hint's index becomes one more part of the table name before it.
                let index = Token::make_word(&self.hints.len().to_string(), Some(HINT_QUOTE));
                self.tokens.push(TokenWithSpan::new(Token::Period, start));
                self.tokens.push(TokenWithSpan::new(index, start));
                self.hints.push(parse_options(&mut parser)?);
                self.hint_starts.push(start.start);
            } else if uppercase_name == "STATE_TTL" {
                self.add_state_ttl_hint(&mut parser, name.span)?;
            } else if JOIN_STRATEGY_HINTS.contains(&uppercase_name.as_str()) {
                skip_hint_arguments(&mut parser)?;
                self.ignored_hints.push(uppercase_name);
            } else {
                return Err(SqlError::at_name(
                    &name,
                    Error::unsupported(format!("the hint {uppercase_name}")),
                ));
            }
            let _ = parser.consume_token(&Token::Comma);
        }
        Ok(())
    }

    /// Parses the arguments of `STATE_TTL`. The hint's index is left as a comment, which the parser attaches to the
    /// `SELECT` before it.
    fn add_state_ttl_hint(&mut self, parser: &mut Parser, span: Span) -> SqlResult<()> {
        let previous = self.tokens.iter().rfind(|token| !matches!(token.token, Token::Whitespace(_)));
        if !previous.is_some_and(|previous| is_word(&previous.token, "SELECT")) {
            return Err(SqlError::at(span, Error::invalid("a STATE_TTL hint goes right after SELECT")));
        }
        let arguments = parse_list(parser, |parser| {
            let table = parser.parse_identifier()?;
            parser.expect_token(&Token::Eq)?;
            Ok((table.value, parse_string(parser, "a time to live")?))
        })?;
        let comment = Whitespace::MultiLineComment(format!("+{}", self.hints.len()));
        self.tokens.push(TokenWithSpan::new(Token::Whitespace(comment), span));
        self.hints.push(arguments.into_iter().collect());
        Ok(())
    }
}

/// Consumes everything up to and including the next `)`.
fn skip_hint_arguments(parser: &mut Parser) -> SqlResult<()> {
    while !parser.consume_token(&Token::RParen) {
        if parser.next_token().token == Token::EOF {
            return syntax_error(parser, ") at the end of the hint");
        }
    }
    Ok(())
}
