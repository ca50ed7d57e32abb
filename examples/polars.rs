//! Reads a Polars frame, applies a Polars function to each window, and collects a frame. Run it with
//! `--features polars`.

use sakia::polars::prelude::{DataType, Field, Schema, df};
use sakia::prelude::*;

fn main() -> Result<(), Box<dyn std::error::Error>> {
    let readings = df!(
        "sensor" => ["a", "b", "a", "a", "b", "b", "a", "a", "a"],
        "celsius" => [20.5, 3.0, 90.0, 21.0, 3.5, 4.0, 22.0, -40.0, 21.5],
    )?;

    let job = Job::new();
    let results = Schema::from_iter([
        Field::new("sensor".into(), DataType::String),
        Field::new("median".into(), DataType::Float64),
    ]);
    let smoothed = job
        .read_frame(&readings)?
        .key_by([col("sensor")])
        .window(Window::tumbling_count(3))
        .map_frames(&results, |window| {
            let median = window.column("celsius")?.as_materialized_series().median();
            df!("sensor" => [window.column("sensor")?.str()?.get(0)], "median" => [median])
        })?
        .collect()?;

    job.run()?;
    let frame = smoothed.to_frame()?;
    for (sensor, median) in frame.column("sensor")?.str()?.iter().zip(frame.column("median")?.f64()?.iter()) {
        println!("{}: {}", sensor.unwrap_or_default(), median.unwrap_or_default());
    }
    Ok(())
}
