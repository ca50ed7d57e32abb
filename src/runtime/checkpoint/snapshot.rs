//! What one process contributes to a checkpoint.

use serde::{Deserialize, Serialize};
use serde_json::Value;

use crate::state::checkpoint::OperatorSnapshot;

/// One process's state and staged output between two micro-batches. `R` is the form of an operator's runs, as in
/// [`OperatorSnapshot`].
#[derive(Serialize, Deserialize)]
pub struct ProcessSnapshot<R> {
    /// The state of the process's sources and stateful steps.
    pub operators: Vec<OperatorSnapshot<R>>,
    /// For each sink, in the order in which the sinks were opened, what each of the process's writers has staged.
    pub staged_outputs: Vec<Vec<Value>>,
}
