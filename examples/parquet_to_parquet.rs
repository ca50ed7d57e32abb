//! Computes each airport's mean departure delay for every hour, joins it with that hour's weather, and writes Parquet.

use sakia::arrow::datatypes::DataType;
use sakia::prelude::*;

fn main() -> sakia::Result<()> {
    let data = std::path::Path::new(env!("CARGO_MANIFEST_DIR")).join("testdata");
    let job = Job::new();
    let hourly = |table: Table| table.key_by([col("origin")]).window(Window::tumbling(hours(1)));
    let by_hour = |table: Table| table.key_by(["origin", "window_start", "window_end"].map(col));

    let flights = job.read(Parquet::at(data.join("flights")))?.event_time("departure", minutes(10))?;
    let delay = cast(col("dep_delay"), DataType::Float64);
    let delays = hourly(flights).aggregate([count_rows().alias("flights"), avg(delay).alias("delay")])?;

    let weather = job.read(Parquet::at(data.join("weather")))?.event_time("observed", minutes(10))?;
    let conditions = hourly(weather).aggregate([min(col("visib")).alias("visibility")])?;

    let joined = by_hour(delays).join(by_hour(conditions), JoinType::Left)?;
    joined.clone().write(Parquet::at("out/delays").overwrite())?;
    let worst =
        joined.filter(col("flights").gt_eq(lit(10)))?.order_by([desc(col("delay"))])?.limit(5)?.collect()?;

    let report = job.run()?;
    println!("{worst}\nread {} rows, and wrote out/delays", report.rows_read);
    Ok(())
}
