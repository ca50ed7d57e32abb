//! The requests that tables make of a schema registry: a schema by its id or its subject, and the id of a schema.

use std::collections::BTreeSet;

use serde::Deserialize;
use serde_json::{Value, json};

use super::client::RegistryClient;
use crate::format::avro::schema::parser::SchemaParser;
use crate::format::avro::schema::types::AvroType;
use crate::{Error, Result};

/// The most other schemas that one schema may refer to, directly or not.
const MAX_REFERENCES: usize = 1_000;

/// A schema from the registry, or else why no table can read it. The requests for it have succeeded.
pub type FetchedSchema = Result<AvroType, String>;

/// A schema as the registry returns it.
#[derive(Deserialize)]
struct StoredSchema {
    schema: String,
    /// It is left out for Avro.
    #[serde(rename = "schemaType")]
    schema_type: Option<String>,
    references: Option<Vec<SchemaReference>>,
}

/// Names a schema that defines a type which another schema uses.
#[derive(Clone, Deserialize, PartialEq, Eq, PartialOrd, Ord)]
struct SchemaReference {
    subject: String,
    version: i64,
}

pub async fn schema_by_id(client: &RegistryClient, id: u32) -> Result<FetchedSchema> {
    // Ids are positive 32-bit numbers. The registry takes any other for an unknown path.
    let mut stored = None;
    if i32::try_from(id).is_ok() {
        stored = get_schema(client, &["schemas", "ids", &id.to_string()]).await?;
    }
    match stored {
        Some(stored) => resolve(client, stored).await,
        None => Ok(Err(format!("{} has no schema with this id", client.options))),
    }
}

pub async fn latest_schema(client: &RegistryClient, subject: &str) -> Result<AvroType> {
    let Some(stored) = get_schema(client, &["subjects", subject, "versions", "latest"]).await? else {
        return Err(Error::failed(format!("{} has no subject {subject}", client.options))
            .help(format!("set '{}.subject', or declare the table's columns", client.options.format)));
    };
    resolve(client, stored).await?.map_err(|problem| Error::failed(format!("subject {subject}: {problem}")))
}

/// The id of a schema under `subject`. The schema is registered if it is new, unless the table's options forbid that.
pub async fn id_of_schema(client: &RegistryClient, subject: &str, schema_json: &str) -> Result<u32> {
    let registry = &client.options;
    let segments: &[&str] =
        if registry.registers_schemas { &["subjects", subject, "versions"] } else { &["subjects", subject] };
    let body = json!({"schema": schema_json});
    let answer = client.request(segments, Some(&body)).await;
    let Some(answer) = answer.map_err(|error| error.with_prefix(format!("subject {subject}")))? else {
        return Err(Error::failed(format!(
            "{registry} does not have the table's schema under the subject {subject}"
        ))
        .help(format!("register it, or set '{}.schema' to a schema that is registered", registry.format)));
    };
    let id = parse_answer(client, &answer["id"])?;
    tracing::info!(%registry, subject, id, "got the id of the table's schema");
    Ok(id)
}

async fn get_schema(client: &RegistryClient, segments: &[&str]) -> Result<Option<StoredSchema>> {
    client.request(segments, None).await?.map(|answer| parse_answer(client, &answer)).transpose()
}

fn parse_answer<'a, T: Deserialize<'a>>(client: &RegistryClient, answer: &'a Value) -> Result<T> {
    T::deserialize(answer).map_err(|_| {
        Error::failed(format!("{} does not answer as a registry", client.options))
            .help(format!("check '{}.url'", client.options.format))
    })
}

/// Fetches the schemas that `root` refers to, depth first, and parses each after those that it uses.
async fn resolve(client: &RegistryClient, root: StoredSchema) -> Result<FetchedSchema> {
    if let Some(other) = root.schema_type.as_ref().filter(|schema_type| *schema_type != "AVRO") {
        return Ok(Err(format!("it is a {other} schema, and not Avro")));
    }
    let mut parser = SchemaParser::default();
    let mut seen = BTreeSet::new();
    let mut current = root;
    // The schemas that wait for `current`, outermost first.
    let mut waiting = Vec::new();
    loop {
        let references = current.references.as_deref().unwrap_or_default();
        if let Some(reference) = references.iter().find(|reference| !seen.contains(*reference)).cloned() {
            let SchemaReference { subject, version } = &reference;
            let Some(referenced) =
                get_schema(client, &["subjects", subject, "versions", &version.to_string()]).await?
            else {
                return Ok(Err(format!(
                    "it refers to version {version} of {subject}, which the registry lacks"
                )));
            };
            seen.insert(reference);
            if seen.len() > MAX_REFERENCES {
                return Ok(Err(format!("it refers to more than {MAX_REFERENCES} other schemas")));
            }
            waiting.push(std::mem::replace(&mut current, referenced));
            continue;
        }
        match (parser.parse(&current.schema), waiting.pop()) {
            (Err(error), _) => return Ok(Err(error.message().to_owned())),
            (Ok(avro_type), None) => return Ok(Ok(avro_type)),
            (Ok(_), Some(outer)) => current = outer,
        }
    }
}
