//! Reads the standard input, so that schema inference can sample it and the job still gets every byte.

use std::io::{self, Cursor, Read};

use parking_lot::Mutex;

use crate::format::InputStream;
use crate::store::stdin_is_file;

/// The bytes that schema inference has consumed, which the job must read again.
static SAMPLED: Mutex<Vec<u8>> = Mutex::new(Vec::new());

/// Opens the standard input for the job, starting with the bytes that were sampled.
pub fn open() -> InputStream {
    let sampled = std::mem::take(&mut *SAMPLED.lock());
    InputStream { reader: Box::new(Cursor::new(sampled).chain(io::stdin())), is_live: !stdin_is_file() }
}

/// Opens the standard input for schema inference, keeping what is read for the job. The stream is not marked as live,
/// so inference waits for a whole sample or for the end.
pub fn open_for_sampling() -> InputStream {
    let sampled = SAMPLED.lock().clone();
    InputStream { reader: Box::new(Cursor::new(sampled).chain(RecordingStdin)), is_live: false }
}

/// Reads the standard input, and appends what it reads to [`SAMPLED`].
struct RecordingStdin;

impl Read for RecordingStdin {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        let count = io::stdin().read(buffer)?;
        SAMPLED.lock().extend_from_slice(&buffer[..count]);
        Ok(count)
    }
}
