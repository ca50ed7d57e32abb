//! `sakia shell`: runs statements as they are typed or piped in, all in one session.

mod completion;
mod history;
mod input;

use std::io::{BufRead, IsTerminal, Read, stdin};
use std::sync::Arc;
use std::time::{Duration, Instant};

use parking_lot::Mutex;
use rustyline::error::ReadlineError;
use rustyline::history::FileHistory;
use rustyline::{CompletionType, Config, Editor};

use self::completion::SqlEditorHelper;
use self::history::HistoryFile;
use self::input::ShellInput;
use super::arguments::{SessionArgs, ShellArgs};
use super::monitor::{RunMonitor, new_job_handle};
use super::page::JobPage;
use super::results::{self, LiveTable};
use super::signals::{self, StopSignal};
use super::summary::print_summary;
use super::terminal::print_message;
use crate::runtime::JobHandle;
use crate::settings::Settings;
use crate::sql::{MAX_SCRIPT_BYTES, SqlSession};
use crate::{Error, ErrorKind, Result};

const GREETING: &str =
    concat!("sakia ", env!("CARGO_PKG_VERSION"), ". End statements with a semicolon. Type help for more.");

const HELP: &str = "\
End a statement with a semicolon. It may take several lines.
  SELECT * FROM 'flights.csv' LIMIT 10;    read a file, a folder or a glob
  SHOW TABLES;  DESCRIBE t;  SHOW FUNCTIONS;  EXPLAIN SELECT …;  SET 'key' = 'value';
Tab completes names and paths, and Ctrl-R searches the history.
Ctrl-C stops a query or clears the line. Ctrl-D or quit leaves.";

const PROMPT: &str = "sakia> ";
const BOLD_PROMPT: &str = "\x1b[1msakia>\x1b[0m ";

const MAX_HISTORY_ENTRIES: usize = 1000;
/// A second Ctrl-C this soon after the first is taken for impatience, and does not end the shell.
const STOP_GRACE_PERIOD: Duration = Duration::from_secs(2);

/// Runs the shell until its input ends. Its options are applied on top of `defaults`.
pub fn run(arguments: &ShellArgs, defaults: Settings) -> Result<()> {
    let is_interactive = stdin().is_terminal();
    let live_table = LiveTable::default();
    let session = results::new_session(&arguments.session, defaults, Some(&live_table))?;
    let page = arguments.page.serve("shell")?;
    let interruption = Arc::new(Mutex::new(InterruptionState::default()));
    let shared = interruption.clone();
    signals::on_signal(move |signal| shared.lock().handle_signal(signal, is_interactive))?;
    let mut shell = SqlShell { arguments: &arguments.session, session, page, live_table, interruption };
    if is_interactive { shell.run_interactively() } else { shell.run_piped_input() }
}

/// What the shell shares with the thread that handles signals.
#[derive(Default)]
struct InterruptionState {
    /// The handle of the statements that are running, if any are.
    running: Option<JobHandle>,
    /// When a signal asked those statements to stop.
    stop_requested_at: Option<Instant>,
    /// Whether a signal has asked the shell itself to end.
    should_exit: bool,
}

impl InterruptionState {
    /// Ctrl-C in an interactive shell stops only the running statements. Any other signal also ends the shell.
    fn handle_signal(&mut self, signal: StopSignal, is_interactive: bool) {
        if signal != StopSignal::Interrupt || !is_interactive {
            self.should_exit = true;
        }
        match (&self.running, self.stop_requested_at) {
            (Some(handle), None) => {
                handle.stop();
                self.stop_requested_at = Some(Instant::now());
            }
            (Some(_), Some(requested_at))
                if requested_at.elapsed() < STOP_GRACE_PERIOD && !self.should_exit =>
            {
                print_message("stopping: if this hangs, Ctrl-C again ends the shell");
            }
            (None, _) if !self.should_exit => {}
            _ => signal.exit_process(),
        }
    }
}

/// A shell's session, and where its runs are shown.
struct SqlShell<'a> {
    arguments: &'a SessionArgs,
    session: SqlSession,
    page: Option<JobPage>,
    live_table: LiveTable,
    interruption: Arc<Mutex<InterruptionState>>,
}

impl SqlShell<'_> {
    /// The read-eval-print loop. An error in a statement is printed, and the loop goes on.
    fn run_interactively(&mut self) -> Result<()> {
        let config = Config::builder().max_history_size(MAX_HISTORY_ENTRIES).map_err(terminal_error)?;
        let config = config.completion_type(CompletionType::List).build();
        let mut editor =
            Editor::<SqlEditorHelper, FileHistory>::with_config(config.clone()).map_err(terminal_error)?;
        let mut history_file = HistoryFile::load(&mut editor);
        print_message(GREETING);
        while !self.should_exit() {
            editor.set_helper(Some(SqlEditorHelper::new(self.session.clone(), self.arguments)));
            let text = match editor.readline(&(PROMPT, BOLD_PROMPT)) {
                Ok(text) => text,
                Err(ReadlineError::Interrupted) => continue,
                Err(ReadlineError::Eof) => break,
                Err(error) => return Err(terminal_error(error)),
            };
            if text.trim().is_empty() {
                continue;
            }
            match ShellInput::classify(&text, self.arguments) {
                ShellInput::Quit => break,
                ShellInput::Help => print_message(HELP),
                ShellInput::Statements | ShellInput::Incomplete => {
                    editor.add_history_entry(&text).map_err(terminal_error)?;
                    history_file.append(&text, &config);
                    match self.execute(&text) {
                        Ok(()) => {}
                        Err(error) if error.kind() == ErrorKind::ClosedPipe => return Err(error),
                        Err(error) => print_message(&format!("error: {error}")),
                    }
                }
            }
        }
        Ok(())
    }

    /// Runs each statement from a pipe as it arrives. The first error ends the shell, since nobody is there to
    /// correct it.
    fn run_piped_input(&mut self) -> Result<()> {
        let mut text = String::new();
        loop {
            let line_start = text.len();
            let is_at_end = append_line_from_stdin(&mut text)? == 0;
            // A further line without a semicolon cannot complete the statement, so it is not parsed yet.
            if !is_at_end && line_start > 0 && !text[line_start..].contains(';') {
                continue;
            }
            match ShellInput::classify(&text, self.arguments) {
                ShellInput::Quit => return Ok(()),
                ShellInput::Help => print_message(HELP),
                ShellInput::Incomplete if !is_at_end => continue,
                ShellInput::Statements | ShellInput::Incomplete => self.execute(&text)?,
            }
            if is_at_end || self.should_exit() {
                return Ok(());
            }
            text.clear();
        }
    }

    /// Runs the statements in `text`, and prints their summary.
    fn execute(&mut self, text: &str) -> Result<()> {
        let script = self.arguments.new_script("input", text)?;
        let handle = new_job_handle();
        self.interruption.lock().running = Some(handle.clone());
        let monitor =
            RunMonitor { handle: &handle, page: self.page.as_ref(), live_table: Some(&self.live_table) };
        let outcome = monitor.monitor_during(|| self.session.run(&script, &handle));
        // The lock is held until the summary is printed, so that no signal ends the process before that.
        let mut interruption = self.interruption.lock();
        interruption.running = None;
        interruption.stop_requested_at = None;
        print_summary(&outcome, &handle, self.arguments.rejects.is_some());
        outcome
    }

    fn should_exit(&self) -> bool {
        self.interruption.lock().should_exit
    }
}

/// Appends a line to `text`, but lets it grow no more than one byte past the limit of a script. Returns the
/// number of bytes that were read.
fn append_line_from_stdin(text: &mut String) -> Result<usize> {
    let max_bytes = MAX_SCRIPT_BYTES + 1 - text.len();
    stdin()
        .lock()
        .take(max_bytes as u64)
        .read_line(text)
        .map_err(|error| Error::invalid(format!("cannot read the standard input: {error}")))
}

fn terminal_error(error: ReadlineError) -> Error {
    Error::failed(format!("cannot use the terminal: {error}"))
}
