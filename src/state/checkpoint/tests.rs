//! Commits, resumes, fencing and damage, on a store in memory.

use std::sync::Arc;

use arrow::array::{ArrayRef, Int64Array, ListBuilder, RecordBatch, StringViewArray, StringViewBuilder};
use futures::executor::block_on;
use object_store::ObjectStoreExt;
use object_store::memory::InMemory;
use serde_json::json;

use super::*;
use crate::state::{Run, RunOwner};
use crate::store::StoreRegistry;

fn root() -> Location {
    let mut stores = StoreRegistry::default();
    stores.register("memory://test", Arc::new(InMemory::new()));
    stores.locate("memory://test/checkpoints").unwrap()
}

fn run(values: std::ops::Range<i64>) -> Run {
    let column: ArrayRef = Arc::new(Int64Array::from_iter_values(values));
    Run::new(&RecordBatch::try_from_iter([("n", column)]).unwrap()).unwrap()
}

fn checkpoint(position: u64, runs: &[&Run]) -> Checkpoint<StateSnapshot> {
    let mut snapshot = StateSnapshot::default();
    runs.iter().for_each(|run| snapshot.add(1, RunOwner::Key(vec![0]), run));
    let (name, shape) = ("source bid".into(), "numbers".into());
    let part =
        OperatorSnapshot { name, shape, watermark: Watermark::START, value: json!(position), runs: snapshot };
    Checkpoint {
        finished: false,
        clock: Millis(1000),
        parts: vec![part],
        fingerprints: BTreeMap::new(),
        plan_version: PlanVersion::LATEST,
    }
}

fn claimed(at: &Location) -> CheckpointStore {
    let (mut checkpoints, _) = CheckpointStore::open(at.clone()).unwrap();
    checkpoints.claim().unwrap();
    checkpoints
}

fn save(checkpoints: &mut CheckpointStore, position: u64, runs: &[&Run]) {
    checkpoints.commit(checkpoint(position, runs), Vec::new()).unwrap();
    checkpoints.clean().unwrap();
}

fn restore(at: &Location) -> Result<(Value, Vec<RecordBatch>)> {
    let (checkpoints, found) = CheckpointStore::open(at.clone())?;
    let part = found.unwrap().parts.remove(0);
    let mut batches = Vec::new();
    checkpoints.load(&part.runs, &mut |restored| {
        assert_eq!((restored.label.table, restored.label.owner), (1, RunOwner::Key(vec![0])));
        batches.push(restored.batch);
        Ok(())
    })?;
    Ok((part.value, batches))
}

fn batches(runs: &[&Run]) -> Vec<RecordBatch> {
    runs.iter().map(|run| run.read_all().unwrap()).collect()
}

fn names(at: &Location) -> Vec<String> {
    let objects = Folder::new(at.clone()).contents().unwrap().objects;
    objects.iter().map(|object| object.location.filename().unwrap().to_owned()).collect()
}

fn size(at: &Location) -> usize {
    names(at).iter().filter(|name| name.starts_with("runs")).map(|name| read(at, name).len()).sum()
}

fn read(at: &Location, name: &str) -> Vec<u8> {
    block_on(block_on(at.store.get(&at.join(name).unwrap().path)).unwrap().bytes()).unwrap().to_vec()
}

fn write(at: &Location, name: &str, bytes: &[u8]) {
    block_on(at.store.put(&at.join(name).unwrap().path, bytes.to_vec().into())).unwrap();
}

#[test]
fn a_run_is_written_once_and_removed_when_no_longer_named() {
    let at = root();
    write(&at, "manifest-1", b"not ours");
    let (first, second) = (run(0..3), run(3..5));
    let mut checkpoints = claimed(&at);
    save(&mut checkpoints, 1, &[&first]);
    save(&mut checkpoints, 2, &[&first, &second]);
    save(&mut checkpoints, 3, &[&first, &second]);
    assert_eq!(restore(&at).unwrap(), (json!(3), batches(&[&first, &second])));
    assert_eq!(names(&at)[2..], ["runs-000000000002-1-0", "runs-000000000003-1-0"]);
    save(&mut checkpoints, 4, &[&second]);
    assert_eq!(names(&at), ["manifest-000000000005", "manifest-1", "runs-000000000003-1-0"]);
}

#[test]
fn a_job_keeps_its_name_before_its_first_commit() {
    let at = root();
    let first = CheckpointStore::open(at.clone()).unwrap().0.claim().unwrap();
    let (mut checkpoints, found) = CheckpointStore::open(at).unwrap();
    let second = checkpoints.claim().unwrap();
    assert!(found.is_none());
    assert_eq!((second.job, second.attempt), (first.job, first.attempt + 1));
}

#[test]
fn a_newer_process_fences_the_older_however_far_it_has_gone() {
    for commits in 0..4 {
        let at = root();
        let (before, after) = (run(0..3), run(3..9));
        let mut older = claimed(&at);
        older.commit(checkpoint(1, &[&before]), Vec::new()).unwrap();
        let mut newer = claimed(&at);
        (0..commits).for_each(|_| save(&mut newer, 2, &[&after]));
        older.clean().unwrap();
        let error = older.commit(checkpoint(99, &[&run(0..1)]), Vec::new()).unwrap_err();
        assert!(error.message().contains("fenced off"), "{error}");
        assert!(older.clean().is_err());
        let (position, run) = if commits == 0 { (1, &before) } else { (2, &after) };
        assert_eq!(restore(&at).unwrap(), (json!(position), batches(&[run])));
        save(&mut newer, 3, &[&after]);
        assert_eq!(names(&at).len(), 2);
    }
}

#[test]
fn a_claim_on_a_stale_reading_fails_and_leaves_the_running_job_alone() {
    for commits in 0..3 {
        let at = root();
        let (mut late, _) = CheckpointStore::open(at.clone()).unwrap();
        let mut running = claimed(&at);
        (0..commits).for_each(|_| save(&mut running, 1, &[]));
        assert!(late.claim().unwrap_err().message().contains("another process"));
        save(&mut running, 2, &[]);
        assert_eq!(restore(&at).unwrap().0, json!(2));
    }
}

#[test]
fn a_put_that_finds_its_own_manifest_has_succeeded() {
    let folder = Folder::new(root());
    let (ours, theirs) = (Bytes::from("ours"), Bytes::from("theirs"));
    assert_eq!([&ours, &ours, &theirs].map(|bytes| folder.create(1, bytes).unwrap()), [true, true, false]);
}

#[test]
fn damage_is_refused_by_cause_and_file() {
    let (manifest, pack) = ("manifest-000000000003", "runs-000000000003-1-0");
    type Harm = Option<fn(&mut Vec<u8>)>;
    let harms: [(&str, Harm, &str); 7] = [
        (manifest, Some(|bytes| bytes[60] ^= 1), "checksum"),
        (manifest, Some(Vec::clear), "does not start"),
        (manifest, Some(|bytes| bytes[17] = b'2'), "version 2, which is newer"),
        (pack, Some(|bytes| bytes[200] ^= 1), "checksum"),
        (pack, Some(|bytes| bytes.truncate(9)), "cut short"),
        (pack, None, "missing"),
        ("manifest-000000000002", None, "missing"),
    ];
    for (name, harm, cause) in harms {
        let at = root();
        let mut checkpoints = claimed(&at);
        save(&mut checkpoints, 1, &[&run(0..3)]);
        checkpoints.commit(checkpoint(2, &[&run(0..9)]), Vec::new()).unwrap();
        let remove = |name| block_on(at.store.delete(&at.join(name).unwrap().path)).unwrap();
        if let Some(harm) = harm {
            let mut bytes = read(&at, name);
            harm(&mut bytes);
            write(&at, name, &bytes);
        } else {
            remove(name);
        }
        if name.ends_with('2') {
            remove(manifest);
        }
        let before = names(&at);
        let error = restore(&at).unwrap_err();
        assert!(error.message().contains(name) && error.message().contains(cause), "{error}");
        assert_eq!(names(&at), before);
    }
}

#[test]
fn a_slice_is_written_without_its_parent() {
    let text = |n| format!("a text too long to lie in its view, number {n}");
    let mut lists = ListBuilder::new(StringViewBuilder::new());
    (0..5000).for_each(|n| lists.append_value([Some(text(n))]));
    let columns: [(&str, ArrayRef); 3] = [
        ("n", Arc::new(Int64Array::from_iter_values(0..5000))),
        ("text", Arc::new(StringViewArray::from_iter_values((0..5000).map(text)))),
        ("list", Arc::new(lists.finish())),
    ];
    let slice = Run::new(&RecordBatch::try_from_iter(columns).unwrap().slice(2000, 3)).unwrap();
    let at = root();
    save(&mut claimed(&at), 1, &[&slice]);
    assert_eq!(restore(&at).unwrap().1, batches(&[&slice]));
    assert!(size(&at) < 4000, "{}", size(&at));
}

#[test]
fn small_lasting_runs_do_not_keep_dead_ones_stored() {
    let at = root();
    let mut checkpoints = claimed(&at);
    let mut lasting: Vec<Run> = Vec::new();
    let large_bytes = pack::PACK_BYTES / 2;
    for step in 0..6 {
        lasting.push(run(step..step + 2));
        let large = constant_run(step, large_bytes);
        let runs: Vec<&Run> = lasting.iter().chain([&large]).collect();
        save(&mut checkpoints, 1, &runs);
        assert_eq!(restore(&at).unwrap().1, batches(&runs));
        assert!(size(&at) < 2 * large_bytes + pack::PACK_BYTES + large_bytes / 8, "{}", size(&at));
    }
}

#[test]
fn a_checkpoint_of_more_packs_than_are_in_flight_is_restored_in_order() {
    let at = root();
    let runs: Vec<Run> = (0..6).map(|value| constant_run(value, pack::PACK_BYTES)).collect();
    let runs: Vec<&Run> = runs.iter().collect();
    save(&mut claimed(&at), 1, &runs);
    assert_eq!(names(&at).iter().filter(|name| name.starts_with("runs")).count(), 6);
    assert_eq!(restore(&at).unwrap().1, batches(&runs));
}

/// A run that repeats one value, and takes so many bytes.
fn constant_run(value: i64, bytes: usize) -> Run {
    let column: ArrayRef = Arc::new(Int64Array::from_value(value, bytes / size_of::<i64>()));
    Run::new(&RecordBatch::try_from_iter([("n", column)]).unwrap()).unwrap()
}

#[test]
fn half_written_local_files_are_removed() {
    let folder = tempfile::tempdir().unwrap();
    let at = StoreRegistry::default().locate(folder.path().to_str().unwrap()).unwrap();
    let files = [".draft#1", "notes#1"].map(|name| folder.path().join(name));
    files
        .iter()
        .for_each(|file| std::fs::File::create(file).unwrap().set_modified(std::time::UNIX_EPOCH).unwrap());
    let run = run(0..3);
    save(&mut claimed(&at), 1, &[&run]);
    assert_eq!(restore(&at).unwrap().1, batches(&[&run]));
    assert_eq!(files.map(|file| file.exists()), [false, true]);
}

#[test]
fn inspect_describes_every_job_or_one() {
    let at = root();
    assert!(inspect(at.clone()).unwrap_err().message().contains("no checkpoint"));
    claimed(&at.join("job-10").unwrap());
    save(&mut claimed(&at.join("job-2").unwrap()), 7, &[&run(0..3)]);
    let one = inspect(at.join("job-2").unwrap()).unwrap();
    let head = "memory://test/checkpoints/job-2\n  checkpoint 2, taken 1970-01-01 00:00:01 UTC, attempt 1, \
                not finished\n  source bid\n    watermark  none yet\n    position   7\n    state      3 rows, ";
    assert!(one.starts_with(head), "{one}");
    let other = "memory://test/checkpoints/job-10\n  no checkpoint yet, attempt 1\n";
    assert_eq!(inspect(at).unwrap(), format!("{one}\n{other}"));
}
