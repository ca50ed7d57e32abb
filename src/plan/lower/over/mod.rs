//! Lowers calls with `OVER`, other than a lone rank.
//!
//! [`function`] compiles each call and its frame. [`node`] adds the step: one that computes whole partitions once their
//! window closes or the input ends, one that computes a stream's rows in the order of a time attribute, or one that
//! computes a partition anew whenever it changes.

mod function;
mod node;
