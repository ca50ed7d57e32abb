//! Extends all the partial matches of one start by one row, as a nondeterministic automaton does.
//!
//! The rules are those of Flink's automaton. The match of a start is the first to be complete, and among several that
//! end at one row it is the one whose earlier variables have more rows.

use std::hash::{BuildHasher, Hasher};

use foldhash::fast::FixedState;
use hashbrown::HashTable;

use super::conditions::ConditionEvaluator;
use super::expression::MatchOperand;
use super::pattern::{LogicalOffset, MatchedRows, NOT_REACHED};
use super::spec::MatchSpec;
use crate::{Error, Result};

/// The memory that the partial matches of one start may take.
const MAX_PARTIAL_MATCH_BYTES: usize = 64 << 20;

/// All the ways in which the rows from one start up to `end` can begin a match, the preferred one first.
#[derive(Clone)]
pub(super) struct PartialMatches {
    /// The [`MatchedRows::first_rows`] of one partial match after another.
    pub first_rows: Vec<u32>,
    variable_count: usize,
    /// The row after the last, which is read next.
    pub end: u32,
}

impl PartialMatches {
    /// The one partial match that has no rows yet, and reads `start` next.
    pub fn at_start(variable_count: usize, start: u32) -> Self {
        Self { first_rows: vec![NOT_REACHED; variable_count], variable_count, end: start }
    }

    /// Becomes [`Self::at_start`], without an allocation.
    pub fn restart(&mut self, start: u32) {
        self.first_rows.clear();
        self.first_rows.resize(self.variable_count, NOT_REACHED);
        self.end = start;
    }

    /// The first row of all the partial matches.
    pub fn start(&self) -> u32 {
        self.first_rows[0].min(self.end)
    }

    fn len(&self) -> usize {
        self.first_rows.len() / self.variable_count
    }

    fn get(&self, index: usize) -> MatchedRows<'_> {
        MatchedRows {
            first_rows: &self.first_rows[index * self.variable_count..][..self.variable_count],
            end: self.end,
        }
    }

    /// The least preferred one.
    pub fn last(&self) -> MatchedRows<'_> {
        self.get(self.len() - 1)
    }

    pub fn iter(&self) -> impl Iterator<Item = MatchedRows<'_>> {
        self.first_rows
            .chunks_exact(self.variable_count)
            .map(|first_rows| MatchedRows { first_rows, end: self.end })
    }

    /// Adds `partial` with one more row, which `variable` takes.
    fn push_extended(&mut self, partial: MatchedRows, variable: usize) {
        self.first_rows.extend(partial.first_rows[..=variable].iter().map(|row| partial.end.min(*row)));
        self.first_rows.extend_from_slice(&partial.first_rows[variable + 1..]);
    }
}

/// What one more row makes of some partial matches.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum RowOutcome {
    /// Some go on, and none is complete.
    Undecided,
    /// The last of the new partial matches is complete.
    Matched,
    /// None can take the row.
    Failed,
}

/// Something that the future of a partial match depends on: where the rows of a variable end, and how many there are.
struct RowDependency {
    /// `None` for the rows of all variables.
    variable: Option<usize>,
    /// More rows than this make no difference.
    max_rows: u32,
}

/// Runs a pattern over the rows of one batch.
pub(super) struct PatternAutomaton<'a> {
    spec: &'a MatchSpec,
    pub conditions: ConditionEvaluator<'a>,
    /// For each variable, what a partial match depends on while that variable is the current one.
    dependencies: Vec<Vec<RowDependency>>,
    /// The hash and the index of each distinct partial match. It is a field so that its allocation is reused.
    distinct: HashTable<(u64, usize)>,
}

impl<'a> PatternAutomaton<'a> {
    pub fn new(spec: &'a MatchSpec, conditions: ConditionEvaluator<'a>) -> Self {
        let dependencies =
            (0..spec.conditions.len()).map(|variable| dependencies_at(spec, variable)).collect();
        Self { spec, conditions, dependencies, distinct: HashTable::new() }
    }

    /// Reads the row after `before`, and sets `after` to the partial matches that include it.
    pub fn read_row(&mut self, before: &PartialMatches, after: &mut PartialMatches) -> Result<RowOutcome> {
        after.first_rows.clear();
        after.end = before.end + 1;
        for partial in before.iter() {
            if self.extend(partial, after)? {
                return Ok(RowOutcome::Matched);
            }
        }
        if after.first_rows.len() > after.variable_count {
            self.drop_equivalent(after)?;
        }
        Ok(if after.first_rows.is_empty() { RowOutcome::Failed } else { RowOutcome::Undecided })
    }

    /// Adds to `extended` each way in which `partial` can take its next row. Stops and returns true at a complete one.
    fn extend(&mut self, partial: MatchedRows, extended: &mut PartialMatches) -> Result<bool> {
        let variables = &self.spec.pattern.variables;
        let first_candidate = partial.current_variable().unwrap_or(0);
        for (index, variable) in variables.iter().enumerate().skip(first_candidate) {
            if index > first_candidate && self.is_withheld_from(index, partial)? {
                break;
            }
            let row_count = partial.end - partial.end.min(partial.first_rows[index]);
            let has_room = variable.max_rows.is_none_or(|max_rows| row_count < max_rows);
            if has_room && self.conditions.next_row_meets(index, partial)? {
                extended.push_extended(partial, index);
                if row_count + 1 >= variable.min_rows && self.can_end_after(index, partial)? {
                    return Ok(true);
                }
            }
            if row_count < variable.min_rows {
                break;
            }
        }
        Ok(false)
    }

    /// Whether the variable before `variable` is greedy for the row after `partial`. Then `variable` can neither take
    /// that row nor be passed over at it.
    fn is_withheld_from(&mut self, variable: usize, partial: MatchedRows) -> Result<bool> {
        Ok(self.spec.pattern.variables[variable - 1].is_greedy
            && self.conditions.next_row_meets(variable - 1, partial)?)
    }

    /// Whether all variables after `variable` can be passed over at the row after `partial`.
    fn can_end_after(&mut self, variable: usize, partial: MatchedRows) -> Result<bool> {
        let variables = &self.spec.pattern.variables;
        if variables[variable + 1..].iter().any(|later| later.min_rows > 0) {
            return Ok(false);
        }
        for later in variable + 1..variables.len() {
            if self.is_withheld_from(later, partial)? {
                return Ok(false);
            }
        }
        Ok(true)
    }

    /// Keeps only the first of the partial matches that have the same future, since it is preferred to the others.
    fn drop_equivalent(&mut self, partials: &mut PartialMatches) -> Result<()> {
        let width = partials.variable_count;
        self.distinct.clear();
        for index in 0..partials.len() {
            let signature_at = |index: usize| signature(&self.dependencies, partials.get(index));
            let mut hasher = FixedState::default().build_hasher();
            signature_at(index).for_each(|word| hasher.write_u64(word));
            let hash = hasher.finish();
            if self.distinct.find(hash, |(_, kept)| signature_at(*kept).eq(signature_at(index))).is_none() {
                let kept = self.distinct.len();
                partials.first_rows.copy_within(index * width..(index + 1) * width, kept * width);
                self.distinct.insert_unique(hash, (hash, kept), |(hash, _)| *hash);
            }
        }
        partials.first_rows.truncate(self.distinct.len() * width);
        if size_of_val(&partials.first_rows[..]) > MAX_PARTIAL_MATCH_BYTES {
            let error = Error::failed("the partial matches that start at one row do not fit in memory");
            return Err(error.help("limit the pattern with WITHIN, or with quantifiers such as {1,100}"));
        }
        Ok(())
    }

    /// Whether the partial matches of two starts, which end at the same row, go on alike whatever rows follow.
    pub fn have_same_future(&self, first: &PartialMatches, second: &PartialMatches) -> bool {
        let are_equivalent =
            |(first, second)| signature(&self.dependencies, first).eq(signature(&self.dependencies, second));
        first.len() == second.len() && first.iter().zip(second.iter()).all(are_equivalent)
    }
}

/// All that the future of `partial`, which has a row, depends on.
fn signature(dependencies: &[Vec<RowDependency>], partial: MatchedRows) -> impl Iterator<Item = u64> {
    let current = partial.current_variable().unwrap_or(0);
    let to_word = move |dependency: &RowDependency| {
        let rows = partial.rows_of(dependency.variable);
        (u64::from(rows.end) << 32) | u64::from(dependency.max_rows.min(rows.end - rows.start))
    };
    std::iter::once(current as u64).chain(dependencies[current].iter().map(to_word))
}

/// What the quantifier of `current`, and the conditions from its own on, read of the rows so far.
fn dependencies_at(spec: &MatchSpec, current: usize) -> Vec<RowDependency> {
    let quantifier = &spec.pattern.variables[current];
    let counted_rows = quantifier.max_rows.unwrap_or(quantifier.min_rows);
    let mut dependencies = vec![RowDependency { variable: Some(current), max_rows: counted_rows }];
    for operand in spec.operands_from(current) {
        let (variable, max_rows) = match operand {
            MatchOperand::Column { variable, offset: LogicalOffset::Last(offset), .. } => {
                (variable, offset.saturating_add(1))
            }
            MatchOperand::Column { variable, .. } | MatchOperand::Aggregate { variable, .. } => {
                (variable, u32::MAX)
            }
            MatchOperand::Time => continue,
        };
        match dependencies.iter_mut().find(|known| known.variable == variable) {
            Some(known) => known.max_rows = known.max_rows.max(max_rows),
            None => dependencies.push(RowDependency { variable, max_rows }),
        }
    }
    dependencies
}
