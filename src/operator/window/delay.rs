//! Holds the watermark back before a session window, so that a session stays open for a row whose time is exactly the
//! session's end. Such a row still extends the session.

use crate::Result;
use crate::chunk::Chunk;
use crate::operator::{Downstream, Operator, Progress};
use crate::time::Watermark;

/// Passes rows on unchanged, and makes the watermark earlier by a fixed time.
#[derive(Clone)]
pub struct WatermarkDelay {
    pub nanos: i64,
}

impl Operator for WatermarkDelay {
    fn process(&mut self, _: usize, chunk: Chunk, out: &mut dyn Downstream) -> Result<()> {
        out.emit(chunk)
    }

    fn advance(&mut self, progress: Progress, _: &mut dyn Downstream) -> Result<Watermark> {
        Ok(progress.watermark.shifted(-i128::from(self.nanos)))
    }
}
