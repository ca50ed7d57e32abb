//! The background work of a `postgres-cdc` table: it takes the snapshot, follows the log, and connects again after any
//! failure that may pass.
//!
//! A snapshot cannot be resumed, because it ends with its connection. One that was cut short is taken again from its
//! start, under the next number, and the step that applies the changes emits only the difference.

use std::convert::Infallible;
use std::sync::Arc;
use std::time::{Duration, Instant};

use pgwire_replication::Lsn;
use tokio::sync::watch;
use tokio_postgres::Client;

use super::checks::{check_publication, check_table, check_wal_level, prepare_publication};
use super::event::{CdcDecoders, CdcEvent, CdcPiece, CdcReadSpec};
use super::options::CdcStartup;
use super::position::{CdcPosition, START_AFRESH, TableDefinitionRecord, WalPosition};
use super::slot::{CreatedSlot, SlotLifetime, SlotStatus, create_slot, parse_lsn};
use super::stream::{ChangeAssembler, PGOUTPUT_VERSION};
use crate::connector::ChangeKind;
use crate::connector::postgres::catalog::{CatalogTable, RelationKind, quote_identifier, select_expression};
use crate::connector::postgres::connection::{
    Backoff, Endpoint, ReplicationConnection, ReplicationSender, RetryPolicy, ServerFailure, ServerResult,
    connect,
};
use crate::connector::postgres::copy_out::CopyOut;
use crate::connector::postgres::fetcher::FetchSender;
use crate::connector::postgres::value::RawRows;
use crate::{Error, Result};

/// How often the server is told the acknowledged position, and asked for its own.
const STATUS_INTERVAL: Duration = Duration::from_millis(200);
/// How often the catalog is checked for what the log does not show, such as a dropped table.
const CATALOG_CHECK_INTERVAL: Duration = Duration::from_secs(2);

/// A policy on the table would hide rows from the snapshot that the log shows, so it is made an error.
const BEGIN_SNAPSHOT: &str = "BEGIN READ ONLY ISOLATION LEVEL REPEATABLE READ; \
    SET LOCAL row_security = off; SET LOCAL statement_timeout = 0";
/// Whether the table has been truncated or rewritten since the snapshot, which would then see it empty.
const WAS_REWRITTEN_QUERY: &str = "SELECT EXISTS (SELECT FROM pg_class WHERE relfilenode <> pg_relation_filenode(oid) \
    AND (oid = $1 OR oid IN (SELECT relid::oid FROM pg_partition_tree($1::oid))))";

pub struct CdcFetch {
    spec: Arc<CdcReadSpec>,
    /// Its `application_name` is the same in every attempt of the job.
    endpoint: Endpoint,
    /// A job that has begun a snapshot completes it, even if its options have changed since.
    startup: CdcStartup,
    /// A job without checkpoints has a temporary slot, which leaves nothing behind.
    slot_lifetime: SlotLifetime,
    /// The place after the pieces that have been sent.
    position: Option<WalPosition>,
    table: Option<TableDefinitionRecord>,
    /// The LSN to which the slot may advance.
    acknowledged: watch::Receiver<u64>,
    /// Whether this attempt has begun a snapshot or a stream.
    has_started: bool,
    backoff: Backoff,
}

impl CdcFetch {
    pub fn new(
        spec: Arc<CdcReadSpec>,
        position: &CdcPosition,
        has_checkpoints: bool,
        acknowledged: watch::Receiver<u64>,
    ) -> Self {
        let mut endpoint = spec.options.endpoint.clone();
        endpoint.application_name = format!("sakia cdc {}", position.reader_id);
        let is_temporary = !has_checkpoints && spec.options.startup != CdcStartup::CommittedOffset;
        let startup = if position.snapshots > 0 { CdcStartup::Initial } else { spec.options.startup };
        Self {
            spec,
            endpoint,
            startup,
            slot_lifetime: if is_temporary { SlotLifetime::Temporary } else { SlotLifetime::Permanent },
            position: position.log,
            table: position.table.clone(),
            acknowledged,
            has_started: false,
            backoff: Backoff::default(),
        }
    }

    /// Runs until the reader is gone, or something fails for good.
    pub async fn run(mut self, sender: FetchSender<CdcEvent>) -> Result<()> {
        while let Err(failure) = self.connect_and_follow(&sender).await {
            let policy = if self.has_started { RetryPolicy::FOREVER } else { self.spec.options.start_retry };
            let delay = self.backoff.delay_after(failure, policy, &self.endpoint)?;
            sender.send(CdcEvent::Disconnected, 0).await?;
            tokio::time::sleep(delay).await;
            if self.slot_lifetime == SlotLifetime::Temporary {
                self.forget_position()?;
            }
        }
        Ok(())
    }

    /// A temporary slot has gone with its connection. Only a new snapshot can make up for the changes since.
    fn forget_position(&mut self) -> Result<()> {
        if self.position.take().is_some() && self.startup != CdcStartup::Initial {
            let message =
                format!("the connection to {} broke, and the changes since are lost", self.endpoint);
            return Err(Error::failed(message).help("add --checkpoint, with which the server keeps them"));
        }
        Ok(())
    }

    async fn connect_and_follow(&mut self, sender: &FetchSender<CdcEvent>) -> ServerResult<()> {
        let spec = self.spec.clone();
        let client = connect(&self.endpoint).await?;
        check_wal_level(&client).await?;
        let table = CatalogTable::describe(&client, &spec.options.table).await?;
        if let Some(record) = &self.table {
            record.check_unchanged(&table)?;
        }
        let decoders = Arc::new(check_table(&client, &table, &spec).await?);
        let record = TableDefinitionRecord::new(&table, &decoders.snapshot)?;
        self.table = Some(record.clone());
        sender.send(CdcEvent::Described { decoders: decoders.clone(), table: record.clone() }, 0).await?;

        let replication = ReplicationConnection::open(&self.endpoint).await?;
        let slot = match self.slot_lifetime {
            SlotLifetime::Permanent => spec.options.slot.clone(),
            SlotLifetime::Temporary => temporary_slot_name(),
        };
        let mut session = CdcSession { client, replication, table, slot };
        let position = match self.position {
            Some(position) => {
                self.take_slot_over(&session, position).await?;
                position
            }
            None => self.find_start(&mut session, &decoders, sender).await?,
        };
        self.follow_log(session, &record, position, sender).await
    }

    /// Checks that the slot can go on from `position`, and frees it from an earlier attempt that is still connected.
    async fn take_slot_over(&self, session: &CdcSession, position: WalPosition) -> ServerResult<()> {
        let slot = SlotStatus::find_for_resume(&session.client, &session.slot, position.lsn).await?;
        check_publication(&session.client, &session.table, &self.spec.options).await?;
        // An attempt that has had the slot does not take it back, because its holder is then a later attempt.
        if !self.has_started {
            slot.evict(&session.client, &self.endpoint.application_name).await?;
        }
        slot.check_is_free()
    }

    /// Creates the slot if it is missing, sends the snapshot if one is wanted, and returns where the stream begins.
    async fn find_start(
        &mut self,
        session: &mut CdcSession,
        decoders: &CdcDecoders,
        sender: &FetchSender<CdcEvent>,
    ) -> ServerResult<WalPosition> {
        let existing = SlotStatus::find(&session.client, &session.slot).await?;
        if let Some(slot) = &existing {
            slot.evict(&session.client, &self.endpoint.application_name).await?;
            slot.check_is_free()?;
        }
        // A table that is published only now would lack its changes since the slot's position.
        if self.startup != CdcStartup::CommittedOffset {
            prepare_publication(&session.client, &session.table, &self.spec.options).await?;
        }

        let mut rows = RawRows::default();
        let lsn = match (self.startup, existing) {
            (CdcStartup::CommittedOffset, Some(slot)) => {
                check_publication(&session.client, &session.table, &self.spec.options).await?;
                slot.confirmed_lsn
            }
            (CdcStartup::CommittedOffset, None) => {
                let error =
                    Error::failed(format!("there is no replication slot {} to go on from", session.slot));
                return Err(error.help("choose the 'scan.startup.mode' initial or latest-offset").into());
            }
            (CdcStartup::LatestOffset, Some(_)) => session.position_after_open_transactions().await?,
            (CdcStartup::LatestOffset, None) => {
                create_slot(&mut session.replication, &session.slot, self.slot_lifetime).await?.lsn
            }
            (CdcStartup::Initial | CdcStartup::Snapshot, existing) => {
                let lsn = session.begin_snapshot(existing.is_none().then_some(self.slot_lifetime)).await?;
                self.has_started = true;
                session.send_snapshot(decoders, sender).await?;
                self.spec.push_table_change(ChangeKind::SnapshotEnd, 0, &mut rows);
                lsn
            }
        };
        let position = WalPosition::between_transactions(lsn);
        sender.send(CdcEvent::Rows(CdcPiece::Changes { rows, position }), 0).await?;
        self.position = Some(position);
        Ok(position)
    }

    /// Streams the changes after `start`. Returns once the reader is gone.
    async fn follow_log(
        &mut self,
        mut session: CdcSession,
        record: &TableDefinitionRecord,
        start: WalPosition,
        sender: &FetchSender<CdcEvent>,
    ) -> ServerResult<()> {
        let end_of_log = session.end_of_log().await?;
        // The server would wait for its log to reach the start, and skip the changes on the way.
        if end_of_log < start.lsn {
            let message = format!(
                "the log of {} ends before this job's position, so the server was set back",
                self.endpoint
            );
            return Err(Error::failed(message).help(START_AFRESH).into());
        }
        session.start_streaming(start, &self.spec.options.publication).await?;
        self.has_started = true;
        self.backoff = Backoff::default();
        tracing::info!(table = %session.table.name, slot = session.slot, lsn = %Lsn(start.lsn), "following the log");
        sender.send(CdcEvent::Streaming { end_of_log }, 0).await?;

        let CdcSession { client, mut replication, .. } = session;
        let mut assembler = ChangeAssembler::new(&self.spec, record, start);
        let forward_changes = async {
            loop {
                let Some(piece) = assembler.push(replication.receiver.next_streamed().await?)? else {
                    continue;
                };
                let CdcPiece::Changes { position, .. } = piece else { continue };
                let bytes = piece.rows().byte_count();
                sender.send(CdcEvent::Rows(piece), bytes).await?;
                self.position = Some(position);
            }
        };
        let Err(failure): ServerResult<Infallible> = tokio::select! {
            result = forward_changes => result,
            result = send_statuses(&mut replication.sender, &self.acknowledged) => result,
            result = watch_catalog(&client, &self.spec, record) => result,
            () = sender.closed() => Err(Error::failed("the job has stopped").into()),
        };
        if !sender.is_closed() {
            return Err(failure);
        }
        let last_acknowledged = *self.acknowledged.borrow();
        replication.sender.acknowledge(last_acknowledged).await?;
        replication.close().await
    }
}

/// The two connections of one try, and what they work on.
struct CdcSession {
    client: Client,
    replication: ReplicationConnection,
    table: CatalogTable,
    slot: String,
}

impl CdcSession {
    async fn end_of_log(&mut self) -> ServerResult<u64> {
        Ok(parse_lsn(self.replication.run("IDENTIFY_SYSTEM").await?.get(2))?)
    }

    /// The LSN at which a new slot would begin. No transaction that commits later is older than the publication.
    async fn position_after_open_transactions(&mut self) -> ServerResult<u64> {
        let slot = temporary_slot_name();
        let created = create_slot(&mut self.replication, &slot, SlotLifetime::Temporary).await?;
        self.replication.run(&format!("DROP_REPLICATION_SLOT {slot}")).await?;
        Ok(created.lsn)
    }

    /// Begins a transaction that sees the table as of the returned LSN. Only a new slot gives such a snapshot, so if the
    /// job's slot is not to be created with the lifetime `new_slot`, a temporary one is.
    async fn begin_snapshot(&mut self, new_slot: Option<SlotLifetime>) -> ServerResult<u64> {
        let slot = if new_slot.is_some() { self.slot.clone() } else { temporary_slot_name() };
        let lifetime = new_slot.unwrap_or(SlotLifetime::Temporary);
        let CreatedSlot { lsn, snapshot } = create_slot(&mut self.replication, &slot, lifetime).await?;
        let import = format!("{BEGIN_SNAPSHOT}; SET TRANSACTION SNAPSHOT {}", quote_literal(&snapshot));
        self.client.batch_execute(&import).await?;
        if new_slot.is_none() {
            self.replication.run(&format!("DROP_REPLICATION_SLOT {slot}")).await?;
        }
        // Reading from the table locks it and its partitions against being rewritten from here on.
        self.client.batch_execute(&format!("SELECT FROM {} LIMIT 0", self.snapshot_source())).await?;
        if self.client.query_one(WAS_REWRITTEN_QUERY, &[&self.table.oid]).await?.try_get(0)? {
            return Err(ServerFailure::transient(Error::failed(
                "the table was rewritten as its snapshot began",
            )));
        }
        Ok(lsn)
    }

    /// The log does not show the changes of tables that inherit from this one, so their rows are left out.
    fn snapshot_source(&self) -> String {
        let only = if self.table.kind == RelationKind::PartitionedTable { "" } else { "ONLY " };
        format!("{only}{} t", self.table.name.quoted())
    }

    async fn send_snapshot(
        &self,
        decoders: &CdcDecoders,
        sender: &FetchSender<CdcEvent>,
    ) -> ServerResult<()> {
        tracing::info!(table = %self.table.name, "taking a snapshot");
        sender.send(CdcEvent::SnapshotBegun, 0).await?;
        let selected: Vec<String> = decoders.snapshot.iter().map(select_expression).collect();
        let query = format!("SELECT {} FROM {}", selected.join(", "), self.snapshot_source());
        let mut copy = CopyOut::start(&self.client, &query).await?;
        while let Some(rows) = copy.next_block().await? {
            let bytes = rows.byte_count();
            sender.send(CdcEvent::Rows(CdcPiece::Snapshot(rows)), bytes).await?;
        }
        Ok(self.client.batch_execute("COMMIT").await?)
    }

    async fn start_streaming(&mut self, start: WalPosition, publication: &str) -> ServerResult<()> {
        let command = format!(
            "START_REPLICATION SLOT {} LOGICAL {} (proto_version '{PGOUTPUT_VERSION}', publication_names {})",
            quote_identifier(&self.slot),
            Lsn(start.lsn),
            quote_literal(&quote_identifier(publication))
        );
        self.replication.start_streaming(&command).await?;
        // A slot that is ahead starts later without a word. Now that this connection holds it, nobody else can move it.
        SlotStatus::find_for_resume(&self.client, &self.slot, start.lsn).await?;
        Ok(())
    }
}

/// For a name in a command that takes no parameters.
fn quote_literal(text: &str) -> String {
    format!("'{}'", text.replace('\'', "''"))
}

fn temporary_slot_name() -> String {
    format!("sakia_temporary_{:016x}", rand::random::<u64>())
}

/// Keeps the connection alive, also while the job takes no rows, and lets the slot advance.
async fn send_statuses(
    sender: &mut ReplicationSender,
    acknowledged: &watch::Receiver<u64>,
) -> ServerResult<Infallible> {
    loop {
        let lsn = *acknowledged.borrow();
        sender.acknowledge(lsn).await?;
        tokio::time::sleep(STATUS_INTERVAL).await;
    }
}

/// Fails when the table or its publication changes, and when the server stops.
///
/// A server that stops closes ordinary connections at once, but waits for its replication streams to be acknowledged.
/// That takes a checkpoint, which may itself be waiting for the server. So the stream is given up with this connection.
async fn watch_catalog(
    client: &Client,
    spec: &CdcReadSpec,
    record: &TableDefinitionRecord,
) -> ServerResult<Infallible> {
    let mut last_check = Instant::now();
    loop {
        tokio::time::sleep(STATUS_INTERVAL).await;
        if client.is_closed() || last_check.elapsed() >= CATALOG_CHECK_INTERVAL {
            let table = CatalogTable::describe(client, &spec.options.table).await?;
            record.check_unchanged(&table)?;
            check_publication(client, &table, &spec.options).await?;
            last_check = Instant::now();
        }
    }
}
