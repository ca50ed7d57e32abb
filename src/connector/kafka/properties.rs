//! Turns a table's `properties.*` into librdkafka's settings, from the Java client's names too.

use std::collections::BTreeMap;
use std::fmt;
use std::time::Duration;

use rdkafka::ClientConfig;
use rdkafka::types::RDKafkaConfRes;
use regex::Regex;

use crate::options::{self, Options, parse_count};
use crate::{Error, Result};

/// The Java client's names, and librdkafka's for the same thing.
const RENAMED: &[(&str, &str)] = &[
    ("fetch.max.wait.ms", "fetch.wait.max.ms"),
    ("max.request.size", "message.max.bytes"),
    ("receive.buffer.bytes", "socket.receive.buffer.bytes"),
    ("send.buffer.bytes", "socket.send.buffer.bytes"),
    ("ssl.keystore.certificate.chain", "ssl.certificate.pem"),
    ("ssl.keystore.key", "ssl.key.pem"),
    ("ssl.truststore.certificates", "ssl.ca.pem"),
    ("ssl.truststore.location", "ssl.ca.location"),
    // librdkafka has two names for each of these. With one, a table's value replaces our default.
    ("request.required.acks", "acks"),
    ("max.in.flight.requests.per.connection", "max.in.flight"),
    ("metadata.broker.list", "bootstrap.servers"),
];

const RUNS_CODE: &str = "a script may not load or run other programs";
const OURS: &str = "the connector sets it";

const REFUSED: &[(&str, &str)] = &[
    ("plugin.library.paths", RUNS_CODE),
    ("sasl.kerberos.kinit.cmd", RUNS_CODE),
    ("ssl.engine.location", RUNS_CODE),
    ("ssl.providers", RUNS_CODE),
    ("auto.commit.enable", OURS),
    ("delivery.report.only.error", OURS),
    ("enable.auto.offset.store", OURS),
    ("enable.partition.eof", OURS),
    ("test.mock.num.brokers", "name a broker in 'properties.bootstrap.servers'"),
    ("transactional.id", "the sink is at-least-once, and uses no transactions"),
];

/// Values may be secrets, so `Debug` shows none and messages pass through [`Self::scrub`].
#[derive(Clone)]
pub struct Properties {
    native: BTreeMap<String, String>,
    /// Where a partition with no committed offset starts. The client itself never resets an offset.
    pub reset: Option<String>,
    /// How long the brokers have to answer when the job starts.
    pub patience: Duration,
}

impl fmt::Debug for Properties {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_set().entries(self.native.keys()).finish()
    }
}

fn refuse(key: &str, why: &str) -> Error {
    let key = format!("properties.{key}");
    Error::invalid(format!("'{key}' is not supported as it is given")).help(why).near(key)
}

impl Properties {
    pub fn new(options: &Options) -> Result<Self> {
        options.required("properties.bootstrap.servers")?;
        let given = options.iter().filter_map(|(key, value)| Some((key.strip_prefix("properties.")?, value)));
        let mut given: BTreeMap<&str, &str> = given.collect();
        let mut native = BTreeMap::new();
        let mut set = |key: &str, value: &str| native.insert(key.to_owned(), value.to_owned());

        let reset = given.remove("auto.offset.reset").map(String::from);
        let patience = given.remove("default.api.timeout.ms");
        let patience = patience
            .map(|text| options::parse_option("properties.default.api.timeout.ms", text, parse_count::<u32>));
        // A micro-batch's budget takes its place.
        given.remove("max.poll.records");
        if given.remove("enable.auto.commit").is_some_and(|value| !value.eq_ignore_ascii_case("false")) {
            return Err(refuse(
                "enable.auto.commit",
                "offsets are committed to the group after each checkpoint",
            ));
        }
        if let Some(bytes) = given.remove("buffer.memory") {
            let bytes = options::parse_option("properties.buffer.memory", bytes, parse_count::<u64>)?;
            set("queue.buffering.max.kbytes", &bytes.div_ceil(1024).to_string());
        }
        if let Some(config) = given.remove("sasl.jaas.config") {
            let (username, password) = login(config).ok_or_else(|| {
                refuse(
                    "sasl.jaas.config",
                    "it must be a PlainLoginModule or ScramLoginModule with a username and a password",
                )
            })?;
            set("sasl.username", &username);
            set("sasl.password", &password);
        }
        if given.get("ssl.endpoint.identification.algorithm") == Some(&"") {
            given.insert("ssl.endpoint.identification.algorithm", "none");
        }
        let trust = given.remove("ssl.truststore.type");
        let is_pem = |kind: &str| kind.eq_ignore_ascii_case("PEM");
        if !trust.map_or(!given.contains_key("ssl.truststore.location"), is_pem) {
            return Err(refuse(
                "ssl.truststore.location",
                "export it as PEM, and set 'properties.ssl.truststore.type' = 'PEM'",
            ));
        }
        match given.remove("ssl.keystore.type") {
            Some(kind) if is_pem(kind) => {
                if let Some(file) = given.remove("ssl.keystore.location") {
                    set("ssl.key.location", file);
                    set("ssl.certificate.location", file);
                }
            }
            Some(kind) if !kind.eq_ignore_ascii_case("PKCS12") => {
                return Err(refuse("ssl.keystore.type", "convert the key store to PKCS12 or PEM"));
            }
            _ => {}
        }
        for (key, value) in given {
            let name = RENAMED.iter().find(|(java, _)| *java == key).map_or(key, |(_, name)| name);
            // librdkafka also takes any topic setting with this prefix.
            let bare = name.trim_start_matches("topic.");
            if let Some((_, why)) = REFUSED.iter().find(|(refused, _)| *refused == bare) {
                return Err(refuse(key, why));
            }
            if bare != name && ["auto.offset.reset", "acks", "request.required.acks"].contains(&bare) {
                return Err(refuse(key, "leave out 'topic.'"));
            }
            check(key, name, value)?;
            set(name, value);
        }
        let patience = Duration::from_millis(patience.transpose()?.unwrap_or(10_000).into());
        Ok(Self { native, reset, patience })
    }

    pub fn get(&self, key: &str) -> Option<&str> {
        self.native.get(key).map(String::as_str)
    }

    /// Makes a producer keep each partition's messages in order through retries.
    ///
    /// Idempotence does that, and is on unless the table turns it off or asks for fewer acknowledgements
    /// than it needs. Without it, only one request may be in flight.
    pub fn keep_order(&mut self) {
        let is_idempotent = match self.get("enable.idempotence") {
            Some(value) => ["true", "t", "1"].contains(&value.to_lowercase().as_str()),
            None => matches!(self.get("acks"), None | Some("all" | "-1")),
        };
        self.native.insert("enable.idempotence".into(), is_idempotent.to_string());
        if !is_idempotent {
            self.native.insert("max.in.flight".into(), "1".into());
        }
    }

    /// The table's settings over `defaults`.
    pub fn config(&self, defaults: &[(&str, &str)]) -> ClientConfig {
        let defaults = [("client.id", "sakia"), ("log_level", "0")].iter().chain(defaults);
        defaults.map(|(key, value)| (key.to_string(), value.to_string())).chain(self.native.clone()).collect()
    }

    /// `text` without any secret that a library or a broker has quoted in it.
    pub fn scrub(&self, text: &str) -> String {
        let is_secret = |key: &str| {
            ["password", "secret", "passphrase", "key.pem", "oauthbearer.config"]
                .iter()
                .any(|word| key.contains(word))
        };
        let secrets = self.native.iter().filter(|(key, value)| is_secret(key) && !value.is_empty());
        secrets.fold(text.to_owned(), |text, (_, secret)| text.replace(secret, "***"))
    }
}

/// Has librdkafka judge one setting. Its own message is left out, as it quotes the value.
fn check(key: &str, name: &str, value: &str) -> Result<()> {
    use rdkafka::error::KafkaError::ClientConfig as Wrong;
    let key = format!("properties.{key}");
    let message = match ClientConfig::new().set(name, value).create_native_config() {
        Ok(_) => return Ok(()),
        Err(Wrong(RDKafkaConfRes::RD_KAFKA_CONF_UNKNOWN, ..)) => format!("unknown option '{key}'"),
        Err(_) => format!("the Kafka client does not take '{key}' with this value"),
    };
    Err(Error::invalid(message).help("'properties.*' are librdkafka's settings").near(key))
}

/// The username and password of a JAAS entry that has nothing else.
fn login(config: &str) -> Option<(String, String)> {
    const PAIR: &str = r#"\s+(username|password)\s*=\s*("(?:[^"\\]|\\.)*"|'(?:[^'\\]|\\.)*'|[^\s;"']+)"#;
    let entry =
        Regex::new(&format!(r"^\s*[\w.]*(?:Plain|Scram)LoginModule\s+required{PAIR}{PAIR}\s*;?\s*$")).ok()?;
    let escape = Regex::new(r"\\(.)").ok()?;
    let (_, [first_key, first, second_key, second]) = entry.captures(config)?.extract();
    let [first, second] = [first, second].map(|value| match value.starts_with(['"', '\'']) {
        true => escape.replace_all(&value[1..value.len() - 1], "$1").into_owned(),
        false => value.to_owned(),
    });
    match (first_key, second_key) {
        ("username", "password") => Some((first, second)),
        ("password", "username") => Some((second, first)),
        _ => None,
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn properties(given: &[(&str, &str)]) -> Result<Properties> {
        let given = [("bootstrap.servers", "broker:9092")].iter().chain(given);
        Properties::new(&given.map(|(key, value)| (format!("properties.{key}"), *value)).collect())
    }

    #[test]
    fn the_java_clients_spellings_are_translated() {
        let jaas = r#"org.apache.kafka.common.security.scram.ScramLoginModule required password="hun\"ter 2" username=ada;"#;
        let properties = properties(&[
            ("security.protocol", "SASL_SSL"),
            ("sasl.mechanism", "SCRAM-SHA-512"),
            ("sasl.jaas.config", jaas),
            ("ssl.truststore.type", "PEM"),
            ("ssl.truststore.location", "ca.pem"),
            ("ssl.endpoint.identification.algorithm", ""),
        ])
        .unwrap();
        let keys =
            ["sasl.username", "sasl.password", "ssl.ca.location", "ssl.endpoint.identification.algorithm"];
        assert_eq!(keys.map(|key| properties.get(key).unwrap()), ["ada", "hun\"ter 2", "ca.pem", "none"]);
        assert_eq!(properties.scrub("refused hun\"ter 2"), "refused ***");
        assert!(!format!("{properties:?}").contains("ter 2"));
    }

    #[test]
    fn a_producer_without_idempotence_has_one_request_in_flight() {
        let in_flight = |given: &[(&str, &str)]| {
            let mut properties = properties(given).unwrap();
            properties.keep_order();
            properties.get("max.in.flight").map(String::from)
        };
        let several = ("max.in.flight.requests.per.connection", "5");
        assert_eq!(in_flight(&[]), None);
        assert_eq!(in_flight(&[several]).unwrap(), "5");
        assert_eq!(in_flight(&[("enable.idempotence", "false")]).unwrap(), "1");
        assert_eq!(in_flight(&[("enable.idempotence", "FALSE"), several]).unwrap(), "1");
        assert_eq!(in_flight(&[("acks", "1"), several]).unwrap(), "1");
    }

    #[test]
    fn a_refusal_names_the_key_and_never_the_value() {
        for key in [
            "sasl.pasword",
            "security.protocol",
            "sasl.jaas.config",
            "ssl.truststore.location",
            "transactional.id",
        ] {
            let error = properties(&[(key, "hunter2")]).unwrap_err().to_string();
            assert!(error.contains(key) && !error.contains("hunter2"), "{error}");
        }
    }
}
