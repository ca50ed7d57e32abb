//! The summary that is printed at the end of a run.

use indicatif::{HumanBytes, HumanCount};

use super::logging;
use super::terminal::print_message;
use crate::runtime::{JobHandle, Report};
use crate::{ErrorKind, Result};

/// Prints how a run ended, unless it ran no job or its output pipe was closed. `keeps_rejects` is whether
/// `--rejects` was given.
pub fn print_summary(outcome: &Result<()>, handle: &JobHandle, keeps_rejects: bool) {
    let report = handle.report();
    let ending = match outcome {
        Ok(()) if handle.is_stop_requested() => "stopped",
        Ok(()) if report.micro_batches > 0 || report.seconds > 0.0 => "done",
        Err(error) if error.kind() != ErrorKind::ClosedPipe && report.rows_read > 0 => "failed",
        _ => return,
    };
    if logging::is_enabled() {
        log_summary(ending, &report);
        return;
    }
    print_message(&format_summary(ending, &report, &handle.rejected_examples(), keeps_rejects));
}

fn log_summary(ending: &str, report: &Report) {
    tracing::info!(
        seconds = report.seconds,
        rows_read = report.rows_read,
        rows_written = report.rows_written,
        late_rows = report.late_rows,
        bad_records = report.bad_records,
        evicted_rows = report.evicted_rows,
        checkpoints = report.checkpoints,
        "{ending}"
    );
}

/// A line of totals. If rows were rejected, a warning for each kind of them and some examples follow.
fn format_summary(
    ending: &str,
    report: &Report,
    rejected_examples: &[String],
    keeps_rejects: bool,
) -> String {
    let mut lines = vec![format!("{ending} after {:.2} s: {}", report.seconds, format_totals(report))];
    let warnings = rejected_row_warnings(report);
    if !warnings.is_empty() {
        lines.extend(warnings);
        for example in rejected_examples {
            lines.push(format!("  {}", example.replace(char::is_control, " ")));
        }
        if !keeps_rejects {
            lines.push("help: --rejects FOLDER keeps every such row".to_owned());
        }
    }
    lines.join("\n")
}

fn format_totals(report: &Report) -> String {
    let mut totals = vec![
        format!("{} read", count_with_noun(report.rows_read, "row")),
        format!("{} written", HumanCount(report.rows_written)),
    ];
    if report.checkpoints > 0 {
        totals.push(count_with_noun(report.checkpoints, "checkpoint"));
    }
    if report.spilled_bytes > 0 {
        totals.push(format!("{} spilled", HumanBytes(report.spilled_bytes)));
    }
    totals.join(", ")
}

fn rejected_row_warnings(report: &Report) -> Vec<String> {
    let mut warnings = Vec::new();
    let mut warn = |count: u64, noun: &str, consequence: &str| {
        if count > 0 {
            warnings.push(format!("warning: {} {consequence}", count_with_noun(count, noun)));
        }
    };
    warn(report.late_rows, "late row", "left out of the result");
    warn(report.bad_records, "bad record", "skipped, or read with a null for a value");
    warn(report.evicted_rows, "evicted row", "dropped by partition eviction");
    warnings
}

/// Such as `1 row` or `1,200 rows`.
fn count_with_noun(count: u64, noun: &str) -> String {
    let plural = if count == 1 { "" } else { "s" };
    format!("{} {noun}{plural}", HumanCount(count))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_kind_of_rejected_row_has_a_warning_of_its_own() {
        let clean = Report { rows_read: 1200, rows_written: 3, seconds: 0.5, ..Report::default() };
        assert_eq!(
            format_summary("done", &clean, &[], false),
            "done after 0.50 s: 1,200 rows read, 3 written"
        );
        let lossy = Report { late_rows: 1, evicted_rows: 2, ..clean };
        let summary = format_summary("done", &lossy, &["late: t.csv:7\u{1b}".to_owned()], true);
        assert_eq!(
            summary.lines().skip(1).collect::<Vec<_>>(),
            [
                "warning: 1 late row left out of the result",
                "warning: 2 evicted rows dropped by partition eviction",
                "  late: t.csv:7 "
            ]
        );
    }
}
