//! A cache of one entry, for an argument such as a pattern or a zone's name that most rows share.

use crate::Result;

/// Keeps what the last source string compiled to, and compiles again only when the string changes.
pub struct LastCompiled<T, F> {
    compile: F,
    /// The last source string and its compiled form.
    last: Option<(String, T)>,
}

impl<T, F: Fn(&str) -> Result<T>> LastCompiled<T, F> {
    pub fn new(compile: F) -> Self {
        Self { compile, last: None }
    }

    /// The compiled form of `source`.
    #[inline]
    pub fn get(&mut self, source: &str) -> Result<&mut T> {
        self.last.take_if(|(last_source, _)| last_source != source);
        let (_, compiled) = match &mut self.last {
            Some(entry) => entry,
            vacant => vacant.insert((source.into(), (self.compile)(source)?)),
        };
        Ok(compiled)
    }
}
