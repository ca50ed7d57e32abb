//! The `datagen` connector, which generates rows at a set rate, as Flink's does.
//!
//! Apart from the current time, a row is a function of its number. So any thread can generate any rows, and the
//! position in a checkpoint is one number.

mod column;
mod column_options;
mod reader;
mod source;
#[cfg(test)]
mod tests;
mod values;

use super::factory::ConnectorFactory;

pub(super) const FACTORY: ConnectorFactory = ConnectorFactory {
    name: "datagen",
    option_keys: source::option_keys,
    infer_schema: None,
    create_source: Some(source::create_source),
    create_sink: None,
};
