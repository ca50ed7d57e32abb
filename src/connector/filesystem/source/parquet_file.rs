//! A listed Parquet file: its footer, and the extent of each row group.

use std::sync::atomic::{AtomicUsize, Ordering};
use std::sync::{Arc, OnceLock};

use arrow::array::ArrayRef;
use arrow::datatypes::{DataType, SchemaRef, TimeUnit};

use super::fetch;
use super::listing::File;
use super::partition::Constants;
use crate::Result;
use crate::format::parquet::read::{ParquetFooter, ParquetProjection};
use crate::time::Watermark;

/// Footers beyond this much memory are read again when their turn comes.
const FOOTER_MEMORY: usize = 64 << 20;

/// What is wanted of the files of one folder.
pub struct Wanted {
    pub schema: SchemaRef,
    /// The event time's place in `schema`.
    pub time: Option<usize>,
    pub filler: Option<(usize, ArrayRef)>,
    pub zone: Arc<str>,
}

impl Wanted {
    fn project(&self, file: &File) -> Result<Arc<ParquetProjection>> {
        let nanos = self
            .schema
            .flattened_fields()
            .iter()
            .any(|field| matches!(field.data_type(), DataType::Timestamp(TimeUnit::Nanosecond, _)));
        let footer =
            ParquetFooter::read(file.shown.clone(), file.size, nanos, |range| fetch::range(file, range))?;
        Ok(Arc::new(ParquetProjection::new(
            footer,
            self.schema.clone(),
            self.filler.clone(),
            self.zone.clone(),
        )?))
    }
}

pub struct ParquetFile {
    pub file: File,
    wanted: Arc<Wanted>,
    pub constants: Constants,
    projection: OnceLock<Arc<ParquetProjection>>,
    pub groups: Vec<Extent>,
    pub is_begun: bool,
}

/// A row group as its file was listed.
#[derive(Clone, Copy)]
pub struct Extent {
    /// The rows of the file before it.
    pub first: usize,
    pub rows: usize,
    /// The rows that an earlier run gave.
    pub resumed: usize,
    pub earliest: Option<Watermark>,
}

impl ParquetFile {
    /// Reads the footer. `memory` counts that of the listing's footers.
    pub fn new(
        file: File,
        wanted: Arc<Wanted>,
        constants: Constants,
        resume: &[usize],
        memory: &AtomicUsize,
    ) -> Result<Self> {
        let (projection, mut first) = (wanted.project(&file)?, 0);
        let extent = |(group, rows)| {
            first += rows;
            let earliest = wanted.time.and_then(|time| projection.min_timestamp(group, time));
            Extent { first: first - rows, rows, resumed: resume.get(group).copied().unwrap_or(0), earliest }
        };
        let groups = projection.footer.row_group_sizes().enumerate().map(extent).collect();
        let is_kept = memory.fetch_add(projection.footer.memory_size(), Ordering::Relaxed) < FOOTER_MEMORY;
        let projection = if is_kept { OnceLock::from(projection) } else { OnceLock::new() };
        Ok(Self { file, wanted, constants, projection, groups, is_begun: !resume.is_empty() })
    }

    pub fn projection(&self) -> Result<&Arc<ParquetProjection>> {
        match self.projection.get() {
            Some(projection) => Ok(projection),
            None => {
                self.wanted.project(&self.file).map(|projection| self.projection.get_or_init(|| projection))
            }
        }
    }
}
