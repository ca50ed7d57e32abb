//! Holds the accumulators to a row-by-row model, however their rows are batched, emitted and merged.

use std::collections::BTreeSet;

use arrow::array::{AsArray, Int32Array};
use arrow::compute::kernels::numeric::neg;
use arrow::compute::{cast, concat};
use arrow::datatypes::Schema;
use datafusion::logical_expr::EmitTo;
use datafusion::physical_expr::aggregate::AggregateExprBuilder;
use datafusion::physical_expr::expressions::col;
use rand::rngs::StdRng;
use rand::{RngExt, SeedableRng};

use super::*;

fn accumulator(name: &str, distinct: bool, input: &DataType) -> Box<dyn GroupsAccumulator> {
    let schema = Arc::new(Schema::new(vec![Field::new("v", input.clone(), true)]));
    let function = all().into_iter().find(|function| function.name() == name).unwrap();
    let builder = AggregateExprBuilder::new(function, vec![col("v", &schema).unwrap()]);
    builder
        .schema(schema)
        .alias("f(v)")
        .with_distinct(distinct)
        .build()
        .unwrap()
        .create_groups_accumulator()
        .unwrap()
}

fn model(name: &str, values: &[i32]) -> Option<String> {
    let (n, sum) = (values.len() as i32, values.iter().sum::<i32>());
    Some(match name {
        "count" => n.to_string(),
        _ if n == 0 => return None,
        "sum" => sum.to_string(),
        "avg" => (sum / n).to_string(),
        "var_pop" => ((values.iter().map(|v| v * v).sum::<i32>() * n - sum * sum) / (n * n)).to_string(),
        "first_value" => values[0].to_string(),
        "last_value" => values[values.len() - 1].to_string(),
        _ => values.iter().map(i32::to_string).collect::<Vec<_>>().join(","),
    })
}

#[test]
fn batching_does_not_change_a_result() {
    const GROUPS: usize = 6;
    let mut random = StdRng::seed_from_u64(7);
    for name in ["count", "sum", "avg", "var_pop", "first_value", "last_value", "listagg"] {
        let input = if matches!(name, "count" | "last_value" | "listagg") {
            DataType::Utf8View
        } else {
            DataType::Int32
        };
        for distinct in [false, true].repeat(10) {
            let (mut whole, mut expected) = (accumulator(name, distinct, &input), vec![Vec::new(); GROUPS]);
            let mut seen = BTreeSet::new();
            for _ in 0..random.random_range(1..8) {
                let rows = 0..random.random_range(0..12);
                let numbers: Int32Array = rows
                    .clone()
                    .map(|_| random.random_bool(0.8).then(|| random.random_range(-9..9)))
                    .collect();
                let groups: Vec<_> = rows.clone().map(|_| random.random_range(0..GROUPS)).collect();
                let filter: BooleanArray =
                    rows.clone().map(|_| random.random_bool(0.9).then(|| random.random_bool(0.8))).collect();
                for (row, (number, passes)) in numbers.iter().zip(&filter).enumerate() {
                    let counts = |&number: &i32| {
                        passes == Some(true) && (seen.insert((groups[row], number)) || !distinct)
                    };
                    expected[groups[row]].extend(number.filter(counts));
                }
                let (values, mut part) =
                    ([cast(&numbers, &input).unwrap()], accumulator(name, distinct, &input));
                match random.random_range(0..3) {
                    0 => whole.update_batch(&values, &groups, Some(&filter), GROUPS),
                    1 => whole.merge_batch(
                        &part.convert_to_state(&values, Some(&filter)).unwrap(),
                        &groups,
                        GROUPS,
                    ),
                    _ => {
                        part.update_batch(&values, &groups, Some(&filter), GROUPS).unwrap();
                        whole.merge_batch(
                            &part.state(EmitTo::All).unwrap(),
                            &Vec::from_iter(0..GROUPS),
                            GROUPS,
                        )
                    }
                }
                .unwrap();
            }
            let halves = [EmitTo::First(2), EmitTo::All].map(|emit| whole.evaluate(emit).unwrap());
            let results = cast(&concat(&[&halves[0], &halves[1]]).unwrap(), &DataType::Utf8View).unwrap();
            let results: Vec<_> =
                results.as_string_view().iter().map(|text| text.map(String::from)).collect();
            assert_eq!(
                results,
                Vec::from_iter(expected.iter().map(|values| model(name, values))),
                "{name} {distinct}"
            );
        }
    }
}

#[test]
fn only_a_final_sum_overflows_and_a_negated_state_retracts() {
    let most: [ArrayRef; 1] = [Arc::new(Int32Array::from(vec![i32::MAX; 2]))];
    let mut sum = accumulator("sum", false, &DataType::Int32);
    sum.update_batch(&most, &[0, 0], None, 2).unwrap();
    sum.update_batch(&most, &[1, 0], None, 2).unwrap();
    let negated: Vec<_> =
        sum.convert_to_state(&most, None).unwrap().iter().map(|part| neg(part).unwrap()).collect();
    sum.merge_batch(&negated, &[0, 0], 2).unwrap();
    assert_eq!(sum.evaluate(EmitTo::All).unwrap().as_ref(), most[0].as_ref());

    sum.update_batch(&most, &[0, 0], None, 1).unwrap();
    let error = Error::from(sum.evaluate(EmitTo::All).unwrap_err());
    assert_eq!(error.message(), "overflow in f(v): the result does not fit INT");
}
