//! Checks that the server, the table and its publication are set up so that the log tells every change.

use tokio_postgres::Client;

use super::event::{CdcDecoders, CdcReadSpec};
use super::options::CdcOptions;
use super::position::START_AFRESH;
use crate::connector::postgres::catalog::{
    CatalogKey, CatalogTable, RelationKind, ReplicaIdentity, quote_identifier,
};
use crate::connector::postgres::connection::{ServerFailure, ServerResult};
use crate::connector::postgres::value::{ColumnDecoder, ValueEncoding};
use crate::{Error, Result};

/// The row filter is read through JSON, because servers before version 15 have no such column.
const PUBLICATION_QUERY: &str = "
    SELECT pubinsert AND pubupdate AND pubdelete AND pubtruncate, t.tablename IS NOT NULL,
        to_jsonb(t) ->> 'rowfilter' IS NOT NULL
    FROM pg_publication p LEFT JOIN pg_publication_tables t
        ON t.pubname = p.pubname AND t.schemaname::text = $2 AND t.tablename::text = $3
    WHERE p.pubname::text = $1";

/// The SQLSTATE codes of creating what another session has just created.
pub const DUPLICATE_CODES: [&str; 2] = ["42710", "23505"];

pub async fn check_wal_level(client: &Client) -> ServerResult<()> {
    let level: String = client.query_one("SELECT current_setting('wal_level')", &[]).await?.try_get(0)?;
    if level != "logical" {
        let error =
            Error::failed(format!("PostgreSQL's wal_level is {level}, and postgres-cdc needs logical"));
        return Err(error.help("run ALTER SYSTEM SET wal_level = logical, and restart the server").into());
    }
    Ok(())
}

/// The key whose old values the log holds. With `REPLICA IDENTITY FULL` it holds those of any key.
pub fn logged_key(table: &CatalogTable) -> Option<&CatalogKey> {
    match table.replica_identity {
        ReplicaIdentity::PrimaryKey | ReplicaIdentity::WholeRow => table.primary_key(),
        ReplicaIdentity::Index => table.keys.iter().find(|key| key.is_replica_identity),
        ReplicaIdentity::Nothing => None,
    }
}

/// Fails unless the table's changes can be applied by the declared key. Returns the decoders of its columns.
pub async fn check_table(
    client: &Client,
    table: &CatalogTable,
    spec: &CdcReadSpec,
) -> ServerResult<CdcDecoders> {
    if table.kind == RelationKind::Other {
        let error = Error::failed(format!("{} is no table, so its changes are not logged", table.name));
        return Err(error.help("follow the tables below it, or read it once with the jdbc connector").into());
    }
    check_key(table, spec)?;
    let query = "SELECT oid::regclass::text FROM pg_partition_tree($1::oid) JOIN pg_class ON oid = relid \
        WHERE isleaf AND relreplident <> (SELECT relreplident FROM pg_class WHERE oid = $1) LIMIT 1";
    if let Some(row) = client.query_opt(query, &[&table.oid]).await? {
        let partition: &str = row.try_get(0)?;
        let error = Error::failed(format!(
            "the partition {partition} has another replica identity than {}",
            table.name
        ));
        return Err(error.help("give the table and all its partitions the same REPLICA IDENTITY").into());
    }

    let mut snapshot = Vec::new();
    for column in &spec.fields {
        let mut decoder = table.decoder(spec.declared.schema.field(*column), &spec.declared.zone)?;
        if table.column(&decoder.name)?.is_generated {
            let error = Error::failed(format!(
                "the column {} is generated, so its changes are not sent",
                decoder.name
            ));
            return Err(error.help("declare it as a computed column, or leave it out").into());
        }
        decoder.refuses_rounding = spec.layout.is_key_unique && spec.layout.key.contains(column);
        snapshot.push(decoder);
    }
    let as_text =
        |decoder: &ColumnDecoder| ColumnDecoder { encoding: ValueEncoding::Text, ..decoder.clone() };
    Ok(CdcDecoders { changes: snapshot.iter().map(as_text).collect(), snapshot })
}

fn check_key(table: &CatalogTable, spec: &CdcReadSpec) -> Result<()> {
    let mut declared = Vec::new();
    for name in &spec.declared.primary_key {
        declared.push(&table.column(name)?.name);
    }
    let logs_whole_rows = table.replica_identity == ReplicaIdentity::WholeRow;
    let is_unique = table.keys.iter().any(|key| key.columns.iter().all(|name| declared.contains(&name)));
    let is_logged =
        logged_key(table).is_some_and(|key| declared.iter().all(|name| key.columns.contains(name)));
    if (declared.is_empty() || is_unique) && (logs_whole_rows || (is_unique && is_logged)) {
        return Ok(());
    }
    let problem = match (declared.is_empty(), is_unique) {
        (true, _) => "the table declares no PRIMARY KEY, and the log does not hold the old rows",
        (false, false) => "the declared PRIMARY KEY is no unique key of non-null columns",
        (false, true) => "the log does not hold the old values of the declared PRIMARY KEY",
    };
    let without_key =
        format!("declare none and run ALTER TABLE {} REPLICA IDENTITY FULL", table.name.quoted());
    let help = match logged_key(table) {
        Some(key) => {
            format!("declare PRIMARY KEY ({}) NOT ENFORCED, or {without_key}", key.columns.join(", "))
        }
        None => format!("add a primary key in PostgreSQL and declare it, or {without_key}"),
    };
    Err(Error::failed(format!("cannot follow {}: {problem}", table.name)).help(help))
}

/// Creates the publication, or adds the table to it, where that is needed and allowed. Then checks it.
pub async fn prepare_publication(
    client: &Client,
    table: &CatalogTable,
    options: &CdcOptions,
) -> ServerResult<()> {
    let publication = quote_identifier(&options.publication);
    let name = table.name.quoted();
    let found = client
        .query_opt(PUBLICATION_QUERY, &[&options.publication, &table.name.schema, &table.name.table])
        .await?;
    let statement = match found {
        None => format!(
            "CREATE PUBLICATION {publication} FOR TABLE ONLY {name} WITH (publish_via_partition_root = true)"
        ),
        Some(row) if !row.try_get::<_, bool>(1)? => {
            format!("ALTER PUBLICATION {publication} ADD TABLE ONLY {name}")
        }
        Some(_) => return check_publication(client, table, options).await,
    };
    let help = format!("as the table's owner, run {statement}");
    if !options.creates_publication {
        let message = format!("there is no publication {} of {}", options.publication, table.name);
        return Err(Error::failed(message).help(help).into());
    }
    if let Err(error) = client.batch_execute(&statement).await {
        let failure = ServerFailure::from(error);
        if !DUPLICATE_CODES.iter().any(|code| failure.has_code(code)) {
            return Err(failure.help_if_refused(help));
        }
        // Another table of the job may have created the publication for itself alone.
        if statement.starts_with("CREATE") {
            return Err(ServerFailure::transient(failure.error));
        }
    }
    check_publication(client, table, options).await
}

pub async fn check_publication(
    client: &Client,
    table: &CatalogTable,
    options: &CdcOptions,
) -> ServerResult<()> {
    let found = client
        .query_opt(PUBLICATION_QUERY, &[&options.publication, &table.name.schema, &table.name.table])
        .await?;
    let problem = match found {
        None => "does not exist",
        Some(row) if !row.try_get::<_, bool>(0)? => "leaves out inserts, updates, deletes or truncates",
        Some(row) if !row.try_get::<_, bool>(1)? => "leaves out the table, or publishes only its partitions",
        Some(row) if row.try_get::<_, bool>(2)? => "has a row filter",
        Some(_) => return Ok(()),
    };
    let message = format!("cannot follow {}: the publication {} {problem}", table.name, options.publication);
    let help = format!("remove it or name another in 'debezium.publication.name', and {START_AFRESH}");
    Err(Error::failed(message).help(help).into())
}
