//! Confluent's schema registry. A message starts with a [`frame`] that holds the id of its schema. A source looks ids
//! up in a [`schema_cache`], and a sink gets its id from a [`registration`].
//!
//! Both make their [`requests`] in the background and are polled, so that a job which waits for a registry can still
//! take checkpoints and stop.

pub mod client;
pub mod frame;
pub mod options;
pub mod registration;
pub mod requests;
pub mod schema_cache;
mod task;
