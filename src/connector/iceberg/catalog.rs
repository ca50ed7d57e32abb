//! The calls of Iceberg's REST catalog protocol that concern one table: load, create and commit.

use std::collections::HashMap;
use std::sync::Arc;

use iceberg::spec::{MAIN_BRANCH, Schema, SnapshotRetention, TableMetadata, UnboundPartitionSpec};
use iceberg::{TableRequirement, TableUpdate};
use reqwest::StatusCode;
use serde::Deserialize;
use serde_json::{Value, json};
use url::Url;

use super::http::{CatalogAnswer, CatalogHttp, with_segments};
use super::options::{IcebergAddress, parse_http_url};
use crate::connector::lakehouse::write::CommitOutcome;
use crate::options::Options;
use crate::store::spawn_io;
use crate::{Error, Result};

/// The latest version of the table format that the `iceberg` crate knows.
const MAX_FORMAT_VERSION: u64 = 3;

/// One table's entry in a REST catalog. The table need not exist.
#[derive(Clone)]
pub struct CatalogEntry {
    pub address: IcebergAddress,
    http: Arc<CatalogHttp>,
    /// The URL of the catalog's list of namespaces.
    namespaces_url: Url,
    /// The table's options, between the catalog's defaults and its overrides.
    properties: Options,
    /// The table's own options, which for its store also beat the overrides.
    pub options: Options,
}

/// A table as the catalog had it at one moment.
pub struct CatalogTable {
    pub metadata: TableMetadata,
    /// The settings of the main branch, which a commit must keep.
    pub main_retention: SnapshotRetention,
    /// The settings for the table's store, which may include credentials that the catalog has issued.
    pub store_properties: Options,
}

#[derive(Deserialize)]
struct ConfigAnswer {
    defaults: Option<HashMap<String, String>>,
    overrides: Option<HashMap<String, String>>,
}

#[derive(Deserialize)]
#[serde(rename_all = "kebab-case")]
struct LoadAnswer {
    metadata: Value,
    config: Option<HashMap<String, String>>,
    storage_credentials: Option<Vec<StorageCredentials>>,
}

/// The credentials for the files whose location starts with `prefix`.
#[derive(Deserialize)]
struct StorageCredentials {
    prefix: String,
    config: HashMap<String, String>,
}

impl CatalogEntry {
    /// Asks the catalog for its configuration.
    pub fn connect(options: &Options) -> Result<Self> {
        let address = IcebergAddress::from_options(options)?;
        let http = Arc::new(CatalogHttp::new(&address.uri, options)?);
        let mut config_url = with_segments(&address.uri, ["v1", "config"]);
        if let Some(warehouse) = options.get("warehouse") {
            config_url.query_pairs_mut().append_pair("warehouse", warehouse);
        }
        let config_http = http.clone();
        let request = async move { config_http.send(|client| client.get(config_url.clone())).await?.parse() };
        let config: ConfigAnswer = spawn_io(request).wait().map_err(|error| {
            error.with_prefix(format!("cannot use the Iceberg catalog at {}", address.uri))
        })?;

        let own_options = options.iter().map(|(key, value)| (key.to_owned(), value.to_owned()));
        let defaults = config.defaults.into_iter().flatten();
        let properties: Options =
            defaults.chain(own_options).chain(config.overrides.into_iter().flatten()).collect();
        let uri = properties.get_parsed("uri", parse_http_url)?.unwrap_or_else(|| address.uri.clone());
        // A prefix is a part of a path as it is, and may have slashes and escapes.
        let prefix = properties.get("prefix").unwrap_or_default().trim_matches('/');
        let mut versioned_url = with_segments(&uri, ["v1"]);
        versioned_url.set_path(&format!("{}/{prefix}", versioned_url.path()));
        let namespaces_url = with_segments(&versioned_url, ["namespaces"]);
        Ok(Self { address, http, namespaces_url, properties, options: options.clone() })
    }

    fn namespace_url(&self) -> Url {
        with_segments(&self.namespaces_url, [self.address.namespace.join("\u{1f}").as_str()])
    }

    /// The URL of the namespace's list of tables.
    fn tables_url(&self) -> Url {
        with_segments(&self.namespace_url(), ["tables"])
    }

    fn table_url(&self) -> Url {
        with_segments(&self.tables_url(), [self.address.name.as_str()])
    }

    /// Whether the table's options hold no key to its store, so that one from the catalog is used if there is one.
    pub fn accepts_issued_credentials(&self) -> bool {
        self.options.get("s3.access-key-id").is_none()
    }

    /// Loads the table. `None` if it does not exist.
    pub fn load(&self) -> Result<Option<CatalogTable>> {
        let entry = self.clone();
        spawn_io(async move { entry.load_async().await }).wait()
    }

    pub async fn load_async(&self) -> Result<Option<CatalogTable>> {
        let asks_for_credentials =
            self.accepts_issued_credentials() && std::env::var_os("AWS_ACCESS_KEY_ID").is_none();
        let request = |client: &reqwest::Client| {
            let request = client.get(self.table_url());
            if asks_for_credentials {
                request.header("X-Iceberg-Access-Delegation", "vended-credentials")
            } else {
                request
            }
        };
        let table = match self.http.send_with_retries(request).await {
            Ok(answer) if answer.status == StatusCode::NOT_FOUND => Ok(None),
            Ok(answer) => answer.parse().and_then(|answer| self.parse_table(answer)).map(Some),
            Err(error) => Err(error),
        };
        table.map_err(|error| error.with_prefix(format!("cannot load {}", self.address.describe())))
    }

    fn parse_table(&self, answer: LoadAnswer) -> Result<CatalogTable> {
        if let Some(version) =
            answer.metadata["format-version"].as_u64().filter(|version| *version > MAX_FORMAT_VERSION)
        {
            return Err(Error::unsupported(format!("its format version {version}")));
        }
        let main_retention = SnapshotRetention::deserialize(&answer.metadata["refs"][MAIN_BRANCH]);
        let metadata: TableMetadata = serde_json::from_value(answer.metadata).map_err(|error| {
            Error::failed("its metadata is damaged, or has a type or a feature that is not supported")
                .with_source(error)
        })?;
        if metadata.properties().contains_key("encryption.key-id") {
            return Err(Error::unsupported("an encrypted table"));
        }

        let mut credentials = answer.storage_credentials.unwrap_or_default();
        credentials
            .retain(|credentials| metadata.location().starts_with(credentials.prefix.trim_end_matches('/')));
        let closest = credentials.into_iter().max_by_key(|credentials| credentials.prefix.len());
        let mut store_properties = self.properties.clone();
        for (key, value) in
            answer.config.into_iter().chain(closest.map(|credentials| credentials.config)).flatten()
        {
            store_properties.set(key, value);
        }
        for (key, value) in self.options.iter() {
            store_properties.set(key, value);
        }
        let main_retention = main_retention.unwrap_or(SnapshotRetention::branch(None, None, None));
        Ok(CatalogTable { metadata, main_retention, store_properties })
    }

    /// Creates the table, and its namespace if that is missing. It is no error if another writer is first.
    pub fn create(&self, schema: &Schema, partition_spec: &UnboundPartitionSpec) -> Result<()> {
        let table = json!({
            "name": self.address.name,
            "schema": schema,
            "partition-spec": partition_spec,
            "stage-create": false,
            "properties": {},
        });
        let http = self.http.clone();
        let url = self.namespace_url();
        let look_up = async move { http.send(|client| client.get(url.clone())).await };
        if spawn_io(look_up).wait()?.status == StatusCode::NOT_FOUND {
            let namespace = json!({"namespace": self.address.namespace, "properties": {}});
            check_created(&self.post(self.namespaces_url.clone(), namespace)?)?;
        }
        check_created(&self.post(self.tables_url(), table)?)
    }

    /// Asks the catalog, once, to make the `updates` if the table meets the `requirements`.
    pub fn commit(
        &self,
        requirements: &[TableRequirement],
        updates: &[TableUpdate],
    ) -> Result<CommitOutcome> {
        let request = json!({
            "identifier": {"namespace": self.address.namespace, "name": self.address.name},
            "requirements": requirements,
            "updates": updates,
        });
        match self.post(self.table_url(), request) {
            Ok(answer) if answer.status.is_success() => Ok(CommitOutcome::Committed),
            Ok(answer) if answer.status == StatusCode::CONFLICT => Ok(CommitOutcome::Conflict),
            Ok(answer) if answer.is_transient() => Ok(CommitOutcome::Unknown(answer.error())),
            Ok(answer) => Err(answer.error()),
            Err(error) => Ok(CommitOutcome::Unknown(error)),
        }
    }

    fn post(&self, url: Url, body: Value) -> Result<CatalogAnswer> {
        let http = self.http.clone();
        spawn_io(async move { http.send(|client| client.post(url.clone()).json(&body)).await }).wait()
    }
}

/// Fails unless the answer says that something was created, or existed already.
fn check_created(answer: &CatalogAnswer) -> Result<()> {
    if answer.status.is_success() || answer.status == StatusCode::CONFLICT {
        Ok(())
    } else {
        Err(answer.error())
    }
}
