//! When the steps of an updating aggregate drop a group's state.

use std::sync::Arc;
use std::time::Duration;

use super::Grouping;
use crate::operator::keyed::{KeyedOperator, WindowScopedPartition};
use crate::operator::window::WindowSpec;
use crate::plan::logical::label::StateTtlTarget;
use crate::plan::lower::context::Lowering;
use crate::plan::lower::operator_specs::{keyed_spec, with_window_state};
use crate::plan::{OperatorSpec, StateRetention};

/// What ends the life of a group.
#[derive(Clone)]
pub enum GroupExpiry {
    /// Nothing but the end of the input.
    Never,
    /// A time with no rows.
    Ttl(Duration),
    /// The close of its window, whose end is the first column of the key.
    WindowClose(Arc<WindowSpec>),
}

impl GroupExpiry {
    pub fn ttl(&self) -> Option<Duration> {
        match self {
            Self::Ttl(ttl) => Some(*ttl),
            Self::Never | Self::WindowClose(_) => None,
        }
    }

    /// A step that runs `operator`, which has been given [`Self::ttl`]. The caller declares the state.
    pub fn keyed_spec(
        &self,
        kind: &'static str,
        detail: String,
        operator: impl KeyedOperator,
    ) -> OperatorSpec {
        let Self::WindowClose(windows) = self.clone() else { return keyed_spec(kind, detail, operator) };
        let operator = Arc::new(operator);
        OperatorSpec::new(kind, detail, move |_| Ok(WindowScopedPartition::new(&operator, windows.clone())))
    }
}

impl Lowering<'_> {
    pub(super) fn group_expiry(&self, grouping: &Grouping) -> GroupExpiry {
        if let Some(windows) = &grouping.windows {
            return GroupExpiry::WindowClose(windows.clone());
        }
        self.state_ttl_of_input(&grouping.node.input, StateTtlTarget::Aggregate)
            .map_or(GroupExpiry::Never, GroupExpiry::Ttl)
    }

    /// Declares that `spec` keeps the state of each group until `expiry`.
    pub(super) fn with_group_state(
        &self,
        spec: OperatorSpec,
        signature: String,
        expiry: &GroupExpiry,
    ) -> OperatorSpec {
        match expiry {
            GroupExpiry::WindowClose(windows) => {
                with_window_state(spec, format!("{signature} in {windows}"), Some(windows))
            }
            _ if self.is_streaming() => spec.with_state(signature, StateRetention::from_ttl(expiry.ttl())),
            _ => spec.with_state(signature, StateRetention::UntilInputEnds),
        }
    }
}
