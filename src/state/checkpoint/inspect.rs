//! A readable account of the latest checkpoints under a URL.

use chrono::DateTime;
use indicatif::HumanBytes;
use serde::Deserialize;

use super::folder::Folder;
use super::manifest::Manifest;
use super::{OperatorSnapshot, StoredRuns};
use crate::store::Location;
use crate::time::Watermark;
use crate::{Error, Result};

/// The most characters of a position that are shown.
const POSITION_CHARS: usize = 2000;

/// Describes the latest checkpoint of the job at `location`, or of each `job-N` below it.
pub fn inspect(location: Location) -> Result<String> {
    let folders = Folder::new(location.clone()).contents()?.common_prefixes;
    let mut numbers: Vec<u64> =
        folders.iter().filter_map(|folder| folder.filename()?.strip_prefix("job-")?.parse().ok()).collect();
    numbers.sort_unstable();
    let jobs = numbers.iter().map(|number| location.join(&format!("job-{number}")));
    let mut accounts = Vec::new();
    for job in [Ok(location.clone())].into_iter().chain(jobs) {
        let folder = Folder::new(job?);
        if let Some((manifest, _)) = folder.latest()? {
            accounts.push(format!("{folder}\n{}\n", account(&manifest).join("\n")));
        }
    }
    if accounts.is_empty() {
        return Err(Error::failed(format!("there is no checkpoint at {location}")));
    }
    Ok(accounts.join("\n"))
}

fn account(manifest: &Manifest) -> Vec<String> {
    let Manifest { number, attempt, .. } = manifest;
    let Some(checkpoint) = &manifest.checkpoint else {
        return vec![format!("  no checkpoint yet, attempt {attempt}")];
    };
    let time = DateTime::from_timestamp_millis(checkpoint.clock.0).unwrap_or_default();
    let progress = if checkpoint.finished { "finished" } else { "not finished" };
    let head = format!("  checkpoint {number}, taken {time}, attempt {attempt}, {progress}");
    [head].into_iter().chain(checkpoint.parts.iter().flat_map(part)).collect()
}

fn part(part: &OperatorSnapshot<StoredRuns>) -> Vec<String> {
    let mut lines = vec![format!("  {}", part.name), format!("    watermark  {}", part.watermark)];
    // A source's value holds its reader's position beside the watermark of each of its partitions.
    for (name, partition) in
        part.value["partitions"].as_object().filter(|all| all.len() > 1).into_iter().flatten()
    {
        if let Ok(watermark) = Watermark::deserialize(&partition["watermark"]) {
            lines.push(format!("      {name}  {watermark}"));
        }
    }
    let position = part.value.get("position").unwrap_or(&part.value);
    if !position.is_null() {
        let position = position.to_string();
        lines.push(match position.char_indices().nth(POSITION_CHARS) {
            Some((end, _)) => format!("    position   {}…", &position[..end]),
            None => format!("    position   {position}"),
        });
    }
    let (rows, bytes) = (part.runs.0.iter())
        .fold((0, 0), |(rows, bytes), run| (run.rows.saturating_add(rows), run.bytes.saturating_add(bytes)));
    lines.push(format!("    state      {rows} rows, {}", HumanBytes(bytes)));
    lines
}
