//! Cuts a script into tokens, takes its hints out, and refuses what the tokens alone give away.

use datafusion::sql::sqlparser::keywords::Keyword;
use datafusion::sql::sqlparser::parser::Parser;
use datafusion::sql::sqlparser::tokenizer::{Location, Span, Token, TokenWithSpan, Tokenizer};

use super::dialect::FlinkDialect;
use super::{expected, is_word, options};
use crate::Error;
use crate::options::Options;
use crate::sql::fault::{SqlError, SqlResult};
use crate::sql::limits;
use crate::sql::script::{HINT_END, HINT_START};

/// An `OPTIONS` hint becomes one more part of the name before it: its number in these quotes, which
/// no script can write.
pub const HINT_QUOTE: char = '[';

/// They choose among Flink's ways to run a join, all of which give one answer.
const STRATEGY_HINTS: &[&str] = &["BROADCAST", "SHUFFLE_HASH", "SHUFFLE_MERGE", "NEST_LOOP", "MULTI_JOIN"];

#[derive(Default)]
pub struct Lexed {
    /// Without white space. The last is a semicolon.
    pub tokens: Vec<TokenWithSpan>,
    pub hints: Vec<Options>,
    pub hint_starts: Vec<Location>,
    pub ignored_hints: Vec<String>,
}

pub fn lex(text: &str) -> SqlResult<Lexed> {
    let dialect = FlinkDialect::for_tokens(0);
    let all = Tokenizer::new(&dialect, text).tokenize_with_location().map_err(|error| {
        let message = match error.message.as_str() {
            "Unterminated string literal" => "this string is never closed",
            other => other,
        };
        SqlError::at(Span::new(error.location, error.location), Error::invalid(message))
    })?;
    let mut all = all.into_iter().filter(|token| !matches!(token.token, Token::Whitespace(_)));
    let mut lexed = Lexed::default();
    let mut shape = Shape::default();
    while let Some(token) = all.next() {
        let refuse = |error| Err(SqlError::at(token.span, error));
        match &token.token {
            Token::Char(HINT_START) => {
                let inside = all.by_ref().take_while(|token| token.token != Token::Char(HINT_END));
                lexed.hint(Parser::new(&dialect).with_tokens_with_locations(inside.collect()), token.span)?;
                continue;
            }
            Token::Placeholder(_) => {
                return refuse(
                    Error::unsupported("a parameter").help("write ${NAME} and pass --var NAME=VALUE"),
                );
            }
            Token::DollarQuotedString(_) => return refuse(Error::unsupported("a string in dollar quotes")),
            Token::Word(word) if matches!(word.keyword, Keyword::MATCH_RECOGNIZE | Keyword::TABLESAMPLE) => {
                return refuse(Error::unsupported(word.value.to_uppercase()));
            }
            next => shape.add(next, &lexed.tokens).map_err(|error| SqlError::at(token.span, error))?,
        }
        lexed.tokens.push(token);
    }
    let end = lexed.tokens.last().map_or(Location::empty(), |last| last.span.end);
    lexed.tokens.push(TokenWithSpan::at(Token::SemiColon, end, end));
    Ok(lexed)
}

/// Holds a statement to the limits that the parser cannot see for itself.
#[derive(Default)]
struct Shape {
    combinations: usize,
    /// For each open bracket, how many times the parser may read what is inside it.
    open: Vec<usize>,
}

impl Shape {
    fn add(&mut self, next: &Token, before: &[TokenWithSpan]) -> Result<(), Error> {
        match next {
            Token::SemiColon => *self = Self::default(),
            Token::LParen | Token::LBracket => self.open.push(self.open.last().copied().unwrap_or(1)),
            Token::RParen | Token::RBracket => drop(self.open.pop()),
            Token::Word(word) => match word.keyword {
                Keyword::JOIN | Keyword::UNION | Keyword::INTERSECT | Keyword::EXCEPT | Keyword::MINUS => {
                    self.combinations += 1;
                }
                // Each parenthesis of `((SELECT` is tried as a subquery, and then as a join.
                Keyword::SELECT | Keyword::WITH => {
                    let run = before.iter().rev().take_while(|token| token.token == Token::LParen).count();
                    if let Some(readings) = self.open.last_mut() {
                        *readings *= run.max(1);
                        if *readings > 1 << limits::DOUBLED {
                            let what = "the nesting of subqueries in double parentheses";
                            return Err(limits::exceeded(what, limits::DOUBLED));
                        }
                    }
                }
                // The parser would recurse for each one, without counting.
                Keyword::INTERVAL if before.last().is_some_and(|last| is_word(&last.token, "INTERVAL")) => {
                    return Err(Error::invalid("expected the length of an interval, found INTERVAL"));
                }
                _ => {}
            },
            _ => {}
        }
        if self.open.len() > limits::NESTING {
            return Err(limits::exceeded("the depth of nesting", limits::NESTING));
        }
        if self.combinations > limits::COMBINATIONS {
            return Err(limits::exceeded("the number of joins and set operations", limits::COMBINATIONS));
        }
        Ok(())
    }
}

impl Lexed {
    fn hint(&mut self, mut parser: Parser, start: Span) -> SqlResult<()> {
        while parser.peek_token_ref().token != Token::EOF {
            let name = parser.parse_identifier().map_err(|_| {
                SqlError::at(start, Error::invalid("a hint starts with its name, such as OPTIONS"))
            })?;
            let upper = name.value.to_uppercase();
            if upper == "OPTIONS" {
                let number = Token::make_word(&self.hints.len().to_string(), Some(HINT_QUOTE));
                self.tokens.extend([Token::Period, number].map(|token| TokenWithSpan::new(token, start)));
                self.hints.push(options(&mut parser)?);
                self.hint_starts.push(start.start);
            } else if STRATEGY_HINTS.contains(&upper.as_str()) {
                while !parser.consume_token(&Token::RParen) {
                    if parser.next_token().token == Token::EOF {
                        return expected(&parser, ") at the end of the hint");
                    }
                }
                self.ignored_hints.push(upper);
            } else {
                return Err(SqlError::on(&name, Error::unsupported(format!("the hint {upper}"))));
            }
            let _ = parser.consume_token(&Token::Comma);
        }
        Ok(())
    }
}
