//! Hides the passwords, keys and tokens in a script before any of it is shown.

use std::sync::LazyLock;

use regex::Regex;

const KEY: &str = r"(?:password|passwd|secret|token|credential|jaas|user[._-]?info|[._-]key|apikey)[\w.-]*";

/// The first group of each is a secret.
static PATTERNS: LazyLock<Vec<Regex>> = LazyLock::new(|| {
    let patterns = [
        format!(r#"(?i){KEY}(?:['"]\s*[=:]*|\s*=)\s*'((?:[^']|'')*)"#),
        format!(r#"(?i){KEY}['"]\s*[=:]*\s*"([^"]*)"#),
        format!(r#"(?i){KEY}['"]\s*=\s*([^\s'",;)]+)"#),
        format!(r"(?i)\bSET\s+[\w.-]*{KEY}\s*=\s*([^;'\n]+)"),
        r"://[^/\s':@]*:([^\s'@]+)@".to_owned(),
        r"(?i)://[^\s']*[?&][\w-]*(?:sig|signature|token|credential)=([^\s']+)".to_owned(),
    ];
    patterns.iter().filter_map(|pattern| Regex::new(pattern).ok()).collect()
});

/// `text` with a star for each byte of a secret, so that offsets keep their meaning. It goes by
/// patterns and not by tokens, because a script that is shown is often one that does not parse.
pub fn masked(text: &str) -> String {
    let mut bytes = text.as_bytes().to_vec();
    for pattern in PATTERNS.iter() {
        for secret in pattern.captures_iter(text).filter_map(|found| found.get(1)) {
            bytes[secret.range()].iter_mut().filter(|byte| **byte != b'\n').for_each(|byte| *byte = b'*');
        }
    }
    String::from_utf8_lossy(&bytes).into_owned()
}

#[cfg(test)]
mod tests {
    use super::masked;

    #[test]
    fn secrets_are_hidden_however_they_are_miswritten() {
        for (text, shown) in [
            (
                "'properties.sasl.password' = 'a''b', 'topic' = 't'",
                "'properties.sasl.password' = '****', 'topic' = 't'",
            ),
            ("'x.password' 'é", "'x.password' '**"),
            ("'x.password' = \"ab\"", "'x.password' = \"**\""),
            ("'x.password' = ab)", "'x.password' = **)"),
            ("SET s3.access-key = ab;", "SET s3.access-key = **;"),
            ("'s3://me:a/b@host/x'", "'s3://me:***@host/x'"),
            ("'az://c/x?sv=1&sig=ab'", "'az://c/x?sv=1&sig=**'"),
            ("'key.format' = 'json' ON a.order_key = b.id", "'key.format' = 'json' ON a.order_key = b.id"),
        ] {
            assert_eq!(masked(text), shown);
        }
    }
}
