//! Rewrites the tokens of Flink's `MATCH_RECOGNIZE` into the form that `sqlparser` reads.
//!
//! | Flink's syntax | Becomes |
//! |---|---|
//! | `(query) MATCH_RECOGNIZE`, or any other input with parentheses | The call [`MATCH_INPUT_CALL`] of `SELECT * FROM (query)` |
//! | `WITHIN interval DEFINE` | A first definition, of the symbol for which [`is_within_symbol`] holds |
//! | `SKIP TO variable` | `SKIP TO LAST variable` |
//! | `RUNNING call`, and in `MEASURES` `FINAL call` | `call`, which is the same with one row for each match |
//!
//! A reluctant quantifier needs no rewriting: `A+?` is read as a repetition of a repetition.

use datafusion::sql::sqlparser::ast::Ident;
use datafusion::sql::sqlparser::tokenizer::{Span, Token, TokenWithSpan};

use crate::Error;
use crate::sql::error::{SqlError, SqlResult};
use crate::sql::keywords::is_word;
use crate::sql::limits;

/// The name of the table function that stands for the input of a `MATCH_RECOGNIZE`. Its argument is a subquery.
pub const MATCH_INPUT_CALL: &str = "MATCH_RECOGNIZE INPUT";

const MATCH_RECOGNIZE: &str = "MATCH_RECOGNIZE";
const WITHIN: &str = "WITHIN";
/// No identifier of a script has this quote.
const WITHIN_QUOTE: char = '[';
const MAX_PATTERN_TOKENS: usize = 1000;
/// The calls that `RUNNING` or `FINAL` may come before.
const CALLS_WITH_SEMANTICS: &[&str] = &["FIRST", "LAST", "COUNT", "SUM", "AVG", "MIN", "MAX"];

/// Whether `symbol` is the one whose definition is the interval of `WITHIN`.
pub fn is_within_symbol(symbol: &Ident) -> bool {
    symbol.quote_style == Some(WITHIN_QUOTE)
}

/// Whether the token after `earlier` is inside the parentheses of a `PATTERN`, where `?` is no parameter.
pub fn is_inside_pattern(earlier: &[TokenWithSpan]) -> bool {
    let mut closed_groups = 0;
    for pair in earlier.windows(2).rev().take(MAX_PATTERN_TOKENS) {
        match pair[1].token {
            Token::RParen => closed_groups += 1,
            Token::LParen if closed_groups > 0 => closed_groups -= 1,
            Token::LParen if is_word(&pair[0].token, "PATTERN") => return true,
            _ => {}
        }
    }
    false
}

/// The part of a `MATCH_RECOGNIZE` that a token is in.
#[derive(Clone, Copy, PartialEq, Eq)]
enum ClausePart {
    BeforePattern,
    /// The pattern, whose first token has this index in the script.
    Pattern(usize),
    Within,
    Define,
}

/// A `MATCH_RECOGNIZE` whose closing parenthesis is yet to come.
struct OpenClause {
    /// How many parentheses are open between its clauses.
    depth: usize,
    part: ClausePart,
}

/// Rewrites each `MATCH_RECOGNIZE` in the tokens of a script.
pub fn rewrite_match_clauses(tokens: Vec<TokenWithSpan>) -> SqlResult<Vec<TokenWithSpan>> {
    if !tokens.iter().any(|token| is_word(&token.token, MATCH_RECOGNIZE)) {
        return Ok(tokens);
    }
    let mut rewritten: Vec<TokenWithSpan> = Vec::new();
    let mut open_clauses: Vec<OpenClause> = Vec::new();
    let mut depth = 0_usize;
    for (index, token) in tokens.iter().enumerate() {
        match token.token {
            Token::LParen => depth += 1,
            Token::RParen => depth = depth.saturating_sub(1),
            Token::SemiColon => depth = 0,
            _ => {}
        }
        let opens_parenthesis = tokens.get(index + 1).is_some_and(|next| next.token == Token::LParen);
        if is_word(&token.token, MATCH_RECOGNIZE) && opens_parenthesis {
            wrap_input(&mut rewritten, token.span);
            rewritten.push(token.clone());
            open_clauses.push(OpenClause { depth: depth + 1, part: ClausePart::BeforePattern });
            continue;
        }
        open_clauses.retain(|clause| clause.depth <= depth);
        match open_clauses.last_mut() {
            Some(clause) => rewritten.extend(clause.rewrite(&tokens, index, depth)?),
            None => rewritten.push(token.clone()),
        }
    }
    Ok(rewritten)
}

impl OpenClause {
    /// The tokens that replace the one at `index` of `tokens`, which lies within `depth` parentheses.
    fn rewrite(
        &mut self,
        tokens: &[TokenWithSpan],
        index: usize,
        depth: usize,
    ) -> SqlResult<Vec<TokenWithSpan>> {
        let current = &tokens[index];
        let token_at = |ahead: usize| tokens.get(index + ahead).map_or(&Token::EOF, |token| &token.token);
        let is_at = |ahead: usize, word: &str| is_word(token_at(ahead), word);
        let starts_clause = |word: &str| depth == self.depth && is_at(0, word);
        let precedes_call =
            CALLS_WITH_SEMANTICS.iter().any(|name| is_at(1, name)) && *token_at(2) == Token::LParen;

        let mut replacement = vec![current.token.clone()];
        match self.part {
            ClausePart::BeforePattern if starts_clause("PATTERN") && *token_at(1) == Token::LParen => {
                self.part = ClausePart::Pattern(index + 2);
            }
            ClausePart::BeforePattern
                if starts_clause("TO") && is_at(2, "PATTERN") && *token_at(3) == Token::LParen =>
            {
                replacement.push(Token::make_keyword("LAST"));
            }
            ClausePart::BeforePattern if is_at(0, "FINAL") && precedes_call => replacement.clear(),
            ClausePart::Pattern(_) if starts_clause(WITHIN) => {
                self.part = ClausePart::Within;
                let symbol = Token::make_word(WITHIN, Some(WITHIN_QUOTE));
                replacement = vec![Token::make_keyword("DEFINE"), symbol, Token::make_keyword("AS")];
            }
            ClausePart::Pattern(_) if starts_clause("DEFINE") => self.part = ClausePart::Define,
            ClausePart::Pattern(start) if index >= start + MAX_PATTERN_TOKENS => {
                return Err(SqlError::at(
                    current.span,
                    limits::exceeded("the length of a PATTERN", MAX_PATTERN_TOKENS),
                ));
            }
            ClausePart::Within if starts_clause("DEFINE") => {
                self.part = ClausePart::Define;
                replacement = vec![Token::Comma];
            }
            ClausePart::Pattern(_) | ClausePart::Within if starts_clause("SUBSET") => {
                let error = Error::unsupported("SUBSET")
                    .help("a column with no variable reads all rows of the match");
                return Err(SqlError::at(current.span, error));
            }
            _ if is_at(0, "RUNNING") && precedes_call => replacement.clear(),
            _ => {}
        }
        Ok(replacement.into_iter().map(|token| TokenWithSpan::new(token, current.span)).collect())
    }
}

/// If the table that `tokens` end with has parentheses, makes it the argument of a [`MATCH_INPUT_CALL`].
fn wrap_input(tokens: &mut Vec<TokenWithSpan>, span: Span) {
    let mut start = tokens.len();
    let mut depth = 0;
    while let Some(TokenWithSpan { token, .. }) = tokens[..start].last() {
        let precedes_table =
            matches!(token, Token::Comma | Token::LParen) || is_word(token, "FROM") || is_word(token, "JOIN");
        match token {
            Token::SemiColon => return,
            _ if depth == 0 && precedes_table => break,
            Token::RParen => depth += 1,
            Token::LParen => depth -= 1,
            _ => {}
        }
        start -= 1;
    }
    if tokens[start..].iter().all(|token| token.token != Token::LParen) {
        return;
    }
    let name = Token::make_word(MATCH_INPUT_CALL, Some('`'));
    let opening = [
        name,
        Token::LParen,
        Token::LParen,
        Token::make_keyword("SELECT"),
        Token::Mul,
        Token::make_keyword("FROM"),
    ];
    tokens.splice(start..start, opening.map(|token| TokenWithSpan::new(token, span)));
    tokens.extend([Token::RParen, Token::RParen].map(|token| TokenWithSpan::new(token, span)));
}
