//! Sends requests to a REST catalog, with a bearer token that is renewed when the catalog refuses it.
//!
//! The client of the `iceberg` crate is not used. Its commit starts over from the table's latest version by itself,
//! which would repeat a commit whose answer was lost, and it never renews a token.

use std::time::Duration;

use bytes::Bytes;
use parking_lot::Mutex;
use reqwest::{Client, RequestBuilder, StatusCode};
use serde::Deserialize;
use serde::de::DeserializeOwned;
use serde_json::Value;
use url::Url;

use super::options::parse_http_url;
use crate::options::Options;
use crate::store::redact_urls;
use crate::{Error, Result};

const CONNECT_TIMEOUT: Duration = Duration::from_secs(10);
const REQUEST_TIMEOUT: Duration = Duration::from_secs(60);
/// The pauses before the repetitions of a request that changes nothing, which bridge an outage of 20 seconds.
const RETRY_PAUSES_MILLIS: [u64; 9] = [50, 200, 500, 1000, 2000, 4000, 4000, 4000, 4000];

/// A connection to one catalog.
pub struct CatalogHttp {
    client: Client,
    token: Mutex<Option<String>>,
    oauth: Option<OAuthClient>,
}

/// What is needed to get a token by OAuth2's client credentials grant.
struct OAuthClient {
    url: Url,
    form: Vec<(&'static str, String)>,
}

/// A catalog's answer, whatever its status.
pub struct CatalogAnswer {
    pub status: StatusCode,
    body: Bytes,
}

impl CatalogAnswer {
    /// Whether the failure is the server's or a gateway's, so that the request may have had its effect, or may work later.
    pub fn is_transient(&self) -> bool {
        self.status.is_server_error()
            || [StatusCode::REQUEST_TIMEOUT, StatusCode::TOO_MANY_REQUESTS].contains(&self.status)
    }

    /// Parses the body of a success. The error leaves out the body, which may hold credentials.
    pub fn parse<T: DeserializeOwned>(&self) -> Result<T> {
        if !self.status.is_success() {
            return Err(self.error());
        }
        serde_json::from_slice(&self.body).map_err(|error| {
            let place = format!("line {}, column {}", error.line(), error.column());
            Error::failed(format!("the answer is not that of an Iceberg REST catalog, at {place}"))
        })
    }

    /// The error for a status that is no success, with the catalog's own message.
    pub fn error(&self) -> Error {
        let body: Value = serde_json::from_slice(&self.body).unwrap_or_default();
        let mut message = format!("the catalog answered {}", self.status);
        if let Some(cause) = body["error"]["message"].as_str() {
            message = format!("{message}: {}", redact_urls(cause));
        }
        match self.status {
            StatusCode::UNAUTHORIZED | StatusCode::FORBIDDEN => {
                Error::failed(message).help("check the table's 'token' or 'credential'")
            }
            _ => Error::failed(message),
        }
    }
}

impl CatalogHttp {
    pub fn new(uri: &Url, options: &Options) -> Result<Self> {
        let builder = Client::builder().connect_timeout(CONNECT_TIMEOUT).timeout(REQUEST_TIMEOUT);
        let builder = builder.user_agent(concat!("sakia/", env!("CARGO_PKG_VERSION")));
        let oauth = options.get("credential").map(|credential| OAuthClient::new(uri, credential, options));
        Ok(Self {
            client: builder.build().map_err(request_error)?,
            token: Mutex::new(options.get("token").map(String::from)),
            oauth: oauth.transpose()?,
        })
    }

    /// Sends the request that `build` makes. An error means that no answer came.
    pub async fn send(&self, build: impl Fn(&Client) -> RequestBuilder) -> Result<CatalogAnswer> {
        let token = self.token.lock().clone();
        let Some(oauth) = &self.oauth else { return execute(build(&self.client), token).await };
        if token.is_some() {
            let answer = execute(build(&self.client), token).await?;
            // Iceberg's own status for an expired token is 419.
            if ![401, 419].contains(&answer.status.as_u16()) {
                return Ok(answer);
            }
        }
        let token = oauth.fetch_token(&self.client).await?;
        *self.token.lock() = Some(token.clone());
        execute(build(&self.client), Some(token)).await
    }

    /// As [`Self::send`], for a request that changes nothing, and that is repeated through a short outage.
    pub async fn send_with_retries(
        &self,
        build: impl Fn(&Client) -> RequestBuilder,
    ) -> Result<CatalogAnswer> {
        for pause in RETRY_PAUSES_MILLIS {
            let error = match self.send(&build).await {
                Ok(answer) if answer.is_transient() => answer.error(),
                Ok(answer) => return Ok(answer),
                Err(error) => error,
            };
            tracing::warn!("asking the Iceberg catalog again: {}", error.message());
            tokio::time::sleep(Duration::from_millis(pause)).await;
        }
        self.send(&build).await
    }
}

impl OAuthClient {
    /// `credential` is `id:secret`, or only the secret.
    fn new(uri: &Url, credential: &str, options: &Options) -> Result<Self> {
        let mut form = vec![
            ("grant_type", "client_credentials".to_owned()),
            ("scope", options.get("scope").unwrap_or("catalog").to_owned()),
        ];
        match credential.split_once(':') {
            Some((id, secret)) => {
                form.extend([("client_id", id.to_owned()), ("client_secret", secret.to_owned())])
            }
            None => form.push(("client_secret", credential.to_owned())),
        }
        let url = options.get_parsed("oauth2-server-uri", parse_http_url)?;
        Ok(Self { url: url.unwrap_or_else(|| with_segments(uri, ["v1", "oauth", "tokens"])), form })
    }

    async fn fetch_token(&self, client: &Client) -> Result<String> {
        #[derive(Deserialize)]
        struct TokenAnswer {
            access_token: String,
        }
        let answer = execute(client.post(self.url.clone()).form(&self.form), None).await?;
        if !answer.status.is_success() {
            let message = format!("{} answered {} to the request for a token", self.url, answer.status);
            return Err(Error::failed(message).help("check the table's 'credential' and 'scope'"));
        }
        Ok(answer.parse::<TokenAnswer>()?.access_token)
    }
}

/// `url` with more segments at the end of its path, each of which is percent-encoded.
pub fn with_segments<'a>(url: &Url, segments: impl IntoIterator<Item = &'a str>) -> Url {
    let mut url = url.clone();
    if let Ok(mut path) = url.path_segments_mut() {
        path.pop_if_empty().extend(segments);
    }
    url
}

async fn execute(mut request: RequestBuilder, token: Option<String>) -> Result<CatalogAnswer> {
    if let Some(token) = token {
        request = request.bearer_auth(token);
    }
    let response = request.send().await.map_err(request_error)?;
    Ok(CatalogAnswer { status: response.status(), body: response.bytes().await.map_err(request_error)? })
}

/// Names the server, and the innermost cause, which is the only one that says what went wrong.
fn request_error(error: reqwest::Error) -> Error {
    let server = error.url().map_or("the catalog".to_owned(), |url| url.origin().ascii_serialization());
    let mut cause: &dyn std::error::Error = &error;
    while let Some(inner) = cause.source() {
        cause = inner;
    }
    Error::failed(redact_urls(&format!("no answer from {server}: {cause}")))
}
