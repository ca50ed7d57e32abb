//! Programs that are edited between two runs.

use std::path::Path;

use sakia::{Job, Stream, Window};

use super::tape::Tape;

fn job(folder: &Path) -> Job {
    Job::new().streaming().checkpoint(folder).once()
}

fn numbers(job: &Job, first: u32, released: usize) -> Stream<u32> {
    job.source(Tape::until(&[first, 2 * first, 4 * first, 0], released))
}

#[test]
fn unnamed_steps_keep_their_state_when_named_sources_trade_places() {
    let folder = tempfile::tempdir().unwrap();
    let sums = |order: [(&str, u32); 2], released| {
        let job = job(folder.path());
        let sums = order.map(|(name, first)| {
            numbers(&job, first, released)
                .name(name)
                .key_by(|_| ())
                .reduce(|a, b| a + b)
                .map(|sum| sum.1)
                .collect()
        });
        job.run().unwrap();
        sums.map(|sums| sums.take())
    };
    assert_eq!(sums([("small", 1), ("large", 100)], 2), [[1, 3], [100, 300]]);
    assert_eq!(sums([("large", 100), ("small", 1)], 3), [[700], [7]]);
}

#[test]
fn unnamed_sources_that_trade_places_are_refused() {
    let folder = tempfile::tempdir().unwrap();
    let run = |names: [&str; 2]| {
        let job = job(folder.path());
        for name in names {
            numbers(&job, 1, name.len()).map(|same| same).name(name).consume(drop);
        }
        job.run()
    };
    run(["a", "bb"]).unwrap();
    let error = run(["bb", "a"]).unwrap_err();
    assert!(error.message().contains("what was 'source custom' is now 'source custom 2'"), "{error}");
}

#[test]
fn a_join_whose_sides_trade_places_is_refused() {
    let folder = tempfile::tempdir().unwrap();
    let run = |names: [&str; 2]| {
        let job = job(folder.path());
        let [left, right] = names.map(|name| numbers(&job, 1, 2).name(name).key_by(|_| ()));
        left.join(right, Window::tumbling_count(100), |left, right| (*left, *right)).consume(drop);
        job.run()
    };
    run(["bids", "asks"]).unwrap();
    let error = run(["asks", "bids"]).unwrap_err();
    assert!(error.message().contains("'policy window 1' has changed"), "{error}");
}
