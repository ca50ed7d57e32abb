//! The logical node of operators that the Rust API supplies.

use std::cmp::Ordering;
use std::fmt;
use std::hash::{Hash, Hasher};
use std::sync::Arc;

use arrow::datatypes::SchemaRef;
use datafusion::common::{DFSchema, DFSchemaRef, Result as DfResult};
use datafusion::logical_expr::{Expr, Extension, LogicalPlan, UserDefinedLogicalNodeCore};

use crate::operator::Operator;
use crate::operator::typed::OperatorContext;
use crate::plan::{Routing, StateRetention, StepNeeds};
use crate::state::KEY_GROUPS;
use crate::{Error, Result};

type Build = dyn Fn(&OperatorContext) -> Result<Box<dyn Operator>> + Send + Sync;

/// An operator, and what the planner must know of it.
pub struct CustomOperatorSpec {
    /// These five are those of a [`Recipe`](crate::plan::Recipe). A step with state is never chained to a source.
    pub kind: &'static str,
    pub name: Option<String>,
    pub detail: String,
    pub state: Option<(String, StateRetention)>,
    pub needs: StepNeeds,
    /// With none, that of an only input that is forwarded, and otherwise the job's.
    pub parallelism: Option<usize>,
    /// Set for closures that follow a grouping and have taken the parallelism of a later step. Under plan version 1
    /// they run in at least this many partitions.
    pub legacy_min_parallelism: Option<LegacyMinParallelism>,
    pub schema: SchemaRef,
    /// The columns of its output that are time attributes.
    pub time_attributes: Vec<(usize, TimeAttributeKind)>,
    /// A window function right above it then leaves out late rows, as it does for an aggregate.
    pub closes_windows: bool,
    /// What each input is to the stateful steps that follow, such as the side of a join. Empty if the inputs are alike.
    pub input_roles: Vec<String>,
    pub build: Box<Build>,
}

/// The parallelism that the steps before a grouping hand down. `None` is the job's.
#[derive(Clone, Copy)]
pub struct LegacyMinParallelism(pub Option<usize>);

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum TimeAttributeKind {
    /// The operator's watermark follows it.
    Event,
    Processing,
    /// Whatever time this column of the first input is.
    SameAsInput(usize),
}

/// Rows that only append, and which partition gets each.
#[derive(Clone, Debug)]
pub struct CustomInput {
    pub plan: LogicalPlan,
    pub routing: Routing,
}

impl CustomInput {
    pub fn forward(plan: LogicalPlan) -> Self {
        Self { plan, routing: Routing::Forward }
    }
}

impl CustomOperatorSpec {
    pub fn new<O: Operator + 'static>(
        kind: &'static str,
        schema: SchemaRef,
        build: impl Fn(&OperatorContext) -> Result<O> + Send + Sync + 'static,
    ) -> Self {
        let build = Box::new(move |site: &OperatorContext| Ok(Box::new(build(site)?) as Box<dyn Operator>));
        let (name, detail, state, needs, parallelism, times) = Default::default();
        Self {
            kind,
            name,
            detail,
            state,
            needs,
            parallelism,
            legacy_min_parallelism: None,
            schema,
            time_attributes: times,
            closes_windows: false,
            input_roles: Vec::new(),
            build,
        }
    }

    /// The operator gets all the columns of each input, and no filter moves through it.
    pub fn into_plan(self, inputs: Vec<CustomInput>) -> Result<LogicalPlan> {
        let refuse = |why: String| Err(Error::invalid(why).at(self.name.as_deref().unwrap_or(self.kind)));
        if let Some(given) = self.parallelism.filter(|given| !(1..=KEY_GROUPS).contains(given)) {
            return refuse(format!("the parallelism must be from 1 to {KEY_GROUPS}, and is {given}"));
        }
        if inputs.is_empty() {
            return refuse("an operator needs an input".into());
        }
        let schema = Arc::new(DFSchema::try_from(self.schema.clone())?);
        let node = CustomNode { spec: Arc::new(self), inputs, schema };
        Ok(LogicalPlan::Extension(Extension { node: Arc::new(node) }))
    }
}

/// It equals only its own copies, however their inputs were rewritten, so they all share one step.
#[derive(Clone)]
pub struct CustomNode {
    pub spec: Arc<CustomOperatorSpec>,
    pub inputs: Vec<CustomInput>,
    schema: DFSchemaRef,
}

impl PartialEq for CustomNode {
    fn eq(&self, other: &Self) -> bool {
        Arc::ptr_eq(&self.spec, &other.spec)
    }
}

impl Eq for CustomNode {}

impl PartialOrd for CustomNode {
    fn partial_cmp(&self, other: &Self) -> Option<Ordering> {
        (self == other).then_some(Ordering::Equal)
    }
}

impl Hash for CustomNode {
    fn hash<H: Hasher>(&self, state: &mut H) {
        Arc::as_ptr(&self.spec).hash(state);
    }
}

impl fmt::Debug for CustomNode {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        self.fmt_for_explain(f)
    }
}

impl UserDefinedLogicalNodeCore for CustomNode {
    fn name(&self) -> &str {
        self.spec.name.as_deref().unwrap_or(self.spec.kind)
    }

    fn inputs(&self) -> Vec<&LogicalPlan> {
        self.inputs.iter().map(|input| &input.plan).collect()
    }

    fn schema(&self) -> &DFSchemaRef {
        &self.schema
    }

    fn expressions(&self) -> Vec<Expr> {
        Vec::new()
    }

    /// Without an answer here, the optimizer would prune nothing above this node's inputs either.
    fn necessary_children_exprs(&self, _: &[usize]) -> Option<Vec<Vec<usize>>> {
        Some(self.inputs.iter().map(|input| (0..input.plan.schema().fields().len()).collect()).collect())
    }

    fn fmt_for_explain(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.write_str(self.name())
    }

    fn with_exprs_and_inputs(&self, _: Vec<Expr>, plans: Vec<LogicalPlan>) -> DfResult<Self> {
        let inputs = plans.into_iter().zip(&self.inputs);
        let inputs = inputs.map(|(plan, old)| CustomInput { plan, routing: old.routing.clone() }).collect();
        Ok(Self { spec: self.spec.clone(), inputs, schema: self.schema.clone() })
    }
}
