//! `union_sum FILE` unions a file of `source,target` lines with itself, in source windows of 5,000 lines.
//! At the end of each window it prints each number that occurred in the window, with that number's running sum.

use sakia::{Aggregate, Fallible, Job, SourceWindow};

fn main() -> Fallible {
    let file = std::env::args().nth(1).ok_or("usage: union_sum FILE")?;
    let job = Job::new();
    let lines = || job.lines(&file).source_windows(SourceWindow::Count(5000));
    let sum =
        Aggregate::new(|| 0, |sum, number: i64| *sum += number, |sum| *sum).merge(|sum, more| *sum += more);
    lines()
        .union(lines())
        .try_flat_map(|line| {
            line.split(',').map(|number| number.trim().parse()).collect::<Result<Vec<i64>, _>>()
        })
        .key_by(|number| *number)
        .aggregate(sum)
        .consume(|(number, sum)| println!("{number},{sum}"));
    job.run()?;
    Ok(())
}
