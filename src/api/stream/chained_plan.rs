//! Executes a chained join on the elements of one window, as a sequence of hash joins over JSON values.

use std::collections::HashMap;

use serde_json::Value;

use crate::Result;
use crate::operator::typed::element::deserialize_error;
use crate::operator::typed::exact;

/// An element of any input: the index of its stream, and the values of the fields that the join reads from that stream.
/// Checkpoints store it as this tuple.
pub type TaggedElement = (usize, Vec<Value>);

/// For each stream joined so far, the fields of its element. `None` where a left join found no match.
type JoinedRow<'a> = Vec<Option<&'a [Value]>>;

/// Locates one field in a joined row.
#[derive(Clone, Copy)]
pub struct FieldPosition {
    /// The index of the stream.
    stream: usize,
    /// The index among the fields that are read from that stream.
    field: usize,
}

/// Joins the rows so far (the left side) with the next stream (the right side).
pub struct ChainedCondition {
    pub left_key: Vec<FieldPosition>,
    pub right_key: Vec<FieldPosition>,
    pub is_left_join: bool,
}

/// A chained join whose names have been resolved to indices.
pub struct ChainedJoinPlan {
    /// For each stream, the paths of the fields that are read from its elements.
    pub read_paths: Vec<Vec<String>>,
    /// One for each stream after the first.
    pub joins: Vec<ChainedCondition>,
    /// For each output field, the positions that it may come from, in order of preference.
    pub selected: Vec<Vec<FieldPosition>>,
}

impl ChainedJoinPlan {
    pub fn new(stream_count: usize) -> Self {
        Self { read_paths: vec![Vec::new(); stream_count], joins: Vec::new(), selected: Vec::new() }
    }

    /// Adds `path` to the fields that are read from `stream`, unless it is there already, and returns its position.
    pub fn read_field(&mut self, stream: usize, path: &str) -> FieldPosition {
        let paths = &mut self.read_paths[stream];
        if let Some(field) = paths.iter().position(|known| known == path) {
            return FieldPosition { stream, field };
        }
        paths.push(path.to_owned());
        FieldPosition { stream, field: paths.len() - 1 }
    }

    /// Joins the elements of one window, and calls `collect` with the selected fields of each joined row.
    pub fn join_window(
        &self,
        elements: &[TaggedElement],
        mut collect: impl FnMut(Vec<Value>) -> Result<()>,
    ) -> Result<()> {
        let mut rows: Vec<JoinedRow> = elements_of(elements, 0).map(|fields| vec![Some(fields)]).collect();
        for (index, join) in self.joins.iter().enumerate() {
            rows = join.hash_join(rows, elements_of(elements, index + 1))?;
        }
        for row in &rows {
            collect(self.selected.iter().map(|candidates| first_not_null(row, candidates)).collect())?;
        }
        Ok(())
    }
}

impl ChainedCondition {
    fn hash_join<'a>(
        &self,
        left_rows: Vec<JoinedRow<'a>>,
        right_elements: impl Iterator<Item = &'a [Value]>,
    ) -> Result<Vec<JoinedRow<'a>>> {
        let mut right_by_key: HashMap<Vec<Value>, Vec<Option<&[Value]>>> = HashMap::new();
        for fields in right_elements {
            if let Some(key) = join_key(self.right_key.iter().map(|position| fields.get(position.field)))? {
                right_by_key.entry(key).or_default().push(Some(fields));
            }
        }
        let when_unmatched: &[_] = if self.is_left_join { &[None] } else { &[] };
        let mut joined = Vec::new();
        for row in left_rows {
            let key = join_key(self.left_key.iter().map(|position| value_at(&row, *position)))?;
            let matches = key.and_then(|key| right_by_key.get(&key)).map_or(when_unmatched, Vec::as_slice);
            for right in matches {
                joined.push([row.as_slice(), &[*right]].concat());
            }
        }
        Ok(joined)
    }
}

/// The fields of each element that belongs to `stream`.
fn elements_of(elements: &[TaggedElement], stream: usize) -> impl Iterator<Item = &[Value]> {
    elements.iter().filter(move |(tag, _)| *tag == stream).map(|(_, fields)| fields.as_slice())
}

fn value_at<'a>(row: &JoinedRow<'a>, position: FieldPosition) -> Option<&'a Value> {
    row[position.stream]?.get(position.field)
}

/// The first of these fields that is not null. If they all are, a `Some(None)` is preferred to a plain null.
fn first_not_null(row: &JoinedRow, candidates: &[FieldPosition]) -> Value {
    let values = || candidates.iter().filter_map(|position| value_at(row, *position));
    let not_null = values().find(|value| !exact::is_null_field(value));
    let chosen = not_null.or_else(|| values().find(|value| !value.is_null()));
    chosen.cloned().unwrap_or(Value::Null)
}

/// Normalizes the fields of a key. Returns `None` if any of them is missing or matches nothing, as a null does.
fn join_key<'a>(fields: impl Iterator<Item = Option<&'a Value>>) -> Result<Option<Vec<Value>>> {
    let mut key = Vec::new();
    for field in fields {
        let Some(field) = field else { return Ok(None) };
        match exact::join_key(field).map_err(deserialize_error::<Value>)? {
            Some(normalized) => key.push(normalized),
            None => return Ok(None),
        }
    }
    Ok(Some(key))
}
