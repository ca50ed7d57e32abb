//! Parses Flink's data types into `sqlparser`'s `DataType`.

use datafusion::sql::sqlparser::ast::{
    ArrayElemTypeDef, BinaryLength, CharacterLength, DataType, ExactNumberInfo, Ident, StructBracketKind,
    StructField, TimezoneInfo,
};
use datafusion::sql::sqlparser::parser::{Parser, ParserError};
use datafusion::sql::sqlparser::tokenizer::Token;

use super::types::TIMESTAMP_LTZ;
use crate::format::{ARRAY_ELEMENT_STEP, MAP_KEY_STEP, MAP_VALUE_STEP};
use crate::sql::keywords::{consume_word, consume_words};

/// How deeply arrays, maps and rows may be nested in one type.
const MAX_TYPE_DEPTH: usize = 32;

/// Parses a type. A `NOT NULL` after the whole type is left to the caller.
pub fn parse_type(parser: &mut Parser) -> Result<DataType, ParserError> {
    Ok(parse_column_type(parser)?.data_type)
}

/// A type, and which of the types in it are `NOT NULL`.
pub struct ColumnType {
    pub data_type: DataType,
    /// The path from the whole type to each of them, with the steps of [`NotNullFields`](crate::format::NotNullFields).
    pub nested_not_null: Vec<Vec<String>>,
}

/// As [`parse_type`], for the type of a column.
pub fn parse_column_type(parser: &mut Parser) -> Result<ColumnType, ParserError> {
    let mut type_parser = TypeParser { parser, depth: 0, has_pending_bracket: false, not_null: Vec::new() };
    let data_type = type_parser.parse_with_suffixes()?;
    if type_parser.has_pending_bracket {
        return parser.expected_ref("one '>'", parser.get_current_token());
    }
    Ok(ColumnType { data_type, nested_not_null: type_parser.not_null })
}

/// A recursive descent parser for one type.
struct TypeParser<'p, 'd> {
    parser: &'p mut Parser<'d>,
    depth: usize,
    /// The token `>>` has been consumed, and only its first `>` has closed a type. The second comes before
    /// any further token.
    has_pending_bracket: bool,
    /// The paths of the nested `NOT NULL` types. Each gains a step whenever a type around it has been parsed.
    not_null: Vec<Vec<String>>,
}

impl TypeParser<'_, '_> {
    /// Parses a type and any `ARRAY` or `MULTISET` after it, as in `INT ARRAY`.
    fn parse_with_suffixes(&mut self) -> Result<DataType, ParserError> {
        let outer_depth = self.depth;
        let first_path = self.not_null.len();
        self.increase_depth()?;
        let mut data_type = self.parse_without_suffixes()?;
        while !self.has_pending_bracket {
            if consume_word(self.parser, "ARRAY") {
                data_type = array_type(data_type);
                self.prefix_paths(first_path, ARRAY_ELEMENT_STEP);
            } else if consume_word(self.parser, "MULTISET") {
                data_type = multiset_type(data_type);
                self.prefix_paths(first_path, MAP_KEY_STEP);
            } else {
                break;
            }
            self.increase_depth()?;
        }
        self.depth = outer_depth;
        Ok(data_type)
    }

    fn increase_depth(&mut self) -> Result<(), ParserError> {
        self.depth += 1;
        if self.depth > MAX_TYPE_DEPTH {
            let expected = format!("a type nested at most {MAX_TYPE_DEPTH} deep");
            return self.parser.expected_ref(&expected, self.parser.peek_token_ref());
        }
        Ok(())
    }

    /// Parses a type that lies one `step` inside another, and its `NULL` or `NOT NULL`.
    fn parse_nested(&mut self, step: &str) -> Result<DataType, ParserError> {
        let first_path = self.not_null.len();
        let data_type = self.parse_with_suffixes()?;
        if !self.has_pending_bracket {
            if consume_words(self.parser, &["NOT", "NULL"]) {
                self.not_null.push(Vec::new());
            } else {
                consume_word(self.parser, "NULL");
            }
        }
        self.prefix_paths(first_path, step);
        Ok(data_type)
    }

    /// Puts `step` at the start of the paths from the index `first_path` on.
    fn prefix_paths(&mut self, first_path: usize, step: &str) {
        for path in &mut self.not_null[first_path..] {
            path.insert(0, step.to_owned());
        }
    }

    fn parse_without_suffixes(&mut self) -> Result<DataType, ParserError> {
        let token = self.parser.next_token();
        let Token::Word(word) = &token.token else { return self.parser.expected("a type", token) };
        Ok(match word.value.to_uppercase().as_str() {
            "BOOLEAN" => DataType::Boolean,
            "TINYINT" => DataType::TinyInt(None),
            "SMALLINT" => DataType::SmallInt(None),
            "INT" | "INTEGER" => DataType::Int(None),
            "BIGINT" => DataType::BigInt(None),
            "FLOAT" | "REAL" => DataType::Float(ExactNumberInfo::None),
            "DOUBLE" => {
                consume_word(self.parser, "PRECISION");
                DataType::Double(ExactNumberInfo::None)
            }
            "DECIMAL" | "DEC" | "NUMERIC" => {
                DataType::Decimal(self.parser.parse_exact_number_optional_precision_scale()?)
            }
            "STRING" => DataType::String(None),
            "CHAR" | "CHARACTER" if consume_word(self.parser, "VARYING") => {
                DataType::Varchar(self.parse_character_length()?)
            }
            "CHAR" | "CHARACTER" => DataType::Char(self.parse_character_length()?),
            "VARCHAR" => DataType::Varchar(self.parse_character_length()?),
            "BYTES" => DataType::Bytes(None),
            "BINARY" => DataType::Binary(self.parser.parse_optional_precision()?),
            "VARBINARY" => DataType::Varbinary(self.parse_binary_length()?),
            "DATE" => DataType::Date,
            "TIME" => {
                let precision = self.parser.parse_optional_precision()?;
                consume_words(self.parser, &["WITHOUT", "TIME", "ZONE"]);
                DataType::Time(precision, TimezoneInfo::None)
            }
            "TIMESTAMP" => self.parse_timestamp()?,
            TIMESTAMP_LTZ => timestamp_ltz_type(self.parser.parse_optional_precision()?),
            "ARRAY" => array_type(self.parse_element_type()?),
            "MULTISET" => multiset_type(self.parse_element_type()?),
            "MAP" => self.parse_map()?,
            "ROW" => self.parse_row()?,
            name @ ("INTERVAL" | "RAW" | "VARIANT" | "BITMAP" | "STRUCTURED") => {
                return Err(ParserError::ParserError(format!(
                    "the type {name} is not supported{}",
                    token.span.start
                )));
            }
            _ => return self.parser.expected("a type", token),
        })
    }

    fn parse_character_length(&mut self) -> Result<Option<CharacterLength>, ParserError> {
        let length = self.parser.parse_optional_precision()?;
        Ok(length.map(|length| CharacterLength::IntegerLength { length, unit: None }))
    }

    fn parse_binary_length(&mut self) -> Result<Option<BinaryLength>, ParserError> {
        let length = self.parser.parse_optional_precision()?;
        Ok(length.map(|length| BinaryLength::IntegerLength { length }))
    }

    /// Parses what follows the word `TIMESTAMP`.
    fn parse_timestamp(&mut self) -> Result<DataType, ParserError> {
        let precision = self.parser.parse_optional_precision()?;
        if consume_words(self.parser, &["WITH", "LOCAL", "TIME", "ZONE"]) {
            return Ok(timestamp_ltz_type(precision));
        }
        consume_words(self.parser, &["WITHOUT", "TIME", "ZONE"]);
        Ok(DataType::Timestamp(precision, TimezoneInfo::None))
    }

    /// Parses the `<type>` of an array or multiset.
    fn parse_element_type(&mut self) -> Result<DataType, ParserError> {
        self.parser.expect_token(&Token::Lt)?;
        let element = self.parse_nested(ARRAY_ELEMENT_STEP)?;
        self.expect_closing_bracket()?;
        Ok(element)
    }

    /// Parses the `<key, value>` of a map.
    fn parse_map(&mut self) -> Result<DataType, ParserError> {
        self.parser.expect_token(&Token::Lt)?;
        let key = self.parse_nested(MAP_KEY_STEP)?;
        if !self.consume_comma() {
            return self.parser.expected_ref("the type of the map's values", self.parser.peek_token_ref());
        }
        let value = self.parse_nested(MAP_VALUE_STEP)?;
        self.expect_closing_bracket()?;
        Ok(DataType::Map(Box::new(key), Box::new(value)))
    }

    /// Parses the `<name type, …>` or `(name type, …)` of a row.
    fn parse_row(&mut self) -> Result<DataType, ParserError> {
        let has_parentheses = self.parser.consume_token(&Token::LParen);
        if !has_parentheses {
            self.parser.expect_token(&Token::Lt)?;
        }
        let mut fields = Vec::new();
        while fields.is_empty() || self.consume_comma() {
            let name = self.parser.parse_identifier()?;
            let field_type = self.parse_nested(&name.value)?;
            fields.push(StructField { field_name: Some(name), field_type, options: None });
            let has_description = !self.has_pending_bracket
                && matches!(self.parser.peek_token_ref().token, Token::SingleQuotedString(_));
            if has_description {
                self.parser.advance_token();
            }
        }
        if has_parentheses {
            self.parser.expect_token(&Token::RParen)?;
        } else {
            self.expect_closing_bracket()?;
        }
        Ok(DataType::Struct(fields, StructBracketKind::AngleBrackets))
    }

    fn consume_comma(&mut self) -> bool {
        !self.has_pending_bracket && self.parser.consume_token(&Token::Comma)
    }

    /// Consumes one `>`, which may be either half of the token `>>`.
    fn expect_closing_bracket(&mut self) -> Result<(), ParserError> {
        if self.has_pending_bracket {
            self.has_pending_bracket = false;
        } else if self.parser.consume_token(&Token::ShiftRight) {
            self.has_pending_bracket = true;
        } else {
            self.parser.expect_token(&Token::Gt)?;
        }
        Ok(())
    }
}

fn array_type(element: DataType) -> DataType {
    DataType::Array(ArrayElemTypeDef::AngleBracket(Box::new(element)))
}

/// A multiset is a map from each element to its count.
fn multiset_type(element: DataType) -> DataType {
    DataType::Map(Box::new(element), Box::new(DataType::Int(None)))
}

pub(super) fn timestamp_ltz_type(precision: Option<u64>) -> DataType {
    let modifiers = match precision {
        Some(precision) => vec![precision.to_string()],
        None => Vec::new(),
    };
    DataType::Custom(Ident::new(TIMESTAMP_LTZ).into(), modifiers)
}
