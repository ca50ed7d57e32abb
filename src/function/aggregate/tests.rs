//! Compares the accumulators with a row-by-row model, however their rows are batched, emitted and merged.

use std::collections::BTreeSet;
use std::sync::Arc;

use arrow::array::{ArrayRef, AsArray, BooleanArray, Int32Array};
use arrow::compute::kernels::numeric::neg;
use arrow::compute::{cast, concat};
use arrow::datatypes::{DataType, Field, Schema};
use datafusion::logical_expr::{EmitTo, GroupsAccumulator};
use datafusion::physical_expr::aggregate::AggregateExprBuilder;
use datafusion::physical_expr::expressions::col;
use rand::rngs::StdRng;
use rand::{RngExt, SeedableRng};

use super::catalog::built_in_aggregate;
use crate::Error;

const GROUP_COUNT: usize = 6;

fn accumulator(name: &str, is_distinct: bool, input_type: &DataType) -> Box<dyn GroupsAccumulator> {
    let schema = Arc::new(Schema::new(vec![Field::new("v", input_type.clone(), true)]));
    let builder =
        AggregateExprBuilder::new(built_in_aggregate(name).unwrap(), vec![col("v", &schema).unwrap()]);
    let call = builder.schema(schema).alias("f(v)").with_distinct(is_distinct).build().unwrap();
    call.create_groups_accumulator().unwrap()
}

/// The result of the aggregate `name` over `values`, cast to a string.
fn model(name: &str, values: &[i32]) -> Option<String> {
    let count = values.len() as i32;
    let sum: i32 = values.iter().sum();
    let sum_of_squares: i32 = values.iter().map(|value| value * value).sum();
    Some(match name {
        "count" => count.to_string(),
        _ if count == 0 => return None,
        "sum" => sum.to_string(),
        "avg" => (sum / count).to_string(),
        "var_pop" => ((sum_of_squares * count - sum * sum) / (count * count)).to_string(),
        "first_value" => values[0].to_string(),
        "last_value" => values[values.len() - 1].to_string(),
        _ => values.iter().map(i32::to_string).collect::<Vec<_>>().join(","),
    })
}

/// The input of one call of `update_batch`.
struct RandomBatch {
    numbers: Int32Array,
    groups: Vec<usize>,
    filter: BooleanArray,
}

impl RandomBatch {
    fn new(rng: &mut StdRng) -> Self {
        let rows = 0..rng.random_range(0..12);
        let number = |_| if rng.random_bool(0.8) { Some(rng.random_range(-9..9)) } else { None };
        let numbers = rows.clone().map(number).collect();
        let groups = rows.clone().map(|_| rng.random_range(0..GROUP_COUNT)).collect();
        let passes = |_| if rng.random_bool(0.9) { Some(rng.random_bool(0.8)) } else { None };
        let filter = rows.map(passes).collect();
        Self { numbers, groups, filter }
    }
}

/// Feeds random batches to one accumulator, each as rows, as per-row states or as a partial aggregate.
fn check_random_batches(name: &str, is_distinct: bool, input_type: &DataType, rng: &mut StdRng) {
    let mut total = accumulator(name, is_distinct, input_type);
    let mut group_values = vec![Vec::new(); GROUP_COUNT];
    let mut seen = BTreeSet::new();
    for _ in 0..rng.random_range(1..8) {
        let RandomBatch { numbers, groups, filter } = RandomBatch::new(rng);
        for (row, (number, passes)) in numbers.iter().zip(&filter).enumerate() {
            if let Some(number) = number
                && passes == Some(true)
                && (seen.insert((groups[row], number)) || !is_distinct)
            {
                group_values[groups[row]].push(number);
            }
        }
        let values = [cast(&numbers, input_type).unwrap()];
        let mut partial = accumulator(name, is_distinct, input_type);
        match rng.random_range(0..3) {
            0 => total.update_batch(&values, &groups, Some(&filter), GROUP_COUNT).unwrap(),
            1 => {
                let row_states = partial.convert_to_state(&values, Some(&filter)).unwrap();
                total.merge_batch(&row_states, &groups, GROUP_COUNT).unwrap();
            }
            _ => {
                partial.update_batch(&values, &groups, Some(&filter), GROUP_COUNT).unwrap();
                let group_states = partial.state(EmitTo::All).unwrap();
                total.merge_batch(&group_states, &Vec::from_iter(0..GROUP_COUNT), GROUP_COUNT).unwrap();
            }
        }
    }
    let first_groups = total.evaluate(EmitTo::First(2)).unwrap();
    let other_groups = total.evaluate(EmitTo::All).unwrap();
    let results = cast(&concat(&[&first_groups, &other_groups]).unwrap(), &DataType::Utf8View).unwrap();
    let results: Vec<_> = results.as_string_view().iter().map(|result| result.map(String::from)).collect();
    let expected: Vec<_> = group_values.iter().map(|values| model(name, values)).collect();
    assert_eq!(results, expected, "{name} {is_distinct}");
}

#[test]
fn batching_does_not_change_a_result() {
    let mut rng = StdRng::seed_from_u64(7);
    for name in ["count", "sum", "avg", "var_pop", "first_value", "last_value", "listagg"] {
        let input_type = match name {
            "count" | "last_value" | "listagg" => DataType::Utf8View,
            _ => DataType::Int32,
        };
        for is_distinct in [false, true].repeat(10) {
            check_random_batches(name, is_distinct, &input_type, &mut rng);
        }
    }
}

#[test]
fn only_a_final_sum_overflows_and_a_negated_state_retracts() {
    let two_maximums: [ArrayRef; 1] = [Arc::new(Int32Array::from(vec![i32::MAX; 2]))];
    let mut sum = accumulator("sum", false, &DataType::Int32);
    sum.update_batch(&two_maximums, &[0, 0], None, 2).unwrap();
    sum.update_batch(&two_maximums, &[1, 0], None, 2).unwrap();
    let states = sum.convert_to_state(&two_maximums, None).unwrap();
    let negated: Vec<_> = states.iter().map(|column| neg(column).unwrap()).collect();
    sum.merge_batch(&negated, &[0, 0], 2).unwrap();
    assert_eq!(sum.evaluate(EmitTo::All).unwrap().as_ref(), two_maximums[0].as_ref());

    sum.update_batch(&two_maximums, &[0, 0], None, 1).unwrap();
    let error = Error::from(sum.evaluate(EmitTo::All).unwrap_err());
    assert_eq!(error.message(), "overflow in f(v): the result does not fit INT");
}
