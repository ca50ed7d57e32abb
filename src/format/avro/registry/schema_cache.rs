//! Fetches and keeps the writers' schemas that the messages of a source name by their ids.

use std::collections::BTreeSet;
use std::sync::Arc;

use parking_lot::Mutex;

use super::client::RegistryClient;
use super::requests::schema_by_id;
use super::task::RegistryTask;
use crate::Result;
use crate::format::message::WriterSchemas;

/// The schemas that one source has met.
#[derive(Debug)]
pub struct WriterSchemaCache {
    client: Arc<RegistryClient>,
    state: Mutex<SchemaCacheState>,
}

#[derive(Debug, Default)]
struct SchemaCacheState {
    fetched: WriterSchemas,
    fetching: Option<RegistryTask<WriterSchemas>>,
}

impl WriterSchemaCache {
    pub fn new(client: RegistryClient) -> Self {
        Self { client: Arc::new(client), state: Mutex::default() }
    }

    /// Returns the schemas with these `ids`, or `None` while some are being fetched. Never waits.
    pub fn poll(&self, ids: &BTreeSet<u32>) -> Result<Option<WriterSchemas>> {
        let mut state = self.state.lock();
        if let Some(mut task) = state.fetching.take() {
            let Some(schemas) = task.poll()? else {
                state.fetching = Some(task);
                return Ok(None);
            };
            state.fetched.extend(schemas);
        }
        let unknown: Vec<u32> = ids.iter().copied().filter(|id| !state.fetched.contains_key(id)).collect();
        if !unknown.is_empty() {
            state.fetching = Some(RegistryTask::start(fetch_schemas(self.client.clone(), unknown)));
            return Ok(None);
        }
        let schemas = ids.iter().map(|id| (*id, state.fetched[id].clone())).collect();
        // An id that the registry lacks now may be given to the schema of a later message.
        state.fetched.retain(|_, schema| schema.is_ok());
        Ok(Some(schemas))
    }
}

async fn fetch_schemas(client: Arc<RegistryClient>, ids: Vec<u32>) -> Result<WriterSchemas> {
    let mut schemas = WriterSchemas::new();
    for id in ids {
        let schema = schema_by_id(&client, id).await?;
        schemas.insert(id, schema.map(|avro_type| avro_type.to_json().to_string().into()));
    }
    Ok(schemas)
}
