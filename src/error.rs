//! The one error type: what went wrong, where, and what to do about it.

use std::fmt;

use arrow::error::ArrowError;
use datafusion::error::DataFusionError;
use serde::{Deserialize, Serialize};

/// The result of anything in this crate that can fail.
pub type Result<T, E = Error> = std::result::Result<T, E>;

/// Whose fault an [`Error`] is.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum ErrorKind {
    /// The script, job or settings are wrong. No row was read.
    Invalid,
    /// The job started and could not go on.
    Failed,
    /// Whoever read the standard output has gone away.
    ClosedPipe,
    /// The engine broke one of its own rules.
    Internal,
}

/// Why a job was refused or failed. It prints as the cause, then the place and advice if it has them.
#[derive(Clone, Debug)]
pub struct Error(Box<Details>);

#[derive(Clone, Debug, Serialize, Deserialize)]
struct Details {
    #[serde(with = "Kind")]
    kind: ErrorKind,
    message: String,
    place: Option<String>,
    help: Option<String>,
    near: Option<String>,
    /// A worker was lost, so the job may get further without it.
    lost: bool,
}

#[derive(Serialize, Deserialize)]
#[serde(remote = "ErrorKind")]
enum Kind {
    Invalid,
    Failed,
    ClosedPipe,
    Internal,
}

/// An error on its way from a worker to the driver.
#[derive(Serialize, Deserialize)]
pub(crate) struct Relayed(Details);

impl Relayed {
    pub fn of(error: &Error) -> Self {
        Self(*error.0.clone())
    }

    pub fn on_worker(mut self, url: &str) -> Error {
        let place = self.0.place.map(|place| format!("{place}, ")).unwrap_or_default();
        self.0.place = Some(format!("{place}on the worker {url}"));
        Error(Box::new(self.0))
    }
}

impl Error {
    fn new(kind: ErrorKind, message: impl Into<String>) -> Self {
        Self(Box::new(Details {
            kind,
            message: message.into(),
            place: None,
            help: None,
            near: None,
            lost: false,
        }))
    }

    pub(crate) fn invalid(message: impl Into<String>) -> Self {
        Self::new(ErrorKind::Invalid, message)
    }

    pub(crate) fn failed(message: impl Into<String>) -> Self {
        Self::new(ErrorKind::Failed, message)
    }

    pub(crate) fn internal(message: impl Into<String>) -> Self {
        Self::new(ErrorKind::Internal, message).help("this is a bug in sakia; please report it")
    }

    pub(crate) fn closed_pipe() -> Self {
        Self::new(ErrorKind::ClosedPipe, "the standard output was closed")
    }

    /// The connection between two processes of a job has broken.
    pub(crate) fn connection_lost(message: impl Into<String>) -> Self {
        let mut error = Self::failed(message);
        error.0.lost = true;
        error
    }

    pub(crate) fn is_connection_lost(&self) -> bool {
        self.0.lost
    }

    /// Refuses a construct by name.
    pub(crate) fn unsupported(construct: impl fmt::Display) -> Self {
        Self::invalid(format!("{construct} is not supported"))
    }

    /// Says where it happened. The first place given stays, as it is the most exact.
    pub(crate) fn at(mut self, place: impl Into<String>) -> Self {
        self.0.place.get_or_insert_with(|| place.into());
        self
    }

    pub(crate) fn help(mut self, help: impl Into<String>) -> Self {
        self.0.help = Some(help.into());
        self
    }

    /// Names a keyword, name or option of the statement at fault, so that code which never sees the
    /// script's text can still have the error point into it.
    pub(crate) fn near(mut self, word: impl Into<String>) -> Self {
        self.0.near.get_or_insert_with(|| word.into());
        self
    }

    /// Puts `what: ` before the message.
    pub(crate) fn context(mut self, what: impl fmt::Display) -> Self {
        self.0.message = format!("{what}: {}", self.0.message);
        self
    }

    /// Blames the script for an error of a library, or the run for one that looked like the script's.
    pub(crate) fn with_kind(mut self, kind: ErrorKind) -> Self {
        if matches!(self.0.kind, ErrorKind::Invalid | ErrorKind::Failed) {
            self.0.kind = kind;
        }
        self
    }

    pub(crate) fn near_word(&self) -> Option<&str> {
        self.0.near.as_deref()
    }

    /// Whose fault it is.
    pub fn kind(&self) -> ErrorKind {
        self.0.kind
    }

    /// The cause alone.
    pub fn message(&self) -> &str {
        &self.0.message
    }

    /// The place in a script or an input file, or the step, if one is known.
    pub fn place(&self) -> Option<&str> {
        self.0.place.as_deref()
    }
}

impl fmt::Display for Error {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.0.message)?;
        if let Some(place) = &self.0.place {
            write!(f, "\n  --> {place}")?;
        }
        if let Some(help) = &self.0.help {
            write!(f, "\nhelp: {help}")?;
        }
        Ok(())
    }
}

impl std::error::Error for Error {}

impl From<DataFusionError> for Error {
    fn from(error: DataFusionError) -> Self {
        use DataFusionError as E;
        match error {
            E::External(inner) => match inner.downcast::<Error>() {
                Ok(ours) => *ours,
                Err(other) => Self::failed(other.to_string()),
            },
            E::ArrowError(inner, _) => (*inner).into(),
            E::Context(_, inner) | E::Diagnostic(_, inner) => (*inner).into(),
            E::Collection(mut all) if !all.is_empty() => all.swap_remove(0).into(),
            E::Plan(message) | E::NotImplemented(message) => Self::invalid(message),
            E::SchemaError(inner, _) => Self::invalid(inner.to_string()),
            other => Self::failed(other.message()),
        }
    }
}

impl From<ArrowError> for Error {
    fn from(error: ArrowError) -> Self {
        match error {
            ArrowError::ExternalError(inner) => DataFusionError::External(inner).into(),
            ArrowError::DivideByZero => Self::failed("division by zero"),
            other => Self::failed(other.to_string()),
        }
    }
}

/// Lets an error pass through DataFusion and come out whole.
impl From<Error> for DataFusionError {
    fn from(error: Error) -> Self {
        Self::External(Box::new(error))
    }
}

/// The candidate that `name` is most likely a misspelling of.
pub(crate) fn closest_match<'a>(
    name: &str,
    candidates: impl IntoIterator<Item = &'a str>,
) -> Option<&'a str> {
    let name = name.to_lowercase();
    candidates
        .into_iter()
        .map(|candidate| (strsim::damerau_levenshtein(&name, &candidate.to_lowercase()), candidate))
        .filter(|(distance, _)| *distance <= (name.len() / 3).max(2))
        .min()
        .map(|(_, candidate)| candidate)
}
