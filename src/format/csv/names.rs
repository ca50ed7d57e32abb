//! The names of CSV columns: how a header is matched to a table, and what a column without a header is called.

/// A column's name in the form in which headers are matched: in lower case, without outer spaces, and with
/// underscores for the inner ones.
pub fn normalize_name(name: &str) -> String {
    let lower_case = name.trim().chars().flat_map(char::to_lowercase);
    lower_case.map(|letter| if letter == ' ' { '_' } else { letter }).collect()
}

/// The name of the column at `index` where no header names it.
pub fn positional_name(index: usize) -> String {
    format!("column{}", index + 1)
}
