//! A `jdbc` table as the table of a lookup join: one query finds the rows of many keys.

use std::sync::Arc;

use arrow::array::{ArrayRef, RecordBatch};
use arrow::datatypes::{DataType, SchemaRef};
use bytes::BytesMut;
use tokio_postgres::types::{FromSql, IsNull, ToSql, Type, to_sql_checked};
use tokio_postgres::{Client, Row};

use super::options::JdbcOptions;
use crate::chunk::new_batch;
use crate::connector::postgres::catalog::{
    CatalogColumn, CatalogTable, quote_identifier, select_expression, text_expression,
};
use crate::connector::postgres::connection::{BlockingClient, ServerFailure, ServerResult};
use crate::connector::postgres::value::{
    ColumnDecoder, ValueKind, parameter_type, postgres_zone_name, value_writer,
};
use crate::connector::{KeyLookupClient, KeyLookupTable, LookedUpRows, LookupCacheOptions, TableSpec};
use crate::error::BoxError;
use crate::options::{Options, parse_boolean, parse_count, parse_duration, unknown_name};
use crate::{Error, Result};

const UUID_PATTERN: &str = "^[0-9a-f]{8}(-[0-9a-f]{4}){3}-[0-9a-f]{12}$";

#[derive(Clone, Debug)]
pub struct JdbcLookupTable {
    declared: TableSpec,
    options: JdbcOptions,
    cache: Option<LookupCacheOptions>,
}

impl JdbcLookupTable {
    /// `None` if the options ask for the whole table to be loaded.
    pub fn unless_loaded_whole(
        declared: &TableSpec,
        options: &JdbcOptions,
    ) -> Result<Option<Arc<dyn KeyLookupTable>>> {
        let mode = declared.options.get("lookup.cache").unwrap_or("NONE");
        let has_partial_options =
            declared.options.iter().any(|(key, _)| key.starts_with("lookup.partial-cache."));
        let cache = match mode.to_uppercase().as_str() {
            "PARTIAL" => Some(partial_cache_options(&declared.options)?),
            _ if has_partial_options => {
                return Err(Error::invalid("'lookup.partial-cache.*' needs 'lookup.cache' = 'PARTIAL'")
                    .near(&declared.name));
            }
            "NONE" => deprecated_cache_options(&declared.options)?,
            "FULL" => return Ok(None),
            _ => return Err(unknown_name("lookup.cache", mode, ["NONE", "PARTIAL", "FULL"])),
        };
        let options = options.clone().with_retries(&declared.options, "lookup.max-retries")?;
        Ok(Some(Arc::new(Self { declared: declared.clone(), options, cache })))
    }
}

fn partial_cache_options(options: &Options) -> Result<LookupCacheOptions> {
    let cache = LookupCacheOptions {
        max_rows: options.get_parsed("lookup.partial-cache.max-rows", parse_count)?,
        expire_after_write: options.get_parsed("lookup.partial-cache.expire-after-write", parse_duration)?,
        expire_after_access: options
            .get_parsed("lookup.partial-cache.expire-after-access", parse_duration)?,
        caches_missing_keys: options
            .get_parsed("lookup.partial-cache.cache-missing-key", parse_boolean)?
            .unwrap_or(true),
    };
    if cache.max_rows.is_none() && cache.expire_after_write.is_none() && cache.expire_after_access.is_none() {
        let error = Error::invalid("'lookup.cache' = 'PARTIAL' needs a limit").near("lookup.cache");
        return Err(error.help("set 'lookup.partial-cache.max-rows', or an expiry after write or access"));
    }
    Ok(cache)
}

/// The cache of Flink's older options, which `lookup.cache.max-rows` turns on.
fn deprecated_cache_options(options: &Options) -> Result<Option<LookupCacheOptions>> {
    const DEFAULT_TTL: std::time::Duration = std::time::Duration::from_secs(10);
    if matches!(options.get("lookup.cache.max-rows").map(str::trim), None | Some("-1" | "0")) {
        return Ok(None);
    }
    Ok(Some(LookupCacheOptions {
        max_rows: options.get_parsed("lookup.cache.max-rows", parse_count)?,
        expire_after_write: options.get_parsed("lookup.cache.ttl", parse_duration)?.or(Some(DEFAULT_TTL)),
        expire_after_access: None,
        caches_missing_keys: options
            .get_parsed("lookup.cache.caching-missing-key", parse_boolean)?
            .unwrap_or(true),
    }))
}

impl KeyLookupTable for JdbcLookupTable {
    fn cache_options(&self) -> Option<LookupCacheOptions> {
        self.cache
    }

    fn client(&self, key: &[usize], columns: &[usize]) -> Result<Box<dyn KeyLookupClient>> {
        Ok(Box::new(JdbcLookupClient {
            client: BlockingClient::new(self.options.endpoint.clone(), self.options.retry),
            table: self.clone(),
            key: key.to_vec(),
            schema: Arc::new(self.declared.schema.project(columns)?),
            query: None,
        }))
    }
}

struct JdbcLookupClient {
    client: BlockingClient,
    table: JdbcLookupTable,
    key: Vec<usize>,
    /// The columns to return.
    schema: SchemaRef,
    /// Made by the first fetch.
    query: Option<LookupQuery>,
}

/// Takes an array for each key column, then the session's zone. Returns the decoders' columns, then the key's index.
struct LookupQuery {
    sql: String,
    decoders: Vec<ColumnDecoder>,
    zone: String,
}

impl JdbcLookupClient {
    fn build_query(&mut self, keys: &[ArrayRef]) -> Result<LookupQuery> {
        let JdbcLookupTable { declared, options, .. } = &self.table;
        let table = self.client.run(async |client| CatalogTable::describe(client, &options.table).await)?;
        let decoders = self.schema.fields().iter().map(|field| table.decoder(field, &declared.zone));
        let decoders: Vec<ColumnDecoder> = decoders.collect::<Result<_>>()?;

        let mut arrays = Vec::new();
        let mut key_names = Vec::new();
        let mut conditions = Vec::new();
        for (index, (column, values)) in self.key.iter().zip(keys).enumerate() {
            let column = table.column(declared.schema.field(*column).name())?;
            arrays.push(format!(
                "${}::pg_catalog.{}[]",
                index + 1,
                parameter_type(values.data_type())?.name()
            ));
            key_names.push(format!("c{index}"));
            conditions.push(key_condition(column, &format!("k.c{index}"), values.data_type()));
        }
        // The matches of one key come in the order of the primary key, if there is one.
        let primary_key = table.primary_key().into_iter().flat_map(|key| &key.columns);
        let tie_break: String = primary_key.map(|name| format!(", t.{}", quote_identifier(name))).collect();
        let selected: String = decoders.iter().map(|decoder| select_expression(decoder) + ", ").collect();
        let sql = format!(
            "SELECT {selected}k.n - 1 FROM (SELECT ${}::text) z (name), unnest({}) WITH ORDINALITY k ({}, n), {} t \
             WHERE {} ORDER BY k.n{tie_break}",
            keys.len() + 1,
            arrays.join(", "),
            key_names.join(", "),
            table.name.quoted(),
            conditions.join(" AND ")
        );
        Ok(LookupQuery { sql, decoders, zone: postgres_zone_name(&declared.zone)? })
    }
}

/// The SQL that compares `column` with `key`, in a way that can use an index and that no key makes fail.
fn key_condition(column: &CatalogColumn, key: &str, key_type: &DataType) -> String {
    let stored = format!("t.{}", quote_identifier(&column.name));
    match (&column.kind, key_type) {
        (ValueKind::Text, _) => format!("{stored} = {key}::{}", column.cast_type),
        (ValueKind::Uuid, _) => format!("{stored} = CASE WHEN {key} ~ '{UUID_PATTERN}' THEN {key}::uuid END"),
        (_, DataType::Utf8View) => format!("{} = {key}", text_expression(&column.name, &column.kind)),
        (ValueKind::Timestamp, DataType::Timestamp(_, Some(_)))
        | (ValueKind::TimestampTz, DataType::Timestamp(_, None)) => {
            format!("{stored} = timezone(z.name, {key})")
        }
        _ => format!("{stored} = {key}"),
    }
}

impl KeyLookupClient for JdbcLookupClient {
    fn fetch(&mut self, keys: &[ArrayRef]) -> Result<LookedUpRows> {
        if keys.iter().all(|key| key.is_empty()) {
            return Ok(LookedUpRows {
                rows: RecordBatch::new_empty(self.schema.clone()),
                key_indices: Vec::new(),
            });
        }
        let query = match self.query.take() {
            Some(query) => query,
            None => self.build_query(keys)?,
        };
        let query = self.query.insert(query);
        let mut arrays = Vec::new();
        for key in keys {
            let mut bytes = Vec::new();
            value_writer(key)?.write_keys(&parameter_type(key.data_type())?, &mut bytes);
            arrays.push(EncodedParameter(bytes));
        }
        let rows = self.client.run(async |client| query.run(client, &arrays).await)?;
        query.decode(&rows, &self.schema, &self.table.options).map_err(|failure| failure.error)
    }
}

impl LookupQuery {
    async fn run(&self, client: &Client, arrays: &[EncodedParameter]) -> ServerResult<Vec<Row>> {
        let mut parameters: Vec<&(dyn ToSql + Sync)> = arrays.iter().map(|array| array as _).collect();
        parameters.push(&self.zone);
        Ok(client.query(&self.sql, &parameters).await?)
    }

    fn decode(
        &self,
        rows: &[Row],
        schema: &SchemaRef,
        options: &JdbcOptions,
    ) -> Result<LookedUpRows, ServerFailure> {
        let mut columns = Vec::new();
        for (index, decoder) in self.decoders.iter().enumerate() {
            let values = rows.iter().map(|row| row.try_get(index).map(|UndecodedValue(bytes)| bytes));
            let values = values.collect::<Result<Vec<_>, _>>()?;
            columns.push(decoder.decode(&values, |_| options.table.to_string())?);
        }
        let key_index = |row: &Row| row.try_get(self.decoders.len()).map(|index: i64| index as u32);
        let key_indices = rows.iter().map(key_index).collect::<Result<_, _>>()?;
        Ok(LookedUpRows { rows: new_batch(schema, columns, rows.len())?, key_indices })
    }
}

/// A parameter that is already in PostgreSQL's binary form.
#[derive(Debug)]
struct EncodedParameter(Vec<u8>);

impl ToSql for EncodedParameter {
    fn to_sql(&self, _: &Type, out: &mut BytesMut) -> Result<IsNull, BoxError> {
        out.extend_from_slice(&self.0);
        Ok(IsNull::No)
    }

    fn accepts(_: &Type) -> bool {
        true
    }

    to_sql_checked!();
}

/// A value of a result as the server sent it. `None` is a null.
struct UndecodedValue<'a>(Option<&'a [u8]>);

impl<'a> FromSql<'a> for UndecodedValue<'a> {
    fn from_sql(_: &Type, bytes: &'a [u8]) -> Result<Self, BoxError> {
        Ok(Self(Some(bytes)))
    }

    fn from_sql_null(_: &Type) -> Result<Self, BoxError> {
        Ok(Self(None))
    }

    fn accepts(_: &Type) -> bool {
        true
    }
}
