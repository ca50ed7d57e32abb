//! Tests of policy windows.

mod aggregates;
mod model;
mod policies;
mod sizes;
mod state;
