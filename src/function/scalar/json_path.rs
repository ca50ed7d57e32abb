//! SQL's JSON paths, such as `lax $.a['b'][0]`. A path is followed without building the document's tree.

use std::fmt;

use serde::de::{DeserializeSeed, Deserializer, IgnoredAny, MapAccess, SeqAccess, Visitor};
use serde_json::value::RawValue;

use crate::{Error, Result};

/// A parsed path: a mode, and the steps from the root of a document to one value.
pub struct JsonPath {
    /// In lax mode a missing value is an empty result. In strict mode, the default, it is an error.
    pub is_lax: bool,
    steps: Vec<PathStep>,
}

/// One step into an object or an array.
enum PathStep {
    Member(String),
    /// Counted from 0.
    Element(usize),
}

impl JsonPath {
    pub fn new(path: &str) -> Result<Self> {
        Self::parse(path.trim()).ok_or_else(|| {
            Error::unsupported(format!("the JSON path '{path}'"))
                .help("a path is $ and then any of .name, ['name'] and [0]")
        })
    }

    fn parse(path: &str) -> Option<Self> {
        let (mode, mut rest) = path.split_once('$')?;
        let is_lax = mode.trim().eq_ignore_ascii_case("lax");
        let is_strict = mode.is_empty() || mode.trim().eq_ignore_ascii_case("strict");
        if !is_lax && !is_strict {
            return None;
        }
        let mut steps = Vec::new();
        while !rest.is_empty() {
            let (step, after) = match rest.strip_prefix(".[").or(rest.strip_prefix('[')) {
                Some(bracketed) => parse_bracketed_step(bracketed)?,
                None => parse_member_name(rest.strip_prefix('.')?)?,
            };
            steps.push(step);
            rest = after;
        }
        Some(Self { is_lax, steps })
    }

    /// The JSON text of the value that the path names, or `None` if there is none or `document` is not JSON.
    pub fn find<'d>(&self, document: &'d str) -> Option<&'d str> {
        let mut value: &RawValue = serde_json::from_str(document).ok()?;
        for step in &self.steps {
            value = serde_json::Deserializer::from_str(value.get()).deserialize_any(step).ok()??;
        }
        Some(value.get())
    }
}

/// Parses `'name']` or `0]`, and returns the step and the rest of the path.
fn parse_bracketed_step(path: &str) -> Option<(PathStep, &str)> {
    if let Some(quote @ ('\'' | '"')) = path.chars().next() {
        let (name, rest) = path[1..].split_once(quote)?;
        return Some((PathStep::Member(name.into()), rest.strip_prefix(']')?));
    }
    let (index, rest) = path.split_once(']')?;
    Some((PathStep::Element(index.trim().parse().ok()?), rest))
}

/// Parses the name after a dot, and returns the step and the rest of the path. Wildcards and methods are refused.
fn parse_member_name(path: &str) -> Option<(PathStep, &str)> {
    let (name, rest) = path.split_at(path.find(['.', '[']).unwrap_or(path.len()));
    if name.is_empty() || name.contains(['*', '(']) {
        return None;
    }
    Some((PathStep::Member(name.into()), rest))
}

/// Takes the step in an object or array, and yields the text of the value that it reaches. Of equal keys, the last
/// wins.
impl<'d> Visitor<'d> for &PathStep {
    type Value = Option<&'d RawValue>;

    fn expecting(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.write_str("an object or array")
    }

    fn visit_map<M: MapAccess<'d>>(self, mut members: M) -> Result<Self::Value, M::Error> {
        let mut found = None;
        while let Some(is_match) = members.next_key_seed(KeyMatcher(self))? {
            if is_match {
                found = Some(members.next_value()?);
            } else {
                members.next_value::<IgnoredAny>()?;
            }
        }
        Ok(found)
    }

    fn visit_seq<S: SeqAccess<'d>>(self, mut elements: S) -> Result<Self::Value, S::Error> {
        let mut found = None;
        let mut position = 0;
        while let Some(element) = elements.next_element()? {
            if matches!(self, PathStep::Element(index) if *index == position) {
                found = Some(element);
            }
            position += 1;
        }
        Ok(found)
    }
}

/// Deserializes an object's key to whether it is the member that a step names, so that no key is allocated.
struct KeyMatcher<'s>(&'s PathStep);

impl<'d> DeserializeSeed<'d> for KeyMatcher<'_> {
    type Value = bool;

    fn deserialize<D: Deserializer<'d>>(self, key: D) -> Result<bool, D::Error> {
        key.deserialize_str(self)
    }
}

impl Visitor<'_> for KeyMatcher<'_> {
    type Value = bool;

    fn expecting(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.write_str("a key")
    }

    fn visit_str<E>(self, key: &str) -> Result<bool, E> {
        Ok(matches!(self.0, PathStep::Member(name) if name == key))
    }
}
