//! Fetches the rows of a bounded table in the background, and goes on where it was after a lost connection.

use std::ops::Range;
use std::sync::Arc;

use tokio_postgres::Client;

use super::position::{PostgresScanPosition, ScanTracking};
use super::spec::PostgresScanSpec;
use crate::connector::postgres::catalog::{
    CatalogTable, RelationKind, quote_identifier, select_expression, text_expression,
};
use crate::connector::postgres::connection::{Backoff, ServerResult, connect};
use crate::connector::postgres::copy_out::CopyOut;
use crate::connector::postgres::fetcher::FetchSender;
use crate::connector::postgres::value::{ColumnDecoder, RawRows};
use crate::{Error, Result};

/// Without the first two settings, an unchanged table would not always give its rows in the same order.
const BEGIN_SCAN: &str = "BEGIN READ ONLY; SET LOCAL synchronize_seqscans = off; \
    SET LOCAL max_parallel_workers_per_gather = 0; SET LOCAL statement_timeout = 0";

/// How the fields of a query's rows are to be read.
#[derive(Debug)]
pub struct ScanLayout {
    /// One for each requested column that is not metadata, in the order of the fields.
    pub decoders: Vec<ColumnDecoder>,
    pub tracking: ScanTracking,
}

/// Some rows of a block.
pub struct ScannedRows {
    pub layout: Arc<ScanLayout>,
    pub block: Arc<RawRows>,
    pub rows: Range<usize>,
}

pub struct ScanFetch {
    pub spec: Arc<PostgresScanSpec>,
    /// The indices of the physical columns to read.
    pub columns: Vec<usize>,
    pub has_checkpoints: bool,
    /// The position after the rows that have been sent.
    pub position: PostgresScanPosition,
}

impl ScanFetch {
    /// Sends all rows, and then `None`.
    pub async fn run(mut self, sender: FetchSender<Option<ScannedRows>>) -> Result<()> {
        let mut backoff = Backoff::default();
        loop {
            let rows_before = self.position.rows;
            let Err(failure) = self.fetch_remaining_rows(&sender).await else {
                return sender.send(None, 0).await;
            };
            if failure.is_transient && !self.has_checkpoints && self.position.rows > 0 {
                let error = failure.error.with_prefix(format!("the read of {} broke off", self.spec.table));
                return Err(error.help("run the job again, or add --checkpoint, with which the read goes on"));
            }
            if self.position.rows > rows_before {
                backoff = Backoff::default();
            }
            tokio::time::sleep(backoff.delay_after(failure, self.spec.retry, &self.spec.endpoint)?).await;
        }
    }

    async fn fetch_remaining_rows(&mut self, sender: &FetchSender<Option<ScannedRows>>) -> ServerResult<()> {
        let client = connect(&self.spec.endpoint).await?;
        client.batch_execute(BEGIN_SCAN).await?;
        let table = CatalogTable::describe(&client, &self.spec.table).await?;
        let layout = Arc::new(self.layout(&table)?);
        let query = self.prepare_query(&client, &table, &layout).await?;
        let mut copy = CopyOut::start(&client, &query).await?;

        let rows_to_skip = if self.position.key.is_empty() { self.position.rows } else { 0 };
        let skipped_checksum = self.position.checksum;
        let mut skipped = PostgresScanPosition::default();
        while let Some(block) = copy.next_block().await? {
            let first_row = (rows_to_skip - skipped.rows).min(block.len() as u64) as usize;
            skipped.advance(&block, 0..first_row, &ScanTracking::Checksum)?;
            let rows = first_row..block.len();
            if rows.is_empty() {
                continue;
            }
            if skipped.checksum != skipped_checksum {
                break;
            }
            self.position.advance(&block, rows.clone(), &layout.tracking)?;
            let bytes = block.byte_count();
            sender
                .send(Some(ScannedRows { layout: layout.clone(), block: Arc::new(block), rows }), bytes)
                .await?;
        }
        if skipped.rows != rows_to_skip || skipped.checksum != skipped_checksum {
            let message =
                format!("the first {rows_to_skip} rows of {} have changed since they were read", table.name);
            let help =
                "start afresh with another checkpoint folder; only a table with a primary key may change";
            return Err(Error::failed(message).help(help).into());
        }
        Ok(())
    }

    fn layout(&self, table: &CatalogTable) -> Result<ScanLayout> {
        let declared = &self.spec.declared;
        let decoder = |column: &usize| table.decoder(declared.schema.field(*column), &declared.zone);
        let decoders: Vec<_> = self.columns.iter().map(decoder).collect::<Result<_>>()?;
        // A key does not extend to the tables that inherit from its table.
        let has_inherited_rows = table.has_children && table.kind == RelationKind::Table;
        let key = match table.keys.first() {
            Some(key) if self.position.rows == 0 && !has_inherited_rows => key.columns.clone(),
            _ => self.position.key.clone(),
        };
        let tracking = if !self.has_checkpoints {
            ScanTracking::Count
        } else if key.is_empty() {
            ScanTracking::Checksum
        } else {
            ScanTracking::Key { columns: key, first_field: decoders.len() }
        };
        Ok(ScanLayout { decoders, tracking })
    }

    /// Returns the query for the rows after the position, and binds its values.
    async fn prepare_query(
        &self,
        client: &Client,
        table: &CatalogTable,
        layout: &ScanLayout,
    ) -> ServerResult<String> {
        let mut selected: Vec<String> = layout.decoders.iter().map(select_expression).collect();
        let mut conditions = vec!["true".to_owned()];
        if let Some(bounds) = &self.spec.bounds {
            let column = quote_identifier(&table.column(&bounds.column)?.name);
            let lower = bind(client, "lower_bound", &bounds.lower.to_string()).await?;
            let upper = bind(client, "upper_bound", &bounds.upper.to_string()).await?;
            conditions.push(format!("t.{column} BETWEEN {lower}::bigint AND {upper}::bigint"));
        }
        let mut order = String::new();
        if let ScanTracking::Key { columns, .. } = &layout.tracking {
            let mut key = Vec::new();
            let mut last_key = Vec::new();
            for (index, name) in columns.iter().enumerate() {
                let column = table.column(name)?;
                selected.push(text_expression(&column.name, &column.kind));
                key.push(format!("t.{}", quote_identifier(&column.name)));
                if let Some(value) = self.position.last_key.get(index) {
                    let bound = bind(client, &format!("key_{index}"), value).await?;
                    last_key.push(format!("{bound}::{}", column.cast_type));
                }
            }
            if !last_key.is_empty() {
                conditions.push(format!("({}) > ({})", key.join(", "), last_key.join(", ")));
            }
            order = format!(" ORDER BY {}", key.join(", "));
        }
        let from = table.name.quoted();
        Ok(format!("SELECT {} FROM {from} t WHERE {}{order}", selected.join(", "), conditions.join(" AND ")))
    }
}

/// `COPY` takes no parameters, so a value is bound as a setting of the transaction. Returns the SQL for its text.
async fn bind(client: &Client, name: &str, value: &str) -> ServerResult<String> {
    let setting = format!("sakia.{name}");
    client.execute("SELECT set_config($1, $2, true)", &[&setting, &value]).await?;
    Ok(format!("(SELECT current_setting('{setting}'))"))
}
