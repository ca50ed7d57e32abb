//! Tests the Parquet types that need a conversion of their own (`UUID`, `INT96`, `INTERVAL`, `BSON`), and how columns
//! are matched by name.

use arrow::datatypes::Field;
use parquet::data_type::{ByteArrayType, FixedLenByteArrayType, Int96, Int96Type};
use parquet::file::writer::SerializedFileWriter;
use parquet::schema::parser::parse_message_type;

use super::*;
use crate::format::display_strings;

/// A file of one row, with one value in each of the leaf columns that `columns` declares.
fn single_row_file<T: parquet::data_type::DataType>(columns: &str, values: &[T::T]) -> Bytes {
    let schema = Arc::new(parse_message_type(&format!("message m {{ {columns} }}")).unwrap());
    let mut writer = SerializedFileWriter::new(Vec::new(), schema, Default::default()).unwrap();
    let mut row_group = writer.next_row_group().unwrap();
    for value in values {
        let mut column = row_group.next_column().unwrap().unwrap();
        let definition_level = column.typed::<T>().get_descriptor().max_def_level();
        column
            .typed::<T>()
            .write_batch(std::slice::from_ref(value), Some(&[definition_level]), Some(&[0]))
            .unwrap();
        column.close().unwrap();
    }
    row_group.close().unwrap();
    writer.into_inner().unwrap().into()
}

/// Reads the columns `a` and `b` as `types` in a session in Tokyo, and formats the file's only row.
fn display_row(file: &Bytes, types: &[DataType]) -> Result<String> {
    let fields =
        ["a", "b"].into_iter().zip(types).map(|(name, data_type)| Field::new(name, data_type.clone(), true));
    let schema = Arc::new(Schema::new(fields.collect::<Vec<_>>()));
    let rows = read_in_splits(file, &schema, "Asia/Tokyo", |remaining_rows| remaining_rows)?;
    let strings: Vec<String> =
        rows.columns().iter().filter_map(|column| display_strings(column).unwrap().remove(0)).collect();
    Ok(strings.join(" | "))
}

fn struct_type(members: &[(&str, DataType)]) -> DataType {
    DataType::Struct(
        members.iter().map(|(name, data_type)| Field::new(*name, data_type.clone(), true)).collect(),
    )
}

/// The `INT96` for one nanosecond after the start of `day`, which counts from 1970-01-01.
fn int96(day: u32) -> Int96 {
    vec![1, 0, 2_440_588 + day].into()
}

#[test]
fn a_uuid_reads_as_a_string_or_as_bytes() {
    let columns = "optional fixed_len_byte_array(16) a (UUID);
                   optional group b { optional fixed_len_byte_array(16) x; repeated fixed_len_byte_array(16) y (UUID); }";
    let file =
        single_row_file::<FixedLenByteArrayType>(columns, &vec![b"0123456789abcdef".to_vec().into(); 3]);
    let nested =
        struct_type(&[("y", DataType::new_list(DataType::Utf8View, true)), ("x", DataType::Utf8View)]);
    let text = "30313233-3435-3637-3839-616263646566";
    assert_eq!(
        display_row(&file, &[DataType::Utf8View, nested]).unwrap(),
        format!(r#"{text} | {{"y":["{text}"],"x":"0123456789abcdef"}}"#)
    );
    assert_eq!(display_row(&file, &[DataType::BinaryView]).unwrap(), "MDEyMzQ1Njc4OWFiY2RlZg==");
}

#[test]
fn an_int96_never_wraps_around() {
    let file =
        single_row_file::<Int96Type>("optional int96 a; optional int96 b;", &[int96(2_932_896), int96(0)]);
    let micros = DataType::Timestamp(TimeUnit::Microsecond, None);
    let nanos = DataType::Timestamp(TimeUnit::Nanosecond, None);
    let both = display_row(&file, &[micros, nanos.clone()]).unwrap();
    assert_eq!(both, "9999-12-31 00:00:00 | 1970-01-01 00:00:00.000000001");
    let error = display_row(&file, &[nanos]).unwrap_err();
    assert!(error.message().contains("out of the range"), "{error}");
}

#[test]
fn a_nested_int96_is_also_in_utc() {
    let columns = "optional int96 a; optional group b { optional int96 x; optional int96 y; }";
    let file = single_row_file::<Int96Type>(columns, &[int96(0); 3]);
    let instant = DataType::Timestamp(TimeUnit::Millisecond, Some("Asia/Tokyo".into()));
    let row = display_row(&file, &[instant.clone(), struct_type(&[("y", instant)])]).unwrap();
    assert_eq!(row, r#"1970-01-01 09:00:00 | {"y":"1970-01-01 09:00:00"}"#);
}

#[test]
fn an_interval_does_not_lose_its_months() {
    let file = |months: u32| {
        let bytes = [months, 2, 0].map(u32::to_le_bytes).concat();
        single_row_file::<FixedLenByteArrayType>(
            "optional fixed_len_byte_array(12) a (INTERVAL);",
            &[bytes.into()],
        )
    };
    let inferred = [inferred_schema(&file(0)).unwrap().field(0).data_type().clone()];
    assert_eq!(display_row(&file(0), &inferred).unwrap(), "2 days");
    assert!(display_row(&file(1), &inferred).unwrap_err().message().contains("months"));
}

#[test]
fn bson_does_not_read_as_a_string() {
    let file = single_row_file::<ByteArrayType>("optional binary a (BSON);", &[vec![5, 0, 0, 0, 0].into()]);
    assert_eq!(
        display_row(&file, &[DataType::Utf8View]).unwrap_err().message(),
        "cannot read BSON as STRING"
    );
    assert_eq!(display_row(&file, &[DataType::BinaryView]).unwrap(), "BQAAAAA=");
}

#[test]
fn an_ambiguous_column_name_is_rejected() {
    for columns in ["optional binary a; optional binary a;", "optional binary A; optional binary A;"] {
        let file = single_row_file::<ByteArrayType>(columns, &["x".into(), "y".into()]);
        let error = display_row(&file, &[DataType::Utf8View]).unwrap_err();
        assert!(error.message().contains("several columns"), "{error}");
    }
    let file =
        single_row_file::<ByteArrayType>("optional binary A; optional binary a;", &["x".into(), "y".into()]);
    assert_eq!(display_row(&file, &[DataType::Utf8View]).unwrap(), "y");
}
