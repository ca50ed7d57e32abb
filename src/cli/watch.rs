//! Looks at a run a few times a second, for the terminal and for the page.

use std::collections::HashMap;
use std::sync::mpsc::{self, RecvTimeoutError};
use std::time::{Duration, Instant};

use super::page::Page;
use super::results::LiveTable;
use super::view::{Job, Observer, Phase, View};
use super::{line, screen};
use crate::Result;
use crate::runtime::JobHandle;
use crate::stack::thread_spawn_error;
use crate::time::Millis;

const TICK: Duration = Duration::from_millis(125);
/// A run that ends sooner draws nothing.
const FIRST_DRAWN: Duration = Duration::from_millis(450);
/// A source that stalls again and again is named no more often than this.
const WARNINGS_APART: Duration = Duration::from_secs(600);

#[derive(Clone, Copy)]
pub struct Watch<'a> {
    pub control: &'a JobHandle,
    pub page: Option<&'a Page>,
    pub table: Option<&'a LiveTable>,
}

impl Watch<'_> {
    /// Watches from another thread while `run` runs on this one.
    pub fn during(self, run: impl FnOnce() -> Result<()>) -> Result<()> {
        std::thread::scope(|scope| {
            let (_running, ended) = mpsc::channel::<()>();
            let thread = std::thread::Builder::new().name("sakia-watch".into());
            (thread.spawn_scoped(scope, move || self.until(&ended))).map_err(thread_spawn_error)?;
            run()
        })
    }

    fn until(self, ended: &mpsc::Receiver<()>) {
        let (started, mut observer, mut warned) = (Instant::now(), Observer::default(), HashMap::new());
        let mut look = || observer.view(self.control, started.elapsed().as_secs_f64(), Millis::wall_clock());
        let (is_live, is_piped) = (screen::is_live(), screen::is_piped());
        while ended.recv_timeout(TICK) == Err(RecvTimeoutError::Timeout) {
            let view = look();
            // Only what this process prints on the standard output can be kept clear of the line.
            let prints_on = |stream: &str| {
                view.job
                    .iter()
                    .flat_map(|job| &job.steps)
                    .any(|step| step.kind == "sink" && step.detail == stream)
            };
            let is_clear = is_live && !(prints_on("stderr") || (is_piped && prints_on("stdout")));
            if is_clear && started.elapsed() >= FIRST_DRAWN {
                self.draw(&view);
            } else if is_live {
                screen::say("");
            }
            view.job.iter().for_each(|job| self.warn(job, &mut warned));
            if let Some(page) = self.page {
                page.show(view);
            }
        }
        screen::erase();
        if let Some(page) = self.page {
            page.show(View { phase: Phase::Ended, ..look() });
        }
    }

    fn draw(self, view: &View) {
        let (columns, rows) = screen::size();
        let status = line::lines(view, columns);
        let lines = |table: &[String]| {
            let all = [table, &status].concat();
            screen::draw(&all[all.len().saturating_sub(rows.max(2) - 1)..], columns);
        };
        match self.table {
            Some(table) => table.with_lines(rows.saturating_sub(status.len() + 2), lines),
            None => lines(&[]),
        }
    }

    fn warn(self, job: &Job, warned: &mut HashMap<(usize, usize), Instant>) {
        for held in &job.held {
            if warned.get(&(job.number, held.source)).is_none_or(|then| then.elapsed() >= WARNINGS_APART) {
                warned.insert((job.number, held.source), Instant::now());
                self.control.warn(&format!("{}\nhelp: {}", held.message, held.help));
            }
        }
    }
}
