//! The stateless steps that evaluate each firing of a policy window by itself, and the rank that is one of them.

use arrow::datatypes::SchemaRef;
use datafusion::logical_expr::Window;

use crate::Result;
use crate::operator::policy::PerFiringOperator;
use crate::operator::window::WindowEvaluator;
use crate::plan::lower::context::Lowering;
use crate::plan::lower::rank::Ranking;
use crate::plan::lower::schema::batch_schema;
use crate::plan::lower::stream::PlannedStream;
use crate::plan::lower::time_role::TimeRole;
use crate::plan::{OperatorSpec, Routing, StepId};

pub const FIRING_AGGREGATE_KIND: &str = "firing aggregate";
const FIRING_RANK_KIND: &str = "firing rank";

/// The kinds of step that keep the rows of each firing one after another.
const KINDS_THAT_KEEP_FIRINGS_TOGETHER: [&str; 4] =
    ["project", "filter", FIRING_AGGREGATE_KIND, FIRING_RANK_KIND];

/// A policy window's `window_id` among the keys of a `GROUP BY` or a `PARTITION BY`.
pub struct FiringIdKey {
    /// The position of the id among the keys.
    pub position: usize,
    /// The step of the policy window.
    pub window: StepId,
}

impl FiringIdKey {
    /// The first `window_id` among keys that have these roles.
    pub fn find(key_roles: &[TimeRole]) -> Option<Self> {
        key_roles.iter().enumerate().find_map(|(position, role)| match role {
            TimeRole::FiringId { window } => Some(Self { position, window: *window }),
            _ => None,
        })
    }
}

/// The input of a step that evaluates firings.
pub struct FiringInput<'a> {
    pub rows: &'a PlannedStream,
    /// The column that holds the `window_id`.
    pub id_column: usize,
    /// Whether each firing's rows are one after another in one partition. If not, an exchange brings them together.
    pub is_contiguous: bool,
}

impl Lowering<'_> {
    /// Lowers a rank that is partitioned by the firings of a policy window. `None` for any other rank.
    pub fn try_firing_rank(
        &mut self,
        node: &Window,
        ranking: &Ranking,
        limit: Option<usize>,
        input: &PlannedStream,
    ) -> Result<Option<PlannedStream>> {
        let input_schema = node.input.schema();
        let key_roles = input.expr_roles(&ranking.partition_by, input_schema);
        let Some(id_key) = FiringIdKey::find(&key_roles) else { return Ok(None) };
        if input.updating {
            return Ok(None);
        }
        let (keyed, partition_columns) =
            self.with_expr_columns(input, &ranking.partition_by, input_schema)?;
        let is_contiguous = self.are_firings_contiguous(&keyed, id_key.window);
        let firings =
            FiringInput { rows: &keyed, id_column: partition_columns[id_key.position], is_contiguous };
        // Within a firing the rows are in arrival order, whatever the order among firings.
        let within_firing = PlannedStream { ordered: is_contiguous, ..input.clone() };
        let tie_break = ranking.tie_break(&within_firing, input_schema, limit);
        let schema = batch_schema(&node.schema);
        let rank = ranking.compile(input_schema, partition_columns, tie_break, limit, schema.clone())?;
        let detail = ranking.detail(limit);
        let ranked =
            self.add_per_firing_step(FIRING_RANK_KIND, detail, firings, schema, move || Ok(rank.clone()));
        Ok(Some(ranked.with_roles(input.roles().map(TimeRole::after_firing))))
    }

    /// Adds a step that hands the rows of each firing to an evaluator, which emits rows of `schema`.
    pub(super) fn add_per_firing_step<E: WindowEvaluator + 'static>(
        &mut self,
        kind: &'static str,
        detail: String,
        input: FiringInput,
        schema: SchemaRef,
        create_evaluator: impl Fn() -> Result<E> + Send + Sync + 'static,
    ) -> PlannedStream {
        let FiringInput { rows, id_column, is_contiguous } = input;
        let routing = if is_contiguous { Routing::Forward } else { Routing::Key(vec![id_column]) };
        let contiguous_by = if is_contiguous { Some(id_column) } else { None };
        let build = move |_| Ok(PerFiringOperator::new(create_evaluator()?, contiguous_by));
        self.add_step(&[(rows, routing)], OperatorSpec::new(kind, detail, build), schema)
    }

    /// Whether in `stream` each firing's rows are still one after another, in the partition of the step `window`.
    pub(super) fn are_firings_contiguous(&self, stream: &PlannedStream, window: StepId) -> bool {
        let mut step = stream.step;
        while step != window {
            let draft = &self.drafts[step];
            let keeps_firings_together =
                draft.operator().is_some_and(|spec| KINDS_THAT_KEEP_FIRINGS_TOGETHER.contains(&spec.kind));
            match &draft.inputs[..] {
                [edge] if keeps_firings_together && edge.routing == Routing::Forward => step = edge.from,
                _ => return false,
            }
        }
        true
    }
}
