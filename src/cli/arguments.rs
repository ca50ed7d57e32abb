//! The commands and their options, and the script and session that those describe.

use std::collections::BTreeMap;
use std::fs::File;
use std::io::{IsTerminal, Read};
use std::path::{Path, PathBuf};

use clap::{Args, Parser, Subcommand, ValueEnum};

use super::graph::Notation;
use super::page::Page;
use crate::cluster::{self, BuildInfo};
use crate::connector::PrintStyle;
use crate::settings::Settings;
use crate::sql::{SCRIPT_BYTES, Script, SqlSession};
use crate::{Error, Result};

const EXAMPLES: &str = "\
Examples:
  sakia run -e \"SELECT origin, COUNT(*) FROM 'flights.parquet' GROUP BY origin\"
  sakia run job.sql --var DAY=2024-01-31 --report totals.json
  sakia run job.sql --checkpoint s3://bucket/checkpoints      stop and resume at will
  sakia run job.sql --checkpoint checkpoints --once           take what is new, as from cron
  sakia run job.sql --ui 8080                                 watch it at http://localhost:8080
  sakia run job.sql --workers one:7070,two:7070               run it on two `sakia worker`s
  sakia explain job.sql --graph dot | dot -Tsvg > job.svg
  sakia shell

Exit status: 0 done or stopped cleanly, 1 the job failed, 2 the command or script is wrong.";

/// Runs Flink SQL over files and streams, in columnar micro-batches.
#[derive(Parser)]
#[command(name = "sakia", version, after_help = EXAMPLES)]
pub struct Arguments {
    #[command(subcommand)]
    pub command: Command,
}

#[derive(Subcommand)]
pub enum Command {
    /// Run a script
    #[command(after_help = EXAMPLES)]
    Run(Run),
    /// Check a script and print its stages, exchanges and state
    #[command(after_help = EXAMPLES)]
    Explain {
        #[command(flatten)]
        job: Job,
        /// Print the source of a diagram instead
        #[arg(long, value_name = "NOTATION")]
        graph: Option<Notation>,
    },
    /// Type statements and watch results arrive
    Shell(Shell),
    /// Serve as one machine of a cluster
    #[cfg(feature = "cluster")]
    Worker(cluster::ListenOptions),
    /// Print the positions, watermarks and state sizes of a checkpoint
    Inspect {
        /// The folder or URL that was given to --checkpoint
        checkpoint: String,
    },
    /// Print the completions for a shell
    #[command(after_help = "Example:\n  source <(sakia completions bash)")]
    Completions { shell: clap_complete::Shell },
}

#[derive(Args)]
pub struct Run {
    #[command(flatten)]
    pub job: Job,
    /// Write the run's totals there as JSON, also when it fails
    #[arg(long, value_name = "FILE")]
    pub report: Option<PathBuf>,
    #[command(flatten)]
    pub serving: Serving,
}

#[derive(Args)]
pub struct Shell {
    #[command(flatten)]
    pub setup: Setup,
    #[command(flatten)]
    pub serving: Serving,
}

#[derive(Args)]
pub struct Serving {
    /// Serve the job's page, /metrics and /healthz there. A bare port means loopback
    #[arg(long, value_name = "ADDR")]
    ui: Option<String>,
}

impl Serving {
    pub fn page(&self, title: &str) -> Result<Option<Page>> {
        self.ui.as_deref().map(|address| Page::serve(address, title)).transpose()
    }
}

#[derive(Args)]
pub struct Job {
    /// The script, or - to read it from the standard input
    #[arg(value_name = "JOB.sql", required_unless_present = "sql", conflicts_with = "sql")]
    file: Option<PathBuf>,
    /// The script as text
    #[arg(short = 'e', long = "execute", value_name = "SQL", allow_hyphen_values = true)]
    sql: Option<String>,
    #[command(flatten)]
    pub setup: Setup,
}

/// The options that shape a session.
#[derive(Args, Default)]
pub struct Setup {
    /// Partitions for each stage [default: the number of cores]
    #[arg(short, long, value_name = "N")]
    parallelism: Option<String>,
    /// Any setting. It wins over the script's SET
    #[arg(long = "set", value_name = "KEY=VALUE", value_parser = pair)]
    settings: Vec<(String, String)>,
    /// Fill ${NAME} in the script. Inside quotes the value stays text
    #[arg(long = "var", value_name = "NAME=VALUE", value_parser = pair)]
    variables: Vec<(String, String)>,
    /// How a bare SELECT prints [default: table on a terminal, else json]
    #[arg(long)]
    pub format: Option<Format>,
    /// Keep each late, unreadable or evicted row there as a JSON line
    #[arg(long, value_name = "URL")]
    pub rejects: Option<String>,
    /// Checkpoint there, and resume from there if it holds a checkpoint
    #[arg(long, value_name = "URL")]
    checkpoint: Option<String>,
    /// Take what unbounded sources hold now, checkpoint, commit and exit
    #[arg(long)]
    once: bool,
    /// The budget for state and buffers, such as 512MB. State beyond it goes to disk
    #[arg(long, value_name = "SIZE")]
    memory_limit: Option<String>,
    /// Run the stages on these workers. Their cores are then the default parallelism
    #[arg(long, value_name = "URL,URL")]
    workers: Option<String>,
}

#[derive(Clone, Copy, ValueEnum)]
pub enum Format {
    Table,
    Json,
    Csv,
}

fn pair(text: &str) -> Result<(String, String), &'static str> {
    let (name, value) = text.split_once('=').ok_or("it has no =")?;
    Ok((name.trim().to_owned(), value.to_owned()))
}

impl Setup {
    pub fn style(&self) -> PrintStyle {
        match self.format {
            Some(Format::Table) => PrintStyle::Table,
            Some(Format::Csv) => PrintStyle::Csv,
            None if std::io::stdout().is_terminal() => PrintStyle::Table,
            Some(Format::Json) | None => PrintStyle::Json,
        }
    }

    pub fn variables(&self) -> BTreeMap<String, String> {
        self.variables.iter().cloned().collect()
    }

    pub fn session(&self) -> Result<SqlSession> {
        let mut settings = Settings { rejects: self.rejects.clone(), once: self.once, ..Settings::default() };
        let Some(workers) = &self.workers else { return self.session_with(settings) };
        settings.workers =
            cluster::parse_worker_urls(workers.split(',')).map_err(|error| error.at("--workers"))?;
        let session = self.session_with(settings.clone())?;
        if self.parallelism.is_some() {
            return Ok(session);
        }
        settings.parallelism = cluster::total_worker_cores(session.settings(), &BuildInfo::for_sql())?;
        self.session_with(settings)
    }

    fn session_with(&self, defaults: Settings) -> Result<SqlSession> {
        let mut session = SqlSession::new(defaults, self.style());
        for (key, value) in &self.settings {
            session.force(key, value).map_err(|error| error.at("--set"))?;
        }
        for (option, key, value) in [
            ("--parallelism", "parallelism.default", &self.parallelism),
            ("--checkpoint", "execution.checkpointing.dir", &self.checkpoint),
            ("--memory-limit", "sakia.memory-limit", &self.memory_limit),
        ] {
            value.iter().try_for_each(|value| session.force(key, value)).map_err(|error| error.at(option))?;
        }
        Ok(session)
    }

    /// `text` with its variables filled in. `name` is what errors call it.
    pub fn script(&self, name: &str, text: &str) -> Result<Script> {
        Script::new(name, text, &self.variables())
    }
}

impl Job {
    /// What the page calls it.
    pub fn title(&self) -> String {
        self.file
            .as_deref()
            .and_then(Path::file_name)
            .map_or("query".into(), |name| name.to_string_lossy().into())
    }

    pub fn script(&self) -> Result<Script> {
        match &self.file {
            Some(path) => self.setup.script(&path.display().to_string(), &read(path)?),
            None => self.setup.script("-e", self.sql.as_deref().unwrap_or_default()),
        }
    }
}

/// Reads no more than it takes to know that a script is too large.
fn read(path: &Path) -> Result<String> {
    let wrong = |why: &dyn std::fmt::Display| {
        Error::invalid(format!("cannot read the script {}: {why}", path.display()))
    };
    let input: Box<dyn Read> = match path == Path::new("-") {
        true => Box::new(std::io::stdin()),
        false => Box::new(File::open(path).map_err(|error| wrong(&error))?),
    };
    let mut bytes = Vec::new();
    input.take(SCRIPT_BYTES as u64 + 1).read_to_end(&mut bytes).map_err(|error| wrong(&error))?;
    if bytes.len() > SCRIPT_BYTES {
        return Err(wrong(&format!("its size is above the limit of {SCRIPT_BYTES} bytes")));
    }
    // A byte order mark tells of UTF-16, in which some Windows tools save text.
    match encoding_rs::UTF_8.decode(&bytes) {
        (text, _, false) => Ok(text.into_owned()),
        (text, encoding, true) => {
            let line = text.split('\u{fffd}').next().unwrap_or_default().matches('\n').count() + 1;
            Err(wrong(&format!("line {line} is not valid {}", encoding.name())))
        }
    }
}
