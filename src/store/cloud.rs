//! Clients for Amazon S3, Google Cloud Storage and Azure Blob Storage, set up from environment variables.

use std::sync::Arc;
use std::time::Duration;

use object_store::aws::AmazonS3Builder;
use object_store::azure::MicrosoftAzureBuilder;
use object_store::gcp::GoogleCloudStorageBuilder;
use object_store::{BackoffConfig, ObjectStore, RetryConfig};

use super::http_faults::TolerantConnector;
use super::redact::{redact_urls, with_source_unless_secret};
use crate::{Error, Result};

/// Retries through an outage. After a longer one the job fails, and resumes from its checkpoint. A retry repeats the
/// request's signature, so `object_store` asks for a limit below five minutes.
const RETRY: RetryConfig = RetryConfig {
    backoff: BackoffConfig {
        init_backoff: Duration::from_millis(100),
        max_backoff: Duration::from_secs(3),
        base: 3.0,
    },
    max_retries: usize::MAX,
    retry_timeout: Duration::from_secs(240),
};

/// A query parameter whose name contains one of these words is taken for a credential.
const CREDENTIAL_WORDS: [&str; 5] = ["sig", "key", "token", "secret", "credential"];

/// The service that a bucket belongs to.
#[derive(Clone, Copy)]
enum CloudProvider {
    S3,
    Google,
    Azure,
}

/// A bucket of a cloud store. Azure calls it a container.
pub struct Bucket<'a> {
    provider: CloudProvider,
    name: &'a str,
}

impl<'a> Bucket<'a> {
    /// Splits `rest`, which follows `scheme://` in a URL, into the bucket and the key. The errors never repeat the
    /// URL, which may hold a secret.
    pub fn parse(scheme: &str, rest: &'a str) -> Result<(Self, &'a str)> {
        let provider = match scheme.to_lowercase().as_str() {
            "s3" | "s3a" | "s3p" => CloudProvider::S3,
            "gs" => CloudProvider::Google,
            "az" | "azure" => CloudProvider::Azure,
            _ => {
                return Err(Error::unsupported(format!("a path that starts with {scheme}://"))
                    .help("use a local path, or a URL that starts with s3://, gs://, az:// or file://"));
            }
        };
        let (name, key) = rest.split_once('/').unwrap_or((rest, ""));
        if !is_bucket_name(name) || has_credential_in_query(key) {
            let message = format!("a {scheme}:// path must be a bucket and a key, and no more");
            return Err(Error::invalid(message).help("give credentials in the store's environment variables"));
        }
        Ok((Self { provider, name }, key))
    }

    /// The bucket's URL, with the usual one of its provider's schemes.
    pub fn url(&self) -> String {
        let scheme = match self.provider {
            CloudProvider::S3 => "s3",
            CloudProvider::Google => "gs",
            CloudProvider::Azure => "az",
        };
        format!("{scheme}://{}", self.name)
    }

    /// A client for S3 has `s3_settings` if there are any, and any other has those of the environment.
    pub fn new_client(&self, s3_settings: Option<&AmazonS3Builder>) -> Result<Arc<dyn ObjectStore>> {
        self.build_client(s3_settings).map_err(|cause| {
            let error = Error::invalid(redact_urls(&format!("cannot use {}: {cause}", self.url())));
            with_source_unless_secret(error, cause)
        })
    }

    fn build_client(
        &self,
        s3_settings: Option<&AmazonS3Builder>,
    ) -> object_store::Result<Arc<dyn ObjectStore>> {
        Ok(match self.provider {
            CloudProvider::S3 => {
                let builder = s3_settings.cloned().unwrap_or_else(AmazonS3Builder::from_env);
                Arc::new(
                    builder
                        .with_bucket_name(self.name)
                        .with_retry(RETRY)
                        .with_http_connector(TolerantConnector)
                        .build()?,
                )
            }
            CloudProvider::Google => {
                let builder = GoogleCloudStorageBuilder::from_env().with_bucket_name(self.name);
                Arc::new(builder.with_retry(RETRY).with_http_connector(TolerantConnector).build()?)
            }
            CloudProvider::Azure => {
                let builder = MicrosoftAzureBuilder::from_env().with_container_name(self.name);
                Arc::new(builder.with_retry(RETRY).with_http_connector(TolerantConnector).build()?)
            }
        })
    }
}

/// Whether `name` is a bare bucket name, with no user, password or port.
fn is_bucket_name(name: &str) -> bool {
    !name.is_empty() && name.bytes().all(|byte| byte.is_ascii_alphanumeric() || b"-._".contains(&byte))
}

/// Whether `key` ends in the query of a signed URL. A `?` may also be a wildcard, as in `day-?/key=1`, so a
/// parameter's name with a `/` in it does not count.
fn has_credential_in_query(key: &str) -> bool {
    let Some((_, query)) = key.split_once('?') else { return false };
    let query = query.to_lowercase();
    let mut parameters = query.split('&').filter_map(|parameter| parameter.split_once('='));
    parameters.any(|(name, _)| !name.contains('/') && CREDENTIAL_WORDS.iter().any(|word| name.contains(word)))
}
