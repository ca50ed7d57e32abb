//! The failure of an exchange with the server, and whether another try may succeed.

use std::error::Error as _;
use std::io;

use pgwire_replication::PgWireError;

use crate::Error;

pub type ServerResult<T> = Result<T, ServerFailure>;

/// The SQLSTATE codes that pass by themselves: a deadlock or conflict, an idle timeout, too many connections, a slot
/// that is in use, and a server that stops or starts.
const TRANSIENT_CODES: &[&str] = &[
    "08000", "08003", "08006", "25P03", "40001", "40P01", "53300", "55006", "57P01", "57P02", "57P03",
    "57P05",
];

/// An [`Error`], with what is needed to decide on a retry.
#[derive(Debug)]
pub struct ServerFailure {
    pub error: Error,
    /// The SQLSTATE, if the server reported the error.
    pub code: Option<String>,
    pub is_transient: bool,
}

impl ServerFailure {
    pub fn transient(error: Error) -> Self {
        Self { error, code: None, is_transient: true }
    }

    /// An error that the server reported. Its `hint` becomes the advice.
    pub fn reported(code: &str, message: &str, detail: Option<&str>, hint: Option<&str>) -> Self {
        let mut error = Error::failed(match detail {
            Some(detail) => format!("PostgreSQL reports: {message} ({})", detail.trim_end_matches('.')),
            None => format!("PostgreSQL reports: {message}"),
        });
        if let Some(hint) = hint {
            error = error.help(hint);
        }
        Self { error, code: Some(code.to_owned()), is_transient: TRANSIENT_CODES.contains(&code) }
    }

    pub fn has_code(&self, code: &str) -> bool {
        self.code.as_deref() == Some(code)
    }

    /// Sets the advice, if the server reported the error and another try would not help.
    pub fn help_if_refused(mut self, help: impl Into<String>) -> Self {
        if self.code.is_some() && !self.is_transient {
            self.error = self.error.help(help);
        }
        self
    }
}

impl From<Error> for ServerFailure {
    fn from(error: Error) -> Self {
        Self { error, code: None, is_transient: false }
    }
}

impl From<io::Error> for ServerFailure {
    fn from(error: io::Error) -> Self {
        Self::transient(Error::failed(error.to_string()).with_source(error))
    }
}

impl From<tokio_postgres::Error> for ServerFailure {
    fn from(error: tokio_postgres::Error) -> Self {
        if let Some(report) = error.as_db_error() {
            return Self::reported(report.code().code(), report.message(), report.detail(), report.hint());
        }
        match error.source() {
            Some(cause) if cause.is::<io::Error>() => Self::transient(Error::failed(cause.to_string())),
            Some(cause) => Error::failed(format!("PostgreSQL: {error}: {cause}")).into(),
            None if error.is_closed() => Self::transient(Error::failed("the connection was closed")),
            None => Error::failed(format!("PostgreSQL: {error}")).into(),
        }
    }
}

impl From<PgWireError> for ServerFailure {
    fn from(error: PgWireError) -> Self {
        match error {
            PgWireError::Io(cause) => Self::transient(Error::failed(cause.to_string())),
            other => Error::failed(format!("PostgreSQL: {other}")).into(),
        }
    }
}
