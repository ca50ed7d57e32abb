//! Aggregates over a changelog whose states cannot be subtracted, such as `MIN` and `LISTAGG`.
//!
//! A row that is added is merged into its group's states. When one is taken back, they are computed
//! afresh from the group's history; for `MIN` and `MAX`, only once the last copy of the result has gone.
//! Where the rows are to be taken in the order of some keys, every change computes its group afresh.

use std::sync::Arc;

use arrow::array::{ArrayRef, AsArray, Int64Array, RecordBatch, UInt32Array};
use arrow::compute::{concat, take};
use arrow::datatypes::{DataType, Field, Int64Type, Schema, SchemaRef};

use crate::Result;
use crate::chunk::{Chunk, interleave_rows, new_batch, take_rows};
use crate::operator::aggregate::{AggregateCall, Aggregation};
use crate::operator::changelog::changes::{following, rows_where};
use crate::operator::changelog::history::History;
use crate::operator::keyed::keys::DistinctKeys;
use crate::operator::sort::SortOrder;
use crate::state::keyed::{KeyedState, equal_rows};

pub struct Recompute {
    /// With no key.
    pub aggregation: Arc<Aggregation>,
    pub history: History,
    /// What it keeps for a group: the states and, if they are all extremes, the copies of each.
    pub kept: SchemaRef,
    input: SchemaRef,
    only_extremes: bool,
    /// `None` for arrival order.
    row_order: Option<SortOrder>,
}

impl Recompute {
    /// `input` is the `keys` columns of the key, then those that the calls read. `only_extremes` says that
    /// each call is a `MIN` or a `MAX`.
    pub fn new(input: SchemaRef, keys: usize, calls: Vec<AggregateCall>, only_extremes: bool) -> Self {
        let field = Arc::new(Field::new("copies", DataType::Int64, true));
        let copies = vec![field; if only_extremes { calls.len() } else { 0 }];
        let aggregation = Arc::new(Aggregation::new(Vec::new(), calls));
        let kept = Schema::new(
            aggregation.state_schema().fields().iter().cloned().chain(copies).collect::<Vec<_>>(),
        );
        let history = History::new(input.clone(), (0..keys).collect(), (0..input.fields().len()).collect());
        Self { aggregation, history, kept: Arc::new(kept), input, only_extremes, row_order: None }
    }

    /// Has the calls take each group's rows in this order.
    pub fn sorted_by(self, row_order: SortOrder) -> Self {
        Self { row_order: Some(row_order), ..self }
    }

    /// What it keeps for each of `keys`, given what it kept for some of them and the rows that came since.
    pub fn apply(
        &self,
        stores: &mut [KeyedState],
        keys: &DistinctKeys,
        held: (&[ArrayRef], &[u32]),
        (chunks, of_rows): (Vec<(usize, Chunk)>, &[usize]),
    ) -> Result<RecordBatch> {
        let (rows, adds) = following(&RecordBatch::new_empty(self.input.clone()), chunks)?;
        let merged = self.fold(keys.len, held, (&rows, of_rows, &adds))?;
        let mut stale = vec![false; keys.len];
        if self.only_extremes {
            let (extremes, copies) = merged.columns().split_at(merged.num_columns() / 2);
            for (extremes, copies) in extremes.iter().zip(copies) {
                let (copies, nulls) = (copies.as_primitive::<Int64Type>().values(), extremes.logical_nulls());
                let has_value = |key| nulls.as_ref().is_none_or(|nulls| nulls.is_valid(key));
                (0..keys.len).for_each(|key| stale[key] |= copies[key] <= 0 && has_value(key));
            }
        } else if self.row_order.is_some() {
            stale.fill(true);
        } else {
            of_rows.iter().zip(&adds).for_each(|(key, adds)| stale[*key] |= !adds);
        }
        let (mut all, mut of_all) = self.history.record(stores, keys, (&rows, of_rows, &adds), &stale)?;
        if !stale.contains(&true) {
            return Ok(merged);
        }
        if let Some(row_order) = &self.row_order {
            let sorted = row_order.sort_to_indices(&all)?;
            of_all = sorted.iter().map(|row| of_all[*row as usize]).collect();
            all = take_rows(&all, &sorted.into())?;
        }
        let nothing = RecordBatch::new_empty(self.kept.clone());
        let afresh =
            self.fold(keys.len, (nothing.columns(), &[]), (&all, &of_all, &vec![true; of_all.len()]))?;
        interleave_rows(
            &[merged, afresh],
            &(0..keys.len).map(|key| (usize::from(stale[key]), key)).collect::<Vec<_>>(),
        )
    }

    /// Merges the rows that are added into what is held. Those taken back count only against the copies.
    fn fold(
        &self,
        keys: usize,
        (held, of_held): (&[ArrayRef], &[u32]),
        (rows, of_rows, adds): (&RecordBatch, &[usize], &[bool]),
    ) -> Result<RecordBatch> {
        let each = match rows.num_rows() {
            0 => RecordBatch::new_empty(self.aggregation.state_schema().clone()),
            _ => self.aggregation.totals()?.convert_to_states(Vec::new(), rows)?,
        };
        let (added, repeated) = (rows_where(adds.len(), |row| adds[row]), UInt32Array::from_value(0, keys));
        let mut states = Vec::new();
        for ((nothing, held), each) in self.aggregation.empty_state()?.iter().zip(held).zip(each.columns()) {
            states.push(concat(&[&take(nothing, &repeated, None)?, held, &take(each, &added, None)?])?);
        }
        let assigned = (0..keys).chain(of_held.iter().map(|key| *key as usize));
        let assigned: Vec<_> =
            assigned.chain(added.values().iter().map(|row| of_rows[*row as usize])).collect();
        let mut columns = self.aggregation.merge_states(&states, &assigned, keys)?;
        for call in 0..held.len() - states.len() {
            let equal_to_extreme = |values: &ArrayRef, of: UInt32Array| {
                equal_rows(std::slice::from_ref(values), &[take(&columns[call], &of, None)?], of.len())
            };
            let (mut copies, earlier) =
                (vec![0; keys], held[states.len() + call].as_primitive::<Int64Type>());
            for row in equal_to_extreme(&held[call], of_held.to_vec().into())?.set_indices() {
                copies[of_held[row] as usize] = earlier.value(row);
            }
            let of = UInt32Array::from_iter_values(of_rows.iter().map(|key| *key as u32));
            for row in equal_to_extreme(each.column(call), of)?.set_indices() {
                copies[of_rows[row]] += if adds[row] { 1 } else { -1 };
            }
            columns.push(Arc::new(Int64Array::from(copies)));
        }
        new_batch(&self.kept, columns, keys)
    }
}
