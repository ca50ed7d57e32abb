//! Reads the `PATTERN` and the `AFTER MATCH SKIP` of a `MATCH_RECOGNIZE`, and refuses the patterns that Flink refuses.

use datafusion::sql::sqlparser::ast::{
    AfterMatchSkip, Ident, MatchRecognizePattern, MatchRecognizeSymbol, RepetitionQuantifier,
};

use crate::Error;
use crate::plan::logical::match_recognize::{PatternVariable, RowPattern, SkipStrategy};
use crate::sql::error::{SqlError, SqlResult};
use crate::sql::identifier::match_ignoring_case;

/// The pattern of the clauses `PATTERN`, `WITHIN` and `AFTER MATCH SKIP`.
pub fn read_pattern(
    syntax: &MatchRecognizePattern,
    within_millis: Option<i64>,
    skip: Option<&AfterMatchSkip>,
) -> SqlResult<RowPattern> {
    let mut variables = Vec::new();
    add_variables(syntax, &mut variables)?;
    if variables.iter().all(|variable| variable.min_rows == 0) {
        return Err(unsupported_in_pattern(
            "a PATTERN that can match no rows",
            "make one variable take at least one row",
        ));
    }
    if let Some(last) = variables.last().filter(|last| last.is_greedy) {
        let help = format!("end with a variable for the row after the last {}, or write {last}?", last.name);
        return Err(unsupported_in_pattern("a greedy quantifier at the end of a PATTERN", &help));
    }
    let skip = match skip {
        None | Some(AfterMatchSkip::ToNextRow) => SkipStrategy::ToNextRow,
        Some(AfterMatchSkip::PastLastRow) => SkipStrategy::PastLastRow,
        Some(AfterMatchSkip::ToFirst(name)) => SkipStrategy::ToFirst(expect_variable(&variables, name)?),
        Some(AfterMatchSkip::ToLast(name)) => SkipStrategy::ToLast(expect_variable(&variables, name)?),
    };
    Ok(RowPattern { variables, within_millis, skip })
}

/// The index of the variable that `name` refers to, if any does.
pub fn find_variable(variables: &[PatternVariable], name: &Ident) -> Option<usize> {
    let names = || variables.iter().map(|variable| variable.name.as_str());
    let index_of = |wanted: &str| names().position(|name| name == wanted);
    index_of(&name.value).or_else(|| index_of(match_ignoring_case(name, names())?))
}

/// Like [`find_variable`], but an unknown name is an error.
pub fn expect_variable(variables: &[PatternVariable], name: &Ident) -> SqlResult<usize> {
    let names = variables.iter().map(|variable| variable.name.as_str());
    find_variable(variables, name).ok_or_else(|| SqlError::unknown("pattern variable", name, names))
}

fn unsupported_in_pattern(construct: &str, help: &str) -> SqlError {
    Error::unsupported(construct).near("PATTERN").help(help).into()
}

/// Appends the variables of `syntax` in their order.
fn add_variables(syntax: &MatchRecognizePattern, variables: &mut Vec<PatternVariable>) -> SqlResult<()> {
    use MatchRecognizePattern::{Alternation, Concat, Exclude, Group, Permute, Repetition, Symbol};
    let (construct, help) = match syntax {
        Concat(parts) => return parts.iter().try_for_each(|part| add_variables(part, variables)),
        Group(inner) => return add_variables(inner, variables),
        Symbol(MatchRecognizeSymbol::Named(name)) => {
            return add_variable(name, RepetitionQuantifier::Exactly(1), false, variables);
        }
        Repetition(inner, outer) => match (&**inner, outer) {
            (Repetition(operand, quantifier), RepetitionQuantifier::AtMostOne)
                if let Some(name) = lone_name(operand) =>
            {
                return add_variable(name, quantifier.clone(), true, variables);
            }
            (operand, quantifier) if let Some(name) = lone_name(operand) => {
                return add_variable(name, quantifier.clone(), false, variables);
            }
            _ => {
                ("a quantifier on a group or on another quantifier", "put each quantifier after one variable")
            }
        },
        Symbol(_) => (
            "an anchor (^ or $) in a PATTERN",
            "a key's first row is the one in which PREV of the time is null",
        ),
        Alternation(_) => {
            ("an alternative (|) in a PATTERN", "define one variable by the OR of the conditions")
        }
        Permute(_) => ("PERMUTE", "write one query for each order, and unite them with UNION ALL"),
        Exclude(_) => {
            ("an exclusion ({- -}) in a PATTERN", "write the variable alone, and leave it out of MEASURES")
        }
    };
    Err(unsupported_in_pattern(construct, help))
}

/// The name in `syntax`, if that is one variable in any number of parentheses.
fn lone_name(syntax: &MatchRecognizePattern) -> Option<&Ident> {
    match syntax {
        MatchRecognizePattern::Symbol(MatchRecognizeSymbol::Named(name)) => Some(name),
        MatchRecognizePattern::Group(inner) => lone_name(inner),
        _ => None,
    }
}

fn add_variable(
    name: &Ident,
    quantifier: RepetitionQuantifier,
    is_reluctant: bool,
    variables: &mut Vec<PatternVariable>,
) -> SqlResult<()> {
    let (min_rows, max_rows) = match quantifier {
        RepetitionQuantifier::ZeroOrMore => (0, None),
        RepetitionQuantifier::OneOrMore => (1, None),
        RepetitionQuantifier::AtMostOne => (0, Some(1)),
        RepetitionQuantifier::Exactly(rows) => (rows, Some(rows)),
        RepetitionQuantifier::AtLeast(rows) => (rows, None),
        RepetitionQuantifier::AtMost(rows) => (0, Some(rows)),
        RepetitionQuantifier::Range(min_rows, max_rows) => (min_rows, Some(max_rows)),
    };
    let is_optional = min_rows == 0 && max_rows == Some(1);
    let is_zero_or_more = min_rows == 0 && max_rows.is_none();
    let follows_greedy = variables.last().is_some_and(|previous| previous.is_greedy);
    let error = if max_rows.is_some_and(|max_rows| max_rows < min_rows.max(1)) {
        Error::invalid(format!("the quantifier of {} allows no row", name.value))
            .help("its upper bound must be at least 1, and at least its lower bound")
    } else if variables.iter().any(|earlier| earlier.name == name.value) {
        Error::unsupported("a variable that occurs twice in a PATTERN")
            .help("define a second one with the same condition")
    } else if is_optional && is_reluctant {
        Error::unsupported("the reluctant quantifier ??").help("write ?")
    } else if follows_greedy && (is_optional || is_zero_or_more) {
        Error::unsupported("a variable with ? or * right after a greedy one")
            .help("make the variable before it reluctant, as in A+?")
    } else {
        let is_greedy = !is_reluctant && !is_optional && max_rows != Some(min_rows);
        variables.push(PatternVariable { name: name.value.clone(), min_rows, max_rows, is_greedy });
        return Ok(());
    };
    Err(SqlError::at_name(name, error))
}
