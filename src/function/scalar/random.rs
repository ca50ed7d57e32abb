//! `RAND` and `RAND_INTEGER`. With a seed, they draw what Java's `Random` draws first from that seed.

use std::sync::Arc;

use arrow::array::{ArrayRef, Float64Array, Int32Array};
use arrow::datatypes::{DataType, Float64Type};

use crate::Result;
use crate::function::call::KernelCall;
use crate::function::definition::{CallSite, Returns, ScalarDefinition, define};
use crate::function::param::Param::Integer;

pub static FUNCTIONS: &[ScalarDefinition] = &[
    define(
        "rand",
        &[Integer],
        Returns::Computed(|site| check_seed(site, 1, DataType::Float64)),
        random_double,
    )
    .optional(1)
    .volatile(),
    define(
        "rand_integer",
        &[Integer, Integer],
        Returns::Computed(|site| check_seed(site, 2, DataType::Int32)),
        random_integer,
    )
    .optional(1)
    .volatile(),
];

/// Returns `return_type`, unless the call has a constant seed. A call of `seeded_arity` arguments starts with a seed.
///
/// In Flink a constant seed starts one sequence in each subtask, so a row's number depends on the parallelism.
fn check_seed(site: &CallSite, seeded_arity: usize, return_type: DataType) -> Result<DataType> {
    if site.types.len() == seeded_arity && site.integer_literal(0).is_some() {
        let error = site.invalid("with a constant seed is not supported");
        return Err(error.help("leave the seed out, or compute it from the row, as in HASH_CODE(MD5(name))"));
    }
    Ok(return_type)
}

fn random_double(call: &KernelCall) -> Result<ArrayRef> {
    if call.args.is_empty() {
        return Ok(Arc::new(Float64Array::from_iter_values((0..call.batch_rows).map(|_| rand::random()))));
    }
    let seeds = call.integer_arg(0);
    call.build_primitives::<Float64Type>(|row| Some(JavaRandom::new(seeds.get(row)?).next_double()))
}

/// `RAND_INTEGER([seed,] bound)`: an integer from 0 up to the bound, which is excluded.
fn random_integer(call: &KernelCall) -> Result<ArrayRef> {
    let bounds = call.integer_arg(call.args.len() - 1);
    let seeds = call.args.get(1).map(|_| call.integer_arg(0));
    let draw = |row| {
        let bound = bounds.get(row)?;
        let Ok(bound @ 1..) = i32::try_from(bound) else {
            return Some(Err(call.error(format!("the bound must be a positive INT, not {bound}"))));
        };
        Some(Ok(match seeds {
            Some(seeds) => JavaRandom::new(seeds.get(row)?).next_int(bound),
            None => rand::random_range(0..bound),
        }))
    };
    let integers = (0..call.batch_rows).map(|row| draw(row).transpose());
    Ok(Arc::new(integers.collect::<Result<Int32Array>>()?))
}

/// The linear congruential generator that the documentation of `java.util.Random` specifies.
struct JavaRandom {
    state: u64,
}

impl JavaRandom {
    const MULTIPLIER: u64 = 0x5_DEEC_E66D;
    const INCREMENT: u64 = 11;
    const STATE_BITS: u32 = 48;

    fn new(seed: i64) -> Self {
        Self { state: seed as u64 ^ Self::MULTIPLIER }
    }

    fn next_bits(&mut self, count: u32) -> u64 {
        let next = self.state.wrapping_mul(Self::MULTIPLIER).wrapping_add(Self::INCREMENT);
        self.state = next % (1 << Self::STATE_BITS);
        self.state >> (Self::STATE_BITS - count)
    }

    fn next_double(&mut self) -> f64 {
        let high = self.next_bits(26);
        let low = self.next_bits(27);
        ((high << 27) + low) as f64 / (1_u64 << 53) as f64
    }

    /// An integer below `bound`, which must be positive.
    fn next_int(&mut self, bound: i32) -> i32 {
        let bound = bound as u64;
        if bound.is_power_of_two() {
            return ((bound * self.next_bits(31)) >> 31) as i32;
        }
        // A draw from the last, incomplete run of `bound` values would favour the small results.
        let complete_runs_end = (1 << 31) / bound * bound;
        loop {
            let draw = self.next_bits(31);
            if draw < complete_runs_end {
                return (draw % bound) as i32;
            }
        }
    }
}
