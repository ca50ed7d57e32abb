use arrow::array::{
    Array, ArrayRef, AsArray, Date32Array, Decimal128Array, Float64Array, Int32Array, Int64Array, ListArray,
    RecordBatch, StringViewArray, TimestampMillisecondArray,
};
use arrow::compute::{cast, concat_batches, max_string_view, min_string_view};
use arrow::datatypes::{DataType, Int32Type};
use parquet::arrow::arrow_reader::ParquetRecordBatchReaderBuilder;
use parquet::arrow::arrow_reader::statistics::StatisticsConverter;
use parquet::file::metadata::ParquetMetaData;
use rand::prelude::*;

use super::*;

/// Writes the rows in parts of random sizes, and holds what the crate's reader finds to them.
fn written(rows: &RecordBatch, codec: &str, rng: &mut StdRng) -> Arc<ParquetMetaData> {
    let options = [("parquet.compression", codec)].into_iter().collect();
    let (mut writer, mut start) =
        (ParquetEncoding::new(rows.schema(), &options).unwrap().writer().unwrap(), 0);
    while start < rows.num_rows() {
        let length = (rows.num_rows() - start).min(1 << rng.random_range(0..14) | rng.random_range(0..4));
        writer.write(&rows.slice(start, length)).unwrap();
        start += length;
    }
    let reader = ParquetRecordBatchReaderBuilder::try_new(writer.into_bytes().unwrap()).unwrap();
    let (metadata, schema) = (reader.metadata().clone(), reader.schema().clone());
    let read: Vec<_> = reader.build().unwrap().map(Result::unwrap).collect();
    for (read, given) in concat_batches(&schema, &read).unwrap().columns().iter().zip(rows.columns()) {
        assert_eq!(&cast(read, given.data_type()).unwrap(), given);
    }
    metadata
}

/// The least and the greatest value that the first row group's statistics allow, and its nulls.
fn bounds(metadata: &ParquetMetaData, column: &str, of: &DataType) -> (ArrayRef, ArrayRef, u64) {
    let stored = metadata.file_metadata().schema_descr();
    let schema = parquet::arrow::parquet_to_arrow_schema(stored, None).unwrap();
    let (reader, groups) =
        (StatisticsConverter::try_new(column, &schema, stored).unwrap(), metadata.row_groups());
    let [least, greatest] = [reader.row_group_mins(groups), reader.row_group_maxes(groups)]
        .map(|all| cast(&all.unwrap(), of).unwrap());
    (least, greatest, reader.row_group_null_counts(groups).unwrap().value(0))
}

fn texts(values: impl IntoIterator<Item = String>) -> RecordBatch {
    RecordBatch::try_from_iter([("text", Arc::new(StringViewArray::from_iter_values(values)) as ArrayRef)])
        .unwrap()
}

#[test]
fn every_column_reads_back_with_its_bounds() {
    let mut rng = StdRng::seed_from_u64(1);
    let rounds =
        [(1, 0.0, 64), (2, 1.0, 1), (129, 0.5, 64), (130, 0.0, 0), (5000, 0.01, 33), (40_000, 0.2, 9)];
    for ((rows, nulls, bits), codec) in rounds.into_iter().zip(["snappy", "zstd", "none"].into_iter().cycle())
    {
        let mut number = |_| (!rng.random_bool(nulls)).then(|| rng.random::<i64>().unbounded_shr(64 - bits));
        let numbers: Vec<Option<i64>> = (0..rows).map(&mut number).collect();
        let each = || numbers.iter().copied();
        let decimals = Decimal128Array::from_iter(each().map(|n| n.map(|n| i128::from(n) * 999)));
        let text = |n: i64| format!("{}{}", n.unsigned_abs(), "é".repeat(n.rem_euclid(9) as usize));
        let list = each().map(|n| n.map(|n| [Some(n as i32)]));
        let columns: [(&str, ArrayRef); 8] = [
            ("long", Arc::new(Int64Array::from_iter(each()))),
            ("list", Arc::new(ListArray::from_iter_primitive::<Int32Type, _, _>(list))),
            ("int", Arc::new(Int32Array::from_iter(each().map(|n| n.map(|n| n as i32))))),
            ("date", Arc::new(Date32Array::from_iter(each().map(|n| n.map(|n| n as i32))))),
            ("time", Arc::new(TimestampMillisecondArray::from_iter(each()))),
            ("decimal", Arc::new(decimals.with_precision_and_scale(23, 3).unwrap())),
            ("double", Arc::new(Float64Array::from_iter(each().map(|n| n.map(|n| n as f64))))),
            ("text", Arc::new(StringViewArray::from_iter(each().map(|n| n.map(text))))),
        ];
        let rows = RecordBatch::try_from_iter(columns.clone()).unwrap();
        let metadata = written(&rows, codec, &mut rng);
        for (name, column) in columns.iter().filter(|(name, _)| !["list", "double"].contains(name)) {
            let (sorted, nulls) = (arrow::compute::sort(column, None).unwrap(), column.null_count());
            let last = column.len() - 1;
            let expected = (sorted.slice(nulls.min(last), 1), sorted.slice(last, 1), nulls as u64);
            assert_eq!(bounds(&metadata, name, column.data_type()), expected, "{name}");
        }
    }
}

#[test]
fn a_dictionary_lasts_while_texts_repeat() {
    let mut rng = StdRng::seed_from_u64(2);
    for (different, is_plain) in [(3000, false), (u64::MAX, true)] {
        let mut text = |_| {
            let letters =
                StdRng::seed_from_u64(rng.random_range(0..different)).sample_iter(rand::distr::Alphanumeric);
            letters.take(60).map(char::from).collect()
        };
        let rows = texts((0..20_000).map(&mut text).collect::<Vec<_>>());
        let metadata = written(&rows, "snappy", &mut rng);
        assert!(metadata.row_group(0).column(0).encodings().any(|of| of == Encoding::RLE_DICTIONARY));
        assert_eq!(metadata.row_group(0).column(0).compressed_size() > 20_000 * 60, is_plain);
    }
}

#[test]
fn long_texts_lie_within_short_bounds() {
    let mut rng = StdRng::seed_from_u64(3);
    for (letter, is_short) in [('a', true), ('é', true), ('\u{d7ff}', false), (char::MAX, false)] {
        let rows = texts((1..4).map(|n| letter.to_string().repeat(n * 200_000)));
        let (least, greatest, _) = bounds(&written(&rows, "snappy", &mut rng), "text", &DataType::Utf8View);
        let (least, greatest) = (least.as_string_view().value(0), greatest.as_string_view().value(0));
        let all = rows.column(0).as_string_view();
        assert!(Some(least) <= min_string_view(all) && max_string_view(all) <= Some(greatest));
        assert_eq!((least.len() <= 64, greatest.len() <= 65), (true, is_short));
    }
}

#[test]
fn a_row_group_ends_at_its_most_rows() {
    let numbers: ArrayRef = Arc::new(Int32Array::from_iter_values(0..300_000));
    let metadata = written(
        &RecordBatch::try_from_iter([("n", numbers)]).unwrap(),
        "snappy",
        &mut StdRng::seed_from_u64(4),
    );
    assert_eq!(
        metadata.row_groups().iter().map(|group| group.num_rows()).collect::<Vec<_>>(),
        [262_144, 37_856]
    );
}
