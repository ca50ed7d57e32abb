//! The status line under a running job: a progress bar for bounded input, and the watermark and lag for a stream.

use chrono::DateTime;
use indicatif::{HumanBytes, HumanCount};

use super::units::{format_compact, format_seconds, millis_to_seconds};
use super::view::{JobView, RunPhase, RunView};
use crate::runtime::Report;

const PROGRESS_BAR_WIDTH: usize = 24;
const MAX_STALLS_SHOWN: usize = 2;
const SEPARATOR: &str = " · ";

/// The status of a run for a terminal that is `width` columns wide. Warnings come first, one on each line.
pub fn render(view: &RunView, width: usize) -> Vec<String> {
    let Some(job) = &view.job else { return vec!["starting…".to_owned()] };
    if job.bounded && view.totals.micro_batches == 0 {
        return vec!["reading…".to_owned()];
    }
    let mut lines = Vec::new();
    for stall in job.stalled_sources.iter().take(MAX_STALLS_SHOWN) {
        lines.push(format!("waiting: {}", stall.message));
    }
    if let Some(warning) = rejected_rows_warning(&view.totals) {
        lines.push(warning);
    }
    lines.extend(wrap(status_fields(view, job), width));
    lines
}

fn rejected_rows_warning(totals: &Report) -> Option<String> {
    let mut counts = Vec::new();
    for (rows, kind) in
        [(totals.late_rows, "late"), (totals.bad_records, "bad"), (totals.evicted_rows, "evicted")]
    {
        if rows > 0 {
            counts.push(format!("{} {kind}", HumanCount(rows)));
        }
    }
    if counts.is_empty() { None } else { Some(format!("warning: rows so far: {}", counts.join(", "))) }
}

fn status_fields(view: &RunView, job: &JobView) -> Vec<String> {
    let mut fields = Vec::new();
    if view.phase == RunPhase::Stopping {
        fields.push("stopping".to_owned());
    }
    if let Some(fraction_read) = job.fraction_read {
        fields.push(progress_bar(fraction_read, job.seconds_left));
    }
    fields.push(format!("{} rows/s", format_compact(job.rows_per_second)));
    if !job.bounded {
        if let Some(watermark) = job.watermark.and_then(|watermark| format_watermark(watermark, view.now)) {
            fields.push(format!("watermark {watermark}"));
        }
        if let Some(lag) = job.lag_seconds {
            fields.push(format!("lag {}", format_seconds(lag)));
        }
    }
    if job.state_bytes > 0 {
        fields.push(format!("state {}", HumanBytes(job.state_bytes)));
    }
    if let Some(latest) = job.checkpoints.first() {
        let age = millis_to_seconds(view.now - latest.taken_at);
        fields.push(format!("checkpoint {} ago", format_seconds(age)));
    }
    fields.push(format!("{} read", format_compact(view.totals.rows_read as f64)));
    fields
}

/// Joins `fields` into as few lines as stay narrower than `width`.
fn wrap(fields: Vec<String>, width: usize) -> Vec<String> {
    let length = |text: &str| text.chars().count();
    let mut lines: Vec<String> = Vec::new();
    for field in fields {
        match lines.last_mut() {
            Some(line) if length(line) + length(SEPARATOR) + length(&field) < width => {
                line.push_str(SEPARATOR);
                line.push_str(&field);
            }
            _ => lines.push(field),
        }
    }
    lines
}

fn progress_bar(fraction_read: f64, seconds_left: Option<f64>) -> String {
    let filled = ((fraction_read * PROGRESS_BAR_WIDTH as f64) as usize).min(PROGRESS_BAR_WIDTH);
    let bar = "█".repeat(filled) + &"░".repeat(PROGRESS_BAR_WIDTH - filled);
    let percent = (fraction_read * 100.0).floor();
    if fraction_read >= 1.0 {
        format!("{bar} {percent:.0}%, finishing")
    } else if let Some(seconds) = seconds_left {
        format!("{bar} {percent:.0}%, {} left", format_seconds(seconds.ceil()))
    } else {
        format!("{bar} {percent:.0}%")
    }
}

/// The time of day in UTC, after the date unless that is today's. `None` if the calendar does not reach so far.
fn format_watermark(watermark_millis: i64, now_millis: i64) -> Option<String> {
    let time = DateTime::from_timestamp_millis(watermark_millis)?;
    let is_today =
        DateTime::from_timestamp_millis(now_millis).is_some_and(|now| now.date_naive() == time.date_naive());
    Some(time.format(if is_today { "%T" } else { "%F %T" }).to_string())
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::cli::view::CheckpointView;

    fn run_view(job: JobView, late_rows: u64) -> RunView {
        let totals = Report { rows_read: 999_999, micro_batches: 1, late_rows, ..Report::default() };
        RunView { now: 62_500, totals, job: Some(job), ..RunView::default() }
    }

    #[test]
    fn bounded_input_has_a_progress_bar() {
        let job = JobView {
            bounded: true,
            fraction_read: Some(0.25),
            seconds_left: Some(179.2),
            rows_per_second: 12_345.0,
            ..JobView::default()
        };
        assert_eq!(
            render(&run_view(job, 0), 80),
            ["██████░░░░░░░░░░░░░░░░░░ 25%, 3 min left · 12.3k rows/s · 1.00M read"]
        );
    }

    #[test]
    fn a_stream_shows_its_watermark_lag_state_and_checkpoint() {
        let job = JobView {
            rows_per_second: 0.4,
            watermark: Some(61_000),
            lag_seconds: Some(1.5),
            state_bytes: 2048,
            checkpoints: vec![CheckpointView { taken_at: 50_500, commit_seconds: 0.1 }],
            ..JobView::default()
        };
        let expected = [
            "warning: rows so far: 1,200 late",
            "0.4 rows/s · watermark 00:01:01 · lag 1.5 s · state 2.00 KiB",
            "checkpoint 12 s ago · 1.00M read",
        ];
        assert_eq!(render(&run_view(job, 1200), 80), expected);
    }
}
