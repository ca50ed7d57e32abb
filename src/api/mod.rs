//! The Rust front end. A [`Job`] is built from [`Table`]s, which have columns, and from typed [`stream`]s, which carry
//! Rust values. Both become DataFusion logical plans, as SQL does.

mod batch_function;
mod connector;
mod duration;
mod event_time;
pub mod expr;
mod fallible;
mod job;
mod join;
mod keyed;
mod map_batches;
mod map_windows;
pub mod metrics;
mod path;
#[cfg(feature = "polars")]
mod polars;
mod rows;
mod running;
#[cfg(feature = "sql")]
mod sql;
pub mod stream;
mod table;
pub mod testing;
mod time_column;
mod user_data;
mod user_functions;
mod window;
mod window_definition;
mod windowed;
#[cfg(feature = "cluster")]
mod worker;

pub use connector::{Connector, Csv, Json, Parquet};
pub use duration::{days, hours, millis, minutes, seconds};
pub use event_time::Lag;
pub use job::Job;
pub use keyed::KeyedTable;
pub use metrics::{Counter, Metrics, StepMetrics};
pub use rows::Rows;
pub use running::RunningJob;
pub use table::Table;
pub use window::{Policy, Window};
pub use windowed::WindowedTable;
#[cfg(feature = "cluster")]
pub use worker::serve_if_worker;
