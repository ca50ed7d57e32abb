//! The aggregates that go by arrival order. A state is a value like any other, so merging is updating.

use std::sync::Arc;

use arrow::array::{Array, ArrayRef, AsArray, BooleanArray, StringViewArray, UInt32Array, new_null_array};
use arrow::compute::{interleave, nullif, take};
use arrow::datatypes::DataType;
use datafusion::common::utils::proxy::VecAllocExt;
use datafusion::error::Result;
use datafusion::logical_expr::{EmitTo, GroupsAccumulator};

use super::{counted, for_counted};

/// The values, with null in place of those that the filter refuses.
pub(super) fn filtered(values: &ArrayRef, filter: Option<&BooleanArray>) -> Result<Vec<ArrayRef>> {
    Ok(vec![match counted(values, filter) {
        Some(rows) => nullif(values, &BooleanArray::new(!rows.inner(), None))?,
        None => values.clone(),
    }])
}

/// A copy that keeps no more text alive than it shows.
fn compact(values: ArrayRef) -> ArrayRef {
    match values.data_type() {
        DataType::Utf8View => Arc::new(values.as_string_view().gc()),
        DataType::BinaryView => Arc::new(values.as_binary_view().gc()),
        _ => values,
    }
}

/// `FIRST_VALUE` and `LAST_VALUE`.
pub(super) struct Pick {
    last: bool,
    /// The first is a single null.
    pieces: Vec<ArrayRef>,
    /// Of all the pieces.
    rows: usize,
    bytes: usize,
    /// The piece and row of each group's value.
    places: Vec<(usize, usize)>,
}

const NOWHERE: (usize, usize) = (0, 0);

impl Pick {
    pub fn new(input: &DataType, last: bool) -> Self {
        Self { last, pieces: vec![new_null_array(input, 1)], rows: 0, bytes: 0, places: Vec::new() }
    }

    fn values_at(&self, places: &[(usize, usize)]) -> Result<ArrayRef> {
        Ok(interleave(&self.pieces.iter().map(Arc::as_ref).collect::<Vec<_>>(), places)?)
    }

    fn push(&mut self, piece: ArrayRef) {
        let piece = compact(piece);
        self.rows += piece.len();
        self.bytes += piece.get_array_memory_size();
        self.pieces.push(piece);
    }

    /// Drops the values that later ones have replaced, once they are the greater part.
    fn tidy(&mut self) -> Result<()> {
        if self.rows <= 2 * self.places.len() {
            return Ok(());
        }
        let kept = self.values_at(&self.places)?;
        self.pieces.truncate(1);
        (self.rows, self.bytes) = (0, 0);
        self.push(kept);
        self.places
            .iter_mut()
            .enumerate()
            .filter(|(_, place)| **place != NOWHERE)
            .for_each(|(row, place)| *place = (1, row));
        Ok(())
    }
}

impl GroupsAccumulator for Pick {
    fn update_batch(
        &mut self,
        values: &[ArrayRef],
        groups: &[usize],
        filter: Option<&BooleanArray>,
        total: usize,
    ) -> Result<()> {
        self.places.resize(total, NOWHERE);
        let (piece, mut rows) = (self.pieces.len(), Vec::new());
        for_counted(&values[0], filter, |row| {
            let place = &mut self.places[groups[row]];
            if self.last && place.0 == piece {
                rows[place.1] = row as u32;
            } else if self.last || *place == NOWHERE {
                *place = (piece, rows.len());
                rows.push(row as u32);
            }
        });
        if !rows.is_empty() {
            self.push(take(&values[0], &UInt32Array::from(rows), None)?);
        }
        self.tidy()
    }

    fn merge_batch(&mut self, state: &[ArrayRef], groups: &[usize], total: usize) -> Result<()> {
        self.update_batch(state, groups, None, total)
    }

    fn convert_to_state(&self, values: &[ArrayRef], filter: Option<&BooleanArray>) -> Result<Vec<ArrayRef>> {
        filtered(&values[0], filter)
    }

    fn state(&mut self, emit: EmitTo) -> Result<Vec<ArrayRef>> {
        Ok(vec![self.evaluate(emit)?])
    }

    fn evaluate(&mut self, emit: EmitTo) -> Result<ArrayRef> {
        let places = emit.take_needed(&mut self.places);
        let values = self.values_at(&places)?;
        self.tidy().and(Ok(values))
    }

    fn size(&self) -> usize {
        self.bytes + self.places.allocated_size()
    }
}

pub(super) struct ListAgg {
    separator: String,
    texts: Vec<Option<String>>,
    bytes: usize,
}

impl ListAgg {
    pub fn new(separator: &str) -> Self {
        Self { separator: separator.into(), texts: Vec::new(), bytes: 0 }
    }
}

impl GroupsAccumulator for ListAgg {
    fn update_batch(
        &mut self,
        values: &[ArrayRef],
        groups: &[usize],
        filter: Option<&BooleanArray>,
        total: usize,
    ) -> Result<()> {
        self.texts.resize(total, None);
        let texts = values[0].as_string_view();
        for_counted(texts, filter, |row| {
            let so_far = &mut self.texts[groups[row]];
            let parts = [if so_far.is_some() { &self.separator } else { "" }, texts.value(row)];
            self.bytes += parts[0].len() + parts[1].len();
            so_far.get_or_insert_default().extend(parts);
        });
        Ok(())
    }

    fn merge_batch(&mut self, state: &[ArrayRef], groups: &[usize], total: usize) -> Result<()> {
        self.update_batch(state, groups, None, total)
    }

    fn convert_to_state(&self, values: &[ArrayRef], filter: Option<&BooleanArray>) -> Result<Vec<ArrayRef>> {
        filtered(&values[0], filter)
    }

    fn state(&mut self, emit: EmitTo) -> Result<Vec<ArrayRef>> {
        Ok(vec![self.evaluate(emit)?])
    }

    fn evaluate(&mut self, emit: EmitTo) -> Result<ArrayRef> {
        let texts = emit.take_needed(&mut self.texts);
        self.bytes -= texts.iter().flatten().map(String::len).sum::<usize>();
        Ok(Arc::new(StringViewArray::from_iter(texts)))
    }

    fn size(&self) -> usize {
        self.bytes + self.texts.allocated_size()
    }
}
