//! One process's endpoint in the network of a job: typed, blocking sends and receives.

use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};

use serde::Serialize;
use serde::de::DeserializeOwned;

use super::inbox::{Inbox, MessageBody};
use super::message::{Channel, DRIVER, ProcessId, encode_message, unreadable_message_error};
use crate::error::RemoteError;
use crate::state::MemoryBudget;
use crate::{Error, Result};

/// Carries encoded messages to the inboxes of other processes.
pub trait Transport: Send + Sync {
    /// This may block under backpressure, while earlier messages are still on their way.
    fn send(&self, to: ProcessId, message: Vec<u8>) -> Result<()>;

    /// On the driver, ends the job on every worker, and gives them a moment to close their files.
    fn close(&self) {}
}

/// A process's connections to the other processes of its job. Clones share them.
///
/// The default is the network of a driver without workers, in which there is nobody to send to or to wait for.
#[derive(Clone, Default)]
pub struct Network {
    inbox: Arc<Inbox>,
    transport: Option<Arc<dyn Transport>>,
    sent_bytes: Arc<AtomicU64>,
}

impl Network {
    pub fn new(inbox: Arc<Inbox>, transport: Arc<dyn Transport>) -> Self {
        Self { inbox, transport: Some(transport), sent_bytes: Arc::default() }
    }

    /// The id of this process.
    pub fn process(&self) -> ProcessId {
        self.inbox.process
    }

    /// The URLs of the job's workers, in the order of their ids.
    pub fn worker_urls(&self) -> &[String] {
        &self.inbox.worker_urls
    }

    /// The number of workers, plus one for the driver.
    pub fn process_count(&self) -> usize {
        self.worker_urls().len() + 1
    }

    /// Every process of the job except this one.
    pub fn other_processes(&self) -> impl Iterator<Item = ProcessId> + use<> {
        let local = self.process();
        (0..self.process_count()).filter(move |process| *process != local)
    }

    /// Limits the inbox's memory. The body of a message that arrives while the inbox is over `budget` goes to disk.
    pub fn set_inbox_budget(&self, budget: MemoryBudget) {
        self.inbox.set_memory_budget(budget);
    }

    pub fn send(&self, to: ProcessId, channel: Channel, content: &impl Serialize) -> Result<()> {
        self.send_with_body(to, channel, content, Vec::new())
    }

    /// Sends `content` as JSON, and with it `body`: raw bytes, such as rows in Arrow IPC.
    pub fn send_with_body(
        &self,
        to: ProcessId,
        channel: Channel,
        content: &impl Serialize,
        body: Vec<u8>,
    ) -> Result<()> {
        let transport =
            self.transport.as_ref().ok_or_else(|| Error::internal("a message has no receiver"))?;
        let message = encode_message(self.process(), to, channel, content, body)?;
        self.sent_bytes.fetch_add(message.len() as u64, Ordering::Relaxed);
        // The error that closed the inbox says more than that of a transport which has ended since.
        transport.send(to, message).map_err(|error| self.inbox.close_cause().unwrap_or(error))
    }

    /// Sends the same message to every other process.
    pub fn broadcast(&self, channel: Channel, content: &impl Serialize) -> Result<()> {
        for process in self.other_processes() {
            self.send(process, channel, content)?;
        }
        Ok(())
    }

    /// Waits for the next message from a process on a channel, and returns its content.
    pub fn receive<T: DeserializeOwned>(&self, from: ProcessId, channel: Channel) -> Result<T> {
        let (content, _) = self.receive_with_body(from, channel)?;
        Ok(content)
    }

    pub fn receive_with_body<T: DeserializeOwned>(
        &self,
        from: ProcessId,
        channel: Channel,
    ) -> Result<(T, MessageBody)> {
        let message = self.inbox.wait_for_message(from, channel)?;
        let content = serde_json::from_slice(&message.content).map_err(unreadable_message_error)?;
        Ok((content, message.body))
    }

    /// On the driver, waits for one message from each worker, and returns them in the order of the workers.
    pub fn receive_from_workers<T: DeserializeOwned>(&self, channel: Channel) -> Result<Vec<T>> {
        self.other_processes().map(|worker| self.receive(worker, channel)).collect()
    }

    /// Ends this process's waits with `error`, and has the driver end the job with it.
    pub fn fail(&self, error: &Error) {
        if self.process() != DRIVER {
            // If this does not reach the driver, it has lost the worker, and will find that out by itself.
            self.send(DRIVER, Channel::Failure, &RemoteError::new(error)).ok();
        }
        self.inbox.close(error.clone());
    }

    /// Ends this process's waits, and closes the transport.
    pub fn close(&self) {
        self.inbox.close(Error::connection_lost("the job has ended"));
        if let Some(transport) = &self.transport {
            transport.close();
        }
    }

    /// The size of the messages that this process has sent since the last call.
    pub fn take_sent_bytes(&self) -> u64 {
        self.sent_bytes.swap(0, Ordering::Relaxed)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const WORKER: ProcessId = 1;

    /// Delivers every message straight to one inbox.
    struct DirectTransport(Arc<Inbox>);

    impl Transport for DirectTransport {
        fn send(&self, _: ProcessId, message: Vec<u8>) -> Result<()> {
            self.0.deliver(&message.into());
            Ok(())
        }
    }

    fn driver_and_worker() -> (Network, Network) {
        let driver_inbox = Inbox::new(DRIVER, vec!["http://one".into()]);
        let worker_inbox = Inbox::new(WORKER, vec!["http://one".into()]);
        let driver = Network::new(driver_inbox.clone(), Arc::new(DirectTransport(worker_inbox.clone())));
        let worker = Network::new(worker_inbox, Arc::new(DirectTransport(driver_inbox)));
        (driver, worker)
    }

    fn receive_error(driver: &Network) -> Error {
        driver.receive::<()>(WORKER, Channel::Reply).unwrap_err()
    }

    #[test]
    fn bodies_over_the_budget_wait_on_disk() {
        let (driver, worker) = driver_and_worker();
        let budget = MemoryBudget { bytes: 250_000, disk: Arc::default() };
        driver.set_inbox_budget(budget.clone());
        let body = |number: usize| (0..100_000).map(|index| (index * number) as u8).collect::<Vec<u8>>();
        for number in 0..10 {
            worker.send_with_body(DRIVER, Channel::Shuffle, &number, body(number)).unwrap();
        }
        assert_eq!(driver.inbox.body_bytes_in_memory(), 300_000);
        assert!(budget.disk.bytes_written() >= 700_000);

        for number in 0..10 {
            let (content, received) = driver.receive_with_body::<usize>(WORKER, Channel::Shuffle).unwrap();
            assert_eq!(content, number);
            assert_eq!(received.read(7..99_000).unwrap()[..], body(number)[7..99_000]);
        }
        assert_eq!(driver.inbox.body_bytes_in_memory(), 0);
    }

    #[test]
    fn a_failure_ends_any_wait_and_names_its_worker() {
        let (driver, worker) = driver_and_worker();
        let waiting = std::thread::spawn(move || receive_error(&driver));
        worker.fail(&Error::failed("no room").at("sink out"));
        assert_eq!(waiting.join().unwrap().to_string(), "no room\n  --> sink out, on the worker http://one");
    }

    #[test]
    fn a_damaged_or_misrouted_message_is_an_error() {
        for message in [&b""[..], b"\xff\xff\xff\xff", b"{}\x02\0\0\0"] {
            let (driver, _) = driver_and_worker();
            driver.inbox.deliver(&message.into());
            assert!(receive_error(&driver).message().contains("cannot be read"));
        }
        let (driver, worker) = driver_and_worker();
        worker.send(2, Channel::Reply, &()).unwrap();
        assert!(receive_error(&driver).message().contains("for process 2"));
    }
}
