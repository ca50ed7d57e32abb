//! What the line editor asks of SQL: whether an entry is whole, and how a word may go on.

use std::collections::BTreeSet;

use rustyline::completion::{Completer, FilenameCompleter, Pair};
use rustyline::highlight::Highlighter;
use rustyline::hint::Hinter;
use rustyline::validate::{ValidationContext, ValidationResult, Validator};
use rustyline::{Context, Helper};

use crate::cli::arguments::Setup;
use crate::cli::screen::printable;
use crate::sql::{Script, SqlSession};

const KEYWORDS: &str = "ALL AND ARRAY AS ASC BEGIN BETWEEN BIGINT BOOLEAN BY BYTES CASE CAST CREATE CROSS CUMULATE \
    DATE DAY DECIMAL DESC DESCRIBE DESCRIPTOR DISTINCT DOUBLE DROP ELSE END ENFORCED EXCEPT EXECUTE EXISTS EXPLAIN \
    FALSE FILTER FLOAT FOR FROM FULL FUNCTIONS GROUP HAVING HOP HOUR IN INNER INSERT INT INTERSECT INTERVAL INTO IS \
    JOIN KEY LEFT LIKE LIMIT MAP METADATA MINUTE NOT NULL ON OR ORDER OUTER OVER OVERWRITE PARTITION PARTITIONED \
    PRECEDING PRIMARY RANGE RESET RIGHT ROW ROWS SECOND SELECT SESSION SET SHOW SLIDE_BY STATEMENT STRING \
    SYSTEM_TIME TABLE TABLES TEMPORARY THEN TIME TIMESTAMP TIMESTAMP_LTZ TRUE TUMBLE TUMBLE_BY UNBOUNDED UNION \
    UNNEST USING VALUES VIEW VIEWS WATERMARK WHEN WHERE WITH";
/// A table's name follows these.
const BEFORE_TABLES: [&str; 6] = ["FROM", "JOIN", "TABLE", "INTO", "OVERWRITE", "DESCRIBE"];
const WINDOW_COLUMNS: [&str; 4] = ["window_start", "window_end", "window_time", "window_id"];

#[derive(Debug, PartialEq, Eq)]
pub enum Entry {
    Help,
    Quit,
    Statements,
    Unfinished,
}

impl Entry {
    pub fn of(text: &str, setup: &Setup) -> Self {
        match text.trim().trim_end_matches(';').to_lowercase().as_str() {
            "help" | "\\?" => Self::Help,
            "quit" | "exit" | "\\q" => Self::Quit,
            _ if Script::is_whole(text, &setup.variables()) => Self::Statements,
            _ => Self::Unfinished,
        }
    }
}

pub struct Editing<'a> {
    session: SqlSession,
    setup: &'a Setup,
}

fn is_of_name(c: char) -> bool {
    c.is_alphanumeric() || c == '_'
}

impl<'a> Editing<'a> {
    pub fn new(session: SqlSession, setup: &'a Setup) -> Self {
        Self { session, setup }
    }

    /// Where the word before `cursor` starts, and what it may become. Names crowd out keywords.
    fn words(&self, text: &str, cursor: usize) -> (usize, Vec<String>) {
        let head = text[..cursor].trim_end_matches(is_of_name);
        let typed = text[head.len()..cursor].to_lowercase();
        let in_quotes = head.matches('`').count() % 2 == 1 && head.ends_with('`');
        let head = &head[..head.len() - usize::from(in_quotes)];
        let fits = |word: &String| word.to_lowercase().starts_with(&typed) && printable(word) == *word;
        let previous = head.split_whitespace().next_back().unwrap_or_default();
        let previous = previous.rsplit('(').next().unwrap_or(previous).to_uppercase();
        let names: BTreeSet<String> = match previous.as_str() {
            _ if head.trim().is_empty() => BTreeSet::new(),
            previous if BEFORE_TABLES.contains(&previous) => self.session.tables().into_iter().collect(),
            _ if head.ends_with('.') => self.columns(text).into_iter().collect(),
            _ => [self.columns(text), self.session.tables()].concat().into_iter().collect(),
        };
        let spelt = |name: String| match in_quotes
            || name.starts_with(char::is_numeric)
            || !name.chars().all(is_of_name)
        {
            true => format!("`{}`", name.replace('`', "``")),
            false => name,
        };
        let mut words: Vec<String> = names.into_iter().filter(fits).map(spelt).collect();
        let is_upper = text[head.len()..cursor].starts_with(char::is_uppercase);
        if !in_quotes && !head.ends_with('.') && !typed.is_empty() && (words.is_empty() || is_upper) {
            let cased = |word: &str| if is_upper { word.to_uppercase() } else { word.to_lowercase() };
            let mut others: BTreeSet<String> = KEYWORDS.split(' ').map(cased).filter(fits).collect();
            if others.is_empty() {
                others.extend(self.session.functions().iter().map(|name| cased(name)).filter(fits));
            }
            // One who types capitals means a keyword, unless a name has those very capitals.
            words.retain(|word| others.is_empty() || word.starts_with(&text[head.len()..cursor]));
            words.extend(others);
        }
        (head.len(), words)
    }

    /// Those of the tables and files that the text names, or until it names one those of all tables.
    fn columns(&self, text: &str) -> Vec<String> {
        let pieces: Vec<&str> = text.split('\'').collect();
        let is_read = |before: &str| {
            let word = before.split_whitespace().next_back().unwrap_or_default();
            word.eq_ignore_ascii_case("FROM") || word.eq_ignore_ascii_case("JOIN")
        };
        let paths = pieces.chunks_exact(2).filter(|pair| is_read(pair[0])).map(|pair| pair[1]);
        let of_file = |path| {
            self.session.plan_query(&self.setup.script("", &format!("SELECT * FROM '{path}'")).ok()?).ok()
        };
        let mut columns: Vec<String> = (paths.filter_map(of_file))
            .flat_map(|plan| Vec::from_iter(plan.schema().fields().iter().map(|field| field.name().clone())))
            .collect();
        let is_named = |name: &str| {
            text.split(|c| !is_of_name(c)).any(|word| word.eq_ignore_ascii_case(name))
                || text.contains(&format!("`{name}`"))
        };
        let mut tables = self.session.tables();
        if !columns.is_empty() || tables.iter().any(|table| is_named(table)) {
            tables.retain(|table| is_named(table));
        }
        columns.extend(tables.iter().flat_map(|table| self.session.columns(table).unwrap_or_default()));
        if ["TUMBLE", "HOP", "CUMULATE", "SESSION", "TUMBLE_BY", "SLIDE_BY"].into_iter().any(is_named) {
            columns.extend(WINDOW_COLUMNS.map(String::from));
        }
        columns
    }
}

impl Completer for Editing<'_> {
    type Candidate = Pair;

    fn complete(&self, text: &str, cursor: usize, _: &Context) -> rustyline::Result<(usize, Vec<Pair>)> {
        if text[..cursor].matches('\'').count() % 2 == 1 {
            return FilenameCompleter::new().complete_path(text, cursor);
        }
        let (start, words) = self.words(text, cursor);
        Ok((start, words.into_iter().map(|word| Pair { display: word.clone(), replacement: word }).collect()))
    }
}

impl Validator for Editing<'_> {
    fn validate(&self, context: &mut ValidationContext) -> rustyline::Result<ValidationResult> {
        Ok(match Entry::of(context.input(), self.setup) {
            Entry::Unfinished => ValidationResult::Incomplete,
            _ => ValidationResult::Valid(None),
        })
    }
}

impl Hinter for Editing<'_> {
    type Hint = String;
}

impl Highlighter for Editing<'_> {}

impl Helper for Editing<'_> {}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::runtime::JobHandle;

    #[test]
    fn an_entry_ends_at_a_semicolon_that_ends_a_statement() {
        let entry = |text| Entry::of(text, &Setup::default());
        let set = "BEGIN STATEMENT SET; INSERT INTO t SELECT CASE WHEN a THEN 1 END;";
        for text in
            ["SELECT 1", "SELECT ';", "SELECT 1 -- ;", "SELECT 1; /* ;", "SELECT `;", "SELECT '${X}'", set]
        {
            assert_eq!(entry(text), Entry::Unfinished, "{text}");
        }
        for text in
            ["", "-- it's", "SELECT 'it''s'; -- one", "SELECT ?;", "SELECT '${X}';", &format!("{set} END;")]
        {
            assert_eq!(Entry::of(text, &Setup::default()), Entry::Statements, "{text}");
        }
        assert_eq!(entry(" QUIT; "), Entry::Quit);
    }

    #[test]
    fn a_word_is_completed_by_its_place() {
        let setup = Setup::default();
        let mut session = setup.session().unwrap();
        let tables = "CREATE VIEW flights AS SELECT 1 AS origin, 2 AS flown, 3 AS `air time`;
                      CREATE VIEW weather AS SELECT 1 AS observed";
        session.run(&setup.script("", tables).unwrap(), &JobHandle::default()).unwrap();
        let editing = Editing::new(session, &setup);
        for (text, expected) in [
            ("SEL|", "SELECT"),
            ("select 1 fro|", "from"),
            ("SELECT * FROM fl|", "flights"),
            ("SELECT o|", "observed origin"),
            ("SELECT o| FROM weather", "observed"),
            ("SELECT f.fl| FROM flights f", "flown"),
            ("SELECT ai| FROM flights", "`air time`"),
            ("SELECT * FROM flights OR|", "OR ORDER"),
            ("SELECT SPLIT_I|", "SPLIT_INDEX"),
        ] {
            let words = editing.words(&text.replace('|', ""), text.find('|').unwrap()).1;
            assert_eq!(words.join(" "), expected, "{text}");
        }
    }
}
