//! The logical node of `TUMBLE_BY` and `SLIDE_BY`, the policy windows.
//!
//! A policy window buffers the rows of each key. Its policies say when rows are evicted and when the window fires,
//! which emits the buffered rows under a new `window_id`.

use std::cmp::Ordering;
use std::collections::HashSet;
use std::fmt;
use std::iter;
use std::sync::Arc;
use std::time::Duration;

use arrow::datatypes::{DataType, Field, Schema};
use datafusion::common::{DFSchema, DFSchemaRef, Result as DfResult, ScalarValue};
use datafusion::logical_expr::{Expr, ExprSchemable, LogicalPlan, UserDefinedLogicalNodeCore};

use super::extension::{all_column_names, columns_from_input, equal_or_unordered, extension_plan};
use crate::operator::policy::DeltaThreshold;
pub use crate::operator::policy::PartitionLimit;
use crate::{Error, Result};

/// The name of the column that identifies a firing.
pub const WINDOW_ID: &str = "window_id";

const NANOS_PER_MILLI: u32 = 1_000_000;

/// The size of a policy window, or the trigger of a sliding one.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub enum WindowPolicy {
    /// A number of rows.
    Count(u64),
    /// How far the value of an expression advances: a number by an amount, or a time by an interval.
    Delta(Expr, ScalarValue),
    /// A length of processing time, in whole milliseconds.
    Time(Duration),
    /// A condition. A row that meets it is a marker, which flushes the window.
    Punctuation(Expr),
}

/// All the arguments of `TUMBLE_BY` or `SLIDE_BY` that decide when a window fires and what it holds.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct WindowPolicies {
    pub size: WindowPolicy,
    /// When a sliding window fires. A tumbling window has none: it fires when it is full.
    pub trigger: Option<WindowPolicy>,
    /// Whether a window that is not full is emitted.
    pub emits_partial: bool,
    /// When the window of a whole key is evicted, which bounds the state.
    pub limit: Option<PartitionLimit>,
    /// Whether a window that `limit` evicts is emitted.
    pub emits_evicted: bool,
}

/// Emits each row once for each firing that holds it, followed by `window_id`. The rows of a firing
/// come together and in arrival order, from one partition and within one micro-batch.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct PolicyWindowNode {
    pub input: LogicalPlan,
    /// The keys that each have a window of their own. With none, there is one window for the whole stream.
    pub partition_by: Vec<Expr>,
    pub policies: WindowPolicies,
    schema: DFSchemaRef,
}

impl WindowPolicy {
    fn expr_mut(&mut self) -> Option<&mut Expr> {
        match self {
            Self::Delta(expr, _) | Self::Punctuation(expr) => Some(expr),
            Self::Count(_) | Self::Time(_) => None,
        }
    }

    fn validate(&self, input_schema: &DFSchema) -> Result<()> {
        match self {
            Self::Count(0) => Err(Error::invalid("ROW_COUNT must be at least 1").near("ROW_COUNT")),
            Self::Count(_) => Ok(()),
            Self::Delta(value, amount) => {
                DeltaThreshold::new(&value.get_type(input_schema)?, amount)?;
                Ok(())
            }
            Self::Time(length) => validate_length(*length, "a window's interval"),
            Self::Punctuation(condition) => match condition.get_type(input_schema)? {
                DataType::Boolean | DataType::Null => Ok(()),
                _ => Err(Error::invalid("PUNCTUATION takes a condition").near("PUNCTUATION")),
            },
        }
    }

    fn describe(&self, format_expr: &impl Fn(&Expr) -> String) -> String {
        match self {
            Self::Count(rows) => format!("ROW_COUNT({rows})"),
            Self::Delta(value, amount) => {
                format!("DELTA({}, {})", format_expr(value), DeltaThreshold::describe(amount))
            }
            Self::Time(length) => format!("{} ms", length.as_millis()),
            Self::Punctuation(condition) => format!("PUNCTUATION({})", format_expr(condition)),
        }
    }
}

/// Checks that `length` is a positive, whole number of milliseconds. `subject` names it in the error.
fn validate_length(length: Duration, subject: &str) -> Result<()> {
    let is_whole = length.subsec_nanos().is_multiple_of(NANOS_PER_MILLI);
    if is_whole && i64::try_from(length.as_millis()).is_ok_and(|millis| millis > 0) {
        return Ok(());
    }
    let message = format!("{subject} must be a positive, whole number of milliseconds");
    Err(Error::invalid(message).near("INTERVAL"))
}

fn invalid_argument(name: &str, problem: &str) -> Error {
    Error::invalid(format!("{name} {problem}")).near(name)
}

impl WindowPolicies {
    /// The policies of `TUMBLE_BY` with its default options.
    pub fn tumbling(size: WindowPolicy) -> Self {
        Self { size, trigger: None, emits_partial: true, limit: None, emits_evicted: false }
    }

    /// The policies of `SLIDE_BY` with its default options.
    pub fn sliding(size: WindowPolicy, trigger: WindowPolicy) -> Self {
        Self { trigger: Some(trigger), emits_partial: false, ..Self::tumbling(size) }
    }

    /// The name of the SQL table function that has these policies.
    pub fn function_name(&self) -> &'static str {
        if self.is_sliding() { "SLIDE_BY" } else { "TUMBLE_BY" }
    }

    fn is_sliding(&self) -> bool {
        self.trigger.is_some()
    }

    /// The expression of the size and then that of the trigger, where they have one.
    fn exprs_mut(&mut self) -> impl Iterator<Item = &mut Expr> {
        iter::once(&mut self.size).chain(&mut self.trigger).filter_map(WindowPolicy::expr_mut)
    }

    fn validate(&self, input_schema: &DFSchema, is_partitioned: bool) -> Result<()> {
        for policy in iter::once(&self.size).chain(&self.trigger) {
            if self.is_sliding() && matches!(policy, WindowPolicy::Punctuation(_)) {
                let error = Error::invalid("SLIDE_BY takes no PUNCTUATION").near("PUNCTUATION");
                return Err(error.help("only a tumbling window is flushed by markers"));
            }
            policy.validate(input_schema)?;
        }
        if self.emits_evicted && self.is_sliding() {
            return Err(invalid_argument("emit_evicted", "is for TUMBLE_BY only"));
        }
        if self.emits_evicted && self.limit.is_none() {
            let problem = "needs partition_age, partition_count or tuple_count";
            return Err(invalid_argument("emit_evicted", problem));
        }
        let Some(limit) = self.limit else { return Ok(()) };
        if !is_partitioned {
            return Err(invalid_argument(limit.name(), "needs PARTITION BY"));
        }
        match limit {
            PartitionLimit::PartitionAge(age) => validate_length(age, limit.name()),
            PartitionLimit::PartitionCount(0) | PartitionLimit::TupleCount(0) => {
                Err(invalid_argument(limit.name(), "must be at least 1"))
            }
            PartitionLimit::PartitionCount(_) | PartitionLimit::TupleCount(_) => Ok(()),
        }
    }

    /// Describes the policies, with each expression written by `format_expr`. Checkpoints hold this wording.
    pub fn describe(&self, format_expr: impl Fn(&Expr) -> String) -> String {
        let mut parts = vec![format!("{} {}", self.function_name(), self.size.describe(&format_expr))];
        if let Some(trigger) = &self.trigger {
            parts.push(format!("every {}", trigger.describe(&format_expr)));
        }
        if self.emits_partial {
            parts.push("partial".into());
        }
        if let Some(limit) = self.limit {
            parts.push(match limit {
                PartitionLimit::PartitionAge(age) => format!("{} {} ms", limit.name(), age.as_millis()),
                PartitionLimit::PartitionCount(count) | PartitionLimit::TupleCount(count) => {
                    format!("{} {count}", limit.name())
                }
            });
        }
        if self.emits_evicted {
            parts.push("emit_evicted".into());
        }
        parts.join(", ")
    }
}

impl PolicyWindowNode {
    /// Checks the policies and builds the plan of a window over `input`. The `window_id` column is unqualified.
    pub fn plan(
        input: LogicalPlan,
        partition_by: Vec<Expr>,
        policies: WindowPolicies,
    ) -> Result<LogicalPlan> {
        policies.validate(input.schema(), !partition_by.is_empty())?;
        if input.schema().has_column_with_unqualified_name(WINDOW_ID) {
            let message = format!("the input of {} has a column {WINDOW_ID}", policies.function_name());
            return Err(Error::invalid(message).help("give that column another name in a subquery"));
        }
        Ok(extension_plan(Self::new(input, partition_by, policies)?))
    }

    fn new(input: LogicalPlan, partition_by: Vec<Expr>, policies: WindowPolicies) -> DfResult<Self> {
        let window_id = Schema::new(vec![Field::new(WINDOW_ID, DataType::Int64, true)]);
        let schema = Arc::new(input.schema().join(&DFSchema::try_from(window_id)?)?);
        Ok(Self { input, partition_by, policies, schema })
    }

    /// The expression of the size and then that of the trigger, where they have one.
    pub(in crate::plan) fn policy_exprs(&self) -> Vec<Expr> {
        self.policies.clone().exprs_mut().map(|expr| expr.clone()).collect()
    }
}

impl PartialOrd for PolicyWindowNode {
    fn partial_cmp(&self, other: &Self) -> Option<Ordering> {
        equal_or_unordered(self, other)
    }
}

impl UserDefinedLogicalNodeCore for PolicyWindowNode {
    fn name(&self) -> &str {
        "PolicyWindow"
    }

    fn inputs(&self) -> Vec<&LogicalPlan> {
        vec![&self.input]
    }

    fn schema(&self) -> &DFSchemaRef {
        &self.schema
    }

    /// The partition keys, then the expressions of the size and the trigger.
    fn expressions(&self) -> Vec<Expr> {
        [self.partition_by.clone(), self.policy_exprs()].concat()
    }

    /// Stops every filter, since any would change which rows share a window.
    fn prevent_predicate_push_down_columns(&self) -> HashSet<String> {
        all_column_names(&self.schema)
    }

    fn necessary_children_exprs(&self, output_columns: &[usize]) -> Option<Vec<Vec<usize>>> {
        Some(vec![columns_from_input(&self.input, output_columns)])
    }

    fn fmt_for_explain(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.write_str(&self.policies.describe(Expr::to_string))
    }

    fn with_exprs_and_inputs(&self, exprs: Vec<Expr>, mut inputs: Vec<LogicalPlan>) -> DfResult<Self> {
        let mut partition_by = exprs;
        let policy_exprs = partition_by.split_off(self.partition_by.len());
        let mut policies = self.policies.clone();
        for (old_expr, new_expr) in policies.exprs_mut().zip(policy_exprs) {
            *old_expr = new_expr;
        }
        Self::new(inputs.remove(0), partition_by, policies)
    }
}
