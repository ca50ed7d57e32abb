//! Sums, counts and extremes of sliding windows, in constant time for each row and firing.
//!
//! A window is an old part, with the aggregate of each of its suffixes, and a new part, with one
//! running aggregate. A firing combines one of each. When the old part is used up, the whole window
//! becomes the old part, so a row is read at most twice. Nothing is ever subtracted, so a float sum
//! keeps no trace of the rows that have left.

use std::sync::Arc;

use arrow::array::{Array, ArrayRef, ArrowNativeTypeOp, ArrowPrimitiveType, AsArray, PrimitiveArray};
use arrow::datatypes::{DataType, Decimal128Type, Decimal256Type, Float64Type, Int64Type};
use datafusion::logical_expr::EmitTo;

use super::members::Firing;
use super::output::{Fired, FiringAggregates, FiringOutput};
use crate::Result;
use crate::chunk::CHUNK_ROWS;
use crate::float::canonicalize_floats;
use crate::function::{built_in_name, is_variance};
use crate::operator::Downstream;
use crate::operator::aggregate::AggregateCall;
use crate::operator::project::cast_exact;

const NO_SUFFIX: u32 = u32::MAX;

pub struct TwoStacksAggregator {
    summary: Arc<FiringAggregates>,
    /// For each call, a lane for each column of its state.
    lanes: Vec<Vec<Box<dyn Lane>>>,
    /// For each slot.
    parts: Vec<Parts>,
    work: Work,
    /// The rows that the steps read, one step's after another's.
    rows: Vec<u32>,
}

/// How a window was divided when it last fired.
#[derive(Clone, Copy, Default)]
struct Parts {
    old: u32,
    new: u32,
    /// Its suffixes end here, in a stretch of `room` entries that is its own.
    end: u32,
    room: u32,
}

/// What every lane does for the firings since the last drain.
#[derive(Default)]
struct Work {
    steps: Vec<Step>,
    slots: usize,
    suffixes: usize,
}

#[derive(Clone, Copy)]
struct Step {
    slot: u32,
    rows: u32,
    /// The suffix that starts with the window's first row.
    suffix: u32,
    does: Does,
}

/// What a step makes of its rows.
#[derive(Clone, Copy)]
enum Does {
    StartNew,
    ExtendNew,
    MakeOld,
}

impl TwoStacksAggregator {
    pub fn supports(call: &AggregateCall) -> bool {
        lanes(call).is_some()
    }

    pub fn new(summary: Arc<FiringAggregates>) -> Self {
        let lanes = summary.calls.iter().filter_map(lanes).collect();
        Self { summary, lanes, parts: Vec::new(), work: Work::default(), rows: Vec::new() }
    }
}

impl FiringOutput for TwoStacksAggregator {
    #[inline]
    fn add(&mut self, firing: Firing<'_>) -> bool {
        if firing.slot >= self.parts.len() {
            self.parts.resize(firing.slot + 1, Parts::default());
        }
        let (parts, unseen) = (&mut self.parts[firing.slot], firing.len - firing.repeated);
        let (does, rows) = if firing.repeated == 0 {
            (parts.old, parts.new) = (0, firing.len);
            (Does::StartNew, firing.len)
        } else if firing.repeated >= parts.new {
            let does = if parts.new == 0 { Does::StartNew } else { Does::ExtendNew };
            (parts.old, parts.new) = (firing.repeated - parts.new, parts.new + unseen);
            (does, unseen)
        } else {
            if firing.len > parts.room {
                parts.room = firing.len.max(2 * parts.room);
                self.work.suffixes += parts.room as usize;
                parts.end = self.work.suffixes as u32;
            }
            (parts.old, parts.new) = (firing.len, 0);
            (Does::MakeOld, firing.len)
        };
        let suffix = if parts.old == 0 { NO_SUFFIX } else { parts.end - parts.old };
        self.work.steps.push(Step { slot: firing.slot as u32, rows, suffix, does });
        firing.copy_last(rows, &mut self.rows);
        self.work.steps.len() >= CHUNK_ROWS || self.rows.len() >= 4 * CHUNK_ROWS
    }

    fn drain(&mut self, fired: &Fired<'_>, out: &mut dyn Downstream) -> Result<()> {
        self.work.slots = self.parts.len();
        let rows = fired.rows.gather(&self.rows, &self.summary.columns)?;
        let (firings, mut results) = ((0..fired.ids.len()).collect::<Vec<_>>(), Vec::new());
        for (call, lanes) in self.summary.calls.iter().zip(&mut self.lanes) {
            let ((arguments, filter), mut accumulator) = (call.evaluate_inputs(&rows)?, call.accumulator()?);
            let states = accumulator.convert_to_state(&arguments, filter.as_ref())?;
            let each = lanes.iter_mut().zip(states).map(|(lane, states)| lane.run(states, &self.work));
            let states = each.collect::<Result<Vec<_>>>()?;
            if is_extreme(call) {
                results.extend(states);
            } else {
                accumulator.merge_batch(&states, &firings, firings.len())?;
                results.push(accumulator.evaluate(EmitTo::All)?);
            }
        }
        self.work.steps.clear();
        self.rows.clear();
        self.summary.emit(fired, results, out)
    }

    fn forget(&mut self) {
        *self = Self::new(self.summary.clone());
    }

    fn bytes(&self) -> usize {
        let lanes: usize = self.lanes.iter().flatten().map(|lane| lane.bytes()).sum();
        lanes + self.parts.capacity() * size_of::<Parts>()
    }
}

fn is_extreme(call: &AggregateCall) -> bool {
    matches!(built_in_name(call.function.fun()), Some("min" | "max"))
}

fn lanes(call: &AggregateCall) -> Option<Vec<Box<dyn Lane>>> {
    let name = built_in_name(call.function.fun())?;
    let is_exact_spread = is_variance(call.function.fun())
        && matches!(call.state_types.first(), Some(DataType::Decimal256(..)));
    let adds = is_exact_spread || matches!(name, "sum" | "avg" | "count");
    let is_plain = !call.function.is_distinct() && call.function.order_bys().is_empty();
    fn extreme<T: ArrowPrimitiveType>(name: &str, held_as: DataType) -> Option<Box<dyn Lane>> {
        Some(Box::new(Extreme::<T> { largest: name == "max", held_as, folds: Folds::default() }))
    }
    fn sum<T: ArrowPrimitiveType>() -> Option<Box<dyn Lane>> {
        Some(Box::new(Sum::<T>(Folds::default())))
    }
    let lane = |state: &DataType| match (state, adds) {
        _ if !is_plain || !(adds || is_extreme(call)) => None,
        (DataType::Int64, true) => sum::<Int64Type>(),
        (DataType::Float64, true) => sum::<Float64Type>(),
        (DataType::Decimal128(..), true) => sum::<Decimal128Type>(),
        (DataType::Decimal256(..), true) => sum::<Decimal256Type>(),
        (DataType::Decimal128(..), false) => extreme::<Decimal128Type>(name, state.clone()),
        (DataType::Float32 | DataType::Float64, false) => extreme::<Float64Type>(name, DataType::Float64),
        (DataType::Date32 | DataType::Timestamp(..), false) => extreme::<Int64Type>(name, DataType::Int64),
        (whole, false) if whole.is_signed_integer() => extreme::<Int64Type>(name, DataType::Int64),
        _ => None,
    };
    call.state_types.iter().map(lane).collect()
}

/// One column of an aggregate's state.
trait Lane: Send {
    /// From its value for each row that the steps read, its value for each firing.
    fn run(&mut self, states: ArrayRef, work: &Work) -> Result<ArrayRef>;
    fn bytes(&self) -> usize;
}

#[derive(Default)]
struct Folds<T> {
    /// For each slot, the aggregate of its new part.
    running: Vec<T>,
    suffixes: Vec<T>,
}

/// `T::default()` is the aggregate of no rows.
impl<T: Copy + Default> Folds<T> {
    #[inline]
    fn run(&mut self, values: &[T], work: &Work, combine: impl Fn(T, T) -> T) -> Vec<T> {
        self.running.resize(work.slots, T::default());
        self.suffixes.resize(work.suffixes, T::default());
        let mut rest = values;
        let one = |step: &Step| {
            let own;
            (own, rest) = rest.split_at(step.rows as usize);
            let running = &mut self.running[step.slot as usize];
            let start = match step.does {
                Does::StartNew => T::default(),
                Does::ExtendNew => *running,
                Does::MakeOld => {
                    let pairs = self.suffixes[step.suffix as usize..][..own.len()].iter_mut().zip(own);
                    return pairs.rev().fold(T::default(), |after, (suffix, value)| {
                        *suffix = combine(*value, after);
                        *suffix
                    });
                }
            };
            *running = own.iter().copied().fold(start, &combine);
            self.suffixes.get(step.suffix as usize).map_or(*running, |old| combine(*old, *running))
        };
        work.steps.iter().map(one).collect()
    }

    fn bytes(&self) -> usize {
        (self.running.capacity() + self.suffixes.capacity()) * size_of::<T>()
    }
}

/// A state that is never null, and whose merge is a sum.
struct Sum<T: ArrowPrimitiveType>(Folds<T::Native>);

impl<T: ArrowPrimitiveType> Lane for Sum<T> {
    fn run(&mut self, states: ArrayRef, work: &Work) -> Result<ArrayRef> {
        let sums = self.0.run(states.as_primitive::<T>().values(), work, |a, b| a.add_wrapping(b));
        Ok(Arc::new(PrimitiveArray::<T>::new(sums.into(), None).with_data_type(states.data_type().clone())))
    }

    fn bytes(&self) -> usize {
        self.0.bytes()
    }
}

/// NaN is larger than any number.
struct Extreme<T: ArrowPrimitiveType> {
    largest: bool,
    held_as: DataType,
    folds: Folds<Option<T::Native>>,
}

impl<T: ArrowPrimitiveType> Lane for Extreme<T> {
    fn run(&mut self, states: ArrayRef, work: &Work) -> Result<ArrayRef> {
        let states = canonicalize_floats(&cast_exact(states, &self.held_as)?);
        let values: Vec<_> = match states.as_primitive::<T>() {
            states if states.null_count() == 0 => states.values().iter().copied().map(Some).collect(),
            states => states.iter().collect(),
        };
        let largest = self.largest;
        let extremes = self.folds.run(&values, work, |a, b| match (a, b) {
            (Some(a), Some(b)) => Some(if a.is_lt(b) == largest { b } else { a }),
            _ => a.or(b),
        });
        let nulls =
            extremes.iter().any(Option::is_none).then(|| extremes.iter().map(Option::is_some).collect());
        let values = extremes.iter().map(|extreme| extreme.unwrap_or_default()).collect();
        Ok(Arc::new(PrimitiveArray::<T>::new(values, nulls).with_data_type(self.held_as.clone())))
    }

    fn bytes(&self) -> usize {
        self.folds.bytes()
    }
}
