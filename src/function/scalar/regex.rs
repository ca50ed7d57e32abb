//! The functions of regular expressions.

use std::cell::RefCell;
use std::collections::HashMap;
use std::rc::Rc;

use arrow::array::{ArrayRef, MapBuilder, MapFieldNames, StringViewBuilder};
use arrow::datatypes::{DataType, Int32Type};
use regex::{Match, Regex, RegexBuilder};

use super::compiled::Compiled;
use super::text::{length, text_lists};
use crate::function::builtin::Param::{Integer, Text};
use crate::function::builtin::{Definition, Returns, Site, define};
use crate::function::call::Call;
use crate::function::types::map_data_type;
use crate::{Error, ErrorKind, Result};

const STRING: Returns = Returns::By(|site| checked(site, DataType::Utf8View));
const INT: Returns = Returns::By(|site| checked(site, DataType::Int32));
const STRINGS: Returns = Returns::By(|site| checked(site, DataType::new_list(DataType::Utf8View, true)));
const MAP: Returns = Returns::By(|site| checked(site, map_data_type(DataType::Utf8View, DataType::Utf8View)));

pub static REGEXP: Definition =
    define("regexp", &[Text, Text], Returns::By(|site| checked(site, DataType::Boolean)), is_match)
        .memoized();

pub static ALL: &[Definition] = &[
    define("regexp_extract", &[Text, Text, Integer], STRING, extract).optional(1).memoized(),
    define("regexp_substr", &[Text, Text], STRING, extract).memoized(),
    define("regexp_extract_all", &[Text, Text, Integer], STRINGS, extract_all).optional(1),
    define("regexp_replace", &[Text, Text, Text], STRING, replace).memoized(),
    define("regexp_count", &[Text, Text], INT, |call| {
        number(call, |regex, text| matches(regex, text).count() as i64)
    })
    .memoized(),
    define("regexp_instr", &[Text, Text], INT, |call| {
        number(call, |regex, text| regex.find(text).map_or(0, |found| length(&text[..found.start()]) + 1))
    })
    .memoized(),
    define("str_to_map", &[Text, Text, Text], MAP, str_to_map).optional(2),
];

const MAX_CACHED: usize = 64;

thread_local! {
    /// A regex is fastest on the one thread that first used it.
    static CACHE: RefCell<HashMap<String, Rc<Regex>>> = RefCell::default();
}

fn compile(pattern: &str) -> Result<Rc<Regex>> {
    CACHE.with_borrow_mut(|cache| {
        if let Some(regex) = cache.get(pattern) {
            return Ok(regex.clone());
        }
        // In Java a dot matches no carriage return either.
        let regex = RegexBuilder::new(&from_java(pattern)).crlf(true).build().map_err(|error| {
            let error = error.to_string();
            let why = error.lines().last().unwrap_or_default().trim_start_matches("error: ");
            Error::failed(format!("cannot use the regular expression '{pattern}': {why}"))
        })?;
        if cache.len() >= MAX_CACHED {
            cache.clear();
        }
        Ok(cache.entry(pattern.into()).or_insert(Rc::new(regex)).clone())
    })
}

/// In Java the short classes hold only ASCII, `\<` is a plain character, `\Q…\E` quotes, `\h` and `\v` are
/// classes of white space, and `[:alpha:]` is no named class.
fn from_java(pattern: &str) -> String {
    const POSIX: [&str; 13] = [
        "Lower", "Upper", "ASCII", "Alpha", "Digit", "Alnum", "Punct", "Graph", "Print", "Blank", "Cntrl",
        "XDigit", "Space",
    ];
    let (mut out, mut rest) = (String::new(), pattern);
    while let Some((before, after)) = rest.split_once('\\') {
        out.push_str(&without_named_classes(before));
        let mut letters = after.chars();
        let Some(letter) = letters.next() else { return out + "\\" };
        rest = letters.as_str();
        let braced = rest.strip_prefix('{').and_then(|braced| braced.split_once('}'));
        let class = match (letter.to_ascii_lowercase(), braced) {
            ('d', _) => "digit",
            ('w', _) => "word",
            ('s', _) => "space",
            ('p', Some((name, after))) if POSIX.contains(&name) => {
                rest = after;
                name
            }
            (lower @ ('h' | 'v'), _) => {
                let members = if lower == 'h' { r"\t\p{Zs}" } else { r"\n-\r\x85\x{2028}\x{2029}" };
                out.extend(["[", if letter.is_uppercase() { "^" } else { "" }, members, "]"]);
                continue;
            }
            _ if letter == 'Q' => {
                let (quoted, after) = rest.split_once(r"\E").unwrap_or((rest, ""));
                out.push_str(&regex::escape(quoted));
                rest = after;
                continue;
            }
            _ => {
                out.extend(
                    (!matches!(letter, '<' | '>') && letter.is_ascii())
                        .then_some('\\')
                        .into_iter()
                        .chain([letter]),
                );
                continue;
            }
        };
        out.extend(["[[:", if letter.is_uppercase() { "^" } else { "" }, &class.to_lowercase(), ":]]"]);
    }
    out + &without_named_classes(rest)
}

fn without_named_classes(pattern: &str) -> String {
    pattern.replace("[:", r"[\:")
}

/// Every match, as Java finds them: an empty match may come right after another match.
fn matches<'t>(regex: &Regex, text: &'t str) -> impl Iterator<Item = Match<'t>> {
    std::iter::successors(regex.find(text), move |last| {
        let skipped = if last.is_empty() { text[last.end()..].chars().next()?.len_utf8() } else { 0 };
        regex.find_at(text, last.end() + skipped)
    })
}

fn checked(site: &Site, returns: DataType) -> Result<DataType> {
    site.text(1)
        .map(compile)
        .transpose()
        .map_err(|error| error.with_kind(ErrorKind::Invalid).near(site.name))?;
    Ok(returns)
}

/// The regex of each row. A pattern that does not compile stops the job.
fn with_regexes(
    call: &Call,
    position: usize,
    default: &str,
    kernel: impl FnOnce(&mut dyn FnMut(usize) -> Option<Rc<Regex>>) -> Result<ArrayRef>,
) -> Result<ArrayRef> {
    let patterns = call.text_or(position, default);
    if call.args.get(position).is_none_or(|patterns| patterns.len() == 1) {
        let regex = patterns(0).map(compile).transpose()?;
        return kernel(&mut |_| regex.clone());
    }
    let (mut compiled, mut outcome) = (Compiled::new(compile), Ok(()));
    let result =
        kernel(&mut |row| compiled.get(patterns(row)?).cloned().map_err(|error| outcome = Err(error)).ok());
    outcome.and(result)
}

fn is_match(call: &Call) -> Result<ArrayRef> {
    let texts = call.text(0);
    with_regexes(call, 1, "", |regexes| {
        call.flags(|row| {
            let regex = regexes(row)?;
            // In Flink an empty pattern matches nothing here.
            Some(regex.is_match(texts.get(row)?) && !regex.as_str().is_empty())
        })
    })
}

fn number(call: &Call, number: impl Fn(&Regex, &str) -> i64) -> Result<ArrayRef> {
    let texts = call.text(0);
    with_regexes(call, 1, "", |regexes| {
        call.numbers::<Int32Type>(|row| Some(number(&*regexes(row)?, texts.get(row)?) as i32))
    })
}

fn extract(call: &Call) -> Result<ArrayRef> {
    let (groups, mut last) = (call.integer_or(2, 0), None);
    with_regexes(call, 1, "", |regexes| {
        call.parts(|row, text| {
            let (regex, group) = (regexes(row)?, usize::try_from(groups(row)?).ok()?);
            if group == 0 {
                return Some(regex.find(text)?.as_str());
            }
            last.take_if(|(owner, _)| !Rc::ptr_eq(owner, &regex));
            let (_, places) = last.get_or_insert_with(|| (regex.clone(), regex.capture_locations()));
            regex.captures_read(places, text)?;
            places.get(group).map(|(start, end)| &text[start..end])
        })
    })
}

fn extract_all(call: &Call) -> Result<ArrayRef> {
    let (texts, groups) = (call.text(0), call.integer_or(2, 1));
    with_regexes(call, 1, "", |regexes| {
        text_lists(call, |row, parts| {
            let (regex, text) = (regexes(row)?, texts.get(row)?);
            let group = usize::try_from(groups(row)?).ok().filter(|group| *group < regex.captures_len())?;
            for found in matches(&regex, text) {
                let part = regex.captures_at(text, found.start()).and_then(|groups| groups.get(group));
                parts.append_option(part.map(|part| part.as_str()));
            }
            Some(())
        })
    })
}

fn replace(call: &Call) -> Result<ArrayRef> {
    let (texts, news) = (call.text(0), call.text(2));
    with_regexes(call, 1, "", |regexes| {
        call.try_written(|row, out| {
            let (regex, text, new, mut done) = (regexes(row)?, texts.get(row)?, news.get(row)?, 0);
            let outcome = matches(&regex, text).try_for_each(|found| {
                out.extend([&text[std::mem::replace(&mut done, found.end())..found.start()], new]);
                call.check_growth(text, out)
            });
            out.push_str(&text[done..]);
            Some(outcome)
        })
    })
}

/// As Java splits: with no empty parts at the end, and none before an empty match at the start.
fn split<'t>(separator: &Regex, text: &'t str) -> Vec<&'t str> {
    let starts_with_empty_match = separator.find(text).is_some_and(|first| first.end() == 0);
    let mut parts: Vec<_> = separator.split(text).skip(starts_with_empty_match.into()).collect();
    while parts.last() == Some(&"") {
        parts.pop();
    }
    parts
}

/// The last of equal keys wins.
fn str_to_map(call: &Call) -> Result<ArrayRef> {
    let names = MapFieldNames { entry: "entries".into(), key: "key".into(), value: "value".into() };
    let mut maps = MapBuilder::new(Some(names), StringViewBuilder::new(), StringViewBuilder::new());
    let (texts, mut pairs) = (call.text(0), indexmap::IndexMap::new());
    with_regexes(call, 1, ",", |between| {
        with_regexes(call, 2, "=", |within| {
            for row in 0..call.rows {
                let given = texts.get(row).zip(between(row)).zip(within(row));
                if let Some(((text, between), within)) = &given {
                    let entries = split(between, text).into_iter().map(|pair| within.splitn(pair, 2));
                    pairs.extend(entries.map(|mut pair| (pair.next().unwrap_or_default(), pair.next())));
                }
                for (key, value) in pairs.drain(..) {
                    maps.keys().append_value(key);
                    maps.values().append_option(value);
                }
                maps.append(given.is_some())?;
            }
            Ok(std::sync::Arc::new(maps.finish()))
        })
    })
}
