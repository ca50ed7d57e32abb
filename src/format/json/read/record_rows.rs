//! Finds the objects in a JSON record that become rows: the record itself, or the rows in a Debezium change event.

use super::options::JsonReadOptions;
use super::tape::{JsonKind, JsonNode};
use crate::chunk::RowKind;
use crate::format::text::read::record_error::{RecordError, RecordResult, excerpt};

/// An object that becomes a row.
pub struct RowObject<'a> {
    /// `None` unless the format is a changelog.
    pub kind: Option<RowKind>,
    pub object: JsonNode<'a>,
}

/// The rows of one record, in order. An update has two. A Debezium tombstone, whose payload is null, has none.
#[inline]
pub fn record_rows<'a>(
    options: &JsonReadOptions,
    record: JsonNode<'a>,
) -> RecordResult<impl Iterator<Item = RowObject<'a>> + use<'a>> {
    if record.kind() != JsonKind::Object {
        return Err(RecordError::new(format!("{:?} is not a JSON object", excerpt(record.raw()))));
    }
    let rows = if options.is_debezium {
        change_event_rows(record)?
    } else {
        [Some(RowObject { kind: None, object: record }), None]
    };
    Ok(rows.into_iter().flatten())
}

fn change_event_rows(record: JsonNode<'_>) -> RecordResult<[Option<RowObject<'_>>; 2]> {
    // An event that comes with its schema is wrapped as `{"schema": …, "payload": …}`.
    let event = match record.get(b"payload") {
        Some(payload) if record.get(b"op").is_none() => payload,
        _ => record,
    };
    if event.kind() == JsonKind::Null {
        return Ok([None, None]);
    }
    let row = |key: &str, kind| match event.get(key.as_bytes()) {
        Some(object) if object.kind() == JsonKind::Object => Ok(Some(RowObject { kind: Some(kind), object })),
        _ => Err(RecordError::new(format!("the change event has no \"{key}\" row"))),
    };
    match event.get(b"op").map(JsonNode::unquoted) {
        // Create, or read during a snapshot.
        Some(b"c" | b"r") => Ok([row("after", RowKind::Insert)?, None]),
        Some(b"u") => Ok([row("before", RowKind::UpdateBefore)?, row("after", RowKind::UpdateAfter)?]),
        Some(b"d") => Ok([row("before", RowKind::Delete)?, None]),
        Some(other) => Err(RecordError::new(format!("unknown Debezium operation {:?}", excerpt(other)))),
        None => Err(RecordError::new("the change event has no \"op\"")),
    }
}
