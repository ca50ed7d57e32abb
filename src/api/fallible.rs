//! The errors that the user's own code returns.

use crate::Error;

/// Any error of the user's code.
pub(super) type AnyError = Box<dyn std::error::Error + Send + Sync>;

/// The result type of your own sources, operators and sinks. An error fails the job, and is reported with the
/// name of the step.
pub type Fallible<T = ()> = std::result::Result<T, AnyError>;

/// Converts an error of the user's code to a failure of the job. An error of this crate is kept as it is.
pub(super) fn user_error(error: impl Into<AnyError>) -> Error {
    match error.into().downcast::<Error>() {
        Ok(error) => *error,
        Err(other) => Error::failed(other.to_string()).with_source(other),
    }
}
