//! The `blackhole` connector, which takes any rows and keeps none.

use std::sync::Arc;

use arrow::datatypes::SchemaRef;
use serde_json::Value;

use super::{Barrier, ConnectorFactory, SinkAttempt, SinkCommitter, SinkConnector, SinkWriter};
use crate::Result;
use crate::chunk::Chunk;
use crate::time::Millis;

pub(super) const CONNECTOR: ConnectorFactory = ConnectorFactory {
    name: "blackhole",
    options: |_| Ok(Vec::new()),
    infer: None,
    source: None,
    sink: Some(|table, _| Ok(Arc::new(Blackhole(table.schema.clone())))),
};

#[derive(Debug)]
struct Blackhole(SchemaRef);

/// Either end of a sink that has nothing to stage or publish.
pub(super) struct Nothing;

impl SinkConnector for Blackhole {
    fn schema(&self) -> SchemaRef {
        self.0.clone()
    }

    fn describe(&self) -> String {
        "blackhole".into()
    }

    fn identity(&self) -> String {
        self.describe()
    }

    fn accepts_changelog(&self) -> bool {
        true
    }

    fn open(&self, _: &SinkAttempt, _: Option<Value>) -> Result<Box<dyn SinkCommitter>> {
        Ok(Box::new(Nothing))
    }

    fn writer(&self, _: &SinkAttempt, _: usize) -> Result<Box<dyn SinkWriter>> {
        Ok(Box::new(Nothing))
    }
}

impl SinkWriter for Nothing {
    fn write(&mut self, _: &Chunk, _: Millis) -> Result<()> {
        Ok(())
    }

    fn stage(&mut self, _: Barrier) -> Result<Value> {
        Ok(Value::Null)
    }
}

impl SinkCommitter for Nothing {
    fn prepare(&mut self, _: Vec<Value>, _: Barrier) -> Result<Value> {
        Ok(Value::Null)
    }

    fn commit(&mut self) -> Result<()> {
        Ok(())
    }
}
