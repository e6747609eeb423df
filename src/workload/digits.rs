//! Writes ids as padded decimal digits, without branches or tables.

pub const ID_DIGITS: usize = 12;
/// Numbers below this fit in one word of digits.
pub const EIGHT_DIGITS: u64 = 100_000_000;

/// Splits a number under 10^8 into halves, quarters and digits, each step in all lanes of one word.
#[inline(always)]
fn eight_digits(value: u64) -> u64 {
    // Each product and shift is an exact division, by 10,000, 100 and 10, within its lanes' range.
    let high = (value * 109_951_163) >> 40;
    let halves = high | ((value - high * 10_000) << 32);
    let hundreds = ((halves * 10_486) >> 20) & 0x0000_007f_0000_007f;
    let quarters = hundreds | ((halves - hundreds * 100) << 16);
    let tens = ((quarters * 103) >> 10) & 0x000f_000f_000f_000f;
    tens | ((quarters - tens * 10) << 8) | 0x3030_3030_3030_3030
}

#[inline]
pub fn padded_digits(id: u64) -> [u8; ID_DIGITS] {
    let mut digits = [b'0'; ID_DIGITS];
    if id >= EIGHT_DIGITS {
        digits[..4].copy_from_slice(&eight_digits(id / EIGHT_DIGITS).to_le_bytes()[4..]);
    }
    digits[4..].copy_from_slice(&eight_digits(id % EIGHT_DIGITS).to_le_bytes());
    digits
}

/// Writes an id below [`EIGHT_DIGITS`] at `offset` in each command of `length` bytes.
#[inline]
pub fn patch(
    commands: &mut [u8],
    length: usize,
    offset: usize,
    mut ids: impl Iterator<Item = u64>,
) {
    #[cfg(target_arch = "x86_64")]
    let commands = if is_x86_feature_detected!("avx2") {
        #[allow(unsafe_code)]
        // SAFETY: the processor has just been seen to have the one feature that this needs.
        unsafe {
            wide::patch(commands, length, offset, &mut ids)
        }
    } else {
        commands
    };
    for (command, id) in commands.chunks_exact_mut(length).zip(&mut ids) {
        command[offset..offset + 8].copy_from_slice(&eight_digits(id).to_le_bytes());
    }
}

#[cfg(target_arch = "x86_64")]
mod wide {
    use std::arch::x86_64::*;

    /// Patches commands four at a time, and returns those that are left over.
    #[target_feature(enable = "avx2")]
    pub fn patch<'a>(
        mut commands: &'a mut [u8],
        length: usize,
        offset: usize,
        ids: &mut impl Iterator<Item = u64>,
    ) -> &'a mut [u8] {
        while commands.len() >= 4 * length {
            let (group, rest) = commands.split_at_mut(4 * length);
            let [a, b, c, d] = [(); 4].map(|()| ids.next().unwrap_or_default() as i64);
            let digits = eight_digits(_mm256_setr_epi64x(a, b, c, d));
            let words = [
                _mm256_extract_epi64::<0>(digits),
                _mm256_extract_epi64::<1>(digits),
                _mm256_extract_epi64::<2>(digits),
                _mm256_extract_epi64::<3>(digits),
            ];
            for (lane, word) in words.into_iter().enumerate() {
                group[lane * length + offset..][..8].copy_from_slice(&word.to_le_bytes());
            }
            commands = rest;
        }
        commands
    }

    /// Does what [`super::eight_digits`] does, in each of four lanes.
    #[inline]
    #[target_feature(enable = "avx2")]
    fn eight_digits(ids: __m256i) -> __m256i {
        let high = _mm256_srli_epi64::<40>(_mm256_mul_epu32(ids, _mm256_set1_epi64x(109_951_163)));
        let low = _mm256_sub_epi64(ids, _mm256_mul_epu32(high, _mm256_set1_epi64x(10_000)));
        let halves = _mm256_or_si256(high, _mm256_slli_epi64::<32>(low));
        let hundreds = _mm256_srli_epi16::<3>(_mm256_mulhi_epu16(halves, _mm256_set1_epi16(5243)));
        let rest = _mm256_sub_epi16(halves, _mm256_mullo_epi16(hundreds, _mm256_set1_epi16(100)));
        let quarters = _mm256_or_si256(hundreds, _mm256_slli_epi32::<16>(rest));
        let tens = _mm256_mulhi_epu16(quarters, _mm256_set1_epi16(6554));
        let ones = _mm256_sub_epi16(quarters, _mm256_mullo_epi16(tens, _mm256_set1_epi16(10)));
        _mm256_or_si256(
            _mm256_or_si256(tens, _mm256_slli_epi16::<8>(ones)),
            _mm256_set1_epi8(b'0' as i8),
        )
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn digits_match_the_formatter() {
        let edges = (0..10_000).flat_map(|half| {
            [
                half,
                half * 10_000,
                half * 10_000 + 9_999,
                half * EIGHT_DIGITS + half,
            ]
        });
        for id in edges.chain([999_999_999_999]) {
            assert_eq!(padded_digits(id), format!("{id:012}").as_bytes());
        }
    }

    #[test]
    fn patching_writes_each_id_into_its_own_command() {
        for batch in [3, 15, 100_001] {
            let ids = || (0..batch).map(|index| index * 7_919_993 % EIGHT_DIGITS);
            let mut commands = b"<00000000>".repeat(batch as usize);
            patch(&mut commands, 10, 1, ids());
            let expected: String = ids().map(|id| format!("<{id:08}>")).collect();
            assert_eq!(commands, expected.as_bytes());
        }
    }
}
