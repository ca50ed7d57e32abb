//! Support for tests that run the `sakia` binary, each in a temporary folder of its own.

use std::path::{Path, PathBuf};
use std::process::{Child, Command, Output, Stdio};

use serde_json::Value;
use tempfile::TempDir;

/// A working directory that is removed when the test ends.
pub struct TestFolder(TempDir);

impl TestFolder {
    pub fn new() -> Self {
        Self(TempDir::with_prefix("sakia-test").unwrap())
    }

    /// The absolute path of the file or folder `name` inside this one.
    pub fn path(&self, name: &str) -> PathBuf {
        self.0.path().join(name)
    }

    /// Writes the file `name`, and creates any folders above it.
    pub fn write(&self, name: &str, bytes: impl AsRef<[u8]>) -> &Self {
        let path = self.path(name);
        std::fs::create_dir_all(path.parent().unwrap()).unwrap();
        std::fs::write(path, bytes).unwrap();
        self
    }

    /// Reads the file `name` as one JSON value.
    pub fn read_json(&self, name: &str) -> Value {
        serde_json::from_slice(&std::fs::read(self.path(name)).unwrap()).unwrap()
    }

    /// Copies the checkpoint fixture `name`, of format version 1, to the folder `state`. If the fixture is
    /// missing and `SAKIA_TEST_WRITE_CHECKPOINTS` is set, `create` first writes it at the path that it is given.
    pub fn copy_checkpoint_fixture(&self, name: &str, create: impl FnOnce(&Path)) {
        let fixture = Path::new(env!("CARGO_MANIFEST_DIR")).join("testdata/checkpoints/1").join(name);
        if std::env::var_os("SAKIA_TEST_WRITE_CHECKPOINTS").is_some() && !fixture.exists() {
            create(&fixture);
        }
        for file in std::fs::read_dir(fixture.join("job-1")).unwrap().map(Result::unwrap) {
            let bytes = std::fs::read(file.path()).unwrap();
            self.write(&format!("state/job-1/{}", file.file_name().display()), bytes);
        }
    }

    /// The command `sakia ARGS`, to be run in this folder with an empty standard input.
    pub fn command(&self, args: &[&str]) -> Command {
        let mut command = Command::new(env!("CARGO_BIN_EXE_sakia"));
        command.args(args).current_dir(self.0.path()).stdin(Stdio::null());
        command
    }

    /// Runs `sakia ARGS` to its end.
    pub fn sakia(&self, args: &[&str]) -> RunOutput {
        self.command(args).output().unwrap().into()
    }

    /// Runs `sakia run -e SQL ARGS` to its end.
    pub fn run(&self, sql: &str, args: &[&str]) -> RunOutput {
        self.sakia(&[&["run", "-e", sql], args].concat())
    }
}

/// Sends `child` the signal of this name, such as `TERM`.
pub fn signal(child: &Child, name: &str) {
    let kill = format!("kill -{name} {}", child.id());
    assert!(Command::new("sh").args(["-c", &kill]).status().unwrap().success());
}

/// What a finished `sakia` process printed, and how it exited.
#[derive(Debug)]
pub struct RunOutput {
    /// The exit status, or `None` if a signal killed the process.
    pub status: Option<i32>,
    pub stdout: String,
    pub stderr: String,
}

impl From<Output> for RunOutput {
    fn from(output: Output) -> Self {
        let text = |bytes| String::from_utf8(bytes).unwrap();
        Self { status: output.status.code(), stdout: text(output.stdout), stderr: text(output.stderr) }
    }
}

impl RunOutput {
    /// Asserts that the run succeeded, and returns the lines of its standard output, sorted.
    #[track_caller]
    pub fn sorted_lines(&self) -> Vec<&str> {
        assert_eq!(self.status, Some(0), "{}", self.stderr);
        let mut lines: Vec<&str> = self.stdout.lines().collect();
        lines.sort_unstable();
        lines
    }

    /// Asserts that the run succeeded, and parses the sorted lines of its standard output as JSON.
    #[track_caller]
    pub fn sorted_rows(&self) -> Vec<Value> {
        self.sorted_lines().into_iter().map(|line| serde_json::from_str(line).unwrap()).collect()
    }

    /// Asserts the exit status, and that the standard error contains each of `words`.
    #[track_caller]
    pub fn assert_exit(&self, status: i32, words: &[&str]) {
        assert_eq!(self.status, Some(status), "{}", self.stderr);
        for word in words {
            assert!(self.stderr.contains(word), "{word:?} is not in: {}", self.stderr);
        }
    }
}
