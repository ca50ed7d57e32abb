//! Tells a local path from a `file:` URL and from the URL of a bucket.

use std::borrow::Cow;

use percent_encoding::percent_decode_str;

/// Whether a path that the user wrote is on the local file system or in a bucket.
pub enum PathKind<'a> {
    /// A local path. That of a `file:` URL is percent-decoded.
    Local(Cow<'a, str>),
    /// A URL of the form `scheme://rest`.
    Remote { scheme: &'a str, rest: &'a str },
}

impl<'a> PathKind<'a> {
    /// Classifies `text`. The error is the reason why `text` is neither a path nor a URL.
    pub fn parse(text: &'a str) -> Result<Self, String> {
        let (scheme, rest) = match text.split_once(':') {
            Some((scheme, rest)) if is_scheme(scheme) => (scheme, rest),
            _ => return Ok(Self::Local(text.into())),
        };
        if scheme.eq_ignore_ascii_case("file") {
            return path_of_file_url(rest).map(Self::Local);
        }
        if let Some(rest) = rest.strip_prefix("//") {
            return Ok(Self::Remote { scheme, rest });
        }
        // One letter is a Windows drive.
        if rest.starts_with('/') && scheme.len() > 1 {
            return Err(format!("a URL starts with {scheme}://, and a local folder of that name with ./"));
        }
        Ok(Self::Local(text.into()))
    }
}

/// Whether `text` has the form `file:/path`.
pub fn is_file_url_with_one_slash(text: &str) -> bool {
    text.split_once(":/")
        .is_some_and(|(scheme, rest)| scheme.eq_ignore_ascii_case("file") && !rest.starts_with('/'))
}

/// Whether `text` has the syntax of a URL scheme.
fn is_scheme(text: &str) -> bool {
    text.starts_with(|first: char| first.is_ascii_alphanumeric())
        && text.bytes().all(|byte| byte.is_ascii_alphanumeric() || b"+-.".contains(&byte))
}

/// The local path of a `file:` URL. `rest` is what follows `file:`, which is `/path`, `///path` or `//localhost/path`.
fn path_of_file_url(rest: &str) -> Result<Cow<'_, str>, String> {
    let mut path = rest;
    if let Some(host_and_path) = rest.strip_prefix("//") {
        let host = host_and_path.split('/').next().unwrap_or_default();
        path =
            if host.eq_ignore_ascii_case("localhost") { &host_and_path[host.len()..] } else { host_and_path };
    }
    if !path.starts_with('/') {
        return Err("a file URL holds an absolute path, as in file:///data or file:/data".to_owned());
    }
    percent_decode_str(path).decode_utf8().map_err(|error| error.to_string())
}
