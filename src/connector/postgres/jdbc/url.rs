//! Reads the URL of PostgreSQL's JDBC driver. No message quotes the URL, which may hold a password.

use std::time::Duration;

use percent_encoding::percent_decode_str;
use url::Url;

use crate::connector::postgres::connection::{DEFAULT_PORT, Endpoint, SslMode};
use crate::options::{parse_boolean, parse_option, unknown_name};
use crate::{Error, Result};

const URL_FORM: &str = "write jdbc:postgresql://host:port/database, with one host";

const PARAMETERS: &[&str] = &[
    "user",
    "password",
    "ssl",
    "sslmode",
    "sslrootcert",
    "sslcert",
    "sslkey",
    "currentSchema",
    "ApplicationName",
    "connectTimeout",
];

/// The parameters that only tune the Java driver.
const IGNORED_PARAMETERS: &[&str] = &[
    "binaryTransfer",
    "characterEncoding",
    "defaultRowFetchSize",
    "loginTimeout",
    "prepareThreshold",
    "reWriteBatchedInserts",
    "socketTimeout",
    "stringtype",
    "tcpKeepAlive",
    "useUnicode",
];

/// The endpoint's user is empty if the URL names none.
pub fn parse_jdbc_url(text: &str) -> Result<Endpoint> {
    let malformed = || Error::invalid("this is not a JDBC URL of PostgreSQL").help(URL_FORM);
    let text = text.trim().strip_prefix("jdbc:").ok_or_else(malformed)?;
    let (system, _) = text.split_once(':').ok_or_else(malformed)?;
    if system != "postgresql" {
        let system: String = system.chars().take_while(char::is_ascii_alphanumeric).collect();
        let error = Error::unsupported(format!("the database {system}"));
        return Err(error.help("the jdbc connector speaks only to PostgreSQL, at a jdbc:postgresql:// URL"));
    }
    let url = Url::parse(text).map_err(|_| malformed())?;
    let host = url.host_str().filter(|host| !host.contains(',')).ok_or_else(malformed)?;
    let database = url.path().strip_prefix('/').filter(|name| !name.is_empty()).ok_or_else(malformed)?;
    if !url.username().is_empty() || url.password().is_some() || url.fragment().is_some() {
        return Err(malformed().help("give the credentials in the options 'username' and 'password'"));
    }
    let database = percent_decode_str(database).decode_utf8().map_err(|_| malformed())?;
    let mut endpoint =
        Endpoint::new(host.trim_matches(['[', ']']), url.port().unwrap_or(DEFAULT_PORT), &database, "");

    let has_ssl_mode = url.query_pairs().any(|(key, _)| key == "sslmode");
    for (key, value) in url.query_pairs() {
        if key == "ssl" {
            // The JDBC driver takes `ssl` alone for the strictest mode.
            if (value.is_empty() || parse_option("ssl", &value, parse_boolean)?) && !has_ssl_mode {
                endpoint.tls.mode = SslMode::VerifyFull;
            }
        } else {
            apply_parameter(&mut endpoint, &key, value.into_owned())?;
        }
    }
    endpoint.tls.check()?;
    Ok(endpoint)
}

fn apply_parameter(endpoint: &mut Endpoint, key: &str, value: String) -> Result<()> {
    match key {
        "user" => endpoint.user = value,
        "password" => endpoint.password = Some(value),
        "sslmode" => endpoint.tls.mode = SslMode::parse(&value)?,
        "sslrootcert" => endpoint.tls.root_certificates = Some(value.into()),
        "sslcert" => endpoint.tls.client_certificate = Some(value.into()),
        "sslkey" => endpoint.tls.client_key = Some(value.into()),
        "currentSchema" => endpoint.search_path = Some(value),
        "ApplicationName" => endpoint.application_name = value,
        "connectTimeout" => {
            let seconds =
                value.parse().map_err(|_| Error::invalid("connectTimeout is not a number of seconds"))?;
            endpoint.connect_timeout =
                if seconds == 0 { Duration::MAX } else { Duration::from_secs(seconds) };
        }
        _ if IGNORED_PARAMETERS.contains(&key) => {}
        // An unescaped `&` would make the rest of a password look like a parameter.
        _ if endpoint.password.is_some() => {
            let error = Error::invalid("a parameter after the password is unknown");
            return Err(error.help("move the password to the option 'password'"));
        }
        _ => return Err(unknown_name("parameter", key, PARAMETERS.iter().copied())),
    }
    Ok(())
}
