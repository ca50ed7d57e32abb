//! Jobs that began under the first release keep its plans. `testdata/checkpoints/1/plan-version-1` has their
//! scripts, their input so far, and the checkpoints that the release's binary wrote.

use xxhash_rust::xxh3::xxh3_64;

use super::*;

/// The folder in which the kept checkpoints were written. Their manifests name the table by its absolute path.
const ORIGINAL_FOLDER: &str = "/tmp/sakia-kept";

const SECOND_FILE: &str = "1,0,7,5\n";
const THIRD_FILE: &str = "2,3,40,1\n";

struct KeptJob {
    folder: Folder,
    script: String,
}

impl KeptJob {
    fn new(name: &str) -> Self {
        let kept =
            Path::new(env!("CARGO_MANIFEST_DIR")).join("testdata/checkpoints/1/plan-version-1").join(name);
        let read = |file: &str| std::fs::read_to_string(kept.join(file)).unwrap();
        let job = Self { folder: Folder::new(), script: read("job.sql") };
        job.folder
            .kept_checkpoint(&format!("plan-version-1/{name}"), |_| panic!("only the release can write it"));
        job.add_file("1", &read("input"));
        let folder = job.folder.path("").canonicalize().unwrap();
        job.edit_manifest(ORIGINAL_FOLDER, folder.to_str().unwrap());
        job
    }

    /// Adds a file to the table `t`. It is old enough to be taken at once.
    fn add_file(&self, name: &str, lines: &str) {
        let name = format!("t/{name}");
        let file = std::fs::File::open(self.folder.write(&name, lines).path(&name)).unwrap();
        file.set_modified(SystemTime::now() - Duration::from_secs(60)).unwrap();
    }

    /// Replaces a text in the latest manifest, and renews its checksum.
    fn edit_manifest(&self, old: &str, new: &str) {
        let files = tree(&self.folder.path("state/job-1"));
        let (name, bytes) = files.iter().rfind(|(name, _)| name.starts_with("manifest-")).unwrap();
        let (_, body) = std::str::from_utf8(bytes).unwrap().split_once('\n').unwrap();
        assert!(body.contains(old), "{old} is not in {body}");
        let body = body.replace(old, new);
        let manifest = format!("sakia-checkpoint 1 {:016x}\n{body}", xxh3_64(body.as_bytes()));
        self.folder.write(&format!("state/job-1/{name}"), manifest);
    }

    fn run(&self) -> Ran {
        self.folder.run(&self.script, ONCE)
    }
}

#[track_caller]
fn last_total(ran: &Ran) -> i64 {
    ran.fails(0, &[]);
    let row: serde_json::Value = serde_json::from_str(ran.stdout.lines().last().unwrap()).unwrap();
    row["total"].as_i64().unwrap()
}

#[test]
fn filters_arguments_and_join_keys_stay_where_the_release_put_them() {
    for (name, totals) in [("join-filter", [70, 230]), ("shared-argument", [16, 46]), ("join-keys", [47, 87])]
    {
        let job = KeptJob::new(name);
        job.add_file("2", SECOND_FILE);
        assert_eq!(last_total(&job.run()), totals[0], "{name}");
        job.add_file("3", THIRD_FILE);
        assert_eq!(last_total(&job.run()), totals[1], "{name}");
    }
}

#[test]
fn a_changelog_that_the_release_began_is_not_normalized() {
    let update = r#"{"op": "u", "before": {"id": 1, "v": 5}, "after": {"id": 1, "v": 6}}"#;
    let delete = r#"{"op": "d", "before": {"id": 2, "v": 7}}"#;
    let mut job = KeptJob::new("repeated-changes");
    job.add_file("2", update);
    let ran = job.run();
    assert_eq!(last_total(&ran), 13);
    ran.fails(0, &["has no effect on this job until it starts afresh"]);

    // The release did not ask for a key.
    job.script = job.script.replace(", PRIMARY KEY (id) NOT ENFORCED", "");
    job.add_file("3", delete);
    assert_eq!(last_total(&job.run()), 6);
}

#[test]
fn a_job_in_rust_keeps_its_plan_version() {
    let job = KeptJob::new("join-filter");
    job.add_file("2", SECOND_FILE);
    let table = job.folder.path("t").canonicalize().unwrap();
    let script = job.script.replace("'t'", &format!("'{}'", table.display())).replace(
        "SELECT",
        "CREATE TABLE stdout (total INT) WITH ('connector' = 'print'); INSERT INTO stdout SELECT",
    );
    let in_rust = sakia::Job::new().checkpoint(job.folder.path("state")).once();
    in_rust.execute_sql(&script).unwrap();
    assert_eq!(in_rust.run().unwrap().rows_read, 1);
    job.add_file("3", THIRD_FILE);
    assert_eq!(last_total(&job.run()), 230);
}

#[test]
#[cfg(feature = "cluster")]
fn workers_plan_with_the_version_of_the_checkpoint() {
    let workers = crate::workers::Workers::start(2);
    let job = KeptJob::new("join-filter");
    job.add_file("2", SECOND_FILE);
    let ran = job.folder.run(&job.script, &[ONCE, &[&workers.option()]].concat());
    assert_eq!(last_total(&ran), 70);
}

#[test]
fn a_job_that_starts_afresh_has_the_latest_version_and_a_newer_one_is_refused() {
    let job = KeptJob::new("shared-argument");
    std::fs::remove_dir_all(job.folder.path("state")).unwrap();
    assert_eq!(last_total(&job.run()), 15);
    // Only the filters keep this row from a division by zero.
    job.add_file("2", "3,0,1,0\n1,0,7,5\n");
    assert_eq!(last_total(&job.run()), 16);

    job.edit_manifest("\"plan_version\":2", "\"plan_version\":3");
    job.run().fails(1, &["plan version 3", "a newer sakia"]);
}

#[test]
fn a_file_url_that_the_release_took_for_a_relative_folder_is_refused() {
    let job = KeptJob::new("shared-argument");
    let url = format!("file:{}", job.folder.path("moved").display());
    let relative = job.folder.path(&url);
    std::fs::create_dir_all(relative.parent().unwrap()).unwrap();
    std::fs::rename(job.folder.path("state"), &relative).unwrap();
    job.add_file("2", SECOND_FILE);
    let run = || job.folder.run(&job.script, &["--checkpoint", &url, "--once"]);
    run().fails(2, &[&format!("move ./{url} to")]);

    std::fs::rename(&relative, job.folder.path("moved")).unwrap();
    let ran = run();
    assert_eq!(last_total(&ran), 16);
    ran.fails(0, &[" 1 row read"]);
}
