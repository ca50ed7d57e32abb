//! Test support: seeded rounds, random inputs, and shorthand for reading and writing files in memory.
//!
//! `SAKIA_TEST_ROUNDS` sets the number of rounds of a randomized test, and `SAKIA_TEST_SEED` the seed of the first.

use std::io::Cursor;
use std::panic::{AssertUnwindSafe, catch_unwind, resume_unwind};
use std::sync::Arc;

use arrow::array::RecordBatch;
use arrow::datatypes::{DataType, Field, Schema, SchemaRef};
use bytes::Bytes;
use rand::prelude::*;

use super::block::{BlockFormat, BlockReader, FileDecoder, FileDecoderSpec};
use super::file_encoding::{ByteSink, FileEncoding, RandomAccessFile};
use super::input_stream::InputStream;
use super::interface::{FileAccess, FormatRef};
use super::statistics::FileStatistics;
use super::warnings::FormatWarnings;
use crate::Result;
use crate::chunk::Chunk;
use crate::options::Options;
use crate::test_harness::test_env;

/// Runs `round` with one seed after another, and prints the seed of a round that fails.
pub fn seeded_rounds(default_rounds: u64, mut round: impl FnMut(&mut StdRng)) {
    let first_seed = test_env::seed(0);
    for number in 0..test_env::rounds(default_rounds) {
        let seed = first_seed.wrapping_add(number);
        if let Err(panic) = catch_unwind(AssertUnwindSafe(|| round(&mut StdRng::seed_from_u64(seed)))) {
            eprintln!("repeat this round with SAKIA_TEST_SEED={seed} SAKIA_TEST_ROUNDS=1");
            resume_unwind(panic);
        }
    }
}

/// One of the choices, at random.
pub fn pick<T: Clone>(rng: &mut StdRng, choices: &[T]) -> T {
    choices[rng.random_range(0..choices.len())].clone()
}

/// A string made of up to `max_fragments` randomly chosen fragments.
pub fn random_string(rng: &mut StdRng, fragments: &[&str], max_fragments: usize) -> String {
    let count = rng.random_range(0..=max_fragments);
    (0..count).map(|_| pick(rng, fragments)).collect()
}

/// Makes a few random edits to `text`. Most of the bytes that it adds come from `alphabet`.
pub fn mutate(rng: &mut StdRng, text: &mut Vec<u8>, alphabet: &[u8]) {
    for _ in 0..rng.random_range(1..4) {
        let position = rng.random_range(0..=text.len());
        let byte: u8 = if rng.random_ratio(1, 10) { rng.random() } else { pick(rng, alphabet) };
        match rng.random_range(0..10) {
            0 => text.truncate(position),
            1 => text.extend_from_within(position..),
            2..=4 if position < text.len() => text[position] = byte,
            5..=6 if position < text.len() => {
                text.remove(position);
            }
            _ => text.insert(position, byte),
        }
    }
}

/// A schema of nullable columns with these names and types.
pub fn nullable_schema(columns: &[(&str, DataType)]) -> SchemaRef {
    let fields = columns.iter().map(|(name, data_type)| Field::new(*name, data_type.clone(), true));
    Arc::new(Schema::new(fields.collect::<Vec<_>>()))
}

/// A stream that reads like a complete file with these contents.
pub fn file_stream(contents: &[u8]) -> InputStream {
    InputStream { reader: Box::new(Cursor::new(contents.to_vec())), is_live: false }
}

/// The reading side of a format that is known to be read in blocks.
pub fn block_format(format: FormatRef) -> &'static dyn BlockFormat {
    match format.file_access() {
        FileAccess::Blocks(blocks) => blocks,
        FileAccess::RowGroups => panic!("{format:?} is not read in blocks"),
    }
}

/// A decoder for every column of `schema`.
pub fn decoder_of_all_columns(
    format: FormatRef,
    schema: SchemaRef,
    options: &Options,
    zone: &str,
    warnings: FormatWarnings,
) -> Arc<dyn FileDecoder> {
    let projection = (0..schema.fields().len()).collect();
    block_format(format)
        .file_decoder(FileDecoderSpec { schema, projection, options, zone, warnings })
        .unwrap()
}

/// The bytes that `write` sends to its sink, and what it returns.
pub fn collect_output<T>(write: impl FnOnce(ByteSink) -> Result<T>) -> (Bytes, T) {
    let mut output = Vec::new();
    let mut append = |bytes: &[u8]| {
        output.extend_from_slice(bytes);
        Ok(())
    };
    let returned = write(&mut append).unwrap();
    (output.into(), returned)
}

/// Writes one batch as a whole file.
pub fn write_file(encoding: &dyn FileEncoding, rows: &RecordBatch) -> (Bytes, FileStatistics) {
    collect_output(|out| {
        let mut encoder = encoding.begin_file(out)?;
        encoder.write(&rows.clone().into(), out)?;
        encoder.finish(out)
    })
}

/// Concatenates files that are in memory.
pub fn concatenate_files(encoding: &dyn FileEncoding, files: Vec<Bytes>) -> (Bytes, Option<FileStatistics>) {
    let mut inputs = files.into_iter().map(|file| Ok(Box::new(file) as Box<dyn RandomAccessFile>));
    collect_output(|out| encoding.concatenate(&mut inputs, out))
}

/// Reads and decodes all the remaining blocks of a file.
pub fn read_remaining_chunks(mut blocks: Box<dyn BlockReader>) -> Result<Vec<Chunk>> {
    let mut chunks = Vec::new();
    loop {
        let block = blocks.next_block()?;
        let is_last = block.is_last;
        chunks.extend(block.decode()?.chunks);
        if is_last {
            return Ok(chunks);
        }
    }
}
