//! Catches a step's panics, names the step in its errors, and decides whose fault a panic is.

use std::any::Any;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::Arc;

use crate::plan::{Plan, Step, StepKind};
use crate::{Error, Result};

/// Runs code on behalf of a step, and attributes its errors and panics to that step.
#[derive(Clone)]
pub struct StepGuard {
    name: Arc<str>,
    blame: Blame,
}

/// Whose fault it is if a step panics, or returns one of DataFusion's internal errors.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Blame {
    /// The step runs only the engine's code, so that is a bug in sakia.
    Engine,
    /// The step may call the user's closure, function, source or sink, so that is a failure of the job.
    User,
}

impl StepGuard {
    pub fn for_step(plan: &Plan, step: &Step) -> Self {
        let may_run_user_code = match &step.kind {
            // A source evaluates the expressions of its event time and watermark.
            StepKind::Source(scan) => scan.table.source.runs_user_code() || plan.calls_user_functions,
            StepKind::Operator(spec) => spec.runs_user_code || plan.calls_user_functions,
            StepKind::Sink(sink) => sink.runs_user_code(),
        };
        if may_run_user_code { Self::for_user_code(&step.name) } else { Self::for_engine_code(&step.name) }
    }

    /// A guard for the engine's own work. `name` becomes the place of its errors.
    pub fn for_engine_code(name: &str) -> Self {
        Self { name: name.into(), blame: Blame::Engine }
    }

    /// A guard for work that calls the user's code. `name` becomes the place of its errors.
    pub fn for_user_code(name: &str) -> Self {
        Self { name: name.into(), blame: Blame::User }
    }

    pub fn name(&self) -> &str {
        &self.name
    }

    /// Runs `work`, and attributes its error or panic to the step.
    pub fn run<T>(&self, work: impl FnOnce() -> Result<T>) -> Result<T> {
        match catch_unwind(AssertUnwindSafe(work)) {
            Ok(result) => result.map_err(|error| self.attribute(error)),
            Err(panic) => Err(self.panic_error(panic.as_ref())),
        }
    }

    /// Attributes `error` to the step, unless the error already has a place.
    pub fn attribute(&self, mut error: Error) -> Error {
        if self.blame == Blame::User && error.place().is_none() {
            error = error.blame_user();
        }
        error.at(self.name())
    }

    /// The error for a panic that was caught while the step ran.
    pub fn panic_error(&self, panic: &(dyn Any + Send)) -> Error {
        let message = format!("a step panicked: {}", panic_message(panic));
        let error = match self.blame {
            Blame::Engine => Error::internal(message),
            Blame::User => Error::failed(message),
        };
        error.at(self.name())
    }
}

fn panic_message(panic: &(dyn Any + Send)) -> &str {
    if let Some(message) = panic.downcast_ref::<String>() {
        message
    } else if let Some(message) = panic.downcast_ref::<&str>() {
        message
    } else {
        "no message"
    }
}

#[cfg(test)]
mod tests {
    use datafusion::error::DataFusionError;

    use super::*;
    use crate::ErrorKind;

    fn datafusion_internal_error() -> Result<()> {
        Err(DataFusionError::Internal("broken".into()).into())
    }

    #[test]
    fn a_panic_is_a_bug_in_the_engines_code_and_a_failure_in_the_users() {
        for (guard, kind) in [
            (StepGuard::for_engine_code("step"), ErrorKind::Internal),
            (StepGuard::for_user_code("step"), ErrorKind::Failed),
        ] {
            let error = guard.run::<()>(|| panic!("no luck")).unwrap_err();
            assert_eq!(error.kind(), kind);
            assert_eq!(error.message(), "a step panicked: no luck");
            assert_eq!(error.place(), Some("step"));
            assert_eq!(guard.run(datafusion_internal_error).unwrap_err().kind(), kind);
        }
    }

    #[test]
    fn a_bug_downstream_of_the_users_code_stays_a_bug() {
        let downstream = || StepGuard::for_engine_code("join").run(datafusion_internal_error);
        let error = StepGuard::for_user_code("closures").run(downstream).unwrap_err();
        assert_eq!(error.kind(), ErrorKind::Internal);
        assert_eq!(error.place(), Some("join"));
    }
}
