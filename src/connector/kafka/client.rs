//! What Kafka consumers and producers share: their creation, the errors that librdkafka reports to them, and retries
//! of requests to the brokers.

use std::fmt::Display;
use std::io::Write;
use std::time::{Duration, Instant};

use parking_lot::Mutex;
use rdkafka::config::FromClientConfigAndContext;
use rdkafka::consumer::{BaseConsumer, ConsumerContext};
use rdkafka::error::{KafkaError, KafkaResult, RDKafkaErrorCode as ErrorCode};
use rdkafka::producer::{BaseProducer, DeliveryResult, ProducerContext};
use rdkafka::{ClientContext, Message};

use super::properties::KafkaProperties;
use crate::{Error, Result};

/// The least time between two warnings that no broker answers.
const WARNING_INTERVAL: Duration = Duration::from_secs(60);
/// The timeout of the first try of a request. It doubles with each retry.
const FIRST_TIMEOUT: Duration = Duration::from_millis(500);

/// A librdkafka consumer that reports to a [`KafkaContext`].
pub type KafkaConsumer = BaseConsumer<KafkaContext>;
/// A librdkafka producer that reports to a [`KafkaContext`].
pub type KafkaProducer = BaseProducer<KafkaContext>;

/// Receives the callbacks of one client, which librdkafka makes while the client is polled, and keeps the errors.
pub struct KafkaContext {
    properties: KafkaProperties,
    state: Mutex<ConnectionState>,
}

/// What librdkafka has reported about a client's connections and messages.
#[derive(Default)]
struct ConnectionState {
    /// librdkafka's description of its last error, which says more than the error code of a failed request.
    last_error: Option<String>,
    login_refused: bool,
    /// Whether any request has ever been answered.
    has_connected: bool,
    /// When the user was last warned that no broker answers.
    last_warning: Option<Instant>,
    /// The error for the first message that a producer has given up on.
    delivery_error: Option<Error>,
}

/// Creates a consumer or a producer. The table's `properties` override `defaults`.
pub fn create_client<C: FromClientConfigAndContext<KafkaContext>>(
    properties: &KafkaProperties,
    defaults: &[(&str, &str)],
) -> Result<C> {
    let context = KafkaContext { properties: properties.clone(), state: Mutex::default() };
    properties.client_config(defaults).create_with_context(context).map_err(|error| {
        Error::invalid(properties.redact(&format!("cannot set up the Kafka client: {error}")))
    })
}

/// Whether the error goes away by itself once the brokers are back.
pub fn is_transient(error: &KafkaError) -> bool {
    use ErrorCode::*;
    matches!(
        error.rdkafka_error_code(),
        Some(
            AllBrokersDown
                | BrokerNotAvailable
                | BrokerTransportFailure
                | CoordinatorLoadInProgress
                | CoordinatorNotAvailable
                | LeaderNotAvailable
                | NetworkException
                | NotCoordinator
                | NotLeaderForPartition
                | OffsetNotAvailable
                | OperationTimedOut
                | RequestTimedOut
                | Resolve
                | SSL
                | TimedOutQueue
                | WaitingForCoordinator
        )
    )
}

/// The error for a message that cannot be written to `topic`.
pub fn write_error(topic: &str, error: &KafkaError) -> Error {
    Error::failed(format!("cannot write to the Kafka topic {topic}: {}", describe_error(error)))
}

/// Describes an error by its librdkafka code, if it has one.
fn describe_error(error: &KafkaError) -> String {
    match error.rdkafka_error_code() {
        Some(code) => code.to_string(),
        None => error.to_string(),
    }
}

impl KafkaContext {
    fn servers(&self) -> &str {
        self.properties.get("bootstrap.servers").unwrap_or_default()
    }

    /// Builds the error "`summary` from Kafka at …". Its cause is the last error that librdkafka described, or else
    /// `error`. Secrets are removed.
    pub fn request_error(&self, summary: impl Display, error: &KafkaError) -> Error {
        let cause = self.state.lock().last_error.take().unwrap_or_else(|| describe_error(error));
        Error::failed(self.properties.redact(&format!("{summary} from Kafka at {}: {cause}", self.servers())))
    }

    /// Repeats `request`, which takes a timeout, until it is answered, fails for good, or the table's API timeout has
    /// passed. `subject` names what is requested. `poll_client` must poll the client, because only then does librdkafka
    /// report why a request failed.
    pub fn request_with_retries<T>(
        &self,
        subject: impl Display,
        poll_client: impl Fn(),
        request: impl Fn(Duration) -> KafkaResult<T>,
    ) -> Result<T> {
        let deadline = Instant::now() + self.properties.api_timeout;
        let mut timeout = FIRST_TIMEOUT;
        loop {
            let error = match request(timeout.min(deadline.saturating_duration_since(Instant::now()))) {
                Ok(response) => {
                    let mut state = self.state.lock();
                    state.has_connected = true;
                    state.last_error = None;
                    return Ok(response);
                }
                Err(error) => error,
            };
            poll_client();
            let login_refused = self.state.lock().login_refused;
            if !is_transient(&error) || login_refused || Instant::now() >= deadline {
                let error = self.request_error(format!("cannot get {subject}"), &error);
                return Err(error.help("check 'properties.bootstrap.servers' and the security settings"));
            }
            timeout = (timeout * 2).min(self.properties.api_timeout);
        }
    }

    /// Fails once the producer has given up on any message.
    pub fn check_deliveries(&self) -> Result<()> {
        match &self.state.lock().delivery_error {
            Some(error) => Err(error.clone()),
            None => Ok(()),
        }
    }
}

impl ClientContext for KafkaContext {
    fn error(&self, error: KafkaError, reason: &str) {
        let mut state = self.state.lock();
        let code = error.rdkafka_error_code();
        state.login_refused |= code == Some(ErrorCode::Authentication);
        if code != Some(ErrorCode::AllBrokersDown) {
            state.last_error = Some(reason.to_owned());
        } else if state.has_connected
            && state.last_warning.is_none_or(|last| last.elapsed() >= WARNING_INTERVAL)
        {
            state.last_warning = Some(Instant::now());
            let warning =
                format!("warning: waiting for Kafka at {}, which does not answer\n", self.servers());
            let _ = std::io::stderr().write_all(warning.as_bytes());
        }
    }
}

impl ConsumerContext for KafkaContext {}

impl ProducerContext for KafkaContext {
    type DeliveryOpaque = ();

    fn delivery(&self, result: &DeliveryResult<'_>, _opaque: ()) {
        if let Err((error, message)) = result {
            self.state.lock().delivery_error.get_or_insert_with(|| write_error(message.topic(), error));
        }
    }
}

/// Starts a background thread of the Kafka connector.
pub fn spawn_thread(name: &str, work: impl FnOnce() + Send + 'static) -> Result<()> {
    match std::thread::Builder::new().name(name.into()).spawn(work) {
        Ok(_) => Ok(()),
        Err(error) => {
            Err(Error::failed(format!("cannot start a thread for Kafka: {error}")).with_source(error))
        }
    }
}
