//! Reads text files ahead on threads of their own, and hands out their blocks as splits.

use std::collections::VecDeque;
use std::sync::Arc;
use std::sync::mpsc::{self, Receiver, SyncSender, TryRecvError};

use arrow::array::{ArrayRef, AsArray, RecordBatch, UInt8Array};
use arrow::buffer::Buffer;
use arrow::datatypes::UInt8Type;

use super::fetch::{self, Parts};
use super::ledger::{Ledger, Progress};
use super::listing::{File, Place};
use super::partition::Constants;
use super::reader::{Given, PARTITION};
use super::ticket::{Portion, ticket};
use crate::connector::{DecodedRows, PollBudget, SourceSplit, SplitDescriptor};
use crate::format::read::{BlockDecoder, BlockReader, BlockSpan, FileDecoder, RecordBlock, RecordOffset};
use crate::store::IoTask;
use crate::{Error, Result};

/// So many files are read and decompressed at once, at most.
const LANES: usize = 4;

pub struct TextFile {
    pub file: File,
    pub format: Arc<FileDecoder>,
    pub constants: Arc<Constants>,
    pub resume: Option<RecordOffset>,
}

/// A thread that reads its files in turn. It ends when the lane is dropped.
struct Lane {
    files: mpsc::Sender<Arc<TextFile>>,
    blocks: Receiver<Result<RecordBlock>>,
}

impl Lane {
    fn start(depth: usize) -> Result<Self> {
        let ((files, inbox), (outbox, blocks)) =
            (mpsc::channel::<Arc<TextFile>>(), mpsc::sync_channel(depth));
        let work = move || {
            for text in inbox {
                match read(&text, &outbox) {
                    Ok(true) => {}
                    Ok(false) => return,
                    Err(error) => return drop(outbox.send(Err(error))),
                }
            }
        };
        let thread = std::thread::Builder::new().name("sakia-read".into()).spawn(work);
        thread.map_err(|error| Error::failed(format!("cannot start a thread to read files: {error}")))?;
        Ok(Self { files, blocks })
    }
}

/// Returns whether blocks are still wanted.
fn read(text: &TextFile, outbox: &SyncSender<Result<RecordBlock>>) -> Result<bool> {
    let input = |start| fetch::input(&text.file, start);
    let mut blocks = BlockReader::open(&text.format, input(0)?, text.file.shown.clone())?;
    if let Some(offset) = text.resume {
        blocks.seek(offset, input)?;
    }
    loop {
        let block = blocks.next_block()?;
        let (last, wanted) = (block.is_last, outbox.send(Ok(block)).is_ok());
        if last || !wanted {
            return Ok(wanted);
        }
    }
}

pub struct TextQueue {
    lanes: Vec<Lane>,
    /// Each with its lane.
    files: VecDeque<(Arc<TextFile>, usize)>,
    /// What the last poll left of the first file's block.
    held: Option<RecordBlock>,
    /// The blocks that a lane reads ahead.
    depth: usize,
    /// Its input may never come, so it is not waited for.
    live: bool,
    /// About how many bytes of the first file have been given.
    pub given: u64,
}

impl TextQueue {
    pub fn new(parallelism: usize, live: bool) -> Self {
        let depth = if live { 64 } else { (4 * parallelism).clamp(4, 64) };
        Self { lanes: Vec::new(), files: VecDeque::new(), held: None, depth, live, given: 0 }
    }

    pub fn is_empty(&self) -> bool {
        self.files.is_empty()
    }

    pub fn add(&mut self, files: Vec<TextFile>) -> Result<()> {
        for (text, lane) in files.into_iter().map(Arc::new).zip((0..LANES).cycle()) {
            if lane == self.lanes.len() {
                self.lanes.push(Lane::start(self.depth)?);
            }
            // A lane that has failed has left its error to be found in turn.
            drop(self.lanes[lane].files.send(text.clone()));
            self.files.push_back((text, lane));
        }
        Ok(())
    }

    pub fn poll(&mut self, budget: PollBudget, ledger: &mut Ledger) -> Result<Given> {
        let (mut given, mut rows, mut bytes) = (Given::default(), 0, 0);
        // Taking more than has been read ahead would keep the cores waiting.
        let most_bytes = budget.bytes.min(self.depth << 20).max(1);
        while let Some((text, lane)) = self.files.front().cloned() {
            if rows >= budget.rows || bytes >= most_bytes || given.splits.len() >= 16 * self.depth {
                break;
            }
            let blocks = &self.lanes[lane].blocks;
            let mut block = match self.held.take().map_or_else(|| blocks.try_recv(), |held| Ok(Ok(held))) {
                Ok(block) => block?,
                Err(TryRecvError::Empty) if self.live => {
                    given.waiting = true;
                    break;
                }
                Err(_) => blocks
                    .recv()
                    .map_err(|_| Error::internal(format!("the reader of {} stopped", text.file.shown)))??,
            };
            if block.max_rows() > budget.rows - rows {
                if rows > 0 {
                    self.held = Some(block);
                    break;
                }
                let head = block.split_to(budget.rows);
                self.held = Some(std::mem::replace(&mut block, head));
            }
            (rows, bytes) = (rows + block.max_rows(), bytes + block.byte_count());
            if block.is_last {
                ledger.finish(&text.file);
                self.files.pop_front();
                given.finished += text.file.size;
                self.given = 0;
            } else {
                *ledger.progress(&text.file, || Progress::Text(block.end)) = Progress::Text(block.end);
                self.given = block.input_bytes_read.min(text.file.size);
            }
            if block.max_rows() > 0 {
                given.splits.push(Box::new(TextSplit { block, text }));
            }
        }
        Ok(given)
    }
}

struct TextSplit {
    block: RecordBlock,
    text: Arc<TextFile>,
}

impl SourceSplit for TextSplit {
    fn partition(&self) -> Arc<str> {
        PARTITION.clone()
    }

    fn descriptor(&self) -> Option<SplitDescriptor> {
        let span = self.block.span();
        let text: ArrayRef = Arc::new(UInt8Array::new(Buffer::from(self.block.contents()).into(), None));
        let cargo = span
            .file_range
            .is_none()
            .then(|| RecordBatch::try_from_iter([("text", text)]))
            .transpose()
            .ok()?;
        ticket(&self.text.file, self.text.format.format, Portion::Text(span), cargo)
    }

    fn decode(self: Box<Self>) -> Result<DecodedRows> {
        let decoded = self.block.decode()?;
        Ok(DecodedRows { chunks: self.text.constants.complete(decoded.chunks)?, ..decoded })
    }
}

/// A block that another process has cut. Its text is fetched from the file, or else came as cargo.
pub struct Stretch {
    text: Arc<TextFile>,
    opening: BlockDecoder,
    span: BlockSpan,
    fetching: Option<IoTask<Parts>>,
    cargo: Option<RecordBatch>,
}

impl Stretch {
    pub fn new(
        text: Arc<TextFile>,
        opening: BlockDecoder,
        span: BlockSpan,
        cargo: Option<RecordBatch>,
    ) -> Self {
        let is_remote = matches!(text.file.place, Place::Remote(..));
        let fetch = |bytes| fetch::remote(&text.file, std::slice::from_ref(bytes));
        let fetching = span.file_range.as_ref().filter(|_| is_remote).map(fetch);
        Self { text, opening, span, fetching, cargo }
    }
}

impl SourceSplit for Stretch {
    fn partition(&self) -> Arc<str> {
        PARTITION.clone()
    }

    fn decode(self: Box<Self>) -> Result<DecodedRows> {
        let Self { text, opening, span, fetching, cargo } = *self;
        let decoded = match (fetching, span.file_range.clone(), cargo) {
            (Some(fetching), ..) => opening.decode(&span, &fetching.wait()?.into_first())?,
            (_, Some(bytes), _) => opening.decode(&span, &fetch::range(&text.file, bytes)?)?,
            (.., Some(cargo)) => {
                opening.decode(&span, cargo.column(0).as_primitive::<UInt8Type>().values())?
            }
            _ => return Err(Error::internal("a ticket leads to no text")),
        };
        Ok(DecodedRows { chunks: text.constants.complete(decoded.chunks)?, ..decoded })
    }
}
