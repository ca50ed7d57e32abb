//! Matches keywords by their spelling, because many of Flink's are not among `sqlparser`'s own.

use datafusion::sql::sqlparser::parser::{Parser, ParserError};
use datafusion::sql::sqlparser::tokenizer::Token;

/// Whether `token` is `word`, unquoted and in any letter case.
pub fn is_word(token: &Token, word: &str) -> bool {
    let Token::Word(found) = token else { return false };
    found.quote_style.is_none() && found.value.eq_ignore_ascii_case(word)
}

/// Whether the parser's next tokens are `words`, in that order.
pub fn peek_words(parser: &Parser, words: &[&str]) -> bool {
    words.iter().enumerate().all(|(ahead, word)| is_word(&parser.peek_nth_token_ref(ahead).token, word))
}

/// Consumes the next tokens if they are all of `words`, and returns whether they were.
pub fn consume_words(parser: &mut Parser, words: &[&str]) -> bool {
    if !peek_words(parser, words) {
        return false;
    }
    for _ in words {
        parser.advance_token();
    }
    true
}

/// Consumes the next token if it is `word`, and returns whether it was.
pub fn consume_word(parser: &mut Parser, word: &str) -> bool {
    consume_words(parser, &[word])
}

/// Consumes the next token if it is one of `choices`, and returns that choice.
pub fn consume_one_of(parser: &mut Parser, choices: &[&'static str]) -> Option<&'static str> {
    choices.iter().copied().find(|word| consume_word(parser, word))
}

/// Consumes and returns one of `choices`, or fails with a syntax error that lists them.
pub fn expect_one_of(parser: &mut Parser, choices: &[&'static str]) -> Result<&'static str, ParserError> {
    match consume_one_of(parser, choices) {
        Some(word) => Ok(word),
        None => parser.expected_ref(&choices.join(" or "), parser.peek_token_ref()),
    }
}
