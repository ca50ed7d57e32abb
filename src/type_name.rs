//! The names that SQL has for Arrow types.

use arrow::datatypes::{DataType, TimeUnit};

/// The decimals of a second that `unit` holds.
pub fn precision_of_unit(unit: TimeUnit) -> u8 {
    match unit {
        TimeUnit::Second => 0,
        TimeUnit::Millisecond => 3,
        TimeUnit::Microsecond => 6,
        TimeUnit::Nanosecond => 9,
    }
}

/// How SQL spells a type. The names of casts hold this spelling, so it is part of plan fingerprints.
pub fn sql_name(data_type: &DataType) -> String {
    use DataType::*;
    match data_type {
        Int8 => "TINYINT".into(),
        Int16 => "SMALLINT".into(),
        Int32 => "INT".into(),
        Int64 | UInt64 => "BIGINT".into(),
        Float32 => "FLOAT".into(),
        Float64 => "DOUBLE".into(),
        Decimal128(precision, scale) => format!("DECIMAL({precision}, {scale})"),
        Date32 => "DATE".into(),
        Time32(unit) | Time64(unit) => format!("TIME({})", precision_of_unit(*unit)),
        Timestamp(unit, None) => format!("TIMESTAMP({})", precision_of_unit(*unit)),
        Timestamp(unit, Some(_)) => format!("TIMESTAMP_LTZ({})", precision_of_unit(*unit)),
        Interval(_) | Duration(_) => "INTERVAL".into(),
        List(element) => format!("ARRAY<{}>", sql_name(element.data_type())),
        Map(entries, _)
            if let Struct(fields) = entries.data_type()
                && let [key, value] = &fields[..] =>
        {
            format!("MAP<{}, {}>", sql_name(key.data_type()), sql_name(value.data_type()))
        }
        Struct(fields) => {
            let fields =
                fields.iter().map(|field| format!("{} {}", field.name(), sql_name(field.data_type())));
            format!("ROW<{}>", fields.collect::<Vec<_>>().join(", "))
        }
        Utf8 | LargeUtf8 | Utf8View => "STRING".into(),
        Binary | LargeBinary | BinaryView | FixedSizeBinary(_) => "BYTES".into(),
        _ => data_type.to_string().to_uppercase(),
    }
}
