//! The syntax of Flink's types, and the Arrow type of each.

use std::sync::Arc;

use arrow::datatypes::{DataType, Field, FieldRef, TimeUnit};
use datafusion::logical_expr::planner::TypePlanner;
use datafusion::sql::sqlparser::ast::{
    self, ArrayElemTypeDef, BinaryLength, CharacterLength, DataType as Sql, ExactNumberInfo, Ident,
    StructBracketKind, StructField, TimezoneInfo,
};
use datafusion::sql::sqlparser::parser::{Parser, ParserError};
use datafusion::sql::sqlparser::tokenizer::Token;

use super::syntax::{take, take_word};
use crate::function::types::{map_data_type, unit_for_precision};
use crate::{Error, Result};

const LTZ: &str = "TIMESTAMP_LTZ";
const MAX_DEPTH: usize = 32;

/// Reads a type. A `NOT NULL` after the whole type is left to the caller.
pub fn parse_type(parser: &mut Parser) -> Result<Sql, ParserError> {
    let mut reader = TypeReader { parser, depth: 0, half_closed: false };
    let data_type = reader.whole()?;
    if reader.half_closed {
        return reader.parser.expected_ref("one '>'", reader.parser.get_current_token());
    }
    Ok(data_type)
}

struct TypeReader<'p, 'd> {
    parser: &'p mut Parser<'d>,
    depth: usize,
    /// A `>>` has been consumed, and only its first half used.
    half_closed: bool,
}

impl TypeReader<'_, '_> {
    fn whole(&mut self) -> Result<Sql, ParserError> {
        let depth = self.depth;
        self.descend()?;
        let mut data_type = self.named()?;
        while !self.half_closed {
            if take_word(self.parser, "ARRAY") {
                data_type = array(data_type);
            } else if take_word(self.parser, "MULTISET") {
                data_type = multiset(data_type);
            } else {
                break;
            }
            self.descend()?;
        }
        self.depth = depth;
        Ok(data_type)
    }

    fn descend(&mut self) -> Result<(), ParserError> {
        self.depth += 1;
        if self.depth > MAX_DEPTH {
            let expected = format!("a type nested at most {MAX_DEPTH} deep");
            return self.parser.expected_ref(&expected, self.parser.peek_token_ref());
        }
        Ok(())
    }

    fn inner(&mut self) -> Result<Sql, ParserError> {
        let data_type = self.whole()?;
        if !self.half_closed && !take(self.parser, &["NOT", "NULL"]) {
            take_word(self.parser, "NULL");
        }
        Ok(data_type)
    }

    fn named(&mut self) -> Result<Sql, ParserError> {
        let token = self.parser.next_token();
        let Token::Word(word) = &token.token else { return self.parser.expected("a type", token) };
        Ok(match word.value.to_uppercase().as_str() {
            "BOOLEAN" => Sql::Boolean,
            "TINYINT" => Sql::TinyInt(None),
            "SMALLINT" => Sql::SmallInt(None),
            "INT" | "INTEGER" => Sql::Int(None),
            "BIGINT" => Sql::BigInt(None),
            "FLOAT" | "REAL" => Sql::Float(ExactNumberInfo::None),
            "DOUBLE" => {
                take_word(self.parser, "PRECISION");
                Sql::Double(ExactNumberInfo::None)
            }
            "DECIMAL" | "DEC" | "NUMERIC" => {
                Sql::Decimal(self.parser.parse_exact_number_optional_precision_scale()?)
            }
            "STRING" => Sql::String(None),
            "CHAR" | "CHARACTER" if take_word(self.parser, "VARYING") => Sql::Varchar(self.characters()?),
            "CHAR" | "CHARACTER" => Sql::Char(self.characters()?),
            "VARCHAR" => Sql::Varchar(self.characters()?),
            "BYTES" => Sql::Bytes(None),
            "BINARY" => Sql::Binary(self.parser.parse_optional_precision()?),
            "VARBINARY" => Sql::Varbinary(self.bytes()?),
            "DATE" => Sql::Date,
            "TIME" => {
                let precision = self.parser.parse_optional_precision()?;
                take(self.parser, &["WITHOUT", "TIME", "ZONE"]);
                Sql::Time(precision, TimezoneInfo::None)
            }
            "TIMESTAMP" => {
                let precision = self.parser.parse_optional_precision()?;
                if take(self.parser, &["WITH", "LOCAL", "TIME", "ZONE"]) {
                    return Ok(ltz(precision));
                }
                take(self.parser, &["WITHOUT", "TIME", "ZONE"]);
                Sql::Timestamp(precision, TimezoneInfo::None)
            }
            LTZ => ltz(self.parser.parse_optional_precision()?),
            "ARRAY" => array(self.element()?),
            "MULTISET" => multiset(self.element()?),
            "MAP" => {
                self.parser.expect_token(&Token::Lt)?;
                let key = self.inner()?;
                if !self.comma() {
                    return self
                        .parser
                        .expected_ref("the type of the map's values", self.parser.peek_token_ref());
                }
                let value = self.inner()?;
                self.close()?;
                Sql::Map(Box::new(key), Box::new(value))
            }
            "ROW" => self.row()?,
            _ => return self.parser.expected("a type", token),
        })
    }

    fn characters(&mut self) -> Result<Option<CharacterLength>, ParserError> {
        let length = self.parser.parse_optional_precision()?;
        Ok(length.map(|length| CharacterLength::IntegerLength { length, unit: None }))
    }

    fn bytes(&mut self) -> Result<Option<BinaryLength>, ParserError> {
        Ok(self.parser.parse_optional_precision()?.map(|length| BinaryLength::IntegerLength { length }))
    }

    fn element(&mut self) -> Result<Sql, ParserError> {
        self.parser.expect_token(&Token::Lt)?;
        let element = self.inner()?;
        self.close()?;
        Ok(element)
    }

    fn row(&mut self) -> Result<Sql, ParserError> {
        let round = self.parser.consume_token(&Token::LParen);
        if !round {
            self.parser.expect_token(&Token::Lt)?;
        }
        let mut fields = Vec::new();
        while fields.is_empty() || self.comma() {
            let field_name = Some(self.parser.parse_identifier()?);
            fields.push(StructField { field_name, field_type: self.inner()?, options: None });
            // A field may have a description.
            if !self.half_closed && matches!(self.parser.peek_token_ref().token, Token::SingleQuotedString(_))
            {
                self.parser.advance_token();
            }
        }
        if round {
            self.parser.expect_token(&Token::RParen)?;
        } else {
            self.close()?;
        }
        Ok(Sql::Struct(fields, StructBracketKind::AngleBrackets))
    }

    fn comma(&mut self) -> bool {
        !self.half_closed && self.parser.consume_token(&Token::Comma)
    }

    fn close(&mut self) -> Result<(), ParserError> {
        if self.half_closed {
            self.half_closed = false;
        } else if self.parser.consume_token(&Token::ShiftRight) {
            self.half_closed = true;
        } else {
            self.parser.expect_token(&Token::Gt)?;
        }
        Ok(())
    }
}

fn array(element: Sql) -> Sql {
    Sql::Array(ArrayElemTypeDef::AngleBracket(Box::new(element)))
}

fn multiset(element: Sql) -> Sql {
    Sql::Map(Box::new(element), Box::new(Sql::Int(None)))
}

fn ltz(precision: Option<u64>) -> Sql {
    Sql::Custom(Ident::new(LTZ).into(), precision.iter().map(u64::to_string).collect())
}

/// The digits of a second that a time or timestamp type holds.
pub(super) fn precision_of(data_type: &Sql) -> Option<u64> {
    match data_type {
        Sql::Time(precision, _) => Some(precision.unwrap_or(0)),
        Sql::Timestamp(precision, _) => Some(precision.unwrap_or(6)),
        Sql::Custom(name, modifiers) if name.to_string().eq_ignore_ascii_case(LTZ) => {
            modifiers.first().map_or(Some(6), |precision| precision.parse().ok())
        }
        _ => None,
    }
}

/// The Arrow type that holds a SQL type's values.
pub fn arrow_type(data_type: &ast::DataType, zone: &Arc<str>) -> Result<DataType> {
    let unit = || match precision_of(data_type) {
        Some(precision @ 0..=9) => Ok(unit_for_precision(precision as u8)),
        Some(_) => Err(Error::invalid(format!("the precision of {data_type} must be from 0 to 9"))),
        None => Err(Error::unsupported(format!("the type {data_type}"))),
    };
    Ok(match data_type {
        Sql::Boolean | Sql::Bool => DataType::Boolean,
        Sql::TinyInt(_) => DataType::Int8,
        Sql::SmallInt(_) => DataType::Int16,
        Sql::Int(_) | Sql::Integer(_) => DataType::Int32,
        Sql::BigInt(_) => DataType::Int64,
        Sql::Float(_) | Sql::Real => DataType::Float32,
        Sql::Double(_) | Sql::DoublePrecision => DataType::Float64,
        Sql::Decimal(digits) | Sql::Dec(digits) | Sql::Numeric(digits) => {
            let (precision, scale) = match *digits {
                ExactNumberInfo::None => (10, 0),
                ExactNumberInfo::Precision(precision) => (precision, 0),
                ExactNumberInfo::PrecisionAndScale(precision, scale) => (precision, scale),
            };
            if !(1..=38).contains(&precision) || !(0..=precision as i64).contains(&scale) {
                return Err(Error::invalid(format!("{data_type} is not a valid type"))
                    .help("the precision is from 1 to 38, and the scale from 0 to the precision"));
            }
            DataType::Decimal128(precision as u8, scale as i8)
        }
        Sql::String(_) | Sql::Char(_) | Sql::Varchar(_) | Sql::Text => DataType::Utf8View,
        Sql::Bytes(_) | Sql::Binary(_) | Sql::Varbinary(_) => DataType::BinaryView,
        Sql::Date => DataType::Date32,
        Sql::Time(..) => match unit()? {
            TimeUnit::Millisecond => DataType::Time32(TimeUnit::Millisecond),
            finer => DataType::Time64(finer),
        },
        Sql::Timestamp(_, TimezoneInfo::None | TimezoneInfo::WithoutTimeZone) => {
            DataType::Timestamp(unit()?, None)
        }
        Sql::Custom(..) => DataType::Timestamp(unit()?, Some(zone.clone())),
        Sql::Array(ArrayElemTypeDef::AngleBracket(element)) => {
            DataType::new_list(arrow_type(element, zone)?, true)
        }
        Sql::Map(key, value) => map_data_type(arrow_type(key, zone)?, arrow_type(value, zone)?),
        Sql::Struct(members, _) => {
            let mut fields: Vec<Field> = Vec::new();
            for (position, member) in members.iter().enumerate() {
                let name =
                    member.field_name.as_ref().map_or(format!("EXPR${position}"), |name| name.value.clone());
                if fields.iter().any(|field| *field.name() == name) {
                    return Err(Error::invalid(format!("a ROW has two fields named {name}")).near(name));
                }
                fields.push(Field::new(name, arrow_type(&member.field_type, zone)?, true));
            }
            DataType::Struct(fields.into())
        }
        other => return Err(Error::unsupported(format!("the type {other}"))),
    })
}

pub fn type_planner(zone: &Arc<str>) -> Arc<dyn TypePlanner> {
    Arc::new(Types(zone.clone()))
}

#[derive(Debug)]
struct Types(Arc<str>);

impl TypePlanner for Types {
    fn plan_type_field(&self, data_type: &Sql) -> datafusion::error::Result<Option<FieldRef>> {
        Ok(Some(Arc::new(Field::new("", arrow_type(data_type, &self.0)?, true))))
    }
}
