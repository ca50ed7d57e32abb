//! The functions that return the current time, which is the processing time of the running micro-batch.

use arrow::array::{ArrayRef, Int64Array};
use arrow::datatypes::{DataType, TimeUnit};

use crate::Result;
use crate::function::call::KernelCall;
use crate::function::cast::Caster;
use crate::function::definition::{Returns, ScalarDefinition, define, replaced_at_planning};
use crate::function::param::Param::Time;
use crate::time::{Millis, timestamp_column};

/// The name of the function that returns a row's own watermark. The planner replaces its calls.
pub const CURRENT_WATERMARK: &str = "current_watermark";
/// The name of the function that makes a column a processing-time attribute.
pub const PROCTIME: &str = "proctime";

const TIMESTAMP_LTZ: Returns =
    Returns::Computed(|site| Ok(DataType::Timestamp(TimeUnit::Millisecond, Some(site.zone.clone()))));
const TIMESTAMP: Returns = Returns::Fixed(&DataType::Timestamp(TimeUnit::Millisecond, None));
const DATE: Returns = Returns::Fixed(&DataType::Date32);
const TIME: Returns = Returns::Fixed(&DataType::Time32(TimeUnit::Millisecond));

pub static FUNCTIONS: &[ScalarDefinition] = &[
    define(PROCTIME, &[], TIMESTAMP_LTZ, now).volatile(),
    define("now", &[], TIMESTAMP_LTZ, now).volatile(),
    define("current_timestamp", &[], TIMESTAMP_LTZ, now).volatile(),
    define("current_row_timestamp", &[], TIMESTAMP_LTZ, now).volatile(),
    define("localtimestamp", &[], TIMESTAMP, now).volatile(),
    define("current_date", &[], DATE, now).volatile(),
    define("today", &[], DATE, now).volatile(),
    define("current_time", &[], TIME, now).volatile(),
    define("localtime", &[], TIME, now).volatile(),
    define(CURRENT_WATERMARK, &[Time], Returns::SameAs(0), replaced_at_planning).volatile(),
];

/// The current instant, cast to the call's return type. A `TIME` has whole seconds.
fn now(call: &KernelCall) -> Result<ArrayRef> {
    let Millis(mut millis) = Millis::micro_batch_clock();
    if matches!(call.return_type, DataType::Time32(_)) {
        millis -= millis % 1_000;
    }
    let instant_type = DataType::Timestamp(TimeUnit::Millisecond, Some(call.zone.clone()));
    let instant = timestamp_column(Int64Array::from(vec![millis]), &instant_type)?;
    Caster::strict(call.zone).cast(&instant, call.return_type)
}
