//! Reaches the files of an Iceberg table, with the S3 settings of its options and of its catalog.

use std::fmt;
use std::sync::Arc;
use std::time::{Duration, Instant};

use async_trait::async_trait;
use object_store::aws::{AmazonS3Builder, AmazonS3ConfigKey, AwsCredential};
use object_store::{CredentialProvider, StaticCredentialProvider};
use tokio::sync::Mutex;

use super::catalog::CatalogEntry;
use super::options::{check_s3_settings, parse_http_url};
use crate::options::{Options, parse_boolean};
use crate::store::StoreRegistry;
use crate::{Error, Result};

/// Credentials that a catalog issues expire, after 15 minutes at the soonest. So they are replaced at this age.
const ISSUED_CREDENTIALS_AGE: Duration = Duration::from_secs(5 * 60);

/// `stores`, with the `s3.*` settings among a table's `properties` in place of those of the environment.
pub fn table_stores(
    stores: &StoreRegistry,
    entry: &CatalogEntry,
    properties: &Options,
) -> Result<StoreRegistry> {
    // The table's own options have been checked before.
    check_s3_settings(properties)
        .map_err(|error| error.with_prefix("the catalog's settings for the store"))?;
    let mut s3 = AmazonS3Builder::from_env();
    if let Some(region) = properties.get("s3.region").or(properties.get("client.region")) {
        s3 = s3.with_region(region);
    }
    if let Some(endpoint) = properties.get_parsed("s3.endpoint", parse_http_url)? {
        s3 = s3.with_config(AmazonS3ConfigKey::S3Endpoint, endpoint.as_str().trim_end_matches('/'));
        s3 = s3.with_allow_http(endpoint.scheme() == "http");
    }
    // The bucket of a store with an endpoint of its own is always named in the path.
    if let Some(is_path_style) = properties.get_parsed("s3.path-style-access", parse_boolean)?
        && properties.get("s3.endpoint").is_none()
    {
        s3 = s3.with_virtual_hosted_style_request(!is_path_style);
    }
    if let Some(mut credential) = credential_in(properties)? {
        if entry.accepts_issued_credentials() {
            let latest = Mutex::new((Instant::now(), Arc::new(credential)));
            s3 = s3.with_credentials(Arc::new(IssuedCredentials { entry: entry.clone(), latest }));
        } else {
            // A token from the catalog belongs to another key.
            credential.token = entry.options.get("s3.session-token").map(String::from);
            s3 = s3.with_credentials(Arc::new(StaticCredentialProvider::new(credential)));
        }
    }
    Ok(stores.with_s3_settings(s3))
}

/// The path or URL under which a [`StoreRegistry`] finds an Iceberg location. Iceberg never percent-encodes a location,
/// so that of a local file becomes a plain path.
pub fn store_url(location: &str) -> &str {
    location.strip_prefix("file://").or(location.strip_prefix("file:")).unwrap_or(location)
}

fn credential_in(properties: &Options) -> Result<Option<AwsCredential>> {
    let Some(key_id) = properties.get("s3.access-key-id") else { return Ok(None) };
    Ok(Some(AwsCredential {
        key_id: key_id.to_owned(),
        secret_key: properties.required("s3.secret-access-key")?.to_owned(),
        token: properties.get("s3.session-token").map(String::from),
    }))
}

/// The credentials that a catalog issues with a table. They are renewed by loading the table again.
struct IssuedCredentials {
    entry: CatalogEntry,
    /// When the credentials were issued, and what they are.
    latest: Mutex<(Instant, Arc<AwsCredential>)>,
}

impl IssuedCredentials {
    async fn renew(&self) -> Result<AwsCredential> {
        let table = self.entry.load_async().await?;
        let credential = table.map(|table| credential_in(&table.store_properties)).transpose()?.flatten();
        let table = self.entry.address.describe();
        credential
            .ok_or_else(|| Error::failed(format!("the catalog no longer issues credentials for {table}")))
    }
}

impl fmt::Debug for IssuedCredentials {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.write_str("credentials from an Iceberg catalog")
    }
}

#[async_trait]
impl CredentialProvider for IssuedCredentials {
    type Credential = AwsCredential;

    async fn get_credential(&self) -> object_store::Result<Arc<AwsCredential>> {
        let mut latest = self.latest.lock().await;
        let (issued_at, credential) = &mut *latest;
        if issued_at.elapsed() >= ISSUED_CREDENTIALS_AGE {
            let to_store_error =
                |error: Error| object_store::Error::Generic { store: "S3", source: error.into() };
            *credential = Arc::new(self.renew().await.map_err(to_store_error)?);
            *issued_at = Instant::now();
        }
        Ok(credential.clone())
    }
}
