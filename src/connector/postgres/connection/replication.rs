//! A connection in PostgreSQL's replication mode, which `tokio-postgres` lacks.

use std::time::{SystemTime, UNIX_EPOCH};

use bytes::Bytes;
use pgwire_replication::Lsn;
use pgwire_replication::protocol::framing::{
    MessageReader, write_copy_data, write_password_message, write_query, write_startup_message,
};
use pgwire_replication::protocol::messages::auth;
use pgwire_replication::protocol::{
    BackendMessage, ErrorFields, ReplicationCopyData, encode_standby_status_update, parse_auth_request,
    parse_copy_data, unix_to_pg_timestamp,
};
use postgres_protocol::authentication::md5_hash;
use postgres_protocol::authentication::sasl::{ChannelBinding, SCRAM_SHA_256, ScramSha256};
use tokio::io::{AsyncWriteExt, ReadHalf, WriteHalf};

use super::endpoint::{Endpoint, SESSION_SETTINGS, ServerSocket};
use super::failure::{ServerFailure, ServerResult};
use crate::Error;

/// Version 3.0 of the protocol.
const PROTOCOL_VERSION: i32 = 3 << 16;
const TERMINATE_MESSAGE: [u8; 5] = [b'X', 0, 0, 0, 4];

/// The tags of the server's messages.
const AUTHENTICATION: u8 = b'R';
const COMMAND_COMPLETE: u8 = b'C';
const COPY_DONE: u8 = b'c';
const DATA_ROW: u8 = b'D';

/// The connection holds an exported snapshot for as long as the table is read. The server drops a reader that has been
/// silent for `wal_sender_timeout`, which frees its slot.
const REPLICATION_SETTINGS: &str =
    "SET idle_in_transaction_session_timeout = 0; SET wal_sender_timeout = '60s'";

/// The two directions of a replication connection, which are used at the same time once it streams.
pub struct ReplicationConnection {
    pub receiver: ReplicationReceiver,
    pub sender: ReplicationSender,
}

pub struct ReplicationReceiver {
    socket: ReadHalf<Box<dyn ServerSocket>>,
    messages: MessageReader,
}

pub struct ReplicationSender(WriteHalf<Box<dyn ServerSocket>>);

impl ReplicationConnection {
    pub async fn open(endpoint: &Endpoint) -> ServerResult<Self> {
        let mut connection = endpoint.open(|socket| Self::log_in(socket, endpoint)).await?;
        connection.run(SESSION_SETTINGS).await?;
        connection.run(REPLICATION_SETTINGS).await?;
        Ok(connection)
    }

    async fn log_in(socket: Box<dyn ServerSocket>, endpoint: &Endpoint) -> ServerResult<Self> {
        let (read_half, write_half) = tokio::io::split(socket);
        let receiver = ReplicationReceiver { socket: read_half, messages: MessageReader::new() };
        let mut connection = Self { receiver, sender: ReplicationSender(write_half) };
        let parameters = [
            ("user", endpoint.user.as_str()),
            ("database", endpoint.database.as_str()),
            ("application_name", endpoint.application_name.as_str()),
            ("replication", "database"),
            ("client_encoding", "UTF8"),
        ];
        write_startup_message(&mut connection.sender.0, PROTOCOL_VERSION, &parameters).await?;
        loop {
            let message = connection.receiver.next_message().await?;
            if message.is_ready_for_query() {
                return Ok(connection);
            }
            if message.tag == AUTHENTICATION {
                connection.authenticate(&message.payload, endpoint).await?;
            }
        }
    }

    async fn authenticate(&mut self, request: &[u8], endpoint: &Endpoint) -> ServerResult<()> {
        let password = endpoint.password.as_deref().unwrap_or_default();
        let (method, salt) = parse_auth_request(request)?;
        let answer = match (method, <[u8; 4]>::try_from(salt)) {
            (auth::OK, _) => return Ok(()),
            (auth::SASL, _) => return self.authenticate_by_scram(password).await,
            (auth::CLEARTEXT_PASSWORD, _) => password.to_owned(),
            (auth::MD5_PASSWORD, Ok(salt)) => md5_hash(endpoint.user.as_bytes(), password.as_bytes(), salt),
            _ => return Err(Error::unsupported("logging in to PostgreSQL by GSSAPI, SSPI or OAuth").into()),
        };
        Ok(write_password_message(&mut self.sender.0, format!("{answer}\0").as_bytes()).await?)
    }

    async fn authenticate_by_scram(&mut self, password: &str) -> ServerResult<()> {
        let refused = |error| Error::failed(format!("the server failed the password exchange: {error}"));
        let mut scram = ScramSha256::new(password.as_bytes(), ChannelBinding::unsupported());
        let length = (scram.message().len() as i32).to_be_bytes();
        let first = [SCRAM_SHA_256.as_bytes(), &[0], &length, scram.message()].concat();
        write_password_message(&mut self.sender.0, &first).await?;

        let challenge = self.receiver.next_message().await?;
        scram.update(parse_auth_request(&challenge.payload)?.1).map_err(refused)?;
        write_password_message(&mut self.sender.0, scram.message()).await?;

        let proof = self.receiver.next_message().await?;
        Ok(scram.finish(parse_auth_request(&proof.payload)?.1).map_err(refused)?)
    }

    /// Runs a command, and returns the values of its last row as text. A null is empty.
    pub async fn run(&mut self, command: &str) -> ServerResult<Vec<String>> {
        write_query(&mut self.sender.0, command).await?;
        let mut values = Vec::new();
        loop {
            let message = self.receiver.next_message().await?;
            if message.is_ready_for_query() {
                return Ok(values);
            }
            if message.tag == DATA_ROW {
                values = text_values(&message.payload);
            }
        }
    }

    /// Runs a `START_REPLICATION` command. The connection then takes no other.
    pub async fn start_streaming(&mut self, command: &str) -> ServerResult<()> {
        write_query(&mut self.sender.0, command).await?;
        while !self.receiver.next_message().await?.is_copy_both_response() {}
        Ok(())
    }

    /// Says goodbye, and waits until the server has read all that was sent and has released the slot.
    pub async fn close(mut self) -> ServerResult<()> {
        self.sender.0.write_all(&TERMINATE_MESSAGE).await?;
        self.sender.0.flush().await?;
        while self.receiver.next_message().await.is_ok() {}
        Ok(())
    }
}

impl ReplicationReceiver {
    async fn next_message(&mut self) -> ServerResult<BackendMessage> {
        let message = self.messages.read(&mut self.socket).await?;
        if !message.is_error() {
            return Ok(message);
        }
        let ErrorFields { code, message, detail, hint, .. } = ErrorFields::parse(&message.payload);
        let code = code.unwrap_or_default();
        Err(ServerFailure::reported(&code, &message.unwrap_or_default(), detail.as_deref(), hint.as_deref()))
    }

    /// The next message of the stream. Nothing is lost if the future is dropped.
    pub async fn next_streamed(&mut self) -> ServerResult<ReplicationCopyData> {
        loop {
            let message = self.next_message().await?;
            if message.is_copy_data() {
                return Ok(parse_copy_data(message.payload)?);
            }
            if matches!(message.tag, COPY_DONE | COMMAND_COMPLETE) {
                return Err(ServerFailure::transient(Error::failed(
                    "the server ended the replication stream",
                )));
            }
        }
    }
}

impl ReplicationSender {
    /// Lets the slot advance to `lsn`, and asks the server how far it has decoded. Zero leaves the slot where it is.
    pub async fn acknowledge(&mut self, lsn: u64) -> ServerResult<()> {
        let now = SystemTime::now().duration_since(UNIX_EPOCH).unwrap_or_default();
        let wants_reply = true;
        let update =
            encode_standby_status_update(Lsn(lsn), unix_to_pg_timestamp(now.as_micros() as i64), wants_reply);
        Ok(write_copy_data(&mut self.0, &update).await?)
    }
}

/// The values of a `DataRow` message: after their number, each has its length and its bytes.
fn text_values(payload: &Bytes) -> Vec<String> {
    let mut rest = payload.get(2..).unwrap_or_default();
    let mut values = Vec::new();
    while let Some((length, tail)) = rest.split_first_chunk()
        && let Some((value, tail)) = tail.split_at_checked(i32::from_be_bytes(*length).max(0) as usize)
    {
        values.push(String::from_utf8_lossy(value).into_owned());
        rest = tail;
    }
    values
}
