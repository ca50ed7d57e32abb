//! Writes a logical expression in its canonical form, with each column replaced by what it is computed from.
//!
//! Checkpoints hold the results, so a change here makes users' checkpoints refuse to resume. Forms that an optimizer
//! may turn into one another, such as `IN` and `OR`, are written alike.

use arrow::datatypes::DataType;
use datafusion::common::{Column, DFSchemaRef};
use datafusion::logical_expr::expr::{
    AggregateFunction, Between, Case, InList, Like, NullTreatment, ScalarFunction, WindowFunction,
};
use datafusion::logical_expr::{
    AggregateUDF, Expr, GroupingSet, Operator, SortExpr, WindowFrame, WindowFrameBound, WindowFrameUnits,
    WindowFunctionDefinition,
};

use super::literal::literal_text;
use super::text::{CanonicalText, quoted_identifier, zone_suffix};
use crate::function;
use crate::function::types::sql_name;

/// The functions that read the session's time zone although none of their arguments has a zone.
const ZONED_FUNCTIONS: [&str; 3] = ["from_unixtime", "to_timestamp_ltz", "unix_timestamp"];

/// The columns that an expression may read, each with its canonical form.
pub struct ColumnScope<'a> {
    /// The schemas in which a column reference is looked up.
    pub schemas: &'a [DFSchemaRef],
    /// The canonical form of each column of `schemas`, one schema after another.
    pub columns: &'a [CanonicalText],
    /// The session's time zone.
    pub zone: &'a str,
}

impl ColumnScope<'_> {
    /// The canonical form of each of `exprs`.
    pub fn texts(&self, exprs: &[Expr]) -> Vec<CanonicalText> {
        exprs.iter().map(|expr| self.text(expr)).collect()
    }

    /// The canonical form of `expr`.
    pub fn text(&self, expr: &Expr) -> CanonicalText {
        match expr {
            Expr::Alias(alias) => self.text(&alias.expr),
            Expr::Column(column) => self.column(column),
            Expr::Literal(value, _) => literal_text(value),
            Expr::BinaryExpr(binary) => {
                binary_text(self.text(&binary.left), binary.op, self.text(&binary.right))
            }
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
            Expr::WindowFunction(call) => self.over_call(call),
            Expr::GroupingSet(sets) => self.grouping_sets(sets),
            // Lowering refuses the other kinds, such as subqueries that did not become joins.
            other => CanonicalText::atom(other.to_string()),
        }
    }

    /// The canonical form of one key of an `ORDER BY`.
    pub fn sort_key_text(&self, key: &SortExpr) -> CanonicalText {
        let direction = if key.asc { "asc" } else { "desc" };
        let nulls = if key.nulls_first { "first" } else { "last" };
        CanonicalText::atom(format!("{} {direction} nulls {nulls}", self.text(&key.expr)))
    }

    /// A column that is not in scope is written as its bare name.
    fn column(&self, column: &Column) -> CanonicalText {
        let mut schema_offset = 0;
        for schema in self.schemas {
            if let Some(index) = schema.maybe_index_of_column(column)
                && let Some(text) = self.columns.get(schema_offset + index)
            {
                return text.clone();
            }
            schema_offset += schema.fields().len();
        }
        CanonicalText::atom(quoted_identifier(&column.name))
    }

    fn unary(&self, name: &str, operand: &Expr) -> CanonicalText {
        CanonicalText::call(name, [self.text(operand)])
    }

    fn like(&self, name: &str, like: &Like) -> CanonicalText {
        let mut arguments = vec![self.text(&like.expr), self.text(&like.pattern)];
        if let Some(escape) = like.escape_char {
            arguments.push(CanonicalText::atom(format!("escape '{escape}'")));
        }
        if like.case_insensitive {
            arguments.push(CanonicalText::atom("ignoring case"));
        }
        let test = CanonicalText::call(name, arguments);
        if like.negated { CanonicalText::call("not", [test]) } else { test }
    }

    /// `BETWEEN` is written as its two comparisons.
    fn between(&self, between: &Between) -> CanonicalText {
        let value = self.text(&between.expr);
        let compare = |operator, bound: &Expr| binary_text(value.clone(), operator, self.text(bound));
        if between.negated {
            let tests = [compare(Operator::Lt, &between.low), compare(Operator::Gt, &between.high)];
            CanonicalText::junction("or", tests)
        } else {
            let tests = [compare(Operator::GtEq, &between.low), compare(Operator::LtEq, &between.high)];
            CanonicalText::junction("and", tests)
        }
    }

    /// `IN` is written as one comparison for each member.
    fn in_list(&self, in_list: &InList) -> CanonicalText {
        let value = self.text(&in_list.expr);
        let operator = if in_list.negated { Operator::NotEq } else { Operator::Eq };
        let junction = if in_list.negated { "and" } else { "or" };
        let tests = in_list.list.iter().map(|member| binary_text(value.clone(), operator, self.text(member)));
        CanonicalText::junction(junction, tests)
    }

    /// `case(condition, result, …, default)`. A `CASE` with an operand is written as one with conditions.
    fn case(&self, case: &Case) -> CanonicalText {
        let operand = case.expr.as_ref().map(|operand| self.text(operand));
        let mut arguments = Vec::new();
        for (when, then) in &case.when_then_expr {
            arguments.push(match &operand {
                Some(operand) => binary_text(operand.clone(), Operator::Eq, self.text(when)),
                None => self.text(when),
            });
            arguments.push(self.text(then));
        }
        arguments.push(match &case.else_expr {
            Some(default) => self.text(default),
            None => CanonicalText::atom("null"),
        });
        CanonicalText::call("case", arguments)
    }

    /// One of DataFusion's casts. Those to integers and strings are left out: they only widen a value, and optimizers
    /// add and remove them.
    fn cast(&self, name: &str, operand: &Expr, target: &DataType) -> CanonicalText {
        if target.is_integer() || target.is_string() {
            return self.text(operand);
        }
        self.unary(&format!("{name}[{}]{}", sql_name(target), zone_suffix(target)), operand)
    }

    fn scalar_call(&self, call: &ScalarFunction) -> CanonicalText {
        let mut arguments = self.texts(&call.args);
        if function::calls_built_in(call, "coalesce")
            && let Some(default) = arguments.pop()
        {
            return coalesce_as_case(arguments, default);
        }
        let name = match call.name() {
            // Typing turns some operators into these functions, which are written as the operators are.
            "decimal_add" => "add",
            "decimal_subtract" => "subtract",
            "decimal_multiply" => "multiply",
            "decimal_divide" => "divide",
            "decimal_remainder" | "remainder" => "mod",
            other => other,
        };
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

    fn over_call(&self, call: &WindowFunction) -> CanonicalText {
        let params = &call.params;
        let name = match &call.fun {
            WindowFunctionDefinition::AggregateUDF(function) => aggregate_name(function),
            WindowFunctionDefinition::WindowUDF(function) => function.name().to_owned(),
        };
        let mut arguments = self.texts(&params.args);
        arguments.extend(self.modifiers(params.distinct, params.filter.as_deref(), params.null_treatment));
        let partition_by = CanonicalText::unordered_call("partition_by", self.texts(&params.partition_by));
        let clause = [partition_by, self.order_by(&params.order_by), frame_text(&params.window_frame)];
        arguments.push(CanonicalText::call("over", clause));
        CanonicalText::call(&name, arguments)
    }

    /// The `DISTINCT`, `FILTER` and `IGNORE NULLS` of a call, written as further arguments.
    fn modifiers(
        &self,
        distinct: bool,
        filter: Option<&Expr>,
        nulls: Option<NullTreatment>,
    ) -> Vec<CanonicalText> {
        let mut modifiers = Vec::new();
        if distinct {
            modifiers.push(CanonicalText::atom("distinct"));
        }
        if let Some(condition) = filter {
            modifiers.push(self.unary("filter", condition));
        }
        if nulls == Some(NullTreatment::IgnoreNulls) {
            modifiers.push(CanonicalText::atom("ignore nulls"));
        }
        modifiers
    }

    fn order_by(&self, keys: &[SortExpr]) -> CanonicalText {
        CanonicalText::call("order_by", keys.iter().map(|key| self.sort_key_text(key)))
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

/// Writes `COALESCE(values…, default)` as the `CASE` that the simplifier expands it to.
fn coalesce_as_case(values: Vec<CanonicalText>, default: CanonicalText) -> CanonicalText {
    let mut arguments = Vec::new();
    for value in values {
        arguments.push(CanonicalText::call("is_not_null", [value.clone()]));
        arguments.push(value);
    }
    arguments.push(default);
    CanonicalText::call("case", arguments)
}

/// A user's aggregate gets a prefix, so that it differs from a built-in one of the same name.
fn aggregate_name(function: &AggregateUDF) -> String {
    match function::built_in_name(function) {
        Some(name) => name.to_owned(),
        None => format!("user:{}", function.name()),
    }
}

/// Writes a binary operator so that `a > b` and `b < a`, or `a = b` and `b = a`, come out alike.
fn binary_text(left: CanonicalText, operator: Operator, right: CanonicalText) -> CanonicalText {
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

fn frame_text(frame: &WindowFrame) -> CanonicalText {
    let bound_text = |bound: &WindowFrameBound| match bound {
        WindowFrameBound::CurrentRow => CanonicalText::atom("current row"),
        WindowFrameBound::Preceding(distance) => CanonicalText::call("preceding", [literal_text(distance)]),
        WindowFrameBound::Following(distance) => CanonicalText::call("following", [literal_text(distance)]),
    };
    let units = match frame.units {
        WindowFrameUnits::Rows => "rows",
        WindowFrameUnits::Range => "range",
        WindowFrameUnits::Groups => "groups",
    };
    CanonicalText::call(units, [bound_text(&frame.start_bound), bound_text(&frame.end_bound)])
}
