//! Checkpoints the state of a single-partition operator whose state is one number.

use std::sync::Arc;

use arrow::array::{ArrayRef, Int64Array, RecordBatch};

use crate::Result;
use crate::state::{Run, RunOwner, StateSnapshot};
use crate::time::raw_ticks;

/// Adds `number` to the snapshot, as a table of one row that belongs to partition 0.
pub fn save_number(number: i64, snapshot: &mut StateSnapshot) -> Result<()> {
    let column: ArrayRef = Arc::new(Int64Array::from_value(number, 1));
    let rows = RecordBatch::try_from_iter([("number", column)])?;
    snapshot.add(0, RunOwner::Partition(0), &Run::new(&rows)?);
    Ok(())
}

/// Reads what [`save_number`] wrote. Returns `None` if there are no rows.
pub fn restore_number(rows: &RecordBatch) -> Result<Option<i64>> {
    Ok(raw_ticks(rows.column(0))?.first().copied())
}
