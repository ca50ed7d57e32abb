//! Staged files that are damaged, and copies that a store does not finish.

use object_store::ObjectStoreExt;

use super::*;
use crate::connector::filesystem::sink::ledger::Piece;
use crate::store::StagingFolder;
use crate::store::test_support::{CopyFault, UnreliableCopyStore};

const CSV: [(&str, &str); 2] = [("format", "csv"), ("csv.header", "true")];

type Damage = fn(&mut Vec<u8>);

const DAMAGES: [Damage; 2] = [|bytes| bytes[5] ^= 1, |bytes| bytes.truncate(bytes.len() - 1)];

impl Lake {
    fn overwrite(&self, name: &str, bytes: Vec<u8>) {
        let file = self.root.join(name).unwrap();
        futures::executor::block_on(file.store.put(&file.path, bytes.into())).unwrap();
    }

    /// Damages every staged file, and returns them as they were.
    fn damage_staged(&self, damage: Damage) -> BTreeMap<String, Bytes> {
        let sound = self.files(true);
        for (name, bytes) in &sound {
            let mut bytes = bytes.to_vec();
            damage(&mut bytes);
            self.overwrite(name, bytes);
        }
        sound
    }
}

impl Run {
    fn try_finish(&mut self) -> Result<()> {
        let barrier = Barrier { now: Millis(0), last: true, finished: true };
        let staged = self.writers.iter_mut().map(|writer| writer.stage(barrier).unwrap()).collect();
        self.committer.prepare(staged, barrier)?;
        self.committer.commit()
    }
}

#[track_caller]
fn assert_damaged<T>(outcome: Result<T>, lake: &Lake) {
    let error = outcome.err().unwrap();
    assert!(error.message().contains(".staged is damaged"), "{error}");
    assert!(lake.files(false).is_empty());
}

#[test]
fn a_resume_publishes_no_damaged_file_and_goes_on_once_it_is_restored() {
    for damage in DAMAGES {
        for has_ended in [false, true] {
            for lake in lakes(&CSV, true).into_iter().chain(lakes(&[], false)) {
                let mut run = lake.run(1, None);
                run.write(0..8, 0);
                let manifest = run.prepare(0, has_ended);
                let sound = lake.damage_staged(damage);
                assert_damaged(lake.try_run("job", 2, InsertMode::Into, Some(manifest.clone())), &lake);

                for (name, bytes) in sound {
                    lake.overwrite(&name, bytes.to_vec());
                }
                lake.run(3, Some(manifest)).checkpoint(0, true);
                assert_eq!(lake.sorted(), range(8));
            }
        }
    }
}

#[test]
fn a_running_job_neither_joins_nor_publishes_a_piece_that_was_damaged_while_it_waited() {
    // One row makes one piece, which is published as it is.
    for (rows, insert) in [(1, InsertMode::Into), (8, InsertMode::Into), (8, InsertMode::Overwrite)] {
        for damage in DAMAGES {
            let rollover = if insert == InsertMode::Overwrite { "0" } else { "1h" };
            for lake in lakes(&[(ROLLOVER, rollover)], false) {
                let mut run = lake.try_run("job", 1, insert, None).unwrap();
                run.write(0..rows, 0);
                run.checkpoint(0, false);
                lake.damage_staged(damage);
                assert_damaged(run.try_finish(), &lake);
            }
        }
    }
}

#[test]
fn a_local_file_that_is_damaged_before_its_first_checkpoint_is_not_published() {
    for lake in lakes(&CSV, false).into_iter().filter(|lake| lake.root.local_path.is_some()) {
        let mut run = lake.run(1, None);
        run.write(0..1, 0);
        let barrier = Barrier { now: Millis(0), last: true, finished: true };
        let staged = run.writers.iter_mut().map(|writer| writer.stage(barrier).unwrap()).collect();
        lake.damage_staged(|bytes| bytes[0] ^= 1);
        assert_damaged(run.committer.prepare(staged, barrier), &lake);
    }
}

#[test]
fn a_large_piece_with_no_checksum_is_checked_for_its_size() {
    let [lake, _] = lakes(&CSV, false);
    let staging = StagingFolder::new(&lake.root, "job", 1, true).unwrap();
    staging.create_and_lock().unwrap();
    let (file, mut upload) = staging.create_file().unwrap();
    upload.write(&vec![b'x'; 9 << 20]).unwrap();
    upload.finish().unwrap();
    let piece =
        |length| Piece { file: file.clone(), start: 0, length, alone: true, merges: 0, checksum: None };
    assert!(piece(9 << 20).verify(&staging).is_ok());
    assert_damaged(piece((9 << 20) + 1).verify(&staging), &lake);
}

#[test]
fn a_piece_too_large_for_memory_is_verified_too() {
    let [lake, _] = lakes(&CSV, false);
    let mut run = lake.run(1, None);
    run.writers[0].write(&keyed(vec![0], vec![Some("x".repeat(9 << 20))]), Millis(0)).unwrap();
    run.write(1..3, 0);
    let manifest = run.checkpoint(0, false);
    let (name, sound) = lake.files(true).into_iter().max_by_key(|(_, bytes)| bytes.len()).unwrap();
    let mut damaged = sound.to_vec();
    damaged[sound.len() - 20] ^= 1;
    lake.overwrite(&name, damaged);
    assert_damaged(lake.try_run("job", 2, InsertMode::Into, Some(manifest)), &lake);
    lake.overwrite(&name, sound.to_vec());
    run.checkpoint(0, true);
    assert_eq!(lake.values(), range(3));
}

fn unreliable_lake() -> (Lake, Arc<UnreliableCopyStore>) {
    let [_, mut lake] = lakes(&[], false);
    let store = Arc::new(UnreliableCopyStore::default());
    lake.table.stores = StoreRegistry::default();
    lake.table.stores.register("memory://b", store.clone());
    lake.root = lake.table.stores.locate("memory://b/out").unwrap();
    (lake, store)
}

#[test]
fn a_copy_that_is_slow_or_dropped_once_loses_no_row() {
    for fault in [CopyFault::Pending(2), CopyFault::Dropped] {
        let (lake, store) = unreliable_lake();
        store.fail_copies(&[fault]);
        let mut run = lake.run(0, None);
        run.write(0..4, 0);
        run.checkpoint(0, true);
        assert_eq!(lake.values(), range(4));
        assert!(lake.files(true).is_empty());
    }
}

#[test]
fn a_copy_that_never_arrives_fails_the_job_and_is_made_by_the_resume() {
    let (lake, store) = unreliable_lake();
    store.fail_copies(&[CopyFault::Dropped; 10]);
    let mut run = lake.run(1, None);
    run.write(0..4, 0);
    let manifest = run.prepare(0, true);
    let error = run.committer.commit().unwrap_err();
    assert!(error.message().contains("did not appear"), "{error}");
    run.committer.abort();

    // A copy that Azure has given up leaves an empty blob.
    let ledger: Ledger = ledger::from_json(manifest.clone()).unwrap();
    lake.overwrite(&ledger.ready[0].name, Vec::new());
    store.fail_copies(&[]);
    lake.run(2, Some(manifest));
    assert_eq!(lake.values(), range(4));
}
