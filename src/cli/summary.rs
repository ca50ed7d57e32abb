//! The lines that close a run.

use indicatif::{HumanBytes, HumanCount};

use super::screen::say;
use crate::runtime::{JobHandle, Report};
use crate::{ErrorKind, Result};

/// Says how a run ended, unless it had no job or nobody is listening.
pub fn say_closing(outcome: &Result<()>, control: &JobHandle, rejects_kept: bool) {
    let totals = control.report();
    let ending = match outcome {
        Ok(()) if control.is_stop_requested() => "stopped",
        Ok(()) if totals.micro_batches > 0 || totals.seconds > 0.0 => "done",
        Err(error) if error.kind() != ErrorKind::ClosedPipe && totals.rows_read > 0 => "failed",
        _ => return,
    };
    say(&closing(ending, &totals, &control.rejected_examples(), rejects_kept));
}

/// One line of totals. Each kind of row that did not reach the result gets a warning of its own below.
fn closing(ending: &str, report: &Report, examples: &[String], rejects_kept: bool) -> String {
    let mut totals = vec![
        format!("{} read", counted(report.rows_read, "row")),
        format!("{} written", HumanCount(report.rows_written)),
    ];
    if report.checkpoints > 0 {
        totals.push(counted(report.checkpoints, "checkpoint"));
    }
    if report.spilled_bytes > 0 {
        totals.push(format!("{} spilled", HumanBytes(report.spilled_bytes)));
    }
    let mut lines = vec![format!("{ending} after {:.2} s: {}", report.seconds, totals.join(", "))];
    for (count, kind, fate) in [
        (report.late_rows, "late row", "left out of the result"),
        (report.bad_records, "bad record", "skipped, or read with a null for a value"),
        (report.evicted_rows, "evicted row", "dropped by partition eviction"),
    ] {
        if count > 0 {
            lines.push(format!("warning: {} {fate}", counted(count, kind)));
        }
    }
    if lines.len() > 1 {
        lines.extend(examples.iter().map(|example| format!("  {}", example.replace(char::is_control, " "))));
        if !rejects_kept {
            lines.push("help: --rejects FOLDER keeps every such row".to_owned());
        }
    }
    lines.join("\n")
}

fn counted(count: u64, thing: &str) -> String {
    format!("{} {thing}{}", HumanCount(count), if count == 1 { "" } else { "s" })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn lost_rows_have_lines_of_their_own() {
        let clean = Report { rows_read: 1200, rows_written: 3, seconds: 0.5, ..Report::default() };
        assert_eq!(closing("done", &clean, &[], false), "done after 0.50 s: 1,200 rows read, 3 written");
        let lossy = Report { late_rows: 1, evicted_rows: 2, ..clean };
        let lines = closing("done", &lossy, &["late: t.csv:7\u{1b}".to_owned()], true);
        assert_eq!(
            lines.lines().skip(1).collect::<Vec<_>>(),
            [
                "warning: 1 late row left out of the result",
                "warning: 2 evicted rows dropped by partition eviction",
                "  late: t.csv:7 "
            ]
        );
    }
}
