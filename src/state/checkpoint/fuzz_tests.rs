//! Feeds damaged manifests to the parser and to all code that reads a parsed manifest. Nothing may panic.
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
/// Checkpoint fixtures, with and without fingerprints.
const FIXTURES: [&str; 4] = [
    "kafka/job-1",
    "typed/operator/job-1",
    "sql/joins-3/checkpoints/job-1",
    "sql/fingerprints-3/checkpoints/job-1",
];

fn read_fixture(fixture: &str, file: &str) -> Vec<u8> {
    std::fs::read(
        Path::new(env!("CARGO_MANIFEST_DIR")).join("testdata/checkpoints/1").join(fixture).join(file),
    )
    .unwrap()
}

fn manifest_body(manifest: &[u8]) -> &[u8] {
    &manifest[memchr::memchr(b'\n', manifest).unwrap() + 1..]
}

/// A manifest that has `body` and a matching checksum.
fn with_valid_header(body: &[u8]) -> Vec<u8> {
    [format!("sakia-checkpoint 1 {}\n", checksum(body)).as_bytes(), body].concat()
}

/// Flips a bit, truncates, or removes or inserts some bytes at a random offset.
fn damage_bytes(bytes: &mut Vec<u8>, rng: &mut StdRng) {
    let offset = rng.random_range(0..bytes.len());
    let end = rng.random_range(offset..=bytes.len().min(offset + 30));
    match rng.random_range(0..5) {
        0 => bytes[offset] ^= 1_u8 << rng.random_range(0..8_u32),
        1 => bytes.truncate(offset),
        2 => drop(bytes.drain(offset..end)),
        3 => bytes.insert(offset, *b"{}[]\",:-9e\\\n\xff".choose(rng).unwrap()),
        _ => drop(bytes.splice(offset..offset, b"[".repeat(300))),
    }
}

/// Adds to `all` the JSON pointers of `value`, which is at `pointer`, and of everything inside it.
fn collect_pointers(value: &Value, pointer: String, all: &mut Vec<String>) {
    match value {
        Value::Array(items) => {
            for (index, item) in items.iter().enumerate() {
                collect_pointers(item, format!("{pointer}/{index}"), all);
            }
        }
        Value::Object(fields) => {
            for (name, field) in fields {
                collect_pointers(
                    field,
                    format!("{pointer}/{}", name.replace('~', "~0").replace('/', "~1")),
                    all,
                );
            }
        }
        _ => {}
    }
    all.push(pointer);
}

/// Replaces one value of the JSON, mostly with an extreme of its own type, so that the manifest still parses.
fn damage_a_value(body: &mut Value, rng: &mut StdRng) {
    let mut all = Vec::new();
    collect_pointers(body, String::new(), &mut all);
    let value = body.pointer_mut(all.choose(rng).unwrap()).unwrap();
    let numbers =
        [json!(0), json!(1), json!(7), json!(-1), json!(i64::MIN), json!(i64::MAX), json!(u64::MAX)];
    let strings = [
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
        Value::String(_) => &strings,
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

/// Does what a resume does before its steps see any state.
fn resume(folder: Location) -> Result<()> {
    inspect(folder.clone())?;
    let (mut store, latest) = CheckpointStore::open(folder)?;
    if let Some(latest) = latest {
        for snapshot in &latest.snapshots {
            store.load_runs(&snapshot.runs, &mut |run| run.split_by_partition(3).map(drop))?;
        }
    }
    store.claim()?;
    store.remove_obsolete_files()
}

#[test]
fn a_manifest_with_damaged_bytes_is_refused_by_its_name() {
    let rng = &mut StdRng::seed_from_u64(test_env::seed(1));
    for round in 0..test_env::rounds(2000) {
        let intact = read_fixture(FIXTURES.choose(rng).unwrap(), MANIFEST);
        let mut damaged = intact.clone();
        damage_bytes(&mut damaged, rng);
        match Manifest::decode(&damaged, 2, MANIFEST) {
            // Only the spaces of the first line can change without harm.
            Ok(_) => assert_eq!(manifest_body(&damaged), manifest_body(&intact), "round {round}"),
            Err(error) => assert!(error.message().contains(MANIFEST), "round {round}: {error}"),
        }
    }
}

#[test]
fn a_damaged_body_with_a_matching_checksum_never_panics() {
    let rng = &mut StdRng::seed_from_u64(test_env::seed(1));
    let rounds = test_env::rounds(600);
    let mut refused = 0;
    for _ in 0..rounds {
        let fixture = FIXTURES.choose(rng).unwrap();
        let mut body = manifest_body(&read_fixture(fixture, MANIFEST)).to_vec();
        if rng.random_bool(0.3) {
            damage_bytes(&mut body, rng);
        } else {
            let mut json = serde_json::from_slice(&body).unwrap();
            for _ in 0..rng.random_range(1..3) {
                damage_a_value(&mut json, rng);
            }
            body = json.to_string().into_bytes();
        }
        if resume(folder_with(with_valid_header(&body), read_fixture(fixture, PACK))).is_err() {
            refused += 1;
        }
    }
    assert!(rounds < 100 || (1..rounds).contains(&refused), "{refused} of {rounds} were refused");
}
