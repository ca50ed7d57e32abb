//! Resuming from a checkpoint after the program has been edited.

use std::path::Path;

use sakia::{Job, Stream, Window};

use super::replay_source::ReplaySource;

/// A job that resumes from `folder`, reads what is available, and takes a checkpoint.
fn resuming_job(folder: &Path) -> Job {
    Job::new().streaming().checkpoint(folder).once()
}

/// A source of `first`, its double, its quadruple and 0, of which `released` are available.
fn numbers(job: &Job, first: u32, released: usize) -> Stream<u32> {
    job.source(ReplaySource::new(&[first, 2 * first, 4 * first, 0], released))
}

#[test]
fn unnamed_steps_keep_their_state_when_named_sources_swap_places() {
    let folder = tempfile::tempdir().unwrap();
    let run_sums = |order: [(&str, u32); 2], released| {
        let job = resuming_job(folder.path());
        let sums = order.map(|(name, first)| {
            numbers(&job, first, released)
                .name(name)
                .key_by(|_| ())
                .reduce(|a, b| a + b)
                .map(|(_, sum)| sum)
                .collect()
        });
        job.run().unwrap();
        sums.map(|sums| sums.take())
    };
    assert_eq!(run_sums([("small", 1), ("large", 100)], 2), [[1, 3], [100, 300]]);
    assert_eq!(run_sums([("large", 100), ("small", 1)], 3), [[700], [7]]);
}

#[test]
fn unnamed_sources_that_swap_places_are_refused() {
    let folder = tempfile::tempdir().unwrap();
    let run = |names: [&str; 2]| {
        let job = resuming_job(folder.path());
        for name in names {
            numbers(&job, 1, name.len()).map(|element| element).name(name).consume(drop);
        }
        job.run()
    };
    run(["a", "bb"]).unwrap();
    let error = run(["bb", "a"]).unwrap_err();
    assert!(error.message().contains("what was 'source custom' is now 'source custom 2'"), "{error}");
}

#[test]
fn a_join_whose_sides_swap_places_is_refused() {
    let folder = tempfile::tempdir().unwrap();
    let run = |names: [&str; 2]| {
        let job = resuming_job(folder.path());
        let [left, right] = names.map(|name| numbers(&job, 1, 2).name(name).key_by(|_| ()));
        left.join(right, Window::tumbling_count(100), |left, right| (*left, *right)).consume(drop);
        job.run()
    };
    run(["bids", "asks"]).unwrap();
    let error = run(["asks", "bids"]).unwrap_err();
    assert!(error.message().contains("'policy window 1' has changed"), "{error}");
}
