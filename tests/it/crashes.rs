//! The binary as it is killed, stopped, taken over and resumed.
#![cfg(unix)]

mod edits;
mod kills;
mod live_input;
mod plan_versions;
mod refusals;
mod stops;
#[cfg(feature = "cluster")]
mod workers;

use std::collections::BTreeMap;
use std::io::{BufRead, BufReader, Lines, Read};
use std::path::Path;
use std::process::{Child, Command, Stdio};
use std::time::{Duration, Instant, SystemTime};

use crate::command::{Folder, Ran};

/// Sums for each ten seconds of a watched folder, in JSON files.
const SUMS: &str = "
    CREATE TABLE readings (ts TIMESTAMP(3), v INT, WATERMARK FOR ts AS ts)
    WITH ('path' = 'in', 'format' = 'csv', 'source.monitor-interval' = '20ms');
    CREATE TABLE sums WITH ('path' = 'out', 'format' = 'json');
    INSERT INTO sums SELECT SUM(v) AS total FROM readings GROUP BY TUMBLE(ts, INTERVAL '10' SECOND);";

const ONCE: &[&str] = &["--checkpoint", "state", "--once"];

/// A process that is killed when its test ends, however that is.
struct Running(Child);

impl Running {
    fn start(mut command: Command) -> Self {
        Self(command.stdout(Stdio::piped()).stderr(Stdio::piped()).spawn().unwrap())
    }

    fn signal(&self, name: &str) {
        crate::command::signal(&self.0, name);
    }

    fn printed(&mut self) -> Lines<impl BufRead + use<>> {
        BufReader::new(self.0.stdout.take().unwrap()).lines()
    }

    /// Waits until `condition` holds, which must be before the process ends.
    #[track_caller]
    fn until(&mut self, mut condition: impl FnMut() -> bool) {
        let deadline = Instant::now() + Duration::from_secs(60);
        while !condition() {
            assert!(self.0.try_wait().unwrap().is_none(), "it has ended: {:?}", self.wait());
            assert!(Instant::now() < deadline, "it never happened");
            std::thread::sleep(Duration::from_millis(3));
        }
    }

    fn wait(&mut self) -> Ran {
        let (mut stdout, mut stderr) = (String::new(), String::new());
        self.0.stdout.iter_mut().for_each(|pipe| drop(pipe.read_to_string(&mut stdout)));
        self.0.stderr.iter_mut().for_each(|pipe| drop(pipe.read_to_string(&mut stderr)));
        Ran { status: self.0.wait().unwrap().code(), stdout, stderr }
    }
}

impl Drop for Running {
    fn drop(&mut self) {
        let _ = self.0.kill().and_then(|()| self.0.wait());
    }
}

/// Adds a file of `readings`, each as its second and its value. It is old enough to be taken at once.
fn arrive(folder: &Folder, name: &str, readings: &[(u32, i32)]) {
    let line = |(second, value): &(u32, i32)| format!("2024-01-01 00:00:{second:02},{value}\n");
    folder.write("in/.next", readings.iter().map(line).collect::<String>());
    let file = std::fs::File::open(folder.path("in/.next")).unwrap();
    file.set_modified(SystemTime::now() - Duration::from_secs(60)).unwrap();
    std::fs::rename(folder.path("in/.next"), folder.path("in").join(name)).unwrap();
}

/// Every file and folder below `root`, a file with its bytes. What vanishes meanwhile is left out.
fn tree(root: &Path) -> BTreeMap<String, Vec<u8>> {
    let pattern = format!("{}/**/*", glob::Pattern::escape(root.to_str().unwrap()));
    let entry = |path: std::path::PathBuf| {
        let bytes = if path.is_dir() { Vec::new() } else { std::fs::read(&path).ok()? };
        Some((path.strip_prefix(root).ok()?.to_str()?.to_owned(), bytes))
    };
    glob::glob(&pattern).unwrap().flatten().filter_map(entry).collect()
}

/// The published results of [`SUMS`], sorted.
fn sums(folder: &Folder) -> Vec<i64> {
    let mut totals = Vec::new();
    for (_, bytes) in tree(&folder.path("out")).iter().filter(|(name, _)| name.starts_with("part-")) {
        let rows = serde_json::Deserializer::from_slice(bytes).into_iter::<serde_json::Value>();
        totals.extend(rows.map(|row| row.unwrap()["total"].as_i64().unwrap()));
    }
    totals.sort_unstable();
    totals
}

fn has_staging(folder: &Folder) -> bool {
    tree(&folder.path("out")).keys().any(|name| name.starts_with('_'))
}

fn has_staged_rows(folder: &Folder) -> bool {
    tree(&folder.path("out")).keys().any(|name| name.ends_with(".staged"))
}
