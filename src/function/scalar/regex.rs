//! The functions that take a regular expression in Java's syntax.

use std::rc::Rc;
use std::sync::Arc;

use arrow::array::{ArrayRef, MapBuilder, MapFieldNames, StringViewBuilder};
use arrow::datatypes::{DataType, Int32Type};
use indexmap::IndexMap;

use super::java_regex::{JavaRegex, compile_regex};
use super::last_compiled::LastCompiled;
use super::string::push_replaced;
use super::substring::char_count;
use crate::function::call::KernelCall;
use crate::function::definition::{CallSite, Returns, ScalarDefinition, define};
use crate::function::param::Param::{Integer, Str};
use crate::function::types::map_data_type;
use crate::{ErrorKind, Result};

// Each of these return types also checks the pattern, if that is a literal.
const BOOLEAN: Returns = Returns::Computed(|site| check_pattern(site, DataType::Boolean));
const STRING: Returns = Returns::Computed(|site| check_pattern(site, DataType::Utf8View));
const INT: Returns = Returns::Computed(|site| check_pattern(site, DataType::Int32));
const STRING_ARRAY: Returns =
    Returns::Computed(|site| check_pattern(site, DataType::new_list(DataType::Utf8View, true)));
const STRING_MAP: Returns =
    Returns::Computed(|site| check_pattern(site, map_data_type(DataType::Utf8View, DataType::Utf8View)));

/// `REGEXP(string, pattern)`, which also runs `SIMILAR TO`.
pub static REGEXP: ScalarDefinition = define("regexp", &[Str, Str], BOOLEAN, is_match).memoized();

pub static FUNCTIONS: &[ScalarDefinition] = &[
    define("regexp_extract", &[Str, Str, Integer], STRING, extract).optional(1).memoized(),
    define("regexp_substr", &[Str, Str], STRING, extract).memoized(),
    define("regexp_extract_all", &[Str, Str, Integer], STRING_ARRAY, extract_all).optional(1),
    define("regexp_replace", &[Str, Str, Str], STRING, replace).memoized(),
    define("regexp_count", &[Str, Str], INT, |call| map_to_int(call, count_matches)).memoized(),
    define("regexp_instr", &[Str, Str], INT, |call| map_to_int(call, first_match_position)).memoized(),
    define("str_to_map", &[Str, Str, Str], STRING_MAP, str_to_map).optional(2),
];

/// Returns `return_type`, unless the second argument is a literal pattern that does not compile.
fn check_pattern(site: &CallSite, return_type: DataType) -> Result<DataType> {
    if let Some(pattern) = site.string_literal(1) {
        compile_regex(pattern).map_err(|error| error.with_kind(ErrorKind::Invalid).near(site.name))?;
    }
    Ok(return_type)
}

/// Returns a row's compiled pattern, or `None` if the pattern is null or does not compile.
type RegexOfRow<'a> = &'a mut dyn FnMut(usize) -> Option<Rc<JavaRegex>>;

/// Runs `kernel` with the patterns of the argument at `position`, or with `default` if the call leaves that out. A
/// pattern that does not compile, or that backtracks too often, fails the whole call.
fn with_regexes(
    call: &KernelCall,
    position: usize,
    default: &str,
    kernel: impl FnOnce(RegexOfRow) -> Result<ArrayRef>,
) -> Result<ArrayRef> {
    let patterns = call.string_arg_or(position, default);
    if call.is_constant_or_absent(position) {
        let regex = patterns(0).map(compile_regex).transpose()?;
        let result = kernel(&mut |_| regex.clone());
        regex.map_or(Ok(()), |regex| regex.check_searches())?;
        return result;
    }
    let mut regexes = LastCompiled::new(compile_regex);
    let mut last_error = None;
    let mut last_regex: Option<Rc<JavaRegex>> = None;
    let result = kernel(&mut |row| {
        let checked = last_regex.take().map_or(Ok(()), |regex| regex.check_searches());
        let next =
            checked.and_then(|()| patterns(row).map(|pattern| regexes.get(pattern).cloned()).transpose());
        match next {
            Ok(regex) => last_regex = regex,
            Err(error) => last_error = Some(error),
        }
        last_regex.clone()
    });
    last_regex.map_or(Ok(()), |regex| regex.check_searches())?;
    last_error.map_or(result, Err)
}

fn is_match(call: &KernelCall) -> Result<ArrayRef> {
    let strings = call.string_arg(0);
    with_regexes(call, 1, "", |regex_of| {
        call.build_booleans(|row| {
            let regex = regex_of(row)?;
            // In Flink an empty pattern matches nothing here.
            Some(regex.is_match(strings.get(row)?) && !regex.is_empty())
        })
    })
}

/// Computes an `INT` from each row's pattern and string.
fn map_to_int(call: &KernelCall, compute: impl Fn(&JavaRegex, &str) -> i64) -> Result<ArrayRef> {
    let strings = call.string_arg(0);
    with_regexes(call, 1, "", |regex_of| {
        call.build_primitives::<Int32Type>(|row| {
            let regex = regex_of(row)?;
            Some(compute(&regex, strings.get(row)?) as i32)
        })
    })
}

fn count_matches(regex: &JavaRegex, text: &str) -> i64 {
    regex.find_all(text).count() as i64
}

/// In characters from 1, or 0 if there is no match.
fn first_match_position(regex: &JavaRegex, text: &str) -> i64 {
    regex.find_group(text, 0, 0).map_or(0, |found| char_count(&text[..found.start]) + 1)
}

/// `REGEXP_EXTRACT(string, pattern, group)`: a group of the first match, by default the whole match.
fn extract(call: &KernelCall) -> Result<ArrayRef> {
    let groups = call.integer_arg_or(2, 0);
    with_regexes(call, 1, "", |regex_of| {
        call.build_substrings(|row, text| {
            let regex = regex_of(row)?;
            let group = usize::try_from(groups(row)?).ok()?;
            Some(&text[regex.find_group(text, 0, group)?])
        })
    })
}

/// `REGEXP_EXTRACT_ALL(string, pattern, group)`: a group of every match, by default group 1.
fn extract_all(call: &KernelCall) -> Result<ArrayRef> {
    let strings = call.string_arg(0);
    let groups = call.integer_arg_or(2, 1);
    with_regexes(call, 1, "", |regex_of| {
        call.build_string_lists(|row, elements| {
            let regex = regex_of(row)?;
            let text = strings.get(row)?;
            let group = usize::try_from(groups(row)?).ok().filter(|group| *group < regex.group_count())?;
            for found in regex.find_all(text) {
                elements.append_option(regex.find_group(text, found.start, group).map(|bytes| &text[bytes]));
            }
            Some(())
        })
    })
}

/// `REGEXP_REPLACE(string, pattern, replacement)`. A `$` in the replacement is a plain character.
fn replace(call: &KernelCall) -> Result<ArrayRef> {
    let strings = call.string_arg(0);
    let replacements = call.string_arg(2);
    with_regexes(call, 1, "", |regex_of| {
        call.try_build_strings(|row, out| {
            let regex = regex_of(row)?;
            let text = strings.get(row)?;
            Some(push_replaced(call, text, regex.find_all(text), replacements.get(row)?, out))
        })
    })
}

/// `STR_TO_MAP(string, entry_separator, key_separator)`. Both separators are patterns. Of equal keys, the last wins.
fn str_to_map(call: &KernelCall) -> Result<ArrayRef> {
    let names = MapFieldNames { entry: "entries".into(), key: "key".into(), value: "value".into() };
    let mut maps = MapBuilder::new(Some(names), StringViewBuilder::new(), StringViewBuilder::new());
    let strings = call.string_arg(0);
    let mut entries = IndexMap::new();
    with_regexes(call, 1, ",", |entry_separator_of| {
        with_regexes(call, 2, "=", |key_separator_of| {
            for row in 0..call.rows {
                // A pattern that does not compile is an error even in a row whose string is null.
                let separators = entry_separator_of(row).zip(key_separator_of(row));
                let Some((text, (entry_separator, key_separator))) = strings.get(row).zip(separators) else {
                    maps.append(false)?;
                    continue;
                };
                for entry in entry_separator.split(text) {
                    match key_separator.split_once(entry) {
                        Some((key, value)) => entries.insert(key, Some(value)),
                        None => entries.insert(entry, None),
                    };
                }
                for (key, value) in entries.drain(..) {
                    maps.keys().append_value(key);
                    maps.values().append_option(value);
                }
                maps.append(true)?;
            }
            Ok(Arc::new(maps.finish()))
        })
    })
}
