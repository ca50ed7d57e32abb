//! The `kafka` and `upsert-kafka` connectors.

mod block;
mod client;
mod decode;
mod fetch;
mod layout;
mod metadata;
mod monitor;
mod offsets;
mod properties;
mod sink;
mod source;
#[cfg(test)]
mod tests;
mod topic_id;

use super::TableSpec;
use super::factory::ConnectorFactory;
use crate::Result;

pub(super) const FACTORY: ConnectorFactory = ConnectorFactory {
    name: "kafka",
    option_keys: options,
    infer_schema: None,
    create_source: Some(source::source),
    create_sink: Some(sink::sink),
};
pub(super) const UPSERT_FACTORY: ConnectorFactory = ConnectorFactory { name: "upsert-kafka", ..FACTORY };

const OPTIONS: &[&str] = &[
    "topic",
    "topic-pattern",
    "properties.*",
    "format",
    "key.format",
    "key.fields-prefix",
    "value.format",
    "value.fields-include",
    "scan.bounded.mode",
    "scan.bounded.specific-offsets",
    "scan.bounded.timestamp-millis",
    "scan.topic-partition-discovery.interval",
    "scan.parallelism",
    "sink.delivery-guarantee",
    "sink.parallelism",
    "sink.transactional-id-prefix",
];

/// An upsert table is keyed by its primary key, and is right only when read from its start.
const NOT_FOR_UPSERTS: &[&str] = &[
    "key.fields",
    "scan.startup.mode",
    "scan.startup.specific-offsets",
    "scan.startup.timestamp-millis",
    "sink.partitioner",
];

fn is_upsert(table: &TableSpec) -> bool {
    table.options.get("connector") == Some("upsert-kafka")
}

fn options(table: &TableSpec) -> Result<Vec<String>> {
    let own = OPTIONS.iter().chain(if is_upsert(table) { &[] } else { NOT_FOR_UPSERTS });
    Ok(own.map(|key| key.to_string()).chain(layout::format_options(table)?).collect())
}

/// The names in the `topic` option, in order.
fn topics(text: &str) -> Result<Vec<String>> {
    let legal = |name: &str| {
        (1..250).contains(&name.len()) && name.chars().all(|c| c.is_ascii_alphanumeric() || "._-".contains(c))
    };
    let names: std::collections::BTreeSet<&str> = text.split(';').map(str::trim).collect();
    match names.iter().find(|name| !legal(name)) {
        Some(name) => Err(crate::Error::invalid(format!("'{name}' cannot be the name of a topic"))
            .help("separate several topics with ';'")
            .near("topic")),
        None => Ok(names.into_iter().map(String::from).collect()),
    }
}
