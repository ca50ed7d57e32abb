//! A grouping holds for the step after it, whatever closures stand between and wherever the parallelism is set.

use std::collections::BTreeSet;
use std::path::Path;

use sakia::{Context, Job, Operator, Stream};

use super::tape::{Tape, run_in_two_parts};
use super::{Place, run, sorted};

/// Each element and its partition in an operator of 4 partitions, in a job of 2.
fn placed(group: impl Fn(Stream<usize>) -> Stream<usize>) -> Vec<(usize, usize)> {
    let job = Job::new().parallelism(2);
    let place = |_: &mut Place, number, context: &mut Context<Place>| {
        context.emit((number, context.partition()));
        Ok(())
    };
    sorted(run(&job, group(job.iter(0..200)).transform(|| Place, place).parallelism(4)))
}

#[test]
fn closures_after_a_grouping_run_in_the_partitions_of_the_next_step() {
    type Grouping = fn(Stream<usize>) -> Stream<usize>;
    let groupings: [Grouping; 4] = [
        |all| all.partition_by(|number| number % 20),
        |all| all.direct(|number| *number as u32),
        Stream::broadcast,
        Stream::shuffle,
    ];
    for group in groupings {
        let expected = placed(group);
        assert_eq!(expected.iter().map(|(_, partition)| *partition).collect::<BTreeSet<_>>().len(), 4);
        assert_eq!(placed(|all| group(all).map(|same| same)), expected);
        assert_eq!(placed(|all| group(all).map(|same| same).filter(|_| true).parallelism(4)), expected);
    }
}

#[test]
fn a_key_stays_in_one_partition_after_a_narrower_step() {
    type Between = fn(Stream<usize>) -> Stream<usize>;
    let steps: [Between; 4] = [
        |keyed| keyed.map(|same| same).parallelism(3),
        |keyed| keyed.map(|same| same).name("named"),
        |keyed| keyed.map(|same| same).clones(2).remove(0),
        |keyed| keyed.clone().union(keyed.map(|same| same)),
    ];
    for step in steps {
        let places = placed(|all| step(all.partition_by(|number| number % 5)));
        let keys: BTreeSet<_> = places.iter().map(|(number, partition)| (number % 5, *partition)).collect();
        assert_eq!(keys.len(), 5, "{keys:?}");
    }
}

/// Emits each number with the count of all that its partition has seen.
struct Counter;

impl Operator for Counter {
    type Key = ();
    type State = usize;
    type Output = (usize, usize);
}

fn counted(numbers: Stream<usize>) -> Stream<(usize, usize)> {
    numbers.transform(
        || Counter,
        |_, number, context| {
            *context.state() += 1;
            let count = *context.state();
            context.emit((number, count));
            Ok(())
        },
    )
}

#[test]
fn broadcast_state_reaches_new_partitions_through_closures() {
    let counts = run_in_two_parts(&[0, 1, 2], 2, |all| counted(all.broadcast().map(|same| same)));
    assert_eq!(sorted(counts), [(0, 1), (0, 1), (1, 2), (1, 2), (2, 3), (2, 3), (2, 3)]);
}

/// Rewrites the manifests in a job's checkpoint folder as those of plan version 1.
fn set_plan_version_1(folder: &Path) {
    for entry in std::fs::read_dir(folder).unwrap() {
        let path = entry.unwrap().path();
        if path.file_name().unwrap().to_str().unwrap().starts_with("manifest-") {
            let text = std::fs::read_to_string(&path).unwrap();
            let body = text.split_once('\n').unwrap().1.replace(r#""plan_version":2"#, r#""plan_version":1"#);
            let checksum = xxhash_rust::xxh3::xxh3_64(body.as_bytes());
            std::fs::write(&path, format!("sakia-checkpoint 1 {checksum:016x}\n{body}")).unwrap();
        }
    }
}

/// The first release routed by `direct` among the job's 4 partitions, and gave 0 and 1 to the operator's first.
#[test]
fn a_job_of_plan_version_1_keeps_its_elements_in_their_partitions() {
    let folder = tempfile::tempdir().unwrap();
    let numbers = [0, 1, 2, 3];
    let run_until = |released| {
        let job = Job::new().streaming().parallelism(4).checkpoint(folder.path()).once();
        let routed =
            job.source(Tape::until(&numbers, released)).direct(|number| *number as u32).map(|same| same);
        sorted(run(&job, counted(routed).parallelism(2)))
    };
    assert!(run_until(0).is_empty());
    set_plan_version_1(&folder.path().join("job-1"));
    assert_eq!(run_until(4), [(0, 1), (1, 2), (2, 1), (3, 2)]);
}
