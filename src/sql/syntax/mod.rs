//! Parses a script into Flink's statements. Queries and expressions are `sqlparser`'s syntax trees.

mod alter;
mod clauses;
mod create;
mod database;
mod dialect;
#[cfg(test)]
mod fuzz_tests;
mod lexer;
mod match_clause;
mod script_parser;
mod show;
mod statement;
mod table_name;
mod tree;

pub use dialect::{PARTITION_BY_CALL, TABLE_CALL};
pub use match_clause::{MATCH_INPUT_CALL, is_within_symbol};
pub use script_parser::{is_complete_input, parse_script, parse_script_with_functions};
pub use table_name::{DEFAULT_CATALOG, OptionHints, PATH_HELP, TableName, hint_index, misplaced_hint};
pub use tree::{
    AlterStatement, AlterationKind, CatalogObjectKind, CreateTableStatement, CreateViewStatement,
    DatabaseStatement, FlinkStatement, IfExists, InsertStatement, LocatedStatement, NameFilter, ParsedScript,
    ShowStatement, ShowTarget, TableOrigin,
};
