//! Compares the updating operators with simple models, and checks which changes they emit.

mod random_changelog;
mod random_queries;
mod sql;
mod upserts;
