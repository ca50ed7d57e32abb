//! Criterion benchmarks of the exchange, windows and typed streams. `docs/performance.md` has their results.

#![expect(missing_docs, reason = "criterion's macro makes a public function")]

use std::collections::HashMap;
use std::hint::black_box;
use std::io::{BufRead, BufReader, Write};
use std::path::Path;
use std::sync::Arc;

use criterion::{Criterion, Throughput, criterion_group, criterion_main};
use rand::prelude::*;
use sakia::arrow::array::{ArrayRef, Int64Array, RecordBatch, StringViewArray, TimestampMillisecondArray};
use sakia::prelude::*;
use tempfile::NamedTempFile;

/// The allocator that the `sakia` binary uses.
#[global_allocator]
static ALLOCATOR: mimalloc::MiMalloc = mimalloc::MiMalloc;

const ROWS: usize = 2_000_000;

/// Generates ten rows for each millisecond, each with one of the thousand newest keys, as a number and as a string.
fn events(rows: usize, seed: u64) -> RecordBatch {
    let mut rng = StdRng::seed_from_u64(seed);
    let keys: Vec<i64> = (0..rows as i64).map(|row| row / 16 + rng.random_range(0..1000)).collect();
    let columns: [(&str, ArrayRef); 4] = [
        (
            "name",
            Arc::new(StringViewArray::from_iter_values(
                keys.iter().map(|key| format!("the key number {key}")),
            )),
        ),
        ("k", Arc::new(Int64Array::from(keys))),
        ("v", Arc::new(Int64Array::from_iter_values((0..rows).map(|_| rng.random_range(0..1_000_000))))),
        ("ts", Arc::new(TimestampMillisecondArray::from_iter_values((0..rows as i64).map(|row| row / 10)))),
    ];
    RecordBatch::try_from_iter(columns).unwrap()
}

fn with_event_time(job: &Job, rows: &RecordBatch) -> sakia::Result<Table> {
    job.read_batches([rows.clone()])?.event_time("ts", seconds(4))
}

/// Plans and runs a streaming job whose result is discarded, and returns the number of its rows.
fn run_to_blackhole(query: impl Fn(&Job) -> sakia::Result<Table>) -> u64 {
    let job = Job::new().streaming();
    query(&job).unwrap().write(Connector::new("blackhole")).unwrap();
    job.run().unwrap().rows_written
}

fn exchange(criterion: &mut Criterion) {
    let rows = events(8192, 1);
    let mut group = criterion.benchmark_group("exchange");
    group.throughput(Throughput::Elements(8192));
    for (key_name, partitions) in [("k", 2), ("k", 16), ("name", 2)] {
        let key = rows.schema().index_of(key_name).unwrap();
        let name = format!("by {}, {partitions} partitions", rows.column(key).data_type());
        group.bench_function(name, |bench| {
            bench.iter(|| sakia::exchange_for_benchmarks(&rows, key, partitions).unwrap())
        });
    }
}

fn window_aggregate(criterion: &mut Criterion) {
    let rows = events(ROWS, 1);
    let mut group = criterion.benchmark_group("window aggregate");
    group.throughput(Throughput::Elements(ROWS as u64));
    let windows = [
        ("tumble", Window::tumbling(seconds(10))),
        ("hop", Window::hopping(seconds(10), seconds(2))),
        ("session", Window::session(seconds(10))),
    ];
    for (name, window) in windows {
        let totals = |job: &Job| {
            with_event_time(job, &rows)?.key_by([col("k")]).window(window.clone()).aggregate([
                count_rows(),
                sum(col("v")),
                max(col("v")),
            ])
        };
        group.bench_function(name, |bench| bench.iter(|| run_to_blackhole(totals)));
    }
    let in_sql = |job: &Job| {
        with_event_time(job, &rows)?.create_view("t");
        job.sql(
            "SELECT k, window_start, window_end, COUNT(*), SUM(v), MAX(v)
             FROM TUMBLE(TABLE t, DESCRIPTOR(ts), INTERVAL '10' SECOND) GROUP BY k, window_start, window_end",
        )
    };
    group.bench_function("tumble in SQL", |bench| bench.iter(|| run_to_blackhole(in_sql)));
}

fn window_join(criterion: &mut Criterion) {
    let [left, right] = [1, 2].map(|seed| events(ROWS / 2, seed));
    let mut group = criterion.benchmark_group("window join");
    group.throughput(Throughput::Elements(ROWS as u64));
    for (name, kind) in [("inner", JoinType::Inner), ("full", JoinType::Full)] {
        let joined = |job: &Job| {
            let keyed = |rows| Ok::<_, sakia::Error>(with_event_time(job, rows)?.key_by([col("k")]));
            keyed(&left)?.window(Window::tumbling(millis(100))).join(keyed(&right)?, kind)
        };
        group.bench_function(name, |bench| bench.iter(|| run_to_blackhole(joined)));
    }
}

const LINES: usize = 200_000;
const WINDOW_WORDS: u64 = 50;
const WINDOW_LINES: usize = 20_000;

fn words(line: &str) -> Vec<String> {
    line.split_whitespace().map(str::to_lowercase).collect()
}

fn count_windows_in_a_loop(book: &Path) {
    let mut counts = HashMap::<String, u64>::new();
    for word in
        BufReader::new(std::fs::File::open(book).unwrap()).lines().flat_map(|line| words(&line.unwrap()))
    {
        let count = counts.entry(word).or_default();
        *count += 1;
        if *count == WINDOW_WORDS {
            black_box(std::mem::take(count));
        }
    }
    for count in counts.drain() {
        black_box(count);
    }
}

fn count_windows_in_a_job(book: &Path) {
    let job = Job::new();
    job.lines(book)
        .flat_map(|line| words(&line))
        .key_by(|word| word.clone())
        .window(Window::tumbling_count(WINDOW_WORDS as _))
        .count()
        .consume(|count| drop(black_box(count)));
    job.run().unwrap();
}

fn source_windows_in_a_loop(book: &Path) {
    let mut counts = HashMap::<String, u64>::new();
    for (number, line) in BufReader::new(std::fs::File::open(book).unwrap()).lines().enumerate() {
        for word in words(&line.unwrap()) {
            *counts.entry(word).or_default() += 1;
        }
        if (number + 1) % WINDOW_LINES == 0 {
            for count in counts.drain() {
                black_box(count);
            }
        }
    }
}

fn source_windows_in_a_job(book: &Path) {
    let job = Job::new();
    job.lines(book)
        .source_windows(SourceWindow::Count(WINDOW_LINES as _))
        .flat_map(|line| words(&line))
        .key_by(|word| word.clone())
        .in_source_windows()
        .count()
        .consume(|count| drop(black_box(count)));
    job.run().unwrap();
}

/// Writes lines of ten words out of 10,000, whose frequencies follow Zipf's law as those of a language do.
fn write_book() -> NamedTempFile {
    let mut rng = StdRng::seed_from_u64(1);
    let mut text = String::new();
    for _ in 0..LINES {
        for _ in 0..10 {
            text += &format!("Word{} ", 10_000_f64.powf(rng.random()) as u32);
        }
        text += "\n";
    }
    let mut book = NamedTempFile::new().unwrap();
    book.write_all(text.as_bytes()).unwrap();
    book
}

/// Compares typed jobs that count words with plain loops that do the same.
fn word_count(criterion: &mut Criterion) {
    let book = write_book();
    let mut group = criterion.benchmark_group("word count");
    group.throughput(Throughput::Elements(10 * LINES as u64));
    let variants = [
        ("count windows, plain loop", count_windows_in_a_loop as fn(&Path)),
        ("count windows, typed job", count_windows_in_a_job),
        ("source windows, plain loop", source_windows_in_a_loop),
        ("source windows, typed job", source_windows_in_a_job),
    ];
    for (name, count) in variants {
        group.bench_function(name, |bench| bench.iter(|| count(book.path())));
    }
}

criterion_group! {
    name = benches;
    config = Criterion::default().sample_size(10);
    targets = exchange, window_aggregate, window_join, word_count
}
criterion_main!(benches);
