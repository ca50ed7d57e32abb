//! Any value passes through exchanges, state and checkpoints bit for bit.
//!
//! `SAKIA_TEST_ROUNDS` asks for more rounds, and `SAKIA_TEST_SEED` for other values.

use std::collections::BTreeMap;
use std::fmt::{self, Debug};
use std::net::IpAddr;

use rand::prelude::*;
use sakia::{Context, Element, Fallible, Job, Operator, Policy, Stream, Window, millis};
use serde::{Deserialize, Deserializer, Serialize, Serializer, de};

use super::tape::{Tape, run_in_two_parts};
use super::{run, sorted};

/// A float that prints as its bits, so that values are equal exactly when they print alike.
#[derive(Clone, Serialize, Deserialize)]
struct Double(f64);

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

/// It is written and read as bytes, and never as a list of numbers.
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

/// Arrow columns hold all of it.
#[derive(Clone, Debug, Serialize, Deserialize)]
struct Columnar {
    double: Option<Double>,
    singles: BTreeMap<i8, Single>,
    bytes: Bytes,
}

/// Its only nested options are in one variant.
#[derive(Clone, Debug, Serialize, Deserialize)]
enum Reading {
    Missing,
    Pair(Single, Double),
    Corrected { value: Option<Option<Double>>, seen: Option<()> },
}

#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(untagged)]
enum Untagged {
    Address(IpAddr),
    Numbers(Vec<Option<Option<Double>>>),
}

/// It travels as text.
#[derive(Clone, Debug, Serialize, Deserialize)]
struct Textual {
    address: IpAddr,
    wide: (i128, u128),
    reading: Option<Reading>,
    by_pair: BTreeMap<(u8, bool), Untagged>,
    next: Option<Box<Textual>>,
}

fn double(rng: &mut StdRng) -> Double {
    let nan = f64::from_bits(rng.random::<u64>() | 0x7ff0_0000_0000_0001);
    let any = f64::from_bits(rng.random());
    Double(
        *[nan, any, any, rng.random(), -0.0, f64::INFINITY, f64::NEG_INFINITY, 5e-324].choose(rng).unwrap(),
    )
}

fn single(rng: &mut StdRng) -> Single {
    let nan = f32::from_bits(rng.random::<u32>() | 0x7f80_0001);
    let any = f32::from_bits(rng.random());
    Single(*[nan, any, any, rng.random(), -0.0, f32::INFINITY].choose(rng).unwrap())
}

fn option<T>(rng: &mut StdRng, make: impl FnOnce(&mut StdRng) -> T) -> Option<T> {
    rng.random_bool(0.6).then(|| make(rng))
}

fn few<T, C: FromIterator<T>>(rng: &mut StdRng, make: impl Fn(&mut StdRng) -> T) -> C {
    (0..rng.random_range(0..3)).map(|_| make(rng)).collect()
}

fn nested_option(rng: &mut StdRng) -> Option<Option<Double>> {
    option(rng, |rng| option(rng, double))
}

fn address(rng: &mut StdRng) -> IpAddr {
    if rng.random() { rng.random::<[u8; 4]>().into() } else { rng.random::<[u8; 16]>().into() }
}

fn columnar(rng: &mut StdRng) -> Columnar {
    Columnar {
        double: option(rng, double),
        singles: few(rng, |rng| (rng.random::<i8>(), single(rng))),
        bytes: Bytes(few(rng, |rng| rng.random::<u8>())),
    }
}

fn reading(rng: &mut StdRng) -> Reading {
    match rng.random_range(0..3) {
        0 => Reading::Missing,
        1 => Reading::Pair(single(rng), double(rng)),
        _ => Reading::Corrected { value: nested_option(rng), seen: option(rng, |_| ()) },
    }
}

fn untagged(rng: &mut StdRng) -> Untagged {
    if rng.random() { Untagged::Address(address(rng)) } else { Untagged::Numbers(few(rng, nested_option)) }
}

fn textual(rng: &mut StdRng) -> Textual {
    Textual {
        address: address(rng),
        wide: (rng.random::<i128>() >> rng.random_range(0..128_u32), rng.random()),
        reading: option(rng, reading),
        by_pair: few(rng, |rng| ((rng.random::<u8>(), rng.random::<bool>()), untagged(rng))),
        next: rng.random_bool(0.2).then(|| Box::new(textual(rng))),
    }
}

fn printed<T: Debug>(values: &[T]) -> Vec<String> {
    sorted(values.iter().map(|value| format!("{value:?}")).collect())
}

/// Keeps its elements in its partition's state until the input ends.
struct Hoard<T>(std::marker::PhantomData<T>);

impl<T: Element> Operator for Hoard<T> {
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

/// Passes each value through one kind of state after another. All four hold values at the checkpoint.
fn through_state<T: Element>(values: Stream<(u32, T)>) -> Stream<(u32, T)> {
    let by_serial = |values: Stream<(u32, T)>| values.key_by(|value| value.0 % 3);
    let timed = values.event_time(|value| value.0.into(), millis(0));
    let sessions = timed.key_by(|value| value.0 / 7).window(Window::session(millis(2))).elements();
    let panes = by_serial(sessions.flat_map(|w| w.value)).window(Window::tumbling(millis(10))).elements();
    let counted = by_serial(panes.flat_map(|w| w.value)).window(Window::tumbling_count(4)).elements();
    counted.flat_map(|w| w.value).shuffle().transform(
        || Hoard(std::marker::PhantomData),
        |_, value, context| {
            context.state().push(value);
            Ok(())
        },
    )
}

fn from_environment(name: &str, default: u64) -> u64 {
    std::env::var(name).map_or(default, |number| number.parse().unwrap())
}

fn check<T: Element + Debug>(make: impl Fn(&mut StdRng) -> T) {
    let rng = &mut StdRng::seed_from_u64(from_environment("SAKIA_TEST_SEED", 1));
    for round in 0..from_environment("SAKIA_TEST_ROUNDS", 1) {
        let values: Vec<(u32, T)> = (0..150).map(|serial| (serial, make(rng))).collect();
        let given = run_in_two_parts(&values, 124, through_state);
        assert_eq!(printed(&given), printed(&values), "round {round}");
    }
}

#[test]
fn values_in_columns_pass_unchanged() {
    check(columnar);
    check(reading);
    check(nested_option);
}

#[test]
fn a_map_whose_keys_have_unit_variants_passes_unchanged() {
    #[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
    enum Kind {
        Other,
        Code(u32),
    }
    let entry =
        |rng: &mut StdRng| (option(rng, |rng| rng.random()).map_or(Kind::Other, Kind::Code), double(rng));
    check(|rng| few::<_, BTreeMap<Kind, Double>>(rng, entry));
}

#[test]
fn a_chained_join_takes_a_null_inside_options_for_a_null() {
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
    assert_eq!(run(&job, joined), [(None, Some(5))]);
}

#[test]
fn values_in_text_pass_unchanged() {
    check(textual);
    check(|rng| (address(rng), columnar(rng)));
    check(|rng| (address(rng), option(rng, double)));
}

#[test]
fn a_chained_join_gives_its_fields_unchanged() {
    #[derive(Clone, Debug, Serialize, Deserialize)]
    struct Row {
        id: u32,
        double: Option<Double>,
        textual: Textual,
    }
    let rng = &mut StdRng::seed_from_u64(from_environment("SAKIA_TEST_SEED", 1));
    let rows: Vec<Row> =
        (0..200).map(|id| Row { id, double: option(rng, double), textual: textual(rng) }).collect();
    let job = Job::new();
    let joined = job
        .chained_join("rows", ["id"])
        .join("ids", ["id"])
        .input_as("rows", job.iter(rows.clone()))
        .input_as("ids", job.iter(0..200).map(|id| serde_json::json!({ "id": id })))
        .select::<Row>(["id", "double", "textual"], Window::tumbling_count(1000));
    assert_eq!(printed(&run(&job, joined)), printed(&rows));
}

/// The first release stored `Option<Option<u8>>` just as it stored `Option<u8>`.
#[test]
fn state_from_before_options_could_nest_is_read() {
    fn held<T: Element>(job: &Job, tape: Tape<(u32, T)>) -> sakia::Collected<(u32, T)> {
        through_state(job.source(tape)).collect()
    }
    let folder = tempfile::tempdir().unwrap();
    let flat: Vec<(u32, Option<u8>)> = (0..40).map(|serial| (serial, Some(serial as u8))).collect();
    let job = Job::new().streaming().parallelism(2).checkpoint(folder.path()).once();
    let early = held(&job, Tape::until(&flat, 33));
    job.run().unwrap();
    assert!(early.take().is_empty());

    let nested = |serial| (serial, Some((serial < 35).then_some(serial as u8)));
    let nested: Vec<(u32, Option<Option<u8>>)> = (0..40).map(nested).collect();
    let job = Job::new().streaming().parallelism(3).checkpoint(folder.path());
    let given = held(&job, Tape::until(&nested, 40));
    assert_eq!(job.run().unwrap().rows_read, 7);
    assert_eq!(sorted(given.take()), nested);
}

#[test]
fn a_policy_reads_the_fields_of_a_type_with_nested_options() {
    let job = Job::new();
    let values = job.iter([(1, Some(None::<u8>)), (2, None), (9, Some(Some(3)))]).key_by(|_| ());
    let windows = values.window(Window::tumbling_by(Policy::delta(sakia::expr::col("0"), 4))).elements();
    let expected = [vec![(1, Some(None)), (2, None)], vec![(9, Some(Some(3)))]];
    assert_eq!(run(&job, windows.map(|window| window.value)), expected);
}

#[test]
fn a_key_that_would_be_taken_for_another_is_refused() {
    let job = Job::new();
    job.iter([None, Some(None::<u8>)]).key_by(|key| *key).count().consume(drop);
    assert!(job.run().unwrap_err().message().contains("holds Some(None)"));
}
