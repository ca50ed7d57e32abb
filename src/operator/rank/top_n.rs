//! Top-N: keeps the leading rows of each key, and emits how their ranks change.
//!
//! Over a changelog a leader can go, so every row is also recorded in a history. The leaders then have a
//! reserve of the rows next in order, and the history is read only when that has run out.

use std::sync::Arc;
use std::time::Duration;

use arrow::array::{RecordBatch, UInt32Array, UInt64Array};
use arrow::datatypes::SchemaRef;

use crate::Result;
use crate::chunk::{Chunk, concat_rows, new_batch, take_rows};
use crate::operator::Downstream;
use crate::operator::changelog::changes::{
    Pair, batches, emit_pairs, following, paired, rows_where, uncancelled,
};
use crate::operator::changelog::history::History;
use crate::operator::keyed::KeyedOperator;
use crate::operator::keyed::keys::{DistinctKeys, Members};
use crate::operator::project::cast_exact;
use crate::operator::rank::{RankFunction, RankSpec};
use crate::state::keyed::{FoundRows, KeyedState};

pub struct TopN {
    pub rank: RankSpec,
    /// The ranks up to this one are not shown.
    pub offset: usize,
    /// If not, every row is shown with the rank 1, and so a row that only moves is not emitted again.
    pub emits_rank: bool,
    pub input_schema: SchemaRef,
    /// If the input is a changelog, the columns that a retraction repeats.
    pub identity: Option<Vec<usize>>,
    pub ttl: Option<Duration>,
}

/// A row as it is shown.
#[derive(Clone, Copy)]
struct Shown {
    key: u32,
    row: u32,
    rank: u32,
}

/// The rows that may lead after a micro-batch.
struct Field {
    /// The rows that were held, then others.
    rows: RecordBatch,
    /// The rows of each key that follow those held.
    others: Members,
    /// For each row, whether it is in the running.
    running: Vec<bool>,
}

impl TopN {
    fn history(&self) -> Option<History> {
        Some(History::new(self.input_schema.clone(), self.rank.partition_by.clone(), self.identity.clone()?))
    }

    /// The last rank that is held.
    fn reserve(&self) -> usize {
        match (&self.identity, self.rank.partition_by.is_empty()) {
            (None, _) => self.rank.limit,
            (Some(_), false) => self.rank.limit.saturating_mul(2).saturating_add(4),
            (Some(_), true) => self.rank.limit.saturating_mul(2).saturating_add(256),
        }
    }

    /// Every row of a key that is not held comes after all that are. So a new row is in the running only
    /// if it comes before one that was held, and a key left with too few needs all its rows again.
    fn after_retractions(
        &self,
        (history, identity): (&History, &[usize]),
        stores: &mut [KeyedState],
        (keys, found): (&DistinctKeys, &FoundRows),
        (field, adds): (Field, &[bool]),
    ) -> Result<Field> {
        let (numbering, limit, held) = (self.rank.function, self.rank.limit, found.positions.len());
        let (comparison, left) =
            (self.rank.order.comparator(&field.rows)?, uncancelled(&field.rows.project(identity)?, adds)?);
        let mut running: Vec<bool> = (0..adds.len()).map(|row| adds[row] && left[row]).collect();
        let (mut short, mut members) = (Vec::new(), Vec::new());
        for key in 0..keys.len {
            let own = || found.rows_of_key(key).map(|row| row as u32);
            let last = own().max_by(|a, b| comparison.compare(*a, *b));
            for row in field.others.of(key) {
                running[*row as usize] &= last.is_some_and(|last| match numbering {
                    RankFunction::RowNumber => comparison.compare(*row, last).is_lt(),
                    RankFunction::Rank | RankFunction::DenseRank => {
                        comparison.compare_sort_keys(*row, last).is_le()
                    }
                });
            }
            members.clear();
            members.extend(
                own().chain(field.others.of(key).iter().copied()).filter(|row| running[*row as usize]),
            );
            let mut reached = members.len();
            if numbering == RankFunction::DenseRank {
                numbering.for_each_ranked(&comparison, &mut members, limit, |_, rank| reached = rank);
            }
            short.push(reached < limit);
            members.iter().for_each(|row| running[*row as usize] = !short[key]);
        }
        let fresh = field.rows.slice(held, keys.row_keys.len());
        let (all, of_all) = history.record(stores, keys, (&fresh, &keys.row_keys, &adds[held..]), &short)?;
        running.resize(running.len() + of_all.len(), true);
        let others = Members::new(&[&keys.row_keys[..], &of_all].concat(), keys.len, held);
        Ok(Field { rows: concat_rows(&[field.rows, all])?, others, running })
    }

    /// For each row whether it is to be held, then the rows that are no longer shown as they were, and
    /// those that are newly shown. Both go key by key, and in order within each.
    fn contest(
        &self,
        field: &Field,
        found: &FoundRows,
        keys: usize,
    ) -> Result<(Vec<bool>, Vec<Shown>, Vec<Shown>)> {
        let (comparison, numbering) = (self.rank.order.comparator(&field.rows)?, self.rank.function);
        let shown_as = |rank: usize| match rank > self.offset && rank <= self.rank.limit {
            true if self.emits_rank => rank as u32,
            shown => u32::from(shown),
        };
        let (mut is_held, mut gone, mut came) = (vec![false; field.running.len()], Vec::new(), Vec::new());
        // For each row that was held, the rank that it was shown with, until it is shown with that again.
        let mut was = vec![0; found.positions.len()];
        let (mut members, mut before, reserve) = (Vec::new(), Vec::new(), self.reserve());
        for key in 0..keys {
            members.clear();
            members.extend(found.rows_of_key(key).map(|row| row as u32));
            numbering.for_each_ranked(&comparison, &mut members, self.rank.limit, |row, rank| {
                was[row as usize] = shown_as(rank);
                before.push(row);
            });
            members.extend_from_slice(field.others.of(key));
            members.retain(|row| field.running[*row as usize]);
            let key = key as u32;
            numbering.for_each_ranked(&comparison, &mut members, reserve, |row, rank| {
                is_held[row as usize] = true;
                match (shown_as(rank), was.get_mut(row as usize)) {
                    (0, _) => {}
                    (rank, Some(was)) if *was == rank => *was = 0,
                    (rank, _) => came.push(Shown { key, row, rank }),
                }
            });
            let before = before.drain(..).map(|row| Shown { key, row, rank: was[row as usize] });
            gone.extend(before.filter(|shown| shown.rank > 0));
        }
        Ok((is_held, gone, came))
    }

    fn show(&self, rows: &RecordBatch, shown: impl Iterator<Item = Shown> + Clone) -> Result<RecordBatch> {
        let last = self.rank.schema.fields().len() - 1;
        let picked = UInt32Array::from_iter_values(shown.clone().map(|shown| shown.row));
        let mut columns =
            take_rows(&rows.project(&(0..last).collect::<Vec<_>>())?, &picked)?.columns().to_vec();
        let ranks = UInt64Array::from_iter_values(shown.map(|shown| shown.rank.into()));
        columns.push(cast_exact(Arc::new(ranks), self.rank.schema.field(last).data_type())?);
        new_batch(&self.rank.schema, columns, picked.len())
    }

    /// `shown` is the `gone` rows that are taken back, then those that are added.
    fn pairs(&self, rows: &RecordBatch, shown: &[Shown], gone: usize) -> Result<Vec<Pair>> {
        // A row that comes back from the history is a copy of the one that was shown.
        let left = match self.identity {
            Some(_) => {
                let signs: Vec<bool> = (0..shown.len()).map(|at| at < gone).collect();
                uncancelled(&self.show(rows, shown.iter().copied())?, &signs)?
            }
            None => vec![true; shown.len()],
        };
        let (mut gone, mut came) = ((0..gone).peekable(), (gone..shown.len()).peekable());
        let (mut pairs, left) = (Vec::with_capacity(came.len()), &left);
        while let Some(key) = [gone.peek(), came.peek()].into_iter().flatten().map(|at| shown[*at].key).min()
        {
            let [gone, came] = [&mut gone, &mut came].map(|side| {
                let own = std::iter::from_fn(move || side.next_if(|at| shown[*at].key == key));
                own.filter(|at| left[*at]).map(|at| at as u32)
            });
            if self.emits_rank || self.rank.limit - self.offset == 1 {
                pairs.extend(paired(gone, came));
            } else {
                pairs.extend(gone.map(|at| (Some(at), None)).chain(came.map(|at| (None, Some(at)))));
            }
        }
        Ok(pairs)
    }
}

impl KeyedOperator for TopN {
    fn create_state(&self) -> Vec<KeyedState> {
        let leaders = KeyedState::new(0, self.input_schema.clone(), self.rank.partition_by.clone(), self.ttl);
        [leaders]
            .into_iter()
            .chain(self.history().into_iter().flat_map(|history| history.stores(self.ttl)))
            .collect()
    }

    fn process_micro_batch(
        &self,
        stores: &mut [KeyedState],
        chunks: Vec<(usize, Chunk)>,
        out: &mut dyn Downstream,
    ) -> Result<()> {
        if chunks.is_empty() {
            return Ok(());
        }
        let keys = DistinctKeys::from_batches(batches(&chunks), &self.rank.partition_by)?;
        let found = keys.find_in(&mut stores[0])?;
        let ((rows, adds), held) = (following(&found.rows, chunks)?, found.positions.len());
        let mut field =
            Field { rows, others: Members::new(&keys.row_keys, keys.len, held), running: adds.clone() };
        if let Some((history, identity)) = self.history().zip(self.identity.as_deref()) {
            field = self.after_retractions((&history, identity), stores, (&keys, &found), (field, &adds))?;
        }
        let (is_held, mut shown, came) = self.contest(&field, &found, keys.len)?;
        stores[0].remove((0..held).filter(|row| !is_held[*row]).map(|row| found.positions[row]));
        stores[0].append(&take_rows(
            &field.rows,
            &rows_where(is_held.len(), |row| row >= held && is_held[row]),
        )?)?;
        stores[0].touch(&keys.columns, keys.len)?;

        let gone = shown.len();
        shown.extend(came);
        let read = |picked: &UInt32Array| {
            self.show(&field.rows, picked.values().iter().map(|at| shown[*at as usize]))
        };
        emit_pairs(&self.pairs(&field.rows, &shown, gone)?, read, out)
    }
}
