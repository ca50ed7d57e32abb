//! Who may call a worker, and whom a caller trusts: the shared token, and the certificate authority.

use std::ffi::{OsStr, OsString};
use std::path::Path;

use http::HeaderValue;
use http::header::AUTHORIZATION;
use subtle::ConstantTimeEq;
use tonic::transport::{Certificate, ClientTlsConfig};

use crate::{Error, Result};

/// The environment variable that holds the shared token.
pub const TOKEN_VARIABLE: &str = "SAKIA_WORKER_TOKEN";
/// The environment variable that names a PEM file of the authority that signed the workers' certificates.
const CA_VARIABLE: &str = "SAKIA_WORKER_CA";
const MIN_TOKEN_LENGTH: usize = 16;
/// What a worker tells a caller whose token it refuses.
pub const BAD_TOKEN_MESSAGE: &str = "the token is wrong or missing";

/// The token that a process presents and requires, and the authority that it trusts.
#[derive(Clone, Default)]
pub struct Credentials {
    /// The value of the `authorization` header, if there is a token.
    bearer: Option<HeaderValue>,
    /// Trusted in place of the system's authorities.
    authority: Option<Certificate>,
}

impl Credentials {
    pub fn from_environment() -> Result<Self> {
        let mut credentials = Self::default();
        if let Some(token) = non_empty_variable(TOKEN_VARIABLE) {
            credentials.bearer = Some(bearer_header(&token)?);
        }
        if let Some(path) = non_empty_variable(CA_VARIABLE) {
            let pem = read_pem(path.as_ref()).map_err(|error| error.at(CA_VARIABLE))?;
            credentials.authority = Some(Certificate::from_pem(pem));
        }
        Ok(credentials)
    }

    pub fn has_token(&self) -> bool {
        self.bearer.is_some()
    }

    /// The `authorization` header for a call to a worker.
    pub fn bearer(&self) -> Option<HeaderValue> {
        self.bearer.clone()
    }

    /// On a worker, lets a request through if it has the token, or if the worker requires no token. The comparison
    /// takes constant time.
    pub fn authenticate(&self, request: tonic::Request<()>) -> Result<tonic::Request<()>, tonic::Status> {
        let Some(expected) = &self.bearer else { return Ok(request) };
        let presented =
            request.metadata().get(AUTHORIZATION.as_str()).map_or(&[][..], |value| value.as_bytes());
        if bool::from(expected.as_bytes().ct_eq(presented)) {
            Ok(request)
        } else {
            Err(tonic::Status::unauthenticated(BAD_TOKEN_MESSAGE))
        }
    }

    /// The TLS settings for a call to a worker.
    pub fn client_tls_config(&self) -> ClientTlsConfig {
        match &self.authority {
            Some(authority) => ClientTlsConfig::new().ca_certificate(authority.clone()),
            None => ClientTlsConfig::new().with_native_roots(),
        }
    }
}

fn non_empty_variable(name: &str) -> Option<OsString> {
    std::env::var_os(name).filter(|value| !value.is_empty())
}

fn bearer_header(token: &OsStr) -> Result<HeaderValue> {
    if let Some(token) = token.to_str().map(str::trim)
        && token.len() >= MIN_TOKEN_LENGTH
        && let Ok(mut header) = HeaderValue::try_from(format!("Bearer {token}"))
    {
        header.set_sensitive(true);
        return Ok(header);
    }
    let message = format!("{TOKEN_VARIABLE} must be one line of at least {MIN_TOKEN_LENGTH} characters");
    Err(Error::invalid(message).help("make one with: openssl rand -hex 32"))
}

/// Reads a file of certificates or of a private key.
pub fn read_pem(path: &Path) -> Result<Vec<u8>> {
    std::fs::read(path).map_err(|error| {
        Error::invalid(format!("cannot read {}: {error}", path.display())).with_source(error)
    })
}
