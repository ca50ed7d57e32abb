//! How the processes of one job write to each other, whatever carries their letters.
//!
//! Letters from one site on one topic arrive in order. Once anything has gone wrong, every wait for a
//! letter ends with that error.

use std::collections::{HashMap, VecDeque};
use std::ops::{Range, RangeInclusive};
use std::sync::atomic::{AtomicU64, AtomicUsize, Ordering};
use std::sync::{Arc, Condvar, Mutex, MutexGuard, OnceLock, PoisonError};

use arrow::array::{ArrayRef, AsArray, RecordBatch, UInt8Array};
use arrow::buffer::Buffer;
use arrow::datatypes::UInt8Type;
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};

use crate::error::RemoteError;
use crate::plan::StepId;
use crate::state::{MemoryBudget, Run};
use crate::{Error, Result};

/// One process of a job: the driver, or a worker counted from 1.
pub type SiteId = usize;

pub const DRIVER: SiteId = 0;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub enum Topic {
    Order,
    Reply,
    /// A worker's share of a commit.
    Share,
    /// The splits of a source that the addressee is to read.
    Deal(StepId),
    /// The watermark after the split with this number.
    Carry(StepId, usize),
    /// How far a source has come.
    Standing(StepId),
    /// The rows that a stage sends, and then its end.
    Stage,
    Failure,
}

/// Carries letters to the inboxes of other sites.
pub trait Post: Send + Sync {
    /// It may wait while the addressee takes in earlier letters.
    fn send(&self, to: SiteId, letter: Vec<u8>) -> Result<()>;

    /// Sends the workers home, and gives them a moment to let go of their files.
    fn close(&self) {}
}

/// A letter is its body, its content as JSON, this as JSON, and the length of this in four bytes.
#[derive(Serialize, Deserialize)]
struct Envelope {
    from: SiteId,
    to: SiteId,
    topic: Topic,
    body: usize,
}

/// The bulk of a letter. It is on disk if the inbox had no room for it.
pub struct Body {
    bytes: Run,
    held: Arc<AtomicUsize>,
    counted: usize,
}

impl Body {
    /// A copy that keeps no other part alive.
    pub fn read(&self, range: Range<usize>) -> Result<Buffer> {
        let part = self.bytes.read(range)?;
        Ok(Buffer::from_slice_ref(part.column(0).as_primitive::<UInt8Type>().values()))
    }
}

impl Drop for Body {
    fn drop(&mut self) {
        self.held.fetch_sub(self.counted, Ordering::Relaxed);
    }
}

/// The letters that have come to one site.
#[derive(Default)]
pub struct Inbox {
    site: SiteId,
    /// The URL of each worker.
    workers: Vec<String>,
    letters: Mutex<Letters>,
    changed: Condvar,
    room: OnceLock<MemoryBudget>,
    /// The bytes of the bodies that are in memory.
    held: Arc<AtomicUsize>,
}

#[derive(Default)]
struct Letters {
    waiting: HashMap<(SiteId, Topic), VecDeque<(Buffer, Body)>>,
    failure: Option<Error>,
}

fn garbled(cause: impl std::fmt::Display) -> Error {
    Error::failed(format!("a message between the job's processes cannot be read: {cause}"))
        .help("run the same build as the driver and as every worker")
}

impl Inbox {
    pub fn new(site: SiteId, workers: Vec<String>) -> Arc<Self> {
        Arc::new(Self { site, workers, ..Self::default() })
    }

    fn letters(&self) -> MutexGuard<'_, Letters> {
        self.letters.lock().unwrap_or_else(PoisonError::into_inner)
    }

    /// It never waits for the site, so no sender does.
    pub fn deliver(&self, letter: &Buffer) {
        self.file(letter).unwrap_or_else(|error| self.close(error));
    }

    /// The first cause stays.
    pub fn close(&self, cause: Error) {
        self.letters().failure.get_or_insert(cause);
        self.changed.notify_all();
    }

    fn file(&self, letter: &Buffer) -> Result<()> {
        let cut_short = || garbled("it is cut short");
        let (rest, length) = letter.split_last_chunk().ok_or_else(cut_short)?;
        let end = rest.len().checked_sub(u32::from_le_bytes(*length) as usize).ok_or_else(cut_short)?;
        let Envelope { from, to, topic, body } = serde_json::from_slice(&rest[end..]).map_err(garbled)?;
        let content = rest.get(body..end).ok_or_else(cut_short)?;
        if to != self.site {
            return Err(Error::internal(format!("a letter for site {to} came to site {}", self.site)));
        }
        if topic == Topic::Failure {
            let error: RemoteError = serde_json::from_slice(content).map_err(garbled)?;
            let worker = from.checked_sub(1).and_then(|worker| self.workers.get(worker));
            return Err(error.into_error(worker.ok_or_else(|| garbled("it has no sender"))?));
        }
        let entry = (Buffer::from_slice_ref(content), self.keep(letter.slice_with_length(0, body))?);
        self.letters().waiting.entry((from, topic)).or_default().push_back(entry);
        self.changed.notify_all();
        Ok(())
    }

    fn keep(&self, bytes: Buffer) -> Result<Body> {
        let (length, held) = (bytes.len(), self.held.clone());
        let column: ArrayRef = Arc::new(UInt8Array::new(bytes.into(), None));
        let mut bytes = Run::uncompacted(RecordBatch::try_from_iter([("bytes", column)])?);
        match self.room.get().filter(|room| length > 0 && held.load(Ordering::Relaxed) > room.bytes) {
            Some(room) => bytes.spill(&room.disk).map(|()| Body { bytes, held, counted: 0 }),
            None => {
                held.fetch_add(length, Ordering::Relaxed);
                Ok(Body { bytes, held, counted: length })
            }
        }
    }
}

/// One site's means to reach the others. By default it is that of a driver with no workers.
#[derive(Clone, Default)]
pub struct Link {
    inbox: Arc<Inbox>,
    post: Option<Arc<dyn Post>>,
    sent_bytes: Arc<AtomicU64>,
}

impl Link {
    pub fn new(inbox: Arc<Inbox>, post: Arc<dyn Post>) -> Self {
        Self { inbox, post: Some(post), sent_bytes: Arc::default() }
    }

    pub fn site(&self) -> SiteId {
        self.inbox.site
    }

    pub fn urls(&self) -> &[String] {
        &self.inbox.workers
    }

    pub fn workers(&self) -> RangeInclusive<SiteId> {
        1..=self.urls().len()
    }

    pub fn others(&self) -> impl Iterator<Item = SiteId> + use<> {
        let own = self.site();
        (DRIVER..=self.urls().len()).filter(move |site| *site != own)
    }

    /// Bodies that come while it holds more than this go to disk.
    pub fn keep_within(&self, room: MemoryBudget) {
        self.inbox.room.get_or_init(|| room);
    }

    pub fn send(&self, to: SiteId, topic: Topic, content: &impl Serialize) -> Result<()> {
        self.send_with(to, topic, content, Vec::new())
    }

    pub fn send_with(&self, to: SiteId, topic: Topic, content: &impl Serialize, body: Vec<u8>) -> Result<()> {
        let post = self.post.as_ref().ok_or_else(|| Error::internal("a letter has no addressee"))?;
        let unwritable =
            |error: serde_json::Error| Error::failed(format!("cannot tell the workers: {error}"));
        let (envelope, mut letter) = (Envelope { from: self.site(), to, topic, body: body.len() }, body);
        serde_json::to_writer(&mut letter, content).map_err(unwritable)?;
        let end = letter.len();
        serde_json::to_writer(&mut letter, &envelope).map_err(unwritable)?;
        letter.extend(((letter.len() - end) as u32).to_le_bytes());
        self.sent_bytes.fetch_add(letter.len() as u64, Ordering::Relaxed);
        // What closed the inbox says more than a post that has gone since.
        post.send(to, letter).map_err(|error| self.inbox.letters().failure.clone().unwrap_or(error))
    }

    pub fn tell_others(&self, topic: Topic, content: &impl Serialize) -> Result<()> {
        self.others().try_for_each(|site| self.send(site, topic, content))
    }

    pub fn receive<T: DeserializeOwned>(&self, from: SiteId, topic: Topic) -> Result<T> {
        self.receive_with(from, topic).map(|(content, _)| content)
    }

    pub fn receive_with<T: DeserializeOwned>(&self, from: SiteId, topic: Topic) -> Result<(T, Body)> {
        let mut letters = self.inbox.letters();
        loop {
            letters.failure.clone().map_or(Ok(()), Err)?;
            if let Some((content, body)) =
                letters.waiting.get_mut(&(from, topic)).and_then(VecDeque::pop_front)
            {
                drop(letters);
                return Ok((serde_json::from_slice(&content).map_err(garbled)?, body));
            }
            letters = self.inbox.changed.wait(letters).unwrap_or_else(PoisonError::into_inner);
        }
    }

    /// One letter from each worker.
    pub fn gather<T: DeserializeOwned>(&self, topic: Topic) -> Result<Vec<T>> {
        self.workers().map(|worker| self.receive(worker, topic)).collect()
    }

    /// Ends this site's waits, and has the driver end the job with this error.
    pub fn fail(&self, error: &Error) {
        if self.site() != DRIVER {
            // A driver that this does not reach has lost the worker, and will know that.
            self.send(DRIVER, Topic::Failure, &RemoteError::new(error)).ok();
        }
        self.inbox.close(error.clone());
    }

    pub fn close(&self) {
        self.inbox.close(Error::connection_lost("the job has ended"));
        self.post.iter().for_each(|post| post.close());
    }

    /// The size of the letters that it has sent since the last call.
    pub fn take_sent_bytes(&self) -> u64 {
        self.sent_bytes.swap(0, Ordering::Relaxed)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    struct Straight(Arc<Inbox>);

    impl Post for Straight {
        fn send(&self, _: SiteId, letter: Vec<u8>) -> Result<()> {
            self.0.deliver(&letter.into());
            Ok(())
        }
    }

    fn driver_and_worker() -> (Link, Link) {
        let [driver, worker] = [0, 1].map(|site| Inbox::new(site, vec!["http://one".into()]));
        (
            Link::new(driver.clone(), Arc::new(Straight(worker.clone()))),
            Link::new(worker, Arc::new(Straight(driver))),
        )
    }

    #[test]
    fn bodies_beyond_the_room_wait_on_disk() {
        let ((driver, worker), room) =
            (driver_and_worker(), MemoryBudget { bytes: 250_000, disk: Arc::default() });
        driver.keep_within(room.clone());
        let body = |number: usize| (0..100_000).map(|at| (at * number) as u8).collect::<Vec<u8>>();
        (0..10).for_each(|number| worker.send_with(DRIVER, Topic::Stage, &number, body(number)).unwrap());
        assert_eq!(driver.inbox.held.load(Ordering::Relaxed), 300_000);
        assert!(room.disk.bytes_written() >= 700_000);
        for number in 0..10 {
            let (content, kept) = driver.receive_with::<usize>(1, Topic::Stage).unwrap();
            assert_eq!((content, &kept.read(7..99_000).unwrap()[..]), (number, &body(number)[7..99_000]));
        }
        assert_eq!(driver.inbox.held.load(Ordering::Relaxed), 0);
    }

    #[test]
    fn a_failure_ends_any_wait_and_names_its_worker() {
        let (driver, worker) = driver_and_worker();
        let waiting = std::thread::spawn(move || driver.receive::<()>(1, Topic::Reply).unwrap_err());
        worker.fail(&Error::failed("no room").at("sink out"));
        assert_eq!(waiting.join().unwrap().to_string(), "no room\n  --> sink out, on the worker http://one");
    }

    #[test]
    fn a_letter_that_is_damaged_or_astray_is_an_error() {
        for letter in [&b""[..], b"\xff\xff\xff\xff", b"{}\x02\0\0\0"] {
            let (driver, _) = driver_and_worker();
            driver.inbox.deliver(&letter.into());
            assert!(driver.receive::<()>(1, Topic::Reply).unwrap_err().message().contains("cannot be read"));
        }
        let (driver, worker) = driver_and_worker();
        worker.send(2, Topic::Reply, &()).unwrap();
        assert!(driver.receive::<()>(1, Topic::Reply).unwrap_err().message().contains("for site 2"));
    }
}
