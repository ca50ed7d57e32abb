//! The environment variables that vary the seeded tests.

/// The seed that `SAKIA_TEST_SEED` asks for, or `default`.
pub fn seed(default: u64) -> u64 {
    number_from_env("SAKIA_TEST_SEED", default)
}

/// The number of rounds that `SAKIA_TEST_ROUNDS` asks for, or `default`.
pub fn rounds(default: u64) -> u64 {
    number_from_env("SAKIA_TEST_ROUNDS", default)
}

fn number_from_env(variable: &str, default: u64) -> u64 {
    let Ok(text) = std::env::var(variable) else { return default };
    text.parse().unwrap_or_else(|_| panic!("{variable} is not a whole number"))
}
