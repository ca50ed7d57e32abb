//! The steps of a JSON path that name one value. They are taken without building the document's tree.

use std::fmt;

use serde::de::{DeserializeSeed, Deserializer, IgnoredAny, MapAccess, SeqAccess, Visitor};
use serde_json::value::RawValue;

/// One step into an object or an array.
pub enum JsonStep {
    Member(String),
    /// Counted from 0, or back from the end if it is negative.
    Element(i64),
}

impl JsonStep {
    /// Parses `'name'` or an index, and returns the step and the rest of the path, without leading spaces.
    pub fn parse_in_brackets(path: &str) -> Option<(Self, &str)> {
        let path = path.trim_start();
        if let Some((name, rest)) = split_quoted(path) {
            return Some((Self::Member(name.into()), rest.trim_start()));
        }
        let (index, rest) = path.split_at(path.find([']', ','])?);
        Some((Self::Element(index.trim().parse().ok()?), rest))
    }

    /// The value that the step reaches from `value`, if there is one.
    pub fn take<'d>(&self, value: &'d RawValue) -> Option<&'d RawValue> {
        if let Self::Element(index @ ..0) = *self {
            let elements: Vec<&RawValue> = serde_json::from_str(value.get()).ok()?;
            return elements.into_iter().nth_back(usize::try_from(-(index + 1)).ok()?);
        }
        serde_json::Deserializer::from_str(value.get()).deserialize_any(self).ok()?
    }
}

/// If `path` starts with a string in single or double quotes, its content and the rest of the path.
pub fn split_quoted(path: &str) -> Option<(&str, &str)> {
    let quote = path.chars().next().filter(|first| matches!(first, '\'' | '"'))?;
    path[1..].split_once(quote)
}

/// Takes the step in an object or array, and yields the text of the value that it reaches. Of equal keys, the last
/// wins.
impl<'d> Visitor<'d> for &JsonStep {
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
            if matches!(self, JsonStep::Element(index) if *index == position) {
                found = Some(element);
            }
            position += 1;
        }
        Ok(found)
    }
}

/// Deserializes an object's key to whether it is the member that a step names, so that no key is allocated.
struct KeyMatcher<'s>(&'s JsonStep);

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
        Ok(matches!(self.0, JsonStep::Member(name) if name == key))
    }
}
