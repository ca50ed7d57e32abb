//! Windows over time: which ones a row is in, and holding rows until those close.

mod assigner;
mod buffer;
mod delay;
mod open_sessions;
mod operator;
mod overflow;
mod session;
mod spec;
mod tag;
#[cfg(all(test, feature = "sql"))]
mod tests;

pub use assigner::{BoundColumns, BoundsProjection, ProjectedColumn, WindowAssigner, WindowAssignment};
pub use delay::WatermarkDelay;
pub use operator::{WindowEvaluator, WindowOperator};
pub use session::{SessionInput, SessionOperator, SessionSpec};
pub use spec::{TimeDomain, WindowBound, WindowKind, WindowSpec};
pub use tag::{TagLayout, WindowInput};
