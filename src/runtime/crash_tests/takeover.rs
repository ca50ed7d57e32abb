//! Two processes on one checkpoint.

use std::sync::mpsc;

use super::*;

/// A process that has state in a checkpoint, and has read more since.
fn running(case: &Case, lake: &Lake) -> Driver {
    let mut driver = Attempt::new(case.job, lake, 1, None).start().unwrap();
    for second in 1..=3 {
        driver.checkpoint().unwrap();
        driver.run_micro_batch(Millis(1000 * second)).unwrap();
    }
    driver
}

#[test]
fn a_process_that_is_taken_over_says_so_and_leaves_no_trace() {
    let case = Case::new(jobs::TUMBLE, &mut seeded());
    for successor_checkpoints in [0, 3] {
        let lake = case.input.fork();
        let first = running(&case, &lake);
        let mut second = Attempt::new(case.job, &lake, 3, None).start().unwrap();
        for _ in 0..successor_checkpoints {
            second.run_micro_batch(Millis(10_000)).and_then(|_| second.checkpoint()).unwrap();
        }
        let seen = lake.view();
        let error = run_to_end(first).unwrap_err();
        assert!(error.message().contains("fenced off"), "{error}");
        assert!(seen.extends(&lake.view()), "the fenced process has published");
        run_to_end(second).unwrap();
        case.check(&lake.view(), &seen, true);
        assert_tidy(&lake);
    }
}

#[test]
fn a_process_is_taken_over_although_it_commits_whenever_its_state_is_read() {
    let case = Case::new(jobs::TUMBLE, &mut seeded());
    let lake = case.input.fork();
    let (mut first, second) = (running(&case, &lake), Attempt::new(case.job, &lake, 3, None));
    let (outcomes, heard) = mpsc::channel();
    second.store.before_each(move |step| {
        if step == "head checkpoints/job/runs" {
            outcomes.send(first.checkpoint().is_ok()).unwrap();
        }
    });
    second.run().0.unwrap();
    let committed: Vec<bool> = heard.try_iter().collect();
    assert_eq!((committed.first(), committed.last()), (Some(&true), Some(&false)));
    case.check(&lake.view(), &View::default(), true);
}
