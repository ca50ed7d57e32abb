//! The replication slot, which makes the server keep its log from the job's last checkpoint on.

use pgwire_replication::Lsn;
use tokio_postgres::Client;

use super::checks::DUPLICATE_CODES;
use super::position::START_AFRESH;
use crate::connector::postgres::catalog::quote_identifier;
use crate::connector::postgres::connection::{ReplicationConnection, ServerFailure, ServerResult};
use crate::{Error, Result};

const SLOT_QUERY: &str = "
    SELECT coalesce(plugin = 'pgoutput' AND database = current_database(), false), coalesce(wal_status = 'lost', false),
        confirmed_flush_lsn::text, active_pid, (SELECT application_name FROM pg_stat_activity WHERE pid = active_pid)
    FROM pg_replication_slots WHERE slot_name::text = $1";
/// The SQLSTATE of a server that has no free slot.
const LIMIT_EXCEEDED: &str = "53400";

/// A slot as the server has it.
pub struct SlotStatus {
    name: String,
    /// The slot can no longer send the transactions that committed before this.
    pub confirmed_lsn: u64,
    /// The process that is reading the slot, and its `application_name`.
    holder: Option<(i32, Option<String>)>,
}

/// Whether a slot outlives its connection.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum SlotLifetime {
    Permanent,
    Temporary,
}

/// Where a new slot begins.
pub struct CreatedSlot {
    pub lsn: u64,
    /// The name of a snapshot that sees exactly the transactions before `lsn`. It lasts until the connection's next command.
    pub snapshot: String,
}

pub fn drop_slot_help(slot: &str) -> String {
    format!("run SELECT pg_drop_replication_slot('{slot}')")
}

pub fn parse_lsn(text: Option<&String>) -> Result<u64> {
    let lsn = text.and_then(|text| Lsn::parse(text).ok());
    lsn.map(Lsn::as_u64).ok_or_else(|| Error::failed("PostgreSQL did not send a position in its log"))
}

impl SlotStatus {
    /// `None` if there is no such slot. Fails if there is one that cannot be used.
    pub async fn find(client: &Client, name: &str) -> ServerResult<Option<Self>> {
        let Some(row) = client.query_opt(SLOT_QUERY, &[&name]).await? else { return Ok(None) };
        if !row.try_get::<_, bool>(0)? {
            let message = format!("the replication slot {name} is not one of pgoutput in this database");
            return Err(Error::failed(message).help("choose another 'slot.name'").into());
        }
        if row.try_get::<_, bool>(1)? {
            let message = format!("PostgreSQL has removed the log that the replication slot {name} needs");
            let help = format!("raise max_slot_wal_keep_size, {}, and {START_AFRESH}", drop_slot_help(name));
            return Err(Error::failed(message).help(help).into());
        }
        // A slot has no position until its creation is complete.
        let confirmed: Option<String> = row.try_get(2)?;
        let confirmed_lsn = if confirmed.is_some() { parse_lsn(confirmed.as_ref())? } else { 0 };
        let application_name = row.try_get(4)?;
        let holder = row.try_get::<_, Option<i32>>(3)?.map(|process| (process, application_name));
        Ok(Some(Self { name: name.to_owned(), confirmed_lsn, holder }))
    }

    /// Finds the slot of a job that has read the log up to `lsn`, and checks that it can send all that follows.
    pub async fn find_for_resume(client: &Client, name: &str, lsn: u64) -> ServerResult<Self> {
        let problem = match Self::find(client, name).await? {
            Some(slot) if slot.confirmed_lsn <= lsn => return Ok(slot),
            Some(_) => "is ahead of this job, because something else has read it or it was created again",
            None => "no longer exists",
        };
        let message = format!("the replication slot {name} {problem}, so changes have been lost");
        Err(Error::failed(message).help(START_AFRESH).into())
    }

    /// Ends the connection that reads the slot, if it has this `application_name`.
    pub async fn evict(&self, client: &Client, application_name: &str) -> ServerResult<()> {
        if let Some((process, Some(name))) = &self.holder
            && name == application_name
        {
            client.execute("SELECT pg_terminate_backend($1)", &[process]).await?;
        }
        Ok(())
    }

    /// Fails, for the time being, if the slot is being read.
    pub fn check_is_free(&self) -> ServerResult<()> {
        let Some((process, _)) = self.holder else { return Ok(()) };
        let error =
            Error::failed(format!("the replication slot {} is in use by the process {process}", self.name));
        Err(ServerFailure::transient(error.help("give each table of each job its own 'slot.name'")))
    }
}

/// Creates a slot. The server first waits for the transactions that are open.
pub async fn create_slot(
    connection: &mut ReplicationConnection,
    name: &str,
    lifetime: SlotLifetime,
) -> ServerResult<CreatedSlot> {
    let temporary = if lifetime == SlotLifetime::Temporary { "TEMPORARY" } else { "" };
    let command = format!(
        "CREATE_REPLICATION_SLOT {} {temporary} LOGICAL pgoutput EXPORT_SNAPSHOT",
        quote_identifier(name)
    );
    match connection.run(&command).await {
        Ok(row) => {
            Ok(CreatedSlot { lsn: parse_lsn(row.get(1))?, snapshot: row.get(2).cloned().unwrap_or_default() })
        }
        Err(failure) if DUPLICATE_CODES.iter().any(|code| failure.has_code(code)) => {
            Err(ServerFailure::transient(failure.error))
        }
        Err(failure) if failure.has_code(LIMIT_EXCEEDED) => {
            Err(failure
                .help_if_refused("raise max_replication_slots, or drop a slot that is no longer wanted"))
        }
        Err(failure) => Err(failure),
    }
}
