//! A table's options for reaching its schema registry. No error or `Debug` output shows a credential.

use std::fmt;

use percent_encoding::percent_decode_str;
use url::Url;

use crate::options::{Options, parse_boolean, parse_option};
use crate::{Error, Result};

/// The names of each option without the format's prefix: Flink's, and then any that Flink also accepts.
const URL: &[&str] = &["url", "schema-registry.url"];
const SUBJECT: &[&str] = &["subject", "schema-registry.subject"];
const BASIC_SOURCE: &[&str] = &["basic-auth.credentials-source", "properties.basic.auth.credentials.source"];
const USER_INFO: &[&str] = &["basic-auth.user-info", "properties.basic.auth.user.info"];
const BEARER_SOURCE: &[&str] =
    &["bearer-auth.credentials-source", "properties.bearer.auth.credentials.source"];
const TOKEN: &[&str] = &["bearer-auth.token", "properties.bearer.auth.token"];
const AUTO_REGISTER: &[&str] = &["auto.register.schemas", "properties.auto.register.schemas"];
const TRUSTSTORE: &[&str] = &["ssl.truststore.location"];
const KEYSTORE: &[&str] = &["ssl.keystore.location"];
/// These are known only so that they can be refused with a remedy.
const STORE_PASSWORDS: &[&str] = &["ssl.truststore.password", "ssl.keystore.password"];

/// The names of all the options that [`RegistryOptions`] reads.
pub fn registry_option_names() -> Vec<&'static str> {
    [
        URL,
        SUBJECT,
        BASIC_SOURCE,
        USER_INFO,
        BEARER_SOURCE,
        TOKEN,
        AUTO_REGISTER,
        TRUSTSTORE,
        KEYSTORE,
        STORE_PASSWORDS,
    ]
    .concat()
}

/// What a client shows to a registry.
#[derive(Clone)]
pub enum RegistryCredentials {
    Basic { user: String, password: String },
    Bearer(String),
}

/// Where a table's registry is, and how to log in.
#[derive(Clone)]
pub struct RegistryOptions {
    /// The format's name, which starts the keys of its options.
    pub format: &'static str,
    /// The servers of the registry, without users and passwords. There is at least one.
    pub urls: Vec<Url>,
    pub credentials: Option<RegistryCredentials>,
    /// The path of a PEM file with the certificates to trust.
    pub truststore: Option<String>,
    /// The path of a PEM file with the client's key and certificate.
    pub keystore: Option<String>,
    /// Whether a sink registers its schema. Otherwise the subject must have it already.
    pub registers_schemas: bool,
    subject: Option<String>,
}

impl RegistryOptions {
    pub fn new(format: &'static str, options: &Options) -> Result<Self> {
        let reader = OptionReader { format, options };
        if let Some((key, _)) = reader.find(STORE_PASSWORDS) {
            return Err(Error::unsupported(format!("'{key}'"))
                .help("convert the store to a PEM file, which needs no password")
                .near(key));
        }
        let Some(mut urls) = reader.parsed(URL, parse_urls)? else {
            return Err(Error::invalid(format!("the option '{format}.url' is missing")));
        };
        let credentials = reader.credentials(&urls)?;
        for url in &mut urls {
            // Both fail only for a URL without a host.
            let _ = url.set_username("");
            let _ = url.set_password(None);
        }
        Ok(Self {
            format,
            urls,
            credentials,
            truststore: reader.string(TRUSTSTORE),
            keystore: reader.string(KEYSTORE),
            registers_schemas: reader.parsed(AUTO_REGISTER, parse_boolean)?.unwrap_or(true),
            subject: reader.string(SUBJECT),
        })
    }

    /// The subject that holds the table's schemas: the option, or else the connector's `default`.
    pub fn subject(&self, default: Option<&str>) -> Result<String> {
        let subject = self.subject.as_deref().or(default).map(str::to_owned);
        subject.ok_or_else(|| Error::invalid(format!("the option '{}.subject' is missing", self.format)))
    }
}

/// Names the registry, for messages.
impl fmt::Display for RegistryOptions {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        let urls: Vec<&str> = self.urls.iter().map(|url| url.as_str().trim_end_matches('/')).collect();
        write!(formatter, "the schema registry at {}", urls.join(","))
    }
}

impl fmt::Debug for RegistryOptions {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Display::fmt(self, formatter)
    }
}

/// Reads the options of one format by any of their names.
struct OptionReader<'a> {
    format: &'static str,
    options: &'a Options,
}

impl OptionReader<'_> {
    /// The key and the value of the first of `names` that is set.
    fn find(&self, names: &[&str]) -> Option<(String, &str)> {
        let mut keys = names.iter().map(|name| format!("{}.{name}", self.format));
        keys.find_map(|key| self.options.get(&key).map(|value| (key, value)))
    }

    fn string(&self, names: &[&str]) -> Option<String> {
        self.find(names).map(|(_, value)| value.to_owned())
    }

    fn parsed<T>(&self, names: &[&str], parse: impl FnOnce(&str) -> Result<T>) -> Result<Option<T>> {
        self.find(names).map(|(key, value)| parse_option(&key, value, parse)).transpose()
    }

    /// The credentials in the options, or else in the first of the `urls` that has any.
    fn credentials(&self, urls: &[Url]) -> Result<Option<RegistryCredentials>> {
        let in_url = urls.iter().find(|url| !url.username().is_empty()).map(credentials_of_url);
        let user_info = self.parsed(USER_INFO, parse_user_info)?;
        let token = self.string(TOKEN).map(RegistryCredentials::Bearer);
        let source_needs = |credentials: Option<RegistryCredentials>, names: &[&str]| {
            credentials
                .ok_or_else(|| Error::invalid(format!("it needs a login in '{}.{}'", self.format, names[0])))
        };
        let chosen_basic = self.parsed(BASIC_SOURCE, |source| match source {
            "USER_INFO" => source_needs(user_info.clone(), USER_INFO),
            "URL" => source_needs(in_url.clone(), URL),
            _ => Err(Error::invalid("only USER_INFO and URL are supported")),
        })?;
        self.parsed(BEARER_SOURCE, |source| match source {
            "STATIC_TOKEN" => source_needs(token.clone(), TOKEN),
            _ => Err(Error::invalid("only STATIC_TOKEN is supported")),
        })?;
        match (chosen_basic.or(user_info).or(in_url), token) {
            (Some(_), Some(_)) => Err(Error::invalid("the schema registry has both a password and a token")
                .help("keep only one of them")),
            (basic, bearer) => Ok(basic.or(bearer)),
        }
    }
}

/// Parses URLs that are joined by commas. The error does not quote them, as they may hold a password.
fn parse_urls(text: &str) -> Result<Vec<Url>> {
    let parse_url = |text: &str| match Url::parse(text.trim()) {
        Ok(url) if matches!(url.scheme(), "http" | "https") && url.query().is_none() => Ok(url),
        _ => Err(Error::invalid("it is not an http or https URL without a query")),
    };
    text.split(',').map(parse_url).collect()
}

fn parse_user_info(text: &str) -> Result<RegistryCredentials> {
    let (user, password) = text.split_once(':').ok_or_else(|| Error::invalid("it is not user:password"))?;
    Ok(RegistryCredentials::Basic { user: user.to_owned(), password: password.to_owned() })
}

fn credentials_of_url(url: &Url) -> RegistryCredentials {
    let decode = |text: &str| percent_decode_str(text).decode_utf8_lossy().into_owned();
    RegistryCredentials::Basic {
        user: decode(url.username()),
        password: decode(url.password().unwrap_or("")),
    }
}
