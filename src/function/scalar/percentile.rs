//! The last step of `PERCENTILE`. The SQL front end collects a group's values in a multiset, and this function
//! interpolates among them.

use std::sync::Arc;

use arrow::array::{Array, ArrayRef, AsArray, Float64Array, Float64Builder, Int64Array, ListBuilder};
use arrow::datatypes::{DataType, Float64Type, Int32Type};

use crate::Result;
use crate::function::call::{ArgReader, KernelCall};
use crate::function::cast::Caster;
use crate::function::definition::{CallSite, Returns, ScalarDefinition, define};
use crate::function::offsets::element_range;
use crate::function::param::Param::{Any, Map};
use crate::function::types::{element_type, map_types, sql_name};

/// `percentile_of(multiset, shares)`. The elements of the multiset are numbers, or rows of a number and its frequency.
pub static FUNCTIONS: &[ScalarDefinition] =
    &[define("percentile_of", &[Map, Any], Returns::Computed(percentile_type), percentile)
        .internal("PERCENTILE")];

fn percentile_type(site: &CallSite) -> Result<DataType> {
    let mut value = map_types(&site.types[0]).map_or(&DataType::Null, |multiset| multiset.key);
    if let DataType::Struct(fields) = value
        && let [number, frequency] = &fields[..]
    {
        if !frequency.data_type().is_integer() {
            let found = sql_name(frequency.data_type());
            return Err(site.invalid(format!("takes an integer as argument 3, not {found}")));
        }
        value = number.data_type();
    }
    if !value.is_numeric() {
        return Err(site.invalid(format!("takes a number as argument 1, not {}", sql_name(value))));
    }
    let shares = &site.types[1];
    if !element_type(shares).is_numeric() {
        let found = sql_name(shares);
        return Err(site.invalid(format!("takes a number or an array of numbers as argument 2, not {found}")));
    }
    if let Some(share) = site.double_literal(1)
        && !(0.0..=1.0).contains(&share)
    {
        return Err(site.invalid(format!("takes a share from 0 to 1, not {share}")));
    }
    let is_array = matches!(shares, DataType::List(_));
    Ok(if is_array { DataType::new_list(DataType::Float64, true) } else { DataType::Float64 })
}

/// A distinct value of a group, and how many times it counts.
struct WeightedValue {
    value: f64,
    weight: i128,
}

/// Reads the multiset of each row as sorted values.
struct MultisetReader<'a> {
    multisets: &'a ArrayRef,
    numbers: Float64Array,
    frequencies: Option<Int64Array>,
    /// The values of the row that was read last, in ascending order.
    sorted: Vec<WeightedValue>,
}

impl<'a> MultisetReader<'a> {
    fn new(multisets: &'a ArrayRef, caster: &Caster) -> Result<Self> {
        let mut numbers = multisets.as_map().keys();
        let mut frequencies = None;
        if let Some(pairs) = numbers.as_struct_opt() {
            frequencies = Some(caster.cast(pairs.column(1), &DataType::Int64)?.as_primitive().clone());
            numbers = pairs.column(0);
        }
        let numbers = caster.cast(numbers, &DataType::Float64)?.as_primitive().clone();
        Ok(Self { multisets, numbers, frequencies, sorted: Vec::new() })
    }

    /// Sorts the values of `row`. A null, and a value whose frequency is null or not positive, do not count.
    fn read(&mut self, row: usize) {
        let copies = self.multisets.as_map().values().as_primitive::<Int32Type>();
        self.sorted.clear();
        for entry in element_range(self.multisets, row).unwrap_or_default() {
            let frequency = match &self.frequencies {
                Some(frequencies) if frequencies.is_null(entry) => 0,
                Some(frequencies) => frequencies.value(entry),
                None => 1,
            };
            if self.numbers.is_valid(entry) && frequency > 0 {
                let weight = i128::from(frequency) * i128::from(copies.value(entry));
                self.sorted.push(WeightedValue { value: self.numbers.value(entry), weight });
            }
        }
        self.sorted.sort_unstable_by(|left, right| left.value.total_cmp(&right.value));
    }

    /// The value that has `share` of the values below it, by linear interpolation. `None` if there are no values.
    fn percentile(&self, share: f64) -> Option<f64> {
        let count: i128 = self.sorted.iter().map(|entry| entry.weight).sum();
        let position = share * (count - 1) as f64 + 1.0;
        let below = self.value_at(position.floor() as i128)?;
        let above = self.value_at(position.ceil() as i128)?;
        if below == above {
            return Some(below);
        }
        Some((position.ceil() - position) * below + (position - position.floor()) * above)
    }

    /// The value with this rank, counted from 1. A rank that rounding has moved past the end is the last.
    fn value_at(&self, rank: i128) -> Option<f64> {
        let mut passed = 0;
        for entry in &self.sorted {
            passed += entry.weight;
            if passed >= rank {
                return Some(entry.value);
            }
        }
        Some(self.sorted.last()?.value)
    }
}

fn percentile(call: &KernelCall) -> Result<ArrayRef> {
    let caster = Caster::strict(call.zone);
    let mut multisets = MultisetReader::new(&call.args[0], &caster)?;
    let share_lists = call.args[1].as_list_opt::<i32>();
    let shares =
        caster.cast(share_lists.map_or(&call.args[1], |lists| lists.values()), &DataType::Float64)?;
    let shares = ArgReader::new(shares.as_primitive::<Float64Type>());
    let share_at = |index| match shares.get(index) {
        Some(share) if (0.0..=1.0).contains(&share) => Ok(share),
        Some(share) => Err(call.error(format!("a share must be from 0 to 1, not {share}"))),
        None => Err(call.error("a share cannot be null")),
    };

    let mut results = ListBuilder::new(Float64Builder::new());
    for row in 0..call.rows {
        multisets.read(row);
        if share_lists.is_none() {
            results.values().append_option(multisets.percentile(share_at(row)?));
            continue;
        }
        let indices = element_range(&call.args[1], row).filter(|_| !multisets.sorted.is_empty());
        for index in indices.clone().unwrap_or_default() {
            results.values().append_option(multisets.percentile(share_at(index)?));
        }
        results.append(indices.is_some());
    }
    Ok(if share_lists.is_some() { Arc::new(results.finish()) } else { Arc::new(results.values().finish()) })
}
