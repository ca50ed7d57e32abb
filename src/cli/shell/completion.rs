//! Teaches the line editor SQL: tab completion of keywords, names and paths, and when an entry is complete.

use std::collections::BTreeSet;

use rustyline::completion::{Completer, FilenameCompleter, Pair};
use rustyline::highlight::Highlighter;
use rustyline::hint::Hinter;
use rustyline::validate::{ValidationContext, ValidationResult, Validator};
use rustyline::{Context, Helper};

use super::input::ShellInput;
use crate::cli::arguments::SessionArgs;
use crate::cli::terminal::sanitize;
use crate::sql::SqlSession;

const KEYWORDS: &str = "ALL AND ARRAY AS ASC BEGIN BETWEEN BIGINT BOOLEAN BY BYTES CASE CAST CREATE CROSS CUMULATE \
    DATE DAY DECIMAL DESC DESCRIBE DESCRIPTOR DISTINCT DOUBLE DROP ELSE END ENFORCED EXCEPT EXECUTE EXISTS EXPLAIN \
    FALSE FILTER FLOAT FOR FROM FULL FUNCTIONS GROUP HAVING HOP HOUR IN INNER INSERT INT INTERSECT INTERVAL INTO IS \
    JOIN KEY LEFT LIKE LIMIT MAP METADATA MINUTE NOT NULL ON OR ORDER OUTER OVER OVERWRITE PARTITION PARTITIONED \
    PRECEDING PRIMARY RANGE RESET RIGHT ROW ROWS SECOND SELECT SESSION SET SHOW SLIDE_BY STATEMENT STRING \
    SYSTEM_TIME TABLE TABLES TEMPORARY THEN TIME TIMESTAMP TIMESTAMP_LTZ TRUE TUMBLE TUMBLE_BY UNBOUNDED UNION \
    UNNEST USING VALUES VIEW VIEWS WATERMARK WHEN WHERE WITH";
/// The keywords that the name of a table follows.
const KEYWORDS_BEFORE_TABLE: [&str; 6] = ["FROM", "JOIN", "TABLE", "INTO", "OVERWRITE", "DESCRIBE"];
const WINDOW_FUNCTIONS: [&str; 6] = ["TUMBLE", "HOP", "CUMULATE", "SESSION", "TUMBLE_BY", "SLIDE_BY"];
/// The columns that [`WINDOW_FUNCTIONS`] add.
const WINDOW_COLUMNS: [&str; 4] = ["window_start", "window_end", "window_time", "window_id"];

/// The line editor's helper. It completes names from a snapshot of the session.
pub struct SqlEditorHelper<'a> {
    session: SqlSession,
    arguments: &'a SessionArgs,
}

/// The word that ends at the cursor.
struct PartialWord<'a> {
    /// The text before the word, and before the backtick that opens it if there is one.
    before: &'a str,
    typed: &'a str,
    /// Whether the word follows an opening backtick.
    is_quoted: bool,
}

impl<'a> PartialWord<'a> {
    fn at(text: &'a str, cursor: usize) -> Self {
        let before = text[..cursor].trim_end_matches(is_name_char);
        let typed = &text[before.len()..cursor];
        let is_quoted = before.ends_with('`') && before.matches('`').count() % 2 == 1;
        let before = if is_quoted { &before[..before.len() - 1] } else { before };
        Self { before, typed, is_quoted }
    }

    /// Whether the word follows a table's name and a dot.
    fn is_qualified(&self) -> bool {
        self.before.ends_with('.')
    }

    fn starts_with_capital(&self) -> bool {
        self.typed.starts_with(char::is_uppercase)
    }

    /// Whether `candidate` goes on from the word, in any letter case, and is safe to print.
    fn can_become(&self, candidate: &str) -> bool {
        candidate.to_lowercase().starts_with(&self.typed.to_lowercase()) && sanitize(candidate) == candidate
    }

    /// `name` as SQL must spell it here: in backticks if it needs them, or if the word has opened them.
    fn spell(&self, name: String) -> String {
        if self.is_quoted || name.starts_with(char::is_numeric) || !name.chars().all(is_name_char) {
            format!("`{}`", name.replace('`', "``"))
        } else {
            name
        }
    }
}

fn is_name_char(c: char) -> bool {
    c.is_alphanumeric() || c == '_'
}

fn last_word(text: &str) -> &str {
    text.split_whitespace().next_back().unwrap_or_default()
}

/// Whether `text` has `name` as a word in any letter case, or exactly in backticks.
fn mentions(text: &str, name: &str) -> bool {
    text.split(|c| !is_name_char(c)).any(|word| word.eq_ignore_ascii_case(name))
        || text.contains(&format!("`{name}`"))
}

/// The strings in `text` that follow `FROM` or `JOIN`.
fn quoted_paths(text: &str) -> Vec<&str> {
    let mut paths = Vec::new();
    let mut pieces = text.split('\'');
    while let Some(outside_quotes) = pieces.next()
        && let Some(inside_quotes) = pieces.next()
    {
        let keyword = last_word(outside_quotes);
        if keyword.eq_ignore_ascii_case("FROM") || keyword.eq_ignore_ascii_case("JOIN") {
            paths.push(inside_quotes);
        }
    }
    paths
}

impl<'a> SqlEditorHelper<'a> {
    pub fn new(session: SqlSession, arguments: &'a SessionArgs) -> Self {
        Self { session, arguments }
    }

    /// What `word`, which is in `text`, may become. Keywords are offered only if no name fits, or if the word
    /// starts with a capital.
    fn completions(&self, text: &str, word: &PartialWord) -> Vec<String> {
        let names = self.names_for_position(text, word).into_iter().filter(|name| word.can_become(name));
        let mut completions: Vec<String> = names.map(|name| word.spell(name)).collect();
        let may_be_keyword = !word.is_quoted && !word.is_qualified() && !word.typed.is_empty();
        if may_be_keyword && (completions.is_empty() || word.starts_with_capital()) {
            let keywords = self.keyword_completions(word);
            if !keywords.is_empty() {
                // A user who types capitals means a keyword, unless a name has those very capitals.
                completions.retain(|name| name.starts_with(word.typed));
                completions.extend(keywords);
            }
        }
        completions
    }

    /// The names of the tables and columns that can stand where `word` does.
    fn names_for_position(&self, text: &str, word: &PartialWord) -> BTreeSet<String> {
        let mut names = BTreeSet::new();
        if word.before.trim().is_empty() {
            return names;
        }
        let previous_word = last_word(word.before).rsplit('(').next().unwrap_or_default().to_uppercase();
        if !KEYWORDS_BEFORE_TABLE.contains(&previous_word.as_str()) {
            names.extend(self.columns_in_reach(text));
        }
        if !word.is_qualified() {
            names.extend(self.session.table_names());
        }
        names
    }

    /// The keywords that `word` can become, or if there are none the functions, in the word's letter case.
    fn keyword_completions(&self, word: &PartialWord) -> BTreeSet<String> {
        let complete = |candidate: &str| {
            let cased =
                if word.starts_with_capital() { candidate.to_uppercase() } else { candidate.to_lowercase() };
            if word.can_become(&cased) { Some(cased) } else { None }
        };
        let keywords: BTreeSet<String> = KEYWORDS.split(' ').filter_map(complete).collect();
        if !keywords.is_empty() {
            return keywords;
        }
        self.session.function_names().iter().filter_map(|name| complete(name)).collect()
    }

    /// The columns of the tables and files that `text` names, or until it names one those of all tables.
    fn columns_in_reach(&self, text: &str) -> Vec<String> {
        let mut columns: Vec<String> =
            quoted_paths(text).into_iter().flat_map(|path| self.file_columns(path)).collect();
        let mut tables = self.session.table_names();
        if !columns.is_empty() || tables.iter().any(|table| mentions(text, table)) {
            tables.retain(|table| mentions(text, table));
        }
        for table in &tables {
            columns.extend(self.session.column_names(table).unwrap_or_default());
        }
        if WINDOW_FUNCTIONS.iter().any(|function| mentions(text, function)) {
            columns.extend(WINDOW_COLUMNS.map(String::from));
        }
        columns
    }

    /// The columns that are inferred from the files at `path`. None if that fails.
    fn file_columns(&self, path: &str) -> Vec<String> {
        let script = self.arguments.new_script("", &format!("SELECT * FROM '{path}'"));
        match script.and_then(|script| self.session.plan_query(&script)) {
            Ok(plan) => plan.schema().fields().iter().map(|field| field.name().clone()).collect(),
            Err(_) => Vec::new(),
        }
    }
}

impl Completer for SqlEditorHelper<'_> {
    type Candidate = Pair;

    fn complete(&self, text: &str, cursor: usize, _: &Context) -> rustyline::Result<(usize, Vec<Pair>)> {
        let is_in_string = text[..cursor].matches('\'').count() % 2 == 1;
        if is_in_string {
            return FilenameCompleter::new().complete_path(text, cursor);
        }
        let word = PartialWord::at(text, cursor);
        let to_pair = |completion: String| Pair { display: completion.clone(), replacement: completion };
        Ok((word.before.len(), self.completions(text, &word).into_iter().map(to_pair).collect()))
    }
}

impl Validator for SqlEditorHelper<'_> {
    fn validate(&self, context: &mut ValidationContext) -> rustyline::Result<ValidationResult> {
        Ok(match ShellInput::classify(context.input(), self.arguments) {
            ShellInput::Incomplete => ValidationResult::Incomplete,
            _ => ValidationResult::Valid(None),
        })
    }
}

impl Hinter for SqlEditorHelper<'_> {
    type Hint = String;
}

impl Highlighter for SqlEditorHelper<'_> {}

impl Helper for SqlEditorHelper<'_> {}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::runtime::JobHandle;
    use crate::settings::Settings;

    #[test]
    fn a_word_is_completed_according_to_its_position() {
        let arguments = SessionArgs::default();
        let mut session = arguments.new_session(Settings::default()).unwrap();
        let views = "CREATE VIEW flights AS SELECT 1 AS origin, 2 AS flown, 3 AS `air time`;
                     CREATE VIEW weather AS SELECT 1 AS observed";
        session.run(&arguments.new_script("", views).unwrap(), &JobHandle::default()).unwrap();
        let helper = SqlEditorHelper::new(session, &arguments);
        for (text_with_cursor, expected) in [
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
            let text = text_with_cursor.replace('|', "");
            let word = PartialWord::at(&text, text_with_cursor.find('|').unwrap());
            assert_eq!(helper.completions(&text, &word).join(" "), expected, "{text_with_cursor}");
        }
    }
}
