//! Parses the deletion vectors of format version 3, which are 64-bit Roaring bitmaps in their portable form.

use bytes::Buf;

/// The bytes that follow the length of a deletion vector.
const MAGIC_BYTES: [u8; 4] = [0xd1, 0xd3, 0x39, 0x64];
/// The first number of a 32-bit bitmap with no container of runs, and the low half of that of any other.
const COOKIE_WITHOUT_RUNS: u32 = 12346;
const COOKIE_WITH_RUNS: u32 = 12347;
/// A bitmap with runs and fewer containers than this stores no offsets.
const MIN_CONTAINERS_WITH_OFFSETS: usize = 4;
/// A container with more values is a set of bits, and not an array.
const MAX_ARRAY_VALUES: usize = 4096;
const BITSET_BYTES: usize = 8192;

/// The positions in a blob of a length, the magic bytes, a bitmap, and the CRC-32 of the last two. `None` if it is
/// damaged.
pub fn parse_deletion_vector(blob: &[u8]) -> Option<Vec<u64>> {
    let (contents, checksum) = blob.get(size_of::<u32>()..)?.split_last_chunk()?;
    let mut crc = flate2::Crc::new();
    crc.update(contents);
    if crc.sum() != u32::from_be_bytes(*checksum) {
        return None;
    }
    let mut input = contents.strip_prefix(&MAGIC_BYTES)?;
    let mut positions = Vec::new();
    for _ in 0..input.try_get_u64_le().ok()? {
        let high_bits = u64::from(input.try_get_u32_le().ok()?) << 32;
        read_bitmap(&mut input, high_bits, &mut positions)?;
    }
    Some(positions)
}

/// Reads a 32-bit bitmap, and appends each of its values plus `high_bits` to `positions`.
fn read_bitmap(input: &mut &[u8], high_bits: u64, positions: &mut Vec<u64>) -> Option<()> {
    let cookie = input.try_get_u32_le().ok()?;
    let (container_count, run_flags) = match cookie {
        COOKIE_WITHOUT_RUNS => (input.try_get_u32_le().ok()? as usize, None),
        _ if cookie & 0xffff == COOKIE_WITH_RUNS => {
            let count = (cookie >> 16) as usize + 1;
            (count, Some(input.split_off(..count.div_ceil(8))?))
        }
        _ => return None,
    };
    let mut headers = input.split_off(..container_count * 2 * size_of::<u16>())?;
    if run_flags.is_none() || container_count >= MIN_CONTAINERS_WITH_OFFSETS {
        input.split_off(..container_count * size_of::<u32>())?;
    }
    for container in 0..container_count {
        let base = high_bits | (next_u16(&mut headers)? << 16);
        let value_count = next_u16(&mut headers)? as usize + 1;
        if run_flags.is_some_and(|flags| is_set(flags, container)) {
            for _ in 0..next_u16(input)? {
                let first = base | next_u16(input)?;
                positions.extend(first..=first.checked_add(next_u16(input)?)?);
            }
        } else if value_count <= MAX_ARRAY_VALUES {
            for _ in 0..value_count {
                positions.push(base | next_u16(input)?);
            }
        } else {
            let bits = input.split_off(..BITSET_BYTES)?;
            positions
                .extend((0..8 * BITSET_BYTES).filter(|bit| is_set(bits, *bit)).map(|bit| base | bit as u64));
        }
    }
    Some(())
}

fn next_u16(input: &mut &[u8]) -> Option<u64> {
    input.try_get_u16_le().ok().map(u64::from)
}

fn is_set(bits: &[u8], index: usize) -> bool {
    bits[index / 8] & (1 << (index % 8)) != 0
}
