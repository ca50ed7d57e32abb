//! Files of a watched folder that are replaced, touched or renamed after they were read.

use std::path::PathBuf;

use arrow::array::{StringViewArray, UInt64Array};

use super::*;

/// A watched table that is read by one `once` run after another.
struct Watched {
    table: Table,
    resume: Option<ResumePoint>,
}

impl Watched {
    fn new() -> Self {
        let mut table = Table::new(&[("format", "csv"), ("source.monitor-interval", "1ms")]);
        table.request.once = true;
        Self { table, resume: None }
    }

    fn path(&self, name: &str) -> PathBuf {
        self.table.folder.path().join(name)
    }

    fn rename(&self, old: &str, new: &str) {
        std::fs::rename(self.path(old), self.path(new)).unwrap();
    }

    /// Whether the file system records when a file was created, without which a rename cannot be seen.
    fn knows_identity(&self, name: &str) -> bool {
        version::Version::of_local(&self.path(name).metadata().unwrap()).identity != 0
    }

    /// Writes into the file, and sets its modification time back.
    fn rewrite_in_place(&self, name: &str, text: &str) {
        let before = self.path(name).metadata().unwrap();
        // The file system's clock is coarse.
        std::thread::sleep(Duration::from_millis(20));
        let mut file = std::fs::File::create(self.path(name)).unwrap();
        file.write_all(text.as_bytes()).unwrap();
        file.set_modified(before.modified().unwrap()).unwrap();
    }

    #[track_caller]
    fn assert_run(&mut self, expected_ids: &[i64], expected_reports: usize) {
        let mut reader = self.table.open(self.resume.take()).unwrap();
        let mut ids: Vec<i64> = Vec::new();
        let mut reports = 0;
        let mut supply = InputStatus::CaughtUp;
        while supply != InputStatus::Paused {
            let poll = poll(&mut *reader, 1000);
            supply = poll.status;
            for decoded in poll.splits.into_iter().map(|split| split.decode().unwrap()) {
                reports += decoded.bad_records.len();
                for chunk in decoded.chunks {
                    ids.extend(chunk.batch.column(0).as_primitive::<Int64Type>().values());
                }
            }
            std::thread::sleep(Duration::from_millis(1));
        }
        self.resume = Some(checkpoint(&mut *reader));
        assert_eq!(ids, expected_ids);
        assert_eq!(reports, expected_reports);
    }
}

#[test]
fn a_file_that_is_replaced_at_the_same_size_is_reported_once() {
    let mut watched = Watched::new();
    watched.table.write("a.csv", "1,\n");
    watched.assert_run(&[1], 0);
    watched.rewrite_in_place("a.csv", "2,\n");
    watched.assert_run(&[], 1);
    watched.table.write("a.csv", "3,\n");
    watched.assert_run(&[], 1);
    watched.assert_run(&[], 0);
    watched.rename("a.csv", "b.csv");
    watched.assert_run(&[3], 0);
}

#[test]
fn a_name_that_is_used_again_is_reported_even_for_equal_rows() {
    let mut watched = Watched::new();
    watched.table.write("a.csv", "1,\n");
    watched.assert_run(&[1], 0);
    std::fs::remove_file(watched.path("a.csv")).unwrap();
    watched.assert_run(&[], 0);
    std::thread::sleep(Duration::from_millis(20));
    watched.table.write("a.csv", "1,\n");
    watched.assert_run(&[], 1);
}

#[test]
fn an_object_that_is_replaced_at_the_same_size_is_reported() {
    let mut watched = Watched::new();
    let store = Arc::new(InMemory::new());
    watched.table.spec.stores.register("memory://bucket", store.clone());
    watched.table.spec.options.set("path", "memory://bucket/in");
    let put =
        |name: &str, text: &'static str| futures::executor::block_on(store.put(&name.into(), text.into()));
    put("in/a.csv", "1,\n").unwrap();
    put("in/b.csv._COPYING_", "5,\n").unwrap();
    watched.assert_run(&[1], 0);
    watched.assert_run(&[], 0);
    put("in/a.csv", "2,\n").unwrap();
    watched.assert_run(&[], 1);
}

#[test]
fn a_file_is_not_read_under_a_name_that_marks_it_as_in_progress() {
    let mut watched = Watched::new();
    for name in ["1.csv.tmp", "2.csv.PART", "3.csv.crdownload", "batch.tmp/4.csv", "k=a.tmp/5.csv"] {
        watched.table.write(name, if name.starts_with('k') { "5,\n" } else { "1,\n" });
    }
    watched.assert_run(&[5], 0);
    watched.rename("1.csv.tmp", "1.csv");
    watched.assert_run(&[1], 0);
    let glob = watched.path("*.PART").display().to_string();
    watched.table.spec.options.set("path", &glob);
    watched.assert_run(&[1], 0);
}

#[test]
fn a_file_that_is_touched_or_renamed_is_not_read_again() {
    let mut watched = Watched::new();
    watched.table.write("tmp7f3a.csv", "1,\n");
    watched.assert_run(&[1], 0);
    let knows_identity = watched.knows_identity("tmp7f3a.csv");
    watched.table.touch("tmp7f3a.csv");
    watched.assert_run(&[], usize::from(!knows_identity));
    watched.rename("tmp7f3a.csv", "1.csv");
    watched.assert_run(if knows_identity { &[] } else { &[1] }, 0);
}

#[test]
#[cfg(unix)]
fn each_link_to_a_file_is_read() {
    let mut watched = Watched::new();
    watched.table.write("_linked", "1,\n");
    watched.table.write("a.csv", "2,\n");
    std::os::unix::fs::symlink(watched.path("a.csv"), watched.path("b.csv")).unwrap();
    for name in ["c.csv", "d.csv"] {
        std::fs::hard_link(watched.path("_linked"), watched.path(name)).unwrap();
    }
    watched.assert_run(&[2, 2, 1, 1], 0);
}

#[test]
fn a_checkpoint_that_has_only_sizes_gains_the_versions_of_its_files() {
    let mut watched = Watched::new();
    watched.table.write("a.csv", "1,\n");
    let names: ArrayRef = Arc::new(StringViewArray::from(vec!["a.csv"]));
    let run = RecordBatch::try_from_iter([("name", names), ("size", Arc::new(UInt64Array::from(vec![3])))]);
    let position = serde_json::json!({"files_read": 1, "begun": {}});
    watched.resume = Some(ResumePoint { position, runs: vec![run.unwrap()] });
    watched.assert_run(&[], 0);
    watched.rewrite_in_place("a.csv", "2,\n");
    watched.assert_run(&[], 1);
}
