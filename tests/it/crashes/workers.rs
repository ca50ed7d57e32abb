//! A job on three workers, as they and their driver are killed and frozen.

use std::process::Command;

use super::kill_job::{JobStorage, LATE_EVERY, ROWS_PER_FILE, expected_rows, output_rows};
use super::kills::assert_exactly_once_across_kills;
use super::support::BackgroundJob;
use crate::command::RunOutput;
use crate::workers::WorkerProcesses;

const INPUT_FILES: usize = 6;

/// A job on workers whose input comes file by file, so that a test can kill a process while the job has more to do.
struct ClusterJob {
    storage: JobStorage,
    workers: WorkerProcesses,
    /// The ids of all events.
    ids: Vec<i64>,
    files_added: usize,
}

impl ClusterJob {
    fn new() -> Self {
        let row_count = INPUT_FILES as i64 * ROWS_PER_FILE;
        let ids = (0..row_count - 1).chain([LATE_EVERY * row_count]).collect();
        Self { storage: JobStorage::local(), workers: WorkerProcesses::start(3), ids, files_added: 0 }
    }

    /// The command of a driver that runs the job on the workers.
    fn driver_command(&self) -> Command {
        let mut command = self.storage.command(5);
        command.args([&self.workers.workers_argument(), "--set=sakia.worker-timeout=3s", "--report=report"]);
        command
    }

    /// The ids in each input file, with the file's number.
    fn input_files(&self) -> impl Iterator<Item = (i64, &[i64])> {
        (0..).zip(self.ids.chunks(ROWS_PER_FILE as usize))
    }

    fn add_input_files(&mut self, count: usize) {
        for (number, ids) in self.input_files().skip(self.files_added).take(count) {
            self.storage.add_input_file(number, ids);
        }
        self.files_added += count;
    }

    fn published_rows(&self) -> Vec<String> {
        output_rows(&self.storage.published_files())
    }

    fn expected_late_rows(&self) -> usize {
        expected_rows(&self.ids).iter().filter(|row| row.starts_with("late")).count()
    }

    /// Adds two files, and waits until some of their rows are published.
    fn make_progress(&mut self, driver: &mut BackgroundJob) {
        let first_id = self.files_added as i64 * ROWS_PER_FILE;
        self.add_input_files(2);
        driver.wait_until(|| self.published_rows().contains(&format!("copies/k=0 {first_id}")));
    }

    /// Adds the remaining files, stops the job once it has published all results, and checks them.
    fn finish(&mut self, mut driver: BackgroundJob) -> RunOutput {
        self.add_input_files(INPUT_FILES - self.files_added);
        let result_rows = expected_rows(&self.ids).len() - self.expected_late_rows();
        driver.wait_until(|| {
            self.published_rows().iter().filter(|row| !row.starts_with("late")).count() >= result_rows
        });
        driver.signal("TERM");
        let output = driver.wait();
        output.assert_exit(0, &[]);
        self.assert_same_rows_as_one_machine();
        output
    }

    fn assert_same_rows_as_one_machine(&self) {
        let one_machine = JobStorage::local();
        for (number, ids) in self.input_files() {
            one_machine.add_input_file(number, ids);
        }
        RunOutput::from(one_machine.command(2).arg("--once").output().unwrap()).assert_exit(0, &[]);
        let rows = output_rows(&one_machine.published_files());
        assert_eq!(rows, expected_rows(&self.ids));
        assert_eq!(self.published_rows(), rows);
    }
}

#[test]
fn a_job_carries_on_when_a_worker_is_killed() {
    let mut job = ClusterJob::new();
    let mut driver = BackgroundJob::start(job.driver_command());
    job.make_progress(&mut driver);
    // The last worker has the source's reader.
    job.workers.signal(2, "KILL");
    job.finish(driver).assert_exit(0, &[&format!("the worker {} is lost", job.workers.urls[2])]);

    let report = std::fs::read(job.storage.folder.path("report")).unwrap();
    let report: serde_json::Value = serde_json::from_slice(&report).unwrap();
    assert!(report["rollbacks"].as_u64() >= Some(1), "{report}");
    assert_eq!(report["rows_read"], job.ids.len());
    assert_eq!(report["late_rows"], job.expected_late_rows());
}

#[test]
fn a_frozen_worker_is_given_up_and_commits_nothing_when_it_wakes() {
    let mut job = ClusterJob::new();
    let mut driver = BackgroundJob::start(job.driver_command());
    job.make_progress(&mut driver);
    job.workers.signal(0, "STOP");
    job.make_progress(&mut driver);
    job.workers.signal(0, "CONT");
    job.finish(driver).assert_exit(0, &[&format!("the worker {} is lost", job.workers.urls[0])]);

    let rerun = RunOutput::from(job.driver_command().arg("--once").output().unwrap());
    assert!(rerun.status == Some(0) && !rerun.stderr.contains("without the worker"), "{}", rerun.stderr);
    job.assert_same_rows_as_one_machine();
}

#[test]
fn a_killed_driver_resumes_on_one_machine_or_on_three() {
    let mut job = ClusterJob::new();
    for command in [job.driver_command(), job.storage.command(2)] {
        let mut driver = BackgroundJob::start(command);
        job.make_progress(&mut driver);
        driver.process.kill().unwrap();
        assert_eq!(driver.wait().status, None);
    }
    job.finish(BackgroundJob::start(job.driver_command()));
}

#[test]
#[ignore = "needs the S3 server that .ci/s3-server starts"]
fn kills_of_the_driver_lose_and_repeat_nothing_on_s3() {
    let mut storage = JobStorage::on_s3();
    let workers = WorkerProcesses::start_with(3, |command| {
        command.envs(storage.environment.clone());
    });
    storage.extra_args.push(workers.workers_argument());
    assert_exactly_once_across_kills(&storage);
}
