//! Lets an accumulator of many groups serve where DataFusion asks for an accumulator of a single group.

use std::fmt;

use arrow::array::ArrayRef;
use datafusion::common::ScalarValue;
use datafusion::error::Result;
use datafusion::logical_expr::{Accumulator, EmitTo, GroupsAccumulator};
use parking_lot::Mutex;

/// An [`Accumulator`] that puts every row in group 0 of a [`GroupsAccumulator`].
///
/// The inner accumulator drops what it emits, and this one must not. So each emit merges the state back in.
pub(super) struct SingleGroupAdapter {
    /// The mutex only makes the adapter `Sync`.
    inner: Mutex<Box<dyn GroupsAccumulator>>,
    /// A column of the argument's type with no rows.
    empty_input: ArrayRef,
}

impl SingleGroupAdapter {
    pub fn new(inner: Box<dyn GroupsAccumulator>, empty_input: ArrayRef) -> Self {
        Self { inner: Mutex::new(inner), empty_input }
    }

    /// Returns the group's state, which also stays in the accumulator.
    fn copy_state(&mut self) -> Result<Vec<ArrayRef>> {
        // The inner accumulator has no group until its first batch.
        let empty_input = self.empty_input.clone();
        self.update_batch(&[empty_input])?;
        let state = self.inner.get_mut().state(EmitTo::All)?;
        self.merge_batch(&state)?;
        Ok(state)
    }
}

impl fmt::Debug for SingleGroupAdapter {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("SingleGroupAdapter")
    }
}

impl Accumulator for SingleGroupAdapter {
    fn update_batch(&mut self, values: &[ArrayRef]) -> Result<()> {
        self.inner.get_mut().update_batch(values, &vec![0; values[0].len()], None, 1)
    }

    fn merge_batch(&mut self, state: &[ArrayRef]) -> Result<()> {
        self.inner.get_mut().merge_batch(state, &vec![0; state[0].len()], 1)
    }

    fn state(&mut self) -> Result<Vec<ScalarValue>> {
        self.copy_state()?.iter().map(|column| ScalarValue::try_from_array(column, 0)).collect()
    }

    fn evaluate(&mut self) -> Result<ScalarValue> {
        let state = self.copy_state()?;
        let result = self.inner.get_mut().evaluate(EmitTo::All)?;
        self.merge_batch(&state)?;
        ScalarValue::try_from_array(&result, 0)
    }

    fn size(&self) -> usize {
        size_of::<Self>() + self.inner.lock().size()
    }
}
