//! A pattern as a test writes it, its SQL, and its matches by plain backtracking.

use std::ops::Range;

use crate::operator::match_recognize::{PatternVariable, RowPattern, SkipStrategy};
use crate::settings::RuntimeMode;
use crate::test_harness::{IntegerRow, TestEvent, events_by_key};

pub const NAMES: [&str; 4] = ["A", "B", "C", "D"];

/// An integer that a condition compares. A variable of `None` stands for all rows of the match.
#[derive(Clone, Copy)]
pub enum TestTerm {
    Constant(i64),
    First(Option<usize>, usize),
    Last(Option<usize>, usize),
    /// `PREV` of the variable's last row.
    Previous(Option<usize>, usize),
    Sum(Option<usize>),
    Max(Option<usize>),
    Count(Option<usize>),
}

/// `left < right`, which may also hold where either is null.
#[derive(Clone, Copy)]
pub struct TestComparison {
    pub left: TestTerm,
    pub right: TestTerm,
    pub holds_for_null: bool,
}

/// A query over the table `t`.
pub struct TestPattern {
    pub pattern: RowPattern,
    /// For each variable, the comparisons that must all hold.
    pub conditions: Vec<Vec<TestComparison>>,
    /// Whether rows with the same time are ordered by descending `id`, and not by arrival.
    pub reverses_ties: bool,
}

/// A variable with this quantifier, which is greedy if it can be.
pub fn variable(index: usize, min_rows: u32, max_rows: Option<u32>, is_reluctant: bool) -> PatternVariable {
    let is_greedy = !is_reluctant && max_rows != Some(min_rows) && max_rows != Some(1);
    PatternVariable { name: NAMES[index].into(), min_rows, max_rows, is_greedy }
}

/// The rows of one key from `start` on, of which each variable so far has taken some.
struct Assignment<'a> {
    rows: &'a [TestEvent],
    start: usize,
    row_counts: Vec<usize>,
}

impl Assignment<'_> {
    fn end(&self) -> usize {
        self.start + self.row_counts.iter().sum::<usize>()
    }

    fn rows_of(&self, variable: Option<usize>) -> Range<usize> {
        let Some(variable) = variable else { return self.start..self.end() };
        let first_row = self.start + self.row_counts[..variable].iter().sum::<usize>();
        first_row..first_row + self.row_counts[variable]
    }
}

impl TestTerm {
    fn sql(self) -> String {
        let column =
            |variable: Option<usize>| variable.map_or("v".into(), |index| format!("{}.v", NAMES[index]));
        match self {
            Self::Constant(value) => value.to_string(),
            Self::First(variable, offset) => format!("FIRST({}, {offset})", column(variable)),
            Self::Last(variable, 0) => column(variable),
            Self::Last(variable, offset) => format!("LAST({}, {offset})", column(variable)),
            Self::Previous(variable, offset) => format!("PREV({}, {offset})", column(variable)),
            Self::Sum(variable) => format!("SUM({})", column(variable)),
            Self::Max(variable) => format!("MAX({})", column(variable)),
            Self::Count(variable) => format!("COUNT({})", column(variable)),
        }
    }

    fn value(self, assignment: &Assignment) -> Option<i64> {
        let rows = assignment.rows;
        let values = |variable| rows[assignment.rows_of(variable)].iter().filter_map(|row| row.v);
        match self {
            Self::Constant(value) => Some(value),
            Self::First(variable, offset) => rows[assignment.rows_of(variable).nth(offset)?].v,
            Self::Last(variable, offset) => rows[assignment.rows_of(variable).nth_back(offset)?].v,
            Self::Previous(variable, offset) => {
                rows[assignment.rows_of(variable).next_back()?.checked_sub(offset)?].v
            }
            Self::Sum(variable) => values(variable).reduce(|sum, value| sum + value),
            Self::Max(variable) => values(variable).max(),
            Self::Count(variable) => Some(values(variable).count() as i64),
        }
    }
}

impl TestComparison {
    pub fn less(left: TestTerm, right: TestTerm) -> Self {
        Self { left, right, holds_for_null: false }
    }

    fn sql(&self) -> String {
        let comparison = format!("{} < {}", self.left.sql(), self.right.sql());
        if self.holds_for_null { format!("({comparison}) IS NOT FALSE") } else { comparison }
    }

    fn holds(&self, assignment: &Assignment) -> bool {
        match (self.left.value(assignment), self.right.value(assignment)) {
            (Some(left), Some(right)) => left < right,
            _ => self.holds_for_null,
        }
    }
}

/// What the backtracking from one start has found.
#[derive(Default)]
struct Exploration {
    /// The row counts of the match that ends first. Among those that end together, it was found first.
    best: Option<Vec<usize>>,
    /// The last row that was tested.
    last_tested_row: usize,
    /// Whether some partial match ran out of rows or of time.
    is_cut_off: bool,
}

impl TestPattern {
    /// The query, as [`crate::test_harness::SizedHarness`] takes it.
    pub fn sql(&self) -> String {
        let RowPattern { variables, within_millis, skip } = &self.pattern;
        let counts: Vec<String> =
            NAMES[..variables.len()].iter().map(|name| format!("COUNT({name}.id) AS n{name}")).collect();
        let skip = match *skip {
            SkipStrategy::PastLastRow => "PAST LAST ROW".into(),
            SkipStrategy::ToNextRow => "TO NEXT ROW".into(),
            SkipStrategy::ToFirst(variable) => format!("TO FIRST {}", NAMES[variable]),
            SkipStrategy::ToLast(variable) => format!("TO LAST {}", NAMES[variable]),
        };
        let quantified: Vec<String> = variables.iter().map(PatternVariable::to_string).collect();
        let within =
            within_millis.map(|millis| format!("WITHIN INTERVAL '{:.3}' SECOND", millis as f64 / 1000.0));
        let mut definitions = Vec::new();
        for (name, comparisons) in NAMES.iter().zip(&self.conditions) {
            let terms: Vec<String> =
                comparisons.iter().map(TestComparison::sql).chain(["TRUE".into()]).collect();
            definitions.push(format!("{name} AS {}", terms.join(" AND ")));
        }
        format!(
            "SELECT * FROM t MATCH_RECOGNIZE ([PARTITION BY k ]ORDER BY ts{}
             MEASURES FIRST(id) AS first_id, MATCH_ROWTIME() AS seen, SUM(A.v) AS total, LAST(v, 1) AS earlier, {}
             AFTER MATCH SKIP {skip} PATTERN ({}) {} DEFINE {})",
            if self.reverses_ties { ", id DESC" } else { "" },
            counts.join(", "),
            quantified.join(" "),
            within.unwrap_or_default(),
            definitions.join(", ")
        )
    }

    /// The result of [`Self::sql`] for `events`, of which none is late.
    pub fn result(&self, events: &[TestEvent], has_key: bool, mode: RuntimeMode) -> Vec<IntegerRow> {
        let mut result = Vec::new();
        for (key, mut rows) in events_by_key(events) {
            rows.sort_by_key(|row| (row.ts, if self.reverses_ties { -row.id } else { row.id }));
            for mut measures in self.matches_of_key(&rows, mode) {
                if has_key {
                    measures.insert(0, key);
                }
                result.push(measures);
            }
        }
        result
    }

    fn matches_of_key(&self, rows: &[TestEvent], mode: RuntimeMode) -> Vec<IntegerRow> {
        let mut matches = Vec::new();
        let mut time = i64::MIN;
        let mut start = 0;
        while start < rows.len() {
            let mut assignment = Assignment { rows, start, row_counts: vec![0; self.conditions.len()] };
            let mut exploration = Exploration::default();
            self.explore(&mut assignment, 0, &mut exploration);
            let Some(row_counts) = exploration.best else {
                time = time.max(match self.pattern.within_millis {
                    _ if !exploration.is_cut_off => rows[exploration.last_tested_row].ts,
                    Some(millis) => rows[start].ts + millis,
                    None if mode == RuntimeMode::Batch => i64::MIN,
                    // On a stream this start is never decided, so no later match of its key comes out.
                    None => break,
                });
                start += 1;
                continue;
            };
            assignment.row_counts = row_counts;
            time = time.max(rows[assignment.end() - 1].ts);
            let total = TestTerm::Sum(Some(0)).value(&assignment);
            let mut measures =
                vec![Some(rows[start].id), Some(time), total, TestTerm::Last(None, 1).value(&assignment)];
            measures.extend(assignment.row_counts.iter().map(|count| Some(*count as i64)));
            matches.push(measures);
            start = match self.pattern.skip {
                SkipStrategy::PastLastRow => assignment.end(),
                SkipStrategy::ToNextRow => start + 1,
                SkipStrategy::ToFirst(variable) => assignment.rows_of(Some(variable)).start,
                SkipStrategy::ToLast(variable) => assignment.rows_of(Some(variable)).end - 1,
            };
        }
        matches
    }

    /// Tries to give the next row to `current`, and then to the variables after it.
    fn explore(&self, assignment: &mut Assignment, current: usize, exploration: &mut Exploration) {
        let row = assignment.end();
        let can_end_earlier = |best: &Vec<usize>| row + 1 < assignment.start + best.iter().sum::<usize>();
        if !exploration.best.as_ref().is_none_or(can_end_earlier) {
            return;
        }
        let first_time = assignment.rows[assignment.start].ts;
        let is_in_time =
            |row: &TestEvent| self.pattern.within_millis.is_none_or(|millis| row.ts - first_time < millis);
        if !assignment.rows.get(row).is_some_and(is_in_time) {
            exploration.is_cut_off = true;
            return;
        }
        exploration.last_tested_row = exploration.last_tested_row.max(row);

        let variable = &self.pattern.variables[current];
        let count = assignment.row_counts[current] as u32;
        if Some(count) != variable.max_rows && self.next_row_meets(assignment, current) {
            let is_complete = count + 1 >= variable.min_rows && self.can_pass_the_rest(assignment, current);
            assignment.row_counts[current] += 1;
            if is_complete {
                exploration.best = Some(assignment.row_counts.clone());
            } else {
                self.explore(assignment, current, exploration);
            }
            assignment.row_counts[current] -= 1;
        }
        if count >= variable.min_rows
            && current + 1 < self.conditions.len()
            && !self.withholds(assignment, current)
        {
            self.explore(assignment, current + 1, exploration);
        }
    }

    fn can_pass_the_rest(&self, assignment: &mut Assignment, current: usize) -> bool {
        let mut later = current + 1..self.conditions.len();
        later.all(|index| {
            self.pattern.variables[index].min_rows == 0 && !self.withholds(assignment, index - 1)
        })
    }

    fn withholds(&self, assignment: &mut Assignment, variable: usize) -> bool {
        self.pattern.variables[variable].is_greedy && self.next_row_meets(assignment, variable)
    }

    fn next_row_meets(&self, assignment: &mut Assignment, variable: usize) -> bool {
        assignment.row_counts[variable] += 1;
        let holds = self.conditions[variable].iter().all(|comparison| comparison.holds(assignment));
        assignment.row_counts[variable] -= 1;
        holds
    }
}
