//! Test support: worker processes on loopback, in a folder that is not their driver's.

use std::io::{BufRead, BufReader};
use std::process::{Child, Command, Stdio};

use crate::command::TestFolder;

/// Running `sakia worker` processes. They are killed when their test ends, however that is.
pub struct WorkerProcesses {
    children: Vec<Child>,
    pub urls: Vec<String>,
    _working_directory: TestFolder,
}

impl WorkerProcesses {
    pub fn start(count: usize) -> Self {
        Self::start_with(count, |_| {})
    }

    /// `adjust` may add arguments and environment variables to the command of each worker.
    pub fn start_with(count: usize, adjust: impl Fn(&mut Command)) -> Self {
        let mut workers =
            Self { children: Vec::new(), urls: Vec::new(), _working_directory: TestFolder::new() };
        for _ in 0..count {
            let mut command = workers._working_directory.command(&["worker", "--listen", "0"]);
            adjust(command.env_clear().stderr(Stdio::piped()));
            workers.children.push(command.spawn().unwrap());
        }
        // The first line that a worker logs ends with its URL.
        for child in &mut workers.children {
            let mut line = String::new();
            BufReader::new(child.stderr.as_mut().unwrap()).read_line(&mut line).unwrap();
            assert!(line.contains("://127.0.0.1:"), "{line}");
            workers.urls.push(line.split_whitespace().last().unwrap().to_owned());
        }
        workers
    }

    /// The `--workers` argument that runs a job on these workers.
    pub fn workers_argument(&self) -> String {
        format!("--workers={}", self.urls.join(","))
    }

    /// Sends the signal of this name, such as `KILL`, to the worker with this index.
    pub fn signal(&self, worker: usize, name: &str) {
        crate::command::signal(&self.children[worker], name);
    }
}

impl Drop for WorkerProcesses {
    fn drop(&mut self) {
        for child in &mut self.children {
            let _ = child.kill().and_then(|()| child.wait());
        }
    }
}
