//! Avro schemas: their [`types`], the [`parser`] of their JSON, and their [`mapping`] to and from SQL types.

pub mod mapping;
pub mod parser;
pub mod types;
