//! Writes integers in Parquet's compact forms: varints, bit-packing, and the RLE/bit-packing hybrid.

/// The most values in one bit-packed run. It must be a multiple of 8, so that only the last run is padded.
const MAX_RUN_VALUES: usize = 4096;

/// Appends a ULEB128 varint: 7 bits a byte, lowest first, with the top bit set in every byte but the last.
pub fn write_varint(mut value: u64, out: &mut Vec<u8>) {
    while value >= 0x80 {
        out.push(value as u8 | 0x80);
        value >>= 7;
    }
    out.push(value as u8);
}

/// Appends a signed integer as a zigzag varint, in which 0, -1, 1, -2 are written as 0, 1, 2, 3.
pub fn write_zigzag_varint(value: i64, out: &mut Vec<u8>) {
    let zigzag = (value << 1) ^ (value >> 63);
    write_varint(zigzag as u64, out);
}

/// The number of bits that `value` needs. Zero needs none.
pub fn bits_needed(value: u64) -> u32 {
    u64::BITS - value.leading_zeros()
}

/// Appends `bit_width` bits for each value, lowest bit first. Every value must fit in that width.
pub fn write_bit_packed(values: impl Iterator<Item = u64>, bit_width: u32, out: &mut Vec<u8>) {
    let mut word = 0_u64;
    let mut used_bits = 0;
    for value in values {
        word |= value << used_bits;
        used_bits += bit_width;
        if used_bits >= u64::BITS {
            out.extend_from_slice(&word.to_le_bytes());
            used_bits -= u64::BITS;
            // The next word starts with the bits of `value` that did not fit.
            word = value.unbounded_shr(bit_width - used_bits);
        }
    }
    out.extend_from_slice(&word.to_le_bytes()[..used_bits.div_ceil(8) as usize]);
}

/// Starts a run of the RLE/bit-packing hybrid in which one value repeats `value_count` times.
pub fn write_rle_run_header(value_count: usize, out: &mut Vec<u8>) {
    write_varint((value_count << 1) as u64, out);
}

/// Starts a run of the RLE/bit-packing hybrid that holds `group_count` groups of 8 bit-packed values.
pub fn write_bit_packed_run_header(group_count: usize, out: &mut Vec<u8>) {
    write_varint((group_count << 1 | 1) as u64, out);
}

/// Appends the values of an `RLE_DICTIONARY` page: the bit width that the dictionary needs, and then the indices.
pub fn write_dictionary_indices(indices: &[u32], dictionary_length: usize, out: &mut Vec<u8>) {
    let max_index = dictionary_length.saturating_sub(1);
    let bit_width = bits_needed(max_index as u64).max(1);
    out.push(bit_width as u8);
    write_bit_packed_runs(indices, bit_width, out);
}

/// Appends `values` in the RLE/bit-packing hybrid, with bit-packed runs only. Repeats are left to the page's codec.
fn write_bit_packed_runs(values: &[u32], bit_width: u32, out: &mut Vec<u8>) {
    for run in values.chunks(MAX_RUN_VALUES) {
        let group_count = run.len().div_ceil(8);
        write_bit_packed_run_header(group_count, out);
        // A group of 8 values takes `bit_width` bytes. The last group is padded with zeros.
        let run_end = out.len() + group_count * bit_width as usize;
        write_bit_packed(run.iter().map(|value| u64::from(*value)), bit_width, out);
        out.resize(run_end, 0);
    }
}
