//! Any value passes through exchanges, state and checkpoints bit for bit.
//!
//! `SAKIA_TEST_ROUNDS` sets the number of rounds, and `SAKIA_TEST_SEED` the seed of the random values.

use std::collections::BTreeMap;
use std::fmt::{self, Debug};
use std::net::IpAddr;

use rand::prelude::*;
use sakia::{Context, Element, Fallible, Job, Operator, Policy, Stream, Window, millis};
use serde::{Deserialize, Deserializer, Serialize, Serializer, de};

use super::replay_source::{ReplaySource, run_with_resume};
use super::{run_and_collect, sorted};

/// An `f64` that prints as its bits, so that two values are identical if and only if they print the same.
#[derive(Clone, Serialize, Deserialize)]
struct Double(f64);

/// An `f32` that prints as its bits.
#[derive(Clone, Serialize, Deserialize)]
struct Single(f32);

impl Debug for Double {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        write!(f, "{:#x}", self.0.to_bits())
    }
}

impl Debug for Single {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        write!(f, "{:#x}", self.0.to_bits())
    }
}

/// Bytes that serde writes and reads only as bytes, and never as a list of numbers.
#[derive(Clone, Debug)]
struct Bytes(Vec<u8>);

impl Serialize for Bytes {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.serialize_bytes(&self.0)
    }
}

impl<'de> Deserialize<'de> for Bytes {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        deserializer.deserialize_bytes(Bytes(Vec::new()))
    }
}

impl de::Visitor<'_> for Bytes {
    type Value = Self;

    fn expecting(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.write_str("bytes")
    }

    fn visit_bytes<E>(self, bytes: &[u8]) -> Result<Self, E> {
        Ok(Self(bytes.to_vec()))
    }
}

/// A type that Arrow columns hold without loss.
#[derive(Clone, Debug, Serialize, Deserialize)]
struct Columnar {
    double: Option<Double>,
    singles: BTreeMap<i8, Single>,
    bytes: Bytes,
}

/// An enum that has nested options in only one of its variants.
#[derive(Clone, Debug, Serialize, Deserialize)]
enum Reading {
    Missing,
    Pair(Single, Double),
    Corrected { value: Option<Option<Double>>, seen: Option<()> },
}

/// An enum whose variant serde finds only by trying each.
#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(untagged)]
enum Untagged {
    Address(IpAddr),
    Numbers(Vec<Option<Option<Double>>>),
}

/// A type that has no Arrow columns, and so travels as JSON.
#[derive(Clone, Debug, Serialize, Deserialize)]
struct JsonOnly {
    address: IpAddr,
    wide: (i128, u128),
    reading: Option<Reading>,
    by_pair: BTreeMap<(u8, bool), Untagged>,
    next: Option<Box<JsonOnly>>,
}

fn random_double(rng: &mut StdRng) -> Double {
    let nan = f64::from_bits(rng.random::<u64>() | 0x7ff0_0000_0000_0001);
    let any = f64::from_bits(rng.random());
    let candidates = [nan, any, any, rng.random(), -0.0, f64::INFINITY, f64::NEG_INFINITY, 5e-324];
    Double(*candidates.choose(rng).unwrap())
}

fn random_single(rng: &mut StdRng) -> Single {
    let nan = f32::from_bits(rng.random::<u32>() | 0x7f80_0001);
    let any = f32::from_bits(rng.random());
    let candidates = [nan, any, any, rng.random(), -0.0, f32::INFINITY];
    Single(*candidates.choose(rng).unwrap())
}

fn random_option<T>(rng: &mut StdRng, make: impl FnOnce(&mut StdRng) -> T) -> Option<T> {
    if rng.random_bool(0.6) { Some(make(rng)) } else { None }
}

/// A collection of up to two items.
fn random_collection<T, C: FromIterator<T>>(rng: &mut StdRng, make: impl Fn(&mut StdRng) -> T) -> C {
    (0..rng.random_range(0..3)).map(|_| make(rng)).collect()
}

fn random_nested_option(rng: &mut StdRng) -> Option<Option<Double>> {
    random_option(rng, |rng| random_option(rng, random_double))
}

fn random_address(rng: &mut StdRng) -> IpAddr {
    if rng.random() { rng.random::<[u8; 4]>().into() } else { rng.random::<[u8; 16]>().into() }
}

fn random_columnar(rng: &mut StdRng) -> Columnar {
    Columnar {
        double: random_option(rng, random_double),
        singles: random_collection(rng, |rng| (rng.random::<i8>(), random_single(rng))),
        bytes: Bytes(random_collection(rng, |rng| rng.random::<u8>())),
    }
}

fn random_reading(rng: &mut StdRng) -> Reading {
    match rng.random_range(0..3) {
        0 => Reading::Missing,
        1 => Reading::Pair(random_single(rng), random_double(rng)),
        _ => Reading::Corrected { value: random_nested_option(rng), seen: random_option(rng, |_| ()) },
    }
}

fn random_untagged(rng: &mut StdRng) -> Untagged {
    if rng.random() {
        Untagged::Address(random_address(rng))
    } else {
        Untagged::Numbers(random_collection(rng, random_nested_option))
    }
}

fn random_textual(rng: &mut StdRng) -> JsonOnly {
    JsonOnly {
        address: random_address(rng),
        wide: (rng.random::<i128>() >> rng.random_range(0..128_u32), rng.random()),
        reading: random_option(rng, random_reading),
        by_pair: random_collection(rng, |rng| {
            ((rng.random::<u8>(), rng.random::<bool>()), random_untagged(rng))
        }),
        next: if rng.random_bool(0.2) { Some(Box::new(random_textual(rng))) } else { None },
    }
}

fn sorted_debug_strings<T: Debug>(values: &[T]) -> Vec<String> {
    sorted(values.iter().map(|value| format!("{value:?}")).collect())
}

/// An operator that keeps its elements in the state of its partition until the input ends.
struct HoldUntilEnd<T>(std::marker::PhantomData<T>);

impl<T: Element> Operator for HoldUntilEnd<T> {
    type Key = ();
    type State = Vec<T>;
    type Output = T;

    fn finish(&mut self, context: &mut Context<Self>) -> Fallible {
        for element in std::mem::take(context.state()) {
            context.emit(element);
        }
        Ok(())
    }
}

/// Passes each value, which has a serial number, through session, tumbling and count windows and an operator's state.
/// All four hold values at the checkpoint.
fn through_state<T: Element>(values: Stream<(u32, T)>) -> Stream<(u32, T)> {
    let by_serial = |values: Stream<(u32, T)>| values.key_by(|(serial, _)| serial % 3);
    let timed = values.event_time(|(serial, _)| i64::from(*serial), millis(0));
    let sessions = timed.key_by(|(serial, _)| serial / 7).window(Window::session(millis(2))).elements();
    let tumbling =
        by_serial(sessions.flat_map(|window| window.value)).window(Window::tumbling(millis(10))).elements();
    let counted =
        by_serial(tumbling.flat_map(|window| window.value)).window(Window::tumbling_count(4)).elements();
    counted.flat_map(|window| window.value).shuffle().transform(
        || HoldUntilEnd(std::marker::PhantomData),
        |_, value, context| {
            context.state().push(value);
            Ok(())
        },
    )
}

fn env_number(name: &str, default: u64) -> u64 {
    std::env::var(name).map_or(default, |number| number.parse().unwrap())
}

/// Asserts that random values from `make` pass unchanged through every kind of state, across a resume.
fn assert_round_trips<T: Element + Debug>(make: impl Fn(&mut StdRng) -> T) {
    let rng = &mut StdRng::seed_from_u64(env_number("SAKIA_TEST_SEED", 1));
    for round in 0..env_number("SAKIA_TEST_ROUNDS", 1) {
        let values: Vec<(u32, T)> = (0..150).map(|serial| (serial, make(rng))).collect();
        let output = run_with_resume(&values, 124, through_state);
        assert_eq!(sorted_debug_strings(&output), sorted_debug_strings(&values), "round {round}");
    }
}

#[test]
fn values_in_columns_pass_unchanged() {
    assert_round_trips(random_columnar);
    assert_round_trips(random_reading);
    assert_round_trips(random_nested_option);
}

#[test]
fn a_map_whose_keys_have_unit_variants_passes_unchanged() {
    #[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
    enum Kind {
        Other,
        Code(u32),
    }
    let entry = |rng: &mut StdRng| {
        (random_option(rng, |rng| rng.random()).map_or(Kind::Other, Kind::Code), random_double(rng))
    };
    assert_round_trips(|rng| random_collection::<_, BTreeMap<Kind, Double>>(rng, entry));
}

#[test]
fn a_chained_join_treats_a_null_inside_options_as_null() {
    #[derive(Clone, Serialize, Deserialize)]
    struct Row {
        id: u32,
        value: Option<Option<i64>>,
    }
    let job = Job::new();
    let joined = job
        .chained_join("left", ["id"])
        .join("right", ["id"])
        .input_as("left", job.iter([Row { id: 1, value: Some(None) }]))
        .input_as("right", job.iter([Row { id: 1, value: Some(Some(5)) }]))
        .select::<(Option<i64>, Option<i64>)>(["left:value", "value"], Window::tumbling_count(10));
    assert_eq!(run_and_collect(&job, joined), [(None, Some(5))]);
}

#[test]
fn values_in_json_pass_unchanged() {
    assert_round_trips(random_textual);
    assert_round_trips(|rng| (random_address(rng), random_columnar(rng)));
    assert_round_trips(|rng| (random_address(rng), random_option(rng, random_double)));
}

#[test]
fn a_chained_join_emits_its_fields_unchanged() {
    #[derive(Clone, Debug, Serialize, Deserialize)]
    struct Row {
        id: u32,
        double: Option<Double>,
        textual: JsonOnly,
    }
    let rng = &mut StdRng::seed_from_u64(env_number("SAKIA_TEST_SEED", 1));
    let rows: Vec<Row> = (0..200)
        .map(|id| Row { id, double: random_option(rng, random_double), textual: random_textual(rng) })
        .collect();
    let job = Job::new();
    let joined = job
        .chained_join("rows", ["id"])
        .join("ids", ["id"])
        .input_as("rows", job.iter(rows.clone()))
        .input_as("ids", job.iter(0..200).map(|id| serde_json::json!({ "id": id })))
        .select::<Row>(["id", "double", "textual"], Window::tumbling_count(1000));
    assert_eq!(sorted_debug_strings(&run_and_collect(&job, joined)), sorted_debug_strings(&rows));
}

/// The first release stored `Option<Option<u8>>` just as it stored `Option<u8>`.
#[test]
fn state_from_before_options_could_nest_is_read() {
    fn collect_through_state<T: Element>(
        job: &Job,
        source: ReplaySource<(u32, T)>,
    ) -> sakia::Collected<(u32, T)> {
        through_state(job.source(source)).collect()
    }
    let folder = tempfile::tempdir().unwrap();
    let flat: Vec<(u32, Option<u8>)> = (0..40).map(|serial| (serial, Some(serial as u8))).collect();
    let job = Job::new().streaming().parallelism(2).checkpoint(folder.path()).once();
    let early = collect_through_state(&job, ReplaySource::new(&flat, 33));
    job.run().unwrap();
    assert!(early.take().is_empty());

    let nested = |serial| (serial, Some(if serial < 35 { Some(serial as u8) } else { None }));
    let nested: Vec<(u32, Option<Option<u8>>)> = (0..40).map(nested).collect();
    let job = Job::new().streaming().parallelism(3).checkpoint(folder.path());
    let output = collect_through_state(&job, ReplaySource::new(&nested, 40));
    assert_eq!(job.run().unwrap().rows_read, 7);
    assert_eq!(sorted(output.take()), nested);
}

#[test]
fn a_policy_reads_the_fields_of_a_type_with_nested_options() {
    let job = Job::new();
    let values = job.iter([(1, Some(None::<u8>)), (2, None), (9, Some(Some(3)))]).key_by(|_| ());
    let windows = values.window(Window::tumbling_by(Policy::delta(sakia::expr::col("0"), 4))).elements();
    let expected = [vec![(1, Some(None)), (2, None)], vec![(9, Some(Some(3)))]];
    assert_eq!(run_and_collect(&job, windows.map(|window| window.value)), expected);
}

#[test]
fn a_key_that_cannot_be_told_from_another_is_rejected() {
    let job = Job::new();
    job.iter([None, Some(None::<u8>)]).key_by(|key| *key).count().consume(drop);
    assert!(job.run().unwrap_err().message().contains("holds Some(None)"));
}
