//! The logical node of `TUMBLE_BY` and `SLIDE_BY`.

use std::cmp::Ordering;
use std::collections::HashSet;
use std::fmt;
use std::sync::Arc;
use std::time::Duration;

use arrow::datatypes::{DataType, Field, Schema};
use datafusion::common::{DFSchema, DFSchemaRef, Result as DfResult, ScalarValue};
use datafusion::logical_expr::{Expr, ExprSchemable, Extension, LogicalPlan, UserDefinedLogicalNodeCore};

use crate::operator::policy::DeltaThreshold;
pub use crate::operator::policy::PartitionLimit;
use crate::{Error, Result};

/// The name of the column that tells firings apart.
pub const WINDOW_ID: &str = "window_id";

/// The size of a window, or the trigger of a sliding one.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub enum WindowPolicy {
    Count(u64),
    /// A number with an amount, or a time with an interval.
    Delta(Expr, ScalarValue),
    /// Of processing time, in whole milliseconds.
    Time(Duration),
    /// A row that meets the condition is a marker.
    Punctuation(Expr),
}

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct WindowPolicies {
    pub size: WindowPolicy,
    /// A tumbling window has none.
    pub trigger: Option<WindowPolicy>,
    /// Whether a window that is not full is emitted.
    pub partial: bool,
    pub limit: Option<PartitionLimit>,
    pub emit_evicted: bool,
}

/// Gives each row once for each firing that holds it, followed by `window_id`. The rows of a firing
/// come together and in arrival order, from one partition and within one micro-batch.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct PolicyWindowNode {
    pub input: LogicalPlan,
    /// With none, there is one window for the whole stream.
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

    fn check(&self, over: &DFSchema) -> Result<()> {
        match self {
            Self::Count(0) => Err(Error::invalid("ROW_COUNT must be at least 1").near("ROW_COUNT")),
            Self::Count(_) => Ok(()),
            Self::Delta(value, amount) => DeltaThreshold::new(&value.get_type(over)?, amount).map(drop),
            Self::Time(length) => check_length(*length, "a window's interval"),
            Self::Punctuation(condition) => match condition.get_type(over)? {
                DataType::Boolean | DataType::Null => Ok(()),
                _ => Err(Error::invalid("PUNCTUATION takes a condition").near("PUNCTUATION")),
            },
        }
    }

    fn describe(&self, words: &impl Fn(&Expr) -> String) -> String {
        match self {
            Self::Count(rows) => format!("ROW_COUNT({rows})"),
            Self::Delta(value, amount) => {
                format!("DELTA({}, {})", words(value), DeltaThreshold::describe(amount))
            }
            Self::Time(length) => format!("{} ms", length.as_millis()),
            Self::Punctuation(condition) => format!("PUNCTUATION({})", words(condition)),
        }
    }
}

fn check_length(length: Duration, what: &str) -> Result<()> {
    let is_whole = length.subsec_nanos().is_multiple_of(1_000_000);
    if is_whole && i64::try_from(length.as_millis()).is_ok_and(|millis| millis > 0) {
        return Ok(());
    }
    Err(Error::invalid(format!("{what} must be a positive, whole number of milliseconds")).near("INTERVAL"))
}

impl WindowPolicies {
    /// With the defaults of `TUMBLE_BY`.
    pub fn tumbling(size: WindowPolicy) -> Self {
        Self { size, trigger: None, partial: true, limit: None, emit_evicted: false }
    }

    /// With the defaults of `SLIDE_BY`.
    pub fn sliding(size: WindowPolicy, every: WindowPolicy) -> Self {
        Self { trigger: Some(every), partial: false, ..Self::tumbling(size) }
    }

    pub fn function_name(&self) -> &'static str {
        if self.trigger.is_some() { "SLIDE_BY" } else { "TUMBLE_BY" }
    }

    /// That of the size, if it has one, and then that of the trigger.
    fn exprs_mut(&mut self) -> impl Iterator<Item = &mut Expr> {
        [&mut self.size].into_iter().chain(&mut self.trigger).filter_map(WindowPolicy::expr_mut)
    }

    fn check(&self, over: &DFSchema, is_partitioned: bool) -> Result<()> {
        for policy in [&self.size].into_iter().chain(&self.trigger) {
            if self.trigger.is_some() && matches!(policy, WindowPolicy::Punctuation(_)) {
                let error = Error::invalid("SLIDE_BY takes no PUNCTUATION").near("PUNCTUATION");
                return Err(error.help("only a tumbling window is flushed by markers"));
            }
            policy.check(over)?;
        }
        let wrong = |name: &str, why: &str| Err(Error::invalid(format!("{name} {why}")).near(name));
        match self.limit {
            _ if self.emit_evicted && self.trigger.is_some() => {
                wrong("emit_evicted", "is for TUMBLE_BY only")
            }
            None if self.emit_evicted => {
                wrong("emit_evicted", "needs partition_age, partition_count or tuple_count")
            }
            Some(limit) if !is_partitioned => wrong(limit.name(), "needs PARTITION BY"),
            Some(limit @ (PartitionLimit::PartitionCount(0) | PartitionLimit::TupleCount(0))) => {
                wrong(limit.name(), "must be at least 1")
            }
            Some(limit @ PartitionLimit::PartitionAge(age)) => check_length(age, limit.name()),
            _ => Ok(()),
        }
    }

    /// With each expression in the given words.
    pub fn describe(&self, words: impl Fn(&Expr) -> String) -> String {
        let mut parts = vec![format!("{} {}", self.function_name(), self.size.describe(&words))];
        parts.extend(self.trigger.as_ref().map(|every| format!("every {}", every.describe(&words))));
        parts.extend(self.partial.then(|| "partial".into()));
        parts.extend(self.limit.map(|limit| match limit {
            PartitionLimit::PartitionAge(age) => format!("{} {} ms", limit.name(), age.as_millis()),
            PartitionLimit::PartitionCount(most) | PartitionLimit::TupleCount(most) => {
                format!("{} {most}", limit.name())
            }
        }));
        parts.extend(self.emit_evicted.then(|| "emit_evicted".into()));
        parts.join(", ")
    }
}

impl PolicyWindowNode {
    /// The column that it adds is unqualified.
    pub fn plan(
        input: LogicalPlan,
        partition_by: Vec<Expr>,
        policies: WindowPolicies,
    ) -> Result<LogicalPlan> {
        policies.check(input.schema(), !partition_by.is_empty())?;
        if input.schema().has_column_with_unqualified_name(WINDOW_ID) {
            let error =
                Error::invalid(format!("the input of {} has a column {WINDOW_ID}", policies.function_name()));
            return Err(error.help("give that column another name in a subquery"));
        }
        Ok(LogicalPlan::Extension(Extension { node: Arc::new(Self::new(input, partition_by, policies)?) }))
    }

    fn new(input: LogicalPlan, partition_by: Vec<Expr>, policies: WindowPolicies) -> DfResult<Self> {
        let added = DFSchema::try_from(Schema::new(vec![Field::new(WINDOW_ID, DataType::Int64, true)]))?;
        let schema = Arc::new(input.schema().join(&added)?);
        Ok(Self { input, partition_by, policies, schema })
    }
}

impl PartialOrd for PolicyWindowNode {
    fn partial_cmp(&self, other: &Self) -> Option<Ordering> {
        (self == other).then_some(Ordering::Equal)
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

    /// The keys, then those of the size and the trigger.
    fn expressions(&self) -> Vec<Expr> {
        let mut exprs = self.partition_by.clone();
        exprs.extend(self.policies.clone().exprs_mut().map(|expr| expr.clone()));
        exprs
    }

    /// Any filter would change which rows share a window.
    fn prevent_predicate_push_down_columns(&self) -> HashSet<String> {
        self.schema.fields().iter().map(|field| field.name().clone()).collect()
    }

    fn necessary_children_exprs(&self, output_columns: &[usize]) -> Option<Vec<Vec<usize>>> {
        let own = self.input.schema().fields().len();
        Some(vec![output_columns.iter().copied().filter(|column| *column < own).collect()])
    }

    fn fmt_for_explain(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.write_str(&self.policies.describe(Expr::to_string))
    }

    fn with_exprs_and_inputs(&self, mut exprs: Vec<Expr>, mut inputs: Vec<LogicalPlan>) -> DfResult<Self> {
        let mut policies = self.policies.clone();
        policies.exprs_mut().zip(exprs.split_off(self.partition_by.len())).for_each(|(old, new)| *old = new);
        Self::new(inputs.remove(0), exprs, policies)
    }
}
