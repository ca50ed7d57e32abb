//! How long to go on trying while the server is away.

use std::time::{Duration, Instant};

use super::endpoint::Endpoint;
use super::failure::ServerFailure;
use crate::{Error, Result};

const FIRST_DELAY: Duration = Duration::from_millis(50);
const MAX_DELAY: Duration = Duration::from_secs(1);
/// The longest wait for a server that has never answered, whose address may be wrong.
const FIRST_CONNECTION_TIMEOUT: Duration = Duration::from_secs(10);

/// Work is given up once it has failed for `timeout`, and has been retried at least `min_retries` times.
#[derive(Clone, Copy, Debug)]
pub struct RetryPolicy {
    pub timeout: Duration,
    pub min_retries: u32,
}

impl RetryPolicy {
    pub const FOREVER: Self = Self { timeout: Duration::MAX, min_retries: 0 };
}

pub fn parse_retries(text: &str) -> Result<u32> {
    text.trim().parse().map_err(|_| Error::invalid(format!("'{text}' is not a number of retries")))
}

/// Counts consecutive failures, and says how long to wait after each.
#[derive(Default)]
pub struct Backoff {
    first_failure: Option<Instant>,
    retries: u32,
}

impl Backoff {
    /// The time to wait before the next try, or the error with which to give up.
    pub fn delay_after(
        &mut self,
        failure: ServerFailure,
        policy: RetryPolicy,
        endpoint: &Endpoint,
    ) -> Result<Duration> {
        if !failure.is_transient {
            return Err(failure.error);
        }
        let timeout = if endpoint.has_logged_in() {
            policy.timeout
        } else {
            policy.timeout.min(FIRST_CONNECTION_TIMEOUT)
        };
        let waited = self.first_failure.get_or_insert_with(Instant::now).elapsed();
        if waited >= timeout && self.retries >= policy.min_retries {
            let prefix = format!("gave up on PostgreSQL at {endpoint} after {} s", waited.as_secs());
            return Err(failure.error.with_prefix(prefix));
        }
        tracing::warn!(server = %endpoint, cause = failure.error.message(), "connecting to PostgreSQL again");
        let delay = FIRST_DELAY.saturating_mul(2_u32.saturating_pow(self.retries));
        self.retries += 1;
        Ok(delay.min(MAX_DELAY))
    }
}
