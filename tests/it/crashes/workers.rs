//! A job on three workers, as they and their driver are killed and frozen.

use std::collections::BTreeMap;
use std::process::Command;

use super::Running;
use super::kills::{Place, ROWS_IN_FILE, answer, kill_again_and_again, rows};
use crate::command::Ran;
use crate::workers::Workers;

const FILES: usize = 6;

/// A job whose input comes file by file, so that a test can strike while it has more to do.
struct Trial {
    place: Place,
    workers: Workers,
    ids: Vec<i64>,
    added: usize,
}

impl Trial {
    fn new() -> Self {
        let rows = FILES as i64 * ROWS_IN_FILE;
        let ids = (0..rows - 1).chain([97 * rows]).collect();
        Self { place: Place::local(), workers: Workers::start(3), ids, added: 0 }
    }

    fn on_workers(&self) -> Command {
        let mut command = self.place.command(5);
        command.args([&self.workers.option(), "--set=sakia.worker-timeout=3s", "--report=report"]);
        command
    }

    fn add(&mut self, files: usize) {
        for (number, file) in self.ids.chunks(ROWS_IN_FILE as usize).enumerate().skip(self.added).take(files)
        {
            self.place.add(number as i64, file);
        }
        self.added += files;
    }

    fn published(&self) -> Vec<String> {
        let mut files = BTreeMap::new();
        self.place.read(&mut files);
        rows(&files)
    }

    /// Adds two files, and waits until some of their rows are published.
    fn go_on(&mut self, job: &mut Running) {
        let first = self.added as i64 * ROWS_IN_FILE;
        self.add(2);
        job.until(|| self.published().contains(&format!("copies/k=0 {first}")));
    }

    /// Adds the rest, and stops the job once it has published all.
    fn finish(&mut self, mut job: Running) -> Ran {
        self.add(FILES - self.added);
        let rows = answer(&self.ids).len();
        job.until(|| {
            self.published().iter().filter(|row| !row.starts_with("late")).count() + self.late() >= rows
        });
        job.signal("TERM");
        let ran = job.wait();
        ran.fails(0, &[]);
        self.check();
        ran
    }

    fn late(&self) -> usize {
        answer(&self.ids).iter().filter(|row| row.starts_with("late")).count()
    }

    fn check(&self) {
        let alone = Place::local();
        self.ids.chunks(ROWS_IN_FILE as usize).zip(0..).for_each(|(file, number)| alone.add(number, file));
        Ran::from(alone.command(2).arg("--once").output().unwrap()).fails(0, &[]);
        let mut files = BTreeMap::new();
        alone.read(&mut files);
        assert_eq!(rows(&files), answer(&self.ids));
        assert_eq!(self.published(), rows(&files));
    }
}

#[test]
fn a_job_carries_on_when_a_worker_is_killed() {
    let mut trial = Trial::new();
    let mut job = Running::start(trial.on_workers());
    trial.go_on(&mut job);
    // This one holds the source's reader.
    trial.workers.signal(2, "KILL");
    trial.finish(job).fails(0, &[&format!("the worker {} is lost", trial.workers.urls[2])]);
    let report = std::fs::read(trial.place.folder.path("report")).unwrap();
    let report: serde_json::Value = serde_json::from_slice(&report).unwrap();
    assert!(report["rollbacks"].as_u64() >= Some(1), "{report}");
    assert_eq!((&report["rows_read"], &report["late_rows"]), (&trial.ids.len().into(), &trial.late().into()));
}

#[test]
fn a_frozen_worker_is_given_up_and_commits_nothing_when_it_wakes() {
    let mut trial = Trial::new();
    let mut job = Running::start(trial.on_workers());
    trial.go_on(&mut job);
    trial.workers.signal(0, "STOP");
    trial.go_on(&mut job);
    trial.workers.signal(0, "CONT");
    trial.finish(job).fails(0, &[&format!("the worker {} is lost", trial.workers.urls[0])]);

    let again = Ran::from(trial.on_workers().arg("--once").output().unwrap());
    assert!(again.status == Some(0) && !again.stderr.contains("without the worker"), "{}", again.stderr);
    trial.check();
}

#[test]
fn a_killed_driver_resumes_on_one_machine_or_on_three() {
    let mut trial = Trial::new();
    for command in [trial.on_workers(), trial.place.command(2)] {
        let mut job = Running::start(command);
        trial.go_on(&mut job);
        job.0.kill().unwrap();
        assert_eq!(job.wait().status, None);
    }
    trial.finish(Running::start(trial.on_workers()));
}

#[test]
#[ignore = "needs the S3 server that .ci/s3-server starts"]
fn kills_of_the_driver_lose_and_repeat_nothing_on_s3() {
    let mut place = Place::on_s3();
    let workers = Workers::start_with(3, |command| _ = command.envs(place.environment.clone()));
    place.options.push(workers.option());
    kill_again_and_again(&place);
}
