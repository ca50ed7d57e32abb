//! Compresses a page with Snappy, unless a sample shows that the page is incompressible.
//!
//! Searching random strings or bit-packed numbers for repeats is slow and finds none. Such a page is written as
//! Snappy literals, which every Snappy decoder reads.

use super::bit_packing::write_varint;

/// The size of the sample, which starts at the middle of the page.
const SAMPLE_BYTES: usize = 8 << 10;
/// A smaller page is always compressed.
const MIN_SAMPLED_PAGE_BYTES: usize = 4 * SAMPLE_BYTES;
/// A page is compressed only if its sample shrinks below this size, that is, by more than a sixteenth.
const COMPRESSIBLE_SAMPLE_BYTES: usize = SAMPLE_BYTES / 16 * 15;
/// The longest literal that Snappy's own compressor writes.
const MAX_LITERAL_BYTES: usize = 1 << 16;
/// The tag of a literal whose length minus one is in the next two bytes.
const LITERAL_TAG: u8 = 61 << 2;

/// Returns `page` in Snappy's raw format.
pub fn compress(page: &[u8]) -> Result<Vec<u8>, snap::Error> {
    let mut encoder = snap::raw::Encoder::new();
    if page.len() >= MIN_SAMPLED_PAGE_BYTES {
        let sample = &page[page.len() / 2..][..SAMPLE_BYTES];
        if encoder.compress_vec(sample)?.len() >= COMPRESSIBLE_SAMPLE_BYTES {
            return Ok(encode_as_literals(page));
        }
    }
    encoder.compress_vec(page)
}

fn encode_as_literals(page: &[u8]) -> Vec<u8> {
    let mut out = Vec::with_capacity(page.len() + page.len() / 1024);
    write_varint(page.len() as u64, &mut out);
    for literal in page.chunks(MAX_LITERAL_BYTES) {
        let length_minus_one = (literal.len() - 1) as u16;
        out.push(LITERAL_TAG);
        out.extend(length_minus_one.to_le_bytes());
        out.extend_from_slice(literal);
    }
    out
}
