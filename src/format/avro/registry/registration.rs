//! Gets the id of a sink's schema from the registry.

use std::sync::Arc;

use parking_lot::Mutex;

use super::client::RegistryClient;
use super::requests::id_of_schema;
use super::task::RegistryTask;
use crate::Result;

/// The schema of one sink, and its id once the registry has given it.
#[derive(Debug)]
pub struct SchemaRegistration {
    client: Arc<RegistryClient>,
    subject: Arc<str>,
    schema_json: Arc<str>,
    state: Mutex<RegistrationState>,
}

#[derive(Debug)]
enum RegistrationState {
    NotRequested,
    Requested(RegistryTask<u32>),
    Registered(u32),
}

impl SchemaRegistration {
    pub fn new(client: RegistryClient, subject: &str, schema_json: &str) -> Self {
        Self {
            client: Arc::new(client),
            subject: subject.into(),
            schema_json: schema_json.into(),
            state: Mutex::new(RegistrationState::NotRequested),
        }
    }

    /// Returns the id, or `None` while it is being requested. Never waits.
    pub fn poll_id(&self) -> Result<Option<u32>> {
        let mut state = self.state.lock();
        // After an error the state is as it was at first.
        *state = match std::mem::replace(&mut *state, RegistrationState::NotRequested) {
            RegistrationState::NotRequested => RegistrationState::Requested(self.start_request()),
            RegistrationState::Requested(mut task) => match task.poll()? {
                Some(id) => RegistrationState::Registered(id),
                None => RegistrationState::Requested(task),
            },
            registered => registered,
        };
        Ok(if let RegistrationState::Registered(id) = *state { Some(id) } else { None })
    }

    fn start_request(&self) -> RegistryTask<u32> {
        let client = self.client.clone();
        let subject = self.subject.clone();
        let schema_json = self.schema_json.clone();
        RegistryTask::start(async move { id_of_schema(&client, &subject, &schema_json).await })
    }
}
