//! Tests the shared sink on a table format in memory, whose commits fail as a test tells them to.

mod commits;
mod harness;
mod schemas;
