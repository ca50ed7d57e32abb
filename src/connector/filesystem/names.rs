//! What the names of files and folders mean: which are hidden, and how a folder spells a partition value.

use std::fmt::Write;

use arrow::datatypes::Fields;
use percent_encoding::percent_decode_str;

use crate::connector::TableSpec;
use crate::format::FormatKind;

/// Hive's and Flink's folder names for a null.
const STANDARD_NULL_NAMES: [&str; 2] = ["__HIVE_DEFAULT_PARTITION__", "__DEFAULT_PARTITION__"];

pub fn is_hidden_file(name: &str) -> bool {
    name.starts_with(['.', '_'])
}

/// A partition folder is not hidden by an underscore at the start of its column's name.
pub fn is_hidden_folder(name: &str) -> bool {
    name.starts_with('.') || (name.starts_with('_') && !name.contains('='))
}

/// Whether a file, or a folder on its path, is hidden.
pub fn is_hidden_path(path: &str) -> bool {
    let (folder, file) = path.rsplit_once('/').unwrap_or(("", path));
    is_hidden_file(file) || folder.split('/').any(is_hidden_folder)
}

/// One `column=value` folder.
pub struct PartitionValue {
    pub column: String,
    pub text: Option<String>,
}

impl PartitionValue {
    /// Whether the folder gives the table's column `name` its value. Letter case counts only where another
    /// of the table's `columns` has exactly the folder's spelling.
    pub fn is_of(&self, name: &str, columns: &Fields) -> bool {
        self.column == name
            || (self.column.eq_ignore_ascii_case(name) && columns.find(&self.column).is_none())
    }
}

/// Spells and reads the partition folders of one table.
#[derive(Debug)]
pub struct PartitionNames {
    null_name: String,
}

impl PartitionNames {
    pub fn new(table: &TableSpec) -> Self {
        let null_name = table.options.get("partition.default-name").unwrap_or(STANDARD_NULL_NAMES[0]);
        Self { null_name: null_name.to_owned() }
    }

    fn is_null_name(&self, text: &str) -> bool {
        text == self.null_name || STANDARD_NULL_NAMES.contains(&text)
    }

    /// The folder `column=value`. There is none for a text that cannot be spelt differently from a null.
    pub fn folder(&self, column: &str, value: Option<&str>) -> Option<String> {
        let value = match value {
            None => escape(&self.null_name, None),
            Some(text) if self.is_null_name(text) => escape_null_name(text)?,
            // A folder must not match a glob for files, such as `**/*.parquet`.
            Some(text) => escape(text, FormatKind::of_path(text).and_then(|_| text.rfind('.'))),
        };
        Some(format!("{}={value}", escape(column, is_hidden_file(column).then_some(0))))
    }

    /// The values that a path of folders gives, outermost first.
    pub fn values(&self, folders: &str) -> Vec<PartitionValue> {
        folders.split('/').filter_map(|folder| self.value(folder)).collect()
    }

    fn value(&self, folder: &str) -> Option<PartitionValue> {
        let (column, spelt) = folder.split_once('=').filter(|(column, _)| !column.is_empty())?;
        let text = unescape(spelt);
        let is_null = self.is_null_name(&text) && escape_null_name(&text).as_deref() != Some(spelt);
        Some(PartitionValue { column: unescape(column), text: (!is_null).then_some(text) })
    }
}

/// What Hive escapes, and whatever else some file system or glob would act on.
fn needs_escape(character: char) -> bool {
    character.is_ascii_control() || "\"#%'*/:=?\\{}[]^<>|".contains(character)
}

/// Percent-escapes the characters that need it, and the one at the byte offset `also`.
fn escape(text: &str, also: Option<usize>) -> String {
    let mut escaped = String::new();
    for (offset, character) in text.char_indices() {
        if needs_escape(character) || also == Some(offset) {
            for byte in character.encode_utf8(&mut [0; 4]).bytes() {
                let _ = write!(escaped, "%{byte:02X}");
            }
        } else {
            escaped.push(character);
        }
    }
    escaped
}

/// Spells a text that equals a name for null. One needless escape tells it from the null.
fn escape_null_name(text: &str) -> Option<String> {
    let offset = text.find(|character| !needs_escape(character))?;
    Some(escape(text, Some(offset)))
}

/// A name whose escapes are not UTF-8 stays as it is, so that no two values become one.
fn unescape(spelt: &str) -> String {
    percent_decode_str(spelt).decode_utf8().map_or_else(|_| spelt.to_owned(), |text| text.into_owned())
}
