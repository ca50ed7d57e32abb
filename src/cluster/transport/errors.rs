//! Turns the layered errors of gRPC and DataFusion into short messages.

use datafusion::error::DataFusionError;

/// The message of `error`, followed by those of its causes. A transport's error says little by itself.
pub fn message_with_causes(error: &dyn std::error::Error) -> String {
    let chain = std::iter::successors(Some(error), |error| error.source());
    let mut messages: Vec<String> = chain.map(|error| error.to_string()).collect();
    messages.dedup();
    messages.join(": ")
}

/// The first line of the innermost cause of `error`, without the layers that it has passed through.
pub fn root_cause_line(error: &DataFusionError) -> String {
    let message = match error.find_root() {
        DataFusionError::External(inner) => match inner.downcast_ref::<tonic::Status>() {
            Some(status) => status.message().to_owned(),
            None => inner.to_string(),
        },
        other => other.message().into_owned(),
    };
    message.lines().next().unwrap_or_default().to_owned()
}
