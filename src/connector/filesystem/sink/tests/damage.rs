//! Tests with staged files that are damaged, and with copies that an object store does not finish.

use std::collections::BTreeMap;
use std::sync::Arc;

use bytes::Bytes;
use object_store::ObjectStoreExt;

use super::harness::{CSV, OutputTable, ROLLOVER, barrier, rows_with_keys, values_below};
use crate::Result;
use crate::connector::BarrierKind::{EndOfInput, Periodic};
use crate::connector::InsertMode;
use crate::connector::file_writer::from_json;
use crate::connector::filesystem::sink::state::FileSinkState;
use crate::store::test_support::{CopyFault, UnreliableCopyStore};
use crate::time::Millis;

/// A change to the bytes of a staged file.
type StagedFileDamage = fn(&mut Vec<u8>);

/// Flips a bit, or cuts off the last byte.
const DAMAGES: [StagedFileDamage; 2] = [|bytes| bytes[5] ^= 1, |bytes| bytes.truncate(bytes.len() - 1)];

/// Replaces the contents of the file at `path` below the table's folder.
fn replace_file(table: &OutputTable, path: &str, bytes: Vec<u8>) {
    let file = table.root.join(path).unwrap();
    futures::executor::block_on(file.store.put(&file.path, bytes.into())).unwrap();
}

/// Damages every staged file, and returns the files as they were.
fn damage_staged_files(table: &OutputTable, damage: StagedFileDamage) -> BTreeMap<String, Bytes> {
    let intact_files = table.staged_files();
    for (path, bytes) in &intact_files {
        let mut bytes = bytes.to_vec();
        damage(&mut bytes);
        replace_file(table, path, bytes);
    }
    intact_files
}

/// Checks that `outcome` is the error for a damaged file, and that nothing has been published.
#[track_caller]
fn assert_damaged<T>(outcome: Result<T>, table: &OutputTable) {
    let error = outcome.err().unwrap();
    assert!(error.message().contains(".staged is damaged"), "{error}");
    assert!(table.published_files().is_empty());
}

#[test]
fn a_resume_publishes_no_damaged_file_and_continues_once_the_file_is_restored() {
    for damage in DAMAGES {
        for kind in [Periodic, EndOfInput] {
            let partitioned_csv = OutputTable::in_each_store(&CSV).map(OutputTable::partitioned);
            for table in partitioned_csv.into_iter().chain(OutputTable::in_each_store(&[])) {
                let mut job = table.start();
                job.write(0..8, 0);
                let manifest = job.prepare(0, kind);
                let intact_files = damage_staged_files(&table, damage);
                assert_damaged(table.try_start("job", 2, InsertMode::Into, Some(manifest.clone())), &table);

                for (path, bytes) in intact_files {
                    replace_file(&table, &path, bytes.to_vec());
                }
                table.resume(3, Some(manifest)).checkpoint(0, EndOfInput);
                assert_eq!(table.sorted_values(), values_below(8));
            }
        }
    }
}

#[test]
fn a_running_job_neither_concatenates_nor_publishes_a_piece_that_was_damaged_while_it_waited() {
    // One row makes one piece, which is published as it is.
    for (rows, mode) in [(1, InsertMode::Into), (8, InsertMode::Into), (8, InsertMode::Overwrite)] {
        for damage in DAMAGES {
            let rollover = if mode == InsertMode::Overwrite { "0" } else { "1h" };
            for table in OutputTable::in_each_store(&[(ROLLOVER, rollover)]) {
                let mut job = table.try_start("job", 1, mode, None).unwrap();
                job.write(0..rows, 0);
                job.checkpoint(0, Periodic);
                damage_staged_files(&table, damage);
                assert_damaged(job.try_prepare(0, EndOfInput).and_then(|_| job.committer.commit()), &table);
            }
        }
    }
}

#[test]
fn a_local_file_that_is_damaged_before_its_first_checkpoint_is_not_published() {
    let table = OutputTable::local(&CSV);
    let mut job = table.start();
    job.write(0..1, 0);
    let reports = job.stage(barrier(0, EndOfInput));
    damage_staged_files(&table, |bytes| bytes[0] ^= 1);
    assert_damaged(job.committer.prepare(reports, barrier(0, EndOfInput)), &table);
}

#[test]
fn a_piece_too_large_for_memory_is_verified_too() {
    let table = OutputTable::local(&CSV);
    let mut job = table.start();
    job.writers[0].write(&rows_with_keys(vec![0], vec![Some("x".repeat(9 << 20))]), Millis(0)).unwrap();
    job.write(1..3, 0);
    let manifest = job.checkpoint(0, Periodic);

    let (path, intact) = table.staged_files().into_iter().max_by_key(|(_, bytes)| bytes.len()).unwrap();
    let mut damaged = intact.to_vec();
    damaged[intact.len() - 20] ^= 1;
    replace_file(&table, &path, damaged);
    assert_damaged(table.try_start("job", 2, InsertMode::Into, Some(manifest)), &table);

    replace_file(&table, &path, intact.to_vec());
    job.checkpoint(0, EndOfInput);
    assert_eq!(table.values(), values_below(3));
}

#[test]
fn a_copy_that_is_slow_or_dropped_once_loses_no_row() {
    for fault in [CopyFault::Pending(2), CopyFault::Dropped] {
        let store = Arc::new(UnreliableCopyStore::default());
        let table = OutputTable::in_store(store.clone(), &[]);
        store.fail_copies(&[fault]);
        let mut job = table.start_without_checkpoints();
        job.write(0..4, 0);
        job.checkpoint(0, EndOfInput);
        assert_eq!(table.values(), values_below(4));
        assert!(table.staged_files().is_empty());
    }
}

#[test]
fn a_copy_that_never_arrives_fails_the_job_and_is_made_by_the_resume() {
    let store = Arc::new(UnreliableCopyStore::default());
    let table = OutputTable::in_store(store.clone(), &[]);
    store.fail_copies(&[CopyFault::Dropped; 10]);
    let mut job = table.start();
    job.write(0..4, 0);
    let manifest = job.prepare(0, EndOfInput);
    let error = job.committer.commit().unwrap_err();
    assert!(error.message().contains("did not appear"), "{error}");
    job.committer.abort();

    // A copy that Azure has given up leaves an empty blob.
    let state: FileSinkState = from_json(manifest.clone()).unwrap();
    replace_file(&table, &state.to_publish[0].path, Vec::new());
    store.fail_copies(&[]);
    table.resume(2, Some(manifest));
    assert_eq!(table.values(), values_below(4));
}
