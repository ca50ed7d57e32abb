//! The canonical text of an expression.
//!
//! Checkpoints hold these texts, so a change here makes users' checkpoints refuse to resume. Forms that an optimizer
//! may turn into one another, such as `IN` and `OR`, have one text.

use std::collections::BTreeSet;
use std::fmt;

use arrow::datatypes::{DataType, Field};
use datafusion::common::{Column, DFSchemaRef};
use datafusion::logical_expr::expr::{
    AggregateFunction, Between, Case, InList, Like, NullTreatment, ScalarFunction, WindowFunction,
};
use datafusion::logical_expr::{
    AggregateUDF, Expr, GroupingSet, Operator, SortExpr, WindowFrame, WindowFrameBound, WindowFrameUnits,
    WindowFunctionDefinition,
};
use xxhash_rust::xxh3::xxh3_128;

use super::literal::literal;
use crate::function;
use crate::function::types::sql_name;

/// A text of more bytes is replaced by its first characters and a hash. Views that use a column of the view below
/// twice would otherwise double it at each level.
const LONGEST: usize = 240;
const KEPT_CHARACTERS: usize = 40;

/// The functions that read the session's zone although none of their arguments has a zone.
const ZONED_FUNCTIONS: [&str; 3] = ["from_unixtime", "to_timestamp_ltz", "unix_timestamp"];

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum CanonicalText {
    Atom(String),
    /// `AND` or `OR`. Its operands stay apart, so that an enclosing one of the same kind can take them over.
    Junction {
        name: &'static str,
        operands: BTreeSet<String>,
    },
}

impl CanonicalText {
    pub fn atom(text: String) -> Self {
        Self::Atom(shortened(text))
    }

    pub fn source_column(table: &str, column: &Field) -> Self {
        Self::atom(format!("{table}.{}{}", identifier(column.name()), zone_suffix(column.data_type())))
    }

    pub fn call(name: &str, arguments: impl IntoIterator<Item = Self>) -> Self {
        let arguments: Vec<String> = arguments.into_iter().map(|argument| argument.to_string()).collect();
        Self::atom(format!("{name}({})", arguments.join(", ")))
    }

    /// A call in which the order of the arguments makes no difference.
    pub fn unordered_call(name: &str, arguments: impl IntoIterator<Item = Self>) -> Self {
        let mut arguments: Vec<Self> = arguments.into_iter().collect();
        arguments.sort_by_cached_key(Self::to_string);
        Self::call(name, arguments)
    }

    fn junction(name: &'static str, parts: impl IntoIterator<Item = Self>) -> Self {
        let mut operands = BTreeSet::new();
        for part in parts {
            match part {
                Self::Junction { name: inner, operands: more } if inner == name => operands.extend(more),
                other => {
                    operands.insert(other.to_string());
                }
            }
        }
        match operands.first() {
            Some(only) if operands.len() == 1 => Self::Atom(only.clone()),
            _ => Self::Junction { name, operands },
        }
    }
}

impl fmt::Display for CanonicalText {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Atom(text) => f.write_str(text),
            Self::Junction { name, operands } => {
                Self::call(name, operands.iter().cloned().map(Self::Atom)).fmt(f)
            }
        }
    }
}

fn shortened(text: String) -> String {
    if text.len() <= LONGEST {
        return text;
    }
    let start: String = text.chars().take(KEPT_CHARACTERS).collect();
    format!("{start}...#{:032x}", xxh3_128(text.as_bytes()))
}

/// The name of a table or a column, in quotes unless it is a plain word.
pub fn identifier(name: &str) -> String {
    if name.chars().all(|character| character.is_ascii_alphanumeric() || character == '_') {
        return name.to_owned();
    }
    format!("`{}`", name.replace('`', "``"))
}

/// Functions of a `TIMESTAMP_LTZ` depend on its zone, which is the session's.
fn zone_suffix(data_type: &DataType) -> String {
    match data_type {
        DataType::Timestamp(_, Some(zone)) => format!("@{zone}"),
        _ => String::new(),
    }
}

/// The columns that an expression may read.
pub struct ColumnScope<'a> {
    pub schemas: &'a [DFSchemaRef],
    /// The text of each column of the schemas, one schema after another.
    pub columns: &'a [CanonicalText],
    pub zone: &'a str,
}

impl ColumnScope<'_> {
    pub fn texts(&self, exprs: &[Expr]) -> Vec<CanonicalText> {
        exprs.iter().map(|expr| self.text(expr)).collect()
    }

    pub fn text(&self, expr: &Expr) -> CanonicalText {
        match expr {
            Expr::Alias(alias) => self.text(&alias.expr),
            Expr::Column(column) => self.column(column),
            Expr::Literal(value, _) => literal(value),
            Expr::BinaryExpr(both) => binary(self.text(&both.left), both.op, self.text(&both.right)),
            Expr::Not(operand) => self.unary("not", operand),
            Expr::Negative(operand) => self.unary("negate", operand),
            Expr::IsNull(operand) | Expr::IsUnknown(operand) => self.unary("is_null", operand),
            Expr::IsNotNull(operand) | Expr::IsNotUnknown(operand) => self.unary("is_not_null", operand),
            Expr::IsTrue(operand) => self.unary("is_true", operand),
            Expr::IsNotTrue(operand) => self.unary("is_not_true", operand),
            Expr::IsFalse(operand) => self.unary("is_false", operand),
            Expr::IsNotFalse(operand) => self.unary("is_not_false", operand),
            Expr::Like(like) => self.like("like", like),
            Expr::SimilarTo(like) => self.like("similar_to", like),
            Expr::Between(between) => self.between(between),
            Expr::InList(list) => self.in_list(list),
            Expr::Case(case) => self.case(case),
            Expr::Cast(cast) => self.cast("cast", &cast.expr, cast.field.data_type()),
            Expr::TryCast(cast) => self.cast("try_cast", &cast.expr, cast.field.data_type()),
            Expr::ScalarFunction(call) => self.scalar_call(call),
            Expr::AggregateFunction(call) => self.aggregate_call(call),
            Expr::WindowFunction(call) => self.window_call(call),
            Expr::GroupingSet(sets) => self.grouping_sets(sets),
            // Lowering refuses the other kinds, such as subqueries that did not become joins.
            other => CanonicalText::atom(other.to_string()),
        }
    }

    pub fn sort_key(&self, sort: &SortExpr) -> CanonicalText {
        let direction = if sort.asc { "asc" } else { "desc" };
        let nulls = if sort.nulls_first { "first" } else { "last" };
        CanonicalText::atom(format!("{} {direction} nulls {nulls}", self.text(&sort.expr)))
    }

    fn column(&self, column: &Column) -> CanonicalText {
        let mut first = 0;
        for schema in self.schemas {
            if let Some(text) =
                schema.maybe_index_of_column(column).and_then(|at| self.columns.get(first + at))
            {
                return text.clone();
            }
            first += schema.fields().len();
        }
        CanonicalText::atom(identifier(&column.name))
    }

    fn unary(&self, name: &str, operand: &Expr) -> CanonicalText {
        CanonicalText::call(name, [self.text(operand)])
    }

    fn like(&self, name: &str, like: &Like) -> CanonicalText {
        let mut arguments = vec![self.text(&like.expr), self.text(&like.pattern)];
        arguments.extend(like.escape_char.map(|escape| CanonicalText::atom(format!("escape '{escape}'"))));
        if like.case_insensitive {
            arguments.push(CanonicalText::atom("ignoring case".into()));
        }
        let test = CanonicalText::call(name, arguments);
        if like.negated { CanonicalText::call("not", [test]) } else { test }
    }

    fn between(&self, between: &Between) -> CanonicalText {
        let value = self.text(&between.expr);
        let low = self.text(&between.low);
        let high = self.text(&between.high);
        if between.negated {
            CanonicalText::junction(
                "or",
                [binary(value.clone(), Operator::Lt, low), binary(value, Operator::Gt, high)],
            )
        } else {
            let tests = [binary(value.clone(), Operator::GtEq, low), binary(value, Operator::LtEq, high)];
            CanonicalText::junction("and", tests)
        }
    }

    fn in_list(&self, list: &InList) -> CanonicalText {
        let value = self.text(&list.expr);
        let operator = if list.negated { Operator::NotEq } else { Operator::Eq };
        let tests = list.list.iter().map(|item| binary(value.clone(), operator, self.text(item)));
        CanonicalText::junction(if list.negated { "and" } else { "or" }, tests)
    }

    /// Each condition and its result, and then the result for when none holds.
    fn case(&self, case: &Case) -> CanonicalText {
        let operand = case.expr.as_ref().map(|operand| self.text(operand));
        let mut arguments = Vec::new();
        for (when, then) in &case.when_then_expr {
            arguments.push(match &operand {
                Some(operand) => binary(operand.clone(), Operator::Eq, self.text(when)),
                None => self.text(when),
            });
            arguments.push(self.text(then));
        }
        arguments
            .push(case.else_expr.as_ref().map_or(CanonicalText::atom("null".into()), |last| self.text(last)));
        CanonicalText::call("case", arguments)
    }

    /// One of DataFusion's casts. Those to integers and texts only widen a value, and optimizers add and remove them.
    fn cast(&self, name: &str, operand: &Expr, to: &DataType) -> CanonicalText {
        if to.is_integer() || to.is_string() {
            return self.text(operand);
        }
        self.unary(&format!("{name}[{}]{}", sql_name(to), zone_suffix(to)), operand)
    }

    fn scalar_call(&self, call: &ScalarFunction) -> CanonicalText {
        let mut arguments = self.texts(&call.args);
        let name = match call.name() {
            // Typing turns some operators into these.
            "decimal_add" => "add",
            "decimal_subtract" => "subtract",
            "decimal_multiply" => "multiply",
            "decimal_divide" => "divide",
            "decimal_remainder" | "remainder" => "mod",
            other => other,
        };
        if function::calls_built_in(call, "coalesce")
            && let Some(last) = arguments.pop()
        {
            let branches = arguments
                .into_iter()
                .flat_map(|value| [CanonicalText::call("is_not_null", [value.clone()]), value]);
            return CanonicalText::call("case", branches.chain([last]));
        }
        // The name of a cast by Flink's rules holds its type, as in `cast[DATE]`.
        if ZONED_FUNCTIONS.contains(&name) || name.contains("cast[TIMESTAMP_LTZ") {
            return CanonicalText::call(&format!("{name}@{}", self.zone), arguments);
        }
        CanonicalText::call(name, arguments)
    }

    fn aggregate_call(&self, call: &AggregateFunction) -> CanonicalText {
        let params = &call.params;
        let mut arguments = self.texts(&params.args);
        arguments.extend(self.modifiers(params.distinct, params.filter.as_deref(), params.null_treatment));
        if !params.order_by.is_empty() {
            arguments.push(self.order_by(&params.order_by));
        }
        CanonicalText::call(&aggregate_name(&call.func), arguments)
    }

    fn window_call(&self, call: &WindowFunction) -> CanonicalText {
        let params = &call.params;
        let name = match &call.fun {
            WindowFunctionDefinition::AggregateUDF(function) => aggregate_name(function),
            WindowFunctionDefinition::WindowUDF(function) => function.name().to_owned(),
        };
        let mut arguments = self.texts(&params.args);
        arguments.extend(self.modifiers(params.distinct, params.filter.as_deref(), params.null_treatment));
        let partition_by = CanonicalText::unordered_call("partition_by", self.texts(&params.partition_by));
        let over = [partition_by, self.order_by(&params.order_by), frame(&params.window_frame)];
        arguments.push(CanonicalText::call("over", over));
        CanonicalText::call(&name, arguments)
    }

    fn modifiers(
        &self,
        distinct: bool,
        filter: Option<&Expr>,
        nulls: Option<NullTreatment>,
    ) -> Vec<CanonicalText> {
        let mut modifiers = Vec::new();
        if distinct {
            modifiers.push(CanonicalText::atom("distinct".into()));
        }
        modifiers.extend(filter.map(|condition| self.unary("filter", condition)));
        if nulls == Some(NullTreatment::IgnoreNulls) {
            modifiers.push(CanonicalText::atom("ignore nulls".into()));
        }
        modifiers
    }

    fn order_by(&self, keys: &[SortExpr]) -> CanonicalText {
        CanonicalText::call("order_by", keys.iter().map(|sort| self.sort_key(sort)))
    }

    fn grouping_sets(&self, sets: &GroupingSet) -> CanonicalText {
        match sets {
            GroupingSet::Rollup(keys) => CanonicalText::call("rollup", self.texts(keys)),
            GroupingSet::Cube(keys) => CanonicalText::call("cube", self.texts(keys)),
            GroupingSet::GroupingSets(sets) => {
                let sets = sets.iter().map(|keys| CanonicalText::unordered_call("set", self.texts(keys)));
                CanonicalText::unordered_call("grouping_sets", sets)
            }
        }
    }
}

fn aggregate_name(function: &AggregateUDF) -> String {
    match function::built_in_name(function) {
        Some(name) => name.to_owned(),
        None => format!("user:{}", function.name()),
    }
}

fn binary(left: CanonicalText, operator: Operator, right: CanonicalText) -> CanonicalText {
    match operator {
        Operator::And => CanonicalText::junction("and", [left, right]),
        Operator::Or => CanonicalText::junction("or", [left, right]),
        Operator::Eq => CanonicalText::unordered_call("equal", [left, right]),
        Operator::NotEq => CanonicalText::unordered_call("unequal", [left, right]),
        Operator::IsDistinctFrom => CanonicalText::unordered_call("is_distinct", [left, right]),
        Operator::IsNotDistinctFrom => CanonicalText::unordered_call("is_not_distinct", [left, right]),
        Operator::Lt => CanonicalText::call("less", [left, right]),
        Operator::Gt => CanonicalText::call("less", [right, left]),
        Operator::LtEq => CanonicalText::call("at_most", [left, right]),
        Operator::GtEq => CanonicalText::call("at_most", [right, left]),
        Operator::Plus => CanonicalText::call("add", [left, right]),
        Operator::Minus => CanonicalText::call("subtract", [left, right]),
        Operator::Multiply => CanonicalText::call("multiply", [left, right]),
        Operator::Divide => CanonicalText::call("divide", [left, right]),
        Operator::Modulo => CanonicalText::call("mod", [left, right]),
        // The others are written as their SQL symbols.
        other => CanonicalText::call(&other.to_string(), [left, right]),
    }
}

fn frame(frame: &WindowFrame) -> CanonicalText {
    let bound = |bound: &WindowFrameBound| match bound {
        WindowFrameBound::CurrentRow => CanonicalText::atom("current row".into()),
        WindowFrameBound::Preceding(distance) => CanonicalText::call("preceding", [literal(distance)]),
        WindowFrameBound::Following(distance) => CanonicalText::call("following", [literal(distance)]),
    };
    let units = match frame.units {
        WindowFrameUnits::Rows => "rows",
        WindowFrameUnits::Range => "range",
        WindowFrameUnits::Groups => "groups",
    };
    CanonicalText::call(units, [bound(&frame.start_bound), bound(&frame.end_bound)])
}
