//! The functions that tell the time.

use arrow::array::{ArrayRef, Int64Array};
use arrow::datatypes::{DataType, TimeUnit};

use crate::Result;
use crate::function::builtin::Param::Time;
use crate::function::builtin::{Definition, Returns, Site, define, replaced};
use crate::function::call::Call;
use crate::function::cast::Conversion;
use crate::function::{CURRENT_WATERMARK, PROCTIME};
use crate::time::{Millis, timestamp_column};

const INSTANT: Returns = Returns::By(instant);
const TIME: Returns = Returns::Always(&DataType::Time32(TimeUnit::Millisecond));

pub static ALL: &[Definition] = &[
    define(PROCTIME, &[], INSTANT, now).volatile(),
    define("now", &[], INSTANT, now).volatile(),
    define("current_timestamp", &[], INSTANT, now).volatile(),
    define("current_row_timestamp", &[], INSTANT, now).volatile(),
    define("localtimestamp", &[], Returns::Always(&DataType::Timestamp(TimeUnit::Millisecond, None)), now)
        .volatile(),
    define("current_date", &[], Returns::Always(&DataType::Date32), now).volatile(),
    define("today", &[], Returns::Always(&DataType::Date32), now).volatile(),
    define("current_time", &[], TIME, now).volatile(),
    define("localtime", &[], TIME, now).volatile(),
    define(CURRENT_WATERMARK, &[Time], Returns::Like(0), replaced).volatile(),
];

fn instant(site: &Site) -> Result<DataType> {
    Ok(DataType::Timestamp(TimeUnit::Millisecond, Some(site.zone.clone())))
}

fn now(call: &Call) -> Result<ArrayRef> {
    let Millis(now) = Millis::micro_batch_clock();
    let now = if matches!(call.returns, DataType::Time32(_)) { now - now % 1_000 } else { now };
    let instant = DataType::Timestamp(TimeUnit::Millisecond, Some(call.zone.clone()));
    Conversion::strict(call.zone)
        .apply(&timestamp_column(Int64Array::from(vec![now]), &instant)?, call.returns)
}
