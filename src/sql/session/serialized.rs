//! What a driver sends to its workers, so that each can plan a SQL job just as the driver did.

use arrow::datatypes::SchemaRef;
use serde::{Deserialize, Serialize};

use crate::sql::inference::InferenceSnapshot;
use crate::state::ipc;

/// A job as the SQL text that produced it. That text may hold secrets.
#[derive(Serialize, Deserialize)]
pub struct SerializedSqlJob {
    /// The statements that built the session's catalog, in order.
    pub(super) catalog_changes: Vec<CatalogChange>,
    /// The text of the job's own statement.
    pub(super) statement: String,
    /// The schemas that the driver inferred, so that a worker reads no file to plan and gets the same columns.
    pub(super) inferred_tables: InferenceSnapshot,
}

/// A `CREATE`, `ALTER`, `DROP` or `USE` statement that a session has applied.
#[derive(Clone, Serialize, Deserialize)]
pub(super) struct CatalogChange {
    pub statement: String,
    /// The columns that a new table derived from its query.
    #[serde(with = "ipc::schema")]
    pub derived_columns: SchemaRef,
}
