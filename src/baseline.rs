//! The switch with which a benchmark runs a library in place of the code of sakia's that replaces it.
//!
//! `benches/baselines.py` times a whole job both ways, and `docs/performance.md` records the gain.

/// A part of sakia that replaces a library for speed.
#[derive(Clone, Copy)]
pub enum Component {
    /// The decoder of flat Parquet columns of numbers, which replaces the `parquet` crate's.
    ParquetDecoder,
    /// The encoders of flat Parquet columns, which replace the `parquet` crate's.
    ParquetEncoder,
    /// The JSON parser, which replaces `arrow-json`.
    JsonTape,
    /// The hash table of keys, which replaces DataFusion's `GroupValues`.
    KeyTable,
}

impl Component {
    /// The value of `SAKIA_BASELINE` that selects this component.
    fn name(self) -> &'static str {
        match self {
            Self::ParquetDecoder => "parquet-decoder",
            Self::ParquetEncoder => "parquet-encoder",
            Self::JsonTape => "json-tape",
            Self::KeyTable => "key-table",
        }
    }
}

/// Whether the environment variable `SAKIA_BASELINE` asks for the library in place of `component`.
///
/// Without the `bench-baselines` feature this is a constant `false`.
#[inline]
pub fn uses_library(component: Component) -> bool {
    static SELECTED: std::sync::LazyLock<String> =
        std::sync::LazyLock::new(|| std::env::var("SAKIA_BASELINE").unwrap_or_default());
    cfg!(feature = "bench-baselines") && *SELECTED == component.name()
}
