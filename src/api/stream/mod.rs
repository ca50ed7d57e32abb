//! Typed streams: streams of Rust values, and the closures and operators that process them.
//!
//! [`Stream`] is the public builder. Behind it, `logical` and `planned_rows` turn its calls into nodes of a logical
//! plan, whose operators are in `operator::typed`.

mod chained;
mod chained_plan;
mod grouping;
mod handle;
mod host;
mod join;
mod keyed;
mod keyed_step;
mod logical;
mod operator;
mod operator_builder;
mod planned_rows;
mod scope;
mod sink;
mod sink_adapter;
mod source;
mod source_adapter;
mod split;
mod table;
mod time;
mod timer_bounds;
mod window_plan;
mod windowed;

pub use chained::ChainedJoin;
pub use handle::Stream;
pub use keyed::{Aggregate, KeyedStream};
pub use operator::{Context, Operator, Timer};
pub use operator_builder::OperatorBuilder;
pub use sink::Collected;
pub use sink_adapter::Sink;
pub use source_adapter::{Next, Source};
pub use split::Split;
pub use time::SourceWindow;
pub use windowed::WindowedStream;

pub use super::fallible::Fallible;
pub use crate::operator::typed::element::{Element, Key};
pub use crate::operator::typed::fold::Windowed;
