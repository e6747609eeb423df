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

/// Turns each number below [`EIGHT_DIGITS`] into a little-endian word of its digits. Each step of [`eight_digits`] is
/// a loop of its own here, over lanes of its own width, which the compiler turns into vector instructions.
#[inline(always)]
pub fn to_digits(numbers: &mut [u64]) {
    for number in numbers.iter_mut() {
        // The mask changes no value. It lets the compiler multiply numbers of 32 bits, which is faster.
        let value = *number & 0xffff_ffff;
        let high = (value * 109_951_163) >> 40;
        *number = high | ((value - high * 10_000) << 32);
    }
    for half in bytemuck::cast_slice_mut::<u64, u32>(numbers) {
        let hundreds = (*half * 10_486) >> 20;
        *half = hundreds | ((*half - hundreds * 100) << 16);
    }
    for quarter in bytemuck::cast_slice_mut::<u64, u16>(numbers) {
        let tens = (*quarter * 103) >> 10;
        *quarter = tens | ((*quarter - tens * 10) << 8) | 0x3030;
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
    fn many_numbers_at_once_get_the_same_digits() {
        let ids = (0..100_001).map(|index| index * 7_919_993 % EIGHT_DIGITS);
        let ids = ids.chain([EIGHT_DIGITS - 1]);
        let mut words = Vec::from_iter(ids.clone());
        to_digits(&mut words);
        assert!(words.into_iter().eq(ids.map(eight_digits)));
    }
}
