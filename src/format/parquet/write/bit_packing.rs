//! The ways in which Parquet writes numbers in few bits.

/// The values of one bit-packed run, which is a multiple of 8.
const RUN: usize = 4096;

pub fn varint(mut value: u64, out: &mut Vec<u8>) {
    while value >= 0x80 {
        out.push(value as u8 | 0x80);
        value >>= 7;
    }
    out.push(value as u8);
}

pub fn zigzag(value: i64, out: &mut Vec<u8>) {
    varint((value << 1 ^ value >> 63) as u64, out);
}

pub fn width_of(value: u64) -> u32 {
    u64::BITS - value.leading_zeros()
}

/// Appends values of at most `width` bits, the lowest bit first.
pub fn pack(values: impl Iterator<Item = u64>, width: u32, out: &mut Vec<u8>) {
    let (mut word, mut used) = (0_u64, 0);
    for value in values {
        word |= value << used;
        used += width;
        if used >= u64::BITS {
            out.extend_from_slice(&word.to_le_bytes());
            used -= u64::BITS;
            word = value.unbounded_shr(width - used);
        }
    }
    out.extend_from_slice(&word.to_le_bytes()[..used.div_ceil(8) as usize]);
}

/// Appends `codes` in the hybrid of run lengths and bit-packing, all of them packed. The codec finds the repeats.
pub fn packed_runs(codes: &[u32], width: u32, out: &mut Vec<u8>) {
    for run in codes.chunks(RUN) {
        let eights = run.len().div_ceil(8);
        varint((eights << 1 | 1) as u64, out);
        let end = out.len() + eights * width as usize;
        pack(run.iter().map(|code| u64::from(*code)), width, out);
        out.resize(end, 0);
    }
}
