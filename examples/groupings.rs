//! Shows which of three partitions gets each number under each grouping.

use sakia::{Context, Fallible, Job, Operator};

/// Remembers the numbers that reach its partition, and reports them at the end of the input.
struct PartitionReport {
    grouping: &'static str,
}

impl Operator for PartitionReport {
    type Key = ();
    type State = Vec<u32>;
    type Output = String;

    fn finish(&mut self, context: &mut Context<Self>) -> Fallible {
        let numbers = std::mem::take(context.state());
        context.emit(format!("{:<8} partition {}: {numbers:?}", self.grouping, context.partition()));
        Ok(())
    }
}

fn main() -> sakia::Result<()> {
    let job = Job::new().parallelism(3);
    let numbers = job.iter(0..9_u32);
    let groupings = [
        ("shuffle", numbers.clone().shuffle()),
        ("fields", numbers.clone().partition_by(|number| number % 4)),
        ("all", numbers.clone().broadcast()),
        ("global", numbers.clone().global()),
        ("direct", numbers.clone().direct(|number| number / 3)),
        ("custom", numbers.repartition_with(3, |number| 0..*number as usize % 3)),
    ];
    for (name, grouped) in groupings {
        let remember = |_: &mut PartitionReport, number, context: &mut Context<PartitionReport>| {
            context.state().push(number);
            Ok(())
        };
        grouped
            .transform(move || PartitionReport { grouping: name }, remember)
            .consume(|line| println!("{line}"));
    }
    job.run().map(drop)
}
