//! `URL_ENCODE`, `URL_DECODE` and `PARSE_URL`, by the rules of Java's `URLEncoder`, `URLDecoder` and `URL`.

use arrow::array::ArrayRef;
use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, percent_decode_str, utf8_percent_encode};

use crate::Result;
use crate::function::call::KernelCall;
use crate::function::definition::{STRING, ScalarDefinition, define};
use crate::function::param::Param::Str;

/// The characters that `URL_ENCODE` escapes.
const ESCAPED: &AsciiSet = &NON_ALPHANUMERIC.remove(b'.').remove(b'-').remove(b'*').remove(b'_');

/// The protocols that Java knows. They need no `//`, and are returned in lower case.
const KNOWN_PROTOCOLS: [&str; 5] = ["http", "https", "ftp", "file", "mailto"];

pub static FUNCTIONS: &[ScalarDefinition] = &[
    define("url_encode", &[Str], STRING, url_encode),
    define("url_decode", &[Str], STRING, url_decode).memoized(),
    define("parse_url", &[Str, Str, Str], STRING, parse_url).optional(1).memoized(),
];

/// A space becomes `+`.
fn url_encode(call: &KernelCall) -> Result<ArrayRef> {
    let strings = call.string_arg(0);
    call.build_strings(|row, out| {
        for piece in utf8_percent_encode(strings.get(row)?, ESCAPED) {
            out.push_str(if piece == "%20" { "+" } else { piece });
        }
        Some(())
    })
}

/// A `+` becomes a space. A `%` without two hexadecimal digits after it makes the result null.
fn url_decode(call: &KernelCall) -> Result<ArrayRef> {
    let strings = call.string_arg(0);
    let starts_with_hex_byte =
        |text: &str| text.as_bytes().get(..2).is_some_and(|digits| digits.iter().all(u8::is_ascii_hexdigit));
    call.build_strings(|row, out| {
        let encoded = strings.get(row)?;
        if !encoded.split('%').skip(1).all(starts_with_hex_byte) {
            return None;
        }
        for (position, word) in encoded.split('+').enumerate() {
            if position > 0 {
                out.push(' ');
            }
            out.push_str(&percent_decode_str(word).decode_utf8_lossy());
        }
        Some(())
    })
}

/// The parts of `protocol://user_info@host:port/path?query#fragment` as they are written. A URL library would
/// normalize them.
struct UrlParts<'a> {
    protocol: &'a str,
    /// From `user_info` to the port.
    authority: Option<&'a str>,
    user_info: Option<&'a str>,
    host: &'a str,
    /// The path and the query.
    file: &'a str,
    path: &'a str,
    query: Option<&'a str>,
    fragment: Option<&'a str>,
}

impl<'a> UrlParts<'a> {
    fn parse(url: &'a str) -> Option<Self> {
        let (protocol, rest) = split_protocol(url.trim_ascii())?;
        let (rest, fragment) = split_off(rest, '#');
        let mut authority = None;
        let mut file = rest;
        if let Some(rest) = rest.strip_prefix("//") {
            let end = rest.find(['/', '?']).unwrap_or(rest.len());
            authority = Some(&rest[..end]);
            file = &rest[end..];
        }
        let (path, query) = split_off(file, '?');

        let mut user_info = None;
        let mut address = authority.unwrap_or_default();
        if let Some((before, after)) = address.rsplit_once('@') {
            user_info = Some(before);
            address = after;
        }
        // An IPv6 address stands in brackets, and has colons of its own.
        let host_end = match address.find(']') {
            Some(bracket) => bracket + 1,
            None => address.find(':').unwrap_or(address.len()),
        };
        let (host, port) = address.split_at(host_end);
        if !port.trim_start_matches(':').bytes().all(|byte| byte.is_ascii_digit()) {
            return None;
        }
        Some(Self { protocol, authority, user_info, host, file, path, query, fragment })
    }

    /// The part that `PARSE_URL` calls `name`.
    fn part(&self, name: &str) -> Option<&'a str> {
        match name {
            "HOST" => Some(self.host),
            "PATH" => Some(self.path),
            "QUERY" => self.query,
            "REF" => self.fragment,
            "PROTOCOL" => Some(self.protocol),
            "FILE" => Some(self.file),
            "AUTHORITY" => self.authority,
            "USERINFO" => self.user_info,
            _ => None,
        }
    }

    /// The first value of the query parameter `key`.
    fn query_parameter(&self, key: &str) -> Option<&'a str> {
        self.query?.split('&').find_map(|parameter| parameter.strip_prefix(key)?.strip_prefix('='))
    }
}

/// A URL's protocol, and what follows its colon.
fn split_protocol(url: &str) -> Option<(&str, &str)> {
    let (protocol, rest) = url.split_once(':')?;
    if let Some(known) = KNOWN_PROTOCOLS.into_iter().find(|known| known.eq_ignore_ascii_case(protocol)) {
        return Some((known, rest));
    }
    let is_valid_name = protocol.starts_with(|first: char| first.is_ascii_alphabetic())
        && protocol.bytes().all(|byte| byte.is_ascii_alphanumeric() || b"+-.".contains(&byte));
    if is_valid_name && rest.starts_with("//") { Some((protocol, rest)) } else { None }
}

/// What comes before the first `separator`, and what comes after it if there is one.
fn split_off(text: &str, separator: char) -> (&str, Option<&str>) {
    match text.split_once(separator) {
        Some((before, after)) => (before, Some(after)),
        None => (text, None),
    }
}

/// `PARSE_URL(url, part)`, or `PARSE_URL(url, 'QUERY', key)`.
fn parse_url(call: &KernelCall) -> Result<ArrayRef> {
    let part_names = call.string_arg(1);
    let keys = call.string_arg_or(2, "");
    let has_key = call.args.len() > 2;
    // A known protocol is no slice of the URL, which is safe because it is short enough to be copied.
    call.build_substrings(|row, url| {
        let parts = UrlParts::parse(url)?;
        match part_names.get(row)? {
            "QUERY" if has_key => parts.query_parameter(keys(row)?),
            _ if has_key => None,
            name => parts.part(name),
        }
    })
}
