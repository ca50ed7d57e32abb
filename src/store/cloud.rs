//! Clients for Amazon S3, Google Cloud Storage and Azure Blob Storage, set up from the environment.

use std::sync::{Arc, LazyLock};
use std::time::Duration;

use object_store::aws::AmazonS3Builder;
use object_store::azure::MicrosoftAzureBuilder;
use object_store::gcp::GoogleCloudStorageBuilder;
use object_store::{BackoffConfig, ObjectStore, RetryConfig};
use regex::Regex;

use crate::{Error, Result};

/// Rides out a short outage. After a longer one the job fails, and resumes from its checkpoint.
const RETRY: RetryConfig = RetryConfig {
    backoff: BackoffConfig {
        init_backoff: Duration::from_millis(100),
        max_backoff: Duration::from_secs(3),
        base: 3.0,
    },
    max_retries: 12,
    retry_timeout: Duration::from_secs(20),
};

#[derive(Clone, Copy)]
enum Service {
    S3,
    Google,
    Azure,
}

pub struct Bucket<'a> {
    service: Service,
    name: &'a str,
}

impl<'a> Bucket<'a> {
    /// The bucket and key in what follows `scheme://`. Errors never repeat the URL, which may be secret.
    pub fn parse(scheme: &str, rest: &'a str) -> Result<(Self, &'a str)> {
        let service = match scheme.to_lowercase().as_str() {
            "s3" | "s3a" | "s3p" => Service::S3,
            "gs" => Service::Google,
            "az" | "azure" => Service::Azure,
            _ => {
                return Err(Error::unsupported(format!("a path that starts with {scheme}://"))
                    .help("use a local path, or a URL that starts with s3://, gs://, az:// or file://"));
            }
        };
        let (name, key) = rest.split_once('/').unwrap_or((rest, ""));
        let is_plain = name.bytes().all(|byte| byte.is_ascii_alphanumeric() || b"-._".contains(&byte));
        let query = key.split_once('?').map(|(_, query)| query.to_lowercase()).unwrap_or_default();
        let is_signed = ["sig", "key", "token", "secret", "credential"].iter().any(|word| {
            query
                .split('&')
                .filter_map(|pair| pair.split_once('='))
                .any(|(name, _)| name.contains(word) && !name.contains('/'))
        });
        if name.is_empty() || !is_plain || is_signed {
            return Err(Error::invalid(format!(
                "a {scheme}:// path must be a bucket and a key, and no more"
            ))
            .help("give credentials in the store's environment variables"));
        }
        Ok((Self { service, name }, key))
    }

    pub fn url(&self) -> String {
        let scheme = match self.service {
            Service::S3 => "s3",
            Service::Google => "gs",
            Service::Azure => "az",
        };
        format!("{scheme}://{}", self.name)
    }

    pub fn client(&self) -> Result<Arc<dyn ObjectStore>> {
        fn shared(store: impl ObjectStore) -> Arc<dyn ObjectStore> {
            Arc::new(store)
        }
        let name = self.name;
        let client = match self.service {
            Service::S3 => {
                AmazonS3Builder::from_env().with_bucket_name(name).with_retry(RETRY).build().map(shared)
            }
            Service::Google => GoogleCloudStorageBuilder::from_env()
                .with_bucket_name(name)
                .with_retry(RETRY)
                .build()
                .map(shared),
            Service::Azure => MicrosoftAzureBuilder::from_env()
                .with_container_name(name)
                .with_retry(RETRY)
                .build()
                .map(shared),
        };
        client.map_err(|error| Error::invalid(redact_urls(&format!("cannot use {}: {error}", self.url()))))
    }
}

/// A message without the user, password and query of any URL in it.
pub fn redact_urls(message: &str) -> String {
    static URL: LazyLock<Result<Regex, regex::Error>> =
        LazyLock::new(|| Regex::new(r#"://(?:[^\s/]*@)?([^\s?'"]*)(?:\?[^\s'")]*)?"#));
    URL.as_ref().map_or_else(|_| String::new(), |url| url.replace_all(message, "://$1").into_owned())
}
