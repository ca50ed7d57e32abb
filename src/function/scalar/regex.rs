//! The functions that take a regular expression in Java's syntax.

use std::rc::Rc;
use std::sync::Arc;

use arrow::array::{ArrayRef, MapBuilder, MapFieldNames, StringViewBuilder};
use arrow::datatypes::{DataType, Int32Type};
use indexmap::IndexMap;
use regex::{CaptureLocations, Regex};

use super::java_regex::{compile_regex, find_all, split_like_java};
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
type RegexOfRow<'a> = &'a mut dyn FnMut(usize) -> Option<Rc<Regex>>;

/// Runs `kernel` with the patterns of the argument at `position`, or with `default` if the call leaves that out. A
/// pattern that does not compile fails the whole call.
fn with_regexes(
    call: &KernelCall,
    position: usize,
    default: &str,
    kernel: impl FnOnce(RegexOfRow) -> Result<ArrayRef>,
) -> Result<ArrayRef> {
    let patterns = call.string_arg_or(position, default);
    if call.is_constant_or_absent(position) {
        let regex = patterns(0).map(compile_regex).transpose()?;
        return kernel(&mut |_| regex.clone());
    }
    let mut regexes = LastCompiled::new(compile_regex);
    let mut last_error = None;
    let result = kernel(&mut |row| match regexes.get(patterns(row)?) {
        Ok(regex) => Some(regex.clone()),
        Err(error) => {
            last_error = Some(error);
            None
        }
    });
    last_error.map_or(result, Err)
}

fn is_match(call: &KernelCall) -> Result<ArrayRef> {
    let strings = call.string_arg(0);
    with_regexes(call, 1, "", |regex_of| {
        call.build_booleans(|row| {
            let regex = regex_of(row)?;
            // In Flink an empty pattern matches nothing here.
            Some(regex.is_match(strings.get(row)?) && !regex.as_str().is_empty())
        })
    })
}

/// Computes an `INT` from each row's pattern and string.
fn map_to_int(call: &KernelCall, compute: impl Fn(&Regex, &str) -> i64) -> Result<ArrayRef> {
    let strings = call.string_arg(0);
    with_regexes(call, 1, "", |regex_of| {
        call.build_primitives::<Int32Type>(|row| {
            let regex = regex_of(row)?;
            Some(compute(&regex, strings.get(row)?) as i32)
        })
    })
}

fn count_matches(regex: &Regex, text: &str) -> i64 {
    find_all(regex, text).count() as i64
}

/// In characters from 1, or 0 if there is no match.
fn first_match_position(regex: &Regex, text: &str) -> i64 {
    regex.find(text).map_or(0, |found| char_count(&text[..found.start()]) + 1)
}

/// The space for the capture groups of one regex, which is kept from row to row.
struct CaptureBuffer {
    regex: Rc<Regex>,
    locations: CaptureLocations,
}

/// `REGEXP_EXTRACT(string, pattern, group)`: a group of the first match, by default the whole match.
fn extract(call: &KernelCall) -> Result<ArrayRef> {
    let groups = call.integer_arg_or(2, 0);
    let mut buffer: Option<CaptureBuffer> = None;
    with_regexes(call, 1, "", |regex_of| {
        call.build_substrings(|row, text| {
            let regex = regex_of(row)?;
            let group = usize::try_from(groups(row)?).ok()?;
            if group == 0 {
                return Some(regex.find(text)?.as_str());
            }
            buffer.take_if(|buffer| !Rc::ptr_eq(&buffer.regex, &regex));
            let buffer = buffer.get_or_insert_with(|| CaptureBuffer {
                regex: regex.clone(),
                locations: regex.capture_locations(),
            });
            regex.captures_read(&mut buffer.locations, text)?;
            let (start, end) = buffer.locations.get(group)?;
            Some(&text[start..end])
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
            let group = usize::try_from(groups(row)?).ok().filter(|group| *group < regex.captures_len())?;
            for found in find_all(&regex, text) {
                let captured =
                    regex.captures_at(text, found.start()).and_then(|captures| captures.get(group));
                elements.append_option(captured.map(|captured| captured.as_str()));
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
            let ranges = find_all(&regex, text).map(|found| found.range());
            Some(push_replaced(call, text, ranges, replacements.get(row)?, out))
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
                for entry in split_like_java(&entry_separator, text) {
                    let mut parts = key_separator.splitn(entry, 2);
                    let key = parts.next().unwrap_or_default();
                    entries.insert(key, parts.next());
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
