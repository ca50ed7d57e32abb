//! Splits that are cut on one machine and read on another.

use std::ops::Range;
use std::path::PathBuf;
use std::sync::Arc;

use arrow::array::RecordBatch;
use chrono::DateTime;
use object_store::ObjectMeta;
use serde::{Deserialize, Serialize};

use super::fetch;
use super::listing::{File, Place, Root};
use super::reader::{Listing, Planner};
use super::row_range::RowGroups;
use super::text::{Stretch, TextFile};
use crate::connector::{SourceSplit, SplitDescriptor, SplitDeserializer};
use crate::format::FormatKind;
use crate::format::read::{BlockDecoder, BlockReader, BlockSpan};
use crate::time::Watermark;
use crate::{Error, Result};

#[derive(Serialize, Deserialize)]
pub enum Portion {
    Rows { group: usize, rows: Range<usize>, ceiling: Watermark },
    Text(BlockSpan),
}

/// A file as it was listed. Reading it fails if it has changed since.
#[derive(PartialEq, Serialize, Deserialize)]
struct Listed {
    name: String,
    shown: String,
    format: String,
    address: Address,
    size: u64,
    modified: i64,
}

#[derive(PartialEq, Serialize, Deserialize)]
enum Address {
    Local(PathBuf),
    Remote { key: String, e_tag: Option<String> },
}

/// There is none for the standard input.
pub fn ticket(
    file: &File,
    format: FormatKind,
    portion: Portion,
    cargo: Option<RecordBatch>,
) -> Option<SplitDescriptor> {
    let address = match &file.place {
        Place::Local(path) => Address::Local(path.clone()),
        Place::Remote(_, object) => {
            Address::Remote { key: object.location.to_string(), e_tag: object.e_tag.clone() }
        }
        Place::Stdin => return None,
    };
    let (name, shown, format) = (file.name.to_string(), file.shown.to_string(), format.name().to_owned());
    SplitDescriptor::new(
        (Listed { name, shown, format, address, size: file.size, modified: file.modified }, portion),
        cargo,
    )
}

pub struct FileRedeemer {
    planner: Planner,
    root: Root,
    /// The file of the last ticket, which is most likely that of the next.
    open: Option<(Listed, Open)>,
}

enum Open {
    Parquet(RowGroups),
    Text(Arc<TextFile>, BlockDecoder),
}

impl FileRedeemer {
    pub fn new(planner: Planner, root: Root) -> Self {
        Self { planner, root, open: None }
    }

    fn open(&mut self, listed: &Listed) -> Result<Open> {
        let Listed { name, shown, format, address, size, modified } = listed;
        let place = match address {
            Address::Local(path) => Place::Local(path.clone()),
            Address::Remote { key, e_tag } => {
                let object = ObjectMeta {
                    location: object_store::path::Path::parse(key)
                        .map_err(|error| self.root.location.io_error("read", error))?,
                    last_modified: DateTime::from_timestamp_nanos(*modified),
                    size: *size,
                    e_tag: e_tag.clone(),
                    version: None,
                };
                Place::Remote(self.root.location.store.clone(), Box::new(object))
            }
        };
        let file = File {
            name: name.as_str().into(),
            shown: shown.as_str().into(),
            place,
            size: *size,
            modified: *modified,
            version: Default::default(),
        };
        self.planner.files.format = Some(FormatKind::named(format)?);
        let Listing { mut parquet, mut text, .. } = self.planner.plan(vec![file])?;
        match (parquet.pop(), text.pop()) {
            (Some(parquet), _) => Ok(Open::Parquet(RowGroups::new(parquet))),
            (_, Some(text)) => {
                let blocks =
                    BlockReader::open(&text.format, fetch::input(&text.file, 0)?, text.file.shown.clone())?;
                Ok(Open::Text(Arc::new(text), blocks.decoder()))
            }
            _ => Err(Error::internal(format!("a filter rules out {shown} on one worker and not on another"))),
        }
    }
}

impl SplitDeserializer for FileRedeemer {
    fn deserialize(&mut self, ticket: SplitDescriptor) -> Result<Box<dyn SourceSplit>> {
        let (listed, portion): (Listed, Portion) = ticket.parse_description()?;
        let open = match self.open.take().filter(|(last, _)| *last == listed) {
            Some((_, open)) => open,
            None => self.open(&listed)?,
        };
        match (&mut self.open.insert((listed, open)).1, portion) {
            (Open::Parquet(groups), Portion::Rows { group, rows, ceiling }) => {
                groups.split(group, rows, ceiling)
            }
            (Open::Text(text, opening), Portion::Text(span)) => {
                Ok(Box::new(Stretch::new(text.clone(), opening.clone(), span, ticket.payload)))
            }
            _ => Err(Error::internal("a ticket does not fit its file's format")),
        }
    }
}
