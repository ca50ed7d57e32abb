//! Running and per-window results over source windows.
//!
//! `source_windows [JOB [FILE]]` reads `source,target` lines, or a few built-in ones if there is no file.

use sakia::{Aggregate, Fallible, Job, SourceWindow, Stream};

/// All the comma-separated numbers in the lines.
fn numbers(lines: Stream<String>) -> Stream<i64> {
    lines.try_flat_map(|line| line.split(',').map(str::parse).collect::<Result<Vec<i64>, _>>())
}

fn main() -> Fallible {
    let mut arguments = std::env::args().skip(1);
    let name = arguments.next().unwrap_or_else(|| "count".into());
    let file = arguments.next();
    let job = Job::new().per_window();
    let (lines, size) = match file {
        Some(file) => (job.lines(file), 5000),
        None => (job.iter(["0,1", "0,2", "1,2", "0,3"].map(String::from)), 2),
    };
    let window = if name == "last-of-all" { SourceWindow::All } else { SourceWindow::Count(size) };
    let lines = lines.source_windows(window);
    match name.as_str() {
        // The number of lines of each source in each window.
        "count" => lines
            .key_by_with(|line| line.split(',').next().map(String::from).unwrap_or_default(), |_| 1_u64)
            .reduce(|count, one| count + one)
            .consume(|(source, count)| println!("{source},{count}")),
        // The sum of all numbers so far, after each window.
        "total" => numbers(lines)
            .key_by(|_| ())
            .materialize()
            .aggregate(Aggregate::new(|| 0, |sum, number| *sum += number, |sum: &i64| *sum))
            .consume(|((), sum)| println!("{sum}")),
        // For each remainder by 7 and each window, the last number and the sum.
        "last" | "last-of-all" => numbers(lines)
            .key_by(|number| number % 7)
            .fold((0, 0), |(last, sum), number| {
                *last = number;
                *sum += number;
            })
            .consume(|(_, (last, sum))| println!("{last},{sum}")),
        _ => return Err("the jobs are count, total, last and last-of-all".into()),
    }
    job.run()?;
    Ok(())
}
