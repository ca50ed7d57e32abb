//! Runs the commands of `docs/tutorial.md`, and compares what they print with the output that the page shows.

use std::fs::File;
use std::path::Path;
use std::process::{Command, Stdio};

use tempfile::TempDir;

const TUTORIAL: &str = include_str!("../../docs/tutorial.md");

/// Makes the shell stop at a failed command, and kill any background job when it exits.
const SCRIPT_PROLOGUE: &str = "set -euo pipefail\ntrap 'kill -9 $(jobs -p) 2> /dev/null || true' EXIT\n";

/// The tutorial waits for a file in a loop, which would never end if the job hung.
const TIMEOUT_SECONDS: &str = "300";

/// The contents of the tutorial's code blocks in this language, one after another.
fn code_blocks(language: &str) -> String {
    let opening_line = format!("{language}\n");
    let blocks = TUTORIAL.split("```").skip(1).step_by(2);
    blocks.filter_map(|block| block.strip_prefix(&opening_line)).collect()
}

#[test]
fn the_tutorials_commands_print_what_it_shows() {
    let folder = TempDir::with_prefix("sakia-tutorial").unwrap();
    let binary_folder = Path::new(env!("CARGO_BIN_EXE_sakia")).parent().unwrap();
    let search_path = format!("{}:{}", binary_folder.display(), std::env::var("PATH").unwrap());
    let stderr_path = folder.path().join("stderr.txt");

    let output = Command::new("timeout")
        .args([TIMEOUT_SECONDS, "bash", "-c", &format!("{SCRIPT_PROLOGUE}{}", code_blocks("sh"))])
        .current_dir(folder.path())
        .env("PATH", search_path)
        .stdin(Stdio::null())
        .stderr(File::create(&stderr_path).unwrap())
        .output()
        .unwrap();

    let stderr = std::fs::read_to_string(stderr_path).unwrap();
    assert!(output.status.success(), "{}: {stderr}", output.status);
    let expected = code_blocks("csv");
    assert!(!expected.is_empty());
    assert_eq!(String::from_utf8(output.stdout).unwrap(), expected, "{stderr}");
}
