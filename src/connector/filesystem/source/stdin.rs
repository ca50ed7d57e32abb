//! The standard input as a table's one file.

use std::io::{self, Cursor, Read};
use std::sync::{Mutex, MutexGuard, PoisonError};

use crate::connector::TableSpec;
use crate::format::FormatKind;
use crate::format::read::InputStream;
use crate::store::stdin_is_file;
use crate::{Error, Result};

/// What inference has read, which the job must read again.
static SAMPLED: Mutex<Vec<u8>> = Mutex::new(Vec::new());

fn sampled() -> MutexGuard<'static, Vec<u8>> {
    SAMPLED.lock().unwrap_or_else(PoisonError::into_inner)
}

pub fn check(table: &TableSpec, format: Option<FormatKind>) -> Result<()> {
    match format {
        None => {
            Err(Error::invalid("the standard input needs a 'format'").help("set 'format' = 'csv' or 'json'"))
        }
        Some(FormatKind::Parquet) => Err(Error::unsupported("reading Parquet from the standard input")),
        _ if table.options.get("source.monitor-interval").is_some() => {
            Err(Error::unsupported("'source.monitor-interval' on the standard input")
                .near("source.monitor-interval"))
        }
        _ => Ok(()),
    }
}

pub fn input() -> InputStream {
    InputStream {
        reader: Box::new(Cursor::new(std::mem::take(&mut *sampled())).chain(io::stdin())),
        is_live: !stdin_is_file(),
    }
}

/// Reads without using anything up. It waits for a whole sample or the end.
pub fn peek() -> InputStream {
    InputStream { reader: Box::new(Cursor::new(sampled().clone()).chain(Recorded)), is_live: false }
}

struct Recorded;

impl Read for Recorded {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        let count = io::stdin().read(buffer)?;
        sampled().extend_from_slice(&buffer[..count]);
        Ok(count)
    }
}
