//! A grouping holds for the step after it, whatever closures stand between and wherever the parallelism is set.

use std::collections::BTreeSet;

use sakia::{Context, Job, Stream};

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
