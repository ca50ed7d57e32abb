//! Adds one commit to a table's log exactly once, through rival commits and lost answers.
//!
//! Each try is conditional on the version of the table in which the commit's number was last seen to be absent. So of
//! all the tries of all attempts, at most one succeeds, even if a lost request arrives late.

use std::time::Duration;

use super::table_format::{CommitOutcome, TableCommit, TableLog};
use crate::{Error, Result};

/// A conflict means that another writer has made progress, so it is worth many tries.
const MAX_CONFLICTS: u32 = 100;
/// After this many requests without an answer the job fails, and resumes from its checkpoint.
const MAX_LOST_ANSWERS: u32 = 10;
/// The bounds of the backoff between two tries.
const FIRST_PAUSE: Duration = Duration::from_millis(if cfg!(test) { 0 } else { 20 });
const LONGEST_CONFLICT_PAUSE: Duration = Duration::from_millis(500);
const LONGEST_PAUSE: Duration = Duration::from_secs(5);

/// Why [`commit_once`] gave up.
pub struct CommitFailure {
    pub error: Error,
    /// Whether an answer was lost, so that the table may have the commit after all.
    pub may_have_committed: bool,
}

/// Commits to the table that `description` names, unless its log has this commit already.
pub fn commit_once(
    log: &mut dyn TableLog,
    commit: &TableCommit,
    description: &str,
) -> Result<(), CommitFailure> {
    let mut conflicts = 0;
    let mut lost_answers = 0;
    loop {
        let may_have_committed = lost_answers > 0;
        let outcome = commit_unless_present(log, commit)
            .map_err(|error| CommitFailure { error, may_have_committed })?;
        match outcome {
            CommitOutcome::Committed => {
                let rows: u64 = commit.files.iter().map(|file| file.statistics.row_count).sum();
                tracing::info!(
                    number = commit.number,
                    files = commit.files.len(),
                    rows,
                    "committed to {description}"
                );
                return Ok(());
            }
            CommitOutcome::Conflict if conflicts == MAX_CONFLICTS => {
                let message = format!("other writers committed first {MAX_CONFLICTS} times in a row");
                let error =
                    Error::failed(message).help("let fewer jobs write the table, or commit less often");
                return Err(CommitFailure { error, may_have_committed });
            }
            CommitOutcome::Conflict => {
                tracing::info!("another writer committed to {description} first; trying again");
                pause(conflicts, LONGEST_CONFLICT_PAUSE);
                conflicts += 1;
            }
            CommitOutcome::Unknown(error) if lost_answers == MAX_LOST_ANSWERS => {
                return Err(CommitFailure { error, may_have_committed });
            }
            CommitOutcome::Unknown(error) => {
                tracing::warn!(
                    "a commit to {description} got no answer; looking for it: {}",
                    error.message()
                );
                pause(lost_answers, LONGEST_PAUSE);
                lost_answers += 1;
            }
        }
    }
}

fn commit_unless_present(log: &mut dyn TableLog, commit: &TableCommit) -> Result<CommitOutcome> {
    log.refresh()?;
    match log.last_commit_number(commit.writer_id)? {
        // A higher number is that of a process which has taken the job over, and which made this commit first.
        Some(last) if last >= commit.number => Ok(CommitOutcome::Committed),
        Some(last) if last + 1 < commit.number => {
            let message = format!("it has lost commit {} of this job, which it had accepted", last + 1);
            Err(Error::failed(message)
                .help("check that its catalog or store makes simultaneous commits atomic"))
        }
        _ => log.try_commit(commit),
    }
}

/// Sleeps for a time that doubles with each try. It is partly random, so that rival writers fall out of step.
fn pause(earlier_tries: u32, longest: Duration) {
    let limit = longest.min(FIRST_PAUSE * (1 << earlier_tries.min(10)));
    std::thread::sleep(limit.mul_f64(rand::random_range(0.5..=1.0)));
}
