//! SIGKILL at random moments, on local files and on S3: every row is published exactly once.

use std::time::Duration;

use rand::prelude::*;

use super::kill_job::{JobStorage, LATE_EVERY, OutputFiles, ROWS_PER_FILE, expected_rows, output_rows};
use super::support::BackgroundJob;
use crate::command::RunOutput;

const KILLS: i64 = 16;

/// Adds an input file, starts the job and kills it, again and again. Then lets it finish, and checks its output.
pub fn assert_exactly_once_across_kills(storage: &JobStorage) {
    let mut rng = rand::rng();
    let row_count = KILLS * ROWS_PER_FILE;
    let ids: Vec<i64> = (0..row_count).chain([LATE_EVERY * row_count]).collect();
    let expected = expected_rows(&ids);
    let mut input_files = (0..).zip(ids.chunks(ROWS_PER_FILE as usize));
    let mut seen = OutputFiles::new();
    for (round, file) in input_files.by_ref().take(KILLS as usize) {
        storage.add_input_file(round, file);
        // A run's first manifest is its claim. Counting manifests puts the kills among the commits on any machine.
        let awaited_manifest = storage.latest_manifest_number() + rng.random_range(0..6);
        let mut job = BackgroundJob::start(storage.command(1 + round % 4));
        job.wait_until(|| storage.latest_manifest_number() >= awaited_manifest);
        std::thread::sleep(Duration::from_micros(rng.random_range(0..40_000)));
        job.process.kill().unwrap();
        let output = job.wait();
        assert_eq!(output.status, None, "{}", output.stderr);

        storage.add_newly_published(&mut seen);
        let rows = output_rows(&seen);
        assert_eq!(rows.windows(2).find(|pair| pair[0] == pair[1]), None, "a duplicate row");
        assert_eq!(rows.iter().find(|row| expected.binary_search(row).is_err()), None, "a wrong row");
    }
    assert!(!seen.is_empty(), "no killed run published anything");

    for (number, file) in input_files {
        storage.add_input_file(number, file);
    }
    RunOutput::from(storage.command(3).arg("--once").output().unwrap()).assert_exit(0, &[]);
    let published = storage.published_files();
    assert!(seen.iter().all(|(name, bytes)| published.get(name) == Some(bytes)), "a file was changed");
    let rows = output_rows(&published);
    assert_eq!(expected.iter().find(|row| rows.binary_search(row).is_err()), None, "a lost row");
    assert_eq!(rows.len(), expected.len());
    assert_eq!(storage.names("").iter().find(|name| name.contains("_sakia")), None);
}

#[test]
fn kills_lose_and_repeat_nothing_in_local_files() {
    assert_exactly_once_across_kills(&JobStorage::local());
}

#[test]
#[ignore = "needs the S3 server that .ci/s3-server starts"]
fn kills_lose_and_repeat_nothing_on_s3() {
    assert_exactly_once_across_kills(&JobStorage::on_s3());
}
