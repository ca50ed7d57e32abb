//! Tests of tables that are listed once: budgets, checkpoints, statistics and pruning.

use std::collections::HashSet;
use std::ops::Range;

use arrow::datatypes::TimeUnit;
use datafusion::prelude::{col, lit};
use rand::prelude::*;

use super::harness::{
    InputTable, checkpoint, decode_ids, drain, parquet_bytes, parquet_bytes_without_statistics, poll,
};
use crate::connector::InputStatus;
use crate::connector::filesystem::source::file::ListedFile;
use crate::connector::filesystem::source::ledger::FileLedger;
use crate::settings::RuntimeMode;
use crate::state::StateSnapshot;
use crate::time::{Watermark, raw_ticks};

/// A file of `format` that is awkward to cut: small row groups, compressed CSV with line breaks in a field, or one
/// JSON array.
fn awkward_file(format: &str, ids: Range<i64>, rng: &mut StdRng) -> Vec<u8> {
    match format {
        "parquet" => parquet_bytes(ids, rng.random_range(1..20)),
        "csv" => {
            let records: String = ids.map(|id| format!("\"a\nb\",{id},\n")).collect();
            zstd::encode_all(format!("note,id,ts\n{records}").as_bytes(), 1).unwrap()
        }
        _ => {
            let objects: Vec<String> = ids.map(|id| format!("{{\"id\":{id}}}")).collect();
            format!("[{}]", objects.join(",")).into()
        }
    }
}

#[test]
fn any_budgets_and_restarts_emit_each_row_once_in_order() {
    let mut rng = StdRng::seed_from_u64(3);
    for (round, format) in ["parquet", "csv", "json", "parquet"].into_iter().cycle().take(24).enumerate() {
        let mut table = InputTable::new(&[("format", format)]);
        let mut total_rows = 0;
        for file in 0..4 {
            let ids = total_rows..total_rows + rng.random_range(0..25);
            total_rows = ids.end;
            let bytes = awkward_file(format, ids, &mut rng);
            table.write(&file.to_string(), &bytes);
            table.put_object(&format!("in/{file}"), &bytes);
        }
        if round >= 12 {
            table.spec.options.set("path", "memory://bucket/in");
        }
        let mut reader = table.open();
        let mut all_ids = Vec::new();
        loop {
            let budget = rng.random_range(1..12);
            let poll = poll(&mut *reader, budget);
            let status = poll.status;
            let ids = decode_ids(poll).unwrap();
            assert!(ids.len() <= budget);
            all_ids.extend(ids);
            if status == InputStatus::Ended {
                break;
            }
            if rng.random_ratio(1, 3) {
                table.request.parallelism = rng.random_range(1..5);
                reader = table.restart(&mut *reader);
            }
        }
        assert_eq!(all_ids, Vec::from_iter(0..total_rows), "{format}");
        assert!(drain(&mut *table.restart(&mut *reader)).unwrap().is_empty());
    }
}

#[test]
fn large_files_are_cut_for_all_cores_and_resume_in_the_middle() {
    let records: String = (0..12_000).map(|id| format!("{id},,\"{}\n{id},,x\"\n", "y".repeat(400))).collect();
    for (name, bytes, rows) in [
        ("a.csv", format!("\u{feff}id,ts,note\n{records}").into_bytes(), 12_000),
        ("a.parquet", parquet_bytes(0..40_000, 40_000), 40_000),
    ] {
        let table = InputTable::new(&[]);
        table.write(name, bytes);
        let mut reader = table.open();
        let first_poll = poll(&mut *reader, rows * 3 / 4);
        assert!(first_poll.splits.len() > 1, "{name}");
        let mut ids = decode_ids(first_poll).unwrap();
        ids.extend(drain(&mut *table.restart(&mut *reader)).unwrap());
        assert_eq!(ids, Vec::from_iter(0..rows as i64));
    }
}

#[test]
fn a_started_file_that_has_changed_is_refused() {
    let table = InputTable::new(&[]);
    table.write("a.csv", "1,\n2,\n");
    let mut reader = table.open();
    poll(&mut *reader, 1);
    table.write("a.csv", "10,\n20,\n");
    let error = table.try_open(Some(checkpoint(&mut *reader))).err().unwrap();
    assert!(error.message().ends_with("a.csv, which has changed since"), "{error}");
}

#[test]
fn a_bounded_table_keeps_to_the_files_that_it_started_with() {
    let table = InputTable::new(&[]);
    for (name, text) in [("b.csv", "1,\n"), ("d.csv", "2,\n3,\n"), ("f.csv", "4,\n")] {
        table.write(name, text);
    }
    let mut reader = table.open();
    for (later_file, expected_id) in [("a.csv", 1), ("e.csv", 2)] {
        table.write(later_file, "9,\n");
        assert_eq!(decode_ids(poll(&mut *reader, 1)).unwrap(), [expected_id]);
        reader = table.restart(&mut *reader);
    }
    let first_resume = checkpoint(&mut *reader);
    let second_resume = checkpoint(&mut *reader);

    // A file that has been read may go, but a file that is still to be read may not.
    std::fs::remove_file(table.path("b.csv")).unwrap();
    assert_eq!(drain(&mut *table.try_open(Some(first_resume)).unwrap()).unwrap(), [3, 4]);
    std::fs::remove_file(table.path("f.csv")).unwrap();
    let error = table.try_open(Some(second_resume)).err().unwrap();
    assert!(error.message().ends_with("f.csv, which is gone"), "{error}");
}

#[test]
fn statistics_yield_watermark_ceilings_and_batch_watermarks() {
    let just_before = |millis| Watermark::from_ticks(millis, TimeUnit::Millisecond).shifted(-1);
    let mut table = InputTable::new(&[]);
    table.write("a.parquet", parquet_bytes(10..14, 2));
    table.write("b.parquet", parquet_bytes(-4..0, 2));
    table.write("c.parquet", parquet_bytes_without_statistics(-9..-7, 2));
    let splits = poll(&mut *table.open(), 100).splits;
    let ceilings: Vec<_> = splits.iter().map(|split| split.watermark_ceiling()).collect();
    assert_eq!(ceilings, [just_before(-4), just_before(-4), Watermark::END, Watermark::END, Watermark::END]);

    table.request.mode = RuntimeMode::Batch;
    assert_eq!(poll(&mut *table.open(), 2).statistics_watermark, Watermark::START);
    table.request.allows_reordering = true;
    let mut reader = table.open();
    for (first_id, next_group_start) in [(-9, -4), (-4, -2), (-2, 10), (10, 12)] {
        let poll = poll(&mut *reader, 2);
        assert_eq!(poll.statistics_watermark, just_before(next_group_start));
        assert_eq!(decode_ids(poll).unwrap(), [first_id, first_id + 1]);
    }
}

#[test]
fn a_column_that_is_only_checked_for_nulls_is_decoded_only_without_statistics() {
    let mut table = InputTable::new(&[]);
    table.write("a.parquet", parquet_bytes(5..6, 2));
    table.write("b.parquet", parquet_bytes_without_statistics(6..7, 2));
    table.request.null_checked_column = Some(1);
    let mut times = Vec::new();
    for split in poll(&mut *table.open(), 100).splits {
        let decoded = split.decode().unwrap();
        times.push(raw_ticks(decoded.chunks[0].batch.column(1)).unwrap()[0]);
    }
    assert_eq!(times, [0, 6]);
}

#[test]
fn a_folder_that_filters_rule_out_is_not_opened() {
    let mut table = InputTable::new(&[]);
    table.write("id=1/a.parquet", "not Parquet");
    table.write("id=2/a.parquet", parquet_bytes(0..2, 2));
    assert!(table.try_open(None).err().unwrap().message().contains("id=1/a.parquet"));
    table.request.filters = vec![col("ts").is_not_null(), col("id").gt(lit(1i64))];
    assert_eq!(drain(&mut *table.open()).unwrap(), [2, 2]);
}

#[test]
fn a_damaged_parquet_file_is_read_or_named_in_the_error() {
    let table = InputTable::new(&[]);
    let intact = parquet_bytes(0..50, 30);
    let mut rng = StdRng::seed_from_u64(4);
    let mut errors = 0;
    for _ in 0..300 {
        let mut bytes = intact.clone();
        for _ in 0..3 {
            *bytes.choose_mut(&mut rng).unwrap() = rng.random();
        }
        table.write("a.parquet", bytes);
        if let Err(error) = table.try_open(None).and_then(|mut reader| drain(&mut *reader)) {
            assert!(error.to_string().contains("a.parquet"), "{error}");
            errors += 1;
        }
    }
    assert!(errors > 30);
}

#[test]
fn the_record_of_finished_files_is_written_in_few_runs_and_seldom_rewritten() {
    let mut ledger = FileLedger::default();
    let mut uploaded_runs = HashSet::new();
    let mut uploaded_rows = 0;
    for round in 0..200 {
        for file in 0..50 {
            ledger.record_finished(&ListedFile {
                name: format!("{round}/{file}").into(),
                ..ListedFile::stdin()
            });
        }
        let mut snapshot = StateSnapshot::default();
        ledger.checkpoint(&mut snapshot).unwrap();
        assert!(snapshot.entries.len() <= 8);
        for (_, run) in snapshot.entries {
            if uploaded_runs.insert(run.id()) {
                uploaded_rows += run.num_rows();
            }
        }
    }
    assert!((10_000..100_000).contains(&uploaded_rows), "{uploaded_rows}");
}
