//! The filters of JSON paths, such as the `@.price > 10 && @.kind == 'book'` in `$.items[?(…)]`.

use std::cmp::Ordering;
use std::rc::Rc;

use serde_json::Value;
use serde_json::value::RawValue;

use super::java_regex::{JavaRegex, compile_regex};
use super::json_step::{JsonStep, split_quoted};

/// How deeply parentheses and negations may be nested in a filter.
const MAX_FILTER_DEPTH: usize = 32;

/// Whether a comparison holds for operands in this order. Operands of different kinds have no order.
type OrderTest = fn(Option<Ordering>) -> bool;

/// Each symbol comes before those with which it starts.
const COMPARISONS: [(&str, OrderTest); 6] = [
    ("==", |order| order == Some(Ordering::Equal)),
    ("!=", |order| order != Some(Ordering::Equal)),
    ("<=", |order| order.is_some_and(Ordering::is_le)),
    (">=", |order| order.is_some_and(Ordering::is_ge)),
    ("<", |order| order == Some(Ordering::Less)),
    (">", |order| order == Some(Ordering::Greater)),
];

/// A condition on a JSON value.
pub enum JsonFilter {
    Any(Vec<JsonFilter>),
    All(Vec<JsonFilter>),
    Not(Box<JsonFilter>),
    Exists(FilterOperand),
    Compare(FilterOperand, OrderTest, FilterOperand),
    /// The operand matches the whole of a regular expression.
    Matches(FilterOperand, Rc<JavaRegex>),
}

/// One side of a comparison in a filter.
pub enum FilterOperand {
    Literal(Value),
    /// A path from `@`, the value that is tested.
    Relative(Vec<JsonStep>),
    /// A path from `$`, the whole document.
    Absolute(Vec<JsonStep>),
}

impl JsonFilter {
    /// Parses the filter at the start of `path`, and leaves the rest of the path there.
    pub fn parse(path: &mut &str) -> Option<Self> {
        parse_disjunction(path, 0)
    }

    /// Whether the filter holds for `value`, which lies within `root`.
    pub fn accepts(&self, value: &RawValue, root: &RawValue) -> bool {
        match self {
            Self::Any(filters) => filters.iter().any(|filter| filter.accepts(value, root)),
            Self::All(filters) => filters.iter().all(|filter| filter.accepts(value, root)),
            Self::Not(filter) => !filter.accepts(value, root),
            Self::Exists(operand) => operand.evaluate(value, root).is_some(),
            Self::Compare(left, test, right) => {
                let operands = left.evaluate(value, root).zip(right.evaluate(value, root));
                test(operands.and_then(|(left, right)| compare(&left, &right)))
            }
            Self::Matches(operand, regex) => match operand.evaluate(value, root) {
                Some(Value::String(text)) => regex.is_match(&text),
                Some(scalar @ (Value::Number(_) | Value::Bool(_))) => regex.is_match(&scalar.to_string()),
                _ => false,
            },
        }
    }
}

impl FilterOperand {
    fn evaluate(&self, value: &RawValue, root: &RawValue) -> Option<Value> {
        let (start, steps) = match self {
            Self::Literal(literal) => return Some(literal.clone()),
            Self::Relative(steps) => (value, steps),
            Self::Absolute(steps) => (root, steps),
        };
        let found = steps.iter().try_fold(start, |value, step| step.take(value))?;
        serde_json::from_str(found.get()).ok()
    }
}

/// Numbers and strings have an order. Other values are equal or have none, and a string equals the number it spells.
fn compare(left: &Value, right: &Value) -> Option<Ordering> {
    match (left, right) {
        (Value::Number(left), Value::Number(right)) => match left.as_i128().zip(right.as_i128()) {
            Some((left, right)) => Some(left.cmp(&right)),
            None => left.as_f64()?.partial_cmp(&right.as_f64()?),
        },
        (Value::String(left), Value::String(right)) => Some(left.cmp(right)),
        (Value::Number(number), Value::String(text)) | (Value::String(text), Value::Number(number)) => {
            (text.parse::<f64>().ok() == number.as_f64()).then_some(Ordering::Equal)
        }
        _ => (left == right).then_some(Ordering::Equal),
    }
}

/// Consumes any spaces, and then `symbol` if it comes next.
fn consume(path: &mut &str, symbol: &str) -> bool {
    *path = path.trim_start();
    let Some(rest) = path.strip_prefix(symbol) else { return false };
    *path = rest;
    true
}

fn parse_disjunction(path: &mut &str, depth: usize) -> Option<JsonFilter> {
    let mut alternatives = Vec::new();
    while alternatives.is_empty() || consume(path, "||") {
        let mut terms = Vec::new();
        while terms.is_empty() || consume(path, "&&") {
            terms.push(parse_term(path, depth)?);
        }
        alternatives.push(JsonFilter::All(terms));
    }
    Some(JsonFilter::Any(alternatives))
}

fn parse_term(path: &mut &str, depth: usize) -> Option<JsonFilter> {
    if depth > MAX_FILTER_DEPTH {
        return None;
    }
    if consume(path, "!") {
        return Some(JsonFilter::Not(Box::new(parse_term(path, depth + 1)?)));
    }
    if consume(path, "(") {
        let inner = parse_disjunction(path, depth + 1)?;
        return consume(path, ")").then_some(inner);
    }
    let left = parse_operand(path)?;
    if consume(path, "=~") {
        return Some(JsonFilter::Matches(left, parse_regex(path)?));
    }
    match COMPARISONS.into_iter().find(|(symbol, _)| consume(path, symbol)) {
        Some((_, test)) => Some(JsonFilter::Compare(left, test, parse_operand(path)?)),
        None => Some(JsonFilter::Exists(left)),
    }
}

/// Consumes a name or a bare literal, which ends at a space, an operator or one of `more_delimiters`.
fn take_word<'p>(path: &mut &'p str, more_delimiters: &str) -> &'p str {
    let is_delimiter = |next: char| " ()[]<>=!&|".contains(next) || more_delimiters.contains(next);
    let (word, rest) = path.split_at(path.find(is_delimiter).unwrap_or(path.len()));
    *path = rest;
    word
}

fn parse_operand(path: &mut &str) -> Option<FilterOperand> {
    if consume(path, "@") {
        return parse_steps(path).map(FilterOperand::Relative);
    }
    if consume(path, "$") {
        return parse_steps(path).map(FilterOperand::Absolute);
    }
    if let Some((text, rest)) = split_quoted(path) {
        *path = rest;
        return Some(FilterOperand::Literal(text.into()));
    }
    serde_json::from_str(take_word(path, "")).ok().map(FilterOperand::Literal)
}

fn parse_steps(path: &mut &str) -> Option<Vec<JsonStep>> {
    let mut steps = Vec::new();
    loop {
        if consume(path, ".") {
            let name = Some(take_word(path, ".*")).filter(|name| !name.is_empty())?;
            steps.push(JsonStep::Member(name.into()));
        } else if consume(path, "[") {
            let (step, rest) = JsonStep::parse_in_brackets(path)?;
            *path = rest.strip_prefix(']')?;
            steps.push(step);
        } else {
            return Some(steps);
        }
    }
}

/// Parses `/pattern/` or `/pattern/i`. A pattern that needs backtracking is refused, since a filter cannot fail.
fn parse_regex(path: &mut &str) -> Option<Rc<JavaRegex>> {
    let inside = path.trim_start().strip_prefix('/')?;
    let (end, _) = inside.match_indices('/').find(|(end, _)| !inside[..*end].ends_with('\\'))?;
    *path = &inside[end + 1..];
    let flags = if consume(path, "i") { "i" } else { "" };
    let regex = compile_regex(&format!(r"\A(?{flags}:{})\z", &inside[..end])).ok()?;
    regex.is_linear().then_some(regex)
}
