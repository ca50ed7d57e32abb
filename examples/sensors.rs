//! Prints the mean of each sensor's last three readings. Only the two most recently active sensors keep their windows.

use sakia::{Aggregate, Job, Window};

fn main() -> sakia::Result<()> {
    let readings = [(1, 20.0), (2, 5.0), (1, 21.0), (2, 6.0), (1, 25.0), (3, 9.0), (1, 26.0), (2, 7.0)];
    let mean = Aggregate::new(
        || (0.0, 0.0),
        |(sum, count), reading: f64| {
            *sum += reading;
            *count += 1.0;
        },
        |(sum, count)| sum / count,
    );
    let job = Job::new();
    // Sensor 3 evicts sensor 2, so the third reading of sensor 2 starts a new window.
    job.iter(readings)
        .key_by_with(|(sensor, _): &(u32, f64)| *sensor, |(_, reading)| reading)
        .window(Window::sliding_count(3, 1).partition_count(2))
        .aggregate(mean)
        .consume(|mean| println!("sensor {}: {:.1}", mean.key, mean.value));
    println!("{} readings were evicted", job.run()?.evicted_rows);
    Ok(())
}
