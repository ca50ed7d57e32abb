//! SQL's JSON paths, such as `lax $.a['b'][0]` and `$.items[*].price`, with the meaning that Jayway's JsonPath gives
//! them in Flink.
//!
//! A path is *definite* if it names at most one value. Any other path yields the array of all that it finds.

use std::borrow::Cow;

use indexmap::IndexMap;
use serde_json::value::RawValue;

use super::json_filter::JsonFilter;
use super::json_step::JsonStep;
use crate::{Error, Result};

/// `..` treats a document that is nested deeper as no JSON, as Flink's parser does.
const MAX_SCANNED_DEPTH: usize = 1_000;

/// A parsed path: a mode, and the selectors that lead from the root of a document to the result.
pub struct JsonPath {
    /// In lax mode a missing value is an empty result. In strict mode, the default, it is an error.
    pub is_lax: bool,
    selectors: Vec<JsonSelector>,
    ending: PathEnding,
}

/// One part of a path, which selects any number of values from each value before it.
enum JsonSelector {
    /// `.name`, `['name']` or `[0]`.
    One(JsonStep),
    /// `[0, 2]` or `['a', 'b']`.
    Several(Vec<JsonStep>),
    /// `[start:end]`, without the end. A negative bound counts from the array's end.
    Slice { start: i64, end: i64 },
    /// `.*` or `[*]`.
    Wildcard,
    /// `..`: the value and every object and array within it.
    Descendants,
    /// `[?(…)]`, which tests an object or else each element of an array.
    Filter(JsonFilter),
}

/// What a path makes of each value that its selectors reach.
enum PathEnding {
    Value,
    /// `.length()` or `.size()`.
    Length,
    /// A last `['a', 'b']`, which makes an object of those members.
    Members(Vec<String>),
}

impl JsonPath {
    pub fn new(path: &str) -> Result<Self> {
        Self::parse(path.trim()).ok_or_else(|| {
            Error::unsupported(format!("the JSON path '{path}'"))
                .help("a path is $ and then any of .name, ['name'], [0], [0, 1], [0:2], [*], ..name and [?(@.a > 1)]")
        })
    }

    fn parse(path: &str) -> Option<Self> {
        let after_mode = |mode: &str| {
            let (start, rest) = path.split_at_checked(mode.len())?;
            (start.eq_ignore_ascii_case(mode) && rest.starts_with([' ', '\t', '\n', '$'])).then_some(rest)
        };
        let is_lax = after_mode("lax").is_some();
        let path = after_mode("lax").or(after_mode("strict")).unwrap_or(path).trim_start();
        let path = match path.strip_prefix('$') {
            Some(from_root) => from_root.to_owned(),
            None if path.contains('$') => return None,
            None => format!(".{path}"),
        };
        let before_length = path.strip_suffix(".length()").or(path.strip_suffix(".size()"));
        let mut selectors = parse_selectors(before_length.unwrap_or(&path))?;
        let ending = if before_length.is_some() { PathEnding::Length } else { take_members(&mut selectors) };
        Some(Self { is_lax, selectors, ending })
    }

    /// The JSON text of the path's result, or `None` if there is none or `document` is not JSON.
    pub fn find<'d>(&self, document: &'d str) -> Option<Cow<'d, str>> {
        let root: &RawValue = serde_json::from_str(document).ok()?;
        let definite_length =
            self.selectors.iter().take_while(|selector| selector.as_step().is_some()).count();
        let (definite, indefinite) = self.selectors.split_at(definite_length);
        let start = definite.iter().try_fold(root, |value, selector| selector.as_step()?.take(value));
        let Some(first) = indefinite.first() else { return self.ending.apply(start?) };

        let mut values = Vec::from_iter(start.filter(|start| first.applies_to(start)));
        if values.is_empty() && !self.is_lax {
            return None;
        }
        let mut follows_descendants = false;
        for selector in indefinite {
            let mut selected = Vec::new();
            for value in values {
                selector.select(value, root, follows_descendants, &mut selected)?;
            }
            values = selected;
            follows_descendants = matches!(selector, JsonSelector::Descendants);
        }
        let results: Vec<_> = values.into_iter().filter_map(|value| self.ending.apply(value)).collect();
        Some(format!("[{}]", results.join(",")).into())
    }
}

fn is_array(value: &RawValue) -> bool {
    value.get().starts_with('[')
}

fn is_object(value: &RawValue) -> bool {
    value.get().starts_with('{')
}

/// The members of an object, in the document's order. Of equal keys, the last wins.
fn members(object: &RawValue) -> Option<IndexMap<String, &RawValue>> {
    serde_json::from_str(object.get()).ok()
}

/// The elements of an array, or the values of an object's members. A scalar has none.
fn children(value: &RawValue) -> Vec<&RawValue> {
    if is_object(value) {
        return members(value).unwrap_or_default().into_values().collect();
    }
    serde_json::from_str(value.get()).unwrap_or_default()
}

impl JsonSelector {
    fn as_step(&self) -> Option<&JsonStep> {
        if let Self::One(step) = self { Some(step) } else { None }
    }

    /// Whether `value` is of a kind from which this selects.
    fn applies_to(&self, value: &RawValue) -> bool {
        match self {
            Self::Several(steps) if matches!(steps[0], JsonStep::Member(_)) => is_object(value),
            Self::Several(_) | Self::Slice { .. } => is_array(value),
            Self::Filter(_) => is_array(value) || is_object(value),
            Self::One(_) | Self::Wildcard | Self::Descendants => true,
        }
    }

    /// Appends what this selects from `value`. It returns `None` if the document is nested too deeply.
    fn select<'d>(
        &self,
        value: &'d RawValue,
        root: &RawValue,
        follows_descendants: bool,
        selected: &mut Vec<&'d RawValue>,
    ) -> Option<()> {
        match self {
            _ if !self.applies_to(value) => {}
            Self::One(step) => selected.extend(step.take(value)),
            Self::Several(steps) => selected.extend(steps.iter().filter_map(|step| step.take(value))),
            Self::Slice { start, end } => {
                let elements = children(value);
                let length = elements.len() as i64;
                let index_of =
                    |bound: i64| if bound < 0 { (bound + length).max(0) } else { bound.min(length) };
                let range = index_of(*start) as usize..index_of(*end) as usize;
                selected.extend_from_slice(elements.get(range).unwrap_or_default());
            }
            Self::Wildcard => selected.extend(children(value)),
            Self::Descendants => push_descendants(value, selected)?,
            // After `..`, an array's elements are selected already, and are tested on their own.
            Self::Filter(filter) if is_array(value) && !follows_descendants => {
                selected.extend(children(value).into_iter().filter(|element| filter.accepts(element, root)));
            }
            Self::Filter(filter) => selected.extend(filter.accepts(value, root).then_some(value)),
        }
        Some(())
    }
}

/// Appends `value` and every object and array within it, each before those that it holds.
fn push_descendants<'d>(value: &'d RawValue, selected: &mut Vec<&'d RawValue>) -> Option<()> {
    let mut unvisited_by_depth = vec![vec![value].into_iter()];
    while let Some(siblings) = unvisited_by_depth.last_mut() {
        match siblings.find(|sibling| is_array(sibling) || is_object(sibling)) {
            Some(_) if unvisited_by_depth.len() > MAX_SCANNED_DEPTH => return None,
            Some(next) => {
                selected.push(next);
                unvisited_by_depth.push(children(next).into_iter());
            }
            None => {
                unvisited_by_depth.pop();
            }
        }
    }
    Some(())
}

impl PathEnding {
    fn apply<'d>(&self, value: &'d RawValue) -> Option<Cow<'d, str>> {
        match self {
            Self::Value => Some(value.get().into()),
            Self::Length if is_array(value) || is_object(value) => {
                Some(children(value).len().to_string().into())
            }
            Self::Length => None,
            Self::Members(names) => {
                let mut members = members(value)?;
                members.retain(|name, _| names.contains(name));
                Some(serde_json::to_string(&members).ok()?.into())
            }
        }
    }
}

/// Removes a last selector of several members from `selectors`, and returns the ending that the path has.
fn take_members(selectors: &mut Vec<JsonSelector>) -> PathEnding {
    let Some(JsonSelector::Several(steps)) = selectors.last() else { return PathEnding::Value };
    let name_of = |step: &JsonStep| if let JsonStep::Member(name) = step { Some(name.clone()) } else { None };
    let Some(names) = steps.iter().map(name_of).collect() else { return PathEnding::Value };
    selectors.pop();
    PathEnding::Members(names)
}

/// Parses all that follows the `$` of a path.
fn parse_selectors(mut path: &str) -> Option<Vec<JsonSelector>> {
    let mut selectors = Vec::new();
    while !path.is_empty() {
        if path.starts_with("..") {
            selectors.push(JsonSelector::Descendants);
            path = &path[1..];
        }
        let (selector, rest) = match path.strip_prefix(".[").or(path.strip_prefix('[')) {
            Some(bracketed) => {
                let (selector, rest) = parse_bracketed(bracketed.trim_start())?;
                (selector, rest.trim_start().strip_prefix(']')?)
            }
            None => parse_member_name(path.strip_prefix('.')?)?,
        };
        selectors.push(selector);
        path = rest;
    }
    Some(selectors)
}

/// Parses what stands in square brackets, and returns the selector and the rest of the path from the closing bracket.
fn parse_bracketed(path: &str) -> Option<(JsonSelector, &str)> {
    if let Some(rest) = path.strip_prefix('*') {
        return Some((JsonSelector::Wildcard, rest));
    }
    if let Some(mut rest) = path.strip_prefix('?') {
        let filter = JsonFilter::parse(&mut rest)?;
        return Some((JsonSelector::Filter(filter), rest));
    }
    let (inside, rest) = path.split_at(path.find(']')?);
    if !inside.starts_with(['\'', '"'])
        && let Some((start, end)) = inside.split_once(':')
    {
        let parse_or =
            |bound: &str, default| if bound.is_empty() { Some(default) } else { bound.parse().ok() };
        let slice =
            JsonSelector::Slice { start: parse_or(start.trim(), 0)?, end: parse_or(end.trim(), i64::MAX)? };
        return Some((slice, rest));
    }
    let (first, mut rest) = JsonStep::parse_in_brackets(path)?;
    if !rest.starts_with(',') {
        return Some((JsonSelector::One(first), rest));
    }
    let mut steps = vec![first];
    while let Some(after_comma) = rest.strip_prefix(',') {
        let (step, after_step) = JsonStep::parse_in_brackets(after_comma)?;
        steps.push(step);
        rest = after_step;
    }
    Some((JsonSelector::Several(steps), rest))
}

/// Parses the name or `*` after a dot, and returns the selector and the rest of the path. Methods are refused.
fn parse_member_name(path: &str) -> Option<(JsonSelector, &str)> {
    let (name, rest) = path.split_at(path.find(['.', '[']).unwrap_or(path.len()));
    if name == "*" {
        return Some((JsonSelector::Wildcard, rest));
    }
    if name.is_empty() || name.contains(['*', '(']) {
        return None;
    }
    Some((JsonSelector::One(JsonStep::Member(name.into())), rest))
}
