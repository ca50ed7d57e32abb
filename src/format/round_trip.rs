//! Any table that is written as CSV or JSON reads back equal through the same table.

use std::io::Cursor;
use std::sync::Arc;

use arrow::array::{
    Array, ArrayRef, BinaryViewArray, BooleanArray, Decimal128Array, Float32Array, Float64Array, Int32Array,
    Int64Array, ListArray, MapArray, RecordBatch, StringViewArray, StructArray,
};
use arrow::buffer::{NullBuffer, OffsetBuffer};
use arrow::compute::{cast, concat_batches, nullif};
use arrow::datatypes::{DataType, Field, Schema, TimeUnit};
use rand::prelude::*;

use super::FormatKind;
use super::read::{BlockReader, FileDecoder, InputStream};
use super::seeded::{pick, rounds, text_of};
use super::write::{FileCompression, FileEncoding};
use crate::chunk::CHUNK_ROWS;
use crate::function::types::map_data_type;
use crate::options::Options;
use crate::time::nanos_per_tick;

const ZONE: &str = "Europe/Oslo";
const FILE: &str = "out/part-01890a5d-ac96-774b-bcce-b302099a8057.txt";
const NAMES: [&str; 8] = ["word", "Unit Price", "column2", "größe", "true", "a-b", "1", "n"];

/// No piece holds `^`, which stands between the members of arrays and rows.
#[rustfmt::skip]
const PIECES: [&str; 44] = [
    "a", "word", "WORD", "unit_price", "GRÖßE", "column2", "n", " ", " ", "\u{a0}", ",", ";", "\t", "|", "\"", "'",
    "\\", "\n", "\r", "\r\n", "\0", "\u{1}", "#", "sep=;", "\u{feff}", "\u{fffd}", "BZh91AY", "PK\u{3}\u{4}", "NULL",
    "NA", "-", "1", "02134", "1,5", "true", "é", "😀", "[", "[1]", "{}", "}{", "\\n", "\\u0041", "2024-01-01",
];

/// What the values of a table are drawn from.
#[derive(Clone, Copy)]
struct Values {
    null_share: f64,
    /// Each string ends with so many more letters.
    padding: usize,
}

fn scalar_type(rng: &mut StdRng) -> DataType {
    let unit = pick(rng, &[TimeUnit::Millisecond, TimeUnit::Microsecond, TimeUnit::Nanosecond]);
    match rng.random_range(0..18) {
        0 => DataType::Boolean,
        1 => pick(rng, &[DataType::Int8, DataType::Int16]),
        2 => DataType::Int32,
        3 => DataType::Int64,
        4 => DataType::Float32,
        5 => DataType::Float64,
        6 => {
            let precision: u8 = pick(rng, &[1, 9, 19, 38]);
            DataType::Decimal128(precision, rng.random_range(0..=precision as i8))
        }
        7 => DataType::Date32,
        8 if unit == TimeUnit::Millisecond => DataType::Time32(unit),
        8 => DataType::Time64(unit),
        9 => DataType::Timestamp(unit, None),
        10 => DataType::Timestamp(unit, Some(ZONE.into())),
        11 => DataType::BinaryView,
        _ => DataType::Utf8View,
    }
}

/// A type that nests at most `depth` levels. CSV takes one level, and no maps.
fn any_type(rng: &mut StdRng, format: FormatKind, depth: usize) -> DataType {
    match rng.random_range(0..9) {
        0 if depth > 0 => DataType::new_list(any_type(rng, format, depth - 1), true),
        1 if depth > 0 => {
            let count: usize = rng.random_range(1..4);
            let fields =
                NAMES[..count].iter().map(|name| Field::new(*name, any_type(rng, format, depth - 1), true));
            DataType::Struct(fields.collect())
        }
        2 if depth > 0 && format == FormatKind::Json => {
            map_data_type(scalar_type(rng), any_type(rng, format, depth - 1))
        }
        _ => scalar_type(rng),
    }
}

/// Integers from `min` to `max`, often those two, and often short ones.
fn integers(rng: &mut StdRng, rows: usize, min: i64, max: i64) -> Vec<i64> {
    let draw = |_| match rng.random_range(0..4) {
        0 => pick(rng, &[min, max, 0]),
        1 => rng.random_range(min..=max),
        _ => rng.random_range(min..=max) >> rng.random_range(0..64_u32),
    };
    (0..rows).map(draw).collect()
}

fn float(rng: &mut StdRng) -> f64 {
    let extremes = [f64::NAN, f64::INFINITY, f64::NEG_INFINITY, -0.0, f64::MAX, 5e-324, 1e16, 1.25, 0.1];
    let value = if rng.random() { pick(rng, &extremes) } else { f64::from_bits(rng.random()) };
    // Text has one spelling for all NaNs.
    if value.is_nan() { f64::NAN } else { value }
}

fn single(rng: &mut StdRng) -> f32 {
    let value = if rng.random() { float(rng) as f32 } else { f32::from_bits(rng.random()) };
    if value.is_nan() { f32::NAN } else { value }
}

fn scalars(rng: &mut StdRng, data_type: &DataType, rows: usize, values: Values) -> ArrayRef {
    let day = |unit: &TimeUnit| 86_400_000_000_000 / nanos_per_tick(*unit);
    let narrow = |integers: Vec<i64>| {
        cast(&Int32Array::from_iter_values(integers.into_iter().map(|value| value as i32)), data_type)
            .unwrap()
    };
    let wide = |integers: Vec<i64>| {
        let data = Int64Array::from(integers).into_data().into_builder().data_type(data_type.clone());
        arrow::array::make_array(data.build().unwrap())
    };
    match data_type {
        DataType::Boolean => {
            Arc::new(BooleanArray::from(Vec::from_iter((0..rows).map(|_| rng.random::<bool>()))))
        }
        DataType::Int8 => narrow(integers(rng, rows, i8::MIN.into(), i8::MAX.into())),
        DataType::Int16 => narrow(integers(rng, rows, i16::MIN.into(), i16::MAX.into())),
        DataType::Int32 | DataType::Date32 => narrow(integers(rng, rows, i32::MIN.into(), i32::MAX.into())),
        DataType::Time32(unit) => narrow(integers(rng, rows, 0, day(unit) - 1)),
        DataType::Time64(unit) => wide(integers(rng, rows, 0, day(unit) - 1)),
        DataType::Int64 | DataType::Timestamp(..) => wide(integers(rng, rows, i64::MIN, i64::MAX)),
        DataType::Float32 => Arc::new(Float32Array::from_iter_values((0..rows).map(|_| single(rng)))),
        DataType::Float64 => Arc::new(Float64Array::from_iter_values((0..rows).map(|_| float(rng)))),
        DataType::Decimal128(precision, scale) => {
            let most = 10_i128.pow(u32::from(*precision)) - 1;
            let draw = |_| {
                let any = rng.random_range(-most..=most);
                pick(rng, &[most, -most, 0, any, any % 10_000])
            };
            let decimals = Decimal128Array::from_iter_values((0..rows).map(draw));
            Arc::new(decimals.with_precision_and_scale(*precision, *scale).unwrap())
        }
        DataType::BinaryView => {
            // The second is `NULL` in base64.
            let choices: [&[u8]; 4] = [b"", b"\x35\x42\xcb", b"\xff\0", b"a,b\n"];
            Arc::new(BinaryViewArray::from_iter_values((0..rows).map(|_| pick(rng, &choices))))
        }
        _ => {
            let padding = "x".repeat(values.padding);
            Arc::new(StringViewArray::from_iter_values(
                (0..rows).map(|_| text_of(rng, &PIECES, 3) + &padding),
            ))
        }
    }
}

fn column(rng: &mut StdRng, data_type: &DataType, rows: usize, values: Values) -> ArrayRef {
    let is_null: Vec<bool> = (0..rows).map(|_| rng.random_bool(values.null_share)).collect();
    let nulls = Some(NullBuffer::from_iter(is_null.iter().map(|is_null| !is_null)));
    let lengths: Vec<usize> =
        is_null.iter().map(|is_null| if *is_null { 0 } else { rng.random_range(0..3) }).collect();
    let members: usize = lengths.iter().sum();
    match data_type {
        DataType::List(item) => {
            let items = column(rng, item.data_type(), members, values);
            Arc::new(ListArray::new(item.clone(), OffsetBuffer::from_lengths(lengths), items, nulls))
        }
        DataType::Map(entries, _) => {
            let DataType::Struct(pair) = entries.data_type() else { panic!("a map's entries are rows") };
            let keys = scalars(rng, pair[0].data_type(), members, values);
            let items = column(rng, pair[1].data_type(), members, values);
            let pairs = StructArray::new(pair.clone(), vec![keys, items], None);
            Arc::new(MapArray::new(entries.clone(), OffsetBuffer::from_lengths(lengths), pairs, nulls, false))
        }
        DataType::Struct(fields) => {
            let columns = fields.iter().map(|field| column(rng, field.data_type(), rows, values)).collect();
            Arc::new(StructArray::new(fields.clone(), columns, nulls))
        }
        _ => nullif(&scalars(rng, data_type, rows, values), &BooleanArray::from(is_null)).unwrap(),
    }
}

fn table(rng: &mut StdRng, types: &[DataType], rows: usize, padding: usize) -> RecordBatch {
    let values = Values { null_share: pick(rng, &[0.0, 0.2, 0.2, 0.9]), padding };
    let mut names = NAMES;
    names.shuffle(rng);
    let fields: Vec<Field> =
        names.iter().zip(types).map(|(name, kind)| Field::new(*name, kind.clone(), true)).collect();
    let columns = types.iter().map(|kind| column(rng, kind, rows, values)).collect();
    RecordBatch::try_new(Arc::new(Schema::new(fields)), columns).unwrap()
}

/// Some of the options under which the format can hold every value.
fn options(rng: &mut StdRng, format: FormatKind) -> Vec<(&'static str, &'static str)> {
    let mut options = match format {
        FormatKind::Csv => vec![
            ("csv.header", pick(rng, &["true", "false"])),
            ("csv.field-delimiter", pick(rng, &[",", ";", "\t", "|", " ", "-"])),
            ("csv.quote-character", "'"),
            ("csv.escape-character", "\\"),
            ("csv.null-literal", pick(rng, &["", "NULL", "NA"])),
            ("csv.decimal-separator", ","),
            ("csv.allow-comments", "true"),
            ("csv.trim-spaces", "true"),
            ("csv.empty-string-as-null", "true"),
        ],
        _ => vec![("json.timestamp-format.standard", "ISO-8601"), ("json.encode.ignore-null-fields", "true")],
    };
    options.retain(|_| rng.random_ratio(1, 5));
    options.push(("csv.array-element-delimiter", "^"));
    options
}

fn write(format: FormatKind, options: &Options, codec: FileCompression, table: &RecordBatch) -> Vec<u8> {
    let mut file = Vec::new();
    let mut out = |bytes: &[u8]| -> crate::Result<()> {
        file.extend_from_slice(bytes);
        Ok(())
    };
    let mut encoder =
        FileEncoding::new(format, table.schema(), options, codec).unwrap().begin_file(&mut out).unwrap();
    encoder.write(&table.clone().into(), &mut out).unwrap();
    encoder.finish(&mut out).unwrap();
    file
}

fn assert_round_trip(rng: &mut StdRng, format: FormatKind, table: &RecordBatch) {
    let pairs = options(rng, format);
    let options = Options::from_iter(pairs.clone());
    let codec = pick(
        rng,
        &[FileCompression::None, FileCompression::None, FileCompression::None, FileCompression::Zstd],
    );
    let file = write(format, &options, codec, table);
    let context =
        format!("{pairs:?} {:?}\n{}", table.schema().fields(), file[..file.len().min(600)].escape_ascii());

    let columns = (0..table.num_columns()).collect();
    let text = Arc::new(FileDecoder::new(format, table.schema(), columns, &options, ZONE).unwrap());
    let input = InputStream { reader: Box::new(Cursor::new(file)), is_live: false };
    let mut blocks =
        BlockReader::open(&text, input, FILE.into()).unwrap_or_else(|error| panic!("{error}\n{context}"));
    let mut batches = Vec::new();
    loop {
        let block = blocks.next_block().unwrap();
        let is_last = block.is_last;
        let decoded = block.decode().unwrap_or_else(|error| panic!("{error}\n{context}"));
        batches.extend(decoded.chunks.into_iter().map(|chunk| chunk.batch));
        if is_last {
            break;
        }
    }
    let read = concat_batches(&table.schema(), &batches).unwrap();
    assert_eq!(read.num_rows(), table.num_rows(), "{context}");
    for (index, (read, written)) in read.columns().iter().zip(table.columns()).enumerate() {
        let differs = |row: &usize| read.slice(*row, 1).to_data() != written.slice(*row, 1).to_data();
        if read.to_data() != written.to_data()
            && let Some(row) = (0..read.len()).find(differs)
        {
            panic!("row {row} of column {index} reads back as {:?}\n{context}", read.slice(row, 1));
        }
    }
}

#[test]
fn small_tables_read_back_equal() {
    rounds(1000, |rng| {
        let format = pick(rng, &[FormatKind::Csv, FormatKind::Csv, FormatKind::Json]);
        let depth = if format == FormatKind::Csv { 1 } else { 3 };
        let width: usize = pick(rng, &[1, 1, 2, 2, 3, NAMES.len()]);
        let types: Vec<DataType> = (0..width).map(|_| any_type(rng, format, depth)).collect();
        // A header is looked for in 20 records, and the delimiter in 40.
        let rows = pick(rng, &[0, 1, 1, 2, 2, 3, 5, 19, 21, 39, 41]);
        let table = table(rng, &types, rows, 0);
        assert_round_trip(rng, format, &table);
    });
}

#[test]
fn tables_on_both_sides_of_a_chunk_a_sample_and_a_block_read_back_equal() {
    // A sample has 10,100 records and is read 256 KB at a time. A block has 1 MB, and is copied out of a sample of 2.
    let rows_and_padding =
        [(CHUNK_ROWS, 0), (CHUNK_ROWS + 1, 0), (10_099, 30), (12_000, 30), (30, 30_000), (40, 80_000)];
    rounds(1, |rng| {
        for (rows, padding) in rows_and_padding {
            for format in [FormatKind::Csv, FormatKind::Json] {
                let mut types = vec![DataType::Utf8View];
                if rng.random() {
                    types.push(scalar_type(rng));
                }
                let table = table(rng, &types, rows, padding);
                assert_round_trip(rng, format, &table);
            }
        }
    });
}
