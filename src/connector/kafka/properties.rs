//! Turns a table's `properties.*` options into librdkafka's settings. The Java client's names are accepted too.

use std::collections::BTreeMap;
use std::fmt;
use std::time::Duration;

use rdkafka::ClientConfig;
use rdkafka::error::KafkaError;
use rdkafka::types::RDKafkaConfRes;
use regex::Regex;

use crate::options::{Options, parse_count, parse_option};
use crate::{Error, Result};

const DEFAULT_API_TIMEOUT_MILLIS: u32 = 10_000;

/// Pairs of a name that a table may use and librdkafka's name for the same setting.
const ALIASES: &[(&str, &str)] = &[
    // These are the Java client's names.
    ("fetch.max.wait.ms", "fetch.wait.max.ms"),
    ("max.request.size", "message.max.bytes"),
    ("receive.buffer.bytes", "socket.receive.buffer.bytes"),
    ("send.buffer.bytes", "socket.send.buffer.bytes"),
    ("ssl.keystore.certificate.chain", "ssl.certificate.pem"),
    ("ssl.keystore.key", "ssl.key.pem"),
    ("ssl.truststore.certificates", "ssl.ca.pem"),
    ("ssl.truststore.location", "ssl.ca.location"),
    // librdkafka has two names for each of these. Using only one lets a table's value replace the connector's default.
    ("request.required.acks", "acks"),
    ("max.in.flight.requests.per.connection", "max.in.flight"),
    ("metadata.broker.list", "bootstrap.servers"),
];

const RUNS_OTHER_CODE: &str = "a script may not load or run other programs";
const SET_BY_CONNECTOR: &str = "the connector sets it";

/// The settings that a table may not have, each with the reason or the remedy.
const REFUSED_SETTINGS: &[(&str, &str)] = &[
    ("plugin.library.paths", RUNS_OTHER_CODE),
    ("sasl.kerberos.kinit.cmd", RUNS_OTHER_CODE),
    ("ssl.engine.location", RUNS_OTHER_CODE),
    ("ssl.providers", RUNS_OTHER_CODE),
    ("auto.commit.enable", SET_BY_CONNECTOR),
    ("delivery.report.only.error", SET_BY_CONNECTOR),
    ("enable.auto.offset.store", SET_BY_CONNECTOR),
    ("enable.partition.eof", SET_BY_CONNECTOR),
    ("test.mock.num.brokers", "name a broker in 'properties.bootstrap.servers'"),
    ("transactional.id", "the sink is at-least-once, and uses no transactions"),
];

/// A setting whose name contains one of these has a secret value.
const SECRET_MARKERS: [&str; 5] = ["password", "secret", "passphrase", "key.pem", "oauthbearer.config"];

/// The settings of a table's Kafka clients. Values may be secrets, so `Debug` shows none, and error messages pass
/// through [`Self::redact`].
#[derive(Clone)]
pub struct KafkaProperties {
    /// By librdkafka's names.
    settings: BTreeMap<String, String>,
    /// Where a partition with no committed offset starts. The connector applies this: the client never resets an
    /// offset.
    pub auto_offset_reset: Option<String>,
    /// How long the brokers have to answer when the job starts.
    pub api_timeout: Duration,
}

impl fmt::Debug for KafkaProperties {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.debug_set().entries(self.settings.keys()).finish()
    }
}

impl KafkaProperties {
    pub fn from_options(options: &Options) -> Result<Self> {
        options.required("properties.bootstrap.servers")?;
        let properties =
            options.iter().filter_map(|(key, value)| Some((key.strip_prefix("properties.")?, value)));
        let mut translator =
            PropertyTranslator { untranslated: properties.collect(), settings: BTreeMap::new() };

        let auto_offset_reset = translator.take("auto.offset.reset").map(String::from);
        let api_timeout = translator.take("default.api.timeout.ms");
        translator.translate_batching()?;
        translator.translate_login()?;
        translator.translate_tls()?;
        let settings = translator.finish()?;

        let api_timeout_millis = match api_timeout {
            Some(text) => parse_option("properties.default.api.timeout.ms", text, parse_count::<u32>)?,
            None => DEFAULT_API_TIMEOUT_MILLIS,
        };
        Ok(Self {
            settings,
            auto_offset_reset,
            api_timeout: Duration::from_millis(api_timeout_millis.into()),
        })
    }

    /// The table's value for a setting, by librdkafka's name.
    pub fn get(&self, name: &str) -> Option<&str> {
        self.settings.get(name).map(String::as_str)
    }

    /// Whether the table names a consumer group.
    pub fn has_group(&self) -> bool {
        self.settings.contains_key("group.id")
    }

    /// Makes a producer keep each partition's messages in order through retries.
    ///
    /// Idempotence does that, and is on unless the table turns it off or asks for fewer acknowledgements than it needs.
    /// Without idempotence, only one request may be in flight.
    pub fn preserve_order(&mut self) {
        let is_idempotent = match self.get("enable.idempotence") {
            Some(value) => ["true", "t", "1"].contains(&value.to_lowercase().as_str()),
            None => matches!(self.get("acks"), None | Some("all" | "-1")),
        };
        self.settings.insert("enable.idempotence".into(), is_idempotent.to_string());
        if !is_idempotent {
            self.settings.insert("max.in.flight".into(), "1".into());
        }
    }

    /// The configuration of a client, in which the table's settings override `defaults`.
    pub fn client_config(&self, defaults: &[(&str, &str)]) -> ClientConfig {
        let defaults = [("client.id", "sakia"), ("log_level", "0")].iter().chain(defaults);
        let defaults = defaults.map(|(name, value)| (name.to_string(), value.to_string()));
        defaults.chain(self.settings.clone()).collect()
    }

    /// Replaces with `***` any secret that a library or a broker has quoted in `text`.
    pub fn redact(&self, text: &str) -> String {
        let mut redacted = text.to_owned();
        for (name, value) in &self.settings {
            if !value.is_empty() && SECRET_MARKERS.iter().any(|marker| name.contains(marker)) {
                redacted = redacted.replace(value, "***");
            }
        }
        redacted
    }
}

/// Translates a table's properties into librdkafka's settings, a few at a time.
struct PropertyTranslator<'a> {
    /// The properties that are left, without the prefix `properties.`.
    untranslated: BTreeMap<&'a str, &'a str>,
    settings: BTreeMap<String, String>,
}

impl<'a> PropertyTranslator<'a> {
    /// Removes a property that is not passed to librdkafka as it is, and returns its value.
    fn take(&mut self, key: &str) -> Option<&'a str> {
        self.untranslated.remove(key)
    }

    fn set(&mut self, name: &str, value: &str) {
        self.settings.insert(name.to_owned(), value.to_owned());
    }

    /// Translates the Java client's settings for polls, commits and buffers.
    fn translate_batching(&mut self) -> Result<()> {
        // A micro-batch's budget takes the place of this limit.
        self.take("max.poll.records");
        if self.take("enable.auto.commit").is_some_and(|value| !value.eq_ignore_ascii_case("false")) {
            return Err(refusal(
                "enable.auto.commit",
                "offsets are committed to the group after each checkpoint",
            ));
        }
        if let Some(text) = self.take("buffer.memory") {
            let bytes = parse_option("properties.buffer.memory", text, parse_count::<u64>)?;
            self.set("queue.buffering.max.kbytes", &bytes.div_ceil(1024).to_string());
        }
        Ok(())
    }

    /// Translates the Java client's JAAS entry.
    fn translate_login(&mut self) -> Result<()> {
        let Some(entry) = self.take("sasl.jaas.config") else { return Ok(()) };
        let Some(login) = parse_jaas_entry(entry) else {
            let help = "it must be a PlainLoginModule or ScramLoginModule with a username and a password";
            return Err(refusal("sasl.jaas.config", help));
        };
        self.set("sasl.username", &login.username);
        self.set("sasl.password", &login.password);
        Ok(())
    }

    /// Translates the Java client's trust store and key store. librdkafka cannot read Java's own JKS format.
    fn translate_tls(&mut self) -> Result<()> {
        // The Java client turns the check of the host name off with an empty value.
        if let Some(algorithm) = self.untranslated.get_mut("ssl.endpoint.identification.algorithm")
            && algorithm.is_empty()
        {
            *algorithm = "none";
        }
        let is_trust_store_readable = match self.take("ssl.truststore.type") {
            Some(store_type) => store_type.eq_ignore_ascii_case("PEM"),
            None => !self.untranslated.contains_key("ssl.truststore.location"),
        };
        if !is_trust_store_readable {
            let help = "export it as PEM, and set 'properties.ssl.truststore.type' = 'PEM'";
            return Err(refusal("ssl.truststore.location", help));
        }
        let Some(key_store_type) = self.take("ssl.keystore.type") else { return Ok(()) };
        if key_store_type.eq_ignore_ascii_case("PEM") {
            if let Some(file) = self.take("ssl.keystore.location") {
                self.set("ssl.key.location", file);
                self.set("ssl.certificate.location", file);
            }
        } else if !key_store_type.eq_ignore_ascii_case("PKCS12") {
            return Err(refusal("ssl.keystore.type", "convert the key store to PKCS12 or PEM"));
        }
        Ok(())
    }

    /// Checks the properties that are left, passes them on under librdkafka's names, and returns all the settings.
    fn finish(mut self) -> Result<BTreeMap<String, String>> {
        for (key, value) in std::mem::take(&mut self.untranslated) {
            let name = ALIASES.iter().find(|(alias, _)| *alias == key).map_or(key, |(_, name)| name);
            // librdkafka also takes any topic setting with this prefix.
            let unprefixed = name.trim_start_matches("topic.");
            if let Some((_, help)) = REFUSED_SETTINGS.iter().find(|(refused, _)| *refused == unprefixed) {
                return Err(refusal(key, help));
            }
            if unprefixed != name
                && ["auto.offset.reset", "acks", "request.required.acks"].contains(&unprefixed)
            {
                return Err(refusal(key, "leave out 'topic.'"));
            }
            check_with_librdkafka(key, name, value)?;
            self.set(name, value);
        }
        Ok(self.settings)
    }
}

/// The error for the option `properties.<key>`. It never quotes the value.
fn refusal(key: &str, help: &str) -> Error {
    let option = format!("properties.{key}");
    Error::invalid(format!("'{option}' is not supported as it is given")).help(help).near(option)
}

/// Has librdkafka check the setting `name`, which the table wrote as `properties.<key>`. librdkafka's own message is
/// left out of the error, because it quotes the value.
fn check_with_librdkafka(key: &str, name: &str, value: &str) -> Result<()> {
    let option = format!("properties.{key}");
    let message = match ClientConfig::new().set(name, value).create_native_config() {
        Ok(_) => return Ok(()),
        Err(KafkaError::ClientConfig(RDKafkaConfRes::RD_KAFKA_CONF_UNKNOWN, ..)) => {
            format!("unknown option '{option}'")
        }
        Err(_) => format!("the Kafka client does not take '{option}' with this value"),
    };
    Err(Error::invalid(message).help("'properties.*' are librdkafka's settings").near(option))
}

/// The credentials for SASL's PLAIN or SCRAM mechanism.
struct SaslLogin {
    username: String,
    password: String,
}

/// Parses an entry such as `PlainLoginModule required username="a" password="b";`. `None` if it has anything else.
fn parse_jaas_entry(entry: &str) -> Option<SaslLogin> {
    // A value is in double quotes, in single quotes, or bare.
    const PAIR: &str = r#"\s+(username|password)\s*=\s*("(?:[^"\\]|\\.)*"|'(?:[^'\\]|\\.)*'|[^\s;"']+)"#;
    let entry_pattern =
        Regex::new(&format!(r"^\s*[\w.]*(?:Plain|Scram)LoginModule\s+required{PAIR}{PAIR}\s*;?\s*$")).ok()?;
    let escape_pattern = Regex::new(r"\\(.)").ok()?;
    let unquote = |value: &str| {
        if value.starts_with(['"', '\'']) {
            escape_pattern.replace_all(&value[1..value.len() - 1], "$1").into_owned()
        } else {
            value.to_owned()
        }
    };
    match entry_pattern.captures(entry)?.extract() {
        (_, ["username", username, "password", password] | ["password", password, "username", username]) => {
            Some(SaslLogin { username: unquote(username), password: unquote(password) })
        }
        _ => None,
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Reads these properties, which lack their prefix, together with a bootstrap server.
    fn properties(pairs: &[(&str, &str)]) -> Result<KafkaProperties> {
        let pairs = [("bootstrap.servers", "broker:9092")].iter().chain(pairs);
        KafkaProperties::from_options(
            &pairs.map(|(key, value)| (format!("properties.{key}"), *value)).collect(),
        )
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
        let names =
            ["sasl.username", "sasl.password", "ssl.ca.location", "ssl.endpoint.identification.algorithm"];
        assert_eq!(names.map(|name| properties.get(name).unwrap()), ["ada", "hun\"ter 2", "ca.pem", "none"]);
        assert_eq!(properties.redact("refused hun\"ter 2"), "refused ***");
        assert!(!format!("{properties:?}").contains("ter 2"));
    }

    #[test]
    fn a_producer_without_idempotence_has_one_request_in_flight() {
        let max_in_flight = |pairs: &[(&str, &str)]| {
            let mut properties = properties(pairs).unwrap();
            properties.preserve_order();
            properties.get("max.in.flight").map(String::from)
        };
        let five_in_flight = ("max.in.flight.requests.per.connection", "5");
        assert_eq!(max_in_flight(&[]), None);
        assert_eq!(max_in_flight(&[five_in_flight]).unwrap(), "5");
        assert_eq!(max_in_flight(&[("enable.idempotence", "false")]).unwrap(), "1");
        assert_eq!(max_in_flight(&[("enable.idempotence", "FALSE"), five_in_flight]).unwrap(), "1");
        assert_eq!(max_in_flight(&[("acks", "1"), five_in_flight]).unwrap(), "1");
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
