//! Counts the words in some files, either on this machine or on workers that run this same program.
//!
//! ```text
//! cluster worker --listen 7071 &
//! cluster worker --listen 7072 &
//! cluster README.md localhost:7071 localhost:7072
//! ```

use sakia::{Fallible, Job};

/// Builds the job. The driver and each worker call this.
fn define(job: &Job) -> sakia::Result<()> {
    let lines = job.counter("lines");
    job.lines(job.setting("user.input").unwrap_or_default())
        .flat_map(move |line| {
            lines.add(1);
            line.split_whitespace().map(str::to_lowercase).collect::<Vec<_>>()
        })
        .key_by(String::clone)
        .count()
        .consume(|(word, count)| println!("{word} {count}"));
    Ok(())
}

fn main() -> Fallible {
    sakia::serve_if_worker(define);

    let arguments: Vec<String> = std::env::args().skip(1).collect();
    let (input, workers) = arguments.split_first().ok_or("usage: cluster PATH [WORKER]...")?;
    let mut job = Job::new().set("user.input", input);
    if !workers.is_empty() {
        job = job.workers(workers);
    }
    define(&job)?;
    job.run()?;
    println!("in {} lines", job.counter("lines").get());
    Ok(())
}
