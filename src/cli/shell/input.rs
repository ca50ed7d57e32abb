//! Decides what the text that has been typed at the shell's prompt is.

use crate::cli::arguments::SessionArgs;
use crate::sql::is_complete_input;

/// What the text at the prompt amounts to.
#[derive(Debug, PartialEq, Eq)]
pub enum ShellInput {
    Help,
    Quit,
    /// Any number of complete statements.
    Statements,
    /// A statement that goes on in the next line.
    Incomplete,
}

impl ShellInput {
    pub fn classify(text: &str, arguments: &SessionArgs) -> Self {
        match text.trim().trim_end_matches(';').to_lowercase().as_str() {
            "help" | "\\?" => Self::Help,
            "quit" | "exit" | "\\q" => Self::Quit,
            _ if is_complete_input(text, &arguments.variables()) => Self::Statements,
            _ => Self::Incomplete,
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn classify(text: &str) -> ShellInput {
        ShellInput::classify(text, &SessionArgs::default())
    }

    #[test]
    fn input_is_complete_at_a_semicolon_that_ends_a_statement() {
        let open_set = "BEGIN STATEMENT SET; INSERT INTO t SELECT CASE WHEN a THEN 1 END;";
        for text in [
            "SELECT 1",
            "SELECT ';",
            "SELECT 1 -- ;",
            "SELECT 1; /* ;",
            "SELECT `;",
            "SELECT '${X}'",
            open_set,
        ] {
            assert_eq!(classify(text), ShellInput::Incomplete, "{text}");
        }
        let closed_set = format!("{open_set} END;");
        for text in ["", "-- it's", "SELECT 'it''s'; -- one", "SELECT ?;", "SELECT '${X}';", &closed_set] {
            assert_eq!(classify(text), ShellInput::Statements, "{text}");
        }
        assert_eq!(classify(" QUIT; "), ShellInput::Quit);
    }
}
