//! Starting, awaiting, stopping and resuming a job.

use std::sync::Arc;

use sakia::ErrorKind;
use sakia::object_store::memory::InMemory;
use sakia::prelude::*;
use sakia::testing::Input;

use super::{event_batch, event_schema, event_table, sorted_lines};

#[test]
fn a_job_runs_in_a_single_threaded_async_runtime_with_the_users_store() {
    let store = Arc::new(InMemory::new());
    let new_job = || Job::new().object_store("memory://mine", store.clone());
    let runtime = tokio::runtime::Builder::new_current_thread().build().unwrap();
    let rows = runtime.block_on(async {
        let writing = new_job().checkpoint("memory://mine/checkpoints");
        event_table(&writing, &[("a", 1, 7)]).write(Parquet::at("memory://mine/out")).unwrap();
        tokio::spawn(async move { writing.run_async().await }).await.unwrap().unwrap();
        let reading = new_job();
        let rows = reading.read(Parquet::at("memory://mine/out")).unwrap().collect().unwrap();
        reading.run().unwrap();
        rows
    });
    assert_eq!(sorted_lines(&rows, &["k", "n"]), ["a 7"]);
}

#[test]
fn a_stopped_job_resumes_with_its_open_windows() {
    let folder = tempfile::tempdir().unwrap();
    let job = Job::new().checkpoint(folder.path());
    let input = Input::new(&job, event_schema()).unwrap();
    let seen = job.counter("seen");
    let counted =
        input.table().event_time("ts", millis(0)).unwrap().map_batches(event_schema(), move |rows| {
            seen.add(rows.num_rows() as i64);
            Ok(rows)
        });
    let sums = counted.unwrap().window(Window::tumbling(millis(10))).aggregate([sum(col("n")).alias("n")]);
    let sums = sums.unwrap().collect().unwrap();

    input.push_batch(&event_batch(&[("a", 1, 1), ("a", 11, 2)])).unwrap();
    let running = job.start().unwrap();
    while running.metrics().report.rows_written == 0 {
        assert!(!running.is_finished());
        std::thread::sleep(millis(2));
    }
    assert_eq!(running.metrics().counters["seen"], 2);
    running.stop();
    assert_eq!(running.wait().unwrap().rows_read, 2);

    input.push_batch(&event_batch(&[("a", 12, 3)])).unwrap();
    input.close();
    assert_eq!(job.clone().parallelism(3).run().unwrap().rows_read, 1);
    assert_eq!(sorted_lines(&sums, &["n"]), ["1", "5"]);
}

#[test]
fn an_error_or_panic_in_a_function_fails_the_job_by_name_and_commits_nothing() {
    for panics in [false, true] {
        let folder = tempfile::tempdir().unwrap();
        let job = Job::new().set("sakia.micro-batch.max-rows", 1);
        let calls = job.counter("calls");
        let failing =
            event_table(&job, &[("a", 1, 1), ("a", 2, 2)]).map_batches(event_schema(), move |rows| {
                calls.add(1);
                if calls.get() != 2 {
                    return Ok(rows);
                }
                if panics {
                    panic!("no luck");
                }
                Err("no luck".into())
            });
        failing.unwrap().name("unlucky").write(Json::at(folder.path())).unwrap();
        let error = job.run().unwrap_err();
        assert_eq!(error.kind(), ErrorKind::Failed);
        assert_eq!(error.place(), Some("unlucky"));
        assert!(error.message().contains("no luck"), "{error}");
        let mut names = std::fs::read_dir(folder.path()).unwrap().map(|file| file.unwrap().file_name());
        assert!(!names.any(|name| name.to_string_lossy().starts_with("part-")));
    }
}
