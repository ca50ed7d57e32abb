//! Feeds damaged manifests to the parser and to all that reads what it gives. The outcome is never a panic.
//!
//! `SAKIA_TEST_ROUNDS` asks for more rounds, and `SAKIA_TEST_SEED` for other damage.

use std::path::Path;
use std::sync::Arc;

use futures::executor::block_on;
use object_store::ObjectStoreExt;
use object_store::memory::InMemory;
use rand::prelude::*;
use serde_json::{Value, json};

use super::manifest::{Manifest, checksum};
use super::{CheckpointStore, inspect};
use crate::Result;
use crate::store::{Location, StoreRegistry};
use crate::test_harness::test_env;

const MANIFEST: &str = "manifest-000000000002";
const PACK: &str = "runs-000000000002-1-0";
/// Kept checkpoints, with and without fingerprints.
const SAMPLES: [&str; 4] = [
    "kafka/job-1",
    "typed/operator/job-1",
    "sql/joins-3/checkpoints/job-1",
    "sql/fingerprints-3/checkpoints/job-1",
];

fn kept(sample: &str, file: &str) -> Vec<u8> {
    std::fs::read(
        Path::new(env!("CARGO_MANIFEST_DIR")).join("testdata/checkpoints/1").join(sample).join(file),
    )
    .unwrap()
}

fn body_of(manifest: &[u8]) -> &[u8] {
    &manifest[memchr::memchr(b'\n', manifest).unwrap() + 1..]
}

fn with_right_checksum(body: &[u8]) -> Vec<u8> {
    [format!("sakia-checkpoint 1 {}\n", checksum(body)).as_bytes(), body].concat()
}

fn damage_bytes(bytes: &mut Vec<u8>, rng: &mut StdRng) {
    let at = rng.random_range(0..bytes.len());
    let end = rng.random_range(at..=bytes.len().min(at + 30));
    match rng.random_range(0..5) {
        0 => bytes[at] ^= 1_u8 << rng.random_range(0..8_u32),
        1 => bytes.truncate(at),
        2 => drop(bytes.drain(at..end)),
        3 => bytes.insert(at, *b"{}[]\",:-9e\\\n\xff".choose(rng).unwrap()),
        _ => drop(bytes.splice(at..at, b"[".repeat(300))),
    }
}

fn pointers(value: &Value, own: String, all: &mut Vec<String>) {
    match value {
        Value::Array(items) => {
            for (index, item) in items.iter().enumerate() {
                pointers(item, format!("{own}/{index}"), all);
            }
        }
        Value::Object(fields) => {
            for (name, field) in fields {
                pointers(field, format!("{own}/{}", name.replace('~', "~0").replace('/', "~1")), all);
            }
        }
        _ => {}
    }
    all.push(own);
}

/// Replaces one value of the JSON, mostly with an extreme of its own type, so that the manifest still parses.
fn damage_a_value(body: &mut Value, rng: &mut StdRng) {
    let mut all = Vec::new();
    pointers(body, String::new(), &mut all);
    let value = body.pointer_mut(all.choose(rng).unwrap()).unwrap();
    let numbers =
        [json!(0), json!(1), json!(7), json!(-1), json!(i64::MIN), json!(i64::MAX), json!(u64::MAX)];
    let texts = [
        json!(""),
        json!("é".repeat(3000)),
        json!((i128::MIN + 1).to_string()),
        json!((i128::MAX - 1).to_string()),
        json!(format!("runs-{0}-{0}-{0}", u64::MAX)),
    ];
    let others = [Value::Null, json!([]), json!({}), json!(true), json!(1e308), json!({"key": [u64::MAX]})];
    let choices: &[Value] = match value {
        _ if rng.random_bool(0.2) => &others,
        Value::Number(_) => &numbers,
        Value::String(_) => &texts,
        _ => &others,
    };
    *value = choices.choose(rng).unwrap().clone();
}

fn folder_with(manifest: Vec<u8>, pack: Vec<u8>) -> Location {
    let mut stores = StoreRegistry::default();
    stores.register("memory://fuzz", Arc::new(InMemory::new()));
    let folder = stores.locate("memory://fuzz/job-1").unwrap();
    for (name, bytes) in [(MANIFEST, manifest), (PACK, pack)] {
        block_on(folder.store.put(&folder.join(name).unwrap().path, bytes.into())).unwrap();
    }
    folder
}

/// What a resume does before its steps see any state.
fn resume(folder: Location) -> Result<()> {
    inspect(folder.clone())?;
    let (mut checkpoints, latest) = CheckpointStore::open(folder)?;
    for part in latest.iter().flat_map(|latest| &latest.parts) {
        checkpoints.load(&part.runs, &mut |run| run.split_by_partition(3).map(drop))?;
    }
    checkpoints.claim()?;
    checkpoints.clean()
}

#[test]
fn a_manifest_with_damaged_bytes_is_refused_by_its_name() {
    let rng = &mut StdRng::seed_from_u64(test_env::seed(1));
    for round in 0..test_env::rounds(2000) {
        let whole = kept(SAMPLES.choose(rng).unwrap(), MANIFEST);
        let mut damaged = whole.clone();
        damage_bytes(&mut damaged, rng);
        match Manifest::decode(&damaged, 2, MANIFEST) {
            // Only the spaces of the first line can change without harm.
            Ok(_) => assert_eq!(body_of(&damaged), body_of(&whole), "round {round}"),
            Err(error) => assert!(error.message().contains(MANIFEST), "round {round}: {error}"),
        }
    }
}

#[test]
fn a_damaged_body_with_a_right_checksum_never_panics() {
    let rng = &mut StdRng::seed_from_u64(test_env::seed(1));
    let rounds = test_env::rounds(600);
    let mut refused = 0;
    for _ in 0..rounds {
        let sample = SAMPLES.choose(rng).unwrap();
        let mut body = body_of(&kept(sample, MANIFEST)).to_vec();
        if rng.random_bool(0.3) {
            damage_bytes(&mut body, rng);
        } else {
            let mut json = serde_json::from_slice(&body).unwrap();
            for _ in 0..rng.random_range(1..3) {
                damage_a_value(&mut json, rng);
            }
            body = json.to_string().into_bytes();
        }
        if resume(folder_with(with_right_checksum(&body), kept(sample, PACK))).is_err() {
            refused += 1;
        }
    }
    assert!(rounds < 100 || (1..rounds).contains(&refused), "{refused} of {rounds} were refused");
}
