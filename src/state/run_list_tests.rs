//! Holds [`RunList`] to a plain vector of rows, through random merges, spills, removals and checkpoints.

use std::sync::Arc;

use arrow::array::{ArrayRef, AsArray, Int64Array, RecordBatch, StringViewArray};
use arrow::datatypes::Int64Type;
use rand::prelude::*;

use super::{Run, RunList, RunOwner, RunPosition, SpillDisk, SpillOrder, StateSnapshot, merge_start};

/// Rows of an id and a nullable string that follows from the id.
fn batch_for(ids: &[i64]) -> RecordBatch {
    let string =
        |id: &i64| if id % 5 == 0 { None } else { Some(format!("a string that is not inline, {id}")) };
    let strings: ArrayRef = Arc::new(StringViewArray::from_iter(ids.iter().map(string)));
    let ids: ArrayRef = Arc::new(Int64Array::from(ids.to_vec()));
    RecordBatch::try_from_iter_with_nullable([("id", ids, true), ("string", strings, true)]).unwrap()
}

fn run_for(ids: &[i64]) -> Run {
    Run::new(&batch_for(ids)).unwrap()
}

fn ids_in(run: &Run) -> Vec<i64> {
    run.read_all().unwrap().column(0).as_primitive::<Int64Type>().values().to_vec()
}

/// Spills to a random target from a random end, and checks that it stops at the right run.
fn spill_randomly<M>(list: &mut RunList<M>, disk: &SpillDisk, rng: &mut StdRng) {
    let target = rng.random_range(0..=list.memory_bytes());
    let order = *[SpillOrder::OldestFirst, SpillOrder::NewestFirst].choose(rng).unwrap();
    let was_spilled: Vec<bool> = list.runs().iter().map(Run::is_spilled).collect();
    list.spill(target, order, disk).unwrap();
    assert!(list.memory_bytes() <= target || list.runs().iter().all(Run::is_spilled));

    let mut runs: Vec<(&Run, bool)> = list.runs().iter().zip(was_spilled).collect();
    if matches!(order, SpillOrder::NewestFirst) {
        runs.reverse();
    }
    let mut from_first_in_memory = runs.into_iter().skip_while(|(run, _)| run.is_spilled());
    assert!(from_first_in_memory.all(|(run, was_spilled)| run.is_spilled() == was_spilled));
}

/// Checks the totals, a checkpoint and both kinds of gather against the ids of all rows in order.
fn check_against_model<M>(list: &RunList<M>, model: &[i64], rng: &mut StdRng) {
    assert_eq!(list.num_rows(), model.len());
    assert_eq!(list.memory_bytes(), list.runs().iter().map(Run::memory_bytes).sum::<usize>());

    let mut snapshot = StateSnapshot::default();
    let owner = RunOwner::Key(vec![0]);
    list.checkpoint(3, &owner, &mut snapshot);
    assert!(snapshot.entries.iter().all(|(label, _)| label.table == 3 && label.owner == owner));
    assert_eq!(snapshot.entries.iter().flat_map(|(_, run)| ids_in(run)).collect::<Vec<_>>(), model);

    // A narrow range of rows is often within one run.
    let mut rows: Vec<u32> = Vec::new();
    if !model.is_empty() {
        let start = rng.random_range(0..model.len());
        let end = model.len().min(start + [3, model.len()].choose(rng).unwrap());
        rows = (0..rng.random_range(0..50)).map(|_| rng.random_range(start..end) as u32).collect();
    }
    let columns: &[usize] = [&[][..], &[0], &[1], &[1, 0]].choose(rng).unwrap();
    let ids: Vec<i64> = rows.iter().map(|row| model[*row as usize]).collect();
    let expected = batch_for(&ids).project(columns).unwrap();
    assert_eq!(list.gather_by_number(&rows, columns, expected.schema_ref()).unwrap(), expected);

    let mut all_positions = Vec::new();
    for (index, run) in (0..).zip(list.runs()) {
        all_positions.extend((0..run.num_rows() as u32).map(|row| RunPosition { run: index, row }));
    }
    let positions: Vec<RunPosition> = rows.iter().map(|row| all_positions[*row as usize]).collect();
    assert_eq!(list.gather(&positions, columns, expected.schema_ref()).unwrap(), expected);
}

#[test]
fn rows_keep_their_numbers_through_merges_and_spills() {
    for seed in 0..12 {
        let mut rng = StdRng::seed_from_u64(seed);
        let disk = SpillDisk::default();
        let max_rows_to_merge = *[20, 500, usize::MAX].choose(&mut rng).unwrap();
        let mut list = RunList::default();
        let mut model: Vec<i64> = Vec::new();
        for _ in 0..40 {
            // The longest runs spill as several blocks.
            let max_rows = if rng.random_ratio(1, 20) { 3000 } else { 30 };
            let ids: Vec<i64> = (model.len() as i64..).take(rng.random_range(0..max_rows)).collect();
            let spilled_before = list.runs().iter().filter(|run| run.is_spilled()).count();
            list.push_and_merge(run_for(&ids), max_rows_to_merge).unwrap();
            assert_eq!(list.runs().iter().filter(|run| run.is_spilled()).count(), spilled_before);
            model.extend(ids);
            if rng.random_ratio(1, 8) {
                spill_randomly(&mut list, &disk, &mut rng);
            }
            check_against_model(&list, &model, &mut rng);
        }
    }
}

#[test]
fn metadata_stays_with_its_run_through_removals_and_replacements() {
    for seed in 0..12 {
        let mut rng = StdRng::seed_from_u64(seed);
        let disk = SpillDisk::default();
        // The metadata of a run is its ids.
        let mut list: RunList<Vec<i64>> = RunList::default();
        let mut model: Vec<Vec<i64>> = Vec::new();
        for step in 0..60 {
            let ids: Vec<i64> = (step * 100..).take(rng.random_range(1..30)).collect();
            let start = rng.random_range(0..=model.len());
            match rng.random_range(0..10) {
                0 => {
                    list.truncate(start);
                    model.truncate(start);
                }
                1 => {
                    let keep = |ids: &Vec<i64>| !ids.len().is_multiple_of(3);
                    list.retain(keep);
                    model.retain(keep);
                }
                2 => {
                    let range = start..rng.random_range(start..=model.len());
                    list.replace(range.clone(), run_for(&ids), ids.clone());
                    model.splice(range, [ids]);
                }
                3 => spill_randomly(&mut list, &disk, &mut rng),
                _ => {
                    list.push(run_for(&ids), ids.clone());
                    model.push(ids);
                }
            }
            assert_eq!(list.metadata(), model);
            check_against_model(&list, &model.concat(), &mut rng);
        }
    }
}

#[test]
fn runs_stay_few_and_rows_are_seldom_rewritten() {
    const ROWS: usize = 2000;
    let mut list = RunList::default();
    let mut rows_written = 0;
    for id in 0..ROWS as i64 {
        list.push_and_merge(run_for(&[id]), usize::MAX).unwrap();
        rows_written += list.runs()[list.len() - 1].num_rows();
        assert!(list.len() <= ROWS.ilog2() as usize + 4);
    }
    assert!(rows_written <= ROWS * ROWS.ilog2() as usize);
}

#[test]
fn a_merge_starts_at_the_oldest_run_that_the_newer_ones_outweigh() {
    assert_eq!(merge_start(&[]), None);
    assert_eq!(merge_start(&[1, 1, 1]), None);
    assert_eq!(merge_start(&[1, 1, 1, 1]), Some(0));
    assert_eq!(merge_start(&[5, 1, 1, 1, 1]), Some(1));
    assert_eq!(merge_start(&[4, 1, 1, 1, 1]), Some(0));
    assert_eq!(merge_start(&[16, 8, 4, 2, 1]), None);
}
