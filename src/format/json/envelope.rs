//! The kinds of JSON record: a plain row, or a change event that wraps rows.

/// What surrounds the rows in a JSON record.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum JsonEnvelope {
    /// The record is the row.
    #[default]
    None,
    /// `op`, and the rows `before` and `after`.
    Debezium,
    /// `type`, an array of rows in `data`, and an array of the values that an update replaced in `old`.
    Canal,
    /// `type`, a row in `data`, and the values that an update replaced in `old`.
    Maxwell,
}

impl JsonEnvelope {
    pub fn of_format(name: &str) -> Self {
        match name {
            "debezium-json" => Self::Debezium,
            "canal-json" => Self::Canal,
            "maxwell-json" => Self::Maxwell,
            _ => Self::None,
        }
    }
}
