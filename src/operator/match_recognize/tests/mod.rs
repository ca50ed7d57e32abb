//! Compares `MATCH_RECOGNIZE` with a backtracking [`model`], on random patterns and at the sizes of the other operators.

mod model;
mod patterns;
