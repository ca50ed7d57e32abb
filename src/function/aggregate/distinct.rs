//! The accumulator that keeps each group's distinct values, for `COLLECT` and the aggregates with `DISTINCT`.

use std::iter::repeat_n;
use std::sync::Arc;

use arrow::array::{
    Array, ArrayRef, AsArray, BooleanArray, Int32Array, Int64Array, ListArray, MapArray, StructArray,
    UInt32Array, new_empty_array,
};
use arrow::buffer::OffsetBuffer;
use arrow::compute::take;
use arrow::datatypes::{DataType, Field, Schema, UInt32Type};
use datafusion::error::Result;
use datafusion::logical_expr::{EmitTo, GroupsAccumulator};
use datafusion::physical_plan::aggregates::group_values::{GroupValues, new_group_values};
use datafusion::physical_plan::aggregates::order::GroupOrdering;

use super::selection::{for_each_selected_row, selected_rows};
use crate::function::offsets::offsets_from_lengths;
use crate::hash::counting_sort::counting_sort;

/// What a [`DistinctAccumulator`] makes of a group's distinct values.
pub(super) enum DistinctResult {
    /// How many there are.
    Count,
    /// A map from each value to its multiplicity, which is the result of `COLLECT`.
    Multiset,
    /// The result of another aggregate over them.
    Aggregate(Box<dyn GroupsAccumulator>),
}

/// Keeps the distinct values of all groups in one hash table of (group, value) pairs.
pub(super) struct DistinctAccumulator {
    input_type: DataType,
    /// Whether a repeated value counts once. It is false only for `COLLECT` without `DISTINCT`.
    is_distinct: bool,
    result: DistinctResult,
    /// Numbers the (group, value) pairs in arrival order.
    pairs: Box<dyn GroupValues>,
    /// How many times each pair counts.
    multiplicities: Vec<u32>,
    group_count: usize,
}

/// The distinct values of consecutive groups, in arrival order within each group.
struct ValueLists {
    /// Where each group's values start.
    offsets: OffsetBuffer<i32>,
    values: ArrayRef,
    /// How many times each value counts.
    multiplicities: Vec<u32>,
}

fn new_pair_table(input_type: &DataType) -> Result<Box<dyn GroupValues>> {
    let group = Field::new("group", DataType::UInt32, false);
    let value = Field::new("value", input_type.clone(), true);
    new_group_values(Arc::new(Schema::new(vec![group, value])), &GroupOrdering::None)
}

/// The accumulator's state, which is one column with a list of values in each row.
fn list_state(offsets: OffsetBuffer<i32>, values: ArrayRef) -> Result<Vec<ArrayRef>> {
    let field = Arc::new(Field::new_list_field(values.data_type().clone(), true));
    Ok(vec![Arc::new(ListArray::try_new(field, offsets, values, None)?)])
}

impl DistinctAccumulator {
    pub fn new(input_type: &DataType, is_distinct: bool, result: DistinctResult) -> Result<Self> {
        Ok(Self {
            input_type: input_type.clone(),
            is_distinct,
            result,
            pairs: new_pair_table(input_type)?,
            multiplicities: Vec::new(),
            group_count: 0,
        })
    }

    /// For each `i`, adds `values[rows[i]]` to the group `groups[i]`, `multiplicity(i)` times. `rows` must ascend.
    fn insert(
        &mut self,
        values: &ArrayRef,
        rows: Vec<u32>,
        groups: Vec<u32>,
        multiplicity: impl Fn(usize) -> u32,
    ) -> Result<()> {
        if rows.is_empty() {
            return Ok(());
        }
        let values = if rows.len() == values.len() {
            values.clone()
        } else {
            take(values, &UInt32Array::from(rows), None)?
        };
        let mut pair_ids = Vec::with_capacity(groups.len());
        self.pairs.intern(&[Arc::new(UInt32Array::from(groups)), values], &mut pair_ids)?;
        if self.is_distinct {
            self.multiplicities.resize(self.pairs.len(), 1);
            return Ok(());
        }
        self.multiplicities.resize(self.pairs.len(), 0);
        for (index, pair) in pair_ids.into_iter().enumerate() {
            self.multiplicities[pair] += multiplicity(index);
        }
        Ok(())
    }

    /// Removes the groups that `emit` names and returns their values. The other groups are renumbered from 0.
    fn take_groups(&mut self, emit: EmitTo) -> Result<ValueLists> {
        let emitted_count = match emit {
            EmitTo::First(count) => count,
            EmitTo::All => self.group_count,
        };
        self.group_count -= emitted_count;
        if self.pairs.is_empty() {
            return Ok(ValueLists {
                offsets: OffsetBuffer::new_zeroed(emitted_count),
                values: new_empty_array(&self.input_type),
                multiplicities: Vec::new(),
            });
        }
        let mut pairs = std::mem::replace(&mut self.pairs, new_pair_table(&self.input_type)?);
        let pair_columns = pairs.emit(EmitTo::All)?;
        drop(pairs);
        let groups = pair_columns[0].as_primitive::<UInt32Type>().values();
        let values = &pair_columns[1];
        let multiplicities = std::mem::take(&mut self.multiplicities);

        // The pairs of all the groups that are not emitted sort last, as one more group.
        let sort_groups = groups.iter().map(|&group| (group as usize).min(emitted_count));
        let sorted = counting_sort(sort_groups.zip(0_u32..), emitted_count + 1);
        let offsets =
            offsets_from_lengths(sorted.offsets.ranges().take(emitted_count).map(|pairs| pairs.len()))?;
        let mut emitted = sorted.items;
        let kept = emitted.split_off(sorted.offsets.range(emitted_count).start);

        let kept_groups = kept.iter().map(|&pair| groups[pair as usize] - emitted_count as u32).collect();
        self.insert(values, kept.clone(), kept_groups, |index| multiplicities[kept[index] as usize])?;
        let multiplicities = emitted.iter().map(|&pair| multiplicities[pair as usize]).collect();
        let values = take(values, &UInt32Array::from(emitted), None)?;
        Ok(ValueLists { offsets, values, multiplicities })
    }
}

impl ValueLists {
    /// A map for each group, from its values to their multiplicities.
    fn into_multisets(self, value_type: &DataType) -> Result<ArrayRef> {
        let fields =
            vec![Field::new("key", value_type.clone(), false), Field::new("value", DataType::Int32, true)];
        let counts = Int32Array::from_iter_values(self.multiplicities.into_iter().map(|count| count as i32));
        let entries = StructArray::try_new(fields.into(), vec![self.values, Arc::new(counts)], None)?;
        let entry_field = Arc::new(Field::new("entries", entries.data_type().clone(), false));
        Ok(Arc::new(MapArray::try_new(entry_field, self.offsets, entries, None, false)?))
    }
}

impl GroupsAccumulator for DistinctAccumulator {
    fn update_batch(
        &mut self,
        values: &[ArrayRef],
        groups: &[usize],
        filter: Option<&BooleanArray>,
        group_count: usize,
    ) -> Result<()> {
        self.group_count = group_count;
        let mut rows = Vec::with_capacity(groups.len());
        for_each_selected_row(&values[0], filter, |row| rows.push(row as u32));
        let groups = rows.iter().map(|&row| groups[row as usize] as u32).collect();
        self.insert(&values[0], rows, groups, |_| 1)
    }

    fn merge_batch(&mut self, state: &[ArrayRef], groups: &[usize], group_count: usize) -> Result<()> {
        self.group_count = group_count;
        let lists = state[0].as_list::<i32>();
        let offsets = lists.offsets();
        let mut elements = Vec::new();
        let mut element_groups = Vec::new();
        for_each_selected_row(lists, None, |row| {
            elements.extend(offsets[row] as u32..offsets[row + 1] as u32);
            element_groups.resize(elements.len(), groups[row] as u32);
        });
        self.insert(lists.values(), elements, element_groups, |_| 1)
    }

    fn convert_to_state(&self, values: &[ArrayRef], filter: Option<&BooleanArray>) -> Result<Vec<ArrayRef>> {
        let Some(selected) = selected_rows(&values[0], filter) else {
            return list_state(OffsetBuffer::from_repeated_length(1, values[0].len()), values[0].clone());
        };
        let kept = arrow::compute::filter(&values[0], &BooleanArray::new(selected.inner().clone(), None))?;
        list_state(offsets_from_lengths(selected.iter().map(usize::from))?, kept)
    }

    /// Lists each value as many times as it counts.
    fn state(&mut self, emit: EmitTo) -> Result<Vec<ArrayRef>> {
        let ValueLists { offsets, values, multiplicities } = self.take_groups(emit)?;
        if self.is_distinct {
            return list_state(offsets, values);
        }
        let lengths = offsets.windows(2).map(|bounds| {
            let counts = &multiplicities[bounds[0] as usize..bounds[1] as usize];
            counts.iter().map(|&count| count as usize).sum()
        });
        let repeated_offsets = offsets_from_lengths(lengths)?;
        let repeated_rows =
            (0..).zip(&multiplicities).flat_map(|(row, &count)| repeat_n(row, count as usize));
        list_state(repeated_offsets, take(&values, &UInt32Array::from_iter_values(repeated_rows), None)?)
    }

    fn evaluate(&mut self, emit: EmitTo) -> Result<ArrayRef> {
        let lists = self.take_groups(emit)?;
        match &mut self.result {
            DistinctResult::Count => {
                let counts = lists.offsets.lengths().map(|length| length as i64);
                Ok(Arc::new(Int64Array::from_iter_values(counts)))
            }
            DistinctResult::Multiset => lists.into_multisets(&self.input_type),
            DistinctResult::Aggregate(inner) => {
                let lengths = lists.offsets.lengths().enumerate();
                let groups: Vec<usize> =
                    lengths.flat_map(|(group, length)| repeat_n(group, length)).collect();
                inner.update_batch(&[lists.values], &groups, None, lists.offsets.len() - 1)?;
                inner.evaluate(EmitTo::All)
            }
        }
    }

    fn size(&self) -> usize {
        self.pairs.size() + self.multiplicities.capacity() * size_of::<u32>()
    }
}
