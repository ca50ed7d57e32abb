//! `sakia shell`: statements as they are typed, in one session.

mod editing;

use std::io::{BufRead, IsTerminal, stdin};
use std::path::PathBuf;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::time::{Duration, Instant};

use rustyline::error::ReadlineError;
use rustyline::history::{FileHistory, History};
use rustyline::{CompletionType, Config, Editor};

use self::editing::{Editing, Entry};
use super::arguments::{self, Setup};
use super::page::Page;
use super::results::{self, LiveTable};
use super::screen::say;
use super::watch::Watch;
use super::{control, signals, summary};
use crate::runtime::JobHandle;
use crate::sql::{self, SqlSession};
use crate::{Error, ErrorKind, Result};

const HELP: &str = "\
End a statement with a semicolon. It may take several lines.
  SELECT * FROM 'flights.csv' LIMIT 10;    read a file, a folder or a glob
  SHOW TABLES;  DESCRIBE t;  SHOW FUNCTIONS;  EXPLAIN SELECT …;  SET 'key' = 'value';
Tab completes names and paths, and Ctrl-R searches the history.
Ctrl-C stops a query or clears the line. Ctrl-D or quit leaves.";

const HISTORY_ENTRIES: usize = 1000;
/// A second Ctrl-C sooner than this is impatience, and no wish to lose the session.
const GRACE: Duration = Duration::from_secs(2);

struct Shell<'a> {
    setup: &'a Setup,
    session: SqlSession,
    page: Option<Page>,
    table: LiveTable,
    running: Arc<Mutex<Running>>,
}

#[derive(Default)]
struct Running {
    control: Option<JobHandle>,
    stopped: Option<Instant>,
    /// A signal has asked for the end of the shell too.
    leaves: bool,
}

fn locked(running: &Mutex<Running>) -> MutexGuard<'_, Running> {
    running.lock().unwrap_or_else(PoisonError::into_inner)
}

pub fn run(arguments: &arguments::Shell) -> Result<()> {
    let (setup, table, is_typed) = (&arguments.setup, LiveTable::default(), stdin().is_terminal());
    let session = results::session(setup, Some(&table))?;
    let page = arguments.serving.page("shell")?;
    let mut shell = Shell { setup, session, page, table, running: Arc::default() };
    let running = shell.running.clone();
    signals::watch(move |status| {
        let mut running = locked(&running);
        running.leaves |= status != signals::INTERRUPTED || !is_typed;
        match (running.control.clone(), running.stopped) {
            (Some(control), None) => {
                control.stop();
                running.stopped = Some(Instant::now());
            }
            (Some(_), Some(then)) if then.elapsed() < GRACE && !running.leaves => {
                say("stopping: if this hangs, Ctrl-C again ends the shell");
            }
            (None, _) if !running.leaves => {}
            _ => std::process::exit(status),
        }
    })?;
    if is_typed { shell.converse() } else { shell.read_through() }
}

impl Shell<'_> {
    fn converse(&mut self) -> Result<()> {
        let broken = |error: ReadlineError| Error::failed(format!("cannot use the terminal: {error}"));
        let config = Config::builder().max_history_size(HISTORY_ENTRIES).map_err(broken)?;
        let config = config.completion_type(CompletionType::List).build();
        let mut editor = Editor::<Editing, FileHistory>::with_config(config.clone()).map_err(broken)?;
        let mut history = history_file();
        if let Some(path) = history.as_ref().filter(|path| path.exists())
            && let Err(error) = editor.load_history(path)
        {
            say(&format!("warning: cannot read the history in {}: {error}", path.display()));
            history = None;
        }
        say(concat!(
            "sakia ",
            env!("CARGO_PKG_VERSION"),
            ". End statements with a semicolon. Type help for more."
        ));
        while !locked(&self.running).leaves {
            editor.set_helper(Some(Editing::new(self.session.clone(), self.setup)));
            let text = match editor.readline(&("sakia> ", "\x1b[1msakia>\x1b[0m ")) {
                Ok(text) => text,
                Err(ReadlineError::Interrupted) => continue,
                Err(ReadlineError::Eof) => break,
                Err(error) => return Err(broken(error)),
            };
            match Entry::of(&text, self.setup) {
                Entry::Quit => break,
                Entry::Help => say(HELP),
                _ if text.trim().is_empty() => {}
                Entry::Statements | Entry::Unfinished => {
                    editor.add_history_entry(&text).map_err(broken)?;
                    // The editor's own history keeps the secrets, and so is never saved.
                    let mut saved = FileHistory::with_config(&config);
                    if let Some(path) = &history
                        && let Err(error) = saved.add(&sql::masked(&text)).and_then(|_| saved.append(path))
                    {
                        say(&format!("warning: cannot save the history in {}: {error}", path.display()));
                        history = None;
                    }
                    match self.execute(&text) {
                        Err(error) if error.kind() == ErrorKind::ClosedPipe => return Err(error),
                        Err(error) => say(&format!("error: {error}")),
                        Ok(()) => {}
                    }
                }
            }
        }
        Ok(())
    }

    /// Runs each statement of a pipe as it arrives. With nobody there to mend it, an error is the end.
    fn read_through(&mut self) -> Result<()> {
        let mut text = String::new();
        loop {
            let (start, room) = (text.len(), (sql::SCRIPT_BYTES + 1 - text.len()) as u64);
            let read = std::io::Read::take(stdin().lock(), room).read_line(&mut text);
            let read =
                read.map_err(|error| Error::invalid(format!("cannot read the standard input: {error}")))?;
            if read > 0 && start > 0 && !text[start..].contains(';') {
                continue;
            }
            match Entry::of(&text, self.setup) {
                Entry::Quit => return Ok(()),
                Entry::Help => say(HELP),
                Entry::Unfinished if read > 0 => continue,
                Entry::Statements | Entry::Unfinished => self.execute(&text)?,
            }
            if read == 0 || locked(&self.running).leaves {
                return Ok(());
            }
            text.clear();
        }
    }

    fn execute(&mut self, text: &str) -> Result<()> {
        let (script, control) = (self.setup.script("input", text)?, control());
        locked(&self.running).control = Some(control.clone());
        let watch = Watch { control: &control, page: self.page.as_ref(), table: Some(&self.table) };
        let outcome = watch.during(|| self.session.run(&script, &control));
        let mut running = locked(&self.running);
        (running.control, running.stopped) = (None, None);
        summary::say_closing(&outcome, &control, self.setup.rejects.is_some());
        outcome
    }
}

fn history_file() -> Option<PathBuf> {
    match std::env::var_os("SAKIA_HISTORY") {
        Some(path) => (!path.is_empty()).then(|| path.into()),
        None => Some(std::env::home_dir()?.join(".sakia_history")),
    }
}
