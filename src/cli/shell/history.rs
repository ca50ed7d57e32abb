//! The file in which the shell keeps its history between sessions.

use std::path::PathBuf;

use rustyline::history::{FileHistory, History};
use rustyline::{Config, Editor, Helper};

use crate::cli::terminal::print_message;
use crate::sql::mask_secrets;

/// The history file. After an error it warns once, and is not used again.
pub struct HistoryFile {
    /// `None` if no history is saved.
    path: Option<PathBuf>,
}

impl HistoryFile {
    /// Loads the saved history, if there is any, into `editor`.
    pub fn load<H: Helper>(editor: &mut Editor<H, FileHistory>) -> Self {
        let path = history_path();
        if let Some(path) = &path
            && path.exists()
            && let Err(error) = editor.load_history(path)
        {
            print_message(&format!("warning: cannot read the history in {}: {error}", path.display()));
            return Self { path: None };
        }
        Self { path }
    }

    /// Appends `entry` with its secrets masked. The editor's own history keeps them, and so is never saved.
    pub fn append(&mut self, entry: &str, config: &Config) {
        let Some(path) = &self.path else { return };
        let mut addition = FileHistory::with_config(config);
        if let Err(error) = addition.add(&mask_secrets(entry)).and_then(|_| addition.append(path)) {
            print_message(&format!("warning: cannot save the history in {}: {error}", path.display()));
            self.path = None;
        }
    }
}

/// `$SAKIA_HISTORY`, or else `~/.sakia_history`. An empty variable turns the history file off.
fn history_path() -> Option<PathBuf> {
    match std::env::var_os("SAKIA_HISTORY") {
        Some(path) if path.is_empty() => None,
        Some(path) => Some(path.into()),
        None => Some(std::env::home_dir()?.join(".sakia_history")),
    }
}
