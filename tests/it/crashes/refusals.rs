//! Checkpoints that a run must refuse and leave untouched, and the changes to a script that it accepts.

use super::support::{ONCE, SUMS, add_readings, published_sums, read_tree};
use crate::command::TestFolder;

/// A folder with a checkpoint that has an open window, and with a new file that closes the window.
fn folder_with_checkpoint() -> TestFolder {
    let folder = TestFolder::new();
    add_readings(&folder, "1.csv", &[(1, 1), (11, 2)]);
    folder.run(SUMS, ONCE).assert_exit(0, &[]);
    add_readings(&folder, "2.csv", &[(12, 4), (21, 0)]);
    folder
}

/// Asserts that the run fails with this exit status and these words, and changes no file.
#[track_caller]
fn assert_refused(folder: &TestFolder, sql: &str, status: i32, words: &[&str]) {
    let before = read_tree(&folder.path(""));
    folder.run(sql, ONCE).assert_exit(status, words);
    assert_eq!(read_tree(&folder.path("")), before);
}

#[test]
fn a_damaged_or_newer_checkpoint_is_refused_and_left_as_it_is() {
    /// Returns the damaged bytes of a file, or `None` to remove it.
    type Damage = fn(&[u8]) -> Option<Vec<u8>>;
    let flip_a_byte: Damage = |bytes| {
        let mut damaged = bytes.to_vec();
        damaged[bytes.len() - 9] ^= 0xff;
        Some(damaged)
    };
    let cases: [(&str, Damage, &str); 7] = [
        ("manifest", flip_a_byte, "checksum does not match"),
        ("manifest", |_| Some(Vec::new()), "is damaged"),
        ("manifest", |bytes| Some([b"sakia-checkpoint 9", &bytes[18..]].concat()), "newer"),
        ("manifest", |_| None, "is missing"),
        ("runs", flip_a_byte, "checksum"),
        ("runs", |bytes| Some(bytes[..bytes.len() / 2].to_vec()), "cut short"),
        ("runs", |_| None, "is missing"),
    ];
    let folder = folder_with_checkpoint();
    let files = read_tree(&folder.path("state/job-1"));
    for (kind, damage, cause) in cases {
        let (name, bytes) = files.iter().find(|(name, _)| name.starts_with(kind)).unwrap();
        let path = folder.path("state/job-1").join(name);
        match damage(bytes) {
            Some(damaged) => std::fs::write(&path, damaged).unwrap(),
            None => std::fs::remove_file(&path).unwrap(),
        }
        assert_refused(&folder, SUMS, 1, &[kind, cause]);
        std::fs::write(path, bytes).unwrap();
    }
    folder.run(SUMS, ONCE).assert_exit(0, &[]);
    assert_eq!(published_sums(&folder), [1, 6]);
}

#[test]
fn a_script_that_does_not_fit_the_state_is_refused_by_its_step() {
    let folder = folder_with_checkpoint();
    for (old, new, step) in [
        ("'10' SECOND", "'20' SECOND", "aggregate 1"),
        ("SUM(v)", "MAX(v)", "aggregate 1"),
        ("v INT", "v DOUBLE", "aggregate 1"),
        ("'in'", "'elsewhere'", "source readings"),
        ("'out'", "'elsewhere'", "sink sums"),
        ("readings", "renamed", "source readings"),
    ] {
        assert_refused(&folder, &SUMS.replace(old, new), 2, &["does not fit", step]);
    }
}

#[test]
fn filters_and_results_may_change_and_new_steps_are_named() {
    let folder = folder_with_checkpoint();
    let (tables, insert) = SUMS.split_at(SUMS.find("INSERT").unwrap());
    let insert = insert.replace("SUM(v)", "10 * SUM(v)").replace("GROUP", "WHERE v <> 4 GROUP");
    let sql = format!(
        "{tables} CREATE TABLE shown (v INT) WITH ('connector' = 'print');
         EXECUTE STATEMENT SET BEGIN {insert} INSERT INTO shown SELECT v FROM readings; END"
    );
    let output = folder.run(&sql, &[ONCE, &["--rejects", "rejects"]].concat());
    output.assert_exit(0, &["'sink shown', which starts afresh"]);
    assert_eq!(output.sorted_lines(), ["+I[0]", "+I[4]"]);
    assert_eq!(published_sums(&folder), [1, 20]);
    folder.run(&sql, ONCE).assert_exit(0, &["the last run kept its rejects"]);
}
