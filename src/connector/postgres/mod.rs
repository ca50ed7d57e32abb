//! The `jdbc` and `postgres-cdc` connectors, which speak PostgreSQL's protocol themselves.
//!
//! | Module | Its job |
//! |---|---|
//! | `connection` | Addresses, TLS, logging in, and retries |
//! | `catalog` | What the server says of a table |
//! | `value` | PostgreSQL's values as Arrow columns, and back |
//! | `fetcher`, `copy_out`, `scan` | Reading a whole table in the background |
//! | `jdbc` | The sink and the lookup table |
//! | `cdc` | A snapshot, and then logical replication |

mod catalog;
mod cdc;
mod connection;
mod copy_out;
mod fetcher;
mod jdbc;
mod metadata;
mod scan;
mod value;

pub(super) use cdc::FACTORY as CDC_FACTORY;
pub(super) use jdbc::FACTORY as JDBC_FACTORY;
