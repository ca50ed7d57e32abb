//! Finds the matches in a batch of rows that are sorted within each key, and computes their measures.
//!
//! The starts of a key are searched one after another. Where a search has gone far, the next ones usually soon come
//! to partial matches with the same future as its own. They then take over its last partial matches and go on from
//! there, so a long run of rows is read about once and not once for each start.

use std::mem::swap;
use std::ops::Range;

use arrow::array::{Array, Int64Array};
use arrow::buffer::{BooleanBuffer, ScalarBuffer};

use super::automaton::{PartialMatches, PatternAutomaton, RowOutcome};
use super::conditions::ConditionEvaluator;
use super::expression::OperandReader;
use super::pattern::{MatchedRows, NOT_REACHED, SkipStrategy};
use super::spec::MatchSpec;
use crate::chunk::{CHUNK_ROWS, new_batch};
use crate::operator::Downstream;
use crate::operator::project::{cast_exact, evaluate};
use crate::time::{raw_ticks, timestamp_column};
use crate::{Error, Result};

/// A search takes over the work of an earlier one only if that saves reading this many rows.
const MIN_SHARED_ROWS: u32 = 24;
/// Stands for the time of a row that has none.
const NO_TIME: i64 = i64::MIN;

/// Searches the keys of one batch, and collects their matches.
pub(super) struct PatternMatcher<'a> {
    spec: &'a MatchSpec,
    automaton: PatternAutomaton<'a>,
    possible_starts: BooleanBuffer,
    /// The time of each row, in ticks.
    times: ScalarBuffer<i64>,
    within_ticks: Option<i64>,
    /// No row that is yet to come is earlier than this.
    watermark_ticks: i64,
    /// Whether each key has all its rows, so that a search which needs another one fails.
    has_all_rows: bool,
    /// The partial matches of the latest search, up to the row that decided it.
    pub current: PartialMatches,
    /// The same with that row.
    next: PartialMatches,
    farthest: Option<FinishedSearch>,
    found: FoundMatches,
}

/// The search that has read farthest in the present key.
struct FinishedSearch {
    /// Its partial matches up to the row that decided it.
    last: PartialMatches,
    /// The search is repeated here, as far as the start of the latest one.
    replay: PartialMatches,
}

/// The matches so far, by column.
#[derive(Default)]
struct FoundMatches {
    /// The [`MatchedRows::first_rows`] of one match after another.
    first_rows: Vec<u32>,
    ends: Vec<u32>,
    /// When each match and all earlier starts of its key were decided.
    times: Vec<i64>,
}

/// How the search from one start ended.
enum SearchOutcome {
    /// It needs more rows.
    Undecided,
    Matched,
    /// No match starts there, as was known at this time.
    Failed(i64),
}

impl<'a> PatternMatcher<'a> {
    pub fn new(spec: &'a MatchSpec, reader: OperandReader<'a>, watermark_ticks: i64) -> Result<Self> {
        let times = match spec.time {
            Some(time) => row_times(spec, reader.rows.column(time.column))?,
            None => vec![NO_TIME; reader.rows.num_rows()].into(),
        };
        let conditions = ConditionEvaluator::new(spec, reader);
        let current = PartialMatches::at_start(spec.conditions.len(), 0);
        Ok(Self {
            spec,
            possible_starts: conditions.possible_starts(),
            automaton: PatternAutomaton::new(spec, conditions),
            times,
            within_ticks: spec.within_ticks(),
            watermark_ticks,
            has_all_rows: false,
            next: current.clone(),
            current,
            farthest: None,
            found: FoundMatches::default(),
        })
    }

    /// A matcher for `reader` whose conditions' aggregates are prepared for all rows where they can be.
    pub fn with_trees(
        spec: &'a MatchSpec,
        mut reader: OperandReader<'a>,
        watermark_ticks: i64,
    ) -> Result<Self> {
        // An argument may fail on a row that no match gives to its variable. Without trees, no such row is read.
        reader.build_trees(spec.condition_aggregate_count, &[]).ok();
        Self::new(spec, reader, watermark_ticks)
    }

    /// A matcher for keys that have all their rows in `reader`. It leaves no start undecided.
    pub fn for_complete_keys(spec: &'a MatchSpec, reader: OperandReader<'a>) -> Result<Self> {
        Ok(Self { has_all_rows: true, ..Self::with_trees(spec, reader, i64::MAX)? })
    }

    pub fn reader(&mut self) -> &mut OperandReader<'a> {
        &mut self.automaton.conditions.reader
    }

    /// Collects the matches in `rows`, which are those of one key. Returns the first start that is undecided, or else
    /// the end of the rows. [`Self::current`] then has that start's partial matches.
    pub fn match_key(&mut self, rows: Range<u32>) -> Result<u32> {
        self.farthest = None;
        let mut time = NO_TIME;
        let mut start = rows.start;
        while start < rows.end {
            if !self.possible_starts.value(start as usize) {
                start += 1;
                continue;
            }
            self.current.restart(start);
            self.catch_up_with_farthest()?;
            match self.search(rows.end)? {
                SearchOutcome::Undecided => return Ok(start),
                SearchOutcome::Failed(failure_time) => {
                    time = time.max(failure_time);
                    start += 1;
                }
                SearchOutcome::Matched => {
                    let matched = self.next.last();
                    time = time.max(self.times[matched.end as usize - 1]);
                    self.found.first_rows.extend_from_slice(matched.first_rows);
                    self.found.ends.push(matched.end);
                    self.found.times.push(time);
                    start = start_after(self.spec, matched)?;
                }
            }
            self.remember_if_farthest(start);
        }
        Ok(rows.end)
    }

    /// Goes on with the search in [`Self::current`] up to the row `end`, and returns whether it is still undecided.
    pub fn stays_undecided(&mut self, end: u32) -> Result<bool> {
        Ok(matches!(self.search(end)?, SearchOutcome::Undecided))
    }

    fn search(&mut self, end: u32) -> Result<SearchOutcome> {
        let start_time = self.times[self.current.start() as usize];
        let deadline = self.within_ticks.map(|ticks| start_time.saturating_add(ticks));
        loop {
            let has_row = self.current.end < end;
            let time = if has_row { self.times[self.current.end as usize] } else { self.watermark_ticks };
            if let Some(deadline) = deadline
                && deadline <= time
            {
                return Ok(SearchOutcome::Failed(deadline));
            }
            if !has_row {
                // The end of the input has no time, so it adds nothing to the times of the matches that waited for it.
                return Ok(if self.has_all_rows {
                    SearchOutcome::Failed(NO_TIME)
                } else {
                    SearchOutcome::Undecided
                });
            }
            match self.automaton.read_row(&self.current, &mut self.next)? {
                RowOutcome::Undecided => swap(&mut self.current, &mut self.next),
                RowOutcome::Matched => return Ok(SearchOutcome::Matched),
                RowOutcome::Failed => return Ok(SearchOutcome::Failed(time)),
            }
        }
    }

    /// Keeps the search that has just ended, if it has read farthest and well past `next_start`.
    fn remember_if_farthest(&mut self, next_start: u32) {
        let is_farthest = self.farthest.as_ref().is_none_or(|farthest| farthest.last.end <= self.current.end);
        if is_farthest && next_start + MIN_SHARED_ROWS <= self.current.end {
            let replay = PartialMatches::at_start(self.spec.conditions.len(), self.current.start());
            self.farthest = Some(FinishedSearch { last: self.current.clone(), replay });
        }
    }

    /// Runs the new search side by side with the farthest one, and moves it to that one's last row as soon as the two
    /// have the same future. The rows before that one were in time for an earlier start, so they are for this one too.
    fn catch_up_with_farthest(&mut self) -> Result<()> {
        let Some(FinishedSearch { last, replay }) = &mut self.farthest else { return Ok(()) };
        if last.end < self.current.end + MIN_SHARED_ROWS {
            return Ok(());
        }
        while replay.end < self.current.end {
            if !advance(&mut self.automaton, replay, &mut self.next)? {
                return Ok(());
            }
        }
        let mut earlier = replay.clone();
        while self.current.end < last.end
            && advance(&mut self.automaton, &mut earlier, &mut self.next)?
            && advance(&mut self.automaton, &mut self.current, &mut self.next)?
        {
            if self.automaton.have_same_future(&earlier, &self.current) {
                if let Some(continued) = continue_like(&self.current, &earlier, last) {
                    self.current = continued;
                }
                break;
            }
        }
        Ok(())
    }

    /// Emits one row for each match.
    pub fn emit(mut self, out: &mut dyn Downstream) -> Result<()> {
        let spec = self.spec;
        let found = std::mem::take(&mut self.found);
        let match_count = found.ends.len();
        if match_count == 0 {
            return Ok(());
        }
        let reader = self.reader();
        let mut times = None;
        if let Some(time) = spec.time {
            let ticks: Int64Array =
                found.times.iter().map(|ticks| (*ticks != NO_TIME).then_some(*ticks)).collect();
            times = Some(timestamp_column(ticks, reader.rows.column(time.column).data_type())?);
        }
        let width = spec.conditions.len();
        let rows_of = |operand: usize, index: usize| {
            let matched = MatchedRows {
                first_rows: &found.first_rows[index * width..][..width],
                end: found.ends[index],
            };
            spec.output.operands[operand].rows(matched)
        };
        let operands = reader.read(&spec.output, match_count, rows_of, times.as_ref())?;

        for start in (0..match_count).step_by(CHUNK_ROWS) {
            let operands = operands.slice(start, CHUNK_ROWS.min(match_count - start));
            let mut columns = Vec::new();
            for (expr, field) in spec.output.exprs.iter().zip(spec.schema.fields()) {
                let column =
                    evaluate(expr, &operands).and_then(|column| cast_exact(column, field.data_type()));
                columns.push(
                    column.map_err(|error| error.with_prefix(format!("cannot compute {}", field.name())))?,
                );
            }
            out.emit(new_batch(&spec.schema, columns, operands.num_rows())?.into())?;
        }
        Ok(())
    }
}

/// The ticks of the time column, with [`NO_TIME`] for a null.
fn row_times(spec: &MatchSpec, column: &dyn Array) -> Result<ScalarBuffer<i64>> {
    let ticks = raw_ticks(column)?;
    if column.null_count() == 0 {
        return Ok(ticks);
    }
    if spec.pattern.within_millis.is_some() {
        let error = Error::failed("a row has a null time, so WITHIN cannot apply to it");
        return Err(error.help("leave out such rows with WHERE, in a subquery"));
    }
    Ok((0..ticks.len()).map(|row| if column.is_null(row) { NO_TIME } else { ticks[row] }).collect())
}

/// Adds the next row to `partials` and returns true, unless that row would decide their search.
fn advance(
    automaton: &mut PatternAutomaton,
    partials: &mut PartialMatches,
    scratch: &mut PartialMatches,
) -> Result<bool> {
    let is_undecided = automaton.read_row(partials, scratch)? == RowOutcome::Undecided;
    if is_undecided {
        swap(partials, scratch);
    }
    Ok(is_undecided)
}

/// What becomes of `partials`, given that `earlier` has the same future and becomes `last`. `None` if `last` does not
/// come from `earlier`, which only a random condition can cause.
fn continue_like(
    partials: &PartialMatches,
    earlier: &PartialMatches,
    last: &PartialMatches,
) -> Option<PartialMatches> {
    let mut continued = last.clone();
    continued.first_rows.clear();
    for descendant in last.iter() {
        let as_it_was = |row: &u32| if *row < earlier.end { *row } else { NOT_REACHED };
        let is_ancestor = |candidate: MatchedRows| {
            descendant.first_rows.iter().map(as_it_was).eq(candidate.first_rows.iter().copied())
        };
        let (_, own) = earlier.iter().zip(partials.iter()).find(|(candidate, _)| is_ancestor(*candidate))?;
        for (own_row, later_row) in own.first_rows.iter().zip(descendant.first_rows) {
            continued.first_rows.push(if *own_row == NOT_REACHED { *later_row } else { *own_row });
        }
    }
    Some(continued)
}

/// The first row at which a match may start after `matched`.
fn start_after(spec: &MatchSpec, matched: MatchedRows) -> Result<u32> {
    let start = matched.first_rows[0];
    let (position, variable, row) = match spec.pattern.skip {
        SkipStrategy::PastLastRow => return Ok(matched.end),
        SkipStrategy::ToNextRow => return Ok(start + 1),
        SkipStrategy::ToFirst(variable) => ("FIRST", variable, matched.rows_of(Some(variable)).next()),
        SkipStrategy::ToLast(variable) => ("LAST", variable, matched.rows_of(Some(variable)).next_back()),
    };
    let problem = match row {
        Some(row) if row > start => return Ok(row),
        Some(_) => "that is the first row of a match, which would be found again",
        None => "a match has no such row",
    };
    let name = &spec.pattern.variables[variable].name;
    let error = Error::failed(format!("cannot SKIP TO {position} {name}: {problem}"));
    Err(error.help("skip to a variable that always has a row after the match's first, or SKIP TO NEXT ROW"))
}
